/** What remembering does when the machine or the network fails. `EVERY_STEP=1` tries every step and every fault. */
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { describe, test } from "node:test";
import { detachedDone } from "../harness/detached.ts";
import { capped, eachFault, snapshot } from "../harness/faults.ts";
import { NETWORK_FAULTS } from "../harness/gate.ts";
import { serve } from "../harness/model.ts";
import {
  adding,
  learningModel,
  localMemories,
  offline,
  overview,
  PIXEL,
  projectMemories,
  rememberer,
  SMALL_ARCHIVES,
  serverChat,
  unique,
} from "./memory.ts";
import { VERSIONS } from "./servers.ts";
import { TOOL } from "./viking.ts";

const FACT = "The staging database listens on port 6543";
const DECISION = "We decided to send the nightly report at dawn.";
const [FROM_ARCHIVE, FROM_REST] = ["Depths on the chart are in metres", "Thumbnails are kept on the local disk"];
const { "a hang": _, ...QUICK_FAULTS } = NETWORK_FAULTS;
/** Each run of a test takes one list, and gives its faults to the requests in turn. */
const PLANS = process.env.EVERY_STEP
  ? Object.keys(QUICK_FAULTS).map((name) => [name])
  : [["a lost answer"], Object.keys(QUICK_FAULTS)];

/**
 * A synced session with one archive and a decision. Either the server's model writes its checkpoint, or `chatModel`
 * does, and then also learns from it.
 */
async function dueSession(user, isByServer = true) {
  user.configure(Object.assign(user.settings, SMALL_ARCHIVES));
  const learned = isByServer ? [] : await learningModel(user, () => adding(DECISION, FROM_REST));
  const session = user.session().turns(2, 3800);
  session.say("user", `${DECISION} ${FROM_REST}. ${"Carry on. ".repeat(25)}`);
  const prompts = await serverChat(user, `Session ${session.id}`, () => overview(FROM_ARCHIVE));
  await user.sync(session.path);
  const assertDone = async () => {
    assert.equal((await user.viking(["checkpoint", "run", session.path])).consumed, 1);
    assert.deepEqual([prompts.length, learned.length], isByServer ? [1, 0] : [0, 1]);
    // Without this machine's copy, the checkpoint has to come from the server.
    rmSync(user.path("~/.pi/openviking/checkpoints"), { recursive: true });
    assert.equal((await user.viking(["checkpoint", session.path])).consumed, 1);
    await user.viking(["memory", "sync"]);
    assert.deepEqual(await projectMemories(user), isByServer ? [] : [FROM_REST, DECISION]);
    for (const name of [user.name, `${user.name}--pi-${session.id}`]) {
      assert.deepEqual((await (await user.store("", name).request("GET", "sessions")).json()).result, []);
    }
  };
  return { args: ["checkpoint", "run", session.path], assertDone };
}

/** Fails the first request of each kind, and the first write to each place, and repeats a command until it meets no fault. */
async function throughFaults(user, plan, args) {
  const met = new Set();
  user.gate.intercept = ({ method, path, query, body }) => {
    const place = method === "GET" ? "" : (body?.operations?.[0].uri ?? body?.uri ?? query.get("uri"));
    // A snapshot is named by its content, so a repeated change would be a new place each time.
    const kind = `${method} ${path} ${place}`.replace(/-\w{32}\.json$/, "");
    return met.has(kind) ? undefined : NETWORK_FAULTS[plan[met.add(kind).size % plan.length]];
  };
  for (let before = -1; met.size > before; ) {
    before = met.size;
    const { code, json, stderr } = await user.json(TOOL, args);
    await detachedDone(user);
    assert.ok(code < 2 || (json.error.hint && code === 2), `${[...met].at(-1)}: ${JSON.stringify(json)} ${stderr}`);
  }
  user.gate.intercept = undefined;
}

/** The server's answer to an exception that it has no status for. */
const UNHANDLED = { status: 500, body: { error: { code: "INTERNAL", message: "Internal server error" } } };

/** A hang lasts half a minute, so each of these requests has a session of its own, and they wait together. */
const HUNG = process.env.EVERY_STEP
  ? [/POST .*sessions$/, /messages$/, /commit$/, /GET .*sessions\/\w+$/, /tasks$/, /context$/, /DELETE/]
  : [];

