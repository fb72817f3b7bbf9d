/** Runs a writing command against each thing that can go wrong on its machine. */
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { runSync } from "./deadline.ts";
import { detachedDone } from "./detached.ts";
import { binary } from "./sandbox.ts";

const TAKES_SPACE = /^(open|creat|p?write|copy_file_range|sendfile|mkdir|rename|(sym)?link|ftruncate|f(data)?sync)/;
const CHANGES = [
  "?open,?openat,?openat2,?creat,write,writev,pwrite64,copy_file_range,sendfile,?mkdir,mkdirat,?rename,?renameat",
  "renameat2,?link,linkat,?symlink,symlinkat,ftruncate,fsync,fdatasync,?unlink,unlinkat,?rmdir",
].join(",");

/** A folder outside the sandbox, which is removed with it. */
function scratch(box) {
  const folder = mkdtempSync(join(tmpdir(), "pi-toolkit-"));
  box.defer(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Copies the sandbox as it is now. The function that this gives puts the copy back. */
export function snapshot(box) {
  const copy = scratch(box);
  runSync("cp", ["-a", `${box.root}/.`, copy]);
  return () => runSync("sh", ["-c", 'find "$1" -mindepth 1 -delete && cp -a "$2/." "$1"', "sh", box.root, copy]);
}

/**
 * The system calls by which a run changes the sandbox, as `{call, nth, line}`. strace counts by thread, and lets go
 * of another program when it starts, so a step is the nth such call of whichever of our threads gets there first.
 */
async function stepsOf(box, command, options) {
  const log = join(scratch(box), "trace");
  await box.exec("strace", ["-f", "-b", "execve", "-y", "-o", log, "-e", `trace=${CHANGES}`, ...command], options);
  const [counts, steps] = [new Map(), new Map()];
  for (const [line, thread, call] of readFileSync(log, "utf8").matchAll(/^(\d+) +(\w+)\(.*/gm)) {
    const nth = (counts.get(thread + call) ?? 0) + 1;
    counts.set(thread + call, nth);
    const target = call.includes("write") ? line.split(",")[0] : line.replace(/AT_FDCWD<[^>]*>, "\//g, '"/');
    const changes = !call.startsWith("open") || /O_CREAT|O_TRUNC|O_TMPFILE/.test(line);
    if (changes && target.includes(box.root)) steps.set(call + nth, { call, nth, line });
  }
  return [...steps.values()];
}

const injected = ({ call, nth }, fault) => [
  ...["strace", "-f", "-b", "execve", "-qq", "-o", "/dev/null"],
  ...["-e", `trace=${call}`, "-e", `inject=${call}:${fault}:when=${nth}`],
];

/** A command's view of the sandbox is changed in a mount namespace of its own. `$0` is the sandbox. */
const mounted = (box, script) => ["unshare", "--map-root-user", "--mount", "sh", "-c", script, box.root];
const READ_ONLY = 'mount --bind -o ro "$0" "$0" && cd "$PWD" && exec "$@"';
/** The sandbox moves to a real file system with no free block, and moves back afterwards. */
const fullDisk = (outside) => `
  mount --bind "$0" ${outside} && mount -t tmpfs -o size=$(($(du -sk "$0" | cut -f1) + 1024))k full "$0" &&
    cp -a ${outside}/. "$0" && cd "$PWD" || exit 99
  cat /dev/zero >"$0/.filler" 2>/dev/null
  "$@"; code=$?
  rm "$0/.filler" && find ${outside} -mindepth 1 -delete && cp -a "$0/." ${outside} && exit $code`;

/**
 * Threads wake each other by writes, whose number varies. No disk can fail one, so a run that an injected error
 * meets there is checked as one that was killed.
 */
const FAILED_WAKE_UP = "failed to wake I/O driver";

/** A release build aborts at a failed wake-up. A debug build may wait for ever for that thread, so it is killed. */
function runToEnd(box, program, args, options) {
  const { child, output, done } = box.start(program, args, options);
  child.stderr.on("data", () => {
    if (output.stderr.includes(FAILED_WAKE_UP)) spawnSync("pkill", ["-KILL", "--parent", String(child.pid)]);
  });
  return done;
}

/** At most `limit` of some steps, evenly spread, with the first and the last. */
const spread = (steps, limit) =>
  steps.length <= limit
    ? steps
    : Array.from({ length: limit }, (_, index) => steps[Math.round((index * (steps.length - 1)) / (limit - 1))]);

/**
 * Runs a command killed at each step that changes a file, out of space at each, on a full disk, in a read-only folder,
 * and twice at once. A run that is not killed must end with an exit code of ours, and say why if it failed.
 *
 * `prepare()` sets the scene anew for each run (see `snapshot`) and gives `{args, ...options}`. `check({fault, code,
 * stdout, stderr})` then asserts that nothing stored is lost and that the next run recovers. `limit` thins out the
 * steps of a command that repeats them; `EVERY_STEP=1` in the environment lifts it.
 */
export async function eachFault(box, tool, prepare, check, { limit = Infinity } = {}) {
  const scene = async () => {
    await detachedDone(box);
    const { args, ...options } = await prepare();
    return [[binary(tool), ...args], options];
  };
  const attempt = async (intended, wrapper, copies = 1) => {
    const [command, options] = await scene();
    const [program, ...args] = [...wrapper, ...command];
    const results = await Promise.all(Array.from({ length: copies }, () => runToEnd(box, program, args, options)));
    await detachedDone(box);
    const isStray = results[0].stderr.includes(FAILED_WAKE_UP);
    if (isStray) Object.assign(results[0], { code: null, signal: "SIGKILL" });
    const fault = isStray ? "killed at a thread's wake-up" : intended;
    try {
      for (const { code, signal, stdout, stderr } of results) {
        if (signal === "SIGKILL" && fault.startsWith("killed")) continue;
        assert.ok([0, 1, 2].includes(code) && !stderr.includes("panicked"), `ended with ${signal ?? code}`);
        if (code === 2) assert.match(stdout + stderr, /error/);
      }
      await check({ fault, ...results[0], results });
    } catch (cause) {
      throw new Error(`${command.slice(1).join(" ")}, ${fault}\n${results[0].stderr}`, { cause });
    }
  };

  const steps = await stepsOf(box, ...(await scene()));
  assert.ok(steps.length > 0, "the command changed no file");
  for (const step of spread(steps, process.env.EVERY_STEP ? Infinity : limit)) {
    await attempt(`killed at ${step.line}`, injected(step, "signal=KILL"));
    if (TAKES_SPACE.test(step.call)) await attempt(`out of space at ${step.line}`, injected(step, "error=ENOSPC"));
  }
  await attempt("on a full disk", mounted(box, fullDisk(scratch(box))));
  await attempt("in a read-only folder", mounted(box, READ_ONLY));
  await attempt("twice at once", [], 2);
}

/** Runs a tool with a cap on its heap and on its processor time, which a busy machine does not stretch. */
export function capped(box, tool, args, { megabytes = 512, seconds = 30, ...options } = {}) {
  return box.exec("prlimit", [`--data=${megabytes * 2 ** 20}`, `--cpu=${seconds}`, binary(tool), ...args], options);
}
