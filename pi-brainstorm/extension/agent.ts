/**
 * Confines a seat that runs as Pi's own agent, and keeps it within its window. `src/seat/pi_agent.rs` starts
 * that Pi with this file alone added, which is why it imports nothing of ours.
 */
import { execFileSync } from "node:child_process";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";

/** The settings that `pi_agent.rs` passes in a variable. */
interface AgentSeat {
  binary: string;
  tools: { name: string; description: string; parameters: TSchema }[];
  contextWindow: number | null;
  maxTokens: number | null;
  /** The size of the context, in tokens, up to which tools may add to it. */
  readUntil: number;
  /** The size of the context beyond which no call is made. */
  stopAt: number | null;
  stopReason: string;
}

/** Leaves the agent room to answer: Pi would let tools fill the window, and then allow one token. */
function keepWithinWindow(pi: ExtensionAPI, seat: AgentSeat): void {
  const used = (ctx: ExtensionContext) => ctx.getContextUsage()?.tokens ?? 0;
  let room: number | undefined;
  let isFull = false;
  pi.on("context", (_event, ctx) => {
    // This Pi ends with the answer, so its copy of the model can take the seat's limits.
    if (ctx.model && seat.contextWindow) ctx.model.contextWindow = seat.contextWindow;
    if (ctx.model && seat.maxTokens) ctx.model.maxTokens = seat.maxTokens;
    room = undefined;
    isFull = used(ctx) > (seat.stopAt ?? Infinity);
    if (isFull) ctx.abort();
  });
  pi.on("tool_result", ({ content, parentToolCallId }, ctx) => {
    // The result of a call that another tool made goes to that tool, and not to the model.
    if (parentToolCallId) return;
    const text = content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
    room ??= Math.max(0, Math.floor(seat.readUntil - used(ctx)));
    // The call is synchronous so that parallel tools cannot each spend the same `room`, the tokens still free.
    const input = JSON.stringify({ text: text.toWellFormed(), room });
    const options = { input, encoding: "utf8", maxBuffer: Infinity, timeout: 60_000 } as const;
    const fitted = JSON.parse(execFileSync(seat.binary, ["--json", "fit-tool-output"], options));
    room = fitted.room;
    if (fitted.text === text) return;
    return { content: [{ type: "text", text: fitted.text }, ...content.filter((part) => part.type !== "text")] };
  });
  pi.on("message_end", ({ message }) => {
    if (isFull && message.role === "assistant") return { message: { ...message, errorMessage: seat.stopReason } };
  });
}

/** Pi drops the provider's `total_tokens`, from which the binary counts Gemini's thinking. */
function passOnTotalTokens(pi: ExtensionAPI): void {
  let providerTotalTokens: number | undefined;
  pi.on("provider_stream_event", ({ data }) => {
    providerTotalTokens = (data as { usage?: { total_tokens?: number } })?.usage?.total_tokens ?? providerTotalTokens;
  });
  pi.on("message_end", ({ message }) => {
    if (message.role !== "assistant") return;
    Object.assign(message, { providerTotalTokens });
    providerTotalTokens = undefined;
  });
}

/** The binary's confined tools replace Pi's. */
function confine(pi: ExtensionAPI, { binary, tools }: AgentSeat): void {
  for (const tool of tools) {
    pi.registerTool({
      ...tool,
      label: tool.name,
      async execute(_id: string, parameters: unknown, signal: AbortSignal | undefined) {
        const run = await pi.exec(binary, ["--json", "tool", tool.name, JSON.stringify(parameters)], { signal });
        const { text, error } = JSON.parse(run.stdout) as { text: string; error?: { message: string } };
        if (error) throw new Error(error.message);
        return { content: [{ type: "text", text }], details: {} };
      },
    });
  }
}

export default function (pi: ExtensionAPI): void {
  // The binary passes this flag, which Pi before 1.0.4 would refuse as unknown.
  pi.registerFlag("no-mcp", { type: "boolean" });
  const seat = JSON.parse(process.env.PI_BRAINSTORM_SEAT_TOOLS as string) as AgentSeat;
  confine(pi, seat);
  keepWithinWindow(pi, seat);
  passOnTotalTokens(pi);
}
