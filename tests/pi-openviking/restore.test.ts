import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { appendFileSync, copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { describe, test } from "node:test";
import { capped } from "../harness/faults.ts";
import { inTurn, scriptedModel } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { footer, recorded } from "./live.ts";
import { sharedServer, VERSIONS } from "./servers.ts";
import { parseLines, plant, TOOL, User, vector } from "./viking.ts";

await Promise.all(VERSIONS.map(sharedServer));

const SMALL_ARCHIVES = { archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } };
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
/** Pi's `/tree` as a command that RPC can send. */
const GO_BACK = `export default (pi) => pi.registerCommand("back", { handler: (id, ctx) => ctx.navigateTree(id, {}) });`;
const rows = (file) => parseLines(readFileSync(file, "utf8"));

async function restore(user, id, code = 0) {
  const output = user.path(`${randomUUID()}.jsonl`);
  return { output, ...(await user.viking(["restore", id, "--output", output], code)) };
}

/** What real Pi makes of a file: its tree, and what it would send the model. */
async function asPiSees(user, file) {
  const copy = user.path(`${randomUUID()}.jsonl`);
  copyFileSync(file, copy);
  const pi = new RpcPi(user, ["--session", copy]);
  const [tree, messages] = [await pi.request({ type: "get_tree" }), await pi.request({ type: "get_messages" })];
  assert.ok(tree.success && messages.success);
  pi.prompt("go on");
  await pi.settled();
  await pi.close();
  return [tree.data, messages.data];
}

for (const version of VERSIONS) {
  describe(`OpenViking ${version}`, () => {
    test("real Pi records tool calls, an image, a branch and a compaction through an outage, and gets them back", async (t) => {
      const user = await User.of(t, version);
      user.configure(SMALL_ARCHIVES);
      user.write("log.txt", "a long line of the log\n".repeat(150));
      user.write("~/.pi/agent/settings.json", { compaction: { keepRecentTokens: 1 } });
      const reads = inTurn({ calls: [{ name: "read", args: { path: "log.txt" } }] });
      const model = await scriptedModel(user, (body) => (body.tools ? reads(body) : "A summary."), [
        { id: "main", input: ["text", "image"] },
      ]);
      const pi = new RpcPi(user, [...extension(TOOL), "-e", user.write("back.ts", GO_BACK)], {
        env: { OV_OBSERVE: "o" },
      });
      const ask = (message, images?) => pi.request({ type: "prompt", message, images }).then(() => pi.settled());
      await footer(pi, "OV ✓");
      await ask("read the log");
      const [file] = user.piSessions();
      const fork = rows(file).at(-1).id;
      await recorded(user, file);

      user.gate.down();
      await ask("看这张图", [{ type: "image", data: PIXEL, mimeType: "image/png" }]);
      await until(() => pi.events.some(({ statusText }) => statusText === "OV ✗"), "OV ✗");
      await pi.request({ type: "prompt", message: `/back ${fork}` });
      await ask("another way");
      assert.ok((await user.viking(["status", file], 1)).session.pending >= 8);
      await user.gate.up();
      assert.ok((await pi.request({ type: "compact" })).success);
      await ask("and after the compaction");
      await recorded(user, file);
      await pi.close();

      const [{ id }, ...entries] = rows(file);
      const kinds = JSON.stringify(entries);
      for (const kind of ["toolCall", "toolResult", "image", "compaction"])
        assert.ok(kinds.includes(`"${kind}"`), kind);
      assert.equal(entries.filter(({ parentId }) => parentId === fork).length, 2);
      for (const trigger of ["session_tree", "session_compact"]) assert.ok(user.read("o").includes(trigger));
      const verdict = await user.viking(["verify", file]);
      assert.ok(verdict.entries === entries.length && verdict.archives.verified > 0);
      await user.assertStored(file, user.store(id));

      const { output, ownHeader } = await restore(user, id);
      assert.deepEqual([rows(output), ownHeader], [rows(file), true]);
      const [seen, sent] = [await asPiSees(user, file), model.requests.at(-1).messages];
      assert.deepEqual(await asPiSees(user, output), seen);
      assert.deepEqual(model.requests.at(-1).messages.slice(0, -2), sent.slice(0, -2));
      await user.viking(["verify", output]);
    });

    test("verify, archive list and archive expand notice a changed or missing event", async (t) => {
      const user = await User.of(t, version);
      user.configure(SMALL_ARCHIVES);
      const session = user.session().turns(2, 3600).turns(1, 900);
      assert.equal((await user.viking(["verify", session.path], 1)).events.missing.length, 15);
      assert.deepEqual((await user.viking(["archive", "list", session.id], 1)).archives, []);
      await user.sync(session.path);
      const lines = await user.events(session.path);
      const [{ archiveId, manifest }] = (await user.viking(["archive", "list", session.path])).archives;
      const expanded = await user.run(TOOL, ["archive", "expand", session.id, archiveId]);
      assert.equal(expanded.stdout, `${lines.slice(0, manifest.eventCount).join("\n")}\n`);
      assert.deepEqual((await user.viking(["archive", "expand", session.path, archiveId])).manifest, manifest);
      assert.equal((await user.viking(["archive", "expand", session.id, "../x"], 2)).error.kind, "notFound");

      const store = user.store(session.id);
      const uri = store.eventUri(JSON.parse(lines[1]).eventId);
      // The second change is outside the payload, so only the archive's hash shows it.
      for (const changed of [lines[1].replace("Reading", "READING"), lines[1].replace(/turn_./, "turn_g")]) {
        writeFileSync(store.diskPath(uri), changed);
        assert.deepEqual((await user.viking(["verify", session.path], 1)).events.different, [uri]);
        assert.equal((await user.viking(["archive", "list", session.id], 1)).archives[0].ok, false);
        assert.equal((await user.viking(["archive", "expand", session.id, archiveId], 2)).error.kind, "integrity");
        assert.equal(String(await store.download(uri)), changed);
      }
      rmSync(store.diskPath(uri));
      assert.deepEqual((await user.viking(["verify", session.path], 1)).events.missing, [uri]);
      const partial = await restore(user, session.id, 1);
      assert.deepEqual([partial.entries, partial.complete], [11, false]);
      assert.equal((await user.sync(session.turns().path)).sent, 5);
      await user.viking(["verify", session.path]);
    });
  });
}

