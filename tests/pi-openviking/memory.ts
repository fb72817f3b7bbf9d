/** A user with a memory of their own on a shared server, and a scripted chat model for that server. */
import { randomBytes } from "node:crypto";
import { mkdirSync } from "node:fs";
import { fetchWithin, runSync } from "../harness/deadline.ts";
import { Gate } from "../harness/gate.ts";
import { chatEndpoint, serve, textOf } from "../harness/model.ts";
import { User } from "./viking.ts";

export const unique = (prefix = "w") => prefix + randomBytes(6).toString("hex");
/** Shaped like a provider's key, and made here so that no scanner takes the source for a leak. */
export const plantedKey = () => `sk-proj-${randomBytes(24).toString("hex")}`;
export const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
export const SMALL_ARCHIVES = { archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } };

export async function rememberer(t, version?) {
  const user = await User.of(t, version);
  user.actAs = (name) => {
    Object.assign(user, { name, memoryRoot: `viking://user/${name}` });
    user.env.OPENVIKING_USER = name;
  };
  user.actAs(unique("u"));
  // Several tests share two cores, and the default deadline has a test of its own.
  user.settings = { recallTimeoutMs: 30_000 };
  user.configure(user.settings);
  return user;
}

/** A user with no server. The port stays taken, or another test's server might get it. */
export async function offline(t) {
  const user = new User(t);
  const gate = await Gate.open(user, "http://127.0.0.1");
  gate.intercept = () => ({ status: 503 });
  user.env.OPENVIKING_URL = gate.url;
  return user;
}

/** Makes the project a Git repository. Gives a clone of it, a worktree of it, and another repository. */
export function repositories(user) {
  const [clone, worktree, other] = ["clone", "worktree", "other/project"].map((name) => `${user.root}/${name}`);
  const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
  const git = (cwd, ...args) => runSync("git", [...identity, ...args], { cwd, env: user.env, stdio: "pipe" });
  mkdirSync(other, { recursive: true });
  for (const folder of [user.project, other]) git(folder, "init");
  git(user.project, "commit", "--allow-empty", "-m", "first");
  git(user.project, "clone", ".", clone);
  git(user.project, "worktree", "add", worktree);
  return { clone, worktree, other };
}

export const overview = (...facts) =>
  `# Working Memory\n\n## Session Title\nWork\n\n## Key Facts & Decisions\n${facts.map((fact) => `- ${fact}\n`).join("")}`;

/**
 * Answers the server's chat calls that hold `marker` with `script(prompt)`: text, `{text, usage}` or `{status, error}`.
 * Gives the list of prompts so far.
 */
export async function serverChat(user, marker, script) {
  const prompts = [];
  const origin = await serve(user, async (body, _request, response) => {
    const prompt = JSON.stringify(body.messages);
    prompts.push(prompt);
    const reply = await script(prompt);
    const choices = [{ index: 0, finish_reason: "stop", message: { role: "assistant", content: reply.text ?? reply } }];
    const usage = reply.usage ?? { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };
    const document = reply.status ? { error: { message: reply.error } } : { id: "c", model: "m", choices, usage };
    response.writeHead(reply.status ?? 200, { "content-type": "application/json" }).end(JSON.stringify(document));
  });
  await fetchWithin(`${user.server.models}/forward`, { method: "POST", body: JSON.stringify({ marker, origin }) });
  return prompts;
}

/** A learning model's reply that adds facts. A text is its own quote, and `{text, quote}` gives another. */
export function adding(...facts) {
  const fields = (fact) => (typeof fact === "string" ? { text: fact, quote: fact } : fact);
  return JSON.stringify({ changes: facts.map((fact) => ({ action: "add", kind: "fact", ...fields(fact) })) });
}

export const isForCheckpoint = (prompt) => prompt.startsWith("You write the notes");

/** Sets `chatModel` to a model that learns by `script(prompt)`, and writes empty checkpoints. Gives learning's prompts. */
export async function learningModel(user, script) {
  const prompts = [];
  const { baseUrl } = await chatEndpoint(user, (body) => {
    // An endpoint is also asked for its models' windows.
    if (!body?.messages) return { status: 404 };
    if (isForCheckpoint(textOf(body.messages[0]))) return overview();
    prompts.push(body.messages.map(textOf).join("\n"));
    return script(prompts.at(-1));
  });
  user.settings = { ...user.settings, chatModel: { baseUrl, apiKey: "x", model: "learner" } };
  user.configure(user.settings);
  return prompts;
}

/** The text of the project's current memories and of the preferences, as this machine holds them. */
export const localMemories = async (user) =>
  (await user.viking(["memory", "list"])).memories.map(({ text }) => text).sort();

/** The URIs of the server's searchable files of the memories of the user's projects. */
export async function searchCopies(user) {
  const query = { uri: `${user.memoryRoot}/memories/projects`, recursive: true, output: "original" };
  const rows = (await (await user.store("", user.name).request("GET", "fs/ls", query)).json()).result ?? [];
  return rows.filter((row) => !row.isDir).map(({ uri }) => uri);
}

/** The text of every memory of the user's projects, as the server holds it. */
export async function projectMemories(user) {
  const store = user.store("", user.name);
  const read = async (uri) => (await (await store.request("GET", "content/read", { uri })).json()).result;
  return (await Promise.all((await searchCopies(user)).map(read))).sort();
}

/** The block that `recall` gives, or null. */
export const recall = async (user, prompt, ...flags) =>
  (await user.json("pi-openviking", [...flags, "recall", prompt])).json.block;
