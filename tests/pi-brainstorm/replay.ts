/** Replays what one capable model answered to the real prompts. It played every seat. */
import { join } from "node:path";
import { lines, panel } from "./panel.ts";
import { markOf, THREE } from "./reviewers.ts";

const REPLIES = lines(join(import.meta.dirname, "replies/replies.jsonl"));

/** A panel that gives each of `turns` once, to the seat or facilitator that gave it first. */
export function replay(t, turns) {
  const left = [...turns];
  const script = (call) => {
    const role = call.role === "read" ? "seat" : call.role;
    const isOwn = (turn) => turn.role === role && (!/seat|check/.test(role) || THREE[turn.seat] === call.model);
    const [{ text }] = left.splice(left.findIndex(isOwn), 1);
    return text.replaceAll("MARK", () => markOf(call));
  };
  return panel(t, script, { models: THREE });
}
export const repliesOf = (name) => REPLIES.filter(({ meeting }) => meeting === name);
