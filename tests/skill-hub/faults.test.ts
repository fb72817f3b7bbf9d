/** Each writing command when it is killed, out of space, read-only or run twice: nothing is lost, and the next run recovers. */
import assert from "node:assert/strict";
import { appendFileSync, readdirSync, rmSync } from "node:fs";
import { test } from "node:test";
import { isDeepStrictEqual } from "node:util";
import { eachFault, snapshot } from "../harness/faults.ts";
import { moveAndLink } from "../harness/links.ts";
import { fixture, LIBRARY, MANIFEST, skillText, User } from "./hub.ts";
import { endpoint, zip } from "./remotes.ts";

const LINES = "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight";
const SEVERAL = ["--agent", "pi,claude-code,qwen-code"];
const STATE = "~/.pi/agent/skill-hub";

function potter(t) {
  const user = new User(t);
  user.version = (version) => {
    for (const name of ["kiln", "glaze"]) user.skill(name, `Makes pots, in version ${version}.`, { body: LINES });
  };
  user.version(1);
  return user;
}

/** Runs `args` through every fault from the scene as it is now. */
function withFaults(user, args, check, limit = 8) {
  const restore = snapshot(user);
  const prepare = () => {
    restore();
    return { args };
  };
  return eachFault(user, "skill-hub", prepare, check, { limit });
}

/** A change to the project is all there or not at all, all there if it said so, and can be made again. */
async function allOrNothing(user, args, limit?) {
  const seen = async () => {
    const { skills } = await user.ok("list");
    const { ".skill-hub.json": _, ...files } = user.files();
    const links = ["kiln", "glaze"].flatMap((name) =>
      [".claude", ".qwen"].map((dir) => user.link(`${dir}/skills/${name}`)),
    );
    return [files, links, skills.map(({ name, state }) => [name, state])];
  };
  const [before, restore] = [await seen(), snapshot(user)];
  await user.ok(...args);
  const after = await seen();
  assert.notDeepEqual(after, before);
  restore();
  const check = async ({ results }) => {
    if (results.every(({ code }) => code !== 0) && isDeepStrictEqual(await seen(), before)) await user.ok(...args);
    assert.deepEqual(await seen(), after);
    assert.ok(!user.has(".pi/skills/.skill-hub.work/stage"));
  };
  await withFaults(user, args, check, limit);
}

test("pull", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln");
  user.version(2);
  await allOrNothing(user, ["pull", "kiln", "glaze"], 24);
});

test("remove", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", "glaze");
  await allOrNothing(user, ["remove", "kiln", "glaze"]);
});

test("update, with edits to merge", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", "glaze");
  appendFileSync(user.path(".pi/skills/kiln/SKILL.md"), "mine\n");
  user.version(2);
  await allOrNothing(user, ["update"], 16);
});

test("update, with files that come, go and become folders, and a linked manifest", async (t) => {
  const user = potter(t);
  for (const path of ["gone/a", "turns"]) user.write(`${LIBRARY}/kiln/${path}`, "old");
  await user.ok("pull", "kiln", "glaze");
  user.write(".pi/skills/kiln/gone/node_modules/x.js", "mine");
  moveAndLink(user, MANIFEST, 0o644, "config");
  for (const path of ["gone", "turns"]) rmSync(user.path(`${LIBRARY}/kiln/${path}`), { recursive: true });
  for (const path of ["new/deep/b", "turns/c"]) user.write(`${LIBRARY}/kiln/${path}`, "new");
  user.version(2);
  await allOrNothing(user, ["update"], 24);
});

test("install, which adds, replaces and removes", async (t) => {
  const user = potter(t);
  user.skill("loom", "Weaves cloth.");
  user.version(2);
  await user.ok("pull", "kiln", "glaze");
  const theirs = user.read(MANIFEST);
  rmSync(user.path(".pi"), { recursive: true });
  user.version(1);
  await user.ok("pull", "kiln", "loom");
  user.version(2);
  user.write(MANIFEST, theirs);
  await allOrNothing(user, ["install"]);
});

test("setup", async (t) => {
  await allOrNothing(potter(t), ["setup", "pots", "--all"]);
});

test("a first search, and one after an edit, answer rightly even when they can store nothing", async (t) => {
  const user = potter(t);
  for (const version of ["otter", "heron"]) {
    user.version(version);
    const check = async ({ signal, results }) => {
      if (!signal) for (const { stdout } of results) assert.match(stdout, new RegExp(`kiln.*\n.*${version}`));
      assert.deepEqual((await user.found(version)).sort(), ["glaze", "kiln"]);
      await user.ok("stats");
    };
    await withFaults(user, ["search", version], check, 6);
  }
});

test("reindex, with embeddings", async (t) => {
  const user = potter(t);
  await user.found("pots");
  await endpoint(user);
  await withFaults(user, ["reindex"], async () => {
    const { json, stderr } = await user.hub("search", "pots");
    assert.deepEqual([json.results.length, stderr, (await user.ok("status")).embeddings.cached], [2, "", 2]);
  });
});

