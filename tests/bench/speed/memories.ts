/** pi-openviking's memory: recall, the seven tools, and the takeover hook. */
import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { detachedDone } from "../../harness/detached.ts";
import { Gate } from "../../harness/gate.ts";
import { scriptedModel, serve } from "../../harness/model.ts";
import { extension } from "../../harness/pi.ts";
import { freePort } from "../../harness/ports.ts";
import { adding, learningModel, overview, searchCopies, serverChat } from "../../pi-openviking/memory.ts";
import { sha256, TOOL, User } from "../../pi-openviking/viking.ts";
import { ANY_ANSWER, bareProcess, repeat, shell, stopwatch, syncedWrite } from "./clock.ts";
import { grow, hex, prose } from "./inputs.ts";
import { options, original } from "./options.ts";
import { Pi, summed, THINKING_MS, tools } from "./pi.ts";
import { settled, userOf, viking } from "./server.ts";
import { plant } from "./sessions.ts";

const subject = (index) => `service${index} database${index} owner${index}`;
const fact = (index) => `${subject(index)} uses port ${index}`;
const question = (index) => `which port does ${subject(index)} use`;

/** A user with `size` memories of their own, and the URI of each. The original recalls only from folders of its own. */
async function withMemories(lasting, version, size, isOriginal = false) {
  const user = await userOf(lasting, version);
  const name = `u${hex()}`;
  user.env.OPENVIKING_USER = name;
  Object.assign(user, { name, memoryRoot: `viking://user/${name}` });
  // Ours records nothing in a Pi without a file, and the original has to be told.
  user.configure({ sessionScopedMemory: false, syncTurns: !isOriginal });
  await user.viking(["remember", "The first fact"]);
  const [copy] = await searchCopies(user);
  const folder = isOriginal ? `viking://user/${name}/memories/events/` : copy.replace(/[^/]+$/, "");
  // Half are named after their text, as release 0.1.0's are, and half as another program's might be.
  const uris = Array.from(
    { length: size },
    (_, n) => `${folder}general-${n % 2 ? n : sha256(fact(n)).slice(0, 12)}.md`,
  );
  for (const [index, uri] of uris.entries()) {
    const body = { uri, content: fact(index), mode: "create", wait: index % 50 === 49 };
    assert.ok((await user.store("", name).request("POST", "content/write", {}, body)).ok);
  }
  await user.viking(["memory", "sync"]);
  await settled(user);
  return { user, folder, uris };
}

/** From each of some prompts to its model request. */
async function prompts(user, size, args, env = {}) {
  const { requests } = await scriptedModel(user, () => "done");
  const pi = await Pi.start(user, args, { env });
  await delay(500);
  for (let round = 0; round < 11; round++) {
    await pi.prompt(question(round % size));
    await delay(THINKING_MS);
  }
  if (args.includes("-e") && !env.OPENVIKING_URL)
    assert.ok(/general-\d|uses port \d/.test(JSON.stringify(requests)), "nothing was recalled");
  return summed(await pi.spans("before_agent_start", "before_provider_request"));
}

/** The very request that recall sends, sent bare on a connection that is already open. */
async function bareSearch(user, size) {
  const gate = await Gate.open(user, user.server.url);
  const input = JSON.stringify({ prompt: question(0) });
  await user.viking(["recall", "--request"], 0, { input, env: { OPENVIKING_URL: gate.url } });
  const [{ path, headers, body }, ...more] = gate.take().filter(({ method }) => method === "POST");
  assert.deepEqual(more, []);
  const { "content-length": _, ...rest } = headers;
  const send = async (run) => {
    const request = { method: "POST", headers: rest, body: JSON.stringify({ ...body, query: question(run % size) }) };
    await (await fetch(user.server.url + path, request)).text();
  };
  return repeat((run) => stopwatch(() => send(run)));
}

async function recall(table, user, size) {
  const { version } = user.server;
  const inPi = (args) => prompts(user, size, args);
  await viking(table, user)("recall", (run) => [question(run % size)], { note: version });
  table.add("Pi", `prompt to request, while recording, ${version}`, await inPi(extension(TOOL)));
  table.add("Pi", `prompt to request, ${version}`, await inPi([...extension(TOOL), "--no-session"]));
  table.add("floor", `the bare search, ${version}`, await bareSearch(user, size));
  table.add("floor", "prompt to request, Pi alone", await inPi(["--no-session"]));
  await settled(user);
}

/** The six tools that need no archive. Each round forgets one of `doomed`. */
function sixTools(user, load, { folder, uris }, page, doomed) {
  const calls = doomed.flatMap((uri, round) => [
    ["viking_search", { query: question(round) }, /uses port/],
    ["viking_read", { uri: uris[round], level: "full" }, /uses port/],
    ["viking_browse", { action: "list", uri: folder }, /general-/],
    ["viking_remember", { content: `${hex()} is the build's number` }],
    ["viking_forget", { uri }],
  ]);
  calls.push(["viking_add_resource", { url: `${page}/${hex()}.md` }]);
  // The original's writing tools do other work than ours: it hands a fact to the server's model, for one.
  const isTimed = ([, , expected]) => expected || load[1] === extension(TOOL)[1];
  return tools(
    user,
    load,
    calls.filter(isTimed).map((call) => [call[0], ...call]),
  );
}

