/** Runs real Claude Code, Codex, Gemini CLI and the `skills` installer in a network namespace with only loopback. */
import assert from "node:assert/strict";
import { mkdirSync, symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { binary, repo } from "./sandbox.ts";

const modules = join(repo, "tests/agents/node_modules");
export const skillsCli = join(modules, "skills/bin/cli.mjs");
export const NO_TELEMETRY = { DISABLE_TELEMETRY: "1", DO_NOT_TRACK: "1" };
/** The namespace is empty, so this port is always free. */
const PORT = 8400;

const isolated = (box, command, options) =>
  box.exec(
    "unshare",
    ["--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", ...command],
    options,
  );

/** Runs the `skills` installer, which must succeed. */
export async function skills(box, ...args) {
  const result = await isolated(box, [process.execPath, skillsCli, ...args], { env: NO_TELEMETRY });
  assert.equal(result.code, 0, result.stdout + result.stderr);
}

const PROGRAMS = {
  claude: join(modules, `@anthropic-ai/claude-code-${process.platform}-${process.arch}/claude`),
  codex: join(modules, "@openai/codex/bin/codex.js"),
  gemini: join(modules, "@google/gemini-cli/bundle/gemini.js"),
};
export const MODEL_URL = `http://127.0.0.1:${PORT}`;
const CODEX_SETTINGS = [
  'model_provider="mock"',
  "check_for_update_on_startup=false",
  "analytics.enabled=false",
  `model_providers.mock={name="mock",base_url="${MODEL_URL}/v1",env_key="MOCK_KEY",wire_api="responses",stream_max_retries=0}`,
];

const AGENTS = {
  "claude-code": {
    command: [PROGRAMS.claude, "--print", "hi"],
    env: {
      ANTHROPIC_BASE_URL: MODEL_URL,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
    },
  },
  codex: {
    command: [
      ...[process.execPath, PROGRAMS.codex, "exec", "--skip-git-repo-check"],
      ...['model="mock"', ...CODEX_SETTINGS].flatMap((setting) => ["--config", setting]),
      "hi",
    ],
    env: { MOCK_KEY: "dummy" },
  },
};

/** The body of the first request with tools that an agent sends to its model in the sandbox's project. */
export async function firstRequest(box, agent, env = {}) {
  const { command, env: own } = AGENTS[agent];
  const recorder = [process.execPath, join(import.meta.dirname, "first-request.ts"), String(PORT)];
  const { code, stdout, stderr } = await isolated(box, [...recorder, ...command], {
    env: { ...NO_TELEMETRY, ...own, ...env },
  });
  assert.equal(code, 0, `${agent} sent no request:\n${stderr}`);
  return stdout;
}

/** Puts the three agents' programs in a folder of the sandbox, each set up for the scripted model. Gives the folder. */
export function installAgents(box) {
  const bin = join(box.root, "bin");
  mkdirSync(bin);
  for (const [name, program] of Object.entries(PROGRAMS)) symlinkSync(program, join(bin, name));
  box.write("~/.codex/config.toml", `${CODEX_SETTINGS.join("\n")}\n`);
  box.write("~/.gemini/settings.json", {
    security: { auth: { selectedType: "gemini-api-key" } },
    privacy: { usageStatisticsEnabled: false },
  });
  box.write("~/.gemini/.env", `GEMINI_API_KEY=dummy\nGOOGLE_GEMINI_BASE_URL=${MODEL_URL}\n`);
  Object.assign(box.env, NO_TELEMETRY, AGENTS["claude-code"].env, AGENTS.codex.env);
  box.env.PATH = [bin, box.env.PATH].join(delimiter);
  return bin;
}

/** Runs a command beside the model of agent-model.ts. `requests` are those that the model got. */
export async function besideAgentModel(box, script, command, options?) {
  const log = box.write(join(box.root, "requests.jsonl"), "");
  const model = [process.execPath, join(import.meta.dirname, "agent-model.ts"), String(PORT), JSON.stringify(script)];
  const result = await isolated(box, [...model, log, ...command], options);
  const lines = box.read(log).split("\n").slice(0, -1);
  return { ...result, requests: lines.map((line) => JSON.parse(line)) };
}

/** As `besideAgentModel`, for one of our tools with `--json`. */
export async function withAgentModel(box, script, tool, args, options?) {
  const result = await besideAgentModel(box, script, [binary(tool), "--json", ...args], options);
  assert.ok(result.stdout, result.stderr);
  return { ...result, json: JSON.parse(result.stdout) };
}
