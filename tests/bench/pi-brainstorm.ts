/**
 * Times pi-brainstorm through the shell and through Pi. See docs/benchmarks/pi-brainstorm.md.
 *
 *   PROFILE=release node tests/bench/pi-brainstorm.ts meeting [DELAY_MS]
 *   PROFILE=release node tests/bench/pi-brainstorm.ts record [CHECKOUT_OF_THE_ORIGINAL]
 *   PROFILE=release node tests/bench/pi-brainstorm.ts live BASE_URL MODEL
 */
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { inTurn, scriptedModel } from "../harness/model.ts";
import { extension, RpcPi, runPi } from "../harness/pi.ts";
import { binary } from "../harness/sandbox.ts";
import { lines, Project, panel, rows, stance, TOPIC, USER_CONFIG } from "../pi-brainstorm/panel.ts";

const TOOL = binary("pi-brainstorm");
const BODY = "A paragraph of about the length that a seat writes. ".repeat(50);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const ms = (value) => Number(value.toFixed(1));

async function meeting(delay = "1000") {
  // Three rounds, two summaries and the conclusion follow one another.
  const floor = 6 * Number(delay);
  const table = {};
  for (const [name, via, inPi] of [
    ["endpoint seats, shell", "endpoint", false],
    ["Pi seats, shell", "pi", false],
    ["Pi seats, /brainstorm", "pi", true],
  ]) {
    const script = async ({ role }) => {
      await sleep(Number(delay));
      return role === "seat" ? `${BODY}\n${stance("Per user")}` : undefined;
    };
    const { box, calls } = await panel(undefined, script, { via });
    const pi = inPi && new RpcPi(box, extension("pi-brainstorm"));
    // Pi compiles an extension once and keeps the result.
    await (pi ? pi.request({ type: "get_state" }) : box.ok(["doctor"]));
    let peak = 0;
    const start = performance.now();
    if (pi) {
      await pi.request({ type: "prompt", message: `/brainstorm --auto ${TOPIC}` });
    } else {
      const { child, done } = box.start(TOOL, ["start", TOPIC, "--auto"]);
      const watch = setInterval(() => {
        peak = Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))?.[1] ?? peak);
      }, 200);
      child.on("exit", () => clearInterval(watch));
      await done;
    }
    const wall = performance.now() - start;
    const { report } = await box.ok(["show", (await box.ok(["list"])).meetings[0].name]);
    assert.equal(report.state, "concluded");
    table[name] = {
      calls: calls.length,
      "facilitator tokens in": report.facilitator.input,
      "wall ms": Math.round(wall),
      "over the delays": `${Math.round(wall - floor)} ms, ${ms((wall / floor - 1) * 100)}%`,
      "peak MB": peak ? ms(peak / 1024) : "",
    };
    await box.close();
  }
  console.table(table);
  console.log(`The binary is ${ms(statSync(TOOL).size / 1e6)} MB.`);
}

/** A meeting of `count` entries, as the original would have left it. */
async function filled(box, count) {
  const { meetingDir } = await box.ok(["new", TOPIC]);
  const index = Array.from({ length: count }, (_, n) => {
    const id = String(n + 1).padStart(4, "0");
    const [speaker, phase, summary] = [`Seat ${n % 4}`, "Round 1", `The one-sentence summary of entry ${id}.`];
    const path = `entries/${id}-seat_${n % 4}-round_1.md`;
    writeFileSync(join(meetingDir, path), `# ${speaker} (${phase}): ${summary}\n\n${BODY}`);
    return `${JSON.stringify({ id, speaker, phase, title: null, summary, path, timestamp: new Date().toISOString() })}\n`;
  });
  writeFileSync(join(meetingDir, "index.jsonl"), index.join(""));
  await box.ok(["repair", meetingDir]);
  spawnSync("sync", ["-f", meetingDir]);
  return meetingDir;
}

