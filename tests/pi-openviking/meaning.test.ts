/** Finding memories and past sessions by meaning, with the real model and no server. */
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { test } from "node:test";
import { detachedDone } from "../harness/detached.ts";
import { installModel, MODEL_FILE, MULTILINGUAL } from "../harness/embedding-model.ts";
import { eachFault } from "../harness/faults.ts";
import { scriptedModel } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { recall } from "./memory.ts";
import { TOOL, User } from "./viking.ts";

const FACT = "At most 12 dogs are allowed per sailing, the number of kennels.";
const PROMPT = "a customer wants to bring fifteen huskies on one crossing, will that go through?";
const SAID = "Pictures are shrunk to 1600 pixels before they are uploaded.";
const ASKED = "blurry photos low resolution";
const VECTORS = "~/.cache/pi-toolkit-vectors/pi-openviking";

const found = async (user, ...args) => (await user.json(TOOL, ["search", ...args])).json.results.map((hit) => hit.text);
const files = (user, prefix) =>
  (existsSync(user.path(VECTORS)) ? readdirSync(user.path(VECTORS)) : []).filter((name) => name.startsWith(prefix));
const records = (user, prefix) =>
  files(user, prefix).reduce((sum, name) => sum + statSync(user.path(`${VECTORS}/${name}`)).size / 404, 0);

function withSession(t) {
  const user = new User(t);
  const session = user.session();
  session.say("user", "Why is the build slow?");
  session.say("assistant", "The linker runs twice.");
  session.say("user", "What happens to attachments?");
  session.say("assistant", SAID);
  session.say("toolResult", [{ type: "text", text: "sourdough bread baking oven" }]);
  return { user, session };
}

test("a memory is recalled and found in other words as soon as it is stored, and not for other prompts", async (t) => {
  const user = new User(t);
  const { id } = await user.viking(["remember", FACT]);
  await user.viking(["remember", "Releases are tagged on Fridays."]);
  assert.equal(await recall(user, PROMPT), null);
  installModel(user);
  assert.match(await recall(user, PROMPT), /12 dogs/);
  assert.doesNotMatch(await recall(user, PROMPT), /Fridays/);
  assert.match(await recall(user, "when can I ship a new version?"), /Fridays/);
  assert.deepEqual(await found(user, "limit for pets aboard a ship"), [FACT]);
  for (const prompt of [
    "write a haiku about rain",
    "explain what a monad is, in two lines and with one short example",
    "今天天气怎么样",
  ]) {
    assert.equal(await recall(user, prompt), null, prompt);
  }

  await user.viking(["memory", "retire", id]);
  assert.equal(await recall(user, PROMPT), null);
  await detachedDone(user);
  assert.equal(records(user, "memories"), 1);
});

test("a forgotten or deleted memory leaves no vector", async (t) => {
  const user = new User(t);
  installModel(user);
  const { uri } = await user.viking(["remember", FACT]);
  await user.viking(["reindex"]);
  assert.equal(records(user, "memories"), 1);
  await user.viking(["forget", uri]);
  await detachedDone(user);
  assert.equal(records(user, "memories"), 0);
  assert.equal(await recall(user, PROMPT), null);

  await user.viking(["remember", SAID]);
  await user.viking(["reindex"]);
  rmSync(user.path("~/.pi/openviking/memory/projects"), { recursive: true });
  await user.viking(["reindex"]);
  assert.deepEqual(files(user, "memories"), []);
});

test("many new memories get their vectors in the background, and real Pi is then given one", async (t) => {
  const user = new User(t);
  const others = Array.from({ length: 200 }, (_, n) => `- Service number ${n} writes its log to disk ${n}.\n`);
  await user.viking(["memory", "import", user.write("~/facts.md", `- ${FACT}\n${others.join("")}`)]);
  installModel(user);
  assert.equal(await recall(user, PROMPT), null);
  await detachedDone(user);
  const { requests } = await scriptedModel(user, () => "done");
  await runPi(user, [...extension(TOOL), "-p", PROMPT]);
  assert.match(JSON.stringify(requests[0].messages.slice(-2)), /may bear on the request[^<]*12 dogs/);
});

