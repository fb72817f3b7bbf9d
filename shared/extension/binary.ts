/** Finds a tool's binary, runs its commands and stops them. */
import { type ChildProcessWithoutNullStreams as Child, spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { type ExtensionContext, VERSION as PI_VERSION } from "@earendil-works/pi-coding-agent";

const VERSION = "0.2.0";
const VERSIONS = { PI_TOOLKIT_EXTENSION_VERSION: VERSION, PI_TOOLKIT_PI_VERSION: PI_VERSION };
const DEFAULT_TIMEOUT_MS = 120_000;
const KILL_AFTER_MS = 3_000;
const OUTPUT_LIMIT = 64 << 20;

/**
 * Whether this copy of a tool's extension should register anything. Pi does not start if two do, as
 * they would when the package is installed beside what `install-extension` wrote. The first one wins.
 */
export function shouldLoad(tool: string): boolean {
  const claims = globalThis as Record<symbol, string | undefined>;
  const [claim, here] = [Symbol.for(`pi-toolkit:${tool}`), fileURLToPath(import.meta.url)];
  // The winner keeps its claim across a reload, unless its file has been removed.
  if (!existsSync(claims[claim] ?? "")) claims[claim] = here;
  // A binary sets this variable when it starts a second Pi only to call models. Our extensions stay off there,
  // so that they cannot add the user's memories or skills to what those models' providers are sent.
  return process.env.PI_BRAINSTORM_SEAT !== "1" && claims[claim] === here;
}

/** A line of `--json-progress`: `warning`, `note`, `progress`, or an event of the tool's own. */
export interface Progress {
  event: string;
  message?: string;
  [field: string]: unknown;
}

export interface RunOptions {
  cwd: string;
  /** Bodies and secrets go here, never in arguments. A stream keeps stdin open for a dialogue. */
  input?: string | Readable;
  /** Variables to add to those of Pi. */
  env?: Record<string, string>;
  /** An open file of Pi's, which the child gets as its descriptor 3. */
  descriptor?: number;
  signal?: AbortSignal;
  timeoutMs?: number;
  onProgress?: (progress: Progress) => void;
}

/** The binary's own error, or the reason that it gave no answer. */
export class BinaryError extends Error {
  readonly kind: string;

  constructor(kind: string, message: string, hint?: string | null) {
    super(hint ? `${message}\nhint: ${hint}` : message);
    this.kind = kind;
  }
}

/** Tries `<TOOL>_BIN`, the binary that installed us, the npm package's, a release build, Cargo's folder and `PATH`. */
function locate(tool: string): string {
  const override = process.env[`${tool.toUpperCase().replaceAll("-", "_")}_BIN`];
  if (override) return override;
  const here = dirname(fileURLToPath(import.meta.url));
  const file = process.platform === "win32" ? `${tool}.exe` : tool;
  const marker = join(here, "binary.json");
  const candidates = [
    existsSync(marker) ? parse<{ path: string }>(readFileSync(marker, "utf8"))?.path : undefined,
    join(here, "..", "..", "binaries", `${process.platform}-${process.arch}`, file),
    join(here, "..", "..", "target", "release", file),
    join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "bin", file),
  ];
  return candidates.find((path) => path && existsSync(path)) ?? tool;
}

/** The command that installs a missing binary. If Pi installed a checkout, the source is already here. */
function installHint(tool: string): string {
  const crate = fileURLToPath(new URL(`../../${tool}`, import.meta.url));
  return existsSync(join(crate, "Cargo.toml"))
    ? `run: cargo install --locked --path "${crate}"`
    : `in a checkout of the Pi Toolkit, run: cargo install --locked --path ${tool}`;
}

function parse<T>(text: string): T | undefined {
  try {
    return JSON.parse(text) as T;
  } catch {
    return undefined;
  }
}

function stop(child: Child): void {
  // A second SIGTERM would cut short the graceful shutdown that the first began.
  if (child.killed) return;
  child.kill("SIGTERM");
  setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS).unref();
}

