/** Checkpoints, recall and the tools in real Pi. */
import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { describe, test } from "node:test";
import { fetchWithin } from "../harness/deadline.ts";
import { detachedDone } from "../harness/detached.ts";
import { scriptedModel, textOf } from "../harness/model.ts";
import { extension, RpcPi, runPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { footer } from "./live.ts";
import {
  adding,
  learningModel,
  localMemories,
  overview,
  plantedKey,
  projectMemories,
  recall,
  rememberer,
  repositories,
  SMALL_ARCHIVES,
  serverChat,
  unique,
} from "./memory.ts";
import { modelCalls } from "./server-models.ts";
import { VERSIONS } from "./servers.ts";
import { parseLines, TOOL, User } from "./viking.ts";

const VIKING = extension(TOOL);
const FACT = "The staging database listens on port 6543";

/** A model that makes the calls listed for a prompt, one a request, and then says that it is done. */
const obeying = (user, plans = {}) =>
  scriptedModel(user, ({ messages }) => {
    const at = messages.findLastIndex(
      (message) => message.role === "user" && !textOf(message).startsWith("<openviking"),
    );
    const made = messages.slice(at).filter((message) => message.role === "assistant").length;
    const call = plans[textOf(messages[at])]?.[made];
    return call
      ? { calls: [{ name: call[0], args: typeof call[1] === "function" ? call[1](messages) : call[1] }] }
      : "That is done.";
  });

async function converse(pi, prompts) {
  for (const prompt of prompts) {
    pi.prompt(prompt);
    await pi.settled();
  }
}

/** Each fact, and a prompt that asks for it in other words. The real model embeds these texts, so no other test may use them. */
const REWORDED = {
  "Our staging database is reached on port 7654": "how do I connect to the pre-production DB",
  "Thumbnails get cached on a local disk": "where do we keep the small preview images",
  "We chose to mail the nightly report at dawn": "what time does the daily summary go out",
};
const UNRELATED = ["paint my bicycle blue", "rename this variable", "write a haiku about rain", "fix the failing test"];

for (const version of VERSIONS) {
  test(`${version}, default settings: other words recall a fact, and unrelated ones do not`, async (t) => {
    const user = await rememberer(t, version);
    for (const marker of [...Object.entries(REWORDED).flat(), ...UNRELATED]) {
      await fetchWithin(`${user.server.models}/real`, { method: "POST", body: JSON.stringify({ marker }) });
    }
    for (const fact of Object.keys(REWORDED)) await user.viking(["remember", fact]);
    for (const when of ["as stored", "after reindex"]) {
      for (const [fact, prompt] of Object.entries(REWORDED)) {
        user.configure({ ...user.settings, scoreThreshold: 0 });
        const search = async () => (await user.json(TOOL, ["search", prompt, "--scope=viking://user/memories"])).json;
        const hit = async () => (await search()).results.find(({ text }) => text === fact);
        t.diagnostic(`${when}: ${(await until(hit, "the copy to be indexed")).score.toFixed(3)} for "${prompt}"`);
        user.configure(user.settings);
        assert.ok((await recall(user, prompt))?.includes(fact), prompt);
      }
      for (const prompt of UNRELATED) assert.equal(await recall(user, prompt), null);
      await user.viking(["reindex"]);
    }
  });

  test(`${version}, default settings: a fact and a mere decision reach later sessions of the repository alone`, async (t) => {
    const user = await User.of(t, version);
    const { clone, other } = repositories(user);
    const key = plantedKey();
    const { requests } = await obeying(user, { "note the port": [["viking_remember", { content: FACT }]] });
    const learned = await learningModel(user, () =>
      adding(
        "We decided to send the nightly report at dawn",
        { text: "Thumbnails are cached on the local disk", quote: "Cache the thumbnails on the local disk" },
        { text: `The upload takes the key ${key}`, quote: "The upload takes the key" },
      ),
    );
    const first = new RpcPi(user, VIKING);
    await footer(first, "OV ✓");
    await converse(first, [
      "hello",
      "note the port",
      "We decided to send the nightly report at dawn.",
      "Disk is fine then. Cache the thumbnails on the local disk.",
      `The upload takes the key ${key} and we decided to keep it.`,
    ]);
    await first.close();

    await detachedDone(user);
    assert.deepEqual([learned.length, learned[0].includes(key)], [1, false]);

    const sent = async (pi, prompt) => {
      await converse(pi, [prompt]);
      return JSON.stringify(requests.at(-1).messages);
    };
    // Past sessions would give the same answers.
    rmSync(user.piSessions()[0]);
    const later = new RpcPi(user, VIKING, { cwd: clone });
    assert.match(await sent(later, "when do we send the nightly report"), /nightly report at dawn/);
    assert.match(await sent(later, "which port does the staging database use"), /6543/);
    assert.match(await sent(later, "where are thumbnails cached"), /cached on the local disk/);
    assert.match(await sent(later, "which key does the upload take, did we keep it"), /takes the key \[masked\]/);
    await later.close();

    const elsewhere = new RpcPi(user, VIKING, { cwd: other });
    for (const prompt of [
      "when do we send the nightly report",
      "which port does the staging database use",
      "where are thumbnails cached",
    ]) {
      assert.doesNotMatch(await sent(elsewhere, prompt), /dawn|6543|local disk/);
    }
    await elsewhere.close();
    assert.deepEqual(await modelCalls(user.server.models, key), []);
  });
}

describe("on 0.5.2", { concurrency: true }, () => {
  test("a block is recorded once, and each request begins with the one before, across a resume too", async (t) => {
    const user = await rememberer(t);
    user.write("note.txt", "a line");
    await user.viking(["remember", FACT]);
    const preference = "I like short commit messages, written in the imperative mood, with a body that says why";
    await user.viking(["remember", "--category=preference", preference]);
    // The brief has room for the preference alone, which leaves the fact to a prompt's block.
    user.configure({ ...user.settings, profileTokenBudget: 100 });
    const prompt = "which port does the staging database use";
    const read = ["read", { path: "note.txt" }];
    const { requests } = await obeying(user, { [prompt]: [read, read] });
    const pi = new RpcPi(user, VIKING);
    await converse(pi, [prompt, "paint my bicycle green", `${prompt} again`]);
    await pi.close();
    await user.viking(["remember", "--category=preference", "I indent with tabs"]);
    await runPi(user, [...VIKING, "--continue", "and onwards"]);

    assert.equal(requests.length, 6);
    for (const [index, { messages, tools }] of requests.slice(1).entries()) {
      const before = requests[index];
      assert.equal(
        JSON.stringify([tools, messages.slice(0, before.messages.length)]),
        JSON.stringify([before.tools, before.messages]),
      );
    }
    assert.match(textOf(requests[0].messages[0]), /short commit messages/);
    const entries = parseLines(readFileSync(user.piSessions()[0], "utf8"));
    const { block } = await user.viking(["recall", prompt, "--session", entries[0].id]);
    assert.equal(textOf(requests[0].messages.at(-1)), block);
    const holding = (text) => entries.filter((entry) => JSON.stringify(entry).includes(text)).map(({ type }) => type);
    // The brief is also in the note that shows it to the user, which no model is sent.
    assert.deepEqual([holding("6543"), holding(preference).sort()], [["custom_message"], ["custom", "message"]]);
    assert.deepEqual(await projectMemories(user), [FACT]);
  });

  test("the tools work for a model, and the guard stops a read and lets a commit message through", async (t) => {
    const user = await rememberer(t);
    repositories(user);
    const uri = (messages) => JSON.stringify(messages).match(/viking:\/\/memory\/\w+/)[0];
    const commit =
      "git -c user.name=a -c user.email=a@example.com commit --allow-empty -m 'Explain viking://user paths'";
    await obeying(user, {
      go: [
        ["viking_remember", { content: `-${FACT}`, category: "entity" }],
        ["viking_search", { query: "staging database port", limit: 2.5 }],
        ["viking_read", (messages) => ({ uri: uri(messages), level: "abstract" })],
        ["viking_browse", (messages) => ({ action: "stat", uri: uri(messages) })],
        ["viking_browse", { action: "list" }],
        ["read", (messages) => ({ path: uri(messages) })],
        ["bash", (messages) => ({ command: `cat ${uri(messages)}` })],
        ["bash", { command: commit }],
        ["viking_forget", (messages) => ({ uri: uri(messages) })],
        ["viking_add_resource", { url: "notes.md", reason: "a file" }],
      ],
    });
    const { tools } = await runPi(user, [...VIKING, "go"]);
    const expected = [
      /^Remembered for this project/,
      /^\[0\.\d\d\] viking:.*\n.*6543/,
      /^-The staging .* 6543$/,
      /memory\/\w+ +\d+ bytes/,
      /memories\/projects\/project-/,
      /Use viking_read/,
      /Use viking_read/,
      /Explain viking:\/\/user paths/,
      /^Forgotten/,
      /needs an http/,
    ];
    for (const [index, pattern] of expected.entries()) assert.match(tools[index].text, pattern);
    assert.deepEqual(
      tools.flatMap(({ isError }, index) => (isError ? [index] : [])),
      [5, 6, 9],
    );
  });

  test("a search, a read and a listing on the server take one request each, and reading a memory none", async (t) => {
    const user = await rememberer(t);
    const { uri } = await user.viking(["remember", FACT]);
    const page = `${user.memoryRoot}/memories/events/move.md`;
    const body = { uri: page, content: "The office moved", mode: "create", wait: true };
    await user.store("", user.name).request("POST", "content/write", {}, body);
    const reads = [uri, page].map((uri) => ["viking_read", { uri, level: "full" }]);
    const search = ["viking_search", { query: "staging database port" }];
    const browse = ["viking_browse", { action: "list", uri: `${user.memoryRoot}/memories/projects` }];
    await obeying(user, { a: [search], b: [search, ...reads, browse] });
    user.configure({ ...user.settings, syncTurns: false });
    const pi = new RpcPi(user, VIKING);
    await footer(pi, "OV ✓");
    await converse(pi, ["a"]);
    user.gate.take();
    await converse(pi, ["b"]);
    // The recorder asks for the server's health, and for other machines' memories, on its own.
    const asked = user.gate.take().filter(({ query }) => !query.get("uri")?.endsWith("/memory/v1"));
    const paths = asked.flatMap(({ path }) => path.split("/api/v1/").slice(1));
    assert.deepEqual(paths, ["search/find", "content/read", "fs/ls"]);
    const env = { PI_OPENVIKING_HEALTH: JSON.stringify({ version: "0.5.2", auth_mode: "trusted" }) };
    await pi.close();
    user.gate.intercept = ({ path }) => (path === "/health" ? { status: 503 } : undefined);
    assert.equal((await user.viking(["read", page], 0, { env })).text, body.content);
  });

  test("what a session read from a .env file is masked in its prompts' searches and its model's facts", async (t) => {
    const [user, value] = [await rememberer(t), unique()];
    user.write("prod.env", `ZONE: ${value}\n`);
    const calls = [
      ["read", { path: "prod.env" }],
      ["viking_remember", { content: `The pelican lives in ${value}` }],
    ];
    await obeying(user, { "note the zone": calls });
    await converse(new RpcPi(user, VIKING), ["note the zone", `is ${value} far from here`]);
    assert.ok(user.gate.requests.some(({ body }) => body?.query === "is [masked] far from here"));
    assert.deepEqual(await localMemories(user), ["The pelican lives in [masked]"]);
    await until(() => user.gate.requests.some(({ body }) => body?.content === "The pelican lives in [masked]"));
  });

  test("the extension adds at most half of the original's 4,229 characters, and none where it is off", async (t) => {
    const user = await rememberer(t);
    const { requests } = await obeying(user);
    await runPi(user, ["hello"]);
    await runPi(user, [...VIKING, "hello"]);
    user.configure({ enabled: false });
    await runPi(user, [...VIKING, "hello"]);
    const [alone, added, off] = requests.map(({ messages, tools }) => JSON.stringify([messages, tools]).length);
    t.diagnostic(`${added - alone} characters`);
    assert.ok(added - alone <= 4229 / 2, `${added - alone}`);
    assert.equal(off, alone);
    assert.equal(requests[1].tools.filter((tool) => tool.function.name.startsWith("viking_")).length, 7);
  });

  test("checkpoints are made in the background, hold up no prompt, back off, and go on after Pi is killed", async (t) => {
    const user = await rememberer(t);
    user.configure({ ...user.settings, ...SMALL_ARCHIVES });
    const marker = unique();
    const archiveOf = () => ({ archive_id: user.archiveId });
    await obeying(user, { expand: [["viking_archive_expand", archiveOf]] });
    let answer = Promise.withResolvers();
    const prompts = await serverChat(user, marker, () => answer.promise);
    const long = (word) => `${marker} ${word} ${"padding ".repeat(450)}`;
    const pi = new RpcPi(user, VIKING);
    await converse(pi, ["first", "second", "third", "fourth"].map(long));
    await until(() => prompts.length === 1, "the chat call");
    await converse(pi, ["a prompt while the model thinks"]);
    pi.prompt("/viking");
    await pi.next((event) => /Checkpoints +lagging: 0 made, backlog 2 archives/.test(event.message));

    answer.resolve({ status: 400, error: "the model is out of sorts" });
    answer = Promise.withResolvers();
    await pi.next((event) => /no checkpoint yet: .*out of sorts/.test(event.message));
    const { setback } = await user.viking(["checkpoint"], 1);
    await until(() => prompts.length === 2, "the second attempt");
    assert.ok(Date.now() >= Date.parse(setback.retryAt));
    pi.process.child.kill("SIGKILL");
    await pi.process.done;
    answer.resolve(overview(`Ticket ${marker} is about padding`));

    const [file] = user.piSessions();
    const next = new RpcPi(user, VIKING);
    await until(async () => (await user.json(TOOL, ["checkpoint", file])).code === 0, "the checkpoints");
    await next.close();
    assert.equal(prompts.filter((prompt) => prompt.includes(`${marker} first`)).length, 2);
    user.archiveId = (await user.viking(["checkpoint", file])).checkpoints[0].sourceArchiveId;
    const { tools } = await runPi(user, [...VIKING, "--session", file, "expand"]);
    assert.match(tools[0].text, new RegExp(`USER: ${marker} first`));
  });
});
