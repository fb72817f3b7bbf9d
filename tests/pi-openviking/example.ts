/** A model-written week of work on one project, for the README's picture and the tests of the page. */
import { LOGS } from "./agent-logs.ts";
import { reply, text, toolCall } from "./page.ts";

const BEFORE = `export async function settle(invoice: Invoice) {
  const client = await pool.connect();
  await client.query(SETTLE, [invoice.id]);
  client.release();
}`;
const AFTER = `export async function settle(invoice: Invoice) {
  const client = await pool.connect();
  try {
    await client.query(SETTLE, [invoice.id]);
  } finally {
    client.release();
  }
}`;
const RECALLED = `<openviking-context>
- The job queue is in Postgres.
- Run the tests with \`npm test\` before each commit.
</openviking-context>`;
const FINDING = `The job **leaks a connection** for each invoice that fails, so the pool is empty after 20 of them.

| Run | Failed invoices | Connections left |
|---|--:|--:|
| Before | 20 | 0 |
| After | 20 | 20 |`;

const onDay = (day) => ({ timestamp: `2026-04-${day}T09:00:00.000Z` });

/** Writes the sessions and the memories. Gives the main session, and the ids of some of its entries. */
export async function exampleWork(user) {
  const queue = user.session(onDay(28));
  queue.say("user", "We dropped Redis. Move the job queue to Postgres.");
  reply(queue, "Done. Workers now take jobs with `FOR UPDATE SKIP LOCKED`.", 0.41);

  const chinese = user.session(onDay(29));
  chinese.say("user", "账单导出太慢了，帮我看看连接池的配置");
  reply(chinese, "连接池只有 **5** 个连接，而导出会同时开 20 个查询。建议把上限改为 20。", 0.12);

  const billing = user.session();
  const prompt = billing.say("user", "The nightly billing job dies after a few minutes. Find out why.");
  billing.add({ type: "custom_message", customType: "openviking-recall", content: RECALLED, display: true });
  reply(billing, [{ type: "thinking", thinking: "The log should say where it stops." }, text("I'll read the log.")]);
  const log = "02:00:01 settling 412 invoices\n02:03:17 Error: ECONNRESET while draining the ledger pool";
  const error = toolCall(billing, "bash", { command: "npm run billing -- --dry-run" }, log, true);
  toolCall(billing, "read", { path: "src/settle.ts" }, BEFORE);
  const edit = toolCall(billing, "edit", { path: "src/settle.ts", edits: [{ oldText: BEFORE, newText: AFTER }] }, "");
  reply(billing, FINDING, 0.18);
  billing.say("user", "Add a test for a failed invoice.");
  reply(billing, "```ts\nawait assert.rejects(settle(broken));\nassert.equal(pool.idleCount, 20);\n```");
  billing.say("user", "Good. Commit it.");
  reply(billing, "Committed.");

  new LOGS["claude-code"](user).prompt("Write the release notes for 2.4").reply("They are in `NEWS.md`.").save();
  new LOGS.codex(user).prompt("Why is the invoice PDF test flaky?").reply("It depends on the time zone.").save();

  const remember = async (kind, words, ...flags) => user.viking(["remember", "--category", kind, ...flags, words]);
  await remember("rule", "Run the tests with `npm test` before each commit.", "--pin");
  await remember("preference", "Keep commit subjects short.");
  await remember("decision", "The job queue runs on Redis.");
  const { memories } = await user.viking(["memory", "list"]);
  const redis = memories.find((memory) => memory.text.includes("Redis"));
  await remember("decision", "The job queue is in Postgres.", "--replaces", redis.id);
  await remember("fact", "账单导出使用单独的连接池。");
  await remember("fix", "ECONNRESET in the billing job came from a leaked connection: release it in `finally`.");
  return { billing, prompt, error, edit };
}
