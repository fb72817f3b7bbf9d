/** Search of past sessions, and recall from them, with no server. */
import assert from "node:assert/strict";
import {
  appendFileSync,
  copyFileSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { inTurn, scriptedModel, textOf } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { binary } from "../harness/sandbox.ts";
import { offline, plantedKey, recall, rememberer, repositories } from "./memory.ts";
import { TOOL } from "./viking.ts";

const INDEX = "~/.cache/pi-openviking/past";
const ERROR = "Error: ECONNRESET while draining the ledger pool at src/billing/settle_invoice.ts:88";
const FIX = "Fixed: keepAliveTimeout was below the proxy's, so I raised it to 65 seconds.";

const search = async (user, ...args) => (await user.json(TOOL, ["search", "--local", ...args])).json.results;
const found = async (user, ...args) => (await search(user, ...args)).map((hit) => hit.entryId);
const call = (id, name, args) => [{ type: "toolCall", id, name, arguments: args }];

/** A turn in which an error is met and fixed, among others. */
function debugging(session) {
  session.turns(3);
  const prompt = session.say("user", "the nightly billing job dies");
  session.say("assistant", call("b", "bash", { command: "npm run settle" }));
  const noise = "worker started on its queue\n".repeat(400);
  const error = session.say("toolResult", `${noise}${ERROR.replace("ECONNRESET", "\x1b[31m$&\x1b[0m")}\n${noise}`, {
    toolCallId: "b",
    isError: true,
  });
  for (let step = 0; step < 4; step++) {
    session.say("assistant", call("r", "read", { path: `module${step}.ts` }));
    session.say("toolResult", `export const part = ${step};`, { toolCallId: "r" });
  }
  const fix = session.say("assistant", FIX);
  session.turns(3);
  return { prompt, error, fix };
}

test("prose, errors, paths, identifiers and Chinese are found, and a hit leads back into its session", async (t) => {
  const user = await offline(t);
  const session = user.session();
  const { error, fix } = debugging(session);
  const chinese = session.say("user", "数据库连接池在高峰期耗尽了，先喝杯茶");
  const scattered = session.say("assistant", "invoice: module, settle. Find it, and cannot say more.");
  const phrase = session.say("assistant", `It printed cannot find module twice. ${"Then more words. ".repeat(5)}`);
  for (const [query, expected] of [
    ["why did we raise the timeouts", fix],
    [ERROR, error],
    ["econnreset", error],
    ["billing/settle_invoice.ts", error],
    ["keep_alive_timeout", fix],
    ["连接池耗尽", chinese],
    ["茶", chinese],
  ]) {
    assert.equal((await found(user, query))[0], expected, query);
  }
  assert.deepEqual(await found(user, "settleInvoice"), [error]);
  assert.deepEqual((await found(user, "cannot find module")).slice(0, 2), [phrase, scattered]);
  assert.equal((await user.run(TOOL, ["search", "--local", "zeppelin"])).code, 1);

  const [hit] = await search(user, "ECONNRESET", "ledger");
  assert.deepEqual(
    hit.highlights.map((range) => [...hit.text].slice(...range).join("")),
    ["ECONNRESET", "ledger"],
  );
  assert.ok(
    hit.text.includes(ERROR) && hit.text.includes(FIX) && hit.text.length <= 700 && hit.sessionId === session.id,
  );
  const listing = await user.run(TOOL, ["search", "--local", "ECONNRESET"], { env: { TZ: "CST-8" } });
  assert.match(listing.stdout, /2026-05-01 17:00, error in "读一下 the log"/);
  const { stdout } = await user.run(TOOL, ["read", hit.uri]);
  for (const text of ["nightly billing job", ERROR, FIX, `pi --session ${session.path}`]) {
    assert.ok(stdout.includes(text), text);
  }
  assert.ok(listing.stdout.includes(`pi --session ${session.path}`));
  const coloured = await user.run(TOOL, ["search", "--local", "ECONNRESET"], { env: { CLICOLOR_FORCE: "1" } });
  assert.ok(coloured.stdout.includes("\x1b[1mECONNRESET\x1b[0m"));
  assert.equal((await user.viking(["read", `${hit.uri}0`], 2)).error.kind, "notFound");
});

test("the sentence that explains outranks a file, an edit and thinking that repeat its words", async (t) => {
  const user = await offline(t);
  const [session, code] = [user.session(), "const slow = debounce(kiln, timer); ".repeat(2)];
  session.say("toolResult", code);
  session.say("assistant", [
    { type: "thinking", thinking: code },
    ...call("w", "write", { path: "a.ts", content: code }),
  ]);
  const reply = session.say(
    "assistant",
    `${"Some other news. ".repeat(90)}\n\nI debounce the kiln timer, as it fired twice.`,
  );
  const [hit] = await search(user, "why debounce the kiln timer");
  assert.deepEqual([hit.entryId, hit.text.includes("as it fired twice")], [reply, true]);
});

test("a word with one slip is found, but a near miss confirms no secret", async (t) => {
  const user = await offline(t);
  const session = user.session();
  user.write(".env", "DB_PASSWORD=marmaladewombat\n");
  const entry = session.say("user", "debounce the watcher");
  session.say("assistant", "It printed marmaladewombat");
  for (const typo of ["debouce", "debuonce", "debouncce", "debaunce"])
    assert.deepEqual(await found(user, typo), [entry], typo);
  assert.equal((await user.run(TOOL, ["search", "--local", "marmaladewombet"])).code, 1);
});

test("what follows a hit is masked, also across passages, and a model gets none of it that was removed", async (t) => {
  const user = await offline(t);
  const [session, phrase] = [user.session(), "c0rrect-h0rse b4ttery-st4ple"];
  user.write(".env", `PASSWORD="${phrase}"\n`);
  session.say("user", "why did the kiln crack");
  session.add({ type: "context_edit", targetId: session.say("assistant", "A removed remark."), replacement: null });
  session.say("assistant", `${"x".repeat(660)} ${phrase} opens the cellar ${"y".repeat(99)}`);
  const forModel = async (query) =>
    (await user.viking(["tool", "viking_search"], 0, { input: JSON.stringify({ query }) })).text;
  assert.match((await search(user, "kiln"))[0].text, /→ assistant: A removed remark/);
  assert.doesNotMatch(await forModel("kiln"), /removed remark/);
  assert.match(await forModel("cellar"), /\[masked\] opens the cellar/);
});

test("an excerpt does not go on into another branch", async (t) => {
  const user = await offline(t);
  const session = user.session();
  const start = session.say("user", "fire it");
  session.say("assistant", "The kiln cracked.");
  session.leaf = start;
  session.say("assistant", "All is well.");
  assert.equal((await search(user, "kiln"))[0].text, "The kiln cracked.");
});

test("a session of Pi's file version 1, whose entries have no ids, is searched and read", async (t) => {
  const user = await offline(t);
  const timestamp = "2025-11-20T23:33:50.805Z";
  const said = (role, text) => ({ type: "message", timestamp, message: { role, content: [{ type: "text", text }] } });
  const rows = [
    { type: "session", id: "old", timestamp, cwd: user.project },
    said("user", "the kiln cracked"),
    said("assistant", "It cooled too fast."),
  ];
  user.write("~/.pi/agent/sessions/--project--/old.jsonl", rows.map((row) => `${JSON.stringify(row)}\n`).join(""));
  const [hit] = await search(user, "kiln");
  assert.match((await user.viking(["read", hit.uri])).text, /the kiln cracked[\s\S]*It cooled too fast/);
});

test("a hit in a compaction's summary has the role note", async (t) => {
  const user = await offline(t);
  const session = user.session().turns(2);
  session.add({ type: "compaction", summary: "the kiln cracked", firstKeptEntryId: session.leaf, tokensBefore: 9 });
  assert.equal((await search(user, "kiln"))[0].role, "note");
});

test("a search covers this repository or all, is narrowed by date, and shows a fork's copy once", async (t) => {
  const user = await offline(t);
  const { clone, worktree, other } = repositories(user);
  const say = (cwd, day) =>
    user
      .session({ cwd })
      .add({ timestamp: `${day}T12:00:00Z`, message: { role: "user", content: "the kiln cracked" } });
  const ids = [say(user.project, "2026-01-10"), say(clone, "2026-02-10"), say(worktree, "2026-03-10")];
  const theirs = say(other, "2026-04-10");
  const sorted = async (...args) => (await found(user, "kiln", ...args)).sort();
  assert.deepEqual(await sorted(), ids.toSorted());
  assert.deepEqual(await sorted("--all-projects"), [...ids, theirs].sort());
  assert.deepEqual(await sorted("--since", "2026-02-10", "--until", "2026-02"), [ids[1]]);
  assert.deepEqual(await sorted("--until", "2026-01-10"), [ids[0]]);
  assert.equal((await found(user, "the kiln in February"))[0], ids[1]);
  assert.equal((await user.viking(["search", "kiln", "--since", "soon"], 2)).error.kind, "usage");

  const [{ file }] = await search(user, "kiln", "--until", "2026-01");
  appendFileSync(user.session({ parentSession: file }).path, `${readFileSync(file, "utf8").split("\n")[1]}\n`);
  assert.deepEqual(await sorted(), ids.toSorted());
  const [{ uri }] = await search(user, "kiln", "--all-projects", "--since", "2026-04");
  await user.viking(["read", uri]);
  await user.viking(["read", uri, "--session", "a-model"], 2);
});

test("the index follows every change to the files, and no state of the cache changes an answer", async (t) => {
  const user = await offline(t);
  const sessions = [user.session(), user.session(), user.session({ version: 2 })];
  for (let turn = 0; turn < 14; turn++) {
    const id = sessions[turn % 3].say("user", `glaze${turn} for the kiln ${"and its clay ".repeat(turn)}?`);
    assert.deepEqual(await found(user, `glaze${turn}`), [id]);
  }
  const files = () => readdirSync(user.path(INDEX)).map((name) => join(user.path(INDEX), name));
  assert.ok(files().length <= 6);
  for (const path of [user.path(INDEX), ...files()]) assert.equal(statSync(path).mode & 0o077, 0);

  const [first, second] = sessions;
  appendFileSync(first.path, '{"type":"message","id":"torn","timestamp":"2026-05-01T10:00:00Z","mess');
  assert.deepEqual(await found(user, "porcelain"), []);
  appendFileSync(first.path, 'age":{"role":"user","content":"porcelain"}}');
  assert.deepEqual(await found(user, "porcelain"), ["torn"]);
  writeFileSync(
    first.path,
    `\ufeff${user.read(first.path).replace("porcelain", "stoneware").replaceAll("\n", "\r\n")}`,
  );
  assert.deepEqual([await found(user, "porcelain"), await found(user, "stoneware")], [[], ["torn"]]);
  rmSync(second.path);
  user.write(`${second.path}.jsonl`, "[]\n");
  assert.match(
    (await user.run(TOOL, ["search", "--local", "kiln"])).stderr,
    /1 file cannot be searched: .* not a Pi session/,
  );
  assert.deepEqual(await found(user, "glaze1"), []);

  const answer = () => search(user, "kiln clay glaze3");
  const expected = await answer();
  assert.equal(expected.length, 9);
  const segments = () => files().filter((file) => file.endsWith("segment"));
  for (const spoil of [
    () => segments().map((file) => writeFileSync(file, readFileSync(file).fill(7, 99, 200))),
    () => segments().map((file) => rmSync(file)),
    () => writeFileSync(join(user.path(INDEX), "catalog"), "nonsense"),
    () => rmSync(user.path("~/.cache"), { recursive: true }),
  ]) {
    spoil();
    assert.deepEqual(await Promise.all([answer(), answer(), answer()]), [expected, expected, expected]);
  }
  user.env.XDG_CACHE_HOME = user.write("a-file-and-no-folder", "");
  assert.deepEqual(await answer(), expected);
});

test("a quiet folder of another project is not looked into, and still yields what it gains", async (t) => {
  const user = await offline(t);
  const theirs = user.session({ cwd: user.path("~/elsewhere") });
  theirs.say("user", "the kiln cracked");
  const folder = dirname(theirs.path);
  utimesSync(folder, 1000, 1000);
  assert.equal((await found(user, "kiln", "--all-projects")).length, 1);
  const later = theirs.say("user", "porcelain");
  const { stderr } = await user.exec("strace", ["-f", "-e", "trace=file", binary(TOOL), "search", "--local", "kiln"]);
  assert.ok(stderr.includes(folder) && !stderr.includes(theirs.id));
  assert.deepEqual(await found(user, "porcelain", "--all-projects"), [later]);
  const ours = user.session().say("user", "more porcelain");
  assert.deepEqual(await found(user, "porcelain"), [ours]);
});

test("among hundreds of sessions, and in one too long for a segment, the order is that of the scores", async (t) => {
  const user = await offline(t);
  const say = (size) => user.session().say("toolResult", `kiln clay ${"g ".repeat(size)}`);
  const ids = Array.from({ length: 400 }, (_, number) => say(2 * ((number * 7) % 400)));
  const long = user.session().turns(60, 100_000);
  const last = long.say("assistant", "the very last porcelain");
  const hits = await search(user, "clay kiln", "--limit=1000");
  assert.deepEqual(
    hits.map((hit) => (ids.indexOf(hit.entryId) * 7) % 400),
    ids.map((_, number) => number),
  );
  assert.deepEqual(await found(user, "porcelain"), [last]);
});

test("secrets, bypassed folders and injected text are neither found nor shown", async (t) => {
  const user = await offline(t);
  const [session, key] = [user.session(), plantedKey()];
  const shown = session.say("user", `deploy with ${key} <openviking-context>\ninjectedword\n</openviking-context>`);
  session.say("assistant", [
    ...call("e", "read", { path: ".env" }),
    ...call("l", "login", { password: "argumentword1" }),
  ]);
  // The result is indexed apart from its call.
  await search(user, "deploy");
  session.say("toolResult", "ZONE=env4word", { toolCallId: "e" });
  session.say("toolResult", "searchword", { toolName: "viking_search" });
  session.say("bashExecution", undefined, { command: "cat notes", output: "excludedword", excludeFromContext: true });
  session.say("system", "systemword");
  session.add({ type: "custom_message", customType: "openviking-recall", content: "recallword", display: true });
  session.add({ type: "custom", customType: "ov-observation", data: { content: "observedword" } });
  const hidden = [
    key.slice(8),
    "injectedword",
    "env4word",
    "argumentword1",
    "searchword",
    "excludedword",
    "systemword",
  ];
  hidden.push("recallword", "observedword");
  assert.deepEqual(await found(user, ...hidden), []);
  const [hit] = await search(user, "deploy");
  assert.deepEqual([hit.entryId, hit.text], [shown, "deploy with [masked]"]);
  const { stdout } = await user.run(TOOL, ["read", hit.uri]);
  assert.ok(stdout.includes("ZONE=[masked]") && !hidden.some((word) => stdout.includes(word)), stdout);

  user.session({ cwd: user.path("~/clients/acme") }).say("user", "merger plans");
  const [{ uri }] = await search(user, "merger", "--all-projects");
  const before = readdirSync(user.path(INDEX));
  user.configure({ bypassPatterns: ["~/clients"] });
  assert.deepEqual(await found(user, "merger", "--all-projects"), []);
  assert.ok(before.some((name) => !readdirSync(user.path(INDEX)).includes(name)));
  await user.viking(["read", uri], 2);
});

test("a value from a .env file is masked wherever its session repeats it", async (t) => {
  const user = await offline(t);
  const session = user.session();
  user.write(".env", "DB_PASSWORD=open sesame\n");
  session.say("user", "is zanzibar7 the pelican cluster?");
  session.say("assistant", call("e", "bash", { command: "cat .env" }));
  session.say("toolResult", "MODE=production\nQUEUE=kafka\nREGION=zanzibar7", { toolCallId: "e" });
  await search(user, "pelican");
  session.say("assistant", "Yes: zanzibar7 serves production by kafka with open sesame.");
  assert.deepEqual(await found(user, "zanzibar7"), []);
  const [hit] = await search(user, "serves");
  assert.deepEqual(
    [hit.text, hit.title],
    ["Yes: [masked] serves production by kafka with [masked].", "is [masked] the pelican cluster?"],
  );
  for (const text of [(await user.viking(["read", hit.uri])).text, await recall(user, "the pelican cluster")]) {
    assert.ok(text.includes("[masked] serves") && !text.includes("zanzibar7"), text);
  }
});

test("a .env file that is attached or diffed is masked, and so are repeats of its values", async (t) => {
  const user = await offline(t);
  const session = user.session();
  session.say("user", '<file name="/srv/app/.env">\nACCOUNT=north-narnia\nQUEUE=kafka\n</file>\nwhy does it fail?');
  session.say("assistant", call("d", "bash", { command: "git diff" }));
  session.say("toolResult", "--- a/.env.prod\n+++ b/.env.prod\n@@ -1 +1 @@\n+TILES=far-mordor", { toolCallId: "d" });
  session.say("assistant", "The pelican sends north-narnia and far-mordor to kafka.");
  const [hit] = await search(user, "pelican");
  assert.equal(hit.text, "The pelican sends [masked] and [masked] to kafka.");
  assert.doesNotMatch((await user.viking(["read", hit.uri])).text, /narnia|mordor/);
  assert.deepEqual(await found(user, "north-narnia", "far-mordor"), []);
});

test("folders with spaces and Chinese, and files saved in other ways, give the same hit", async (t) => {
  const user = await offline(t);
  const cwd = dirname(user.write("我的 项目/notes", ""));
  const session = user.session({ cwd });
  const id = session.say("user", "the kiln cracked");
  const text = user.read(session.path);
  rmSync(session.path);
  for (const saved of [text.trimEnd(), `\ufeff${text}`, text.replaceAll("\n", "\r\n\r\n"), `\n${text}`]) {
    const file = user.write("~/.pi/agent/sessions/--我的 项目--/A Copy.JSONL", saved);
    const [hit] = (await user.viking(["-C", cwd, "search", "--local", "kiln"])).results;
    assert.deepEqual([hit.entryId, hit.text], [id, "the kiln cracked"]);
    assert.equal((await user.viking(["-C", cwd, "read", hit.uri])).session.resume, `pi --session '${file}'`);
  }
});

test("the sessions of a worktree that was deleted still belong to its repository", async (t) => {
  const user = await offline(t);
  const { worktree, other } = repositories(user);
  await scriptedModel(user, () => "ok");
  await runPi(user, [...extension(TOOL), "the unicorn bug is fixed"], { cwd: worktree });
  rmSync(worktree, { recursive: true });
  assert.equal((await found(user, "unicorn")).length, 1);
  assert.match((await user.run(TOOL, ["-C", other, "search", "--local", "unicorn"])).stdout, /--all-projects/);
});

test("with no server, recall gives strong matches only, and nothing in the context, removed or forgotten", async (t) => {
  const user = await offline(t);
  const old = user.session();
  const { error, fix } = debugging(old);
  const prompt = "I get ECONNRESET from the ledger pool again, how did we fix it?";
  const block = await recall(user, prompt);
  assert.ok(block.startsWith("<openviking-context>") && block.includes(ERROR) && block.includes(FIX), block);
  for (const weak of [
    "please fix the error and run the tests",
    "design a swimming pool for the garden",
    "read the log",
  ]) {
    assert.equal(await recall(user, weak), null, weak);
  }
  const asked = async (request) => {
    const input = JSON.stringify({ prompt, link: "down", ...request });
    return (await user.json(TOOL, ["recall", "--request"], { input })).json.block;
  };
  assert.equal(await asked({ sessionId: "new" }), block);
  assert.equal(await asked({ sessionId: old.id }), null);
  assert.equal(await asked({ sent: block }), null);
  const fork = user.session({ parentSession: old.path });
  appendFileSync(fork.path, user.read(old.path).replace(/.*\n/, ""));
  assert.equal(await asked({ sessionId: fork.id }), null);
  rmSync(fork.path);
  user.configure({ sessionScopedMemory: true });
  assert.equal(await asked({ sessionId: "new" }), null);
  user.configure({});

  copyFileSync(old.path, user.path("unedited"));
  old.add({ type: "context_edit", targetId: fix, replacement: null });
  assert.ok(!(await recall(user, prompt)).includes(FIX));
  old.add({ type: "context_edit", targetId: error, replacement: { content: "gone" } });
  assert.equal(await recall(user, prompt), null);
  copyFileSync(user.path("unedited"), old.path);
  await user.viking(["forget", `viking://past/${old.id}/${error}`]);
  assert.equal(await recall(user, prompt), null);
});

test("plain search merges memories and sessions, and a late server leaves recall what was not forgotten", async (t) => {
  const user = await rememberer(t);
  const session = user.session();
  const said = session.say("user", "note that our staging database listens on port 6543 behind pgbouncer");
  const query = "staging database port";
  const late = async () => {
    user.configure({ recallTimeoutMs: 300 });
    user.gate.intercept = ({ path }) => (path.includes("search") ? "hang" : undefined);
    const block = await recall(user, `which is the ${query}?`);
    user.gate.intercept = undefined;
    user.configure(user.settings);
    return block;
  };
  assert.match(await late(), /pgbouncer/);

  const { uri } = await user.viking(["remember", "The staging database uses port 6543"]);
  const { results } = await user.viking(["search", query]);
  assert.deepEqual(results.map((hit) => hit.entryId ?? hit.uri).sort(), [said, uri].sort());
  assert.ok(results[0].score >= results[1].score);
  user.gate.take();
  await search(user, query);
  assert.deepEqual(user.gate.take(), []);

  assert.match(await late(), /uses port 6543/);
  await user.viking(["forget", uri]);
  assert.equal(await late(), null);
  await user.viking(["search", query, "--session", "a-model"], 1);
  user.gate.down();
  const alone = await user.viking(["search", query]);
  assert.deepEqual([alone.results.length, alone.serverProblem.kind], [1, "unreachable"]);
});

test("a search waits for a slow server, and not for one that does not say that it is there", async (t) => {
  const user = await rememberer(t);
  user.session().say("user", "our staging database listens behind pgbouncer");
  const { uri } = await user.viking(["remember", "The staging database uses port 6543"]);
  const health = await (await fetch(`${user.server.url}/health`)).json();
  user.configure({ recallTimeoutMs: 10 });
  // The gate answers for the server, which other tests keep busy.
  user.gate.intercept = ({ path }) => (path === "/health" ? { status: 200, body: health } : setTimeout(100));
  const slow = await user.viking(["search", "staging database port"]);
  assert.ok(slow.serverProblem === null && slow.results.some((hit) => hit.uri === uri));
  user.gate.intercept = () => "hang";
  const env = { PI_OPENVIKING_HEALTH: JSON.stringify(health) };
  user.gate.take();
  const { results, serverProblem } = await user.viking(["search", "staging database port"], 0, { env });
  assert.deepEqual([results.length, serverProblem.kind], [2, "unreachable"]);
  assert.ok(user.gate.take().every(({ path }) => path === "/health"));
});

test("with no server at all, a new Pi session finds an error that an old one fixed, and the old one resumes", async (t) => {
  const user = await offline(t);
  user.write("settle.sh", `echo '${ERROR}'; exit 1`);
  const fixing = inTurn({ calls: [{ name: "bash", args: { command: "sh settle.sh" } }] }, FIX);
  const read = (body) => {
    const [uri] = /viking:\/\/past\/\S+/.exec(textOf(body.messages.at(-1)));
    return { calls: [{ name: "viking_read", args: { uri, level: "full" } }] };
  };
  const searching = inTurn({ calls: [{ name: "viking_search", args: { query: "ECONNRESET ledger" } }] }, read);
  const isNew = (body) => body.messages.some((message) => textOf(message).startsWith("ECONNRESET"));
  const model = await scriptedModel(user, (body) => (isNew(body) ? searching : fixing)(body));
  await runPi(user, [...extension(TOOL), "the nightly billing job dies"]);
  model.requests.length = 0;
  const { tools } = await runPi(user, [...extension(TOOL), "ECONNRESET from the ledger pool again"]);
  // The fix is where the last session stopped, so the brief has it and the prompt's block need not.
  const [brief, recalled] = [0, -1].map((at) => textOf(model.requests[0].messages.at(at)));
  assert.ok(recalled.includes(ERROR) && brief.includes(FIX), brief + recalled);
  assert.ok(tools[0].text.includes(ERROR) && tools[1].text.includes(FIX), JSON.stringify(tools));

  const [, file] = /pi --session (\S+)/.exec(tools[1].text);
  model.requests.length = 0;
  await runPi(user, ["--session", file, "go on"]);
  assert.ok(model.requests[0].messages.some((message) => textOf(message) === FIX));
});
