/** Registers a binary's tool table with Pi, and passes each call to the binary's `tool` command. */
import { readFileSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Binary } from "./binary.ts";

/** `ToolDefinition` and `ToolReply` mirror the Rust types in `shared/src/tool_table.rs`, which explains the fields. */
interface ToolDefinition {
  name: string;
  label: string;
  description: string;
  schema: object;
  offeredWhen: string[];
  timeoutMs?: number;
}

interface ToolReply {
  text: string;
  details?: unknown;
  status: string | null;
  question?: { text: string; token: string };
}

export interface RegisteredTools {
  names: string[];
  /** Activates the tools that are offered when this condition holds. */
  offer(condition: string): void;
}

/** Rust's JSON parser refuses the lone surrogates that a JavaScript string may hold. */
const wellFormed = (_key: string, value: unknown) => (typeof value === "string" ? value.toWellFormed() : value);

/**
 * `table` is a file that the binary generated. Asking the binary instead would slow down Pi's start,
 * and would need the binary to be there.
 */
export function registerTools(pi: ExtensionAPI, binary: Binary, table: URL): RegisteredTools {
  const tools: ToolDefinition[] = JSON.parse(readFileSync(table, "utf8"));
  for (const { name, label, description, schema, offeredWhen, timeoutMs } of tools) {
    pi.registerTool({
      name,
      label,
      description,
      parameters: schema,
      defaultActive: offeredWhen.length === 0,
      async execute(_id, given, signal, _onUpdate, ctx) {
        const session = ctx.sessionManager;
        const [file, leaf] = [session.getSessionFile(), session.getLeafId()];
        const args = ["tool", name, `--session-id=${session.getSessionId()}`];
        if (file) args.push(`--session-file=${file}`);
        if (leaf) args.push(`--leaf=${leaf}`);
        const input = JSON.stringify(given, wellFormed);
        const run = (...more: string[]): Promise<ToolReply> =>
          binary.run<ToolReply>([...args, ...more], { cwd: ctx.cwd, input, signal, timeoutMs });
        let reply = await run();
        if (reply.question && ctx.hasUI) {
          if (!(await ctx.ui.confirm(label, reply.question.text, { signal }))) throw new Error("The user said no.");
          reply = await run(`--approved=${reply.question.token}`);
        }
        const { text, details, status, question } = reply;
        if (question) throw new Error(text);
        if (status) ctx.ui.setStatus(binary.tool, status);
        return { content: [{ type: "text", text }], details };
      },
    });
  }
  return {
    names: tools.map(({ name }) => name),
    offer(condition: string): void {
      const active = pi.getActiveTools();
      const added = tools.filter(({ name, offeredWhen }) => offeredWhen.includes(condition) && !active.includes(name));
      if (added.length > 0) pi.setActiveTools([...active, ...added.map(({ name }) => name)]);
    },
  };
}
