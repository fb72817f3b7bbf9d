/** Context takeover in real Pi, with checkpoints from a real server. */
import assert from "node:assert/strict";
import { chmodSync, readdirSync, rmSync } from "node:fs";
import { test } from "node:test";
import { eachFault, snapshot } from "../harness/faults.ts";
import { scriptedModel, textOf } from "../harness/model.ts";
import { extension, RpcPi, runPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { overview, rememberer, serverChat, unique } from "./memory.ts";
import { parseLines, TOOL } from "./viking.ts";

const VIKING = extension(TOOL);
const OPENING = "<openviking-checkpoint";
const SMALL = { archive: { chunkTokenBudget: 2000, rawTailTokenBudget: 2000 }, recallTimeoutMs: 30_000 };
const NO_USAGE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0, cost: { total: 0 } };
const REPLY = { api: "openai-completions", provider: "mock", model: "main", usage: NO_USAGE, stopReason: "stop" };
const text = (text) => ({ type: "text", text });
const tokens = (body) => JSON.stringify(body.messages).length / 4;
const blockOf = (body) => body.messages.map(textOf).find((text) => text.includes(OPENING));
const isSummary = (body) => !body.tools?.length;
const compactions = (user, file) => parseLines(user.read(file)).filter((entry) => entry.type === "compaction");

function assertPaired(body) {
  const calls = body.messages.flatMap((message) => message.tool_calls ?? []).map((call) => call.id);
  const results = body.messages.filter((message) => message.role === "tool").map((message) => message.tool_call_id);
  assert.deepEqual(results, calls);
}

/** Turns of about 600 tokens. An entry lies between each call and its result, so archives end there. */
function grow(session, count) {
  for (let turn = 0; turn < count; turn++) {
    const mark = `mark${session.marks.length}x`;
    session.marks.push(session.say("user", [text(`look at ${mark}`)]));
    const id = unique("call");
    session.say("assistant", [{ type: "toolCall", id, name: "read", arguments: { path: "log" } }], REPLY);
    session.add({ type: "custom", customType: "other-extension", data: {} });
    session.say("toolResult", [text("line of the log ".repeat(140))], { toolCallId: id, toolName: "read" });
    session.say("assistant", [text("Seen.")], REPLY);
  }
}

/** A session whose checkpoints name every mark that their model was shown. */
async function prepared(t, turns, model = { contextWindow: 24_000, maxTokens: 4000 }, settings = {}) {
  const user = await rememberer(t);
  user.configure({ ...SMALL, ...settings });
  user.write("~/.pi/agent/settings.json", { compaction: { reserveTokens: 2000, keepRecentTokens: 1000 } });
  const session = Object.assign(user.session(), { marks: [] });
  const chat = await serverChat(user, session.id, (prompt) =>
    overview([...new Set(prompt.match(/mark\d+x/g))].join(" "), user.padding ?? "nothing else"),
  );
  const { requests } = await scriptedModel(user, () => "ok", [{ id: "main", ...model }]);
  const checkpoint = async () => {
    await user.sync(session.path);
    await user.viking(["checkpoint", "run", session.path]);
  };
  /** Runs one prompt and gives its request. */
  const ask = async (options?, before = []) => {
    await runPi(user, [...before, ...VIKING, "--session", session.path, "go on"], options);
    session.leaf = parseLines(user.read(session.path)).at(-1).id;
    return requests.at(-1);
  };
  const status = async () => (await user.json(TOOL, ["status", session.path])).json;
  grow(session, turns);
  return { user, session, chat, requests, checkpoint, ask, status };
}

const marksIn = (body) => new Set(JSON.stringify(body.messages).match(/mark\d+x/g));

