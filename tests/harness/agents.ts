/** Runs real Claude Code, Codex and the `skills` installer, each in a network namespace that has only loopback. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { repo } from "./sandbox.ts";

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

const AGENTS = {
  "claude-code": {
    command: [join(modules, `@anthropic-ai/claude-code-${process.platform}-${process.arch}/claude`), "--print", "hi"],
    env: {
      ANTHROPIC_BASE_URL: `http://127.0.0.1:${PORT}`,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
    },
  },
  codex: {
    command: [
      ...[process.execPath, join(modules, "@openai/codex/bin/codex.js"), "exec", "--skip-git-repo-check"],
      ...[
        'model="mock"',
        'model_provider="mock"',
        "check_for_update_on_startup=false",
        "analytics.enabled=false",
        `model_providers.mock={name="mock",base_url="http://127.0.0.1:${PORT}/v1",env_key="MOCK_KEY",wire_api="responses"}`,
      ].flatMap((setting) => ["--config", setting]),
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
