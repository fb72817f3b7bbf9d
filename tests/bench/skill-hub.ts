/**
 * Times skill-hub as a whole process, through the shell, MCP and Pi.
 *
 *   node tests/bench/skill-hub.ts LIBRARY [--skills N] [--original CHECKOUT]
 *   node tests/bench/skill-hub.ts LIBRARY --snapshots 50000,500000 [--body BYTES]
 *
 * LIBRARY is any folder of skills. It is repeated, with each copy varied, up to the size asked for.
 */
import { spawn } from "node:child_process";
import { appendFileSync, globSync, readFileSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { inTurn, scriptedModel, serve } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { binary, Sandbox } from "../harness/sandbox.ts";

process.env.PROFILE ??= "release";
const text = { type: "string" };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { skills: text, original: text, snapshots: text, body: text },
});
const QUERIES = [
  "pdf extract",
  "视频字幕",
  "kuberntes network policy",
  "my page loads slowly",
  "react component testing",
  "分析单细胞测序数据",
  "terraform aws cost",
  "write a cover letter for a journal",
  "sql",
];
const sources = globSync("**/SKILL.md", { cwd: positionals[0] })
  .sort()
  .map((path) => [path, readFileSync(join(positionals[0], path), "utf8")]);
const box = new Sandbox();
const rows = [];
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
const report = (what, ms, megabytes?) =>
  rows.push({ what, ms: Number(ms.toFixed(1)), ...(megabytes && { MB: Math.round(megabytes) }) });

