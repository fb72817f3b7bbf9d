/** Checkpoints by `chatModel`, and takeover, for a user with no server. */
import assert from "node:assert/strict";

import { test } from "node:test";
import { until } from "../harness/deadline.ts";
import { eachFault, snapshot } from "../harness/faults.ts";
import { textOf } from "../harness/model.ts";
import { RpcPi, runPi } from "../harness/pi.ts";
import {
  emptyHome,
  endpointOf,
  enterOwnNetwork,
  filesWith,
  modelFor,
  pastSession,
  provider,
  said,
  VIKING,
} from "./homes.ts";
import { plantedKey, SMALL_ARCHIVES, unique } from "./memory.ts";
import { parseLines, TOOL } from "./viking.ts";

enterOwnNetwork();

const blockOf = (body) => body.messages.map(textOf).find((text) => text.includes("<openviking-checkpoint"));
const marks = (prompt) => [...new Set(prompt.match(/mark\d+x/g))];
/** Notes that ignore the headings, and name every mark that their model was shown. */
const summarise = (prompt) => `Seen: ${marks(prompt).join(" ")}`;
/** A session of turns of about 500 tokens, each with its own mark. */
const marked = (user, count, extra = "") =>
  pastSession(user, ...Array.from({ length: count }, (_, n) => [`mark${n}x ${extra}`, "It is done. ".repeat(150)]));
const checkpoints = async (user) => (await user.json(TOOL, ["status"])).json.checkpoints;

test("a session of five 200,000-token windows never overflows, and an early detail comes back", async (t) => {
  const user = emptyHome(t);
  user.configure({ chatModel: "session" });
  const [detail, WINDOW, READS] = [unique("serial"), 200_000, 86];
  for (let part = 0; part < READS; part++) {
    const lines = Array.from({ length: 470 }, (_, line) => `part ${part} line ${line} `.padEnd(100, "of the manual "));
    user.write(`part${part}.txt`, (part === 0 ? `The pump is ${detail}.\n` : "") + lines.join("\n"));
  }
  const seen = { reads: 0, tokens: 0, largest: 0, readsAtFirstCall: 0, last: undefined };
  const model = await modelFor(user, {
    models: [{ id: "main", contextWindow: WINDOW }],
    summarise() {
      seen.readsAtFirstCall ||= seen.reads;
      return "Reading the manual.";
    },
    async work(body) {
      model.turns.length = 0;
      seen.largest = Math.max(seen.largest, JSON.stringify(body.messages).length / 4);
      const last = textOf(body.messages.at(-1));
      if (last.startsWith("Archive arc_")) return "Found.";
      seen.tokens += last.length / 4;
      seen.last = body;
      if (seen.reads === READS) {
        return {
          calls: [{ name: "viking_archive_expand", args: { archive_id: /\n- (arc_\w+)/.exec(blockOf(body))[1] } }],
        };
      }
      // A real model takes seconds over a step, and this one would outrun any other.
      if (seen.reads % 4 === 3) await until(async () => /caught_up|not_needed/.test((await checkpoints(user)).state));
      return { calls: [{ name: "read", args: { path: `part${seen.reads++}.txt` } }] };
    },
  });
  const { tools } = await runPi(user, [...VIKING, "Read the manual, then name the pump."], { timeout: 500_000 });
  assert.ok(seen.tokens > 5 * WINDOW && seen.largest < WINDOW, JSON.stringify({ ...seen, last: 0 }));
  assert.ok(seen.readsAtFirstCall >= 7, "a checkpoint was made below half of the window");
  assert.ok(!JSON.stringify(seen.last).includes(detail));
  assert.deepEqual([tools.at(-1).name, tools.at(-1).text.includes(detail)], ["viking_archive_expand", true]);
  assert.ok(!parseLines(user.read(user.piSessions()[0])).some(({ type }) => type === "compaction"));
});

test("a session far below its window costs no call until `checkpoint run`, and then a compaction costs none", async (t) => {
  const user = emptyHome(t);
  const key = plantedKey();
  const model = await modelFor(user, { summarise, models: [{ id: "main", contextWindow: 200_000 }] });
  user.write("~/.pi/agent/settings.json", { compaction: { keepRecentTokens: 500 } });
  user.configure({ ...SMALL_ARCHIVES, learningTokensPerDay: 0 });
  const { path, id } = marked(user, 9, key);
  assert.match((await user.viking(["checkpoint", "run", path], 1)).text, /off: 0 made[\s\S]*set `chatModel`/);

  user.configure({ ...SMALL_ARCHIVES, learningTokensPerDay: 0, chatModel: "session" });
  const pi = new RpcPi(user, [...VIKING, "--session", path]);
  pi.prompt("go on");
  await pi.settled();
  assert.deepEqual([(await user.viking(["checkpoint", path])).state, model.summaries.length], ["not_needed", 0]);

  const { consumed, today, checkpoints: made } = (await user.json(TOOL, ["checkpoint", "run", path])).json;
  assert.deepEqual([consumed, today.calls, model.summaries.length], [3, 3, 3]);
  assert.ok(made.at(-1).narrative.startsWith("Seen: mark0x mark1x mark2x"));
  assert.ok(!model.summaries.some((body) => said(body).includes(key)));
  assert.match((await user.viking(["status", path])).text, /Checkpoints\s+caught up: 3 made[\s\S]*Model sees/);
  assert.match((await pi.request({ type: "compact" })).data.summary, /Seen: mark0x/);
  assert.equal(model.turns.length, 1);
  await pi.close();

  await user.viking(["purge", "--yes", id]);
  assert.deepEqual(filesWith(user.path("~/.pi/openviking"), "mark0x"), []);
});

