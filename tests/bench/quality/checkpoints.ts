/**
 * What a reader can answer from a checkpoint, beside Pi's own summary of the same part at the same length.
 * See docs/benchmarks/quality.md.
 *
 *   node tests/bench/quality/checkpoints.ts FOLDER QUESTIONS.jsonl --model URL
 */

import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { parseArgs } from "node:util";
import {
  convertToLlm,
  estimateTokens,
  generateSummaryWithUsage,
  SessionManager,
  serializeConversation,
} from "@earendil-works/pi-coding-agent";
import { Sandbox } from "../../harness/sandbox.ts";
import { parseLines, TOOL } from "../../pi-openviking/viking.ts";

process.env.PROFILE ??= "release";
const { values, positionals } = parseArgs({ allowPositionals: true, options: { model: { type: "string" } } });
const [folder, list] = positionals;
const window = { contextWindow: 200_000, maxTokens: 16_384 };
const endpoint = { baseUrl: values.model, apiKey: "x", model: "main" };
const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const piModel = {
  ...window,
  ...endpoint,
  id: "main",
  api: "openai-completions",
  provider: "mock",
  input: ["text"],
  cost,
};

/** `fetch` would give up on a model that takes five minutes. */
async function ask(content) {
  const sent = request(`${values.model}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
  });
  const [response] = await once(
    sent.end(JSON.stringify({ model: "main", messages: [{ role: "user", content }] })),
    "response",
  );
  return (await json(response)).choices[0].message.content;
}

/** A copy in Pi's current file version, without its compactions, so that both sides start from the whole history. */
function prepare(box, file) {
  const path = box.write(`~/.pi/agent/sessions/--real--/${file}`, readFileSync(join(folder, file), "utf8"));
  SessionManager.open(path);
  const plain = (entry) => (entry.type === "compaction" ? { ...entry, type: "custom", customType: "" } : entry);
  const entries = parseLines(readFileSync(path, "utf8")).map(plain);
  writeFileSync(path, entries.map((entry) => `${JSON.stringify(entry)}\n`).join(""));
  return { path, entries };
}

async function byCheckpoints(box, path, leaf) {
  box.write("~/.pi/pi-openviking.jsonc", {
    chatModel: { ...endpoint, contextWindow: window.contextWindow, timeoutSeconds: 1800 },
    learningTokensPerDay: 0,
  });
  const { today } = (await box.json(TOOL, ["checkpoint", "run", path], { timeout: 0 })).json;
  const { view } = (await box.json(TOOL, ["takeover"], { input: JSON.stringify({ file: path, leaf, window }) })).json;
  const { takeover } = (await box.json(TOOL, ["status", path])).json;
  return { notes: view.block, tail: takeover.rawTailStartEntryId, ...today };
}

/** Pi summarises each time that its window is full, going on from the summary before. */
async function byCompactions(messages, words) {
  const spent = { notes: undefined, calls: 0, input: 0, output: 0 };
  for (let start = 0, end = 0; start < messages.length; start = end) {
    for (let tokens = 0; end < messages.length && tokens < 160_000; end++) tokens += estimateTokens(messages[end]);
    const rest = [undefined, undefined, `Write about ${words} words.`, spent.notes];
    const { text, usage } = await generateSummaryWithUsage(messages.slice(start, end), piModel, 0, "x", ...rest);
    Object.assign(spent, {
      notes: text,
      calls: spent.calls + 1,
      input: spent.input + usage.input,
      output: spent.output + usage.output,
    });
  }
  return spent;
}

const read = (notes, tail, questions) =>
  ask(
    `Below are the notes on a coding session, and its last messages. Use nothing else. First say in three lines what the task is, what is done and what is next. Then answer each question under its number in a sentence or two, or write "unknown".\n\n${notes}\n\nLAST MESSAGES\n\n${tail}\n\nQUESTIONS\n\n${questions.map((it, at) => `${at + 1}. ${it.question}`).join("\n")}`,
  );

/** The numbers of the questions that were answered rightly. The judge sees where the session answers each. */
async function judge(answers, questions, whole) {
  const evidence = ({ question, answer }, at) => {
    const found = [...whole.matchAll(new RegExp(answer, "gi"))].slice(0, 2);
    return `${at + 1}. ${question}\n${found.map(({ index }) => `   …${whole.slice(Math.max(index - 300, 0), index + 400)}…`).join("\n")}`;
  };
  const verdict = await ask(
    `Grade answers against the passages that answer each question. An answer is right if it gives the same fact, in any words. Reply with only a JSON list of the numbers of the right answers.\n\nQUESTIONS\n\n${questions.map(evidence).join("\n")}\n\nANSWERS\n\n${answers}`,
  );
  return JSON.parse(/\[.*\]/s.exec(verdict)[0]);
}

async function compare([file, questions]) {
  const box = new Sandbox();
  const { path, entries } = prepare(box, file);
  const messages = (some) => some.flatMap((entry) => entry.message ?? []);
  const asText = (some) => serializeConversation(convertToLlm(messages(some)));
  const { tail, ...ours } = await byCheckpoints(box, path, entries.at(-1).id);
  const start = entries.findIndex(({ id }) => id === tail);
  const theirs = await byCompactions(messages(entries.slice(0, start)), ours.notes.split(/\s+/).length);
  await box.close();
  const row = async ([side, { notes, calls, input, output }]) => {
    const answers = await read(notes, asText(entries.slice(start)), questions);
    const right = await judge(answers, questions, asText(entries).replace(/\s+/g, " "));
    console.log(`${file}, ${side}\n${answers}\n`);
    return { file, side, right: right.length, of: questions.length, characters: notes.length, calls, input, output };
  };
  return Promise.all(Object.entries({ checkpoints: ours, Pi: theirs }).map(row));
}

const byFile = Object.groupBy(parseLines(readFileSync(list, "utf8")), (it) => it.file);
console.table((await Promise.all(Object.entries(byFile).map(compare))).flat());
