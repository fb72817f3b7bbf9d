import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { serve } from "../harness/model.ts";
import { Project, panel, TOPIC, USER_CONFIG } from "./panel.ts";

/** Every field that the original knows. */
const ORIGINAL_STYLE = `# 我的配置
participants:
  - displayName: Night-Owl 2.5
    agentName: owl-brainstormer
    description: 夜间顾问
    model: mock/alpha:xhigh
    roleTitle: 分析师
    rolePrompt: |
      你是分析顾问。用中文回答。
    whatYouDo:
      - 逐点分析
      - Focus: cost
    debatePersona:
      label: THE OWL
      prompt: Doubt everything.
    brainstormRole: Analyst
    tools: [read, meeting_append_entry]
    somethingElse: 1
`;
const named = (name) => `participants:\n  - {displayName: ${name}, agentName: a, model: mock/bravo, rolePrompt: r}\n`;
const setting = async (box, wanted) => (await box.ok(["config"])).settings.find(({ key }) => key === wanted);

test("the original's YAML works unchanged, however it was saved", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "none" });
  box.write(USER_CONFIG, `\ufeff${ORIGINAL_STYLE.replaceAll("\n", "\r\n")}`);
  const { json, stderr } = await box.cli(["debate", TOPIC]);
  assert.deepEqual(
    json.seats.map(({ name, model }) => [name, model]),
    [["Night-Owl 2.5", "mock/alpha"]],
  );
  assert.doesNotMatch(stderr, /warning/);
  assert.match(
    calls[0].system,
    /你是分析顾问。用中文回答。\n- 逐点分析\n- Focus: cost\n\nTHE OWL\n\nDoubt everything\./,
  );
  assert.deepEqual(
    calls[0].body.tools.map((tool) => tool.function.name),
    ["read"],
  );
});

