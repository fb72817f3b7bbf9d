import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { LIBRARY, skillText, User } from "./hub.ts";

/** Enough skills for the index to keep a segment across edits. */
function fill(user, count = 300) {
  for (let n = 0; n < count; n++)
    user.skill(`item-${n}`, `Stores goods of kind w${n % 17} on shelf s${n % 5}.`, { folder: `g${n % 3}/item-${n}` });
}

/** Lets file times age, so that the index trusts them, and indexes. */
async function settle(user) {
  await setTimeout(50);
  await user.ok("status");
}

const cacheFiles = (user) =>
  readdirSync(user.path("~/.cache/skill-hub"), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && entry.name !== "lock")
    .map((entry) => join(entry.parentPath, entry.name));

test("an added, edited, renamed or deleted skill shows in the very next search", async (t) => {
  const user = new User(t);
  fill(user);
  await settle(user);
  const file = user.skill("fresh", "About otters.", { folder: "g1/item-1/nested/fresh" });
  assert.deepEqual(await user.found("otters"), ["fresh"]);

  utimesSync(file, 1000, 1000);
  await settle(user);
  writeFileSync(file, skillText("fresh", "About herons."));
  utimesSync(file, 1000, 1000);
  assert.deepEqual([await user.found("otters"), await user.found("herons")], [[], ["fresh"]], "same size and time");

  await settle(user);
  renameSync(user.path(`${LIBRARY}/g1`), user.path(`${LIBRARY}/moved`));
  assert.match((await user.ok("search", "herons")).results[0].path, /moved\/item-1/);
  await settle(user);
  rmSync(user.path(`${LIBRARY}/moved/item-1/nested/fresh/SKILL.md`));
  assert.deepEqual(await user.found("herons"), []);
});

test("after any series of changes, the index answers as a new one would", async (t) => {
  const user = new User(t);
  fill(user);
  let seed = 7;
  const random = (below) => {
    seed = (seed * 48271) % 2147483647;
    return seed % below;
  };
  const search = async (env) => (await user.json("skill-hub", ["search", "w3 s2 gods", "-n", "40"], { env })).json;
  for (let round = 0; round < 8; round++) {
    for (let change = 0; change <= random(20); change++) {
      const n = random(320);
      if (random(3) === 0) rmSync(user.path(`${LIBRARY}/g${n % 3}/item-${n}`), { recursive: true, force: true });
      else user.skill(`item-${n}`, `Goods w${random(5)} s${random(3)}`, { folder: `g${n % 3}/item-${n}` });
    }
    await setTimeout(30);
    assert.deepEqual(await search({}), await search({ XDG_CACHE_HOME: join(user.root, `cache-${round}`) }));
  }
});

test("an unchanged library writes nothing, and a damaged cache gives the same answer", async (t) => {
  const user = new User(t);
  fill(user);
  await settle(user);
  const stamps = () => cacheFiles(user).map((file) => [file, statSync(file).mtimeMs]);
  const before = stamps();
  const expected = await user.ok("search", "w3 goods");
  assert.deepEqual(stamps(), before);
  const flipAfterHeader = (bytes) => bytes.map((byte, at) => (at > 4096 && at % 4096 === 9 ? ~byte : byte));
  for (const damage of [flipAfterHeader, (bytes) => bytes.subarray(0, bytes.length / 2), () => "", () => "junk"]) {
    for (const which of [/catalog$/, /\.segment$/]) {
      for (const file of cacheFiles(user).filter((file) => which.test(file)))
        writeFileSync(file, damage(readFileSync(file)));
      assert.deepEqual(await user.ok("search", "w3 goods"), expected);
    }
  }
  rmSync(user.path("~/.cache"), { recursive: true });
  user.write("~/.cache", "a file where the folder should be");
  assert.deepEqual(await user.ok("search", "w3 goods"), expected);
});

test("searches at once agree, with no index and with a stale one", async (t) => {
  const user = new User(t);
  fill(user);
  for (const word of ["otters", "herons"]) {
    user.skill("fresh", `About ${word}.`);
    const answers = await Promise.all(Array.from({ length: 6 }, () => user.found(word)));
    assert.deepEqual(answers, Array(6).fill(["fresh"]));
  }
});

test("a read-only cache and an unreadable skill do not stop a search", async (t) => {
  const user = new User(t).withExamples();
  await settle(user);
  user.skill("fresh", "About otters.");
  const locked = user.skill("locked", "About otters too.");
  user.unprivileged();
  chmodSync(locked, 0);
  execFileSync("chmod", ["-R", "a-w", user.path("~/.cache")]);
  user.defer(() => execFileSync("chmod", ["-R", "u+w", user.root]));
  const { json, stderr } = await user.hub("search", "otters");
  assert.deepEqual(
    json.results.map((hit) => hit.name),
    ["fresh"],
  );
  assert.match(stderr, /locked\/SKILL\.md/);
  chmodSync(locked, 0o644);
  assert.equal((await user.found("otters")).length, 2);
});

test("the walk follows links, survives loops, skips tool folders and stops at twelve levels", async (t) => {
  const user = new User(t);
  user.skill("deepest", "A marker.", { folder: "d/".repeat(12) });
  user.skill("too-deep", "A marker.", { folder: "e/".repeat(13) });
  user.skill("vendored", "A marker.", { folder: "node_modules/x" });
  user.write("~/elsewhere/linked/SKILL.md", skillText("linked", "A marker."));
  symlinkSync(user.path("~/elsewhere"), user.path(`${LIBRARY}/link`));
  symlinkSync(user.path("~/later"), user.path(`${LIBRARY}/dangling`));
  for (let n = 0; n < 9; n++) symlinkSync(user.path(LIBRARY), user.path(`~/elsewhere/loop-${n}`));
  user.write("~/unrelated/SKILL.md", skillText("unrelated", "A marker."));
  symlinkSync(user.home, user.path(`${LIBRARY}/home`));
  execFileSync("mkfifo", [user.path(`${LIBRARY}/d/SKILL.md`)]);
  user.skill("huge", "A marker.", { body: "x".repeat(5 << 20) });
  assert.deepEqual((await user.found("marker")).sort(), ["deepest", "linked"]);

  symlinkSync(user.path("~/elsewhere"), user.path(`${LIBRARY}/second-link`));
  await settle(user);
  rmSync(user.path(`${LIBRARY}/link`));
  user.write("~/later/SKILL.md", skillText("later", "A marker."));
  assert.deepEqual((await user.found("marker")).sort(), ["deepest", "later", "linked"]);
});

test("a link to a file costs no rewriting, and counts once it leads to a folder", async (t) => {
  const user = new User(t);
  fill(user, 600);
  symlinkSync(user.write("~/target", "a file"), user.path(`${LIBRARY}/g2/item-599/link`));
  await settle(user);
  const stamps = () => cacheFiles(user).map((file) => [file, statSync(file).mtimeMs]);
  const before = stamps();
  assert.deepEqual([await user.found("otters"), stamps()], [[], before]);
  rmSync(user.path("~/target"));
  user.write("~/target/SKILL.md", skillText("linked", "About otters."));
  assert.deepEqual(await user.found("otters"), ["linked"]);
});
