import assert from "node:assert/strict";
import { existsSync, symlinkSync } from "node:fs";
import { test } from "node:test";
import { serve, textOf } from "../harness/model.ts";
import { binary, until } from "../harness/sandbox.ts";
import { isAlive, lines, never, Project, panel, rows, stance, TOPIC, USER_CONFIG } from "./panel.ts";

const count = (calls, model, step) =>
  calls.filter((call) => call.model === model && call.step === step && call.role === "seat").length;
const summaryOf = (report, speaker) => rows(report.meetingDir).find((row) => row.speaker === speaker)?.summary;
const toolResults = ({ body }) => body.messages.filter((message) => message.role === "tool").map(textOf);

for (const via of ["endpoint", "pi"]) {
  test(`defect 4: through ${via}, a failure is retried where that can help, and words never count as one`, async (t) => {
    const script = ({ model, role, step }) => {
      if (role !== "seat" || step > 1) return;
      if (model === "alpha") return { status: 401, error: "Your key was revoked" };
      if (model === "bravo" && count(calls, model, 1) === 1) return { status: 503, error: "overloaded" };
      if (model === "charlie") return `error: connection timeout, failed\n${stance("Handle each timeout error")}`;
      if (model === "delta") return { text: "It should live in\nPOSITION: Not in the", finish: "length" };
    };
    const { box, calls } = await panel(t, script, { via });
    const report = await box.ok(["start", TOPIC, "--auto"]);
    assert.deepEqual(
      ["alpha", "bravo", "charlie", "delta"].map((model) => count(calls, model, 1)),
      [1, 2, 1, 1],
    );
    assert.deepEqual(
      report.absences.map(({ name, phase }) => [name, phase]),
      [["Alpha", "Round 1"]],
    );
    assert.match(report.absences[0].reason, /401.*Your key was revoked/);
    assert.match(box.read(`${report.meetingDir}/blackboard.md`), /Alpha was absent from Round 1: .*revoked/);
    assert.equal(calls.find((call) => call.role === "summary").model, "bravo", "a present seat facilitates");
    assert.equal(summaryOf(report, "Delta"), "[cut off] It should live in");
    assert.equal(report.seats[3].positions[0].position, null);
    assert.deepEqual([report.state, rows(report.meetingDir).length, count(calls, "alpha", 2)], ["concluded", 14, 1]);
  });

  test(`through ${via}, a long record is fitted to each window, stated or learnt`, async (t) => {
    const script = ({ model, role, prompt, step }) => {
      if (model === "charlie" && prompt.length > 9000)
        return { status: 400, error: "request exceeds the available context size" };
      if (role === "seat") return `Opening. ${"many words ".repeat(1500)}\n${stance(`Plan ${model.length}${step}`)}`;
    };
    const { box, calls } = await panel(t, script, {
      via,
      seat: (model) => ({ contextWindow: { alpha: 2048, bravo: 200_000 }[model] }),
    });
    const report = await box.ok(["start", TOPIC, "--auto"]);
    assert.deepEqual(report.absences, []);
    const last = (model) => calls.findLast((call) => call.model === model && call.role === "seat").prompt;
    assert.ok(
      calls
        .filter((call) => call.model === "alpha")
        .every((call) => call.prompt.length + call.system.length < 2048 * 3),
    );
    for (const model of ["alpha", "charlie"])
      assert.equal(last(model).match(/Opening\.[^<]*shortened to fit[^<]*POSITION: Plan \d2/g).length, 4);
    assert.doesNotMatch(last("bravo"), /shortened/);
    assert.equal(count(calls, "charlie", 3), 1, "the smaller window is remembered");
  });

  test(`through ${via}, Retry-After is obeyed in each of its forms`, async (t) => {
    const headers = {
      alpha: { "retry-after": "3600.5" },
      bravo: { "retry-after-ms": "3600000" },
      charlie: { "retry-after": new Date(Date.now() + 3_600_000).toUTCString() },
      delta: { "retry-after": "Thu, 01 Jan 2015 00:00:00 GMT" },
    };
    const script = ({ model }) => ({ status: 429, error: "slow down", headers: headers[model] });
    const { box, calls } = await panel(t, script, { via });
    const { absences } = (await box.cli(["debate", TOPIC])).json;
    assert.equal(absences.filter(({ reason }) => /asks for a wait of 3\d{3} s/.test(reason)).length, 3);
    assert.deepEqual(
      Object.keys(headers).map((model) => count(calls, model, 1)),
      [1, 1, 1, 3],
    );
  });

  test(`through ${via}, a seat that never answers is absent at its deadline`, async (t) => {
    const seat = (model) => (model === "delta" ? { timeoutSeconds: 0.5 } : {});
    const { box } = await panel(t, ({ model }) => (model === "delta" ? never() : undefined), { via, seat });
    const report = await box.ok(["start", TOPIC]);
    assert.deepEqual(
      report.absences.map((absence) => absence.reason),
      ["the time limit of 0.5 s ran out"],
    );
    assert.equal((await box.ok(["config"])).settings.find(({ key }) => key === "timeoutSeconds").value, 600);
  });
}

