/** Drives real Pi, headless or over RPC, against the scripted model. */
import { join } from "node:path";
import { repo, until } from "./sandbox.ts";

export const piBinary = join(repo, "node_modules/.bin/pi");
export const MODEL = ["--model", "mock/main"];

/** The arguments that load a tool's extension from this repository. */
export const extension = (tool) => ["-e", join(repo, tool, "extension/index.ts")];

/** The complete JSON lines of some output. */
const records = (output) =>
  output
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));

/** One headless run. `tools` holds each tool result as `{name, text, isError, details}`. */
export async function runPi(box, args, options?) {
  const result = await box.exec(piBinary, ["--mode", "json", ...MODEL, ...args], options);
  if (result.code !== 0) throw new Error(`Pi exited with ${result.code}:\n${result.stderr}`);
  const events = records(result.stdout);
  const tools = events
    .filter((event) => event.type === "tool_execution_end")
    .map(({ toolName, result, isError }) => ({
      name: toolName,
      text: result.content.map((part) => part.text ?? "").join(""),
      details: result.details,
      isError,
    }));
  return { ...result, events, tools };
}

/** Pi in RPC mode, for slash commands and dialogs. */
export class RpcPi {
  #seen = 0;
  #requests = 0;

  constructor(box, args, options = {}) {
    this.process = box.start(piBinary, ["--mode", "rpc", ...MODEL, ...args], { input: null, ...options });
  }

  /** Everything that Pi has sent so far. */
  get events() {
    return records(this.process.output.stdout);
  }

  send(record) {
    this.process.child.stdin.write(`${JSON.stringify(record)}\n`);
  }

  /** Sends a command and gives Pi's response to it. */
  request(command) {
    const id = `request-${++this.#requests}`;
    this.send({ ...command, id });
    const response = () => this.events.find((event) => event.type === "response" && event.id === id);
    return until(response, () => `Pi's response to ${command.type}\n${this.process.output.stderr}`);
  }

  prompt(message) {
    this.send({ type: "prompt", message });
  }

  /** The next event that matches, after the last one that this call returned. */
  async next(matches) {
    const { output } = this.process;
    const found = () => this.events.findIndex((event, index) => index >= this.#seen && matches(event)) + 1;
    this.#seen = await until(found, () => `Pi's event ${matches}\n${output.stdout.slice(-3000)}\n${output.stderr}`);
    return this.events[this.#seen - 1];
  }

  /** The next UI request of a kind: `notify`, `setStatus`, `input`, `select`, `confirm`... */
  ui(method) {
    return this.next((event) => event.type === "extension_ui_request" && event.method === method);
  }

  /** Answers the next dialog with `{value}`, `{confirmed}` or `{cancelled}`, or a function of the dialog. */
  async answer(method, reply) {
    const dialog = await this.ui(method);
    this.send({
      type: "extension_ui_response",
      id: dialog.id,
      ...(typeof reply === "function" ? reply(dialog) : reply),
    });
    return dialog;
  }

  settled() {
    return this.next((event) => event.type === "agent_settled");
  }

  close() {
    this.process.child.stdin.end();
    return this.process.done;
  }
}
