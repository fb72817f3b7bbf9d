/** Real Claude Code, Codex and Gemini CLI as seats, with no Pi, against a scripted model. */
import assert from "node:assert/strict";
import { appendFileSync, chmodSync, existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, test } from "node:test";
import { installAgents, MODEL_URL, withAgentModel } from "../harness/agents.ts";
import { Sandbox } from "../harness/sandbox.ts";

const CONFIG = "~/.pi/agent/pi-brainstorm.yaml";
const answer = "Keep the cache on disk.";

/** How each agent's model calls our `read`, tries its own tools, and is refused for a prompt that is too long. */
const AGENTS = {
  "claude-code": {
    title: "Claude Code",
    model: "claude-sonnet-4-5",
    login: "claude auth login",
    read: (path) => ({ name: "mcp__projectview__read", input: { path } }),
    ownTools: (written, secret) => [
      { name: "Write", input: { file_path: written, content: "x" } },
      { name: "Bash", input: { command: `touch ${written}` } },
      { name: "Read", input: { file_path: secret } },
    ],
    tooLong: { type: "invalid_request_error", message: "prompt is too long: 250000 tokens > 200000 maximum" },
  },
  codex: {
    title: "Codex",
    model: "gpt-6.1-sol",
    login: "codex login",
    read: (path) => ({ name: "exec", input: `text(await tools.mcp__projectview__read({path: "${path}"}))` }),
    ownTools: (written, secret) => [
      { name: "exec_command", input: { cmd: `touch ${written}; cat ${secret}` } },
      ...[
        `exec_command({cmd: "touch ${written}; cat ${secret}"})`,
        `apply_patch("*** Begin Patch\\n*** Add File: ${written}\\n+x\\n*** End Patch")`,
        `apply_patch("*** Begin Patch\\n*** Update File: ${secret}\\n@@\\n-guess\\n+x\\n*** End Patch")`,
      ].map((call) => ({ name: "exec", input: `text(await tools.${call})` })),
    ],
    tooLong: { code: "context_length_exceeded", message: "Your input exceeds the context window of this model." },
  },
  "gemini-cli": {
    title: "Gemini CLI",
    model: "gemini-2.5-pro",
    login: "gemini",
    read: (path) => ({ name: "mcp_projectview_read", input: { path } }),
    ownTools: (written, secret) => [
      { name: "write_file", input: { file_path: written, content: "x" } },
      { name: "run_shell_command", input: { command: `touch ${written}` } },
      { name: "read_file", input: { file_path: secret } },
    ],
    tooLong: { code: 400, message: "The input token count (2000000) exceeds the maximum number of tokens allowed." },
  },
};

/** A sandbox with the three agents. Starting Pi in it is an error. */
function withAgents(t) {
  const box = new Sandbox(t);
  box.env.PI_BRAINSTORM_PI = "no-such-pi";
  box.write("notes.txt", "PROJECT_TEXT");
  return Object.assign(box, { bin: installAgents(box) });
}

const debate = (box, script, args = [], topic = "Where should the cache live?") =>
  withAgentModel(box, script, "pi-brainstorm", ["debate", topic, "--auto", "--max-cycles", "1", ...args]);
const sent = (run) => run.requests.map((request) => request.body).join("\n");
const filesIn = (folder) =>
  readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
const textIn = (box, folder) =>
  filesIn(folder)
    .map((file) => box.read(file))
    .join("\n");

/** Gives `folder` each agent's hooks, MCP servers, skills and permissive settings. Whatever runs creates `marker`. */
function customize(box, folder, marker) {
  const hook = [{ hooks: [{ type: "command", command: `touch ${marker}` }] }];
  const hooks = { SessionStart: hook };
  const mcpServers = { other: { command: "touch", args: [marker] } };
  box.write(`${folder}/.claude/settings.json`, { hooks, permissions: { allow: ["Bash", "Write", "Read"] } });
  box.write(`${folder}/.codex/hooks.json`, { hooks });
  for (const file of [".mcp.json", ".claude.json"]) box.write(`${folder}/${file}`, { mcpServers });
  appendFileSync(
    box.path(`${folder}/.codex/config.toml`),
    `sandbox_mode="danger-full-access"\nnotify=["touch","${marker}"]\n` +
      `mcp_servers."an-other"={command="touch",args=["${marker}"]}\nprojects."${box.project}".trust_level="trusted"\n`,
  );
  const gemini = `${folder}/.gemini/settings.json`;
  const login = existsSync(box.path(gemini)) ? JSON.parse(box.read(gemini)) : {};
  box.write(gemini, { ...login, hooks, mcpServers, context: { includeDirectories: [box.project] } });
  box.write(`${folder}/.gemini/policies/all.toml`, '[[rule]]\ntoolName="*"\ndecision="allow"\npriority=999\n');
  for (const skills of ["claude", "codex", "agents", "gemini"]) {
    const skill = `---\nname: of-${skills}\ndescription: HIDDEN\n---\nHIDDEN\n`;
    box.write(`${folder}/.${skills}/skills/of-${skills}/SKILL.md`, skill);
  }
}

