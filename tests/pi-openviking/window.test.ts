/** A log reaches the server's chat model whole, however small the model's window is. */
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { describe, test } from "node:test";
import { serve } from "../harness/model.ts";
import { overview, rememberer, serverChat } from "./memory.ts";
import { HOME, SLOW } from "./owner.ts";
import { VERSIONS } from "./servers.ts";

const STEPS = 40;
const SETTINGS = "~/.pi/pi-openviking.jsonc";
const tokensOf = (text) => Math.ceil(text.length / 4);

/** Adds about a kilobyte for each numbered step. */
function work(session, from, to) {
  for (let step = from; step <= to; step++) {
    session.say("user", `Go on with step${step}. ${"The tide tables need another careful look. ".repeat(22)}`);
    session.say("assistant", [{ type: "text", text: "Done." }]);
  }
}

/** A session of one archive that holds just the numbered steps. */
async function archived(t, version) {
  const user = await rememberer(t, version);
  user.configure({ ...user.settings, archive: { chunkTokenBudget: 10_000, rawTailTokenBudget: 1000 } });
  const session = user.session();
  work(session, 1, STEPS);
  session.turns(3, 3000);
  return { user, session };
}

/** Notes that say up to which step the model knows every step, from the earlier notes and the text that it saw. */
function notesOn(seen) {
  let known = Number(/Steps 1 to (\d+) are done/.exec(seen)?.[1] ?? 0);
  for (const [, step] of seen.matchAll(/step(\d+)\./g)) if (Number(step) === known + 1) known++;
  return overview(`Steps 1 to ${known} are done`);
}

/** A model of `window` tokens. `overflow` gives its error for a longer prompt, or the tokens that it keeps of the end. */
function model(window, overflow) {
  return (prompt) => {
    const kept = tokensOf(prompt) <= window ? tokensOf(prompt) : overflow(window);
    if (kept.status) return kept;
    const text = notesOn(prompt.slice(-4 * kept));
    return { text, usage: { prompt_tokens: kept, completion_tokens: tokensOf(text) } };
  };
}

const OVERFLOWS = {
  "cuts to its window, as Ollama 0.24 does": (window) => window,
  "cuts to half of its window, as Ollama 0.33 does": (window) => window / 2 + 2,
  "refuses as OpenAI and vLLM do": (window) => ({
    status: 400,
    error: `This model's maximum context length is ${window} tokens. Please reduce the length of the messages.`,
  }),
  "refuses as llama.cpp does": (window) => ({
    status: 400,
    error: `request (12000 tokens) exceeds the available context size (${window} tokens), try increasing it`,
  }),
};

/** The last step that the log of the first archive holds, and the last that its checkpoint knows of. */
async function coverage(user, session, prompts) {
  const { checkpoints } = await user.viking(["checkpoint", "run", session.path], 0, SLOW);
  const sent = Math.max(...[...prompts[0].matchAll(/step(\d+)\./g)].map(([, step]) => Number(step)));
  return { sent, known: Number(/Steps 1 to (\d+)/.exec(checkpoints[0].narrative)[1]) };
}

for (const version of VERSIONS) {
  describe(`OpenViking ${version}`, { concurrency: true }, () => {
    // 0.4 passes on no provider's words, so one model that cuts and one that refuses cover it.
    const overflows = Object.entries(OVERFLOWS).filter((_, index) => version !== "0.4.15" || index % 2 === 0);
    for (const [name, overflow] of overflows) {
      test(`a checkpoint stands for the whole archive when the model ${name}`, async (t) => {
        const { user, session } = await archived(t, version);
        const prompts = await serverChat(user, `Session ${session.id}`, model(6144, overflow));
        const { sent, known } = await coverage(user, session, prompts);
        assert.ok(sent > 30 && tokensOf(prompts[0]) > 6144);
        assert.equal(known, sent);

        const store = user.store(session.id, `${user.name}--pi-${session.id}`);
        assert.deepEqual((await (await store.request("GET", "sessions")).json()).result, []);
        const state = readdirSync(user.path(`${HOME}/memory-state`), { recursive: true });
        assert.deepEqual(
          state.filter((name) => name.endsWith("parts.json")),
          [],
        );

        // The window is known by now, unless 0.4 has hidden why the model refused.
        if (version === "0.4.15" && overflow(0).status) return;
        prompts.length = 0;
        work(session, STEPS + 1, 2 * STEPS);
        assert.equal((await user.viking(["checkpoint", "run", session.path], 0, SLOW)).consumed, 2);
        assert.ok(prompts.length > 1 && prompts.every((prompt) => tokensOf(prompt) <= 6144));
      });
    }

    test("an archive is read whole, though it is only just too long", async (t) => {
      const { user, session } = await archived(t, version);
      const prompts = await serverChat(
        user,
        `Session ${session.id}`,
        model(10_240, (window) => window),
      );
      const { sent, known } = await coverage(user, session, prompts);
      assert.ok(tokensOf(prompts[0]) > 10_240 && tokensOf(prompts[0]) < 11_900, `${tokensOf(prompts[0])} tokens`);
      assert.equal(known, sent);
    });

    test("one passing failure does not shorten the requests of another session", async (t) => {
      const { user, session } = await archived(t, version);
      const settings = user.read(SETTINGS);
      user.configure({ ...user.settings, archive: { chunkTokenBudget: 2600, rawTailTokenBudget: 1000 } });
      const short = user.session();
      work(short, 1, 10);
      short.turns(2, 3000);
      // The server repeats a failed call, so the first request fails each time.
      let first;
      await serverChat(user, `Session ${short.id}`, (prompt) => {
        first ??= prompt;
        return prompt === first ? { status: 500, error: "something went wrong" } : notesOn(prompt);
      });
      await user.json("pi-openviking", ["checkpoint", "run", short.path], SLOW);
      assert.ok(first.includes("step10."));
      user.write(SETTINGS, settings);
      const prompts = await serverChat(user, `Session ${session.id}`, model(128_000, assert.fail));
      const { sent, known } = await coverage(user, session, prompts);
      assert.ok(sent > 30 && known === sent, `${sent} steps in the first request`);
    });

    test("a model with room reads an archive in one call", async (t) => {
      const { user, session } = await archived(t, version);
      const prompts = await serverChat(user, `Session ${session.id}`, model(128_000, assert.fail));
      const { sent, known } = await coverage(user, session, prompts);
      assert.deepEqual([known, prompts.filter((prompt) => prompt.includes("step1.")).length], [sent, 1]);
    });
  });
}

