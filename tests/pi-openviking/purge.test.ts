/** Taking a session, or a text, back from a real server. */
import assert from "node:assert/strict";
import { appendFileSync, existsSync, rmSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { until, within } from "../harness/deadline.ts";
import { detachedDone } from "../harness/detached.ts";
import { scriptedModel } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import {
  adding,
  learningModel,
  localMemories,
  overview,
  projectMemories,
  rememberer,
  SMALL_ARCHIVES,
  serverChat,
  unique,
} from "./memory.ts";
import { VERSIONS } from "./servers.ts";
import { TOOL, written } from "./viking.ts";

/** The routes of the server that give `text` back to one of `names`, whichever way it is asked for. */
async function routesWith(user, names, text) {
  const routes = new Set();
  for (const name of names) {
    const [store, uri] = [user.store("", name), `viking://user/${name}`];
    const look = async (method, route, query, body?) => {
      const answer = await (await store.request(method, route, query, body)).text();
      if (answer.includes(text)) routes.add(route.replace(/^sessions\/[^/]+/, "sessions/ID"));
      return answer.startsWith('{"status"') ? JSON.parse(answer).result : undefined;
    };
    const all = { uri, recursive: true, show_all_hidden: true, node_limit: 100_000, level_limit: 20 };
    const crawl = async (folder) => {
      for (const row of (await look("GET", "fs/ls", { ...all, uri: folder, output: "original" })) ?? []) {
        const reads = row.isDir ? ["abstract", "overview"] : ["download", "read"];
        await Promise.all(reads.map((route) => look("GET", `content/${route}`, { uri: row.uri })));
        // A listing goes three levels deep.
        if (row.isDir && row.uri.slice(folder.length).split("/").length > 3) await crawl(row.uri);
      }
    };
    await crawl(uri);
    await look("GET", "fs/tree", all);
    // Searches repeat their query, so they ask for all of the text but its end.
    const query = `the vault phrase is ${text.slice(0, -1)}`;
    for (const route of ["find", "search"]) {
      await look("POST", `search/${route}`, {}, { query, target_uri: uri, limit: 100, score_threshold: 0 });
    }
    await look("POST", "search/recall", {}, { query, min_score: 0 });
    await look("POST", "search/grep", {}, { uri, pattern: text.slice(0, -1) });
    await look("GET", "debug/vector/scroll", { uri, limit: 1000 });
    await look("GET", "tasks", {});
    for (const { session_id } of (await look("GET", "sessions", {})) ?? []) {
      await look("GET", `sessions/${session_id}/context`, {});
    }
  }
  return [...routes].sort();
}

/** A recorded session that says `text`, with a checkpoint and memories that repeat it. */
async function leaking(user, text) {
  const session = user.session();
  session.say("user", `the vault phrase is ${text}`);
  session.turns(2, 4400);
  const notes = overview(`The vault phrase is ${text}`);
  await serverChat(user, session.id, (prompt) => (prompt.includes(text) ? notes : "A folder."));
  const opened = { text: `The ${unique()} vault was opened`, quote: "the vault phrase" };
  // Without `chatModel` the server's own model writes the checkpoint, which leaves more there to purge.
  user.configure({ ...user.settings, chatModel: undefined });
  await user.viking(["checkpoint", "run", session.path]);
  await learningModel(user, () => adding(`The vault phrase is ${text}`, opened));
  await user.viking(["learn", session.path]);
  return session;
}

const userOf = (user, session) => `${user.name}--pi-${session.id}`;

for (const version of VERSIONS) {
  test(`after a purge by text, no route of ${version} returns it, and nothing brings it back`, async (t) => {
    const [user, text] = [await rememberer(t, version), unique("planted")];
    Object.assign(user.settings, SMALL_ARCHIVES);
    const [session, innocent, deleted] = [await leaking(user, text), user.session().turns(), user.session()];
    deleted.say("user", `written down: ${text}`);
    for (const other of [innocent, deleted]) await user.sync(other.path);
    rmSync(deleted.path);
    await user.viking(["remember", "--category=preference", "--session", session.id, "Prefers the vault closed"]);
    await user.viking(["remember", `From the shell: ${text}`]);
    await user.viking(["remember", "The innocent fact"]);
    // A summary that a kill left behind.
    const own = user.store("", userOf(user, session));
    await own.request("POST", "sessions", {}, { session_id: "cptask_left" });
    await own.request("POST", "sessions/cptask_left/messages", {}, { role: "user", content: text });
    const names = [user.name, userOf(user, session), userOf(user, deleted)];
    const expected = ["content/download", "content/read", "search/find", "search/grep", "sessions/ID/context"];
    // The server embeds in the background, from a queue that other tests fill too, so `search/find` may come late.
    let leaks = [];
    const allLeak = async () => {
      leaks = await routesWith(user, names, text);
      return expected.every((route) => leaks.includes(route));
    };
    await until(allLeak, () => `${expected} to return the text, as ${leaks} do`);
    await user.viking(["search", "--local", text]);
    const file = user.read(session.path);

    user.gate.take();
    assert.equal((await user.viking(["purge", "--text", text], 2)).error.kind, "needsConfirmation");
    const plan = await user.viking(["purge", "--text", text, "--dry-run"]);
    assert.deepEqual(plan.sessions.map((it) => it.sessionId).sort(), [session.id, deleted.id].sort());
    const { server } = plan.sessions.find((it) => it.sessionId === session.id);
    assert.ok(server.events > 11 && server.archives > 0 && server.memories >= 3, JSON.stringify(server));
    assert.deepEqual(new Set(user.gate.take().map(({ method }) => method)), new Set(["GET"]));

    const done = await user.viking(["purge", "--text", "-", "--yes"], 0, { input: `${text}\n` });
    assert.deepEqual([done.verified, done.piFiles, done.otherFiles], [true, [session.path], []]);
    assert.ok(!user.gate.take().some(({ query, body }) => `${query}${JSON.stringify(body)}`.includes(text)));
    assert.deepEqual(await routesWith(user, names, text), []);
    assert.deepEqual(await projectMemories(user), ["The innocent fact"]);
    assert.deepEqual(await localMemories(user), ["The innocent fact"]);
    assert.doesNotMatch((await user.viking(["recall", "--profile"])).block, /vault/);
    assert.equal(
      (await user.exec("grep", ["-rl", text, user.path("~/.pi/openviking"), user.path("~/.cache")])).stdout,
      "",
    );
    assert.equal(user.read(session.path), file);
    await user.assertStored(innocent.path, user.store(innocent.id, userOf(user, innocent)));

    const fork = user.session({ parentSession: session.path, timestamp: new Date().toISOString() });
    appendFileSync(fork.path, file.replace(/.*\n/, ""));
    session.turns();
    rmSync(user.path("~/.cache"), { recursive: true });
    await user.run(TOOL, ["sync", "--all", "--yes"]);
    await user.run(TOOL, ["checkpoint", "run", session.path]);
    assert.deepEqual(written(user.gate.take()), []);
    await user.viking(["search", "--all-projects", text, "--local"], 1);
    assert.match((await user.run(TOOL, ["status", session.path])).stdout, /not recorded: it was purged/);
  });
}

test("a purge that follows `remember` at once waits for the copy that is on its way", async (t) => {
  const [user, text] = [await rememberer(t), unique("planted")];
  const [held, released] = [Promise.withResolvers(), Promise.withResolvers()];
  user.gate.intercept = ({ path, body }) => {
    // Otherwise the purge would outlast the copy just by waiting for other tests' work.
    if (path.endsWith("/observer/queue")) return { status: 404 };
    if (!body?.content?.includes(text)) return undefined;
    held.resolve();
    return released.promise;
  };
  await user.viking(["remember", `The vault phrase is ${text}`]);
  await within(held.promise, "the copy");
  const purge = user.viking(["purge", "--text", text, "--yes"]);
  await Promise.race([purge, delay(1500)]);
  released.resolve();
  assert.ok((await purge).verified);
  await detachedDone(user);
  assert.deepEqual(await projectMemories(user), []);
});

test("a purge of one session under a shared user asks first, and leaves the others", async (t) => {
  const [user, text] = [await rememberer(t), unique("planted")];
  Object.assign(user.settings, SMALL_ARCHIVES, { sessionScopedMemory: false });
  const [session, innocent] = [await leaking(user, text), user.session().turns()];
  await user.sync(innocent.path);
  const fork = user.session({ parentSession: session.path });
  const ask = async (answer, end) => {
    const terminal = new Terminal(user, binary(TOOL), ["purge", session.id.slice(0, 13)]);
    const screen = await terminal.see(/Purge\?/);
    assert.ok(screen.includes("archives: 1") && screen.includes(fork.id.slice(0, 8)), screen);
    terminal.type(answer);
    return terminal.see(end);
  };
  await ask("n", /nothing was changed/);
  assert.ok(!existsSync(user.path("~/.pi/openviking/purged")));
  await ask("y", /Purged and checked[\s\S]*these still hold it/);
  assert.deepEqual(await routesWith(user, [user.name], text), []);
  assert.deepEqual(await localMemories(user), []);
  await user.assertStored(innocent.path, user.store(innocent.id, user.name));
  assert.equal((await user.viking(["purge", "no-such-session", "--yes"], 1)).purged, false);
  assert.equal((await user.viking(["purge", "--text", " ", "--yes"], 2)).error.kind, "invalidInput");
});

test("a purge by text finds what another machine recorded, and a line that was cut from a file", async (t) => {
  const [user, text] = [await rememberer(t), unique("planted")];
  const [away, cut] = [user.session().turns(), user.session().turns()];
  const before = user.read(cut.path);
  for (const session of [away, cut]) session.say("user", text);
  await user.viking(["sync", away.path], 0, { env: { HOME: user.path("another home") } });
  rmSync(away.path);
  await user.sync(cut.path);
  writeFileSync(cut.path, before);
  await user.sync(cut.path);
  const { sessions } = await user.viking(["purge", "--text", text, "--yes"]);
  assert.deepEqual(sessions.map((it) => it.sessionId).sort(), [away.id, cut.id].sort());
  assert.deepEqual(await routesWith(user, [userOf(user, away), userOf(user, cut)], text), []);
  await user.viking(["restore", "--list"], 1);
});

test("a purge during an outage bars the session and says that it is not done; Pi then uploads no more of it", async (t) => {
  const [user, text] = [await rememberer(t), unique("planted")];
  await scriptedModel(user, () => "noted");
  await runPi(user, [...extension(TOOL), `the vault phrase is ${text}`]);
  const [file] = user.piSessions();
  const { sessionId } = await user.sync(file);
  const names = [user.name, `${user.name}--pi-${sessionId}`];
  user.gate.down();
  const first = await user.viking(["purge", file, "--yes"], 1);
  assert.deepEqual([first.verified, first.remaining], [false, [sessionId]]);
  await user.viking(["search", "--local", text], 1);
  assert.match((await user.run(TOOL, ["purge", "--text", unique(), "--yes"])).stdout, /^No session on this machine/);

  await user.gate.up();
  user.gate.intercept = ({ method }) => (method === "DELETE" ? { status: 200, body: { result: {} } } : undefined);
  assert.equal((await user.viking(["purge", file, "--yes"], 1)).verified, false);
  user.gate.intercept = undefined;
  // The user has cleaned Pi's file by hand, so only the server has the text.
  writeFileSync(file, user.read(file).replaceAll(text, "cleaned"));
  assert.deepEqual((await user.viking(["purge", "--text", text, "--yes"])).piFiles, []);
  user.gate.take();
  await runPi(user, [...extension(TOOL), "--session", file, `it is still ${text}`]);
  assert.deepEqual(written(user.gate.take()), []);
  assert.deepEqual(await routesWith(user, names, text), []);
  assert.match((await user.run(TOOL, ["verify", file])).stdout, /not recorded: it was purged/);

  user.write("~/.pi/openviking/server.log", text);
  user.write("~/.pi/openviking/data/file", "");
  user.write("~/tmp/pi-bash-0a.log", text);
  const env = { TMPDIR: user.path("~/tmp") };
  const { stdout } = await user.run(TOOL, ["purge", "--text", text, "--yes"], { env });
  assert.match(stdout, /these still hold it[\s\S]*pi-bash-0a\.log/);
  assert.match(stdout, /still hold it[^\n]*\n[^\n]*server\.log/);
  await user.viking(["uninstall", "--delete-data", "--yes"]);
  assert.ok(!existsSync(user.path("~/.pi/openviking/data")));
  await user.viking(["search", "--local", text], 1);
});

test("the beginning of an id names a session of another machine, and the roster is no session", async (t) => {
  const user = await rememberer(t, "0.5.2");
  const [doomed, kept] = [user.session().turns(), user.session().turns()];
  for (const { path } of [doomed, kept]) await user.sync(path);
  const elsewhere = { env: { HOME: user.path("another home") } };
  for (const name of ["roster", ""]) {
    assert.deepEqual((await user.viking(["purge", name, "--yes"], 1, elsewhere)).sessions, []);
  }
  const sibling = `${doomed.id.slice(0, 9)}0000-7000-8000-000000000000`;
  const header = { type: "session", version: 3, id: sibling, timestamp: new Date(), cwd: user.project };
  const agent = user.path("another agent");
  user.write(`${agent}/sessions/--a--/0_${sibling}.jsonl`, `${JSON.stringify(header)}\n`);
  const beside = { env: { ...elsewhere.env, PI_CODING_AGENT_DIR: agent } };
  assert.equal((await user.viking(["purge", doomed.id.slice(0, 8), "--yes"], 2, beside)).error.kind, "ambiguous");
  const { sessions, verified } = await user.viking(["purge", doomed.id.slice(0, 8), "--yes"], 0, elsewhere);
  assert.deepEqual([sessions.map(({ sessionId }) => sessionId), verified], [[doomed.id], true]);
  const listed = await user.viking(["restore", "--list"], 0, elsewhere);
  assert.deepEqual(listed.sessions, [{ sessionId: kept.id, file: null, gone: true }]);
});
