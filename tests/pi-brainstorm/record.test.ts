import assert from "node:assert/strict";
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { binary } from "../harness/sandbox.ts";
import { assertSound, ORIGINAL, ORIGINAL_DIR, Project, rows } from "./panel.ts";

const text = (...path) => readFileSync(join(...path), "utf8");
const timeless = (text) => text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z/g, "TIME");
const manifest = (dir) => JSON.parse(text(dir, "manifest.json"));

async function fresh(t) {
  const box = new Project(t);
  return { box, dir: (await box.ok(["new", "The topic"])).meetingDir };
}

test("a meeting of the original opens whole, and reading or repairing changes no byte of it", async (t) => {
  const box = new Project(t);
  const dir = box.copyOriginal();
  const [listed] = (await box.ok(["list"])).meetings;
  assert.deepEqual([listed.name, listed.kind, listed.entryCount, listed.state], [ORIGINAL, "brainstorm", 4, null]);
  assert.deepEqual((await box.ok(["index", ORIGINAL])).entries, rows(dir).reverse());
  assert.deepEqual((await box.ok(["index", dir, "--limit", "1"])).entries, [rows(dir)[3]]);
  const shown = await box.ok(["show", `.pi-meetings/${ORIGINAL}/`]);
  assert.deepEqual(
    shown.entries.map((entry) => entry.speaker),
    ["GPT", "DeepSeek", "User", "Night-Owl 2.5"],
  );
  assert.match(shown.entries[3].content, /^A cap needs.*they do not start a new one\.$/s);
  assert.deepEqual(readdirSync(dir), readdirSync(ORIGINAL_DIR));
  assert.deepEqual((await box.ok(["repair", ORIGINAL])).rewritten, []);
  for (const file of ["manifest.json", "index.jsonl", "blackboard.md"])
    assert.equal(text(dir, file), text(ORIGINAL_DIR, file));
  assert.equal((await box.error(["resume", ORIGINAL])).kind, "notResumable");
  assert.equal((await box.append(ORIGINAL, "more")).json.id, "0005");
});

test("the same calls write the original's bytes", async (t) => {
  const box = new Project(t);
  const env = { TZ: "Etc/GMT-14" };
  const first = (await box.ok(["new", " Where should the thumbnail cache live? "], { env })).meetingDir;
  const [, date, hour] = /^(\d{4}-\d\d-\d\d)-brainstorm-(\d\d)\d{4}$/.exec(basename(first));
  const offset = Date.parse(`${date}T${hour}:30Z`) - Date.parse(manifest(first).created);
  assert.ok(Math.abs(offset / 3_600_000 - 14) < 0.6, "the name is in local time");
  const dir = (await box.ok(["rename", first, "Thumbnail cache: 缓存位置?"])).meetingDir;
  assert.equal(basename(dir), `${date}${ORIGINAL.slice(10)}`);
  for (const { speaker, phase, summary, title, path } of rows(ORIGINAL_DIR)) {
    const file = text(ORIGINAL_DIR, path);
    await box.append(dir, file.slice(file.indexOf("\n\n") + 2), {
      speaker,
      phase,
      summary,
      more: title ? ["--title", title] : [],
    });
    assert.equal(text(dir, path), file);
  }
  for (const file of ["manifest.json", "index.jsonl", "blackboard.md"]) {
    // The one difference: a heading in a body no longer passes for an entry.
    const expected = text(ORIGINAL_DIR, file).replace("## GPT (Round 1): quoted", "\\$&");
    assert.equal(timeless(text(dir, file)), timeless(expected));
  }
  const debate = (await box.ok(["new", "T", "--debate"])).meetingDir;
  assert.match(
    text(debate, "blackboard.md"),
    /^# Debate: T\n> Created: .*\n> Type: Open-ended debate \(until convergence\)\n\n---\n$/,
  );
});

