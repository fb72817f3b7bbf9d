import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { describe, test } from "node:test";
import { fetchWithin } from "../harness/deadline.ts";
import { scriptedModel, textOf } from "../harness/model.ts";
import { binary, until } from "../harness/sandbox.ts";
import {
  adding,
  isForCheckpoint,
  learningModel,
  localMemories,
  offline,
  overview,
  PIXEL,
  plantedKey,
  projectMemories,
  rememberer,
  SMALL_ARCHIVES,
  serverChat,
  unique,
} from "./memory.ts";
import { modelCalls } from "./server-models.ts";
import { VERSIONS } from "./servers.ts";
import { TOOL } from "./viking.ts";

/** A user whose session gets `archives` archives once `finish` has added the rest of it. */
async function longSession(t, version) {
  const user = await rememberer(t, version);
  user.configure(Object.assign(user.settings, SMALL_ARCHIVES));
  const session = user.session();
  const finish = (archives) => {
    for (let count = 0; count <= archives; count++) session.turns(1, 3800);
    session.turns(1, 400);
  };
  return { user, session, finish, store: user.store(session.id, `${user.name}--pi-${session.id}`) };
}

async function ownEvents(store) {
  const events = [];
  for (const uri of await store.list(store.events)) events.push(JSON.parse(await store.download(uri)));
  return events.filter((event) => event.source.system === "pi-openviking");
}
const kinds = async (store) => (await ownEvents(store)).map((event) => event.payload.type).sort();

