/** Wires the page's forms and keys to the server, which renders all that is shown. */

const BUSY_AFTER_MS = 400;
const TOAST_MS = 6000;

/** @type {(selector: string, within?: ParentNode) => HTMLInputElement[]} */
const all = (selector, within = document) => /** @type {HTMLInputElement[]} */ ([...within.querySelectorAll(selector)]);
/** @type {(selector: string, within?: ParentNode) => HTMLInputElement | undefined} */
const one = (selector, within) => all(selector, within)[0];
/** @type {(form: HTMLFormElement, submitter?: HTMLElement | null) => URLSearchParams} */
const fields = (form, submitter) =>
  new URLSearchParams(
    [...new FormData(form, submitter)].flatMap(([name, value]) => (value ? [[name, `${value}`]] : [])),
  );

let toastTimer = 0;

/** @param {string} message */
function toast(message) {
  one("#toast")?.replaceChildren(message);
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => one("#toast")?.replaceChildren(), TOAST_MS);
}

/**
 * The server's answer. A failure is thrown with the server's own words.
 * @param {string} address
 * @param {URLSearchParams} [form]
 * @returns {Promise<string>}
 */
async function ask(address, form) {
  const response = await fetch(address, form && { method: "POST", body: form }).catch(() => {
    throw new Error("The page's server has stopped. Run `pi-openviking view` again.");
  });
  const text = await response.text();
  if (response.ok) return text;
  throw new Error(one("#problem", new DOMParser().parseFromString(text, "text/html"))?.textContent ?? text);
}

/** Fills in the parts that take long to read, one at a time so that a search is not held up. */
async function loadSlowParts() {
  for (const part of all("[data-load]")) {
    if (!part.isConnected) continue;
    try {
      const html = await ask(part.dataset.load ?? "");
      const hadFocus = part.contains(document.activeElement);
      part.insertAdjacentHTML("afterend", html);
      if (hadFocus && part.nextElementSibling) one("[data-stop]", part.nextElementSibling)?.focus();
      part.remove();
    } catch (error) {
      part.replaceChildren(/** @type {Error} */ (error).message);
    }
  }
}

const filters = /** @type {HTMLFormElement | null} */ (document.querySelector("[data-results]"));
/** @type {Promise<void> | undefined} */
let refreshing;

/** @type {Map<string, Element>} The open editors by the id of their memory, so that a new list keeps what was typed. */
const editors = new Map();

/** Shows the results for the query in the address. One request runs at a time, and the last query wins. */
function refresh() {
  const [results] = all("#results");
  const run = async () => {
    const timer = setTimeout(() => results.setAttribute("aria-busy", "true"), BUSY_AFTER_MS);
    for (let asked = "#"; asked !== location.search; ) {
      asked = location.search;
      try {
        const html = await ask(`${filters?.dataset.results}${asked}`);
        const ticked = new Set(all("[form=chosen]:checked").map((box) => box.value));
        results.innerHTML = html;
        for (const box of all("[form=chosen]")) box.checked = ticked.has(box.value);
        for (const [id, editor] of editors) document.getElementById(`t-${id}`)?.after(editor);
      } catch (error) {
        const textContent = /** @type {Error} */ (error).message;
        results.replaceChildren(Object.assign(document.createElement("p"), { className: "notice", textContent }));
      }
    }
    clearTimeout(timer);
    results.removeAttribute("aria-busy");
    refreshing = undefined;
    countChosen();
    loadSlowParts();
  };
  refreshing ??= run();
  return refreshing;
}

/** @param {Event} event */
function filter(event) {
  // Half a date is no date, and half a Chinese word is Latin letters.
  const isDate = /** @type {HTMLInputElement} */ (event.target).list;
  if (!filters || (event instanceof InputEvent && (event.isComposing || isDate))) return;
  const query = `?${fields(filters)}`;
  if (query === location.search) return;
  history.replaceState(null, "", query);
  refresh();
}

function countChosen() {
  const count = all("[form=chosen]:checked").length;
  one("#count")?.replaceChildren(count ? `${count} chosen` : "Choose all");
  for (const box of all("#choose-all")) box.checked = count > 0 && count === all("[form=chosen]").length;
  for (const button of all("#chosen button")) button.disabled = count === 0;
}

