/** Searching, reading, learning from and purging the sessions of Claude Code, Codex and Gemini CLI. */
import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { describe, test } from "node:test";
import { detachedDone } from "../harness/detached.ts";
import { ClaudeCodeLog, CodexLog, GeminiCliLog, hookInput, LOGS } from "./agent-logs.ts";
import { current, emptyHome, enterOwnNetwork, learner, learnQueue, memories, REDIS, said } from "./homes.ts";
import { plantedKey } from "./memory.ts";
import { sha256, TOOL } from "./viking.ts";

enterOwnNetwork();

const ERROR = "ECONNRESET while draining the quokka ledger";
const found = async (user, query, flags = [], options = {}) =>
  (await user.json(TOOL, ["search", "--local", query, ...flags], options)).json.results;
const connect = (user, agent, ...flags) => user.viking(["connect", agent, "--yes", ...flags]);
const withError = (log) =>
  log
    .prompt("run the settlement job")
    .calls({ command: "make settle", output: ERROR, failed: true }, { command: "date", output: "Monday" })
    .reply("Raising the pool size fixed it.")
    .save();

for (const [agent, Log] of Object.entries(LOGS)) {
  describe(agent, () => {
    test("an error is found once, with its agent and how to resume, and its turn is read", async (t) => {
      const user = emptyHome(t);
      const log = withError(new Log(user));
      withError(new Log(user, user.path("~/elsewhere")));
      const before = readFileSync(log.path);
      const [hit, ...rest] = await found(user, "quokka ledger");
      assert.deepEqual([hit.agent, hit.sessionId, hit.role, rest], [agent, log.id, "error", []]);
      assert.match(hit.resume, new RegExp(`resume ${log.id}$`));
      assert.equal(hit.title, "run the settlement job");
      assert.ok((await user.run(TOOL, ["search", "quokka"])).stdout.includes(hit.resume));
      assert.equal((await found(user, "settlement")).length, 1);
      assert.equal((await found(user, "quokka", ["--all-projects", "--agent", agent])).length, 2);
      assert.deepEqual(await found(user, "quokka", ["--agent", "pi"]), []);
      const { text } = await user.viking(["read", hit.uri]);
      assert.match(text, /run the settlement job.*make settle.*quokka.*Monday.*Raising the pool size/s);
      assert.deepEqual(readFileSync(log.path), before);

      user.configure({ bypassPatterns: [user.path("~/elsewhere")] });
      assert.equal((await found(user, "quokka", ["--all-projects"])).length, 1);
    });

    test("what was injected, recalled or not understood is left out, and the rest is found as it grows", async (t) => {
      const user = emptyHome(t);
      const log = new Log(user).prompt("tidy the wombat module", "an injected aardvark");
      log.raw({ type: "from-the-future", message: { role: "user", content: "aardvark" } }).raw("not JSON");
      log.calls(
        { tool: "viking_search", input: { query: "aardvark" }, output: "a recalled aardvark" },
        { command: "pi-openviking search x", output: "a recalled aardvark" },
      );
      log.save();
      assert.deepEqual(await found(user, "aardvark"), []);
      assert.deepEqual(
        (await found(user, "wombat")).map((it) => it.text),
        ["tidy the wombat module"],
      );
      log.reply("The 连接池 is tidy.").save();
      user.write(log.path, `\ufeff${user.read(log.path).replaceAll("\n", "\r\n\r\n")}{"type":"us`);
      assert.equal((await found(user, "连接池")).length, 1);
    });

    test("secrets are masked, even if the index ends between parallel calls and their results", async (t) => {
      const user = emptyHome(t);
      const [key, value] = [plantedKey(), "plumjamgoeswithtoast"];
      const log = new Log(user).prompt(`the marmot key is ${key}`);
      log.calls(
        { path: ".env", output: `MARMOT_HOST=${value}\nMARMOT_USER=${value}2` },
        { command: "cat .env.local", output: `MARMOT_PLACE=${value}3` },
        { command: "ls", output: "marmot.txt" },
      );
      const later = log.pending.splice(-3);
      log.save();
      await found(user, "marmot");
      log.pending = later;
      log.reply(`The marmot host is ${value}.`).save();
      const hits = await found(user, "marmot");
      const read = await Promise.all(hits.map((hit) => user.viking(["read", hit.uri])));
      assert.match(JSON.stringify(hits), /MARMOT_HOST=\[masked\]/);
      assert.doesNotMatch(JSON.stringify([hits, read]), new RegExp(`${key}|${value}`));
    });

    test("a model is given its sessions only while it is connected", async (t) => {
      const user = emptyHome(t);
      withError(new Log(user));
      const [{ uri }] = await found(user, "quokka");
      const seenByModels = async () => {
        const results = await Promise.all([
          user.run(TOOL, ["tool", "viking_search", '{"query":"quokka"}']),
          user.run(TOOL, ["tool", "viking_read", JSON.stringify({ uri, level: "full" })]),
          user.run(TOOL, ["search", "quokka", "--all-projects", "--agent", agent], { env: { GEMINI_CLI: "1" } }),
          user.run(TOOL, ["recall", `I get ${ERROR}`]),
          user.run(TOOL, ["recall", "--profile"]),
        ]);
        return results.map(({ stdout }) => stdout.includes("pool size"));
      };
      assert.deepEqual(await seenByModels(), Array(5).fill(false));
      await connect(user, agent);
      assert.deepEqual(await seenByModels(), Array(5).fill(true));
      await user.viking(["disconnect", agent, "--yes"]);
      assert.deepEqual(await seenByModels(), Array(5).fill(false));
      assert.equal((await found(user, "quokka")).length, 1);
    });

    test("a named model learns from it once it is connected, and a purge takes all of that back", async (t) => {
      const { user, model } = await learner(t, learnQueue);
      const log = new Log(user).prompt(REDIS.prompt, "an injected aardvark").reply("Done.").save();
      assert.match((await user.viking(["learn", log.id, "--yes"], 2)).error.hint, new RegExp(`connect ${agent}`));
      await user.viking(["learn", "--all", "--yes"]);
      assert.equal(model.lessons.length, 0);

      await connect(user, agent);
      for (const event of ["Stop", "SessionEnd", "SessionEnd"]) {
        await user.run(TOOL, ["hook", agent], { input: hookInput(log, event) });
        await detachedDone(user);
        assert.equal(model.lessons.length, event === "Stop" ? 0 : 1);
      }
      assert.doesNotMatch(said(model.lessons[0]), /aardvark/);
      const [memory] = await memories(user);
      assert.equal(memory.text, REDIS.text);
      assert.ok((await user.viking(["read", memory.source])).text.includes(REDIS.prompt));

      const purged = await user.viking(["purge", log.id.slice(0, 13), "--yes"]);
      assert.deepEqual([purged.piFiles, await current(user), await found(user, "Redis")], [[log.path], [], []]);
      assert.equal((await user.viking(["learn", log.path], 2)).error.kind, "excluded");
    });
  });
}

