/** Draws the one quiet line that says what was recalled or learned. Ctrl+O opens it. */
import type { ExtensionAPI, ExtensionContext, Theme } from "@earendil-works/pi-coding-agent";
import { type Component, Text } from "@earendil-works/pi-tui";

export const RECALL_TYPE = "openviking-recall";
const NOTE_TYPE = "openviking-note";

export interface Note {
  summary: string;
  body: string;
}

function draw({ summary, body }: Note, expanded: boolean, theme: Theme): Component {
  const lines = expanded ? body.split("\n").filter((line: string) => !/^<\/?openviking/.test(line)) : [];
  // A session file may have been edited, so its text is not trusted to be free of control codes.
  const text = [`◆ ${summary}`, ...lines].join("\n").replace(/[^\P{Cc}\n]/gu, "");
  return new Text(theme.fg("dim", text), 1, 0);
}

/** Saves a note in the session, where the user sees it and the model does not. */
export function showNote(pi: ExtensionAPI, ctx: ExtensionContext, note: Note): void {
  if (ctx.hasUI) pi.appendEntry(NOTE_TYPE, note);
}

export function registerNotes(pi: ExtensionAPI): void {
  // An old Pi lacks this method, and must still start so that the user can be told to update it.
  pi.registerEntryRenderer?.<Note>(NOTE_TYPE, ({ data }, { expanded }, theme) => data && draw(data, expanded, theme));
  pi.registerMessageRenderer<{ summary: string }>(
    RECALL_TYPE,
    ({ content, details }, { expanded }, theme) =>
      details && draw({ ...details, body: String(content) }, expanded, theme),
  );
}
