/** `connect` and `disconnect`, the hooks as they are registered, and the MCP server. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, lstatSync, mkdirSync, statSync, symlinkSync } from "node:fs";
import { describe, test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { detachedDone } from "../harness/detached.ts";
import { binary, repo } from "../harness/sandbox.ts";
import { ClaudeCodeLog, hookInput, LOGS } from "./agent-logs.ts";
import { emptyHome, enterOwnNetwork, filesWith, memories } from "./homes.ts";
import { readJson, TOOL } from "./viking.ts";

enterOwnNetwork();

const FILES = {
  "claude-code": ["~/.claude/settings.json", "~/.claude.json"],
  codex: ["~/.codex/hooks.json", "~/.codex/config.toml"],
  "gemini-cli": ["~/.gemini/settings.json"],
};
const JSON_SETTINGS = `{
  // My own notes.
  "model": "large", /* and more */
  "hooks": {
    "SessionStart": [
      { "hooks": [{ "type": "command", "command": "echo mine" }] } // first
    ],
    "SessionEnd": []
  },
  "mcpServers": {
    "mine": { "command": "mine" }
  }
}
`;
const TOML_SETTINGS =
  '# My own notes.\nmodel = "large" # and more\n\n[mcp_servers.mine]\ncommand = "mine"\n\n[tui]\nx = 1\n';
const connect = (user, agent, code = 0) => user.viking(["connect", agent, "--yes"], code);
const problems = async (user) => (await user.json(TOOL, ["status"])).json.agents[0].problems.map((it) => it.kind);

/** Runs the command that is registered for an event, as an agent does. Gives the text for the model. */
async function hook(user, log, event, rest = {}) {
  const input = hookInput(log, event, rest);
  const { hooks } = readJson(user.path(FILES[log.agent][0]));
  const { command } = hooks[JSON.parse(input).hook_event_name].at(-1).hooks[0];
  const { stdout, stderr } = await user.exec("sh", ["-c", command], { input, cwd: user.home });
  assert.equal(stderr, "");
  return stdout && JSON.parse(stdout).hookSpecificOutput.additionalContext;
}

const prompt = (user, log, text) => hook(user, log, "UserPromptSubmit", { prompt: text });

for (const [agent, files] of Object.entries(FILES)) {
  describe(agent, () => {
    test("connecting needs a yes from the user, and disconnecting leaves no file that it made", async (t) => {
      const user = emptyHome(t);
      const unasked = await user.run(TOOL, ["connect", agent]);
      assert.equal(unasked.code, 2);
      for (const text of [...files, binary(TOOL)]) assert.ok(unasked.stdout.includes(text), unasked.stdout);
      const byModel = await user.json(TOOL, ["connect", agent, "--yes"], { env: { CLAUDECODE: "1" } });
      assert.equal(byModel.json.error.kind, "refused");
      assert.deepEqual(
        files.filter((file) => existsSync(user.path(file))),
        [],
      );

      const connected = await connect(user, agent);
      assert.deepEqual(
        [connected.changes.map((it) => it.file), connected.learns],
        [files.map((it) => user.path(it)), false],
      );
      assert.deepEqual(await problems(user), agent === "codex" ? ["needsApproval"] : []);
      assert.deepEqual((await connect(user, agent)).changes, []);
      await user.viking(["disconnect", agent, "--yes"]);
      assert.deepEqual(
        files.filter((file) => existsSync(user.path(file))),
        [],
      );
    });

    for (const [how, save] of Object.entries({
      "as typed": (text) => text,
      "with a byte order mark and CRLF": (text) => `\ufeff${text.replaceAll("\n", "\r\n")}`,
    })) {
      test(`the user's settings, comments, links and modes survive both, ${how}`, async (t) => {
        const user = emptyHome(t);
        const texts = files.map((file) => save(file.endsWith(".toml") ? TOML_SETTINGS : JSON_SETTINGS));
        const targets = files.map((file, at) => {
          const target = user.write(`~/dotfiles/${at}`, texts[at]);
          chmodSync(target, 0o640);
          mkdirSync(user.path(`${file}/..`), { recursive: true });
          symlinkSync(target, user.path(file));
          return target;
        });
        await connect(user, agent);
        for (const target of targets) assert.match(user.read(target), /My own notes.*and more.*mine.*pi-openviking/s);
        await user.viking(["disconnect", agent, "--yes"]);
        assert.deepEqual(
          targets.map((target) => user.read(target)),
          texts,
        );
        assert.ok(files.every((file) => lstatSync(user.path(file)).isSymbolicLink()));
        assert.ok(targets.every((target) => (statSync(target).mode & 0o777) === 0o640));
      });
    }

    test("settings that are broken, or have another server of our name, are refused whole", async (t) => {
      const user = emptyHome(t);
      const taken =
        agent === "codex"
          ? '[mcp_servers.viking]\ncommand = "x"'
          : '{"mcpServers":{"viking":{"command":"pi-openviking","args":["mcp"]}}}';
      for (const [text, kind] of [
        ["{ oops", "config"],
        [taken, "conflict"],
      ]) {
        user.write(files.at(-1), text);
        const { error } = await connect(user, agent, 2);
        assert.deepEqual([error.kind, user.read(files.at(-1))], [kind, text]);
        assert.deepEqual(filesWith(user.home, " hook "), []);
      }
    });

    test("the hooks give the brief, each memory once, and corrections", async (t) => {
      const user = emptyHome(t);
      user.configure({ profileTokenBudget: 100 });
      await user.viking(["remember", "Never push to the main branch"]);
      await connect(user, agent);
      const log = new LOGS[agent](user);
      const start = await hook(user, log, "SessionStart", { source: "startup" });
      const first = await prompt(user, log, "may I push to the main branch \ud83d");
      assert.deepEqual(
        [start, first].map((it) => it.includes("Never push")),
        [agent !== "gemini-cli", agent === "gemini-cli"],
      );

      const { id } = await user.viking(["remember", "The staging database listens on port 6543"]);
      const question = "which port does the staging database listen on";
      assert.equal(await hook(user, log, "UserPromptSubmit", { prompt: question, agent_id: "helper" }), "");
      assert.match(await prompt(user, log, question), /6543/);
      assert.equal(await hook(user, log, "SessionStart", { source: "resume" }), "");
      assert.equal(await prompt(user, log, question), "");
      await user.viking(["forget", id]);
      assert.deepEqual(filesWith(user.path("~/.pi/openviking/agents"), "6543"), []);
      assert.match(await prompt(user, log, "go on"), new RegExp(`No longer holds.*${id}`));

      user.configure({ bypassPatterns: [user.project] });
      assert.equal(await prompt(user, new LOGS[agent](user), "may I push to the main branch"), "");
      await detachedDone(user);
    });
  });
}