/**
 * Posts a form. Its text stays in place until the server has taken it.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
async function post(form, submitter) {
  const body = fields(form, submitter);
  const ids = body.getAll("id");
  const question = `Forget ${ids.length === 1 ? "this memory" : `these ${ids.length} memories`} for good?`;
  const warning = "This cannot be undone. Any older version stays under Retired until you forget that too.";
  if (body.get("action") === "forget" && !confirm(`${question} ${warning}`)) return;
  const answer = await ask(form.getAttribute("action") ?? "", body);
  for (const box of all(`#${form.dataset.answer}`)) box.innerHTML = answer;
  if (form.dataset.answer) return;
  const place = all("[form=chosen]").findIndex((box) => box.value === ids[0]);
  form.reset();
  await refresh();
  const boxes = all("[form=chosen]");
  boxes[Math.min(place, boxes.length - 1)]?.focus({ preventScroll: true });
  toast(JSON.parse(answer).message);
  for (const brief of all("#brief > div")) brief.outerHTML = await ask(`brief${location.search}`);
}

/** @param {HTMLElement} button */
function edit(button) {
  const text = document.getElementById(`t-${button.dataset.edit}`);
  if (editors.has(button.dataset.edit ?? "")) return;
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById("editor"));
  const form = /** @type {HTMLFormElement} */ (template.content.children[0].cloneNode(true));
  const [id, box] = all("[name=id], textarea", form);
  [id.value, box.value] = [button.dataset.edit ?? "", text?.textContent ?? ""];
  editors.set(id.value, form);
  form.addEventListener("reset", () => {
    editors.delete(id.value);
    form.remove();
    button.focus();
  });
  text?.after(form);
  box.focus();
}

/**
 * Moves the focus to the next or the previous hit, session, memory or prompt.
 * @param {number} step
 */
function move(step) {
  const stops = all("[data-stop]");
  const at = stops.indexOf(/** @type {HTMLInputElement} */ (document.activeElement));
  const inView = stops.findIndex((stop) => stop.getBoundingClientRect().top > 0);
  const next = stops[at < 0 ? (inView < 0 ? stops.length : inView) + Math.min(step, 0) : at + step];
  (next ?? (step < 0 ? one(".filters [type=search]") : undefined))?.focus();
  if (next?.matches(".when")) next.parentElement?.scrollIntoView();
}

for (const type of ["input", "change", "compositionend"]) filters?.addEventListener(type, filter);

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.matches("[popover]")) form.hidePopover();
  if (form.method !== "post") return;
  event.preventDefault();
  post(form, event.submitter).catch((/** @type {Error} */ error) => toast(error.message));
});

document.addEventListener("change", (event) => {
  const input = /** @type {HTMLInputElement} */ (event.target);
  if (input.id === "project") {
    const query = filters ? fields(filters) : new URLSearchParams();
    query.set("project", input.value);
    location.assign(`${input.dataset.screen}?${query}`);
  }
  if (input.id === "choose-all") for (const box of all("[form=chosen]")) box.checked = input.checked;
  countChosen();
});

document.addEventListener("click", (event) => {
  const button = /** @type {HTMLElement} */ (event.target).closest("button");
  // Back returns to the row that was opened.
  const row = all(".rows a[data-stop]").findIndex((link) => link.contains(/** @type {Node} */ (event.target)));
  if (row >= 0) history.replaceState({ row }, "");
  if (button?.dataset.edit) edit(button);
  if (button?.dataset.copy) navigator.clipboard.writeText(button.dataset.copy).then(() => toast("Copied."));
  if (button?.id === "unfold") {
    const unfolds = button.textContent === "Unfold all";
    button.textContent = unfolds ? "Fold all" : "Unfold all";
    for (const fold of all(".fold")) fold.toggleAttribute("open", unfolds);
  }
});

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLInputElement} */ (event.target);
  const isText = target.matches("textarea, select, input:not([type=checkbox])");
  const isInList = target.matches(".rows [data-stop], .filters [type=search]");
  if (event.isComposing || event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    if (event.key === "Enter" && target.matches("textarea")) one("button", target.form ?? target)?.click();
    return;
  }
  if (event.key === "Escape" && target.form?.matches(".editor")) target.form.reset();
  else if (isInList && (event.key === "ArrowDown" || event.key === "ArrowUp")) move(event.key === "ArrowUp" ? -1 : 1);
  else if (isText) return;
  else if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
  else if (event.key === "[" || event.key === "]") one(event.key === "[" ? "[rel=prev]" : "[rel=next]")?.click();
  else if (event.key === "/") one("[type=search]")?.focus();
  else return;
  event.preventDefault();
});

// The browser scrolls to the linked entry after this script has run, and the match may lie far within that entry.
addEventListener("load", () => {
  one(".outline .on-page")
    ?.closest("nav")
    ?.scrollTo(0, (one(".outline .on-page")?.offsetTop ?? 0) - 120);
  const [longest] = all(".target mark").sort((a, b) => b.textContent.length - a.textContent.length);
  setTimeout(() =>
    history.state
      ? all(".rows a[data-stop]")[history.state.row]?.focus()
      : longest?.scrollIntoView({ block: "center" }),
  );
});
countChosen();
loadSlowParts();
