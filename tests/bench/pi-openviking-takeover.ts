/**
 * Times the takeover hook inside real Pi, in a long session. See docs/benchmarks/pi-openviking-history.md.
 *
 *   PROFILE=release node tests/bench/pi-openviking-takeover.ts [ENTRIES=10000]
 *
 * Two extensions, loaded before and after ours, read the clock in their own `context` handlers.
 */
import assert from "node:assert/strict";
import { scriptedModel } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { overview, rememberer, serverChat } from "../pi-openviking/memory.ts";
import { TOOL } from "../pi-openviking/viking.ts";

const REQUESTS = 30;
const user = await rememberer(undefined);
try {
  const session = user.session();
  const usage = { input: 1, output: 1, cacheRead: 0, cacheWrite: 0, totalTokens: 2, cost: { total: 0 } };
  const reply = { api: "openai-completions", provider: "mock", model: "main", usage, stopReason: "stop" };
  for (let turn = 0; turn < Number(process.argv[2] ?? 10_000) / 4; turn++) {
    session.say("user", `look at part ${turn}`);
    session.say("assistant", [{ type: "toolCall", id: `c${turn}`, name: "read", arguments: { path: "log" } }], reply);
    session.say("toolResult", [{ type: "text", text: "line of the log ".repeat(120) }], { toolCallId: `c${turn}` });
    session.say("assistant", [{ type: "text", text: "Seen." }], reply);
  }
  await serverChat(user, session.id, () => overview("The log repeats one line. ".repeat(300)));
  const { consumed } = await user.viking(["checkpoint", "run", session.path], 0, { timeout: 900_000 });

  user.write("~/.pi/agent/settings.json", { compaction: { enabled: false } });
  user.write("note.txt", "a note");
  const clock = (name, statement) =>
    user.write(name, `export default (pi) => pi.on("context", () => { ${statement}; });`);
  const before = clock("before.ts", "globalThis.began = performance.now()");
  const after = clock("after.ts", "console.error('hook', performance.now() - globalThis.began)");
  const table = {};
  for (const [name, contextWindow] of [
    ["below the high water", 100_000_000],
    ["checkpoint in place", 200_000],
  ]) {
    let count = 0;
    const script = (body) => {
      assert.equal(JSON.stringify(body.messages[1]).includes("<openviking-checkpoint"), contextWindow === 200_000);
      return ++count < REQUESTS ? { calls: [{ name: "read", args: { path: "note.txt" } }] } : "done";
    };
    await scriptedModel(user, script, [{ id: "main", contextWindow }]);
    const { stderr } = await runPi(user, [
      "-e",
      before,
      ...extension(TOOL),
      "-e",
      after,
      "--session",
      session.path,
      "go on",
    ]);
    const times = [...stderr.matchAll(/^hook (\S+)/gm)].map((match) => Number(Number(match[1]).toFixed(1)));
    assert.equal(times.length, REQUESTS, stderr);
    const sorted = times.toSorted((a, b) => a - b);
    table[name] = { "median ms": sorted[REQUESTS / 2], "90% ms": sorted[REQUESTS * 0.9 - 1], "first ms": times[0] };
  }
  console.log(`${consumed} checkpoints`);
  console.table(table);
} finally {
  await user.close();
}
