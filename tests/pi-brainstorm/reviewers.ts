/** Scripted reviewers, and a repository for them to review. */
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { panel } from "./panel.ts";

export const REFUND = readFileSync(join(import.meta.dirname, "replies/refund.diff"), "utf8");
export const THREE = ["alpha", "bravo", "charlie"];

export const markOf = ({ task }) => /^(?:DONE|VERDICT) ([0-9a-f]{16})/m.exec(task)[1];

export const finding = (fields = {}) => ({
  file: "src/refund.py",
  line: 2,
  severity: "high",
  title: "SQL injection",
  code: "",
  scenario: "A crafted id reads every order.",
  ...fields,
});

/** A reply to the task of reading a part. */
export function found(call, findings) {
  const fields = (one) => Object.entries(one).map(([key, value]) => `${key.toUpperCase()}: ${value}`);
  const blocks = findings.map((one) => [`FINDING ${markOf(call)}`, ...fields(one), ""].join("\n"));
  return [...blocks, `DONE ${markOf(call)} ${findings.length}`].join("\n");
}

/** The number and title of each finding in a task to merge or check. */
const listed = ({ task }) => Array.from(task.matchAll(/^(\d+)\..*?:\d+: (.*)$/gm), ([, n, title]) => ({ n, title }));

/** `judge(title)` gives the judgement and the severity, as in `confirmed | high`. */
export const judged = (call, judge) =>
  listed(call)
    .map(({ n, title }) => `VERDICT ${markOf(call)} ${n} | ${judge(title)} | So says line 2.`)
    .join("\n");

/** Joins the findings whose titles match. */
export function joined(call, pattern) {
  const numbers = listed(call).flatMap(({ n, title }) => (pattern?.test(title) ? n : []));
  return `${numbers.length ? `SAME ${markOf(call)}: ${numbers.join(", ")}\n` : ""}DONE ${markOf(call)}`;
}

/** Three reviewers who, unless `script` answers, find nothing, join nothing and confirm everything. */
export function reviewers(t, script = (_) => undefined, options = {}) {
  const usual = {
    read: (call) => found(call, []),
    merge: joined,
    check: (call) => judged(call, () => "confirmed | high"),
  };
  return panel(t, async (call) => (await script(call)) ?? usual[call.role]?.(call), { models: THREE, ...options });
}

/** Makes the project a repository with one commit on `main`. Gives a function that runs git in it. */
export async function repository(box, files = { "app.py": "first = 1\n" }) {
  const git = async (...args) => {
    const result = await box.exec("git", ["-c", "user.name=T", "-c", "user.email=t@example.com", ...args]);
    assert.equal(result.code, 0, result.stderr);
    return result.stdout.trim();
  };
  await git("init", "-q", "-b", "main");
  for (const [path, text] of Object.entries(files)) box.write(path, text);
  await git("add", "-A");
  await git("commit", "-qm", "First", "--allow-empty");
  return git;
}