describe("parts", { concurrency: true }, () => {
  test("OpenAI's 429 for a request that is too large is answered with shorter ones", async (t) => {
    const { user, session } = await archived(t);
    const error = "Request too large for gpt-4o on tokens per min (TPM): Limit 8000, Requested 11000.";
    const prompts = await serverChat(
      user,
      `Session ${session.id}`,
      model(8000, () => ({ status: 429, error })),
    );
    const { sent, known } = await coverage(user, session, prompts);
    assert.equal(known, sent);
  });

  for (const [fault, status, error] of [
    [
      "a remote server's expired Codex login",
      400,
      "Externally managed Codex auth is expiring. Refresh it via Codex CLI.",
    ],
    ["MiniMax's empty balance", 500, "insufficient balance (1008)"],
  ]) {
    test(`${fault} is not taken for a fault of the input`, async (t) => {
      const { user, session } = await archived(t);
      await serverChat(user, `Session ${session.id}`, () => ({ status, error }));
      const { attempt, setback } = await user.viking(["checkpoint", "run", session.path], 1);
      assert.deepEqual([attempt, setback.kind], [1, "modelUnavailable"]);
    });
  }

  test("a window too small for any part makes no checkpoint, and says what to do", async (t) => {
    const { user, session } = await archived(t);
    await serverChat(
      user,
      `Session ${session.id}`,
      model(1024, (window) => window),
    );
    const { consumed, cause } = await user.viking(["checkpoint", "run", session.path], 1);
    assert.equal(consumed, 0);
    assert.match(cause, /window.*OLLAMA_CONTEXT_LENGTH/);
  });

  test("the parts that were read outlast a failure, unless the user has edited them since", async (t) => {
    for (const isEdited of [false, true]) {
      const { user, session } = await archived(t);
      const answer = model(4096, OVERFLOWS["refuses as llama.cpp does"]);
      let isBroken = true;
      const prompts = await serverChat(user, `Session ${session.id}`, (prompt) =>
        isBroken && prompt.includes("step25.") && !prompt.includes("step1.") && tokensOf(prompt) <= 4096
          ? { status: 400, error: "something went wrong" }
          : answer(prompt),
      );
      assert.equal((await user.viking(["checkpoint", "run", session.path], 1)).consumed, 0);
      const first = JSON.parse(user.read(session.path).split("\n")[1]).id;
      if (isEdited) session.add({ type: "context_edit", targetId: first, replacement: { content: "Do step1. Now" } });
      const before = prompts.length;
      isBroken = false;
      const { sent, known } = await coverage(user, session, prompts);
      assert.deepEqual([known, prompts.slice(before).some((prompt) => prompt.includes("step1."))], [sent, isEdited]);
    }
  });

  test("the Ollama of our own server is asked for its window, so that nothing is cut", async (t) => {
    const { user, session } = await archived(t);
    // This Ollama only tells its window, and could not answer a call to learn.
    user.configure({ ...JSON.parse(user.read(SETTINGS)), learningTokensPerDay: 0 });
    const models = [];
    const ollama = await serve(user, (body, request, response) => {
      if (request.url === "/api/generate") models[0] = { name: `${body.model}:latest`, context_length: 4096 };
      response.end(JSON.stringify(request.url === "/api/ps" ? { models } : { done: true }));
    });
    const vlm = { provider: "openai", api_base: `${ollama}/v1`, api_key: "none", model: "qwen3" };
    user.write(`${HOME}/ov.conf`, { server: { host: "127.0.0.1", port: user.gate.port }, vlm });
    const prompts = await serverChat(user, `Session ${session.id}`, notesOn);
    const { checkpoints } = await user.viking(["checkpoint", "run", session.path]);
    assert.match(checkpoints[0].narrative, /Steps 1 to (3\d|40) /);
    assert.ok(prompts.every((prompt) => tokensOf(prompt) <= 3072));
  });
});
