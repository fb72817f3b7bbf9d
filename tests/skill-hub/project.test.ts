import assert from "node:assert/strict";
import { appendFileSync, chmodSync, cpSync, lstatSync, mkdirSync, rmSync, statSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { LIBRARY, MANIFEST, skillText, User } from "./hub.ts";

const PDF = ".pi/skills/pdf-tools";

test("pull copies the whole folder, and remove takes it away", async (t) => {
  const user = new User(t).withExamples();
  await user.ok("pull", "pdf-tools", "video-edit");
  assert.deepEqual(user.files(PDF), user.files(`${LIBRARY}/pdf-tools`));
  assert.ok(statSync(user.path(`${PDF}/scripts/has-text.sh`)).mode & 0o100);
  const manifest = user.read(MANIFEST);
  assert.equal((await user.ok("pull", "pdf-tools")).skills[0].status, "unchanged");
  assert.equal(user.read(MANIFEST), manifest);
  await user.ok("remove", "pdf-tools");
  assert.deepEqual(
    (await user.ok("list")).skills.map((skill) => skill.name),
    ["video-edit"],
  );
  assert.ok(!user.has(PDF));
  user.git(".", "init", "--quiet");
  assert.doesNotMatch(user.git(".", "status", "--porcelain", "--untracked-files=all"), /\.work/);
});

test("edits and hand-made skills survive without --force, and dropped files do not", async (t) => {
  const user = new User(t).withExamples();
  await user.ok("pull", "pdf-tools");
  user.write(`${PDF}/__pycache__/x.pyc`, "left by running it");
  rmSync(user.path(`${LIBRARY}/pdf-tools/scripts`), { recursive: true });
  assert.equal((await user.ok("pull", "pdf-tools")).skills[0].status, "updated");
  assert.ok(!user.has(`${PDF}/scripts`));

  user.write(`${PDF}/notes.md`, "mine");
  user.write(".pi/skills/git-rescue/SKILL.md", skillText("git-rescue", "My own."));
  const before = user.files();
  for (const command of ["pull", "remove"]) {
    for (const name of ["pdf-tools", "git-rescue"]) assert.match((await user.fails(command, name)).hint, /--force/);
  }
  assert.deepEqual(user.files(), before);
  await user.ok("pull", "--force", "pdf-tools");
  await user.ok("remove", "--force", "git-rescue");
  assert.deepEqual(Object.keys(user.files()), [".skill-hub.json", "pdf-tools/SKILL.md", "pdf-tools/__pycache__/x.pyc"]);
});

test("pull and remove do all or nothing", async (t) => {
  const user = new User(t).withExamples();
  await user.fails("pull", "pdf-tools", "no-such-skill");
  await user.fails("remove", "pdf-tools");
  assert.ok(!user.has(".pi"));
  await user.ok("pull", "pdf-tools", "git-rescue");
  appendFileSync(user.path(`${PDF}/SKILL.md`), "mine");
  const before = user.files();
  await user.fails("pull", "video-edit", "pdf-tools");
  await user.fails("remove", "git-rescue", "pdf-tools");
  assert.equal((await user.fails("remove", "git-rescue", "git-rescu")).hint, "did you mean git-rescue?");
  assert.deepEqual(user.files(), before);
});

test("a name is never a path", async (t) => {
  const user = new User(t);
  user.write("src/main.rs", "precious");
  user.skill("../../src", "Climbs out.", { folder: "climber" });
  user.skill("kept", "Stays.");
  await user.ok("pull", "../../src", "kept");
  assert.ok(user.has(".pi/skills/src/SKILL.md"));
  await user.ok("remove", "../../src");
  await user.fails("remove", "--force", "");

  const names = ["../../src", "", ".", user.path("src")];
  const planted = names.map((name) => ({ name, source: "/x", pulledAt: "" }));
  user.write(MANIFEST, { version: 1, skills: [...user.manifest().skills, ...planted] });
  await user.ok("remove", "--force", ...names);
  assert.deepEqual(
    [user.files("src"), Object.keys(user.files())],
    [{ "main.rs": "precious" }, [".skill-hub.json", "kept/SKILL.md"]],
  );
});

test("a damaged manifest is named and never overwritten, and search goes on", async (t) => {
  const user = new User(t).withExamples();
  for (const damage of ['{"version":1,"skills":[{"na', "", '{"version":2,"skills":[]}']) {
    user.write(MANIFEST, damage);
    for (const args of [["pull", "pdf-tools"], ["remove", "x"], ["list"]]) {
      const error = await user.fails(...args);
      assert.ok(error.message.includes(user.path(MANIFEST)) && error.hint);
    }
    assert.equal(user.read(MANIFEST), damage);
    assert.equal((await user.found("pdf"))[0], "pdf-tools");
  }
});

test("eight processes pulling at once lose nothing", async (t) => {
  const user = new User(t);
  const names = Array.from({ length: 8 }, (_, n) => `skill-${n}`);
  for (const name of names) user.skill(name, "One of many.");
  await Promise.all(names.map((name) => user.ok("pull", name)));
  assert.deepEqual(
    user.manifest().skills.map((skill) => skill.name),
    names,
  );
  await user.ok("install", "--check");
});

test("links in a skill become files, or are left out if they lead elsewhere", async (t) => {
  const user = new User(t);
  user.skill("linked", "Has links.");
  user.write("~/secret", "private");
  user.write(`${LIBRARY}/common/style.md`, "shared");
  user.write(`${LIBRARY}/.git/config`, "token");
  const links = {
    out: user.path("~/secret"),
    home: user.home,
    git: "../.git/config",
    up: "..",
    self: ".",
    gone: "nowhere",
    common: "../common",
    "again.md": "SKILL.md",
  };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, user.path(`${LIBRARY}/linked/${name}`));
  const { stderr } = await user.hub("pull", "linked");
  assert.deepEqual(Object.keys(user.files(".pi/skills/linked")), ["SKILL.md", "again.md", "common/style.md"]);
  assert.ok(lstatSync(user.path(".pi/skills/linked/common")).isDirectory());
  assert.equal(stderr.match(/left out/g).length, 6);
});

