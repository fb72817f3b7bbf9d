import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFileSync, cpSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { LIBRARY, MANIFEST, skillText, User } from "./hub.ts";
import { gitServer, npmRegistry } from "./remotes.ts";

const STEPS = "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight";
const KILN = ".pi/skills/kiln/SKILL.md";

/** A repository with the skill `kiln` under `skills/`. */
async function teamRepository(user) {
  const file = user.write("~/team/skills/kiln/SKILL.md", skillText("kiln", "Fires pots.", STEPS));
  user.write("~/team/skills/kiln/old.txt", "old");
  user.write("~/team/drafts/loom/SKILL.md", skillText("loom", "Weaves cloth."));
  return { url: `${await gitServer(user)}/team`, first: user.commit("~/team"), file };
}

const edit = (user, path, from, to) => user.write(path, user.read(path).replace(from, to));

/** Another user with a clone of the project that has the manifest and none of the skills. */
function teammate(t, user) {
  const other = new User(t);
  other.write(MANIFEST, user.read(MANIFEST));
  return other;
}

test("a git library is added at a ref and subfolder, updated and removed", async (t) => {
  const user = new User(t);
  const { url, first, file } = await teamRepository(user);
  user.git("~/team", "tag", "--annotate", "--message=one", "v1");
  const [added] = (await user.ok("library", "add", url, "--subfolder", "skills")).libraries;
  assert.deepEqual([added.name, added.revision, added.skills], ["team", first, 1]);
  assert.equal((await user.ok("library", "update")).libraries[0].outcome, "unchanged");

  edit(user, file, "pots", "tiles");
  const second = user.commit("~/team");
  assert.deepEqual(await user.found("tiles"), []);
  assert.equal((await user.ok("library", "update", "team")).libraries[0].revision, second);
  assert.deepEqual(await user.found("tiles"), ["kiln"]);
  for (const ref of ["v1", first, first.slice(0, 8)]) {
    await user.ok("library", "add", `${url}#${ref}`, "--subfolder", "skills");
    assert.deepEqual(
      (await user.ok("library", "list")).libraries.map((library) => library.revision),
      [first],
    );
  }
  await user.ok("library", "remove", "team");
  assert.deepEqual(readdirSync(user.path("~/.pi/agent/skill-hub/libraries")), []);
  assert.equal((await user.fails("search", "kiln")).kind, "noLibrary");
});

test("owner/repo means GitHub, a folder stays live, and a failed update keeps the old copy", async (t) => {
  const user = new User(t);
  await teamRepository(user);
  // git itself sends this address to the local repository.
  user.git(
    "~/team",
    "config",
    "--global",
    `url.file://${user.path("~/team")}.insteadOf`,
    "https://github.com/team/skills.git",
  );
  await user.ok("library", "add", "team/skills/skills#main");
  await user.ok("library", "add", "~/team/drafts");
  edit(user, "~/team/drafts/loom/SKILL.md", "cloth", "rugs");
  assert.deepEqual((await user.found("pots rugs")).sort(), ["kiln", "loom"]);

  rmSync(user.path("~/team/skills"), { recursive: true });
  user.commit("~/team");
  for (const breakMore of [() => {}, () => rmSync(user.path("~/team/.git"), { recursive: true })]) {
    breakMore();
    const { code, json } = await user.hub("library", "update");
    assert.deepEqual([code, json.libraries[0].outcome], [1, "failed"]);
    assert.deepEqual(await user.found("pots"), ["kiln"]);
  }
  await user.ok("library", "remove", "drafts");
  assert.ok(user.has("~/team/drafts/loom/SKILL.md"));
});

test("a repository runs no filter, hides nothing, and links to nothing outside itself", async (t) => {
  const user = new User(t);
  const { url } = await teamRepository(user);
  user.write("~/private/SKILL.md", skillText("private", "Mine."));
  symlinkSync(user.path("~/private"), user.path("~/team/absolute"));
  symlinkSync("../../../../../private", user.path("~/team/relative"));
  symlinkSync("../../drafts/loom/SKILL.md", user.path("~/team/skills/kiln/loom.md"));
  user.write("~/team/.gitattributes", "* filter=run\nskills export-ignore\n");
  user.commit("~/team");
  user.git("~/team", "config", "--global", "filter.run.smudge", `touch ${user.path("~/ran")}; cat`);
  assert.equal((await user.ok("library", "add", url)).libraries[0].skills, 2);
  await user.ok("pull", "kiln");
  assert.match(user.read(".pi/skills/kiln/loom.md"), /Weaves/);
  assert.ok(!user.has("~/ran"));
});

