/** The servers that skill-hub talks to: git's own HTTP backend, an npm registry and an embeddings endpoint. */
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { runSync } from "../harness/deadline.ts";
import { serve } from "../harness/model.ts";
import { listen } from "../harness/ports.ts";

/** Serves the repositories in a user's home, and gives the origin. */
export async function gitServer(user) {
  const server = createServer(async (request, response) => {
    const { pathname, search } = new URL(request.url, "http://localhost");
    const env = {
      ...user.env,
      GIT_PROJECT_ROOT: user.home,
      GIT_HTTP_EXPORT_ALL: "1",
      GIT_PROTOCOL: request.headers["git-protocol"],
      REQUEST_METHOD: request.method,
      PATH_INFO: pathname,
      QUERY_STRING: search.slice(1),
      CONTENT_TYPE: request.headers["content-type"],
    };
    const reply = runSync("git", ["http-backend"], { env, input: await buffer(request), stdio: "pipe" });
    const end = reply.indexOf("\r\n\r\n");
    const lines = reply.toString("latin1", 0, end).split("\r\n");
    const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
    response.writeHead(Number.parseInt(Status, 10), headers).end(reply.subarray(end + 4));
  });
  const port = await listen(server);
  user.defer(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${port}`;
}

/** A registry with the package `@team/skills`, whose `tarballs` are by version. Its `latest` may be changed. */
export async function npmRegistry(user, tarballs) {
  const registry = { latest: Object.keys(tarballs)[0] };
  registry.url = await serve(user, (_body, request, response) => {
    if (request.url.endsWith(".tgz")) return response.end(tarballs[request.url.slice(1, -4)]);
    const versions = Object.entries(tarballs).map(([version, bytes]) => {
      const integrity = `sha512-${createHash("sha512").update(bytes).digest("base64")}`;
      const dist = { tarball: `http://${request.headers.host}/${version}.tgz`, integrity };
      return [version, { name: "@team/skills", version, dist }];
    });
    const { latest } = registry;
    response.end(
      JSON.stringify({ name: "@team/skills", "dist-tags": { latest }, versions: Object.fromEntries(versions) }),
    );
  });
  return registry;
}

/** A model that knows one synonym. `fault(texts, response)` may answer in its place. */
export async function endpoint(user, settings = {}) {
  const model = { texts: [], keys: new Set(), fault: undefined };
  model.url = await serve(user, async (body, request, response) => {
    model.keys.add(request.headers.authorization);
    if (request.url !== "/v1/embeddings") return response.writeHead(404).end();
    if (await model.fault?.(body.input, response)) return;
    model.texts.push(...body.input);
    const data = body.input.map((text, index) => ({
      index,
      embedding: /voice|zzvox/.test(text) ? [1, 0, 0.1] : [0, 1, 0.1],
    }));
    response.end(JSON.stringify({ data: data.reverse() }));
  });
  // A busy machine must not look like an endpoint that hangs.
  model.settings = { baseUrl: `${model.url}/v1/`, model: "m", timeoutMs: 60_000, ...settings };
  user.configure({ embeddings: model.settings });
  return model;
}