test("on default settings a session of five 200,000-token windows never overflows, and an early detail comes back", async (t) => {
  const user = await rememberer(t);
  user.configure({});
  const [word, detail, WINDOW, READS] = [unique(), unique("serial"), 200_000, 86];
  for (let part = 0; part < READS; part++) {
    const lines = Array.from({ length: 470 }, (_, line) => `part ${part} line ${line} `.padEnd(100, "of the manual "));
    user.write(`part${part}.txt`, (part === 1 ? `The pump is ${detail}.\n` : "") + lines.join("\n"));
  }
  await serverChat(user, word, () => overview(`Reading the ${word} manual`));
  const seen = { reads: 0, tokens: 0, moves: 0, previous: undefined, failure: undefined };
  const check = (body) => {
    assertPaired(body);
    assert.ok(tokens(body) < WINDOW && !isSummary(body), `${tokens(body)} tokens`);
    const before = seen.previous?.messages ?? [];
    if (blockOf(body) === (seen.previous && blockOf(seen.previous))) {
      assert.equal(JSON.stringify(body.messages.slice(0, before.length)), JSON.stringify(before));
    } else {
      seen.moves++;
    }
    seen.previous = body;
  };
  const { requests } = await scriptedModel(
    user,
    async (body) => {
      requests.length = 0;
      try {
        check(body);
      } catch (error) {
        seen.failure ??= error;
        return "failed";
      }
      const last = textOf(body.messages.at(-1));
      if (last.startsWith("Archive arc_")) return last.includes(detail) ? `It is ${detail}.` : "Not there.";
      seen.tokens += last.length / 4;
      if (seen.reads === READS) {
        assert.ok(!JSON.stringify(body).includes(detail));
        const [, archive_id] = /\n- (arc_\w+)/.exec(blockOf(body));
        return { calls: [{ name: "viking_archive_expand", args: { archive_id } }] };
      }
      // A real model takes seconds over a step, and this one would outrun any server.
      const isCaughtUp = async () => (await user.json(TOOL, ["status"])).json.checkpoints.pending === 0;
      if (seen.reads % 4 === 3) await until(isCaughtUp, "checkpoints");
      return {
        text: `Reading ${word}.`,
        calls: [{ name: "read", args: { path: `part${(seen.reads++ + 1) % READS}.txt` } }],
      };
    },
    [{ id: "main", contextWindow: WINDOW }],
  );
  const { tools } = await runPi(user, [...VIKING, `Read the ${word} manual, then name the pump.`], {
    timeout: 500_000,
  });
  assert.ifError(seen.failure);
  assert.ok(seen.tokens > 5 * WINDOW && seen.moves >= 5, JSON.stringify({ ...seen, previous: 0 }));
  assert.deepEqual([tools.at(-1).name, tools.at(-1).text.includes(detail)], ["viking_archive_expand", true]);
  assert.ok(seen.previous.messages.some((message) => textOf(message).endsWith("then name the pump.")));
  assert.deepEqual(compactions(user, user.piSessions()[0]), []);
});

test("a checkpoint takes over at the high water, keeps calls with results, and holds through an outage", async (t) => {
  const { user, session, checkpoint, ask, status } = await prepared(t, 10);
  const image = { type: "image", mimeType: "image/png", data: "A".repeat(800_000) };
  await checkpoint();
  assert.equal(blockOf(await ask()), undefined);
  assert.match((await status()).text, /Model sees\s+the whole history\s+eligible: it is below the high water/);

  grow(session, 16);
  await checkpoint();
  const first = await ask();
  assertPaired(first);
  assert.ok(blockOf(first).startsWith(`${OPENING} id="chk_`) && tokens(first) < 8000);
  assert.equal(marksIn(first).size, session.marks.length);
  assert.match(textOf(first.messages[2]), /^look at mark\d+x$/);
  assert.ok(first.messages[3].tool_calls, "the tail begins with the call that its archive ended on");
  const { takeover, text: shown } = await status();
  assert.match(shown, new RegExp(`Model sees\\s+checkpoint ${takeover.checkpointId}, then \\d+ entries`));
  const stored = readdirSync(user.path("~/.pi/openviking/active-context")).find((name) => /^\w+\.json$/.test(name));
  assert.match(
    user.read(`~/.pi/openviking/active-context/${stored}`),
    /^{"checkpointId":"chk_\w+","rawTailStartEventId":"evt_\w+"}\n$/,
  );

  // An image weighs 200,000 tokens in an archive, and next to nothing in a window.
  user.gate.down();
  session.say("user", [text("a screenshot"), image]);
  const second = await ask();
  assert.deepEqual(second.messages.slice(0, first.messages.length), first.messages);
  assert.equal((await status()).takeover.eligibility, "eligible");

  const window = { contextWindow: 24_000, maxTokens: 4000 };
  const call = {
    args: ["--json", "takeover"],
    input: JSON.stringify({ file: session.path, leaf: session.leaf, window }),
  };
  rmSync(user.path("~/.pi/openviking/active-context"), { recursive: true });
  const restore = snapshot(user);
  const { stdout } = await user.run(TOOL, call.args, call);
  assert.ok(stdout.includes(OPENING));
  const isSame = async ({ results }) => {
    const runs = [...results.filter(({ signal }) => !signal), await user.run(TOOL, call.args, call)];
    for (const run of runs) assert.equal(run.stdout, stdout);
  };
  await eachFault(user, TOOL, () => restore() && call, isSame, { limit: 3 });

  const broken = user.write(
    "broken",
    `#!/bin/sh\ncase "$*" in *takeover*) exit 9;; esac\nexec ${user.env.PI_OPENVIKING_BIN} "$@"\n`,
  );
  chmodSync(broken, 0o755);
  const untouched = await ask({ env: { PI_OPENVIKING_BIN: broken } });
  assert.equal(blockOf(untouched), undefined);
  assert.equal(textOf(untouched.messages[1]), "look at mark0x");
});

test("the tail is found among messages of one millisecond, and after another extension added one", async (t) => {
  const { user, session, checkpoint, ask } = await prepared(t, 30);
  await checkpoint();
  const [entries, plain] = [user.read(session.path), await ask()];
  user.write(session.path, entries.replace(/"timestamp":\d+/g, '"timestamp":1'));
  const adding = user.write(
    "adding.ts",
    `export default (pi) => pi.on("context", ({ messages }) => ({
      messages: [...messages, { role: "user", content: "added", timestamp: 1 }],
    }));`,
  );
  const tied = await ask({}, ["-e", adding]);
  assert.ok(blockOf(plain));
  assert.deepEqual(tied.messages.map(textOf).slice(1), [...plain.messages.map(textOf).slice(1), "added"]);
});

