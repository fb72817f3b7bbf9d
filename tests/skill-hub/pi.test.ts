import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { inTurn, scriptedModel, textOf } from "../harness/model.ts";
import { extension, MODEL, piBinary, RpcPi, runPi } from "../harness/pi.ts";
import { binary, until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { User } from "./hub.ts";

const HUB = extension("skill-hub");
const STATE = ".pi/skill-hub.state.json";
const call = (args, name = "skill_hub") => ({ calls: [{ name, args }] });
const systemPrompt = (model) => textOf(model.requests.at(-1).messages[0]);

test("a model searches and pulls through the tool, and the next start lists the skill", async (t) => {
  const user = new User(t).withExamples();
  const names = ["pdf-tools"];
  const script = [
    { action: "search", query: "pdf" },
    { action: "info", names },
    { action: "pull", names },
    { action: "list" },
    { action: "pull", names: ["pdf-tols"] },
  ];
  await scriptedModel(user, inTurn(...script.map((args) => call(args))));
  const { tools } = await runPi(user, [...HUB, "go"]);
  assert.match(tools[0].text, /^pdf-tools \d/);
  assert.match(tools[1].text, /scripts\/has-text\.sh/);
  assert.match(tools[2].text, /# Working with PDF files/);
  assert.match(tools[3].text, /^pdf-tools {2}from/);
  assert.deepEqual([tools[4].isError, /did you mean pdf-tools/.test(tools[4].text)], [true, true]);

  const model = await scriptedModel(user, inTurn(call({ action: "remove", names })));
  await runPi(user, [...HUB, "--approve", "go"]);
  assert.match(systemPrompt(model), /<name>pdf-tools<\/name>/);
  assert.deepEqual(user.manifest().skills, []);
});

test("the extension adds at most 630 characters to a request", async (t) => {
  const user = new User(t).withExamples();
  const model = await scriptedModel(user, () => "ok");
  await runPi(user, ["hi"]);
  await runPi(user, [...HUB, "hi"]);
  const [bare, ours] = model.requests.map(({ messages, tools }) => JSON.stringify([messages, tools]).length);
  t.diagnostic(`${ours - bare} characters`);
  assert.ok(ours > bare && ours - bare <= 630);
});

test("only a session's first prompt gets a suggestion, and that can be turned off", async (t) => {
  const user = new User(t).withExamples();
  const prompt = "Our Kubernetes pods crash and stay pending; diagnose them with kubectl.";
  const model = await scriptedModel(user, () => "ok");
  const suggestions = () => JSON.stringify(model.requests.at(-1).messages).match(/may help: kubernetes-debug/g)?.length;
  await runPi(user, [...HUB, prompt, prompt]);
  assert.deepEqual([model.requests.length, suggestions()], [2, 1]);
  user.configure({ suggest: false });
  await runPi(user, [...HUB, prompt]);
  assert.equal(suggestions(), undefined);
});

test("the installed extension shows status, reindexes, and sets up with a reload", async (t) => {
  const user = new User(t).withExamples();
  await user.ok("install-extension");
  const model = await scriptedModel(user, () => "ok");
  const pi = new RpcPi(user, ["--approve"], { env: { SKILL_HUB_BIN: "" } });
  assert.equal((await pi.ui("setStatus")).statusText, "skill-hub: ready");
  pi.prompt("/skill-hub");
  assert.match((await pi.ui("notify")).message, /skill-library {2}10 skills/);
  pi.prompt("/skill-hub-reindex");
  assert.match((await pi.ui("notify")).message, /Indexed 10 skills/);

  pi.prompt("/skill-hub-setup");
  await pi.answer("input", { value: "剪辑视频, and pdf forms" });
  await pi.answer("select", { value: "Choose one by one" });
  await pi.answer("select", ({ options }) => ({ value: options.find((option) => option.startsWith("video-edit")) }));
  await pi.answer("select", { value: "Done" });
  assert.equal((await pi.ui("setStatus")).statusText, "skill-hub: 1 installed");
  await pi.answer("confirm", { confirmed: true });
  await pi.next((event) => event.statusText === "skill-hub: 1 installed");
  await until(async () =>
    (await pi.request({ type: "get_commands" })).data.commands.some(({ name }) => name === "skill:video-edit"),
  );
  pi.prompt("hi");
  await pi.settled();
  assert.match(systemPrompt(model), /<name>video-edit<\/name>/);
});

test("first-run onboarding asks in English, once, and its skills are there in the first turn", async (t) => {
  const user = new User(t).withExamples();
  const model = await scriptedModel(user, () => "scripted reply");
  const pi = new Terminal(user, piBinary, [...MODEL, ...HUB]);
  await pi.see(/What is this project\?/);
  pi.type("kubectl");
  await pi.see(/kubernetes-debug[\s\S]*Install all/);
  pi.press("Enter");
  await pi.see(/skill-hub: 1 installed/);
  pi.type("hello");
  await pi.see(/scripted reply/);
  assert.match(systemPrompt(model), /<name>kubernetes-debug<\/name>/);
  assert.equal(JSON.parse(user.read(STATE)).onboarding, "done");
});

test("onboarding stays away when off, done before, or without a library", async (t) => {
  const user = new User(t);
  const onboard = async () => (await user.ok("in-pi", "start")).onboard;
  assert.equal(await onboard(), false);
  user.withExamples();
  assert.equal(await onboard(), true);
  user.configure({ onboarding: false });
  assert.equal(await onboard(), false);
  user.configure({});
  user.write(STATE, { onboarding: "skipped", at: "2026-07-01T10:00:00.000Z" });
  assert.equal(await onboard(), false);
});

test("setup offers the same in a terminal, and takes flags without one", async (t) => {
  const user = new User(t).withExamples();
  assert.match((await user.fails("setup")).hint, /--all/);
  assert.equal((await user.ok("setup", "reflog")).candidates[0].name, "git-rescue");
  assert.ok(!user.has(".pi"));
  await user.ok("setup", "reflog", "--all");
  const terminal = new Terminal(user, binary("skill-hub"), ["setup"]);
  await terminal.see(/What is this project\?/);
  terminal.type("kubectl");
  await terminal.see(/Install all/);
  terminal.press("Enter");
  await terminal.see(/Download all-MiniLM/);
  terminal.press("n");
  await terminal.see(/installed kubernetes-debug[\s\S]*\[exit 0\]/);
  assert.equal(user.manifest().skills.length, 2);
});

test("without its binary Pi carries on, and the user is told once", async (t) => {
  const user = new User(t);
  await scriptedModel(user, () => "ok");
  const pi = new RpcPi(user, HUB, { env: { SKILL_HUB_BIN: user.path("missing") } });
  pi.prompt("hi");
  await pi.settled();
  const told = pi.events.filter((event) => event.method === "notify");
  assert.deepEqual(
    told.map(({ message }) => /cargo install/.test(message)),
    [true],
  );
});

test("the official MCP client gets the five actions, with inline text capped", async (t) => {
  const user = new User(t);
  const names = ["a", "b", "c", "d", "e"];
  for (const name of names) user.skill(name, "A long marker.", { body: "字".repeat(20_000) });
  const client = new Client({ name: "test", version: "1" });
  await client.connect(
    new StdioClientTransport({ command: binary("skill-hub"), args: ["mcp"], env: user.env, cwd: user.project }),
  );
  user.defer(() => client.close());
  const use = (args) => client.callTool({ name: "skill_hub", arguments: args });
  const text = async (args) => (await use(args)).content[0].text;
  assert.deepEqual((await client.listTools()).tools[0].inputSchema.properties.action.enum, [
    "search",
    "pull",
    "list",
    "remove",
    "info",
  ]);
  assert.equal((await text({ action: "search", query: "marker", limit: 2 })).match(/A long marker/g).length, 2);
  const inline = (await text({ action: "pull", names })).match(/字+/g).map((run) => run.length);
  assert.ok(
    inline.length === 4 && inline[0] > 11_900 && inline[0] <= 12_000 && inline.reduce((a, b) => a + b) <= 40_000,
  );
  user.configure({ inlineOnPull: false });
  assert.doesNotMatch(await text({ action: "pull", names }), /字/);
  assert.match(await text({ action: "info", names: ["a"] }), /a \[installed\]/);
  assert.equal(await text({ action: "remove", names: ["a"] }), "removed a");
  assert.match(await text({ action: "list" }), /^b /);
  assert.equal((await use({ action: "pull" })).isError, true);
});

test("Pi's own MCP client can use it too", async (t) => {
  const user = new User(t).withExamples();
  const added = await user.exec(piBinary, [
    "mcp",
    "add",
    "hub",
    "--exposure",
    "direct",
    "--",
    binary("skill-hub"),
    "mcp",
  ]);
  assert.equal(added.code, 0, added.stderr);
  await scriptedModel(user, inTurn(call({ action: "search", query: "视频字幕" }, "mcp__hub__skill_hub")));
  assert.match((await runPi(user, ["go"])).tools[0].text, /video-edit/);
});
