import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { TOOL, User } from "./viking.ts";

const CLI = "~/.pi/openviking/ovcli.conf";
const saved = (user) => JSON.parse(user.read(CLI));

test("credentials asks in a terminal, with no ovcli.conf yet, and what it saves works", async (t) => {
  const user = await User.of(t);
  Object.assign(user.env, { OPENVIKING_URL: "", OPENVIKING_API_KEY: "" });
  const terminal = new Terminal(user, binary(TOOL), ["credentials"]);
  await terminal.see(/Another address/);
  terminal.press("Down", "Down", "Enter");
  await terminal.see(/Its address/);
  terminal.type(`${user.gate.url}/`);
  await terminal.see(/Key, if any/);
  terminal.type(user.server.key);
  assert.ok(!(await terminal.see(/\[exit 0\]/)).includes(user.server.key));
  assert.deepEqual(saved(user), { url: user.gate.url, api_key: user.server.key });
  assert.equal(statSync(user.path(CLI)).mode & 0o777, 0o600);
  assert.equal((await user.sync(user.session().turns().path)).sent, 4);
});

test("flags merge into the file and back it up, and a key does not follow to another server", async (t) => {
  const user = new User(t);
  const before = '\ufeff{"url": "https://a.example", "api_key": "for-a", "theme": "dark", "user_id": "old"}\r\n';
  user.write(CLI, before);
  const { backup } = await user.viking(["credentials", "--account", "acme", "--user", ""]);
  assert.deepEqual(saved(user), { url: "https://a.example", api_key: "for-a", theme: "dark", account: "acme" });
  assert.deepEqual([readFileSync(backup, "utf8"), statSync(backup).mode & 0o777], [before, 0o600]);
  assert.match(backup, /ovcli\.conf\.bak\.\d+$/);

  assert.equal((await user.viking(["credentials", "--url", "https://b.example"])).hasKey, false);
  await user.viking(["credentials", "--key-stdin"], 0, { input: "for-b\r\n" });
  assert.equal(saved(user).api_key, "for-b");
  user.write("~/.pi/openviking/ov.conf", { server: { port: 4000, root_api_key: "root" } });
  await user.viking(["credentials", "--local"]);
  assert.deepEqual([saved(user).url, saved(user).api_key], ["http://127.0.0.1:4000", "root"]);
});

test("bad input changes nothing", async (t) => {
  const user = new User(t);
  assert.equal((await user.viking(["credentials"], 2)).error.kind, "usage");
  assert.match((await user.viking(["credentials", "--url", "b.example"], 2)).error.message, /not an http/);
  user.write(CLI, '{"url": ');
  assert.match((await user.viking(["credentials", "--local"], 2)).error.message, /ovcli\.conf is not a JSON object/);
  assert.equal(user.read(CLI), '{"url": ');
});

test("a damaged file or a port written 4000.0 does not mean the default server", async (t) => {
  const user = new User(t);
  user.write("~/.pi/openviking/ov.conf", '{"server": {"port": 4000.0}}');
  assert.match((await user.run(TOOL, ["config"])).stdout, /127\.0\.0\.1:4000"/);
  for (const file of ["~/.pi/openviking/ov.conf", CLI]) {
    user.write(file, '{"url": "https://team.example"');
    assert.ok((await user.viking(["config"], 2)).error.message.startsWith(user.path(file)));
    await user.viking(["config"], 0, { env: { OPENVIKING_URL: "https://team.example" } });
  }
});
