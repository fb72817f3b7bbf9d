import assert from "node:assert/strict";
import { test } from "node:test";
import { LIBRARY, User } from "./hub.ts";

const ABOUT = "description: Charts rainfall by county.";
const long = (length) => "Charts rainfall by county ".padEnd(length, "雨");

/** A folder, its frontmatter, and each finding that is due. `NAME` stands for the folder's name. */
const CASES = [
  ["plain", `name: NAME\n${ABOUT}`],
  ["full", `name: NAME\n${ABOUT}\nlicense: MIT\nallowed-tools: Read Bash(jq:*)\nmetadata:\n  version: 1.0\ntags: [a]`],
  ["a".repeat(64), `name: NAME\ndescription: ${long(1024)}\ncompatibility: ${long(500)}`],
  ["b".repeat(65), `name: NAME\n${ABOUT}`, /`name` has 65 characters/],
  ["pdf-tools", `name: PDF_Tools Pro\n${ABOUT}`, /only a-z/, /same as its folder's, "pdf-tools"/],
  ["Capital", `name: NAME\n${ABOUT}`, /only a-z/],
  ["盆景", `name: NAME\n${ABOUT}`, /only a-z/],
  ["-first", `name: NAME\n${ABOUT}`, /start or end/],
  ["last-", `name: NAME\n${ABOUT}`, /start or end/],
  ["two--hyphens", `name: NAME\n${ABOUT}`, /two hyphens/],
  ["nameless", ABOUT, /`name` is missing/],
  ["blank", `name: ""\n${ABOUT}`, /`name` is empty/],
  ["listed", `name: [NAME]\n${ABOUT}`, /`name` must be one string/],
  ["wordy", `name: NAME\ndescription: ${long(1025)}`, /`description` has 1025 characters/],
  ["picky", `name: NAME\n${ABOUT}\ncompatibility: ${long(501)}`, /`compatibility` has 501 characters/],
  ["unsaid", `name: NAME\n${ABOUT}\ncompatibility: ""`, /`compatibility` is empty/],
  ["tools", `name: NAME\n${ABOUT}\nallowed-tools: [Read]`, /`allowed-tools` must be one string/],
  ["nested", `name: NAME\n${ABOUT}\nmetadata:\n  a:\n    b: c`, /`metadata` must map/],
];

for (const [form, save] of Object.entries({
  plain: (text) => text,
  "BOM and CRLF": (text) => `\ufeff${text.replaceAll("\n", "\r\n")}`,
})) {
  test(`check holds skills to the Agent Skills specification: ${form}`, async (t) => {
    const user = new User(t);
    for (const [folder, yaml] of CASES) {
      user.write(`${LIBRARY}/${folder}/SKILL.md`, save(`---\n${yaml.replace("NAME", folder)}\n---\n`));
    }
    const { code, json } = await user.hub("check");
    assert.equal(code, 1);
    for (const [folder, , ...due] of CASES) {
      const found = json.findings.filter(({ kind, path }) => kind === "invalid" && path.split("/").at(-2) === folder);
      assert.equal(found.length, due.length, `${folder}: ${JSON.stringify(found)}`);
      for (const [at, { message }] of found.entries()) assert.match(message, due[at]);
    }
  });
}

test("a skill at a repository's root is not blamed for its snapshot's name", async (t) => {
  const user = new User(t);
  user.write("~/rain/SKILL.md", `---\nname: rain\n${ABOUT}\n---\n`);
  user.commit("~/rain");
  await user.ok("library", "add", "~/rain", "--ref", "main");
  await user.ok("check");
  await user.ok("check", ".", "-C", user.path("~/rain"));
});
