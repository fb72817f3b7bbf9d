/** Endpoint seats behind a faulty network, and the ways in which real servers end a reply. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { Gate, NETWORK_FAULTS } from "../harness/gate.ts";
import { serve } from "../harness/model.ts";
import { Project, panel, rows, stance, TOPIC, USER_CONFIG } from "./panel.ts";

/** What became of each seat in the first cycle: its entry's summary, or why it is absent. */
const outcomes = ({ seats, absences, meetingDir }) =>
  seats.map(
    ({ name }) =>
      absences.find((absence) => absence.name === name)?.reason ??
      rows(meetingDir).find((row) => row.speaker === name).summary,
  );

/** A hang lasts for all of a seat's time, so it has a test of its own. */
const FAULTS = Object.keys(NETWORK_FAULTS).filter((fault) => fault !== "a hang");

async function behindGate(t) {
  const { box, baseUrl } = await panel(t, () => `${"Some words. ".repeat(100)}\n${stance("Whole")}`, { via: "none" });
  const gate = await Gate.open(box, new URL(baseUrl).origin);
  const seat = (model) => ({ displayName: model, model, baseUrl: `${gate.url}/v1` });
  box.write(USER_CONFIG, { participants: FAULTS.map(seat) });
  const asked = (model) => gate.requests.filter(({ body }) => body?.model === model).length;
  return { box, gate, asked };
}

test("a seat outlives each network fault that passes", async (t) => {
  const { box, gate, asked } = await behindGate(t);
  gate.intercept = ({ body }) => (body && asked(body.model) === 1 ? NETWORK_FAULTS[body.model] : undefined);
  assert.deepEqual(
    outcomes(await box.ok(["debate", TOPIC, "--quorum=1"])),
    FAULTS.map(() => "Whole"),
  );
});

test("a fault that stays makes the seat absent, with its cause, after three tries", async (t) => {
  const { box, gate, asked } = await behindGate(t);
  gate.intercept = ({ body }) => NETWORK_FAULTS[body?.model];
  const { code, json } = await box.cli(["debate", TOPIC]);
  const expected = [
    /^cannot reach/,
    /429: slow down/,
    /500: something broke/,
    /broke off/,
    /not a chat reply.*Sign in/,
    /not a chat reply.*unexpected/,
    /^cannot reach/,
  ];
  for (const [n, outcome] of outcomes(json).entries()) assert.match(outcome, expected[n]);
  assert.deepEqual([code, FAULTS.map(asked)], [1, Array(7).fill(3)]);
  gate.intercept = undefined;
  assert.equal(outcomes(await box.ok(["resume", json.meetingDir]))[0], "Whole");
});

const event = (chunk) => `data: ${JSON.stringify(chunk)}\n\n`;
const piece = (content, finish_reason = null) => event({ choices: [{ delta: { content }, finish_reason }] });
const DONE = "data: [DONE]\n\n";
const WHOLE = piece("POSITION: Whole", "stop") + DONE;

test("a silent model has all of its seat's time, and is not paid for twice", async (t) => {
  const box = new Project(t);
  const asked = [];
  const baseUrl = await serve(box, (body, _, response) => {
    if (!body) return response.end();
    asked.push(body.model);
    if (body.model === "headers") response.flushHeaders();
  });
  const participants = ["nothing", "headers"].map((model) => ({ displayName: model, model, baseUrl }));
  box.write(USER_CONFIG, { participants, timeoutSeconds: 3 });
  const { json } = await box.cli(["debate", TOPIC]);
  assert.deepEqual(outcomes(json), Array(2).fill("the time limit of 3 s ran out"));
  assert.deepEqual(asked, [...new Set(asked)]);
});

test("no way of ending a reply passes half an answer off as whole", async (t) => {
  const half = "Half\nPOSITION: Do";
  // The first reply, and what must come of it when any further one is whole.
  const cases = {
    "no choices": [event({ choices: [] }) + DONE, "Whole"],
    "no content": ['{"choices": [{"message": {"content": null}, "finish_reason": "stop"}]}', "Whole"],
    "a damaged piece": [`${piece("POSITION: Do")}data: {"choi\n\n${piece(" ship", "stop")}${DONE}`, "Whole"],
    "no end": [piece(half), "Whole"],
    "an error": [piece(half) + event({ error: { message: "overloaded", code: 503 } }), "Whole"],
    DeepSeek: [piece(half, "insufficient_system_resource") + DONE, "Whole"],
    vLLM: [piece(half, "abort") + DONE, "Whole"],
    length: [piece(half, "length") + DONE, "[cut off] Half"],
    Mistral: [piece(half, "model_length") + DONE, "[cut off] Half"],
    GLM: [piece(half, "sensitive") + DONE, "[cut off] Half"],
    filtered: [piece("", "content_filter") + DONE, "no answer before it was cut off: the provider's content filter"],
    "all thought": [
      event({ choices: [{ delta: { reasoning_content: "hm" }, finish_reason: "length" }] }),
      "no answer before it was cut off: the model's output limit",
    ],
    refusal: [
      event({ choices: [{ delta: { content: "", refusal: "Not this." }, finish_reason: "stop" }] }),
      "it refused: Not this.",
    ],
    dressed: [
      `\ufeff${piece("POSITION: ")}: ping\n\nevent: message\n${piece("First", "eos")}`.replaceAll("\n", "\r\n"),
      "First",
    ],
  };
  const box = new Project(t);
  const asked = new Set();
  const baseUrl = await serve(box, (body, _, response) => {
    response.end(!body || asked.has(body.model) ? WHOLE : cases[body.model][0]);
    asked.add(body?.model);
  });
  box.write(USER_CONFIG, { participants: Object.keys(cases).map((model) => ({ displayName: model, model, baseUrl })) });
  assert.deepEqual(
    outcomes(await box.ok(["debate", TOPIC])),
    Object.values(cases).map(([, outcome]) => outcome),
  );
});

test("a request is changed to what its server takes: the limit's name, and a prompt that it would cut", async (t) => {
  const box = new Project(t);
  const baseUrl = await serve(box, (body, _, response) => {
    if (body?.max_tokens)
      return response.writeHead(400).end('{"error": {"message": "Use max_completion_tokens instead."}}');
    const tokens = Math.round(JSON.stringify(body ?? "").length / 4);
    if (body?.model === "Gemini" && tokens > 4096)
      return response
        .writeHead(400)
        .end('[{"error": {"message": "The input token count exceeds the maximum allowed"}}]');
    if (body?.model !== "Ollama" || tokens <= 4096) return response.end(WHOLE);
    const bill = { system_fingerprint: "fp_ollama", choices: [], usage: { prompt_tokens: 2050, completion_tokens: 5 } };
    response.end(piece("POSITION: Made up", "stop") + event(bill) + DONE);
  });
  const seats = [{ model: "OpenAI", maxOutputTokens: 100 }, { model: "Gemini" }, { model: "Ollama" }];
  box.write(USER_CONFIG, { participants: seats.map((seat) => ({ displayName: seat.model, baseUrl, ...seat })) });
  box.write("long.md", "many words ".repeat(4000));
  assert.deepEqual(outcomes(await box.ok(["debate", TOPIC, "-a", "long.md"])), ["Whole", "Whole", "Whole"]);
});