for (const version of VERSIONS) {
  describe(`OpenViking ${version}`, { concurrency: true }, () => {
    for (const request of HUNG) {
      test(`a hang at ${request} costs no further chat call`, async (t) => {
        const user = await rememberer(t, version);
        const { args, assertDone } = await dueSession(user);
        const hangs = ["hang"];
        user.gate.intercept = ({ method, path }) => (request.test(`${method} ${path}`) ? hangs.pop() : undefined);
        await user.json(TOOL, args);
        assert.deepEqual(hangs, []);
        await assertDone();
      });
    }

    for (const [when, order] of [
      ["before", UNHANDLED],
      ["after", { instead: UNHANDLED }],
    ]) {
      test(`one run outlasts an exception in the server ${when} each change of a session`, async (t) => {
        const user = await rememberer(t, version);
        const { args, assertDone } = await dueSession(user);
        const failed = new Set();
        user.gate.intercept = ({ method, path }) => {
          if (method === "GET" || !path.includes("/sessions") || failed.has(method + path)) return undefined;
          failed.add(method + path);
          return order;
        };
        assert.equal((await user.viking(args)).consumed, 1);
        assert.ok(failed.size >= 4, [...failed].join());
        const stored = user.gate.take().filter(({ path, status }) => path.endsWith("/messages") && status === 200);
        assert.equal(stored.length, 1);
        user.gate.intercept = undefined;
        await assertDone();
      });
    }

    for (const plan of PLANS.slice(0, version === VERSIONS[0] || process.env.EVERY_STEP ? undefined : 1)) {
      const faults = plan.length === 1 ? plan[0] : "each fault in turn";

      test(`${faults} at each request costs no further chat call, and leaves nothing behind`, async (t) => {
        const user = await rememberer(t, version);
        const { args, assertDone } = await dueSession(user);
        await throughFaults(user, plan, args);
        await assertDone();
      });

      test(`${faults} at each request loses nothing that \`chatModel\` wrote`, async (t) => {
        const user = await rememberer(t, version);
        const { args, assertDone } = await dueSession(user, false);
        await throughFaults(user, plan, args);
        await assertDone();
      });

      test(`${faults} at each request duplicates no memory or resource, and loses none`, async (t) => {
        const user = await rememberer(t, version);
        await throughFaults(user, plan, ["remember", FACT]);
        await throughFaults(user, plan, ["memory", "sync"]);
        await throughFaults(user, plan, ["reindex"]);
        assert.deepEqual([await localMemories(user), await projectMemories(user)], [[FACT], [FACT]]);
        const [{ uri }] = (await user.viking(["search", FACT])).results;
        await throughFaults(user, plan, ["forget", uri]);
        await throughFaults(user, plan, ["memory", "sync"]);
        assert.deepEqual([await localMemories(user), await projectMemories(user)], [[], []]);

        const page = await serve(user, (_body, _request, response) =>
          response.writeHead(200, { "content-type": "text/markdown" }).end("# Guide\n\nThe valve opens left.\n"),
        );
        await throughFaults(user, plan, ["add-resource", `${page}/guide.md`, "--wait"]);
        const resources = (await user.viking(["browse"])).entries.find(({ uri }) => uri.includes("/resources/"));
        assert.equal((await user.viking(["browse", resources.uri])).entries.length, 1);
      });
    }
  });
}

test("checkpoint run recovers from a kill, a full disk and a second copy, at no further chat call", async (t) => {
  const user = await rememberer(t);
  const restore = snapshot(user);
  let due;
  const prepare = async () => {
    restore();
    user.actAs(unique("u"));
    due = await dueSession(user);
    return { args: due.args };
  };
  await eachFault(user, TOOL, prepare, () => due.assertDone(), { limit: 2 });
});

test("checkpoint retry recovers from a kill, a full disk and a second copy, and uses one further attempt", async (t) => {
  const user = await rememberer(t);
  user.configure({ ...user.settings, ...SMALL_ARCHIVES });
  const session = user.session().turns(2, 3800).turns(1, 400);
  let isFixed = false;
  const refusal = { status: 400, error: "the input is too long" };
  const prompts = await serverChat(user, `Session ${session.id}`, () => (isFixed ? overview(FROM_ARCHIVE) : refusal));
  for (let attempt = 0; attempt < 3; attempt++) await user.viking(["checkpoint", "run", session.path], 1);
  assert.equal((await user.viking(["checkpoint", session.path], 1)).state, "failed");
  const store = user.store(session.id, `${user.name}--pi-${session.id}`);
  const [restore, stuck, args] = [
    snapshot(user),
    await store.list(store.events),
    ["checkpoint", "retry", session.path],
  ];
  const added = async () => (await store.list(store.events)).filter((uri) => !stuck.includes(uri));
  isFixed = true;
  const prepare = async () => {
    restore();
    for (const uri of await added()) rmSync(store.diskPath(uri));
    prompts.length = 0;
    return { args };
  };
  const check = async () => {
    assert.equal((await user.viking(args)).state, "caught_up");
    // The fourth request, and its checkpoint.
    assert.deepEqual([prompts.length, (await added()).length], [1, 2]);
    assert.ok((await user.viking(["checkpoint", "show", session.path])).narrative.includes(FROM_ARCHIVE));
  };
  await eachFault(user, TOOL, prepare, check, { limit: 2 });
});