/** Memory as a new user has it. No command here asks for a server where none was set up. */
export const store = {
  title: "pi-openviking: memory with no server",
  unit: "memories",
  sizes: [100, 1000, 10_000],
  async run(table, size, lasting) {
    const user = new User();
    lasting.defer(() => user.close());
    const time = shell(table, user, TOOL);
    const list = user.write("~/facts.md", Array.from({ length: size }, (_, index) => `- ${fact(index)}\n`).join(""));
    await time("memory import", [list], { runs: 1 });
    // The first command after an import makes the index.
    assert.ok((await user.viking(["recall", question(size - 1)])).block.includes(fact(size - 1)));
    await time("recall", (run) => [question(run)]);
    await time("recall", ["--profile"], { note: "the brief" });
    await bareProcess(table, user);
    await time("remember", () => [`${hex()} is the build's number`]);
    await syncedWrite(table, user);

    const { memories: stored } = await user.viking(["memory", "list"]);
    await time("memory list");
    await time("memory edit", (run) => [stored[run].id, `${hex()} is the release's number`]);
    for (const action of ["show", "pin", "unpin", "retire"]) await time(`memory ${action}`, (run) => [stored[run].id]);
    await time("memory export");

    await learningModel(user, (prompt) => adding(/Build \w+ is the one to ship/.exec(prompt.split("USER:").at(-1))[0]));
    const session = user.session();
    const before = () => session.say("user", `Build ${hex()} is the one to ship`);
    await time("learn", [session.path], { before, note: "one call to a model that answers at once" });
  },
};

export const memories = {
  title: "pi-openviking: memory with a server",
  unit: "memories",
  sizes: [10, 30, 300],
  async run(table, size, lasting) {
    await recall(table, (await withMemories(lasting, "0.4.15", size)).user, size);
    if (options.originals) {
      const { user } = await withMemories(lasting, "0.4.15", size, true);
      table.add(
        "original",
        "prompt to request, 0.4.15",
        await prompts(user, size, [...original(TOOL), "--no-session"]),
      );
    }
    const held = await withMemories(lasting, "0.5.2", size);
    const { user, folder, uris } = held;
    await recall(table, user, size);

    const time = viking(table, user);
    const page = await serve(user, (_body, _request, response) =>
      response.writeHead(200, { "content-type": "text/markdown" }).end(`# Guide\n\n${prose(2000)}\n`),
    );
    const ours = await sixTools(user, extension(TOOL), held, page, uris.slice(-3));
    user.configure({ sessionScopedMemory: false, syncTurns: false });
    const theirs = options.originals ? await sixTools(user, original(TOOL), held, page, uris.slice(-3)) : {};
    user.configure({ sessionScopedMemory: false });
    const tool = (name) => {
      table.add("Pi", `\`${name}\``, ours[name]);
      table.add("original", `\`${name}\``, theirs[name]);
    };
    await settled(user);
    await time("search", (run) => [question(run % 3)]);
    tool("viking_search");
    await time("read", [uris[0]]);
    tool("viking_read");
    await time("browse", [folder]);
    tool("viking_browse");
    // The copying that one run leaves behind would slow the next.
    const before = () => detachedDone(user);
    await time("remember", () => [`${hex()} is the build's number`], { runs: 5, before });
    tool("viking_remember");
    await time("forget", (run) => [uris.at(-4 - run)], { runs: 3, before });
    tool("viking_forget");
    await time("add-resource", () => [`${page}/${hex()}.md`], { runs: 1 });
    tool("viking_add_resource");
    await settled(user);
    await time("memory sync", [], { before });
    await time("reindex", [], { runs: 1 });

    const env = { OPENVIKING_URL: `http://127.0.0.1:${await freePort()}` };
    await time("recall", [question(0)], { ...ANY_ANSWER, env, note: "server down" });
    const down = await prompts(user, size, [...extension(TOOL), "--no-session"], env);
    table.add("Pi", "prompt to request, server down", down);
    const alone = await prompts(user, size, ["--no-session"]);
    table.add("floor", "prompt to request, Pi alone", alone);
  },
};

export const takeover = {
  title: "pi-openviking: takeover",
  unit: "entries",
  sizes: [100, 1000, 10_000],
  async run(table, size, lasting) {
    const user = await userOf(lasting, "0.5.2");
    const session = grow(user.session(), size);
    await plant(user, session);
    await serverChat(user, session.id, () => overview(prose(6000).replaceAll(/\s+/g, " ")));
    await user.viking(["checkpoint", "run", session.path], 0, { timeout: 0 });
    user.write("~/.pi/agent/settings.json", { compaction: { enabled: false } });
    user.write("note.txt", "a note");

    const hook = async (load, contextWindow) => {
      let count = 0;
      const script = () =>
        delay(THINKING_MS, ++count < 15 ? { calls: [{ name: "read", args: { path: "note.txt" } }] } : "done");
      const { requests } = await scriptedModel(user, script, [{ id: "main", contextWindow }]);
      const pi = await Pi.start(user, [...load, "--session", session.path]);
      await pi.prompt("go on");
      const isTakenOver = JSON.stringify(requests.at(-1).messages[1]).includes("<openviking-checkpoint");
      assert.equal(isTakenOver, contextWindow < 1e8);
      return summed(await pi.spans("context", "context"));
    };
    table.add("Pi", "the hook, below the high water", await hook(extension(TOOL), 1e8));
    // The smallest session fits any window.
    if (size >= 1000) table.add("Pi", "the hook, with a checkpoint in place", await hook(extension(TOOL), 160_000));
    table.add("floor", "the hook of no extension", await hook([], 1e8));
  },
};
