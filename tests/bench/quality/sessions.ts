/**
 * How often one of the first three excerpts of `search --local` answers a question about real coding sessions.
 * See docs/benchmarks/quality.md.
 *
 *   node tests/bench/quality/sessions.ts FOLDER QUESTIONS.jsonl... [--by-meaning MODEL] [--verbose]
 *
 * A question is `{file, kind, question, answer}`: a session in FOLDER, and a pattern that only an answer matches.
 */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { BY_MEANING, installChosenModel } from "../../harness/embedding-model.ts";
import { Sandbox } from "../../harness/sandbox.ts";
import { parseLines, TOOL } from "../../pi-openviking/viking.ts";

process.env.PROFILE ??= "release";
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { ...BY_MEANING, verbose: { type: "boolean" } },
});
const [folder, ...lists] = positionals;
const percent = (some) => Math.round((100 * some.filter((it) => it.isAnswered).length) / some.length);

for (const list of lists) {
  const [box, questions] = [new Sandbox(), parseLines(readFileSync(list, "utf8"))];
  for (const file of new Set(questions.map((it) => it.file))) {
    box.write(`~/.pi/agent/sessions/--real--/${file}`, readFileSync(join(folder, file), "utf8"));
  }
  if (installChosenModel(box, values)) await box.run(TOOL, ["reindex"]);
  for (const it of questions) {
    const { json } = await box.json(TOOL, ["search", "--local", "--all-projects", "--limit=3", "--", it.question]);
    const excerpts = json.results.map(({ text }) => [...text].slice(0, 700).join(""));
    it.isAnswered = excerpts.some((text) => new RegExp(it.answer, "i").test(text));
    if (values.verbose && !it.isAnswered) console.log([it.question, ...excerpts].join("\n    "));
  }
  const groups = { ...Object.groupBy(questions, (it) => it.kind), all: questions };
  const row = ([kind, some]) => [kind, { questions: some.length, "% answered": percent(some) }];
  console.log(list);
  console.table(Object.fromEntries(Object.entries(groups).map(row)));
  await box.close();
}
