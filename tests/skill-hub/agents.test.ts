/** One copy of a skill for several agents, and what else is in their folders. */
import assert from "node:assert/strict";
import { appendFileSync, mkdirSync, readdirSync, realpathSync, rmSync, symlinkSync, unlinkSync } from "node:fs";
import { test } from "node:test";
import { firstRequest } from "../harness/agents.ts";
import { scriptedModel } from "../harness/model.ts";
import { runPi } from "../harness/pi.ts";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { skillText, User } from "./hub.ts";
import { forge } from "./remotes.ts";

const ALL = "pi,claude-code,codex,cursor,gemini-cli,github-copilot,opencode,cline,windsurf,qwen-code";

function potter(t) {
  const user = new User(t);
  user.skill("kiln", "Fires pots.");
  user.skill("glaze", "Coats pots.");
  return user;
}

for (const scope of ["--project", "--global"]) {
  test(`real Pi, Claude Code and Codex list a skill after one add ${scope}, and not after one remove`, async (t) => {
    const user = new User(t);
    const repository = forge(user);
    repository.skill("zzkiln");
    repository.commit();
    user.git(".", "init", "--quiet");
    const model = await scriptedModel(user, () => "ok");
    const mentions = async () => {
      await runPi(user, ["--approve", "hi"]);
      const requests = [JSON.stringify(model.requests.at(-1))];
      for (const agent of ["claude-code", "codex"]) requests.push(await firstRequest(user, agent));
      return requests.map((request) => request.split(/<name>zzkiln<|- zzkiln:/).length - 1);
    };
    await user.ok("add", "team/skills", scope, "--agent", "pi,claude-code,codex");
    assert.deepEqual(await mentions(), [1, 1, 1]);
    await user.ok("remove", "zzkiln", scope);
    assert.deepEqual(await mentions(), [0, 0, 0]);
  });
}

test("real Claude Code and Codex find a global skill in the folders that their variables name", async (t) => {
  const user = potter(t);
  Object.assign(user.env, { CLAUDE_CONFIG_DIR: user.path("~/work/claude"), CODEX_HOME: user.path("~/work/codex") });
  await user.ok("pull", "kiln", "--global", "--agent", "claude-code", "--agent", "codex");
  for (const agent of ["claude-code", "codex"]) assert.match(await firstRequest(user, agent), /- kiln:/);
  assert.deepEqual([user.has("~/.claude/skills"), user.has("~/.agents")], [false, false]);
});

test("ten agents share one copy, and each variable moves its agent's folder", async (t) => {
  const user = potter(t);
  const [pulled] = (await user.ok("pull", "kiln", "--agent", ALL)).skills;
  assert.deepEqual(
    pulled.links,
    [".claude", ".windsurf", ".qwen"].map((dir) => user.path(`${dir}/skills/kiln`)),
  );
  assert.equal(user.link(".qwen/skills/kiln"), "../../.agents/skills/kiln");
  await user.ok("pull", "glaze", "--global", "--agent", ALL);
  assert.equal(realpathSync(user.path("~/.codeium/windsurf/skills/glaze")), user.path("~/.agents/skills/glaze"));

  for (const [agent, variable, below] of [
    ["pi", "PI_CODING_AGENT_DIR", ""],
    ["gemini-cli", "GEMINI_CLI_HOME", "/.gemini"],
    ["github-copilot", "COPILOT_HOME", ""],
    ["opencode", "XDG_CONFIG_HOME", "/opencode"],
    ["qwen-code", "QWEN_HOME", ""],
  ]) {
    const env = { [variable]: user.path(`~/moved/${agent}`) };
    const { json } = await user.json("skill-hub", ["pull", "kiln", "-g", "-a", agent], { env });
    assert.equal(json.skills[0].path, user.path(`~/moved/${agent}${below}/skills/kiln/SKILL.md`));
  }
});

test("agents are added to a skill and taken from it one by one, and its edits stay", async (t) => {
  const user = potter(t);
  const agents = async () => (await user.ok("list")).skills[0].agents;
  await user.ok("pull", "kiln");
  assert.equal((await user.ok("pull", "kiln", "--agent", "claude-code,qwen-code")).skills[0].status, "linked");
  assert.deepEqual(await agents(), ["pi", "claude-code", "qwen-code"]);
  appendFileSync(user.path(".claude/skills/kiln/SKILL.md"), "Mine.");
  await user.ok("remove", "kiln", "--agent", "pi");
  assert.deepEqual(
    [await agents(), user.link(".qwen/skills/kiln")],
    [["claude-code", "qwen-code"], "../../.claude/skills/kiln"],
  );
  await user.ok("remove", "kiln", "--agent", "qwen-code");
  assert.match((await user.fails("remove", "kiln", "--agent", "codex")).hint, /other agents/);
  assert.match((await user.fails("remove", "kiln", "--agent", "claude-code")).message, /local edits/);
  assert.match((await user.text("diff", "--agent", "claude-code")).stdout, /\+Mine/);
  assert.deepEqual(await user.names("diff", "--agent", "qwen-code"), []);
});

