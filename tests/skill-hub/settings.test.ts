import assert from "node:assert/strict";
import { test } from "node:test";
import { EXAMPLES, skillText, User } from "./hub.ts";

test("the project's keys replace the user's, and config shows their origins without secrets", async (t) => {
  const user = new User(t);
  const embeddings = { baseUrl: "http://127.0.0.1:1/v1", model: "m", apiKey: "sk-private", weight: 0 };
  user.configure({ library: [EXAMPLES], defaultLimit: 1, embeddings });
  const project = user.write(".pi/skill-hub.json", '\ufeff{\r\n  // ours\r\n  "library": ["技能 库"],\r\n}');
  for (const name of ["one", "two"]) user.write(`技能 库/${name}/SKILL.md`, skillText(name, "A marker."));
  assert.equal((await user.found("marker")).length, 1);
  assert.equal((await user.found("pdf", "--library", EXAMPLES))[0], "pdf-tools");
  const { stdout, json } = await user.json("skill-hub", ["config", "-C", user.project], { cwd: user.home });
  const sources = Object.fromEntries(json.settings.map(({ key, source }) => [key, source]));
  assert.deepEqual(
    [sources.library, sources.defaultLimit, sources.installDir],
    [project, user.path("~/.pi/agent/skill-hub.json"), "default"],
  );
  assert.doesNotMatch(stdout, /sk-private/);
});

test("a bad setting or a missing library names the file and the fix", async (t) => {
  const user = new User(t);
  assert.match((await user.fails("search", "pdf")).hint, /library add/);
  for (const [settings, message] of [
    ["{ nope", /line 1/],
    ["[]", /not a JSON object/],
    [{ defaultLimit: "8" }, /`defaultLimit`/],
    [{ defaultLimit: 0 }, /`defaultLimit`: must be from 1/],
    [{ library: 3 }, /`library`: expected a list/],
    [{ embeddings: { baseUrl: "example.com", model: "m" } }, /`embeddings.baseUrl`/],
    [{ embeddings: { baseUrl: "http://localhost", model: "m", weight: 7 } }, /`embeddings.weight`/],
    [{ library: ["~/gone"] }, /gone is not a folder/],
  ]) {
    user.configure(settings);
    const error = await user.fails("search", "pdf");
    assert.match(error.message, message);
    assert.match(error.message + error.hint, /agent\/skill-hub\.json/);
  }
  user.configure({ library: ["~/gone", EXAMPLES], defaultLimt: 3 });
  const { code, stderr } = await user.text("search", "pdf");
  assert.equal(code, 0);
  assert.match(stderr, /did you mean `defaultLimit`[\s\S]*gone is not a folder/);
});

test("errors go to stderr with a hint, and completions print", async (t) => {
  const user = new User(t).withExamples();
  assert.deepEqual(await user.text("pull", "video-edi"), {
    code: 2,
    signal: null,
    stdout: "",
    stderr: 'error: no skill is named "video-edi" in ~/.pi/skill-library\nhint: did you mean video-edit?\n',
  });
  assert.match((await user.text("completions", "bash")).stdout, /complete -F _skill/);
});