test("every vector comes back with the same entries in the same order, and the same events", async (t) => {
  const user = await User.of(t);
  user.env.OPENVIKING_USER = "restorer";
  const sessions = ["branches", "entry-types", "odd-shapes", "numbers-unicode", "parser-edges"];
  const refused = ["lone-surrogate", "missing-parent", "duplicate-id", "child-before-parent"];
  for (const name of [...sessions.map((it) => `sessions/${it}`), ...refused.map((it) => `refused/${it}`)]) {
    const file = vector(`${name}.jsonl`);
    const { output } = await restore(user, (await user.sync(file)).sessionId);
    // A duplicate at the very end has no later entry to be noted with.
    const expected = rows(file).slice(0, name.includes("duplicate") ? rows(output).length : undefined);
    assert.deepEqual(rows(output), JSON.parse(JSON.stringify(expected)), name);
    assert.deepEqual(await user.events(output), await user.events(file));
  }
});

test("torn lines, lone surrogates, clocks that go back and an event above 8 MiB all come back", async (t) => {
  const user = await User.of(t);
  const session = user.session({ parentSession: "/srv/older.jsonl" });
  const root = session.say("user", `half: ${"🌊"[0]}`);
  appendFileSync(session.path, '{"type":"mess\n');
  const big = session.say("assistant", "x".repeat(8 << 20));
  session.add({ type: "label", parentId: root, timestamp: "1999-01-01T00:00:00.000Z" });
  session.add({ type: "custom", parentId: big, timestamp: "1998-01-01T00:00:00.000Z" });
  await user.sync(session.path);
  await user.viking(["verify", session.path]);
  const read = (file) => readFileSync(file, "utf8").split("\n");
  const [restored, original] = [read((await restore(user, session.id)).output), read(session.path)];
  assert.deepEqual(restored.slice(0, 4), original.slice(0, 4));
  assert.deepEqual(parseLines(restored.slice(4).join("\n")), parseLines(original.slice(4).join("\n")));
});

test("a session that only the original recorded comes back by its times, and a sync adds what it lacks", async (t) => {
  const user = await User.of(t);
  const session = user.session({ cwd: "/srv/elsewhere" });
  const root = session.say("user", "start");
  session.turns();
  session.leaf = root;
  await user.sync(session.turns().path);
  const store = user.store(session.id);
  rmSync(store.diskPath(`${store.root}/session-notes`), { recursive: true });
  const { output, ownHeader } = await restore(user, session.id);
  assert.deepEqual(
    [ownHeader, rows(output)[0].cwd, rows(output).slice(1)],
    [false, user.project, rows(session.path).slice(1)],
  );
  assert.equal((await user.viking(["verify", session.path])).notes.missing.length, 2);
  assert.equal((await user.sync(session.path)).sent, 0);
  assert.deepEqual(rows((await restore(user, session.id)).output), rows(session.path));
});

