/** What must not reach a seat, another user of the machine, or a repository. */
import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { chmodSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { textOf } from "../harness/model.ts";
import { extension, piBinary } from "../harness/pi.ts";
import { Project, panel, TOPIC, USER_CONFIG } from "./panel.ts";

const modeOf = (...path) => statSync(join(...path)).mode & 0o777;
const tracked = async (box) =>
  (await box.exec("sh", ["-c", "git init -q && git add .pi-meetings && git ls-files"])).stdout.trim().split("\n");

/** A session in which every message is a word in capitals, and each entry follows the one before unless it says otherwise. */
function session(box, entries) {
  const timestamp = "2026-01-01T00:00:00.000Z";
  const header = { type: "session", version: 3, id: "session", timestamp, cwd: box.project };
  const linked = entries.map((entry, n) => ({
    id: `e${n}`,
    parentId: entries[n - 1]?.id ?? (n ? `e${n - 1}` : null),
    timestamp,
    ...entry,
  }));
  return box.write("~/session.jsonl", [header, ...linked].map((entry) => `${JSON.stringify(entry)}\n`).join(""));
}
const usage = { input: 1, output: 1, cacheRead: 0, cacheWrite: 0, totalTokens: 2, cost: { total: 0 } };
const message = (id, fields) => ({ type: "message", id, message: { timestamp: 0, ...fields } });
const user = (word) => message(word, { role: "user", content: `${word}_WORD` });
const assistant = (word, stopReason = "stop") =>
  message(word, { role: "assistant", content: [{ type: "text", text: `${word}_WORD` }], stopReason, usage });
const edit = (targetId, content) => ({ type: "context_edit", targetId, replacement: content && { content } });
const compaction = (word, firstKeptEntryId) => ({
  type: "compaction",
  summary: `${word}_WORD`,
  firstKeptEntryId,
  tokensBefore: 9,
});

for (const [name, entries, expected] of [
  [
    "edits, branches and failed answers",
    [
      user("ASKED"),
      assistant("ABANDONED"),
      edit("ASKED", null),
      { ...assistant("REPLACED"), parentId: "ASKED" },
      user("REMOVED"),
      assistant("FAILED", "error"),
      assistant("ABORTED", "aborted"),
      message("shell", { role: "bashExecution", command: "EXCLUDED_WORD", output: "", excludeFromContext: true }),
      user("TWICE"),
      edit("TWICE", "FIRST_WORD"),
      edit("TWICE", [{ type: "text", text: "SECOND_WORD" }]),
      edit("REMOVED", null),
      edit("REPLACED", "INSTEAD_WORD and half a pair \ud83d"),
    ],
    ["ASKED", "INSTEAD", "SECOND"],
  ],
  [
    "compactions",
    [
      user("COMPACTED"),
      assistant("KEPT"),
      compaction("OLDER", "COMPACTED"),
      user("REMOVED"),
      edit("REMOVED", null),
      compaction("SUMMARY", "KEPT"),
      user("LATER"),
    ],
    ["SUMMARY", "KEPT", "LATER"],
  ],
  ["a compaction that keeps nothing", [user("COMPACTED"), compaction("SUMMARY", "none")], ["SUMMARY"]],
]) {
  test(`seats get of a conversation what Pi's own model gets: ${name}`, async (t) => {
    const { box, calls } = await panel(t, undefined, { models: ["alpha"] });
    const file = session(box, entries);
    const pi = (line) =>
      box.exec(piBinary, ["--model", "mock/main", ...extension("pi-brainstorm"), "--session", file, "-p", line]);
    await box.ok(["debate", TOPIC, "--conversation"], { env: { PI_SESSION_FILE: file } });
    await pi(`/debate ${TOPIC} --conversation`);
    await pi("Go on.");
    const words = (text) => text.match(/[A-Z]+(?=_WORD)/g);
    assert.deepEqual(
      calls.map(({ role, body }) => [role, words(JSON.stringify(body))]),
      ["seat", "seat", "main"].map((role) => [role, expected]),
    );
    for (const meeting of box.meetings()) {
      const dir = box.path(`.pi-meetings/${meeting}`);
      assert.deepEqual(words(box.read(join(dir, "attachments.json"))), expected);
      assert.deepEqual([modeOf(dir), modeOf(dir, "attachments.json")], [0o700, 0o600]);
    }
  });
}

test("no tool shows a seat a secret file, a copy of one, or a key under a harmless name", async (t) => {
  const { privateKey } = generateKeyPairSync("ed25519");
  const key = privateKey.export({ type: "pkcs8", format: "pem" });
  const secret = {
    id_ed25519_deploy: "",
    "infra/terraform.tfstate.backup": "",
    "infra/Credentials copy.JSON": "",
    "secrets/db_password": "",
    "notes.txt": key,
    "utf16.txt": key,
    "gcp.json": JSON.stringify({ private_key: key }),
    "ci_accessKeys.csv": "",
    "env.production": "",
    "admin.conf": "apiVersion: v1\nkind: Config\nusers:\n- user:\n    token: abc\n",
    "config/production": "",
    "dotfiles/logins": "",
  };
  // `ls` and `find` open no file, so they name those that only their content gives away.
  const named = ["admin.conf", "gcp.json", "notes.txt", "utf16.txt"];
  const plain = ["README.md", "i18n/en.key.json", "id_ed25519_deploy.pub", "secrets/mod.rs", "src/id_generator.rs"];
  const attempts = [
    { name: "grep", args: { pattern: "MARK" } },
    { name: "find", args: { pattern: "*" } },
    { name: "ls", args: { path: "infra" } },
    ...[...Object.keys(secret), "link.txt"].flatMap((path) =>
      ["read", "grep"].map((name) => ({ name, args: { path, pattern: "." } })),
    ),
  ];
  const results = ({ body }) => body.messages.filter(({ role }) => role === "tool").map(textOf);
  const script = (call) => (results(call).length === 0 ? { calls: attempts } : undefined);
  const { box, calls } = await panel(t, script, { via: "pi", models: ["alpha"] });
  for (const [path, text] of Object.entries(secret)) box.write(path, `# MARK\n${text}`);
  box.write("utf16.txt", Buffer.from(`\ufeffMARK\r\n${key.replaceAll("\n", "\r\n")}`, "utf16le"));
  for (const path of plain) box.write(path, "MARK");
  box.write("README.md", `MARK\n${key.replace(/\n.+\n/, "\n...\n")}`);
  symlinkSync("notes.txt", box.path("link.txt"));
  symlinkSync("config/production", box.path(".env"));
  symlinkSync(box.path("dotfiles/logins"), box.path("~/.netrc"));

  await box.ok(["debate", TOPIC]);
  const [grep, find, ls, ...refused] = results(calls[1]).map((text) => text.trim());
  assert.deepEqual(
    [grep, find, ls],
    [plain.map((path) => `${path}:1: MARK`).join("\n"), [...plain, ...named].sort().join("\n"), "(nothing)"],
  );
  assert.deepEqual(
    refused.map((text) => (/not available/.test(text) ? "refused" : text)),
    attempts.slice(3).map(({ name, args }) => (name === "grep" && named.includes(args.path) ? "(nothing)" : "refused")),
  );
  for (const path of [...Object.keys(secret), "link.txt"])
    assert.equal((await box.error(["debate", TOPIC, "--attach", path])).kind, "refused", path);
  await box.ok(["debate", TOPIC, ...plain.flatMap((path) => ["--attach", path])]);
});

test("a dotfiles repository's ignore rules do not reach a plain folder below it, and the folder's own do", async (t) => {
  const box = new Project(t);
  box.write("~/.gitignore", "*\n!.env\n");
  box.write("~/work/.gitignore", "/app/above.txt\n");
  box.write("~/work/app/.gitignore", "own.txt\n");
  for (const name of ["a.txt", "above.txt", "own.txt", ".env", "id_rsa"]) box.write(`~/work/app/${name}`, "Text");
  const listed = async () => (await box.ok(["-C", box.path("~/work/app"), "tool", "ls", "{}"])).text;
  // Dotfiles are also kept in a bare repository elsewhere, which leaves no `.git` at home.
  assert.equal(await listed(), ".gitignore\na.txt\n");
  for (const repository of ["~", "~/work"]) {
    await box.exec("git", ["init", "-q", box.path(repository)]);
    assert.equal(await listed(), ".gitignore\na.txt\n", repository);
  }
});

test("git takes a meeting's record, and no lock, attachment or leftover, of old meetings either", async (t) => {
  const { box } = await panel(t, undefined, { models: ["alpha", "bravo"] });
  box.write("notes.md", "The disk is small.");
  const commands = [
    ["start", TOPIC, "--attach", "notes.md"],
    ["new", "By hand"],
    ["resume", "paused"],
    ["append", "debate", "--speaker", "A", "--phase", "P", "--summary", "s"],
    ["repair", "review"],
  ];
  for (const command of commands) {
    await box.exec("rm", ["-rf", ".git", ".pi-meetings"]);
    for (const name of ["paused", "debate", "review"]) box.copyReleased(name);
    for (const left of ["paused/.manifest.json.tmp", ".new-1/meeting.json"]) box.write(`.pi-meetings/${left}`, "");
    await box.ok(command, { input: "A body" });
    const files = await tracked(box);
    assert.ok(files.includes(".pi-meetings/paused/journal.jsonl"));
    assert.deepEqual(
      files.filter((file) => /\/\.(?!gitignore)|attachments/.test(file)),
      [],
      command[0],
    );
  }
});

test("the user's own lines in the meetings' .gitignore stay, and ours are added once", async (t) => {
  const box = new Project(t);
  box.write(".pi-meetings/.gitignore", "\ufeff.lock\r\n!.seal\r\n*.html");
  for (const topic of ["One", "Two"]) await box.ok(["new", topic]);
  assert.equal(
    box.read(".pi-meetings/.gitignore"),
    "\ufeff.lock\r\n!.seal\r\n*.html\n.run.lock\nattachments.json\n.*.tmp\n/.new-*/\n",
  );
});

test("no file of a meeting, and no prompt, holds the user's folders", async (t) => {
  const { box, calls } = await panel(t, undefined, { models: ["alpha"] });
  const { participants } = JSON.parse(box.read(USER_CONFIG));
  const failing = { displayName: "Failing", command: 'echo "$PWD/run.py, $HOME/lib.py" >&2; exit 127' };
  const withGone = (command) => ({ participants: [...participants, failing, { displayName: "Gone", command }] });
  box.write(USER_CONFIG, withGone("echo Here"));
  const files = [
    box.write("../clients/acme/brief.md", "One"),
    box.write("~/clients/plan.md", "Two"),
    box.write("docs/in.md", "Three"),
  ];
  const { meetingDir } = await box.ok(["start", TOPIC, "--quorum=1", ...files.flatMap((file) => ["--attach", file])]);
  box.write(USER_CONFIG, withGone(["~/bin/gone"]));
  const { absences } = await box.ok(["resume", meetingDir, "--auto"]);
  await box.ok(["export", meetingDir]);

  const { attachments } = JSON.parse(box.read(join(meetingDir, "meeting.json")));
  assert.deepEqual(attachments, [{ name: "brief.md" }, { name: "plan.md" }, { name: "docs/in.md" }]);
  assert.match(absences[0].reason, /\.\/run\.py, ~\/lib\.py/);
  assert.match(absences.find(({ name }) => name === "Gone").reason, /no program ~\/bin\/gone/);
  assert.equal((await box.exec("grep", ["-rlE", `${box.root}|clients`, ".pi-meetings"])).stdout, "");
  assert.doesNotMatch(JSON.stringify(calls), new RegExp(`${box.root}|clients`));
  assert.equal(modeOf(meetingDir, "attachments.json"), 0o600);
});

test("resuming a released meeting makes its attachments private, and drops their absolute paths", async (t) => {
  const { box, calls } = await panel(t, undefined, { models: ["alpha", "bravo"] });
  const dir = box.copyReleased("paused");
  const [file, released] = [join(dir, "meeting.json"), box.read(join(dir, "meeting.json"))];
  box.write(file, released.replace("docs/cache.md", "/srv/clients/cache.md"));
  chmodSync(join(dir, "attachments.json"), 0o644);
  await box.ok(["resume", "paused"]);
  assert.match(calls[0].prompt, /attachment: cache\.md">\n# Cache/);
  assert.deepEqual([box.read(file), modeOf(dir, "attachments.json")], [released.replace("docs/", ""), 0o600]);
});

test("a topic typed in Pi names a file that it mentions by its whole path as the attachment does", async (t) => {
  const { box, calls } = await panel(t, undefined, { models: ["alpha"] });
  const [outside, inside] = [box.write("../clients/the brief.md", "One"), box.write("docs/in.md", "Two")];
  box.write("~/clients/plan.md", "Three");
  const line = `/debate Compare @"${outside}", @${inside} and @~/clients/plan.md.`;
  await box.exec(piBinary, ["--model", "mock/main", ...extension("pi-brainstorm"), "-p", line]);
  assert.equal((await box.ok(["list"])).meetings[0].topic, 'Compare @"the brief.md", @docs/in.md and @plan.md.');
  assert.match(calls[0].prompt, /One.*Two.*Three/s);
  assert.equal((await box.exec("grep", ["-rlE", `${box.root}|clients`, ".pi-meetings"])).stdout, "");
});

test("a topic given in the shell names its attachments in the same way, and attaches nothing by itself", async (t) => {
  const { box, calls } = await panel(t, undefined, { models: ["alpha"] });
  const [outside, inside] = [box.write("../clients/the brief.md", "One"), box.write("docs/in.md", "Two")];
  const atHome = box.write("~/clients/plan.md", "Three");
  box.write("../clients/near.md", "Four");
  box.write("other.md", "UNATTACHED");
  const topic = `Compare @${outside}, ${inside}, @~/clients/plan.md, @../clients/near.md and @other.md`;
  const attached = [outside, "docs/in.md", atHome, "../clients/near.md"].flatMap((file) => ["-a", file]);
  const { meetingDir } = await box.ok(["start", topic, ...attached]);
  assert.equal(
    (await box.ok(["list"])).meetings[0].topic,
    "Compare @the brief.md, docs/in.md, @plan.md, @near.md and @other.md",
  );
  assert.match(meetingDir, /-compare_the_brief/);
  assert.doesNotMatch(JSON.stringify(calls), /clients|UNATTACHED/);
  assert.equal((await box.exec("grep", ["-rlE", `${box.root}|clients`, ".pi-meetings"])).stdout, "");
});
