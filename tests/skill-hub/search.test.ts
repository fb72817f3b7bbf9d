import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { EXAMPLES, LIBRARY, User } from "./hub.ts";

test("the example library answers in English and Chinese, misspelt or in everyday words", async (t) => {
  const user = new User(t);
  for (const [query, expected] of [
    ["pdf extract", "pdf-tools"],
    ["视频字幕", "video-edit"],
    ["ＰＤＦ", "pdf-tools"],
    ["kuberntes", "kubernetes-debug"],
    ["postgre", "postgres-tuning"],
    ["power point", "slide-deck"],
    ["speakernotes", "slide-deck"],
    ["帮我做一份幻灯片", "slide-deck"],
    ["数据库查询太慢了", "postgres-tuning"],
    ["写周报", "weekly-report"],
    ["my site is sluggish", "web-performance"],
    ["optical character recognition", "pdf-tools"],
    ["汇报用的片子", "slide-deck"],
    ["reflog", "git-rescue"],
  ]) {
    assert.equal((await user.found(query, "--library", EXAMPLES))[0], expected, query);
  }
});

test("words that mean little alone find a topic together", async (t) => {
  const user = new User(t).withExamples();
  user.skill("lora-sft", "Fine tuning with LoRA.");
  assert.equal((await user.found("how do I adapt it to my own examples"))[0], "lora-sft");
  assert.deepEqual(await user.found("adapt"), []);
});

test("an abbreviation finds its words, but not one of them alone", async (t) => {
  const user = new User(t);
  user.skill("spelt", "Stops cross-site scripting.");
  user.skill("short", "Stops XSS.");
  user.skill("part", "Builds a site.");
  assert.deepEqual((await user.found("xss")).sort(), ["short", "spelt"]);
  assert.deepEqual(await user.found("cross site scripting"), ["spelt", "short", "part"]);
});

test("a word of three letters is not taken for another", async (t) => {
  const user = new User(t);
  user.skill("drives", "Blocks USB sticks.");
  user.skill("notes", "Use for notes.");
  assert.deepEqual(await user.found("usb"), ["drives"]);
});

test("a hit has the fixed fields, and nothing found is exit code 1", async (t) => {
  const user = new User(t).withExamples();
  await user.ok("pull", "pdf-tools");
  const { results } = await user.ok("search", "pdf", "video", "--limit", "2");
  assert.equal(results.length, 2);
  assert.ok(results[0].score >= results[1].score);
  const pdf = results.find((hit) => hit.name === "pdf-tools");
  assert.equal(pdf.path, user.path(`${LIBRARY}/pdf-tools/SKILL.md`));
  assert.deepEqual(
    results.map((hit) => hit.installed),
    results.map((hit) => hit === pdf),
  );
  const none = await user.hub("search", "zzzqqq");
  assert.deepEqual([none.code, none.json], [1, { results: [] }]);
  assert.equal((await user.fails("search", " ")).kind, "usage");
  assert.equal((await user.fails("search", "pdf", "--limit", "0")).kind, "usage");
});

test("the name outweighs the description, and that the body", async (t) => {
  const user = new User(t);
  user.skill("alpha", "Plans gardens for spring.", { body: "Mind the kiln today." });
  user.skill("beta", "Fires a kiln for pots.");
  user.skill("kiln", "Plans meals for winter.");
  assert.deepEqual(await user.found("kilns"), ["kiln", "beta", "alpha"]);
});

test("a word as typed outweighs one that only shares its stem", async (t) => {
  const user = new User(t);
  user.skill("review-excellence", "Raises the bar.");
  user.skill("excel-to-markdown", "Converts one workbook.");
  assert.equal((await user.found("excel"))[0], "excel-to-markdown");
});

test("one word finds the skill of that subject first, and a title counts beside a name", async (t) => {
  const user = new User(t);
  user.skill("finding-malware-hidden-in-pdf-attachments", "Scans a PDF with pdf-parser for PDF exploits.");
  user.skill("pdf-convert", "Turns a PDF into text, tables or images.");
  assert.equal((await user.found("pdf"))[0], "pdf-convert");
  user.skill("jos-a", "Helps with papers.", { body: "# Cover letter\n\nWrite a short rebuttal, and then a long one." });
  user.skill("jos-b", "Helps with papers.", { body: "# Rebuttal\n\nWrite a cover letter, and a second cover letter." });
  assert.equal((await user.found("cover letter"))[0], "jos-a");
});

test("skills that share a name are all reachable, and exact copies show once", async (t) => {
  const user = new User(t);
  user.skill("notes", "Keeps meeting notes.", { folder: "a" });
  user.skill("notes", "Keeps lecture notes.", { folder: "b" });
  cpSync(user.path(`${LIBRARY}/a`), user.path(`${LIBRARY}/deep/copy`), { recursive: true });
  const { results } = await user.ok("search", "lecture notes");
  assert.deepEqual(
    results.map((hit) => hit.path),
    ["b", "a"].map((dir) => user.path(`${LIBRARY}/${dir}/SKILL.md`)),
  );

  const byName = await user.hub("pull", "notes");
  assert.match(user.read(".pi/skills/notes/SKILL.md"), /meeting/);
  assert.ok(byName.stderr.includes(`Others: ${results[0].id}`));
  await user.ok("pull", "--force", results[0].id);
  await user.ok("pull", "notes");
  assert.match(user.read(".pi/skills/notes/SKILL.md"), /lecture/, "a bare name keeps the installed variant");
  assert.deepEqual(
    (await user.ok("search", "lecture notes")).results.map((hit) => hit.installed),
    [true, false],
  );
  await user.ok("pull", "--force", results[1].path);
  assert.match(user.read(".pi/skills/notes/SKILL.md"), /meeting/);
  assert.equal((await user.fails("pull", "--force", results[0].id, results[1].id)).kind, "conflict");
});

