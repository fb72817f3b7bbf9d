/** Seats at providers that stray from OpenAI's API, each played in its own shapes. */
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { serve, textOf } from "../harness/model.ts";
import {
  EMPTY_BALANCE,
  GEMINI_BAD_KEY,
  GEMINI_PER_DAY,
  GEMMA_SYSTEM,
  geminiPerMinute,
  MINIMAX_IN_200,
  OPENAI_TOO_LARGE,
  sendError,
  throughOpenRouter,
} from "../harness/provider-errors.ts";
import { Project, rows, stance, TOPIC, USER_CONFIG } from "./panel.ts";

const answer = (position, more = {}) => ({
  events: [
    { ...more, usage: undefined, choices: [{ index: 0, delta: { content: stance(position) } }] },
    { ...more, choices: [{ index: 0, delta: {}, finish_reason: "stop" }] },
  ],
});
const lengthOf = (body) => body.messages.map(textOf).join().length;

/**
 * A project with a seat for each of `models`, whose values answer a chat request with `{status, body}` or `{events}`.
 * `get` answers other routes, by path. `asked` holds each model's chat requests.
 */
async function seated(t, models, { via = "endpoint", get = {}, seat = {}, provider = "mock" } = {}) {
  const box = new Project(t);
  const names = Object.keys(models);
  const asked = Object.fromEntries(names.map((name) => [name, []]));
  const origin = await serve(box, (body, request, response) => {
    asked[body?.model]?.push(body);
    const reply = body ? models[body.model](body, request) : (get[request.url]?.() ?? { status: 404, body: {} });
    if (!reply.events) return sendError(response, reply);
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`${reply.events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")}data: [DONE]\n\n`);
  });
  const baseUrl = `${origin}/v1`;
  const cost = { input: 0, output: 1e6, cacheRead: 0, cacheWrite: 0 };
  // An agent would repeat a refused request for 14 seconds before it gave up.
  box.write("~/.pi/agent/settings.json", { retry: { enabled: false } });
  box.write("~/.pi/agent/models.json", {
    providers: {
      [provider]: { baseUrl, api: "openai-completions", apiKey: "x", models: names.map((id) => ({ id, cost })) },
    },
  });
  const route = (model) =>
    via === "endpoint"
      ? { model, baseUrl }
      : { model: `${provider}/${model}`, ...(via === "agent" && { tools: ["bash"] }) };
  const configure = (more) =>
    box.write(USER_CONFIG, { participants: names.map((name) => ({ displayName: name, ...route(name), ...more })) });
  configure(seat);
  box.write("long.md", "many words ".repeat(4000));
  /** Holds one cycle. Gives the report, and under `said` each seat's position or why it is absent. */
  const debate = async (...flags) => {
    const { json, stderr } = await box.cli(["debate", TOPIC, ...flags]);
    assert.ok(json.seats, JSON.stringify(json));
    const outcome = (name) =>
      json.absences.find((absence) => absence.name === name)?.reason ??
      rows(json.meetingDir).find((row) => row.speaker === name).summary;
    return { ...json, stderr, said: Object.fromEntries(names.map((name) => [name, outcome(name)])) };
  };
  return { box, asked, debate, configure };
}

const always = (replies) => Object.fromEntries(Object.entries(replies).map(([name, reply]) => [name, () => reply]));

