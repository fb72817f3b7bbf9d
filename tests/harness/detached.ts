/** The `catch-up`, `embed` and `view --prepare` processes that are left running when a command or a Pi ends. */
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { until } from "./deadline.ts";

/** The command line of a process that works in the sandbox, which tells its own from those of any other. */
function commandLine(box, pid) {
  try {
    if (readlinkSync(`/proc/${pid}/cwd`).startsWith(box.root)) return readFileSync(`/proc/${pid}/cmdline`, "utf8");
  } catch {
    // It has ended.
  }
}

/** Whether none is left, after `act` was called with the id of each. Only Linux lists them. */
function noneLeft(box, act?) {
  const pids = existsSync("/proc") ? readdirSync("/proc").map(Number).filter(Boolean) : [];
  const left = pids.filter((pid) => {
    const line = commandLine(box, pid);
    const isDetached = /^[^\0]*\0(catch-up|embed|view\0--prepare)\0/.test(line ?? "");
    if (isDetached) act?.(pid);
    // A process that is still starting has an empty command line, and may turn out to be one.
    return isDetached || line === "";
  });
  return !left.length;
}

function kill(pid) {
  try {
    process.kill(pid, "SIGKILL");
  } catch {
    // It has just ended.
  }
}

/** The ids of those that are running now. */
export function detachedIds(box) {
  const ids = [];
  noneLeft(box, (pid) => ids.push(pid));
  return ids;
}

/** Waits until they have done their work. */
export const detachedDone = (box) => until(() => noneLeft(box), "background work to end");

/** Kills them, which leaves their work due. */
export const stopDetached = (box) => until(() => noneLeft(box, kill), "background work to end");
