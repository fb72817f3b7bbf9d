/** Installing and removing the embedding model, from a hub on loopback that has the real files. */
import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { detachedDone } from "../harness/detached.ts";
import {
  ENGLISH,
  homeWith,
  hubFolder,
  hubPath,
  installModel,
  localHub,
  MODEL_FILE,
  MULTILINGUAL,
} from "../harness/embedding-model.ts";
import { eachFault } from "../harness/faults.ts";
import { serve } from "../harness/model.ts";
import { binary } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { User } from "./hub.ts";

const FILE = `~/${MODEL_FILE}`;
const isWhole = (user) => readFileSync(user.path(FILE)).equals(readFileSync(join(homeWith(), MODEL_FILE)));

test("one download serves both tools, is never made unasked or twice, and is undone by `model remove`", async (t) => {
  const user = new User(t).withExamples();
  const requests = await localHub(user);
  const refusal = await user.fails("model", "install");
  assert.equal(refusal.kind, "needsConfirmation");
  assert.match(refusal.message, /all-MiniLM-L6-v2 \(91 MB\) from http:\/\/127/);
  await user.ok("setup", "--yes", "slides");
  await user.ok("reindex");
  assert.match((await user.text("status")).stdout, /Search by meaning: off; `skill-hub model install`/);
  assert.equal(requests.length, 0);

  const { json, stderr } = await user.hub("model", "install", "--yes", "--json-progress");
  assert.deepEqual(json, { name: ENGLISH.name, path: user.path(FILE), changed: true });
  assert.match(stderr, /"label":"Downloading model.safetensors \(MB\)","done":45,"total":91/);
  assert.ok(isWhole(user));
  const made = requests.length;
  assert.equal((await user.json("pi-openviking", ["model", "install"])).json.changed, false);
  assert.equal(requests.length, made);
  await detachedDone(user);
  assert.deepEqual((await user.ok("status")).embeddings, { model: ENGLISH.name, url: null, cached: 10, needed: 10 });

  assert.deepEqual((await user.json("pi-openviking", ["model", "remove"])).json, { removed: true });
  assert.ok(!user.has(FILE) && !user.has("~/.cache/pi-toolkit-vectors"));
  assert.deepEqual(await user.ok("model", "remove"), { removed: false });
  assert.equal((await user.found("pdf"))[0], "pdf-tools");
});

test("a download goes on where it broke off, and waits out a busy hub", async (t) => {
  const user = new User(t);
  const weights = readFileSync(join(hubFolder(), "model.safetensors"));
  const faults = [
    (response) => response.writeHead(429, { "retry-after": "0" }).end(),
    (response) =>
      response
        .writeHead(200, { "content-length": weights.length })
        .write(weights.subarray(0, 5e6), () => response.destroy()),
  ];
  const requests = await localHub(user, ({ url }, response) => {
    const fault = url.startsWith("/cdn") && url.endsWith("safetensors") && faults.shift();
    if (fault) fault(response);
    return Boolean(fault);
  });
  await user.ok("model", "install", "--yes");
  assert.match(requests.at(-1).headers.range, /^bytes=[1-9]\d+-$/);
  assert.ok(isWhole(user));
});

test("a wrong, missing or endless file is refused, and the earlier model stays", async (t) => {
  const user = new User(t);
  installModel(user);
  const endless = (response) => response.write(Buffer.alloc(1e6), (error) => error || endless(response));
  for (const [answer, kind, message] of [
    [(response) => response.end("<html>Sign in</html>"), "checksum", /tokenizer.json .* checksum differs/],
    [endless, "checksum", /checksum differs/],
    [(response) => response.writeHead(404).end(), "network", /HTTP 404/],
    [(response) => response.writeHead(503, { "retry-after": "9999" }).end(), "network", /HTTP 503/],
  ]) {
    const requests = await localHub(user, (_request, response) => answer(response) || true);
    user.env.HF_ENDPOINT = user.env.HF_ENDPOINT.replace("//", "//ada:hunter2@");
    const error = await user.fails("model", "install", "--multilingual", "--yes");
    assert.deepEqual([error.kind, requests.length], [kind, 1]);
    assert.match(error.message, message);
    assert.doesNotMatch(error.message, /hunter2/);
  }
  assert.match((await user.fails("model", "install", "--from", ".")).message, /model.safetensors.*No such file/);
  user.write("model.safetensors", "half");
  assert.match((await user.fails("model", "install", "--from", ".")).message, /4 bytes, so it is cut short/);
  assert.ok(isWhole(user));
});

test("a mirror's path is kept, and a proxy is used", async (t) => {
  const user = new User(t);
  const asked = [];
  user.env.HTTP_PROXY = await serve(user, (_body, request, response) => {
    asked.push(request.url);
    response.writeHead(403).end();
  });
  user.env.HF_ENDPOINT = "http://mirror.invalid/hf/";
  await user.fails("model", "install", "--multilingual", "--yes");
  assert.deepEqual(asked, [`http://mirror.invalid/hf${hubPath(MULTILINGUAL, "tokenizer.json")}`]);
});

test("a damaged model costs a search one warning, and is mended by installing it again", async (t) => {
  const user = new User(t).withExamples();
  const flip = () => user.write(FILE, readFileSync(user.path(FILE)).fill(7, 20e6, 20e6 + 4));
  for (const damage of [flip, () => truncateSync(user.path(FILE), 15e6), () => user.write(FILE, "")]) {
    installModel(user);
    damage();
    const { json, stderr } = await user.hub("search", "pdf");
    assert.equal(json.results[0].name, "pdf-tools");
    assert.match(
      stderr,
      /^warning: searched by keywords alone: the embedding model is damaged.*\nhint: .*model install.*\n$/,
    );
    assert.equal((await user.ok("status")).model.problem.kind, "modelDamaged");
    assert.equal((await user.fails("reindex")).kind, "modelDamaged");
  }
  assert.equal((await user.ok("model", "install", "--from", hubFolder())).changed, true);
  assert.ok(isWhole(user));
});

test("`setup` offers the model in a terminal, and Enter declines", async (t) => {
  const user = new User(t).withExamples();
  const requests = await localHub(user);
  for (const [key, isInstalled] of [
    ["Enter", false],
    ["y", true],
  ]) {
    const terminal = new Terminal(user, binary("skill-hub"), ["setup", "zzzz"]);
    await terminal.see(/Download all-MiniLM-L6-v2 \(91 MB\)/);
    terminal.press(key);
    await terminal.see(/\[exit 0\]/);
    assert.deepEqual([user.has(FILE), requests.length > 0], [isInstalled, isInstalled]);
  }
});

test("an install that meets a fault leaves no model or a whole one, and no litter after the next", async (t) => {
  const user = new User(t);
  const args = ["model", "install", "--from", hubFolder()];
  const prepare = () => {
    rmSync(user.path("~/.pi/agent/embedding-model"), { recursive: true, force: true });
    return { args };
  };
  const check = async () => {
    assert.ok(!user.has(FILE) || isWhole(user));
    await user.ok(...args);
    assert.deepEqual(readdirSync(user.path("~/.pi/agent/embedding-model")).sort(), ["lock", "model.bin"]);
  };
  await eachFault(user, "skill-hub", prepare, check, { limit: 3 });
});