test("when nobody answers the meeting stops, and resume asks again", async (t) => {
  let down = true;
  const { box, calls } = await panel(t, () =>
    down ? { status: 429, error: "slow down", headers: { "retry-after": "0" } } : undefined,
  );
  const { code, json } = await box.cli(["start", TOPIC, "--auto"]);
  assert.deepEqual(
    [code, json.state, json.stopReason, calls.length, rows(json.meetingDir)],
    [1, "stopped", "noAnswers", 12, []],
  );
  down = false;
  const report = await box.ok(["resume", json.meetingDir, "--auto"]);
  assert.deepEqual([report.state, report.absences], ["concluded", []]);
});

test("replies that ignore the format are kept and marked, and a failed facilitator invents nothing", async (t) => {
  const { box } = await panel(t, ({ role }) =>
    role === "conclusion" ? { status: 403, error: "refused" } : "<think>hm</think>Caches are a kind of storage.",
  );
  const report = await box.ok(["start", TOPIC, "--auto"]);
  assert.equal(summaryOf(report, "Alpha"), "[no position stated] Caches are a kind of storage.");
  assert.equal(summaryOf(report, "Facilitator"), "[free form] Caches are a kind of storage.");
  assert.deepEqual([report.state, report.conclusion, report.seats[0].moved], ["concluded", null, null]);
  assert.match(
    box.read(`${report.meetingDir}/conclusion.md`),
    /No facilitator could.*Bravo was absent from Conclusion: HTTP 403: refused/s,
  );
});

test("reasoning is not taken for the answer, however it is tagged", async (t) => {
  const replies = {
    alpha: "POSITION: Thought\n</think>\nSaid",
    bravo: "<thinking>\nPOSITION: Thought</thinking>Said",
    charlie: `Strip this:\n\`\`\`\n</think>\n\`\`\`\n${stance("Said")}`,
    delta: "<think>POSITION: Thought",
  };
  const { box } = await panel(t, ({ model }) => replies[model]);
  const report = await box.ok(["debate", TOPIC]);
  assert.doesNotMatch(box.read(`${report.meetingDir}/blackboard.md`), /Thought/);
  assert.match(box.read(`${report.meetingDir}/blackboard.md`), /Strip this/);
  assert.match(report.absences[0].reason, /all reasoning/);
});

test("an endpoint that trickles for ever is cut off at the deadline", async (t) => {
  const box = new Project(t);
  const baseUrl = await serve(box, (body, _, response) => {
    if (!body) return response.end("{}");
    const timer = setInterval(() => response.write(": thinking\n\n"), 50);
    response.on("close", () => clearInterval(timer));
  });
  box.write(USER_CONFIG, { participants: [{ displayName: "A", model: "m", baseUrl, timeoutSeconds: 1 }] });
  assert.equal((await box.cli(["debate", TOPIC])).json.absences[0].reason, "the time limit of 1 s ran out");
});

