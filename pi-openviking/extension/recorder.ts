/** Keeps one `attend` process beside each session, tells it when to sync, and draws the footer. */
import { PassThrough } from "node:stream";
import { setTimeout as delay } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Progress } from "../../shared/extension/binary.ts";
import type { Health, Viking } from "./viking.ts";

const FOOTER = "openviking";
/** `attend` gives its last sync half a second, so this limit only matters when it is stuck. */
const EXIT_LIMIT_MS = 3_000;
/** The longest delay that a timer takes: 24 days. A process that ends is started again anyway. */
export const LIFETIME_MS = 2 ** 31 - 1;

export class Recorder {
  /** Whether the server has been probed, so that `viking.health` is meaningful. */
  probed = false;
  /** The user has turned the extension off, altogether or for this folder. */
  inactive = false;
  private readonly viking: Viking;
  private process?: { input: PassThrough; ended: Promise<void> };

  constructor(pi: ExtensionAPI, viking: Viking) {
    this.viking = viking;
    const sync = (event: { type: string }, ctx: ExtensionContext): void =>
      this.send(ctx, { type: "sync", trigger: event.type, leaf: ctx.sessionManager.getLeafId() });
    pi.on("session_start", sync);
    pi.on("turn_end", sync);
    pi.on("session_compact", sync);
    pi.on("session_tree", sync);
    pi.on("session_info_changed", sync);
    pi.on("model_select", sync);
    pi.on("thinking_level_select", sync);
    pi.on("before_agent_start", (_event, ctx) => this.probe(ctx));
    pi.on("session_shutdown", (event, ctx) => this.stop(ctx, event.reason === "quit"));
  }

  /** Asks for a health check, which updates the footer when it ends. */
  probe(ctx: ExtensionContext): void {
    this.send(ctx, { type: "probe" });
  }

  private send(ctx: ExtensionContext, request: object): void {
    if (this.inactive) return;
    this.process ??= this.start(ctx);
    this.process.input.write(`${JSON.stringify(request)}\n`);
  }

  private start(ctx: ExtensionContext): { input: PassThrough; ended: Promise<void> } {
    const file = ctx.sessionManager.getSessionFile();
    const args = ["attend", `--session-id=${ctx.sessionManager.getSessionId()}`, ...(file ? [`--file=${file}`] : [])];
    const input = new PassThrough();
    const draw = (health: Health | undefined, unsupported?: unknown): void => {
      this.viking.health = health;
      this.probed = true;
      const down = unsupported ? `OV ✗ ${unsupported}` : "OV ✗";
      if (this.process?.input === input) ctx.ui.setStatus(FOOTER, health ? "OV ✓" : down);
    };
    const onProgress = (progress: Progress): void => {
      if (progress.event === "connection") draw((progress.health as Health | null) ?? undefined, progress.unsupported);
      if (progress.event === "note" && this.process) ctx.ui.notify(`pi-openviking: ${progress.message}`, "info");
    };
    const options = { input, onProgress, timeoutMs: LIFETIME_MS };
    const ended = this.viking.attempt<{ inactive: unknown }>(ctx, args, options).then((result) => {
      this.inactive = Boolean(result?.inactive);
      if (!this.inactive) draw(undefined);
      else if (this.process?.input === input) ctx.ui.setStatus(FOOTER, undefined);
      this.process = undefined;
    });
    return { input, ended };
  }

  private async stop(ctx: ExtensionContext, quit: boolean): Promise<void> {
    const process = this.process;
    this.process = undefined;
    if (!process) return;
    ctx.ui.setStatus(FOOTER, undefined);
    process.input.end(`${JSON.stringify({ type: "stop", leaf: ctx.sessionManager.getLeafId(), quit })}\n`);
    await Promise.race([process.ended, delay(EXIT_LIMIT_MS, undefined, { ref: false })]);
  }
}
