import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { closeSync, existsSync, globSync, openSync, readFileSync, statSync, utimesSync } from "node:fs";
import { test } from "node:test";
import { inTurn, scriptedModel } from "../harness/model.ts";
import { extension, MODEL, piBinary, RpcPi, runPi } from "../harness/pi.ts";
import { binary, until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { footer, recorded } from "./live.ts";
import { parseLines, sha256, TOOL, User, written } from "./viking.ts";

const VIKING = extension(TOOL);
const header = (file) => parseLines(readFileSync(file, "utf8"))[0];

async function userWithModel(t) {
  const user = await User.of(t);
  user.write("note.txt", "a line to find");
  await scriptedModel(user, inTurn({ calls: [{ name: "read", args: { path: "note.txt" } }] }), [
    { id: "main", reasoning: true },
    { id: "other", reasoning: true },
  ]);
  return user;
}

/** Our processes whose arguments name the sandbox. */
const processesOf = (user) =>
  execFileSync("ps", ["-ww", "-A", "-o", "args="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.includes(" attend ") && line.includes(user.root));

test("the installed extension shows its footer in the terminal, and /viking shows what status prints", async (t) => {
  const user = await userWithModel(t);
  // Otherwise the question about learning opens after the first turn, and takes the keys that are typed next.
  user.configure({ chatModel: "none" });
  await user.viking(["install-extension"]);
  delete user.env.PI_OPENVIKING_BIN;
  const terminal = new Terminal(user, piBinary, MODEL);
  await terminal.see(/OV ✓/);
  terminal.type("/viking");
  await terminal.see(/recorded from its first message/);
  terminal.type("read the note");
  await terminal.see(/done/);
  await recorded(user, user.piSessions()[0]);
  terminal.type("/viking");
  const screen = await terminal.see(/Archives\s+\d+ committed[\s\S]*Observation/);
  const { stdout } = await user.run(TOOL, ["status"]);
  assert.match(stdout, /Recorded\s+(\d+) of \1 entries, 0 pending/);
  for (const line of stdout.trim().split("\n")) assert.ok(screen.includes(line), `${line}\n${screen}`);
  user.gate.down();
  await terminal.see(/OV ✗/);
});

test("each trigger of the original causes a sync, and /viking sync reports", async (t) => {
  const user = await userWithModel(t);
  const pi = new RpcPi(user, VIKING, { env: { OV_OBSERVE: "log.jsonl" } });
  pi.prompt("read the note");
  await pi.settled();
  await pi.request({ type: "set_session_name", name: "named" });
  await pi.request({ type: "set_thinking_level", level: "high" });
  await pi.request({ type: "set_model", provider: "mock", modelId: "other" });
  await recorded(user, user.piSessions()[0]);
  pi.prompt("/viking sync");
  assert.equal((await pi.ui("notify")).message, "Recorded 0 entries; 0 pending.");
  await pi.close();
  const triggers = new Set(parseLines(user.read("log.jsonl")).map(({ data }) => data.trigger));
  for (const name of [
    "session_start",
    "turn_end",
    "session_info_changed",
    "thinking_level_select",
    "model_select",
    "session_shutdown",
  ]) {
    assert.ok(triggers.has(name), name);
  }
});

test("a session that waits for a model does not expire while it is still in use", async (t) => {
  const user = await userWithModel(t);
  user.gate.down();
  await runPi(user, [...VIKING, "read the note"]);
  await until(() => processesOf(user).length === 0);
  const [marker] = globSync(user.path("~/.pi/openviking/memory-state/*/due/*"));
  const longAgo = new Date(Date.now() - 40 * 86_400_000);
  utimesSync(marker, longAgo, longAgo);

  const pi = new RpcPi(user, [...VIKING, "--session", user.piSessions()[0]]);
  await until(() => statSync(marker).mtime > new Date(Date.now() - 86_400_000), "the marker to be renewed");
  await pi.close();
});

test("a session that closed during an outage catches up by itself when Pi next runs", async (t) => {
  const user = await userWithModel(t);
  user.gate.down();
  const { stderr } = await runPi(user, [...VIKING, "read the note"]);
  assert.deepEqual([stderr, user.acks()], ["", []]);
  await until(() => processesOf(user).length === 0);
  const [file] = user.piSessions();

  const pi = new RpcPi(user, VIKING);
  await footer(pi, "OV ✗");
  await user.gate.up();
  await footer(pi, "OV ✓");
  await recorded(user, file);
  await user.assertStored(file, user.store(header(file).id));
  await pi.close();
});

for (const [name, hangs] of [
  ["from the start", () => true],
  ["on writes", (request) => request.method === "POST"],
]) {
  test(`with a server that hangs ${name}, Pi works and exits without waiting for an answer`, async (t) => {
    const user = await userWithModel(t);
    user.gate.intercept = (request) => hangs(request) && "hang";
    const pi = new RpcPi(user, VIKING, { env: { OV_OBSERVE: "log.jsonl" } });
    await until(() => user.gate.requests.length > 0);
    pi.prompt("read the note");
    await pi.settled();
    await until(() => user.gate.requests.some(hangs));
    assert.equal((await pi.close()).code, 0);
    await until(() => processesOf(user).length === 0);
    const log = parseLines(user.read("log.jsonl"));
    assert.equal(log.find(({ stage }) => stage === "shutdown_grace").data.branch, "abandoned");
  });
}

test("no process outlives a Pi that is killed", async (t) => {
  const user = await userWithModel(t);
  const pi = new RpcPi(user, VIKING);
  await footer(pi, "OV ✓");
  assert.equal(processesOf(user).length, 1);
  pi.process.child.kill("SIGKILL");
  await until(() => processesOf(user).length === 0, "the recorder to end");
});

test("with the session recorded, Pi's exit waits for no other session's catch-up", async (t) => {
  const user = await userWithModel(t);
  const other = user.session().turns();
  user.gate.down();
  await user.sync(other.path, 1);
  const isOthers = ({ headers }) => headers["x-openviking-user"]?.endsWith(other.id);
  user.gate.intercept = (request) => isOthers(request) && "hang";
  await user.gate.up();
  const own = user.session().turns();
  await user.sync(own.path);
  const env = { OV_OBSERVE: "log.jsonl" };
  const attend = user.start(binary(TOOL), ["attend", "--session-id", own.id, "--file", own.path], { input: null, env });
  attend.child.stdin.write(`${JSON.stringify({ type: "sync", trigger: "turn_end", leaf: own.leaf })}\n`);
  await until(() => user.gate.requests.some(isOthers));
  user.gate.intercept = () => "hang";
  attend.child.stdin.end(`${JSON.stringify({ type: "stop", leaf: own.leaf, quit: true })}\n`);
  await attend.done;
  assert.equal(
    parseLines(user.read("log.jsonl")).find(({ stage }) => stage === "shutdown_grace").data.branch,
    "drained",
  );
});

test("a Pi that is open while the data is deleted stops recording, and brings nothing back", async (t) => {
  const user = await userWithModel(t);
  const pi = new RpcPi(user, VIKING);
  await footer(pi, "OV ✓");
  pi.prompt("read the note");
  await pi.settled();
  await recorded(user, user.piSessions()[0]);
  const { stdout } = await user.run(TOOL, ["uninstall", "--yes", "--delete-data"]);
  assert.match(stdout, /Close or \/reload any Pi/);
  await pi.next((event) => /no longer recorded/.test(event.message));
  await footer(pi, undefined);
  user.gate.take();
  pi.prompt("read it again");
  await pi.settled();
  await pi.close();
  assert.deepEqual([user.gate.take(), existsSync(user.path("~/.pi/pi-openviking.jsonc"))], [[], false]);
});

test("a run that Pi keeps no file for is not uploaded", async (t) => {
  const user = await userWithModel(t);
  const pi = new RpcPi(user, [...VIKING, "--no-session"]);
  await footer(pi, "OV ✓");
  pi.prompt("read the note");
  await pi.settled();
  pi.prompt("/viking sync");
  assert.match((await pi.ui("notify")).message, /not recorded: Pi keeps no file/);
  await pi.close();
  assert.deepEqual(written(user.gate.take()), []);
});

test("with syncTurns off, a resumed session is uploaded neither at the start nor later", async (t) => {
  const user = await userWithModel(t);
  await runPi(user, ["read the note"]);
  user.configure({ syncTurns: false });
  const pi = new RpcPi(user, [...VIKING, "--continue"]);
  await footer(pi, "OV ✓");
  pi.prompt("read it again");
  await pi.settled();
  pi.prompt("/viking sync");
  assert.match((await pi.ui("notify")).message, /`syncTurns` is false/);
  await pi.close();
  assert.deepEqual(written(user.gate.take()), []);
});

test("in a bypassed folder there is no footer and no request", async (t) => {
  const user = await userWithModel(t);
  user.configure({ bypassPatterns: [user.project] });
  const pi = new RpcPi(user, VIKING);
  pi.prompt("read the note");
  await pi.settled();
  await pi.close();
  assert.deepEqual([user.gate.take(), pi.events.filter((event) => event.statusText)], [[], []]);
});

test("a missing binary or a broken config is told once, and Pi carries on", async (t) => {
  const user = await userWithModel(t);
  const missing = await runPi(user, [...VIKING, "read the note"], { env: { PI_OPENVIKING_BIN: user.path("absent") } });
  assert.match(missing.tools[0].text, /a line to find/);
  assert.equal(missing.stderr.match(/cannot start/g).length, 1);
  user.configure({ archive: { chunkTokenBudget: 1 } });
  const broken = await runPi(user, [...VIKING, "read the note"]);
  assert.equal(broken.stderr.match(/`archive\.chunkTokenBudget`: must be/g).length, 1);
  assert.deepEqual(user.gate.take(), []);
});

for (const how of ["OV_OBSERVE", "OV_OBSERVE_FD"]) {
  test(`${how}: one Pi is one unbroken run, across sessions, with nothing private in it`, async (t) => {
    const user = await userWithModel(t);
    const path = user.path("log.jsonl");
    const descriptor = how === "OV_OBSERVE_FD" ? openSync(path, "w", 0o600) : undefined;
    const stdio = ["pipe", "pipe", "pipe", "ignore", "ignore", descriptor ?? "ignore"];
    const pi = new RpcPi(user, VIKING, { env: { [how]: descriptor ? "5" : path }, stdio });
    if (descriptor) closeSync(descriptor);
    pi.prompt("read the private note");
    await pi.settled();
    const [file] = user.piSessions();
    await recorded(user, file);
    await pi.request({ type: "new_session" });
    pi.prompt("/viking");
    assert.match((await pi.ui("notify")).message, /Observation\s+ready, \d+ accepted, 0 dropped/);
    await pi.close();

    const [text, { id }] = [user.read(path), header(file)];
    const lines = parseLines(text);
    assert.equal(statSync(path).mode & 0o777, 0o600);
    assert.deepEqual([lines[0].stage, lines.at(-1).stage], ["observe_run_start", "observe_run_end"]);
    for (const [index, line] of lines.entries()) {
      const op = line.kind === "boundary" ? ["op"] : [];
      assert.deepEqual(Object.keys(line), [
        "schemaVersion",
        "ts",
        "run",
        "seq",
        "session",
        "kind",
        "stage",
        ...op,
        "data",
      ]);
      assert.deepEqual([line.schemaVersion, line.run, line.seq], [1, lines[0].run, index + 1]);
      assert.match(line.kind, /^(boundary|decision|state|failure)$/);
    }
    const session = sha256(JSON.stringify(["pi-openviking/observation-session", 1, id]));
    assert.ok(lines.some((line) => line.session === session && line.data.route === "/api/v1/content/batch-write"));
    for (const secret of [id, user.server.key, "private", "viking://", "evt_", "127.0.0.1", user.root]) {
      assert.ok(!text.includes(secret), secret);
    }
  });
}
