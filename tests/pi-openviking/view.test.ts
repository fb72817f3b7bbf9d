/** The screens of `pi-openviking view`, in real Chromium. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { launchBrowser, openTab, overflows } from "../harness/browser.ts";
import { until } from "../harness/deadline.ts";
import { LOGS } from "./agent-logs.ts";
import { exampleWork } from "./example.ts";
import { adding, learningModel, localMemories, PIXEL, plantedKey } from "./memory.ts";
import { reply, startView, text, toolCall } from "./page.ts";
import { User } from "./viking.ts";

const browser = await launchBrowser();
after(() => browser.close());

/** Serves the user's page and opens it at `screen`. The test fails if the browser has anything to complain of. */
async function visit(user, screen = "", options?) {
  const { url } = await startView(user);
  const { page, complaints } = await openTab(user, browser, url, options);
  user.defer(() => assert.deepEqual(complaints, []));
  await page.goto(url + screen);
  if (!screen) await page.waitForSelector("[name=q]:focus");
  return { page, url };
}

/** The elements' texts, or none while the browser moves to another screen. */
const texts = (page, selector) =>
  page
    .locator(selector)
    .allInnerTexts()
    .catch(() => []);

/** Waits until the elements' texts, joined by line breaks, match. */
async function shows(page, selector, pattern) {
  let seen = "";
  const matches = async () => {
    seen = (await texts(page, selector)).join("\n");
    return pattern.test(seen);
  };
  await until(matches, () => `${selector} to match ${pattern}. It has:\n${seen}`, 30_000);
}

test("a new user's screens say what to do next", async (t) => {
  const { page } = await visit(new User(t));
  await shows(page, ".empty", /No sessions yet.*Work with Pi/s);
  await page.keyboard.type("anything");
  await shows(page, ".empty", /Nothing found.*search all projects/s);
  await page.click("text=Memory");
  await shows(page, ".empty", /Nothing is remembered.*learn --all/s);
  await page.click("text=Health");
  await shows(page, ".figure", /^0 sessions\n0 memories\nNothing\n0 tokens today$/);
});

test("sessions are listed by project, agent and time, with their model and cost", async (t) => {
  const user = new User(t);
  await exampleWork(user);
  const other = user.session({ cwd: user.path("~/shop") }, "--shop--");
  other.say("user", "/model");
  other.say("user", "Count the carts");
  const { page } = await visit(user);
  await shows(page, ".session", /nightly billing job dies.*\n2026-05-01 09:00 · Pi · example-large\n\$0\.30/);
  assert.equal((await texts(page, ".session")).length, 5);
  await page.selectOption("[name=agent]", "codex");
  await shows(page, ".session .title", /^Why is the invoice PDF test flaky\?$/);
  await page.selectOption("[name=agent]", "");
  await page.fill("[name=until]", "2026-04-28");
  await page.keyboard.press("Tab");
  await shows(page, ".session .title", /^We dropped Redis[^\n]*$/);
  await page.fill("[name=until]", "");
  await page.selectOption("#project", { label: "shop" });
  await shows(page, ".session .title", /^Count the carts$/);
});

test("a search answers while a word is typed, and its hit opens at the marked match, all by keyboard", async (t) => {
  const user = new User(t);
  const { billing } = await exampleWork(user);
  billing.turns(100);
  const late = toolCall(billing, "bash", { command: "make" }, `${"compiling\n".repeat(300)}quokkaLedger overflowed`);
  billing.turns(3);
  const { page } = await visit(user);
  await page.keyboard.type("连接池");
  await shows(page, "#memory-hits mark, #session-hits mark", /^连接池\n连接池/);
  await page.fill("[name=q]", "");
  await page.keyboard.type("quo");
  await shows(page, "#session-hits mark", /^quokka/);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await shows(page, `#e-${late} mark`, /^quokka/);
  const isInView = (mark) => mark.getBoundingClientRect().top > 0 && mark.getBoundingClientRect().bottom < innerHeight;
  await until(() => page.locator(".target mark").evaluate(isInView));
  await page.goBack();
  await shows(page, "#session-hits :focus", /nightly billing/);
  await page.keyboard.press("Enter");
  await shows(page, `#e-${late} mark`, /^quokka/);
  await page.waitForLoadState();
  await page.keyboard.press("[");
  await page.waitForURL(/page=/);
  await page.keyboard.press("/");
  await page.keyboard.type("econn\n");
  await shows(page, "#session-hits mark", /^ECONNRESET/);
});

