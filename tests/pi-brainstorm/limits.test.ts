/** Each stated limit, just below and just above, under a cap on memory and processor time. */
import assert from "node:assert/strict";
import { appendFileSync, statSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { capped } from "../harness/faults.ts";
import { serve } from "../harness/model.ts";
import { Project, panel, rows, TOPIC, USER_CONFIG } from "./panel.ts";

const run = (box, args, options?) => capped(box, "pi-brainstorm", ["--json", ...args], { megabytes: 256, ...options });

async function takes(box, args, options?) {
  const { code, stdout, stderr } = await run(box, args, options);
  assert.equal(code, 0, (stdout + stderr).slice(0, 500));
  return JSON.parse(stdout);
}

async function refuses(box, args, why, options?) {
  const { code, stdout, stderr } = await run(box, args, { seconds: 5, ...options });
  assert.equal(code, 2, (stdout + stderr).slice(0, 500));
  assert.match(JSON.parse(stdout).error.message, why);
}

test("the limits of a config", async (t) => {
  const box = new Project(t);
  const seats = (n) =>
    JSON.stringify({ participants: Array.from({ length: n }, (_, seat) => ({ displayName: `S${seat}`, model: "m" })) });
  const nested = (depth) => `a: ${"[".repeat(depth)}${"]".repeat(depth)}`;
  const copies = (n) => `a: &a ${"x".repeat(100_000)}\nb: [${"*a, ".repeat(n)}]`;
  const laughs = (levels) =>
    `a0: &a0 [!t x, 1.5, ~]\n${Array.from({ length: levels }, (_, n) => `a${n + 1}: &a${n + 1} [${`*a${n}, `.repeat(9)}]\n`).join("")}pad: [${"1,".repeat(20_000)}]`;
  for (const [below, above, why] of [
    ["#".repeat(256 << 10), "#".repeat((256 << 10) + 1), /larger than 256/],
    [`# ${"[".repeat(1000)}`, `# ${"{".repeat(1001)}`, /more than 1000/],
    [nested(100), nested(1000), /recursion limit/],
    [`${"- ".repeat(100)}x`, `${"- ".repeat(100_000)}x`, /recursion limit/],
    [copies(40), copies(30_000), /aliases expand to more than 4 MiB/],
    [laughs(4), laughs(30), /aliases expand/],
    ["a: &a [1]\nb: *a", "a: &a [*a]", /100 times the text/],
    [seats(16), seats(17), /1 to 16/],
    ["maxCycles: 100", "maxCycles: 101", /1 to 100/],
  ]) {
    box.write(".pi-brainstorm.yaml", below);
    await takes(box, ["config"]);
    box.write(".pi-brainstorm.yaml", above);
    await refuses(box, ["config"], why);
  }
});

test("the limits of a record", async (t) => {
  const box = new Project(t);
  await refuses(box, ["new", "x".repeat(100_001)], /100 kB/);
  const { meetingDir } = await takes(box, ["new", "x".repeat(100_000)]);
  const append = (labels) => {
    const flags = Object.entries({ speaker: "A", phase: "P", summary: "s", ...labels });
    return ["append", meetingDir, ...flags.flatMap(([flag, text]) => [`--${flag}`, text])];
  };
  for (const [flag, limit] of Object.entries({ speaker: 200, phase: 200, summary: 2000, title: 2000 })) {
    await takes(box, append({ [flag]: "缓".repeat(limit) }));
    await refuses(box, append({ [flag]: "缓".repeat(limit + 1) }), /longer than/);
  }
  assert.equal((await takes(box, ["index", meetingDir, "--limit", "1"])).entries[0].title.length, 2000);
  await takes(box, append({}), { input: "x".repeat(8 << 20) });
  await refuses(box, append({}), /larger than 8/, { input: "x".repeat((8 << 20) + 1) });
  truncateSync(join(meetingDir, "blackboard.md"), 1008 << 20);
  await takes(box, append({}));
  await refuses(box, append({}), /reached 1 GiB/);
  truncateSync(join(meetingDir, "index.jsonl"), 2 ** 30 + 1);
  await refuses(box, ["index", meetingDir], /index.jsonl is larger than 1 GiB/);
});

test("an entry that is too long or too deeply nested for Markdown is exported as plain text", async (t) => {
  const box = new Project(t);
  const { meetingDir } = await takes(box, ["new", "T"]);
  const nested = (depth, lines) => `${"- ".repeat(depth)}*a* <b>${"\nmore".repeat(lines)}`;
  const long = (size) => "*a* <b>".padEnd(size, " word");
  for (const body of [nested(200, 10_000), long(1 << 20), nested(201, 1), nested(100_000, 100_000), long(8 << 20)])
    await box.append(meetingDir, body);
  const page = box.read((await takes(box, ["export", meetingDir], { seconds: 20 })).path);
  assert.deepEqual(
    page.match(/(<em>a<\/em>|\*a\*) &#60;b&#62;/g).map((found) => found[0]),
    ["<", "<", "*", "*", "*"],
  );
});

test("show, export and repair need no room for a whole meeting", async (t) => {
  const box = new Project(t);
  const { meetingDir } = await takes(box, ["new", "T"]);
  for (let n = 1; n <= 200; n++)
    box.write(join(meetingDir, `entries/${`${n}`.padStart(4, "0")}-a-p.md`), `# A (P): s\n\n${"x".repeat(100_000)}`);
  // Its entries hold 20 MB.
  const small = { megabytes: 12 };
  assert.equal((await takes(box, ["repair", meetingDir], small)).entryCount, 200);
  appendFileSync(join(meetingDir, "blackboard.md"), "my own notes");
  assert.deepEqual((await takes(box, ["repair", meetingDir], small)).backups, ["blackboard.md.1.bak"]);
  assert.equal((await takes(box, ["show", meetingDir], small)).entries[199].content.length, 100_000);
  assert.match((await capped(box, "pi-brainstorm", ["show", meetingDir], small)).stdout, /x\n\n\[0200\] A/);
  assert.ok(statSync((await takes(box, ["export", meetingDir, "-o", "page.html"], small)).path).size > 20e6);
});

test("the limits of what a meeting is given, in a project with spaces and Chinese in its path", async (t) => {
  const { box } = await panel(t, undefined, { models: ["alpha"] });
  const file = "我的 项目/设计 notes.md";
  const debate = ["-C", "我的 项目", "debate", TOPIC, "--attach"];
  box.write(file, "x".repeat((4 << 20) + 1));
  symlinkSync("loop", box.path("我的 项目/loop"));
  await refuses(box, [...debate, "设计 notes.md"], /larger than 4/);
  await refuses(box, [...debate, "/dev/zero"], /larger than 4/);
  await refuses(box, [...debate, "loop"], /no such file/);
  box.write(file, "x".repeat(4 << 20));
  const { meetingDir } = await takes(box, [...debate, "设计 notes.md"]);
  const resume = ["-C", "我的 项目", "resume", meetingDir, "--feedback"];
  await refuses(box, [...resume, "x".repeat(100_001)], /100 kB/);
  assert.equal((await takes(box, [...resume, "x".repeat(100_000)])).state, "concluded");
});

test("the limits of a reply", async (t) => {
  const box = new Project(t);
  const piece = (content, finish_reason?) =>
    `data: ${JSON.stringify({ choices: [{ delta: { content }, finish_reason }] })}\n\n`;
  const endless = { words: piece("x".repeat(60_000)), line: "[0,".repeat(20_000) };
  const baseUrl = await serve(box, (body, _, response) => {
    if (body?.model === "full") return response.end(piece("x".repeat(1 << 20), "stop"));
    if (!body) return response.end();
    const pour = () => {
      while (!response.destroyed && response.write(endless[body.model]));
    };
    response.on("drain", pour);
    pour();
  });
  box.write(USER_CONFIG, {
    participants: ["full", "words", "line"].map((model) => ({ displayName: model, model, baseUrl })),
  });
  const { meetingDir, seats, absences } = await takes(box, ["debate", TOPIC]);
  assert.deepEqual(
    [seats[0].positions[0].cutOff, seats[1].positions[0].cutOff, absences[0].reason, rows(meetingDir).length],
    [null, "longer than 1 MiB", "the reply holds more than 8 MiB in one piece", 2],
  );
});