/** The median time of a whole process. Bash starts it, since Node takes longer to do so than it runs. */
function timed(box, args, runs = 101) {
  const loop = `for _ in $(seq ${runs}); do a=$EPOCHREALTIME; "$@" <body >/dev/null || exit; echo "[$a,$EPOCHREALTIME]"; done >times`;
  box.write("body", BODY);
  assert.equal(spawnSync("bash", ["-c", loop, "bash", TOOL, ...args], { cwd: box.project, env: box.env }).status, 0);
  return ms(median(lines(box.path("times")).map(([start, end]) => (end - start) * 1000)));
}

/** The median time that real Pi spends in each of three tools, with one extension loaded. */
async function throughPi(box, load, meetingDir) {
  const clock = `import { appendFileSync } from "node:fs";
    export default (pi) => {
      let start;
      pi.on("tool_execution_start", () => { start = performance.now(); });
      pi.on("tool_execution_end", ({ toolName }) => appendFileSync("times", JSON.stringify([toolName, performance.now() - start]) + "\\n"));
    };`;
  box.write("times", "");
  const last = rows(meetingDir).at(-1);
  const steps = Array.from({ length: 15 }, (_, n) => [
    { name: "meeting_read_index", args: { meetingDir, limit: 10 } },
    { name: "meeting_read_entry", args: { meetingDir, entryPath: last.path } },
    {
      name: "meeting_append_entry",
      args: { meetingDir, speaker: "A", phase: "P", summary: "s", content: `${Math.random()} ${n} ${BODY}` },
    },
  ]);
  await scriptedModel(box, inTurn(...steps.flat().map((call) => ({ calls: [call] }))));
  const names = steps[0].map((step) => step.name);
  const { tools } = await runPi(box, [...load, "-e", box.write("clock.ts", clock), "--tools", names.join(), "go"]);
  // Each side reads what the other wrote last.
  assert.ok(tools.every((tool) => !tool.isError) && tools[0].details.entries[0].id === last.id);
  const times = lines(box.path("times"));
  return Object.fromEntries(
    names.map((name) => [name, ms(median(times.filter(([tool]) => tool === name).map(([, time]) => time)))]),
  );
}

async function record(original?) {
  const [shell, inPi] = [{}, {}];
  // In memory a sync costs nothing, which leaves what an append takes beyond its syncs.
  for (const [place, folder] of [
    ["disk", process.env.TMPDIR ?? "/tmp"],
    ["tmpfs", "/dev/shm"],
  ]) {
    for (const count of [10, 10_000]) {
      process.env.TMPDIR = folder;
      const box = new Project();
      const dir = await filled(box, count);
      shell[`${count} entries, ${place}`] = {
        "--version": timed(box, ["--version"]),
        "index --limit 10": timed(box, ["index", dir, "--limit", "10"]),
        "read 5": timed(box, ["read", dir, "5"]),
        export: timed(box, ["export", "--html", dir], 3),
        repair: timed(box, ["repair", dir], 3),
        append: timed(box, ["append", dir, "--speaker", "A", "--phase", "P", "--summary", "s"]),
      };
      if (original)
        inPi[`${count}, ${place}, original`] = await throughPi(
          box,
          ["-e", join(original, "extensions/brainstorm.ts")],
          dir,
        );
      inPi[`${count}, ${place}, ours`] = await throughPi(box, extension("pi-brainstorm"), dir);
      assert.deepEqual((await box.ok(["repair", dir])).rewritten, []);
      await box.close();
    }
  }
  console.table(shell);
  console.table(inPi);
}

async function live(baseUrl, model) {
  const box = new Project();
  box.write(USER_CONFIG, { participants: [{ displayName: "Local", baseUrl, model, maxOutputTokens: 120 }] });
  const args = [
    "start",
    "Should a desktop app keep one thumbnail cache per user or per project?",
    "--auto",
    "--model",
    "Local",
  ];
  const { code, stdout, stderr } = await box.run("pi-brainstorm", args, { timeout: 3_600_000 });
  console.log(stderr, stdout);
  await box.close();
  assert.equal(code, 0);
}

const [part, ...rest] = process.argv.slice(2);
await { meeting, record, live }[part](...rest);
