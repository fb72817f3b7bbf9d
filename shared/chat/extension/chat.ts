/**
 * Makes model calls for the binary, with Pi's logins and providers. `src/pi/bridge.rs` is the other end.
 *
 * Inside the user's Pi, a tool's extension uses `answer`. From a shell, the binary starts a Pi with this
 * file alone added, which is why it imports nothing of ours.
 */
import {
  type Api,
  type Context,
  cleanupSessionResources,
  isContextOverflow,
  isRetryableAssistantError,
  type Model,
  type ThinkingLevel,
  type Usage,
} from "@earendil-works/pi-ai";
import {
  type ExtensionAPI,
  type ExtensionContext,
  type ModelRuntime,
  resolveCliModel,
  VERSION,
} from "@earendil-works/pi-coding-agent";

const TAG = "pi-toolkit-chat";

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

type Chunk = { usage?: { total_tokens?: number } } | null;
type UsageEntry = { provider: string; model: string; usage: Usage };
export type Request = { id: number; op: string };
/** Each operation declares the further fields of its own request. */
export type Operations = Record<string, (request: never) => unknown>;

/** Runs a step that follows a paid call. If it fails, the answer must still reach the binary. */
function optional(step: () => void): void {
  try {
    step();
  } catch {
    // The binary counts the usage itself.
  }
}

/** Providers that the user set as default or used in this session. Pi may have picked the current model unasked. */
function chosenProviders(pi: ExtensionAPI, ctx: ExtensionContext): Set<string | undefined> {
  const answered = ctx.sessionManager
    .getBranch()
    .flatMap((entry) => (entry.type === "message" && entry.message.role === "assistant" ? entry.message.provider : []));
  return new Set([pi.getSettings().defaultProvider, ...answered]);
}

/** `kind` labels the usage that the calls add to the session. */
export function modelOperations(
  kind: string,
  pi: ExtensionAPI,
  ctx: ExtensionContext,
  signal: AbortSignal,
): Operations {
  const addUsage = (entry: UsageEntry) => pi.appendUsage({ kind, ...entry });
  const available = (): Model<Api>[] => ctx.modelRegistry.getAvailable();
  // Pi reads the name as it reads `--model`. These two methods are all that it asks of its runtime for that.
  const modelRuntime = { getModels: available, hasConfiguredAuth: () => true } as unknown as ModelRuntime;
  const resolve = (cliModel: string) => {
    const { model, thinkingLevel, error } = resolveCliModel({ cliModel, modelRuntime });
    if (!model) throw new Error(error);
    return { model, thinkingLevel };
  };
  const describe = ({ provider, id, api, contextWindow, maxTokens, cost }: Model<Api>) => ({
    provider,
    id,
    api,
    contextWindow,
    maxTokens,
    price: cost?.output,
    inputPrice: cost?.input,
    current: provider === ctx.model?.provider && id === ctx.model.id,
    unlisted: !ctx.modelRegistry.find(provider, id),
  });
  return {
    version: () => VERSION,
    addUsage: ({ entry }: { entry: UsageEntry }) => addUsage(entry),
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
      const { transport, websocketConnectTimeoutMs, thinkingBudgets } = pi.getSettings();
      let headers: Record<string, string> = {};
      // Pi drops the provider's `total_tokens`, from which the binary counts Gemini's thinking.
      let providerTotalTokens: number | undefined;
      const message = await ctx.modelRegistry
        .streamSimple({ ...model, ...call.limits }, call.context, {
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
          onProviderStreamEvent: (chunk) => {
            providerTotalTokens = (chunk as Chunk)?.usage?.total_tokens ?? providerTotalTokens;
          },
          onResponse: (response) => {
            headers = response.headers;
          },
        })
        .result();
      // Pi keeps a Codex WebSocket open for each session id for five minutes, and `pi -p` would wait for it.
      optional(() => cleanupSessionResources(call.sessionId));
      // Pi before 1.8 has no such method.
      optional(() => addUsage({ provider: model.provider, model: model.id, usage: message.usage }));
      const [overflow, retryable] = [isContextOverflow(message), isRetryableAssistantError(message)];
      return { message: { ...message, providerTotalTokens }, headers, overflow, retryable };
    },
  };
}

/** The reply to one request, as a line of JSON. Half of a surrogate pair would make it unreadable in Rust. */
export async function answer(request: Request, operations: Operations): Promise<string> {
  const wellFormed = (_: string, value: unknown): unknown => (typeof value === "string" ? value.toWellFormed() : value);
  try {
    return JSON.stringify({ id: request.id, result: await operations[request.op](request as never) }, wellFormed);
  } catch (error) {
    return JSON.stringify({ id: request.id, error: error instanceof Error ? error.message : `${error}` }, wellFormed);
  }
}

export default function (pi: ExtensionAPI): void {
  // The binary passes this flag, which Pi before 1.0.4 would refuse as unknown.
  pi.registerFlag("no-mcp", { type: "boolean" });
  const ended = new AbortController();
  pi.on("session_start", (_event, ctx) => ctx.ui.notify(`${TAG} {"id":0}`));
  pi.on("session_shutdown", () => ended.abort());
  pi.registerCommand(TAG, {
    // The answer is not awaited, or Pi would put off its shutdown until the model had answered.
    handler: async (line: string, ctx: ExtensionContext) => {
      void answer(JSON.parse(line), modelOperations(TAG, pi, ctx, ended.signal)).then((reply) => {
        if (!ended.signal.aborted) ctx.ui.notify(`${TAG} ${reply}`);
      });
    },
  });
}