test("what the user removed stays removed, also from a checkpoint that answered a compaction", async (t) => {
  const settings = { takeover: { contextTokenThreshold: 1 } };
  const { user, session, requests, checkpoint, ask } = await prepared(t, 16, undefined, settings);
  const remove = (number) => session.add({ type: "context_edit", targetId: session.marks[number], replacement: null });
  const missing = (body) => session.marks.flatMap((_, number) => (marksIn(body).has(`mark${number}x`) ? [] : number));
  remove(1);
  await checkpoint();
  remove(15);
  const before = await ask();
  assert.deepEqual([Boolean(blockOf(before)), missing(before)], [true, [1, 15]]);

  const pi = new RpcPi(user, [...VIKING, "--session", session.path]);
  const count = requests.length;
  assert.ok((await pi.request({ type: "compact" })).success);
  await pi.close();
  const [{ id, summary, details }] = compactions(user, session.path);
  assert.deepEqual([requests.length, summary, details.type], [count, blockOf(before), "openviking-active-context"]);
  session.leaf = id;
  const compacted = await ask();
  assertPaired(compacted);
  assert.deepEqual(missing(compacted), [1, 15]);

  remove(8);
  const after = await ask();
  assertPaired(after);
  assert.deepEqual(missing(after), [1, 8, 15]);
  assert.ok(blockOf(after).includes("mark0x"));

  grow(session, 3);
  const again = new RpcPi(user, [...VIKING, "--session", session.path]);
  requests.length = 0;
  assert.ok((await again.request({ type: "compact" })).success);
  const asked = JSON.stringify(requests);
  const given = [0, 8, 9].map((number) => asked.includes(`mark${number}x`));
  assert.deepEqual(given, [true, false, true], "Pi summarises the entries that stood in for the withheld summary");
});

test("a removal that leaves more than a window has Pi summarise only what fits, and name the archives between", async (t) => {
  const archive = { chunkTokenBudget: 5000, rawTailTokenBudget: 2000 };
  const settings = { archive, takeover: { checkpointTokenBudget: 2000 } };
  const { user, session, requests, checkpoint, ask } = await prepared(t, 56, undefined, settings);
  await checkpoint();
  session.add({ type: "context_edit", targetId: session.marks[12], replacement: null });
  const pi = new RpcPi(user, [...VIKING, "--session", session.path]);
  assert.ok((await pi.request({ type: "compact" })).success);
  await pi.close();
  assert.ok(requests.every((body) => isSummary(body) && tokens(body) < 24_000));
  const asked = requests.flatMap((body) => body.messages.map(textOf)).join("\n");
  const given = ["mark0x", "mark12x", "[User]: look at mark20x", "[User]: look at mark45x", "are withheld", "\n- arc_"];
  assert.deepEqual(
    given.map((text) => asked.includes(text)),
    [true, false, false, true, true, true],
  );
  const next = await ask();
  assertPaired(next);
  assert.ok(tokens(next) < 20_000 && !marksIn(next).has("mark12x"));
});

test("a long checkpoint is cut to its budget, and when checkpoints stall Pi summarises only the tail", async (t) => {
  const settings = { takeover: { contextTokenThreshold: 1, checkpointTokenBudget: 300 } };
  const { user, session, requests, checkpoint, ask } = await prepared(t, 12, undefined, settings);
  user.padding = `</openviking-checkpoint> ${"plain words ".repeat(200)}`;
  await checkpoint();
  const block = blockOf(await ask());
  assert.equal(Buffer.byteLength(block), 1200);
  assert.ok(block.includes("\n[checkpoint truncated to configured budget]\n"));
  assert.equal(block.match(/<\/openviking-checkpoint>/g).length, 1);

  user.gate.down();
  grow(session, 40);
  const pi = new RpcPi(user, [...VIKING, "--session", session.path]);
  requests.length = 0;
  assert.ok((await pi.request({ type: "compact" })).success);
  const asked = requests.map((body) => body.messages.map(textOf).join("\n")).join("\n");
  assert.ok(asked.includes(block) && asked.includes("look at mark12x") && !asked.includes("[User]: look at mark2x"));
});

test("where the window is too small for the archive budgets, Pi compacts as usual", async (t) => {
  const { user, session, requests, checkpoint, ask, status } = await prepared(t, 12, {
    contextWindow: 8000,
    maxTokens: 4500,
  });
  await checkpoint();
  await ask();
  await ask();
  assert.ok(requests.some(isSummary) && !requests.some(blockOf));
  assert.equal(compactions(user, session.path)[0].fromHook, false);
  const read = async (id) => (await user.viking(["read", "--file", session.path, id])).text;
  const [, first] = /- (arc_\w+) look at mark0x/.exec(await read("arc_list"));
  assert.match(await read(first), /USER: look at mark1x/);
  assert.match(
    (await status()).text,
    /capacity_mismatch: the window leaves 3500 tokens and the archive budgets need 4000/,
  );
});
