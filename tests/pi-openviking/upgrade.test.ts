import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { after, describe, test } from "node:test";
import { scriptedModel } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { uv } from "./install.ts";
import { HOME, Owner, SLOW } from "./owner.ts";
import { serverModels } from "./server-models.ts";
import { isHealthy, modelConf } from "./servers.ts";
import { parseLines, TOOL } from "./viking.ts";

/** Lays out and starts a server as the original's `setup` does, with scripted models in place of its own. */
async function installAsTheOriginal(owner) {
  const [home, venv] = [owner.path(HOME), owner.path(`${HOME}/venv`)];
  const conf = owner.write(`${HOME}/ov.conf`, {
    storage: { workspace: `${home}/data` },
    server: { host: "127.0.0.1", port: owner.port },
    ...modelConf(await serverModels(owner)),
  });
  owner.write(`${HOME}/ovcli.conf`, { url: owner.url, api_key: "", theme: "dark" });
  owner.write(`${HOME}/bin/.keep`, "");
  symlinkSync(uv().program, `${home}/bin/uv`);
  for (const args of [
    ["venv", "--python", ">=3.10", venv],
    ["pip", "install", "--python", venv, "openviking==0.4.15"],
  ]) {
    const { code, stderr } = await owner.exec(uv().program, args, SLOW);
    assert.equal(code, 0, stderr);
  }
  const options = { cwd: home, env: { ...owner.env, LITELLM_LOCAL_MODEL_COST_MAP: "True" }, stdio: "ignore" };
  const child = spawn(`${venv}/bin/openviking-server`, ["--config", conf], options);
  owner.write(`${HOME}/server.pid`, String(child.pid));
  await until(() => isHealthy(owner.url), "the original's server", SLOW.timeout);
}

describe("an install of the original", async () => {
  const owner = await Owner.create();
  after(() => owner.close());
  owner.configure({ archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } });
  const session = owner.session().turns(2, 3900).turns(1, 900);

  test("is open to any program and web page, which Pi and status point out", async () => {
    await installAsTheOriginal(owner);
    assert.equal((await owner.sync(session.path)).archives.committed, 1);
    assert.deepEqual(await owner.intrude(session.id), { status: 200, granted: true });
    assert.equal((await owner.viking(["server", "status"], 1)).open, true);
    await scriptedModel(owner, () => "done");
    const pi = new RpcPi(owner, extension(TOOL));
    assert.match((await pi.ui("notify")).message, /needs no key[\s\S]*setup/);
    await pi.close();
  });

  test("setup closes it, and keeps its version, data and acknowledgements", async () => {
    const acks = owner.acks();
    const ready = await owner.viking(["setup"], 0, SLOW);
    assert.deepEqual([ready.secured, ready.version, ready.upgradeAvailable], [true, "0.4.15", true]);
    assert.deepEqual(await owner.intrude(session.id), { status: 401, granted: false });
    assert.equal(JSON.parse(owner.read(`${HOME}/ovcli.conf`)).theme, "dark");
    assert.deepEqual([(await owner.sync(session.path)).sent, owner.acks()], [0, acks]);
    await owner.viking(["verify", session.path]);
  });

  test("an upgrade needs a yes, and one that fails is undone", async () => {
    assert.equal((await owner.viking(["server", "upgrade"], 2)).error.kind, "needsConfirmation");
    const env = { UV_OFFLINE: "1", UV_CACHE_DIR: owner.path("empty-cache") };
    const { error } = await owner.viking(["server", "upgrade", "--yes"], 2, { ...SLOW, env });
    assert.match(error.message, /^OpenViking 0\.4\.15 was put back: uv failed/);
    assert.equal((await owner.viking(["server", "status"])).version, "0.4.15");
    await owner.viking(["verify", session.path]);
  });

  test("an upgrade to 0.5.2 backs up first, and the stored sessions verify, restore and go on", async () => {
    const { from, to, backup } = await owner.viking(["server", "upgrade", "--yes"], 0, SLOW);
    assert.deepEqual([from, to, (await owner.viking(["server", "status"])).version], ["0.4.15", "0.5.2", "0.5.2"]);
    const [line] = await owner.events(session.path);
    const uri = owner.store(session.id).eventUri(JSON.parse(line).eventId);
    assert.equal(readFileSync(`${backup}/data/viking/default/${uri.slice("viking://".length)}`, "utf8"), line);
    assert.ok(existsSync(`${backup}/ov.conf`) && existsSync(`${backup}/venv`));

    assert.equal((await owner.viking(["verify", session.path])).archives.verified, 1);
    assert.equal((await owner.sync(session.turns().path)).sent, 4);
    await owner.viking(["restore", session.id, "--output", "back.jsonl"]);
    assert.deepEqual(parseLines(owner.read("back.jsonl")), parseLines(owner.read(session.path)));
  });
});