/** `count` distinct skills as `[path, text]`: each copy has names and a word of its own. */
function* skills(count) {
  for (let n = 0; n < count; n++) {
    const [[path, original], copy] = [sources[n % sources.length], Math.floor(n / sources.length)];
    const varied = original.replace(/^(name: *["']?)/m, `$1v${copy}-`);
    const end = values.body ? varied.indexOf("\n---", 3) + Number(values.body) : undefined;
    yield [`copy-${copy}/${path}`, `${varied.slice(0, end)}\nVariant x${n.toString(36)}.\n`];
  }
}

/** Wall time and peak memory of one process, as GNU time and the shell that starts it see them. */
async function timed(command, args) {
  const script = 's=$EPOCHREALTIME; "$@" >"$HOME/out"; code=$?; echo "$s $EPOCHREALTIME" >&2; exit $code';
  const { code, stderr } = await box.exec(
    "/usr/bin/time",
    ["-q", "-f", "%M", "bash", "-c", script, "bash", command, ...args],
    { timeout: 0 },
  );
  if (code > 1) throw new Error(stderr);
  const [start, end, kilobytes] = stderr.trim().split(/\s+/).slice(-3).map(Number);
  return { ms: (end - start) * 1000, megabytes: kilobytes / 1024 };
}

async function bench(what, argsOf, { runs = 3 * QUERIES.length, before = () => {} } = {}) {
  const all = [];
  for (let run = 0; run < runs; run++) {
    await before(run);
    all.push(await timed(binary("skill-hub"), argsOf(QUERIES[run % QUERIES.length])));
  }
  report(what, median(all.map((one) => one.ms)), Math.max(...all.map((one) => one.megabytes)));
}

async function throughMcpAndPi() {
  const client = new Client({ name: "bench", version: "1" });
  await client.connect(
    new StdioClientTransport({ command: binary("skill-hub"), args: ["mcp"], env: box.env, cwd: box.project }),
  );
  const times = [];
  for (const query of QUERIES) {
    const start = performance.now();
    await client.callTool({ name: "skill_hub", arguments: { action: "search", query } });
    times.push(performance.now() - start);
  }
  await client.close();
  report("search through MCP", median(times));

  // From the model's reply to its next request, so Pi's own work on a turn is included.
  const arrivals = [];
  const script = inTurn(
    ...QUERIES.map((query) => ({ calls: [{ name: "skill_hub", args: { action: "search", query } }] })),
  );
  await scriptedModel(box, (body) => arrivals.push(performance.now()) && script(body));
  const pi = new RpcPi(box, extension("skill-hub"));
  pi.prompt("hi");
  await pi.settled();
  await pi.close();
  report("search through Pi, with Pi's turn", median(arrivals.slice(1).map((at, n) => at - arrivals[n])));
}

async function withVectors() {
  const embedding = Array.from({ length: 1536 }, (_, n) => Math.round(Math.sin(n) * 100) / 100);
  const item = JSON.stringify({ embedding });
  const baseUrl = await serve(box, (body, _request, response) =>
    response.end(`{"data":[${body.input.map(() => item)}]}`),
  );
  box.write("~/.pi/agent/skill-hub.json", { embeddings: { baseUrl, model: "instant" } });
  await box.run("skill-hub", ["reindex"]);
  await bench("search with 1,536-dimension vectors", (query) => ["search", query]);
}

async function folderLibrary(count) {
  const files = Array.from(skills(count), ([path, content]) => box.write(`~/.pi/skill-library/${path}`, content));
  await box.exec("sync", []);
  const dropCache = () => rmSync(box.path("~/.cache"), { recursive: true, force: true });
  await bench("first search, no cache", (query) => ["search", query], { runs: 3, before: dropCache });
  await bench("search", (query) => ["search", query]);
  await bench("search after one edit", (query) => ["search", query], {
    runs: 9,
    before: (run) => appendFileSync(files[run], "More.\n"),
  });
  await bench("suggest", (query) => ["suggest", query]);
  await bench("pull", () => ["pull", dirname(files[0])], {
    runs: 5,
    before: () => rmSync(box.path(".pi"), { recursive: true, force: true }),
  });
  for (const args of [
    ["info", dirname(files[0])],
    ["list"],
    ["install", "--check"],
    ["diff"],
    ["update"],
    ["status"],
    ["stats"],
    ["in-pi", "start"],
  ]) {
    await bench(args.filter((arg) => !arg.includes("/")).join(" "), () => args, { runs: 5 });
  }
  await bench("check", () => ["check"], { runs: 1 });
  await throughMcpAndPi();
  if (values.original) {
    const script = join(import.meta.dirname, "skill-hub-original.ts");
    const { megabytes } = await timed(process.execPath, [
      script,
      resolve(values.original),
      box.path("~/.pi/skill-library"),
      ...QUERIES,
    ]);
    const { first, searches, edited } = JSON.parse(box.read("~/out"));
    report("original: first search", first);
    report("original: search, in process", median(searches), megabytes);
    report("original: reindex and search", edited);
  }
  await withVectors();
}

async function gitLibrary(count) {
  const repository = join(box.root, `repository-${count}`);
  await box.exec("git", ["init", "--quiet", "--bare", "--initial-branch=main", repository]);
  const git = spawn("git", ["-C", repository, "-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0"], {
    stdio: ["pipe", "inherit", "inherit"],
  });
  git.stdin.write("commit refs/heads/main\ncommitter bench <bench@example.com> 0 +0000\ndata 0\n");
  for (const [path, content] of skills(count)) {
    const accepted = git.stdin.write(`M 644 inline ${path}\ndata ${Buffer.byteLength(content)}\n${content}\n`);
    if (!accepted) await new Promise((drained) => git.stdin.once("drain", drained));
  }
  await new Promise((closed) => git.on("close", closed).stdin.end());
  await bench(`library add, ${count} skills`, () => ["library", "add", repository, "--name", "bench"], { runs: 1 });
  await box.exec("sync", []);
  await bench(`search, ${count} skills`, (query) => ["search", query]);
  await box.run("skill-hub", ["library", "remove", "bench"]);
}

try {
  if (values.snapshots) for (const count of values.snapshots.split(",")) await gitLibrary(Number(count));
  else await folderLibrary(Number(values.skills ?? 5 * sources.length));
} finally {
  console.table(rows);
  await box.close();
}