test("an npm package comes from a tarball or a registry, and none of its scripts runs", async (t) => {
  const user = new User(t);
  const run = `touch ${user.path("~/ran")}`;
  const scripts = { preinstall: run, postinstall: run, prepack: run };
  const tarballs = {};
  for (const version of ["1.0.0", "1.1.0"]) {
    user.write("~/package/package.json", { name: "@team/skills", version, scripts });
    user.write("~/package/kiln/SKILL.md", skillText("kiln", `Fires pots, in version ${version}.`));
    await user.exec("npm", ["pack", "--ignore-scripts", "--pack-destination", user.home], {
      cwd: user.path("~/package"),
    });
    tarballs[version] = readFileSync(user.path(`~/team-skills-${version}.tgz`));
  }
  assert.equal(
    (await user.ok("library", "add", "~/team-skills-1.0.0.tgz", "--name", "local")).libraries[0].revision,
    "1.0.0",
  );
  await user.ok("library", "remove", "local");
  user.write("~/cut.tgz", tarballs["1.0.0"].subarray(0, 120));
  assert.match((await user.fails("library", "add", "~/cut.tgz")).message, /cannot unpack/);

  const registry = await npmRegistry(user, tarballs);
  const npmrc = `registry=${registry.url}\nupdate-notifier=false\n`;
  user.write("~/.npmrc", npmrc);
  await user.ok("library", "add", "npm:@team/skills");
  await user.ok("pull", "kiln");
  registry.latest = "1.1.0";
  assert.equal((await user.ok("library", "update")).libraries[0].revision, "1.1.0");

  const other = teammate(t, user);
  other.write("~/.npmrc", npmrc);
  await other.ok("install", "--yes");
  assert.match(other.read(KILN), /1\.0\.0/);
  assert.ok(!user.has("~/ran"));
});

test("an archive cannot write outside its folder", async (t) => {
  const user = new User(t);
  user.write("~/package/file", "x");
  execFileSync("tar", ["-czPf", "climb.tgz", "package/../package/../package/file"], { cwd: user.home });
  assert.equal((await user.fails("library", "add", "~/climb.tgz")).kind, "unsafePath");
});

test("after a clone, install reproduces the pinned skills, asking before an unknown source", async (t) => {
  const user = new User(t);
  const { url, first, file } = await teamRepository(user);
  await user.ok("library", "add", url, "--subfolder", "skills");
  await user.ok("pull", "kiln");
  const [{ source, revision, path }] = user.manifest().skills;
  assert.deepEqual([source, revision, path], [url, first, "skills/kiln"]);
  edit(user, file, "pots", "tiles");
  user.commit("~/team");

  const other = teammate(t, user);
  assert.equal((await other.hub("install", "--check")).code, 1);
  assert.match((await other.fails("install")).hint, /--yes/);
  await other.ok("install", "--yes");
  assert.deepEqual(other.files(), user.files());
  other.write(KILN, other.read(KILN).replaceAll("\n", "\r\n"));
  await other.ok("install", "--check");

  appendFileSync(other.path(KILN), "mine");
  assert.deepEqual([(await other.hub("install", "--check")).code, (await other.hub("install")).code], [1, 1]);
  await other.ok("library", "add", url);
  await other.ok("install", "--force");
  assert.deepEqual(other.files(), user.files());

  const misled = teammate(t, user);
  edit(misled, MANIFEST, /sha256:./, "sha256:x");
  assert.match((await misled.fails("install", "--yes")).message, /does not match the pinned hash/);
});

test("while install waits for an answer, the project is not locked", async (t) => {
  const user = new User(t);
  await user.ok("library", "add", (await teamRepository(user)).url, "--subfolder", "skills");
  await user.ok("pull", "kiln");
  const other = teammate(t, user).withExamples();
  const terminal = new Terminal(other, binary("skill-hub"), ["install"]);
  await terminal.see(/\[y\/n\]/i);
  await other.ok("pull", "pdf-tools");
  terminal.press("y", "Enter");
  await terminal.see(/installed kiln[\s\S]*\[exit 0\]/);
  assert.equal((await other.ok("install", "--check")).skills.length, 2);
});

