/** `/viking view` starts the page's server once for a Pi, and shows the page again when it is repeated. */
import { PassThrough } from "node:stream";
import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { type Progress, tell } from "../../shared/extension/binary.ts";
import { Viking } from "./viking.ts";

/** The longest delay that a timer takes, which is 24 days. */
const LONGEST_MS = 2 ** 31 - 1;

interface Page {
  /** The server opens the browser for each line, and stops when this ends. */
  input: PassThrough;
  url: Promise<string>;
}

/** The page is a global so that it stays open when Pi changes sessions, which reloads extensions. */
const PAGE: unique symbol = Symbol.for("pi-openviking.page");
const globals = globalThis as { [PAGE]?: Page };

function start(cwd: string): Page {
  const input = new PassThrough();
  const url = new Promise<string>((resolve, reject) => {
    const onProgress = (progress: Progress): void => {
      if (progress.event === "listening") resolve(String(progress.url));
    };
    new Viking()
      .run(["view", "--attached"], { cwd, input, onProgress, timeoutMs: LONGEST_MS })
      .catch(reject)
      .finally(() => delete globals[PAGE]);
  });
  return { input, url };
}

export function registerView(pi: ExtensionAPI): void {
  pi.on("session_shutdown", (event) => {
    if (event.reason === "quit") globals[PAGE]?.input.end();
  });
}

export async function viewCommand(ctx: ExtensionCommandContext): Promise<void> {
  globals[PAGE]?.input.write("\n");
  globals[PAGE] ??= start(ctx.cwd);
  tell(ctx, `Sessions and memory, until you leave Pi:\n${await globals[PAGE].url}`, "info");
}
