/** A program in a real terminal, through tmux. */
import { join } from "node:path";
import { runSync, until } from "./deadline.ts";

let terminals = 0;

export class Terminal {
  constructor(box, command, args) {
    const socket = join(box.root, `tmux-${++terminals}`);
    this.tmux = (...words) =>
      runSync("tmux", ["-u", "-S", socket, ...words], { cwd: box.project, env: box.env, encoding: "utf8" });
    // The shell outlives the program, so that its last screen and exit code can be read.
    const script = '"$@"; echo "[exit $?]"; exec cat';
    this.tmux("new-session", "-d", "-x", "160", "-y", "50", "sh", "-c", script, "sh", command, ...args);
    box.defer(() => this.tmux("kill-server"));
  }

  screen() {
    return this.tmux("capture-pane", "-p", "-J", "-S", "-200");
  }

  /** Waits until the screen matches, and gives it. */
  async see(pattern) {
    await until(
      () => pattern.test(this.screen()),
      () => `${pattern} on this screen:\n${this.screen()}`,
    );
    return this.screen();
  }

  /** Presses keys by their tmux names: `Enter`, `Down`, `Escape`, `C-c`. */
  press(...keys) {
    this.tmux("send-keys", ...keys);
  }

  /** Types a line and presses Enter. */
  type(text) {
    this.tmux("send-keys", "-l", "--", text);
    this.press("Enter");
  }
}
