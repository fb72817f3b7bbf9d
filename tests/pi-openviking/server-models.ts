/** The scripted embedding and chat models that a server under test is given. */
import { createHash } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { fetchWithin } from "../harness/deadline.ts";
import { realVector } from "../harness/embedding-model.ts";
import { serve } from "../harness/model.ts";

/** That of the real model, which a test may have answer in place of the scripted one. */
export const DIMENSION = 384;

/** Hashed words: texts are near each other as far as they share words. */
function embed(text) {
  const vector = new Array(DIMENSION).fill(0);
  for (const word of text.toLowerCase().match(/\p{Script=Han}|[a-z0-9]+/gu) ?? [text]) {
    const hash = createHash("md5").update(word).digest();
    vector[hash[0] % DIMENSION] += hash[1] % 2 ? 1 : -1;
  }
  const length = Math.hypot(...vector) || 1;
  return vector.map((value) => value / length);
}

function answer(path, body, vectorOf = embed) {
  const usage = { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };
  if (path.endsWith("/embeddings")) {
    const data = [body.input].flat().map((text, index) => ({ object: "embedding", index, embedding: vectorOf(text) }));
    return { object: "list", model: body.model, data, usage };
  }
  const choice = { index: 0, finish_reason: "stop", message: { role: "assistant", content: "A summary." } };
  return { id: "scripted", object: "chat.completion", created: 0, model: body.model, choices: [choice], usage };
}

/**
 * Serves both models until `box` closes, and gives their origin. Tests that share a server use more routes:
 * - `POST /calls {marker}` lists the calls that hold some text.
 * - `POST /delay {marker, ms}` makes the embedding of that text slow.
 * - `POST /real {marker}` has the real embedding model answer the calls that hold that text.
 * - `POST /forward {marker, origin}` has chat calls that hold it answered by the test's own model.
 *
 * On a server of a test's own:
 * - `POST /expire {expired}` has the embedding model reject its key.
 * - `POST /limit {texts, message?}` has it answer 429 to calls that hold one of those texts.
 */
export async function serverModels(box) {
  const calls = [];
  const forwards = [];
  const delays = [];
  const real = [];
  const key = { expired: false };
  const limit = { texts: [] };
  return serve(box, async (body, request, response) => {
    const send = (document, status = 200) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(document));
    if (request.method !== "POST") return send({}, 404);
    if (request.url === "/calls") return send(calls.filter((call) => call.text.includes(body.marker)));
    if (request.url === "/forward") return send(forwards.unshift(body));
    if (request.url === "/delay") return send(delays.push(body));
    if (request.url === "/real") return send(real.push(body));
    if (request.url === "/expire") return send(Object.assign(key, body));
    if (request.url === "/limit") return send(Object.assign(limit, { message: undefined }, body));
    const text = JSON.stringify(body);
    const kind = request.url.endsWith("/embeddings") ? "embedding" : "chat";
    calls.push({ kind, text });
    const slow = kind === "embedding" && delays.find(({ marker }) => text.includes(marker));
    if (slow) await delay(slow.ms);
    if (kind === "embedding" && key.expired) return send({ error: { message: "the key has expired" } }, 401);
    if (kind === "embedding" && limit.texts.some((limited) => text.includes(limited))) {
      const message = limit.message ?? "Rate limit reached for requests per min";
      return send({ error: { message, code: "rate_limit_exceeded" } }, 429);
    }
    if (kind === "embedding" && real.some(({ marker }) => text.includes(marker))) {
      return send(answer(request.url, body, realVector));
    }
    const forward = kind === "chat" && forwards.find(({ marker }) => text.includes(marker));
    if (!forward) return send(answer(request.url, body));
    try {
      const reply = await fetchWithin(forward.origin + request.url, { method: "POST", body: text }, 300_000);
      send(await reply.json(), reply.status);
    } catch {
      send({ error: { message: "the test's model is gone" } }, 400);
    }
  });
}

/** The calls to the models at `origin` whose body holds `marker`, as `{kind, text}`. */
export async function modelCalls(origin, marker = "") {
  return (await fetchWithin(`${origin}/calls`, { method: "POST", body: JSON.stringify({ marker }) })).json();
}
