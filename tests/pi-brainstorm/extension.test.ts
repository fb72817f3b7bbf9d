import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inTurn, scriptedModel, textOf } from "../harness/model.ts";
import { extension, MODEL, piBinary, RpcPi, runPi } from "../harness/pi.ts";
import { repo, until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { isAlive, lines, never, ORIGINAL, Project, panel, rows, stance, TOPIC, USER_CONFIG } from "./panel.ts";

const OURS = extension("pi-brainstorm");
const toolsOf = (body) =>
  (body.tools ?? []).map((tool) => tool.function.name).filter((name) => name.startsWith("meeting_"));
const command = (pi, message) => pi.request({ type: "prompt", message });
const cardsOf = async (pi) =>
  (await pi.request({ type: "get_entries" })).data.entries
    .filter((entry) => entry.customType === "meeting-card")
    .map((entry) => entry.data);

test("/brainstorm runs to its conclusion with feedback, and the main model pays for none of it", async (t) => {
  const script = ({ model, step }) =>
    model === "bravo" && step === 1 ? `line\u2028break \x1b[2J\n${stance("Per\x1b user")}` : undefined;
  const { box, calls } = await panel(t, script, {
    via: "pi",
    seat: (model) => (model === "bravo" ? { displayName: "Night-Owl 2.5" } : {}),
  });
  box.write("notes.md", "The disk is small.");
  // No second Pi is needed.
  const pi = new RpcPi(box, OURS, { env: { PI_BRAINSTORM_PI: "no-such-pi" } });
  pi.prompt("We spoke of thumbnails.");
  await pi.settled();
  assert.deepEqual(toolsOf(calls[0].body), []);
  assert.doesNotMatch(JSON.stringify(calls[0].body), /meeting_/);

  const done = command(pi, `/brainstorm --conversation ${TOPIC} See @notes.md, and --force`);
  assert.match((await pi.ui("setWidget")).widgetLines[0], /^Round 1: Alpha thinking · Night-Owl 2\.5 thinking/);
  assert.equal((await pi.answer("select", { value: "Give feedback" })).title, "Round 1 is over");
  await pi.answer("editor", { value: "It must work read-only." });
  await pi.answer("select", { value: "Continue to Round 3" });
  await done;
  const [meeting] = (await box.ok(["list"])).meetings;
  assert.deepEqual([meeting.state, meeting.entryCount, calls.length], ["concluded", 16, 1 + 15]);
  assert.equal(meeting.topic, `${TOPIC} See @notes.md, and --force`);
  assert.match(
    calls.find((call) => call.step === 2).prompt,
    /The disk is small.*User: We spoke of thumbnails.*It must work read-only/s,
  );
  const cards = await cardsOf(pi);
  assert.equal(cards.length, 1 + 15);
  // Defects 6 and 7: a card has its speaker whole, and no control codes.
  const card = cards.find(({ heading }) => heading === "Night-Owl 2.5 · Round 1");
  assert.deepEqual([card.summary, card.open, card.body.split("\n")[0]], ["Per user", false, "line\u2028break [2J"]);

  pi.prompt("What did they say?");
  await pi.settled();
  const { body } = calls.at(-1);
  assert.match(body.messages.map(textOf).join("\n"), /One cache per user.*Dissent.*Delta/s);
  assert.doesNotMatch(JSON.stringify(body), /argument 2/);
  assert.deepEqual(toolsOf(body), ["meeting_read_index", "meeting_read_entry"]);
});

test("/debate runs to its conclusion, and however often it does, the main conversation gets under 2,000 tokens", async (t) => {
  // One character to a token, the worst that real text comes to.
  const dense = "缓存".repeat(3000);
  const script = ({ role, model }) =>
    /main|comparison/.test(role) ? undefined : `${dense}\n${stance(`${model} ${dense.slice(0, 400)}`, 80, dense)}`;
  const { box, calls } = await panel(t, script, { via: "pi" });
  const pi = new RpcPi(box, OURS);
  pi.prompt("Before");
  await pi.settled();
  const done = command(pi, `/debate ${TOPIC} --max-cycles 2`);
  await pi.answer("select", { value: "Run to the end" });
  await done;
  assert.equal((await box.ok(["list"])).meetings[0].stopReason, "cycleBudget");
  for (const feedback of ["More", "And more", "Yet more"])
    await command(pi, `/meeting resume --auto --yes ${feedback}`);
  assert.equal((await box.ok(["list"])).meetings[0].entryCount, 4 * 9 + 3 + 1);
  pi.prompt("After");
  await pi.settled();
  const [before, after] = calls
    .filter((call) => call.role === "main")
    .map(({ body }) => JSON.stringify([body.messages, body.tools]));
  const tokens = (text) => text.replace(/[ -~]/g, "").length + text.replace(/[^ -~]/g, "").length / 3;
  assert.match(after, /Dissent/);
  assert.ok(tokens(after) - tokens(before) < 2000, `${tokens(after) - tokens(before)} tokens`);
});

test("/meeting abort stops the calls and children, and /meeting resume goes on", async (t) => {
  let stuck = true;
  const slow = { model: "own", command: "test -e go && echo late && exit; sleep 600 & echo $! > pid; wait" };
  const { box, calls } = await panel(t, ({ model }) => (stuck && model === "charlie" ? never() : undefined), {
    via: "pi",
    seat: (model) => (model === "delta" ? slow : {}),
  });
  const pi = new RpcPi(box, OURS);
  const done = command(pi, `/brainstorm ${TOPIC}`);
  await pi.next((event) => /Alpha done · Bravo done/.test(event.widgetLines?.[0]));
  const pid = await until(() => calls.length === 3 && lines(box.path("pid"))[0]);
  await command(pi, "/debate another");
  assert.match((await pi.ui("notify")).message, /A meeting is running/);
  await command(pi, "/meeting abort");
  await done;
  assert.match((await pi.ui("notify")).message, /aborted.*\/meeting resume/);
  await until(async () => !(await isAlive(box, pid)), "the child to end");
  assert.equal((await box.ok(["list"])).meetings[0].stopReason, "aborted");
  stuck = false;
  box.write("go", "");
  const resumed = command(pi, "/meeting resume");
  await pi.answer("select", { cancelled: true });
  await resumed;
  await command(pi, "/meeting resume --auto");
  const { report } = await box.ok(["show", box.meetings()[0]]);
  assert.deepEqual([report.state, report.absences, calls.length], ["concluded", [], 12 + 1]);
});

test("a meeting ends with its Pi session, and Pi carries on", async (t) => {
  const { box, calls } = await panel(t, ({ role }) => (role === "seat" ? never() : undefined), { via: "pi" });
  const pi = new RpcPi(box, OURS);
  pi.prompt(`/debate ${TOPIC}`);
  await until(() => calls.length === 4);
  await pi.request({ type: "new_session" });
  await until(async () => (await box.ok(["list"])).meetings[0].stopReason === "aborted");
  pi.prompt("Still there?");
  await pi.settled();
  assert.deepEqual([(await pi.close()).code, pi.events.filter((event) => event.type === "extension_error")], [0, []]);
});

test("a slip in a slash command is not paid for, and a meeting that /reload ends says so", async (t) => {
  const { box, calls } = await panel(t, () => never());
  const terminal = new Terminal(box, piBinary, [...MODEL, ...OURS]);
  await terminal.see(/\[Extensions\]/);
  for (const [line, answer] of [
    ["/debate --help", /debate takes a topic, and the flags .*--max-cost/],
    ["/debate Which? --max-cycle 1", /debate has no flag --max-cycle\b/],
    ["/brainstorm --auot x", /no flag --auot; did you mean --auto\?/],
    ["/brainstorm -auto x", /no flag -auto; did you mean --auto\?/],
    ["/meeting resume see2027-01-02-x", /no meeting to resume/],
    ["/brainstorm --max-cycles=1 Which?", /brainstorm has no flag --max-cycles/],
  ]) {
    terminal.type(line);
    await terminal.see(answer);
  }
  assert.equal(calls.length, 0);
  terminal.type("/debate --force, --auth, --mode or `--models`, as @docs/desing.md says?");
  await terminal.see(/@docs\/desing.md is not a file, so it is not attached.*Cycle 1: Alpha thinking/s);
  terminal.type("/reload");
  await terminal.see(/Meeting aborted .*\/meeting resume.*Reloaded/s);
});

test("in the TUI, cards are short until expanded, and a checkpoint is a dialog", async (t) => {
  const { box } = await panel(t, undefined, { via: "pi" });
  await box.ok(["install-extension"]);
  delete box.env.PI_BRAINSTORM_BIN;
  const terminal = new Terminal(box, piBinary, [...MODEL, "--tui-mode", "regular"]);
  await terminal.see(/\[Extensions\]/);
  terminal.type(`/brainstorm ${TOPIC}`);
  const screen = await terminal.see(/Round 1 is over/);
  assert.match(screen, /Delta · Round 1 +Per project.*Key questions.*Continue to Round 2/s);
  assert.doesNotMatch(screen, /Here is argument/);
  terminal.press("Down", "Down", "Enter");
  await terminal.see(/Meeting concluded.*One cache per user/s);
  terminal.press("C-o");
  await terminal.see(/Here is argument 4 of step 3.*Who moved.*Total/s);
});

test("the toolkit's extensions are inert in a seat", async (t) => {
  const box = new Project(t);
  const { extensions } = JSON.parse(readFileSync(join(repo, "package.json"), "utf8")).pi;
  const probe = extensions.map((path, n) => `import factory${n} from ${JSON.stringify(join(repo, path))};`);
  // Each factory gets a Pi that fails on any use.
  probe.push(`export default async (pi) => {
    const untouchable = new Proxy({}, { get(_, name) { throw new Error("an extension used pi." + String(name)); } });
    ${extensions.map((_, n) => `await factory${n}(untouchable);`).join("\n")}
  };`);
  box.write("~/.pi/agent/extensions/probe.ts", probe.join("\n"));
  const { requests } = await scriptedModel(box, () => stance("Here"));
  box.write(USER_CONFIG, { participants: [{ displayName: "A", model: "mock/main", tools: ["bash"] }] });
  assert.deepEqual([(await box.ok(["debate", TOPIC])).absences, requests.length], [[], 1]);
  assert.match((await box.exec(piBinary, [...MODEL, "-p", "hi"])).stderr, /an extension used pi\./);
});

test("headless, a meeting stops at its checkpoint or runs through, and a failure is told without a turn", async (t) => {
  const { box, calls } = await panel(t);
  const print = (line, env?) => box.exec(piBinary, [...MODEL, ...OURS, "-p", line], { env });
  assert.match((await print(`/brainstorm -m Alpha ${TOPIC} ls -a`)).stderr, /Key questions.*Paused after Round 1/s);
  assert.equal((await box.ok(["list"])).meetings[0].topic, `${TOPIC} ls -a`);
  assert.match((await print("/meeting resume --auto Mind the disk")).stderr, /Concluded after Round 3/);
  assert.match(
    (await print("/debate x", { PI_BRAINSTORM_BIN: box.path("absent") })).stderr,
    /cannot start.*cargo install/s,
  );
  box.write(USER_CONFIG, "participants: 3");
  assert.match((await print("/debate x")).stderr, /yaml:1: `participants` must be a list/);
  assert.deepEqual([calls.length, calls.some((call) => call.role === "main")], [15, false]);
});

test("a managed agent gets the four tools, with the original's parameters, text and details", async (t) => {
  const box = new Project(t);
  box.copyOriginal();
  const { meetingDir: old } = await box.ok(["new", "x"]);
  const meetingDir = old.replace(/brainstorm-\d+$/, "a_title");
  const entry = {
    meetingDir,
    speaker: "GPT",
    phase: "Round 1",
    summary: "A timeout error.",
    content: "x".repeat(300_000),
  };
  const steps = [
    ["meeting_rename", { meetingDir: old, title: "A title" }],
    ["meeting_append_entry", entry],
    ["meeting_append_entry", entry],
    ["meeting_append_entry", { ...entry, speaker: " user" }],
    ["meeting_read_entry", { meetingDir, entryPath: "1" }],
    ["meeting_read_index", { meetingDir: `.pi-meetings/${ORIGINAL}`, limit: 1 }],
    ["meeting_read_entry", { meetingDir, entryPath: "manifest.json" }],
    ["meeting_rename", { meetingDir, title: "Late" }],
  ];
  const { requests } = await scriptedModel(box, inTurn(...steps.map(([name, args]) => ({ calls: [{ name, args }] }))));
  const names = "meeting_rename,meeting_append_entry,meeting_read_index,meeting_read_entry";
  const { tools } = await runPi(box, [...OURS, "--tools", names, "go"]);
  const parameters = Object.fromEntries(
    requests[0].tools.map(({ function: tool }) => [tool.name, Object.keys(tool.parameters.properties).join()]),
  );
  assert.deepEqual(parameters, {
    meeting_rename: "meetingDir,title",
    meeting_append_entry: "meetingDir,speaker,phase,title,summary,content",
    meeting_read_index: "meetingDir,limit",
    meeting_read_entry: "meetingDir,entryPath",
  });
  const [renamed, first, retry, asUser, read, index, notEntry, late] = tools;
  assert.deepEqual(renamed.details, { oldMeetingDir: old, newMeetingDir: meetingDir, title: "A title" });
  assert.equal(first.text, "Entry 0001 written: entries/0001-gpt-round_1.md — A timeout error.");
  assert.deepEqual(
    [retry.details, rows(meetingDir).length],
    [first.details, 1],
    "defect 4: a retry adds no second entry",
  );
  assert.match(asUser.text, /cannot speak as/, "defect 6");
  assert.ok(read.text.startsWith("Entry: entries/0001-gpt-round_1.md\n\n# GPT") && read.text.length < 51_000);
  assert.match(
    index.text,
    /^Meeting index \(1 of 4 entries\):\n {2}\[0004\] Night-Owl 2\.5 · Round 2 — .*\(entries\/0004/,
  );
  assert.deepEqual([asUser.isError, notEntry.isError, late.isError], [true, true, true]);

  requests.length = 0;
  await runPi(box, [...OURS, `What was decided in .pi-meetings/${ORIGINAL}?`]);
  assert.equal(toolsOf(requests[0]).join(), names);
});
