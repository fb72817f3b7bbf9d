import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { TOOL, User, written } from "./viking.ts";

const totals = ({ sessions }) => ["sent", "pending"].map((key) => sessions.reduce((sum, it) => sum + it[key], 0));

test("--all imports every session after a dry run that changes nothing, and goes on past bad files", async (t) => {
  const user = await User.of(t);
  const sessions = [user.session().turns(2), user.session({ cwd: "/srv/gone" }).turns()];
  const dry = await user.viking(["sync", "--all", "--dry-run"]);
  assert.deepEqual([totals(dry), dry.estimatedModelCalls], [[0, 12], { chat: 0, embedding: 0 }]);
  assert.ok(user.gate.take().every(({ method }) => method === "GET"));
  assert.equal(existsSync(user.path("~/.pi/openviking")), false);

  const old = user.session({ version: 2 }).turns();
  const result = await user.json(TOOL, ["sync", "--all", "--json-progress"]);
  assert.deepEqual([result.code, totals(result.json)], [1, [12, 0]]);
  assert.deepEqual(
    result.json.skipped.map(({ file, kind }) => [file, kind]),
    [[old.path, "oldSession"]],
  );
  assert.match(result.stderr, /"event":"progress"/);
  for (const session of sessions) await user.assertStored(session.path, user.store(session.id));
  assert.deepEqual(totals(await user.viking(["sync", "--all"], 1)), [0, 0]);
});

test("--all finds sessions in the folder that Pi's settings name", async (t) => {
  const user = await User.of(t);
  user.write("~/.pi/agent/settings.json", { sessionDir: "~/elsewhere" });
  await user.exec("sh", ["-c", 'mkdir ~/elsewhere && mv "$0" ~/elsewhere', user.session().turns().path]);
  assert.deepEqual(totals(await user.viking(["sync", "--all"])), [4, 0]);
});

test("--all estimates model calls and asks first, then shows a bar", async (t) => {
  const user = await User.of(t, "0.4.15");
  const session = user.session().turns();
  const { error } = await user.viking(["sync", "--all"], 2);
  assert.deepEqual([error.kind, error.hint], ["needsConfirmation", "add --yes to go ahead"]);
  assert.match(error.message, /about 4 chat and 6 embedding calls/);
  assert.deepEqual([written(user.gate.take()), (await user.viking(["sync", "--behind"])).sessions], [[], []]);

  user.session().say("user", "another");
  const { promise: seen, resolve } = Promise.withResolvers();
  const writers = new Set();
  user.gate.intercept = (request) =>
    written([request]).length > 0 && writers.add(request.headers["x-openviking-user"]).size > 1 && seen;
  const terminal = new Terminal(user, binary(TOOL), ["sync", "--all"]);
  await terminal.see(/Import anyway\?/);
  terminal.press("y");
  await terminal.see(/Recording \(KiB\) .*\d+\/\d+/);
  resolve();
  await terminal.see(/Recorded 5 entries of 2 sessions; 0 pending\.\s+\[exit 0\]/);
  await user.assertStored(session.path, user.store(session.id));
});

test("--all with the server down reports what is pending and leaves nothing to catch up unasked", async (t) => {
  const user = await User.of(t);
  user.session().turns();
  user.gate.down();
  assert.deepEqual(totals(await user.viking(["sync", "--all"], 1)), [0, 4]);
  assert.deepEqual((await user.viking(["sync", "--behind"])).sessions, []);
});

for (const settings of [{ syncTurns: false }, { enabled: false }, { bypassPatterns: ["*"] }]) {
  test(`${JSON.stringify(settings)} stops every upload`, async (t) => {
    const user = await User.of(t);
    const session = user.session().turns();
    user.gate.down();
    await user.sync(session.path, 1);
    await user.gate.up();
    user.configure(settings);
    for (const which of [session.path, "--all", "--behind"]) {
      const { sessions, skipped } = await user.viking(["sync", which]);
      assert.deepEqual([sessions, skipped.map(({ kind }) => kind)], [[], ["excluded"]]);
    }
    assert.deepEqual(user.gate.take(), []);
  });
}

test("patterns are matched against each session's own folder, with ~ expanded", async (t) => {
  const user = await User.of(t);
  user.configure({ bypassPatterns: ["~/clients/", "*-secret", user.project] });
  for (const cwd of [user.path("~/clients/acme"), "/srv/top-secret", undefined]) user.session({ cwd }).turns();
  const open = user.session({ cwd: user.path("~/clientside") }).turns();
  const { sessions, skipped } = await user.viking(["sync", "--all"]);
  assert.deepEqual([sessions.map(({ sessionId }) => sessionId), skipped.length], [[open.id], 3]);
  assert.ok(written(user.gate.take()).every((uri) => uri.includes(open.id)));
});

test("a session catches up only with the server that it was meant for", async (t) => {
  const user = await User.of(t);
  user.gate.down();
  await user.sync(user.session().turns().path, 1);
  const elsewhere = { env: { OPENVIKING_URL: user.server.url } };
  assert.deepEqual((await user.viking(["sync", "--behind"], 0, elsewhere)).sessions, []);
  await user.gate.up();
  assert.deepEqual(totals(await user.viking(["sync", "--behind"])), [4, 0]);
});
