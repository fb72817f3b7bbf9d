/** Draws a meeting's cards. It loads with Pi, since a resumed session may already hold some. */
import { getMarkdownTheme, keyHint, type Theme } from "@earendil-works/pi-coding-agent";
import { Box, type Component, Markdown, Text } from "@earendil-works/pi-tui";

export const CARD = "meeting-card";
export const CONCLUSION = "meeting-conclusion";

export interface Card {
  heading: string;
  summary: string;
  body: string;
  /** Whether the body shows without being expanded. */
  open: boolean;
  /** What an open card shows in place of a long body, until it is expanded. */
  brief?: string;
}

export function drawCard(card: Card, expanded: boolean, theme: Theme): Component {
  const box = new Box(1, 0, (text: string) => theme.bg("customMessageBg", text));
  const showsBody = expanded || card.open;
  const summary = showsBody ? "" : `  ${theme.fg("muted", card.summary)}`;
  box.addChild(new Text(`${theme.fg("accent", theme.bold(card.heading))}${summary}`, 0, 0));
  const brief = expanded ? undefined : card.brief;
  if (showsBody) box.addChild(new Markdown(brief ?? card.body, 0, 0, getMarkdownTheme()));
  if (brief) box.addChild(new Text(keyHint("app.tools.expand", "for the whole result"), 0, 0));
  return box;
}
