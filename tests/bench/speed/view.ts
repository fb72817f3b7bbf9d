/** The page of `pi-openviking view`, as its server answers and as Chromium shows it. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { launchBrowser, openTab } from "../../harness/browser.ts";
import { detachedDone, stopDetached } from "../../harness/detached.ts";
import { binary } from "../../harness/sandbox.ts";
import { TOOL, User } from "../../pi-openviking/viking.ts";
import { peakMb, repeat, stopwatch } from "./clock.ts";
import { below } from "./inputs.ts";
import { QUERIES, session } from "./past.ts";

async function get(url) {
  const reply = await fetch(url);
  assert.equal(reply.status, 200, url);
  return reply.text();
}

export const view = {
  title: "pi-openviking: the page",
  unit: "MB",
  sizes: [100, 1000],
  async run(table, megabytes, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    // The oldest session is the long one: 5,000 entries in 100 MB, and 50,000 in 1 GB.
    const long = session(box, 0, megabytes * 50);
    for (let [bytes, count] = [long.size, 1]; bytes < megabytes * 1e6; ) bytes += session(box, count++).size;
    await box.exec("sync", []);
    await delay(2500);

    let [server, url] = [null, ""];
    const start = async () => {
      server = box.start(binary(TOOL), ["view", "--no-open"], { timeout: 0 });
      url = (await once(server.child.stdout, "data"))[0].trim();
    };
    const stop = async () => {
      server?.child.kill();
      await stopDetached(box);
    };
    const forget = () => stop().then(() => rmSync(box.path("~/.cache"), { recursive: true, force: true }));
    const row = async (name, work, options?, via = "page") => {
      const figure = await repeat(() => stopwatch(work), options);
      table.add(via, name, { ...figure, mb: peakMb(server.child.pid) }, `${TOOL} view`);
    };
    const first = (screen) => () => start().then(() => get(url + screen));
    await row("`view` and its first page, no cache", first("?project=all"), { runs: 5, before: forget });
    await row("`view` and the long session's end, no cache", first(`session?id=${long.id}&page=99999`), {
      runs: 5,
      before: forget,
    });
    await row("`view` and its first search, no cache", first("?project=all&q=quokka"), { runs: 1, before: forget });
    await detachedDone(box);
    await row("`view` and its first page", first("?project=all"), { runs: 5, before: stop });
    await detachedDone(box);

    for (const [note, q] of Object.entries({
      ...QUERIES,
      "half a word": "quokk",
      "letters that begin no word": "zxqj",
    })) {
      await row(`a search: ${note}`, () => get(`${url}results?${new URLSearchParams({ project: "all", q })}`));
    }
    const anyPlace = () => `${url}session?id=${long.id}&page=${1 + below(megabytes / 4)}`;
    await row("any place in the long session", () => get(anyPlace()));
    await row("memory", () => get(`${url}memory`));
    await row("health", () => get(`${url}health`));

    const browser = await launchBrowser();
    lasting.defer(() => browser.close());
    const { page } = await openTab(lasting, browser, url);
    await page.context().unrouteAll();
    await row("the first page", () => page.goto(`${url}?project=all`), {}, "Chromium");
    await row("any place in the long session", () => page.goto(anyPlace()), {}, "Chromium");
    await row("saving the long session", () => get(`${url}export?id=${long.id}`), { runs: 1 });
    table.add("floor", "the page's script, over HTTP", await repeat(() => stopwatch(() => get(`${url}page.js`))));
    await stop();
  },
};
