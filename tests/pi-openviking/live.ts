/** Waiting on what the extension does in the background of a real Pi. */
import { until } from "../harness/sandbox.ts";
import { TOOL } from "./viking.ts";

/** Waits until an RPC Pi next draws this footer. */
export const footer = (pi, text) => pi.next((event) => event.method === "setStatus" && event.statusText === text);

/** Waits until the server holds all of a session file. It only looks: `status` sends nothing. */
export const recorded = (user, file) =>
  until(async () => (await user.run(TOOL, ["status", file])).code === 0, `${file} to be recorded`);