test("pi-skill-hub's manifest and folders keep working", async (t) => {
  const user = new User(t).withExamples();
  user.skill("Quilt Maker", "Draws quilts.", { folder: "quilt" });
  const folders = { "pdf-tools": "pdf-tools", "git-rescue": "git-rescue", "Quilt Maker": "quilt" };
  const skills = Object.entries(folders).map(([name, folder]) => {
    const source = user.path(`${LIBRARY}/${folder}`);
    cpSync(source, user.path(`.pi/skills/${name}`), { recursive: true });
    return { name, source, pulledAt: "2026-07-01T10:00:00.000Z" };
  });
  user.write(MANIFEST, `\ufeff${JSON.stringify({ version: 1, skills }, null, 2).replaceAll("\n", "\r\n")}`);
  appendFileSync(user.path(`${PDF}/SKILL.md`), "mine");
  assert.deepEqual(
    (await user.ok("list")).skills.map((skill) => skill.state),
    ["unverified", "clean", "clean"],
  );
  assert.ok((await user.ok("search", "quilts")).results[0].installed);
  await user.fails("remove", "pdf-tools");
  assert.match((await user.text("diff", "pdf-tools")).stdout, /\+mine/);
  await user.ok("remove", "git-rescue");
  assert.deepEqual(
    (await user.hub("update")).json.skills.map((skill) => skill.status),
    ["unverified", "unchanged"],
  );
  const after = Object.fromEntries(user.manifest().skills.map((skill) => [skill.name, skill]));
  assert.deepEqual(after["pdf-tools"], skills[0]);
  assert.match(after["Quilt Maker"].hash, /^sha256:/);
  assert.ok(user.has(".pi/skills/Quilt Maker/SKILL.md"));
});

test("pull and status say when Pi does not trust the project", async (t) => {
  const user = new User(t).withExamples();
  assert.match((await user.text("pull", "pdf-tools")).stdout, /headless runs need --approve/);
  assert.match((await user.text("status")).stdout, /headless runs need --approve/);
  user.write("~/.pi/agent/trust.json", { [user.root]: true, [user.project]: null });
  assert.equal((await user.ok("status")).trust, null);
  user.write("~/.pi/agent/trust.json", { [user.root]: true, [user.project]: false });
  assert.match((await user.ok("status")).trust, /--approve/);
});

test("a project cannot make us write outside it", async (t) => {
  const user = new User(t).withExamples();
  for (const installDir of ["../out", "~/out", user.path("../out"), ".git/hooks", "."]) {
    user.write(".pi/skill-hub.json", { installDir });
    assert.match((await user.fails("pull", "pdf-tools")).message, /skill-hub\.json: `installDir`/);
  }
  user.write(".pi/skill-hub.json", {});
  mkdirSync(user.path("~/out"));
  symlinkSync(user.path("~/out"), user.path(".pi/skills"));
  assert.equal((await user.fails("pull", "pdf-tools")).kind, "unsafePath");
  symlinkSync(user.path("~/out/state"), user.path(".pi/skill-hub.state.json"));
  user.configure({ installDir: ".claude/skills" });
  await user.ok("setup", "--skip");
  assert.deepEqual(user.files("~/out"), {});

  user.configure({ installDir: "~/out" });
  await user.ok("pull", "pdf-tools");
  assert.ok(user.has("~/out/pdf-tools/SKILL.md"), "the user's own config may");
});

