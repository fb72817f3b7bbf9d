/** Runs the parts of the benchmark, checks that every command has a row, and prints or publishes the tables. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { binary, repo, Sandbox } from "../../harness/sandbox.ts";
import { adding } from "./adding.ts";
import { agents } from "./agents.ts";
import { chart } from "./chart.ts";
import { idle, start } from "./idle.ts";
import { managed } from "./managed.ts";
import { meaning } from "./meaning.ts";
import { meeting, record } from "./meetings.ts";
import { memories, store, takeover } from "./memories.ts";
import { options, USAGE } from "./options.ts";
import { past } from "./past.ts";
import { session, turn } from "./sessions.ts";
import { folder, snapshot } from "./skills.ts";
import { Table } from "./table.ts";
import { view } from "./view.ts";

const PARTS = {
  idle,
  start,
  folder,
  snapshot,
  adding,
  meaning,
  meeting,
  record,
  turn,
  session,
  store,
  memories,
  takeover,
  past,
  view,
  agents,
  managed,
};
const PAGE = join(repo, "docs/benchmarks/speed.md");
const saved = (name) => join(dirname(binary("skill-hub")), "figures", `${name}.json`);

/** A part is `{title, unit, sizes, run(table, size, lasting)}`. What is deferred on `lasting` outlives one size. */
async function measure(name) {
  const table = new Table({ ...PARTS[name], sizes: options.sizes ?? PARTS[name].sizes });
  const lasting = new Sandbox();
  try {
    for (const size of table.sizes) {
      table.nextColumn();
      await PARTS[name].run(table, size, lasting);
    }
  } finally {
    await lasting.close();
  }
  mkdirSync(dirname(saved(name)), { recursive: true });
  if (!options.sizes) writeFileSync(saved(name), JSON.stringify(table));
  return table;
}

/** Every command that a tool's help lists, with its subcommands in its place. */
function commands(tool, ...words) {
  const help = execFileSync(binary(tool), [...words, "--help"], { encoding: "utf8" });
  const names = /^Commands:\n((?: {2}.*\n)+)/m.exec(help)?.[1].match(/(?<=^ {2})(?!help)\S+/gm);
  return names?.flatMap((name) => commands(tool, ...words, name)) ?? [[tool, ...words].join(" ")];
}

function assertComplete(tables) {
  const timed = tables.flatMap(({ rows }) => rows.map(({ command }) => `${command} `));
  const all = ["skill-hub", "pi-brainstorm", "pi-openviking"].flatMap((tool) => commands(tool));
  const missing = all.filter((command) => !timed.some((words) => words.startsWith(`${command} `)));
  assert.deepEqual(missing, [], "some commands have no row");
}

/** Puts each part's newest table between its two comments in the page. */
function publish() {
  const names = Object.keys(PARTS);
  const absent = names.filter((name) => !existsSync(saved(name)));
  assert.deepEqual(absent, [], "some parts have not been run");
  const tables = names.map((name) => new Table(JSON.parse(readFileSync(saved(name), "utf8"))));
  assertComplete(tables);
  const fill = (_, open, name, close) => `${open}\n${tables[names.indexOf(name)].render()}\n${close}`;
  writeFileSync(PAGE, readFileSync(PAGE, "utf8").replace(/(<!-- (\w+) -->)[\s\S]*?(<!-- \/\2 -->)/g, fill));
  writeFileSync(PAGE.replace(/md$/, "svg"), chart(tables));
}

if (options.help || options.parts.some((name) => !PARTS[name])) {
  console.log(`${USAGE}\n\nThe parts are ${Object.keys(PARTS).join(", ")}.`);
  process.exitCode = options.help ? 0 : 2;
} else {
  console.log(`Seed ${options.seed}`);
  const tables = [];
  for (const name of options.parts.length > 0 ? options.parts : Object.keys(PARTS)) {
    tables.push(await measure(name));
    console.log(`\n## ${tables.at(-1).title}\n\n${tables.at(-1).render()}`);
  }
  if (options.write) publish();
  else if (options.parts.length === 0) assertComplete(tables);
}
