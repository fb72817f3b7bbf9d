/** What `setup` downloads goes through the user's proxy, unless it comes from loopback. */
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { delimiter, dirname } from "node:path";
import { test } from "node:test";
import { listen } from "../harness/ports.ts";
import { uv } from "./install.ts";
import { HOME, Owner, SLOW } from "./owner.ts";
import { TOOL } from "./viking.ts";

const MODEL = "/CompendiumLabs/bge-small-zh-v1.5-gguf/resolve/main/bge-small-zh-v1.5-f16.gguf";
const MODEL_FILE = "models/bge-small-zh-v1.5-f16.gguf";

/**
 * One server that is both a proxy and the site behind it. `near` is its address on loopback, and `far` is one that
 * no program takes for loopback. The site has the model and no packages, so each setup ends at the install.
 */
async function network(t, { hasUv = true, model = "GGUF and weights" } = {}) {
  const owner = await Owner.create(t);
  const seen = { proxied: [], direct: [] };
  const server = createServer((request, response) => {
    const path = new URL(request.url, "http://site").pathname;
    seen[request.url.startsWith("/") ? "direct" : "proxied"].push(path);
    if (path === MODEL) response.writeHead(302, { location: "/stored" }).end();
    else response.writeHead(path === "/stored" ? 200 : 404).end(model);
  });
  server.on("connect", (request, socket) => {
    seen.proxied.push(request.url);
    socket.on("error", () => {}).end("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  const port = await listen(server);
  owner.defer(() => server.close().closeAllConnections());
  const [near, far] = [`http://127.0.0.1:${port}`, `http://0.0.0.0:${port}`];
  for (const name of Object.keys(owner.env).filter((name) => /_proxy$|^UV_.*INDEX/i.test(name))) delete owner.env[name];
  Object.assign(owner.env, { UV_NO_CONFIG: "1", UV_DEFAULT_INDEX: `${near}/simple`, PIP_CONFIG_FILE: "/dev/null" });
  Object.assign(owner.env, { PIP_DISABLE_PIP_VERSION_CHECK: "1", PIP_RETRIES: "0" });
  if (hasUv) owner.env.PATH = dirname(uv().program) + delimiter + owner.env.PATH;
  const setUp = async (env, ...flags) =>
    (await owner.viking(["setup", "--port", owner.port, ...flags], 2, { ...SLOW, env })).error;
  return { owner, seen, port, near, far, setUp };
}

test("the local model comes from HF_ENDPOINT, through the proxy that any usual variable names", async (t) => {
  for (const name of ["HTTP_PROXY", "http_proxy", "ALL_PROXY"]) {
    const { owner, seen, near, far, setUp } = await network(t);
    await setUp({ [name]: near, HF_ENDPOINT: `${far}/` }, "--embedding", "local");
    assert.deepEqual([seen.proxied, owner.read(`${HOME}/${MODEL_FILE}`)], [[MODEL, "/stored"], "GGUF and weights"]);
  }
});

test("HTTPS_PROXY is asked for a tunnel, and its refusal names the address and the ways out", async (t) => {
  const { seen, port, near, setUp } = await network(t);
  const error = await setUp({ HTTPS_PROXY: near, HF_ENDPOINT: `https://0.0.0.0:${port}` }, "--embedding", "local");
  assert.deepEqual([error.kind, seen], ["download", { proxied: [`0.0.0.0:${port}`], direct: [] }]);
  assert.match(`${error.message} ${error.hint}`, /f16\.gguf.*HTTPS_PROXY.*HF_ENDPOINT/);
});

test("a SOCKS proxy in ALL_PROXY is used", async (t) => {
  const { owner, port, far, setUp } = await network(t);
  let tunnels = 0;
  const socks = createTcpServer((client) => {
    client.on("error", () => {});
    client.once("data", () => {
      client.write(Buffer.from([5, 0]));
      client.once("data", () => {
        tunnels++;
        client.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
        client.pipe(connect(port, "127.0.0.1").on("error", () => {})).pipe(client);
      });
    });
  });
  const proxy = `socks5://127.0.0.1:${await listen(socks)}`;
  owner.defer(() => void socks.close());
  await setUp({ ALL_PROXY: proxy, HF_ENDPOINT: far }, "--embedding", "local");
  assert.deepEqual([tunnels, owner.has(MODEL_FILE)], [2, true]);
});

test("the model comes directly from loopback and from a host in NO_PROXY", async (t) => {
  for (const isNear of [true, false]) {
    const { owner, seen, near, far, setUp } = await network(t);
    const env = isNear ? { HF_ENDPOINT: near } : { HF_ENDPOINT: far, NO_PROXY: "0.0.0.0" };
    await setUp({ HTTP_PROXY: near, ...env }, "--embedding", "local");
    assert.deepEqual([seen.proxied, owner.has(MODEL_FILE)], [[], true]);
  }
});

test("an earlier install gets the model in the server's own folder, through the server's proxy", async (t) => {
  const { owner, seen, near, far, setUp } = await network(t);
  const dense = { provider: "local", model: "bge-small-zh-v1.5-f16", dimension: 512 };
  owner.write(`${HOME}/ov.conf`, { server: { host: "127.0.0.1", port: owner.port }, embedding: { dense } });
  owner.configure({ managedServer: { proxy: { http: near } } });
  for (const _time of [1, 2]) await setUp({ HF_ENDPOINT: far });
  assert.deepEqual(seen.proxied, [MODEL, "/stored"]);
  assert.equal(owner.read(`~/.cache/openviking/${MODEL_FILE}`), "GGUF and weights");
});

test("a page in the model's place is not kept", async (t) => {
  const { owner, near, setUp } = await network(t, { model: "<html>Log in first" });
  assert.match((await setUp({ HF_ENDPOINT: near }, "--embedding", "local")).message, /not a model/);
  assert.equal(owner.has(MODEL_FILE), false);
});

test("without a choice no model is downloaded, and the help says whom the local one is for", async (t) => {
  const { owner, seen, near, setUp } = await network(t);
  for (const flags of [[], ["--yes"]]) await setUp({ HF_ENDPOINT: near }, ...flags);
  assert.deepEqual([...new Set(seen.direct)], ["/simple/openviking/"]);
  assert.match((await owner.run(TOOL, ["setup", "--help"])).stdout, /local: +For Chinese text only/);
});

for (const [what, path, hasUv, settings] of [
  ["uv's packages", /^\/simple\/openviking/, true, (site) => ({ UV_DEFAULT_INDEX: `${site}/simple` })],
  [
    "uv's Python",
    /^\/python\//,
    true,
    (site) => ({ UV_PYTHON_INSTALL_MIRROR: `${site}/python`, UV_PYTHON_DOWNLOADS: "auto", UV_MANAGED_PYTHON: "1" }),
  ],
  ["pip's uv", /^\/simple\/uv/, false, (site) => ({ PIP_INDEX_URL: `${site}/simple`, PIP_TRUSTED_HOST: "0.0.0.0" })],
  ["uv's archive", /^\/releases\/uv-/, false, (site) => ({ PI_OPENVIKING_UV_MIRROR: `${site}/releases` })],
]) {
  test(`the download of ${what} goes through the proxy, unless it is from loopback or in NO_PROXY`, async (t) => {
    for (const [site, spared, way] of [
      ["far", "other.example", "proxied"],
      ["near", "other.example", "direct"],
      ["far", "0.0.0.0", "direct"],
    ]) {
      const { seen, setUp, ...sites } = await network(t, { hasUv });
      await setUp({ HTTP_PROXY: sites.near, HTTPS_PROXY: sites.near, NO_PROXY: spared, ...settings(sites[site]) });
      const ways = Object.keys(seen).filter((name) => seen[name].some((asked) => path.test(asked)));
      assert.deepEqual(ways, [way], `${site} site, NO_PROXY=${spared}`);
    }
  });
}
