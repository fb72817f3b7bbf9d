/** The binary, run so that all its processes of one Pi write to one observation log. */
import { randomUUID } from "node:crypto";
import { fstatSync } from "node:fs";
import { Binary, type RunOptions } from "../../shared/extension/binary.ts";

/** Pi loads extensions afresh for each session, and a run of the log lasts as long as Pi does. */
const RUN: unique symbol = Symbol.for("pi-openviking.observation-run");
const lasting = globalThis as { [RUN]?: string };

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
    lasting[RUN] ??= randomUUID();
    const descriptor = observedDescriptor();
    const env = { PI_OPENVIKING_OBSERVE_RUN: lasting[RUN], PI_OPENVIKING_HEALTH: JSON.stringify(this.health ?? null) };
    if (descriptor === undefined) return super.run(args, { ...options, env });
    return super.run(args, { ...options, descriptor, env: { ...env, OV_OBSERVE_FD: "3" } });
  }
}
