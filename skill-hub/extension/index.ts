/** Wires the `skill-hub` binary to Pi: one tool, three commands, the status bar and onboarding. */
import { PassThrough } from "node:stream";
import { setTimeout } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Binary, type Progress, shouldLoad, tell } from "../../shared/extension/binary.ts";
import { registerTools } from "../../shared/extension/tools.ts";

const NAME = "skill-hub";
const START_TIMEOUT_MS = 5_000;
const SUGGEST_WAIT_MS = 2_000;
/** Onboarding waits for a person, and a reindex for a whole library's embeddings. */
const LONG_TIMEOUT_MS = 24 * 3_600_000;

interface Reply {
  text: string;
  status?: string | null;
  /** Where onboarding has just installed skills. */
  skillPath?: string | null;
}

export default function skillHub(pi: ExtensionAPI): void {
  if (!shouldLoad(NAME)) return;
  const binary = new Binary(NAME);
  const [tool] = registerTools(pi, binary, new URL("tools.json", import.meta.url)).names;
  let justInstalled: string | undefined;

  /** Runs a slash command's action with its dialogs, and shows the result. */
  async function command(ctx: ExtensionContext, action: string): Promise<Reply | undefined> {
    const input = new PassThrough();
    const onProgress = async (progress: Progress): Promise<void> => {
      const { event, title, options, label, done, total } = progress;
      if (event === "warning") ctx.ui.notify(`${NAME}: ${progress.message}`, "warning");
      if (event === "progress") ctx.ui.setStatus(`${NAME}-progress`, `${label} ${done}/${total}`);
      if (event !== "dialog") return;
      const answer = options ? ctx.ui.select(String(title), options as string[]) : ctx.ui.input(String(title));
      input.write(`${JSON.stringify((await answer) ?? null)}\n`);
    };
    try {
      const reply = await binary.run<Reply>(["in-pi", action], {
        cwd: ctx.cwd,
        input,
        onProgress,
        timeoutMs: LONG_TIMEOUT_MS,
      });
      if (reply.status) ctx.ui.setStatus(NAME, reply.status);
      tell(ctx, reply.text, "info");
      return reply;
    } catch (error) {
      tell(ctx, `${NAME}: ${(error as Error).message}`, "error");
      return undefined;
    } finally {
      ctx.ui.setStatus(`${NAME}-progress`, undefined);
    }
  }

  pi.on("session_start", async (_event, ctx) => {
    if (!ctx.hasUI) return;
    const greeting = await binary.attempt<{ status: string; onboard: boolean }>(ctx, ["in-pi", "start"], {
      timeoutMs: START_TIMEOUT_MS,
    });
    if (greeting) ctx.ui.setStatus(NAME, greeting.status);
    if (greeting?.onboard && ctx.mode === "tui") justInstalled = (await command(ctx, "setup"))?.skillPath ?? undefined;
  });

  // This follows `session_start`, so what onboarding installed is there in the first turn.
  pi.on("resources_discover", () => (justInstalled ? { skillPaths: [justInstalled] } : undefined));

  pi.on("before_agent_start", async (event, ctx) => {
    const hasEarlierPrompt = ctx.sessionManager
      .getBranch()
      .some((entry) => entry.type === "message" && entry.message.role === "user");
    if (hasEarlierPrompt || !("prompt" in event) || !pi.getActiveTools().includes(tool)) return undefined;
    // Indexing a huge library may outlast the wait. The command keeps running, so that the next search is fast.
    const suggestion = binary.attempt<Partial<Reply>>(ctx, ["in-pi", "suggest"], { input: event.prompt });
    const content = (await Promise.race([suggestion, setTimeout(SUGGEST_WAIT_MS, undefined, { ref: false })]))?.text;
    return content ? { message: { customType: NAME, content, display: true } } : undefined;
  });

  pi.on("session_shutdown", () => binary.stopAll());

  pi.registerCommand("skill-hub", {
    description: "Show the skill libraries and what is installed",
    handler: async (_args, ctx) => void (await command(ctx, "status")),
  });

  pi.registerCommand("skill-hub-reindex", {
    description: "Read the skill libraries again and finish embedding them",
    handler: async (_args, ctx) => void (await command(ctx, "reindex")),
  });

  pi.registerCommand("skill-hub-setup", {
    description: "Say what this project is and choose skills for it",
    handler: async (_args, ctx) => {
      if (!ctx.hasUI) return console.error(`${NAME}: there is no UI here; run \`skill-hub setup\` in a shell`);
      const installed = (await command(ctx, "setup"))?.skillPath;
      if (installed && (await ctx.ui.confirm(NAME, "Reload now, so that this session has the new skills?")))
        await ctx.reload();
    },
  });
}
