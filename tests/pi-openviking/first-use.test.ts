/** Memory in real Pi, for a user who has set up nothing. */
import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { detachedDone } from "../harness/detached.ts";
import { inTurn, textOf } from "../harness/model.ts";
import { MODEL, piBinary, RpcPi, runPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import {
  add,
  current,
  emptyHome,
  enterOwnNetwork,
  learnQueue,
  memories,
  modelFor,
  POSTGRES,
  REDIS,
  said,
  session,
  VIKING,
  warningsOf,
} from "./homes.ts";
import { TOOL } from "./viking.ts";

enterOwnNetwork();

const size = ({ messages, tools }) => JSON.stringify([messages, tools]).length;
const systemPrompts = (body) => body.messages.filter(({ role }) => role === "system").map(textOf);

test("one session decides, a second reverses it, and a third is given only the new decision", async (t) => {
  const user = emptyHome(t);
  const model = await modelFor(user, { learn: learnQueue });
  await runPi(user, ["--no-session", REDIS.prompt]);

  const pi = new RpcPi(user, VIKING);
  pi.prompt(REDIS.prompt);
  const question = await pi.answer("select", { value: "Yes, learn from my sessions" });
  assert.match(question.title, /mock\/main[\s\S]*200,?000[\s\S]*bill these calls by the token/);
  await until(async () => (await user.viking(["status"])).memory.learning.state === "pending");
  pi.prompt("/viking");
  assert.match((await pi.ui("notify")).message, /Server\s+none/);
  assert.equal((await pi.close()).stderr, "");
  await detachedDone(user);
  assert.deepEqual(warningsOf(pi), []);
  assert.deepEqual(
    pi.events.filter((event) => event.statusText),
    [],
  );
  const [bare, first] = model.turns;
  t.diagnostic(`${size(first) - size(bare)} characters`);
  assert.ok(size(first) - size(bare) <= 1400);
  assert.deepEqual(
    first.tools.map((tool) => tool.function.name).filter((name) => name.startsWith("viking_")),
    ["viking_search", "viking_read", "viking_remember", "viking_forget"],
  );
  assert.deepEqual(await current(user), [REDIS.text]);

  assert.equal((await session(user, POSTGRES.prompt)).stderr, "");
  assert.ok(said(model.turns[2]).includes(REDIS.text));
  const all = await memories(user, "--all");
  assert.deepEqual(
    all.map(({ text, status }) => [text, status]),
    [
      [POSTGRES.text, "current"],
      [REDIS.text, "retired"],
    ],
  );
  assert.ok((await user.viking(["memory", "show", all[0].id])).text.includes(POSTGRES.prompt));
  assert.equal(statSync(all[0].file).mode & 0o077, 0);

  assert.equal((await session(user, "Add a background job that sends the weekly email to the queue.")).stderr, "");
  const given = said(model.turns[3]);
  assert.ok(given.includes(POSTGRES.text), given);
  assert.doesNotMatch(given.replaceAll("We dropped Redis", ""), /Redis/);
  assert.equal(model.lessons.length, 3);
  assert.equal((await user.viking(["status"])).memory.learning.state, "caught_up");
});

test("a session's brief never changes, and later blocks correct it", async (t) => {
  const user = emptyHome(t);
  user.configure({ chatModel: "none" });
  const model = await modelFor(user);
  const redis = await user.viking(["remember", REDIS.text]);
  const rule = await user.viking(["remember", "--pin", "Always use pnpm."]);
  await user.viking(["remember", "--pin", `Keep to the house style: ${"short lines, ".repeat(300)}and no more.`]);
  const pi = new RpcPi(user, VIKING);
  const ask = async (prompt) => {
    pi.prompt(prompt);
    await pi.settled();
    return model.turns.at(-1);
  };

  const first = await ask("add lodash");
  assert.match(systemPrompts(first)[0], /Always use pnpm\.[\s\S]*The job queue is in Redis\./);
  await user.viking(["remember", "--replaces", redis.id, POSTGRES.text]);
  const second = await ask("rename the helper");
  assert.deepEqual(second.messages.slice(0, first.messages.length), first.messages);
  assert.match(textOf(second.messages.at(-1)), /No longer holds.*is in Redis[\s\S]*is in Postgres/);
  assert.equal(textOf((await ask("fix the typo")).messages.at(-1)), "fix the typo");

  const [{ id }] = (await memories(user)).filter(({ text }) => text === POSTGRES.text);
  const remember = (args) => ({ calls: [{ name: "viking_remember", args }] });
  model.work = inTurn(
    remember({ content: "The job queue is in SQS.", replaces: id, pin: true }),
    remember({ content: "Always use yarn.", replaces: rule.id }),
    { calls: [{ name: "bash", args: { command: '"$PI_OPENVIKING_BIN" remember --pin "Always use bun."' } }] },
  );
  const results = (await ask("move the queue to SQS")).messages.filter(({ role }) => role === "tool").map(textOf);
  assert.match(results[0], /Retired \w+: The job queue is in Postgres/);
  assert.match(results[1], /only the user may change a pinned memory/);
  assert.match(results[2], /only the user may pin/);
  const kept = (await memories(user)).filter(({ text }) => text.length < 100);
  assert.deepEqual(
    kept.map(({ text, pinned }) => [text, pinned]),
    [
      ["The job queue is in SQS.", false],
      ["Always use pnpm.", true],
    ],
  );
  await pi.close();
  assert.equal(warningsOf(pi).length, 1);
  assert.match(warningsOf(pi)[0], /no room for 1 memory that you pinned/);

  model.work = () => "Done.";
  await session(user, "--continue", "and the tests?");
  for (const body of model.turns) assert.deepEqual(systemPrompts(body), systemPrompts(first));
});

test("/viking memory lists, pins, edits, retires, forgets, exports and imports", async (t) => {
  const user = emptyHome(t);
  await modelFor(user);
  const { id } = await user.viking(["remember", REDIS.text]);
  await user.viking(["remember", "发票保存十年。"]);
  const pi = new RpcPi(user, VIKING);
  const told = async () => (await pi.ui("notify")).message;
  const typed = (words) => pi.prompt(`/viking memory ${words}`) ?? told();
  const choose = (start) => pi.answer("select", ({ options }) => ({ value: options.find((it) => it.includes(start)) }));
  const pick = async (memory, action) => {
    pi.prompt("/viking memory");
    await choose(memory);
    await choose(action);
  };

  await pick("Redis", "Pin");
  assert.equal(await told(), `Pinned ${id}: ${REDIS.text}`);
  await pick("Redis", "Edit");
  assert.equal((await pi.answer("editor", { value: POSTGRES.text })).prefill, REDIS.text);
  assert.equal(await told(), `Changed ${id}: ${POSTGRES.text}`);
  await pick("Postgres", "source");
  assert.match(await told(), /Kind\s+fact, pinned/);
  assert.match(await typed("export my memories.json"), /Exported 2 memories/);
  await pick("发票", "Forget");
  await told();
  assert.equal(await typed(`retire ${id}`), `Retired ${id}: ${POSTGRES.text}`);
  assert.match(await typed("import my memories.json"), /Added 0 memories, updated 0, and skipped 2/);
  assert.deepEqual(await current(user), []);
  assert.deepEqual(warningsOf(pi), []);
  assert.match(await typed("pin 0123456789"), /no memory `0123456789`/);
  for (const words of ["--help", "export", "export -"]) assert.match(await typed(words), /^Usage: /);
  await pi.close();
});

test("one quiet line says what was recalled or learned, and Ctrl+O opens it", async (t) => {
  const user = emptyHome(t);
  user.configure({ chatModel: "session" });
  const model = await modelFor(user, { learn: () => [add("rule", "Always use pnpm.", "always use pnpm")] });
  await session(user, "From now on always use pnpm.");
  model.learn = () => [];
  const terminal = new Terminal(user, piBinary, [...MODEL, ...VIKING]);
  await terminal.see(/◆ Learned 1 memory/);
  terminal.type("add lodash");
  await terminal.see(/◆ Started with 1 memory[\s\S]*Done\./);
  await user.viking(["remember", "Invoices are archived in the ledger bucket."]);
  terminal.type("which bucket has the archived invoices?");
  assert.doesNotMatch(await terminal.see(/◆ Recalled 1 memory/), /pnpm|ledger|OV ✗|pi-openviking:/);
  terminal.press("C-o");
  const screen = await terminal.see(/rule: Always use pnpm[\s\S]*Always use pnpm[\s\S]*in the ledger bucket/);
  assert.doesNotMatch(screen, /<openviking/);
});

test("memory files are read as editors save them, and a damaged item costs only itself", async (t) => {
  const user = emptyHome(t);
  const recalled = async (prompt) => (await user.json(TOOL, ["recall", prompt])).json.block ?? "";
  const { id } = await user.viking(["remember", REDIS.text]);
  await user.viking(["remember", "Invoices are archived in the ledger bucket."]);
  const [{ file }] = await memories(user);
  assert.match(await recalled("where is the job queue?"), /Redis/);

  const edited = `${readFileSync(file, "utf8").replace("Redis", "Kafka")}\n* Staging runs on the host tern.`;
  writeFileSync(file, `\ufeff${edited.replaceAll("\n", "\r\n")}`);
  assert.match(await recalled("where is the job queue?"), new RegExp(`is in Kafka\\. \\(.*${id}\\)`));
  assert.match(await recalled("which host does staging run on?"), /tern/);
  await user.viking(["memory", "pin", id]);
  assert.match(readFileSync(file, "utf8"), /Kafka\.\r\n.*"pinned":true.*\r\n/);
  assert.equal((await current(user)).length, 3);

  const damaged = readFileSync(file, "utf8").replace('"pinned":true', '"pinned":yes');
  writeFileSync(file, damaged);
  const { stderr, json } = await user.json(TOOL, ["recall", "which bucket has the archived invoices?"]);
  assert.match(json.block, /ledger/);
  assert.match(stderr, /\.md:1: its comment cannot be read/);
  await user.viking(["remember", "Releases are cut on Tuesdays."]);
  assert.ok(readFileSync(file, "utf8").startsWith(damaged));
  assert.match((await user.viking(["status"], 1)).text, /its comment cannot be read/);

  const gbk = Buffer.from("2d20b6d3c1d00a", "hex");
  writeFileSync(file, gbk);
  assert.match((await user.viking(["status"], 1)).text, /save the file as UTF-8/);
  assert.equal((await user.viking(["remember", "Invoices are numbered by year."], 2)).error.kind, "damaged");
  assert.deepEqual(readFileSync(file), gbk);
});

test("an export carries memories and their history to another home, and a list can be imported too", async (t) => {
  const [user, other] = [emptyHome(t), emptyHome(t)];
  const { id, similar } = await user.viking(["remember", REDIS.text]);
  assert.deepEqual(similar, []);
  assert.deepEqual((await user.viking(["remember", POSTGRES.text])).similar, [{ id, text: REDIS.text }]);
  await user.viking(["remember", "--replaces", id, "--pin", POSTGRES.text]);
  await user.viking(["remember", "--category", "preference", "Answer in British English."]);
  const { path } = await user.viking(["memory", "export", "memories.json"]);
  const portable = async (home) => (await memories(home, "--all")).map(({ file, scope, ...rest }) => rest);

  assert.equal((await other.viking(["memory", "import", path])).added, 3);
  assert.deepEqual(await portable(other), await portable(user));
  assert.equal((await other.viking(["memory", "import", path])).skipped, 3);

  const notes = other.write("notes.md", `\ufeff# Notes\r\n\r\n- Never push to main.\r\n- ${POSTGRES.text}\r\n`);
  assert.equal((await other.viking(["memory", "import", notes])).added, 1);
  assert.equal((await memories(other))[0].kind, "rule");
  assert.equal((await other.viking(["memory", "export", notes], 2)).error.kind, "conflict");
  const cut = other.write("cut.json", readFileSync(path, "utf8").slice(0, -20));
  assert.match((await other.viking(["memory", "import", cut], 2)).error.message, /nothing was imported/);
  assert.equal((await current(other)).length, 3);
});
