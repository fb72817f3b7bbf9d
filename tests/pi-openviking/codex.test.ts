/** A server that uses the Codex CLI's login goes on working when its token ends, and Codex keeps the login. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, lstatSync, mkdirSync, rmdirSync, statSync, symlinkSync } from "node:fs";
import { dirname } from "node:path";
import { after, before, describe, test } from "node:test";
import { until, within } from "../harness/deadline.ts";
import { serve } from "../harness/model.ts";
import { binary } from "../harness/sandbox.ts";
import { installServer } from "./install.ts";
import { adding, overview, SMALL_ARCHIVES } from "./memory.ts";
import { HOME, Owner, SLOW } from "./owner.ts";
import { VERSIONS } from "./servers.ts";
import { TOOL } from "./viking.ts";

const AUTH = "~/.codex/auth.json";
const PI_AUTH = "~/.pi/agent/auth.json";
const DAY = 86_400;
let issued = 0;

function token(secondsLeft) {
  const claims = { exp: Math.floor(Date.now() / 1000) + secondsLeft, jti: ++issued };
  return `e30.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.c2ln`;
}

/** Plays OpenAI: a refresh token works once, and the model answers only to the newest access token. */
async function openAi(owner) {
  const state = { renewals: 0, hold: undefined, tokens: undefined };
  state.issue = (secondsLeft) => {
    state.tokens = { id_token: token(3600), access_token: token(secondsLeft), refresh_token: `refresh-${issued}` };
    return state.tokens;
  };
  const origin = await serve(owner, async (body, request, response) => {
    const send = (status, document) => response.writeHead(status).end(JSON.stringify(document));
    if (request.url === "/oauth/token") {
      state.renewals++;
      const isValid = body?.grant_type === "refresh_token" && body.refresh_token === state.tokens.refresh_token;
      if (!isValid) return send(401, { error: { code: "refresh_token_reused" } });
      const tokens = state.issue(10 * DAY);
      await state.hold?.();
      return send(200, tokens);
    }
    if (request.headers.authorization !== `Bearer ${state.tokens.access_token}`) return send(401, { error: {} });
    const isLearning = JSON.stringify(body).includes("Give the changes as JSON");
    const content = [{ type: "output_text", text: isLearning ? adding() : overview("The login works") }];
    const output = [{ type: "message", role: "assistant", content }];
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify({ type: "response.completed", response: { output } })}\n\n`);
  });
  state.modelUrl = `${origin}/codex`;
  owner.env.OPENVIKING_CODEX_OAUTH_TOKEN_URL = `${origin}/oauth/token`;
  return state;
}

for (const version of VERSIONS) {
  describe(`OpenViking ${version} with the Codex login`, () => {
    let owner;
    let provider;
    const saved = () => JSON.parse(owner.read(AUTH));
    const unfinished = () => owner.session().turns(2, 3800).turns(1, 400).path;
    const checkpoint = (code = 0) => owner.viking(["checkpoint", "run", unfinished()], code, SLOW);

    /** Leaves Codex's file, and the copy that the server has made of it, with a token of this age. */
    function logIn(secondsLeft) {
      const tokens = { ...provider.issue(secondsLeft), account_id: "acct" };
      owner.write(AUTH, { auth_mode: "chatgpt", OPENAI_API_KEY: null, tokens, last_refresh: "2026-01-01T00:00:00Z" });
      const copy = `${HOME}/codex_auth.json`;
      if (existsSync(owner.path(copy))) owner.write(copy, { ...JSON.parse(owner.read(copy)), tokens });
      provider.renewals = 0;
    }

    before(async () => {
      owner = await Owner.create();
      // The installed server is shared with other tests, and so is its compiled Python.
      delete owner.env.PYTHONPYCACHEPREFIX;
      provider = await openAi(owner);
      owner.configure(SMALL_ARCHIVES);
      owner.write(PI_AUTH, "Pi's own login");
      for (const folder of [HOME, "~/.codex"]) mkdirSync(owner.path(folder), { recursive: true });
      symlinkSync(dirname(dirname(installServer(version))), owner.path(`${HOME}/venv`));
      symlinkSync(owner.write("~/dotfiles/auth.json", ""), owner.path(AUTH));
      logIn(5 * DAY);
      // As `setup --chat codex` writes it, but for the address: the server takes that from no variable.
      const vlm = { provider: "openai-codex", model: "m", temperature: 0, max_retries: 2, api_base: provider.modelUrl };
      owner.write(`${HOME}/ov.conf`, { server: { host: "127.0.0.1", port: owner.port }, vlm });
      await owner.viking(["setup", "--embedding", "none"], 0, SLOW);
    });
    after(() => owner.close());

    test("a token with time left is used as it is", async () => {
      const file = owner.read(AUTH);
      assert.equal((await checkpoint()).consumed, 1);
      assert.deepEqual([provider.renewals, owner.read(AUTH)], [0, file]);
    });

    test("an expired token is renewed once, in Codex's own file, and the running server takes it up", async () => {
      logIn(-DAY);
      const more = { added_later: { by: "Codex" } };
      owner.write(AUTH, { ...saved(), ...more });
      chmodSync(owner.path(AUTH), 0o640);
      const pid = owner.pid();
      for (const { checkpoints } of await Promise.all([checkpoint(), checkpoint()])) {
        assert.match(checkpoints[0].narrative, /The login works/);
      }
      const { last_refresh, ...rest } = saved();
      const tokens = { ...provider.tokens, account_id: "acct" };
      assert.deepEqual(rest, { auth_mode: "chatgpt", OPENAI_API_KEY: null, tokens, ...more });
      assert.ok(Date.parse(last_refresh) > Date.parse("2026-01-02"));
      assert.deepEqual([provider.renewals, owner.pid(), owner.read(PI_AUTH)], [1, pid, "Pi's own login"]);
      assert.deepEqual(
        [lstatSync(owner.path(AUTH)).isSymbolicLink(), statSync(owner.path(AUTH)).mode & 0o777],
        [true, 0o640],
      );
    });

    test("a command that is killed in the middle of a renewal does not log the user out", async () => {
      logIn(60);
      const { child, done } = owner.start(binary(TOOL), ["checkpoint", "run", unfinished()], { detached: true });
      const killed = new Promise((resolve) => child.on("exit", resolve));
      provider.hold = () => process.kill(-child.pid, "SIGKILL") && within(killed, "the command to end");
      assert.equal((await done).signal, "SIGKILL");
      provider.hold = undefined;
      await until(() => saved().tokens.refresh_token === provider.tokens.refresh_token, "the new token to be saved");
    });

    test("a login that OpenAI has ended is left alone, uses no attempt, and a new one is taken up", async () => {
      logIn(-DAY);
      provider.issue(DAY);
      const file = owner.read(AUTH);
      const { attempt, setback } = await checkpoint(1);
      assert.deepEqual([attempt, setback.kind, owner.read(AUTH)], [1, "modelUnavailable", file]);
      assert.match(`${setback.message} ${setback.hint}`, /refresh_token_reused.*codex login/);
      owner.write(AUTH, { ...saved(), tokens: provider.tokens });
      assert.equal((await checkpoint()).consumed, 1);
    });
  });
}

test("setup names the file of Codex's that it will rewrite, before it changes anything", async (t) => {
  const owner = await Owner.create(t);
  // Setup cannot take this lock, and so stops before it starts a server that would call OpenAI itself.
  mkdirSync(owner.path(`${HOME}/server.lock`), { recursive: true });
  const { code, stderr } = await owner.exec(binary(TOOL), ["setup", "--yes", "--chat", "codex"]);
  rmdirSync(owner.path(`${HOME}/server.lock`));
  assert.match(stderr, /will rewrite Codex's ~\/\.codex\/auth\.json.*`pi-openviking setup --chat none`/);
  assert.deepEqual([code, owner.has("ov.conf")], [2, false]);
});