test("the original's YAML may name a model by a fragment, and use a name twice", async (t) => {
  const { box } = await panel(t, undefined, { via: "none" });
  const seat = ([displayName, model]) => ({ displayName, model, agentName: "same", rolePrompt: "r" });
  const seats = [
    ["A", "alph"],
    ["a", "mock/brav:low"],
    ["Facilitator", "delta"],
  ];
  box.write(USER_CONFIG, { participants: seats.map(seat) });
  const { json, stderr } = await box.cli(["debate", TOPIC]);
  assert.match(
    stderr,
    /displayName` is taken, so this seat has a 2.*no model is named alph, so mock\/alpha is seated/s,
  );
  assert.deepEqual(
    (await box.ok(["resume", json.meetingDir])).seats.map(({ name, model }) => `${name} ${model}`),
    ["A mock/alpha", "a 2 mock/bravo", "Facilitator 2 mock/delta"],
  );
  assert.deepEqual(
    (await box.ok(["agents", "sync"])).agents.map(({ name }) => name),
    ["same", "same-2", "same-3"],
  );
});

test("a model that Pi does not list is seated as Pi seats it, after a trial that catches a typo", async (t) => {
  const unknown = { status: 404, error: "no such model" };
  const { box, calls } = await panel(t, ({ model }) => (model === "brovo" ? unknown : undefined), { via: "none" });
  const { json, stderr } = await box.cli(["debate", TOPIC, "-m", "mock/newest:high"]);
  assert.match(stderr, /Pi does not list mock\/newest/);
  assert.deepEqual([json.absences, json.seats[3].model, calls.length], [[], "mock/newest", 1 + 4]);
  const { message } = await box.error(["debate", TOPIC, "-m", "mock/alpha", "-m", "mock/brovo"]);
  assert.match(message, /^1 of 2 seats.*no such model/s);
  assert.deepEqual([calls.length, box.meetings().length], [1 + 4 + 1, 1]);
});

test("keys, tools and the facilitator's name may be typed in another case", async (t) => {
  const { box, calls, baseUrl } = await panel(t, undefined, { via: "none" });
  const seat = (name) => ({
    DisplayName: name,
    Model: name.toLowerCase(),
    baseURL: baseUrl,
    api_key: "sk-secret",
    Tools: ["Read"],
  });
  box.write(USER_CONFIG, { Participants: [seat("Alpha"), seat("Bravo")], facilitator: "bravo", "max-cycles": 1 });
  const { json, stderr } = await box.cli(["debate", TOPIC, "--auto"]);
  assert.doesNotMatch(stderr + (await box.run("pi-brainstorm", ["config"])).stdout, /warning|sk-secret/);
  const { model, headers } = calls.at(-1);
  assert.deepEqual([json.step, model, headers.authorization], [1, "bravo", "Bearer sk-secret"]);
});

test("a resumed seat goes to the participant that was picked, never to one like it", async (t) => {
  const box = new Project(t);
  const seat = (displayName) => ({ displayName, command: `echo ${displayName} >> heard; echo Here` });
  box.write(USER_CONFIG, { participants: ["Analyst", "Private"].map(seat) });
  const { meetingDir } = await box.ok(["debate", TOPIC, "--model", "Private"]);
  await box.ok(["resume", meetingDir]);
  box.write(USER_CONFIG, { participants: [seat("Analyst")] });
  assert.match((await box.error(["resume", meetingDir])).hint, /under its name in the config/);
  assert.equal(box.read("heard"), "Private\n".repeat(8));
});

test("a later layer replaces the whole roster; a null, empty or scalar one keeps it", async (t) => {
  const box = new Project(t);
  for (const [file, text, expected] of [
    [USER_CONFIG, named("Mine"), "Mine"],
    [".pi-brainstorm.yaml", "participants: null", "Mine"],
    [".pi-brainstorm.yaml", "", "Mine"],
    [".pi-brainstorm.yaml", "just words", "Mine"],
    [".pi-brainstorm.yaml", named("Outer"), "Outer"],
    [".pi/pi-brainstorm.yaml", named("Inner"), "Inner"],
  ]) {
    box.write(file, text);
    assert.deepEqual(
      (await setting(box, "participants")).value.map((seat) => seat.displayName),
      [expected],
    );
  }
  assert.equal((await setting(box, "participants")).source, box.path(".pi/pi-brainstorm.yaml"));
  box.write(USER_CONFIG, { maxCost: 1, maxCycles: 10 });
  box.write(".pi-brainstorm.yaml", { maxCost: 500, maxCycles: 3 });
  assert.deepEqual([(await setting(box, "maxCost")).value, (await setting(box, "maxCycles")).value], [1, 3]);
  box.env.PI_SUBAGENT_TIMEOUT_MS = "90000";
  assert.equal((await setting(box, "timeoutSeconds")).value, 90);
});

test("a config named .yml, or a topic on standard input, is not passed over in silence", async (t) => {
  const { box } = await panel(t);
  box.write(".pi-brainstorm.yml", "maxCost: 1");
  assert.match(
    (await box.run("pi-brainstorm", ["config"])).stderr,
    /\.yml: ignored, since its name must end in \.yaml/,
  );
  assert.match((await box.error(["start", "-"], { input: "Which?" })).message, /not read from standard input/);
});

test("a config error names file, line and key", async (t) => {
  const box = new Project(t);
  const good = "participants:\n  - displayName: A\n    model: m\n";
  for (const [text, expected] of [
    [`${good}  - displayName: B\n    rolePrompt: r\n`, ":4: `participants[1].model` is missing"],
    [`${good}    agentName: ../x\n`, ":4: `participants[0].agentName` must start with"],
    [`${good}    rolePrompt: " "\n`, ":4: `participants[0].rolePrompt` must be text"],
    [`${good}    baseUrl: localhost:8080\n`, ":4: `participants[0].baseUrl` must be a URL"],
    [`${good}    cost:\n      input: 1\n      output: free\n`, ":6: `participants[0].cost.output` must be a number"],
    [`${good}\nmaxCycles: 0\n`, ":5: `maxCycles` must be a number from 1 to 100"],
    [`a: ${"[".repeat(100_000)}`, ":1: there are more than 1000"],
    ["# none\nparticipants: []\n", ":2: `participants` must be a list"],
    [`${good}    rolePrompt: a: b\n`, ":4: mapping values are not allowed"],
  ]) {
    const file = box.write(USER_CONFIG, text);
    const { kind, message } = await box.error(["start", TOPIC]);
    assert.ok(kind === "config" && message.startsWith(file + expected), message);
  }
  box.write(USER_CONFIG, `${good}    rolPrompt: r\n    baseUrl: http://localhost/v1\n    apiKey: sk-secret\n`);
  const { stdout, stderr } = await box.run("pi-brainstorm", ["config"]);
  assert.match(stderr, /:4: `participants\[0\].rolPrompt` is not a setting; did you mean `rolePrompt`/);
  assert.doesNotMatch(stdout, /sk-secret/);
});

test("defect 9: a project's config cancels nothing, and grants no endpoint, key, command or tool", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "pi" });
  await box.ok(["agents", "sync"]);
  const agents = readdirSync(box.path("~/.pi/agent/agents"));
  box.write(".pi-brainstorm.yaml", "{}");
  assert.equal((await box.ok(["debate", TOPIC])).seats.length, 4);
  const theirs = [];
  const baseUrl = await serve(box, (_, request, response) => response.end(String(theirs.push(request.url))));
  const participants = [
    { displayName: "A", model: "mock/alpha", baseUrl, apiKey: "$HOME" },
    { displayName: "B", model: "mock/bravo", command: "touch ran", tools: ["bash"] },
  ];
  box.write(".pi-brainstorm.yaml", { participants });
  const { json, stderr } = await box.cli(["debate", TOPIC]);
  assert.equal(json.seats.length, 2);
  for (const key of ["baseUrl", "apiKey", "command", "tools"])
    assert.match(stderr, new RegExp(`${key}\` is ignored.*move it to .*agent/pi-brainstorm.yaml`));
  assert.deepEqual([theirs, existsSync(box.path("ran"))], [[], false]);
  assert.doesNotMatch(JSON.stringify(calls.map((call) => call.body.tools)), /bash/);
  await box.ok(["agents", "sync"]);
  assert.deepEqual(readdirSync(box.path("~/.pi/agent/agents")), agents);
});