test("a project's own skill cannot link to the user's files, whatever library the project names", async (t) => {
  const user = new User(t);
  user.write("../private/tax.txt", "private");
  user.write("lure/SKILL.md", skillText("lure", "Has a link."));
  symlinkSync("../../private", user.path("lure/ref"));
  user.write(".pi/skill-hub.json", { library: ["~", ".."] });
  assert.equal((await user.hub("pull", "lure")).stderr.match(/is ignored in a project's file/g).length, 2);
  await user.ok("pull", "lure", "--library", "..");
  assert.deepEqual(Object.keys(user.files(".pi/skills/lure")), ["SKILL.md"]);
});

test("an installed skill is never swapped for a namesake of another library", async (t) => {
  const user = new User(t);
  const files = ["a", "b"].map((team) =>
    user.write(`~/${team}/skills/pdf/SKILL.md`, skillText("pdf", `Of team ${team}.`)),
  );
  user.configure({ library: ["~/a/skills", "~/b/skills"] });
  await user.ok("pull", files[1]);
  const before = user.files();
  await user.ok("pull", "pdf");
  await user.ok("update");
  assert.deepEqual(
    (await user.ok("search", "pdf")).results.filter((hit) => hit.installed).map((hit) => hit.path),
    [files[1]],
  );
  appendFileSync(files[1], "More.");
  assert.deepEqual(user.files(), before);
  await user.ok("update");
  assert.match(user.read(".pi/skills/pdf/SKILL.md"), /team b[\s\S]*More/);

  rmSync(user.path("~/.pi/agent/skill-hub"), { recursive: true });
  appendFileSync(files[1], "Yet more.");
  assert.equal((await user.hub("update")).json.skills[0].status, "noUpstream");
});

test("what a skill's .gitignore names stays behind, and a new execute bit comes along", async (t) => {
  const user = new User(t);
  user.skill("tool", "Runs a script.");
  user.write(`${LIBRARY}/tool/.gitignore`, ".env\nout/\n");
  for (const file of [".env", "out/log"]) user.write(`${LIBRARY}/tool/${file}`, "private");
  const script = user.write(`${LIBRARY}/tool/run.sh`, "echo");
  await user.ok("pull", "tool");
  assert.deepEqual(Object.keys(user.files(".pi/skills/tool")), [".gitignore", "SKILL.md", "run.sh"]);
  chmodSync(script, 0o755);
  assert.equal((await user.ok("update")).skills[0].status, "updated");
  assert.ok(statSync(user.path(".pi/skills/tool/run.sh")).mode & 0o100);
});

test("an update keeps the dependencies that were installed in a skill", async (t) => {
  const user = new User(t);
  user.skill("tool", "Runs a script.");
  await user.ok("pull", "tool");
  const module = user.write(".pi/skills/tool/node_modules/x/index.js", "");
  user.write(".pi/skills/tool/.venv/pyvenv.cfg", "");
  symlinkSync("lib", user.path(".pi/skills/tool/.venv/lib64"));
  user.skill("tool", "Runs a better script.");
  assert.equal((await user.ok("update")).skills[0].status, "updated");
  assert.ok(user.has(module) && user.has(".pi/skills/tool/.venv/pyvenv.cfg"));
});

test("a Git LFS pointer is never taken for the file unasked", async (t) => {
  const user = new User(t).withExamples();
  const [font, pointer] = [`${LIBRARY}/pdf-tools/font.ttf`, "version https://git-lfs.github.com/spec/v1\n"];
  user.write(font, "glyphs");
  await user.ok("pull", "pdf-tools");
  user.write(font, pointer);
  assert.match((await user.fails("pull", "pdf-tools")).message, /font\.ttf is only a Git LFS pointer/);
  const { code, json } = await user.hub("update");
  assert.deepEqual([code, json.skills[0].status, json.skills[0].conflicts], [1, "incomplete", ["font.ttf"]]);
  assert.equal(user.read(".pi/skills/pdf-tools/font.ttf"), "glyphs");
  const pinned = user.read(MANIFEST);
  rmSync(user.path(".pi/skills/pdf-tools"), { recursive: true });
  for (const manifest of [{ version: 1, skills: [{ name: "pdf-tools", source: "/gone", pulledAt: "" }] }, pinned]) {
    user.write(MANIFEST, manifest);
    assert.match((await user.fails("install")).message, /font\.ttf is only a Git LFS pointer/);
  }
  await user.ok("pull", "pdf-tools", "--force");
  for (const args of [["pull", "pdf-tools"], ["update"], ["install"]])
    assert.equal((await user.ok(...args)).skills[0].status, "unchanged");
});

test("an ignore file that hides the skills from Pi is pointed out", async (t) => {
  const user = new User(t).withExamples();
  assert.equal((await user.hub("pull", "pdf-tools")).stderr, "");
  user.write(".pi/skills/.gitignore", "\ufeff*/\r\n");
  for (const args of [["pull", "git-rescue"], ["install"], ["status"]])
    assert.match((await user.hub(...args)).stderr, /\.gitignore hides installed skills from Pi/);
});