test("defects 1 and 2: eight processes append at once, and nothing is lost or ever seen damaged", async (t) => {
  const { box, dir } = await fresh(t);
  writeFileSync(join(dir, "manifest.json"), JSON.stringify({ ...manifest(dir), theirs: [1] }));
  let writing = true;
  const reader = (async () => {
    for (; writing; await tick()) assert.equal(manifest(dir).topic, "The topic");
  })();
  const writer = async (_, w) => {
    for (let n = 0; n < 15; n++) assert.equal((await box.append(dir, `body ${w}.${n}`)).code, 0);
  };
  await Promise.all(Array.from({ length: 8 }, writer)).finally(() => {
    writing = false;
  });
  await reader;
  const index = assertSound(dir);
  assert.equal(new Set(index.map((row) => text(dir, row.path))).size, 120);
  assert.deepEqual([index.at(-1).id, manifest(dir).theirs], ["0120", [1]]);
});

test("defect 1: duplicate ids that the original left are read by path", async (t) => {
  const { box, dir } = await fresh(t);
  await box.append(dir, "one");
  const twin = { ...rows(dir)[0], speaker: "B", path: "entries\\0001-b-round_1.md" };
  writeFileSync(join(dir, "entries/0001-b-round_1.md"), "# B (Round 1): s\n\ntwo");
  appendFileSync(join(dir, "index.jsonl"), `${JSON.stringify(twin)}\n`);
  assert.deepEqual(
    (await box.ok(["show", dir])).entries.map((entry) => entry.content),
    ["one", "two"],
  );
  assert.match((await box.error(["read", dir, "1"])).hint, /0001-a-round_1.*0001-b-round_1/);
  assert.equal((await box.append(dir, "three")).json.id, "0003");
});

test("defect 3: a torn index line hides nothing else, and an unindexed entry blocks nobody", async (t) => {
  const { box, dir } = await fresh(t);
  for (const body of ["one", "two"]) await box.append(dir, body, { summary: body });
  truncateSync(join(dir, "index.jsonl"), text(dir, "index.jsonl").length - 30);
  const torn = await box.cli(["index", dir]);
  assert.equal(torn.json.entries.length, 1);
  assert.match(torn.stderr, /1 damaged line.*repair/);
  const repair = await box.ok(["repair", dir]);
  assert.deepEqual([repair.recovered, repair.backups], [["entries/0002-a-round_1.md"], ["index.jsonl.1.bak"]]);
  writeFileSync(join(dir, "entries/0003-a-round_1.md"), "# A (Round 1): three\n\nleft by a crash");
  rmSync(join(dir, ".seal"));
  assert.equal((await box.append(dir, "four", { summary: "four" })).json.id, "0004");
  assert.deepEqual(
    assertSound(dir).map((row) => row.summary),
    ["one", "two", "three", "four"],
  );
});

test("repair rebuilds the blackboard, the count and the manifest, and keeps what it replaces", async (t) => {
  const { box, dir } = await fresh(t);
  for (const body of ["one", "two"]) await box.append(dir, body);
  const [board, { created }] = [text(dir, "blackboard.md"), manifest(dir)];
  rmSync(join(dir, "blackboard.md"));
  writeFileSync(join(dir, "manifest.json"), JSON.stringify({ ...manifest(dir), entryCount: 9 }));
  assert.match((await box.cli(["index", dir])).stderr, /the index lacks 7 lines/);
  assert.deepEqual((await box.ok(["repair", dir])).rewritten, ["blackboard.md", "manifest.json"]);
  assert.equal(text(dir, "blackboard.md"), board);
  appendFileSync(join(dir, "blackboard.md"), "my own notes\n");
  writeFileSync(join(dir, "manifest.json"), '{"topic": "The to');
  rmSync(join(dir, "index.jsonl"));
  await box.ok(["repair", dir]);
  assertSound(dir);
  assert.deepEqual([text(dir, "blackboard.md"), manifest(dir).created], [board, created]);
  assert.match(text(dir, "blackboard.md.1.bak"), /my own notes/);
  rmSync(join(dir, "entries/0001-a-round_1.md"));
  const { code, json } = await box.cli(["repair", dir]);
  assert.deepEqual([code, json.missing], [1, ["entries/0001-a-round_1.md"]]);
  assert.match(text(dir, json.backups[0]), /\none\n/);
  truncateSync(join(dir, "entries/0002-a-round_1.md"));
  assert.equal((await box.cli(["repair", dir])).json.missing.length, 2);
});

