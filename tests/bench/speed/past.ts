/** pi-openviking's search of past sessions, beside ripgrep. */
import assert from "node:assert/strict";
import { appendFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { extension } from "../../harness/pi.ts";
import { freePort } from "../../harness/ports.ts";
import { TOOL, User } from "../../pi-openviking/viking.ts";
import { ANY_ANSWER, program, shell } from "./clock.ts";
import { below, chinese, code, hex, log, prose, random, text } from "./inputs.ts";
import { tools } from "./pi.ts";

export const PROJECTS = 20;
export const ERROR = "Error: ECONNRESET while draining the quokka ledger at src/billing/settle_invoice.ts:88";
export const QUERIES = {
  "a rare word": "quokka",
  "that word misspelt": "quokak",
  "seven Chinese characters": "连接池已经耗尽",
  "an identifier": "settleInvoice",
  "an error with a path": ERROR,
  "a question": "why does the stream hang when the request is aborted",
  "six very common words": "const return function type value string",
};

/** Writes a session of up to a megabyte, or of that many `entries`. The first is in the sandbox's project, and holds the error. */
export function session(box, number, entries = 0) {
  const id = `0199aaaa-0000-7000-8000-${String(number).padStart(12, "0")}`;
  const cwd = number % PROJECTS ? box.path(`~/project-${number % PROJECTS}`) : box.project;
  box.write(join(cwd, ".git/HEAD"), "ref: refs/heads/main\n");
  let [clock, parentId, size] = [Date.parse("2026-01-01") + number * 7_200_000, null, 0];
  const lines = [JSON.stringify({ type: "session", version: 3, id, timestamp: new Date(clock), cwd })];
  const say = (role, content, rest = {}) => {
    clock += 5000;
    const entry = { type: "message", id: hex(), parentId, timestamp: new Date(clock) };
    lines.push(JSON.stringify({ ...entry, message: { role, content, timestamp: clock, ...rest } }));
    [parentId, size] = [entry.id, size + Buffer.byteLength(lines.at(-1))];
  };
  const usage = { input: 9000, output: 200, cacheRead: 0, cacheWrite: 0, totalTokens: 9200 };
  for (const wanted = 1e6 * random(); entries ? lines.length <= entries : size < wanted; ) {
    say("user", [text(random() < 0.2 ? chinese(20 + below(80)) : prose(40 + below(300)))]);
    for (let step = below(8); step > 0; step--) {
      const call = { type: "toolCall", id: hex(), name: "bash", arguments: { command: code(30 + below(200)) } };
      say("assistant", [text(prose(below(400))), call], { usage, stopReason: "toolUse" });
      const length = Math.ceil(50 * 400 ** random());
      const output = random() < 0.25 ? log(Math.ceil(length / 80)) : code(length);
      say("toolResult", [text(output)], { toolCallId: call.id, toolName: "bash", isError: false });
    }
    say("assistant", [text(prose(100 + below(1200)))], { usage, stopReason: "stop" });
  }
  if (number === 0) say("toolResult", [text(`${log(40)}\n${ERROR}\n连接池已经耗尽`)], { isError: true });
  const file = box.write(`~/.pi/agent/sessions/--project-${number % PROJECTS}--/${id}.jsonl`, `${lines.join("\n")}\n`);
  return { id, file, size };
}

export const past = {
  title: "pi-openviking: past sessions",
  unit: "MB",
  sizes: [10, 100, 1000],
  async run(table, megabytes, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    box.env.OPENVIKING_URL = `http://127.0.0.1:${await freePort()}`;
    let last = null;
    for (let [bytes, count] = [0, 0]; bytes < megabytes * 1e6; bytes += last.size) last = session(box, count++);
    await box.exec("sync", []);
    // A folder that changed a moment ago is not trusted to be unchanged.
    await delay(2500);
    const time = shell(table, box, TOOL);
    const everywhere = (query, note, rest?) => time("search --local", ["--all-projects", query], { note, ...rest });

    const before = () => rmSync(box.path("~/.cache"), { recursive: true, force: true });
    await everywhere("quokka", "no cache", { runs: 3, before });
    await box.exec("sync", []);
    for (const [note, query] of Object.entries(QUERIES)) await everywhere(query, note);
    const turn = () => ({
      type: "message",
      id: hex(),
      timestamp: new Date(),
      message: { role: "user", content: prose(5000) },
    });
    await everywhere("quokka", "after a new turn", {
      before: () => appendFileSync(last.file, `${JSON.stringify(turn())}\n`),
    });

    const rg = async (name, folder) =>
      table.add("floor", name, await program(box, ["rg", "-l", "-F", ERROR, join(box.agent, "sessions", folder)]));
    await rg("`rg -l -F` of the error", "");

    await time("search --local", [ERROR], { note: "the error, in one project of 20" });
    const [hit] = (await box.viking(["search", "--local", ERROR])).results;
    assert.equal(hit.role, "error");
    await time("read", [hit.uri], { note: "that hit" });
    await time("recall", [`I get "${ERROR}" again`], { ...ANY_ANSWER, note: "with no server" });
    const calls = Array(9).fill(["search", "viking_search", { query: ERROR }]);
    table.add("Pi", "`viking_search`, with no server", (await tools(box, extension(TOOL), calls)).search);
    await rg("`rg -l -F` of the error, in that project", "--project-0--");
  },
};
