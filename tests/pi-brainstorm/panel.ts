/** A scripted panel of four, and shorthands for the meetings that it holds. */
import assert from "node:assert/strict";
import { cpSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { scriptedModel, textOf } from "../harness/model.ts";
import { binary, Sandbox } from "../harness/sandbox.ts";

export const USER_CONFIG = "~/.pi/agent/pi-brainstorm.yaml";
export const SEATS = ["alpha", "bravo", "charlie", "delta"];
export const TOPIC = "Where should the cache live?";
export const nameOf = (model) => model[0].toUpperCase() + model.slice(1);

/** A meeting that v0.4.3 wrote. */
export const ORIGINAL = "2026-06-29-thumbnail_cache_缓存位置";
export const ORIGINAL_DIR = join(import.meta.dirname, "vectors", ORIGINAL);
/** Meetings that version 0.1.0 of this tool wrote. */
export const RELEASED = join(import.meta.dirname, "../released/pi-brainstorm");

export class Project extends Sandbox {
  cli(args, options?) {
    return this.json("pi-brainstorm", args, options);
  }

  /** The document of a command that must succeed. */
  async ok(args, options?) {
    const result = await this.cli(args, options);
    assert.equal(result.code, 0, result.stdout + result.stderr);
    return result.json;
  }

  /** The error of a command that must fail. */
  async error(args, options?) {
    const result = await this.cli(args, options);
    assert.equal(result.code, 2, result.stdout + result.stderr);
    return result.json.error;
  }

  append(meeting, body, { speaker = "A", phase = "Round 1", summary = "s", more = [] } = {}) {
    return this.cli(["append", meeting, "--speaker", speaker, "--phase", phase, "--summary", summary, ...more], {
      input: body,
    });
  }

  /** The names of the meetings' folders. */
  meetings() {
    return readdirSync(this.path(".pi-meetings")).filter((name) => !name.startsWith("."));
  }

  copyReleased(name) {
    cpSync(join(RELEASED, name), this.path(`.pi-meetings/${name}`), { recursive: true });
    return this.path(`.pi-meetings/${name}`);
  }

  copyOriginal() {
    cpSync(ORIGINAL_DIR, this.path(`.pi-meetings/${ORIGINAL}`), { recursive: true });
    return this.path(`.pi-meetings/${ORIGINAL}`);
  }
}

export const lines = (file) =>
  existsSync(file)
    ? readFileSync(file, "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line))
    : [];
export const rows = (dir) => lines(join(dir, "index.jsonl"));
export const conclusionOf = ({ meetingDir }) => readFileSync(join(meetingDir, "conclusion.md"), "utf8");

/** Every entry has one row and one section, ids are distinct, and the count is right. Gives the rows. */
export function assertSound(dir, topic = "The topic") {
  const [index, text] = [rows(dir), (name) => readFileSync(join(dir, name), "utf8")];
  assert.equal(new Set(index.map((row) => row.id)).size, index.length);
  const files = readdirSync(join(dir, "entries")).filter((name) => name.endsWith(".md"));
  assert.deepEqual(files.sort(), index.map((row) => basename(row.path)).sort());
  const manifest = JSON.parse(text("manifest.json"));
  assert.deepEqual([manifest.topic, manifest.entryCount], [topic, index.length]);
  assert.equal(text("blackboard.md").match(/^## .*\): /gm)?.length ?? 0, index.length);
  return index;
}

export const stance = (position, confidence = 80, because = "") =>
  `POSITION: ${position}\nCONFIDENCE: ${confidence}${because && `\nBECAUSE: ${because}`}`;

/**
 * What a request asks: `role` is seat, summary, comparison or conclusion, and in a review read, merge or check.
 * `prompt` is the whole thread, and `task` its last message.
 */
export function callOf(body) {
  const [system, ...thread] = body.messages.map(textOf);
  const [prompt, task] = [thread.join("\n\n"), textOf(body.messages.findLast(({ role }) => role === "user"))];
  const step = Number(/(?:This is|Summarise) (?:Round|Cycle) (\d+)/.exec(task)?.[1]);
  const roles = [
    ["merge", /^You sort the findings/.test(system)],
    ["check", /^You are one reviewer/.test(system) && /^VERDICT \w+ <its/m.test(task)],
    ["read", /^You are one reviewer/.test(system)],
    ["main", !/panel/.test(system.slice(0, 60))],
    ["seat", !/You are the facilitator/.test(system)],
    ["summary", step],
    ["conclusion", /Write the conclusion/.test(task)],
  ];
  const role = roles.find(([, holds]) => holds)?.[0] ?? "comparison";
  return { model: body.model, role, step, system, prompt, task, body };
}

/** Words that only one seat says, in one step, and that do not name it. */
export const mark = (model, step) => `argument ${SEATS.indexOf(model) + 1} of step ${step}`;

/** Delta dissents throughout; Charlie comes round in step 2. */
export function usualReply({ model, role, step, prompt }) {
  if (role === "main") return "Noted.";
  if (role === "comparison") return "SAME: none";
  if (role === "summary") {
    return `## Consensus\nA cache helps (${step}).\n## Disagreements\nPeer A wants it elsewhere.\n## Key questions\nHow large?\n## Next directions\nMeasure it.`;
  }
  if (role === "conclusion") {
    const entry = /entry (\d+)">\nHere is argument 1 of step 1/.exec(prompt)?.[1];
    return `## Recommendation\nOne cache per user.\n## Reasons\nAs one said, "Here is argument 1 of step 1" [${entry}], and "nobody ever said this" [${entry}].`;
  }
  const perProject = model === "delta" || (model === "charlie" && step === 1);
  const because = step === 1 ? "" : model === "charlie" ? "Sharing saves disk." : "Nothing refuted it.";
  return `Here is ${mark(model, step)}.\n\n${stance(perProject ? "Per project" : "Per user", 60 + 10 * Math.min(step, 3), because)}`;
}

/**
 * A project whose user has four seats on a scripted model, reached `via` an endpoint or Pi.
 * `script(call)` may return nothing for the usual reply. `via: "none"` writes no config.
 */
export async function panel(
  t,
  script = (_) => undefined,
  { via = "endpoint", seat = (_) => ({}), settings = {}, models = SEATS } = {},
) {
  const box = new Project(t);
  const calls = [];
  const priced = ["main", ...models].map((id) => ({ id, cost: { input: 1, output: 2, cacheRead: 0, cacheWrite: 0 } }));
  const reply = async (body, request) => {
    if (request.method === "GET") return { status: 404 };
    const call = { ...callOf(body), headers: request.headers };
    calls.push(call);
    return (await script(call)) ?? usualReply(call);
  };
  const { baseUrl } = await scriptedModel(box, reply, priced);
  const participants = models.map((model) => ({
    displayName: nameOf(model),
    agentName: `${model}-brainstormer`,
    rolePrompt: "Think hard.",
    debatePersona: { label: `THE ${model.toUpperCase()}`, prompt: `Persona of ${model}.` },
    ...(via === "pi" ? { model: `mock/${model}` } : { model, baseUrl }),
    ...seat(model),
  }));
  // JSON is YAML.
  if (via !== "none") box.write(USER_CONFIG, { participants, ...settings });
  return { box, calls, baseUrl };
}

export async function mcpClient(box) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(
    new StdioClientTransport({ command: binary("pi-brainstorm"), args: ["mcp"], env: box.env, cwd: box.project }),
  );
  box.defer(() => client.close());
  return client;
}

/** Whether a process is running. One that has ended but was not yet collected is not. */
export async function isAlive(box, pid) {
  return /^\s*[^Z\s]/.test((await box.exec("ps", ["-o", "stat=", "-p", String(pid)])).stdout);
}

export const never = () => new Promise(() => {});