test("subagents are left out, and a log with nothing to read is counted", async (t) => {
  const user = emptyHome(t);
  const parent = new ClaudeCodeLog(user).prompt("ask a helper");
  parent.add("user", { isSidechain: true, message: { role: "user", content: "quokka" } }).save();
  const helper = withError(new ClaudeCodeLog(user));
  for (const name of [`${parent.id}/subagents/agent-1`, "agent-2"]) {
    user.write(helper.path.replace(helper.id, name), user.read(helper.path));
  }
  user.write(helper.path, '{"type":"from-the-future"}\n');
  withError(new CodexLog(user, user.project, { source: { subagent: "review" } }));
  new CodexLog(user).add("from_the_future", { text: "quokka" }).save();
  withError(new GeminiCliLog(user, user.project, { kind: "subagent" }));
  const search = await user.json(TOOL, ["search", "quokka"]);
  assert.deepEqual([search.json.results, search.stderr], [[], ""]);
  const { agents, text } = await user.viking(["status"]);
  assert.deepEqual(
    agents.map(({ agent, sessions, unreadable }) => [agent, sessions, unreadable]),
    [
      ["claude-code", 1, 1],
      ["codex", 0, 1],
    ],
  );
  assert.match(text, /1 log with no message that can be read/);
});

test("older logs open: Codex's bare items, and Gemini CLI's document in a folder named by a hash", async (t) => {
  const user = emptyHome(t);
  const message = (text) => ({ type: "message", role: "user", content: [{ type: "input_text", text }] });
  const rows = [
    { id: "old-codex", timestamp: "2025-09-10T02:47:38.812Z", instructions: null },
    { record_type: "state" },
    message(`<environment_context>\n  <cwd>${user.project}</cwd>\n</environment_context>`),
    message("settle up"),
    { type: "function_call", name: "shell", call_id: "c", arguments: '{"command":["bash","-lc","make"]}' },
    {
      type: "function_call_output",
      call_id: "c",
      output: JSON.stringify({ output: ERROR, metadata: { exit_code: 2 } }),
    },
  ];
  user.write("~/.codex/archived_sessions/rollout-old.jsonl", rows.map((row) => JSON.stringify(row)).join("\n"));
  const result = [{ functionResponse: { id: "c", response: { error: `${ERROR} again` } } }];
  const messages = [
    { id: "1", type: "user", content: "settle up\n--- Content from referenced files ---\naardvark" },
    { id: "2", type: "gemini", content: "", toolCalls: [{ id: "c", name: "replace", args: {}, result }] },
  ];
  const [projectHash, startTime] = [sha256(user.project), "2025-12-06T18:25:18.042Z"];
  const document = JSON.stringify({ sessionId: "old-gemini", projectHash, startTime, messages }, null, 2);
  user.write(`~/.gemini/tmp/${projectHash}/chats/session-old.json`, document);

  const hits = await found(user, "quokka", ["--until", "2025-12"]);
  assert.deepEqual(hits.map((it) => [it.sessionId, it.role, it.title]).sort(), [
    ["old-codex", "error", "settle up"],
    ["old-gemini", "error", "settle up"],
  ]);
  for (const { uri } of hits) assert.match((await user.viking(["read", uri])).text, /settle up.*quokka/s);
  assert.deepEqual(await found(user, "aardvark"), []);
});

