/** Owns a shared server for as long as the test runner lives. See `sharedServer`. */
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { Sandbox } from "../harness/sandbox.ts";
import { startServer } from "./servers.ts";

const [version, folder, runner] = process.argv.slice(2);

function runnerLives() {
  try {
    return process.kill(Number(runner), 0);
  } catch {
    return false;
  }
}

const box = new Sandbox();
const server = await startServer(box, version).catch((error) => ({ error: `${error.stack}\n${error.stderr ?? ""}` }));
writeFileSync(join(folder, "draft"), JSON.stringify(server));
renameSync(join(folder, "draft"), join(folder, "server.json"));
while (runnerLives()) await delay(200);
await box.close();
rmSync(folder, { recursive: true, force: true });