test("restore overwrites nothing unasked and writes nothing for an unknown session", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  await user.sync(session.path);
  user.write("mine.jsonl", "mine");
  assert.equal((await user.viking(["restore", session.id, "-o", "mine.jsonl"], 2)).error.kind, "exists");
  assert.equal((await user.viking(["restore", "../no such", "-o", "mine.jsonl", "--force"], 2)).error.kind, "notFound");
  assert.equal(user.read("mine.jsonl"), "mine");
  assert.equal((await user.viking(["restore", session.id, "-o", "mine.jsonl", "--force"])).entries, 4);
});

test("every command takes the id that status shows, and restore finds a session whose file is gone", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  const { id } = session;
  user.env.OPENVIKING_USER = randomUUID();
  assert.equal((await user.sync(id)).sent, 4);
  assert.match((await user.run(TOOL, ["status", id])).stdout, new RegExp(`^Session\\s+${session.id}$`, "m"));
  await user.viking(["verify", id.slice(0, 8)]);
  assert.equal((await user.viking(["sync", "nonsense"], 2)).error.kind, "notFound");
  for (const end of ["1", "2"]) user.write(`~/.pi/agent/sessions/--other--/2026_twin${end}.jsonl`, "");
  assert.equal((await user.viking(["verify", "twin"], 2)).error.kind, "ambiguous");

  const before = rows(session.path);
  rmSync(session.path);
  const { sessions } = await user.viking(["restore", "--list"]);
  assert.deepEqual(sessions, [{ sessionId: id, file: session.path, gone: true }]);
  const elsewhere = await user.viking(["restore", "--list"], 0, { env: { HOME: user.path("another home") } });
  assert.deepEqual(elsewhere.sessions, [{ sessionId: id, file: null, gone: true }]);
  await user.viking(["restore", "--list"], 2, { env: { HOME: user.path("another home"), OPENVIKING_API_KEY: "no" } });
  assert.deepEqual(parseLines((await user.run(TOOL, ["restore", session.path, "-o", "-"])).stdout), before);
  assert.equal((await restore(user, id.slice(0, 8))).sessionId, id);
  assert.equal((await user.viking(["restore", id, "-o", "-"], 2)).error.kind, "usage");
});

test("verify sends no content of a session that may not be uploaded", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  await user.sync(session.path);
  user.configure({ syncTurns: false });
  user.gate.take();
  await user.viking(["verify", session.path]);
  assert.ok(user.gate.take().every(({ method }) => method === "GET"));
});

test("a long session is read in one export, or one event at a time where that is refused", async (t) => {
  const user = await User.of(t);
  const session = user.session();
  session.say("assistant", Array(400).fill({ type: "text", text: "part" }));
  session.say("user", "x".repeat(8000));
  user.configure(SMALL_ARCHIVES);
  await user.sync(session.path);
  const downloads = () => user.gate.take().filter(({ query }) => query.get("uri")?.includes("/.evt_")).length;
  downloads();
  const [{ archiveId }] = (await user.viking(["archive", "list", session.id])).archives;
  assert.equal((await user.viking(["archive", "expand", session.id, archiveId])).events.length, 400);
  assert.equal((await user.viking(["verify", session.path])).events.verified, 401);
  assert.deepEqual(rows((await restore(user, session.id)).output), rows(session.path));
  assert.equal(downloads(), 2);

  const store = user.store(session.id);
  const [line] = await user.events(session.path);
  const uri = store.eventUri(JSON.parse(line).eventId);
  writeFileSync(store.diskPath(uri), line.replace('"text":"part"', '"text":"PART"'));
  assert.deepEqual((await user.viking(["verify", session.path], 1)).events.different, [uri]);
  assert.equal((await user.viking(["restore", session.id, "-o", session.path, "--force"], 2)).error.kind, "exists");
  downloads();
  user.gate.intercept = ({ path }) => path.endsWith("/export") && { status: 403 };
  assert.deepEqual((await user.viking(["verify", session.path], 1)).events.different, [uri]);
  assert.equal(downloads(), 402);
});

test("restore needs less memory than the session has bytes", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns(96, 500_000);
  const store = user.store(session.id);
  for (const line of await user.events(session.path)) plant(store, store.eventUri(JSON.parse(line).eventId), line);
  const { code, stderr } = await capped(user, TOOL, ["restore", session.id, "-o", "back.jsonl"], { megabytes: 44 });
  assert.equal(code, 0, stderr);
  assert.deepEqual(rows(user.path("back.jsonl")).slice(1), rows(session.path).slice(1));
});
