/** Starts `pi-openviking view`, and writes the entries that its screens show. */
import { randomUUID } from "node:crypto";
import { binary, until } from "../harness/sandbox.ts";
import { TOOL } from "./viking.ts";

/** Gives the page's address and its server's process, which ends with the sandbox. */
export async function startView(user, args = []) {
  const server = user.start(binary(TOOL), ["view", "--no-open", ...args], { timeout: 0 });
  const address = () => /^http:\S+(?=\n)/.exec(server.output.stdout)?.[0];
  return { ...server, url: await until(address, () => `the page's address:\n${server.output.stderr}`) };
}

export const text = (words) => ({ type: "text", text: words });

/** A model's reply that cost `dollars`. */
export function reply(session, content, dollars = 0.02) {
  const usage = { input: 9000, output: 300, cacheRead: 0, cacheWrite: 0, cost: { total: dollars } };
  const parts = typeof content === "string" ? [text(content)] : content;
  return session.say("assistant", parts, { model: "example-large", usage, stopReason: "stop" });
}

/** A tool call and its result. Gives the result's id. */
export function toolCall(session, name, args, output, isError = false) {
  const id = randomUUID();
  reply(session, [{ type: "toolCall", id, name, arguments: args }]);
  return session.say("toolResult", [text(output)], { toolCallId: id, toolName: name, isError });
}
