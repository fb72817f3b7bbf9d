/**
 * Times recall against real servers, beside the original if a checkout with its packages is given:
 *
 *     PROFILE=release node tests/bench/pi-openviking-recall.ts [--original DIR] [--memories N] [VERSION]...
 */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Gate } from "../harness/gate.ts";
import { scriptedModel } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { Sandbox } from "../harness/sandbox.ts";
import { serverChat, unique } from "../pi-openviking/memory.ts";
import { freePort, startServer, VERSIONS } from "../pi-openviking/servers.ts";
import { TOOL, User } from "../pi-openviking/viking.ts";

const options = { original: { type: "string" }, memories: { type: "string", default: "100" } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });
const ROUNDS = 21;
/** The best time and the median. On a busy machine the first says more. */
const summary = (times) => [0, times.length >> 1].map((rank) => times.toSorted((a, b) => a - b)[rank]);
const pair = (times) => times.map((ms) => ms.toFixed(1).padStart(7)).join(" /");
function show(label, times, ...bases) {
  const added = times.map((ms, at) => bases.reduce((rest, base) => rest - base[at], ms));
  console.log(`${label.padEnd(48)}${pair(times)} ms${bases.length ? `   adds${pair(added)}` : ""}`);
}
const subject = (index) => `service${index} database${index} owner${index}`;
const prompt = (index) => `which port does ${subject(index)} use`;

async function timed(work) {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) {
    const began = performance.now();
    await work(round);
    times.push(performance.now() - began);
    await delay(30);
  }
  return summary(times);
}

/** From a prompt to the end of its recall, in a Pi with these arguments. */
async function inPi(user, args, env = {}) {
  const file = user.path(unique());
  const stopwatch = ["-e", join(import.meta.dirname, "pi-openviking-stopwatch.ts")];
  const pi = new RpcPi(user, [...stopwatch, ...args], { env: { ...env, STOPWATCH: file } });
  await pi.request({ type: "get_state" });
  await delay(1000);
  for (let round = 0; round < ROUNDS; round++) {
    pi.prompt(prompt(round));
    await pi.settled();
    await delay(120);
  }
  await pi.close();
  return summary(readFileSync(file, "utf8").trim().split("\n").map(Number));
}

async function measure(version, box, user) {
  const server = await startServer(box, version);
  user.server = server;
  Object.assign(user.env, {
    OPENVIKING_URL: server.url,
    OPENVIKING_API_KEY: server.key,
    OPENVIKING_ACCOUNT: "default",
  });
  const { requests } = await scriptedModel(user, () => "done");
  const store = user.store("", "default");
  const folder = (await user.viking(["remember", "The first fact"])).uri.replace(/[^/]+$/, "");
  for (let index = 0; index < values.memories; index++) {
    const body = {
      uri: `${folder}general-${index}.md`,
      content: `${subject(index)} uses port ${index}`,
      mode: "create",
    };
    await store.request("POST", "content/write", {}, { ...body, wait: index % 50 === 49 });
  }
  await delay(3000);
  console.log(`OpenViking ${version}, ${values.memories} memories, best / median of ${ROUNDS}`);

  // The server's own time is that of the very request that recall sends, on a connection that is already open.
  const gate = await Gate.open(user, server.url);
  await user.viking(["recall", prompt(0)], 0, { env: { OPENVIKING_URL: gate.url } });
  const [search, ...more] = gate.take().filter(({ method }) => method === "POST");
  assert.deepEqual(more, []);
  const { "content-length": _, ...headers } = search.headers;
  const bare = (round) =>
    new Promise((done) =>
      request(server.url + search.path, { method: "POST", headers }, (reply) => reply.resume().on("end", done)).end(
        JSON.stringify({ ...search.body, query: prompt(round) }),
      ),
    );
  const own = await timed(bare);
  show("the server's own search", own);
  show("`recall`, as a whole process", await timed((round) => user.viking(["recall", prompt(round)])), own);
  const down = { OPENVIKING_URL: `http://127.0.0.1:${await freePort()}` };
  show("`recall`, server down", await timed((round) => user.viking(["recall", prompt(round)], 1, { env: down })));

  // With no file, nothing is recorded, so the server does nothing but search.
  const ours = [...extension(TOOL), "--no-session"];
  const alone = await inPi(user, ["--no-session"]);
  show("Pi alone", alone);
  show("Pi with recall", await inPi(user, ours), alone, own);
  assert.match(JSON.stringify(requests.at(-1)), /uses port 20/);
  show("Pi with recall, server down", await inPi(user, ours, down), alone);
  show("Pi with recall, while recording", await inPi(user, extension(TOOL)), alone, own);

  const long = user.session();
  for (let count = 0; count < 80; count++) long.say("user", "a line of a log\n".repeat(250));
  const asked = await serverChat(user, `Session ${long.id}`, () => new Promise(() => {}));
  gate.intercept = ({ path }) => (path.endsWith("batch-write") ? "hang" : undefined);
  const resumed = ["--session", long.path];
  const aloneLong = await inPi(user, resumed);
  show(
    "a long session whose sync hangs",
    await inPi(user, [...extension(TOOL), ...resumed], { OPENVIKING_URL: gate.url }),
    aloneLong,
    own,
  );
  if (version !== "0.4.15") {
    await user.sync(long.path);
    show(
      "a long session whose checkpoint's model hangs",
      await inPi(user, [...extension(TOOL), ...resumed]),
      aloneLong,
      own,
    );
    assert.equal(asked.length, 1);
  }
  if (values.original) {
    user.configure({ sessionScopedMemory: false, syncTurns: false });
    const original = ["-e", join(values.original, "index.ts"), "--no-session"];
    // It searches within `context`, where ours has finished and takeover begins.
    const later = { STOP_AT: "before_provider_request" };
    show("the original in Pi", await inPi(user, original, later), alone, own);
    show("the original in Pi, server down", await inPi(user, original, { ...later, ...down }), alone);
  }
}

for (const version of positionals.length ? positionals : VERSIONS) {
  const [box, user] = [new Sandbox(), new User()];
  await measure(version, box, user).finally(() => Promise.all([user.close(), box.close()]));
}