for (const version of VERSIONS) {
  describe(`OpenViking ${version}`, { concurrency: true }, () => {
    test("each archive gets a checkpoint for one chat call, which survives a kill and makes no memory", async (t) => {
      const { user, session, finish, store } = await longSession(t, version);
      const [key, excluded, envValue, removed] = [plantedKey(), unique(), unique(), unique()];
      session.say("user", `Use the key ${key} for the upload`);
      session.say("bashExecution", undefined, { command: "vault", output: excluded, excludeFromContext: true });
      session.say("bashExecution", undefined, { command: "cat .env", output: `REGION=${envValue}` });
      session.add({ type: "context_edit", targetId: session.say("user", removed), replacement: null });
      finish(2);
      const answered = Promise.withResolvers();
      const prompts = await serverChat(user, `Session ${session.id}`, async () => {
        await answered.promise;
        return overview("Depths on the harbour chart are in metres");
      });

      await user.sync(session.path);
      const before = await user.viking(["checkpoint", session.path], 1);
      assert.deepEqual([before.state, before.pending, prompts.length], ["lagging", 2, 0]);
      assert.ok(before.backlogTokens > 1000);
      const killed = user.start(binary(TOOL), ["checkpoint", "run", session.path]);
      await until(() => prompts.length === 1, "the first chat call");
      killed.child.kill("SIGKILL");
      answered.resolve();
      const run = () => user.viking(["checkpoint", "run", session.path]);
      const [after] = await Promise.all([run(), run()]);
      assert.deepEqual([after.state, after.consumed, prompts.length], ["caught_up", 2, 2]);
      assert.match(prompts[1], /EARLIER PART.*harbour chart/);
      assert.deepEqual(await kinds(store), ["checkpoint", "checkpoint", "checkpoint-request", "checkpoint-request"]);
      assert.deepEqual((await (await store.request("GET", "sessions")).json()).result, []);

      assert.match(prompts[0], /Use the key <masked> for the upload/);
      for (const secret of [key, excluded, envValue, removed]) {
        assert.deepEqual(await modelCalls(user.server.models, secret), []);
        assert.ok((await user.events(session.path)).some((event) => event.includes(secret)));
      }
      assert.deepEqual([await localMemories(user), await projectMemories(user)], [[], []]);

      for (const name of ["memory-state", "checkpoints"])
        rmSync(user.path(`~/.pi/openviking/${name}`), { recursive: true });
      const shown = await user.viking(["checkpoint", "show", session.path]);
      const uri = `${store.archives}/${shown.sourceArchiveId.slice(4, 6)}/.${shown.sourceArchiveId}.json`;
      assert.equal(shown.sourceArchiveHash, JSON.parse(await store.download(uri)).contentHash);
      assert.deepEqual([shown.checkpointId, shown.completed.length], [after.lastId, 1]);
      user.gate.down();
      assert.equal((await user.viking(["checkpoint", session.path])).consumed, 2);
    });

    test("a rejected key uses up no attempt, three failures stop an archive, and retry moves it", async (t) => {
      const { user, session, finish, store } = await longSession(t, version);
      finish(1);
      let script = () => ({ status: 401, error: "Incorrect API key provided" });
      const prompts = await serverChat(user, `Session ${session.id}`, (prompt) => script(prompt));
      const run = (code, action = "run") => user.viking(["checkpoint", action, session.path], code);
      const rejected = await run(1);
      assert.deepEqual(
        [rejected.state, rejected.attempt, rejected.setback.kind],
        ["processing", 1, "modelUnavailable"],
      );
      assert.match(rejected.cause, /key/);
      const again = (await run(1)).setback;
      const pause = ({ at, retryAt }) => Math.round((Date.parse(retryAt) - Date.parse(at)) / 1000);
      assert.equal(pause(rejected.setback), 10);
      assert.equal(again.kind, "modelUnavailable");
      assert.deepEqual(await kinds(store), ["checkpoint-request"]);

      script = (prompt) => (prompt.includes("LOG") ? { status: 400, error: "the input is not allowed" } : "A summary.");
      // 0.4 answers so while its task rewrites a session's files, and 0.5 leaves out a task whose state is changing.
      const torn = { status: 400, body: { error: { message: "Expecting value: line 1 column 1 (char 0)" } } };
      const passing = [torn, { status: 200, body: { result: [] } }];
      user.gate.intercept = ({ path }) => (path.endsWith("/tasks") ? passing.shift() : undefined);
      for (const attempt of [2, 3, 3]) assert.equal((await run(1)).attempt, attempt);
      // 0.4 does not say why, so each attempt also tries a half and a quarter of the log.
      assert.equal(prompts.filter((prompt) => prompt.includes("LOG")).length, version === "0.4.15" ? 11 : 5);
      const calls = prompts.length;
      assert.equal((await run(1)).state, "failed");
      assert.equal(prompts.length, calls);
      const { stdout } = await user.run(TOOL, ["status", session.path]);
      assert.match(
        stdout,
        /Checkpoints +failed: 0 made, backlog 1 archive \(\d+ tokens\)\n +cause: .*input.*\n +hint: .*retry/,
      );

      script = () => overview();
      assert.equal((await run(0, "retry")).state, "caught_up");
      const failures = (await ownEvents(store)).filter((event) => event.payload.error);
      assert.deepEqual(failures.map((event) => event.payload.attempt).sort(), [1, 2, 3]);
    });

    test("an image in a tool result reaches the model as a description, and input is bounded", async (t) => {
      const { user, session } = await longSession(t, version);
      user.configure({ archive: { chunkTokenBudget: 200_000, rawTailTokenBudget: 1000 } });
      // Bytes after a PNG's end are ignored, and make this one a test's own.
      const data = Buffer.concat([Buffer.from(PIXEL, "base64"), randomBytes(3000)]).toString("base64");
      session.say("user", "look at the screenshot");
      session.say("assistant", [{ type: "toolCall", id: "c", name: "read", arguments: { path: "a.png" } }]);
      session.say("toolResult", [{ type: "image", mimeType: "image/png", data }], { toolCallId: "c" });
      session.turns(1, 700_000).turns(1, 200_000);
      const description = `A red lighthouse on a cliff, signed ${unique()}.`;
      await serverChat(user, data.slice(0, 200), () => description);
      // The description comes from the index, which a busy server fills late.
      const slow = JSON.stringify({ marker: description, ms: 12_000 });
      await fetchWithin(`${user.server.models}/delay`, { method: "POST", body: slow });
      const prompts = await serverChat(user, `Session ${session.id}`, () => overview());
      await user.viking(["checkpoint", "run", session.path]);
      assert.ok(prompts[0].includes(`TOOL OUTPUT: [an image: ${description}]`), prompts[0].slice(0, 1500));
      assert.ok(!prompts[0].includes(data.slice(0, 40)) && prompts[0].length < 250_000);
      const store = user.store(session.id, `${user.name}--pi-${session.id}`);
      const left = await store.request("GET", "fs/ls", { uri: `${store.root}/checkpoint-inputs/v1` });
      assert.deepEqual((await left.json()).result, []);
    });
  });
}