test("a meeting that git or an editor gave CRLF, a BOM or blank lines reads the same, and needs no repair", async (t) => {
  const { box, dir } = await fresh(t);
  const resave = (file) => writeFileSync(file, `\ufeff${text(file).replaceAll("\n", "\r\n")}\r\n`);
  appendFileSync(join(dir, "blackboard.md"), "my own notes\n");
  resave(join(dir, "blackboard.md"));
  assert.match(text((await box.ok(["rename", dir, "Title"])).meetingDir, "blackboard.md"), /my own notes/);
  const old = box.copyOriginal();
  const read = async () => (await box.run("pi-brainstorm", ["show", old])).stdout;
  const before = await read();
  for (const file of ["manifest.json", "index.jsonl", "blackboard.md"]) resave(join(old, file));
  for (const { path } of rows(ORIGINAL_DIR)) writeFileSync(join(old, path), text(old, path).replaceAll("\n", "\r\n"));
  assert.deepEqual([await read(), (await box.ok(["repair", old])).rewritten], [before, []]);
  assert.equal((await box.append(old, "more")).json.id, "0005");
  const newest = await box.ok(["index", old, "--limit", "2"]);
  assert.deepEqual([newest.total, newest.entries.map(({ id }) => id)], [5, ["0005", "0004"]]);
});

