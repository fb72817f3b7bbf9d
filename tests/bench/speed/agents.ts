/** pi-openviking with the logs of all four agents: search beside ripgrep, the hooks, MCP and `connect`. */
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { detachedDone } from "../../harness/detached.ts";
import { binary } from "../../harness/sandbox.ts";
import { hookInput, LOGS } from "../../pi-openviking/agent-logs.ts";
import { TOOL, User } from "../../pi-openviking/viking.ts";
import { once, program, repeat, shell, stopwatch } from "./clock.ts";
import { below, chinese, code, log as logLines, prose, random } from "./inputs.ts";
import { ERROR, PROJECTS, session as piSession } from "./past.ts";

/** Writes a log of `bytes` or a little more, with the same mix of text as Pi's sessions have. */
function agentLog(box, Log, project, bytes = 1e6 * random()) {
  const log = new Log(box, project ? box.path(`~/project-${project}`) : box.project);
  while (log.size < bytes) {
    log.prompt(random() < 0.2 ? chinese(20 + below(80)) : prose(40 + below(300)), prose(200));
    for (let step = below(8); step > 0; step--) {
      const length = Math.ceil(50 * 400 ** random());
      const output = random() < 0.25 ? logLines(Math.ceil(length / 80)) : code(length);
      log.reply(prose(1 + below(400))).calls({ command: code(30 + below(200)), output });
    }
    log.reply(prose(100 + below(1200)));
  }
  return log.save();
}

export const agents = {
  title: "pi-openviking: Pi, Claude Code, Codex and Gemini CLI",
  unit: "MB",
  sizes: [10, 100, 1000],
  async run(table, megabytes, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    for (let [bytes, count] = [0, 0]; bytes < megabytes * 1e6; count++) {
      bytes += piSession(box, count).size;
      for (const Log of Object.values(LOGS)) bytes += agentLog(box, Log, count % PROJECTS).size;
    }
    const facts = Array.from({ length: 500 }, () => `- ${prose(160).replace(/\s+/g, " ")}\n`);
    await box.viking(["memory", "import", box.write("facts.md", facts.join(""))]);
    await box.exec("sync", []);
    await delay(2500);
    const time = shell(table, box, TOOL);
    const everywhere = (query, note, rest?) => time("search --local", ["--all-projects", query], { note, ...rest });
    const before = () => rmSync(box.path("~/.cache"), { recursive: true, force: true });
    await everywhere("quokka", "no cache", { runs: 3, before });
    await box.exec("sync", []);
    await everywhere(ERROR, "an error with a path");
    await everywhere("why does the stream hang when the request is aborted", "a question");
    const folders = [".pi/agent", ".claude", ".codex", ".gemini"].map((folder) => join(box.home, folder));
    table.add("floor", "`rg -l -F` of the error", await program(box, ["rg", "-l", "-F", ERROR, ...folders]));

    const change = (command, agent = "claude-code") => box.viking([command, agent, "--yes"]);
    await time("disconnect", ["claude-code", "--yes"], { before: () => change("connect") });
    await time("connect", ["claude-code", "--yes"], { before: () => change("disconnect") });
    for (const agent of Object.keys(LOGS)) await change("connect", agent);
    for (const [agent, Log] of Object.entries(LOGS)) {
      // The session that the hooks run for is a long one, and grows by a turn between them.
      const log = agentLog(box, Log, 0, megabytes * 1e4);
      const hook = (event, rest) => once(box, [binary(TOOL), "hook", agent], { input: hookInput(log, event, rest) });
      const turn = async () => {
        log
          .prompt(prose(200))
          .calls({ command: "make", output: code(8000) })
          .reply(prose(600))
          .save();
        await hook("Stop", {});
        await detachedDone(box);
      };
      const prompt = () => ({ prompt: random() < 0.5 ? prose(40 + below(200)) : `I get "${ERROR}" again` });
      const first = (run) =>
        hook("UserPromptSubmit", { ...prompt(), session_id: `${agent}-${run}`, transcript_path: null });
      const later = await repeat(() => hook("UserPromptSubmit", prompt()), { before: turn });
      table.add("hook", `${agent}: a first prompt, with the brief`, await repeat(first));
      table.add("hook", `${agent}: a later prompt`, later);
      table.add(
        "hook",
        `${agent}: a turn's end`,
        await repeat(() => hook("Stop", {}), { runs: 5, before: () => detachedDone(box) }),
      );
      await detachedDone(box);
    }

    const client = new Client({ name: "bench", version: "1" });
    await client.connect(
      new StdioClientTransport({ command: binary(TOOL), args: ["mcp"], env: box.env, cwd: box.project }),
    );
    const search = async () => {
      const { content } = await client.callTool({ name: "viking_search", arguments: { query: ERROR } });
      assert.match(content[0].text, /quokka/);
    };
    table.add("MCP", "`viking_search`", await repeat(() => stopwatch(search)), `${TOOL} mcp`);
    await client.close();
  },
};
