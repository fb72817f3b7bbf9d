/** `/viking`, `/viking memory`, `/viking view`, `/viking sync` and `/viking retry`. */
import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { type Progress, tell } from "../../shared/extension/binary.ts";
import { memoryCommand } from "./memory-command.ts";
import type { Recorder } from "./recorder.ts";
import { registerView, viewCommand } from "./view-command.ts";
import type { Viking } from "./viking.ts";

const SYNC_TIMEOUT_MS = 30 * 60_000;
const USAGE =
  "Usage: /viking shows how memory and recording stand; /viking memory lists and changes memories; " +
  "/viking view opens sessions and memory in your browser; " +
  "/viking sync records the session now; /viking retry gets a stuck checkpoint moving.";
const ACTIONS = [
  { value: "memory", label: "memory", description: "List, edit, pin and retire memories" },
  { value: "view", label: "view", description: "Open sessions and memory in your browser" },
  { value: "sync", label: "sync", description: "Record the session now" },
  { value: "retry", label: "retry", description: "Try a failed checkpoint again" },
];

const tellFailure =
  (ctx: ExtensionCommandContext) =>
  (error: unknown): void => {
    if ((error as { kind?: string }).kind !== "aborted") tell(ctx, (error as Error).message, "warning");
  };

export function registerCommand(pi: ExtensionAPI, viking: Viking, recorder: Recorder): void {
  registerView(pi);
  pi.registerCommand("viking", {
    description: "Show how memory and recording stand; `memory` lists and changes memories; `view` opens a page",
    getArgumentCompletions: (prefix: string) => ACTIONS.filter(({ value }) => value.startsWith(prefix.trim())),
    handler: async (text: string, ctx: ExtensionCommandContext): Promise<void> => {
      const [first, ...rest] = text.trim().split(/\s+/);
      if (first.toLowerCase() === "memory") return memoryCommand(ctx, viking, rest).catch(tellFailure(ctx));
      const word = text.trim().toLowerCase();
      if (word === "view") return viewCommand(ctx).catch(tellFailure(ctx));
      if (!["", "status", "sync", "retry"].includes(word)) return tell(ctx, USAGE, "warning");
      recorder.probe(ctx);
      const file = ctx.sessionManager.getSessionFile();
      const leaf = ctx.sessionManager.getLeafId();
      const live = [word === "sync" && file ? "sync" : "status", "--live"];
      const command = word === "retry" && file ? ["checkpoint", "retry"] : live;
      const args = [...command, ...(leaf ? [`--leaf=${leaf}`] : []), ...(file ? ["--", file] : [])];
      const warnings: string[] = [];
      const onProgress = (progress: Progress): void => {
        if (progress.event === "warning") warnings.push(String(progress.message));
      };
      try {
        const options = { cwd: ctx.cwd, onProgress, timeoutMs: SYNC_TIMEOUT_MS };
        const report = await viking.run<{ text: string; problem?: unknown }>(args, options);
        const level = warnings.length > 0 || report.problem ? "warning" : "info";
        tell(ctx, [report.text, ...warnings].join("\n"), level);
      } catch (error) {
        tellFailure(ctx)(error);
      }
    },
  });
}