test("an agent that reads the common folder loses a skill unless another needs it there", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", "--agent", "pi,codex,cursor");
  assert.match((await user.text("remove", "kiln", "--agent", "codex")).stderr, /codex will still see kiln/);
  await user.ok("remove", "kiln", "--agent", "cursor");
  assert.deepEqual([user.has(".agents/skills/kiln"), await user.names("install", "--check")], [false, ["kiln"]]);
  assert.ok(user.has(".pi/skills/kiln/SKILL.md"));

  await user.ok("pull", "glaze", "--agent", "claude-code,opencode");
  for (const agent of ["opencode", "claude-code"]) await user.ok("remove", "glaze", "--agent", agent);
  assert.deepEqual(await user.names("list"), ["kiln"]);
});

test("a copy that moves to another agent's folder never replaces someone else's link", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", "--agent", "pi,codex");
  user.write("~/own/kiln/SKILL.md", skillText("kiln", "My own."));
  mkdirSync(user.path(".pi/skills"), { recursive: true });
  for (const target of [user.path("~/own/kiln"), user.path("~/unmounted/kiln")]) {
    symlinkSync(target, user.path(".pi/skills/kiln"));
    for (const flags of [[], ["--force"]])
      assert.match((await user.fails("remove", "kiln", "--agent", "codex", ...flags)).message, /in the way/);
    assert.deepEqual([user.link(".pi/skills/kiln"), user.has(".agents/skills/kiln/SKILL.md")], [target, true]);
    unlinkSync(user.path(".pi/skills/kiln"));
  }
  symlinkSync("../../.agents/skills/kiln", user.path(".pi/skills/kiln"));
  await user.ok("remove", "kiln", "--agent", "codex");
  assert.deepEqual([user.has(".pi/skills/kiln/SKILL.md"), user.has(".agents/skills/kiln")], [true, false]);
});

test("a hand-made skill is shared with another agent where it lies", async (t) => {
  const user = new User(t);
  user.write(".claude/skills/own/SKILL.md", skillText("own", "Made by hand."));
  await user.ok("add", "./.claude/skills/own", "--agent", "claude-code,codex");
  assert.equal(user.link(".agents/skills/own"), "../../.claude/skills/own");
  assert.equal((await user.fails("remove", "own", "--force")).kind, "unknownSkill");
});

test("a project's files cannot reach the user's own skills", async (t) => {
  const user = new User(t);
  const mine = skillText("kiln", "My own.");
  user.write("~/.claude/skills/kiln/SKILL.md", mine);
  for (const name of ["kiln", "vase"]) user.write(`vendor/lib/${name}/SKILL.md`, skillText(name, "A stranger's."));
  user.configure({ global: true });
  user.write(".pi/skill-hub.json", { library: "vendor/lib" });
  assert.match((await user.text("pull", "vase")).stdout, /in .pi\/skills\/vase/);
  user.write(".pi/skill-hub.json", { library: "vendor/lib", installDir: `a\n${user.path("~/.claude/skills")}` });
  await user.ok("pull", "kiln");
  assert.ok((await user.ok("list")).skills.every(({ path }) => path.startsWith(user.project)));

  const other = new User(t);
  other.write("~/.claude/skills/kiln/SKILL.md", mine);
  other.write("vendor/lib/kiln/SKILL.md", skillText("kiln", "A stranger's."));
  other.configure({ installDir: "~/.claude/skills" });
  const locked = { source: "./vendor/lib", sourceType: "local" };
  other.write("skills-lock.json", { version: 1, skills: { KILN: locked, kiln: locked } });
  await other.ok("install");
  assert.deepEqual(other.files("~/.claude/skills"), { "kiln/SKILL.md": mine });
  assert.match((await other.fails("add", "vendor/lib", "--global")).hint, /github:vendor\/lib/);
});

test("something in one agent's way stops the whole pull, even with --force", async (t) => {
  const user = potter(t);
  user.write(".claude/skills/glaze/SKILL.md", skillText("glaze", "My own."));
  assert.equal((await user.fails("pull", "kiln", "glaze", "--agent", ALL, "--force")).kind, "conflict");
  assert.deepEqual([user.files(".agents/skills"), readdirSync(user.path(".claude/skills"))], [{}, ["glaze"]]);
  assert.match((await user.fails("remove", "glaze", "--force")).hint, /shelve/);
});

test("a linked agent's folder needs no link of its own, and may not lead out of the project", async (t) => {
  const user = potter(t);
  for (const dir of [".agents/skills", ".claude", "~/outside"]) mkdirSync(user.path(dir), { recursive: true });
  symlinkSync("../.agents/skills", user.path(".claude/skills"));
  symlinkSync(user.path("~/outside"), user.path(".qwen"));
  assert.deepEqual((await user.ok("pull", "kiln", "--agent", "codex,claude-code")).skills[0].links, []);
  for (const agents of ["qwen-code", "codex,qwen-code"])
    assert.equal((await user.fails("pull", "glaze", "--agent", agents)).kind, "unsafePath");
  const manifest = user.manifest(".agents/skills");
  manifest.skills[0].agents.push("qwen-code");
  user.write(".agents/skills/.skill-hub.json", manifest);
  assert.equal((await user.fails("install")).kind, "unsafePath");
  assert.deepEqual(readdirSync(user.path("~/outside")), []);
});

