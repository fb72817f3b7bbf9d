/** `shelve` and its undo. */
import assert from "node:assert/strict";
import { chmodSync, mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { runSync } from "../harness/deadline.ts";
import { binary } from "../harness/sandbox.ts";
import { skillText, User } from "./hub.ts";

/** Every path of the agents' folders with its kind, mode and target, and every file's text. */
function tree(user) {
  const dirs = [".pi/skills", ".claude", "~/.claude", "~/.agents"].filter((dir) => user.has(dir));
  const listing = runSync("find", [...dirs.map((dir) => user.path(dir)), "-printf", "%p %y %m %l\n"], {
    encoding: "utf8",
  });
  return [listing.split("\n").sort(), dirs.map((dir) => user.files(dir))];
}

function withOwnSkill(t) {
  const user = new User(t);
  const dir = "~/.agents/skills/loom";
  user.write(`${dir}/SKILL.md`, skillText("loom", "Weaves cloth."));
  for (const path of [".env", ".git/HEAD", "node_modules/a/index.js"]) user.write(`${dir}/${path}`, "Mine.");
  chmodSync(user.path(`${dir}/.env`), 0o600);
  mkdirSync(user.path(`${dir}/empty`));
  symlinkSync("../elsewhere", user.path(`${dir}/link`));
  mkdirSync(user.path("~/.claude/skills"), { recursive: true });
  symlinkSync("../../.agents/skills/loom", user.path("~/.claude/skills/loom"));
  return user;
}

test("a shelved skill costs nothing, is found by search, outlives its library, and comes back as it was", async (t) => {
  const user = withOwnSkill(t);
  const before = tree(user);
  assert.match((await user.fails("shelve", "loom", "lom")).hint, /loom/);
  assert.deepEqual(tree(user), before);
  await user.ok("shelve", "loom");
  assert.deepEqual([(await user.ok("list")).costs, user.link("~/.claude/skills/loom")], [[], undefined]);
  assert.deepEqual(await user.found("weaving cloth"), ["loom"]);
  await user.ok("pull", "loom");
  await user.ok("remove", "loom");
  rmSync(user.path(".pi"), { recursive: true });

  await user.ok("library", "remove", "shelf");
  rmSync(user.path("~/.cache"), { recursive: true });
  await user.ok("shelve", "--undo", "loom");
  assert.deepEqual(tree(user), before);
});

test("a skill moves whole to a shelf on another disk, and back", async (t) => {
  const user = withOwnSkill(t);
  const before = tree(user);
  const script = `mount -t tmpfs other "$HOME/.pi/agent" && "$0" shelve loom && ! test -e "$HOME/.agents/skills/loom" &&
    "$0" search weaves && "$0" shelve --undo loom`;
  const { code, stderr } = await user.exec("unshare", [
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    script,
    binary("skill-hub"),
  ]);
  assert.equal(code, 0, stderr);
  assert.deepEqual(tree(user), before);
});

test("pins, copies that differ and links to the user's own folder all come back", async (t) => {
  const user = new User(t);
  user.skill("kiln", "Fires pots.");
  await user.ok("pull", "kiln", "--agent", "pi,claude-code");
  user.write("~/.claude/skills/kiln/SKILL.md", skillText("kiln", "Another kiln."));
  user.write("~/work/vase/SKILL.md", skillText("vase", "Holds flowers."));
  symlinkSync(user.path("~/work/vase"), user.path("~/.claude/skills/vase"));
  const before = tree(user);
  assert.deepEqual(await user.names("shelve", "--all"), ["kiln"]);
  assert.deepEqual((await user.names("shelve", "--all", "--global")).sort(), ["kiln", "vase"]);
  assert.deepEqual([await user.names("install"), await user.found("flowers")], [[], ["vase"]]);
  assert.ok(user.has("~/work/vase/SKILL.md"));
  await user.ok("shelve", "--undo", "kiln", "vase");
  assert.deepEqual(tree(user), before);
});

test("an undo replaces nothing, and a library's own skill is not moved", async (t) => {
  const user = withOwnSkill(t);
  await user.ok("shelve", "loom");
  user.write("~/.agents/skills/loom/SKILL.md", skillText("loom", "A newer loom."));
  assert.equal((await user.fails("shelve", "--undo", "loom")).kind, "conflict");
  await user.ok("library", "add", "~/.agents/skills");
  assert.match((await user.fails("shelve", "loom")).message, /belongs to a library/);
  assert.deepEqual(await user.found("loom"), ["loom", "loom"]);
});

test("of two skills shelved from one place the later comes back, and the earlier stays", async (t) => {
  const user = new User(t);
  for (const text of ["First.", "Second."]) {
    user.write("~/.claude/skills/loom/SKILL.md", skillText("loom", text));
    await user.ok("shelve", "loom");
  }
  assert.match((await user.text("shelve", "--undo", "loom")).stderr, /an earlier loom stays/);
  assert.match(user.read("~/.claude/skills/loom/SKILL.md"), /Second/);
  assert.match((await user.ok("info", "loom")).description, /First/);
});

test("a skill goes back to its own project, follows one that was renamed, and passes no new link", async (t) => {
  const user = new User(t);
  user.write("~/one/.claude/skills/loom/SKILL.md", skillText("loom", "Weaves cloth."));
  await user.ok("-C", user.path("~/one"), "shelve", "loom");
  assert.deepEqual(await user.names("shelve", "--undo", "--all"), []);
  assert.match((await user.fails("shelve", "--undo", "loom")).message, /from the project .*one/);

  renameSync(user.path("~/one"), user.path("~/two"));
  symlinkSync(user.path("~/two/.claude"), user.path(".claude"));
  assert.equal((await user.fails("shelve", "--undo", "loom")).kind, "unsafePath");
  await user.ok("-C", user.path("~/two"), "shelve", "--undo", "loom");
  assert.deepEqual([user.has("~/two/.claude/skills/loom/SKILL.md"), user.has("~/one")], [true, false]);
});

test("a move between disks that left the skill in both places is finished by either command", async (t) => {
  const user = withOwnSkill(t);
  const before = tree(user);
  const shelf = "~/.pi/agent/skill-hub/shelf";
  const copyBack = () => {
    runSync("cp", ["-a", user.path(`${shelf}/loom/loom`), user.path("~/.agents/skills")]);
    user.write(`${shelf}/loom/.moving`, "");
  };
  await user.ok("shelve", "loom");
  copyBack();
  await user.ok("shelve", "loom");
  assert.deepEqual([user.has("~/.agents/skills/loom"), user.has(`${shelf}/loom-2`)], [false, false]);
  copyBack();
  await user.ok("shelve", "--undo", "loom");
  assert.deepEqual([tree(user), user.files(shelf)], [before, {}]);
});

test("a copy that was pulled from the shelf is never taken for the original", async (t) => {
  const user = new User(t);
  user.write(".pi/skills/loom/SKILL.md", skillText("loom", "Made by hand."));
  await user.ok("shelve", "loom");
  await user.ok("pull", "loom");
  assert.equal((await user.fails("shelve", "--undo", "loom")).kind, "conflict");
  await user.ok("shelve", "loom");
  await user.ok("shelve", "--undo", "loom");
  await user.ok("remove", "loom");
  await user.ok("shelve", "--undo", "loom");
  assert.equal((await user.ok("list")).skills[0].state, "unmanaged");
});