test("a manifest of folder libraries holds no path of this machine, and installs on another", async (t) => {
  const user = new User(t).withExamples();
  user.write("team/kiln/SKILL.md", skillText("kiln", "Fires pots."));
  await user.ok("pull", "pdf-tools", "kiln", "--library", LIBRARY, "--library", "team");
  assert.ok(!user.read(MANIFEST).includes(user.root));

  const other = teammate(t, user);
  cpSync(user.path("team"), other.path("team"), { recursive: true });
  assert.match((await other.fails("install")).hint, /library add/);
  assert.ok(other.has(KILN), "the skill that can be had is installed all the same");
  other.withExamples();
  renameSync(other.path(LIBRARY), other.path("~/named-otherwise"));
  await other.ok("install", "--library", "~/named-otherwise");
  assert.deepEqual(other.files(), user.files());
});

test("diff shows both sides, and update merges them or changes nothing", async (t) => {
  const user = new User(t);
  const { file } = await teamRepository(user);
  await user.ok("library", "add", "~/team/skills");
  await user.ok("pull", "kiln");
  edit(user, KILN, "one", "mine");
  user.write(".pi/skills/kiln/notes.txt", "notes");
  edit(user, file, "eight", "theirs");
  renameSync(user.path("~/team/skills/kiln/old.txt"), user.path("~/team/skills/kiln/new.txt"));
  assert.match(
    (await user.text("diff")).stdout,
    /local edits[\s\S]*-one\n\+mine[\s\S]*upstream changes[\s\S]*-eight\n\+theirs/,
  );

  assert.equal((await user.ok("update")).skills[0].status, "merged");
  assert.match(user.read(KILN), /mine[\s\S]*theirs/);
  assert.deepEqual(Object.keys(user.files(".pi/skills/kiln")), ["SKILL.md", "new.txt", "notes.txt"]);
  assert.deepEqual((await user.ok("diff")).skills[0].upstream, []);

  edit(user, file, "one", "clash");
  user.write("~/team/skills/kiln/new.txt", "newer");
  const before = user.files();
  const { code, json } = await user.hub("update");
  assert.deepEqual([code, json.skills[0].conflicts, user.files()], [1, ["SKILL.md"], before]);
  await user.ok("update", "--keep-mine");
  assert.deepEqual([user.read(KILN), user.read(".pi/skills/kiln/new.txt")], [before["kiln/SKILL.md"], "newer"]);
});

test("a teammate who never pulled a skill can still merge an update into their edits", async (t) => {
  const user = new User(t);
  const { url, file } = await teamRepository(user);
  await user.ok("library", "add", url);
  await user.ok("pull", "kiln");
  edit(user, file, "eight", "theirs");
  user.commit("~/team");

  const other = new User(t);
  cpSync(user.path(".pi"), other.path(".pi"), { recursive: true });
  edit(other, KILN, "one", "mine");
  assert.equal((await other.hub("update")).json.skills[0].status, "noUpstream");
  await other.ok("library", "add", url);
  await other.ok("update");
  assert.match(other.read(KILN), /mine[\s\S]*theirs/);
});

test("a snapshot with an unreadable skill is still indexed only once", async (t) => {
  const user = new User(t);
  const { url } = await teamRepository(user);
  symlinkSync("nowhere", user.path("~/team/SKILL.md"));
  user.commit("~/team");
  await user.ok("library", "add", url);
  const cached = () => readdirSync(user.path("~/.cache"), { recursive: true });
  const before = cached();
  assert.deepEqual([await user.found("pots"), cached()], [["kiln"], before]);
});

test("install follows a teammate's update and removal, and update never goes back", async (t) => {
  const user = new User(t);
  const { url, file } = await teamRepository(user);
  await user.ok("library", "add", url);
  await user.ok("pull", "kiln", "loom");
  const other = teammate(t, user);
  await other.ok("library", "add", url);
  await other.ok("install");

  edit(user, file, "eight", "theirs");
  user.commit("~/team");
  for (const args of [["library", "update"], ["update"], ["remove", "loom"]]) await user.ok(...args);
  other.write(MANIFEST, user.read(MANIFEST));
  const { code, json } = await other.hub("install", "--check");
  assert.deepEqual([code, json.skills.map((skill) => skill.state)], [1, ["outdated", "dropped"]]);
  await other.ok("install");
  assert.equal((await other.hub("update")).json.skills[0].status, "libraryBehind");
  assert.deepEqual(other.files(), user.files());
  await other.ok("library", "update");
  await other.ok("update");
});

