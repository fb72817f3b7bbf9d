/** `/ask`, `/review`, `/brainstorm`, `/debate` and `/meeting`, and the `meeting_*` tools. The binary does the work. */
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Binary, shouldLoad, tell } from "../../shared/extension/binary.ts";
import { registerTools } from "../../shared/extension/tools.ts";
import { CARD, type Card, CONCLUSION, drawCard } from "./cards.ts";
import type { Meeting } from "./meeting.ts";

const USAGE =
  "Use /meeting ask QUESTION, /meeting review, /meeting list, /meeting abort, or /meeting resume [MEETING] [FEEDBACK].";
const SHORT_COMMANDS = {
  ask: "Get a second opinion from a panel of models: QUESTION [@file] [--options A,B] [--conversation]",
  review: "Have a panel review the uncommitted work: [FOCUS] [--base REF | --staged | --commit REF]",
};

export default function (pi: ExtensionAPI): void {
  if (!shouldLoad("pi-brainstorm")) return;
  const binary = new Binary("pi-brainstorm");
  const tools = registerTools(pi, binary, new URL("tools.json", import.meta.url));
  let running: Meeting | undefined;

  async function runMeeting(command: string, line: string, ctx: ExtensionContext): Promise<void> {
    // This is imported late because Pi compiles each file that it loads, and most sessions hold no meeting.
    const { Meeting } = await import("./meeting.ts");
    if (running) return tell(ctx, "A meeting is running. Let it end, or use /meeting abort.", "warning");
    running = new Meeting(pi, ctx);
    const ended = running.run(binary, command, line).then((concluded: boolean) => {
      running = undefined;
      if (concluded) tools.offer("meetingConcluded");
    });
    // The editor stays free in the TUI. A headless Pi would exit as soon as the command returned.
    if (ctx.mode !== "tui") await ended;
  }

  pi.registerCommand("brainstorm", {
    description: "Gather ideas from a panel of models: TOPIC [@file] [--conversation] [--rounds N] [--auto]",
    handler: (line: string, ctx: ExtensionContext) => runMeeting("brainstorm", line, ctx),
  });
  pi.registerCommand("debate", {
    description: "Have models argue until they converge: TOPIC [@file] [--conversation] [--max-cycles N] [--auto]",
    handler: (line: string, ctx: ExtensionContext) => runMeeting("debate", line, ctx),
  });
  pi.registerCommand("meeting", {
    description: "ask, review, list, abort, or resume [MEETING] [FEEDBACK] [--auto] [--conclude]",
    getArgumentCompletions: (typed: string) =>
      ["ask", "review", "list", "abort", "resume"]
        .filter((word) => word.startsWith(typed) && word !== typed)
        .map((value) => ({ value, label: value })),
    handler: async (line: string, ctx: ExtensionContext) => {
      const [, word, rest] = /^\s*(\S*)(.*)$/s.exec(line) ?? [];
      if (["ask", "review", "resume"].includes(word)) await runMeeting(word, rest, ctx);
      else if (word === "list") {
        const listed = await binary.attempt<{ text: string }>(ctx, ["in-pi", "list"]);
        if (listed) tell(ctx, listed.text, "info");
      } else if (word !== "abort") tell(ctx, USAGE, "info");
      else if (running) running.abort(false);
      else tell(ctx, "No meeting is running.", "info");
    },
  });
  // Other extensions and prompt templates use these names too, and are all known only once the session starts.
  pi.on("session_start", () => {
    const taken = pi.getCommands().map(({ name }) => name.split(":")[0]);
    for (const [name, description] of Object.entries(SHORT_COMMANDS).filter(([name]) => !taken.includes(name))) {
      pi.registerCommand(name, { description, handler: (line, ctx) => runMeeting(name, line, ctx) });
    }
  });

  // An old Pi lacks this method, and must still start so that the user can be told to update it.
  pi.registerEntryRenderer?.<Card>(CARD, ({ data }, { expanded }, theme) => data && drawCard(data, expanded, theme));
  pi.registerMessageRenderer<Card>(
    CONCLUSION,
    ({ details }, { expanded }, theme) => details && drawCard(details, expanded, theme),
  );

  // The meeting tools are off until a prompt names `.pi-meetings` or one of them, which saves tokens. An agent
  // from `pi-brainstorm agents` needs no such prompt, because its file lists the tools.
  pi.on("input", ({ text }) => {
    if (/\.pi-meetings|\bmeeting_(rename|append|read)/.test(text)) tools.offer("meetingMentioned");
  });
  pi.on("session_shutdown", () => {
    running?.abort(true);
    binary.stopAll();
  });
}
