/** One memory for real Pi, Claude Code, Codex and Gemini CLI. Only their model is scripted. */
import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { test } from "node:test";
import { besideAgentModel, installAgents } from "../harness/agents.ts";
import { until } from "../harness/deadline.ts";
import { detachedDone } from "../harness/detached.ts";
import { inTurn } from "../harness/model.ts";
import { add, current, emptyHome, enterOwnNetwork, memories, modelFor, REDIS, said, session } from "./homes.ts";
import { parseLines, TOOL } from "./viking.ts";

enterOwnNetwork();

const FROM_PI = "The staging database listens on port 6543";
const FROM_AGENT = "Invoices are rounded to five cents";
const FAILING = "printf 'quokka %s exploded' ledger; exit 3";

/** How each is run with the approvals that `connect` asks for, and how its model calls the shell and our server. */
const AGENTS = {
  "claude-code": {
    command: ["claude", "--allowedTools=Bash,mcp__viking", "--print"],
    resume: (id) => ["--resume", id],
    shell: { name: "Bash", input: { command: FAILING } },
    remember: { name: "mcp__viking__viking_remember" },
  },
  codex: {
    command: ["codex", "exec", "--model=mock", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"],
    resume: (id) => ["resume", id],
    shell: { name: "exec_command", input: { cmd: FAILING } },
    remember: { name: "viking_remember", namespace: "mcp__viking" },
  },
  "gemini-cli": {
    command: ["gemini", "--model=gemini-2.5-pro", "--yolo"],
    resume: (id) => ["--resume", id],
    shell: { name: "run_shell_command", input: { command: FAILING } },
    remember: { name: "mcp_viking_viking_remember" },
  },
};

/** Trusts Codex's hooks by the keys and hashes that Codex itself gives, as its /hooks screen does. */
async function trustHooks(user) {
  const { child, output } = user.start("codex", ["app-server"], { input: null });
  const ask = (id, method, params) => {
    child.stdin.write(`${JSON.stringify({ id, method, params })}\n`);
    return until(() => parseLines(output.stdout.replace(/[^\n]*$/, "")).find((it) => it.id === id));
  };
  await ask(1, "initialize", { clientInfo: { name: "test", version: "1" } });
  const { hooks } = (await ask(2, "hooks/list", { cwds: [user.project] })).result.data[0];
  child.stdin.end();
  for (const { key, currentHash } of hooks) {
    appendFileSync(user.path("~/.codex/config.toml"), `\n[hooks.state."${key}"]\ntrusted_hash = "${currentHash}"\n`);
  }
}

/** Runs an agent, and keeps its model up until what its hooks left running has ended. */
async function run(user, script, command) {
  const wait = `"$@"; code=$?; while pgrep -f '[c]atch-up.*${user.root}' >/dev/null; do sleep 0.1; done; exit $code`;
  const file = user.write("~/wait.sh", wait);
  const env = { GEMINI_CLI_TRUST_WORKSPACE: "true" };
  const result = await besideAgentModel(user, script, ["sh", file, ...command], { env });
  assert.equal(result.code, 0, result.stderr);
  await detachedDone(user);
  return result.requests.map((request) => request.body);
}

async function setUp(t, agent, ...flags) {
  const user = emptyHome(t);
  installAgents(user);
  await user.viking(["connect", agent, "--yes", ...flags]);
  if (agent === "codex") await trustHooks(user);
  return user;
}

for (const [agent, { command, resume, shell, remember }] of Object.entries(AGENTS)) {
  test(`Pi and ${agent} each get what the other kept, and its error is found from the shell`, async (t) => {
    const user = await setUp(t, agent);
    const model = await modelFor(user, {
      work: inTurn({ calls: [{ name: "viking_remember", args: { content: FROM_PI } }] }),
    });
    await session(user, "hi");

    const question = "which port does the staging database listen on";
    const calls = [shell, { ...remember, input: { content: FROM_AGENT } }];
    const requests = await run(user, { calls, answer: "All done." }, [...command, question]);
    assert.ok(requests[0].includes(FROM_PI));
    assert.equal(requests.length, 2, "nothing is spent on learning without `--learn`");

    const [hit, ...copies] = (await user.viking(["search", "exploded ledger quokka", "--agent", agent])).results;
    assert.deepEqual([hit.agent, hit.role, hit.title], [agent, "error", question]);
    assert.deepEqual(
      copies.map((it) => it.role),
      ["assistant"],
    );
    assert.deepEqual((await user.viking(["search", "6543", "--agent", agent], 1)).results, []);
    assert.ok((await memories(user)).find((it) => it.text === FROM_AGENT).source.includes(hit.sessionId));
    const [status] = (await user.viking(["status"])).agents;
    assert.deepEqual([status.works, status.sessions, typeof status.lastHook], [true, 1, "string"]);

    const [resumed] = await run(user, { answer: "Yes." }, [...command, ...resume(hit.sessionId), `again, ${question}`]);
    assert.equal(resumed.split(FROM_PI).length, 2);

    Object.assign(model, { work: () => "Done.", turns: [] });
    await session(user, "how are invoices rounded");
    assert.ok(said(model.turns[0]).includes(FROM_AGENT));
  });

  test(`with --learn, ${agent} learns from its own session in one call that leaves no trace`, async (t) => {
    const user = await setUp(t, agent, "--learn");
    const answer = JSON.stringify({ changes: [add("decision", REDIS.text, "We use Redis for the queue")] });
    const requests = await run(user, { answer }, [...command, REDIS.prompt]);
    const lessons = requests.filter((body) => body.includes("You keep the long-term memory"));
    assert.deepEqual([lessons.length, await current(user)], [1, [REDIS.text]]);
    assert.doesNotMatch(lessons[0], /openviking-context|viking_search/);
    const { agents, memory } = (await user.json(TOOL, ["status"])).json;
    assert.deepEqual([agents[0].sessions, memory.learning.sessionsDue], [1, 0]);
  });
}
