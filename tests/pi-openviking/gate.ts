/** A relay in front of a real server, which notes each request and can play an outage. */
import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import { buffer } from "node:stream/consumers";

export class Gate {
  /** `{method, path, query, headers, body}` of each request, in order. */
  requests = [];
  /**
   * May be set to a function of a request. It gives nothing to let it through, `{status, body}` to answer in the
   * server's place, `"hang"` never to answer, or `{after}` to have a function run before the server's answer goes back.
   */
  intercept;

  static async open(box, target) {
    const gate = new Gate();
    gate.target = target;
    gate.server = createServer((request, response) => gate.#relay(request, response).catch(() => response.destroy()));
    await gate.up();
    gate.url = `http://127.0.0.1:${gate.port}`;
    box.defer(() => gate.down());
    return gate;
  }

  async up() {
    await once(this.server.listen(this.port ?? 0, "127.0.0.1"), "listening");
    this.port = this.server.address().port;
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
    const bytes = await buffer(request);
    const { pathname: path, search, searchParams: query } = new URL(request.url, this.target);
    const { method, headers } = request;
    const seen = { method, path, query, headers, body: bytes.length ? JSON.parse(bytes) : undefined };
    this.requests.push(seen);
    const order = await this.intercept?.(seen);
    if (order === "hang") return;
    if (order?.status) return response.writeHead(order.status, order.headers).end(JSON.stringify(order.body ?? {}));
    const [reply] = await once(
      forward(this.target + path + search, { method, headers, agent: false }).end(bytes),
      "response",
    );
    const body = await buffer(reply);
    await order?.after?.();
    response.writeHead(reply.statusCode, { ...reply.headers, connection: "keep-alive" }).end(body);
  }
}

/** The URIs that some requests asked the server to store, checks left out. */
export const written = (requests) =>
  requests.flatMap(({ body }) => (body?.skip_conflicts ? [] : (body?.operations ?? []))).map(({ uri }) => uri);