test("images and transcripts just within their limits reach the model under a cap, and what is beyond is left out", async (t) => {
  const user = await rememberer(t);
  user.configure(SMALL_ARCHIVES);
  /** The model's input for an archive that holds what `fill` adds. */
  const input = async (fill) => {
    const session = user.session();
    fill(session);
    session.turns(1, 8000);
    const prompts = await serverChat(user, `Session ${session.id}`, () => overview());
    const { stderr, code } = await capped(user, TOOL, ["checkpoint", "run", session.path], {
      megabytes: 400,
      seconds: 120,
    });
    assert.equal(code, 0, stderr);
    return prompts.filter((prompt) => /w w w|an image/.test(prompt)).join("");
  };
  const words = async (role, count) => (await input((it) => it.say(role, "w ".repeat(count)))).match(/\bw\b/g).length;
  assert.deepEqual([await words("user", 300_000), await words("toolResult", 50_000)], [300_000, 50_000]);
  assert.ok((await words("toolResult", 60_000)) < 51_000);

  const shown = (sizes) => (session) => {
    const data = (size) => Buffer.concat([Buffer.from(PIXEL, "base64"), randomBytes(size)], size).toString("base64");
    const images = sizes.map((size) => ({ type: "image", mimeType: "image/png", data: data(size) }));
    session.say("user", images);
  };
  const described = async (sizes) => (await input(shown(sizes))).match(/\[an image./g).map((it) => it.endsWith(":"));
  await t.test("8 MiB and twelve images", { skip: !process.env.EVERY_STEP && "needs EVERY_STEP=1" }, async () => {
    assert.deepEqual(await described([8 << 20, (8 << 20) + 1]), [true, false]);
    assert.deepEqual(await described(Array(13).fill(400)), [false, ...Array(12).fill(true)]);
  });
});

test("a forget that is cut short keeps what was forgotten before, and can be repeated", async (t) => {
  const user = await rememberer(t);
  const session = user.session();
  session.say("user", FACT);
  session.say("user", FROM_REST);
  await user.viking(["forget", (await user.viking(["remember", FROM_REST])).uri]);
  const restore = snapshot(user);
  let uri;
  const prepare = async () => {
    restore();
    user.actAs(unique("u"));
    ({ uri } = await user.viking(["remember", FACT]));
    return { args: ["forget", uri] };
  };
  const check = async () => {
    await user.run(TOOL, ["forget", uri]);
    await user.viking(["memory", "sync"]);
    assert.deepEqual([await localMemories(user), await projectMemories(user)], [[], []]);
    await user.viking(["search", "--local", "staging thumbnails", "--session=a-model"], 1);
  };
  await eachFault(user, TOOL, prepare, check, { limit: 3 });
});

test("no fault while the index or recall's state is written changes an answer", async (t) => {
  const user = await offline(t);
  const session = user.session().turns(3);
  session.say("user", "the kiln cracked");
  await user.viking(["search", "--local", "kiln"]);
  session.say("assistant", "The porcelain kiln needs a new thermocouple.");
  const restore = snapshot(user);
  const input = JSON.stringify({ prompt: "the porcelain thermocouple", link: "down" });
  for (const args of [
    ["--json", "search", "--local", "kiln"],
    ["--json", "recall", "--request"],
  ]) {
    restore();
    const { stdout } = await user.run(TOOL, args, { input });
    assert.match(stdout, /needs a new thermocouple/);
    const check = async ({ results }) => {
      for (const run of [...results.filter(({ signal }) => !signal), await user.run(TOOL, args, { input })]) {
        assert.equal(run.stdout, stdout);
      }
    };
    await eachFault(user, TOOL, () => restore() && { args, input }, check);
  }
});

test("sizes just below each limit work under a cap, and those above are refused", async (t) => {
  const user = await rememberer(t);
  const run = async (args, input) => {
    const { stdout, stderr, code } = await capped(user, TOOL, ["--json", ...args], { input, megabytes: 400 });
    assert.ok([0, 1, 2].includes(code), stderr);
    return JSON.parse(stdout);
  };
  assert.ok((await run(["remember", "-"], "潮".repeat(8000))).uri);
  assert.match((await run(["remember", "-"], "潮".repeat(8001))).error.message, /8000 characters/);
  user.session().say("user", "the kiln thermocouple cracked");
  const words = (bytes) => "kiln ".padEnd(bytes, "\n");
  assert.equal((await run(["search", "--local", "-"], words(32 << 20))).results.length, 1);
  assert.equal((await run(["search", "--local", "-"], words((32 << 20) + 1))).error.kind, "tooLarge");
  const many = Array.from({ length: 20_000 }, (_, number) => `word${number}`).join(" ");
  assert.equal((await run(["search", "--local", "-"], `thermocouple ${many}`)).results.length, 1);
  assert.equal((await run(["recall", "-"], many)).miss, null);
});
