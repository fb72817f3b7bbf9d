/** A pull leaves out what git would ignore, and nothing that git tracks. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { rmSync } from "node:fs";
import { test } from "node:test";
import { link } from "../harness/links.ts";
import { LIBRARY, MANIFEST, skillText, User } from "./hub.ts";

const TOOL = ".pi/skills/tool";

function writeSkill(user, folder, ...files) {
  user.write(`${folder}/SKILL.md`, skillText("tool", "Runs a script."));
  for (const file of files) user.write(`${folder}/${file}`, "text");
}

/** The files that a pull brings. `update` must keep them, and `install` must bring them again. */
async function pulled(user, ...flags) {
  await user.ok("pull", "tool", ...flags);
  const files = user.files(TOOL);
  assert.equal((await user.ok("update", ...flags)).skills[0].status, "unchanged");
  rmSync(user.path(TOOL), { recursive: true });
  await user.ok("install", ...flags);
  assert.deepEqual(user.files(TOOL), files);
  await user.ok("remove", "tool", ...flags);
  return Object.keys(files);
}

test("what any .gitignore from the repository's root down names stays in the library", async (t) => {
  const user = new User(t);
  const skill = "~/repo/lib/group/tool";
  const taken = [".gitignore", "SKILL.md", "keep.log", "scripts/.gitignore", "scripts/run.sh"];
  const left = [
    ".env",
    "scripts/.env",
    "a.log",
    "anchored.txt",
    "b.key",
    "cache/deep/c",
    "own.txt",
    "scripts/nested.txt",
  ];
  for (const path of [...taken, ...left]) user.write(`${skill}/${path}`, "text");
  user.write(`${skill}/SKILL.md`, skillText("tool", "Runs a script."));
  user.write("~/repo/.gitignore", "\ufeff.env\r\n*.log\r\n/lib/group/tool/anchored.txt\r\n");
  user.write("~/repo/lib/.gitignore", "*.key\n");
  user.write("~/repo/lib/group/.gitignore", "cache/\n!keep.log\n");
  user.write(`${skill}/.gitignore`, "own.txt\n");
  user.write(`${skill}/scripts/.gitignore`, "nested.txt\n");
  user.write("~/.gitignore", "run.sh\n");
  user.commit("~/repo");
  assert.deepEqual(user.git(skill, "ls-files").split("\n"), taken);
  user.write("~/repo/lib/shared.key", "text");
  link(user, `${skill}/innocent.txt`, "../../shared.key");
  link(user, "~/linked", user.path("~/repo/lib"));
  link(user, "~/farm/tool", user.path(skill));

  await user.ok("library", "add", "~/repo", "--ref", "main", "--subfolder", "lib");
  for (const library of [undefined, "~/repo", "~/repo/lib", skill, "~/linked", "~/farm"]) {
    assert.deepEqual(await pulled(user, ...(library ? ["--library", library] : [])), taken, library);
  }
});

test("a tracked file comes along whatever names it, and its untracked neighbours do not", async (t) => {
  for (const [place, rules] of [
    ["", "lib/\n"],
    ["skills/tool/", "lib/\n"],
    ["", "/*\n!/public/\n"],
  ]) {
    const user = new User(t);
    writeSkill(user, "~/repo/skills/tool", "lib/util.py");
    user.write(`~/repo/${place}.gitignore`, rules);
    user.git("~/repo", "init", "--quiet", "--initial-branch=main");
    user.git("~/repo", "add", "--force", "--all");
    user.commit("~/repo");
    user.write("~/repo/skills/tool/lib/secret.txt", "private");
    const tracked = user.git("~/repo/skills/tool", "ls-files").split("\n");
    assert.ok(tracked.includes("lib/util.py"));
    user.git("~/repo", "config", "core.fsmonitor", `touch ${user.path("~/ran")}; false`);
    assert.deepEqual(await pulled(user, "--library", "~/repo/skills"), tracked, rules);
    assert.ok(!user.has("~/ran"));
    await user.ok("library", "add", "~/repo", "--ref", "main");
    assert.deepEqual(await pulled(user), tracked, rules);
  }
});

