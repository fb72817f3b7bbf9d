/** Times what happens inside real Pi. Memory is Pi's own peak. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { inTurn, scriptedModel } from "../../harness/model.ts";
import { MODEL, piBinary } from "../../harness/pi.ts";
import { median, peakMb, stopwatch } from "./clock.ts";
import { hex } from "./inputs.ts";

/** How long a model takes to answer, and a user to type: far less than a real one does. */
export const THINKING_MS = 100;

const EVENTS = [
  "before_agent_start",
  "context",
  "before_provider_request",
  "tool_execution_start",
  "tool_execution_end",
];

/** An extension that notes when each event reaches it. One is loaded first and one last, and that one saves them. */
const clock = (place, file) => `
  import { writeFileSync } from "node:fs";
  const marks = (globalThis.marks ??= []);
  export default (pi) => {
    for (const name of ${JSON.stringify(EVENTS)}) {
      pi.on(name, (event) => void marks.push(["${place} " + name, performance.now(), event.isError, event.result]));
    }
    pi.on("session_shutdown", () => writeFileSync(${JSON.stringify(file)}, JSON.stringify(marks)));
  };`;

export class Pi {
  /** Starts Pi in RPC mode and waits until it answers. `started` is how long that took. */
  static async start(box, args, { clocks = true, ...options } = {}) {
    const pi = new Pi();
    pi.marks = box.path(`~/marks-${hex()}`);
    const load = (place) => (clocks ? ["-e", box.write(`~/${place}.ts`, clock(place, pi.marks))] : []);
    const all = ["--mode", "rpc", ...MODEL, ...load("first"), ...args, ...load("last")];
    pi.started = await stopwatch(() => {
      pi.process = box.start(piBinary, all, { input: null, timeout: 0, ...options });
      return pi.#request({ type: "get_state" });
    });
    return pi;
  }

  /** Sends a command and waits, without polling, for its response or for some other text. */
  #request(command, end?) {
    const [{ child, output, done }, id] = [this.process, hex()];
    return new Promise((resolve, reject) => {
      let tail = "";
      const look = (chunk) => {
        tail = tail.slice(-100) + chunk;
        if (!tail.includes(end ?? id)) return;
        child.stdout.off("data", look);
        resolve();
      };
      child.stdout.on("data", look);
      done.then(() => reject(new Error(`Pi ended:\n${output.stderr}`)));
      child.stdin.write(`${JSON.stringify({ ...command, id })}\n`);
    });
  }

  get mb() {
    return peakMb(this.process.child.pid);
  }

  prompt(message) {
    return this.#request({ type: "prompt", message }, '"type":"agent_settled"');
  }

  /** The figure of one slash command. */
  async command(message) {
    await delay(THINKING_MS);
    const figure = await stopwatch(() => this.#request({ type: "prompt", message }));
    assert.doesNotMatch(this.process.output.stdout, /"notifyType":"error"|"type":"agent_start"/);
    return { ...figure, mb: this.mb };
  }

  async close() {
    this.peak = this.mb;
    this.process.child.stdin.end();
    await this.process.done;
  }

  /** Ends Pi, and gives a figure for each stretch from one event at the first clock to another at the last. */
  async spans(from, to) {
    await this.close();
    const marks = JSON.parse(readFileSync(this.marks, "utf8"));
    return marks.flatMap(([name, began], index) => {
      const end = name === `first ${from}` && marks.slice(index).find(([other]) => other === `last ${to}`);
      return end ? [{ ms: end[1] - began, mb: this.peak, isError: end[2], result: JSON.stringify(end[3]) }] : [];
    });
  }
}

export const summed = (spans) => ({ ms: median(spans.map(({ ms }) => ms)), mb: spans[0].mb });

/**
 * Has the model make `calls`, each `[label, tool, arguments, expected]`, and gives the figure of each label. Pi must be given the
 * tools by name, as some are inactive at first.
 */
export async function tools(box, load, calls) {
  const script = inTurn(...calls.map(([, name, args]) => ({ calls: [{ name, args }] })));
  await scriptedModel(box, (body) => delay(THINKING_MS, script(body)), [{ id: "main", contextWindow: 1e8 }]);
  const pi = await Pi.start(box, [...load, "--tools", [...new Set(calls.map(([, name]) => name))].join()]);
  await pi.prompt("go");
  const spans = await pi.spans("tool_execution_start", "tool_execution_end");
  assert.equal(spans.length, calls.length);
  for (const [index, { isError, result }] of spans.entries()) {
    assert.ok(!isError && (calls[index][3]?.test(result) ?? true), `${calls[index][0]}: ${result}`);
  }
  const groups = Object.groupBy(spans, (_, index) => calls[index][0]);
  return Object.fromEntries(Object.entries(groups).map(([label, group]) => [label, summed(group)]));
}
