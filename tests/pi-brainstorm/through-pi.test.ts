/** What real Pi does between a seat and its provider: output limits, connections, logins and the bill. */
import assert from "node:assert/strict";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { scriptedModel, textOf } from "../harness/model.ts";
import { extension, piBinary, RpcPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { codexModel } from "./codex.ts";
import { lines, Project, panel, rows, stance, TOPIC, USER_CONFIG } from "./panel.ts";

const OURS = extension("pi-brainstorm");
const outputLimit = (body) => body.max_completion_tokens ?? body.max_tokens;
/** About as a tokenizer counts: four letters or sixteen spaces to a token, and one for a Chinese character. */
function inputTokens(body) {
  const text = (body.messages.map(textOf).join("") + JSON.stringify(body.tools ?? [])).replace(/ {4}/g, " ");
  return text.replace(/[\0-~]/g, "").length + text.replace(/[^\0-~]/g, "").length / 4;
}

for (const [kind, line] of [
  ["prose", "The cache grows by a few files with every build. "],
  ["deeply indented", `${" ".repeat(60)}key: value\n`],
  ["Chinese", "缓存随着每次构建而增长。"],
]) {
  test(`a Pi seat of any window has room to answer after a long ${kind} attachment and its tools`, async (t) => {
    const box = new Project(t);
    const windows = [4096, 8192, 16_384, 32_768, 131_072];
    const script = ({ tools, messages }) =>
      tools && messages.length === 2 ? { calls: [{ name: "read", args: { path: "long.txt" } }] } : stance("Here");
    const models = windows.map((window) => ({ id: `w${window}`, contextWindow: window, maxTokens: window }));
    const { requests } = await scriptedModel(box, script, models);
    box.write("long.txt", line.repeat(15_000));
    const seats = models.flatMap(({ id }) => ["--model", `mock/${id}`]);
    const report = await box.ok(["start", TOPIC, "--attach", "long.txt", "--yes", ...seats]);
    assert.deepEqual([report.absences, requests.length], [[], 2 * windows.length + 1]);
    for (const body of requests) {
      const [window, limit] = [Number(body.model.slice(1)), outputLimit(body)];
      assert.ok(limit >= window / 6 && inputTokens(body) + limit <= window, `${body.model} may write ${limit}`);
    }
  });
}

test("a seat's own output limit and its model's still hold, and Pi's agent gets room or is refused", async (t) => {
  const box = new Project(t);
  const { requests } = await scriptedModel(box, () => stance("Here"), [
    { id: "limited", contextWindow: 8192 },
    { id: "brief", contextWindow: 8192, maxTokens: 700 },
    { id: "agent", contextWindow: 8192 },
    { id: "capped", contextWindow: 8192 },
    { id: "tiny", contextWindow: 4096 },
  ]);
  const seat = (id, more = {}) => ({ displayName: id, model: `mock/${id}`, ...more });
  const tools = ["read", "bash"];
  box.write(USER_CONFIG, {
    participants: [
      seat("limited", { maxOutputTokens: 500 }),
      seat("brief"),
      seat("agent", { tools }),
      seat("capped", { tools, maxOutputTokens: 300 }),
    ],
  });
  box.write("long.txt", "The cache grows by a few files with every build. ".repeat(2000));
  await box.ok(["debate", TOPIC, "--attach", "long.txt"]);
  const limits = Object.fromEntries(requests.map((body) => [body.model, outputLimit(body)]));
  assert.deepEqual([limits.limited, limits.brief, limits.capped], [500, 700, 300]);
  assert.ok(limits.agent >= 800, `the agent may write ${limits.agent}`);
  box.write(USER_CONFIG, { participants: [seat("tiny", { tools })] });
  assert.match((await box.error(["debate", TOPIC])).message, /needs a context window of 7168 tokens/);
});

test("an agent's tools leave it room to answer, and one that never stops is ended before a call without room", async (t) => {
  const box = new Project(t);
  const uses = ["prose.txt", "indented.txt"].flatMap((path) => [
    { name: "read", args: { path } },
    { name: "bash", args: { command: `cat ${path}` } },
  ]);
  const script = ({ model, messages }) =>
    model === "endless" || messages.length === 2 ? { calls: uses } : stance("Here");
  const windows = { small: 8192, medium: 32_768, endless: 8192 };
  const models = Object.entries(windows).map(([id, contextWindow]) => ({ id, contextWindow }));
  const { requests } = await scriptedModel(box, script, models);
  const participants = models.map(({ id }) => ({ displayName: id, model: `mock/${id}`, tools: ["read", "bash"] }));
  box.write(USER_CONFIG, { participants });
  box.write("prose.txt", "The cache grows by a few files with every build.\n".repeat(3000));
  box.write("indented.txt", `${" ".repeat(60)}key: value\n`.repeat(3000));
  const { absences } = await box.ok(["debate", TOPIC]);
  assert.deepEqual(
    absences.map(({ name, reason }) => [name, /no room in its context window/.test(reason)]),
    [["endless", true]],
  );
  for (const body of requests) {
    const [window, limit] = [windows[body.model], outputLimit(body)];
    assert.ok(limit >= 400 && inputTokens(body) + limit <= window, `${body.model} may write ${limit}`);
  }
  const small = requests.filter(({ model }) => model === "small");
  assert.equal(small.length, 2);
  assert.match(JSON.stringify(small[1]), /The cache grows.*shortened to fit/);
});

test("an extension that is too old to tell Pi's version is refused before anything is spent", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "pi" });
  const seat = join((await box.ok(["install-extension"])).path, "chat.ts");
  box.write(seat, box.read(seat).replace("version: () => VERSION,", ""));
  const { stderr } = await box.exec(piBinary, ["--model", "mock/main", "-p", `/brainstorm ${TOPIC}`]);
  assert.match(stderr, /run `pi-brainstorm install-extension`/);
  assert.equal(calls.length, 0);
});

