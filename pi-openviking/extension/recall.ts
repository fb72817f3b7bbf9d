/**
 * Gives the model its profile and, for each prompt, the memories that bear on it. Both are handed to Pi
 * to save in the session, so each is recorded once and every later request repeats it byte for byte.
 */
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Recorder } from "./recorder.ts";
import type { Viking } from "./viking.ts";

const MESSAGE_TYPE = "openviking-recall";
const SECTION = "openviking";
/** A memory that was last sent further back than this many entries may be sent again. */
const RECENT_ENTRIES = 400;

interface Recalled {
  block: string | null;
  inactive: boolean;
}

/** The blocks that are in the model's context. */
function recentBlocks(ctx: ExtensionContext): string[] {
  const blocks: string[] = [];
  let entry = ctx.sessionManager.getLeafEntry();
  for (let count = 0; entry && entry.type !== "compaction" && count < RECENT_ENTRIES; count++) {
    if (entry.type === "custom_message" && entry.customType === MESSAGE_TYPE) blocks.push(String(entry.content));
    entry = entry.parentId ? ctx.sessionManager.getEntry(entry.parentId) : undefined;
  }
  return blocks;
}

/** The profile that a resumed session was started with, empty if none, or `undefined` for a new session. */
function savedProfile(ctx: ExtensionContext): string | undefined {
  let profile: string | undefined;
  for (const entry of ctx.sessionManager.getBranch()) {
    if (entry.type !== "message" || entry.message.role !== "system") continue;
    const section = entry.message.sections?.[SECTION];
    // Pi wraps a section in a tag of its name.
    profile = section === undefined ? (profile ?? "") : (section ?? "").split("\n").slice(1, -1).join("\n");
  }
  return profile;
}

export function registerRecall(pi: ExtensionAPI, viking: Viking, recorder: Recorder, ownTools: string[]): void {
  let profile = Promise.resolve("");

  const ask = async (ctx: ExtensionContext, request: object, ...flags: string[]): Promise<string> => {
    const link = viking.health ? { up: viking.health } : recorder.probed ? "down" : "unknown";
    const [sessionId, sessionFile] = [ctx.sessionManager.getSessionId(), ctx.sessionManager.getSessionFile()];
    const input = JSON.stringify({ ...request, sessionId, sessionFile, link });
    const answer = await viking.attempt<Recalled>(ctx, ["recall", "--request", ...flags], { input });
    if (answer?.inactive) recorder.inactive = true;
    return answer?.block ?? "";
  };

  pi.on("session_start", (_event, ctx) => {
    const saved = savedProfile(ctx);
    profile = saved === undefined ? ask(ctx, {}, "--profile") : Promise.resolve(saved);
  });

  pi.on("before_agent_start", async (event, ctx) => {
    const prompt = "prompt" in event ? event.prompt : "";
    const section = await profile;
    const request = { prompt: prompt.toWellFormed(), sent: [section, ...recentBlocks(ctx)].join("\n") };
    const content = prompt && !recorder.inactive ? await ask(ctx, request) : "";
    if (recorder.inactive) {
      pi.setActiveTools(pi.getActiveTools().filter((name: string) => !ownTools.includes(name)));
      return undefined;
    }
    if (section) event.systemPromptOptions.sections[SECTION] = section;
    return content ? { message: { customType: MESSAGE_TYPE, content, display: false } } : undefined;
  });
}
