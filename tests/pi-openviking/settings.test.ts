import assert from "node:assert/strict";
import { existsSync, statSync } from "node:fs";
import { test } from "node:test";
import { Gate } from "../harness/gate.ts";
import { parseLines, TOOL, User } from "./viking.ts";

const CONFIG = "~/.pi/pi-openviking.jsonc";
const CLI = "~/.pi/openviking/ovcli.conf";
const OV = "~/.pi/openviking/ov.conf";

async function settings(user, env = {}) {
  const { settings } = await user.viking(["config"], 0, { env });
  return Object.fromEntries(settings.map((row) => [row.key, row]));
}

const values = (rows) => Object.fromEntries(Object.values(rows).map(({ key, value }) => [key, value]));

test("the first run writes a private template that names every key with its default", async (t) => {
  const user = new User(t);
  delete user.env.OPENVIKING_STATUS_TIMEOUT_MS;
  const defaults = await settings(user);
  assert.equal(statSync(user.path(CONFIG)).mode & 0o777, 0o600);
  user.write(
    CONFIG,
    `\ufeff${user
      .read(CONFIG)
      .replace(/^ {2}\/\/ (?=[ "}])/gm, "")
      .replaceAll("\n", "\r\n")}`,
  );
  const uncommented = await settings(user);
  assert.deepEqual(values(uncommented), { ...values(defaults), sessionScopedMemory: true, chatModel: "session" });
  const fromFile = Object.values(uncommented).filter(({ key }) => !key.startsWith("server."));
  assert.ok(fromFile.length >= 23 && fromFile.every(({ source }) => source === user.path(CONFIG)));
});

test("a wrong key, type or range is an error that gives the full dotted path", async (t) => {
  const user = new User(t);
  for (const [config, message] of [
    [{ archive: { chunkTokenBudget: 999 } }, /`archive\.chunkTokenBudget`: must be a whole number from 1000/],
    [{ takeover: { checkpointTokenBudget: 100.5 } }, /`takeover\.checkpointTokenBudget`/],
    [{ managedServer: { proxy: { htpp: "" } } }, /`managedServer\.proxy\.htpp`: there is no such setting/],
    [{ managedServer: { proxy: { https: "socks5://h" } } }, /`managedServer\.proxy\.https`/],
    [{ managedServer: { proxy: 1 } }, /`managedServer\.proxy`: must be an object/],
    [{ "archive.chunkTokenBudget": 2000 }, /nested objects/],
    [{ bypassPatterns: "/srv" }, /`bypassPatterns`: must be a list/],
    [{ bypassPatterns: ["$WORK/clients"] }, /`bypassPatterns`: cannot use `\$WORK\/clients`/],
    [{ syncTurns: "false" }, /`syncTurns`: must be true or false/],
    [{ logLevel: "loud" }, /`logLevel`: must be one of/],
    ['{"enabled": ', /pi-openviking\.jsonc is not a JSON object/],
  ]) {
    user.configure(config);
    assert.match((await user.viking(["config"], 2)).error.message, message);
  }
  user.configure({ bypassPattern: [] });
  assert.equal((await user.viking(["sync", "--all"], 2)).error.hint, "did you mean `bypassPatterns`?");
});

test("variables override the file, and secrets are hidden", async (t) => {
  const user = new User(t);
  user.configure(
    '{"recallLimit": 3, /* c */ "managedServer": {"proxy": {"http": "http://me:hunter2@proxy.example"}},}',
  );
  const rows = await settings(user, {
    OPENVIKING_RECALL_LIMIT: "99.4",
    OPENVIKING_WORKSPACE_PEER: "OFF",
    OPENVIKING_RECALL_PEER_SCOPE: "actor",
    OPENVIKING_RECALL_QUERY_EXPANSION: "off",
    OPENVIKING_API_KEY: "hunter2",
  });
  const { recallLimit, workspacePeer, recallPeerScope, recallQueryExpansion } = values(rows);
  assert.deepEqual([recallLimit, workspacePeer, recallPeerScope, recallQueryExpansion], [50, false, "actor", "off"]);
  assert.equal(rows.recallLimit.source, "OPENVIKING_RECALL_LIMIT");
  assert.doesNotMatch(JSON.stringify(rows), /hunter2/);
});