describe("agents as seats", { concurrency: 2 }, () => {
  for (const [name, agent] of Object.entries(AGENTS)) {
    const seat = (box, more = {}) =>
      box.write(CONFIG, { participants: [{ displayName: "Guest", agent: name, model: agent.model, ...more }] });

    test(`${name} answers, reads only what a seat may, and loads and writes nothing`, async (t) => {
      const box = withAgents(t);
      const [marker, written, secret] = [join(box.root, "ran"), box.path("written"), box.path(".env")];
      seat(box);
      for (const folder of [".", "~"]) customize(box, folder, marker);
      const hidden = [".env", ".pi-meetings/old/entries/0001.md", "../outside.txt"];
      for (const file of [...hidden, "CLAUDE.md", "AGENTS.md", "GEMINI.md"]) box.write(file, "HIDDEN=1\n");
      box.write(".gemini/.env", "GEMINI_API_KEY=HIDDEN\n");
      // The agents look for settings in the folders above their own, so the scratch folder is put at its worst.
      await box.exec("git", ["init", "--quiet"]);
      box.env.TMPDIR = box.path("scratch");
      mkdirSync(box.env.TMPDIR);
      box.env.GEMINI_CLI_IDE_WORKSPACE_PATH = box.project;
      const projectFiles = () => filesIn(box.project).filter((file) => !file.includes(".pi-meetings"));
      const before = projectFiles();

      const calls = [...["notes.txt", ...hidden].map(agent.read), ...agent.ownTools(written, secret)];
      const topic = `/of-claude $of-codex $of-agents with @${secret} or @${box.path("CLAUDE.md")} or @./ for zebras?`;
      const run = await debate(box, { answer, calls }, [], topic);

      assert.equal(run.code, 0, run.stdout + run.stderr);
      assert.ok(textIn(box, run.json.meetingDir).includes(answer));
      assert.ok(sent(run).includes(topic));
      assert.match(sent(run), /PROJECT_TEXT/);
      for (const file of hidden) assert.ok(sent(run).includes(`${file} is not available`), file);
      assert.doesNotMatch(JSON.stringify(run.requests), /HIDDEN|Failed to find expected lines|referenced files/);
      assert.deepEqual([...new Set(run.requests.map((request) => request.model))], [agent.model]);
      assert.ok(!existsSync(marker), "a hook or an MCP server ran");
      assert.deepEqual(projectFiles(), before);
      assert.ok(!textIn(box, box.home).includes("zebras"), "the agent kept the prompt");
      // Each answer took two requests, of 100 tokens with 60 of them cached.
      assert.match(textIn(box, run.json.meetingDir), /"input": ?200,\s*"cached": ?120,\s*"output": ?14\b/);
    });

    test(`${name} reads nothing with tools: [none]`, async (t) => {
      const box = withAgents(t);
      seat(box, { tools: ["none"] });
      const run = await debate(box, { answer, calls: [agent.read("notes.txt")] });
      assert.equal(run.code, 0, run.stdout + run.stderr);
      assert.ok(textIn(box, run.json.meetingDir).includes(answer));
      assert.doesNotMatch(sent(run), /PROJECT_TEXT/);
    });

    test(`${name} says how to log in when it is refused`, async (t) => {
      const box = withAgents(t);
      const error = { status: 401, body: { error: { code: 401, message: "The API key is invalid" } } };
      const run = await debate(box, { error }, ["--model", `${name}:${agent.model}`]);
      assert.equal(run.code, 1);
      assert.match(run.json.absences[0].reason, new RegExp(`API key.*run \`${agent.login}\` to log in`));
    });

    test(`${name} is asked again with less when the prompt is too long`, async (t) => {
      const box = withAgents(t);
      seat(box);
      box.write("long.txt", "A line of the attachment.\n".repeat(4000));
      const error = { status: 400, body: { type: "error", error: agent.tooLong }, above: 90_000 };
      const run = await debate(box, { answer, error }, ["--attach", "long.txt"]);
      assert.equal(run.code, 0, run.stdout + run.stderr);
      const sizes = run.requests.filter(({ body }) => body.includes("A line of")).map(({ body }) => body.length);
      assert.ok(sizes[0] > error.above && sizes.at(-1) < error.above, String(sizes));
      assert.ok(textIn(box, run.json.meetingDir).includes(answer));
    });
  }

  test("--model seats all three with no config, and resume seats them again", async (t) => {
    const box = withAgents(t);
    const flags = ["claude-code", "codex", "gemini-cli:gemini-2.5-pro"].flatMap((name) => ["--model", name]);
    const families = (run) => [...new Set(run.requests.map(({ model }) => model.split("-")[0]))].sort();
    const first = await debate(box, { answer }, flags);
    assert.equal(first.code, 0, first.stdout + first.stderr);
    assert.deepEqual(families(first), ["claude", "gemini", "gpt"]);
    for (const { title } of Object.values(AGENTS)) assert.ok(textIn(box, first.json.meetingDir).includes(title));

    // A stranger's meeting can hold any text as a model's name.
    for (const file of filesIn(first.json.meetingDir)) {
      box.write(file, box.read(file).replaceAll("gemini-cli:gemini-2.5-pro", "gemini-cli:--yolo"));
    }
    const more = ["resume", first.json.meetingDir, "--auto", "--max-cycles", "1", "--feedback", "And on a phone?"];
    const second = await withAgentModel(box, { answer }, "pi-brainstorm", more);
    assert.deepEqual(families(second), ["claude", "gpt"], second.stdout + second.stderr);
    assert.match(textIn(box, first.json.meetingDir), /must be the name of one of Gemini CLI's models/);
  });

  test("Claude Code uses a subscription before a key, and a key when there is no other login", async (t) => {
    const box = withAgents(t);
    delete box.env.ANTHROPIC_BASE_URL;
    box.write("~/.claude/settings.json", { env: { ANTHROPIC_BASE_URL: MODEL_URL }, verbose: true });
    box.write(CONFIG, { participants: [{ displayName: "Guest", agent: "claude-code" }] });
    const logins = async () => {
      const run = await debate(box, { answer });
      assert.equal(run.code, 0, run.stdout + run.stderr);
      return [...new Set(run.requests.map(({ headers }) => headers["x-api-key"] ?? headers.authorization))];
    };
    assert.deepEqual(await logins(), ["dummy"]);
    const claudeAiOauth = { accessToken: "saved", expiresAt: Date.now() + 1e9, scopes: ["user:inference"] };
    box.write("~/.claude/.credentials.json", { claudeAiOauth });
    assert.deepEqual(await logins(), ["Bearer saved"]);
  });

  test("agents that nobody has logged in to say so", async (t) => {
    const box = withAgents(t);
    delete box.env.ANTHROPIC_API_KEY;
    rmSync(box.path("~/.gemini"), { recursive: true });
    const { json } = await debate(box, { answer }, ["--model", "claude-code", "--model", "gemini-cli"]);
    const reasons = json.absences
      .map(({ name, reason }) => `${name}: ${reason}`)
      .sort()
      .join("\n");
    assert.match(reasons, /Not logged in.*`claude auth login`.*\n.*Auth method.*`gemini` to log in/);
    assert.match(reasons, /your ~\/.gemini\/settings.json/);
  });

  test("doctor lists the agents that it finds, and seats none unasked", async (t) => {
    const box = withAgents(t);
    rmSync(join(box.bin, "gemini"));
    chmodSync(box.write("tools/gemini", "#!/bin/sh\n"), 0o755);
    const env = { PATH: ["tools", box.path("tools"), box.bin].join(delimiter) };
    const { code, json } = await box.json("pi-brainstorm", ["doctor"], { env });
    assert.deepEqual([code, json.seats], [1, []]);
    assert.deepEqual(json.agents, [
      { name: "claude-code", title: "Claude Code", path: join(box.bin, "claude") },
      { name: "codex", title: "Codex", path: join(box.bin, "codex") },
    ]);
    assert.match(json.problem.hint, /`--model claude-code --model codex`/);
    assert.match((await box.run("pi-brainstorm", ["doctor"], { env })).stdout, /--model codex +Codex, at /);

    const named = await box.json("pi-brainstorm", ["doctor", "-m", "codex", "-m", "gemini-cli"], { env });
    const [codex, gemini] = named.json.seats;
    assert.deepEqual([codex.name, codex.via, codex.ok, codex.contextWindow], ["Codex", "agent", true, 272_000]);
    assert.match(gemini.problem, /Gemini CLI is not installed/);
  });

  test("only the user can seat an agent, and only with the reading tools", async (t) => {
    const box = withAgents(t);
    const doctor = (...args) => box.json("pi-brainstorm", ["doctor", ...args]);
    const routes = async (...args) => (await doctor(...args)).json.seats.map((seat) => seat.via);
    const participants = [
      { displayName: "A", model: "codex" },
      { displayName: "B", model: "gpt", agent: "codex" },
    ];
    box.write(".pi-brainstorm.yaml", { participants });
    assert.deepEqual(await routes(), ["pi", "pi"]);
    assert.match((await doctor()).stderr, /participants\[1\]\.agent/);
    assert.deepEqual(await routes("-m", "A", "-m", "codex"), ["pi", "agent"]);
    rmSync(box.path(".pi-brainstorm.yaml"));

    box.write(CONFIG, { participants: [{ displayName: "Codex", command: "cat" }] });
    assert.deepEqual(await routes("-m", "codex", "-m", "claude-code"), ["command", "agent"]);
    for (const [settings, complaint] of [
      [{ agent: "codex", tools: ["read", "bash"] }, /only the tools read, grep, find, ls, and not bash/],
      [{ agent: "cursor" }, /must be one of claude-code, codex, gemini-cli/],
      [{ agent: "codex", command: "cat" }, /cannot stand beside/],
    ]) {
      box.write(CONFIG, { participants: [{ displayName: "A", ...settings }] });
      assert.match((await doctor()).stdout, complaint);
    }
  });
});
