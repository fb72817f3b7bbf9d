import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { appendFileSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { sharedServer, VERSIONS } from "./servers.ts";
import { parseLines, plant, readJson, sha256, TOOL, User, vector, written } from "./viking.ts";

await Promise.all(VERSIONS.map(sharedServer));

const SMALL_ARCHIVES = { archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } };
const ackOf = (...leaves) => `${JSON.stringify({ acknowledgedLeaves: leaves.sort() })}\n`;
const counts = ({ sent, pending }) => ({ sent, pending });
const isWrite = (request) => written([request]).some((uri) => uri.includes("/recorded-events/"));

for (const version of VERSIONS) {
  describe(`OpenViking ${version}`, () => {
    test("objects, URIs, manifests and the ACK file are the original's", async (t) => {
      const names =
        version === "0.5.2" ? ["long-steps", "branches", "entry-types", "odd-shapes", "parser-edges"] : ["long-steps"];
      for (const name of names) {
        const user = await User.of(t, version);
        const expected = readJson(vector(`sessions/${name}.expected.json`));
        const plan = expected.plans.find((plan) => plan.chunkTokenBudget >= 1000 && plan.rawTailTokenBudget >= 1000);
        assert.ok(name !== "long-steps" || plan.archives.length > 0);
        const { chunkTokenBudget, rawTailTokenBudget } = plan ?? {};
        user.configure({ archive: { chunkTokenBudget, rawTailTokenBudget } });
        const report = await user.sync(vector(`sessions/${name}.jsonl`), 0, "--leaf", expected.leafId);
        assert.deepEqual([report.sessionId, report.sent, report.pending], [expected.sessionId, report.entries, 0]);

        const store = user.store(expected.sessionId);
        const objects = [
          ...expected.events.map((event) => [expected.eventRoot + event.uri, event.sha256]),
          ...(plan?.archives ?? []).map((archive) => [`viking://user/${store.user}${archive.uri}`, archive.sha256]),
        ];
        const listed = [...(await store.list(store.archives)), ...(await store.list(store.events))];
        assert.deepEqual(listed, objects.map(([uri]) => uri).sort());
        for (const [uri, hash] of objects) assert.equal(sha256(await store.download(uri)), hash);

        const key = (target) => sha256(JSON.stringify(["pi-openviking/sync-ack", 1, target, expected.sessionId]));
        const target = { account: "", endpoint: expected.target.endpoint, user: expected.target.user };
        assert.equal(key(target), expected.ackKey);
        const ack = user.path(`~/.pi/openviking/sync-ack/${key({ ...target, endpoint: user.gate.url })}.json`);
        assert.equal(readFileSync(ack, "utf8"), expected.ackFile);
        assert.deepEqual([statSync(ack).mode & 0o777, statSync(dirname(ack)).mode & 0o777], [0o600, 0o700]);
      }
    });

    test("an event above 8 MiB is stored as a claim, chunks and a commit, in that order", async (t) => {
      const user = await User.of(t, version);
      user.configure({ sessionScopedMemory: false });
      user.env.OPENVIKING_USER = "u";
      const { sessionId, entry, cases } = readJson(vector("chunked.json"));
      const { unit, repeat, objects } = cases[1];
      const session = user.session({ id: sessionId });
      session.add({ ...entry, message: { ...entry.message, content: unit.repeat(repeat) } });
      assert.deepEqual(counts(await user.sync(session.path)), { sent: 1, pending: 0 });
      assert.deepEqual(
        written(user.gate.take().filter(isWrite)).filter((uri, at, all) => uri !== all[at + 1]),
        objects.map(({ uri }) => uri),
      );
      const store = user.store(sessionId, "u");
      for (const object of objects) assert.equal(sha256(await store.download(object.uri)), object.sha256);
    });

    test("a session that the original began carries on, with nothing sent twice", async (t) => {
      const user = await User.of(t, version);
      user.env.OPENVIKING_USER = "before";
      const expected = readJson(vector("sessions/numbers-unicode.expected.json"));
      const file = vector("sessions/numbers-unicode.jsonl");
      const store = user.store(expected.sessionId, `before--pi-${expected.sessionId}`);
      const { afterEntries, ackFile, pendingEntries } = expected.partialAck;
      const begun = parseLines(readFileSync(file, "utf8")).slice(1, afterEntries + 1);
      const uris = [];
      for (const line of readFileSync(vector("sessions/numbers-unicode.events.jsonl"), "utf8")
        .split("\n")
        .slice(0, -1)) {
        const { eventId, source } = JSON.parse(line);
        if (begun.some(({ id }) => id === source.entryId)) plant(store, store.eventUri(eventId), line);
        else uris.push(store.eventUri(eventId));
      }
      const target = { account: "", endpoint: user.gate.url, user: store.user };
      const key = sha256(JSON.stringify(["pi-openviking/sync-ack", 1, target, expected.sessionId]));
      user.write(`~/.pi/openviking/sync-ack/${key}.json`, ackFile);

      assert.deepEqual(counts(await user.sync(file)), { sent: pendingEntries, pending: 0 });
      const sent = user.gate.take().flatMap(({ body }) => body?.operations ?? []);
      assert.deepEqual([...new Set(sent.map(({ uri }) => uri).filter((uri) => uri.startsWith(store.events)))], uris);
      assert.deepEqual(user.acks(), [expected.ackFile]);
      await user.assertStored(file, store);
    });

    test("one more turn takes at most four requests and sends only itself", async (t) => {
      const user = await User.of(t, version);
      user.configure({ archive: { chunkTokenBudget: 40_000, rawTailTokenBudget: 1000 } });
      const session = user.session().turns(4, 90_000);
      assert.equal((await user.sync(session.path)).archives.committed, 2);
      const turn = async () => {
        user.gate.take();
        assert.deepEqual(counts(await user.sync(session.turns().path)), { sent: 4, pending: 0 });
        return user.gate.take();
      };
      // While 0.4.15 summarises the first sync, it may answer a write with 404, and sync then checks the whole record.
      // It may also find a path busy, and the same request is repeated.
      let sent = await turn();
      if (sent.some(({ method, status }) => method === "POST" && status === 404)) sent = await turn();
      const requests = [...new Map(sent.map((it) => [JSON.stringify([it.path, `${it.query}`, it.body]), it])).values()];
      assert.ok(requests.length <= 4, requests.map(({ path, status }) => `${path} ${status}`).join(", "));
      assert.equal(written(requests).length, 5);
      assert.deepEqual(user.acks(), [ackOf(session.leaf)]);
    });

    test("other bytes at an event's URI are reported and never overwritten", async (t) => {
      for (const isFirstSync of [true, false]) {
        const user = await User.of(t, version);
        const session = user.session();
        const root = session.say("user", "first");
        if (!isFirstSync) await user.sync(session.path);
        session.say("assistant", "second");
        session.say("user", "third");
        const store = user.store(session.id);
        const [, blocked, later] = await user.events(session.path);
        const [uri, other] = [store.eventUri(JSON.parse(blocked).eventId), blocked.replace("second", "SECOND")];
        plant(store, uri, other);

        const report = await user.sync(session.path, 1);
        assert.deepEqual([report.pending, report.conflicts, report.failure.kind], [2, [uri], "conflict"]);
        assert.equal(String(await store.download(uri)), other);
        assert.equal(String(await store.download(store.eventUri(JSON.parse(later).eventId))), later);
        assert.deepEqual(user.acks(), [ackOf(root)]);
        rmSync(store.diskPath(uri));
        assert.equal((await user.sync(session.path)).pending, 0);
      }
    });

    test("an event that a crash of the server left empty is written again", async (t) => {
      const user = await User.of(t, version);
      const session = user.session().turns();
      const store = user.store(session.id);
      plant(store, store.eventUri(JSON.parse((await user.events(session.path))[1]).eventId), "");
      assert.deepEqual(counts(await user.sync(session.path)), { sent: 4, pending: 0 });
      await user.assertStored(session.path, store);
    });

    test("a server that lost its data gets everything again", async (t) => {
      const user = await User.of(t, version);
      user.configure(SMALL_ARCHIVES);
      const session = user.session().turns(2, 3900);
      session.turns(1, 900);
      await user.sync(session.path);
      const store = user.store(session.id);
      const archives = await store.list(store.archives);
      assert.ok(archives.length > 0);
      // In one step, because 0.4.15 is still writing summaries into these folders.
      renameSync(store.diskPath(store.root), join(user.server.data, `lost-${session.id}`));
      assert.equal((await user.viking(["status", session.path], 1)).session.pending, 12);
      session.say("user", "one more");
      assert.deepEqual(counts(await user.sync(session.path)), { sent: 13, pending: 0 });
      await user.assertStored(session.path, store);
      assert.deepEqual(await store.list(store.archives), archives);
    });

    test("syncs at once store everything, and each entry once", async (t) => {
      const user = await User.of(t, version);
      const session = user.session().turns(2);
      const reports = await Promise.all([1, 2, 3].map(() => user.sync(session.path)));
      assert.deepEqual(reports.map(({ sent }) => sent).sort(), [0, 0, 8]);
      await user.assertStored(session.path, user.store(session.id));
    });

    test("a manifest that a crash left is replaced, and another valid one is not", async (t) => {
      const user = await User.of(t, version);
      user.configure(SMALL_ARCHIVES);
      const session = user.session().turns(4, 3800);
      await user.sync(session.path);
      const store = user.store(session.id);
      const [torn, foreign] = await store.list(store.archives);
      const [sound, old] = [await store.download(torn), String(await store.download(foreign))];
      const other = old.replace(/sha256:\w{64}/, `sha256:${"0".repeat(64)}`);
      plant(store, torn, sound.subarray(0, 20));
      plant(store, foreign, other);
      const report = await user.sync(session.path, 1);
      assert.deepEqual([report.pending, report.archives.pending, report.conflicts], [0, 1, [foreign]]);
      assert.deepEqual([await store.download(torn), String(await store.download(foreign))], [sound, other]);
    });
  });
}