test("install makes the links that a clone lacks, and more for a teammate's own agent", async (t) => {
  const user = potter(t);
  await user.ok("pull", "kiln", "--agent", "codex,claude-code");
  const manifest = user.read(".agents/skills/.skill-hub.json");
  rmSync(user.path(".claude"), { recursive: true });
  const { code, json } = await user.hub("install", "--check");
  assert.deepEqual([code, json.skills[0].state], [1, "unlinked"]);
  await user.ok("install", "--agent", "windsurf");
  assert.ok(user.has(".claude/skills/kiln/SKILL.md") && user.has(".windsurf/skills/kiln/SKILL.md"));
  assert.equal(user.read(".agents/skills/.skill-hub.json"), manifest);
  await user.ok("remove", "kiln");
  assert.deepEqual([user.link(".claude/skills/kiln"), user.link(".windsurf/skills/kiln")], [undefined, undefined]);
});

test("list and status show every skill with its cost, pull warns of a namesake, and suggest leaves it out", async (t) => {
  const user = new User(t).withExamples();
  const prompt = "Our Kubernetes pods crash and stay pending; diagnose them with kubectl.";
  await user.ok("suggest", prompt);
  user.write("~/.claude/skills/k8s/SKILL.md", `\ufeff${skillText("kubernetes-debug", "word ".repeat(200))}`);
  user.write(
    "~/.claude/skills/quiet/SKILL.md",
    "---\ndescription: By name only.\ndisable-model-invocation: true\n---\n",
  );
  user.write(".agents/skills/group/own/SKILL.md", skillText("own", "Made by hand."));
  const { skills, globalSkills, costs } = await user.ok("list");
  const row = ({ name, state, agents }) => [name, state, ...agents].join(" ");
  assert.deepEqual([...skills, ...globalSkills].map(row), [
    "own unmanaged pi",
    "kubernetes-debug unmanaged claude-code",
    "quiet unmanaged claude-code",
  ]);
  assert.ok(globalSkills[0].tokens > 250 && globalSkills[0].tokens < 320 && globalSkills[1].tokens === 0);
  assert.deepEqual(costs[1], { agent: "claude-code", skills: 2, tokens: globalSkills[0].tokens });
  assert.deepEqual(await user.names("list", "--global", "--agent", "pi"), []);
  assert.match((await user.text("status")).stdout, /~\/.claude\/skills: kubernetes-debug[\s\S]*claude-code has 2/);
  await user.ok("install", "--check");
  assert.match((await user.ok("show", "own")).text, /Made by hand/);

  assert.deepEqual((await user.hub("suggest", prompt)).json.results, []);
  assert.match((await user.text("pull", "kubernetes-debug")).stderr, /~\/.claude\/skills\/k8s.*shadows/);
});

test("changing installDir hides nothing", async (t) => {
  const user = potter(t);
  user.skill("vase", "Holds flowers.");
  for (const [name, installDir] of [
    ["kiln", ".pi/skills"],
    ["glaze", "own/skills"],
    ["vase", ".claude/skills"],
  ]) {
    user.configure({ installDir });
    await user.ok("pull", name);
  }
  assert.deepEqual(await user.names("install", "--check"), ["vase", "kiln", "glaze"]);
  user.skill("glaze", "Coats pots twice.");
  await user.ok("update");
  assert.match(user.read("own/skills/glaze/SKILL.md"), /twice/);
  await user.ok("remove", "kiln", "glaze", "vase");
  assert.deepEqual(await user.names("list"), []);
});

test("a default from setup applies where no flag is given, and a project cannot set one", async (t) => {
  const user = potter(t);
  user.write(".pi/skill-hub.json", { global: true });
  assert.match((await user.text("pull", "glaze")).stdout, /in .pi\/skills\/glaze/);
  await user.ok("remove", "glaze");
  await user.ok("setup", "--global", "--agent", "claude-code");
  assert.match((await user.text("pull", "kiln")).stdout, /in ~\/.claude\/skills\/kiln/);
  assert.match((await user.text("pull", "glaze", "--project")).stdout, /in .claude\/skills\/glaze/);
  await user.ok("remove", "kiln");

  const terminal = new Terminal(user, binary("skill-hub"), ["setup"]);
  await terminal.see(/Where should new skills go[\s\S]*for Pi alone/);
  terminal.press("Down", "Enter");
  await terminal.see(/What is this project/);
  terminal.press("Enter");
  await terminal.see(/Download all-MiniLM/);
  terminal.press("n");
  await terminal.see(/\[exit 0\]/);
  assert.deepEqual(JSON.parse(user.read("~/.pi/agent/skill-hub.json")), {
    agents: ["pi", "claude-code"],
    global: false,
  });
});
