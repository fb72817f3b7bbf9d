/**
 * Gives the model its brief and, for each prompt, the memories that bear on it. Both are handed to Pi
 * to save in the session, so each is recorded once and every later request repeats it byte for byte.
 */
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { RegisteredTools } from "../../shared/extension/tools.ts";
import { RECALL_TYPE, showNote } from "./notes.ts";
import type { Recorder } from "./recorder.ts";
import type { Viking } from "./viking.ts";

const SECTION = "openviking";
/** A memory that was last sent further back than this many entries may be sent again. */
const RECENT_ENTRIES = 400;

interface Recalled {
  block: string | null;
  summary: string | null;
  inactive: boolean;
  hasServer: boolean;
}

/** The blocks that are in the model's context, oldest first: those from long ago, and the recent ones. */
function sentBlocks(ctx: ExtensionContext): [string[], string[]] {
  const blocks: [string[], string[]] = [[], []];
  let entry = ctx.sessionManager.getLeafEntry();
  let firstKept: string | undefined;
  for (let count = 0; entry; count++) {
    if (entry.type === "compaction") firstKept ??= entry.firstKeptEntryId;
    if (entry.type === "custom_message" && entry.customType === RECALL_TYPE) {
      blocks[count < RECENT_ENTRIES && !firstKept ? 1 : 0].unshift(String(entry.content));
    }
    entry = entry.parentId && entry.id !== firstKept ? ctx.sessionManager.getEntry(entry.parentId) : undefined;
  }
  return blocks;
}

/** The brief that a resumed session was started with, empty if none, or `undefined` for a new session. */
function savedBrief(ctx: ExtensionContext): string | undefined {
  let brief: string | undefined;
  for (const entry of ctx.sessionManager.getBranch()) {
    if (entry.type !== "message" || entry.message.role !== "system") continue;
    const section = entry.message.sections?.[SECTION];
    // Pi wraps a section in a tag of its name.
    brief = section === undefined ? (brief ?? "") : (section ?? "").split("\n").slice(1, -1).join("\n");
  }
  return brief;
}

export function registerRecall(pi: ExtensionAPI, viking: Viking, recorder: Recorder, tools: RegisteredTools): void {
  let brief: string | undefined;

  const ask = async (ctx: ExtensionContext, request: object, ...flags: string[]): Promise<Recalled | undefined> => {
    if (recorder.inactive) return undefined;
    const link = viking.health ? { up: viking.health } : recorder.probed ? "down" : "unknown";
    const [sessionId, sessionFile] = [ctx.sessionManager.getSessionId(), ctx.sessionManager.getSessionFile()];
    const input = JSON.stringify({ ...request, sessionId, sessionFile, link });
    const answer = await viking.attempt<Recalled>(ctx, ["recall", "--request", ...flags], { input });
    if (answer?.inactive) recorder.inactive = true;
    if (answer?.hasServer) tools.offer("server");
    return answer;
  };

  pi.on("session_start", (_event, ctx) => {
    brief = savedBrief(ctx);
  });

  pi.on("before_agent_start", async (event, ctx) => {
    // The brief is made at the first prompt, by when the last session has most likely been learned from.
    if (brief === undefined) {
      const { block, summary } = (await ask(ctx, {}, "--profile")) ?? {};
      brief = block ?? "";
      if (summary) showNote(pi, ctx, { summary, body: brief });
    }
    const prompt = "prompt" in event ? event.prompt.toWellFormed() : "";
    const [old, recent] = sentBlocks(ctx);
    const sent = { sent: [brief, ...recent].join("\n"), sentLongAgo: old.join("\n") };
    const { block, summary } = (await ask(ctx, { prompt, ...sent })) ?? {};
    if (recorder.inactive) {
      pi.setActiveTools(pi.getActiveTools().filter((name: string) => !tools.names.includes(name)));
      return undefined;
    }
    if (brief) event.systemPromptOptions.sections[SECTION] = brief;
    return block
      ? { message: { customType: RECALL_TYPE, content: block, display: true, details: { summary } } }
      : undefined;
  });
}
