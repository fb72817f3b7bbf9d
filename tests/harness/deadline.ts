/** Ways to wait that end at a deadline, with an error that says what they waited for. */
import { execFileSync } from "node:child_process";
import { setTimeout as delay } from "node:timers/promises";

/** Long enough for a busy machine. */
const DEADLINE_MS = 90_000;

const gaveUp = (what, timeoutMs) =>
  new Error(`gave up after ${timeoutMs / 1000} s waiting for ${typeof what === "function" ? what() : what}`);

/** Settles as `promise` does, or fails at the deadline. `what` is text, or a function that gives it then. */
export async function within(promise, what, timeoutMs = DEADLINE_MS) {
  const late = Symbol();
  let timer;
  const deadline = new Promise((resolve) => {
    timer = setTimeout(resolve, timeoutMs, late);
  });
  const value = await Promise.race([promise, deadline]).finally(() => clearTimeout(timer));
  if (value === late) throw gaveUp(what, timeoutMs);
  return value;
}

/** Polls until `check` gives something truthy, and returns that. The deadline also ends a check that hangs. */
export async function until(check, what: unknown = `${check}`, timeoutMs = DEADLINE_MS) {
  let isWaiting = true;
  const poll = async () => {
    while (isWaiting) {
      const value = await check();
      if (value) return value;
      await delay(25);
    }
  };
  try {
    return await within(poll(), what, timeoutMs);
  } finally {
    isWaiting = false;
  }
}

/** `fetch`, with one deadline for the reply and its body. */
export function fetchWithin(url, options = {}, timeoutMs = DEADLINE_MS) {
  const request = new AbortController();
  setTimeout(() => request.abort(gaveUp(`${options.method ?? "GET"} ${url}`, timeoutMs)), timeoutMs).unref();
  return fetch(url, { ...options, signal: request.signal });
}

/** `execFileSync`, with a deadline. A test's own timeout cannot fire while this blocks the thread. */
export function runSync(command, args, { timeout = DEADLINE_MS, ...options } = {}) {
  try {
    return execFileSync(command, args, { timeout, killSignal: "SIGKILL", ...options });
  } catch (error) {
    throw error.code === "ETIMEDOUT" ? gaveUp(`\`${command} ${args.join(" ")}\` to end`, timeout) : error;
  }
}
