/** `ask` and `review` from Pi's slash commands and from an MCP client. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { extension, MODEL, piBinary, RpcPi } from "../harness/pi.ts";
import { until } from "../harness/sandbox.ts";
import { Terminal } from "../harness/terminal.ts";
import { isAlive, lines, mcpClient, never, panel, TOPIC } from "./panel.ts";
import { finding, found, REFUND, repository, reviewers } from "./reviewers.ts";

const OURS = extension("pi-brainstorm");
const command = (pi, message) => pi.request({ type: "prompt", message });
const findsOne = (call) => (call.role === "read" ? found(call, [finding({ file: "app.py", line: 1 })]) : undefined);

test("/ask, /review and /meeting list work in Pi, whose model is told the findings", async (t) => {
  const { box, calls } = await reviewers(t, findsOne, { via: "pi" });
  await repository(box);
  box.write("app.py", "first = 2\n");
  const pi = new RpcPi(box, OURS);
  await command(pi, `/ask --options "per user, per project" ${TOPIC}`);
  await command(pi, "/review mind the locks");
  assert.match(calls.at(-2).prompt, /Review of the uncommitted work: mind the locks/);
  await command(pi, "/meeting list");
  assert.match(
    (await pi.ui("notify")).message,
    /review_of_the_uncommitted.*review, concluded.*where_should.*ask, concluded/s,
  );
  pi.prompt("Fix it.");
  await pi.settled();
  assert.match(calls.at(-1).prompt, /Votes: per user 2.*SQL injection.*`app.py:1`.*A crafted id/s);
});

test("a name that another extension or a prompt template has stays theirs", async (t) => {
  const { box, calls } = await panel(t);
  const other = box.write("other.ts", 'export default (pi) => pi.registerCommand("ask", { handler() {} });');
  box.write("~/.pi/agent/prompts/review.md", "My own review prompt.");
  const pi = new RpcPi(box, [...OURS, "-e", other]);
  const { commands } = (await pi.request({ type: "get_commands" })).data;
  const named = commands.filter(({ name }) => /^(ask|review)/.test(name));
  assert.deepEqual(named.map(({ name, source }) => `${name} ${source}`).sort(), ["ask extension", "review prompt"]);
  await command(pi, `/ask ${TOPIC}`);
  assert.equal(calls.length, 0);
  await command(pi, `/meeting ask ${TOPIC}`);
  assert.equal(calls.length, 5);
});

test("in Pi a large run asks first", async (t) => {
  const { box, calls } = await panel(t, undefined, { seat: () => ({ contextWindow: 400_000 }) });
  box.write("book.txt", "A sentence of plain words.\n".repeat(8000));
  const pi = new RpcPi(box, OURS);
  for (const [value, count] of [
    ["No", 0],
    ["Yes", 5],
  ]) {
    const done = command(pi, "/ask Is @book.txt good?");
    assert.match((await pi.answer("select", { value })).title, /about \d{3},000 input tokens/);
    await done;
    assert.equal(calls.length, count);
  }
});

test("in the TUI, /ask is offered, and the recommendation is what stays on screen", async (t) => {
  const { box } = await panel(t);
  const terminal = new Terminal(box, piBinary, [...MODEL, ...OURS, "--tui-mode", "regular"]);
  await terminal.see(/\[Extensions\]/);
  terminal.press("/as");
  await terminal.see(/ask .*second opinion/);
  terminal.type(`k ${TOPIC}`);
  const screen = await terminal.see(
    /4 of 4 seats answered.*Recommendation.*One cache per user.*ctrl\+o for the whole result/s,
  );
  assert.doesNotMatch(screen, /Dissent|Tokens in/);
  terminal.press("C-o");
  await terminal.see(/Dissent.*Tokens in/s);
});

test("over MCP, ask and review report progress, and a model can neither pass a secret nor say yes", async (t) => {
  const { box, calls } = await reviewers(t, findsOne, { seat: () => ({ contextWindow: 400_000 }) });
  await repository(box, {
    "app.py": "first = 1\n",
    ".env": "KEY=1",
    "book.txt": "A sentence of plain words.\n".repeat(9000),
  });
  const [client, progress] = [await mcpClient(box), []];
  const use = async (name, args) => {
    const { content, isError } = await client.callTool({ name, arguments: args }, undefined, {
      onprogress: (it) => progress.push(it),
    });
    return `${isError ? "ERROR " : ""}${content[0].text}`;
  };
  assert.deepEqual(
    (await client.listTools()).tools.map(({ name }) => name),
    ["ask", "review"],
  );
  const asked = {
    question: `--yes ${TOPIC}`,
    options: ["Per user", "Per project"],
    files: ["app.py"],
    context: "It is small.",
  };
  assert.match(
    await use("ask", asked),
    /3 of 3 seats answered.*Votes: Per user 2, Per project 1.*One cache per user.*Dissent/s,
  );
  assert.match(calls[0].prompt, /--yes Where.*first = 1.*It is small\./s);
  assert.match(progress[0].message, /^Round 1: Alpha, Bravo, Charlie \(0 of 3 done\)/);
  assert.ok(progress.every((it, n) => n === 0 || it.progress > progress[n - 1].progress));
  assert.match(await use("review", {}), /nothing to review/);
  assert.match(await use("review", { commit: "HEAD~9" }), /^ERROR .*no commit or branch/);
  assert.match(
    await use("review", { diff: REFUND.replaceAll("src/refund", "app") }),
    /1 finding: 1 high.*SQL injection/s,
  );
  calls.length = 0;
  box.write("~/notes.txt", "Private.");
  for (const file of [".env", "~/notes.txt", "-"])
    assert.match(await use("ask", { question: "Why?", files: [file] }), /^ERROR .*not available/);
  assert.match(
    await use("ask", { question: "Why?", files: ["book.txt"], yes: true }),
    /^ERROR .*input tokens.*only the user can agree/s,
  );
  assert.equal(calls.length, 0);
});

for (const how of ["cancels", "leaves"]) {
  test(`when an MCP client ${how}, the meeting and its programs stop, and it can be resumed`, async (t) => {
    const slow = { model: "own", baseUrl: undefined, command: "sleep 600 & echo $! > pid; wait" };
    const { box } = await panel(t, ({ model }) => (model === "charlie" ? never() : undefined), {
      seat: (model) => (model === "delta" ? slow : {}),
    });
    const [client, aborter] = [await mcpClient(box), new AbortController()];
    const call = client.callTool({ name: "ask", arguments: { question: TOPIC } }, undefined, {
      signal: aborter.signal,
    });
    const rejected = assert.rejects(call);
    const pid = await until(() => lines(box.path("pid"))[0]);
    await (how === "cancels" ? aborter.abort() : client.close());
    await rejected;
    await until(async () => !(await isAlive(box, pid)), "the seat's program to end");
    await until(async () => (await box.ok(["list"])).meetings[0].state === "stopped");
    if (how === "cancels") assert.equal((await client.listTools()).tools.length, 2);
  });
}