test("a listing or a deletion that collides with the server's summaries is repeated", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  const once = (matches, status, message) => {
    let isDue = true;
    user.gate.intercept = (request) => {
      if (!isDue || !matches(request)) return;
      isDue = false;
      return { status, body: { error: { message } } };
    };
  };
  // Both answers are those of 0.4.15.
  once(({ path }) => path.endsWith("/ls"), 503, "failed to get metadata: No such file or directory (os error 2)");
  assert.deepEqual(counts(await user.sync(session.path)), { sent: 4, pending: 0 });
  once(({ method }) => method === "DELETE", 412, "Directory not empty: viking://user/u/resources");
  assert.equal((await user.viking(["purge", session.path, "--yes"])).verified, true);
});

test("status gives a frozen server two seconds, and says that it may be busy", async (t) => {
  const user = await User.of(t);
  user.gate.intercept = () => "hang";
  const { problem } = await user.viking(["status"], 1, { env: { OPENVIKING_STATUS_TIMEOUT_MS: "" } });
  assert.match(`${problem.message}: ${problem.hint}`, /no answer in 2s: it may be busy/);
});

test("on 0.5.2, what another machine stores between our look and our write is not overwritten", async (t) => {
  for (const [isFirstSync, theirWord] of [
    [true, "theirs"],
    [false, "theirs"],
    [false, "ours"],
  ]) {
    const user = await User.of(t);
    const session = user.session().turns();
    if (!isFirstSync) await user.sync(session.path);
    session.say("user", "ours");
    const copy = user.write("copy.jsonl", readFileSync(session.path, "utf8").replace("ours", theirWord));
    user.gate.intercept = async (request) => {
      if (!isWrite(request)) return;
      user.gate.intercept = undefined;
      await user.viking(["sync", copy], 0, { env: { HOME: user.path("another home") } });
    };
    const { conflicts } = await user.sync(session.path, theirWord === "ours" ? 0 : 1);
    assert.equal(conflicts.length, theirWord === "ours" ? 0 : 1);
    await user.assertStored(copy, user.store(session.id));
  }
});