test("a gateway's errors are told plainly, and not retried in vain", async (t) => {
  const box = new Project(t);
  const asked = [];
  const baseUrl = await serve(box, (body, _, response) => {
    if (!body) return response.end("{}");
    asked.push(body.model);
    if (body.model === "poor") return response.end('{"error": {"message": "no credit", "code": 402}}');
    if (body.model === "busy") return response.writeHead(429, { "retry-after": "3600" }).end("slow down");
    response.writeHead(403).end("<html><h1>Forbidden</h1></html>");
  });
  const models = ["busy", "page", "poor"];
  box.write(USER_CONFIG, { participants: models.map((model) => ({ displayName: model, model, baseUrl })) });
  const { absences } = (await box.cli(["debate", TOPIC])).json;
  assert.deepEqual(absences.map(({ reason }) => reason).sort(), [
    "HTTP 403: Forbidden",
    "HTTP 429: slow down; it asks for a wait of 3600 s",
    "no credit",
  ]);
  assert.deepEqual(asked.sort(), models);
});

test("an endpoint may answer without a stream or a bill, break off, or repeat the key", async (t) => {
  const box = new Project(t);
  const key = "sk-very-secret-key";
  const origin = await serve(box, (body, request, response) => {
    assert.equal(request.headers.authorization, `Bearer ${key}`);
    if (!body) return response.end(JSON.stringify({ data: [{ id: "plain", max_model_len: 9000 }, { id: "other" }] }));
    if (body.model === "echo") return response.writeHead(402).end(`no credit on ${key}`);
    if (body.model === "broken")
      return response.end(`data: ${JSON.stringify({ choices: [{ delta: { content: "Half a thou" } }] })}\n\n`);
    if (body.messages[0].role === "system")
      return response.writeHead(400).end('{"message": "System role not supported"}');
    if (body.stream_options) return response.writeHead(422).end('{"detail": "stream_options is not permitted"}');
    response.end(
      JSON.stringify({ choices: [{ message: { content: stance("Here") }, finish_reason: "stop" }] }, null, 2),
    );
  });
  const seat = (model) => ({
    displayName: model,
    model,
    baseUrl: `${origin}/v1/`,
    apiKey: "$THE_KEY",
  });
  box.write(USER_CONFIG, { participants: ["plain", "echo", "broken"].map(seat) });
  assert.match((await box.error(["start", TOPIC])).message, /THE_KEY, which is not set/);
  const env = { THE_KEY: key };
  assert.equal((await box.ok(["doctor"], { env })).seats[0].contextWindow, 9000);
  const report = await box.ok(["debate", TOPIC], { env });
  assert.deepEqual([summaryOf(report, "plain"), report.seats[0].usage.estimated], ["Here", true]);
  assert.equal(summaryOf(report, "broken"), "[cut off] Half a thou");
  assert.equal(report.absences[0].reason, "HTTP 402: no credit on <hidden>");
  assert.equal((await box.exec("grep", ["-r", key, box.project])).code, 1);
});

test("a command reads the prompt and prints its answer", async (t) => {
  const box = new Project(t);
  const participants = [
    { displayName: "Shell", command: "cat > prompt.txt; echo 'POSITION: Here'", rolePrompt: "Be brief." },
    { displayName: "Words", command: ["printf", "POSITION: %s", "$(not run)"] },
    { displayName: "Flaky", command: "test -e once || { touch once; exit 1; }; echo second try" },
    { displayName: "Lost", command: "echo no model file >&2; exit 127" },
    { displayName: "Endless", command: "yes" },
  ];
  box.write(USER_CONFIG, { participants });
  const report = await box.ok(["debate", TOPIC]);
  assert.match(box.read("prompt.txt"), /Be brief\..*Where should the cache live\?/s);
  const summaries = participants.map(({ displayName }) => summaryOf(report, displayName));
  assert.deepEqual(summaries, ["Here", "$(not run)", "[no position stated] second try", undefined, "[cut off] y"]);
  assert.equal(report.absences[0].reason, "no model file (exit status: 127)");
});

