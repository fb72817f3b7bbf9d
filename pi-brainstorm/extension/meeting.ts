/** Runs a meeting in the binary, and shows its cards and dialogs. `src/commands/in_pi.rs` is the other end. */
import { PassThrough } from "node:stream";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { answer, modelOperations, type Operations, type Request } from "../../shared/chat/extension/chat.ts";
import { type Binary, type BinaryError, type Progress, tell } from "../../shared/extension/binary.ts";
import { CARD, type Card, CONCLUSION } from "./cards.ts";

const WIDGET = "pi-brainstorm";
/** The binary keeps every deadline; this is only the longest that a timer can wait. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

interface Outcome {
  meetingDir: string;
  state: string;
  text: string;
  brief: string;
  /** The short conclusion, which is sent to the session's own model. */
  digest: string | null;
}

export class Meeting {
  private readonly aborter = new AbortController();
  private readonly replies = new PassThrough();
  private readonly pi: ExtensionAPI;
  private readonly ctx: ExtensionContext;
  /** Whether the session has ended, after which `pi` and `ctx` throw. */
  private sessionEnded = false;

  constructor(pi: ExtensionAPI, ctx: ExtensionContext) {
    this.pi = pi;
    this.ctx = ctx;
  }

  /** Returns whether the meeting reached its conclusion. */
  async run(binary: Binary, command: string, line: string): Promise<boolean> {
    const { pi, ctx } = this;
    const { signal } = this.aborter;
    const operations: Operations = {
      ...modelOperations("pi-brainstorm", pi, ctx, signal),
      line: () => line,
      hasUI: () => ctx.hasUI,
      branch: () => ctx.sessionManager.getBranch(),
      select: ({ title, options }: { title: string; options: string[] }) => ctx.ui.select(title, options, { signal }),
      editor: ({ title }: { title: string }) => ctx.ui.editor(title),
    };
    try {
      const outcome = await binary.run<Outcome>(["in-pi", command], {
        cwd: ctx.cwd,
        input: this.replies,
        signal,
        timeoutMs: NO_TIMEOUT_MS,
        onProgress: (progress: Progress) => this.onEvent(progress, operations),
      });
      return !this.sessionEnded && this.close(outcome);
    } catch (error) {
      if (this.sessionEnded) return false;
      if (signal.aborted) tell(ctx, "The meeting was aborted. Go on with /meeting resume.", "info");
      else tell(ctx, `pi-brainstorm: ${(error as BinaryError).message}`, "error");
      return false;
    } finally {
      this.aborter.abort();
      if (!this.sessionEnded) ctx.ui.setWidget(WIDGET, undefined);
    }
  }

  abort(sessionEnds: boolean): void {
    if (sessionEnds && !this.aborter.signal.aborted) {
      // This is a card, because a notification would be gone after a /reload.
      const summary = "The session was reloaded or closed. Go on with /meeting resume.";
      this.show({ heading: "Meeting aborted", summary, body: summary, open: false });
    }
    this.sessionEnded ||= sessionEnds;
    this.aborter.abort();
    this.replies.end();
  }

  /** A session file that cannot be written must not end Pi, and with it the calls in flight. */
  private show(card: Card): void {
    try {
      this.pi.appendEntry(CARD, card);
    } catch (error) {
      tell(this.ctx, `pi-brainstorm: cannot save "${card.heading}" in the session: ${error}`, "warning");
    }
  }

  private onEvent(progress: Progress, operations: Operations): void {
    if (this.aborter.signal.aborted) return;
    const { event, message } = progress;
    if (event === "card") this.show(progress.card as Card);
    if (event === "warning") tell(this.ctx, `pi-brainstorm: ${message}`, "warning");
    if (event === "status") this.ctx.ui.setWidget(WIDGET, message ? [`${message}  (/meeting abort)`] : undefined);
    if (event === "request") {
      // A call that the abort cut short is not the seat's failure, and gets no reply.
      void answer(progress.request as Request, operations).then((reply: string) => {
        if (!this.aborter.signal.aborted) this.replies.write(`${reply}\n`);
      });
    }
  }

  private close({ state, text, brief, digest: shortConclusion, meetingDir }: Outcome): boolean {
    if (state !== "concluded" || !this.ctx.hasUI) tell(this.ctx, text, "info");
    if (state !== "concluded") return false;
    const card: Card = { heading: "Meeting concluded", summary: meetingDir, body: text, brief, open: true };
    if (!shortConclusion) this.show(card);
    else
      this.pi.sendMessage(
        { customType: CONCLUSION, content: shortConclusion, display: true, details: card },
        { triggerTurn: false },
      );
    return true;
  }
}
