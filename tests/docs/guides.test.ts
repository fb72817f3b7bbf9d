/** Runs the commands that the README and the guides show, against scripted models and a real server. */
import assert from "node:assert/strict";
import { cpSync, globSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { scriptedModel } from "../harness/model.ts";
import { binary, repo } from "../harness/sandbox.ts";
import { callOf, usualReply } from "../pi-brainstorm/panel.ts";
import { found, repository } from "../pi-brainstorm/reviewers.ts";
import { User } from "../pi-openviking/viking.ts";

/** These need a server, an agent or a person. Their own tests run them; here their flags are checked. */
const ONLY_PARSED =
  /^pi-openviking (setup|connect|disconnect|credentials|purge|uninstall|server|view|archive expand) | --model claude-code | model install /;

/** A page's commands that start one of our tools, each with the output shown below it. */
function commandsOf(page) {
  const blocks = readFileSync(join(repo, page), "utf8").matchAll(/^```(sh|console)\n([\s\S]*?)^```/gm);
  const shown = Array.from(blocks, ([, kind, text]) =>
    text.replaceAll("\\\n", "").split(kind === "sh" ? "\n" : /^\$ /m),
  ).flat();
  return shown.flatMap((text) => {
    const [line, ...output] = text.split("\n");
    const ours = line.replace(/^cargo run -q -p (\S+) --/, "$1").replace(/^printenv \S+ \| | +#.*| && pi .*/g, "");
    return /^(git diff \| )?(skill-hub|pi-brainstorm|pi-openviking) /.test(ours)
      ? [{ line: ours, output: output.join("\n") }]
      : [];
  });
}

/** A branch with a commit, a staged change and an unstaged one. */
async function branchWithWork(user) {
  const git = await repository(user);
  await git("switch", "-qc", "topic");
  user.write("app.py", "committed = 1\n");
  await git("commit", "-qam", "Second");
  user.write("app.py", "staged = 1\n");
  await git("add", "app.py");
  user.write("app.py", "edited = 1\n");
}

for (const page of globSync(["README*.md", "docs/*.md"], { cwd: repo }).filter((page) => commandsOf(page).length)) {
  test(`the commands of ${page} work`, async (t) => {
    const user = await User.of(t, "0.5.2");
    user.env.PATH = `${dirname(binary("skill-hub"))}:${user.env.PATH}`;
    for (const folder of ["docs", "skill-hub/example-library"])
      cpSync(join(repo, folder), user.path(folder), { recursive: true });
    user.write("docs/design.md", "A design.");
    await scriptedModel(user, (body) => {
      const call = { ...callOf(body), model: "alpha" };
      return call.role === "read" ? found(call, []) : usualReply(call);
    });
    if (commandsOf(page).some(({ line }) => line.includes("pi-brainstorm review"))) await branchWithWork(user);
    const session = user.session();
    session.say("user", [{ type: "text", text: "账单: ECONNRESET while draining the ledger pool" }]);
    await user.sync(session.path);
    const meetingOf = (name) => readdirSync(user.path(".pi-meetings")).find((folder) => folder.endsWith(name));

    for (const { line, output } of commandsOf(page)) {
      const filled = line
        .replace(/\b(FILE|SESSION)\b/, session.path)
        .replace(/\d{4}-\d\d-\d\d(-\S+)/, (_, name) => meetingOf(name));
      const { code, stdout, stderr } = await user.exec("bash", [
        "-c",
        ONLY_PARSED.test(`${line} `) ? `${filled} --help` : filled,
      ]);
      // A session this short has no archive, which is a negative answer and no error.
      assert.ok(code === 0 || (code === 1 && line.includes("archive list")), `${filled}\n${stdout}\n${stderr}`);
      if (line.startsWith("skill-hub") && output) assert.equal(stdout, output);
    }
  });
}