test("a clone finds a source inside the project, and says what it cannot know", async (t) => {
  const user = new User(t);
  user.write("kiln/SKILL.md", skillText("kiln", "Fires pots.", STEPS));
  await user.ok("pull", "kiln", "--library", ".");
  const other = teammate(t, user);
  cpSync(user.path("kiln"), other.path("kiln"), { recursive: true });
  await other.ok("install");
  rmSync(other.path("~/.pi/agent/skill-hub/pulled"), { recursive: true });
  edit(other, KILN, "one", "mine");
  edit(other, "kiln/SKILL.md", "eight", "theirs");
  assert.match((await other.text("diff")).stdout, /not on this machine[\s\S]*\+mine[\s\S]*-theirs/);
});

test("a stale folder never takes a skill back, however new its files look", async (t) => {
  const [user, other] = [new User(t), new User(t)];
  const version = (who, n) => who.skill("kiln", `Fires pots, in version ${n}.`);
  const update = async (...flags) => (await other.hub("update", ...flags)).json.skills[0].status;
  version(user, 2);
  await user.ok("pull", "kiln");
  other.write(MANIFEST, user.read(MANIFEST));
  version(other, 1);
  assert.match((await other.fails("pull", "kiln")).message, /may be older/);
  cpSync(user.path(".pi"), other.path(".pi"), { recursive: true });
  assert.equal(await update(), "libraryBehind");
  assert.match((await other.text("diff")).stdout, /may be older/);
  assert.match((await other.hub("pull", "kiln")).stderr, /may be older/);
  assert.deepEqual(other.files(), user.files());

  for (const [n, status] of [
    [2, "unchanged"],
    [3, "updated"],
    [2, "libraryBehind"],
  ]) {
    version(other, n);
    assert.equal(await update(), status);
  }
  assert.equal(await update("--allow-older"), "updated");
});

test("a library that follows an older tag does not take a skill back", async (t) => {
  const user = new User(t);
  const { url, file } = await teamRepository(user);
  user.git("~/team", "tag", "v1");
  edit(user, file, "pots", "tiles");
  user.commit("~/team");
  await user.ok("library", "add", url);
  await user.ok("pull", "kiln");
  const other = teammate(t, user);
  await other.ok("library", "add", `${url}#v1`);
  await other.ok("install");
  assert.equal((await other.hub("update")).json.skills[0].status, "libraryBehind");
});

test("a repository on this machine is pinned by its name, and a teammate's clone serves its revision", async (t) => {
  const user = new User(t);
  const { file } = await teamRepository(user);
  await user.ok("library", "add", `file://${user.path("~/team")}`);
  await user.ok("pull", "kiln");
  assert.equal(user.manifest().skills[0].source, "repository:team");
  edit(user, file, "pots", "tiles");
  user.commit("~/team");

  const other = teammate(t, user);
  assert.match((await other.fails("install", "--yes")).hint, /library add/);
  other.git(".", "clone", "--quiet", "--bare", user.path("~/team"), other.path("~/我的 库/team"));
  await other.ok("library", "add", "~/我的 库/team");
  await other.ok("install");
  assert.deepEqual(other.files(), user.files());
});

test("two local repositories of one name are never taken for each other", async (t) => {
  const user = new User(t);
  const url = (team) => `file://${user.path(`~/team ${team}/skills`)}`;
  const publish = (team, version) => {
    user.write(`~/team ${team}/skills/kiln/SKILL.md`, skillText("kiln", `Of team ${team}, version ${version}.`));
    user.commit(`~/team ${team}/skills`);
  };
  const update = async () => (await user.hub("update")).json.skills[0].status;
  for (const team of ["a", "b"]) {
    publish(team, 1);
    await user.ok("library", "add", url(team), "--name", team);
  }
  assert.equal((await user.ok("library", "add", `${encodeURI(url("b"))}/`)).libraries[0].outcome, "replaced");
  const { results } = await user.ok("search", "kiln");
  await user.ok("pull", results.find((hit) => hit.description.includes("team b")).id);
  await user.ok("library", "update");
  assert.equal(await update(), "unchanged");

  publish("b", 2);
  await user.ok("library", "update");
  rmSync(user.path(".pi/skills/kiln"), { recursive: true });
  await user.ok("install");
  assert.equal(await update(), "updated");
  await user.ok("library", "remove", "b");
  await user.ok("library", "update");
  assert.equal(await update(), "libraryBehind");
  assert.match(user.read(KILN), /team b, version 2/);
  assert.equal((await user.ok("library", "add", `${url("b")}/kiln`)).libraries[0].skills, 1);
});