for (const via of ["endpoint", "pi"]) {
  test(`through ${via}, an empty balance or a daily quota is not asked again`, async (t) => {
    const errors = {
      ...EMPTY_BALANCE,
      Daily: GEMINI_PER_DAY,
      Gateway: throughOpenRouter(EMPTY_BALANCE.GLM),
      ...(via === "endpoint" && {
        Whole: MINIMAX_IN_200,
        Streamed: { events: [MINIMAX_IN_200.body] },
        Midway: { events: [EMPTY_BALANCE.GLM.body] },
      }),
    };
    const { asked, debate } = await seated(t, always(errors), { via });
    for (const [name, reason] of Object.entries((await debate()).said)) {
      assert.match(reason, /insufficient balance|余额不足|daily quota/, name);
      assert.equal(asked[name].length, 1, name);
    }
  });

  test(`through ${via}, a rate limit's wait is read from its body`, async (t) => {
    let calls = 0;
    const models = {
      Soon: () => (++calls === 1 ? geminiPerMinute("0.1s") : answer("Here")),
      Late: () => geminiPerMinute("3600s"),
    };
    const { asked, debate } = await seated(t, models, { via });
    const { said } = await debate();
    assert.equal(said.Soon, "Here");
    assert.match(said.Late, /asks for a wait of 3600 s/);
    assert.equal(asked.Late.length, 1);
  });

  test(`through ${via}, the last attempt at a rate limit that names no wait is kept for the next minute`, async (t) => {
    const models = always({ Busy: { status: 429, body: { error: { message: "Too many requests" } } } });
    const { asked, debate } = await seated(t, models, { via, seat: { timeoutSeconds: 59 } });
    assert.match((await debate()).said.Busy, /Too many requests/);
    assert.equal(asked.Busy.length, 2);
  });

  test(`through ${via}, a request that no minute's allowance covers is shortened`, async (t) => {
    const within = (error) => (body) => (lengthOf(body) > 12_000 ? error : answer("Here"));
    const overflow = {
      status: 400,
      body: { error: { message: "This model's maximum context length is 4096 tokens" } },
    };
    const models = { OpenAI: within(OPENAI_TOO_LARGE), Gateway: within(throughOpenRouter(overflow)) };
    const { asked, debate } = await seated(t, models, { via });
    assert.deepEqual((await debate("-a", "long.md")).said, { OpenAI: "Here", Gateway: "Here" });
    const [first, second] = asked.OpenAI.map(lengthOf);
    assert.ok(second < first);
  });

  test(`through ${via}, a model that takes no system message gets its text in the prompt`, async (t) => {
    const refusing = (error) => (body) => (body.messages[0].role === "user" ? answer("Here") : error);
    const models = { Gemma: refusing(GEMMA_SYSTEM), Gateway: refusing(throughOpenRouter(GEMMA_SYSTEM)) };
    const { asked, debate } = await seated(t, models, { via });
    const report = await debate("--auto", "--max-cycles", "2");
    assert.deepEqual(report.said, { Gemma: "Here", Gateway: "Here" });
    const [refused, ...later] = asked.Gemma;
    assert.equal(textOf(later[0].messages[0]), refused.messages.map(textOf).join("\n\n"));
    assert.ok(
      later.length > 1 && later.every(({ messages }) => messages[0].role === "user"),
      "it is refused only once",
    );
  });
}

for (const via of ["endpoint", "pi", "agent"]) {
  test(`through ${via}, an error is its status and the provider's sentence`, async (t) => {
    const region = { status: 403, body: { error: { message: "not offered in your region" } } };
    const raw = { error: { message: "Provider returned error", code: 403, metadata: { raw: region.body } } };
    const errors = {
      Plain: region,
      Gateway: throughOpenRouter(region),
      Nested: { status: 403, body: raw },
      Daily: GEMINI_PER_DAY,
    };
    const { debate } = await seated(t, always(errors), { via });
    assert.deepEqual((await debate()).said, {
      Plain: "HTTP 403: not offered in your region",
      Gateway: "HTTP 403: Provider returned error: not offered in your region",
      Nested: "HTTP 403: Provider returned error: not offered in your region",
      Daily: `HTTP 429: the daily quota is used up: ${GEMINI_PER_DAY.body[0].error.message}`,
    });
  });

  test(`through ${via}, thinking that is only in the total is counted`, async (t) => {
    const usage = { prompt_tokens: 20, completion_tokens: 100, total_tokens: 620 };
    const { debate } = await seated(t, always({ Gemini: answer("Here", { usage }) }), { via });
    const { input, output, cost } = (await debate()).seats[0].usage;
    assert.deepEqual([input, output, cost], [20, 600, via === "endpoint" ? null : 600]);
  });

  for (const flags of [[], ["-a", "long.md"]]) {
    test(`through ${via}, the output limit falls where it counts towards a minute's tokens (${flags.length ? "long" : "short"} prompt)`, async (t) => {
      const limitOf = (body) => body.max_completion_tokens ?? body.max_tokens;
      const OpenAI = (body) => (lengthOf(body) / 4 + limitOf(body) > 8000 ? OPENAI_TOO_LARGE : answer("Here"));
      const seat = via === "endpoint" ? { maxOutputTokens: 16_384 } : {};
      const { asked, debate } = await seated(t, { OpenAI }, { via, seat });
      assert.equal((await debate(...flags)).said.OpenAI, "Here");
      const limits = asked.OpenAI.map(limitOf);
      assert.ok(limits.slice(1).every((limit, n) => limit < limits[n]) && limits.at(-1) > 1000, `${limits}`);
      if (!flags.length)
        assert.equal(lengthOf(asked.OpenAI.at(-1)), lengthOf(asked.OpenAI[0]), "the prompt stays whole");
    });
  }
}

