/** Runs the binary with the server's last health report, and with one observation log for all of a Pi's commands. */
import { randomUUID } from "node:crypto";
import { fstatSync } from "node:fs";
import { Binary, type RunOptions } from "../../shared/extension/binary.ts";

/** These make the binary take its caller for a model, and Pi inherits them if another agent started it. */
const NO_AGENT_SHELL = Object.fromEntries(
  ["PI_SESSION_ID", "CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "GEMINI_CLI"].map((name) => [name, ""]),
);

/** The log's run id is a global because it lasts as long as Pi, which reloads extensions for each session. */
const RUN: unique symbol = Symbol.for("pi-openviking.observation-run");
const globals = globalThis as { [RUN]?: string };

/** The descriptor that `OV_OBSERVE_FD` names, if Pi has it open as a file. */
function observedDescriptor(): number | undefined {
  const descriptor = Number(process.env.OV_OBSERVE_FD);
  try {
    return descriptor >= 3 && fstatSync(descriptor).isFile() ? descriptor : undefined;
  } catch {
    return undefined;
  }
}

/** The server's answer to `/health`. */
export interface Health {
  version: string;
  auth_mode: string;
}

export class Viking extends Binary {
  /** The recorder keeps this current, and it is `undefined` while the server does not answer. */
  health?: Health;

  constructor() {
    super("pi-openviking");
  }

  override run<T>(args: string[], options: RunOptions): Promise<T> {
    globals[RUN] ??= randomUUID();
    const descriptor = observedDescriptor();
    const health = JSON.stringify(this.health ?? null);
    // A Pi that another Pi's model started has that session's id, which would make the user a model here.
    const env = { PI_OPENVIKING_OBSERVE_RUN: globals[RUN], PI_OPENVIKING_HEALTH: health, ...NO_AGENT_SHELL };
    if (descriptor === undefined) return super.run(args, { ...options, env });
    return super.run(args, { ...options, descriptor, env: { ...env, OV_OBSERVE_FD: "3" } });
  }
}