test("a transcript has Markdown, code, diffs, images, recall, compactions, branches and its resume command", async (t) => {
  const user = new User(t);
  const { billing, edit } = await exampleWork(user);
  const fork = billing.leaf;
  billing.say("user", "An abandoned idea");
  billing.leaf = fork;
  billing.say("user", [text("See this"), { type: "image", mimeType: "image/png", data: PIXEL }]);
  billing.add({ type: "compaction", summary: "## Goal\nMend the job", firstKeptEntryId: billing.leaf });
  reply(billing, `The edit is at viking://past/${billing.id}/${edit}.`);
  const { page } = await visit(user, `session?id=${billing.id}`);
  await shows(page, ".said strong, .said td.right, .said pre .keyword", /^leaks a connection\n20\n0\n20\n20\nawait$/);
  await shows(page, ".recalled summary", /Recalled\s+The job queue is in Postgres/);
  await shows(page, ".summary summary", /Compaction/);
  await shows(page, ".resume code", new RegExp(`^pi --session ${billing.path}$`));
  assert.equal(await page.locator(".entry img").evaluate((image) => image.naturalWidth), 1);
  assert.equal(await page.locator("details[open]").count(), 0);
  await page.click(".said a");
  await shows(page, "details[open] ins", /try \{/);
  assert.ok(page.url().endsWith(`#e-${edit}`));
  await page.click("text=Branch 1");
  await shows(page, ".prompt .said", /An abandoned idea$/);
});

for (const [agent, Log] of Object.entries(LOGS)) {
  test(`a session of ${agent} shows what was recalled, and its calls with their output`, async (t) => {
    const user = new User(t);
    const recalled = "<openviking-context>\n- Checks need make.\n</openviking-context>";
    const log = new Log(user).prompt("Run the checks", recalled).calls({ command: "make check", output: "3 failed" });
    log.reply("**Three** fail.").save();
    const { page } = await visit(user);
    await page.click("text=Run the checks");
    await page.click("#unfold");
    await shows(page, "#entries", /Run the checks.*make check.*Output.*3 failed.*Three fail/s);
    await shows(page, ".recalled summary", /Checks need make/);
    await shows(page, ".resume code", new RegExp(`resume ${log.id}$`));
  });
}

test("memories are edited, pinned, retired, brought back and forgotten, several at once", async (t) => {
  const user = new User(t);
  await exampleWork(user);
  const { page } = await visit(user, "memory");
  const item = (words) => page.locator(".item", { has: page.locator(".text", { hasText: words }) });
  const change = async (action, report, ...chosen) => {
    for (const words of chosen) await item(words).locator("input").check();
    await page.click(`#chosen [value=${action}]`);
    await shows(page, "#toast", report);
  };
  await shows(page, ".history", /^Replaced on \d{4}-\d\d-\d\d: The job queue runs on Redis\.$/);
  await change("pin", /Pinned 2 memories/, "账单", "ECONNRESET");
  assert.equal((await user.viking(["memory", "list"])).memories.filter(({ pinned }) => pinned).length, 3);
  await change("retire", /Retired 2 memories/, "账单", "commit subjects");
  assert.equal((await localMemories(user)).length, 3);
  await page.selectOption("[name=status]", "all");
  await change("restore", /Brought back 1 memory/, "账单");

  await item("Postgres").locator("text=Edit").click();
  await page.fill(".editor textarea", "The job queue is in Postgres 17.");
  await page.fill("[name=filter]", "queue");
  await shows(page, ".item", /^[^账]*$/);
  await page.press(".editor textarea", "Control+Enter");
  await shows(page, "#toast", /Changed 1 memory/);
  await page.fill("[name=filter]", "");
  await shows(page, "#brief", /About \d+ tokens.*Postgres 17/s);

  page.once("dialog", (dialog) => dialog.dismiss());
  await item("ECONNRESET").locator("input").check();
  await page.click("#chosen [value=forget]");
  page.once("dialog", (dialog) => dialog.accept());
  await change("forget", /Forgot 2 memories/, "npm test");
  assert.deepEqual(await localMemories(user), ["The job queue is in Postgres 17.", "账单导出使用单独的连接池。"]);
});

test("a learned memory leads to its turn, the box shows what a prompt is given, and health counts the call", async (t) => {
  const user = new User(t);
  const fact = "The staging cluster is called marmot.";
  await learningModel(user, () => adding(fact));
  const session = user.session();
  session.say("user", fact);
  const error = "Error: ECONNRESET while draining the quokka ledger";
  toolCall(session, "bash", { command: "make" }, error, true);
  reply(session, "The pool was empty.");
  session.turns(3);
  await user.viking(["learn", session.path]);
  const { page } = await visit(user, "memory");
  await shows(page, "#brief", /About \d+ tokens.*marmot/s);
  await page.fill("#prompt", `I get "${error}" again`);
  await page.keyboard.press("Control+Enter");
  await shows(page, "#recalled", /About \d+ tokens.*ECONNRESET/s);
  await page.click("text=The turn it came from");
  await shows(page, ".target .said", /^The staging cluster is called marmot\.$/);
  await page.click("text=Health");
  await shows(page, "#learned .figure, #spent", /^1 memory\n.*Learning today: 1 call/s);
});

test("a URI of the server opens, and health shows a server that is down", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  await user.sync(session.path);
  const { page } = await visit(user, "health");
  await shows(page, "#failing .figure", /^Nothing$/);
  await page.click("text=Sessions");
  await page.fill("[name=q]", "viking://resources");
  await page.keyboard.press("Enter");
  await shows(page, "h1", /^viking:\/\/resources$/);
  user.gate.intercept = () => ({ status: 503 });
  await page.click("text=Health");
  await shows(page, "#failing .figure", /problem/);
});

