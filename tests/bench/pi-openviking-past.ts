/**
 * Times `search --local` on generated sessions, beside ripgrep. See docs/benchmarks/pi-openviking-history.md.
 *
 *   PROFILE=release node tests/bench/pi-openviking-past.ts [MEGABYTES=1000] [KB_PER_SESSION=500]
 *
 * It needs `rg`, `hyperfine` and GNU `time`. The text is real code and prose, from this checkout's node_modules.
 */
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { appendFileSync, globSync, mkdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { loadavg } from "node:os";
import { join } from "node:path";
import { binary, repo, Sandbox } from "../harness/sandbox.ts";
import { freePort } from "../pi-openviking/servers.ts";

const TOOL = binary("pi-openviking");
const PROJECTS = 20;
const [megabytes = 1000, kilobytes = 500] = process.argv.slice(2).map(Number);

let seed = 7;
function random() {
  seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
  return seed / 2 ** 32;
}
const below = (limit) => Math.floor(random() * limit);
const hex = () => (random() * 2 ** 32).toString(16).padStart(8, "0");

/** Gives random stretches of the files that match, leaving out minified ones. */
function source(pattern) {
  const files = globSync(join(repo, "node_modules", pattern)).filter((file) => statSync(file).isFile());
  const texts = files.sort().map((file) => readFileSync(file, "utf8"));
  const all = texts.filter((text) => text.length / text.split("\n").length < 200).join("\n");
  return (length) => {
    const start = below(all.length - length);
    return all.slice(start, start + length).toWellFormed();
  };
}
const [code, prose] = [source("**/*.{js,ts}"), source("**/*.md")];
const chinese = (length) => Array.from({ length }, () => String.fromCharCode(0x4e00 + below(1 + below(2500)))).join("");
const log = (lines) =>
  Array.from({ length: lines }, () => `${hex()} worker-${below(64)} took ${below(90_000)} ms: ${prose(40)}`).join("\n");
const ERROR = "Error: ECONNRESET while draining the quokka ledger at src/billing/settle_invoice.ts:88";

function session(box, number) {
  const id = `0199aaaa-0000-7000-8000-${String(number).padStart(12, "0")}`;
  const cwd = box.path(`project-${number % PROJECTS}`);
  mkdirSync(join(cwd, ".git"), { recursive: true });
  box.write(join(cwd, ".git/HEAD"), "ref: refs/heads/main\n");
  let [clock, parentId, size] = [Date.parse("2026-01-01") + number * 7_200_000, null, 0];
  const lines = [JSON.stringify({ type: "session", version: 3, id, timestamp: new Date(clock), cwd })];
  const say = (role, content, rest = {}) => {
    clock += 5000;
    const entry = { type: "message", id: hex(), parentId, timestamp: new Date(clock) };
    lines.push(JSON.stringify({ ...entry, message: { role, content, timestamp: clock, ...rest } }));
    [parentId, size] = [entry.id, size + Buffer.byteLength(lines.at(-1))];
  };
  const text = (text) => ({ type: "text", text });
  const usage = { input: 9000, output: 200, cacheRead: 0, cacheWrite: 0, totalTokens: 9200 };
  for (const wanted = kilobytes * 2000 * random(); size < wanted; ) {
    say("user", [text(random() < 0.2 ? chinese(20 + below(80)) : prose(40 + below(300)))]);
    for (let step = below(8); step > 0; step--) {
      const call = { type: "toolCall", id: hex(), name: "bash", arguments: { command: code(30 + below(200)) } };
      say("assistant", [text(prose(below(400))), call], { usage, stopReason: "toolUse" });
      const size = Math.ceil(50 * 400 ** random());
      const output = random() < 0.25 ? log(Math.ceil(size / 80)) : code(size);
      say("toolResult", [text(output)], { toolCallId: call.id, toolName: "bash", isError: false });
    }
    say("assistant", [text(prose(100 + below(1200)))], { usage, stopReason: "stop" });
  }
  if (number === PROJECTS) say("toolResult", [text(`${log(40)}\n${ERROR}\n连接池已经耗尽`)], { isError: true });
  const file = box.write(`~/.pi/agent/sessions/--project-${number % PROJECTS}--/${id}.jsonl`, `${lines.join("\n")}\n`);
  return { file, size };
}

const box = new Sandbox();
try {
  box.env.OPENVIKING_URL = `http://127.0.0.1:${await freePort()}`;
  let [bytes, count, last] = [0, 0, undefined];
  while (bytes < megabytes * 1e6) {
    last = session(box, count++);
    bytes += last.size;
  }
  execFileSync("sync");
  const options = { env: box.env, cwd: box.path("project-0"), encoding: "utf8", maxBuffer: 1 << 30 };
  const once = (args) => {
    const { stdout, stderr } = spawnSync("time", ["-f", "%e %M %U %S", TOOL, "--json", ...args], options);
    const [seconds, peak, user, system] = stderr.trim().split("\n").at(-1).split(" ").map(Number);
    return { seconds, cpu: Math.round(user + system), megabytes: Math.round(peak / 1024), json: JSON.parse(stdout) };
  };
  /** The median time and the mean CPU time, in ms. The second says more on a busy machine. */
  const timed = (command, runs, ...flags) => {
    const line = command.map((word) => `'${word}'`).join(" ");
    const report = ["--export-json", box.path("times.json")];
    execFileSync("hyperfine", ["-N", "-i", "-w2", `-r${runs}`, ...report, ...flags, line], {
      ...options,
      stdio: "ignore",
    });
    const [{ median, user, system }] = JSON.parse(box.read("times.json")).results;
    return [median, user + system].map((seconds) => Number((seconds * 1000).toFixed(1)));
  };
  const everywhere = ["search", "--local", "--all-projects"];

  const first = once([...everywhere, "quokka"]);
  const index = execFileSync("du", ["-sm", box.path("~/.cache")], options).split("\t")[0];
  console.log(`${count} sessions, ${Math.round(bytes / 1e6)} MB; the index takes ${index} MiB`);
  console.log(
    `first search: ${first.seconds} s, ${Math.round(bytes / 1e6 / first.seconds)} MB/s, ${first.cpu} s of CPU, ${first.megabytes} MB`,
  );
  execFileSync("sync");

  const table = {};
  for (const [name, query, isPlanted] of [
    ["rare word", "quokka", true],
    ["error message", ERROR, true],
    ["identifier", "settleInvoice", true],
    ["Chinese", "连接池已经耗尽", true],
    ["question", "why does the stream hang when the request is aborted", false],
    ["common words", "const return function type value string", false],
  ]) {
    const { megabytes, json } = once([...everywhere, query]);
    assert.ok(json.results.length > 0 && (!isPlanted || json.results[0].role === "error"), query);
    const [ms, cpu] = timed([TOOL, ...everywhere, query], 30);
    const [rg, rgCpu] = timed(["rg", "-l", "-F", query, join(box.agent, "sessions")], 5);
    const [here] = timed([TOOL, "search", "--local", query], 30);
    table[name] = {
      ms,
      "CPU ms": cpu,
      MB: megabytes,
      "rg ms": rg,
      "rg CPU ms": rgCpu,
      "times faster": Math.round((10 * rg) / ms) / 10,
      "one project ms": here,
      load: Number(loadavg()[0].toFixed(1)),
    };
  }
  console.table(table);

  const turn = { type: "message", id: hex(), timestamp: new Date(), message: { role: "user", content: prose(5000) } };
  appendFileSync(box.write("turn.jsonl", ""), `${JSON.stringify(turn)}\n`);
  const append = `sh -c 'cat ${box.path("turn.jsonl")} >> ${last.file}'`;
  console.log(
    `after a new turn: ${timed([TOOL, ...everywhere, "quokka"], 30, "--prepare", append).join(" ms, CPU ")} ms`,
  );
  console.log(
    `recall with the server down: ${timed([TOOL, "recall", `I get "${ERROR}" again`], 30).join(" ms, CPU ")} ms`,
  );
  rmSync(box.path("~/.cache"), { recursive: true });
  console.log(`first search of one project: ${once(["search", "--local", "quokka"]).seconds} s`);
} finally {
  await box.close();
}
