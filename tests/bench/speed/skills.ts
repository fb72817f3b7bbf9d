/** skill-hub, on a folder of skills and on a git library. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, rmSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { serve } from "../../harness/model.ts";
import { extension } from "../../harness/pi.ts";
import { binary } from "../../harness/sandbox.ts";
import { LIBRARY, User } from "../../skill-hub/hub.ts";
import { ANY_ANSWER, bareProcess, peakMb, program, repeat, shell, stopwatch } from "./clock.ts";
import { queries, skills } from "./inputs.ts";
import { options, original } from "./options.ts";
import { Pi, summed, tools } from "./pi.ts";

const TOOL = "skill-hub";
const QUERIES = queries(15);
const query = (run) => ["--", QUERIES[run]];
const remove = (box, path) => rmSync(box.path(path), { recursive: true, force: true });

/** The five actions of the tool, as `[label, tool, arguments]`. */
const calls = (names) =>
  [
    ["first", { action: "search", query: QUERIES[0] }],
    ...QUERIES.map((query) => ["search", { action: "search", query }]),
    ...names.flatMap((name) => ["info", "pull", "list", "remove"].map((action) => [action, { action, names: [name] }])),
  ].map(([label, args]) => [label, "skill_hub", args]);

export async function throughMcp(box, calls) {
  const client = new Client({ name: "bench", version: "1" });
  const transport = new StdioClientTransport({ command: binary(TOOL), args: ["mcp"], env: box.env, cwd: box.project });
  await client.connect(transport);
  const figures = {};
  for (const [label, name, args] of calls) {
    const call = async () => assert.ok(!(await client.callTool({ name, arguments: args })).isError);
    figures[label] = [...(figures[label] ?? []), await stopwatch(call)];
  }
  const mb = peakMb(transport.pid);
  await client.close();
  return Object.fromEntries(Object.entries(figures).map(([label, all]) => [label, { ...summed(all), mb }]));
}

async function slashCommands(box, load) {
  const pi = await Pi.start(box, load);
  const reindex = await repeat(() => pi.command("/skill-hub-reindex"), { runs: 3 });
  const status = await repeat(() => pi.command("/skill-hub"));
  await pi.close();
  return { reindex, status };
}

async function withVectors(box, time) {
  const item = JSON.stringify({ embedding: Array.from({ length: 1536 }, (_, n) => Math.round(Math.sin(n) * 9)) });
  const baseUrl = await serve(box, ({ input }, _request, response) =>
    response.end(`{"data":[${input.map(() => item)}]}`),
  );
  box.configure({ embeddings: { baseUrl, model: "instant" } });
  await box.ok("reindex");
  await time("search", query, { note: "with cached vectors" });
  box.configure({});
}

export const folder = {
  title: "skill-hub: a folder",
  unit: "skills",
  sizes: [100, 2300, 23_000],
  async run(table, size, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    const all = Array.from(skills(size), ({ path, name, text }) => [name, box.write(`${LIBRARY}/${path}`, text)]);
    const names = all.flatMap(([name]) => name ?? []).slice(0, 5);
    await box.exec("sync", []);
    const time = shell(table, box, TOOL);
    const viaPi = async (load) => ({ ...(await tools(box, load, calls(names))), ...(await slashCommands(box, load)) });
    const theirs = options.originals ? await viaPi(original(TOOL)) : {};
    const [pi, mcp] = [await viaPi(extension(TOOL)), await throughMcp(box, calls(names))];
    const action = (name) => {
      table.add("MCP", `\`skill_hub\` ${name}`, mcp[name], `${TOOL} mcp`);
      table.add("Pi", `\`skill_hub\` ${name}`, pi[name]);
      table.add("original", name, theirs[name]);
    };

    await time("search", query, { ...ANY_ANSWER, note: "no cache", runs: 5, before: () => remove(box, "~/.cache") });
    table.add("original", "the first search", theirs.first);
    const edit = (run) => appendFileSync(all[run][1], "More.\n");
    await time("search", query, { ...ANY_ANSWER, note: "after one edit", before: edit });
    await time("reindex", [], { runs: 5 });
    table.add("Pi", "`/skill-hub-reindex`", pi.reindex);
    table.add("original", "`/skill-hub-reindex`", theirs.reindex);
    await time("check", [], { ...ANY_ANSWER, runs: 3 });
    const grep = ["grep", "-rc", "name", box.path(LIBRARY)];
    table.add("floor", "`grep` of every file", await program(box, grep, { runs: 5 }));

    await time("search", query, ANY_ANSWER);
    action("search");
    await time("info", (run) => [names[run % 5]]);
    action("info");
    await time("show", (run) => [names[run % 5]]);
    await time("pull", (run) => [names[run]], { runs: 5 });
    action("pull");
    await time("list");
    action("list");
    await time("remove", (run) => [names[run]], { runs: 5 });
    action("remove");

    await box.ok("pull", ...names);
    await withVectors(box, time);
    await time("suggest", query, ANY_ANSWER);
    for (const name of ["status", "diff", "update"]) await time(name, [], ANY_ANSWER);
    table.add("Pi", "`/skill-hub`", pi.status);
    const lose = () => remove(box, `.pi/skills/${names[0]}`);
    await time("install", [], { note: "one of five missing", runs: 5, before: lose });
    await time("setup", ["--all", "pdf documents"], { runs: 5, before: () => remove(box, ".pi") });
    const find = ["find", box.path(LIBRARY), "-name", "SKILL.md", "-printf", "%T@\n"];
    table.add("floor", "`find` listing the files' times", await program(box, find));
  },
};

async function repository(box, size) {
  const path = box.path("~/repository");
  await box.exec("git", ["init", "--quiet", "--bare", "--initial-branch=main", path]);
  const git = spawn("git", ["-C", path, "-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0"], {
    stdio: ["pipe", "inherit", "inherit"],
  });
  git.stdin.write("commit refs/heads/main\ncommitter bench <bench@example.com> 0 +0000\ndata 0\n");
  for (const { path, text } of skills(size)) {
    const isTaken = git.stdin.write(`M 644 inline ${path}\ndata ${Buffer.byteLength(text)}\n${text}\n`);
    if (!isTaken) await once(git.stdin, "drain");
  }
  git.stdin.end();
  await once(git, "close");
  return path;
}

export const snapshot = {
  title: "skill-hub: a git library",
  unit: "skills",
  sizes: [100, 5000, 50_000],
  async run(table, size, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    const [time, source] = [shell(table, box, TOOL), await repository(box, size)];
    await time("library add", [source, "--name", "bench"], { runs: 1 });
    const clone = ["git", "clone", "--quiet", "--depth=1", `file://${source}`, "clone"];
    table.add("floor", "`git clone`", await program(box, clone, { runs: 1 }));
    await box.exec("sync", []);
    await time("library update", [], { note: "nothing new", runs: 5 });
    table.add("floor", "`git ls-remote`", await program(box, ["git", "ls-remote", source]));
    await time("search", query, ANY_ANSWER);
    const searches = calls([]);
    table.add("Pi", "`skill_hub` search", (await tools(box, extension(TOOL), searches)).search);
    table.add("MCP", "`skill_hub` search", (await throughMcp(box, searches)).search);
    await bareProcess(table, box);
    await time("library remove", ["bench"], { runs: 1 });
    table.add("floor", "`rm -r` of the clone", await program(box, ["rm", "-rf", "clone"], { runs: 1 }));
  },
};
