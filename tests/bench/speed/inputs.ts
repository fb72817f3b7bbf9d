/** Skills, meetings and sessions, made from the seed. Their text is real code and prose, from node_modules. */
import { globSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { repo } from "../../harness/sandbox.ts";
import { options } from "./options.ts";

let state = options.seed;
export function random() {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return state / 2 ** 32;
}
export const below = (limit) => Math.floor(random() * limit);
export const hex = () => (random() * 2 ** 32).toString(16).padStart(8, "0");
export const shuffled = (items) =>
  items
    .map((item) => [random(), item])
    .sort(([a], [b]) => a - b)
    .map(([, item]) => item);

/** Gives random stretches of the files that match, leaving out minified ones. */
function stretches(pattern) {
  let all: string | undefined;
  return (length) => {
    all ??= globSync(pattern, { cwd: join(repo, "node_modules") })
      .map((file) => join(repo, "node_modules", file))
      .filter((file) => statSync(file).isFile())
      .sort()
      .map((file) => readFileSync(file, "utf8"))
      .filter((text) => text.length / text.split("\n").length < 200)
      .join("\n");
    const start = below(all.length - length);
    // A copy, so that a short stretch of ASCII is not kept as two bytes a character.
    return Buffer.from(all.slice(start, start + length)).toString();
  };
}
export const [code, prose] = [stretches("**/*.{js,ts}"), stretches("**/*.md")];
export const chinese = (length) =>
  Array.from({ length }, () => String.fromCharCode(0x4e00 + below(1 + below(2500)))).join("");
export const log = (lines) =>
  Array.from({ length: lines }, () => `${hex()} worker-${below(64)} took ${below(90_000)} ms: ${prose(40)}`).join("\n");

/** `count` distinct skills as `{path, name, text}`: the library is shuffled and repeated, with each copy varied. */
export function* skills(count) {
  const paths = shuffled(globSync("**/SKILL.md", { cwd: options.library }).sort());
  const texts = paths.slice(0, count).map((path) => readFileSync(join(options.library, path), "utf8"));
  for (let n = 0; n < count; n++) {
    const [at, own] = [n % paths.length, `x${n.toString(36)}`];
    const text = `${texts[at].replace(/^(name: *["']?)/m, `$1${own}-`)}\nVariant ${own}.\n`;
    yield {
      path: `copy-${Math.floor(n / paths.length)}/${paths[at]}`,
      name: /^name: ([a-z\d-]{1,64})$/m.exec(text)?.[1],
      text,
    };
  }
}

/** Short queries of every kind, in English and Chinese. */
export const queries = (count) =>
  shuffled(
    readFileSync(join(import.meta.dirname, "../quality/queries/held-out.jsonl"), "utf8")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line))
      .filter(({ query, relevant }) => relevant.length > 0 && query.length < 80),
  )
    .slice(0, count)
    .map(({ query }) => query);

export const text = (text) => ({ type: "text", text });

/** Adds turns of four entries and eight events to a session, of varied sizes around a kilobyte an entry. */
export function grow(session, entries) {
  const around = (make, length) => make(1 + below(2 * length));
  const reply = (stopReason, ...parts) => {
    const usage = { input: 1, output: below(900), cacheRead: 0, cacheWrite: 0, totalTokens: 2 };
    const content = [{ type: "thinking", thinking: around(prose, 200) }, text(around(prose, 250)), ...parts];
    const model = { api: "openai-completions", provider: "mock", model: "main" };
    session.say("assistant", content, { ...model, stopReason, usage: { ...usage, cost: { total: random() / 7 } } });
  };
  for (let count = 0; count < entries; count += 4) {
    const id = hex();
    session.say("user", [text(random() < 0.2 ? around(chinese, 50) : around(prose, 150))]);
    reply("toolUse", { type: "toolCall", id, name: "read", arguments: { path: "src/main.rs" } });
    session.say("toolResult", [text(around(code, 1100)), text(around(log, 3))], { toolCallId: id, toolName: "read" });
    reply("stop");
  }
  return session;
}
