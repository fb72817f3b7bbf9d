/** Nothing in the harness waits for ever. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { fetchWithin, runSync, until, within } from "./deadline.ts";
import { Gate } from "./gate.ts";
import { serve } from "./model.ts";
import { Sandbox } from "./sandbox.ts";

test("each kind of wait ends at its deadline and says what it waited for", async (t) => {
  const box = new Sandbox(t);
  const never = () => new Promise(() => {});
  await assert.rejects(within(never(), "a sign", 10), /gave up after 0.01 s waiting for a sign/);
  await assert.rejects(until(never, "a check that hangs", 10), /waiting for a check that hangs/);
  const url = await serve(box, (_body, request, response) => request.url === "/body" && response.write("a start"));
  for (const path of ["/head", "/body"]) {
    const text = fetchWithin(url + path, {}, 200).then((reply) => reply.text());
    await assert.rejects(text, new RegExp(`waiting for GET ${url}${path}`));
  }
  assert.throws(() => runSync("sleep", ["600"], { timeout: 10 }), /waiting for `sleep 600` to end/);
  // The first ignores the usual signal. The second ends at once, and its child holds the output open.
  for (const script of ["trap '' TERM; exec sleep 600", "while echo; do sleep 0.1; done &"]) {
    await assert.rejects(box.exec("sh", ["-c", script], { timeout: 200 }), /waiting for `sh -c .*` to end/);
  }
});

test("a cleanup that fails is reported, and the others still run", async () => {
  const box = new Sandbox();
  const { done } = box.start("sleep", ["600"]);
  box.defer(() => assert.fail("no luck"));
  await assert.rejects(box.close(), /no luck/);
  assert.equal((await done).signal, "SIGKILL");
});

/** Sends a request through a gate to a server that does not answer, and leaves. Gives the server's side of it. */
async function abandonedRequest(box, order?) {
  const arrived = Promise.withResolvers();
  const gate = await Gate.open(box, await serve(box, (_body, _request, response) => arrived.resolve(response)));
  gate.intercept = () => order;
  const connected = once(gate.server, "connection");
  const client = new AbortController();
  fetch(gate.url, { signal: client.signal }).catch(() => {});
  const response = await within(arrived.promise, "the request to reach the server");
  const [clientSocket] = await connected;
  client.abort();
  await until(() => clientSocket.closed, "the client to leave");
  return response;
}

test("the gate drops its connection to the server when its client leaves", async (t) => {
  const response = await abandonedRequest(new Sandbox(t));
  assert.ok(await until(() => response.closed, "the gate to hang up"));
});

test("a fault that needs the server's answer gets it even after the client has left", async (t) => {
  const answered = Promise.withResolvers();
  const response = await abandonedRequest(new Sandbox(t), { after: () => answered.resolve(true) });
  response.end("late");
  assert.ok(await within(answered.promise, "the gate to read the answer"));
});

test("a stuck test file fails the run with its cause, and a slow one does not", async (t) => {
  const box = new Sandbox(t);
  const files = {
    leak: ['test("leaks", () => { net.createServer().listen(0, "127.0.0.1"); });', /still has a server on port \d+/],
    blocked: ['test("blocks", () => { skipAhead(600); Atomics.wait(cell, 0, 0); });', /blocked in "blocks"/],
    outside: ["skipAhead(600); await new Promise(() => setInterval(() => {}, 1000));", /has run no test/],
    // Timers fire in the order in which they are due, so a sign of life is sent in each pause.
    slow: [
      'test("takes its time", async () => { for (const _ of "12345") await pause(300, skipAhead(300)); });',
      /pass 1/,
    ],
  };
  const watchdog = import.meta.resolve("./watchdog.ts");
  const head = `import net from "node:net"; import { test } from "node:test";
    import { setTimeout as pause } from "node:timers/promises"; import { skipAhead } from "${watchdog}";
    const cell = new Int32Array(new SharedArrayBuffer(4));`;
  const flags = ["--import", watchdog, "--test", "--test-reporter=spec"];
  const check = async ([name, [source, expected]]) => {
    const file = box.write(`${name}.test.mjs`, head + source);
    const env = name === "leak" ? { WATCHDOG_LINGER_SECONDS: "0" } : {};
    const { code, stdout } = await box.exec(process.execPath, [...flags, file], { env });
    assert.match(stdout, expected);
    assert.equal(code, name === "slow" ? 0 : 1, stdout);
  };
  await Promise.all(Object.entries(files).map(check));
});