test("one SKILL.md with different files beside it is different skills", async (t) => {
  const user = new User(t);
  const files = ["bare", "full", "twin"].map((folder) => user.skill("tool", "Runs a script.", { folder }));
  for (const folder of ["full", "twin"]) user.write(`${LIBRARY}/${folder}/run.sh`, "echo");
  const hits = async () => (await user.ok("search", "script")).results;
  const [bare, full, ...more] = await hits();
  assert.deepEqual([bare.path, full.path, more], [files[0], files[1], []]);
  assert.deepEqual((await user.ok("info", "tool")).variants, [{ id: full.id, path: full.path }]);
  await user.ok("pull", full.id);
  await user.ok("pull", "tool");
  assert.ok(user.has(".pi/skills/tool/run.sh"));
  assert.deepEqual(
    (await hits()).map((hit) => hit.installed),
    [false, true],
  );
  user.write(`${LIBRARY}/twin/run.sh`, "exit");
  assert.equal((await hits()).length, 3);
});

test("a skill's text cannot control the terminal, and a closed pipe is a success", async (t) => {
  const user = new User(t);
  user.skill("loud", '"Clears \\e[2J the \\u009b screen"');
  for (const args of [["search", "loud"], ["info", "loud"], ["check"]]) {
    assert.doesNotMatch((await user.text(...args)).stdout.replaceAll("\n", ""), /\p{Cc}/u);
  }
  const { child, done } = user.start(binary("skill-hub"), ["search", "loud"]);
  child.stdout.destroy();
  assert.deepEqual([(await done).code, (await done).stderr], [0, ""]);
});

test("suggest names a skill for a clear need, and otherwise stays silent", async (t) => {
  const user = new User(t).withExamples();
  const prompt =
    "Extract the text and tables from the PDF invoices in docs/ and merge the PDF files into one document.";
  assert.equal((await user.text("suggest", prompt)).stdout, "Library skills that may help: pdf-tools\n");
  for (const idle of [
    "hi",
    "rename the variable count to total in main.rs",
    "what does this function return?",
    "你好",
  ]) {
    const { code, stdout } = await user.text("suggest", idle);
    assert.deepEqual([code, stdout], [1, ""], idle);
  }
  await user.ok("pull", "pdf-tools");
  assert.deepEqual((await user.hub("suggest", prompt)).json, { results: [] });
  assert.equal((await user.ok("stats")).searches, 0, "a prompt is not logged");
});

test("stats shows what found nothing and what was never pulled; its log is bounded and optional", async (t) => {
  const user = new User(t).withExamples();
  user.write("~/.pi/agent/skill-hub/usage.jsonl", '{"at":"2027-01-01T","query":"cut sh');
  for (const query of ["zzzqqq", "ZZZQQQ", "kubectl", "ocr"]) await user.hub("search", query);
  await user.ok("pull", "pdf-tools");
  const stats = await user.ok("stats");
  assert.deepEqual(stats.unanswered, [{ text: "zzzqqq", count: 2 }]);
  assert.deepEqual(stats.neverPulled, [{ text: "kubernetes-debug", count: 1 }]);

  const log = "~/.pi/agent/skill-hub/usage.jsonl";
  for (const _ of [1, 2]) {
    user.write(log, "torn\n".repeat(110_000));
    await user.hub("search", "pdf");
  }
  assert.ok(user.read(log).length < 200 && user.read(log.replace("usage", "usage.old")).length === 550_000);
  await user.ok("stats", "--clear");
  user.configure({ stats: false });
  user.write(".pi/skill-hub.json", { stats: true });
  await user.hub("search", "pdf");
  assert.ok(!user.has(log));
});

test("check reports what Pi would drop, clashing names and weak descriptions", async (t) => {
  const user = new User(t);
  assert.deepEqual((await user.ok("check", EXAMPLES)).findings, []);
  user.skill("colon", "Use when: sowing seeds in rows");
  user.skill("twin", "Charts rainfall by county.", { folder: "one" });
  user.skill("twin", "Charts snowfall by county.", { folder: "two" });
  user.skill("vague", "A helper skill.");
  user.write(`${LIBRARY}/plain/SKILL.md`, "# No frontmatter");
  const { code, json } = await user.hub("check");
  assert.equal(code, 1);
  assert.deepEqual(json.findings.map(({ kind, path }) => `${kind} ${path.split("/").at(-2)}`).sort(), [
    "droppedByPi colon",
    "invalid one",
    "invalid two",
    "nameClash one",
    "nameClash two",
    "unusable plain",
    "weakDescription vague",
  ]);
});

test("info shows the files, scripts and size before a pull", async (t) => {
  const user = new User(t).withExamples();
  const info = await user.ok("info", "PDF-Tools");
  assert.deepEqual(info.keywords, ["pdf", "extract", "ocr", "forms"]);
  assert.deepEqual(info.scripts, ["scripts/has-text.sh"]);
  assert.equal(info.size, Object.values(user.files(`${LIBRARY}/pdf-tools`)).join("").length);
  assert.equal((await user.fails("info", "pdf-tols")).hint, "did you mean pdf-tools?");
});
