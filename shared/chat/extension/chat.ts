/**
 * Makes model calls for the binary, with Pi's logins and providers. `src/seat/bridge.rs` is the other end.
 *
 * Inside the user's Pi, `meeting.ts` uses `answer`. From a shell, the binary starts a Pi with this
 * file alone added, which is why it imports nothing of ours.
 */
import { execFileSync } from "node:child_process";
import {
  type Api,
  type AssistantMessage,
  type Context,
  calculateCost,
  cleanupSessionResources,
  isContextOverflow,
  isRetryableAssistantError,
  type Model,
  type ThinkingLevel,
} from "@earendil-works/pi-ai";
import {
  type ExtensionAPI,
  type ExtensionContext,
  type ModelRuntime,
  resolveCliModel,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";

const TAG = "pi-brainstorm-seat";

interface Completion {
  model: string;
  context: Context;
  sessionId: string;
  thinking: ThinkingLevel | "off";
  maxTokens: number | null;
  /** Limits that replace the model's own, so that Pi leaves room for the answer. */
  limits: { contextWindow: number; maxTokens: number } | null;
  timeoutMs: number;
}

export type Request = { id: number; op: string; title: string; options: string[] } & Completion;
export type Operations = Record<string, (request: Request) => unknown>;

/** Runs a step that follows a paid call. If it fails, the answer must still reach the binary. */
function optional(step: () => void): void {
  try {
    step();
  } catch {
    // The meeting keeps its own bill.
  }
}

/** Gemini's OpenAI-compatible route counts thinking only in `total_tokens`, which Pi drops. */
class ThinkingCount {
  private total = 0;

  watch(chunk: unknown): void {
    this.total = (chunk as { usage?: { total_tokens?: number } } | null)?.usage?.total_tokens ?? this.total;
  }

  /** Leaves `totalTokens` alone, since Pi takes it for the size of the next prompt. */
  addTo({ api, usage }: AssistantMessage, model: Model<Api>): void {
    const uncounted = this.total - usage.totalTokens;
    this.total = 0;
    if (api !== "openai-completions" || !(uncounted > 0)) return;
    usage.output += uncounted;
    if (!usage.cost.totalFromProvider) calculateCost(model, usage);
  }
}

/** Pi's default provider, and those that have answered in this session. The current model may be Pi's own pick. */
function chosenProviders(pi: ExtensionAPI, ctx: ExtensionContext): Set<string | undefined> {
  const answered = ctx.sessionManager
    .getBranch()
    .flatMap((entry) => (entry.type === "message" && entry.message.role === "assistant" ? entry.message.provider : []));
  return new Set([pi.getSettings().defaultProvider, ...answered]);
}

export function modelOperations(pi: ExtensionAPI, ctx: ExtensionContext, signal: AbortSignal): Operations {
  const available = (): Model<Api>[] => ctx.modelRegistry.getAvailable();
  // Pi reads the name as it reads `--model`. These two methods are all that it asks of its runtime for that.
  const modelRuntime = { getModels: available, hasConfiguredAuth: () => true } as unknown as ModelRuntime;
  const resolve = (cliModel: string) => {
    const { model, thinkingLevel, error } = resolveCliModel({ cliModel, modelRuntime });
    if (!model) throw new Error(error);
    return { model, thinkingLevel };
  };
  const describe = ({ provider, id, contextWindow, maxTokens, cost }: Model<Api>) => ({
    provider,
    id,
    contextWindow,
    maxTokens,
    price: cost?.output,
    current: provider === ctx.model?.provider && id === ctx.model.id,
    unlisted: !ctx.modelRegistry.find(provider, id),
  });
  return {
    version: () => VERSION,
    models: () => {
      const chosen = chosenProviders(pi, ctx);
      return available().map((model) => {
        const { source, label } = ctx.modelRegistry.getProviderAuthStatus(model.provider);
        const keyVariable = source === "environment" ? label : undefined;
        return { ...describe(model), keyVariable, chosen: chosen.has(model.provider) };
      });
    },
    resolve: (call: Completion) => {
      const { model, thinkingLevel } = resolve(call.model);
      return { ...describe(model), thinking: thinkingLevel };
    },
    complete: async (call: Completion) => {
      const { model } = resolve(call.model);
      const limits = call.limits && { ...call.limits, maxTokens: Math.min(model.maxTokens, call.limits.maxTokens) };
      const { transport, websocketConnectTimeoutMs, thinkingBudgets } = pi.getSettings();
      let headers: Record<string, string> = {};
      const thinking = new ThinkingCount();
      const message = await ctx.modelRegistry
        .streamSimple({ ...model, ...limits }, call.context, {
          signal: AbortSignal.any([signal, AbortSignal.timeout(call.timeoutMs)]),
          reasoning: model.reasoning && call.thinking !== "off" ? call.thinking : undefined,
          maxTokens: call.maxTokens ?? undefined,
          sessionId: call.sessionId,
          transport,
          websocketConnectTimeoutMs: websocketConnectTimeoutMs === "disabled" ? 0 : websocketConnectTimeoutMs,
          thinkingBudgets,
          timeoutMs: call.timeoutMs,
          // The binary decides what to retry, and counts every call.
          maxRetries: 0,
          onProviderStreamEvent: (chunk) => thinking.watch(chunk),
          onResponse: (response) => {
            headers = response.headers;
          },
        })
        .result();
      optional(() => thinking.addTo(message, model));
      // Pi keeps a Codex WebSocket open for each session id for five minutes, and `pi -p` would wait for it.
      optional(() => cleanupSessionResources(call.sessionId));
      // Pi before 1.8 has no such method.
      optional(() =>
        pi.appendUsage({ kind: "pi-brainstorm", provider: model.provider, model: model.id, usage: message.usage }),
      );
      return { message, headers, overflow: isContextOverflow(message), retryable: isRetryableAssistantError(message) };
    },
  };
}

/** The reply to one request, as a line of JSON. Half of a surrogate pair would make it unreadable in Rust. */
export async function answer(request: Request, operations: Operations): Promise<string> {
  const wellFormed = (_: string, value: unknown): unknown => (typeof value === "string" ? value.toWellFormed() : value);
  try {
    return JSON.stringify({ id: request.id, result: await operations[request.op](request) }, wellFormed);
  } catch (error) {
    return JSON.stringify({ id: request.id, error: error instanceof Error ? error.message : `${error}` }, wellFormed);
  }
}

/** What `src/seat/pi_agent.rs` says to a seat with granted tools, which runs as Pi's own agent. */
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
    // The call blocks, so that tools which end together share the room in turn.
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

function countThinking(pi: ExtensionAPI): void {
  const thinking = new ThinkingCount();
  pi.on("provider_stream_event", ({ data }) => thinking.watch(data));
  pi.on("message_end", ({ message }, ctx) => {
    if (message.role === "assistant" && ctx.model) thinking.addTo(message, ctx.model);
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
  if (process.env.PI_BRAINSTORM_SEAT_TOOLS) {
    const seat = JSON.parse(process.env.PI_BRAINSTORM_SEAT_TOOLS) as AgentSeat;
    confine(pi, seat);
    keepWithinWindow(pi, seat);
    countThinking(pi);
    return;
  }
  const ended = new AbortController();
  pi.on("session_start", (_event, ctx) => ctx.ui.notify(`${TAG} {"id":0}`));
  pi.on("session_shutdown", () => ended.abort());
  pi.registerCommand(TAG, {
    // Not awaited: Pi would put off its shutdown until the model had answered.
    handler: async (line: string, ctx: ExtensionContext) => {
      void answer(JSON.parse(line), modelOperations(pi, ctx, ended.signal)).then((reply) => {
        if (!ended.signal.aborted) ctx.ui.notify(`${TAG} ${reply}`);
      });
    },
  });
}
