/** `add` and `library add`, from each kind of address. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync, rmSync, statSync } from "node:fs";
import { test } from "node:test";
import { runSync } from "../harness/deadline.ts";
import { capped } from "../harness/faults.ts";
import { Gate, NETWORK_FAULTS } from "../harness/gate.ts";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { fixture, MANIFEST, skillText, User } from "./hub.ts";
import { forge, gitServer, site, zip } from "./remotes.ts";

const KILN = skillText("kiln", "Fires pots.");
const digest = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

function withRepository(t) {
  const user = new User(t);
  const repository = forge(user);
  repository.skill("kiln", "On main.");
  repository.skill("loom");
  user.write(`${repository.dir}/skills/kiln/references/heat.md`, "Hot.");
  return { user, repository, commit: repository.commit() };
}

test("each way of writing a repository's address installs and pins the skill that it means", async (t) => {
  const { user, repository, commit } = withRepository(t);
  user.git(repository.dir, "switch", "--quiet", "--create", "release/2");
  repository.skill("kiln", "On the branch.");
  const onBranch = repository.commit();
  user.git(repository.dir, "switch", "--quiet", "main");
  for (const [address, revision, ref] of [
    ["team/skills@kiln", commit],
    ["https://github.com/team/skills@kiln", commit],
    ["github:team/skills/skills/kiln", commit],
    ["team/skills#release/2@kiln", onBranch, "release/2"],
    ["https://skills.sh/team/skills/kiln", commit],
    ["https://github.com/team/skills/tree/release/2/skills/kiln?tab=readme", onBranch, "release/2"],
    ["https://github.com/team/skills/blob/main/skills/kiln/references/heat.md#L1", commit, "main"],
    [`https://github.com/team/skills/blob/${commit}/skills/kiln/SKILL.md?plain=1`, commit, commit],
    ["https://raw.githubusercontent.com/team/skills/refs/heads/release/2/skills/kiln/SKILL.md", onBranch, "release/2"],
    ["https://gitlab.com/team/skills/-/blob/release/2/skills/kiln/SKILL.md?ref_type=heads", onBranch, "release/2"],
  ]) {
    assert.deepEqual(await user.names("add", address), ["kiln"], address);
    const [pin] = user.manifest().skills;
    assert.deepEqual([pin.revision, pin.ref, Object.keys(pin.files).length], [revision, ref, 2], address);
    await user.ok("remove", "kiln");
  }
});

test("a source of several skills needs a choice, and neither a list nor a refusal stores anything", async (t) => {
  const { user, repository } = withRepository(t);
  user.write(
    `${repository.dir}/draft/SKILL.md`,
    "---\nname: draft\ndescription: Unready.\nmetadata:\n  internal: true\n---\n",
  );
  repository.commit();
  assert.deepEqual(await user.names("add", "team/skills", "--list"), ["kiln", "loom"]);
  assert.match((await user.fails("add", "team/skills", "--yes")).message, /2 skills: kiln, loom/);
  assert.match((await user.fails("add", "team/skills", "--skill", "loom", "--skill", "klin")).hint, /kiln/);
  assert.match((await user.ok("show", "kiln", "--from", "team/skills")).text, /On main/);
  assert.deepEqual([(await user.ok("library", "list")).libraries, user.files()], [[], {}]);
  assert.deepEqual(readdirSync(user.path("~/.pi/agent/skill-hub/libraries")), []);

  assert.deepEqual(await user.names("add", "team/skills", "--all"), ["kiln", "loom"]);
  assert.deepEqual(await user.names("add", "team/skills@draft"), ["draft"]);
  assert.equal((await user.fails("search", "loom")).kind, "noLibrary");
  assert.equal((await user.ok("info", "loom")).installed, true);
});

test("libraries are named owner/repo, can be narrowed by a link, and list their skills", async (t) => {
  const { user } = withRepository(t);
  user.write("~/forge/other/skills.git/vase/SKILL.md", skillText("vase", "Holds flowers."));
  user.commit("~/forge/other/skills.git");
  const add = async (address) => (await user.ok("library", "add", address)).libraries[0].name;
  assert.equal(await add("team/skills"), "team/skills");
  assert.deepEqual(await user.names("library", "show", "skills"), ["kiln", "loom"]);
  assert.equal(await add("https://github.com/other/skills?tab=readme-ov-file#use"), "other/skills");
  assert.equal(await add("team/skills@loom"), "team/skills/skills/loom");
  assert.deepEqual(await user.names("library", "show", "team/skills/skills/loom"), ["loom"]);
  assert.equal((await user.fails("library", "remove", "skills")).kind, "unknownLibrary");
  await user.ok("library", "remove", "other/skills");
});

test("a plugin stands for its skills", async (t) => {
  const { user, repository } = withRepository(t);
  for (const name of ["audit", "report"]) repository.skill(name, "Check.", `plugins/audit/skills/${name}`);
  user.write(`${repository.dir}/.claude-plugin/marketplace.json`, {
    plugins: [
      { name: "pottery", source: "./", skills: ["./skills/kiln"] },
      { name: "audit", source: "./plugins/audit" },
      { name: "far", source: { source: "github", repo: "other/far" } },
    ],
  });
  repository.commit();
  const listed = (...args) => user.names("add", "team/skills", "--list", ...args);
  assert.deepEqual(await listed("--skill", "audit"), ["audit"]);
  assert.deepEqual(await listed("--plugin", "audit"), ["audit", "report"]);
  assert.deepEqual(await listed("--skill", "audit:report"), ["report"]);
  assert.match((await user.fails("add", "team/skills@far")).message, /other\/far/);
  assert.deepEqual(await user.names("add", "team/skills@pottery"), ["kiln"]);
  user.write(`${repository.dir}/.claude-plugin/marketplace.json`, "{");
  repository.commit();
  assert.match((await user.text("add", "team/skills@pottery")).stderr, /marketplace.json is not a JSON object/);
});

test("--as installs under another name, which updates and a clone keep", async (t) => {
  const { user, repository } = withRepository(t);
  await user.ok("add", "team/skills@kiln");
  assert.deepEqual(await user.names("add", "team/skills@kiln", "--as", "oven"), ["oven"]);
  for (const args of [
    ["team/skills@kiln", "--as", "../up"],
    ["team/skills", "--all", "--as", "both"],
  ])
    assert.equal((await user.fails("add", ...args)).kind, "usage");
  repository.skill("kiln", "Hotter.");
  repository.commit();
  await user.ok("update");
  assert.match(user.read(".pi/skills/oven/SKILL.md"), /^---\nname: oven\n[\s\S]*Hotter/);
  assert.equal((await user.ok("pull", "oven")).skills[0].status, "unchanged");

  const other = new User(t);
  forge(user, other);
  other.write(MANIFEST, user.read(MANIFEST));
  await other.ok("install", "--yes");
  assert.deepEqual(other.files(), user.files());
});

test("a sibling whose files a skill uses is named with a command that works, and offered in a terminal", async (t) => {
  const { user, repository } = withRepository(t);
  repository.skill("glaze", "See [the heat](../kiln/references/heat.md).");
  repository.commit();
  const { stdout } = await user.text("add", "https://github.com/team/skills/tree/main/skills/glaze");
  await user.ok(.../files of kiln, which `skill-hub (.*)` installs/.exec(stdout)[1].split(" "));
  await user.ok("remove", "glaze", "kiln");

  user.write("~/.claude/settings.json", {});
  const terminal = new Terminal(user, binary("skill-hub"), ["add", "team/skills"]);
  await terminal.see(/Which skills[\s\S]*loom/);
  terminal.press("Space", "Enter");
  await terminal.see(/Install them too[\s\S]*\[x\] kiln/);
  terminal.press("Enter");
  await terminal.see(/For which agents[\s\S]*\[x\] claude-code/);
  terminal.press("Enter");
  assert.doesNotMatch(await terminal.see(/\[exit 0\]/), /uses files of kiln/);
  assert.equal(user.read(".claude/skills/glaze/../kiln/references/heat.md"), "Hot.");
});

test("archives and lone skill files install from disk and from a URL", async (t) => {
  const user = new User(t);
  const packed = zip(["__MACOSX/._kiln", "x"], ["kiln\\SKILL.md", KILN], ["kiln/run.sh", "true", 0o100755]);
  const url = await site(user, {
    "/hello.skill": fixture("hello.skill"),
    "/get": (response) => response.writeHead(302, { location: "/kiln.zip" }).end(),
    "/kiln.zip": packed,
    "/kiln/SKILL.md": `\ufeff${KILN.replaceAll("\n", "\r\n")}`,
    "/page.md": "<html>Sign in</html>",
  });
  user.write("~/Downloads/taxes.pdf", "Private.");
  user.write("~/kiln/notes.md", "Part of it.");
  for (const [address, name, files] of [
    [user.write("~/hello.skill", fixture("hello.skill")), "hello-notes", ["SKILL.md"]],
    [`${url}/hello.skill?hmac=hush`, "hello-notes", ["SKILL.md"]],
    [`${url}/get`, "kiln", ["SKILL.md", "run.sh"]],
    [`${url}/kiln/SKILL.md`, "kiln", ["SKILL.md"]],
    [user.write("~/Downloads/SKILL.md", KILN), "kiln", ["SKILL.md"]],
    [user.write("~/kiln/SKILL.md", KILN), "kiln", ["SKILL.md", "notes.md"]],
    [user.write("~/nameless.zip", zip(["SKILL.md", "---\ndescription: No name.\n---\n"])), "nameless", ["SKILL.md"]],
  ]) {
    assert.deepEqual(await user.names("add", address), [name], address);
    assert.doesNotMatch(user.read(MANIFEST) + (await user.text("library", "list")).stdout, /hush/);
    rmSync(user.path(`.pi/skills/${name}`), { recursive: true });
    await user.ok("install");
    assert.deepEqual(Object.keys(user.files(`.pi/skills/${name}`)), files, address);
    if (files.includes("run.sh")) assert.ok(statSync(user.path(".pi/skills/kiln/run.sh")).mode & 0o100);
    await user.ok("remove", name);
  }
  assert.match((await user.fails("add", `${url}/page.md`)).message, /no archive.*no skill file/);
  assert.match((await user.fails("add", `${url}/gone?token=hush`)).message, /gone: 404/);
});

test("a zip keeps to its folder and to the limits", async (t) => {
  const user = new User(t);
  const add = async (bytes) => {
    const { stdout } = await capped(user, "skill-hub", ["--json", "add", user.write("~/a.zip", bytes)]);
    return JSON.parse(stdout);
  };
  for (const name of ["../out", "..\\out", user.path("~/out")])
    assert.equal((await add(zip(["SKILL.md", KILN], [name, "x"]))).error.kind, "unsafePath", name);
  assert.match((await add(zip(["big", 2 ** 28 + 1]))).error.message, /over 256 MiB/);
  const damaged = zip(["SKILL.md", KILN]);
  damaged[45] ^= 1;
  assert.equal((await add(damaged)).error.kind, "badArchive");
  assert.equal((await add(zip(["SKILL.md", KILN]).subarray(0, 60))).error.kind, "badArchive");

  const secret = user.write("~/secret", "Private.");
  await add(
    zip(["kiln/SKILL.md", KILN], ["kiln/absolute", secret, 0o120777], ["kiln/up", "../../../secret", 0o120777]),
  );
  assert.deepEqual([Object.keys(user.files(".pi/skills/kiln")), user.has("~/out")], [["SKILL.md"], false]);
});

test("a site's well-known index is read in both versions, and a teammate installs and updates from it", async (t) => {
  const user = new User(t);
  user.write("~/loom/SKILL.md", skillText("loom", "Weaves."));
  const loom = runSync("tar", ["-cz", "SKILL.md"], { cwd: user.path("~/loom") });
  const skills = [
    { name: "kiln", type: "skill-md", url: "kiln.md", digest: digest(KILN) },
    { name: "loom", type: "archive", url: "/loom.tar.gz", digest: digest(loom) },
    { name: "later", type: "unknown", url: "/gone" },
  ];
  const files = {
    "/.well-known/agent-skills/index.json": { skills },
    "/.well-known/agent-skills/kiln.md": KILN,
    "/loom.tar.gz": loom,
    "/docs/.well-known/agent-skills/index.json": "<html>Our front page</html>",
    "/docs/.well-known/skills/index.json": { skills: [{ name: "vase", files: ["SKILL.md", "a b/c.md"] }] },
    "/docs/.well-known/skills/vase/SKILL.md": skillText("vase", "Holds flowers."),
    "/docs/.well-known/skills/vase/a b/c.md": "One.",
    "/bad/.well-known/skills/index.json": { skills: [{ name: "vase", files: ["../../../out"] }] },
  };
  const url = await site(user, files);
  assert.deepEqual(await user.names("add", url, "--list"), ["kiln", "loom"]);
  assert.match((await user.fails("add", `${url}/other`)).message, /404/);
  assert.equal((await user.fails("add", `${url}/bad/.well-known/skills/index.json`)).kind, "unsafePath");
  skills[0].digest = digest("other");
  assert.match((await user.fails("add", url, "--all")).message, /kiln.*digest/);

  await user.ok("add", `${url}/docs/`);
  const other = new User(t);
  other.write(MANIFEST, user.read(MANIFEST));
  assert.equal((await other.fails("install")).kind, "consent");
  await other.ok("install", "--yes");
  files["/docs/.well-known/skills/vase/a b/c.md"] = "Two.";
  await other.ok("update");
  assert.equal(other.read(".pi/skills/vase/a b/c.md"), "Two.");
});

test("a URL without .git is still a repository if git finds one there", async (t) => {
  const user = new User(t);
  user.write("~/team/kiln/SKILL.md", KILN);
  const commit = user.commit("~/team");
  await user.ok("add", `${await gitServer(user)}/team`);
  assert.equal(user.manifest().skills[0].revision, commit);
});

test("a download that fails installs nothing, and an update says that it could not look", async (t) => {
  const user = new User(t);
  const gate = await Gate.open(user, await site(user, { "/kiln.zip": zip(["SKILL.md", KILN]) }));
  // A hang is left out: a download may be silent for a minute.
  const faults = Object.entries(NETWORK_FAULTS).filter(([, fault]) => fault !== "hang");
  for (const [name, fault] of faults) {
    gate.intercept = () => fault;
    assert.match((await user.fails("add", `${gate.url}/kiln.zip`)).kind, /network|badArchive/, name);
  }
  assert.deepEqual(user.files(), {});
  gate.intercept = undefined;
  await user.ok("add", `${gate.url}/kiln.zip`);
  gate.down();
  const { code, json } = await user.hub("outdated");
  assert.deepEqual([code, json.skills[0].status], [1, "failed"]);
  assert.equal((await user.ok("update", "--offline")).skills[0].status, "unchanged");
});

test("with no library, hints name well-known ones, and setup fetches only the one that is chosen", async (t) => {
  const user = new User(t);
  forge(user);
  user.write("~/forge/anthropics/skills.git/kiln/SKILL.md", KILN);
  user.commit("~/forge/anthropics/skills.git");
  for (const args of [["search", "pots"], ["setup"], ["setup", "pots", "--all"]])
    assert.match((await user.fails(...args)).hint, /anthropics\/skills/);
  const terminal = new Terminal(user, binary("skill-hub"), ["setup", "fires pots"]);
  await terminal.see(/None of these[\s\S]*anthropics\/skills/);
  assert.deepEqual((await user.ok("library", "list")).libraries, []);
  terminal.press("Down", "Enter");
  await terminal.see(/Install all/);
  terminal.press("Enter");
  await terminal.see(/Download all-MiniLM/);
  terminal.press("n");
  await terminal.see(/installed kiln[\s\S]*\[exit 0\]/);
});
