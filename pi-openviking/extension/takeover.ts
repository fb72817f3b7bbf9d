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

/** What the model is to get, in this order. Each list is of entry ids. */
interface View {
  block: string | null;
  /** Entries that Pi's last compaction left out. */
  restored: string[];
  /** The prompt that opened the turn in which the tail begins. */
  anchor: string[];
  tail: string[];
}

interface Answer {
  view?: View | null;
  compacted?: {
    answer?: { summary: string; firstKeptEntryId: string; details: unknown };
    resume?: View;
  } | null;
}

interface Resolved {
  restored: Message[];
  anchor: Message[];
  tail: Message[];
  /** How many of the messages that Pi would send come before the tail. */
  covered: number;
}

const isSpoken = ({ role }: Message): boolean => role !== "system" && role !== "compactionSummary";

function messagesOf({ entries }: ReturnType<typeof buildSessionProjection>, ids: string[]): Message[] {
  const wanted = new Set(ids);
  return entries.flatMap((entry) => (wanted.has(entry.sourceEntry.id) ? entry.messages : [])).filter(isSpoken);
}

function resolve(ctx: ExtensionContext, view: View): Resolved {
  const sent = ctx.sessionManager.buildSessionProjection();
  const [anchor, tail] = [messagesOf(sent, view.anchor), messagesOf(sent, view.tail)];
  const silent = (entry: SessionEntry): SessionEntry =>
    entry.type === "compaction" ? { ...entry, type: "custom", customType: "" } : entry;
  const branch = view.restored.length > 0 ? ctx.sessionManager.getBranch().map(silent) : [];
  const restored = structuredClone(messagesOf(buildSessionProjection(branch), view.restored));
  const covered = sent.entries.flatMap((entry) => entry.messages).filter(isSpoken).length - tail.length;
  return { restored, anchor, tail, covered };
}

/** Earlier extensions may have changed the `copies` of Pi's messages, or added to them. */
function render(ctx: ExtensionContext, copies: Message[], view: View): Message[] | undefined {
  const { restored, anchor, tail, covered } = resolve(ctx, view);
  const messages = copies.filter(({ role }: Message) => role !== "compactionSummary");
  const isCopyOf = (original?: Message) => (copy?: Message) =>
    copy !== undefined && copy.role === original?.role && copy.timestamp === original.timestamp;
  const expected = covered === 0 ? 0 : messages.length - tail.length;
  const first =
    covered === 0 || isCopyOf(tail[0])(messages[expected]) ? expected : messages.findIndex(isCopyOf(tail[0]));
  if (first < 0) return undefined;
  const prompt = anchor.flatMap((message: Message) => messages.slice(0, first).findLast(isCopyOf(message)) ?? []);
  const kept = [...restored, ...prompt, ...messages.slice(first)];
  if (view.block === null) return kept;
  const timestamp = kept[0]?.timestamp ?? 0;
  return [
    { role: "custom", customType: "openviking-checkpoint", content: view.block, display: false, timestamp },
    ...kept,
  ];
}

/** Has Pi summarise just the entries of a view, going on from its block. */
function resume(ctx: ExtensionContext, { preparation }: SessionBeforeCompactEvent, view: View): void {
  const { restored, covered } = resolve(ctx, view);
  const removed = preparation.messagesToSummarize.splice(0, covered, ...restored);
  preparation.turnPrefixMessages.splice(0, covered - removed.length);
  preparation.previousSummary = view.block ?? undefined;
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