test("a record that is too large for one listing is listed a folder at a time", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  await user.sync(session.path);
  const { events } = user.store(session.id);
  user.gate.intercept = ({ query }) =>
    query.get("uri") === events &&
    query.get("recursive") === "true" && { status: 200, body: { result: [], has_more: true } };
  assert.equal((await user.viking(["verify", session.path])).events.verified, 5);
});

test("on 0.4.15 a turn of a long session locks only the folders that it writes to", async (t) => {
  const user = await User.of(t, "0.4.15");
  const session = user.session();
  session.say("assistant", Array(2500).fill({ type: "text", text: "part" }));
  const store = user.store(session.id);
  // Sent, these would keep the server summarising.
  for (const line of await user.events(session.path)) plant(store, store.eventUri(JSON.parse(line).eventId), line);
  const target = { account: "", endpoint: user.gate.url, user: store.user };
  const key = sha256(JSON.stringify(["pi-openviking/sync-ack", 1, target, session.id]));
  user.write(`~/.pi/openviking/sync-ack/${key}.json`, ackOf(session.leaf));
  await user.sync(session.path);
  session.say("user", "one more");
  user.gate.take();
  assert.deepEqual(counts(await user.sync(session.path)), { sent: 1, pending: 0 });
  const [{ root_uri, operations }] = user.gate.take().flatMap(({ body }) => body ?? []);
  assert.equal(root_uri, dirname(operations[0].uri));
  assert.equal(String(await store.download(operations[0].uri)), (await user.events(session.path)).at(-1));
});

