/** Real OpenViking servers for the benchmark, and the time that a command spends waiting for one. */
import { rmSync } from "node:fs";
import { Sandbox } from "../../harness/sandbox.ts";
import { startServer } from "../../pi-openviking/servers.ts";
import { parseLines, TOOL, User } from "../../pi-openviking/viking.ts";
import { once, shell } from "./clock.ts";

/** A new user of the part's own server of a version. */
export async function userOf(lasting, version) {
  lasting.servers ??= {};
  if (!lasting.servers[version]) {
    const box = new Sandbox();
    lasting.defer(() => box.close());
    lasting.servers[version] = await startServer(box, version);
  }
  const user = new User();
  lasting.defer(() => user.close());
  user.server = lasting.servers[version];
  const { url, key } = user.server;
  Object.assign(user.env, { OPENVIKING_URL: url, OPENVIKING_API_KEY: key, OPENVIKING_ACCOUNT: "default" });
  return user;
}

/** Waits for the server's background work, which would slow whatever is timed next. */
export const settled = (user) => user.store("idle").request("POST", "system/wait", {}, { timeout: 280 });

/** As `once`, with the number of requests and how long at least one was open, from the command's observation log. */
async function observed(user, command, options) {
  const log = user.path("~/observed.jsonl");
  rmSync(log, { force: true });
  const figure = await once(user, command, { ...options, env: { ...options.env, OV_OBSERVE: log } });
  let [requests, waiting, open, since] = [0, 0, 0, 0];
  for (const { stage, ts, data } of parseLines(user.read(log))) {
    if (stage !== "client_http") continue;
    if (open > 0) waiting += Date.parse(ts) - since;
    since = Date.parse(ts);
    open += data.phase === "begin" ? 1 : -1;
    requests += Number(data.phase === "begin");
  }
  return { ...figure, requests, waiting };
}

export const viking = (table, user) => shell(table, user, TOOL, observed);
