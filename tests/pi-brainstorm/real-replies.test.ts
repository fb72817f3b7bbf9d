/** Meetings replayed from what one capable model answered to the real prompts. It played every seat. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { launchBrowser, openTab, overflows } from "../harness/browser.ts";
import { conclusionOf, lines, panel, RELEASED, USER_CONFIG } from "./panel.ts";
import { markOf, REFUND, THREE } from "./reviewers.ts";

const REPLIES = lines(join(import.meta.dirname, "replies/replies.jsonl"));
const journalOf = (name) => lines(join(RELEASED, name, "journal.jsonl"));
const LEAKS = /Peer [A-C]|\b[A-C]'s|\| [A-C][, ]|SAME|Positions? \d|quote removed/;

/** A panel that gives each of `turns` once, to the seat or facilitator that gave it first. */
function replay(t, turns) {
  const left = [...turns];
  const script = (call) => {
    const role = call.role === "read" ? "seat" : call.role;
    const isOwn = (turn) => turn.role === role && (!/seat|check/.test(role) || THREE[turn.seat] === call.model);
    const [{ text }] = left.splice(left.findIndex(isOwn), 1);
    return text.replaceAll("MARK", () => markOf(call));
  };
  return panel(t, script, { models: THREE });
}
const repliesOf = (name) => REPLIES.filter(({ meeting }) => meeting === name);

test("the review of refund.diff finds each fault once, and fails the gate", async (t) => {
  const { box } = await replay(t, repliesOf("refund"));
  const { code, json } = await box.cli(["review", "-", "--fail-on", "high"], { input: REFUND });
  assert.deepEqual([code, json.absences, json.misplaced, json.findings.length], [1, [], [], 7]);
  for (const fault of [
    /injection/i,
    /owner/i,
    /FOR UPDATE/,
    /negative/,
    /earlier refunds/,
    /idempotency/,
    /time out/,
  ]) {
    assert.ok(
      json.findings.some(({ title, foundBy }) => fault.test(title) && foundBy.length === 3),
      `${fault}`,
    );
  }
});

test("a vote is 2 to 1 with its conditions, and an open question 3 to 0", async (t) => {
  const vote = await (await replay(t, repliesOf("database"))).box.ok(["ask", "Which?", "--options", "Postgres,SQLite"]);
  assert.deepEqual(vote.votes, { Postgres: 2, SQLite: 1 });
  assert.ok(vote.seats.every(({ positions }) => positions[0].conditions));
  const open = await (await replay(t, repliesOf("merge"))).box.ok(["ask", "Merge it?"]);
  assert.deepEqual(Object.values(open.votes), [3]);
  for (const report of [vote, open]) assert.doesNotMatch(conclusionOf(report), LEAKS);
});

test("a brainstorm and its follow-up each end 3 to 0, with every quotation found", async (t) => {
  // The seats call each other "A" and "B". The last line makes the facilitator do so too.
  const withLetter = (turn) =>
    turn.role === "conclusion" ? { ...turn, text: `${turn.text}\nStart from B's plan.` } : turn;
  const { box } = await replay(t, repliesOf("webhooks").map(withLetter));
  const first = await box.ok(["start", "How should we deliver webhooks?", "--auto"]);
  const second = await box.ok(["resume", first.meetingDir, "--feedback", "What do we ship first?"]);
  for (const { votes, quotes } of [first, second]) {
    assert.deepEqual([Object.values(votes), quotes.length > 3, quotes.every(({ entry }) => entry)], [[3], true, true]);
  }
  assert.doesNotMatch(conclusionOf(second), LEAKS);
});

for (const [name, command, tally] of [
  ["review", ["ask"], [3]],
  ["webhooks", ["start", "--auto"], [2, 1]],
]) {
  const [journal, words] = [journalOf(name), [...command, "What now?"]];

  test(`the seats of the released meeting ${name} come out as ${tally.join(" to ")}`, async (t) => {
    const { box } = await replay(t, [...repliesOf(`released-${name}`), ...journal]);
    assert.deepEqual(Object.values((await box.ok(words)).votes), tally);
  });

  test(`the conclusion of the released meeting ${name} loses no reason, and leaks no letter`, async (t) => {
    const { box } = await panel(t, () => journal.find(({ role }) => role === "conclusion").raw, { models: THREE });
    // The stored replies cite entries by number, so the meeting goes on from the stored one.
    const dir = box.copyReleased(name);
    const kept = journal.slice(
      0,
      journal.findIndex(({ role }) => role === "conclusion"),
    );
    box.write(join(dir, "journal.jsonl"), kept.map((event) => `${JSON.stringify(event)}\n`).join(""));
    const { participants } = JSON.parse(box.read(USER_CONFIG));
    const names = ["Claude", "DeepSeek", "GLM"];
    box.write(USER_CONFIG, { participants: participants.map((who, n) => ({ ...who, displayName: names[n] })) });
    const setup = JSON.parse(box.read(join(dir, "meeting.json")));
    box.write(join(dir, "meeting.json"), {
      ...setup,
      seats: setup.seats.map((seat) => ({ ...seat, configuredAs: seat.displayName })),
    });
    const { conclusion } = await box.ok(["resume", name]);
    assert.doesNotMatch(conclusion, LEAKS);
    assert.match(
      conclusion,
      name === "review"
        ? /\| Claude, GLM, DeepSeek \|/
        : /webhooks at all \(translated paraphrase of \[0008\]\).*out of order" \[0002\].*DeepSeek's design/s,
    );
  });
}

test("the meeting page prints a position once in its entry, and gives a table room on a phone", async (t) => {
  const table = `|${" A heading |".repeat(6)}\n|${"---|".repeat(6)}\n|${" A sentence that is too long for a narrow cell |".repeat(6)}\n\n`;
  const withTable = (turn) => ({ ...turn, text: table + turn.text });
  const { box } = await replay(t, repliesOf("merge").map(withTable));
  const { meetingDir, seats } = await box.ok(["ask", "Merge it?"]);
  const file = `file://${(await box.ok(["export", "--html", meetingDir])).path}`;
  const browser = await launchBrowser();
  box.defer(() => browser.close());
  const { page, complaints } = await openTab(box, browser, file, { viewport: { width: 360, height: 700 } });
  await page.goto(file);
  const [{ entry, position }] = seats[0].positions;
  assert.equal((await page.innerText(`#entry-${entry}`)).split(position).length, 2);
  assert.ok((await page.locator("#record td").first().boundingBox()).width > 200);
  assert.deepEqual([await overflows(page), complaints], [false, []]);
});
