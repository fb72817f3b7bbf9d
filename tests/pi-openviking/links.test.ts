import assert from "node:assert/strict";
import { existsSync, readdirSync, renameSync, rmSync } from "node:fs";
import { test } from "node:test";
import { assertBrokenLinkRefused, link, modeOf, moveAndLink } from "../harness/links.ts";
import { inTurn, scriptedModel } from "../harness/model.ts";
import { extension, runPi } from "../harness/pi.ts";
import { binary, until } from "../harness/sandbox.ts";
import { recorded } from "./live.ts";
import { TOOL, User, written } from "./viking.ts";

const SETTINGS = "~/.pi/pi-openviking.jsonc";
const HOME = "~/.pi/openviking";

test("a broken link in place of settings, credentials or a list of what is barred stops a sync", async (t) => {
  const user = await User.of(t);
  const session = user.session().turns();
  const sync = async () => (await user.viking(["sync", session.path], 2)).error;
  const inHome = ["ovcli.conf", "ov.conf", "purged", "purged/a.json", "forgotten", "forgotten/preferences.json"];
  for (const path of [SETTINGS, HOME, ...inHome.map((name) => `${HOME}/${name}`)]) {
    await assertBrokenLinkRefused(user, path, sync);
  }
  rmSync(user.path("~/.pi"), { recursive: true });
  await assertBrokenLinkRefused(user, "~/.pi", sync);
  assert.deepEqual(user.gate.take(), []);
});

test("a broken link in place of a project's forgotten memories stops what would bring them back", async (t) => {
  const user = await User.of(t);
  await user.viking(["forget", (await user.viking(["remember", "The kiln is rented"])).uri]);
  const list = `${HOME}/forgotten/${readdirSync(user.path(`${HOME}/forgotten`)).find((name) => name.endsWith(".json"))}`;
  rmSync(user.path(list));
  const search = async () => (await user.viking(["search", "--local", "kiln", "--session=a-model"], 2)).error;
  await assertBrokenLinkRefused(user, list, search);
  link(user, list, user.path("~/gone"));
  user.session().say("user", "The kiln is rented");
  assert.equal((await user.viking(["recall", "Is the kiln rented?"], 2)).error.kind, "brokenLink");
});

test("with a dangling settings link Pi carries on, uploads nothing and says why once", async (t) => {
  const user = await User.of(t);
  await scriptedModel(user, inTurn());
  link(user, SETTINGS, user.path("~/gone"));
  const { code, stderr } = await runPi(user, [...extension(TOOL), "hello"]);
  assert.deepEqual([code, stderr.match(/pi-openviking\.jsonc is a link to \S+gone/g).length], [0, 1]);
  assert.deepEqual([user.gate.take(), user.piSessions().length, existsSync(user.path("~/gone"))], [[], 1, false]);
});

test("the recorder stops uploading while the settings link dangles, and resumes when it is mended", async (t) => {
  const user = await User.of(t);
  user.configure({});
  moveAndLink(user, SETTINGS, 0o644);
  const session = user.session().turns();
  const args = ["--json-progress", "attend", `--session-id=${session.id}`, `--file=${session.path}`];
  const { child, output } = user.start(binary(TOOL), args, { input: null });
  const sync = () =>
    child.stdin.write(`${JSON.stringify({ type: "sync", trigger: "turn_end", leaf: session.leaf })}\n`);
  sync();
  await recorded(user, session.path);

  renameSync(user.path("~/dotfiles"), user.path("~/unmounted"));
  const warnings = () => output.stderr.match(/pi-openviking\.jsonc is a link to/g)?.length ?? 0;
  sync();
  await until(warnings, "a warning");
  user.gate.take();
  session.say("user", "a client's secret");
  sync();
  await user.viking(["sync", session.path], 2);
  assert.deepEqual(written(user.gate.take()), []);

  renameSync(user.path("~/unmounted"), user.path("~/dotfiles"));
  sync();
  await recorded(user, session.path);
});

test("credentials are written through a link, and their backup stays out of the dotfiles", async (t) => {
  const user = await User.of(t);
  user.write(`${HOME}/ovcli.conf`, { url: "http://127.0.0.1:9", timeout: 5 });
  const isKept = moveAndLink(user, `${HOME}/ovcli.conf`, 0o644);
  await user.viking(["credentials", "--url", user.gate.url, "--key-stdin"], 0, { input: user.server.key });
  isKept(0o600);
  assert.equal(JSON.parse(user.read("~/dotfiles/ovcli.conf")).url, user.gate.url);
  const backup = `${HOME}/${readdirSync(user.path(HOME)).find((name) => name.includes(".bak."))}`;
  assert.deepEqual([JSON.parse(user.read(backup)).url, modeOf(user, backup)], ["http://127.0.0.1:9", 0o600]);
  assert.deepEqual(readdirSync(user.path("~/dotfiles")), ["ovcli.conf"]);
});
