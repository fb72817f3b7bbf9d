/** Two homes that share their memories through a real server. */
import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { runSync } from "../harness/deadline.ts";
import { detachedDone } from "../harness/detached.ts";
import { eachFault } from "../harness/faults.ts";
import { NETWORK_FAULTS } from "../harness/gate.ts";
import { RpcPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import {
  current,
  endpointOf,
  filesWith,
  learnQueue,
  MEMORY_FOLDER,
  memories,
  modelFor,
  POSTGRES,
  pastSession,
  REDIS,
  said,
  session,
  VIKING,
} from "./homes.ts";
import { rememberer, unique } from "./memory.ts";
import { VERSIONS } from "./servers.ts";
import { TOOL } from "./viking.ts";

/** One user's two machines, each with a checkout of the same repository and its own way to the server. */
async function twoHomes(t, version?) {
  const homes = [await rememberer(t, version), await rememberer(t, version)];
  for (const user of homes) {
    user.actAs(homes[0].name);
    for (const args of [["init"], ["remote", "add", "origin", "git@example.com:acme/app.git"]]) {
      runSync("git", args, { cwd: user.project, env: user.env, stdio: "pipe" });
    }
    user.model = await modelFor(user, { learn: learnQueue });
    user.set = (settings) => user.configure({ ...user.settings, chatModel: endpointOf(user.model), ...settings });
    user.set({});
  }
  return homes;
}

/** Runs a command, and waits for the copying that it leaves behind. */
async function run(user, ...args) {
  const result = await user.viking(args);
  await detachedDone(user);
  return result;
}

async function sync(...homes) {
  for (const user of homes) await run(user, "memory", "sync");
}

const everything = async (user) => (await memories(user, "--all")).map(({ file, ...shared }) => shared);
const serverFolder = (user) => user.store("", user.name).diskPath(user.memoryRoot);

function editByHand(user, from, to) {
  const file = filesWith(user.path(MEMORY_FOLDER), from).find((path) => path.endsWith(".md"));
  writeFileSync(file, readFileSync(file, "utf8").replace(from, to));
}

test("a decision that one home reverses during an outage reaches the other's next session", async (t) => {
  const [laptop, desktop] = await twoHomes(t);
  for (const user of [laptop, desktop]) user.set({ chatModel: "session" });
  await session(laptop, REDIS.prompt);
  await session(desktop, "rename the helper");
  assert.ok(said(desktop.model.turns[0]).includes(REDIS.text));
  assert.ok(desktop.model.turns[0].tools.some((tool) => tool.function.name === "viking_browse"));

  desktop.gate.down();
  await session(desktop, POSTGRES.prompt);
  assert.deepEqual(await current(desktop), [POSTGRES.text]);
  assert.match((await desktop.viking(["status"], 1)).text, /not on the server yet/);
  await desktop.gate.up();
  const pi = new RpcPi(desktop, VIKING);
  await until(async () => !(await desktop.json(TOOL, ["status"])).json.memory.replicaBehind);
  await pi.close();

  await session(laptop, "Add a background job that sends the weekly email to the queue.");
  const given = said(laptop.model.turns.at(-1));
  assert.ok(given.includes(POSTGRES.text), given);
  assert.doesNotMatch(given, /Redis/);
  assert.deepEqual(await everything(laptop), await everything(desktop));
});

for (const version of VERSIONS) {
  test(`${version}: edits, retiring and forgetting converge, and losing either side deletes nothing`, async (t) => {
    const [laptop, desktop] = await twoHomes(t, version);
    const texts = [
      "Staging runs on tern.",
      "Releases are cut on Tuesdays.",
      "发票保存十年。",
      "The door code is 4471.",
    ];
    laptop.write("notes.md", texts.map((text) => `- ${text}\n`).join(""));
    await run(laptop, "memory", "import", "notes.md");
    const found = await memories(desktop);
    const [, releases, invoices, door] = texts.map((text) => found.find((it) => it.text === text).id);

    await detachedDone(desktop);
    for (const user of [laptop, desktop]) user.gate.down();
    editByHand(laptop, "tern", "gull");
    await run(laptop, "memory", "edit", releases, "Releases are cut on Mondays.");
    await run(laptop, "memory", "retire", invoices);
    await run(desktop, "memory", "edit", releases, "Releases are cut on Fridays.");
    await run(desktop, "forget", door);
    for (const user of [laptop, desktop]) await user.gate.up();
    await Promise.all([sync(laptop), sync(desktop)]);
    await sync(laptop, desktop, laptop);
    const kept = ["Releases are cut on Fridays.", "Releases are cut on Mondays.", "Staging runs on gull."];
    const merged = await everything(laptop);
    assert.deepEqual([await current(laptop), await everything(desktop), merged.length], [kept, merged, 4]);
    for (const folder of [laptop.path(MEMORY_FOLDER), serverFolder(laptop)]) {
      assert.deepEqual(filesWith(folder, "door code"), []);
    }

    const store = laptop.store("", laptop.name);
    for (const folder of ["resources/.pi-openviking", "memories/projects"]) {
      const reply = await store.request("DELETE", "fs", { uri: `${laptop.memoryRoot}/${folder}`, recursive: true });
      assert.ok(reply.ok, await reply.text());
    }
    await sync(laptop);
    await detachedDone(desktop);
    rmSync(desktop.path(MEMORY_FOLDER), { recursive: true });
    await sync(desktop, laptop);
    assert.deepEqual([await everything(laptop), await everything(desktop)], [merged, merged]);
  });
}

test("a purge of a session or a text reaches the other home, whatever it edited meanwhile", async (t) => {
  const [laptop, desktop] = await twoHomes(t);
  const [file, secret] = [pastSession(laptop, [REDIS.prompt]), unique("vault")];
  await run(laptop, "learn", file.path);
  await run(laptop, "remember", `The vault is named ${secret}.`);
  await run(laptop, "remember", "Staging runs on tern.");
  assert.equal((await current(desktop)).length, 3);
  await detachedDone(desktop);
  editByHand(desktop, "vault is named", "safe is called");
  await run(laptop, "purge", "--yes", file.id);
  await run(laptop, "purge", "--yes", "--text", secret);
  await sync(desktop, laptop);
  for (const user of [laptop, desktop]) assert.deepEqual(await current(user, "--all"), ["Staging runs on tern."]);
  for (const folder of [laptop.path("~/.pi/openviking"), desktop.home, serverFolder(laptop)]) {
    assert.deepEqual([filesWith(folder, secret), filesWith(folder, "Redis")], [[], []]);
  }
});

test("`syncTurns`, `bypassPatterns`, `enabled` and --no-session keep back what they promise", async (t) => {
  const [laptop, desktop] = await twoHomes(t);
  await session(laptop, "--no-session", REDIS.prompt);
  for (const settings of [{ syncTurns: false }, { bypassPatterns: [laptop.project] }, { enabled: false }]) {
    laptop.set(settings);
    await session(laptop, REDIS.prompt);
    assert.equal((await laptop.viking(["learn"], 2)).error.kind, "excluded");
    const isOff = !("syncTurns" in settings);
    await laptop.viking(["remember", "Staging runs on tern."], isOff ? 2 : 0);
    if (isOff) assert.doesNotMatch(JSON.stringify(laptop.model.turns.at(-1)), /viking_|runs on tern/);
  }
  assert.deepEqual([laptop.model.lessons, filesWith(serverFolder(laptop), "Redis")], [[], []]);

  // What was stored during an outage stays here if a setting bars it before the server is back.
  laptop.set({});
  laptop.gate.down();
  await run(laptop, "learn", pastSession(laptop, [REDIS.prompt]).path);
  await laptop.gate.up();
  for (const settings of [{ syncTurns: false }, { bypassPatterns: [laptop.project] }]) {
    laptop.set(settings);
    await run(laptop, "-C", laptop.home, "memory", "sync");
    assert.deepEqual(filesWith(serverFolder(laptop), "Redis"), []);
  }
  laptop.set({});
  await sync(laptop, desktop);
  assert.deepEqual(await current(desktop), ["Staging runs on tern.", REDIS.text]);
  assert.notDeepEqual(filesWith(serverFolder(laptop), "Redis"), []);

  // Retiring tells the server nothing of a session, so it is not held back.
  desktop.set({ syncTurns: false });
  await run(desktop, "memory", "retire", (await memories(desktop)).find(({ text }) => text === REDIS.text).id);
  await sync(laptop);
  assert.deepEqual(await current(laptop), ["Staging runs on tern."]);
});

test("under `sessionScopedMemory`, only its own session has a memory, on either machine", async (t) => {
  const [laptop, desktop] = await twoHomes(t);
  for (const user of [laptop, desktop]) user.set({ sessionScopedMemory: true });
  await session(laptop, REDIS.prompt);
  const { id } = JSON.parse(readFileSync(laptop.piSessions()[0], "utf8").split("\n")[0]);
  await session(laptop, "Which queue do the background jobs use?");
  assert.doesNotMatch(said(laptop.model.turns[1]) + said(laptop.model.lessons[1]), /Redis/);
  assert.deepEqual(await current(desktop, "--session", id), [REDIS.text]);
  assert.deepEqual(await current(desktop, "--session", unique()), []);
  desktop.set({});
  await sync(desktop);
  assert.deepEqual(await current(desktop), []);
});

test("memory sync survives a fault at each step, and neither home loses an edit", async (t) => {
  const [laptop, desktop] = await twoHomes(t);
  const { id } = await run(laptop, "remember", "Staging runs on host0.");
  await run(laptop, "remember", "Releases are cut on day0.");
  await sync(desktop);
  let round = 0;
  const prepare = async () => {
    await detachedDone(laptop);
    await run(desktop, "memory", "edit", id, `Staging runs on host${++round}.`);
    editByHand(laptop, `day${round - 1}.`, `day${round}.`);
    return { args: ["memory", "sync"] };
  };
  const converges = async () => {
    await sync(laptop, desktop);
    for (const user of [laptop, desktop]) {
      assert.deepEqual(await current(user, "--all"), [
        `Releases are cut on day${round}.`,
        `Staging runs on host${round}.`,
      ]);
    }
  };
  await eachFault(laptop, TOOL, prepare, converges, { limit: 4 });

  for (const [route, fault] of [
    ["/download", "a reply that is not JSON"],
    ["/batch-write", "a lost answer"],
    ["/fs", "a 500"],
  ]) {
    const { args } = await prepare();
    laptop.gate.intercept = ({ path }) => (path.endsWith(route) ? NETWORK_FAULTS[fault] : undefined);
    await laptop.viking(args, 2);
    laptop.gate.intercept = undefined;
    await converges();
  }
});

test("a purge that is interrupted at any step is finished by the next, on the server too", async (t) => {
  const [user] = await twoHomes(t);
  await run(user, "remember", "Staging runs on tern.");
  let secret = "";
  const args = () => ["purge", "--yes", "--text", secret];
  const prepare = async () => {
    secret = unique("vault");
    await run(user, "remember", `The vault is named ${secret}.`);
    return { args: args() };
  };
  const finishes = async () => {
    await user.run(TOOL, args());
    for (const folder of [user.home, serverFolder(user)]) assert.deepEqual(filesWith(folder, secret), []);
    assert.deepEqual(await current(user, "--all"), ["Staging runs on tern."]);
  };
  await eachFault(user, TOOL, prepare, finishes, { limit: 3 });
});
