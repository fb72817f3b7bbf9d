/**
 * What the first release stored still opens. Its binary wrote `tests/released/skill-hub`: it added a git library and a
 * folder, and pulled `kiln` and `glaze`. Then the user edited `kiln`, and its library moved on. Only the home's path in
 * `libraries.json` was changed afterwards. `killed-update` is what its `update kiln` had changed when it was killed.
 */
import assert from "node:assert/strict";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { repo } from "../harness/sandbox.ts";
import { MANIFEST, User } from "./hub.ts";

const LIBRARIES = "~/.pi/agent/skill-hub/libraries.json";

function upgrader(t) {
  const user = new User(t);
  for (const part of ["home", "project"]) {
    cpSync(join(repo, "tests/released/skill-hub", part), user[part], { recursive: true });
  }
  user.write(LIBRARIES, user.read(LIBRARIES).replace("/home/user", user.home));
  return user;
}

const column = (rows, field) => Object.fromEntries(rows.map((row) => [row.name, row[field]]));

test("the libraries, the usage log and the onboarding state open", async (t) => {
  const user = upgrader(t);
  const { libraries } = await user.ok("library", "list");
  assert.deepEqual(column(libraries, "skills"), { pottery: 1, studio: 1 });
  assert.equal(column(libraries, "revision").pottery, "fbf7494024b0f6d2f6eccc43689e5e1cb9527227");
  const { searches, pulls, unanswered } = await user.ok("stats");
  assert.deepEqual([searches, pulls, unanswered], [2, 2, [{ text: "zebra", count: 1 }]]);
  await user.ok("remove", "--force", "kiln", "glaze");
  assert.equal((await user.ok("in-pi", "start")).onboard, false);
  rmSync(user.path(".pi/skill-hub.state.json"));
  assert.equal((await user.ok("in-pi", "start")).onboard, true);
});

test("an edited skill is listed, compared and updated with its edit", async (t) => {
  const user = upgrader(t);
  assert.deepEqual(column((await user.ok("list")).skills, "state"), { glaze: "clean", kiln: "edited" });
  assert.equal((await user.hub("install", "--check")).code, 1);
  const [{ local, upstream }] = (await user.ok("diff", "kiln")).skills;
  assert.match(local[0].patch, /^\+Load the shelves, tallest pots last\.$/m);
  assert.match(upstream[0].patch, /^\+Unload with gloves\.$/m);
  assert.equal((await user.ok("update", "kiln")).skills[0].status, "merged");
  assert.match(user.read(".pi/skills/kiln/SKILL.md"), /tallest pots last[\s\S]*with gloves/);
  await user.ok("install", "--force");
  await user.ok("install", "--check");
});

test("a pin is installed again as it was, and a receipt shows a dropped skill", async (t) => {
  const user = upgrader(t);
  const [before, manifest] = [user.files(), user.manifest()];
  rmSync(user.path(".pi/skills/glaze"), { recursive: true });
  assert.deepEqual(column((await user.hub("install")).json.skills, "status"), { glaze: "installed", kiln: "edited" });
  assert.deepEqual(user.files(), before);

  const other = upgrader(t);
  other.write(MANIFEST, { ...manifest, skills: manifest.skills.slice(1) });
  assert.equal(column((await other.ok("list")).skills, "state").glaze, "dropped");
});

test("an update takes back a file that was pulled although the library ignores it", async (t) => {
  const user = upgrader(t);
  assert.equal((await user.ok("update", "glaze")).skills[0].status, "updated");
  assert.deepEqual(Object.keys(user.files(".pi/skills/glaze")), ["SKILL.md"]);
  assert.ok(user.has("~/studio/glaze/.env") && !user.read(MANIFEST).includes(".env"));
});

test("an update that was killed half way is undone", async (t) => {
  const user = upgrader(t);
  const before = user.files();
  cpSync(join(repo, "tests/released/skill-hub/killed-update"), user.path(".pi/skills"), { recursive: true });
  assert.notDeepEqual(user.files(), before);
  await user.ok("list");
  assert.deepEqual(user.files(), before);
});
