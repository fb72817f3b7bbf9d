/** Who learns from a session, when, and at what cost. No server takes part. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { until, within } from "../harness/deadline.ts";
import { detachedDone } from "../harness/detached.ts";
import { RpcPi, runPi } from "../harness/pi.ts";
import {
  current,
  emptyHome,
  endpointOf,
  enterOwnNetwork,
  learner,
  learnQueue,
  modelFor,
  POSTGRES,
  pastSession,
  provider,
  REDIS,
  said,
  session,
  VIKING,
  warningsOf,
} from "./homes.ts";
import { TOOL } from "./viking.ts";

enterOwnNetwork();

const learning = async (user) => (await user.json(TOOL, ["status"])).json.memory.learning;
const questions = (pi) => pi.events.filter(({ method }) => method === "select");
const isNote = (start) => (event) => event.entry?.data?.summary?.startsWith(start);
/** About this many tokens of text. */
const filler = (tokens) => "The build step passed again. ".repeat(Math.ceil((tokens * 4) / 29));
const tokensOf = (body) => said(body).length / 4 + (body.max_tokens ?? body.max_completion_tokens);

test("only the user's answer decides consent, and it is asked for once", async (t) => {
  const user = emptyHome(t);
  const model = await modelFor(user, { learn: learnQueue });
  await session(user, REDIS.prompt);
  assert.equal((await user.viking(["learn"], 2)).error.kind, "needsConfirmation");
  const unanswered = new RpcPi(user, VIKING);
  unanswered.prompt("add lodash");
  await unanswered.ui("select");
  await unanswered.close();
  for (const reply of [{ cancelled: true }, ({ options }) => ({ value: options[0] }), { value: "No" }]) {
    assert.equal((await learning(user)).state, "unasked");
    const pi = new RpcPi(user, VIKING);
    pi.prompt("rename the helper");
    await pi.answer("select", reply);
    await until(async () => reply.value !== "No" || (await learning(user)).state === "declined");
    pi.prompt("and fix the typo");
    await pi.settled();
    await pi.close();
    await detachedDone(user);
    assert.equal(questions(pi).length, 1);
  }
  assert.equal(model.lessons.length, 0);

  // A refusal of background calls leaves the user free to ask for one.
  await user.viking(["learn", "--yes", user.piSessions()[0]]);
  assert.deepEqual([await current(user), (await learning(user)).state], [[REDIS.text], "declined"]);
  await session(user, POSTGRES.prompt);
  assert.equal(model.lessons.length, 1);
});

test("a session's text goes only to the provider that it was held with, unless the user names another", async (t) => {
  const user = emptyHome(t);
  const other = await modelFor(user);
  const own = await modelFor(user);
  const logIn = (providers) => user.write("~/.pi/agent/models.json", { providers });
  logIn({ mock: provider(own), other: provider(other) });
  user.write("~/.pi/agent/settings.json", { defaultProvider: "other", defaultModel: "main" });
  user.configure({ chatModel: "session" });
  await session(user, REDIS.prompt);
  assert.deepEqual([own.lessons.length, other.lessons.length], [1, 0]);

  logIn({ other: provider(other) });
  const { path } = pastSession(user, [POSTGRES.prompt]);
  assert.match((await user.viking(["learn", path], 1)).failure.message, /no login that offers mock\/main/);
  assert.equal(other.lessons.length, 0);
  user.configure({ chatModel: "other/main" });
  await user.viking(["learn", path]);
  assert.deepEqual([own.lessons.length, other.lessons.length], [1, 1]);
});

test("a long session is read while Pi is idle, and every call shows in Pi's totals and in status", async (t) => {
  const user = emptyHome(t);
  user.configure({ chatModel: "session" });
  const [usage, free] = [
    { prompt_tokens: 3000, completion_tokens: 100 },
    { prompt_tokens: 0, completion_tokens: 0 },
  ];
  const reply = (text, used) => ({
    text,
    usage: { ...used, total_tokens: used.prompt_tokens + used.completion_tokens },
  });
  const model = await modelFor(user, {
    learn: (prompt) => reply(JSON.stringify({ changes: learnQueue(prompt) }), usage),
    work: () => reply("Done.", free),
    models: [{ id: "main", cost: { input: 10, output: 100, cacheRead: 0, cacheWrite: 0 } }],
  });
  await session(user, REDIS.prompt);
  const pi = new RpcPi(user, VIKING, { env: { OV_OBSERVE: "log.jsonl" } });
  await pi.next(isNote("Learned 1 memory"));

  // The tool outlasts the pause after which an idle Pi would have learned from the long reply before it.
  const steps = [
    { ...reply(filler(21_000), free), calls: [{ name: "bash", args: { command: "true" } }] },
    { ...reply("Waiting.", free), calls: [{ name: "bash", args: { command: "sleep 2" } }] },
    reply("Done.", free),
  ];
  const lessonsBefore = [];
  model.work = () => lessonsBefore.push(model.lessons.length) && steps.shift();
  pi.prompt(POSTGRES.prompt);
  await pi.next(isNote("Learned 1 memory and retired 1"));
  assert.deepEqual(lessonsBefore, [1, 1, 1]);
  const { tokens, cost } = (await pi.request({ type: "get_session_stats" })).data;
  assert.deepEqual([tokens.input, tokens.output, cost.toFixed(2)], [6000, 200, "0.08"]);
  await pi.close();
  await detachedDone(user);
  assert.deepEqual([model.lessons.length, questions(pi), warningsOf(pi)], [2, [], []]);
  assert.match((await user.viking(["status"])).text, /today 2 calls, 6200 tokens, \$0\.08, of 200000 tokens at most/);
});