test("a kill before or after any request is made good by the next sync", async (t) => {
  const user = await User.of(t);
  user.configure(SMALL_ARCHIVES);
  for (let moment = 0; ; moment++) {
    const session = user.session().turns(2, 3900);
    session.turns(1, 900);
    const store = user.store(session.id);
    const { child, done } = user.start(binary(TOOL), ["sync", session.path]);
    const kill = () => child.kill("SIGKILL") && done;
    let seen = 0;
    user.gate.intercept = async () => {
      if (seen++ !== moment >> 1) return;
      if (moment % 2) return { after: kill };
      await kill();
      return "hang";
    };
    if ((await done).signal === null) return assert.ok(moment > 12);
    user.gate.intercept = undefined;
    if (user.acks().includes(ackOf(session.leaf))) await user.assertStored(session.path, store);
    const { pending, archives } = (await user.viking(["sync", "--behind"])).sessions[0];
    assert.deepEqual([pending, archives.committed], [0, 1]);
    await user.assertStored(session.path, store);
  }
});

test("an entry is acknowledged only when all its events are stored, and nothing is queued", async (t) => {
  const user = await User.of(t);
  const session = user.session();
  const first = session.say("user", "a-telling-phrase");
  session.say("assistant", Array(130).fill({ type: "text", text: "a-telling-phrase" }));
  user.gate.intercept = (request) => isWrite(request) && written([request]).length === 2 && { status: 503 };
  const failed = await user.sync(session.path, 1);
  assert.deepEqual([failed.sent, failed.pending, failed.failure.kind], [1, 1, "unreachable"]);
  assert.deepEqual(user.acks(), [ackOf(first)]);
  const holders = await user.exec("grep", ["-rl", "a-telling-phrase", user.home]);
  assert.equal(holders.stdout, `${session.path}\n`);

  user.gate.down();
  assert.deepEqual(counts(await user.sync(session.path, 1)), { sent: 0, pending: 1 });
  user.gate.intercept = undefined;
  await user.gate.up();
  user.gate.take();
  assert.deepEqual(counts(await user.sync(session.path)), { sent: 1, pending: 0 });
  assert.equal(written(user.gate.take()).length, 2);
});

test("one lost event, or a lost or damaged ACK file, is made good without writing the rest", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns(3);
  await user.sync(session.path);
  const store = user.store(session.id);
  const uri = store.eventUri(JSON.parse((await user.events(session.path))[3]).eventId);
  user.gate.take();
  await user.viking(["status", session.path]);
  assert.equal(user.gate.take().length, 2);
  rmSync(store.diskPath(uri));
  user.gate.take();
  assert.deepEqual(counts(await user.sync(session.path)), { sent: 1, pending: 0 });
  assert.deepEqual(written(user.gate.take()), [uri]);
  await user.exec("sh", ["-c", 'for file in "$0"/.pi/openviking/sync-ack/*; do echo "{" > "$file"; done', user.home]);
  assert.equal((await user.sync(session.path)).pending, 0);
  assert.deepEqual([written(user.gate.take()), user.acks()], [[], [ackOf(session.leaf)]]);
});

test("an event has one form: a claim in its place is a conflict", async (t) => {
  for (const isFirstSync of [true, false]) {
    const user = await User.of(t);
    const session = user.session().turns();
    if (!isFirstSync) await user.sync(session.path);
    session.say("user", "small");
    const [store, { eventId }] = [user.store(session.id), JSON.parse((await user.events(session.path)).at(-1))];
    plant(store, store.eventUri(eventId, "claim.json"), "{}");
    assert.equal((await user.sync(session.path, 1)).failure.kind, "conflict");
    assert.equal(await store.download(store.eventUri(eventId)), undefined);
  }
});