test("a pin that lacks a tracked file, as the first release made it, installs, and an update adds the file", async (t) => {
  const user = new User(t);
  writeSkill(user, "~/repo/tool", "data.log");
  user.commit("~/repo");
  user.write("~/repo/tool/.gitignore", "*.log\n");
  user.commit("~/repo");
  await user.ok("library", "add", "~/repo", "--ref", "main");
  await user.ok("pull", "tool");
  const manifest = user.manifest();
  const [entry] = manifest.skills;
  delete entry.files["data.log"];
  const listing = Object.entries(entry.files).map(([path, hash]) => `${hash}  ${path}\n`);
  entry.hash = `sha256:${createHash("sha256").update(listing.join("")).digest("hex")}`;
  user.write(MANIFEST, manifest);
  rmSync(user.path(TOOL), { recursive: true });
  await user.ok("install");
  assert.ok(!user.has(`${TOOL}/data.log`));
  await user.ok("update");
  assert.ok(user.has(`${TOOL}/data.log`));
});

test("the user's global ignore file and a repository's info/exclude count, also in a worktree", async (t) => {
  for (const file of ["~/.config/git/ignore", "~/ignored", "~/repo/.git/info/exclude"]) {
    const user = new User(t);
    writeSkill(user, "~/repo/tool");
    user.commit("~/repo");
    user.git("~/repo", "worktree", "add", "--quiet", user.path("~/tree"));
    if (file === "~/ignored") user.git("~/repo", "config", "--global", "core.excludesFile", file);
    user.write(file, ".env\n*.key\n");
    for (const library of ["~/repo", "~/tree"]) {
      writeSkill(user, `${library}/tool`, ".env", "a.key", "new.txt");
      assert.deepEqual(await pulled(user, "--library", library), ["SKILL.md", "new.txt"], `${file} ${library}`);
    }
  }
});

test("outside a repository the .gitignore files above a library count, and the global one only for .env", async (t) => {
  const user = new User(t);
  writeSkill(user, "~/kit/skills/tool", ".env", "a.key", "data.json");
  user.write("~/kit/.gitignore", "*.key\n");
  user.write("~/.config/git/ignore", ".env\n*.json\n");
  await user.ok("library", "add", "~/kit", "--subfolder", "skills");
  assert.deepEqual(await pulled(user), ["SKILL.md", "data.json"]);
});

test("a dotfiles repository at home takes nothing but .env files from a library", async (t) => {
  for (const rules of ["*.json\n.env\n", "*\n"]) {
    const user = new User(t);
    writeSkill(user, `${LIBRARY}/tool`, ".env", "data.json");
    user.git("~/", "init", "--quiet");
    user.write("~/.gitignore", rules);
    assert.deepEqual(await pulled(user), ["SKILL.md", "data.json"]);
  }
});

test("a pattern that keeps the whole skill out of git excludes only .env files, and the others still count", async (t) => {
  for (const rules of ["/*\n!/public/\n", "tool/\ntool/**\n", "*\n"]) {
    const user = new User(t);
    writeSkill(user, "~/repo/tool", ".env", "conf/.env.local", "prod.env", ".env.example", "a.key", "run.sh");
    user.git("~/repo", "init", "--quiet");
    user.write("~/repo/.gitignore", `*.key\n${rules}`);
    assert.deepEqual(await pulled(user, "--library", "~/repo"), [".env.example", "SKILL.md", "run.sh"], rules);
  }
});

test("a search reads no ignore file above a skill, and only an ignored file makes a pull start git", async (t) => {
  const user = new User(t);
  for (const folder of ["one", "two"]) writeSkill(user, `${LIBRARY}/${folder}/tool`, "run.sh");
  user.write(`${LIBRARY}/.gitignore`, ".env\n");
  user.commit(LIBRARY);
  const calls = async (...args) => {
    const traced = ["-f", "-e", "trace=%file", "-o", user.path("~/calls"), user.env.SKILL_HUB_BIN, ...args];
    assert.equal((await user.exec("strace", traced)).code, 0);
    return user.read("~/calls");
  };
  const search = await calls("search", "tool");
  assert.match(search, /two\/tool\/run\.sh/);
  assert.doesNotMatch(search, /(?<!tool)\/\.gitignore|ls-files/);
  assert.doesNotMatch(await calls("pull", "tool"), /ls-files/);
  user.write(`${LIBRARY}/one/tool/.env`, "private");
  assert.match(await calls("pull", "tool"), /ls-files/);
});
