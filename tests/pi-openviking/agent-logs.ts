/** Logs that grow as those of Claude Code, Codex and Gemini CLI do, with the records that repeat or surround a message. */
import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { basename } from "node:path";
import { sha256 } from "./viking.ts";

let lastStart = Date.parse("2026-06-01T09:00:00Z");

class AgentLog {
  id = randomUUID();
  size = 0;
  path = "";
  clock = 0;
  /** Records wait here until `save`. */
  pending = [];

  constructor(box, cwd = box.project) {
    lastStart += 7_200_000;
    Object.assign(this, { box, cwd, clock: lastStart });
  }

  now() {
    this.clock += 1000;
    return new Date(this.clock).toISOString();
  }

  raw(record) {
    this.pending.push(`${typeof record === "string" ? record : JSON.stringify(record)}\n`);
    this.size += Buffer.byteLength(this.pending.at(-1));
    return this;
  }

  save() {
    appendFileSync(this.path, this.pending.splice(0).join(""));
    return this;
  }
}

/** Each `call` is `{command}` or `{path}`, with its `output` and whether it `failed`, or `{tool, input, output}`. */
export class ClaudeCodeLog extends AgentLog {
  agent = "claude-code";
  leaf = null;

  constructor(box, cwd?) {
    super(box, cwd);
    this.path = box.write(`~/.claude/projects/${this.cwd.replace(/[^a-z\d]/gi, "-")}/${this.id}.jsonl`, "");
  }

  add(type, rest) {
    const [parentUuid, uuid] = [this.leaf, randomUUID()];
    this.leaf = uuid;
    const row = { parentUuid, isSidechain: false, type, uuid, timestamp: this.now(), cwd: this.cwd };
    return this.raw({ ...row, sessionId: this.id, ...rest });
  }

  prompt(text, injected = "") {
    this.raw({ type: "queue-operation", operation: "enqueue", sessionId: this.id, content: text });
    const content = injected ? `<system-reminder>${injected}</system-reminder>\n${text}` : text;
    this.add("user", { message: { role: "user", content } });
    this.add("attachment", { attachment: { type: "hook_additional_context", content: [injected] } });
    return this.raw({ type: "api-request-blob", message: { role: "user", content: [{ type: "text", text }] } });
  }

  reply(text) {
    return this.add("assistant", { message: { role: "assistant", content: [{ type: "text", text }] } });
  }

  calls(...calls) {
    const made = calls.map((call) => {
      const id = `toolu_${randomUUID()}`;
      const name = call.tool ? `mcp__viking__${call.tool}` : call.path ? "Read" : "Bash";
      const input = call.input ?? (call.path ? { file_path: call.path } : { command: call.command });
      this.add("assistant", { message: { role: "assistant", content: [{ type: "tool_use", id, name, input }] } });
      return { ...call, id, parentUuid: this.leaf };
    });
    for (const { id, path, output, failed, parentUuid } of made) {
      const content = path ? output.replace(/^/gm, "     1→") : output;
      const result = { type: "tool_result", tool_use_id: id, content, is_error: failed };
      this.add("user", { parentUuid, message: { role: "user", content: [result] }, toolUseResult: output });
    }
    return this;
  }
}

export class CodexLog extends AgentLog {
  agent = "codex";
  ordinal = 0;

  constructor(box, cwd?, meta = {}) {
    super(box, cwd);
    const day = this.now().slice(0, 10);
    this.path = box.write(`~/.codex/sessions/${day.replaceAll("-", "/")}/rollout-${day}T09-00-00-${this.id}.jsonl`, "");
    this.add("session_meta", { id: this.id, cwd: this.cwd, source: "cli", ...meta });
  }

  add(type, payload) {
    return this.raw({ timestamp: this.now(), ordinal: this.ordinal++, type, payload });
  }

  message(role, text, rest = {}) {
    return this.add("response_item", { type: "message", role, content: [{ type: "input_text", text }], ...rest });
  }

