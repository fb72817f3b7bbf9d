/** Meetings that version 0.1.0 stored. A model wrote the replies of all but `paused`, whose seats were scripts. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assertSound, lines, Project, panel, RELEASED, rows, TOPIC } from "./panel.ts";

for (const [name, kind, entryCount, stopReason] of [
  ["paused", "brainstorm", 3, "awaitingFeedback"],
  ["webhooks", "brainstorm", 13, "completed"],
  ["debate", "debate", 12, "converged"],
  ["review", "debate", 4, "cycleBudget"],
]) {
  test(`the released meeting ${name} opens whole, and reading it changes nothing`, async (t) => {
    const box = new Project(t);
    const dir = box.copyReleased(name);
    const [listed] = (await box.ok(["list"])).meetings;
    assert.deepEqual([listed.kind, listed.entryCount, listed.stopReason], [kind, entryCount, stopReason]);
    assert.deepEqual((await box.ok(["index", name, "--limit", "99"])).entries, rows(dir).reverse());

    const { entries, report } = await box.ok(["show", name]);
    const turns = lines(join(dir, "journal.jsonl")).filter(({ event }) => event === "turn");
    assert.deepEqual(
      entries.map(({ content }) => content),
      turns.map(({ text }) => text),
    );
    assert.equal(report.seats.flatMap((seat) => seat.positions).length, turns.filter((t) => t.role === "seat").length);

    const page = await box.run("pi-brainstorm", ["export", "--html", name]);
    assert.deepEqual([page.code, page.stderr], [0, ""]);
    for (const { id } of entries) assert.ok(page.stdout.includes(id), `the page has entry ${id}`);
    assert.equal((await box.exec("diff", ["-r", join(RELEASED, name), dir])).stdout, "");
  });
}

test("a released meeting that was paused resumes to its conclusion, with its attachment and answers", async (t) => {
  const { box, calls } = await panel(t, undefined, { models: ["alpha", "bravo"] });
  const dir = box.copyReleased("paused");
  const report = await box.ok(["resume", "paused", "--auto"]);
  assert.deepEqual([report.stopReason, report.absences, calls.length], ["completed", [], 6]);
  assert.match(
    calls[0].prompt,
    /attachment: docs\/cache\.md.*The disk is small\. 磁盘很小。.*takes its cache with it/s,
  );
  assert.deepEqual(assertSound(dir, TOPIC).slice(0, 3), rows(join(RELEASED, "paused")));
  assert.match(readFileSync(join(dir, "conclusion.md"), "utf8"), /One cache per user/);
});
