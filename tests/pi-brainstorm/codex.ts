/** A stand-in on loopback for the service behind a Codex login, over WebSocket and over server-sent events. */
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { listen } from "../harness/ports.ts";

const WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const [TEXT_FRAME, CLOSE_FRAME] = [0x81, 0x88];

function eventsOf(text) {
  const item = { type: "message", id: "msg_1", role: "assistant", content: [{ type: "output_text", text }] };
  const usage = { input_tokens: 9, output_tokens: 9, total_tokens: 18 };
  return [
    { type: "response.output_item.added", output_index: 0, item: { ...item, content: [] } },
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: { id: "resp_1", status: "completed", output: [item], usage } },
  ].map((event) => JSON.stringify(event));
}

/** A frame for 126 to 65,535 bytes. The padding is white space, which JSON allows. */
function frame(json) {
  const payload = Buffer.from(json.padEnd(126));
  return Buffer.concat([Buffer.from([TEXT_FRAME, 126, payload.length >> 8, payload.length & 255]), payload]);
}

/** Registers `codex/model`, which always answers `text`. Gives a list that grows by each call's transport. */
export async function codexModel(box, text) {
  const transports = [];
  const server = createServer((request, response) => {
    transports.push("sse");
    response.writeHead(200, { "content-type": "text/event-stream" });
    const stream = eventsOf(text).map((event) => `data: ${event}\n\n`);
    request.resume().on("end", () => response.end(stream.join("")));
  });
  server.on("upgrade", (request, socket) => {
    transports.push("websocket");
    const accept = createHash("sha1")
      .update(request.headers["sec-websocket-key"] + WEBSOCKET_GUID)
      .digest("base64");
    socket.write(
      `HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`,
    );
    socket.once("data", () => socket.write(Buffer.concat(eventsOf(text).map(frame))));
    socket.on("data", (bytes) => bytes[0] === CLOSE_FRAME && socket.end(Buffer.from([CLOSE_FRAME, 0])));
    socket.on("error", () => {});
    box.defer(() => socket.destroy());
  });
  await listen(server);
  box.defer(() => server.close().closeAllConnections());

  // Pi reads the account from the login's token.
  const claims = btoa(JSON.stringify({ "https://api.openai.com/auth": { chatgpt_account_id: "account" } }));
  const baseUrl = `http://127.0.0.1:${server.address().port}`;
  const codex = { baseUrl, api: "openai-codex-responses", apiKey: `x.${claims}.x`, models: [{ id: "model" }] };
  box.write("~/.pi/agent/models.json", { providers: { codex } });
  return transports;
}
