/** pi-openviking's recording: one more turn of a long session, and the jobs on a whole session. */
import assert from "node:assert/strict";
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Gate } from "../../harness/gate.ts";
import { scriptedModel } from "../../harness/model.ts";
import { extension } from "../../harness/pi.ts";
import { overview, serverChat } from "../../pi-openviking/memory.ts";
import { sha256, TOOL } from "../../pi-openviking/viking.ts";
import { program, repeat, shell, stopwatch } from "./clock.ts";
import { grow } from "./inputs.ts";
import { checkout } from "./options.ts";
import { Pi, tools } from "./pi.ts";
import { settled, userOf, viking } from "./server.ts";

const ONCE = { runs: 1 };

/** The figure of a job of the original, which times itself inside its process. */
async function theOriginal(user, job, session, input = "") {
  if (!checkout(TOOL)) return undefined;
  const script = join(import.meta.dirname, "original-recorder.ts");
  const args = ["--experimental-transform-types", script, checkout(TOOL), job, session.path, session.id];
  const { code, stdout, stderr } = await user.exec(process.execPath, args, { input, timeout: 0 });
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

/**
 * Records a long session without the minutes that sending it takes. Its events go straight onto the server's disk,
 * and a gate vouches for them while the archives are sealed.
 */
export async function plant(user, session) {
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
  await adopt(user, session);
}

/** Takes up a session that the server holds, as after the original had recorded it. */
async function adopt(user, session, endpoint = user.server.url) {
  const target = { account: "default", endpoint, user: user.store(session.id).user };
  const key = sha256(JSON.stringify(["pi-openviking/sync-ack", 1, target, session.id]));
  user.write(`~/.pi/openviking/sync-ack/${key}.json`, { acknowledgedLeaves: [session.leaf] });
  await user.viking(["sync", session.path], 0, { env: { OPENVIKING_URL: endpoint }, timeout: 0 });
}

export const turn = {
  title: "pi-openviking: a long session",
  unit: "entries",
  sizes: [100, 5000, 50_000],
  async run(table, size, lasting) {
    const [current, old] = [await userOf(lasting, "0.5.2"), await userOf(lasting, "0.4.15")];
    const session = grow(current.session(), size);
    await shell(table, current, TOOL)("events", [session.path], { runs: 5 });
    table.add("original", "projecting the events", await theOriginal(current, "projection", session));

    await plant(current, session);
    const [from, to] = [current, old].map((user) => user.store(session.id).diskPath(user.store(session.id).root));
    cpSync(from, to, { recursive: true });
    await adopt(old, session);
    await current.exec("sync", []);
    for (const user of [current, old]) {
      const before = () => grow(session, 4) && settled(user);
      await user.sync(session.path);
      await viking(table, user)("sync", [session.path], { before, note: `one more turn, ${user.server.version}` });
    }
    // It takes minutes on the largest session.
    if (size < 50_000) {
      const before = readFileSync(grow(session, 4).path);
      const more = readFileSync(grow(session, 4).path).subarray(before.length);
      writeFileSync(session.path, before);
      table.add("original", "one more turn, 0.4.15", await theOriginal(old, "sync", session, more));
    }
    await current.sync(session.path);
    await viking(table, current)("sync", [session.path], { note: "nothing new" });
    await viking(table, current)("status", [session.path]);
  },
};

/** The same bytes in batches of 128, made beforehand, into a folder that exists, with no check. */
async function bareWrites(user, session) {
  const [store, isNew] = [user.store(session.id), user.server.version === "0.5.2"];
  const operations = (await user.events(session.path)).map((line) => ({
    uri: store.eventUri(JSON.parse(line).eventId),
    content_base64: Buffer.from(line).toString("base64"),
    ...(isNew ? {} : { precondition: { kind: "create_if_absent" } }),
  }));
  await store.request("POST", "fs/mkdir", {}, { uri: store.events });
  return stopwatch(async () => {
    while (operations.length > 0) {
      const body = { root_uri: store.events, wait: false, operations: operations.splice(0, 128) };
      const reply = await store.request(
        "POST",
        "content/batch-write",
        {},
        isNew ? { ...body, defer_processing: true } : body,
      );
      assert.ok(reply.ok);
    }
  });
}

async function firstSync(table, user, size) {
  const { version } = user.server;
  let fresh = null;
  const before = async () => {
    fresh = grow(user.session(), size);
    await settled(user);
  };
  await viking(table, user)("sync", () => [fresh.path], { runs: 3, before, note: `the first, ${version}` });
  const synced = fresh;
  table.add("floor", `bare writes, ${version}`, await repeat(() => bareWrites(user, fresh), { runs: 3, before }));
  // It cannot write to 0.5.2, and takes minutes on the largest session.
  if (version === "0.4.15" && size <= 200) {
    await before();
    table.add("original", "the first sync, 0.4.15", await theOriginal(user, "sync", fresh));
  }
  return synced;
}

export const session = {
  title: "pi-openviking: a whole session",
  unit: "entries",
  sizes: [20, 200, 2000],
  async run(table, size, lasting) {
    const [user, old] = [await userOf(lasting, "0.5.2"), await userOf(lasting, "0.4.15")];
    await firstSync(table, old, size);
    await settled(old);
    // Budgets that give every size about three archives.
    const budget = Math.max(1000, size * 45);
    user.configure({ archive: { chunkTokenBudget: budget, rawTailTokenBudget: 1000 } });
    const { id, path } = await firstSync(table, user, size);
    const time = viking(table, user);
    await time("verify", [path], { runs: 3 });
    await time("restore", [id, "--force", "--output=restored.jsonl"], { runs: 3 });
    await time("archive list", [path], { runs: 3 });
    const [{ archiveId }] = (await user.viking(["archive", "list", "--quick", path])).archives;
    await time("archive expand", [path, archiveId], { runs: 3 });
    await serverChat(user, id, () => overview("The cache lives in the user's folder"));
    await time("checkpoint run", [path], ONCE);
    for (const name of ["checkpoint list", "checkpoint show", "checkpoint retry"])
      await time(name, [path], { runs: 5 });

    const load = [...extension(TOOL), "--session", path];
    const expand = Array(3).fill(["expand", "viking_archive_expand", { archive_id: archiveId }]);
    table.add("Pi", "`viking_archive_expand`", (await tools(user, load, expand)).expand);
    await scriptedModel(user, () => "done");
    const pi = await Pi.start(user, load);
    for (const line of ["/viking sync", "/viking", "/viking retry"]) {
      table.add("Pi", `\`${line}\``, await repeat(() => pi.command(line), { runs: 5 }));
    }
    await pi.close();
    const health = ["curl", "--silent", "--fail", `${user.server.url}/health`];
    table.add("floor", "`curl` asking for the server's health", await program(user, health));
    await time("purge", [id, "--yes"], ONCE);
  },
};
