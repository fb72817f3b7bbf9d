/** Recording's commands against kills, full disks and a faulty network. `EVERY_STEP=1` tries every combination. */
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { test } from "node:test";
import { eachFault, snapshot } from "../harness/faults.ts";
import { NETWORK_FAULTS } from "../harness/gate.ts";
import { sharedServer, VERSIONS } from "./servers.ts";
import { parseLines, TOOL, User } from "./viking.ts";

await Promise.all(VERSIONS.map(sharedServer));

/** A session with an archive and a text of its own, in a folder with an awkward name, under a new server user. */
function begin(user) {
  user.env.OPENVIKING_USER = randomUUID();
  user.configure({ archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } });
  const [session, text] = [user.session({}, "会话 folder"), randomUUID()];
  for (const content of [text, "x".repeat(3900), "y".repeat(4400)]) session.say("user", content);
  return { session, text, store: user.store(session.id, `${user.env.OPENVIKING_USER}--pi-${session.id}`) };
}

const rows = (user, file) => parseLines(user.read(file));

async function assertRecovers(user, { session, store }) {
  if (user.acks().some((ack) => ack.includes(session.leaf))) await user.assertStored(session.path, store);
  const { pending, archives } = await user.sync(session.path);
  assert.deepEqual([pending, archives.committed], [0, 1]);
  await user.assertStored(session.path, store);
  assert.deepEqual((await user.viking(["sync", "--behind"])).sessions, []);
}

/** Only the server has the text, so a purge that stops halfway must not lose track of the session. */
async function beginPurge(user) {
  const scene = begin(user);
  await user.sync(scene.session.path);
  rmSync(scene.session.path);
  return { ...scene, args: ["purge", "--text", scene.text, "--yes"] };
}

async function assertPurgeEnds(user, { args, store }, code) {
  if (code !== 0) assert.notEqual((await user.run(TOOL, args)).code, 2);
  assert.deepEqual(await store.list(store.root), []);
  assert.deepEqual((await user.viking(["restore", "--list"], 1)).sessions, []);
  assert.equal(readdirSync(user.path("~/.pi/openviking/purged")).filter((name) => name.endsWith(".json")).length, 1);
}

test("sync survives each fault of its machine", async (t) => {
  const user = await User.of(t);
  const reset = snapshot(user);
  let scene;
  const prepare = () => {
    reset();
    scene = begin(user);
    return { args: ["sync", scene.session.path] };
  };
  await eachFault(user, TOOL, prepare, () => assertRecovers(user, scene), { limit: 3 });
});

test("restore leaves the old file or the whole new one after each fault", async (t) => {
  const user = await User.of(t);
  const { session } = begin(user);
  await user.sync(session.path);
  const [args, old] = [["restore", session.id, "--force", "-o", "恢复 here.jsonl"], { old: true }];
  const prepare = () => user.write(args.at(-1), old) && { args };
  await eachFault(user, TOOL, prepare, ({ code }) => {
    const found = rows(user, args.at(-1));
    assert.deepEqual(found, code !== 0 && found.length === 1 ? [old] : rows(user, session.path));
  });
});

test("a purge that meets a fault of its machine is finished by the next", async (t) => {
  const user = await User.of(t);
  const reset = snapshot(user);
  let scene;
  const prepare = async () => {
    reset();
    scene = await beginPurge(user);
    return { args: scene.args };
  };
  await eachFault(user, TOOL, prepare, ({ code }) => assertPurgeEnds(user, scene, code), { limit: 2 });
});

test("credentials keeps the old file or writes the whole new one after each fault", async (t) => {
  const user = new User(t);
  const [file, old] = ["~/.pi/openviking/ovcli.conf", { url: "https://a.example", api_key: "a", theme: "dark" }];
  user.write(file, old);
  const reset = snapshot(user);
  const [args, saved] = [
    ["credentials", "--url", "https://b.example", "--key-stdin"],
    () => JSON.parse(user.read(file)),
  ];
  const wanted = { ...old, url: args[2], api_key: "b" };
  const prepare = () => reset() && { args, input: "b" };
  await eachFault(user, TOOL, prepare, async ({ code }) => {
    assert.deepEqual(saved(), code !== 0 && saved().api_key === "a" ? old : wanted);
    await user.viking(args, 0, { input: "b" });
    assert.deepEqual(saved(), wanted);
  });
});

