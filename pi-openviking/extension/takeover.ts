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
    resume?: { previousSummary: string; startEntryId: string | null };
  } | null;
}

const messagesOf = (entries: Projected): Message[] =>
  entries.flatMap((entry) => entry.messages).filter((message: Message) => message.role !== "system");
const indexOf = (entries: Projected, id: string | null): number =>
  entries.findIndex((entry) => entry.sourceEntry.id === id);

/** The branch as Pi would send it had it never been compacted. */
function uncompacted(ctx: ExtensionContext): Projected {
  const silent = (entry: SessionEntry): SessionEntry =>
    entry.type === "compaction" ? { ...entry, type: "custom", customType: "" } : entry;
  return buildSessionProjection(ctx.sessionManager.getBranch().map(silent)).entries;
}

/** `messages` are copies of Pi's, which earlier extensions may have changed or added to. */
function render(ctx: ExtensionContext, messages: Message[], view: View): Message[] | undefined {
  const entries = view.uncompacted ? uncompacted(ctx) : ctx.sessionManager.buildSessionProjection().entries;
  const start = indexOf(entries, view.startEntryId);
  if (start < 0) return undefined;
  const own = messagesOf(entries.slice(start));
  const isCopy = (original: Message | undefined) => (copy: Message | undefined) =>
    copy !== undefined && copy.role === original?.role && copy.timestamp === original.timestamp;
  const expected = messages.length - own.length;
  const first = isCopy(own[0])(messages[expected]) ? expected : messages.findIndex(isCopy(own[0]));
  if (first < 0 && !view.uncompacted) return undefined;
  const anchor = entries[indexOf(entries, view.anchorEntryId)]?.messages ?? [];
  const kept = view.uncompacted
    ? structuredClone([...anchor, ...own])
    : [...anchor.flatMap((it) => messages.slice(0, first).findLast(isCopy(it)) ?? []), ...messages.slice(first)];
  if (view.block === null) return kept;
  const timestamp = kept[0]?.timestamp ?? 0;
  return [
    { role: "custom", customType: "openviking-checkpoint", content: view.block, display: false, timestamp },
    ...kept,
  ];
}

/** Has Pi summarise only what follows the entry `start`, going on from `previousSummary`. */
function resume(
  ctx: ExtensionContext,
  event: SessionBeforeCompactEvent,
  previousSummary: string,
  start: string | null,
): void {
  const entries = ctx.sessionManager.buildSessionProjection().entries;
  const before = messagesOf(entries.slice(0, Math.max(indexOf(entries, start), 0)));
  const covered = before.filter((message: Message) => message.role !== "compactionSummary").length;
  const { messagesToSummarize, turnPrefixMessages } = event.preparation;
  turnPrefixMessages.splice(0, covered - messagesToSummarize.splice(0, covered).length);
  event.preparation.previousSummary = previousSummary;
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
    if (compacted?.resume) resume(ctx, event, compacted.resume.previousSummary, compacted.resume.startEntryId);
    return compacted?.answer && { compaction: { ...compacted.answer, tokensBefore } };
  });
}