for (const [settings, transport] of [
  [{}, "websocket"],
  [{ transport: "sse" }, "sse"],
]) {
  test(`a Codex seat is reached by ${transport} as the user set, and a headless Pi then exits`, async (t) => {
    const box = new Project(t);
    const transports = await codexModel(box, stance("Here"));
    box.write("~/.pi/agent/settings.json", settings);
    box.write(USER_CONFIG, { participants: [{ displayName: "A", model: "codex/model" }] });
    const { meetingDir } = await box.ok(["start", TOPIC]);
    // A WebSocket that was left open would hold Pi for five minutes, beyond the sandbox's deadline.
    const { code } = await box.exec(piBinary, ["--model", "codex/model", ...OURS, "-p", "/meeting resume --auto"]);
    assert.deepEqual([code, rows(meetingDir).length, transports], [0, 6, Array(6).fill(transport)]);
  });
}

test("of two providers that share a variable, only the one that the user meant is seated unasked", async (t) => {
  const box = new Project(t);
  // `doctor` calls no provider.
  const seated = async (env, args = []) => {
    const { json, stderr } = await box.cli(["doctor", ...args], { env });
    return [[...new Set(json.seats.map(({ model }) => model.split("/")[0]))].sort(), stderr];
  };
  const OPENCODE = { OPENCODE_API_KEY: "dummy" };
  const [providers, warning] = await seated(OPENCODE);
  assert.deepEqual(providers, ["opencode-go"]);
  assert.match(warning, /opencode is not seated.*--model/);
  assert.deepEqual((await seated(OPENCODE, ["--model", "opencode/gpt"]))[0], ["opencode"]);
  const others = { MOONSHOT_API_KEY: "dummy", QWEN_TOKEN_PLAN_API_KEY: "dummy", QWEN_TOKEN_PLAN_CN_API_KEY: "dummy" };
  assert.deepEqual((await seated(others))[0], ["moonshotai", "qwen-token-plan", "qwen-token-plan-cn"]);
  const cloudflare = { CLOUDFLARE_API_KEY: "dummy", CLOUDFLARE_ACCOUNT_ID: "a", CLOUDFLARE_GATEWAY_ID: "g" };
  assert.deepEqual((await seated(cloudflare))[0], ["cloudflare-ai-gateway"]);

  const login = { type: "api_key", key: "dummy" };
  for (const [logins, defaultProvider, expected] of [
    [{}, "opencode", ["opencode"]],
    [{ "opencode-go": login }, undefined, ["opencode-go"]],
    [{ "opencode-go": login, opencode: login }, undefined, ["opencode", "opencode-go"]],
  ]) {
    box.write("~/.pi/agent/auth.json", logins);
    box.write("~/.pi/agent/settings.json", { defaultProvider });
    assert.deepEqual((await seated(OPENCODE))[0], expected);
  }
});

test("inside Pi the seats' spending is added to the session's, and a session that cannot be written loses no answer", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "pi", models: ["alpha", "bravo"] });
  const pi = new RpcPi(box, OURS);
  pi.prompt("Hello");
  await pi.settled();
  const done = pi.request({ type: "prompt", message: `/brainstorm ${TOPIC}` });
  const { sessionFile } = (await pi.request({ type: "get_state" })).data;
  await pi.answer("select", () => {
    assert.equal(lines(sessionFile).filter(({ type }) => type === "usage").length, 3);
    rmSync(sessionFile);
    mkdirSync(sessionFile);
    return { value: "Run to the end" };
  });
  await done;
  const { report } = await box.ok(["show", box.meetings()[0]]);
  assert.deepEqual([report.state, report.absences, calls.length], ["concluded", [], 1 + 9]);
});

test("thinking that is only in a provider's total reaches the totals of Pi's session, at the model's price", async (t) => {
  const box = new Project(t);
  const cost = { input: 0, output: 1e6, cacheRead: 0, cacheWrite: 0 };
  const usage = { prompt_tokens: 20, completion_tokens: 0, total_tokens: 520 };
  const { requests } = await scriptedModel(box, () => ({ text: stance("Here"), usage }), [{ id: "main", cost }]);
  box.write(USER_CONFIG, { participants: [{ displayName: "A", model: "mock/main" }] });
  const pi = new RpcPi(box, OURS);
  await pi.request({ type: "prompt", message: `/brainstorm ${TOPIC} --auto` });
  const stats = (await pi.request({ type: "get_session_stats" })).data;
  assert.deepEqual([requests.length, stats.tokens.output, stats.cost], [6, 6 * 500, 6 * 500]);
});

test("when the record cannot be written, the answers in flight are kept and not asked for again", async (t) => {
  let broken;
  const script = async ({ model }) => {
    if (broken === false) return;
    const dir = box.path(`.pi-meetings/${box.meetings()[0]}`);
    if (model === "alpha") {
      broken = join(dir, "entries");
      rmSync(broken, { recursive: true });
      box.write(broken, "a file in place of the folder");
    } else {
      // The lock is taken just before the write that fails.
      await until(() => existsSync(join(dir, ".lock")), "the first entry to be tried");
    }
  };
  const { box, calls } = await panel(t, script);
  await box.error(["debate", TOPIC]);
  rmSync(broken);
  broken = false;
  const { meetingDir } = await box.ok(["resume", box.meetings()[0]]);
  assert.deepEqual([rows(meetingDir).length, calls.length], [4, 4]);
});
