/**
 * `node agent-model.ts PORT SCRIPT LOG COMMAND...` runs a command beside a scripted model that speaks the protocols
 * of Claude Code, Codex and Gemini CLI, and appends each request to the file LOG.
 *
 * SCRIPT is JSON. The model makes all of its `calls: [{name, namespace?, input}]` at once, offered or not, and gives `answer`
 * when their results come back. A call whose input is text is to a free-form tool of Codex. With
 * `error: {status, body, above?}`, it refuses every request, or those of more than `above` characters.
 */
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const [port, scriptText, log, command, ...args] = process.argv.slice(2);
const script = JSON.parse(scriptText);
/** Every reply reports these tokens. `cached` is a part of `input`. */
const [input, cached, output] = [100, 60, 7];

function anthropic(model, calls) {
  const blocks = calls.map(({ name, input }, n) => [
    { type: "tool_use", id: `toolu_${n}`, name, input: {} },
    { type: "input_json_delta", partial_json: JSON.stringify(input) },
  ]);
  const answer = [
    { type: "text", text: "" },
    { type: "text_delta", text: script.answer },
  ];
  const usage = { input_tokens: input - cached, cache_read_input_tokens: cached, output_tokens: output };
  return [
    { type: "message_start", message: { id: `msg_${calls.length}`, role: "assistant", model, content: [], usage } },
    ...(calls.length ? blocks : [answer]).flatMap(([content_block, delta], index) => [
      { type: "content_block_start", index, content_block },
      { type: "content_block_delta", index, delta },
      { type: "content_block_stop", index },
    ]),
    { type: "message_delta", delta: { stop_reason: calls.length ? "tool_use" : "end_turn" }, usage },
    { type: "message_stop" },
  ];
}

function openai(_, calls) {
  const items = calls.map(({ name, namespace, input }, n) => ({
    name,
    namespace,
    call_id: `call_${n}`,
    ...(typeof input === "string"
      ? { type: "custom_tool_call", input }
      : { type: "function_call", arguments: JSON.stringify(input) }),
  }));
  const answer = { type: "message", role: "assistant", content: [{ type: "output_text", text: script.answer }] };
  const usage = {
    input_tokens: input,
    input_tokens_details: { cached_tokens: cached },
    output_tokens: output,
    total_tokens: input + output,
  };
  return [
    { type: "response.created", response: { id: "resp" } },
    ...(calls.length ? items : [answer]).map((item) => ({ type: "response.output_item.done", item })),
    { type: "response.completed", response: { id: "resp", usage } },
  ];
}

function google(modelVersion, calls) {
  const parts = calls.map(({ name, input }) => ({ functionCall: { name, args: input } }));
  const content = { role: "model", parts: calls.length ? parts : [{ text: script.answer }] };
  const usageMetadata = {
    promptTokenCount: input,
    cachedContentTokenCount: cached,
    candidatesTokenCount: output,
    totalTokenCount: input + output,
  };
  return [{ candidates: [{ content, finishReason: "STOP" }], usageMetadata, modelVersion }];
}

const PROTOCOLS = [
  { path: /\/messages(\?|$)/, events: anthropic, result: '"tool_result"' },
  { path: /\/responses$/, events: openai, result: '_call_output"' },
  { path: /:streamGenerateContent/, events: google, result: '"functionResponse"' },
];

const server = createServer(async (request, response) => {
  const body = await text(request);
  const protocol = PROTOCOLS.find(({ path }) => request.method === "POST" && path.test(request.url));
  if (!protocol) return response.writeHead(404).end();
  const model = JSON.parse(body).model ?? request.url.match(/models\/(.*):/)[1];
  appendFileSync(log, `${JSON.stringify({ model, headers: request.headers, body })}\n`);
  if (script.error && body.length > (script.error.above ?? 0)) {
    response.writeHead(script.error.status, { "content-type": "application/json" });
    return response.end(JSON.stringify(script.error.body));
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of protocol.events(model, body.includes(protocol.result) ? [] : (script.calls ?? []))) {
    response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
  }
  response.end();
});
server.listen(Number(port), "127.0.0.1", () => {
  spawn(command, args, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});