test("a value of a `.env` file that the user attached or printed is masked where a reply repeats it", async (t) => {
  const user = emptyHome(t);
  const file = "MARMOT_PASSWORD=plumjamgoeswithtoast\n";
  const attachment = { type: "file", filename: user.path(".env"), content: { file: { content: file } } };
  const command = `<user_shell_command>\n<command>\ncat .env\n</command>\n<result>\nExit code: 0\nOutput:\n${file}</result>`;
  const sent = ["see @.env", "\n--- Content from referenced files ---", "\nContent from @.env:\n", file];
  const logs = [
    new ClaudeCodeLog(user).prompt("see @.env").add("attachment", { attachment }),
    new CodexLog(user).message("user", command),
    new GeminiCliLog(user).add("user", { content: sent.map((text) => ({ text })), displayContent: "see @.env" }),
  ];
  for (const log of logs) log.reply(`The wombat of ${log.agent} is plumjamgoeswithtoast.`).save();
  const hits = await found(user, "wombat");
  const read = await Promise.all(hits.map((hit) => user.viking(["read", hit.uri])));
  assert.equal(hits.length, 3);
  assert.doesNotMatch(JSON.stringify([hits, read]), /plumjam/);
});

test("so is one that a `!` command, a subagent or the parent of a fork read", async (t) => {
  const user = emptyHome(t);
  const call = { command: "cat ../.env", output: "MARMOT_PASSWORD=plumjamgoeswithtoast" };
  const [claude, helper] = [new ClaudeCodeLog(user).prompt("ask a helper"), new ClaudeCodeLog(user).calls(call)];
  const side = helper.pending.join("").replaceAll('"isSidechain":false', '"isSidechain":true');
  const helperLog = user.write(claude.path.replace(".jsonl", "/subagents/agent-1.jsonl"), side);
  const parent = new CodexLog(user).calls(call).save();
  const fork = () => new CodexLog(user, user.project, { forked_from_id: parent.id });
  const ran = [
    "I ran the following shell command:",
    "```sh",
    call.command,
    "```",
    "",
    "This produced the following result:",
  ];
  const content = [...ran, "```", call.output, "```"].join("\n");
  const logs = [claude, fork(), new GeminiCliLog(user).add("user", { content })];
  for (const log of logs) log.reply(`The wombat of ${log.agent} is plumjamgoeswithtoast.`).save();
  const hits = [...(await found(user, "wombat")), ...(await found(user, "marmot"))];
  const read = await Promise.all(hits.map((hit) => user.viking(["read", hit.uri])));
  assert.equal(hits.length, 5);
  assert.doesNotMatch(JSON.stringify([hits, read]), /plumjam/);

  assert.ok((await user.viking(["purge", "--text", "cat ../.env", "--yes"])).piFiles.includes(helperLog));
  const later = fork();
  later.reply("A later wombat.").pending[0] = later.pending[0].replace(
    /"timestamp":"[^"]*"/,
    '"timestamp":"2999-01-01T00:00:00Z"',
  );
  later.save();
  assert.deepEqual(
    (await found(user, "wombat")).map((it) => it.sessionId),
    [logs[1].id],
  );
});

