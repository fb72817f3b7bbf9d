/** `reindex` at providers that stray from OpenAI's API, each played in its own shapes. */
import assert from "node:assert/strict";
import { test } from "node:test";
import {
  EMPTY_BALANCE,
  GEMINI_BAD_KEY,
  GEMINI_PER_DAY,
  geminiPerMinute,
  MINIMAX_IN_200,
  OPENAI_TOO_LARGE,
  sendError,
  throughOpenRouter,
} from "../harness/provider-errors.ts";
import { User } from "./hub.ts";
import { endpoint } from "./remotes.ts";

// That the pauses add up to more than a minute is a unit test of the schedule.
test("a reindex waits out a rate limit that names no wait", async (t) => {
  const user = new User(t).withExamples();
  let refused = 0;
  (await endpoint(user)).fault = (texts, response) =>
    texts.length > 1 && ++refused <= 2 && sendError(response, { status: 429, body: { message: "Too many requests" } });
  assert.deepEqual([(await user.ok("reindex")).embeddings.cached, refused], [10, 3]);
});

test("a key is hidden in an error, and a short one not inside other words", async (t) => {
  for (const [apiKey, message, shown] of [
    ["k", "bad key k: check your plan", "bad key <key>: check your plan"],
    ["sk-12345678", "bad Bearer%20sk-12345678", "bad Bearer%20<key>"],
  ]) {
    const user = new User(t).withExamples();
    (await endpoint(user, { apiKey })).fault = (_texts, response) =>
      sendError(response, { status: 401, body: { message } });
    const error = await user.fails("reindex");
    assert.ok(error.message.endsWith(shown), error.message);
  }
});

test("a batch that no minute's allowance covers is made smaller", async (t) => {
  const user = new User(t).withExamples();
  const sizes = [];
  (await endpoint(user)).fault = (texts, response) =>
    sizes.push(texts.length) && texts.length > 5 && sendError(response, OPENAI_TOO_LARGE);
  assert.equal((await user.ok("reindex")).embeddings.cached, 10);
  assert.deepEqual(sizes, [1, 10, 5, 5]);
});

test("a reindex stops at the first error that neither a short wait nor a smaller batch mends", async (t) => {
  const user = new User(t).withExamples();
  const model = await endpoint(user);
  for (const [error, cause] of [
    [GEMINI_BAD_KEY, /400: Please pass a valid API key/],
    [GEMINI_PER_DAY, /daily quota is used up/],
    [geminiPerMinute("3600s"), /asks for a wait of 3600 s/],
    [MINIMAX_IN_200, /insufficient balance/],
    [throughOpenRouter(EMPTY_BALANCE.GLM), /Provider returned error: 余额不足/],
    ...Object.values(EMPTY_BALANCE).map((error) => [error, /insufficient balance|余额不足/]),
  ]) {
    let refused = 0;
    model.fault = (texts, response) => texts.length > 1 && ++refused && sendError(response, error);
    assert.match((await user.fails("reindex")).message, cause);
    assert.equal(refused, 1, String(cause));
  }
});