test("credentials come in the original's order", async (t) => {
  const user = new User(t);
  const origins = async (env?) => {
    const rows = await settings(user, env);
    return ["url", "apiKey", "user"].map((key) => rows[`server.${key}`].source.split("/").at(-1));
  };
  assert.deepEqual(await origins(), ["default", "default", "default"]);
  user.write(OV, { server: { host: "0.0.0.0", port: 4000, root_api_key: "root" } });
  assert.deepEqual(await origins(), ["ov.conf", "ov.conf", "default"]);
  assert.equal(values(await settings(user))["server.url"], "http://127.0.0.1:4000");
  user.write(CLI, { user_id: " ada ", api_key: " " });
  assert.deepEqual(await origins(), ["ov.conf", "default", "ovcli.conf"]);
  assert.deepEqual(await origins({ OPENVIKING_USER: "eve" }), ["ov.conf", "ov.conf", "OPENVIKING_USER"]);
  user.write(CLI, '\ufeff// saved by hand\r\n{"url": "https://team.example/ov//", "api_key": "team",}');
  assert.equal(values(await settings(user))["server.url"], "https://team.example/ov");
  const env = { OPENVIKING_BASE_URL: "https://b.example", OPENVIKING_API_KEY: "a", OPENVIKING_BEARER_TOKEN: "b" };
  assert.deepEqual(await origins(env), ["OPENVIKING_BASE_URL", "OPENVIKING_BEARER_TOKEN", "default"]);
  assert.deepEqual(await origins({ ...env, OPENVIKING_CREDENTIAL_SOURCE: "FILE" }), [
    "ovcli.conf",
    "ovcli.conf",
    "default",
  ]);
  assert.deepEqual(await origins({ OPENVIKING_CREDENTIALS_SOURCE: "env" }), ["ov.conf", "ov.conf", "default"]);
  user.write("~/both.conf", { url: "https://c.example", api_key: "c" });
  assert.deepEqual(await origins({ OPENVIKING_CONFIG_FILE: "~/both.conf" }), ["both.conf", "both.conf", "default"]);
});

test("a credentials file that is named and missing is an error, not a reason to use another server", async (t) => {
  const user = new User(t);
  for (const name of ["OPENVIKING_CLI_CONFIG_FILE", "OPENVIKING_CONFIG_FILE"]) {
    const { error } = await user.viking(["sync", "--all"], 2, { env: { [name]: "~/typo.conf" } });
    assert.equal(error.message, `${name} names ${user.path("~/typo.conf")}, which does not exist`);
  }
});

test("a wrong key is the first thing that status says, and sync says it once", async (t) => {
  const user = await User.of(t);
  const sessions = [1, 2, 3].map(() => user.session().turns());
  await user.sync(sessions[1].path);
  user.env.OPENVIKING_API_KEY = "wrong";
  assert.match((await user.run(TOOL, ["status", sessions[0].path])).stdout, /^Server .* answers, but: .*\n\s+hint: /);
  assert.equal((await user.run(TOOL, ["sync", "--all"])).stderr.match(/hint: /g).length, 1);
});

test("a team server is reached through ovcli.conf, with the original's headers and past any proxy", async (t) => {
  const user = await User.of(t);
  const proxy = await Gate.open(user, user.server.url);
  Object.assign(user.env, { OPENVIKING_URL: "", OPENVIKING_API_KEY: "", HTTP_PROXY: proxy.url, ALL_PROXY: proxy.url });
  user.configure({ managedServer: { proxy: { http: proxy.url, noProxy: "" } } });
  user.write(CLI, {
    url: user.gate.url,
    api_key: user.server.key,
    account: "default",
    user: "ada l😀",
    peer_id: "desk",
  });
  const session = user.session().turns();
  await user.sync(session.path);
  const { headers } = user.gate.take().at(-1);
  assert.deepEqual(
    ["authorization", "x-openviking-account", "x-openviking-user", "x-openviking-actor-peer"].map(
      (name) => headers[name],
    ),
    [`Bearer ${user.server.key}`, "default", `ada-l----pi-${session.id}`, "desk"],
  );
  assert.match(headers["user-agent"], /^openviking-memory-pi\/\d/);
  assert.deepEqual(proxy.take(), []);
});

test("a key in a file is not sent to another server", async (t) => {
  const user = await User.of(t);
  user.env.OPENVIKING_API_KEY = "";
  const session = user.session().turns();
  const { port } = new URL(user.server.url);
  user.write(OV, { server: { port: Number(port), root_api_key: user.server.key } });
  for (const cli of [{}, { api_key: user.server.key }, { url: user.server.url, api_key: "other" }]) {
    user.write(CLI, cli);
    assert.match((await user.sync(session.path, 1)).failure.hint, /belongs to another server and was not sent/);
  }
  assert.ok(user.gate.take().every(({ headers }) => headers.authorization === undefined));
  user.write(CLI, {});
  await user.viking(["sync", session.path], 0, { env: { OPENVIKING_URL: `http://localhost:${port}` } });
});

test("the observation log takes only a new or an empty private file, and never changes behaviour", async (t) => {
  const user = await User.of(t);
  const state = async (env) => (await user.viking(["status"], 0, { env })).observation.state;
  assert.equal(await state({}), "disabled");
  assert.equal(await state({ OV_OBSERVE: "new.jsonl" }), "ready");
  const text = user.read("new.jsonl");
  assert.deepEqual(parseLines(text).at(-1).data, { mode: "snapshot", accepted: 3, dropped: 0 });
  for (const env of [
    { OV_OBSERVE: "new.jsonl" },
    { OV_OBSERVE: "absent/log.jsonl" },
    { OV_OBSERVE: "both.jsonl", OV_OBSERVE_FD: "3" },
    { OV_OBSERVE_FD: "1" },
  ]) {
    assert.equal(await state(env), "incomplete");
  }
  assert.deepEqual([user.read("new.jsonl"), existsSync(user.path("both.jsonl"))], [text, false]);
  assert.match((await user.run(TOOL, ["completions", "bash"])).stdout, /pi-openviking/);
});
