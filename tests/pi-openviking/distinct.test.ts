/** Memories that are alike, and projects that lie side by side, are kept apart. */
import assert from "node:assert/strict";
import { mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { describe, test } from "node:test";
import { inTurn, scriptedModel } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { adding, learningModel, localMemories, projectMemories, recall, rememberer, unique } from "./memory.ts";
import { checkOut, installHome } from "./released.ts";
import { TOOL } from "./viking.ts";

const PAIRS = [
  ["Install with npm instead of pnpm", "Install with pnpm instead of npm"],
  ["Workers can write to the cache", "Workers cannot write to the cache"],
  ["The read timeout is 1.5 seconds", "The read timeout is 5.1 seconds"],
  ["The default retry limit is -1", "The default retry limit is 1"],
  ["The parser module is written in C", "The parser module is written in C++"],
  ["Alert when free space < 10%", "Alert when free space > 10%"],
  ["发布时先测试再部署", "发布时先部署再测试"],
  ["使用本地磁盘缓存", "不使用本地磁盘缓存"],
];
const [FIRSTS, SECONDS] = [0, 1].map((side) => PAIRS.map((pair) => pair[side]));
const sorted = (...lists) => lists.flat().sort();
const memoriesIn = (block) =>
  [...(block ?? "").matchAll(/^- \[[\d-]+\] (.*) \(viking:\/\/.*\)$/gm)].map((line) => line[1]);

/** Has a model draw `facts` from a new session. */
async function learn(user, facts) {
  const session = user.session();
  session.say("user", "Carry on as before.");
  await learningModel(user, () => adding(...facts.map((text) => ({ text, quote: "Carry on as before" }))));
  await user.viking(["learn", session.path]);
}

describe("texts that differ in order, negation, a number or a sign", { concurrency: true }, () => {
  test("are both learned and recalled, and forgetting one leaves the other", async (t) => {
    const user = await rememberer(t);
    await learn(user, PAIRS.flat());
    assert.deepEqual(await projectMemories(user), sorted(FIRSTS, SECONDS));
    for (const [first, second] of PAIRS) {
      const recalled = async () => memoriesIn(await recall(user, first)).filter((it) => [first, second].includes(it));
      assert.deepEqual(sorted(await recalled()), sorted(first, second));
      const { uri } = (await user.viking(["search", first])).results.find(({ text }) => text === first);
      const { forgotten, candidates } = await user.viking(["forget", uri]);
      assert.deepEqual([forgotten, candidates, await recalled()], [[uri], [], [second]]);
    }
    assert.deepEqual(await projectMemories(user), sorted(SECONDS));
  });

  test("are not deleted by each other's query, nor barred when the other was forgotten", async (t) => {
    const user = await rememberer(t);
    for (const [first, second] of PAIRS) {
      const { uri } = await user.viking(["remember", first]);
      assert.equal((await user.viking(["forget", "--query", second], 1)).candidates[0].uri, uri);
      const other = await user.viking(["remember", second]);
      assert.deepEqual((await user.viking(["forget", "--query", ` ${first}.\r\n`])).forgotten, [uri]);
      assert.equal((await user.viking(["read", other.uri])).text, second);
    }
    assert.deepEqual(await projectMemories(user), sorted(SECONDS));
    // Without the files, only the list of what was forgotten decides which may be learned.
    rmSync(user.path("~/.pi/openviking/memory"), { recursive: true });
    user.actAs(unique("u"));
    await learn(user, PAIRS.flat());
    assert.deepEqual(await localMemories(user), sorted(SECONDS));
  });

  test("are kept apart even by one letter or its case, if the user stored them", async (t) => {
    const user = await rememberer(t);
    for (const pair of [
      ["The table is named order", "The table is named orders"],
      ["Run git branch -d for cleanup", "Run git branch -D for cleanup"],
    ]) {
      await user.viking(["remember", pair[0]]);
      await user.viking(["forget", "--query", pair[1]], 1);
      const { uri } = await user.viking(["remember", pair[1]]);
      assert.deepEqual(sorted(memoriesIn(await recall(user, pair[0])).filter((it) => pair.includes(it))), sorted(pair));
      assert.deepEqual((await user.viking(["forget", "--query", `${pair[1]}.`])).forgotten, [uri]);
    }
  });

  test("are both kept as decisions, and a model still finds the session that said the other", async (t) => {
    const user = await rememberer(t);
    const decisions = PAIRS[0].map((text) => `We decided to ${text.toLowerCase()}.`);
    const session = user.session();
    for (const decision of decisions) session.say("user", decision);
    await learningModel(user, () => adding(...decisions));
    await user.viking(["learn", session.path]);
    assert.deepEqual(await projectMemories(user), decisions);
    await user.viking(["forget", "--query", decisions[0]]);
    const { results } = await user.viking(["search", "--local", "pnpm", "--session=a-model"]);
    assert.deepEqual([await projectMemories(user), results.map(({ text }) => text)], [[decisions[1]], [decisions[1]]]);
  });

  test("are told apart by a model's tool", async (t) => {
    const user = await rememberer(t);
    const [first, second] = PAIRS[0];
    const call = (name, args) => ({ calls: [{ name, args }] });
    const [remember, forget] = [
      (content) => call("viking_remember", { content }),
      call("viking_forget", { query: second }),
    ];
    await scriptedModel(user, inTurn(remember(first), forget, remember(second), forget));
    const { tools } = await runPi(user, [...extension(TOOL), "go"]);
    assert.match(tools[1].text, /^Nothing was forgotten/);
    assert.deepEqual(await localMemories(user), [first]);
  });
});

test("forget keeps a learned copy and a longer memory, names them, and recalls only the longer", async (t) => {
  const user = await rememberer(t);
  const fact = "The job queue runs on Redis streams";
  const others = [`${fact} in production`, `We decided that ${fact.toLowerCase()}`];
  for (const text of others) await learn(user, [text]);
  const { uri } = await user.viking(["remember", fact]);
  const { forgotten, candidates } = await user.viking(["forget", "--query", fact]);
  assert.deepEqual([forgotten, sorted(candidates.map(({ text }) => text))], [[uri], others]);
  assert.deepEqual([await projectMemories(user), memoriesIn(await recall(user, fact))], [others, [others[0]]]);
});

describe("a repository at home or above it", { concurrency: true }, () => {
  const git = (user, ...args) =>
    user.exec("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args]);
  const LAYOUTS = {
    "in the home folder": (user) => checkOut(user, user.home),
    "above the home folder": (user) => checkOut(user, user.root),
    "whose .git is a file": (user) => git(user, "init", "--separate-git-dir", `${user.root}/dotfiles`, user.home),
    "whose worktree is the home folder": async (user) => {
      await git(user, "init");
      await git(user, "commit", "--allow-empty", "-m", "first");
      await git(user, "worktree", "add", `${user.root}/tree`);
      renameSync(`${user.root}/tree/.git`, user.path("~/.git"));
    },
    "in a home that is reached through a link": async (user) => {
      await checkOut(user, user.home);
      user.env.HOME = `${user.root}/link`;
      symlinkSync(user.home, user.env.HOME);
    },
  };
  for (const [layout, create] of Object.entries(LAYOUTS)) {
    test(`${layout} joins no folders below it`, async (t) => {
      const user = await rememberer(t);
      await create(user);
      const [first, second, inner] = ["first", "second", "app/src"].map((name) => user.path(`~/clients/${name}`));
      for (const folder of [first, second, inner]) mkdirSync(folder, { recursive: true });
      await git(user, "init", `${inner}/..`);
      user.session({ cwd: first }).say("user", "the porcelain kiln cracked");
      user.session({ cwd: `${user.env.HOME}/clients/gone` }).say("user", "the porcelain kiln was mended");
      await user.viking(["-C", first, "remember", "The porcelain kiln is rented"]);
      const found = async (folder) =>
        (await user.json(TOOL, ["-C", folder, "search", "porcelain kiln"])).json.results.length;
      assert.deepEqual([await found(first), await found(second), await found(user.home)], [2, 0, 0]);
      const { memory } = (await user.json(TOOL, ["-C", inner, "status"])).json;
      assert.equal(memory.repository, user.path("~/clients/app"));
    });
  }

  test("keeps the memories made while it was their project, and an export brings them to their folder", async (t) => {
    const user = await rememberer(t);
    await checkOut(user, user.home);
    const client = user.path("~/client");
    mkdirSync(client);
    const [fact, file] = ["The porcelain kiln is rented", user.path("export.json")];
    await user.viking(["-C", user.home, "remember", fact]);
    const found = async (folder) => memoriesIn(await recall(user, fact, "-C", folder)).includes(fact);
    assert.deepEqual([await found(user.home), await found(client)], [true, false]);
    await user.viking(["-C", user.home, "memory", "export", file]);
    await user.viking(["-C", client, "memory", "import", file]);
    assert.equal(await found(client), true);
  });

  test("keeps no session that c43157c noted for it, and what was forgotten below it stays forgotten", async (t) => {
    const user = await rememberer(t);
    await checkOut(user, user.home);
    installHome(user, user.home);
    const client = user.path("~/client");
    mkdirSync(client);
    await user.viking(["-C", user.home, "search", "--local", "porcelain kiln"], 1);
    await user.viking(["-C", user.home, "search", "--local", "porcelain kiln", "--all-projects"]);

    const [ours, theirs] = [client, user.home].map((cwd) => user.session({ cwd }));
    ours.say("user", "Invoices are numbered per calendar year");
    await user.viking(["-C", client, "search", "--local", "invoices"]);
    await user.viking(["-C", client, "search", "--local", "invoices", "--session=a-model"], 1);
    const [, entry] = [ours, theirs].map((session) => session.say("user", "The glaze dries overnight"));
    await user.viking(["-C", user.home, "forget", `viking://past/${theirs.id}/${entry}`]);
    await user.viking(["-C", client, "search", "--local", "glaze", "--session=a-model"]);
  });
});