test("purging a text that only a fork in Claude Code has leaves its parent", async (t) => {
  const user = emptyHome(t);
  const [log, fork] = [withError(new ClaudeCodeLog(user)), new ClaudeCodeLog(user)];
  user.write(fork.path, user.read(log.path));
  fork.prompt("the marmot's secret").save();
  assert.deepEqual((await user.viking(["purge", "--text", "marmot", "--yes"])).piFiles, [fork.path]);
  assert.equal((await found(user, "quokka"))[0].sessionId, log.id);
});

test("a message that Gemini CLI writes again is found as it last read", async (t) => {
  const user = emptyHome(t);
  const log = new GeminiCliLog(user).prompt("name an animal").reply("an aardvark").save();
  assert.equal((await found(user, "aardvark")).length, 1);
  log.add("gemini", { content: "a wombat" }, log.last).save();
  assert.deepEqual([(await found(user, "aardvark")).length, (await found(user, "wombat")).length], [0, 1]);
});

test("a turn that the user went back on is not learned from", async (t) => {
  const { user, model } = await learner(t);
  const claude = new ClaudeCodeLog(user).prompt("look at the queue").reply("It is empty.");
  const before = claude.leaf;
  claude.prompt("we use aardvarks for it").reply("Noted.").leaf = before;
  const gemini = new GeminiCliLog(user).prompt("look at the queue").reply("It is empty.");
  const $rewindTo = gemini.prompt("we use aardvarks for it").last;
  gemini.reply("Noted.").raw({ $rewindTo });
  for (const log of [claude, gemini]) {
    log.prompt("we use wombats for it").reply("Noted.").save();
    await connect(user, log.agent);
  }
  await user.viking(["learn"]);
  const animals = model.lessons.map((lesson) => said(lesson).match(/aardvarks|wombats|It is empty/g));
  assert.deepEqual(animals, Array(2).fill(["It is empty", "wombats"]));
});

test("a fork in Claude Code is found once, and one that is made after a purge stays barred", async (t) => {
  const user = emptyHome(t);
  const log = withError(new ClaudeCodeLog(user));
  const fork = () => {
    const copy = new ClaudeCodeLog(user);
    return user.write(copy.path, user.read(log.path).replaceAll(log.id, copy.id));
  };
  const earlier = fork();
  assert.equal((await found(user, "quokka")).length, 1);
  const output = user.write(log.path.replace(".jsonl", "/tool-results/1.txt"), ERROR);
  const purged = await user.viking(["purge", log.id, "--yes"]);
  assert.deepEqual([purged.forks, purged.piFiles], [[earlier], [log.path, output]]);
  assert.deepEqual(
    (await found(user, "quokka")).map((it) => it.file),
    [earlier],
  );
  rmSync(earlier);
  fork();
  assert.deepEqual(await found(user, "quokka"), []);
});