/** Shows the user a message without control codes: in Pi's UI, or on stderr if there is none. */
export function tell(ctx: ExtensionContext, message: string, level: "info" | "warning" | "error"): void {
  const clean = message.replace(/[^\P{Cc}\n]/gu, "");
  if (ctx.hasUI) ctx.ui.notify(clean, level);
  else console.error(clean);
}

export class Binary {
  readonly tool: string;
  private path?: string;
  private readonly running = new Set<Child>();
  private readonly told = new Set<string>();

  constructor(tool: string) {
    this.tool = tool;
  }

  /** Runs a command and gives its JSON document. Exit code 1 is an answer, not a failure. */
  run<T>(args: string[], options: RunOptions): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      if (options.signal?.aborted) return reject(new BinaryError("aborted", "aborted"));
      this.path ??= locate(this.tool);
      const child = spawn(this.path, ["--json", "--json-progress", ...args], {
        cwd: options.cwd,
        env: { ...process.env, ...options.env, ...VERSIONS },
        stdio: ["pipe", "pipe", "pipe", options.descriptor ?? "ignore"],
        windowsHide: true,
      }) as Child;
      let failure: BinaryError | undefined;
      child.on("error", (error: Error) => {
        failure ??= new BinaryError("missing", `cannot start ${this.path}: ${error.message}`, installHint(this.tool));
      });
      // A command that has no use for its input may exit before reading it.
      child.stdin.on("error", () => {});
      this.running.add(child);
      const chunks: Buffer[] = [];
      let size = 0;
      let lastLine = "";
      const giveUp = (kind: string, message: string): void => {
        failure ??= new BinaryError(kind, message);
        stop(child);
      };
      const abort = (): void => giveUp("aborted", "aborted");
      const timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
      const timer = setTimeout(() => giveUp("timeout", `no answer in ${timeoutMs / 1000} s`), timeoutMs);
      options.signal?.addEventListener("abort", abort);

      child.stdout.on("data", (chunk: Buffer) => {
        size += chunk.length;
        if (size > OUTPUT_LIMIT) giveUp("tooLarge", "the answer is larger than 64 MiB");
        else chunks.push(chunk);
      });
      createInterface({ input: child.stderr }).on("line", (line: string) => {
        const progress = parse<Progress>(line);
        if (progress?.event) options.onProgress?.(progress);
        else lastLine = line || lastLine;
      });
      if (typeof options.input === "object") options.input.pipe(child.stdin);
      else child.stdin.end(options.input);
      child.on("close", (code: number | null) => {
        clearTimeout(timer);
        options.signal?.removeEventListener("abort", abort);
        this.running.delete(child);
        if (failure) return reject(failure);
        type Failed = { error?: { kind: string; message: string; hint: string | null } };
        const document = parse<T & Failed>(Buffer.concat(chunks).toString());
        if (document && (code === 0 || code === 1)) return resolve(document);
        const error = document?.error;
        if (error) return reject(new BinaryError(error.kind, error.message, error.hint));
        reject(new BinaryError(child.killed ? "aborted" : "crashed", `stopped without an answer. ${lastLine}`));
      });
    });
  }

  /** As `run`, for work that Pi must carry on without: each warning or failure is shown once, and nothing throws. */
  async attempt<T>(ctx: ExtensionContext, args: string[], options: Partial<RunOptions> = {}): Promise<T | undefined> {
    const onProgress = (progress: Progress): void => {
      if (progress.event === "warning") this.tellOnce(ctx, String(progress.message));
      options.onProgress?.(progress);
    };
    try {
      return await this.run<T>(args, { cwd: ctx.cwd, ...options, onProgress });
    } catch (error) {
      if ((error as BinaryError).kind !== "aborted") this.tellOnce(ctx, (error as Error).message);
      return undefined;
    }
  }

  private tellOnce(ctx: ExtensionContext, message: string): void {
    if (this.told.has(message)) return;
    this.told.add(message);
    try {
      tell(ctx, `${this.tool}: ${message}`, "warning");
    } catch {
      // The session ended while the command ran, and its context throws from then on.
    }
  }

  /** Stops every command that is still running. Call it on `session_shutdown`. */
  stopAll(): void {
    for (const child of this.running) stop(child);
  }
}
