/**
 * Puts a checkpoint in place of the history that it covers, and answers Pi's compactions with one.
 * The binary names the entries. The messages stay Pi's own, and without an answer they stay as they are.
 */
import {
  buildSessionProjection,
  type ContextEvent,
  type ExtensionAPI,
  type ExtensionContext,
  type SessionBeforeCompactEvent,
  type SessionEntry,
} from "@earendil-works/pi-coding-agent";
import type { Recorder } from "./recorder.ts";
import type { Viking } from "./viking.ts";

/** The binary asks no server. This is for the first reading of a very long session. */
const TIMEOUT_MS = 15_000;

type Message = ContextEvent["messages"][number];
type Projected = ReturnType<typeof buildSessionProjection>["entries"];

interface View {
  block: string | null;
  anchorEntryId: string | null;
  startEntryId: string;
  uncompacted: boolean;
}

interface Answer {
  view?: View | null;
  compacted?: {
    answer?: { summary: string; firstKeptEntryId: string; details: unknown };
    resume?: View;
  } | null;
}

const messagesOf = (entries: Projected): Message[] =>
  entries.flatMap((entry) => entry.messages).filter((message: Message) => message.role !== "system");
const indexOf = (entries: Projected, id: string | null): number =>
  entries.findIndex((entry) => entry.sourceEntry.id === id);

/** The messages from a view's start that Pi's last compaction left out, and its anchor if that is one of those. */
function compactedAway(ctx: ExtensionContext, view: View, sent: Projected): { anchor: Message[]; rest: Message[] } {
  if (!view.uncompacted) return { anchor: [], rest: [] };
  const silent = (entry: SessionEntry): SessionEntry =>
    entry.type === "compaction" ? { ...entry, type: "custom", customType: "" } : entry;
  const all = buildSessionProjection(ctx.sessionManager.getBranch().map(silent)).entries;
  const ids = new Set(sent.map((entry) => entry.sourceEntry.id));
  const unsent = (entries: Projected): Message[] =>
    structuredClone(messagesOf(entries.filter((entry) => !ids.has(entry.sourceEntry.id))));
  const anchor = all.filter((entry) => entry.sourceEntry.id === view.anchorEntryId);
  return { anchor: unsent(anchor), rest: unsent(all.slice(startOf(ctx, all, view))) };
}

/** Where a view starts. Pi leaves some entries out of its projection, and the next one then stands in. */
function startOf(ctx: ExtensionContext, entries: Projected, view: View): number {
  const exact = indexOf(entries, view.startEntryId);
  if (exact >= 0) return exact;
  const branch = ctx.sessionManager.getBranch();
  const later = new Set(branch.slice(branch.findIndex(({ id }) => id === view.startEntryId)).map(({ id }) => id));
  return entries.findIndex(({ sourceEntry }) => sourceEntry.type !== "compaction" && later.has(sourceEntry.id));
}

/** `messages` are copies of Pi's, which earlier extensions may have changed or added to. */
function select(ctx: ExtensionContext, messages: Message[], view: View): Message[] | undefined {
  const entries = ctx.sessionManager.buildSessionProjection().entries;
  if (view.uncompacted) {
    const { anchor, rest } = compactedAway(ctx, view, entries);
    return [...anchor, ...rest, ...messages.filter((message: Message) => message.role !== "compactionSummary")];
  }
  const start = startOf(ctx, entries, view);
  if (start < 0) return undefined;
  const own = messagesOf(entries.slice(start));
  const isCopy = (original: Message | undefined) => (copy: Message | undefined) =>
    copy !== undefined && copy.role === original?.role && copy.timestamp === original.timestamp;
  const expected = messages.length - own.length;
  const first = isCopy(own[0])(messages[expected]) ? expected : messages.findIndex(isCopy(own[0]));
  if (first < 0) return undefined;
  const anchor = entries[indexOf(entries, view.anchorEntryId)]?.messages ?? [];
  return [...anchor.flatMap((it) => messages.slice(0, first).findLast(isCopy(it)) ?? []), ...messages.slice(first)];
}

function render(ctx: ExtensionContext, messages: Message[], view: View): Message[] | undefined {
  const kept = select(ctx, messages, view);
  if (!kept || view.block === null) return kept;
  const timestamp = kept[0]?.timestamp ?? 0;
  return [
    { role: "custom", customType: "openviking-checkpoint", content: view.block, display: false, timestamp },
    ...kept,
  ];
}

/** Has Pi summarise just the entries of `view`, going on from its block. */
function resume(ctx: ExtensionContext, event: SessionBeforeCompactEvent, view: View): void {
  const entries = ctx.sessionManager.buildSessionProjection().entries;
  const before = view.uncompacted ? [] : messagesOf(entries.slice(0, Math.max(startOf(ctx, entries, view), 0)));
  const covered = before.filter((message: Message) => message.role !== "compactionSummary").length;
  const { messagesToSummarize, turnPrefixMessages } = event.preparation;
  const removed = messagesToSummarize.splice(0, covered, ...compactedAway(ctx, view, entries).rest);
  turnPrefixMessages.splice(0, covered - removed.length);
  event.preparation.previousSummary = view.block ?? undefined;
}

export function registerTakeover(pi: ExtensionAPI, viking: Viking, recorder: Recorder): void {
  const ask = async (ctx: ExtensionContext, compacting?: object): Promise<Answer | undefined> => {
    const file = ctx.sessionManager.getSessionFile();
    if (!file || recorder.inactive) return undefined;
    const active = new Set(pi.getActiveTools());
    const tools = pi.getAllTools().filter((tool) => active.has(tool.name));
    const declared = JSON.stringify(
      tools.map(({ name, description, parameters }) => ({ name, description, parameters })),
    );
    const promptBytes = Buffer.byteLength(ctx.getSystemPrompt() + declared);
    const window = { contextWindow: ctx.model?.contextWindow, maxTokens: ctx.model?.maxTokens, promptBytes };
    const input = JSON.stringify({ file, leaf: ctx.sessionManager.getLeafId(), window, compacting });
    return viking.attempt<Answer>(ctx, ["takeover"], { input, signal: ctx.signal, timeoutMs: TIMEOUT_MS });
  };

  pi.on("context", async (event, ctx) => {
    const view = (await ask(ctx))?.view;
    const messages = view && render(ctx, event.messages, view);
    return messages ? { messages } : undefined;
  });

  pi.on("session_before_compact", async (event, ctx) => {
    const { settings, tokensBefore } = event.preparation;
    const [overflow, instructed] = [event.reason === "overflow", Boolean(event.customInstructions?.trim())];
    const compacted = (await ask(ctx, { reserveTokens: settings.reserveTokens, overflow, instructed }))?.compacted;
    if (compacted?.resume) resume(ctx, event, compacted.resume);
    return compacted?.answer && { compaction: { ...compacted.answer, tokensBefore } };
  });
}
