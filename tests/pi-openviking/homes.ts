/** Homes that keep memories: with no server at all, or sharing one. Their model both works and learns by script. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { detachedDone } from "../harness/detached.ts";
import { scriptedModel, textOf } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { isForCheckpoint } from "./memory.ts";
import { TOOL, User } from "./viking.ts";

export const VIKING = extension(TOOL);
export const MEMORY_FOLDER = "~/.pi/openviking/memory";
/** `ip link set lo up`, without needing `ip`. */
const LOOPBACK_UP =
  "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))";

/**
 * Starts this test file again in a network of its own. A home with no server tries the default address, where the
 * developer's own server may be listening.
 */
export function enterOwnNetwork() {
  if (process.env.TEST_OWN_NETWORK) return;
  const unshare = [
    "env",
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'python3 -c "$0" && exec "$@"',
    LOOPBACK_UP,
  ];
  const node = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  process.execve("/usr/bin/env", [...unshare, ...node], { ...process.env, TEST_OWN_NETWORK: "1" });
}

/** A new user who never set up a server. */
export function emptyHome(t) {
  if (!process.env.TEST_OWN_NETWORK) throw new Error("call `enterOwnNetwork` first");
  return new User(t);
}

/** The whole text of a request to the model. */
export const said = (body) => body.messages.map(textOf).join("\n");
const isLesson = (body) => textOf(body.messages[0]).startsWith("You keep the long-term memory");

/**
 * Gives the user a model. Learning's calls are noted in `lessons`, and `learn(prompt)` answers them with a list of
 * changes or a reply of `scriptedModel`. Those for checkpoints are noted in `summaries`, and `summarise(prompt)` answers
 * them. All others are noted in `turns`, and `work(body)` answers them.
 */
export async function modelFor(
  user,
  { learn = (_prompt) => [], summarise = (_prompt) => "Notes.", work = (_body) => "Done.", models = undefined } = {},
) {
  const model = { lessons: [], summaries: [], turns: [], learn, summarise, work, baseUrl: "" };
  const script = async (body) => {
    // An endpoint is first asked for its list of models.
    if (!body) return { status: 404 };
    if (isForCheckpoint(said(body))) return model.summaries.push(body) && model.summarise(said(body));
    (isLesson(body) ? model.lessons : model.turns).push(body);
    if (!isLesson(body)) return model.work(body);
    const reply = await model.learn(said(body));
    return Array.isArray(reply) ? JSON.stringify({ changes: reply }) : reply;
  };
  model.baseUrl = (await scriptedModel(user, script, models)).baseUrl;
  return model;
}

/** The `chatModel` that reaches a scripted model without Pi. */
export const endpointOf = ({ baseUrl }) => ({ baseUrl, apiKey: "x", model: "main" });

/** The entry of Pi's `models.json` for a scripted model. */
export const provider = ({ baseUrl }) => ({
  baseUrl,
  api: "openai-completions",
  apiKey: "x",
  models: [{ id: "main" }],
});

/** A home whose `chatModel` is an endpoint, so that `learn` starts no Pi. */
export async function learner(t, learn?, settings = {}) {
  const user = emptyHome(t);
  const model = await modelFor(user, { learn });
  user.configure({ chatModel: endpointOf(model), ...settings });
  return { user, model };
}

/** The number by which learning's prompt names the memory that has `text`. */
export const numberOf = (prompt, text) =>
  Number(
    prompt
      .split("\n")
      .find((line) => /^\d+\. \(/.test(line) && line.includes(text))
      ?.split(".")[0],
  );

export const add = (kind, text, quote, words = "") => ({ action: "add", kind, text, quote, words });

export const REDIS = {
  prompt: "We need background jobs for sending emails. We use Redis for the queue.",
  text: "The job queue is in Redis.",
};
export const POSTGRES = {
  prompt: "We dropped Redis, the queue is in Postgres now. Please migrate the worker.",
  text: "The job queue is in Postgres.",
};

/** What a model learns from those two prompts. */
export function learnQueue(prompt) {
  const words = "background, worker, task, retry, email";
  if (prompt.includes(REDIS.prompt)) return [add("decision", REDIS.text, "We use Redis for the queue", words)];
  if (!prompt.includes(POSTGRES.prompt)) return [];
  const change = add("decision", POSTGRES.text, "the queue is in Postgres now", words);
  return [{ ...change, action: "replace", memory: numberOf(prompt, REDIS.text) }];
}

/** One headless session, and what it leaves to `catch-up`. */
export async function session(user, ...args) {
  const result = await runPi(user, [...VIKING, ...args]);
  await detachedDone(user);
  return result;
}

const NO_USAGE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0, cost: { total: 0 } };

/** A session file of the project, held with `mock/main`, from pairs of a prompt and its reply. */
export function pastSession(user, ...turns) {
  const file = user.session();
  for (const [prompt, reply = "Done."] of turns) {
    file.say("user", [{ type: "text", text: prompt }]);
    file.say("assistant", [{ type: "text", text: reply }], {
      provider: "mock",
      model: "main",
      stopReason: "stop",
      usage: NO_USAGE,
    });
  }
  return file;
}

export const memories = async (user, ...flags) => (await user.viking(["memory", "list", ...flags])).memories;

/** The sorted texts of the current memories. */
export const current = async (user, ...flags) => (await memories(user, ...flags)).map(({ text }) => text).sort();

/** The files below a folder that hold `text`. */
export const filesWith = (folder, text) =>
  (existsSync(folder) ? readdirSync(folder, { recursive: true, withFileTypes: true }) : [])
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((file) => readFileSync(file).includes(text));

/** The messages that an RPC Pi was told to show as warnings or errors. */
export const warningsOf = (pi) =>
  pi.events.filter((it) => it.method === "notify" && it.notifyType !== "info").map((it) => it.message);
