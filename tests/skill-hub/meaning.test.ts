/** Finding skills by meaning, with the real model. */
import assert from "node:assert/strict";
import { readFileSync, rmSync, statSync } from "node:fs";
import { test } from "node:test";
import { detachedDone, detachedIds, stopDetached } from "../harness/detached.ts";
import { installModel, MULTILINGUAL, realVector } from "../harness/embedding-model.ts";
import { eachFault } from "../harness/faults.ts";
import { serve } from "../harness/model.ts";
import { until } from "../harness/sandbox.ts";
import { User } from "./hub.ts";

const VECTORS = "~/.cache/pi-toolkit-vectors/skill-hub/skills";
const RECORD_BYTES = 404;
const BAKING = "my loaf never rises in the oven";
const stored = (user) => (user.has(VECTORS) ? statSync(user.path(VECTORS)).size / RECORD_BYTES : 0);

function withSkills(t, fillers = 0) {
  const user = new User(t).withExamples();
  user.skill("levain", "Sourdough bread: starter, dough hydration, proofing and baking.");
  for (let n = 0; n < fillers; n++)
    user.skill(`tax-${n}`, `Prepare form ${n} of the yearly tax return for a small firm.`);
  return user;
}

test("the vector of a text is the one that the model's reference implementation gives", () => {
  const expected = JSON.parse(readFileSync(new URL("fixtures/reference-vector.json", import.meta.url), "utf8"));
  const cosine = realVector(expected.text).reduce((sum, value, at) => sum + value * expected.vector[at], 0);
  assert.ok(cosine > 0.995, String(cosine));
});

test("a skill is found in words that it lacks, at once after it is added or edited", async (t) => {
  const user = withSkills(t);
  assert.ok(!(await user.found(BAKING)).includes("levain"));
  installModel(user);
  assert.equal((await user.found(BAKING))[0], "levain");
  assert.equal((await user.found("pdf"))[0], "pdf-tools");
  user.skill("levain", "Obedience training for puppies.");
  assert.ok(!(await user.found(BAKING)).includes("levain"));
  assert.equal((await user.found("my dog will not sit"))[0], "levain");
});

test("a search with no good answer says so, with the model and without", async (t) => {
  for (const install of [() => {}, installModel]) {
    const user = withSkills(t);
    install(user);
    const { code, json } = await user.hub("search", "book me a flight to Lisbon");
    assert.deepEqual([code, json], [1, { results: [] }]);
    assert.equal((await user.ok("search", "merge pdf files")).weak, undefined);

    user.skill("notes", "Keep notes.", { body: `${"Write things down. ".repeat(200)}Try xqzzy.` });
    assert.match((await user.text("search", "xqzzy")).stdout, /^No skill fits well. The closest:\nnotes /);
    assert.ok((await user.found("how do I feed xqzzy plover")).includes("notes"));
  }
});

test("Traditional and Simplified Chinese find each other, and the English model spoils no other script", async (t) => {
  const user = withSkills(t);
  user.skill("simplified", "鉴定饕餮纹铜器");
  user.skill("traditional", "飼養鸚鵡與烏龜");
  user.skill("unglossed", "六爻");
  user.skill("russian", "Ремонт велосипеда");
  const queries = {
    鑑定銅器: "simplified",
    鹦鹉乌龟: "traditional",
    帮我分析一下六爻: "unglossed",
    給視頻加字幕: "video-edit",
    生成投影片: "slide-deck",
    велосипеда: "russian",
  };
  for (const install of [() => {}, installModel]) {
    install(user);
    for (const [query, name] of Object.entries(queries)) assert.equal((await user.found(query))[0], name, query);
  }
});

test("the multilingual model finds across languages, and passes over the other model's vectors", async (t) => {
  const user = withSkills(t);
  installModel(user);
  await user.ok("reindex");
  installModel(user, MULTILINGUAL);
  assert.equal((await user.ok("status")).embeddings.cached, 0);
  for (const query of ["mein Brot geht beim Backen nicht auf", "как испечь хлеб", "パンの焼き方"]) {
    assert.equal((await user.found(query))[0], "levain", query);
  }
});

test("keywords answer while one process at low priority makes the vectors, and it resumes after a kill", async (t) => {
  const user = withSkills(t, 989);
  installModel(user);
  const first = await user.hub("search", "pdf");
  assert.equal(first.json.results[0].name, "pdf-tools");
  assert.match(first.stderr, /keywords alone, while the model reads 1000 skills in the background/);
  await until(() => stored(user) > 0, "the first vectors");
  const [pid, ...others] = detachedIds(user);
  assert.deepEqual([readFileSync(`/proc/${pid}/stat`, "utf8").split(" ")[18], others], ["19", []]);
  await stopDetached(user);
  assert.ok(stored(user) < 1000);

  assert.equal((await user.ok("reindex")).embeddings.cached, 1000);
  assert.equal(stored(user), 1000);
  const { json, stderr } = await user.hub("search", BAKING);
  assert.deepEqual([json.results[0].name, stderr], ["levain", ""]);
});

test("the background reads the library that the search named", async (t) => {
  const user = new User(t);
  installModel(user);
  for (let n = 0; n < 20; n++) user.write(`my skills/s${n}/SKILL.md`, `---\ndescription: Job ${n}\n---\n`);
  await user.hub("--library", "my skills", "search", "job");
  await detachedDone(user);
  assert.equal(stored(user), 20);
});

test("a configured endpoint is used in place of the model", async (t) => {
  const user = withSkills(t);
  installModel(user);
  const baseUrl = await serve(user, ({ input }, _request, response) => {
    const data = input.map((text) => ({ embedding: /loaf|slide/i.test(text) ? [1, 0] : [0, 1] }));
    response.end(JSON.stringify({ data }));
  });
  user.configure({ embeddings: { baseUrl, model: "m" } });
  assert.equal((await user.found(BAKING))[0], "slide-deck");
  assert.equal(stored(user), 0);
});

test("no fault while vectors are stored changes an answer", async (t) => {
  const user = withSkills(t);
  installModel(user);
  const expected = (await user.ok("search", BAKING)).results;
  const prepare = () => {
    rmSync(user.path("~/.cache/pi-toolkit-vectors"), { recursive: true, force: true });
    return { args: ["--json", "search", BAKING] };
  };
  await eachFault(
    user,
    "skill-hub",
    prepare,
    async ({ code, stdout }) => {
      if (code === 0) assert.deepEqual(JSON.parse(stdout).results, expected);
      assert.deepEqual((await user.ok("search", BAKING)).results, expected);
    },
    { limit: 6 },
  );
});
