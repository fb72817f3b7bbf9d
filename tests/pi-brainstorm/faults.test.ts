/** Every writing command, killed or out of space at each step, read-only, and twice at once. */
import assert from "node:assert/strict";
import { appendFileSync, existsSync, mkdirSync, readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eachFault, snapshot } from "../harness/faults.ts";
import { assertSound, lines, Project, TOPIC, USER_CONFIG } from "./panel.ts";

/** Runs a command through every fault, each time from the sandbox as it is now. */
function faults(box, args, check, { limit, input }: Record<string, unknown> = {}) {
  const restore = snapshot(box);
  const prepare = () => {
    restore();
    return { args, input };
  };
  return eachFault(box, "pi-brainstorm", prepare, check, { limit });
}

const meetings = async (box) => (await box.ok(["list"])).meetings;
const succeeded = ({ results }) => results.filter(({ code }) => code === 0).length;
const backups = (dir) => readdirSync(dir).filter((name) => name.endsWith(".bak"));

async function withEntries(t, bodies) {
  const box = new Project(t);
  const dir = (await box.ok(["new", "The topic"])).meetingDir;
  for (const body of bodies) await box.append(dir, body);
  return { box, dir };
}

test("new makes a whole meeting or none, and clears what a kill left", async (t) => {
  const box = new Project(t);
  const check = async (run) => {
    const made = await meetings(box);
    assert.ok(made.length >= succeeded(run) && made.length <= run.results.length);
    for (const { meetingDir } of made) assertSound(meetingDir);
  };
  await faults(box, ["new", "The topic"], check, { limit: 8 });
  const [old, young] = ["old", "young"].map((name) => box.path(`.pi-meetings/.new-${name}`));
  for (const folder of [old, young]) mkdirSync(folder);
  utimesSync(old, 0, 0);
  await box.ok(["new", "x"]);
  assert.deepEqual([existsSync(old), existsSync(young)], [false, true]);
});

