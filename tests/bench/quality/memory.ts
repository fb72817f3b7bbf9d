/**
 * What pi-openviking gives a new session, after a project's history. See memory/README.md.
 *
 *   node tests/bench/quality/memory.ts remembered [--unrelated-last] [--histories FILE] [--by-meaning MODEL] [--verbose] [--keep]
 *   node tests/bench/quality/memory.ts learned --model URL [--histories FILE] [--by-meaning MODEL] [--verbose] [--keep]
 */
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { BY_MEANING, installChosenModel } from "../../harness/embedding-model.ts";
import { Sandbox } from "../../harness/sandbox.ts";
import { parseLines, TOOL } from "../../pi-openviking/viking.ts";
import { writeSessions } from "./history.ts";

process.env.PROFILE ??= "release";
const data = (name) => join(import.meta.dirname, "memory", name);
const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    ...BY_MEANING,
    histories: { type: "string", default: data("histories.jsonl") },
    model: { type: "string" },
    "unrelated-last": { type: "boolean" },
    verbose: { type: "boolean" },
    keep: { type: "boolean" },
  },
});
const [mode] = positionals;
const learning = mode === "learned";
if (learning ? !options.model : mode !== "remembered") {
  console.error("Name a mode: `remembered`, or `learned --model URL`.");
  process.exit(2);
}

const KINDS = ["direct", "paraphrase", "reversed", "rule", "preference", "fix", "handoff", "none"];
const histories = parseLines(readFileSync(options.histories, "utf8"));
const unrelated = readFileSync(data("unrelated-facts.txt"), "utf8")
  .trim()
  .split(/\r?\n/)
  .map((line) => line.split("\t"))
  .map(([kind, text]) => ({ kind, text }));

const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => (values.length ? Math.round(sum(values) / values.length) : "-");
const matches = (pattern, line) => Boolean(pattern) && new RegExp(pattern, "i").test(line);
const tokens = (text) => sum([...(text ?? "")].map((char) => (/[\u3000-\u9fff\uff00-\uffef]/.test(char) ? 1.5 : 0.25)));
/** A line without its date and its id, whose digits could match a pattern. */
const bare = (line) =>
  line
    .replace(/^[\s*-]*(\[[^\]]*\d{4}-\d\d-\d\d[^\]]*\]\s*)+/, "")
    .replace(/(\s*\((viking:\/\/[^)]*|[0-9a-f]{10})\))+\s*$/, "");

async function run(box, args, limits?) {
  const { code, json, stderr } = await box.json(TOOL, args, limits);
  if (code !== 0 && code !== 1) throw new Error(`${args.join(" ")}: ${JSON.stringify(json)}\n${stderr}`);
  if (code === 1 && args[0] === "learn") console.error(`learn did not finish: ${JSON.stringify(json)}\n${stderr}`);
  return json;
}

/** Stores `facts` in order, among the unrelated ones or before them, and gives the ids of the unrelated ones. */
async function remember(box, facts) {
  const spread = (list) => list.map((fact, index) => ({ fact, at: (index + 0.5) / list.length }));
  const queue = [...spread(facts), ...spread(unrelated)];
  if (!options["unrelated-last"]) queue.sort((a, b) => a.at - b.at);
  const ids = new Map();
  for (const { fact } of queue) {
    const replaces = fact.replaces == null ? [] : ["--replaces", ids.get(facts[fact.replaces])];
    ids.set(fact, (await run(box, ["remember", "--category", fact.kind, ...replaces, "--", fact.text])).id);
  }
  return new Set(unrelated.map((fact) => ids.get(fact)));
}

async function score(box, probe) {
  const cwd = probe.kind === "preference" ? join(box.root, "elsewhere") : box.project;
  mkdirSync(cwd, { recursive: true });
  const brief = (await run(box, ["-C", cwd, "recall", "--profile"])).block;
  const { block } = await run(box, ["-C", cwd, "recall", "--", probe.prompt]);
  const given = [brief, block].flatMap((text) => text?.split("\n") ?? []).map(bare);
  const staleLines = given.filter((line) => matches(probe.stale, line) && !matches(probe.expect, line));
  const found = given.some((line) => matches(probe.expect, line));
  const passed = probe.kind === "none" ? block === null : found && !staleLines.length;
  return { ...probe, brief, block, staleLines, passed };
}

async function measure(history) {
  const box = new Sandbox();
  if (options.keep) console.error(`${history.project}: ${box.root}`);
  try {
    const model = { baseUrl: options.model, apiKey: "x", model: "mailbox", contextWindow: 128_000 };
    box.write("~/.pi/pi-openviking.jsonc", { chatModel: learning ? model : "none" });
    writeSessions(box, history);
    const unrelatedIds = await remember(box, learning ? [] : history.facts);
    const { usage } = learning ? await run(box, ["learn", "--all", "--yes"], { timeout: 0 }) : {};
    if (installChosenModel(box, options)) await run(box, ["reindex"]);
    const probes = [];
    for (const probe of history.probes) probes.push(await score(box, probe));
    const { memories } = await run(box, ["memory", "list", "--all-projects"]);
    const own = memories.filter(({ id }) => !unrelatedIds.has(id)).map(({ text }) => text);
    const isJunk = (line) => history.junk.some((pattern) => matches(pattern, line));
    const junk = own.filter((text) => text.split("\n").some(isJunk));
    return { project: history.project, probes, own, junk, usage };
  } finally {
    if (!options.keep) await box.close();
  }
}

function explain({ project, probes, junk }) {
  for (const { kind, prompt, block, staleLines } of probes.filter((probe) => !probe.passed)) {
    console.log(`\nFAILED ${project}, ${kind}: ${prompt}\n${block ?? "(no block)"}`);
    for (const line of staleLines) console.log(`STALE ${line}`);
  }
  for (const text of junk) console.log(`\nJUNK ${project}: ${text}`);
}

function summary(some) {
  const probes = some.flatMap((row) => row.probes);
  const share = (list) => mean(list.map((probe) => 100 * probe.passed));
  const spent = (name) => sum(some.map((row) => row.usage?.[name]));
  return {
    ...Object.fromEntries(KINDS.map((kind) => [`% ${kind}`, share(probes.filter((probe) => probe.kind === kind))])),
    "% of all probes": share(probes),
    probes: probes.length,
    "stale lines": sum(probes.map((probe) => probe.staleLines.length)),
    [`memories ${mode}`]: sum(some.map((row) => row.own.length)),
    "junk memories": sum(some.map((row) => row.junk.length)),
    "mean tokens, brief": mean(probes.map((probe) => tokens(probe.brief))),
    "mean tokens, prompt's block": mean(probes.map((probe) => tokens(probe.block))),
    ...(learning && { calls: spent("calls"), "input tokens": spent("input"), "output tokens": spent("output") }),
  };
}

// One project's failure must not cost the others their model calls, or their cleanup.
const rows = [];
for (const [index, result] of (await Promise.allSettled(histories.map(measure))).entries()) {
  if (result.status === "fulfilled") rows.push(result.value);
  else {
    console.error(`${histories[index].project} is left out: ${result.reason.message}`);
    process.exitCode = 1;
  }
}
if (options.verbose) rows.forEach(explain);
const table = {};
for (const [column, some] of [...rows.map((row) => [row.project, [row]]), ["all", rows]]) {
  for (const [name, value] of Object.entries(summary(some))) table[name] = { ...table[name], [column]: value };
}
console.table(table);
