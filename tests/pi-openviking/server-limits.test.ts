/** Servers that are of the wrong release, have a long queue, or meet their provider's rate limit. */
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";
import { fetchWithin, until } from "../harness/deadline.ts";
import { Gate } from "../harness/gate.ts";
import { scriptedModel, serve } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { binary } from "../harness/sandbox.ts";
import { installServer } from "./install.ts";
import { footer, recorded } from "./live.ts";
import { recall, rememberer, serverChat, unique } from "./memory.ts";
import { HOME, Owner, SLOW } from "./owner.ts";
import { modelCalls, serverModels } from "./server-models.ts";
import { modelConf, startServer, VERSIONS } from "./servers.ts";
import { TOOL, User } from "./viking.ts";

const asRelease =
  (version) =>
  ({ path }) =>
    path === "/health" ? { rewrite: (body) => JSON.stringify({ ...JSON.parse(body), version }) } : undefined;

test("a release that cannot record is named with its fix by each command, and is sent nothing", async (t) => {
  const user = await rememberer(t);
  const { path } = user.session().turns();
  for (const version of ["0.4.11", "0.4.16", "0.5.1.1"]) {
    user.gate.intercept = asRelease(version);
    for (const args of [["status"], ["sync", path], ["memory", "sync"], ["recall", "a fact"], ["verify", path]]) {
      const { code, stdout, stderr } = await user.run(TOOL, args);
      assert.ok(code > 0, args[0]);
      assert.ok(
        (stdout + stderr).includes(`OpenViking ${version} cannot record sessions; upgrade it to 0.5.2`),
        args[0],
      );
    }
    await user.viking(["remember", "The kiln is rented"]);
    const { connected, problem } = await user.viking(["status"], 1);
    assert.deepEqual([connected, problem.kind], [false, "unsupportedVersion"]);
  }
  assert.ok(user.gate.requests.every((request) => request.path === "/health"));
});

test("Pi names such a release in its footer and a warning, and catches up after the upgrade", async (t) => {
  const user = await rememberer(t);
  await scriptedModel(user, () => "ok");
  user.gate.intercept = () => ({ status: 503 });
  const pi = new RpcPi(user, extension(TOOL));
  await footer(pi, "OV ✗");
  user.gate.intercept = asRelease("0.5.1");
  await footer(pi, "OV ✗ OpenViking 0.5.1 cannot record sessions; upgrade it to 0.5.2");
  pi.prompt("hello");
  await pi.settled();
  user.gate.intercept = undefined;
  await recorded(user, user.piSessions()[0]);
  const warnings = pi.events.filter((event) => event.method === "notify" && /0\.5\.1/.test(event.message));
  assert.equal(warnings.length, 1);
  assert.match(warnings[0].message, /server upgrade/);
  await pi.close();
});

for (const version of VERSIONS) {
  test(`${version}: a purge waits for the queue only if it may hold its work, and never without an end`, async (t) => {
    const user = await rememberer(t, version);
    const [word, busy] = [unique(), Promise.withResolvers()];
    t.after(() => busy.resolve("A summary."));
    const page = await serve(user, (_body, _request, response) =>
      response.writeHead(200, { "content-type": "text/markdown" }).end(`# Guide\n\nThe ${word} valve opens left.\n`),
    );
    const prompts = await serverChat(user, word, () => busy.promise);
    await user.viking(["add-resource", `${page}/guide.md`]);
    await until(() => prompts.length, "the queue to hold work that does not end");
    const waitsOf = async (...target) => {
      user.gate.take();
      await user.viking(["purge", ...target, "--yes"]);
      return user.gate.take().filter(({ path }) => /system\/wait|observer\/queue/.test(path));
    };
    assert.deepEqual(await waitsOf(user.session().turns().id), []);

    const session = user.session();
    await user.viking(["remember", "The kiln is rented", "--session", session.id]);
    const waits = await waitsOf(session.id);
    busy.resolve("A summary.");
    if (version === "0.4.15")
      assert.deepEqual(
        waits.map(({ body }) => body),
        [{ timeout: 5 }],
      );
    else assert.ok(waits.length > 0 && waits.every(({ path }) => path.endsWith("/observer/queue")));
  });
}