test("a small window is read in parts, and a rejected key or the daily cap loses none of them", async (t) => {
  const user = emptyHome(t);
  const model = await modelFor(user, { summarise });
  const configure = (more) => {
    const chatModel = { ...endpointOf(model), contextWindow: 4096 };
    user.configure({ archive: { chunkTokenBudget: 9000, rawTailTokenBudget: 1000 }, chatModel, ...more });
  };
  const { path } = marked(user, 22);
  configure({ checkpointTokensPerDay: 100 });
  assert.match((await user.viking(["checkpoint", "run", path], 1)).text, /raise `checkpointTokensPerDay`/);

  configure({});
  model.summarise = (prompt) => (model.summaries.length === 3 ? { status: 401, error: "bad key" } : summarise(prompt));
  assert.match((await user.viking(["checkpoint", "run", path], 1)).cause, /bad key/);
  const [{ narrative }] = (await user.viking(["checkpoint", "run", path])).checkpoints;
  assert.deepEqual(
    marks(narrative).slice(0, 15),
    Array.from({ length: 15 }, (_, n) => `mark${n}x`),
  );
  assert.equal(said(model.summaries[3]), said(model.summaries[2]));
  assert.ok(model.summaries.every((body) => said(body).length < 3 * 4096));
});

test("an archive that a compaction hid goes to the provider that had it, and not to a later one", async (t) => {
  const user = emptyHome(t);
  const [first, later] = [await modelFor(user), await modelFor(user)];
  user.write("~/.pi/agent/models.json", { providers: { mock: provider(first), other: provider(later) } });
  user.configure({ ...SMALL_ARCHIVES, learningTokensPerDay: 0, chatModel: "session" });
  const file = marked(user, 7);
  file.add({ type: "compaction", summary: "Short.", firstKeptEntryId: file.leaf, tokensBefore: 9 });
  file.say("assistant", [{ type: "text", text: "Hello." }], { provider: "other", model: "main" });
  await user.viking(["checkpoint", "run", file.path]);
  assert.deepEqual([first.summaries.length, later.summaries.length], [2, 0]);
});

test("a reply that broke off is no checkpoint, a huge one is shortened, and none builds on a removed entry", async (t) => {
  const user = emptyHome(t);
  const model = await modelFor(user, { summarise: () => ({ text: "The user wa", finish: "length" }) });
  user.configure({ ...SMALL_ARCHIVES, learningTokensPerDay: 0, chatModel: endpointOf(model) });
  const file = marked(user, 7);
  const run = (code) => user.viking(["checkpoint", "run", file.path], code);
  assert.match((await run(1)).cause, /cut off/);
  model.summarise = () => "blah ".repeat(100_000);
  const { checkpoints: made } = await run(0);
  assert.deepEqual(
    made.map(({ narrative }) => narrative.length < 50_000),
    [true, true],
  );
  const id = made[0].sourceArchiveId;
  assert.match((await user.viking(["read", id.slice(0, 12), "--file", file.path])).text, /mark0x/);
  assert.equal((await user.viking(["read", "arc_none", "--file", file.path], 2)).error.kind, "notFound");

  const calls = model.summaries.length;
  file.add({ type: "context_edit", targetId: parseLines(user.read(file.path))[1].id, replacement: null });
  file.turns(2, 4000);
  assert.deepEqual([(await run(1)).state, model.summaries.length], ["off", calls]);
});

test("a kill at each step of writing checkpoints loses nothing", async (t) => {
  const user = emptyHome(t);
  user.configure({ ...SMALL_ARCHIVES, chatModel: endpointOf(await modelFor(user, { summarise })) });
  const { path } = marked(user, 7);
  const notes = async () =>
    (await user.viking(["checkpoint", "run", path])).checkpoints.map(({ narrative }) => narrative);
  const reset = snapshot(user);
  const whole = await notes();
  assert.equal(whole.length, 2);
  const prepare = () => reset() && { args: ["checkpoint", "run", path] };
  await eachFault(user, TOOL, prepare, async () => assert.deepEqual(await notes(), whole), { limit: 12 });
});
