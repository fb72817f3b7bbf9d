/**
 * Times recording against real servers, beside the original if a checkout with its packages is given:
 *
 *     PROFILE=release node tests/bench/pi-openviking.ts [--original DIR] [projection] [first] [turn] [check] [pi]
 */
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { cpSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { loadavg } from "node:os";
import { dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { Gate } from "../harness/gate.ts";
import { scriptedModel } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { binary, Sandbox } from "../harness/sandbox.ts";
import { startServer } from "../pi-openviking/servers.ts";
import { sha256, TOOL, User } from "../pi-openviking/viking.ts";

const { values, positionals } = parseArgs({ options: { original: { type: "string" } }, allowPositionals: true });
const all = new Sandbox();
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
const spread = (times) => ({ ms: median(times), fastest: Math.min(...times) });
const show = (label, { ms, fastest, requests, mb }) =>
  console.log(
    [
      label.padEnd(58),
      `${ms.toFixed(ms < 100 ? 1 : 0)} ms`.padStart(10),
      fastest && `fastest ${fastest.toFixed(0)} ms`,
      requests && `${requests} requests`,
      mb && `${mb.toFixed(0)} MB`,
      `load ${loadavg()[0].toFixed(1)}`,
    ]
      .filter(Boolean)
      .join("  "),
  );

const servers = {};

/** A user of a server that nothing else uses. */
async function userOf(version) {
  if (!servers[version]) {
    const box = new Sandbox();
    all.defer(() => box.close());
    servers[version] = await startServer(box, version);
  }
  const user = new User();
  all.defer(() => user.close());
  user.server = servers[version];
  Object.assign(user.env, {
    OPENVIKING_URL: user.server.url,
    OPENVIKING_API_KEY: user.server.key,
    OPENVIKING_ACCOUNT: "default",
  });
  return user;
}

let seed = 1;
const random = (limit) => {
  seed = (seed * 48271) % 2147483647;
  return seed % limit;
};
const WORDS = [
  "const",
  "error",
  "return",
  "缓存",
  "the",
  "file",
  '"quoted"',
  "src/main.rs:42",
  "\n",
  "\t",
  "测试",
  "value",
];
const prose = (words) => Array.from({ length: 1 + random(2 * words) }, () => WORDS[random(WORDS.length)]).join(" ");

/** Turns of four entries and eight events, of varied sizes around a kilobyte an entry. */
function grow(session, entries) {
  for (let count = 0; count < entries; count += 4) {
    const usage = () => ({
      input: random(90_000),
      output: random(900),
      cacheRead: 0,
      cost: { total: random(99_999) / 7e5 },
    });
    const reply = (...parts) =>
      session.say(
        "assistant",
        [{ type: "thinking", thinking: prose(40) }, { type: "text", text: prose(50) }, ...parts],
        {
          provider: "demo",
          model: "demo-1",
          usage: usage(),
        },
      );
    session.say("user", [{ type: "text", text: prose(30) }]);
    reply({ type: "toolCall", id: randomUUID(), name: "read", arguments: { path: "src/main.rs" } });
    session.say(
      "toolResult",
      [
        { type: "text", text: prose(200) },
        { type: "text", text: prose(50) },
      ],
      { toolName: "read" },
    );
    reply();
  }
  return session;
}

/** The whole process, from start to exit. With `memory`, its peak too, by GNU time. */
async function timed(user, args, { memory = false, env = {} } = {}) {
  const command = [...(memory ? ["/usr/bin/time", "-f", "%M"] : []), binary(TOOL), ...args];
  const began = performance.now();
  const { code, stderr } = await user.exec("sh", ["-c", 'exec "$@" >/dev/null', "sh", ...command], {
    env,
    timeout: 3_600_000,
  });
  assert.equal(code, 0, stderr);
  return { ms: performance.now() - began, mb: memory && Number(stderr) / 1024 };
}

async function repeat(runs, measure) {
  const times = [];
  for (let run = 0; run < runs; run++) times.push((await measure()).ms);
  return spread(times);
}

async function original(label, user, job, session) {
  if (!values.original) return;
  const script = join(import.meta.dirname, "pi-openviking-original.ts");
  const args = ["--experimental-transform-types", script, values.original, job, session.path, session.id, session.leaf];
  const { code, stdout, stderr } = await user.exec(process.execPath, args, { timeout: 3_600_000 });
  assert.equal(code, 0, stderr);
  const result = JSON.parse(stdout);
  if (label)
    show(`${label}: the original${result.archives?.lastFailure ? ", its archive round cut short" : ""}`, result);
  return result;
}

async function projection() {
  const user = new User();
  all.defer(() => user.close());
  const session = grow(user.session(), 50_000);
  const label = `Projecting 50,000 entries (${(statSync(session.path).size / 1e6).toFixed(0)} MB)`;
  const { mb } = await timed(user, ["events", session.path], { memory: true });
  show(label, { ...(await repeat(5, () => timed(user, ["events", session.path]))), mb });
  await original(label, user, "projection", session);
}

/** The floor: the same bytes in batches of 128, made beforehand, into a folder that exists, with no check. */
async function bareWrites(user, session) {
  const store = user.store(session.id);
  const isNew = user.server.version === "0.5.2";
  const operations = (await user.events(session.path)).map((line) => ({
    uri: store.eventUri(JSON.parse(line).eventId),
    content_base64: Buffer.from(line).toString("base64"),
    ...(isNew ? {} : { precondition: { kind: "create_if_absent" } }),
  }));
  await store.request("POST", "fs/mkdir", {}, { uri: store.events });
  const began = performance.now();
  while (operations.length > 0) {
    const body = { root_uri: store.events, wait: false, operations: operations.splice(0, 128) };
    assert.ok(
      (await store.request("POST", "content/batch-write", {}, isNew ? { ...body, defer_processing: true } : body)).ok,
    );
  }
  return { ms: performance.now() - began };
}

async function first() {
  for (const version of ["0.5.2", "0.4.15"]) {
    const user = await userOf(version);
    const label = `First sync of 200 entries, ${version}`;
    // 0.4.15 goes on summarising after a write, which would slow whatever is timed next.
    const settled = async (measure) => {
      await user.store("idle").request("POST", "system/wait", {}, { timeout: 280 });
      return measure(grow(user.session(), 200));
    };
    const [ours, bare] = [[], []];
    for (let run = 0; run < 3; run++) {
      ours.push((await settled((session) => timed(user, ["sync", session.path]))).ms);
      bare.push((await settled((session) => bareWrites(user, session))).ms);
    }
    show(label, spread(ours));
    show(`${label}: bare writes`, spread(bare));
    if (version === "0.4.15" && values.original) {
      await settled(async (session) => {
        await original(label, user, "sync", session);
        assert.equal((await user.sync(session.path)).sent, 0, "what the original stored is not sent again");
        user.configure({ archive: { chunkTokenBudget: 8000, rawTailTokenBudget: 1000 } });
        const { committed } = (await user.sync(session.path)).archives;
        const { archives } = await original("", user, "sync", session);
        assert.deepEqual([archives.committed, archives.lastFailure], [committed, null], "it accepts our archives");
        await user.viking(["verify", session.path]);
        console.log(`Each carries on from the other, and they agree on ${committed} archives.`);
      });
    }
  }
}

/**
 * Records a long session without the minutes that sending it takes. Its events go straight onto the server's disk,
 * and a gate vouches for them while the archives are sealed.
 */
async function plant(user, session) {
  const store = user.store(session.id);
  for (const line of await user.events(session.path)) {
    const path = store.diskPath(store.eventUri(JSON.parse(line).eventId));
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, line);
  }
  const gate = await Gate.open(user, user.server.url);
  gate.intercept = ({ body }) =>
    gate.take() &&
    body?.skip_conflicts && { status: 200, body: { result: { unchanged: body.operations.map(({ uri }) => uri) } } };
  await adopt(user, session, gate.url);
}

/** Takes up a session that the server holds, as after the original had recorded it. */
async function adopt(user, session, endpoint = user.server.url) {
  const target = { account: "default", endpoint, user: user.store(session.id).user };
  const key = sha256(JSON.stringify(["pi-openviking/sync-ack", 1, target, session.id]));
  user.write(`~/.pi/openviking/sync-ack/${key}.json`, { acknowledgedLeaves: [session.leaf] });
  return timed(user, ["sync", session.path], { env: { OPENVIKING_URL: endpoint } });
}

async function oneMoreTurn(label, user, session) {
  const turn = (options?) => timed(user, ["sync", grow(session, 4).path], options);
  const idle = () => user.store("idle").request("POST", "system/wait", {}, { timeout: 280 });
  const times = await repeat(15, () => idle().then(() => turn()));
  const [{ mb }, counts] = [await turn({ memory: true }), []];
  for (let run = 0; run < 3; run++) {
    const log = user.path(`${randomUUID()}.jsonl`);
    await idle().then(() => turn({ env: { OV_OBSERVE: log } }));
    counts.push(user.read(log).match(/"phase":"begin"/g).length);
  }
  show(label, { ...times, requests: median(counts), mb });
}

async function turn() {
  const [current, old] = [await userOf("0.5.2"), await userOf("0.4.15")];
  const session = current.session();
  for (const [entries, more] of [
    ["10,000", 10_000],
    ["50,000", 40_000],
  ]) {
    await plant(current, grow(session, more));
    await adopt(current, session);
    await oneMoreTurn(`One more turn at ${entries} entries, 0.5.2`, current, session);
    if (more !== 10_000) continue;
    const [from, to] = [current, old].map((user) => user.store(session.id).diskPath(user.store(session.id).root));
    cpSync(from, to, { recursive: true });
    await adopt(old, session);
    await oneMoreTurn(`One more turn at ${entries} entries, 0.4.15`, old, session);
    await original(`One more turn at ${entries} entries, 0.4.15`, old, "sync", grow(session, 4));
  }
}

async function check() {
  const user = await userOf("0.5.2");
  const session = grow(user.session(), 1000);
  await user.sync(session.path);
  show("verify of 1,000 entries, 0.5.2", await timed(user, ["verify", session.path], { memory: true }));
  const restore = ["restore", session.id, "--output", "restored.jsonl"];
  show("restore of 1,000 entries, 0.5.2", await timed(user, restore, { memory: true }));
}

async function pi() {
  const user = await userOf("0.5.2");
  const gate = await Gate.open(user, user.server.url);
  user.env.OPENVIKING_URL = gate.url;
  await scriptedModel(user, () => "done");
  const states = {
    "without the extension": () => [],
    "server up": () => extension(TOOL),
    "server hung": () => {
      gate.intercept = () => "hang";
      return extension(TOOL);
    },
    "server down": () => {
      gate.down();
      return extension(TOOL);
    },
  };
  for (const [state, prepare] of Object.entries(states)) {
    const args = [...prepare(), "hello"];
    const run = async () => {
      const began = performance.now();
      await runPi(user, args);
      return { ms: performance.now() - began };
    };
    await run();
    show(`Pi from start to exit, one prompt, ${state}`, await repeat(7, run));
  }
}

const parts = { projection, first, turn, check, pi };
try {
  for (const name of positionals.length > 0 ? positionals : Object.keys(parts)) await parts[name]();
} finally {
  await all.close();
}
