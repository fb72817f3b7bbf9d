/** Blocks a call that gives a `viking://` URI to a tool for files, and names the tool to use instead. */
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Viking } from "./viking.ts";

export function registerGuard(pi: ExtensionAPI, viking: Viking, ownTools: string[]): void {
  pi.on("tool_call", async (event, ctx) => {
    const input = JSON.stringify(event.input);
    if (ownTools.includes(event.toolName) || !/viking:\/\//i.test(input)) return undefined;
    const answer = await viking.attempt<{ objection: string | null }>(ctx, ["guard", "--", event.toolName], { input });
    return answer?.objection ? { block: true, reason: answer.objection } : undefined;
  });
}