/** How each command is set up, and what must hold of its result. A command that only reads keeps its scene. */
const COMMANDS = {
  "a first sync": {
    async prepare(user) {
      const scene = begin(user);
      return { ...scene, args: ["sync", scene.session.path] };
    },
    async check(user, scene, { code }) {
      if (code === 0) await user.viking(["verify", scene.session.path]);
      await assertRecovers(user, scene);
    },
  },
  "a turn": {
    async prepare(user) {
      const scene = begin(user);
      await user.sync(scene.session.path);
      scene.session.say("user", "one more");
      return { ...scene, args: ["sync", scene.session.path] };
    },
    check: (user, scene) => assertRecovers(user, scene),
  },
  verify: { read: (file) => ["verify", file], check: (_user, _scene, { code }) => assert.notEqual(code, 1) },
  status: {
    read: (file) => ["status", file],
    check: (_user, _scene, { code, json }) => code === 0 && assert.equal(json.session.pending, 0),
  },
  restore: {
    read: (file) => ["restore", file, "-o", "back.jsonl"],
    check(user, { session }, { code }) {
      if (code === 0) assert.deepEqual(rows(user, "back.jsonl"), rows(user, session.path));
      else assert.equal(existsSync(user.path("back.jsonl")), false);
      rmSync(user.path("back.jsonl"), { force: true });
    },
  },
  purge: { prepare: beginPurge, check: (user, scene, { code }) => assertPurgeEnds(user, scene, code) },
};

/** Requests are of one kind if they differ only in ids. */
const kindOf = ({ method, path, query, body }) => {
  const uri = query.get("uri") ?? body?.uri ?? body?.operations?.[0].uri ?? "";
  return `${method} ${path} ${/roster|recorded-events|session-notes|archives/.exec(uri) ?? ""} ${body?.skip_conflicts ?? ""}`;
};
/** A hang lasts until a deadline of up to ten minutes, so the usual run leaves it to the tests of the extension. */
const FAULTS = Object.keys(NETWORK_FAULTS).filter((name) => name !== "a hang");

for (const [offset, version] of VERSIONS.entries()) {
  for (const [name, { read, prepare, check }] of Object.entries(COMMANDS)) {
    test(`${name} on ${version} is right or says that it failed, whichever request goes wrong`, async (t) => {
      const stage = async () => {
        const user = await User.of(t, version);
        if (prepare) return [user, await prepare(user)];
        const scene = begin(user);
        await user.sync(scene.session.path);
        return [user, { ...scene, args: read(scene.session.path) }];
      };
      const attempt = async ([user, scene], kind?, fault?) => {
        let isDue = true;
        user.gate.take();
        user.gate.intercept = (request) => {
          if (!isDue || kindOf(request) !== kind) return;
          isDue = false;
          return NETWORK_FAULTS[fault];
        };
        const result = await user.json(TOOL, scene.args, { timeout: 700_000 });
        const kinds = [...new Set(user.gate.take().map(kindOf))];
        user.gate.intercept = undefined;
        try {
          assert.ok(kind ? [0, 1, 2].includes(result.code) : result.code === 0);
          await check(user, scene, result);
        } catch (cause) {
          throw new Error(`${fault} at ${kind}\n${result.stdout}${result.stderr}`, { cause });
        }
        return kinds;
      };
      const first = await stage();
      const kinds = await attempt(first);
      const hang = async (kind) => attempt(await stage(), kind, "a hang");
      const hangs = process.env.EVERY_STEP && Promise.all(kinds.map(hang));
      t.diagnostic(`${kinds.length} kinds of request`);
      for (const [index, kind] of kinds.entries()) {
        // Scenes are costly, so usually each version tries a different quarter of the kinds of a writing command.
        const usual = prepare && index % 4 !== 1 + 2 * offset ? [] : [FAULTS[(index + offset * 3) % FAULTS.length]];
        for (const fault of process.env.EVERY_STEP ? FAULTS : usual) {
          await attempt(prepare ? await stage() : first, kind, fault);
        }
      }
      await hangs;
    });
  }
}