test("a session that ends while the one before is being read is still read, and after it", async (t) => {
  const { promise: released, resolve: release } = Promise.withResolvers();
  const { user, model } = await learner(t, (prompt) => released.then(() => learnQueue(prompt)));
  user.defer(release);
  await runPi(user, [...VIKING, REDIS.prompt]);
  await until(() => model.lessons.length === 1);
  await runPi(user, [...VIKING, POSTGRES.prompt]);
  await user.viking(["status"]);
  release(undefined);
  await detachedDone(user);
  assert.deepEqual([await current(user), model.lessons.length], [[POSTGRES.text], 2]);
});

test("a call that Pi's end cuts short is made again: at once after a quit, and by the next Pi after a kill", async (t) => {
  const user = emptyHome(t);
  user.configure({ chatModel: "session" });
  const model = await modelFor(user, { work: () => filler(21_000) });
  const interrupted = async (prompt) => {
    const pi = new RpcPi(user, VIKING);
    const { promise, resolve } = Promise.withResolvers();
    model.learn = () => new Promise(resolve);
    pi.prompt(prompt);
    await within(promise, "learning's call");
    model.learn = learnQueue;
    return pi;
  };
  await (await interrupted(REDIS.prompt)).close();
  await detachedDone(user);
  assert.deepEqual(await current(user), [REDIS.text]);

  (await interrupted(POSTGRES.prompt)).process.child.kill("SIGKILL");
  const pi = new RpcPi(user, VIKING);
  await pi.next(isNote("Learned 1 memory and retired 1"));
  await pi.close();
  assert.deepEqual([await current(user), model.lessons.length, warningsOf(pi)], [[POSTGRES.text], 4, []]);
});

test("calls are few and small, within the estimate, a small window and the daily cap", async (t) => {
  const { user, model } = await learner(t);
  const turns = Array.from({ length: 45 }, (_, turn) => [`Go on with part ${turn}. ${filler(500)}`, filler(500)]);
  pastSession(user, ...turns);
  pastSession(user, ["ok"]);
  const { estimate } = await user.viking(["learn", "--all", "--dry-run"]);
  assert.match((await user.viking(["learn", "--all"], 2)).error.message, /takes 3 calls, about \d+ tokens/);
  assert.deepEqual([estimate.calls, model.lessons.length], [3, 0]);
  const { usage } = await user.viking(["learn", "--all", "--yes"]);
  assert.ok(usage.input <= estimate.input * 1.1 && usage.input > estimate.input / 2, JSON.stringify([usage, estimate]));
  assert.deepEqual(
    model.lessons.map((body) => tokensOf(body) <= 12_000),
    [true, true, true],
  );
  for (const part of [0, 22, 44]) assert.ok(model.lessons.some((body) => said(body).includes(`part ${part}.`)));
  assert.equal((await user.viking(["learn", "--all", "--yes"])).usage.calls, 0);

  const { path } = pastSession(user, ...turns.slice(0, 15));
  user.configure({ chatModel: endpointOf(model), learningTokensPerDay: usage.input + 4000 });
  assert.equal((await user.viking(["learn", path], 1)).failure.kind, "dailyCap");
  assert.deepEqual([(await learning(user)).state, model.lessons.length], ["capped", 3]);

  user.configure({ chatModel: { ...endpointOf(model), contextWindow: 4096 } });
  await user.viking(["learn"]);
  assert.deepEqual(
    model.lessons.slice(3).map((body) => tokensOf(body) <= 4096),
    [true],
  );
  assert.equal((await learning(user)).state, "caught_up");
});