test("rename leaves one meeting, which takes the title when asked again", async (t) => {
  const { box, dir } = await withEntries(t, []);
  appendFileSync(join(dir, "blackboard.md"), "my own notes\n");
  const check = async () => {
    const [meeting, ...others] = await meetings(box);
    const { meetingDir } = await box.ok(["rename", meeting.name, "新 title"]);
    assert.deepEqual([others, assertSound(meetingDir), meetingDir.endsWith("-新_title")], [[], [], true]);
    assert.match(box.read(join(meetingDir, "blackboard.md")), /^# Meeting: 新 title\n.*my own notes/s);
  };
  await faults(box, ["rename", dir, "新 title"], check, { limit: 8 });
});

test("append stores its entry whole or not at all, and once when it is repeated", async (t) => {
  const { box, dir } = await withEntries(t, ["first"]);
  const args = [
    "append",
    dir,
    "--speaker",
    "B",
    "--phase",
    "P",
    "--summary",
    "its summary",
    "--title",
    "its title",
    "--once",
  ];
  const input = "whole body ".repeat(1000);
  const check = async (run) => {
    if (succeeded(run)) assert.equal(assertSound(dir).length, 2);
    await box.ok(args, { input });
    const [, { summary, title, path }, ...more] = assertSound(dir);
    assert.deepEqual([summary, title, more, backups(dir)], ["its summary", "its title", [], []]);
    assert.ok([path, "blackboard.md"].every((file) => box.read(join(dir, file)).includes(input)));
  };
  await faults(box, args, check, { input });
});

test("repair keeps all that it replaces, and is finished by the next", async (t) => {
  const { box, dir } = await withEntries(t, ["one", "two"]);
  box.write(join(dir, "index.jsonl"), box.read(join(dir, "index.jsonl")).slice(0, -30));
  box.write(join(dir, "manifest.json"), '{"theirs": "kept');
  appendFileSync(join(dir, "blackboard.md"), "my own notes\n");
  const check = async () => {
    await box.ok(["repair", dir]);
    assert.equal(assertSound(dir).length, 2);
    const kept = backups(dir)
      .sort()
      .map((name) => box.read(join(dir, name)));
    assert.match(kept.join(), /my own notes.*"id":"0002".*"theirs": "kept/s);
  };
  await faults(box, ["repair", dir], check, { limit: 12 });
});

test("export leaves the old page or the new", async (t) => {
  const { box, dir } = await withEntries(t, ["word ".repeat(2000)]);
  const page = (await box.run("pi-brainstorm", ["export", dir])).stdout;
  for (const [file, flags] of [
    [join(dir, "meeting.html"), ["--json"]],
    ["page.html", ["-o", "page.html"]],
  ]) {
    box.write(file, "old");
    await faults(box, ["export", dir, ...flags], (run) => {
      assert.ok(box.read(file) === page || (box.read(file) === "old" && !succeeded(run)));
      if (run.fault === "twice at once") assert.equal(succeeded(run), 2);
    });
  }
});

test("agents sync leaves each file whole, under its own name", async (t) => {
  const box = new Project(t);
  const file = (name) => `~/.pi/agent/agents/${name}.md`;
  box.write(USER_CONFIG, {
    participants: ["a", "b", "c"].map((name) => ({ displayName: name, agentName: name, model: "m" })),
  });
  box.write(file("a"), "<!-- managed-by: pi-brainstorm -->");
  box.write(file("c"), "my own");
  const check = async (run) => {
    if (run.fault === "twice at once") assert.equal(succeeded(run), 2);
    if (!succeeded(run)) await box.ok(["agents", "sync"]);
    const { agents } = await box.ok(["agents", "sync", "--check"]);
    assert.deepEqual(
      [agents.map(({ action }) => action), box.read(file("c"))],
      [["unchanged", "unchanged", "unmanaged"], "my own"],
    );
  };
  await faults(box, ["agents", "sync"], check, { limit: 8 });
});

for (const [name, before, args, entries] of [
  ["start", undefined, ["start", TOPIC, "--auto", "--attach", "notes.md"], 6],
  ["debate", undefined, ["debate", TOPIC, "--auto", "--max-cycles", "1"], 2],
  ["resume", ["start", TOPIC], ["--auto", "--feedback", "Mind the disk"], 7],
]) {
  test(`${name} loses no stored answer, and pays for none twice`, async (t) => {
    const box = new Project(t);
    const seat = { displayName: "A", command: `test -z "$CALLS" || echo 1 >>"$CALLS"; echo POSITION: Here` };
    box.write(USER_CONFIG, { participants: [seat] });
    box.write("notes.md", "The disk is small.");
    const command = before ? ["resume", (await box.ok(before)).meetingDir, ...args] : args;
    const check = async (run) => {
      const found = await meetings(box);
      assert.ok(found.length >= Math.min(succeeded(run), 1));
      for (const { meetingDir, state } of found) {
        const stored = lines(join(meetingDir, "journal.jsonl")).filter(({ event }) => event === "turn");
        // To run `start` again would pay for these once more.
        if (stored.length && !before && state !== "concluded")
          assert.doesNotMatch(run.stdout + run.stderr, /run the command again/);
        const heard = stored.some(({ role }) => role === "feedback");
        const env = { CALLS: box.write("calls", "") };
        const again = before && !heard ? command : ["resume", meetingDir, "--auto"];
        const report =
          state === "concluded" ? (await box.ok(["show", meetingDir])).report : await box.ok(again, { env });
        assert.equal(assertSound(meetingDir, TOPIC).length, entries);
        assert.equal(lines(env.CALLS).length, entries - stored.length - (before && !heard ? 1 : 0));
        assert.deepEqual([report.state, report.absences, backups(meetingDir)], ["concluded", [], []]);
        assert.match(box.read(join(meetingDir, "conclusion.md")), /POSITION: Here.*Total/s);
      }
    };
    await faults(box, command, check, { limit: 14 });
  });
}