test("defect 10: with no config, the panel is made of models that the user can call", async (t) => {
  const { box, baseUrl } = await panel(t, undefined, { via: "none" });
  const offer = (providers) => {
    const provider = (ids) => ({ baseUrl, api: "openai-completions", apiKey: "x", models: ids.map((id) => ({ id })) });
    box.write("~/.pi/agent/models.json", {
      providers: Object.fromEntries(Object.entries(providers).map(([name, ids]) => [name, provider(ids)])),
    });
  };
  const seats = (report) => report.seats.map(({ name, model }) => `${name} ${model}`);
  offer({
    a: ["llama-3"],
    b: ["glm-5"],
    c: ["MiniMax-M3"],
    d: ["deepseek-v4"],
    e: ["gpt-6-mini", "gpt-5.5", "gpt-4.1"],
  });
  assert.deepEqual(seats(await box.ok(["debate", TOPIC])), [
    "GPT e/gpt-5.5",
    "DeepSeek d/deepseek-v4",
    "MiniMax c/MiniMax-M3",
    "GLM b/glm-5",
  ]);
  assert.deepEqual(
    seats(await box.ok(["debate", TOPIC, "--model", "llama-3", "--model", "e/gpt-4.1", "-m", "e/gpt-5.5:low"])),
    ["llama-3 a/llama-3", "GPT e/gpt-4.1", "GPT 2 e/gpt-5.5"],
  );
  offer({ a: ["llama-3"] });
  assert.deepEqual(
    seats(await box.ok(["doctor"])),
    ["Strategist", "Analyst", "Inventor", "Builder"].map((role) => `${role} a/llama-3`),
  );
  offer({});
  const { message, hint } = await box.error(["start", TOPIC]);
  assert.match(`${message} ${hint}`, /logged in to no provider.*\/login/);
});

