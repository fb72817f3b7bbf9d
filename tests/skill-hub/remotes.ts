/** The servers that skill-hub talks to: git's own HTTP backend, an npm registry and an embeddings endpoint. */
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { runSync } from "../harness/deadline.ts";
import { serve } from "../harness/model.ts";
import { listen } from "../harness/ports.ts";
import { skillText } from "./hub.ts";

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

/** Makes `~/forge/team/skills.git` the repository team/skills of GitHub and GitLab, for the users' own git. */
export function forge(owner, ...others) {
  for (const user of [owner, ...others]) {
    for (const host of ["github.com", "gitlab.com"])
      user.git(".", "config", "--global", "--add", `url.${owner.path("~/forge")}/.insteadOf`, `https://${host}/`);
  }
  const dir = "~/forge/team/skills.git";
  return {
    dir,
    skill: (name, body?, folder = `skills/${name}`) =>
      owner.write(`${dir}/${folder}/SKILL.md`, skillText(name, `Does ${name} work.`, body)),
    commit: () => owner.commit(dir),
  };
}

/** A site that serves `files` by their paths. A function among them answers by itself. */
export async function site(user, files) {
  return serve(user, (_body, request, response) => {
    const file = files[decodeURI(new URL(request.url, "http://site").pathname)];
    if (typeof file === "function") return file(response);
    if (file === undefined) return response.writeHead(404).end();
    response.end(typeof file === "string" || Buffer.isBuffer(file) ? file : JSON.stringify(file));
  });
}

/** A zip of `entries`, each `[name, text, mode]`, as Python writes it. */
export function zip(...entries) {
  const script = `
import io, json, sys, zipfile
out = io.BytesIO()
with zipfile.ZipFile(out, "w") as archive:
    for name, text, *mode in json.load(sys.stdin):
        entry = zipfile.ZipInfo(name)
        entry.external_attr = (mode or [0o100644])[0] << 16
        archive.writestr(entry, bytes(text) if isinstance(text, int) else text, zipfile.ZIP_DEFLATED)
sys.stdout.buffer.write(out.getvalue())`;
  return runSync("python3", ["-c", script], { input: JSON.stringify(entries) });
}