test("a busy path is retried; a malformed answer, a wrong key or a redirect acknowledges nothing", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  for (const [answer, kind] of [
    [{ status: 200, body: { result: { created: [] } } }, "incompatible"],
    [{ status: 422 }, "incompatible"],
    [{ status: 307, headers: { location: `${user.gate.url}/elsewhere` } }, "incompatible"],
    [{ status: 429 }, "server"],
  ]) {
    user.gate.intercept = (request) => isWrite(request) && answer;
    assert.equal((await user.sync(session.path, 1)).failure.kind, kind);
    assert.equal(
      (await user.viking(["status", session.path], 1)).capability,
      kind === "server" ? "unknown" : "mismatch",
    );
  }
  const refused = await user.viking(["sync", session.path], 1, { env: { OPENVIKING_API_KEY: "wrong" } });
  assert.equal(refused.sessions[0].failure.kind, "unauthorized");
  assert.deepEqual([user.acks(), user.gate.take().filter(({ path }) => path === "/elsewhere")], [[], []]);

  let refusals = 2;
  const busy = { status: 409, body: { error: { code: "CONFLICT", details: { conflict_type: "path_busy" } } } };
  const throttled = { status: 429, headers: { "retry-after": "0" } };
  user.gate.intercept = (request) => isWrite(request) && refusals-- > 0 && (refusals ? busy : throttled);
  assert.deepEqual(counts(await user.sync(session.path)), { sent: 4, pending: 0 });
});

test("a torn line does not stop a session, at the end of the file or in its middle", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  appendFileSync(session.path, '{"type":"message","id":"torn","message":{"role":"us');
  assert.deepEqual(counts(await user.sync(session.path)), { sent: 4, pending: 0 });
  appendFileSync(session.path, "\n");
  const report = await user.sync(session.turns().path);
  assert.deepEqual([report.sent, report.damagedLines], [4, [{ line: 6, reason: "notJson" }]]);
  await user.assertStored(session.path, user.store(session.id));
});

test("a lone surrogate is stored as U+FFFD and does not stop a session", async (t) => {
  const user = await User.of(t);
  const session = user.session();
  session.say("user", `cut in an emoji: ${"🌊"[0]}`);
  assert.deepEqual(counts(await user.sync(session.turns().path)), { sent: 5, pending: 0 });
  assert.equal(JSON.parse((await user.events(session.path))[0]).payload.part.value, "cut in an emoji: \ufffd");
  await user.assertStored(session.path, user.store(session.id));
});

test("a file below version 3 is refused before anything is sent", async (t) => {
  const user = await User.of(t);
  for (const version of [2, undefined]) {
    const files = [user.session().turns().path, user.session({ version }).turns().path];
    const { error } = await user.viking(["sync", ...files], 2);
    assert.deepEqual([error.kind, /pi --session/.test(error.hint)], ["oldSession", true]);
  }
  assert.deepEqual(user.gate.take(), []);
});

test("the whole tree is stored, and --leaf chooses the branch that is archived", async (t) => {
  const user = await User.of(t);
  user.configure(SMALL_ARCHIVES);
  const session = user.session();
  const root = session.say("user", "start");
  const long = session.turns(3, 3900).leaf;
  session.leaf = root;
  const short = session.say("assistant", "another way");
  assert.equal((await user.sync(session.path)).archives.committed, 0);
  assert.deepEqual(user.acks(), [ackOf(long, short)]);
  assert.ok((await user.sync(session.path, 0, "--leaf", long)).archives.committed > 0);
  assert.equal((await user.viking(["sync", session.path, "--leaf", "nowhere"], 2)).error.kind, "unknownLeaf");
});

test("a rewritten file, or a cache that is gone or cannot be written, changes no answer", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns(8, 40_000);
  await user.sync(session.path);
  writeFileSync(session.path, readFileSync(session.path, "utf8").replaceAll('":"', '": "'));
  assert.deepEqual(counts(await user.sync(session.turns().path)), { sent: 4, pending: 0 });
  rmSync(user.path("~/.cache"), { recursive: true });
  user.write("~/.cache", "a file where the folder should be");
  assert.deepEqual(counts(await user.sync(session.turns().path)), { sent: 4, pending: 0 });
  await user.assertStored(session.path, user.store(session.id));
});

test("with sessionScopedMemory off, events go to the configured user or the server's default", async (t) => {
  const user = await User.of(t);
  user.configure({ sessionScopedMemory: false });
  for (const name of ["", `team-${randomUUID()}`]) {
    user.env.OPENVIKING_USER = name;
    const session = user.session().turns();
    await user.sync(session.path);
    await user.assertStored(session.path, user.store(session.id, name || "default"));
  }
});
