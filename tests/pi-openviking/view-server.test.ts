/** The server of `pi-openviking view`: whom it answers, what it outlasts, and how Pi starts it. */
import assert from "node:assert/strict";
import { appendFileSync, chmodSync, existsSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { dirname } from "node:path";
import { test } from "node:test";
import { fetchWithin, until } from "../harness/deadline.ts";
import { scriptedModel } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { localMemories } from "./memory.ts";
import { startView } from "./page.ts";
import { TOOL, User } from "./viking.ts";

/** The status of a request. Unlike `fetch`, this can set `Host`. */
const statusOf = (url, headers = {}, body?) =>
  new Promise((resolve, reject) => {
    const sent = request(url, { headers, method: body ? "POST" : "GET" }, (reply) =>
      resolve(reply.resume().statusCode),
    );
    sent.on("error", reject).end(body);
  });
const textAt = async (url) => (await fetchWithin(url)).text();

test("a request needs the token, our host and no other origin", async (t) => {
  const user = new User(t);
  const { url } = await startView(user);
  const { origin, port, pathname } = new URL(url);
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+\/[\da-f]{32}\/$/);
  assert.notEqual(new URL((await startView(user)).url).pathname, pathname);
  for (const path of ["/", "/style.css", `/${"0".repeat(32)}/`, `${pathname.slice(0, -2)}/`, `/x${pathname}`]) {
    assert.equal(await statusOf(origin + path), 403, path);
  }
  const form = "action=remember&text=A+fact+from+a+form.";
  const strangers = [{ host: `example.test:${port}` }, { origin: "http://example.test" }, { origin: "null" }];
  for (const headers of strangers) assert.equal(await statusOf(`${url}change`, headers, form), 403);
  assert.equal(await statusOf(`${url}change?${form}`), 404);
  assert.deepEqual(await localMemories(user), []);
  assert.equal(await statusOf(`${url}change`, { origin }, form), 200);
  const policy = (await fetchWithin(url)).headers.get("content-security-policy");
  assert.match(policy, /^default-src 'none'; script-src 'self';/);
});

test("bad requests and damaged files get an answer, and the server goes on", async (t) => {
  const user = new User(t);
  const session = user.session().turns();
  appendFileSync(session.path, '{"type":"mess\n\0\xff\n');
  session.leaf = "torn";
  session.say("user", "After the damage");
  user.write("~/.pi/agent/sessions/--project--/noise.jsonl", Buffer.from([0xff, 0, 10, 123]));
  const { url, child } = await startView(user);
  const garbage = connect(new URL(url).port, "127.0.0.1").end("\0 nonsense\r\n\r\n");
  await new Promise((closed) => garbage.resume().on("close", closed));
  for (const [screen, status] of [
    ["nowhere", 404],
    ["session?id=../../etc", 404],
    [`summary?file=${user.write("notes.jsonl", "{}")}`, 404],
    [`session?id=${session.id}&page=99999999999999999999&entry=%ff&leaf=%00`, 200],
    ["?since=whenever", 200],
  ]) {
    assert.equal(await statusOf(url + screen), status, screen);
  }
  assert.equal(await statusOf(`${url}recall`, {}, `prompt=${"x".repeat(1 << 20)}`), 413);
  assert.match(await textAt(`${url}session?id=${session.id}`), /Line 6 of the file is left out.*After the damage/s);
  assert.match(await textAt(`${url}export?id=${session.id}`), /Done\..*has lost the entry.*After the damage/s);
  assert.equal(child.exitCode, null);
});

test("a folder that is bypassed while the page is open is gone from it", async (t) => {
  const user = new User(t);
  const session = user.session({ cwd: user.path("~/private") }, "--private--");
  session.say("user", "A private marmot");
  user.write("~/private/notes", "");
  await user.viking(["-C", user.path("~/private"), "remember", "A private marmot sleeps."]);
  const { url } = await startView(user);
  const lists = ["?project=all", "?project=all&q=marmot", "memory?project=all"];
  const screens = [...lists, `session?id=${session.id}`, `export?id=${session.id}`];
  const showing = () => Promise.all(screens.map(async (screen) => /A private/.test(await textAt(url + screen))));
  assert.deepEqual(await showing(), Array(5).fill(true));
  user.configure({ bypassPatterns: ["**/private"] });
  assert.deepEqual(await showing(), Array(5).fill(false));
  const { id } = await user.viking(["remember", "A private marmot sleeps."]);
  const body = new URLSearchParams({ action: "forget", project: "all", id });
  const forgotten = await fetchWithin(`${url}change`, { method: "POST", body });
  assert.deepEqual(await forgotten.json(), { message: "Forgot 1 memory." });
});

test("a memory is masked by its own project's .env, and an edit that leaves its text keeps the real one", async (t) => {
  const [user, fact] = [new User(t), "The shop's host is plumtree99."];
  const project = dirname(user.write("~/shop/notes", ""));
  await user.viking(["-C", project, "remember", fact]);
  user.write("~/shop/.env", "DB_PASSWORD=plumtree99");
  const { url } = await startView(user);
  for (const screen of ["memory?project=all", "?project=all&q=shop"]) {
    assert.match(await textAt(url + screen), /host is \[masked\]/);
  }
  const stored = async () => (await user.viking(["-C", project, "memory", "list"])).memories[0];
  const form = { action: "edit", project, id: (await stored()).id, text: "The shop's host is [masked].", kind: "fix" };
  assert.equal(await statusOf(`${url}change`, {}, `${new URLSearchParams(form)}`), 200);
  assert.partialDeepStrictEqual(await stored(), { text: fact, kind: "fix" });
});

test("a model's shell is not given the address", async (t) => {
  const { error } = await new User(t).viking(["view", "--no-open"], 2, { env: { CLAUDECODE: "1" } });
  assert.match(error.hint, /\/viking view/);
});

test("/viking view opens the browser, keeps one server over a change of session, and ends it with Pi", async (t) => {
  const user = new User(t);
  await scriptedModel(user, () => "Hello.");
  const opener = user.write("~/bin/xdg-open", '#!/bin/sh\necho "$1" >> "$HOME/opened"\n');
  chmodSync(opener, 0o755);
  user.env.PATH = `${dirname(opener)}:${user.env.PATH}`;
  const pi = new RpcPi(user, extension(TOOL));
  const view = async () => {
    pi.prompt("/viking view");
    return /http:\S+/.exec((await pi.next((event) => /http:\/\/127/.test(event.message))).message)[0];
  };
  const url = await view();
  await pi.request({ type: "new_session" });
  assert.equal(await view(), url);
  const opened = await until(() => existsSync(user.path("~/opened")) && /^(\S+)\n\S+\n$/.exec(user.read("~/opened")));
  // Any user can read a command line, so the browser gets an address that works once.
  assert.equal((await fetchWithin(opened[1])).url, url);
  assert.equal(await statusOf(opened[1]), 403);
  await pi.close();
  await until(() => statusOf(url).then(() => false, Boolean));
});
