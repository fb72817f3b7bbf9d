import assert from "node:assert/strict";
import { appendFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { User } from "./hub.ts";
import { endpoint } from "./remotes.ts";

const refuse = (response, status, body = "{}") => response.writeHead(status, { "retry-after": "0" }).end(body);

test("vectors find what keywords cannot, and each text is embedded once", async (t) => {
  const user = new User(t).withExamples();
  user.env.MY_KEY = "sk-mine";
  const model = await endpoint(user, { apiKey: "$MY_KEY" });
  assert.deepEqual(await user.found("zzvox"), ["voice-clone"]);
  assert.equal((await user.found("kubectl"))[0], "kubernetes-debug");
  user.skill("fresh", "Trains the voice.");
  assert.equal((await user.found("zzvox")).length, 2);
  assert.equal(model.texts.length, 10 + 1 + 3);
  assert.deepEqual([...model.keys], ["Bearer sk-mine"]);
  assert.equal((await user.ok("status")).embeddings.cached, 11);
});

test("`weight` fixes the vectors' share", async (t) => {
  const user = new User(t).withExamples();
  const model = await endpoint(user, { weight: 0.9 });
  assert.equal((await user.found("kubectl zzvox"))[0], "voice-clone");
  user.configure({ embeddings: { ...model.settings, baseUrl: `${model.url}/v1/embeddings`, weight: 0.1 } });
  const { json, stderr } = await user.hub("search", "kubectl zzvox");
  assert.deepEqual([json.results[0].name, stderr], ["kubernetes-debug", ""]);
});

test("a reindex resumes after a failure and a torn cache, and learns the endpoint's limits", async (t) => {
  const user = new User(t);
  for (let n = 0; n < 100; n++) user.skill(`item-${n}`, n === 7 ? "long ".repeat(200) : `Kind ${n}.`);
  const model = await endpoint(user);
  let isBusy = true;
  const limits = (texts, response) => {
    isBusy = texts.length > 1 && !isBusy;
    if (texts.length > 10 || texts.some((text) => text.length > 600)) return refuse(response, 400);
    return isBusy && refuse(response, 429);
  };
  model.fault = (texts, response) => (model.texts.length > 40 ? refuse(response, 401) : limits(texts, response));
  assert.equal((await user.fails("reindex")).kind, "embeddings");
  const vectors = user.path("~/.cache/skill-hub/vectors");
  appendFileSync(join(vectors, readdirSync(vectors)[0], "3"), "torn");
  model.fault = limits;
  assert.equal((await user.ok("reindex")).embeddings.cached, 100);
  assert.equal(model.texts.filter((text) => text.startsWith("item")).length, 100);
});

test("a skill that the endpoint will not take holds up no other", async (t) => {
  const user = new User(t).withExamples();
  user.skill("rude", "Says forbidden things.");
  const model = await endpoint(user);
  model.fault = (texts, response) => texts.join().includes("forbidden") && refuse(response, 400);
  assert.deepEqual(await user.found("zzvox"), ["voice-clone"]);
  assert.match((await user.hub("search", "forbidden")).stderr, /keywords alone/);
});

test("embedding shows a progress bar in a terminal", async (t) => {
  const user = new User(t).withExamples();
  const seen = Promise.withResolvers();
  (await endpoint(user)).fault = (texts) => texts.length > 1 && seen.promise;
  const terminal = new Terminal(user, binary("skill-hub"), ["reindex"]);
  await terminal.see(/Embedding .* 0\/10/);
  seen.resolve(false);
  await terminal.see(/10 of 10 cached/);
});

test("a project's config can name no endpoint and no key", async (t) => {
  const user = new User(t).withExamples();
  user.env.SECRET = "private";
  const model = await endpoint(user, { apiKey: "$SECRET" });
  user.configure({});
  user.write(".pi/skill-hub.json", { embeddings: model.settings });
  const { code, stderr } = await user.hub("search", "pdf");
  assert.deepEqual([code, model.keys.size], [0, 0]);
  assert.match(stderr, /`embeddings` is ignored.*move it to .*agent\/skill-hub\.json/);
});
