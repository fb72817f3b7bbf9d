/**
 * Evidence recall of `search --local` on LoCoMo. See docs/benchmarks/quality.md.
 *
 *   node tests/bench/quality/locomo.ts CONVERSATIONS.jsonl.gz [--by-meaning MODEL]
 *
 * A line of the file is `{id, sessions: [{date, turns: [{id, speaker, text}]}], questions: [{question, evidence}]}`.
 */
import { mkdirSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { gunzipSync } from "node:zlib";
import { BY_MEANING, installChosenModel } from "../../harness/embedding-model.ts";
import { freePort } from "../../harness/ports.ts";
import { Sandbox } from "../../harness/sandbox.ts";
import { parseLines, SessionFile, TOOL } from "../../pi-openviking/viking.ts";

process.env.PROFILE ??= "release";
const { values, positionals } = parseArgs({ allowPositionals: true, options: BY_MEANING });
const conversations = parseLines(gunzipSync(readFileSync(positionals[0])).toString());
const box = new Sandbox();
// Nothing listens there, so recall falls back on the sessions.
box.env.OPENVIKING_URL = `http://127.0.0.1:${await freePort()}`;
const percent = (values) => Number(((100 * values.reduce((sum, value) => sum + value, 0)) / values.length).toFixed(1));
const rows = [];
const hasModel = installChosenModel(box, values);

for (const [number, { id, sessions, questions }] of conversations.entries()) {
  const cwd = box.path(`conversation-${number}`);
  mkdirSync(cwd);
  const turnOf = new Map();
  for (const { date, turns } of sessions) {
    const [time, day] = date.split(" on ");
    const timestamp = new Date(`${day} ${time} UTC`).toISOString();
    const file = new SessionFile(box, { cwd, timestamp });
    for (const turn of turns) {
      const role = turn.speaker === sessions[0].turns[0].speaker ? "user" : "assistant";
      const content = [{ type: "text", text: `${turn.speaker}: ${turn.text}` }];
      turnOf.set(file.add({ timestamp, message: { role, content } }), turn.id);
    }
  }
  if (hasModel) await box.run(TOOL, ["reindex"]);
  const recalls = async (prompt) => (await box.json(TOOL, ["recall", "--", prompt], { cwd })).json.block;
  const row = { id, tuned: number % 2 === 0, found: [], recalled: [], stray: [] };
  for (const { question, evidence } of questions) {
    const { results } = (await box.json(TOOL, ["search", "--local", "--limit=10", "--", question], { cwd })).json;
    const hits = new Set(results.map((hit) => turnOf.get(hit.entryId)));
    row.found.push(evidence.filter((turn) => hits.has(turn)).length / evidence.length);
    const block = await recalls(question);
    if (block)
      row.recalled.push(+[...turnOf].some(([entry, turn]) => evidence.includes(turn) && block.includes(entry)));
  }
  for (const { question } of conversations[(number + 1) % conversations.length].questions) {
    row.stray.push(+Boolean(await recalls(question)));
  }
  rows.push(row);
}

const summary = (some) => {
  const all = (name) => some.flatMap((row) => row[name]);
  return {
    questions: all("found").length,
    "recall at 10": percent(all("found")),
    "% with a fallback block": Number(((100 * all("recalled").length) / all("found").length).toFixed(1)),
    "% of blocks with evidence": percent(all("recalled")),
    "% of others' questions with a block": percent(all("stray")),
  };
};
console.table({
  ...Object.fromEntries(rows.map((row) => [row.id, summary([row])])),
  "1st, 3rd, 5th (tuned on)": summary(rows.filter((row) => row.tuned)),
  "2nd, 4th (never tuned on)": summary(rows.filter((row) => !row.tuned)),
  all: summary(rows),
});
await box.close();
