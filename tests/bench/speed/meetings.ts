/** pi-brainstorm: whole meetings on a scripted model, and the commands on their record. */
import assert from "node:assert/strict";
import { cpSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { extension } from "../../harness/pi.ts";
import { mcpClient, Project, panel, SEATS, stance, TOPIC } from "../../pi-brainstorm/panel.ts";
import { finding, found, joined, judged, repository } from "../../pi-brainstorm/reviewers.ts";
import { bareProcess, program, shell, stopwatch, syncedWrite } from "./clock.ts";
import { below, prose } from "./inputs.ts";
import { options, original } from "./options.ts";
import { Pi, tools } from "./pi.ts";

const TOOL = "pi-brainstorm";
const DELAY_MS = 500;
const ONCE = { runs: 1 };

export const meeting = {
  title: "pi-brainstorm: a meeting",
  unit: "characters an answer",
  sizes: [260, 2600, 26_000],
  async run(table, size, lasting) {
    // Prose could leave a code fence open, and so swallow the position.
    const answers = Array.from({ length: 16 }, () => prose(size).replaceAll(/[`~]/g, ""));
    const answer = () => answers[below(answers.length)];
    const script = async (call) => {
      const { role, model } = call;
      // Each seat raises a finding of its own, so that a review makes every call that it can.
      if (role === "read") return delay(DELAY_MS, found(call, [finding({ title: model })]));
      if (role === "merge") return delay(DELAY_MS, joined(call));
      if (role === "check")
        return delay(
          DELAY_MS,
          judged(call, () => "confirmed | low"),
        );
      const reply = role === "seat" ? `${answer()}\n\n${stance(`Keep it in ${model.toUpperCase()}_DIR`)}` : undefined;
      return await delay(DELAY_MS, reply);
    };
    const [direct, viaPi] = [await panel(undefined, script), await panel(undefined, script, { via: "pi" })];
    lasting.defer(() => Promise.all([direct.box.close(), viaPi.box.close()]));
    const [time, timeViaPi] = [direct, viaPi].map(({ box }) => shell(table, box, TOOL));
    /** The calls on a meeting's critical path, one after another, with nothing between them. */
    const floor = async (count) => {
      const body = JSON.stringify({ model: SEATS[0], messages: [{ content: "" }, { content: "" }] });
      const call = async () => (await fetch(`${direct.baseUrl}/chat/completions`, { method: "POST", body })).text();
      const figure = await stopwatch(async () => {
        for (let step = 0; step < count; step++) await call();
      });
      table.add("floor", `${count} bare calls in a row`, figure);
    };
    // Pi compiles an extension the first time, and keeps the result.
    await viaPi.box.ok(["doctor"]);
    const pi = await Pi.start(viaPi.box, extension(TOOL));

    await time("start", [TOPIC, "--auto"], { ...ONCE, note: "endpoint seats" });
    assert.equal(direct.calls.length, 15);
    await timeViaPi("start", [TOPIC, "--auto"], { ...ONCE, note: "Pi seats" });
    table.add("Pi", "`/brainstorm`", await pi.command(`/brainstorm --auto ${TOPIC}`));
    await floor(6);

    const mcp = await mcpClient(direct.box);
    const tool = (name, args) =>
      stopwatch(async () => assert.ok(!(await mcp.callTool({ name, arguments: args })).isError));
    await time("ask", [TOPIC], ONCE);
    table.add("Pi", "`/ask`", await pi.command(`/ask ${TOPIC}`));
    table.add("MCP", "`ask`", await tool("ask", { question: TOPIC }), `${TOOL} mcp`);
    await floor(2);

    for (const { box } of [direct, viaPi]) {
      await repository(box);
      box.write("src/refund.py", "total = compute(order)\n".repeat(300));
    }
    await time("review", [], { ...ONCE, note: "300 lines" });
    table.add("Pi", "`/review`", await pi.command("/review"));
    table.add("MCP", "`review`", await tool("review", {}));
    await floor(3);

    await time("debate", [TOPIC, "--auto", "--max-cycles=2"], { ...ONCE, note: "two cycles" });
    table.add("Pi", "`/debate`, two cycles", await pi.command(`/debate --auto --max-cycles 2 ${TOPIC}`));
    await floor(4);

    const { meetingDir } = (await direct.box.cli(["start", TOPIC])).json;
    await time("resume", [meetingDir, "--auto", "--yes", "--feedback=Go on"], { ...ONCE, note: "after round 1" });
    const paused = (await viaPi.box.cli(["start", TOPIC])).json.meetingDir;
    table.add(
      "Pi",
      "`/meeting resume`, after round 1",
      await pi.command(`/meeting resume --auto --yes ${basename(paused)}`),
    );
    await floor(4);
    await pi.close();

    await time("doctor", [], { note: "endpoint seats" });
    await bareProcess(table, direct.box);
    await timeViaPi("doctor", [], { runs: 3, note: "Pi seats" });
    table.add("floor", "`pi --list-models`", await program(viaPi.box, ["pi", "--list-models"], { runs: 3 }));
  },
};

/** A meeting of `count` entries as the original would have left it, in a project with one meeting for every 20. */
async function filled(box, count) {
  const { meetingDir } = await box.ok(["new", TOPIC]);
  for (let copy = 1; copy < count / 20; copy++) cpSync(meetingDir, `${meetingDir}_${copy}`, { recursive: true });
  const index = Array.from({ length: count }, (_, n) => {
    const id = String(n + 1).padStart(4, "0");
    const [speaker, phase, summary] = [`Seat ${n % 4}`, "Round 1", `The one-sentence summary of entry ${id}.`];
    const path = `entries/${id}-seat_${n % 4}-round_1.md`;
    writeFileSync(join(meetingDir, path), `# ${speaker} (${phase}): ${summary}\n\n${prose(2600)}`);
    return `${JSON.stringify({ id, speaker, phase, title: null, summary, path, timestamp: new Date() })}\n`;
  });
  writeFileSync(join(meetingDir, "index.jsonl"), index.join(""));
  await box.ok(["repair", meetingDir]);
  await box.exec("sync", []);
  return meetingDir;
}

async function throughPi(box, load, meetingDir, side) {
  const calls = [];
  for (let round = 0; round < 11; round++) {
    const entry = { speaker: "A", phase: "P", summary: "s", content: prose(2600) };
    const empty = (await box.ok(["new", `${side} ${round}`])).meetingDir;
    calls.push(
      ["meeting_read_index", { meetingDir, limit: 10 }],
      ["meeting_read_entry", { meetingDir, entryPath: "entries/0005-seat_0-round_1.md" }],
      ["meeting_append_entry", { meetingDir, ...entry }],
      ["meeting_rename", { meetingDir: empty, title: `Title ${side} ${round}` }],
    );
  }
  return tools(
    box,
    load,
    calls.map(([name, args]) => [name, name, args]),
  );
}

export const record = {
  title: "pi-brainstorm: the record",
  unit: "entries",
  sizes: [10, 1000, 10_000],
  async run(table, size, lasting) {
    const box = new Project();
    lasting.defer(() => box.close());
    const [dir, time] = [await filled(box, size), shell(table, box, TOOL)];
    for (const name of ["show", "export", "repair"]) await time(name, [dir], { runs: 5 });
    table.add("floor", "`grep` of every file", await program(box, ["grep", "-rc", "e", dir], { runs: 5 }));
    await time("list", [], { note: "a meeting for every 20 entries" });
    const manifests = ["sh", "-c", "cat .pi-meetings/*/manifest.json"];
    table.add("floor", "`cat` of the manifests", await program(box, manifests));

    const theirs = options.originals ? await throughPi(box, original(TOOL), dir, "theirs") : {};
    const ours = await throughPi(box, extension(TOOL), dir, "ours");
    const tool = (name) => {
      table.add("Pi", `\`${name}\``, ours[name]);
      table.add("original", `\`${name}\``, theirs[name]);
    };
    await time("index", [dir, "--limit=10"]);
    tool("meeting_read_index");
    await time("read", [dir, "5"]);
    tool("meeting_read_entry");
    await time("append", [dir, "--speaker=A", "--phase=P", "--summary=s"], { input: prose(2600) });
    tool("meeting_append_entry");
    let empty = "";
    const before = async (run) => {
      empty = (await box.ok(["new", `Empty ${run}`])).meetingDir;
    };
    await time("rename", (run) => [empty, `Title ${run}`], { before });
    tool("meeting_rename");
    await time("new", (run) => [`Topic ${run}`]);
    await syncedWrite(table, box);
  },
};
