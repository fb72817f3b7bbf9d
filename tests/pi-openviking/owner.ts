/** A user who runs the managed server. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fetchWithin, runSync, until } from "../harness/deadline.ts";
import { freePort } from "../harness/ports.ts";
import { binary } from "../harness/sandbox.ts";
import { uv, uvEnv } from "./install.ts";
import { serverModels } from "./server-models.ts";
import { isHealthy, modelConf, START_TIMEOUT_MS } from "./servers.ts";
import { Store, TOOL, User } from "./viking.ts";

export const HOME = "~/.pi/openviking";
export const SLOW = { timeout: START_TIMEOUT_MS };

export class Owner extends User {
  /** A sandbox with Python and no uv, and a port for its server. Whatever it starts is stopped when it closes. */
  static async create(t?) {
    const owner = new Owner(t);
    const python = runSync("python3", ["-c", "import sys; print(sys.executable)"], { encoding: "utf8" }).trim();
    const path = [dirname(python), ...owner.env.PATH.split(delimiter)].filter((dir) => !existsSync(join(dir, "uv")));
    Object.assign(owner.env, uvEnv, { PATH: path.join(delimiter) });
    // Compiling the server's Python is most of a first start. Here the result outlasts a reinstall.
    owner.env.PYTHONPYCACHEPREFIX = join(owner.root, "pycache");
    owner.port = await freePort();
    owner.url = `http://127.0.0.1:${owner.port}`;
    owner.defer(() => runSync(binary(TOOL), ["server", "stop"], { env: owner.env }));
    return owner;
  }

  conf() {
    return JSON.parse(this.read(`${HOME}/ov.conf`));
  }

  pid() {
    return Number(this.read(`${HOME}/server.pid`));
  }

  has(name) {
    return existsSync(this.path(`${HOME}/${name}`));
  }

  store(sessionId) {
    return new Store({ url: this.url, key: this.conf().server.root_api_key }, `default--pi-${sessionId}`, sessionId);
  }

  /** What a web page, or a program without the key, gets when it asks for a session's events. */
  async intrude(sessionId) {
    const headers = { origin: "https://page.example", "x-openviking-user": `default--pi-${sessionId}` };
    const query = new URLSearchParams({ uri: this.store(sessionId).events });
    const reply = await fetchWithin(`${this.url}/api/v1/fs/ls?${query}`, { headers });
    return { status: reply.status, granted: reply.headers.has("access-control-allow-origin") };
  }
}

/** Lays out and starts a server as the original's `setup` does, with scripted models in place of its own. */
export async function installAsTheOriginal(owner) {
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
  // `server stop` ends it by the pid file. Should that fail, it must not keep the test file alive.
  child.unref();
  owner.write(`${HOME}/server.pid`, String(child.pid));
  await until(() => isHealthy(owner.url), "the original's server", SLOW.timeout);
}
