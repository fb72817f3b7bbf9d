/** Keeps one `attend` process beside each session, tells it when to sync, answers it, and draws the footer. */
import { PassThrough } from "node:stream";
import { setTimeout as delay } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { answer, modelOperations, type Operations, type Request } from "../../shared/chat/extension/chat.ts";
import type { Progress } from "../../shared/extension/binary.ts";
import { type Note, showNote } from "./notes.ts";
import type { Health, Viking } from "./viking.ts";

const FOOTER = "openviking";
/** `attend` gives its last sync half a second, so this limit only matters when it is stuck. */
const EXIT_LIMIT_MS = 3_000;
/** The longest delay that a timer takes: 24 days. A process that ends is started again anyway. */
export const LIFETIME_MS = 2 ** 31 - 1;

interface Attendant {
  input: PassThrough;
  ended: Promise<void>;
  /** Ends the model calls and dialogs that it asked for. */
  aborter: AbortController;
}

/** What `attend` may ask of Pi. */
function operations(pi: ExtensionAPI, ctx: ExtensionContext, signal: AbortSignal): Operations {
  return {
    ...modelOperations("pi-openviking", pi, ctx, signal),
    isIdle: () => ctx.isIdle(),
    select: ({ title, options }: { title: string; options: string[] }) =>
      ctx.hasUI ? ctx.ui.select(title, options, { signal }) : null,
    show: ({ note }: { note: Note }) => showNote(pi, ctx, note),
  };
}

export class Recorder {
  /** Whether the server has been probed, so that `viking.health` is meaningful. */
  probed = false;
  /** The user has turned the extension off, altogether or for this folder. */
  inactive = false;
  private readonly viking: Viking;
  private readonly pi: ExtensionAPI;
  private process?: Attendant;

  constructor(pi: ExtensionAPI, viking: Viking) {
    this.pi = pi;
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

  private start(ctx: ExtensionContext): Attendant {
    const file = ctx.sessionManager.getSessionFile();
    const args = ["attend", `--session-id=${ctx.sessionManager.getSessionId()}`, ...(file ? [`--file=${file}`] : [])];
    const [input, aborter] = [new PassThrough(), new AbortController()];
    const draw = (health: Health | undefined, unsupported?: unknown): void => {
      this.viking.health = health;
      this.probed = true;
      const down = unsupported ? `OV ✗ ${unsupported}` : "OV ✗";
      if (this.process?.input === input) ctx.ui.setStatus(FOOTER, health ? "OV ✓" : down);
    };
    const onProgress = (progress: Progress): void => {
      if (progress.event === "connection") draw((progress.health as Health | null) ?? undefined, progress.unsupported);
      if (progress.event === "note" && this.process) ctx.ui.notify(`pi-openviking: ${progress.message}`, "info");
      if (progress.event === "request" && !aborter.signal.aborted) {
        void answer(progress.request as Request, operations(this.pi, ctx, aborter.signal)).then((reply: string) => {
          if (!aborter.signal.aborted) input.write(`{"type":"reply","reply":${reply}}\n`);
        });
      }
    };
    const options = { input, onProgress, timeoutMs: LIFETIME_MS };
    const ended = this.viking.attempt<{ inactive: unknown }>(ctx, args, options).then((result) => {
      aborter.abort();
      this.inactive = Boolean(result?.inactive);
      // Without a server there is no footer, so there is none to turn into a cross.
      if (!this.inactive && this.probed) draw(undefined);
      else if (this.process?.input === input) ctx.ui.setStatus(FOOTER, undefined);
      this.process = undefined;
    });
    return { input, ended, aborter };
  }

  private async stop(ctx: ExtensionContext, quit: boolean): Promise<void> {
    const process = this.process;
    this.process = undefined;
    if (!process) return;
    process.aborter.abort();
    ctx.ui.setStatus(FOOTER, undefined);
    process.input.end(`${JSON.stringify({ type: "stop", leaf: ctx.sessionManager.getLeafId(), quit })}\n`);
    await Promise.race([process.ended, delay(EXIT_LIMIT_MS, undefined, { ref: false })]);
  }
}