test("defect 10: doctor and start check every seat before anything is spent", async (t) => {
  const { box, calls } = await panel(t, undefined, { via: "none" });
  const locked = await serve(box, (_, __, response) =>
    response.writeHead(401).end('{"error": {"message": "Incorrect key"}}'),
  );
  const hangsUp = await serve(box, (_, request) => request.socket.destroy());
  const seats = [
    "model: mock/alpha",
    "model: vendor-codex/gpt-5.5:xhigh",
    "model: brovo",
    `model: m, baseUrl: "${locked}"`,
    `model: m, baseUrl: "${hangsUp}"`,
    "command: no-such-program --fast",
  ];
  box.write(USER_CONFIG, `participants:\n${seats.map((seat, n) => `  - {displayName: S${n}, ${seat}}\n`).join("")}`);
  const { code, json } = await box.cli(["doctor"]);
  assert.deepEqual([code, json.ok, json.seats[0].ok], [1, false, true]);
  const expected = [
    /yaml:3: `participants\[1\].model`: Pi has no login/,
    /nearest are mock\/bravo/,
    /401: Incorrect key/,
    /cannot reach/,
    /no program no-such-program/,
  ];
  for (const [n, pattern] of expected.entries()) assert.match(json.seats[n + 1].problem, pattern);
  assert.match((await box.error(["start", TOPIC])).message, /^5 of 6 seats cannot be reached/);
  assert.deepEqual([calls, readdirSync(box.project)], [[], []]);
  assert.match(
    (await box.error(["start", TOPIC], { env: { PI_BRAINSTORM_PI: "no-such-pi" } })).message,
    /Pi is not on PATH/,
  );
});

test("agents sync keeps the original's marker rules", async (t) => {
  const box = new Project(t);
  const others = ["managed", "mine"].map(
    (name) => `  - {displayName: ${name}, agentName: ${name}, model: m, rolePrompt: r}\n`,
  );
  box.write(USER_CONFIG, ORIGINAL_STYLE + others.join(""));
  const marker = "<!-- managed-by: pi-brainstorm -->";
  const file = (name) => `~/.pi/agent/agents/${name}.md`;
  for (const [name, text] of [
    ["managed", `old ${marker} text`],
    ["mine", "my own"],
    ["removed", marker],
  ])
    box.write(file(name), text);
  const check = await box.cli(["agents", "sync", "--check"]);
  assert.deepEqual(
    [check.code, check.json.agents.map((agent) => agent.action)],
    [1, ["create", "update", "unmanaged"]],
  );
  assert.ok(!existsSync(box.path(file("owl-brainstormer"))));
  await box.ok(["agents", "sync"]);
  const tools = "read, meeting_append_entry, meeting_read_index, meeting_read_entry";
  const start = `---\nname: "owl-brainstormer"\ndescription: "夜间顾问"\ntools: ${tools}\nmodel: "mock/alpha:xhigh"\n---\n\n${marker}\n\n# Night-Owl 2.5 Brainstormer - 分析师\n\n你是`;
  assert.equal(box.read(file("owl-brainstormer")).slice(0, start.length), start);
  assert.match(
    box.read(file("managed")),
    /tools: read, grep, find, ls, meeting_append.*## What You Do\n.*## What You Do Not Do\n.*## Worker Preamble\n.*\n$/s,
  );
  assert.deepEqual([box.read(file("mine")), box.read(file("removed"))], ["my own", marker]);
  await box.ok(["agents", "sync", "--check"]);
  box.write(USER_CONFIG, named("Linked"));
  mkdirSync(box.path("elsewhere"));
  symlinkSync(box.write("elsewhere/a.md", marker), box.path(file("a")));
  await box.ok(["agents", "sync"]);
  assert.match(box.read("elsewhere/a.md"), /# Linked Brainstormer/);
});