test("Gemini's list names a model under `models/`, and refuses a bad key with 400", async (t) => {
  let list = { status: 200, body: { data: [{ id: "models/flash" }, { id: "models/pro" }] } };
  const { box, asked } = await seated(t, always({ flash: answer("Here") }), { get: { "/v1/models": () => list } });
  const { code, stderr } = await box.cli(["doctor"]);
  assert.deepEqual([code, stderr], [0, ""]);
  list = { status: 400, body: GEMINI_BAD_KEY.body[0] };
  assert.match((await box.cli(["doctor"])).json.seats[0].problem, /400: Please pass a valid API key/);
  assert.match((await box.error(["start", TOPIC])).message, /valid API key/);
  assert.deepEqual(asked.flash, []);
});

for (const checksKeyFirst of [true, false]) {
  test(`a list that refuses a good key blocks nothing, and a bad key is told before a round (${checksKeyFirst ? "key" : "request"} checked first)`, async (t) => {
    const refusal = (status, type, message) => ({ status, body: { type: "error", error: { type, message } } });
    const claude = (body, request) => {
      const badKey = request.headers.authorization !== "Bearer good" && refusal(401, "authentication_error", "Bad key");
      const empty =
        !body.messages.length && refusal(400, "invalid_request_error", "messages: at least one is required");
      return (checksKeyFirst ? badKey || empty : empty || badKey) || answer("Here");
    };
    const get = { "/v1/models": () => refusal(401, "authentication_error", "Invalid bearer token") };
    const { box, asked, debate, configure } = await seated(t, { claude }, { get, seat: { apiKey: "bad" } });
    assert.equal((await box.cli(["doctor"])).json.ok, !checksKeyFirst);
    assert.match((await box.error(["start", TOPIC])).message, /401: Bad key/);
    assert.deepEqual(readdirSync(box.project), ["long.md"]);
    configure({ apiKey: "good" });
    asked.claude.length = 0;
    assert.equal((await box.ok(["doctor"])).ok, true);
    assert.deepEqual(asked.claude, [{ model: "claude", messages: [] }], "doctor spends nothing");
    assert.equal((await debate()).said.claude, "Here");
  });
}

/** Bills what it keeps of a long prompt: all of its window or, in newer versions, about half. */
const ollama = (window, kept) => (body) => {
  const tokens = Math.ceil(lengthOf(body) / 4);
  const usage = { prompt_tokens: tokens < window ? tokens : kept, completion_tokens: 5 };
  return answer(tokens < window ? "Whole" : "Made up", { system_fingerprint: "fp_ollama", usage });
};
const loaded = (windows) => ({
  status: 200,
  body: {
    models: Object.entries(windows).map(([name, window]) => ({ name: `${name}:latest`, context_length: window })),
  },
});

test("no answer is kept from a prompt that Ollama cut, whatever its window and the config", async (t) => {
  const models = { older: ollama(6000, 6000), newer: ollama(6000, 3003), barely: ollama(11_000, 11_000) };
  const get = { "/api/ps": () => loaded({ older: 6000, newer: 6000, barely: 11_000 }) };
  const { asked, debate } = await seated(t, models, { get, seat: { contextWindow: 128_000 } });
  assert.deepEqual((await debate("-a", "long.md")).said, { older: "Whole", newer: "Whole", barely: "Whole" });
  assert.equal(asked.newer.filter((body) => lengthOf(body) > 24_000).length, 1, "one cut teaches the window");
});

test("the window of a model that Ollama has loaded is known before the first call", async (t) => {
  const get = {
    "/v1/models": () => ({ status: 200, body: { data: [{ id: "qwen:latest", owned_by: "library" }] } }),
    "/api/ps": () => loaded({ qwen: 6000 }),
  };
  const { box } = await seated(t, { qwen: ollama(6000, 3003) }, { get });
  assert.equal((await box.ok(["doctor"])).seats[0].contextWindow, 6000);
});

test("a seat whose every prompt Ollama cuts is absent, and told how to widen the window", async (t) => {
  const { debate } = await seated(t, { tiny: ollama(64, 64) }, { get: { "/api/ps": () => loaded({ tiny: 64 }) } });
  const { said, meetingDir } = await debate("-a", "long.md");
  assert.match(said.tiny, /cut the prompt.*OLLAMA_CONTEXT_LENGTH/);
  assert.deepEqual(rows(meetingDir), []);
});

test("a cut by Ollama is noticed through Pi too", async (t) => {
  const { debate } = await seated(t, { qwen: ollama(4096, 2051) }, { via: "pi", provider: "ollama" });
  assert.equal((await debate("-a", "long.md")).said.qwen, "Whole");
});
