/** `ask`, follow-ups, and what a result says about who answered and what they saw. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { assertSound, conclusionOf, nameOf, panel, SEATS, stance, TOPIC, USER_CONFIG } from "./panel.ts";

const roles = (calls) => calls.map(({ role }) => role);

test("ask is one blind round and one synthesis, and --rounds lies between it and a brainstorm", async (t) => {
  const { box, calls } = await panel(t);
  const report = await box.ok(["ask", TOPIC]);
  assert.deepEqual(roles(calls), ["seat", "seat", "seat", "seat", "conclusion"]);
  assert.deepEqual([report.kind, report.answered, report.votes], ["ask", 4, { "Per user": 2, "Per project": 2 }]);
  assert.match(calls[4].task, /## Agreement.*## Disagreement.*## Recommendation/s);
  assert.match(
    conclusionOf(report),
    /^# Conclusion: .*\n\n4 of 4 seats answered\.\n\nTally of the main answers: 2 to 2\./,
  );
  assertSound(report.meetingDir, TOPIC);
  calls.length = 0;
  assert.deepEqual([(await box.ok(["start", TOPIC, "--rounds", "2", "--auto"])).step, calls.length], [2, 10]);
  assert.match(calls[0].task, /three to five ideas/);
});

test("code counts the votes on fixed options, and keeps the conditions beside them", async (t) => {
  const said = {
    alpha: "POSITION: Do not merge\nCONDITIONS: Fix the query.",
    bravo: "POSITION: **do not merge** until the lock is back",
    charlie: "POSITION: Merge\nCONDITIONS: none",
    delta: "POSITION: Split it up",
  };
  const { box, calls } = await panel(t, ({ role, model }) =>
    role === "seat" ? said[model] : "SAME: 2, 3, 4\n## Agreement\nNone.",
  );
  const report = await box.ok(["ask", "Merge it?", "--options", "merge,do not merge,revert"]);
  assert.deepEqual([report.votes, report.majority], [{ merge: 1, "do not merge": 2, revert: 0 }, "do not merge"]);
  assert.match(calls[0].task, /POSITION: <exactly one of these.*merge \| do not merge \| revert>/);
  assert.match(calls[4].task, /Their votes: merge 1, do not merge 2, revert 0/);
  assert.match(
    conclusionOf(report),
    /Alpha's conditions: Fix the query.*Bravo's conditions: until the lock is back.*Delta.*\(none of the options\): Split it up/s,
  );
  assert.match((await box.error(["ask", "Merge it?", "--options", "merge"])).message, /2 to 16 options/);
});

test("below the quorum a meeting stops with exit 1, and resumes with the absent seats or without them", async (t) => {
  let down = ["bravo", "charlie"];
  const { box, calls } = await panel(t, ({ model }) => (down.includes(model) ? { status: 401 } : undefined));
  const stop = async () => {
    const { code, json } = await box.cli(["ask", TOPIC]);
    assert.deepEqual([code, json.stopReason, json.answered, json.conclusion], [1, "noQuorum", 2, null]);
    assert.equal(json.explanation, "2 of 4 seats answered. Stopped in Round 1: the quorum is 3.");
    calls.length = 0;
    return json.meetingDir;
  };
  const without = await box.ok(["resume", await stop(), "--quorum", "2"]);
  assert.deepEqual(roles(calls), ["conclusion"]);
  assert.match(calls[0].task, /2 of the 4 members answered.*do not present their view as that of the whole panel/);
  assert.match(conclusionOf(without), /\n\n2 of 4 seats answered\./);
  const meetingDir = await stop();
  down = [];
  assert.deepEqual(
    [(await box.ok(["resume", meetingDir])).answered, roles(calls)],
    [4, ["seat", "seat", "conclusion"]],
  );
  assert.doesNotMatch(calls[0].prompt, /argument/);
  assert.match((await box.error(["ask", TOPIC, "--quorum", "5"])).message, /only 4 seats/);
});

test("a cut attachment is named before the first call, in the conclusion and in the JSON", async (t) => {
  const { box, calls } = await panel(t, undefined, {
    seat: (model) => ({ contextWindow: model === "bravo" ? 8192 : 200_000 }),
  });
  box.write("log.txt", Array.from({ length: 4000 }, (_, n) => `row ${n} ends.\n`).join(""));
  const { json, stderr } = await box.cli(["ask", TOPIC, "--attach", "log.txt"]);
  const seen = calls.find(({ model }) => model === "bravo").prompt.match(/^row \d+ ends\.$/gm).length;
  const [{ file, readers, lines, linesKept }, ...more] = json.shortened;
  assert.deepEqual([file, readers, lines, more], ["log.txt", ["Bravo"], 4000, []]);
  assert.ok(seen - linesKept <= 2 && seen >= linesKept, `${seen} and ${linesKept}`);
  assert.match(
    stderr,
    new RegExp(`^warning: log.txt is too long: Bravo will see about ${linesKept} of its 4000 lines`),
  );
  assert.match(conclusionOf(json), new RegExp(`log.txt is too long: Bravo saw ${linesKept} of its 4000 lines`));
  assert.match(calls.at(-1).task, /Not all of them could read the whole of log.txt/);
});

test("--attach - reads stdin, and a pipe that is not read gets a warning", async (t) => {
  const { box, calls } = await panel(t);
  const piped = (source, flags) => box.exec("sh", ["-c", `${source} | "$0" ask Why ${flags}`, binary("pi-brainstorm")]);
  assert.doesNotMatch((await piped("echo The disk is small.", "--attach -")).stderr, /warning/);
  assert.match(calls[0].prompt, /the piped input">\nThe disk is small\./);
  for (const source of ["echo early", "(sleep 1; echo late)"])
    assert.match((await piped(source, "")).stderr, /piped in is not read; add --attach -/);
  assert.doesNotMatch((await box.cli(["ask", "Why"])).stderr, /warning/);
});

test("a facilitator need not have a seat, and the conclusion names its author", async (t) => {
  let down = false;
  const { box, calls, baseUrl } = await panel(
    t,
    ({ model }) => (down && model === "delta" ? { status: 401 } : undefined),
    { settings: { facilitator: "delta" } },
  );
  const author = async (...flags) => {
    calls.length = 0;
    const { concludedBy, seats } = await box.ok(["ask", TOPIC, ...flags]);
    return [concludedBy.name, concludedBy.argued, seats.length, calls.at(-1).model];
  };
  assert.deepEqual(await author(), ["Delta", true, 4, "delta"]);
  assert.deepEqual(await author("-m", "Alpha", "-m", "Bravo"), ["Delta", false, 2, "delta"]);
  assert.deepEqual(await author("--facilitator", "mock/main"), ["mock/main", false, 4, "main"]);
  const participants = SEATS.slice(0, 2).map((model) => ({ displayName: nameOf(model), model, baseUrl }));
  box.write(USER_CONFIG, { participants, facilitator: { displayName: "Judge", model: "delta", baseUrl } });
  const { meetingDir } = await box.ok(["start", TOPIC]);
  assert.match(
    conclusionOf(await box.ok(["resume", meetingDir, "--auto"])),
    /Concluded by Judge \(delta\), who did not argue\./,
  );
  down = true;
  assert.deepEqual(await author(), ["Alpha", true, 2, "alpha"]);
});

test("a follow-up asks the same panel again with its record, and earlier conclusions stay", async (t) => {
  const script = ({ role, task, model }) => {
    if (!task.includes("Follow-up")) return;
    if (role === "conclusion") return "## Recommendation\nCap it.";
    return model === "delta" ? { status: 401 } : stance("Cap it at 5 GB");
  };
  const { box, calls } = await panel(t, script);
  for (const command of [
    ["ask", "--options", "Per user,Per project"],
    ["start", "--auto"],
  ]) {
    const { meetingDir } = await box.ok([...command, TOPIC]);
    calls.length = 0;
    const report = await box.ok(["resume", meetingDir, "--feedback", "How large may it grow?"]);
    assert.deepEqual(
      [report.state, report.answered, report.votes, calls.length],
      ["concluded", 3, { "Cap it at 5 GB": 3 }, 5],
    );
    assert.match(calls[0].prompt, /argument 4 of step 1.*One cache per user.*How large may it grow\?/s);
    assert.match(
      conclusionOf(report),
      /Follow-up 1: How large.*3 to 0, for: Cap it at 5 GB.*Cap it\..*# Earlier conclusion, after Round \d.*One cache per user/s,
    );
    assert.equal(assertSound(meetingDir, TOPIC).filter(({ phase }) => phase === "Conclusion").length, 2);
    await box.ok(["resume", meetingDir]);
    assert.equal(calls.length, 5);
  }
});

test("a seat that cannot read a whole attachment still reads the summary or conclusion that feedback is on", async (t) => {
  const { box, calls } = await panel(t, undefined, { seat: () => ({ contextWindow: 8192 }) });
  box.write("log.txt", "A row of the log.\n".repeat(4000));
  for (const [command, answered] of [
    ["ask", /One cache per user\..*Why that\?/s],
    ["start", /A cache helps \(1\).*Why that\?/s],
  ]) {
    const { meetingDir } = await box.ok([command, TOPIC, "--attach", "log.txt"]);
    calls.length = 0;
    await box.ok(["resume", meetingDir, "--feedback", "Why that?"]);
    assert.ok(answered.test(calls[0].prompt), command);
  }
});

test("a budget holds for a brainstorm and a question too", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "pi" });
  for (const limit of ["--max-tokens=100", "--max-cost=0.0001"])
    assert.equal((await box.error(["ask", TOPIC, limit])).kind, "budget");
  assert.equal(calls.length, 0);
  const report = await box.ok(["start", TOPIC, "--auto", "--max-tokens", "6000"]);
  assert.deepEqual([report.stopReason, report.step < 3], ["tokenBudget", true]);
  assert.equal(
    (await box.ok(["resume", report.meetingDir, "--auto", "--max-tokens", "90000"])).stopReason,
    "completed",
  );
});

test("a large run needs a yes, which a model's shell cannot give", async (t) => {
  const { box, calls } = await panel(t, undefined, {
    seat: () => ({ contextWindow: 400_000, cost: { input: 3, output: 9 } }),
  });
  box.write("book.txt", "A sentence of plain words.\n".repeat(8000));
  const ask = ["ask", TOPIC, "--attach", "book.txt"];
  const refusal = await box.error(ask);
  assert.match(`${refusal.message} ${refusal.hint}`, /about \d{3},000 input tokens, which cost \$1\.\d\d.*--yes/);
  assert.match((await box.error([...ask, "--yes"], { env: { CLAUDECODE: "1" } })).hint, /only the user can agree/);
  const terminal = new Terminal(box, binary("pi-brainstorm"), ask);
  await terminal.see(/input tokens.*Go on\?/);
  terminal.press("n");
  await terminal.see(/nothing was sent.*exit 2/s);
  assert.equal(calls.length, 0);
  const { meetingDir } = await box.ok([...ask, "--yes"]);
  assert.equal((await box.error(["resume", meetingDir, "--feedback", "And now?"])).kind, "needsYes");
  assert.deepEqual([calls.length, (await box.ok(["show", meetingDir])).state], [5, "concluded"]);

  box.write("page.txt", "A sentence of plain words.\n".repeat(1000));
  const paused = await box.ok(["start", TOPIC, "--attach", "page.txt", "--rounds", "10"]);
  for (const words of [
    ["resume", paused.meetingDir],
    ["debate", TOPIC, "--max-cycles", "20"],
  ]) {
    assert.equal((await box.error([...words, "--auto"])).kind, "needsYes");
  }
});

for (const via of ["endpoint", "pi"]) {
  test(`through ${via}, each reader's thread only grows, and what is new stays near the floor`, async (t) => {
    const usage = { prompt_tokens: 100, completion_tokens: 10, prompt_tokens_details: { cached_tokens: 60 } };
    const script = ({ role, model, step }) => {
      const ending = role === "seat" ? `\n${stance(`Place ${model.length}`)}` : "";
      return { text: `${role} ${step} ${model.length}: `.padEnd(2600 - ending.length, "word ").trim() + ending, usage };
    };
    const { box, calls } = await panel(t, script, { via, seat: () => ({ contextWindow: 128_000 }) });
    box.write("design.md", "words ".repeat(40_000 / 6));
    const report = await box.ok(["start", TOPIC, "--auto", "--attach", "design.md", "--yes"]);
    let fresh = 0;
    const threads = new Map();
    for (const { model, role, body } of calls) {
      const [key, messages] = [`${model} ${role === "seat"}`, body.messages.map((message) => JSON.stringify(message))];
      const before = threads.get(key) ?? [];
      assert.deepEqual(messages.slice(0, before.length), before);
      fresh += messages.slice(before.length).join("").length;
      threads.set(key, messages);
    }
    // Five readers of the attachment; four of two rounds, and one of three.
    const floor = 5 * 40_000 + (4 * 2 + 3) * 4 * 2600;
    t.diagnostic(`${fresh} new bytes, ${(fresh / floor).toFixed(3)} times the floor`);
    assert.ok(threads.size === 5 && fresh / floor <= 1.15, `${fresh / floor} times the floor`);
    assert.deepEqual([report.total.input, report.total.cached], [1500, 900]);
  });
}