test("reindex waits for a rate limit to end, and sends again only what was refused", async (t) => {
  const user = new User(t);
  user.server = await startServer(user, "0.5.2");
  user.gate = await Gate.open(user, user.server.url);
  Object.assign(user.env, { OPENVIKING_URL: user.gate.url, OPENVIKING_API_KEY: user.server.key });
  user.configure({ recallTimeoutMs: 30_000, sessionScopedMemory: false });
  const limit = (...texts) =>
    fetchWithin(`${user.server.models}/limit`, { method: "POST", body: JSON.stringify({ texts }) });
  const [taken, refused, extracted] = ["Builds take an hour", "The kiln is rented", "The office moved to Lisbon"];
  for (const fact of [taken, refused]) await user.viking(["remember", fact]);
  const write = {
    uri: "viking://user/default/memories/events/move.md",
    content: extracted,
    mode: "create",
    wait: true,
  };
  await user.store("", "default").request("POST", "content/write", {}, write);

  // The first text is the query with which `reindex` looks for a working model.
  await limit('"memory"', refused, extracted);
  const { output, done } = user.start(binary(TOOL), ["reindex"], { timeout: 480_000 });
  const pauses = (count) => until(() => output.stderr.split("rate limit").length > count, `pause ${count}`, 240_000);
  await pauses(1);
  await limit(refused);
  await pauses(2);
  await limit();
  const { code, stdout, stderr } = await done;
  assert.deepEqual([code, stdout], [0, "Indexed 3 files of memories and resources.\n"], stderr);
  assert.equal((await modelCalls(user.server.models, taken)).length, 2);
  for (const fact of [refused, extracted]) assert.ok((await recall(user, fact)).includes(fact));
});

test("a limited reindexing goes on where it stopped, and in the background it backs off", async (t) => {
  const owner = await Owner.create(t);
  // The installed server is shared with other tests, and so is its compiled Python.
  delete owner.env.PYTHONPYCACHEPREFIX;
  const models = await serverModels(owner);
  const limit = (texts, message?) =>
    fetchWithin(`${models}/limit`, { method: "POST", body: JSON.stringify({ texts, message }) });
  mkdirSync(owner.path(HOME), { recursive: true });
  symlinkSync(dirname(dirname(installServer("0.5.2"))), owner.path(`${HOME}/venv`));
  const conf = { server: { host: "127.0.0.1", port: owner.port }, ...modelConf(models) };
  owner.write(`${HOME}/ov.conf`, { ...conf, embedding: { ...conf.embedding, max_retries: 0 } });
  owner.configure({ recallTimeoutMs: 30_000 });
  await owner.viking(["setup", "--yes"], 0, SLOW);
  const [taken, refused] = ["Builds take an hour", "The kiln is rented"];
  for (const fact of [taken, refused]) await owner.viking(["remember", fact]);
  const calls = async (fact) => (await modelCalls(models, fact)).length;
  await until(async () => (await calls(taken)) && (await calls(refused)), "both copies to be embedded");
  const before = await calls(taken);

  await limit([refused]);
  owner.write(`${HOME}/reindex-due`, "");
  const session = owner.session().turns();
  const args = ["--json-progress", "attend", `--session-id=${session.id}`, `--file=${session.path}`];
  const { child, done } = owner.start(binary(TOOL), args, { input: null, ...SLOW });
  child.stdin.write(`${JSON.stringify({ type: "sync", trigger: "turn_end", leaf: session.leaf })}\n`);
  const state = () =>
    owner.has("memory-state") ? readdirSync(owner.path(`${HOME}/memory-state`), { recursive: true }) : [];
  await until(() => state().some((name) => name.endsWith("indexing-setback.json")), "the recorder to back off");
  child.stdin.end();
  await done;

  await limit([refused], "该 API 已达今日调用次数限额");
  const { json, stderr } = await owner.json(TOOL, ["reindex"], SLOW);
  assert.deepEqual([json.error.kind, owner.has("reindex-due")], ["rateLimited", true]);
  assert.match(json.error.message, /daily quota/);
  assert.doesNotMatch(stderr, /trying again/);

  await limit([]);
  const tried = await calls(refused);
  assert.deepEqual(await owner.viking(["reindex"], 0, SLOW), { files: 2, failed: 0 });
  assert.deepEqual(
    [await calls(taken), await calls(refused), owner.has("reindex-due")],
    [before + 1, tried + 1, false],
  );
  await owner.viking(["reindex"], 0, SLOW);
  assert.equal(await calls(taken), before + 2);
});
