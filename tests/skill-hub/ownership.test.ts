/** A library's own folders, and skills that only share a name, are never replaced or deleted. */
import assert from "node:assert/strict";
import { appendFileSync, cpSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { test } from "node:test";
import { link } from "../harness/links.ts";
import { LIBRARY, MANIFEST, skillText, User } from "./hub.ts";

const MINE = ".pi/skills/mine";
const TEXT = skillText("mine", "Written by hand.");

/** Runs the tool as a model does, and gives what the command printed. */
const asModel = async (user, action, names) =>
  (await user.json("skill-hub", ["tool", "skill_hub"], { input: JSON.stringify({ action, names }) })).json;

/** Each way in which `.pi/skills/mine` is a library's own. It gives the library's folder. */
const LAYOUTS = {
  "the project is the library": () => ".",
  "the skills folder is the library": () => ".pi/skills",
  "the skill is the library": () => MINE,
  "the library is a link to the skills folder": (user) => {
    link(user, "~/shelf", user.path(".pi/skills"));
    return "~/shelf";
  },
  "the library links to the skill": (user) => {
    link(user, "~/shelf/other-name", user.path(MINE));
    return "~/shelf";
  },
  "the library links to the skill's file": (user) => {
    link(user, "~/shelf/mine/SKILL.md", user.path(`${MINE}/SKILL.md`));
    return "~/shelf";
  },
  "the skill is a link into the library": (user) => {
    rmSync(user.path(MINE), { recursive: true });
    user.write("~/shelf/mine/SKILL.md", TEXT);
    link(user, MINE, user.path("~/shelf/mine"));
    return "~/shelf";
  },
};

async function assertUntouchable(user, ...flags) {
  const rival = user.write("~/rival/mine/SKILL.md", skillText("mine", "Another one."));
  for (const args of [
    ["remove", "mine"],
    ["remove", "--force", "mine"],
  ])
    await user.fails(...args, ...flags);
  const { message } = await user.fails("pull", "--force", rival, "--library", "~/rival", ...flags);
  assert.match(message, /holds files of the library/);
  assert.ok((await asModel(user, "remove", ["mine"])).error);
  for (const args of [["update"], ["install", "--force"]]) await user.hub(...args, ...flags);
  assert.equal(user.read(`${MINE}/SKILL.md`), TEXT);
}

for (const [layout, arrange] of Object.entries(LAYOUTS)) {
  test(`no command changes a skill when ${layout}`, async (t) => {
    for (const given of ["added", "flag", "settings"]) {
      const user = new User(t);
      user.write(`${MINE}/SKILL.md`, TEXT);
      const library = arrange(user);
      const flags = given === "flag" ? ["--library", library] : [];
      if (given === "added") await user.ok("library", "add", library, "--name", "own");
      if (given === "settings") user.configure({ library: [library] });
      if (given === "flag") await assertUntouchable(user, ...flags);
      for (const force of [[], ["--force"]]) {
        assert.match((await user.fails("remove", "mine", ...force, ...flags)).message, /holds files of the library/);
      }
      for (const force of [[], ["--force"]]) {
        assert.equal((await user.ok("pull", "mine", ...force, ...flags)).skills[0].status, "unchanged");
      }
      await assertUntouchable(user, ...flags);
      if (given === "added") await user.ok("library", "remove", "own");
      user.configure({});
      await assertUntouchable(user);
    }
  });
}

test("a skill that the first release pulled onto itself is kept, in a library that is no longer listed", async (t) => {
  const user = new User(t);
  user.skill("mine", "Written by hand.");
  await user.ok("pull", "mine");
  const manifest = user.manifest();
  Object.assign(manifest.skills[0], { source: "./", path: MINE });
  user.write(MANIFEST, manifest);
  await assertUntouchable(user);
  appendFileSync(user.path(`${MINE}/SKILL.md`), "More.");
  await user.ok("update");
  await user.ok("install", "--check");
});

test("an installed skill that holds a library stays, and a copy in a project that is a library does not", async (t) => {
  const user = new User(t).withExamples();
  await user.ok("library", "add", ".");
  await user.ok("pull", "pdf-tools", "git-rescue");
  appendFileSync(user.path(`${LIBRARY}/pdf-tools/SKILL.md`), "More.");
  assert.equal((await user.ok("update", "pdf-tools")).skills[0].status, "updated");
  user.write(".pi/skills/pdf-tools/drafts/loom/SKILL.md", skillText("loom", "Weaves cloth."));
  user.configure({ library: [LIBRARY, ".pi/skills/pdf-tools/drafts"] });
  for (const command of ["pull", "remove"]) {
    assert.match((await user.fails(command, "--force", "pdf-tools")).message, /library .*drafts/);
  }
  await user.ok("remove", "git-rescue");
});

test("a library's skill is not taken for a copy of its twin in another library", async (t) => {
  const user = new User(t);
  user.skill("mine", "Written by hand.");
  user.write(`${MINE}/SKILL.md`, TEXT);
  await user.ok("library", "add", ".");
  await user.ok("pull", "mine");
  await assertUntouchable(user);
});

test("removing a library deletes its snapshot, and no folder of the user's beside it", async (t) => {
  const user = new User(t);
  const snapshots = "~/.pi/agent/skill-hub/libraries";
  user.write("~/team/loom/SKILL.md", skillText("loom", "Weaves cloth."));
  user.commit("~/team");
  for (const folder of ["added", "put-here"]) user.write(`${snapshots}/${folder}/mine/SKILL.md`, TEXT);
  await user.ok("library", "add", `${snapshots}/added`);
  await user.ok("library", "add", "~/team", "--ref", "main");
  await user.ok("library", "remove", "team", "added");
  assert.deepEqual(readdirSync(user.path(snapshots)).sort(), ["added", "put-here"]);
});

test("another skill of an installed name is refused with both named, and --force replaces it", async (t) => {
  for (const [first, second, name = "pdf"] of [
    ["~/a/lib/pdf", "~/b/other/pdf"],
    ["~/a/lib/pdf", "~/a/lib/drafts/pdf"],
    ["~/a/lib/pdf", "~/b/lib/pdf"],
    ["~/a/lib/pdf", "~/b/other/pdf", "PDF!"],
  ]) {
    const user = new User(t);
    const root = (folder) => folder.split("/").slice(0, 3).join("/");
    user.write(`${first}/SKILL.md`, skillText("pdf", "The first."));
    user.write(`${second}/SKILL.md`, skillText(name, "The second."));
    await user.ok("pull", first, "--library", root(first));
    user.write(".pi/skills/pdf/node_modules/x.js", "");
    const before = user.files();
    for (const library of [[root(second)], [root(first), root(second)]]) {
      user.configure({ library });
      for (const error of [await user.fails("pull", second), (await asModel(user, "pull", [second])).error]) {
        assert.ok(error.message.includes(`from ${first}, and ${name} from ${second} `), error.message);
      }
    }
    assert.deepEqual(user.files(), before);
    assert.equal((await user.ok("pull", "--force", second)).skills[0].status, "replaced");
    assert.match(user.read(".pi/skills/pdf/SKILL.md"), /The second/);
    assert.equal((await user.ok("install", "--check")).skills.length, 1);
  }
});

test("the same SKILL.md with other scripts is another skill, and an exact copy is not", async (t) => {
  const user = new User(t).withExamples();
  await user.ok("pull", "pdf-tools");
  cpSync(user.path(LIBRARY), user.path("~/copy"), { recursive: true });
  assert.equal((await user.ok("pull", "pdf-tools", "--library", "~/copy")).skills[0].status, "unchanged");
  user.write(`${LIBRARY}/pdf-tools/scripts/has-text.sh`, "other");
  assert.match((await user.fails("pull", "pdf-tools")).message, /is another skill/);
});

test("a pulled copy in a library stays once its source is gone", async (t) => {
  const user = new User(t);
  user.write("~/lib/mine/SKILL.md", TEXT);
  await user.ok("pull", "mine", "--library", "~/lib");
  await user.ok("library", "add", ".pi/skills");
  await user.ok("remove", "mine");
  await user.ok("pull", "mine", "--library", "~/lib");
  rmSync(user.path("~/lib"), { recursive: true });
  await assertUntouchable(user);
  await user.ok("library", "remove", "skills");
  await assertUntouchable(user);
});

test("--force keeps a folder with anything in it that a library links to", async (t) => {
  for (const isPulled of [true, false]) {
    const user = new User(t);
    user.write(`${isPulled ? `${LIBRARY}/mine` : MINE}/SKILL.md`, TEXT);
    if (isPulled) await user.ok("pull", "mine");
    user.write(`${MINE}/shared/only.txt`, "the only copy");
    user.skill("loom", "Weaves cloth.");
    link(user, `${LIBRARY}/loom/shared`, user.path(`${MINE}/shared`));
    for (const args of [["remove"], ["remove", "--force"], ...(isPulled ? [["pull", "--force"]] : [])]) {
      assert.match((await user.fails(...args, "mine")).message, /holds files of the library/);
    }
    assert.equal(user.read(`${LIBRARY}/loom/shared/only.txt`), "the only copy");
    rmSync(user.path(`${LIBRARY}/loom`), { recursive: true });
    assert.match((await user.fails("remove", "mine")).hint, /remove --force/);
    await user.ok("remove", "--force", "mine");
  }
});

test("a skill that moved and changed, or whose library did, is still the same skill", async (t) => {
  for (const kind of ["folder", "repository", "renamed library"]) {
    for (const command of [["update"], ["pull", "kiln"]]) {
      const user = new User(t);
      user.write("~/team/kiln/SKILL.md", skillText("kiln", "Fires pots."));
      if (kind === "repository") user.commit("~/team");
      await user.ok("library", "add", "~/team", ...(kind === "repository" ? ["--ref", "main"] : []));
      await user.ok("pull", "kiln");
      const firstPin = user.read(MANIFEST);
      let folder = "~/team/skills/kiln";
      if (kind === "renamed library") {
        folder = "~/crew/kiln";
        renameSync(user.path("~/team"), user.path("~/crew"));
        await user.ok("library", "remove", "team");
        await user.ok("library", "add", "~/crew");
      } else {
        mkdirSync(user.path("~/team/skills"));
        renameSync(user.path("~/team/kiln"), user.path(folder));
      }
      user.write(`${folder}/SKILL.md`, skillText("kiln", "Bakes tiles."));
      if (kind === "repository") {
        user.commit("~/team");
        await user.ok("library", "update");
      }
      for (const project of ["the first", "another with the same pin"]) {
        assert.equal((await user.ok(...command)).skills[0].status, "updated", `${kind}, ${project}`);
        assert.match(user.read(".pi/skills/kiln/SKILL.md"), /Bakes tiles/);
        user.write(MANIFEST, firstPin);
        user.write(".pi/skills/kiln/SKILL.md", skillText("kiln", "Fires pots."));
      }
    }
  }
});

test("a namesake in a library that merely replaced the first is another skill, and --force names its cost", async (t) => {
  for (const [scheme, second] of [
    ["", "b/skills/pdf"],
    ["", "b/skills/office/pdf"],
    ["", "b/other/pdf"],
    ["file://", "b/skills/pdf"],
  ]) {
    const user = new User(t);
    const add = (folder) => {
      const root = `~/${folder.split("/").slice(0, 2).join("/")}`;
      user.write(`~/${folder}/SKILL.md`, skillText("pdf", `From ${folder}.`));
      user.commit(root);
      return user.ok("library", "add", scheme + user.path(root));
    };
    await add("a/skills/pdf");
    await user.ok("pull", "pdf");
    await user.ok("library", "remove", "skills");
    rmSync(user.path("~/a"), { recursive: true });
    await add(second);
    user.write(".pi/skills/pdf/notes.md", "mine");
    const before = user.files();
    const { message, hint } = await user.fails("pull", "pdf");
    assert.match(message, /from \S*a\/skills.* from \S*b\/.* is another skill/);
    assert.match(hint, /discards your edits in notes\.md/);
    assert.equal((await user.hub("update")).code, 1);
    assert.deepEqual(user.files(), before);
  }
});

test("update names every edit that the pull --force in its hint would discard", async (t) => {
  const user = new User(t);
  user.skill("kiln", "Fires pots.");
  await user.ok("pull", "kiln");
  user.skill("kiln", "Bakes tiles.");
  user.write(".pi/skills/kiln/SKILL.md", skillText("kiln", "Dries clay."));
  user.write(".pi/skills/kiln/notes.md", "mine");
  assert.match((await user.text("update")).stdout, /discards your edits in SKILL\.md, notes\.md/);
  assert.match((await user.fails("pull", "kiln")).message, /local edits in SKILL\.md, notes\.md/);
});
