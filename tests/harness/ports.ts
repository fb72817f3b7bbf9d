/**
 * Loopback ports that each belong to one test for the whole run.
 *
 * The system gives a closed port to whoever asks next. A client that still calls a server which its test has stopped,
 * or not yet started, would then reach the server of another test.
 */
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { within } from "./deadline.ts";

/** These are above the ports that `fetch` refuses, and below those that the system hands out itself. */
const [FIRST_PORT, END_PORT] = [12_000, 32_000];

/** A port that this run has not used. Each test file is a process, so `tests/run` makes a folder for their claims. */
function claimPort() {
  const claims = process.env.TEST_PORT_CLAIMS;
  const port = randomInt(FIRST_PORT, END_PORT);
  return !claims || mkdirSync(join(claims, String(port)), { recursive: true }) ? port : claimPort();
}

/** Makes a server listen on loopback, at `port` or else at a new one, and gives its port. */
export async function listen(server, port?) {
  try {
    await within(once(server.listen(port ?? claimPort(), "127.0.0.1"), "listening"), "a test's server to listen");
    return server.address().port;
  } catch (error) {
    if (port || error.code !== "EADDRINUSE") throw error;
    return listen(server);
  }
}

/** A port on which nothing listens, for a program that opens its own. */
export async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await within(once(server.close(), "close"), `port ${port} to be free again`);
  return port;
}
