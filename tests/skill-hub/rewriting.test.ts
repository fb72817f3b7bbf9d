/** What a command keeps when it rewrites an installed skill, and broken skills. */
import assert from "node:assert/strict";
import { chmodSync, lstatSync, mkdirSync, readlinkSync, rmSync, statSync, truncateSync } from "node:fs";
import { test } from "node:test";
import { link, modeOf } from "../harness/links.ts";
import { LIBRARY, MANIFEST, User } from "./hub.ts";

const TOOL = ".pi/skills/tool";
const column = (rows, field) => Object.fromEntries(rows.map((row) => [row.name, row[field]]));

function publish(user, version) {
  user.skill("tool", `Runs a script, in version ${version}.`);
  user.write(`${LIBRARY}/tool/.gitignore`, "*.local\n");
  user.write(`${LIBRARY}/tool/conf/settings.txt`, `version ${version}`);
  chmodSync(user.write(`${LIBRARY}/tool/scripts/run.sh`, `echo ${version}`), 0o755);
}

for (const args of [["update"], ["pull", "tool"], ["pull", "--force", "tool"], ["install"], ["install", "--force"]]) {
  test(`${args.join(" ")} keeps modes and all that it does not manage`, async (t) => {
    const user = new User(t);
    const manifests = [];
    for (const version of args[0] === "install" ? [2, 1] : [1]) {
      publish(user, version);
      await user.ok("pull", "tool");
      manifests.push(user.read(MANIFEST));
    }
    user.write(MANIFEST, manifests[0]);
    publish(user, 2);
    user.git(".", "init", "--quiet");
    user.write(".gitignore", ".env\n");
    const kept = [
      "scripts/node_modules/x/index.js",
      "conf/key.local",
      ".env",
      ".git/HEAD",
      "scripts/__pycache__/a.pyc",
    ];
    for (const path of kept) user.write(`${TOOL}/${path}`, "mine");
    mkdirSync(user.path(`${TOOL}/output/empty`), { recursive: true });
    link(user, `${TOOL}/data`, "../../../data");
    const modes = { "": 0o750, conf: 0o700, "conf/settings.txt": 0o600, "scripts/run.sh": 0o600, ".env": 0o400 };
    for (const [path, mode] of Object.entries(modes)) chmodSync(user.path(`${TOOL}/${path}`), mode);
    chmodSync(user.path(MANIFEST), 0o600);
    if (args.includes("--force")) user.write(`${TOOL}/conf/settings.txt`, "edited");

    await user.ok(...args);
    assert.deepEqual(
      [user.read(`${TOOL}/conf/settings.txt`), user.read(`${TOOL}/scripts/run.sh`)],
      ["version 2", "echo 2"],
    );
    for (const path of kept) assert.equal(user.read(`${TOOL}/${path}`), "mine");
    for (const [path, mode] of Object.entries(modes)) assert.equal(modeOf(user, `${TOOL}/${path}`), mode, path);
    assert.ok(user.has(`${TOOL}/output/empty`));
    assert.deepEqual([readlinkSync(user.path(`${TOOL}/data`)), modeOf(user, MANIFEST)], ["../../../data", 0o600]);
    await user.ok("install", "--check");
    assert.match((await user.fails("remove", "tool")).message, /which was not pulled/);
  });
}

test("files and folders may change places, but nothing is written through or over what is the user's", async (t) => {
  const user = new User(t);
  publish(user, 1);
  await user.ok("pull", "tool");
  const turn = (from, to) => {
    rmSync(user.path(`${LIBRARY}/tool/${from}`), { recursive: true });
    user.write(`${LIBRARY}/tool/${to}`, "turned");
  };
  turn("conf", "conf");
  turn("scripts/run.sh", "scripts/run.sh/a/main");
  await user.ok("update");
  assert.deepEqual(user.files(TOOL), user.files(`${LIBRARY}/tool`));

  user.write("~/notes/own.md", "mine");
  link(user, `${TOOL}/docs`, user.path("~/notes"));
  user.write(`${TOOL}/scripts/node_modules/x.js`, "mine");
  user.write(`${LIBRARY}/tool/docs/own.md`, "theirs");
  turn("scripts", "scripts");
  assert.deepEqual((await user.hub("update")).json.skills[0].conflicts, ["docs/own.md", "scripts"]);
  assert.match((await user.fails("pull", "tool")).message, /docs is in the way/);
  assert.match((await user.fails("pull", "--force", "tool")).message, /scripts is in the way/);
  rmSync(user.path(`${TOOL}/scripts/node_modules`), { recursive: true });
  await user.ok("pull", "--force", "tool");
  assert.deepEqual([lstatSync(user.path(`${TOOL}/docs`)).isDirectory(), user.read("~/notes/own.md")], [true, "mine"]);
});

test("a private file of the library is installed as a private one", async (t) => {
  const user = new User(t);
  publish(user, 1);
  chmodSync(user.path(`${LIBRARY}/tool/conf/settings.txt`), 0o600);
  await user.ok("pull", "tool");
  assert.equal(modeOf(user, `${TOOL}/conf/settings.txt`), 0o600);
});

test("a huge, unreadable or read-only skill stops no other", async (t) => {
  const user = new User(t);
  const names = ["big-here", "big-there", "closed-here", "closed-there", "frozen", "sound"];
  const publishAll = (version) => names.map((name) => user.skill(name, `In version ${version}.`));
  publishAll(1);
  await user.ok("pull", ...names);
  publishAll(2);
  for (const folder of [".pi/skills/big-here", `${LIBRARY}/big-there`]) {
    truncateSync(user.write(`${folder}/blob`, ""), 300 << 20);
  }
  for (const folder of [".pi/skills/closed-here", `${LIBRARY}/closed-there`])
    chmodSync(user.write(`${folder}/a`, ""), 0);
  chmodSync(user.path(".pi/skills/frozen"), 0o555);
  user.defer(() => chmodSync(user.path(".pi/skills/frozen"), 0o755));
  user.unprivileged();

  const edited = (await user.ok("list")).skills.filter(({ state }) => state === "edited");
  assert.deepEqual(Object.keys(column(edited, "state")), ["big-here", "closed-here"]);
  await user.ok("status");
  assert.equal(column((await user.ok("diff")).skills, "error")["big-there"].kind, "tooLarge");
  const { code, json } = await user.hub("update");
  assert.deepEqual(
    [code, json.skills.map(({ status }) => status)],
    [1, ["merged", "failed", "merged", "failed", "failed", "updated"]],
  );
  assert.equal(statSync(user.path(".pi/skills/big-here/blob")).size, 300 << 20);

  for (const name of ["big-there", "sound"]) rmSync(user.path(`.pi/skills/${name}`), { recursive: true });
  assert.equal((await user.fails("install")).kind, "tooLarge");
  assert.match(user.read(".pi/skills/sound/SKILL.md"), /version 2/);
});

test("an empty folder of the user's does not give way to a library's new file", async (t) => {
  for (const folder of ["out", "out/empty", "conf/empty"]) {
    const user = new User(t);
    publish(user, 1);
    await user.ok("pull", "tool");
    mkdirSync(user.path(`${TOOL}/${folder}`), { recursive: true });
    const [file] = folder.split("/");
    rmSync(user.path(`${LIBRARY}/tool/${file}`), { recursive: true, force: true });
    user.write(`${LIBRARY}/tool/${file}`, "theirs");
    assert.deepEqual((await user.hub("update")).json.skills[0].conflicts, [file]);
    assert.match((await user.fails("pull", "tool")).message, /is in the way/);
    assert.ok(user.has(`${TOOL}/${folder}`));
  }
});
