/** A user of skill-hub: a sandbox with the default library folder to fill. */
import assert from "node:assert/strict";
import { cpSync, existsSync, lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { runSync } from "../harness/deadline.ts";
import { repo, Sandbox } from "../harness/sandbox.ts";

export const EXAMPLES = join(repo, "skill-hub/example-library");
export const LIBRARY = "~/.pi/skill-library";
export const MANIFEST = ".pi/skills/.skill-hub.json";

export const fixture = (name) => readFileSync(join(import.meta.dirname, "fixtures", name));

export const skillText = (name, description, body = "Do the job.") =>
  `---\nname: ${name}\ndescription: ${description}\n---\n\n${body}\n`;

export class User extends Sandbox {
  withExamples() {
    cpSync(EXAMPLES, this.path(LIBRARY), { recursive: true });
    return this;
  }

  /** Writes a skill into the default library, in a folder of its name unless another is given. */
  skill(name, description, { folder = name, body } = {}) {
    return this.write(`${LIBRARY}/${folder}/SKILL.md`, skillText(name, description, body));
  }

  configure(settings) {
    this.write("~/.pi/agent/skill-hub.json", settings);
  }

  hub(...args) {
    return this.json("skill-hub", args);
  }

  text(...args) {
    return this.run("skill-hub", args);
  }

  /** Runs a command that must succeed, and gives its JSON. */
  async ok(...args) {
    const result = await this.hub(...args);
    assert.equal(result.code, 0, result.stdout + result.stderr);
    return result.json;
  }

  /** Runs a command that must fail, and gives its error. */
  async fails(...args) {
    const result = await this.hub(...args);
    assert.equal(result.code, 2, result.stdout + result.stderr);
    return result.json.error;
  }

  /** The names that a search finds, best first. */
  async found(query, ...flags) {
    const { json, stdout } = await this.hub("search", query, ...flags);
    assert.ok(json.results, stdout);
    return json.results.map((hit) => hit.name);
  }

  manifest(dir = ".pi/skills") {
    return JSON.parse(this.read(`${dir}/.skill-hub.json`));
  }

  /** The names of the skills in a command's report. */
  async names(...args) {
    return (await this.ok(...args)).skills.map((skill) => skill.name);
  }

  /** The target of a link as it is written, or undefined if there is no link. */
  link(path) {
    const isLink = lstatSync(this.path(path), { throwIfNoEntry: false })?.isSymbolicLink();
    return isLink ? readlinkSync(this.path(path)) : undefined;
  }

  has(path) {
    return existsSync(this.path(path));
  }

  /** Every file below a folder with its text, apart from skill-hub's own work folder. */
  files(dir = ".pi/skills") {
    const entries = this.has(dir) ? readdirSync(this.path(dir), { recursive: true, withFileTypes: true }) : [];
    const paths = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
    const kept = paths.filter((path) => !path.includes(".skill-hub.work")).sort();
    return Object.fromEntries(kept.map((path) => [relative(this.path(dir), path), readFileSync(path, "utf8")]));
  }

  git(dir, ...args) {
    const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    return runSync("git", [...identity, ...args], { cwd: this.path(dir), env: this.env, encoding: "utf8" }).trim();
  }

  /** Commits all of a folder, making it a repository first, and gives the commit. */
  commit(dir) {
    if (!this.has(`${dir}/.git`)) this.git(dir, "init", "--quiet", "--initial-branch=main");
    this.git(dir, "add", "--all");
    this.git(dir, "commit", "--quiet", "--message=change");
    return this.git(dir, "rev-parse", "HEAD");
  }

  /** Runs later commands as a user to whom permissions apply, which they do not to root. */
  unprivileged() {
    if (process.getuid() !== 0) return;
    const copy = join(this.root, "skill-hub");
    cpSync(this.env.SKILL_HUB_BIN, copy);
    runSync("chown", ["-R", "65534:65534", this.root]);
    this.run = (_tool, args, options) => this.exec(copy, args, { ...options, uid: 65534, gid: 65534 });
  }
}