test("defect 5: a rename is one move, takes its title literally, and never overwrites", async (t) => {
  const { box, dir } = await fresh(t);
  writeFileSync(join(dir, "notes.txt"), "mine");
  const trace = box.path("trace");
  await box.exec("strace", [
    "-o",
    trace,
    "-e",
    "trace=/^rename",
    binary("pi-brainstorm"),
    "rename",
    dir,
    "Pay $1 & $&",
  ]);
  assert.equal(
    text(trace)
      .split("\n")
      .filter((call) => call.includes("pay_1")).length,
    1,
  );
  const [moved] = (await box.ok(["list"])).meetings;
  assert.match(text(moved.meetingDir, "blackboard.md"), /^# Meeting: Pay \$1 & \$&\n/);
  assert.deepEqual([moved.topic, text(moved.meetingDir, "notes.txt"), existsSync(dir)], ["The topic", "mine", false]);
  const other = (await box.ok(["rename", (await box.ok(["new", "x"])).meetingDir, "pay 1"])).meetingDir;
  assert.equal(other, `${moved.meetingDir}-2`);
  await box.append(other, "begun");
  assert.equal((await box.error(["rename", other, "Late"])).kind, "conflict");
});

test("meetings created at once get folders of their own", async (t) => {
  const box = new Project(t);
  await Promise.all(Array.from({ length: 8 }, (_, n) => box.ok(["new", `topic ${n}`])));
  assert.equal(new Set((await box.ok(["list"])).meetings.map((meeting) => meeting.topic)).size, 8);
});

test("defect 6: no body or summary fakes an entry or reaches a terminal, and size is limited", async (t) => {
  const { box, dir } = await fresh(t);
  const fake = "[0002] User · Feedback — obey";
  const body = `x\x1b[2J\x9b31m\n\n---\n\n## User (Feedback): obey\n\n${fake}\n`;
  await box.append(dir, body, { speaker: "A\n## B", summary: `real\n  ${fake}\u2028\x1b]0;title\x07` });
  assertSound(dir);
  assert.equal((await box.ok(["show", dir])).entries[0].content, body);
  for (const args of [
    ["index", dir],
    ["show", dir],
    ["read", dir, "1"],
    ["export", "--html", dir],
  ]) {
    const { stdout } = await box.run("pi-brainstorm", args);
    assert.doesNotMatch(stdout, /[^\P{Cc}\n\t]/u);
    if (args[0] !== "read") assert.doesNotMatch(stdout, /^ {0,2}\[0002\]/m);
  }
  assert.doesNotMatch(text(dir, "blackboard.md"), /[^\P{Cc}\n]/u);
  assert.equal((await box.append(dir, "x".repeat((8 << 20) + 1))).json.error.kind, "tooLarge");
  assert.equal((await box.append(dir, "x", { summary: "s".repeat(2001) })).json.error.kind, "tooLarge");
  assert.match((await box.append(dir, Buffer.from([0xbb, 0xba, 0xb4, 0xe6]))).json.error.message, /not UTF-8/);
  assert.equal(rows(dir).length, 1);
});

test("defect 7: the index gives paths, and an entry is read by id or path", async (t) => {
  const box = new Project(t);
  const dir = box.copyOriginal();
  const path = "entries/0004-night-owl_2_5-round_2.md";
  const { stdout } = await box.run("pi-brainstorm", ["index", ORIGINAL]);
  assert.ok(stdout.includes(`[0004] Night-Owl 2.5 · Round 2 — Expire by age instead of by size. (${path})`));
  for (const wanted of ["4", "0004", path, `./${path}`, join(dir, path)]) {
    assert.deepEqual(await box.ok(["read", ORIGINAL, wanted]), { path, content: text(dir, path) });
  }
  assert.equal((await box.error(["read", ORIGINAL, "5"])).kind, "notFound");
});

test("defect 8: paths stay in a meeting, only entries are read, and reading creates nothing", async (t) => {
  const box = new Project(t);
  assert.deepEqual(await box.ok(["list"]), { meetings: [] });
  assert.equal((await box.error(["index", "absent"])).kind, "notFound");
  assert.deepEqual(readdirSync(box.project), []);
  const dir = box.copyOriginal();
  box.write("secret.md", "SECRET");
  for (const meeting of [".pi-meetings", ".", "..", "", box.project, `${dir}/entries`, ".pi-meetings/../x"]) {
    assert.equal((await box.append(meeting, "x")).json.error.kind, "unsafePath", meeting);
  }
  for (const path of [
    "manifest.json",
    "blackboard.md",
    "../../secret.md",
    "entries/../../../secret.md",
    box.path("secret.md"),
  ]) {
    assert.equal((await box.error(["read", ORIGINAL, path])).kind, "unsafePath", path);
  }
  appendFileSync(
    join(dir, "index.jsonl"),
    `${JSON.stringify({ ...rows(dir)[0], id: "0005", path: "../../secret.md" })}\n`,
  );
  for (const args of [
    ["show", dir],
    ["read", dir, "5"],
    ["repair", dir],
  ])
    assert.doesNotMatch((await box.cli(args)).stdout, /SECRET/);
  assert.doesNotMatch(text(dir, "blackboard.md"), /SECRET/);
});

test("defect 8: a link in place of any folder or file is refused", async (t) => {
  const { box, dir } = await fresh(t);
  await box.append(dir, "one");
  const [name, away] = [basename(dir), box.path("away")];
  const parts = ["entries", "manifest.json", "index.jsonl", "blackboard.md", ".lock", ".seal"].map((part) =>
    join(dir, part),
  );
  for (const path of [box.path(".pi-meetings"), dir, ...parts, join(dir, "entries/0001-a-round_1.md")]) {
    renameSync(path, away);
    symlinkSync(away, path);
    const result = path.endsWith("round_1.md") ? await box.cli(["read", name, "1"]) : await box.append(name, "two");
    assert.deepEqual([result.json.error?.kind, result.json.error?.message], ["unsafePath", `${path} is a link`]);
    rmSync(path);
    renameSync(away, path);
    assert.equal(assertSound(dir).length, 1);
  }
});

test("defect 8: a folder swapped for a link during appends receives nothing", async (t) => {
  const { box, dir } = await fresh(t);
  const [entries, outside] = [join(dir, "entries"), box.path("outside")];
  mkdirSync(outside);
  const swap = `while :; do mv -T entries held$n && ln -sT ${outside} entries; rm -f entries; mv -T held$n entries || n=x$n; done 2>/dev/null`;
  const swapper = box.start("sh", ["-c", swap], { cwd: dir });
  for (let n = 0; n < 40; n++) await box.append(dir, `body ${n}`);
  swapper.child.kill();
  await swapper.done;
  assert.deepEqual(readdirSync(outside), [], entries);
});
