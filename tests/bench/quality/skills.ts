/**
 * How well skill-hub ranks and suggests, on any library and query files.
 *
 *   node tests/bench/quality/skills.ts LIBRARY QUERIES.jsonl... [--by-meaning MODEL | --config FILE] [--cache DIR]
 *
 * LIBRARY is a folder, or a `.jsonl` file of `{"name", "description"}`.
 * A query is `{"set", "query", "relevant": [names]}`; an empty `relevant` is a prompt that needs no skill.
 * `--config` is a `skill-hub.json`, to measure with an endpoint; `--cache` keeps their vectors between runs.
 */
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { BY_MEANING, installChosenModel } from "../../harness/embedding-model.ts";
import { Sandbox } from "../../harness/sandbox.ts";
import { parseLines } from "../../pi-openviking/viking.ts";
import { skillText } from "../../skill-hub/hub.ts";

process.env.PROFILE ??= "release";
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { ...BY_MEANING, config: { type: "string" }, cache: { type: "string" } },
});
const [source, ...files] = positionals.map((path) => resolve(path));
const box = new Sandbox();
const library = source.endsWith(".jsonl") ? box.path("library") : source;
for (const { name, description } of library === source ? [] : parseLines(readFileSync(source, "utf8"))) {
  box.write(`library/${name}/SKILL.md`, skillText(name, JSON.stringify(description), ""));
}
installChosenModel(box, values);
if (values.cache) box.env.XDG_CACHE_HOME = resolve(values.cache);
if (values.config) box.write("~/.pi/agent/skill-hub.json", readFileSync(values.config));

async function ask(...args) {
  const { json, stderr } = await box.json("skill-hub", ["--library", library, ...args]);
  if (json.error || stderr) throw new Error(json.error?.message ?? stderr);
  return { names: [...new Set(json.results?.map((hit) => hit.name))], weak: json.weak ?? false };
}

const gain = (ranks) => ranks.reduce((sum, rank) => sum + 1 / Math.log2(rank + 2), 0);

/** One query's measures, each from 0 to 1. Only the first result of each name counts. */
async function measure({ query, relevant }) {
  const suggested = (await ask("suggest", "--", query)).names;
  const { names, weak } = await ask("search", "--limit", "30", "--", query);
  const [found, verdict] = [names.slice(0, 10), { nothing: names.length === 0, weak }];
  if (relevant.length === 0) return { "any suggestion": suggested.length > 0, ...verdict };
  const ranks = [...found.keys()].filter((rank) => relevant.includes(found[rank]));
  return {
    "nDCG@10": gain(ranks) / gain([...relevant.slice(0, 10).keys()]),
    "Hit@1": ranks[0] === 0,
    "Recall@8": ranks.filter((rank) => rank < 8).length / relevant.length,
    "any suggestion": suggested.length > 0,
    "right suggestion": suggested.some((name) => relevant.includes(name)),
    ...verdict,
  };
}

await ask("reindex");
for (const file of files) {
  const queries = parseLines(readFileSync(file, "utf8"));
  const table = {};
  for (const [set, members] of Map.groupBy(queries, (query) => query.set)) {
    const rows = [];
    for (const query of members) rows.push(await measure(query));
    const percent = (key) => Math.round((1000 * rows.reduce((sum, row) => sum + row[key], 0)) / rows.length) / 10;
    table[set] = {
      queries: rows.length,
      ...Object.fromEntries(Object.keys(rows[0]).map((key) => [key, percent(key)])),
    };
  }
  console.log(file);
  console.table(table);
}
await box.close();