test("what was said is found in other words, and tool output is not", async (t) => {
  const { user, session } = withSession(t);
  installModel(user);
  const first = await user.json(TOOL, ["search", "--local", ASKED]);
  assert.deepEqual([first.json.results, /by keywords alone, while/.test(first.stderr)], [[], true]);
  await detachedDone(user);
  assert.deepEqual(await found(user, "--local", ASKED), [SAID]);
  assert.deepEqual(await found(user, "--local", "how to make a loaf"), []);

  session.say("user", "My loaf of rye bread came out flat.");
  assert.deepEqual((await user.viking(["reindex"])).embedded, { model: "all-MiniLM-L6-v2", memories: 0, sessions: 1 });
  assert.match((await found(user, "--local", "baking sourdough"))[0], /rye bread/);
  assert.equal(records(user, "session"), 6);
  assert.deepEqual(await found(user, "--local", "--until=2020-01-01", ASKED), []);
});

test("the vectors of a deleted, bypassed or purged session are deleted", async (t) => {
  const endings = [
    async (user, session) => [rmSync(session.path), await user.viking(["reindex"])],
    async (user) => [user.configure({ bypassPatterns: [user.project] }), await user.viking(["reindex"])],
    (user, session) => user.viking(["purge", session.id, "--yes"]),
  ];
  for (const end of endings) {
    const { user, session } = withSession(t);
    installModel(user);
    await user.viking(["reindex"]);
    assert.equal(files(user, "session").length, 1);
    await end(user, session);
    assert.deepEqual(files(user, "session"), []);
  }
});

test("a value from a .env file has no part in a vector", async (t) => {
  const vectors = [];
  for (const secret of ["purple-elephant-42", "silver-volcano-977"]) {
    const user = new User(t);
    installModel(user);
    user.write(".env", `DB_PASSWORD=${secret}\n`);
    user.session().say("user", `Log in to the database with ${secret} please`);
    await user.viking(["reindex"]);
    vectors.push(readFileSync(user.path(`${VECTORS}/${files(user, "session")[0]}`)).subarray(20, 404));
  }
  assert.ok(vectors[0].some(Boolean));
  assert.deepEqual(vectors[0], vectors[1]);
});

test("a search by meaning confirms no guess at a value from a .env file", async (t) => {
  const user = new User(t);
  installModel(user);
  await user.viking(["remember", "The login for staging is purple-walrus-tangerine"]);
  user.write(".env", "DB_PASSWORD=purple-walrus-tangerine\n");
  assert.deepEqual(await found(user, "purple-walrus-tangerine"), []);
});

test("Traditional and Simplified Chinese find each other, and the multilingual model finds across languages", async (t) => {
  const user = new User(t);
  const [fact, said] = ["測試環境的數據庫連接池上限是二十", "缓存过期以后页面会变慢"];
  await user.viking(["remember", fact]);
  await user.viking(["remember", FACT]);
  user.session().say("user", said);
  for (const install of [() => {}, installModel]) {
    install(user);
    assert.ok((await recall(user, "测试环境的数据库连接池")).includes(fact));
    assert.deepEqual(await found(user, "--local", "緩存過期"), [said]);
  }
  await detachedDone(user);
  installModel(user, MULTILINGUAL);
  assert.deepEqual(await found(user, "每趟船最多能带几条狗"), [FACT]);
});

test("a damaged model leaves recall to keywords, and `status` says so", async (t) => {
  const user = new User(t);
  await user.viking(["remember", FACT]);
  user.write(`~/${MODEL_FILE}`, "not a model");
  const { json, stderr } = await user.json(TOOL, ["recall", "how many dogs are allowed per sailing"]);
  assert.match(json.block, /12 dogs/);
  assert.match(stderr, /model is damaged/);
  assert.match((await user.viking(["status"], 1)).text, /By meaning +off, since the embedding model is damaged/);
});

test("`reindex` finishes after any fault", async (t) => {
  const { user } = withSession(t);
  installModel(user);
  await user.viking(["remember", FACT]);
  await user.viking(["reindex"]);
  const prepare = () => {
    rmSync(user.path(VECTORS), { recursive: true, force: true });
    return { args: ["reindex"] };
  };
  await eachFault(
    user,
    TOOL,
    prepare,
    async () => {
      await user.viking(["reindex"]);
      assert.deepEqual([records(user, "memories"), await found(user, ASKED)], [1, [SAID]]);
    },
    { limit: 6 },
  );
});
