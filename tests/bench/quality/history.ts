/** The sessions of a history (see memory/README.md) as Pi would have recorded them. */
import { renameSync, utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import { SessionFile } from "../../pi-openviking/viking.ts";

const FAILURE = /\bFAIL(ED)?\b|\b\w*(Error|Exception)\b|\berror(\[\w+\])?:|(?<!\b0) failed\b|\[E\]|overflowed/;
const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };
const usage = { input: 1, output: 1, cacheRead: 0, cacheWrite: 0, totalTokens: 2, cost };
const assistant = { role: "assistant", api: "openai-completions", provider: "mock", model: "main", usage };

function piMessages({ role, text, name, input }, index) {
  const content = [{ type: "text", text }];
  if (role === "user") return [{ role, content }];
  if (role === "assistant") return [{ ...assistant, content, stopReason: "stop" }];
  const id = `call_${index}`;
  const call = { type: "toolCall", id, name, arguments: name === "bash" ? { command: input } : { path: input } };
  return [
    { ...assistant, content: [call], stopReason: "toolUse" },
    { role: "toolResult", toolCallId: id, toolName: name, content, isError: name === "bash" && FAILURE.test(text) },
  ];
}

/** Writes each session into Pi's folder for the project `cwd`, dated as in the history, and gives the files' paths. */
export function writeSessions(box, history, cwd = box.project) {
  const folder = `--${cwd.replace(/^[/\\]/, "").replace(/[/\\:]/g, "-")}--`;
  return history.sessions.map(({ date, messages }) => {
    const timestamp = `${date}T10:00:00.000Z`;
    const file = new SessionFile(box, { cwd, timestamp }, folder);
    let time = Date.parse(timestamp);
    for (const message of messages.flatMap(piMessages)) {
      time += 30_000;
      file.add({ timestamp: new Date(time).toISOString(), message: { ...message, timestamp: time } });
    }
    const path = join(dirname(file.path), `${timestamp.replace(/[:.]/g, "-")}_${file.id}.jsonl`);
    renameSync(file.path, path);
    utimesSync(path, new Date(time), new Date(time));
    return path;
  });
}
