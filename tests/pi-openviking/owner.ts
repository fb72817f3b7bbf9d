/** A user who runs the managed server. */
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { binary } from "../harness/sandbox.ts";
import { uvEnv } from "./install.ts";
import { freePort, START_TIMEOUT_MS } from "./servers.ts";
import { Store, TOOL, User } from "./viking.ts";

export const HOME = "~/.pi/openviking";
export const SLOW = { timeout: START_TIMEOUT_MS };

export class Owner extends User {
  /** A sandbox with Python and no uv, and a port for its server. Whatever it starts is stopped when it closes. */
  static async create(t?) {
    const owner = new Owner(t);
    const python = execFileSync("python3", ["-c", "import sys; print(sys.executable)"], { encoding: "utf8" }).trim();
    const path = [dirname(python), ...owner.env.PATH.split(delimiter)].filter((dir) => !existsSync(join(dir, "uv")));
    Object.assign(owner.env, uvEnv, { PATH: path.join(delimiter) });
    // Compiling the server's Python is most of a first start. Here the result outlasts a reinstall.
    owner.env.PYTHONPYCACHEPREFIX = join(owner.root, "pycache");
    owner.port = await freePort();
    owner.url = `http://127.0.0.1:${owner.port}`;
    owner.defer(() => execFileSync(binary(TOOL), ["server", "stop"], { env: owner.env }));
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
    const reply = await fetch(`${this.url}/api/v1/fs/ls?${query}`, { headers });
    return { status: reply.status, granted: reply.headers.has("access-control-allow-origin") };
  }
}