test("library add, update and remove", async (t) => {
  const user = potter(t);
  const publish = (word) => {
    user.write("~/team/loom/SKILL.md", skillText("loom", `Weaves ${word}.`));
    user.commit("~/team");
  };
  const woven = async () => (await user.hub("search", "weaves")).json.results.map((hit) => hit.description).join();
  const change = (args, before, after, snapshots) =>
    withFaults(
      user,
      ["library", ...args],
      async ({ results }) => {
        const now = await woven();
        assert.ok(now === after || (now === before && results.every(({ code }) => code !== 0)), now);
        await user.ok("library", ...(now === after ? ["update"] : args));
        assert.deepEqual([await woven(), readdirSync(user.path(`${STATE}/libraries`)).length], [after, snapshots]);
      },
      5,
    );
  publish("cloth");
  await change(["add", `file://${user.path("~/team")}`], "", "Weaves cloth.", 1);
  publish("rugs");
  await change(["update"], "Weaves cloth.", "Weaves rugs.", 1);
  await change(["remove", "team"], "Weaves rugs.", "", 0);
  assert.ok(user.has(`${LIBRARY}/kiln/SKILL.md`));
});

test("install-extension", async (t) => {
  const user = new User(t);
  await withFaults(
    user,
    ["install-extension"],
    async () => {
      const has = (name) => user.has(`~/.pi/agent/extensions/skill-hub/${name}`);
      assert.ok(!has("index.ts") || ["binary.ts", "binary.json", "tools.ts", "tools.json"].every(has));
      await user.ok("install-extension");
    },
    4,
  );
});

test("what a killed install had fetched is cleared by a later one", async (t) => {
  const user = new User(t);
  user.write("~/team/loom/SKILL.md", skillText("loom", "Weaves cloth."));
  user.commit("~/team");
  await user.ok("library", "add", "~/team", "--ref", "main");
  await user.ok("pull", "loom");
  appendFileSync(user.path("~/team/loom/SKILL.md"), "More.");
  user.commit("~/team");
  await user.ok("library", "update");
  rmSync(user.path(".pi/skills/loom"), { recursive: true });
  user.write(`${STATE}/libraries/.fetch-killed/git/HEAD`, "");
  const leftovers = () => readdirSync(user.path(`${STATE}/libraries`)).filter((name) => name.startsWith("."));
  // While another fetch is running, nothing tells its folder from an abandoned one.
  await user.exec("flock", ["--shared", user.path(`${STATE}/fetch.lock`), user.env.SKILL_HUB_BIN, "install"]);
  assert.deepEqual([user.has(".pi/skills/loom"), leftovers()], [true, [".fetch-killed"]]);
  rmSync(user.path(".pi/skills/loom"), { recursive: true });
  await user.ok("install");
  assert.deepEqual(leftovers(), []);
});

test("add, for several agents", async (t) => {
  const user = new User(t);
  const source = user.write(
    "~/two.zip",
    zip(["kiln/SKILL.md", skillText("kiln", "Fires.")], ["glaze/SKILL.md", skillText("glaze", "Coats.")]),
  );
  await allOrNothing(user, ["add", source, "--all", ...SEVERAL], 24);
});

test("remove, for several agents", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", "glaze", ...SEVERAL);
  await allOrNothing(user, ["remove", "kiln", "glaze"], 12);
});

test("remove, for the agent whose folder has the copy", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", ...SEVERAL);
  appendFileSync(user.path(".pi/skills/kiln/SKILL.md"), "mine\n");
  const [args, text] = [["remove", "kiln", "--agent", "pi"], user.read(".pi/skills/kiln/SKILL.md")];
  const check = async () => {
    await user.hub(...args);
    await user.hub("install");
    assert.deepEqual(
      [".claude", ".qwen"].map((dir) => user.read(`${dir}/skills/kiln/SKILL.md`)),
      [text, text],
    );
    assert.ok(!user.has(".pi/skills/kiln"));
  };
  await withFaults(user, args, check, 16);
});

test("install, from a lock of `skills` and a manifest with conflict marks", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln");
  user.write(
    MANIFEST,
    user.read(MANIFEST).replace('"version": 1,', '\n<<<<<<< a\n"version": 1,\n=======\n"version": 1,\n>>>>>>> b'),
  );
  user.write("skills-src/house/SKILL.md", skillText("house", "Builds."));
  user.write("skills-lock.json", fixture("house-lock.json"));
  const check = async () => {
    await user.ok("install");
    assert.deepEqual(await user.names("install", "--check"), ["kiln", "house"]);
  };
  await withFaults(user, ["install"], check, 12);
});

test("shelve and its undo", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", ...SEVERAL);
  user.write("~/.claude/skills/mine/SKILL.md", skillText("mine", "The only copy."));
  const seen = () => [user.files(), user.files("~/.claude/skills"), user.link(".claude/skills/kiln")];
  const [before, names] = [seen(), ["kiln", "mine"]];
  const undo = async () => {
    await user.ok("shelve", "--undo", "--all");
    const left = Object.keys(user.files(`${STATE}/shelf`)).filter((path) => !path.endsWith(".tmp"));
    assert.deepEqual([seen(), left], [before, []]);
  };
  const finish = async () => {
    await user.ok("shelve", ...names);
    const { skills, globalSkills } = await user.ok("list");
    assert.deepEqual([skills, globalSkills, user.link(".claude/skills/kiln")], [[], [], undefined]);
    await undo();
  };
  await withFaults(user, ["shelve", ...names], finish, 14);
  await withFaults(user, ["shelve", ...names], undo);
  await user.ok("shelve", ...names);
  await withFaults(user, ["shelve", "--undo", ...names], undo, 14);
});

test("setup, with a default", async (t) => {
  const user = new User(t);
  user.configure('{\n  // Mine\n  "suggest": false\n}');
  await withFaults(user, ["setup", "--global"], async () => {
    await user.ok("setup", "--global");
    assert.match(user.read("~/.pi/agent/skill-hub.json"), /Mine[\s\S]*"global": true/);
  });
});