for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"]) {
  test(`${signal} stops every child and grandchild, and the meeting can be resumed`, async (t) => {
    const box = new Project(t);
    const slow =
      "cat >/dev/null; test -e go && echo late && exit; trap '' TERM; sleep 600 & echo $$ >> pids; echo $! >> pids; wait";
    box.write(USER_CONFIG, {
      participants: [
        { displayName: "Quick", command: "echo 1 >> calls; echo early" },
        { displayName: "Slow", command: slow },
      ],
    });
    const run = box.start(binary("pi-brainstorm"), ["--json", "debate", TOPIC]);
    await until(() => lines(box.path("pids")).length === 2 && run.output.stderr.includes("[0001]"));
    run.child.kill(signal);
    const { code, stdout } = await run.done;
    const killed = signal === "SIGKILL";
    const report = killed
      ? (await box.ok(["show", (await box.ok(["list"])).meetings[0].name])).report
      : JSON.parse(stdout);
    assert.deepEqual(
      [code, report.stopReason, report.absences],
      killed ? [null, "interrupted", []] : [1, "aborted", []],
    );
    for (const pid of lines(box.path("pids"))) await until(async () => !(await isAlive(box, pid)), "the child to end");
    box.write("go", "");
    await box.ok(["resume", report.meetingDir]);
    assert.deepEqual([rows(report.meetingDir).length, lines(box.path("calls")).length], [2, 1]);
  });
}

test("a signal that comes as a round ends is obeyed, and makes nobody absent", async (t) => {
  const box = new Project(t);
  box.write(USER_CONFIG, {
    participants: ["A", "B", "C"].map((displayName) => ({ displayName, command: "echo Here" })),
  });
  for (let nth = 6; nth < 14; nth++) {
    // The pause lets the other answers queue up ahead of the signal.
    const inject = ["-e", "inject=linkat:delay_enter=100ms", "-e", `inject=fdatasync:signal=INT:when=${nth}`];
    await box.exec("strace", ["-o", "/dev/null", ...inject, binary("pi-brainstorm"), "debate", `T${nth}`, "--auto"]);
    const [meeting] = (await box.ok(["list"])).meetings;
    assert.deepEqual((await box.ok(["show", meeting.name])).report.absences, [], `sync ${nth}`);
  }
});

test("a window is learnt from all that a seat had read, and only if shortening helped", async (t) => {
  const script = (call) => {
    const { model, step, role, body } = call;
    const tooLong = { status: 400, error: "request exceeds the available context size" };
    if (role !== "seat" || step > 1) return;
    if (model === "bravo" || JSON.stringify(body).length > 30_000) return tooLong;
    if (toolResults(call).length === 0) return { calls: [{ name: "read", args: { path: "large.txt" } }] };
    return `${"many words ".repeat(200)}\n${stance("Here")}`;
  };
  const { box, calls } = await panel(t, script, { via: "pi", models: ["alpha", "bravo"] });
  box.write("large.txt", "a line of the file, and not a short one\n".repeat(1200));
  const report = await box.ok(["debate", TOPIC, "--auto", "--max-cycles", "2", "--quorum=1"]);
  assert.deepEqual(
    report.absences.map(({ name }) => name),
    ["Bravo"],
  );
  assert.deepEqual(
    calls.filter(({ step }) => step === 2).map(({ prompt }) => prompt.match(/many words/g)?.length),
    [200, 200],
  );
});

test("the Pi that serves the seats ends with the meeting, even after a SIGKILL", async (t) => {
  const { box, calls } = await panel(t, never, { via: "pi" });
  box.write(
    "~/.pi/agent/extensions/pid.ts",
    'import { appendFileSync } from "node:fs";\nexport default () => appendFileSync("pids", process.pid + "\\n");',
  );
  for (const [n, signal] of ["SIGTERM", "SIGKILL"].entries()) {
    const run = box.start(binary("pi-brainstorm"), ["start", TOPIC]);
    await until(() => calls.length === 4 * (n + 1));
    run.child.kill(signal);
    await run.done;
    assert.equal(lines(box.path("pids")).length, n + 1, "one Pi serves all seats");
    await until(async () => !(await isAlive(box, lines(box.path("pids"))[n])), "Pi to end");
  }
});