test("an unreadable reply is a failure that status and the next Pi show, until `learn` gets a good one", async (t) => {
  const { user, model } = await learner(t, () => "I have noted that you use Redis.");
  await session(user, REDIS.prompt);
  assert.match((await user.viking(["status"], 1)).text, /failed, with 1 session to read\n.*not the JSON/);
  const pi = new RpcPi(user, VIKING);
  assert.match((await pi.ui("notify")).message, /nothing was learned: .*not the JSON/);
  await pi.close();

  model.learn = () => ({ text: '{"changes":[{"action":"add",', finish: "length" });
  assert.match((await user.viking(["learn"], 1)).failure.message, /cut off/);
  model.learn = () => ({ status: 401, error: "the key has expired" });
  assert.match((await user.viking(["learn"], 1)).failure.message, /the key has expired/);
  model.learn = learnQueue;
  await user.viking(["learn"]);
  assert.deepEqual([await current(user), (await learning(user)).state], [[REDIS.text], "caught_up"]);
});

test("a session that changed provider goes to each in the part that it held", async (t) => {
  const user = emptyHome(t);
  const [first, second] = [await modelFor(user), await modelFor(user)];
  user.write("~/.pi/agent/models.json", { providers: { mock: provider(first), other: provider(second) } });
  user.configure({ chatModel: "session" });
  const file = pastSession(user, [REDIS.prompt]);
  file.say("user", [{ type: "text", text: POSTGRES.prompt }]);
  file.say("assistant", [{ type: "text", text: "Done." }], { provider: "other", model: "main" });
  await user.viking(["learn", file.path]);
  const seen = ({ lessons }) => lessons.map((body) => [REDIS, POSTGRES].filter((it) => said(body).includes(it.prompt)));
  assert.deepEqual([seen(first), seen(second)], [[[REDIS]], [[POSTGRES]]]);
});

test("a yes reads no session from before it", async (t) => {
  const user = emptyHome(t);
  const model = await modelFor(user, { learn: learnQueue });
  await session(user, REDIS.prompt);
  const pi = new RpcPi(user, VIKING);
  pi.prompt("add lodash to the dependencies");
  await pi.answer("select", { value: "Yes, learn from my sessions" });
  await until(async () => (await learning(user)).state === "pending");
  await pi.close();
  await detachedDone(user);
  assert.deepEqual([await current(user), model.lessons.length], [[], 1]);
});

test("a purge during a call keeps its answer from being stored, and ends the reading", async (t) => {
  const { user, model } = await learner(t);
  const file = pastSession(user, [REDIS.prompt, filler(21_000)], [POSTGRES.prompt, filler(21_000)]);
  model.learn = (prompt) => user.viking(["purge", "--yes", file.id]).then(() => learnQueue(prompt));
  assert.match((await user.viking(["learn", file.path], 1)).failure.message, /learning stopped/);
  assert.deepEqual([await current(user), model.lessons.length], [[], 1]);
});

test("until a reversal is read, the old fact stays out of the brief, and a prompt gets the user's last word", async (t) => {
  const { user, model } = await learner(t, learnQueue);
  await session(user, REDIS.prompt);
  model.learn = () => ({ status: 401, error: "the key has expired" });
  await session(user, POSTGRES.prompt);
  assert.deepEqual(await current(user), [REDIS.text]);
  assert.ok(!(await user.viking(["recall", "--profile"])).block.includes(REDIS.text));
  assert.match((await user.viking(["recall", "retry the email task in the background"])).block, /dropped Redis/);
});

test("the user's last word is given even if it came in the same second as what it reverses", async (t) => {
  const user = emptyHome(t);
  const sayAt = (seconds, text) =>
    user.session().add({ timestamp: `2026-05-01T09:01:${seconds}Z`, message: { role: "user", content: text } });
  sayAt("00.100", "We tried Redis for the queue before.");
  sayAt("00.400", REDIS.prompt);
  const block = async () => (await user.viking(["recall", "background jobs for sending emails"])).block;
  assert.match(await block(), /We use Redis/);
  assert.doesNotMatch(await block(), /We tried Redis/);
  sayAt("00.900", "We dropped Redis for the queue.");
  assert.match(await block(), /dropped Redis/);
});

test("the chat model that setup was given learns unasked, unless `chatModel` is none", async (t) => {
  const user = emptyHome(t);
  const model = await modelFor(user, { learn: learnQueue });
  const vlm = { provider: "openai", api_base: model.baseUrl, api_key: "x", model: "of-setup" };
  user.write("~/.pi/openviking/ov.conf", { server: { host: "127.0.0.1", port: 1933, root_api_key: "k" }, vlm });
  const { path } = pastSession(user, [REDIS.prompt]);
  user.configure({ chatModel: "none" });
  assert.equal((await user.viking(["learn", path], 2)).error.kind, "inactive");
  user.configure({});
  await user.viking(["learn", path]);
  assert.deepEqual([await current(user), model.lessons.map((body) => body.model)], [[REDIS.text], ["of-setup"]]);
});
