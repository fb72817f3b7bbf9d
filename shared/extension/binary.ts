/** Finds a tool's binary and runs it. The three extensions have nothing else in common. */
import { type ChildProcessWithoutNullStreams as Child, spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { type ExtensionContext, VERSION as PI_VERSION } from "@earendil-works/pi-coding-agent";

const VERSION = "0.2.0";
const DEFAULT_TIMEOUT_MS = 120_000;
const KILL_AFTER_MS = 3_000;
const OUTPUT_LIMIT = 64 << 20;

/**
 * Whether this Pi was started by pi-brainstorm to reach a meeting's models. Every extension of ours
 * returns from its factory at once in such a Pi, so that nothing of the user's reaches a seat's provider.
 */
const IN_SEAT: boolean = process.env.PI_BRAINSTORM_SEAT === "1";

/**
 * Whether this copy of a tool's extension should register anything. Pi does not start if two do, as
 * they would when the package is installed beside what `install-extension` wrote. The first one wins.
 */
export function shouldLoad(tool: string): boolean {
  const claims = globalThis as Record<symbol, string | undefined>;
  const [claim, here] = [Symbol.for(`pi-toolkit:${tool}`), fileURLToPath(import.meta.url)];
  // A reload comes back to the same file, unless that copy has been removed.
  if (!existsSync(claims[claim] ?? "")) claims[claim] = here;
  return !IN_SEAT && claims[claim] === here;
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

/** An override, the binary that installed us, the npm package's, a build beside us, Cargo's folder, then `PATH`. */
function locate(tool: string): string {
  const override = process.env[`${tool.toUpperCase().replaceAll("-", "_")}_BIN`];
  if (override) return override;
  const here = dirname(fileURLToPath(import.meta.url));
  const file = process.platform === "win32" ? `${tool}.exe` : tool;
  const candidates = [
    parse<{ path: string }>(readIfPresent(join(here, "binary.json")))?.path,
    join(here, "..", "..", "binaries", `${process.platform}-${process.arch}`, file),
    join(here, "..", "..", "target", "release", file),
    join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "bin", file),
  ];
  return candidates.find((path) => path && existsSync(path)) ?? tool;
}

/** The one command that gets a missing binary. A checkout that Pi installed has the source at hand. */
function howToGet(tool: string): string {
  const crate = fileURLToPath(new URL(`../../${tool}`, import.meta.url));
  return existsSync(join(crate, "Cargo.toml"))
    ? `run: cargo install --locked --path "${crate}"`
    : `in a checkout of the Pi Toolkit, run: cargo install --locked --path ${tool}`;
}

function readIfPresent(path: string): string {
  return existsSync(path) ? readFileSync(path, "utf8") : "";
}

function parse<T>(text: string): T | undefined {
  try {
    return JSON.parse(text) as T;
  } catch {
    return undefined;
  }
}

function stop(child: Child): void {
  // A second SIGTERM would cut short the orderly end that the first began.
  if (child.killed) return;
  child.kill("SIGTERM");
  setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS).unref();
}

export class Binary {
  readonly tool: string;
  private found?: string;
  private readonly running = new Set<Child>();
  private readonly told = new Set<string>();

  constructor(tool: string) {
    this.tool = tool;
  }

  get path(): string {
    this.found ??= locate(this.tool);
    return this.found;
  }

  private spawn(args: string[], { cwd, env, descriptor }: RunOptions): Child {
    const child = spawn(this.path, args, {
      cwd,
      env: { ...process.env, ...env, PI_TOOLKIT_EXTENSION_VERSION: VERSION, PI_TOOLKIT_PI_VERSION: PI_VERSION },
      stdio: ["pipe", "pipe", "pipe", descriptor ?? "ignore"],
      windowsHide: true,
    }) as Child;
    // A command that has no use for its input may exit before reading it.
    child.on("error", () => {}).stdin.on("error", () => {});
    return child;
  }

  /** Runs a command and gives its JSON document. Exit code 1 is an answer, not a failure. */
  run<T>(args: string[], options: RunOptions): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      if (options.signal?.aborted) return reject(new BinaryError("aborted", "aborted"));
      const child = this.spawn(["--json", "--json-progress", ...args], options);
      this.running.add(child);
      const chunks: Buffer[] = [];
      let size = 0;
      let lastLine = "";
      let failure: BinaryError | undefined;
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
      child.on("error", (error: Error) => {
        const hint = howToGet(this.tool);
        failure ??= new BinaryError("missing", `cannot start ${this.path}: ${error.message}`, hint);
      });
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

  /** As `run`, for work that Pi must carry on without: warnings and failures are told once. */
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

  tellOnce(ctx: ExtensionContext, message: string): void {
    if (this.told.has(message)) return;
    this.told.add(message);
    const line = `${this.tool}: ${message}`.replace(/[^\P{Cc}\n]/gu, "");
    try {
      if (ctx.hasUI) ctx.ui.notify(line, "warning");
      else console.error(line);
    } catch {
      // The session ended while the command ran, and its context throws from then on.
    }
  }

  /** Stops every command that is still running. Call it on `session_shutdown`. */
  stopAll(): void {
    for (const child of this.running) stop(child);
  }
}