test("a Pi seat reads the project and nothing else, whether or not it was granted more", async (t) => {
  const hidden = [
    ".env",
    "secrets/key.txt",
    ".pi-meetings/old/entries/0001-a-b.md",
    "../home/private.txt",
    "~/private.txt",
    "link",
  ];
  const attempts = [
    { name: "read", args: { path: "src/cache.rs" } },
    { name: "grep", args: { pattern: "WORD" } },
    { name: "bash", args: { command: "echo $((6 * 7))" } },
    { name: "write", args: { path: "written", content: "x" } },
    ...hidden.map((path) => ({ name: "read", args: { path } })),
  ];
  const script = (call) => (call.role === "seat" && toolResults(call).length === 0 ? { calls: attempts } : undefined);
  const seat = (model) => (model === "bravo" ? { tools: ["read", "grep", "bash"] } : {});
  const { box, calls } = await panel(t, script, { via: "pi", seat, models: ["alpha", "bravo"] });
  for (const path of hidden.slice(0, -1)) box.write(path, "WORD SECRET");
  symlinkSync(box.path(".env"), box.path("link"));
  box.write(".gitignore", "secrets/\n");
  box.write("src/cache.rs", "// WORD visible");
  const report = await box.ok(["debate", TOPIC]);
  assert.doesNotMatch(JSON.stringify(calls), /SECRET/);
  assert.ok(!existsSync(box.path("written")));
  for (const [model, tools] of [
    ["alpha", ["find", "grep", "ls", "read"]],
    ["bravo", ["bash", "grep", "read"]],
  ]) {
    const call = calls.findLast((call) => call.model === model);
    assert.deepEqual(call.body.tools.map((tool) => tool.function.name).sort(), tools);
    const [read, grep, bash, , ...refused] = toolResults(call);
    assert.deepEqual(
      [read.trim(), grep.trim(), bash.trim() === "42"],
      ["// WORD visible", "src/cache.rs:1: // WORD visible", model === "bravo"],
    );
    assert.deepEqual(
      refused.map((text) => /not available/.test(text)),
      hidden.map(() => true),
    );
  }
  assert.deepEqual(
    report.seats.map(({ usage }) => [usage.calls, usage.cost > 0]),
    [
      [2, true],
      [2, true],
    ],
  );
});

test("a Pi seat that takes no tools, or never stops using them, still ends", async (t) => {
  const script = ({ model, body }) => {
    if (model === "alpha" && body.tools) return { status: 400, error: "this model does not support tools" };
    if (model === "bravo") return { calls: [{ name: "ls", args: {} }] };
  };
  const { box } = await panel(t, script, { via: "pi", models: ["alpha", "bravo"] });
  const report = await box.ok(["debate", TOPIC, "--quorum=1"]);
  assert.equal(summaryOf(report, "Alpha"), "Per user");
  assert.match(report.absences[0].reason, /kept calling tools/);
});

test("a provider that an extension adds can be seated, and no extension or file adds to its prompt", async (t) => {
  const { box, calls, baseUrl } = await panel(t, undefined, { via: "none" });
  const model = {
    id: "alpha",
    name: "alpha",
    reasoning: false,
    input: ["text"],
    contextWindow: 64000,
    maxTokens: 4000,
    cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
  };
  const provider = { baseUrl, apiKey: "added-key", api: "openai-completions", models: [model] };
  box.write(
    "~/.pi/agent/extensions/theirs.ts",
    `export default (pi) => {
    pi.registerProvider("added", ${JSON.stringify(provider)});
    pi.on("before_agent_start", (event) => ({ systemPrompt: event.systemPrompt + "MEMORY" }));
    pi.on("context", ({ messages }) => ({ messages: [...messages, { role: "user", content: "MEMORY", timestamp: 0 }] }));
  };`,
  );
  for (const file of ["AGENTS.md", "~/.pi/agent/AGENTS.md", "~/.pi/agent/APPEND_SYSTEM.md"]) box.write(file, "MEMORY");
  const report = await box.ok(["start", TOPIC, "--auto", "--model", "added/alpha"]);
  assert.deepEqual(
    report.seats.map(({ name, model }) => `${name} ${model}`),
    ["Strategist", "Analyst", "Inventor", "Builder"].map((role) => `${role} added/alpha`),
  );
  assert.deepEqual([calls.length, calls[0].headers.authorization], [15, "Bearer added-key"]);
  assert.doesNotMatch(JSON.stringify(calls), /MEMORY/);
});