test("a hook's answer stays within the agent's limit, and the brief comes again after a compaction", async (t) => {
  const user = emptyHome(t);
  user.configure({ profileTokenBudget: 20_000, recallTokenBudget: 20_000 });
  const facts = Array.from({ length: 60 }, (_, n) => `- Сервер ${n} ${"хранит данные склада ".repeat(15)}\n`);
  await user.viking(["memory", "import", user.write("facts.md", facts.join(""))]);
  await connect(user, "claude-code");
  const log = new ClaudeCodeLog(user);
  for (const text of [
    await prompt(user, log, "какой сервер хранит данные склада"),
    await hook(user, log, "SessionStart", { source: "compact" }),
  ]) {
    assert.ok(Buffer.byteLength(text) > 9000 && Buffer.byteLength(text) <= 10_000, `${Buffer.byteLength(text)} bytes`);
    assert.match(text, /^<openviking-context source="session-start">.*<\/openviking-context>$/s);
  }
});

test("a hook exits with 0 whatever goes wrong, and `status` says what did", async (t) => {
  const user = emptyHome(t);
  await connect(user, "claude-code");
  const input = hookInput(new ClaudeCodeLog(user), "UserPromptSubmit", { prompt: "hello there" });
  user.write("~/.pi/pi-openviking.jsonc", "{ oops");
  for (const [args, text] of [
    [[], ""],
    [["--nonsense"], ""],
    [["claude-code"], "[1"],
    [["claude-code"], input],
  ]) {
    assert.equal((await user.run(TOOL, ["hook", ...args], { input: text })).code, 0);
  }
  user.configure({});
  user.write("~/.claude.json", {});
  user.write("~/.claude/settings.json", { disableAllHooks: true });
  assert.deepEqual(await problems(user), ["hookMissing", "serverMissing", "hooksOff", "hookFailed"]);
  assert.equal((await user.run(TOOL, ["status"])).code, 1);
});

test("a broken settings file does not keep an agent connected", async (t) => {
  const user = emptyHome(t);
  await connect(user, "codex");
  const good = user.read("~/.codex/hooks.json");
  user.write("~/.codex/hooks.json", `${good}}`);
  assert.equal((await user.viking(["disconnect", "codex", "--yes"], 1)).left[0].kind, "config");
  assert.deepEqual((await user.viking(["status"])).agents, []);

  const { hooks } = JSON.parse(good);
  hooks.Stop.push({ hooks: [{ type: "command", command: "echo mine" }] });
  user.write("~/.codex/hooks.json", { hooks });
  assert.match((await user.viking(["disconnect", "codex", "--yes"])).text, /Trust them again/);
  assert.deepEqual(readJson(user.path("~/.codex/hooks.json")), { hooks: { Stop: hooks.Stop.slice(1) } });
});

test("an agent's own variable moves its files, and `uninstall` disconnects it without that variable", async (t) => {
  const user = emptyHome(t);
  const env = { CLAUDE_CONFIG_DIR: user.path("~/moved") };
  assert.equal((await user.run(TOOL, ["connect", "claude", "--yes"], { env })).code, 0);
  assert.equal(filesWith(user.path("~/moved"), binary(TOOL)).length, 2);
  await user.viking(["uninstall", "--yes"]);
  assert.deepEqual(filesWith(user.home, binary(TOOL)), []);
});

test("MCP serves Pi's tools, and a call counts as the session's whose hook ran last", async (t) => {
  const user = emptyHome(t);
  await connect(user, "claude-code");
  const words = "Never deploy the ledger on a Friday";
  const log = new ClaudeCodeLog(user).prompt(words).save();
  await prompt(user, log, words);
  const serve = async (...flags) => {
    const client = new Client({ name: "test", version: "1" });
    const server = { command: binary(TOOL), args: ["mcp", ...flags], env: user.env, cwd: user.project };
    await client.connect(new StdioClientTransport(server));
    user.defer(() => client.close());
    return client;
  };
  const [own, other] = [await serve("--agent", "claude-code"), await serve()];
  const inPi = readJson(`${repo}/pi-openviking/extension/tools.json`).filter((it) => !it.offeredWhen.length);
  assert.deepEqual(
    (await other.listTools()).tools.map((it) => [it.name, it.inputSchema]),
    inPi.map((it) => [it.name, it.schema]),
  );
  const call = async (client, name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
  assert.match(await call(own, "viking_search", { query: "ledger" }), /Nothing found/);
  assert.ok((await call(other, "viking_search", { query: "ledger" })).includes(log.id));
  await call(own, "viking_remember", { content: words, category: "rule" });
  const [memory] = await memories(user);
  assert.deepEqual([memory.origin, memory.source.includes(log.id)], ["user", true]);
});
