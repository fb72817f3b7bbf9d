import assert from "node:assert/strict";
import { test } from "node:test";
import { loadSkills } from "@earendil-works/pi-coding-agent";
import cases from "./frontmatter-cases.json" with { type: "json" };
import { LIBRARY, skillText, User } from "./hub.ts";

/** What real Pi loads from the project's skills, as name to description. */
function inPi(user) {
  const options = {
    cwd: user.project,
    agentDir: user.agent,
    skillPaths: [user.path(".pi/skills")],
    includeDefaults: false,
  };
  return Object.fromEntries(loadSkills(options).skills.map((skill) => [skill.name, skill.description.trim()]));
}

test("every case that can be read is found, and loads in Pi once pulled", async (t) => {
  const user = new User(t);
  for (const { folder, file_name, text } of cases) user.write(`${LIBRARY}/${folder}/${file_name}`, text);
  const expected = cases.flatMap((one) => one.expect ?? []);
  assert.deepEqual([(await user.ok("status")).skills, (await user.ok("status")).skipped], [28, 3]);
  assert.deepEqual(await user.found("风筝"), ["kite-build"]);

  const { skills } = await user.ok("pull", ...expected.map((skill) => skill.name));
  assert.deepEqual(inPi(user), Object.fromEntries(expected.map((skill) => [skill.name, skill.description])));
  assert.equal(skills.filter((skill) => skill.repaired).length, 6, "what Pi can load is copied as it is");
  assert.equal((await user.hub("install", "--check")).code, 0);
});

test("a skill in UTF-16, or hidden by its own ignore file, loads in Pi once pulled", async (t) => {
  const user = new User(t);
  user.write(`${LIBRARY}/wide/SKILL.md`, Buffer.from(`\ufeff${skillText("wide", "宽字符")}`, "utf16le"));
  user.skill("hidden", "Ignores itself.");
  user.write(`${LIBRARY}/hidden/.gitignore`, "*.md\n");
  assert.equal((await user.hub("check")).json.findings.filter(({ kind }) => kind === "droppedByPi").length, 2);
  await user.ok("pull", "wide", "hidden");
  assert.deepEqual(inPi(user), { wide: "宽字符", hidden: "Ignores itself." });
});

test("whatever generated frontmatter we accept, Pi loads with the same meaning", async (t) => {
  const user = new User(t);
  const pieces = [
    ..."ab'\"[]{}#&*!|>%@`,?-:\\中\t ",
    ": ",
    " #",
    "\n",
    "\n  ",
    "\n- ",
    "\n  - ",
    "\n  k: ",
    "\n    ",
    "1",
    "~",
    "\n---x",
    "\ndescription: ",
  ];
  let seed = Number(process.env.SEED ?? 2);
  const random = (below) => {
    seed = (seed * 48271) % 2147483647;
    return seed % below;
  };
  const noise = () => Array.from({ length: random(7) }, () => pieces[random(pieces.length)]).join("");
  const texts = Array.from({ length: Number(process.env.CASES ?? 400) }, (_, n) =>
    n % 2
      ? `---\nname: s${n}\ndescription: ${noise()}\n---\nmarker`
      : `---\nname: s${n}\ndescription: d\nextra: ${noise()}\n---\nmarker`,
  );
  for (const [n, text] of texts.entries()) user.write(`${LIBRARY}/s${n}/SKILL.md`, text);
  const { results } = await user.ok("search", "marker", "--limit", "1000");
  assert.ok(results.length > texts.length * 0.8);
  await user.ok("pull", ...results.map((hit) => hit.name));
  const loaded = inPi(user);
  const wrong = results.filter((hit) => loaded[hit.name] !== hit.description);
  assert.deepEqual(
    wrong.map((hit) => [texts[hit.name.slice(1)], hit.description, loaded[hit.name]]),
    [],
  );
});
