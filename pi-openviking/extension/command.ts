/** `/viking` and `/viking sync`. */
import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { Progress } from "../../shared/extension/binary.ts";
import type { Recorder } from "./recorder.ts";
import type { Viking } from "./viking.ts";

const SYNC_TIMEOUT_MS = 30 * 60_000;
const USAGE = "Usage: /viking shows how recording stands; /viking sync records the session now.";

function show(ctx: ExtensionCommandContext, text: string, well: boolean): void {
  if (ctx.hasUI) ctx.ui.notify(text, well ? "info" : "warning");
  else console.error(text);
}

export function registerCommand(pi: ExtensionAPI, viking: Viking, recorder: Recorder): void {
  pi.registerCommand("viking", {
    description: "Show how OpenViking recording stands; `sync` records the session now",
    getArgumentCompletions: (prefix: string) =>
      "sync".startsWith(prefix.trim())
        ? [{ value: "sync", label: "sync", description: "Record the session now" }]
        : null,
    handler: async (text: string, ctx: ExtensionCommandContext): Promise<void> => {
      const word = text.trim().toLowerCase();
      if (!["", "status", "sync"].includes(word)) return show(ctx, USAGE, false);
      recorder.probe(ctx);
      const file = ctx.sessionManager.getSessionFile();
      const leaf = ctx.sessionManager.getLeafId();
      const command = word === "sync" && file ? "sync" : "status";
      const args = [command, "--live", ...(leaf ? [`--leaf=${leaf}`] : []), ...(file ? ["--", file] : [])];
      const lines: string[] = [];
      const onProgress = (progress: Progress): void => {
        if (progress.event === "warning") lines.push(String(progress.message));
      };
      try {
        const options = { cwd: ctx.cwd, onProgress, timeoutMs: SYNC_TIMEOUT_MS };
        const report = await viking.run<{ text: string; connected?: boolean }>(args, options);
        show(ctx, [report.text, ...lines].join("\n"), lines.length === 0 && report.connected !== false);
      } catch (error) {
        if ((error as { kind?: string }).kind !== "aborted") show(ctx, (error as Error).message, false);
      }
    },
  });
}
