/** A proxy in front of a test server, which notes each request and can play an outage or any network fault. */
import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import { buffer } from "node:stream/consumers";
import { listen } from "./ports.ts";

/** What can go wrong with one request, as orders for `Gate.intercept`. The last four reach the server first. */
export const NETWORK_FAULTS = {
  "a reset": "reset",
  "a hang": "hang",
  "a 429": { status: 429, headers: { "retry-after": "1" }, body: { error: { message: "slow down" } } },
  "a 500": { status: 500, body: { error: { message: "something broke" } } },
  "a reply that is cut off": "cut",
  "a reply that is not JSON": { rewrite: () => "<html><body>Sign in to this network</body></html>" },
  "a reply of another shape": { rewrite: () => '{"unexpected":[null]}' },
  "a lost answer": "lose",
};

const parsed = (bytes, headers) =>
  bytes.length && headers["content-type"]?.includes("json") ? JSON.parse(bytes) : undefined;

export class Gate {
  /** `{method, path, query, headers, body}` of each request, in order, and the server's `status` once it answers. */
  requests = [];
  /**
   * May be set to a function of a request. It gives nothing to let it through, `{status, headers, body}` to answer in
   * the server's place, `"hang"` never to answer, or `"reset"`. Once the server has answered, `{after}` runs a function,
   * `{rewrite}` maps the reply's body, `{instead: {status, body}}` replaces the reply, `"cut"` sends half of it, and
   * `"lose"` sends none. Under these five the server may finish even if the client leaves. Any other request is dropped
   * with its client, as on a direct line.
   */
  intercept;
  #closed = new AbortController();

  static async open(box, target) {
    const gate = new Gate();
    gate.target = target;
    gate.server = createServer((request, response) => gate.#relay(request, response).catch(() => response.destroy()));
    await gate.up();
    gate.url = `http://127.0.0.1:${gate.port}`;
    box.defer(() => {
      gate.down();
      gate.#closed.abort();
    });
    return gate;
  }

  async up() {
    this.port = await listen(this.server, this.port);
  }

  /** Refuses connections, as a server that is not running does. */
  down() {
    this.server.close();
    this.server.closeAllConnections();
  }

  /** The requests made since the last call. */
  take() {
    return this.requests.splice(0);
  }

  async #relay(request, response) {
    const clientLeft = new AbortController();
    response.on("close", () => clientLeft.abort());
    const bytes = await buffer(request);
    const { pathname: path, search, searchParams: query } = new URL(request.url, this.target);
    const { method, headers } = request;
    const seen = { method, path, query, headers, body: parsed(bytes, headers) };
    this.requests.push(seen);
    const order = await this.intercept?.(seen);
    if (order === "hang") return;
    if (order === "reset") return request.socket.resetAndDestroy();
    const answer = (own) => response.writeHead(own.status, own.headers).end(JSON.stringify(own.body ?? {}));
    if (order?.status) return answer(order);
    const signal = order ? this.#closed.signal : clientLeft.signal;
    const forwarded = forward(this.target + path + search, { method, headers, agent: false, signal });
    const [reply] = await once(forwarded.on("error", () => response.destroy()).end(bytes), "response");
    seen.status = reply.statusCode;
    const whole = await buffer(reply);
    await order?.after?.();
    if (order === "lose") return response.destroy();
    if (order?.instead) return answer(order.instead);
    const body = Buffer.from(order?.rewrite?.(whole) ?? whole);
    const { "transfer-encoding": _, ...kept } = reply.headers;
    response.writeHead(reply.statusCode, { ...kept, "content-length": body.length, connection: "keep-alive" });
    if (order === "cut") response.write(body.subarray(0, body.length >> 1), () => response.destroy());
    else response.end(body);
  }
}