  prompt(text, injected = "") {
    const label = (kind) => ({ internal_chat_message_metadata_passthrough: { content_item_kinds: [kind] } });
    this.message("user", injected, label("agents_md.instructions")).message("developer", injected);
    this.message("user", `<environment_context>${injected}</environment_context>`);
    return this.message("user", text, label("user.text")).add("event_msg", { type: "user_message", message: text });
  }

  reply(text) {
    return this.message("assistant", text).add("event_msg", { type: "task_complete", last_agent_message: text });
  }

  calls(...calls) {
    const made = calls.map((call) => {
      const input = call.input ?? { cmd: call.command ?? `cat ${call.path}` };
      const [call_id, name] = [`call_${randomUUID()}`, call.tool ?? "exec_command"];
      this.add("response_item", { type: "function_call", call_id, name, arguments: JSON.stringify(input) });
      return { ...call, call_id };
    });
    for (const { call_id, output, failed } of made) {
      const figures = `Chunk ID: 7c31e9\nWall time: 0.1 seconds\nProcess exited with code ${failed ? 1 : 0}\nOutput:\n`;
      this.add("response_item", { type: "function_call_output", call_id, output: figures + output });
    }
    return this;
  }
}

export class GeminiCliLog extends AgentLog {
  agent = "gemini-cli";
  last = "";

  constructor(box, cwd?, header = {}) {
    super(box, cwd);
    const folder = `~/.gemini/tmp/${basename(this.cwd)}`;
    box.write(`${folder}/.project_root`, this.cwd);
    this.path = box.write(`${folder}/chats/session-2026-06-01T09-00-${this.id.slice(0, 8)}.jsonl`, "");
    this.raw({ sessionId: this.id, projectHash: sha256(this.cwd), startTime: this.now(), kind: "main", ...header });
  }

  add(type, rest, id = randomUUID()) {
    this.last = id;
    return this.raw({ id, timestamp: this.now(), type, ...rest }).raw({ $set: { lastUpdated: this.now() } });
  }

  prompt(text, injected = "") {
    if (injected) this.add("user", { content: [{ text: `<session_context>${injected}</session_context>` }] });
    return this.add("user", { content: [{ text: `${text}<hook_context>${injected}</hook_context>` }] });
  }

  reply(content) {
    return this.add("gemini", { content, thoughts: [] });
  }

  calls(...calls) {
    const toolCalls = calls.map(({ tool, input, path, command }) => ({
      id: randomUUID(),
      name: tool ? `mcp_viking_${tool}` : path ? "read_file" : "run_shell_command",
      args: input ?? (path ? { file_path: path } : { command }),
      status: "scheduled",
    }));
    const responses = calls.map(({ command, output, failed }, at) => {
      const shell = `<untrusted_context>\nOutput: ${output}\nExit Code: ${failed ? 1 : 0}\n</untrusted_context>`;
      return { functionResponse: { id: toolCalls[at].id, response: { output: command ? shell : output } } };
    });
    const done = toolCalls.map((call, at) => ({ ...call, status: "success", result: [responses[at]] }));
    this.reply("").add("gemini", { content: "", toolCalls }, this.last);
    return this.add("gemini", { content: "", toolCalls: done }, this.last).add("user", { content: responses });
  }
}

export const LOGS = { "claude-code": ClaudeCodeLog, codex: CodexLog, "gemini-cli": GeminiCliLog };

const EVENTS = { "gemini-cli": { UserPromptSubmit: "BeforeAgent", Stop: "AfterAgent" } };

/** The input of one of a log's hooks. Events have the names that Claude Code gives them. */
export const hookInput = (log, event, rest = {}) =>
  JSON.stringify({
    session_id: log.id,
    transcript_path: log.path,
    cwd: log.cwd,
    hook_event_name: EVENTS[log.agent]?.[event] ?? event,
    ...rest,
  });
