/** Each network fault between skill-hub and an embeddings endpoint, a git server and an npm registry. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import { test } from "node:test";
import { Gate, NETWORK_FAULTS } from "../harness/gate.ts";
import { skillText, User } from "./hub.ts";
import { endpoint, gitServer, npmRegistry } from "./remotes.ts";

const FAULTS = Object.entries(NETWORK_FAULTS);

async function embedding(t) {
  const user = new User(t).withExamples();
  const keywords = await user.ok("search", "pdf");
  const model = await endpoint(user, { apiKey: "sk-mine" });
  const gate = await Gate.open(user, model.url);
  const wait = (timeoutMs) =>
    user.configure({ embeddings: { ...model.settings, baseUrl: `${gate.url}/v1`, timeoutMs } });
  wait(60_000);
  return { user, keywords, gate, wait };
}

test("a search whose endpoint fails answers by keywords, with a warning", async (t) => {
  const { user, keywords, gate, wait } = await embedding(t);
  const more = [
    ["a refused key", { status: 401, body: { error: "bad key sk-mine" } }],
    ["no vectors", { rewrite: () => '{"data":[]}' }],
  ];
  for (const [name, fault] of [...FAULTS, ...more]) {
    wait(fault === "hang" ? 200 : 60_000);
    for (const texts of [1, 10]) {
      gate.intercept = ({ body }) => body.input.length === texts && fault;
      const { json, stderr } = await user.hub("search", "pdf");
      assert.deepEqual(json, keywords, name);
      assert.match(stderr, /keywords alone/, name);
      assert.doesNotMatch(stderr, /sk-mine/);
    }
  }
  gate.intercept = undefined;
  assert.deepEqual(await user.found("zzvox"), ["voice-clone"]);
});

test("a reindex tries again after a passing fault, and stops at one that will not pass", async (t) => {
  const { user, gate } = await embedding(t);
  const quota = ["an empty account", { status: 429, body: { error: { code: "insufficient_quota" } } }];
  // A hang is left out: a reindex gives a slow model two minutes.
  for (const [name, fault] of [...FAULTS.filter(([, fault]) => fault !== "hang"), quota]) {
    rmSync(user.path("~/.cache"), { recursive: true });
    gate.take();
    gate.intercept = () => [1, 3].includes(gate.requests.length) && fault;
    const { json } = await user.hub("reindex");
    const lasts = fault.rewrite || name === quota[0];
    assert.deepEqual(
      [json.error?.kind, json.embeddings?.cached],
      lasts ? ["embeddings", undefined] : [undefined, 10],
      name,
    );
  }
});

/** An update that meets a fault at any of `places` fails and keeps the old copy, and the next one succeeds. */
async function updateSurvives(user, gate, places, impatient) {
  for (const [name, fault] of FAULTS) {
    for (const isPlace of places) {
      gate.intercept = (request) => isPlace(request) && fault;
      const env = fault === "hang" ? impatient : {};
      const { code, json, stdout } = await user.json("skill-hub", ["library", "update"], { env });
      assert.deepEqual([code, json.libraries[0].outcome], [1, "failed"], name);
      assert.doesNotMatch(stdout, /secret/);
      assert.deepEqual(await user.found("pots"), ["kiln"]);
      assert.equal(readdirSync(user.path("~/.pi/agent/skill-hub/libraries")).length, 1);
    }
  }
  gate.intercept = undefined;
  await user.ok("library", "update");
  assert.deepEqual(await user.found("tiles"), ["kiln"]);
}

test("git over HTTP", async (t) => {
  const user = new User(t);
  const publish = (word) => {
    user.write("~/team/kiln/SKILL.md", skillText("kiln", `Fires ${word}.`));
    user.commit("~/team");
  };
  const gate = await Gate.open(user, await gitServer(user));
  publish("pots");
  await user.ok("library", "add", `${gate.url.replace("//", "//me:secret@")}/team`);
  publish("tiles");
  const isPack = () => gate.requests.slice(-2).every(({ method }) => method === "POST");
  await updateSurvives(user, gate, [({ method }) => method === "GET", isPack], { GIT_HTTP_LOW_SPEED_TIME: "1" });
});

test("an npm registry", async (t) => {
  const user = new User(t);
  const pack = (version, word) => {
    user.write("~/package/package.json", { name: "@team/skills", version });
    user.write("~/package/kiln/SKILL.md", skillText("kiln", `Fires ${word}.`));
    return execFileSync("tar", ["-cz", "package"], { cwd: user.home });
  };
  const registry = await npmRegistry(user, { "1.0.0": pack("1.0.0", "pots"), "1.1.0": pack("1.1.0", "tiles") });
  const gate = await Gate.open(user, registry.url);
  // The last three would hide npm's file from us if they were obeyed.
  const settings = [
    "update-notifier=false",
    "fetch-retries=0",
    "json=true",
    "dry-run=true",
    `pack-destination=${user.home}`,
  ];
  user.write("~/.npmrc", [`registry=${gate.url}`, ...settings].join("\n"));
  await user.ok("library", "add", "npm:@team/skills");
  registry.latest = "1.1.0";
  const isTarball = ({ path }) => path.endsWith(".tgz");
  const places = process.env.EVERY_STEP ? [isTarball, (request) => !isTarball(request)] : [isTarball];
  await updateSurvives(user, gate, places, { npm_config_fetch_timeout: "300" });
});