const MARKUP = `"'></title></textarea><script>ran=1</script><img src=x onerror="ran=1"><style>*{display:none}</style>
![picture](http://127.0.0.1/picture.png) [link](javascript:ran=1)`;

test("no text of a session or a memory runs, or makes a request", async (t) => {
  const user = new User(t);
  const session = user.session({ cwd: user.path('~/<b id="x">') }, "--markup--");
  session.add({ id: '"><img src=x>', message: { role: "user", content: `marmot ${MARKUP}` } });
  const image = { type: "image", mimeType: "image/svg+xml", data: btoa("<svg onload='ran=1'/>") };
  session.say("assistant", [text(`${MARKUP}\n\`\`\`${MARKUP}\n${MARKUP}`), image], { model: MARKUP });
  toolCall(session, MARKUP, { [MARKUP]: MARKUP, path: MARKUP, oldText: MARKUP, newText: "" }, MARKUP);
  await user.viking(["remember", `marmot ${MARKUP}`]);
  const { page, url } = await visit(user);
  for (const screen of ["?project=all", "?project=all&q=marmot", `session?id=${session.id}`, "memory"]) {
    await page.goto(url + screen);
    await shows(page, "main", /<script>ran=1<\/script>/);
    assert.equal(await page.locator("body :is(script, style, img, #x, [href^=javascript])").count(), 0, screen);
  }
});

test("a saved page stands alone, masks secrets, and has only the extras that are ticked", async (t) => {
  const [user, key] = [new User(t), plantedKey()];
  const session = user.session();
  const first = session.say("user", `Deploy with ${key}`);
  session.say("user", "EXTRA-branches");
  session.leaf = first;
  session.add({ type: "custom_message", customType: "openviking-recall", content: "EXTRA-recalled", display: true });
  toolCall(session, "viking_search", { query: "deploy" }, "EXTRA-recalled");
  toolCall(session, "read", { path: ".env" }, "DATABASE_PASSWORD=walrus-tusk-9");
  session.say("bashExecution", undefined, { command: "vault", output: "EXTRA-excluded", excludeFromContext: true });
  toolCall(session, "bash", { command: "cat log" }, "<openviking-context>EXTRA-recalled</openviking-context>");
  toolCall(session, "bash", { command: "pi-openviking recall deploy" }, "EXTRA-recalled");
  reply(session, `It is ghp\\_${"a1B2c3".repeat(6)}.`);
  const remove = (targetId) => session.add({ type: "context_edit", targetId, replacement: null });
  remove(session.say("user", "EXTRA-removed"));
  const call = reply(session, [{ type: "toolCall", id: "c", name: "read", arguments: { path: "EXTRA-removed" } }]);
  session.say("toolResult", [text("EXTRA-removed")], { toolCallId: "c" });
  remove(call);
  session.add({ type: "compaction", summary: "EXTRA-removed", firstKeptEntryId: session.leaf });
  session.say("user", [text("Look"), { type: "image", mimeType: "image/png", data: PIXEL }]);
  reply(session, "I logged in with walrus-tusk-9.");
  const { page } = await visit(user, `session?id=${session.id}`);
  const save = async (tick?) => {
    await page.reload();
    await page.click("text=Save as a page…");
    if (tick) await page.check(`[name=${tick}]`);
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("#save button")]);
    return readFileSync(await download.path(), "utf8");
  };
  const extras = (html) => [...new Set(html.replace(PIXEL, "EXTRA-images").match(/(?<=EXTRA-)\w+/g))];
  const secrets = new RegExp(`${key}|walrus-tusk|a1B2c3`);
  assert.doesNotMatch(await page.content(), secrets);
  for (const tick of ["recalled", "excluded", "removed", "branches", "images"]) {
    const html = await save(tick);
    assert.deepEqual(extras(html), [tick]);
    assert.doesNotMatch(html, secrets);
  }
  const html = await save();
  assert.deepEqual(extras(html), []);
  assert.doesNotMatch(html, new RegExp(`<script|127\\.0\\.0\\.1|${user.root}`));
  const file = `file://${user.write("saved.html", html)}`;
  const alone = await openTab(user, browser, file);
  await alone.page.goto(file);
  await shows(alone.page, ".said", /Deploy with.*I logged in/s);
  assert.deepEqual(alone.complaints, []);
});

test("every screen fits a phone, in the dark", async (t) => {
  const user = new User(t);
  const { billing } = await exampleWork(user);
  reply(billing, `${"long".repeat(100)}\n\n|${" a |".repeat(12)}\n|${"---|".repeat(12)}`);
  const { page, url } = await visit(user, "", { viewport: { width: 360, height: 700 }, colorScheme: "dark" });
  for (const screen of ["", "?q=long", `session?id=${billing.id}`, "memory", "health"]) {
    await page.goto(url + screen);
    assert.equal(await overflows(page), false, screen);
    assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(21, 23, 26)");
  }
});
