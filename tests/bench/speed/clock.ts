/** Times processes and calls. A figure is `{ms, mb}`: the median time and the highest peak of resident memory. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { binary } from "../../harness/sandbox.ts";

export const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** Sums up `runs` figures, or fewer if they are slow: no run begins after three seconds of them. */
export async function repeat(measure, { runs = 15, before = (_run) => {} } = {}) {
  const all = [];
  for (let spent = 0; all.length < runs && spent < 3000; spent += all.at(-1).ms) {
    await before(all.length);
    all.push(await measure(all.length));
  }
  const sum = (key) => (key === "mb" ? Math.max(...all.map((one) => one.mb)) : median(all.map((one) => one[key])));
  return Object.fromEntries(Object.keys(all[0]).map((key) => [key, sum(key)]));
}

export async function stopwatch(work) {
  const began = performance.now();
  await work();
  return { ms: performance.now() - began };
}

/** One whole process. Bash starts and times it, since Node takes longer to start one than most commands run. */
export async function once(box, command, { codes = [0], ...options } = {}) {
  const script = 's=$EPOCHREALTIME; "$@" >/dev/null; code=$?; echo " $s $EPOCHREALTIME" >&2; exit $code';
  const args = ["-q", "-f", "%M", "bash", "-c", script, "bash", ...command];
  const { code, stderr } = await box.exec("/usr/bin/time", args, { timeout: 0, ...options });
  assert.ok(codes.includes(code), `${command.join(" ")} ended with ${code}:\n${stderr}`);
  const [start, end, kilobytes] = stderr.trim().split(/\s+/).slice(-3).map(Number);
  return { ms: (end - start) * 1000, mb: kilobytes / 1024 };
}

export const program = (box, command, { runs, before, ...options } = {}) =>
  repeat(() => once(box, command, options), { runs, before });

/** For a search, to which finding nothing is an answer. */
export const ANY_ANSWER = { codes: [0, 1] };

/**
 * Gives a function that times a command of `tool` and adds its row. Its arguments may be a function of the run's
 * number. The row is named after the words before the first operand, with `note` added.
 */
export const shell =
  (table, box, tool, measure = once) =>
  async (name, args = [], { runs, before, note, ...options } = {}) => {
    const command = (run) => [binary(tool), ...name.split(" "), ...(typeof args === "function" ? args(run) : args)];
    const figure = await repeat((run) => measure(box, command(run), options), { runs, before });
    table.add("shell", `\`${name}\`${note ? `, ${note}` : ""}`, figure, `${tool} ${name}`);
  };

export const bareProcess = async (table, box) =>
  table.add("floor", "a process that does nothing", await program(box, ["/bin/true"]));

export async function syncedWrite(table, box) {
  const write = ["dd", "if=/dev/zero", "of=file", "bs=4k", "count=1", "conv=fsync", "status=none"];
  table.add("floor", "one file written and synced", await program(box, write));
}

/** The peak memory so far of a process that is still running. */
export const peakMb = (pid) => Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
