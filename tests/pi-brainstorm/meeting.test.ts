import assert from "node:assert/strict";
import { appendFileSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { binary, until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { conclusionOf, mark, nameOf, never, panel, rows, SEATS, stance, TOPIC, USER_CONFIG } from "./panel.ts";

const seatCalls = (calls, step) => calls.filter((call) => call.role === "seat" && call.step === step);
const onlyMeeting = (box) => box.path(`.pi-meetings/${box.meetings()[0]}`);

test("four seats and three rounds take 15 calls, with the seats of a round side by side", async (t) => {
  const { box, calls } = await panel(
    t,
    async ({ role, step }) => {
      // Nobody answers until all four have been asked.
      if (role === "seat") await until(() => seatCalls(calls, step).length === 4);
    },
    { seat: () => ({ cost: { input: 2, output: 10 } }) },
  );
  const report = await box.ok(["start", TOPIC, "--auto"]);
  assert.deepEqual(
    [report.state, report.stopReason, calls.length, report.total.calls],
    ["concluded", "completed", 15, 15],
  );
  assert.match(report.meetingDir, /\d{4}-\d\d-\d\d-where_should_the_cache_live$/);
  const phases = [1, 2, 3].flatMap((n) => [
    ...Array(4).fill(`Round ${n}`),
    n < 3 ? `Summary of Round ${n}` : "Conclusion",
  ]);
  assert.deepEqual(
    rows(report.meetingDir).map((row) => row.phase),
    phases,
  );
  for (const { usage } of report.seats) {
    assert.ok(usage.calls === 3 && usage.input > 0 && usage.output > 0 && usage.ms > 0 && !usage.estimated);
    assert.ok(Math.abs(usage.cost - (usage.input * 2 + usage.output * 10) / 1e6) < 1e-9);
  }
  assert.match(conclusionOf(report), /\| Delta +\| delta +\| 3 +\| \d+ +\| 0 +\| \d+ +\| \$0\.\d{4} +\| [\d.]+ s/);
  assert.deepEqual(await box.ok(["resume", report.meetingDir]), report);
  assert.equal(calls.length, 15);
});

test("without a terminal it stops at each checkpoint, and resume takes feedback", async (t) => {
  const { box, calls } = await panel(t);
  const { stdout, stderr, code } = await box.run("pi-brainstorm", ["start", "缓存放在哪里？"]);
  assert.equal(code, 0);
  assert.match(
    stdout,
    /Consensus.*Disagreements\n(Alpha|Bravo|Charlie|Delta) wants.*Key questions.*Next directions.*Paused after Round 1/s,
  );
  const [, name] = /pi-brainstorm resume (\S+)/.exec(stderr);
  const second = await box.ok(["resume", name, "--feedback", "Delta has a point: 必须只读"]);
  assert.deepEqual([second.state, second.stopReason, second.step, calls.length], ["paused", "awaitingFeedback", 2, 10]);
  for (const { prompt } of seatCalls(calls, 2)) {
    assert.ok(prompt.includes(`Delta is ${second.seats[3].peer}">\nDelta has a point: 必须只读`));
  }
  const { speaker, phase } = rows(second.meetingDir)[5];
  assert.deepEqual([speaker, phase], ["User", "Feedback after Round 1"]);
  assert.equal((await box.ok(["resume", name])).state, "concluded");
});

test("at a terminal it waits for feedback", async (t) => {
  const { box, calls } = await panel(t);
  const terminal = new Terminal(box, binary("pi-brainstorm"), ["start", TOPIC]);
  await terminal.see(/Next directions.*Feedback for Round 2/s);
  terminal.tmux("set-buffer", "Mind the disk\nand 内存\nand the rest");
  terminal.tmux("paste-buffer", "-p");
  await terminal.see(/Feedback for Round 3/);
  terminal.type("/concldue");
  await terminal.see(/is not one of.*Feedback for Round 3/s);
  terminal.type("/conclude");
  await terminal.see(/Concluded after Round 2: you asked for the conclusion.*\[exit 0\]/s);
  assert.match(seatCalls(calls, 2)[0].prompt, /Mind the disk\nand 内存\nand the rest/);
});

test("at a terminal, Enter goes on and Ctrl+D pauses", async (t) => {
  const { box } = await panel(t);
  const terminal = new Terminal(box, binary("pi-brainstorm"), ["start", TOPIC]);
  await terminal.see(/Feedback for Round 2/);
  terminal.press("Enter");
  await terminal.see(/Feedback for Round 3/);
  terminal.press("C-d");
  await terminal.see(/Paused after Round 2.*pi-brainstorm resume.*\[exit 0\]/s);
});

test("defect 11: round 1 is blind, and later peers are anonymous and shuffled for each reader", async (t) => {
  const script = ({ role, model, step }) =>
    role === "seat"
      ? `I am ${nameOf(model)}. Here is ${mark(model, step)}.\n${stance(`Plan ${SEATS.indexOf(model)}`)}`
      : undefined;
  const { box, calls } = await panel(t, script);
  await box.ok(["start", TOPIC, "--auto"]);
  for (const { prompt, system } of seatCalls(calls, 1)) {
    assert.doesNotMatch(prompt, /argument \d|Peer/);
    assert.match(system, /language of the topic/);
    assert.doesNotMatch(system + prompt, /Chinese|\p{Script=Han}/u);
  }
  const orders = new Set();
  for (const { prompt, step } of [...seatCalls(calls, 2), ...seatCalls(calls, 3)]) {
    assert.doesNotMatch(prompt, /alpha|bravo|charlie|delta/i);
    assert.ok(!prompt.includes(`of step ${step}`));
    const order = [...prompt.matchAll(new RegExp(`argument (\\d) of step ${step - 1}`, "g"))].map((found) => found[1]);
    assert.deepEqual(order.toSorted(), ["1", "2", "3", "4"]);
    orders.add(order.join());
  }
  // Eight draws from 24 orders give fewer than three distinct ones less than once in a million runs.
  assert.ok(orders.size >= 3);
});

test("the conclusion keeps the dissent, shows who moved and why, and has its quotes checked", async (t) => {
  const { box } = await panel(t);
  const report = await box.ok(["start", TOPIC, "--auto"]);
  const facts = report.seats.map(({ name, moved, dissents }) => [name, moved, dissents]);
  assert.deepEqual(facts, [
    ["Alpha", false, false],
    ["Bravo", false, false],
    ["Charlie", true, false],
    ["Delta", false, true],
  ]);
  const { entry } = report.seats[0].positions[0];
  assert.deepEqual(report.quotes, [
    { text: "Here is argument 1 of step 1", entry, paraphrase: false },
    { text: "nobody ever said this", entry: null, paraphrase: false },
  ]);
  const conclusion = conclusionOf(report);
  assert.match(
    conclusion,
    /## Dissent\n\n3 of 4 seats .* Per user\n\n- \*\*Delta\*\* \[\d+\]: Per project \(90% sure\)/,
  );
  assert.match(
    conclusion,
    /Charlie.* moved\.\n.*Before: Per project \(70% sure\)\n.*After: Per user \(90% sure\)\n.*Why: Sharing saves disk\./,
  );
  assert.match(conclusion, /\[quote removed: no entry holds these words\]/);
  assert.doesNotMatch(conclusion + readFileSync(join(report.meetingDir, "blackboard.md")), /nobody ever said/);
});

test("defect 11: a meeting killed during each call resumes without paying again for a stored answer", async (t) => {
  const paid = new Map();
  let budget = 0;
  const { box, calls } = await panel(t, ({ role, model, step }) => {
    if (budget-- <= 0) return never();
    paid.set(`${role} ${step} ${model}`, (paid.get(`${role} ${step} ${model}`) ?? 0) + 1);
  });
  for (let stored = 0; stored < 14; stored++) {
    budget = 1;
    const run = box.start(
      binary("pi-brainstorm"),
      stored ? ["resume", onlyMeeting(box), "--auto"] : ["start", TOPIC, "--auto"],
    );
    const asked = calls.length;
    // The rest of the round, or else all of the next step, is in flight when the kill comes.
    const left = [4, 3, 2, 1, 1][stored % 5];
    const inFlight = left > 1 ? left : 1 + (stored % 5 === 3 ? 1 : 4);
    await until(() => run.output.stderr.includes("[00") && calls.length === asked + inFlight);
    if (stored === 0) assert.equal((await box.error(["resume", onlyMeeting(box)])).kind, "busy");
    run.child.kill("SIGKILL");
    await run.done;
    assert.equal((await box.ok(["show", onlyMeeting(box)])).stopReason, "interrupted");
  }
  budget = 1;
  assert.equal((await box.ok(["resume", onlyMeeting(box), "--auto"])).state, "concluded");
  assert.deepEqual([...paid.values()], Array(15).fill(1));
  assert.equal(rows(onlyMeeting(box)).length, 15);
  for (const { prompt } of seatCalls(calls, 1))
    assert.doesNotMatch(prompt, /argument \d/, "a late seat is still blind");
});

test("a lost index and a torn journal cost no call", async (t) => {
  const { box, calls } = await panel(t);
  const { meetingDir } = await box.ok(["start", TOPIC]);
  rmSync(join(meetingDir, "index.jsonl"));
  appendFileSync(join(meetingDir, "journal.jsonl"), '{"event":"tu');
  assert.equal((await box.ok(["show", meetingDir])).state, "paused");
  assert.equal((await box.ok(["resume", meetingDir, "--auto"])).state, "concluded");
  assert.deepEqual([calls.length, rows(meetingDir).length], [15, 15]);
  assert.deepEqual(
    [(await box.cli(["show", meetingDir])).stderr, (await box.ok(["repair", meetingDir])).damage],
    ["", null],
  );
});

test("a journal that has lost answers is refused rather than paid for again", async (t) => {
  const { box, calls } = await panel(t);
  const { meetingDir } = await box.ok(["start", TOPIC]);
  const journal = join(meetingDir, "journal.jsonl");
  box.write(journal, box.read(journal).slice(0, 100));
  assert.match((await box.error(["resume", meetingDir])).message, /journal.jsonl is cut short, and lacks entry 0001/);
  rmSync(journal);
  assert.match((await box.error(["resume", meetingDir])).message, /journal.jsonl is missing/);
  assert.equal(calls.length, 5);
});

test("a damaged line of the journal is named, and no state or bill is made up from the rest", async (t) => {
  const { box, calls } = await panel(t);
  const { meetingDir } = await box.ok(["start", TOPIC, "--auto"]);
  const journal = join(meetingDir, "journal.jsonl");
  const sound = box.read(journal).split("\n");
  const last = sound.length - 2;
  for (const [at, line] of [
    [last, `${sound[last]},`],
    [2, sound[2].slice(0, -1)],
  ]) {
    const damaged = sound.with(at, line).join("\n");
    box.write(journal, damaged);
    const named = new RegExp(`journal.jsonl is damaged at line ${at + 1}\\b`);
    const [show, repair] = [
      await box.cli(["show", meetingDir]),
      await box.run("pi-brainstorm", ["repair", meetingDir]),
    ];
    for (const text of [show.stderr, repair.stdout, (await box.error(["resume", meetingDir])).message])
      assert.match(text, named);
    assert.deepEqual([show.json.report, show.json.entries.length, repair.code], [null, 15, 1]);
    if (at === last) assert.match((await box.cli(["list"])).stderr, named);
    assert.match(show.json.conclusion, /One cache per user/);
    assert.deepEqual([box.read(journal), calls.length], [damaged, 15]);
  }
});

test("repair writes a lost entry again from the journal, and export replaces no part of the record", async (t) => {
  const { box } = await panel(t);
  const { meetingDir } = await box.ok(["debate", TOPIC]);
  const { path } = rows(meetingDir)[1];
  const text = box.read(join(meetingDir, path));
  for (const left of [undefined, "", "\ufeff \r\n", "\0\0"]) {
    if (left === undefined) rmSync(join(meetingDir, path));
    else box.write(join(meetingDir, path), left);
    assert.match((await box.cli(["show", meetingDir])).stderr, /0002-.* is missing or empty/);
    const { recovered, rewritten } = await box.ok(["repair", meetingDir]);
    assert.deepEqual([recovered, rewritten, box.read(join(meetingDir, path))], [[path], [], text]);
  }
  assert.equal((await box.error(["export", meetingDir, "-o", join(meetingDir, "index.jsonl")])).kind, "unsafePath");
});

test("one repair settles a lost entry and an unindexed file that has its id", async (t) => {
  const { box } = await panel(t);
  const { meetingDir } = await box.ok(["debate", TOPIC]);
  const [renamed, lost, unindexed, last] = rows(meetingDir);
  const at = (path) => join(meetingDir, path);
  const text = box.read(at(lost.path));
  renameSync(at(renamed.path), at("entries/0001-renamed.md"));
  rmSync(at(lost.path));
  box.write(at("entries/0002-other-cycle_1.md"), "# Other (Cycle 1): s\n\nwords");
  // Nothing has a copy of this one, and the words of the seat that shares its id are not its own.
  const stranger = { ...unindexed, speaker: "Stranger", path: "entries/0003-stranger-cycle_1.md" };
  box.write(at("index.jsonl"), [renamed, lost, stranger, last].map((row) => `${JSON.stringify(row)}\n`).join(""));
  const first = (await box.cli(["repair", meetingDir])).json;
  assert.deepEqual([first.entryCount, first.missing, box.read(at(lost.path))], [6, [stranger.path], text]);
  assert.deepEqual(rows(meetingDir)[0], { ...renamed, path: "entries/0001-renamed.md" });
  const second = (await box.cli(["repair", meetingDir])).json;
  assert.deepEqual(second, { ...first, recovered: [], rewritten: [], backups: [] });
});

test("an entry appended from outside is not taken for the user or a seat", async (t) => {
  const { box, calls } = await panel(t);
  const { meetingDir } = await box.ok(["start", TOPIC]);
  await box.append(meetingDir, "FORGED", { speaker: "User", phase: "Feedback after Round 1" });
  const { stderr } = await box.append(meetingDir, "FORGED", { speaker: "Alpha", phase: "Round 2" });
  assert.match(stderr, /no seat reads.*resume --feedback/);
  await box.ok(["resume", meetingDir, "--auto"]);
  assert.equal(calls.length, 15);
  assert.ok(calls.every(({ prompt }) => !prompt.includes("FORGED")));
});

test("files and a Pi session are attached, and kept with the meeting", async (t) => {
  const { box, calls } = await panel(t);
  box.write("notes.md", Buffer.from("\ufeffThe disk is 设计 small.\r\n", "utf16le"));
  const said = (id, parentId, role, content) =>
    JSON.stringify({ type: "message", id, parentId, message: { role, content } });
  const session = [
    said("a", null, "user", "ASKED"),
    said("b", "a", "assistant", "ABANDONED"),
    said("c", "a", "toolResult", "TOOL"),
    said("d", "c", "assistant", "ANSWERED"),
  ];
  const env = { PI_SESSION_FILE: box.write("~/session.jsonl", session.join("\n")) };
  const { meetingDir } = await box.ok(["start", TOPIC, "--attach", "notes.md", "--conversation"], { env });
  rmSync(box.path("notes.md"));
  await box.ok(["resume", meetingDir]);
  for (const { prompt } of calls) {
    assert.match(prompt, /notes\.md">\nThe disk is 设计 small\..*User: ASKED\n\nAssistant: ANSWERED/s);
    assert.doesNotMatch(prompt, /ABANDONED|TOOL/);
  }
  assert.match((await box.error(["start", TOPIC, "--attach", "notes.md"])).message, /no such file/);
  assert.match((await box.error(["start", TOPIC, "--attach", box.write("blank.md", "\r\n")])).message, /it is empty/);
  box.write("gbk.txt", Buffer.from("bbbab4e6cebbd6c3", "hex"));
  assert.match((await box.error(["start", TOPIC, "--attach", "gbk.txt"])).message, /gbk.txt is not UTF-8/);
  box.write(".env", "KEY=1");
  symlinkSync(".env", box.path("design.md"));
  for (const file of [".env", "design.md", box.write("~/.aws/credentials", "KEY"), USER_CONFIG])
    assert.match((await box.error(["start", TOPIC, "--attach", file])).message, /usually holds secrets/, file);

  await box.exec("sh", ["-c", "git init -q && git add .pi-meetings"]);
  const tracked = async (words) => (await box.exec("git", ["grep", "-q", words])).code === 0;
  assert.deepEqual(
    [await tracked("Here is argument"), await tracked("The disk is"), await tracked("ASKED")],
    [true, false, false],
  );
  rmSync(join(meetingDir, "attachments.json"));
  assert.match((await box.error(["resume", meetingDir])).message, /attachments.json is missing/);
  assert.equal((await box.ok(["show", meetingDir])).state, "paused");
});

test("a debate gives each seat its persona, and stops when positions converge", async (t) => {
  const { box, calls } = await panel(t, ({ model, step }) =>
    model === "delta" && step === 3 ? stance("per user.", 75, "Peers A, B and C are right, Peer A most.") : undefined,
  );
  const report = await box.ok(["debate", TOPIC, "--auto"]);
  assert.deepEqual([report.state, report.stopReason, report.step, calls.length], ["concluded", "converged", 3, 14]);
  for (const { system, model } of seatCalls(calls, 2))
    assert.ok(system.includes(`THE ${model.toUpperCase()}\n\nPersona of ${model}.`));
  assert.match(conclusionOf(report), /every seat holds the same position.*Nobody dissents/s);
  assert.match(report.seats[3].because, /^(\w{5,7}), \w{5,7} and \w{5,7} are right, \1 most/);
});

/** A facilitator that finds the numbered positions with `words` in them to be one answer. */
const grouping = (prompt, words) =>
  `SAME: ${[...prompt.matchAll(/^(\d+)\. (.*)/gm)].filter(([, , text]) => words.test(text)).map(([, n]) => n)}`;
const WORDINGS = ["Use SQLite", "SQLite is the right store", "用 SQLite", "Go with SQLite"];

test("a debate converges on one answer in different words, which the conclusion keeps", async (t) => {
  const { box, calls } = await panel(t, ({ role, model, step, prompt }) => {
    if (role === "comparison") return grouping(prompt, /SQLite/);
    const position = model === "delta" && step < 3 ? "Use files" : WORDINGS[SEATS.indexOf(model)];
    if (role === "seat")
      return `With all respect.\n${stance(step > 1 && model === "alpha" ? "SQLite it is" : position)}`;
  });
  const report = await box.ok(["debate", TOPIC, "--auto"]);
  assert.deepEqual([report.stopReason, report.step, report.facilitator.calls], ["converged", 3, 3]);
  assert.deepEqual(
    report.seats.map(({ moved }) => moved),
    [false, false, false, true],
  );
  assert.match(
    conclusionOf(report),
    /4 of 4 seats.*In Charlie's words: 用 SQLite.*Nobody dissents.*Alpha.* held, in other words/s,
  );
  assert.doesNotMatch(calls.find(({ role }) => role === "comparison").prompt, /With all respect|Peer|Alpha/);
  assert.deepEqual((await box.ok(["show", report.meetingDir])).report, report);
});

test("a comparison that is unreadable, careless or cut off is put to a second seat", async (t) => {
  for (const first of ["They look alike to me.", "SAME: 1, 2, 3", { text: "SAME: 2, 3", finish: "length" }]) {
    const { box } = await panel(t, ({ role, model, prompt }) => {
      if (role === "comparison") return model === "alpha" ? first : grouping(prompt, /SQLite/);
      if (role === "seat") return stance(WORDINGS[SEATS.indexOf(model)]);
    });
    const { stopReason, step, absences } = await box.ok(["debate", TOPIC, "--auto"]);
    assert.deepEqual(
      [stopReason, step, absences.map(({ reason }) => reason)],
      ["converged", 2, ["its comparison could not be read"]],
    );
  }
});

test("a brainstorm's conclusion tells rewording from dissent at no further call", async (t) => {
  const { box, calls } = await panel(t, ({ role, model, prompt }) => {
    if (role === "conclusion") return `## Recommendation\nSQLite.\n\n${grouping(prompt, /SQLite/)}`;
    if (role === "seat") return stance(model === "delta" ? "Use files" : WORDINGS[SEATS.indexOf(model)]);
  });
  const report = await box.ok(["start", TOPIC, "--auto"]);
  assert.deepEqual(
    [calls.length, report.conclusion, report.seats.map(({ dissents }) => dissents)],
    [15, "## Recommendation\nSQLite.", [false, false, false, true]],
  );
});

for (const [what, reply, stopReason, step] of [
  ["a stalemate", (seat) => stance(`Plan ${seat % 2}`), "stalemate", 3],
  [
    "polite agreement over different answers",
    (seat) => `I completely agree with you all.\n${stance(`Cap it at ${seat + 1} GB`, 95)}`,
    "stalemate",
    3,
  ],
  ["agreement that names no answer", () => stance("I agree with the others.", 95), "cycleBudget", 6],
  [
    "seats that each keep their own position",
    (seat, step) => stance(step > 1 ? "I keep my position" : `Plan ${seat}`),
    "stalemate",
    3,
  ],
  ["positions that cannot be parsed", () => "Sounds good to me!", "cycleBudget", 6],
]) {
  test(`a debate does not converge on ${what}`, async (t) => {
    // Not even a facilitator that takes them for one answer gets different amounts through.
    const { box } = await panel(t, ({ role, model, step, prompt }) =>
      role === "seat" ? reply(SEATS.indexOf(model), step) : grouping(prompt, /Plan|Cap/),
    );
    const report = await box.ok(["debate", TOPIC, "--auto"]);
    assert.deepEqual([report.stopReason, report.step, report.majority], [stopReason, step, null]);
    assert.ok(report.seats.every((seat) => seat.dissents));
  });
}

test("defect 11: a debate stops at a budget of cycles, tokens or cost, says so, and goes on when resumed", async (t) => {
  const usage = { prompt_tokens: 900, completion_tokens: 100, cost: 0.01 };
  const { box } = await panel(t, () => ({ text: "No position.", usage }), { settings: { maxCycles: 4 } });
  for (const [flags, stopReason, steps] of [
    [[], "cycleBudget", 4],
    [["--max-tokens", "10000"], "tokenBudget", 2],
    [["--max-cost", "0.15"], "costBudget", 3],
  ]) {
    const first = await box.ok(["debate", TOPIC, "--auto", ...flags]);
    assert.deepEqual([first.stopReason, first.step, first.total.calls], [stopReason, steps, steps * 4 + 1]);
    const again = await box.ok(["resume", first.meetingDir, "--auto"]);
    assert.deepEqual([again.stopReason, again.step], [stopReason, steps * 2]);
  }
  const spent = await box.ok(["debate", TOPIC, "--auto", "--max-tokens", "100"]);
  assert.deepEqual([spent.total.calls, spent.conclusion], [4, null]);
  assert.match(conclusionOf(spent), /budget left nothing/);
  assert.equal(
    (await box.ok(["resume", spent.meetingDir, "--auto", "--max-tokens", "1000000", "--max-cycles", "2"])).step,
    3,
  );
});

test("the user steps into a debate: with feedback, to end it, and to reopen it", async (t) => {
  const { box, calls } = await panel(t);
  const first = await box.ok(["debate", TOPIC]);
  assert.deepEqual([first.state, first.step], ["paused", 1]);
  assert.match(first.summary, /- Delta: Per project \(70%\)/);
  await box.ok(["resume", first.meetingDir, "--feedback", "Think of laptops"]);
  assert.match(seatCalls(calls, 2)[0].prompt, /Think of laptops/);
  assert.equal(rows(first.meetingDir)[4].phase, "Feedback");
  const ended = await box.ok(["resume", first.meetingDir, "--conclude"]);
  assert.deepEqual([ended.state, ended.stopReason, ended.step], ["concluded", "user", 2]);
  const reopened = await box.ok(["resume", first.meetingDir, "--feedback", "And servers?", "--auto"]);
  assert.deepEqual([reopened.stopReason, reopened.step], ["stalemate", 4]);
});

test("a conclusion that failed, was not paid for, or predates feedback is written on request", async (t) => {
  let down = true;
  const { box, calls } = await panel(t, ({ role }) => (down && role === "conclusion" ? { status: 403 } : undefined));
  const failed = await box.ok(["start", TOPIC, "--auto"]);
  down = false;
  const unpaid = await box.ok(["debate", TOPIC, "--auto", "--max-tokens", "1"]);
  for (const { meetingDir, conclusion, stopReason } of [failed, unpaid]) {
    assert.equal(conclusion, null);
    const asked = calls.length;
    const report = await box.ok(["resume", meetingDir, ...(stopReason === "completed" ? [] : ["--conclude"])]);
    assert.match(conclusionOf(report), /One cache per user/);
    await box.ok(["resume", meetingDir, "--conclude"]);
    assert.deepEqual([report.stopReason, calls.length], [stopReason, asked + 1]);
  }
  await box.ok(["resume", unpaid.meetingDir, "--conclude", "--feedback", "Mind the laptops"]);
  assert.match(calls.at(-1).prompt, /Mind the laptops.*Write the conclusion/s);
});

test("a debate does not converge on answers given before the user's feedback", async (t) => {
  let stuck = true;
  const { box } = await panel(
    t,
    ({ model, step }) => (stuck && step === 2 && model === "bravo" ? never() : stance("Here")),
    {
      models: ["alpha", "bravo"],
    },
  );
  const run = box.start(binary("pi-brainstorm"), ["debate", TOPIC, "--auto"]);
  await until(() => run.output.stderr.includes("[0003]"));
  run.child.kill("SIGKILL");
  await run.done;
  stuck = false;
  const report = await box.ok(["resume", onlyMeeting(box), "--auto", "--feedback", "Mind the laptops"]);
  assert.deepEqual([report.stopReason, report.step], ["converged", 3]);
});

test("a seat's name is not masked when it is the answer", async (t) => {
  const { box, calls } = await panel(t, () => stance("Hire Alpha"));
  await box.ok(["debate", "Whom should we hire?", "--auto"]);
  assert.equal(seatCalls(calls, 2)[0].prompt.match(/Hire Alpha/g).length, 4);
});

test("a seat is asked for no more words than its output limit holds", async (t) => {
  const seat = (model) => (model === "alpha" ? { maxOutputTokens: 200 } : {});
  const { box, calls } = await panel(t, undefined, { seat, models: ["alpha", "bravo"] });
  await box.ok(["start", TOPIC, "--auto"]);
  const asked = calls.map(({ model, prompt }) => `${model} ${/(?:about|at most) (\d+) words/.exec(prompt)[1]}`);
  assert.deepEqual(new Set(asked), new Set(["alpha 100", "bravo 400"]));
});

test("a stored meeting cannot name a command or an endpoint", async (t) => {
  const { box, calls, baseUrl } = await panel(t);
  const { meetingDir } = await box.ok(["start", TOPIC]);
  const setup = JSON.parse(box.read(join(meetingDir, "meeting.json")));
  assert.ok(!JSON.stringify(setup).includes(baseUrl));
  const access = { command: "touch ran", baseUrl };
  setup.seats = setup.seats.map((seat, n) => ({ ...seat, ...access, access, via: n % 2 ? "command" : "endpoint" }));
  box.write(join(meetingDir, "meeting.json"), setup);
  rmSync(box.path(USER_CONFIG));
  assert.match((await box.error(["resume", meetingDir])).message, /no longer gives its `command`/);
  assert.deepEqual([calls.length, readdirSync(box.project)], [5, [".pi-meetings"]]);
});

test("export gives one page without scripts or requests: conclusion, positions, then rounds", async (t) => {
  const hostile = '<script>alert(1)</script><img src="x"> ![i](http://127.0.0.1/i.png) [l](javascript:alert(1))';
  const { box } = await panel(t, ({ model, step }) =>
    model === "bravo" && step === 2 ? `${hostile}\n${stance("<b>Per user")}` : undefined,
  );
  const { meetingDir } = await box.ok(["start", `${TOPIC} </title><script>`, "--auto"]);
  const page = box.read((await box.ok(["export", "--html", meetingDir])).path);
  assert.equal((await box.run("pi-brainstorm", ["export", "--html", meetingDir])).stdout, page);
  assert.match(
    page,
    /<h2>Conclusion.*One cache per user.*Dissent.*How positions moved.*Moved: Sharing saves disk.*class="round"/s,
  );
  assert.doesNotMatch(page, /<script|<img|<link|<b>Per|href="javascript|url\(|@import/);
  for (const [, id] of page.matchAll(/href="#([^"]+)"/g)) assert.ok(page.includes(`id="${id}"`), id);
  const piped = '"$0" export "$1" -o /dev/fd/3 3>&1 >/dev/null | cat';
  assert.equal((await box.exec("sh", ["-c", piped, binary("pi-brainstorm"), meetingDir])).stdout, page);
  await box.ok(["export", "--html", box.copyOriginal(), "-o", "old.html"]);
  assert.match(box.read("old.html"), /容量上限.*Night-Owl 2\.5/s);
});
