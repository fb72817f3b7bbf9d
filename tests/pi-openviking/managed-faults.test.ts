/**
 * The file and process steps of the managed server against each fault of the machine. A real start takes
 * too long to repeat so often, so the server here answers only `/health`. `EVERY_STEP=1` adds the real one.
 */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, existsSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { eachFault, snapshot } from "../harness/faults.ts";
import { freePort } from "../harness/ports.ts";
import { until } from "../harness/sandbox.ts";
import { installServer } from "./install.ts";
import { HOME, Owner, SLOW } from "./owner.ts";
import { serverModels } from "./server-models.ts";
import { modelConf } from "./servers.ts";
import { TOOL } from "./viking.ts";

const SERVER = `#!${process.execPath}
const { server } = JSON.parse(require("node:fs").readFileSync(process.argv[3]));
const health = JSON.stringify({ healthy: true, version: "0.5.2", auth_mode: server.auth_mode ?? "dev" });
require("node:http").createServer((_, reply) => reply.end(health)).listen(server.port, "127.0.0.1");`;
const PACKAGES = `${HOME}/venv/lib/python3/site-packages`;

/** An install as the original leaves it, with data, in a home with an awkward name. */
async function installed(t) {
  const owner = await Owner.create(t);
  owner.home = owner.env.HOME = `${owner.root}/我的 home`;
  chmodSync(owner.write(`${HOME}/venv/bin/openviking-server`, SERVER), 0o755);
  for (const name of ["venv/bin/python", "data/stored"]) owner.write(`${HOME}/${name}`, "kept");
  for (const name of ["a", "openviking-0.5.2.dist-info", "z"]) owner.write(`${PACKAGES}/${name}/file`, "");
  const embedding = { dense: { provider: "openai", model: "e" } };
  owner.write(`${HOME}/ov.conf`, { server: { port: owner.port }, embedding });
  owner.write(`${HOME}/ovcli.conf`, { url: owner.url });
  owner.configure({});
  return owner;
}

const servers = (owner) =>
  execFileSync("ps", ["-ww", "-A", "-o", "args="], { encoding: "utf8", env: owner.env })
    .split("\n")
    .filter((line) => line.includes("openviking-server --config") && line.includes(owner.root));

/** Each run begins with no server, and with the files as they are now. */
function rewind(owner) {
  const reset = snapshot(owner);
  return async () => {
    await owner.viking(["server", "stop"]);
    assert.deepEqual(servers(owner), []);
    reset();
  };
}

async function assertWell(owner) {
  const { endpoint, authMode } = await owner.viking(["server", "status"]);
  const client = JSON.parse(owner.read(`${HOME}/ovcli.conf`));
  assert.deepEqual([client.url, client.api_key], [endpoint, owner.conf().server.root_api_key]);
  assert.deepEqual([authMode, servers(owner).length, owner.read(`${HOME}/data/stored`)], ["trusted", 1, "kept"]);
}

for (const name of ["setup", "server start"]) {
  test(`after each fault, ${name} again gives one closed server that the client reaches`, async (t) => {
    const owner = await installed(t);
    const args = name === "setup" ? ["setup", "--port", await freePort()] : name.split(" ");
    const reset = rewind(owner);
    const check = async () => {
      await owner.viking(args);
      await assertWell(owner);
    };
    await eachFault(owner, TOOL, () => reset().then(() => ({ args })), check, { limit: 3 });
  });
}

test("a start that was killed before it saved the pid leaves no server that cannot be stopped", async (t) => {
  const owner = await installed(t);
  owner.start(owner.path(`${HOME}/venv/bin/openviking-server`), ["--config", owner.path(`${HOME}/ov.conf`)]);
  await until(() => servers(owner).length === 1);
  await owner.viking(["server", "start"]);
  await assertWell(owner);
});

for (const name of ["stop", "restart"]) {
  test(`server ${name} survives each fault`, async (t) => {
    const owner = await installed(t);
    const args = ["server", name];
    const check = async ({ fault }) => {
      const { running, comesBack } = (await owner.json(TOOL, ["server", "status"])).json;
      if (name === "restart" && fault.startsWith("killed")) assert.ok(running || comesBack);
      await owner.viking(args);
      assert.deepEqual([servers(owner).length, owner.has("server.pid")], name === "stop" ? [0, false] : [1, true]);
    };
    await eachFault(owner, TOOL, () => owner.viking(["server", "start"]).then(() => ({ args })), check, { limit: 2 });
  });
}

for (const flags of [[], ["--delete-data"]]) {
  test(`uninstall ${flags} is finished by the next after each fault, and half an install is none`, async (t) => {
    const owner = await installed(t);
    await owner.viking(["install-extension"]);
    owner.write(`${HOME}/purged/mark.json`, "{}");
    const [args, reset] = [["uninstall", "--yes", ...flags], snapshot(owner)];
    const check = async () => {
      const isWhole = ["a", "z"].every((name) => existsSync(owner.path(`${PACKAGES}/${name}/file`)));
      if (!isWhole) assert.equal((await owner.viking(["server", "status"], 1)).installedVersion, null);
      await owner.viking(args);
      const kept = flags.length === 0;
      assert.deepEqual(["venv", "data/stored", "ov.conf", "purged/mark.json"].map(owner.has, owner), [
        false,
        kept,
        kept,
        true,
      ]);
      assert.equal(existsSync(owner.path("~/.pi/agent/extensions/pi-openviking")), false);
    };
    await eachFault(owner, TOOL, () => reset() && { args }, check, { limit: 4 });
  });
}

for (const name of ["setup", "server start", "server restart", "uninstall --yes"]) {
  const skip = !process.env.EVERY_STEP && "it takes minutes; set EVERY_STEP=1";
  test(`the real server still holds a session after a sample of faults in ${name}`, { skip }, async (t) => {
    const owner = await installed(t);
    // What the interpreter compiles would be most of each snapshot.
    delete owner.env.PYTHONPYCACHEPREFIX;
    const program = owner.path(`${HOME}/venv/bin/openviking-server`);
    writeFileSync(program, `#!/bin/sh\nexec "${installServer("0.5.2")}" "$@"\n`);
    const storage = { workspace: owner.path(`${HOME}/data`) };
    owner.write(`${HOME}/ov.conf`, { storage, server: { port: owner.port }, ...modelConf(await serverModels(owner)) });
    const start = () => owner.viking(["server", "start"], 0, SLOW);
    await start();
    const { path } = owner.session().turns();
    await owner.sync(path);
    await owner.viking(["server", "stop"]);

    const args = name === "setup" ? ["setup", "--port", await freePort()] : name.split(" ");
    const venv = owner.path(`${HOME}/venv`);
    cpSync(venv, owner.path("venv"), { recursive: true });
    const reset = rewind(owner);
    const prepare = async () => {
      await reset();
      if (name !== "server start") await start();
      return { args, ...SLOW };
    };
    const check = async () => {
      await owner.viking(args, 0, SLOW);
      assert.equal(servers(owner).length, name.startsWith("uninstall") ? 0 : 1);
      if (!existsSync(venv)) cpSync(owner.path("venv"), venv, { recursive: true });
      await start();
      await assertWell(owner);
      await owner.viking(["verify", path]);
    };
    // Each step costs two starts of the server, so even here they are thinned out.
    const { EVERY_STEP } = process.env;
    delete process.env.EVERY_STEP;
    t.after(() => Object.assign(process.env, { EVERY_STEP }));
    await eachFault(owner, TOOL, prepare, check, { limit: 3 });
  });
}
