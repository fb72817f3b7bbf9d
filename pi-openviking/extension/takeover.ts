/**
 * Puts a checkpoint in place of the history that it covers, and answers Pi's compactions with one.
 * The binary only says where to cut Pi's messages. If it does not answer, they are left unchanged.
 */
import {
  buildSessionProjection,
  type ContextEvent,
  type ExtensionAPI,
  type ExtensionContext,
  type SessionEntry,
} from "@earendil-works/pi-coding-agent";
import type { RegisteredTools } from "../../shared/extension/tools.ts";
import type { Recorder } from "./recorder.ts";
import type { Viking } from "./viking.ts";

/** The binary asks no server, but its first read of a very long session is slow. */
const TIMEOUT_MS = 15_000;
const MESSAGE_TYPE = "openviking-checkpoint";

type Message = ContextEvent["messages"][number];

/** Identifies a message, since Pi gives messages no ids here. */
interface MessageKey {
  role: string;
  timestamp: number | null;
  /** How many messages before it have the same role and time. */
  twins: number;
}

/** The parts of the model's context, in order. */
interface Splice {
  block: string | null;
  /** The ids of entries that Pi's last compaction left out. */
  restored: string[];
  anchor: MessageKey | null;
  tail: MessageKey | null;
}

interface Answer {
  view?: Splice | null;
  hasCheckpoints?: boolean;
  compacted?: {
    answer?: { summary: string; firstKeptEntryId: string; details: unknown };
    resume?: Splice;
  } | null;
}

function find(messages: Message[], { role, timestamp, twins }: MessageKey): number {
  return messages.findIndex((it: Message) => it.role === role && (it.timestamp ?? null) === timestamp && twins-- === 0);
}

/** The messages that Pi would make of some entries if it had never compacted. */
function restore(ctx: ExtensionContext, ids: string[]): Message[] {
  if (ids.length === 0) return [];
  const withoutCompaction = (entry: SessionEntry): SessionEntry =>
    entry.type === "compaction" ? { ...entry, type: "custom", customType: "" } : entry;
  const wanted = new Set(ids);
  const { entries } = buildSessionProjection(ctx.sessionManager.getBranch().map(withoutCompaction));
  const messages = entries.flatMap((entry) => (wanted.has(entry.sourceEntry.id) ? entry.messages : []));
  return structuredClone(messages.filter(({ role }: Message) => role !== "system"));
}

export function registerTakeover(pi: ExtensionAPI, viking: Viking, recorder: Recorder, tools: RegisteredTools): void {
  const ask = async (ctx: ExtensionContext, compacting?: object): Promise<Answer | undefined> => {
    const file = ctx.sessionManager.getSessionFile();
    if (!file || recorder.inactive) return undefined;
    const active = new Set(pi.getActiveTools());
    const offered = pi.getAllTools().filter((tool) => active.has(tool.name));
    const declared = offered.map(({ name, description, parameters }) => ({ name, description, parameters }));
    const promptBytes = Buffer.byteLength(ctx.getSystemPrompt() + JSON.stringify(declared));
    const window = { contextWindow: ctx.model?.contextWindow, maxTokens: ctx.model?.maxTokens, promptBytes };
    const input = JSON.stringify({ file, leaf: ctx.sessionManager.getLeafId(), window, compacting });
    return viking.attempt<Answer>(ctx, ["takeover"], { input, signal: ctx.signal, timeoutMs: TIMEOUT_MS });
  };

  pi.on("context", async (event, ctx) => {
    const { view, hasCheckpoints } = (await ask(ctx)) ?? {};
    if (hasCheckpoints) tools.offer("checkpoints");
    if (!view) return undefined;
    const all = event.messages.filter(({ role }: Message) => role !== "compactionSummary");
    const [anchor, first] = [view.anchor && all[find(all, view.anchor)], view.tail ? find(all, view.tail) : 0];
    if (first < 0) return undefined;
    const messages = [...restore(ctx, view.restored), ...(anchor ? [anchor] : []), ...all.slice(first)];
    const [content, timestamp] = [view.block, messages[0]?.timestamp ?? 0];
    if (content) messages.unshift({ role: "custom", customType: MESSAGE_TYPE, content, display: false, timestamp });
    return { messages };
  });

  pi.on("session_before_compact", async (event, ctx) => {
    const { settings, tokensBefore, messagesToSummarize: older, turnPrefixMessages: newer } = event.preparation;
    const [overflow, instructed] = [event.reason === "overflow", Boolean(event.customInstructions?.trim())];
    const compacted = (await ask(ctx, { reserveTokens: settings.reserveTokens, overflow, instructed }))?.compacted;
    if (compacted?.resume) {
      const { block, restored, tail } = compacted.resume;
      // A tail that is not among the messages to summarise starts in those that Pi keeps, so all are covered.
      const first = tail ? find([...older, ...newer], tail) : 0;
      const covered = first < 0 ? Infinity : first;
      newer.splice(0, covered - older.splice(0, covered, ...restore(ctx, restored)).length);
      event.preparation.previousSummary = block ?? undefined;
    }
    return compacted?.answer && { compaction: { ...compacted.answer, tokensBefore } };
  });
}
