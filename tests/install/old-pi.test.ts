/** The three extensions in the oldest Pi that they work with, and in one older still. */
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { runSync, until } from "../harness/deadline.ts";
import { inTurn, scriptedModel } from "../harness/model.ts";
import { extension, MODEL } from "../harness/pi.ts";
import { binary, repo } from "../harness/sandbox.ts";
import { panel, TOPIC } from "../pi-brainstorm/panel.ts";
import { recorded } from "../pi-openviking/live.ts";
import { rememberer } from "../pi-openviking/memory.ts";
import { EXAMPLES } from "../skill-hub/hub.ts";

const [OLDEST, TOO_OLD] = ["0.99.1", "0.87.1"];
/**
 * Nothing published after this day is installed. Both releases ship a shrinkwrap, but npm obeys one
 * only if the registry announces it, which not every mirror does.
 */
const PUBLISHED_BEFORE = "2026-10-01";
const ALL = ["skill-hub", "pi-brainstorm", "pi-openviking"].flatMap(extension);

/** The program of a Pi release, installed under the build folder the first time. */
function installPi(version) {
  const folder = join(dirname(dirname(binary("pi-brainstorm"))), "pi", `${version}-${PUBLISHED_BEFORE}`);
  // npm writes this file last.
  if (!existsSync(join(folder, "node_modules/.package-lock.json"))) {
    const args = ["install", "--prefix", folder, "--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund"];
    runSync("npm", [...args, "--before", PUBLISHED_BEFORE, `@earendil-works/pi-coding-agent@${version}`], {
      stdio: "pipe",
      timeout: 480_000,
    });
  }
  return join(folder, "node_modules/.bin/pi");
}

test("the docs name the oldest Pi that is tested", () => {
  for (const page of ["README.md", "README.zh-CN.md", "docs/install.md"])
    assert.ok(readFileSync(join(repo, page), "utf8").includes(`Pi ${OLDEST}`), page);
});

test("the oldest Pi serves a meeting's seats, from the shell and from inside", async (t) => {
  const seat = (model) => (model === "bravo" ? { tools: ["read", "bash"], contextWindow: 16_384 } : {});
  const reads = { calls: [{ name: "bash", args: { command: "seq 100000" } }] };
  const script = ({ model, body }) => (model === "bravo" && body.messages.length === 2 ? reads : undefined);
  const { box, calls } = await panel(t, script, { via: "pi", seat, models: ["alpha", "bravo"] });
  const pi = installPi(OLDEST);
  box.env.PI_BRAINSTORM_PI = pi;
  const { meetingDir, absences } = await box.ok(["start", TOPIC]);
  assert.deepEqual([absences, calls.length], [[], 4]);
  assert.ok(calls.some(({ body }) => JSON.stringify(body).includes("shortened to fit")));
  const inside = await box.exec(pi, [...MODEL, ...extension("pi-brainstorm"), "-p", "/meeting resume --conclude"]);
  assert.match(inside.stderr, /One cache per user/);
  const { report } = await box.ok(["show", meetingDir]);
  assert.deepEqual([report.state, report.absences, report.total.calls], ["concluded", [], 5]);
});

test("in the oldest Pi a model finds a skill and is given a memory, and its session is recorded", async (t) => {
  const user = await rememberer(t);
  user.write("~/.pi/agent/skill-hub.json", { library: [EXAMPLES] });
  await user.viking(["remember", "The nightly export writes to the quokka bucket."]);
  const search = { name: "skill_hub", args: { action: "search", query: "pdf" } };
  const { requests } = await scriptedModel(user, inTurn({ calls: [search] }));
  const pi = user.start(installPi(OLDEST), ["--mode", "rpc", ...MODEL, ...ALL], { input: null });
  pi.child.stdin.write(
    `${JSON.stringify({ type: "prompt", message: "Which bucket does the nightly export write to?" })}\n`,
  );
  await until(() => pi.output.stdout.includes('"agent_settled"'), "the answer");
  assert.doesNotMatch(pi.output.stdout, /extension_error|too old/);
  const { messages, tools } = requests.at(-1);
  assert.match(JSON.stringify(messages), /quokka.*pdf-tools/);
  const families = new Set(
    tools.map((tool) => /^(skill|viking|meeting)_/.exec(tool.function.name)?.[1]).filter(Boolean),
  );
  assert.deepEqual([...families].sort(), ["skill", "viking"]);
  await recorded(user, user.piSessions()[0]);
});

test("an older Pi is told so by every tool, and no seat is paid", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "pi" });
  const pi = installPi(TOO_OLD);
  box.env.PI_BRAINSTORM_PI = pi;
  const told = `Pi ${TOO_OLD} is too old: ${OLDEST} or later is needed; run \`pi update\``;
  const doctor = await box.cli(["doctor"]);
  assert.deepEqual(
    [doctor.code, doctor.json.seats.map(({ problem }) => problem.endsWith(told))],
    [1, [true, true, true, true]],
  );
  assert.ok((await box.error(["start", TOPIC])).message.includes(told));
  const inside = await box.exec(pi, [...MODEL, ...extension("pi-brainstorm"), "-p", `/brainstorm ${TOPIC}`]);
  assert.ok(inside.stderr.includes(told), inside.stderr);
  assert.equal(calls.length, 0);

  box.write("~/.pi/pi-openviking.jsonc", { enabled: false });
  const { stdout, stderr } = await box.exec(pi, [...MODEL, ...ALL, "-p", "Hello"]);
  assert.deepEqual(
    [stdout, stderr.trim().split("\n").sort()],
    ["Noted.\n", [`pi-openviking: ${told}`, `skill-hub: ${told}`]],
  );
});
