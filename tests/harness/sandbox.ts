/** A fresh home and project for one test, and the real binaries run inside them. */
import { spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { within } from "./deadline.ts";
import { stopDetached } from "./detached.ts";

export { until } from "./deadline.ts";

export const repo = resolve(import.meta.dirname, "../..");
const target = process.env.CARGO_TARGET_DIR ?? join(repo, "target");
const TOOLS = ["skill-hub", "pi-brainstorm", "pi-openviking"];

/** The built binary of a tool. Benchmarks set `PROFILE=release`. */
export const binary = (tool) => join(target, process.env.PROFILE ?? "debug", tool);

export class Sandbox {
  root = realpathSync(mkdtempSync(join(tmpdir(), "pi-toolkit-")));
  home = join(this.root, "home");
  agent = join(this.home, ".pi/agent");
  project = join(this.root, "project");
  env = {
    PATH: [dirname(process.execPath), join(repo, "node_modules/.bin"), process.env.PATH].join(delimiter),
    HOME: this.home,
    LANG: "C.UTF-8",
    PI_OFFLINE: "1",
    PI_SKIP_VERSION_CHECK: "1",
    ...Object.fromEntries(TOOLS.map((tool) => [`${tool.toUpperCase().replaceAll("-", "_")}_BIN`, binary(tool)])),
  };
  #cleanups = [() => stopDetached(this)];

  /** With a test's context, everything is cleaned up when that test ends. */
  constructor(t?) {
    mkdirSync(this.agent, { recursive: true });
    mkdirSync(this.project);
    t?.after(() => this.close());
  }

  /** Registers work for `close`, which runs it in reverse order. */
  defer(cleanup) {
    this.#cleanups.unshift(cleanup);
  }

  /** Runs every cleanup even if one fails, since a skipped one leaves a server or a child that keeps the file alive. */
  async close() {
    const errors = [];
    for (const cleanup of this.#cleanups) {
      await within(Promise.try(cleanup), `the cleanup ${cleanup}`).catch((error) => errors.push(error));
    }
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
    if (errors.length) throw errors[0];
  }

  /** A path relative to the project, or from `~/`. */
  path(path) {
    return path.startsWith("~/") ? join(this.home, path.slice(2)) : resolve(this.project, path);
  }

  /** Writes text, bytes, or anything else as JSON. */
  write(path, content) {
    const file = this.path(path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content));
    return file;
  }

  read(path) {
    return readFileSync(this.path(path), "utf8");
  }

  /**
   * Starts a program. `done` gives `{code, signal, stdout, stderr}`, or fails once the program has outlasted `timeout`
   * and is killed. `input: null` leaves stdin open, and benchmarks lift the deadline with `timeout: 0`.
   */
  start(command, args, { input = "", env = {}, cwd = this.project, timeout = 180_000, ...rest } = {}) {
    const child = spawn(command, args, { cwd, env: { ...this.env, ...env }, ...rest });
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) {
      child[name].setEncoding("utf8").on("data", (text) => {
        output[name] += text;
      });
    }
    child.stdin.on("error", () => {});
    if (input !== null) child.stdin.end(input);
    const closed = new Promise((resolve, reject) => {
      child.on("error", reject).on("close", (code, signal) => resolve({ code, signal, ...output }));
    });
    const stop = () => {
      child.kill("SIGKILL");
      // The program's own children may still hold its pipes.
      for (const pipe of child.stdio) pipe?.destroy();
    };
    const what = () => `\`${command} ${args.join(" ")}\` to end and close its output:\n${output.stderr.slice(-3000)}`;
    const done = timeout ? within(closed, what, timeout) : closed;
    done.catch(stop);
    this.defer(stop);
    return { child, output, done };
  }

  exec(command, args, options?) {
    return this.start(command, args, options).done;
  }

  /** Runs one of our tools. */
  run(tool, args, options?) {
    return this.exec(binary(tool), args, options);
  }

  /** Runs one of our tools with `--json`; the document is under `json`. */
  async json(tool, args, options?) {
    const result = await this.run(tool, ["--json", ...args], options);
    try {
      return { ...result, json: JSON.parse(result.stdout) };
    } catch {
      throw new Error(`${tool} ${args.join(" ")} printed no JSON document:\n${result.stdout}\n${result.stderr}`);
    }
  }
}
