/** Real OpenViking servers: one of each version for a whole test run, or one of a test's own. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fetchWithin, until, within } from "../harness/deadline.ts";
import { freePort } from "../harness/ports.ts";
import { installServer } from "./install.ts";
import { DIMENSION, serverModels } from "./server-models.ts";

export const VERSIONS = ["0.5.2", "0.4.15"];
export const KEY = "key-of-the-test-server";
export const START_TIMEOUT_MS = 480_000;

/** The `embedding` and `vlm` of an `ov.conf` for the models at `origin`. */
export function modelConf(origin) {
  const model = { provider: "openai", api_base: `${origin}/v1`, api_key: "x" };
  return { embedding: { dense: { ...model, model: "e", dimension: DIMENSION } }, vlm: { ...model, model: "m" } };
}

export const isHealthy = (url) =>
  fetchWithin(`${url}/health`).then(
    (reply) => reply.ok,
    () => false,
  );

/** Starts a server that ends with `box`. Gives `{version, url, key, models, data, log, stop}`. */
export async function startServer(box, version) {
  const [program, port, models] = [installServer(version), await freePort(), await serverModels(box)];
  const data = box.path("data");
  const conf = box.write("ov.conf", {
    storage: { workspace: data },
    server: { host: "127.0.0.1", port, auth_mode: "trusted", root_api_key: KEY, cors_origins: [] },
    // So that it fetches a resource from a page that a test serves on loopback.
    allow_private_networks: true,
    ...modelConf(models),
  });
  const log = openSync(box.path("server.log"), "a");
  const env = { ...box.env, LITELLM_LOCAL_MODEL_COST_MAP: "True" };
  const child = spawn(program, ["--config", conf], { cwd: box.project, env, stdio: ["ignore", log, log] });
  const ended = once(child, "exit");
  const stop = (signal = "SIGTERM") => child.kill(signal) && within(ended, `OpenViking ${version} to end on ${signal}`);
  box.defer(() => stop("SIGKILL"));
  const url = `http://127.0.0.1:${port}`;
  const started = () => {
    if (child.exitCode !== null) throw new Error(`OpenViking ${version} ended:\n${box.read("server.log")}`);
    return isHealthy(url);
  };
  await until(
    started,
    () => `OpenViking ${version} to start:\n${box.read("server.log").slice(-3000)}`,
    START_TIMEOUT_MS,
  );
  return { version, url, key: KEY, models, data, log: box.path("server.log"), stop };
}

/** The cause of a server's last 500, for a failed test to print, since the log is gone after the run. */
export function lastTraceback(server) {
  const log = readFileSync(server.log, "utf8");
  const tracebacks = log.match(/Unhandled exception\n[\s\S]*?\n[\w.]+(Error|Exception)\b.*/g);
  return tracebacks?.at(-1).slice(-1500) ?? "";
}

/**
 * The run's server of a version. Each test file is a process of its own, so the first to ask starts a keeper,
 * which ends the server when the test runner ends. Tests keep apart by using sessions of their own.
 */
export async function sharedServer(version) {
  const runner = process.env.NODE_TEST_CONTEXT ? process.ppid : process.pid;
  const folder = join(tmpdir(), `pi-openviking-${version}-for-${runner}`);
  if (mkdirSync(folder, { recursive: true })) {
    const keeper = [join(import.meta.dirname, "keeper.ts"), version, folder, String(runner)];
    spawn(process.execPath, keeper, { detached: true, stdio: "ignore" }).unref();
  }
  const file = join(folder, "server.json");
  await until(() => existsSync(file), `the keeper of OpenViking ${version} to write ${file}`, START_TIMEOUT_MS);
  const server = JSON.parse(readFileSync(file, "utf8"));
  if (server.error) throw new Error(server.error);
  return server;
}
