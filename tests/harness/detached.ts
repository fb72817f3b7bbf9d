/** The `catch-up` processes that pi-openviking leaves running when a command or a Pi ends. */
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { until } from "./deadline.ts";

/** Their ids. Each works in its project, which tells a sandbox's own from those of any other. Only Linux lists them. */
function detachedIn(box) {
  const isOwn = (pid) => {
    try {
      const isInside = readlinkSync(`/proc/${pid}/cwd`).startsWith(box.root);
      return isInside && readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0")[1] === "catch-up";
    } catch {
      return false;
    }
  };
  return existsSync("/proc") ? readdirSync("/proc").map(Number).filter(Boolean).filter(isOwn) : [];
}

/** Waits until they have done their work. */
export const detachedDone = (box) => until(() => !detachedIn(box).length, "`catch-up` to end");

/** Kills them, which leaves their work due. */
export function stopDetached(box) {
  for (const pid of detachedIn(box)) {
    try {
      process.kill(pid, "SIGKILL");
    } catch {
      // It has just ended.
    }
  }
  return detachedDone(box);
}
