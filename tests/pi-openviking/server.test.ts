import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { after, describe, test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { Gate } from "../harness/gate.ts";
import { scriptedModel } from "../harness/model.ts";
import { RpcPi } from "../harness/pi.ts";
import { listen } from "../harness/ports.ts";
import { binary, until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { uv } from "./install.ts";
import { footer, recorded } from "./live.ts";
import { HOME, Owner, SLOW } from "./owner.ts";
import { DIMENSION, modelCalls, serverModels } from "./server-models.ts";
import { isHealthy } from "./servers.ts";
import { Store, sha256, TOOL } from "./viking.ts";

/** Serves `bytes` as uv's release archive, behind a redirect, and gives the mirror's address. */
async function mirror(box, bytes) {
  const server = createServer((request, response) => {
    if (/^\/mirror\/uv-[\w-]+\.tar\.gz$/.test(request.url)) response.writeHead(302, { location: "/stored" }).end();
    else response.writeHead(request.url === "/stored" ? 200 : 404).end(bytes);
  });
  const port = await listen(server);
  box.defer(() => server.close());
  return `http://127.0.0.1:${port}/mirror/`;
}

test("a uv without the pinned checksum is refused, and a port in use is found before any download", async (t) => {
  const owner = await Owner.create(t);
  owner.env.PI_OPENVIKING_UV_MIRROR = await mirror(owner, Buffer.from("not the pinned archive"));
  assert.equal((await owner.viking(["setup", "--port", owner.port], 2)).error.kind, "checksum");
  assert.equal(owner.has("bin"), false);
  const taken = new URL(owner.env.PI_OPENVIKING_UV_MIRROR).port;
  assert.equal((await owner.viking(["setup", "--port", taken], 2)).error.kind, "portInUse");
  assert.equal((await owner.viking(["server", "start"], 2)).error.kind, "notSetUp");
  const flags = ["setup", "--port", owner.port, "--embedding", "openai"];
  assert.match((await owner.viking(flags, 2)).error.message, /OPENAI_API_KEY is not set/);
});

test("with no mirror, the pinned uv comes through the user's pip", async (t) => {
  const owner = await Owner.create(t);
  const pipSettings = Object.entries(process.env).filter(([name]) => name.startsWith("PIP_"));
  // uv itself is kept offline, so that setup stops once it has one.
  Object.assign(owner.env, Object.fromEntries(pipSettings), { UV_OFFLINE: "1", UV_CACHE_DIR: owner.path("empty") });
  await owner.viking(["setup", "--port", owner.port], 2, SLOW);
  assert.match((await owner.exec(owner.path(`${HOME}/bin/uv`), ["--version"])).stdout, /^uv 0\.12\.5/);
});

test("a saved pid that is no longer our server is not signalled", async (t) => {
  const owner = await Owner.create(t);
  const idle = owner.write("openviking-server", "setInterval(() => {}, 1000)");
  const { child } = owner.start(process.execPath, [idle, "--config", owner.write("ov.conf", "{}")]);
  owner.write(`${HOME}/server.pid`, String(child.pid));
  assert.equal((await owner.viking(["server", "status"], 1)).running, false);
  assert.equal((await owner.viking(["server", "stop"])).stopped, false);
  assert.deepEqual([child.exitCode, child.signalCode, owner.has("server.pid")], [null, null, false]);
});

describe("the life of a managed server", async () => {
  const owner = await Owner.create();
  after(() => owner.close());
  const session = owner.session().turns(2, 3900).turns(1, 900);
  const budgets = { archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } };
  owner.configure(budgets);

  test("setup goes from nothing to a healthy 0.5.2 and an extension, and records with no model", async () => {
    const archive = readFileSync(uv().archive);
    owner.env.PI_OPENVIKING_UV_MIRROR = await mirror(owner, archive);
    owner.env.PI_OPENVIKING_UV_SHA256 = sha256(archive);
    const ready = await owner.viking(["setup", "--port", owner.port], 0, SLOW);
    assert.deepEqual([ready.version, ready.endpoint, ready.originalInstalled], ["0.5.2", owner.url, false]);
    assert.ok(owner.has("bin/uv") && existsSync(`${ready.extension}/index.ts`));
    assert.equal(existsSync(owner.path("~/.pi/agent/settings.json")), false);
    assert.equal((await owner.sync(session.path)).sent, 12);
    await owner.assertStored(session.path, owner.store(session.id));
  });

  test("it listens on loopback, needs a generated key and grants no web origin", async () => {
    const { host, root_api_key, cors_origins } = owner.conf().server;
    assert.deepEqual([host, /^[0-9a-f]{64}$/.test(root_api_key), cors_origins], ["127.0.0.1", true, []]);
    assert.deepEqual(await owner.intrude(session.id), { status: 401, granted: false });
    const mode = (path) => statSync(owner.path(path)).mode & 0o777;
    assert.deepEqual([mode(HOME), mode(`${HOME}/ov.conf`)], [0o700, 0o600]);
  });

  test("setup again changes nothing, and says so if the original's package is there too", async () => {
    const [conf, pid] = [owner.conf(), owner.pid()];
    owner.write("~/.pi/agent/settings.json", { packages: [{ source: "npm:pi-openviking@0.3.9" }] });
    const { json, stderr } = await owner.json(TOOL, ["setup"]);
    owner.write("~/.pi/agent/settings.json", {});
    assert.match(stderr, /pi remove npm:pi-openviking@0\.3\.9/);
    assert.deepEqual([json.wasRunning, owner.conf(), owner.pid()], [true, conf, pid]);
    assert.equal((await owner.viking(["server", "start"])).pid, pid);
    assert.equal((await owner.viking(["server", "upgrade"])).backup, null);
  });

  test("doctor passes a server without models, and shows the server's own report", async () => {
    const { checks, serverReport } = await owner.viking(["server", "doctor"], 0, SLOW);
    assert.deepEqual([checks.length, /Config:\s+PASS/.test(serverReport)], [5, true]);
  });

  let models;
  let proxy;

  test("in a terminal setup asks about models; the proxy reaches only the server; recording calls no model", async () => {
    const early = { uri: "viking://user/default/memories/preferences/a.md", content: "I like tabs", mode: "create" };
    const server = { url: owner.url, key: owner.conf().server.root_api_key };
    await new Store(server, "default", "").request("POST", "content/write", {}, { ...early, wait: true });
    models = await serverModels(owner);
    proxy = await Gate.open(owner, models);
    const inherited = await Gate.open(owner, models);
    owner.configure({ ...budgets, managedServer: { proxy: { http: proxy.url, noProxy: "" } } });
    assert.equal((await owner.viking(["server", "status"], 1)).proxyChanged, true);

    const terminal = new Terminal(owner, "env", [`http_proxy=${inherited.url}`, "no_proxy=*", binary(TOOL), "setup"]);
    await terminal.see(/Embedding model, for recall.*\n.*> None: record only[\s\S]*For Chinese text only/);
    terminal.press("Down", "Enter");
    for (const [question, answer] of [
      [/Its url/, `${models}/v1`],
      [/Its model/, "e"],
      [/Its key/, "a-model-key"],
      [/Dimension/, String(DIMENSION)],
    ]) {
      await terminal.see(question);
      terminal.type(answer);
    }
    await terminal.see(/Chat model, for checkpoints[\s\S]*Your Ollama/);
    terminal.press("Enter");
    await until(() => /Download all-MiniLM|\[exit/.test(terminal.screen()), "setup", SLOW.timeout);
    terminal.press("n");
    await terminal.see(/`model install` does it later[\s\S]*\[exit/);
    assert.match(terminal.screen(), /Embedding model: openai\/e\. Chat model: none\.[\s\S]*\[exit 0\]/);
    assert.doesNotMatch(terminal.screen() + (await owner.run(TOOL, ["server", "status"])).stdout, /a-model-key/);
    assert.equal((await owner.viking(["search", early.content])).results[0].uri, early.uri);

    const store = owner.store(session.id);
    const memory = { uri: `viking://user/${store.user}/resources/note.md`, content: "a probe", mode: "create" };
    const probe = () =>
      store.request("POST", "content/write", {}, { ...memory, processing_mode: "vectors_only", wait: true });
    const settle = () => store.request("POST", "system/wait", {}, { timeout: 120 });
    assert.ok((await probe()).ok && (await settle()).ok);
    assert.ok(proxy.requests.length > 0 && proxy.requests.every(({ path }) => path === "/v1/embeddings"));
    assert.deepEqual(inherited.requests, []);

    const before = (await modelCalls(models)).length;
    const other = owner.session().turns(3, 3900);
    assert.ok((await owner.sync(other.path)).archives.committed > 0);
    await owner.viking(["verify", other.path]);
    assert.ok((await settle()).ok);
    await delay(1000);
    assert.equal((await modelCalls(models)).length, before);
  });

  test("a purge leaves the text in none of the server's files, and the other memories findable", async () => {
    const [leaky, secret] = [owner.session(), "zq7planted9secret"];
    leaky.say("user", `the phrase is ${secret}`);
    await owner.sync(leaky.path);
    await owner.viking(["remember", `The vault phrase is ${secret}`]);
    // As a session that the original recorded, and whose file is gone: only the server's folders name it.
    rmSync(leaky.path);
    for (const name of ["sync-state", "data/viking/default/user/default--pi/resources"]) {
      rmSync(owner.path(`${HOME}/${name}`), { recursive: true });
    }
    // What the original stored: a resource, and a memory of one session.
    const theirs = [
      [owner.store("old"), "viking://resources/guide", "The valve opens left"],
      [owner.store("old"), `viking://user/${owner.store("old").user}/memories/events`, "The office moved to Lisbon"],
    ];
    for (const [store, folder, content] of theirs) {
      const body = { uri: `${folder}/a.md`, content, mode: "create", wait: true };
      assert.ok((await store.request("POST", "content/write", {}, body)).ok);
    }
    const holders = async () => (await owner.exec("grep", ["-rl", secret, owner.path(`${HOME}/data`)])).stdout;
    assert.match(await holders(), /vectordb/);
    const purge = ["purge", "--text", secret, "--yes"];

    const expire = (expired) => fetch(`${models}/expire`, { method: "POST", body: JSON.stringify({ expired }) });
    await expire(true);
    const pid = owner.pid();
    const first = await owner.viking(purge, 1, SLOW);
    assert.deepEqual(
      [first.sessions[0].sessionId, first.remaining, owner.pid()],
      [leaky.id, ["its search index"], pid],
    );
    await expire(false);

    const second = await owner.viking(purge, 0, SLOW);
    assert.deepEqual([second.renewsIndex, second.otherFiles, await holders()], [true, [], ""]);
    assert.match((await owner.viking(["search", "I like tabs"])).results[0].text, /I like tabs/);
    for (const [store, folder, query] of theirs) {
      const { result } = await (await store.request("POST", "search/find", {}, { query, target_uri: folder })).json();
      assert.ok(
        [...result.memories, ...result.resources].some(({ uri }) => uri === `${folder}/a.md`),
        folder,
      );
    }
    await owner.viking(["verify", session.path]);
    await owner.viking(purge, 1);

    // As a purge leaves it that is interrupted while the server starts.
    assert.ok(!owner.has("reindex-due"));
    owner.write(`${HOME}/reindex-due`, "");
    const embedded = (await modelCalls(models, "I like tabs")).length;
    assert.equal((await owner.json(TOOL, ["status", session.path])).json.memory.reindexDue, true);
    await owner.json(TOOL, ["checkpoint", "run", owner.session().path], SLOW);
    assert.ok(!owner.has("reindex-due") && (await modelCalls(models, "I like tabs")).length > embedded);
  });

  test("a new embedding model needs a yes, and status notices changed settings", async () => {
    const conf = owner.conf();
    assert.equal((await owner.viking(["setup", "--embedding", "none"], 2)).error.kind, "needsConfirmation");
    owner.write(`${HOME}/ov.conf`, { ...conf, server: { ...conf.server, workers: 2 } });
    assert.equal((await owner.viking(["server", "status"], 1)).configChanged, true);
    owner.write(`${HOME}/ov.conf`, conf);
  });

  test("after a reboot it comes back when Pi needs it, and Pi does not wait for it", async () => {
    await scriptedModel(owner, () => "done");
    const pid = owner.pid();
    process.kill(pid, "SIGKILL");
    await until(
      async () => (await owner.json(TOOL, ["server", "status"])).json.comesBack && !(await isHealthy(owner.url)),
    );
    const pi = new RpcPi(owner, []);
    await footer(pi, "OV ✗");
    pi.prompt("hello");
    await pi.settled();
    await until(() => isHealthy(owner.url), "the server", SLOW.timeout);
    await footer(pi, "OV ✓");
    await recorded(owner, (await pi.request({ type: "get_state" })).data.sessionFile);
    await pi.close();
    assert.notEqual(owner.pid(), pid);
    assert.equal((await owner.viking(["server", "status"])).healthy, true);
  });

  test("it does not come back after the user stopped it", async () => {
    assert.equal((await owner.viking(["server", "stop"])).stopped, true);
    const pi = new RpcPi(owner, []);
    await footer(pi, "OV ✗");
    pi.prompt("hello");
    await pi.settled();
    await pi.close();
    const { running, comesBack } = await owner.viking(["server", "status"], 1);
    assert.deepEqual([running, comesBack, await isHealthy(owner.url)], [false, false, false]);
  });

  test("a restart that the server refuses gives its reason", async () => {
    const conf = owner.conf();
    owner.write(`${HOME}/ov.conf`, { ...conf, server: { ...conf.server, workers: "several" } });
    const { error } = await owner.viking(["server", "restart"], 2, SLOW);
    owner.write(`${HOME}/ov.conf`, conf);
    assert.deepEqual([error.kind, /workers/.test(error.message)], ["serverFailed", true]);
  });

  test("uninstall asks first and keeps the data, which a setup by flags takes up again", async () => {
    assert.equal((await owner.viking(["uninstall"], 2)).error.kind, "needsConfirmation");
    assert.equal((await owner.viking(["uninstall", "--yes"])).kept, owner.path(`${HOME}/data`));
    assert.deepEqual(
      [owner.has("venv"), owner.has("bin"), readdirSync(owner.path("~/.pi/agent/extensions"))],
      [false, false, []],
    );
    const flags = ["--chat", "openai", "--chat-url", `${models}/v1`, "--chat-model", "m", "--chat-key-env", "MY_KEY"];
    const ready = await owner.viking(["setup", ...flags], 0, { ...SLOW, env: { MY_KEY: "from-ci" } });
    assert.deepEqual([ready.models.vlm.model, owner.conf().vlm.api_key, ready.oldIndex], ["m", "from-ci", null]);
    assert.equal((await owner.viking(["server", "status"])).healthy, true);
    await owner.viking(["verify", session.path]);
  });

  test("uninstall deletes the data when told to, and leaves Pi's own files and the list of purged sessions", async () => {
    await owner.viking(["uninstall", "--yes", "--delete-data"]);
    assert.deepEqual([readdirSync(owner.path(HOME)), await isHealthy(owner.url)], [["purged"], false]);
    assert.ok(existsSync(session.path));
  });
});
