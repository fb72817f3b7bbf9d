/**
 * Times one job of the original pi-openviking inside its own process, and prints `{ms, mb}`. With entries on stdin, it
 * first does the job untimed, as a running Pi would have, and then adds them to the session.
 */
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";

const [checkout, job, file, sessionId] = process.argv.slice(2);
const lastId = () => JSON.parse(readFileSync(file, "utf8").trimEnd().split("\n").at(-1)).id;
let leaf = lastId();
const load = (name) => import(join(checkout, name));

async function projection() {
  const { parsePiSessionJsonl } = await load("shared/pi-session-source.mjs");
  const { projectPiEntries, recordedEventBytes } = await load("shared/recorded-event.mjs");
  return () => {
    const { entries } = parsePiSessionJsonl(readFileSync(file, "utf8"));
    for (const event of projectPiEntries(sessionId, entries)) recordedEventBytes(event);
  };
}

async function sync() {
  const [{ loadConfig }, { OVClient }, { SyncManager }] = await Promise.all(
    ["config.ts", "client.ts", "sync.ts"].map(load),
  );
  const client = new OVClient(loadConfig(checkout));
  client.bindUser(`default--pi-${sessionId}`);
  const manager = new SyncManager(client);
  await manager.ensureSession(sessionId);
  return async () => {
    const source = { isPersisted: () => true, getSessionFile: () => file, getLeafId: () => leaf };
    // It gives a round up when a path is busy or a write fails. Pi's next trigger would begin another; here that is at once.
    for (let failures = 0; ; ) {
      const { allDelivered, failure } = await manager.syncSession(source);
      if (allDelivered) return;
      if (!/busy/.test(failure) && ++failures > 5) throw new Error(failure);
    }
  };
}

const work = await { projection, sync }[job]();
const more = readFileSync(0);
if (more.length > 0) {
  await work();
  appendFileSync(file, more);
  leaf = lastId();
}
const began = performance.now();
await work();
console.log(JSON.stringify({ ms: performance.now() - began, mb: process.resourceUsage().maxRSS / 1024 }));
process.exit(0);