test("a commit that 0.4 drops is sent again, and uses up no attempt", async (t) => {
  const { user, session, finish, store } = await longSession(t, "0.4.15");
  finish(1);
  await serverChat(user, `Session ${session.id}`, () => overview());
  // As after a drop, the first commit's task stays pending while the real queue empties.
  const commits = () => user.gate.requests.filter(({ path }) => path.endsWith("/commit"));
  const rewrite = (body) => `${body}`.replace(/"status":"(running|completed)"/, '"status":"pending"');
  user.gate.intercept = ({ path }) => (path.endsWith("/tasks") && commits().length === 1 ? { rewrite } : undefined);
  assert.equal((await user.viking(["checkpoint", "run", session.path])).state, "caught_up");
  assert.equal(commits()[1].path, commits()[0].path);
  assert.deepEqual(await kinds(store), ["checkpoint", "checkpoint-request"]);
});

test("a short session is learned from, and what it recalled, removed or had forgotten is not", async (t) => {
  const user = await rememberer(t);
  const recalled = "The job queue runs on Redis streams";
  const { uri } = await user.viking(["remember", "Invoices are numbered per calendar year"]);
  await user.viking(["forget", uri]);
  const session = user.session();
  session.say("user", "Let's have a look at the slow thumbnails, and tell me how the job queue works.");
  const block = `<openviking-context>\n- ${recalled} (viking://user/a.md)\n- The mail goes out through Postmark servers\n</openviking-context>`;
  session.add({ type: "custom_message", customType: "openviking-recall", content: block, display: false });
  session.say("assistant", [{ type: "text", text: "It is in the notes. Invoices are numbered per calendar year." }]);
  session.say("user", "From now on the mail goes out through Mailgun servers. Put thumbnails on the local disk.");
  session.add({ type: "context_edit", targetId: session.say("user", "Sign with Sigstore."), replacement: null });
  const kept = ["From now on the mail goes out through Mailgun servers.", "Put thumbnails on the local disk."];
  const prompts = await learningModel(user, () => adding(...kept, recalled, "Invoices are numbered per calendar year"));
  await user.viking(["checkpoint", "run", session.path]);
  await user.viking(["checkpoint", "run", session.path]);
  assert.equal(prompts.length, 1);
  assert.doesNotMatch(prompts[0], /Postmark|Redis|Sigstore/);
  assert.deepEqual([await localMemories(user), await projectMemories(user)], [kept, kept]);

  user.configure({ ...user.settings, syncTurns: false });
  user.gate.take();
  assert.equal((await user.viking(["checkpoint", "run", session.path], 2)).error.kind, "excluded");
  assert.deepEqual(
    user.gate.take().map(({ path }) => path),
    ["/health"],
  );
});

test("a server that is added later gets the checkpoints as if it had been there, and asks no model", async (t) => {
  const { user, session, finish, store } = await longSession(t);
  finish(2);
  const prompts = await serverChat(user, `Session ${session.id}`, () => overview("By the server"));
  await learningModel(user, () => adding());
  const env = { OPENVIKING_URL: (await offline(t)).env.OPENVIKING_URL };
  const { checkpoints } = await user.viking(["checkpoint", "run", session.path], 0, { env });

  await user.sync(session.path);
  assert.deepEqual(await kinds(store), ["checkpoint", "checkpoint", "checkpoint-request", "checkpoint-request"]);
  rmSync(user.path("~/.pi/openviking/checkpoints"), { recursive: true });
  assert.deepEqual((await user.viking(["checkpoint", session.path])).checkpoints, checkpoints);
  assert.deepEqual([prompts, (await user.run(TOOL, ["verify", session.path])).code], [[], 0]);
});

test("where the server's model does not answer, the session's own steps in once the user has agreed", async (t) => {
  const { user, session, finish } = await longSession(t);
  finish(1);
  session.say("assistant", [{ type: "text", text: "Done." }], { provider: "mock", model: "main" });
  await serverChat(user, `Session ${session.id}`, () => ({ status: 401, error: "Incorrect API key provided" }));
  const { requests } = await scriptedModel(user, (body) =>
    isForCheckpoint(textOf(body.messages[0])) ? "Own notes" : adding(),
  );
  await user.viking(["checkpoint", "run", session.path], 1);
  assert.equal(requests.length, 0);
  user.write("~/.pi/openviking/learning/consent.json", { sessionModel: true });
  assert.equal((await user.viking(["checkpoint", "run", session.path])).checkpoints[0].narrative, "Own notes");
});
