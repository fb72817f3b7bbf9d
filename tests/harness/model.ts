/** A scripted OpenAI-compatible chat model on loopback. */
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { listen } from "./ports.ts";

/** Serves `handle(body, request, response)` on a free loopback port until the sandbox closes. */
export async function serve(box, handle) {
  const server = createServer(async (request, response) => {
    const body = await json(request).catch(() => undefined);
    // A client that is stopped in the middle of a request has asked nothing.
    if (request.complete) await handle(body, request, response);
  });
  const port = await listen(server);
  box.defer(() => {
    server.closeAllConnections();
    server.close();
  });
  return `http://127.0.0.1:${port}`;
}

/** The text of a chat message, whichever shape its content has. */
export function textOf(message) {
  const content = message?.content ?? "";
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
}

let callCount = 0;

function send(body, reply, response) {
  if (reply.status) {
    response.writeHead(reply.status, { "content-type": "application/json", ...reply.headers });
    return response.end(JSON.stringify({ error: { message: reply.error ?? "scripted failure" } }));
  }
  const calls = reply.calls?.map(({ name, args }, index) => ({
    index,
    id: `call_${++callCount}`,
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
  }));
  const message = { role: "assistant", content: reply.text ?? null, tool_calls: calls };
  const finish_reason = reply.finish ?? (calls ? "tool_calls" : "stop");
  const prompt_tokens = Math.ceil(JSON.stringify(body.messages).length / 4);
  const completion_tokens = Math.ceil(JSON.stringify(message).length / 4);
  const usage = reply.usage ?? { prompt_tokens, completion_tokens, total_tokens: prompt_tokens + completion_tokens };
  const head = { id: "scripted", created: 0, model: body.model };
  if (!body.stream) {
    response.writeHead(200, { "content-type": "application/json" });
    const choices = [{ index: 0, message, finish_reason }];
    return response.end(JSON.stringify({ ...head, object: "chat.completion", choices, usage }));
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const chunk of [
    { choices: [{ index: 0, delta: message }] },
    { choices: [{ index: 0, delta: {}, finish_reason }] },
    { choices: [], usage },
  ]) {
    response.write(`data: ${JSON.stringify({ ...head, object: "chat.completion.chunk", ...chunk })}\n\n`);
  }
  response.end("data: [DONE]\n\n");
}

/**
 * Starts a model. `script(body, request)` may be async. It returns a string, `{text, calls: [{name, args}], finish,
 * usage}` or `{status, error, headers}`. It should decide from the messages, so that parallel calls work.
 */
export async function chatEndpoint(box, script) {
  const requests = [];
  const origin = await serve(box, async (body, request, response) => {
    requests.push(body);
    const reply = await script(body, request);
    send(body, typeof reply === "string" ? { text: reply } : reply, response);
  });
  return { baseUrl: `${origin}/v1`, requests };
}

/** As `chatEndpoint`, and registers the model with the sandbox's Pi as `mock/<id>` for each of `models`. */
export async function scriptedModel(box, script, models = [{ id: "main" }]) {
  const { baseUrl, requests } = await chatEndpoint(box, script);
  box.write("~/.pi/agent/models.json", {
    providers: { mock: { baseUrl, api: "openai-completions", apiKey: "x", models } },
  });
  return { baseUrl, requests };
}

/** A script that gives `replies` in turn, counting the model's turns since the last user message. */
export const inTurn =
  (...replies) =>
  (body) => {
    const since = body.messages.slice(body.messages.findLastIndex((message) => message.role === "user"));
    const reply = replies[since.filter((message) => message.role === "assistant").length] ?? "done";
    return typeof reply === "function" ? reply(body) : reply;
  };
