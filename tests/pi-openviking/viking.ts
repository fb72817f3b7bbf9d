/** A user of pi-openviking: a sandbox, a gate to a real server, and sessions to record. */
import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fetchWithin, until } from "../harness/deadline.ts";
import { detachedDone } from "../harness/detached.ts";
import { Gate } from "../harness/gate.ts";
import { Sandbox } from "../harness/sandbox.ts";
import { lastTraceback, sharedServer } from "./servers.ts";

export const TOOL = "pi-openviking";
export const vector = (name) => join(import.meta.dirname, "vectors", name);
export const readJson = (file) => JSON.parse(readFileSync(file, "utf8"));
export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
export const parseLines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));

const LEAVE_COPYING = ["remember", "forget", "recall", "memory", "learn", "checkpoint"];

/** Longer than any `timeout` that a test gives to `system/wait`. */
const REQUEST_TIMEOUT_MS = 300_000;

/** Talks to a server directly as one user, to see what it holds or to tamper with it. */
export class Store {
  constructor(server, user, sessionId) {
    this.server = server;
    this.user = user;
    this.root = `viking://user/${user}/resources/.pi-openviking`;
    const folder = (domain) => sha256(JSON.stringify([`pi-openviking/${domain}-storage`, 1, "session", sessionId]));
    this.events = `${this.root}/recorded-events/v1/${folder("recorded-event")}`;
    this.archives = `${this.root}/archives/v1/${folder("archive")}`;
  }

  eventUri(id, extension = "json") {
    return `${this.events}/${id.slice(4, 6)}/.${id}.${extension}`;
  }

  async request(method, route, query = {}, body?) {
    const headers = {
      authorization: `Bearer ${this.server.key}`,
      "content-type": "application/json",
      connection: "close",
    };
    const url = `${this.server.url}/api/v1/${route}?${new URLSearchParams(query)}`;
    const options = {
      method,
      headers: { ...headers, "x-openviking-account": "default", "x-openviking-user": this.user },
      body: body && JSON.stringify(body),
    };
    const settledReply = async () => {
      const reply = await fetchWithin(url, options, REQUEST_TIMEOUT_MS);
      // 0.4.15 answers so while it writes summaries into the folder.
      const passing = { 409: /busy/, 412: /not empty/, 503: /os error 2\)/ }[reply.status];
      return !passing?.test(await reply.clone().text()) && reply;
    };
    return until(settledReply, `an answer other than "busy" to ${method} ${url}`, REQUEST_TIMEOUT_MS);
  }

  async download(uri) {
    const reply = await this.request("GET", "content/download", { uri });
    return reply.ok ? Buffer.from(await reply.arrayBuffer()) : undefined;
  }

  /** The URIs of our objects below a folder, sorted. */
  async list(uri) {
    const query = { uri, recursive: true, show_all_hidden: true, output: "original", node_limit: 100_000 };
    const reply = await this.request("GET", "fs/ls", query);
    const page = await reply.json();
    assert.ok(reply.ok || reply.status === 404, `cannot list ${uri}: ${JSON.stringify(page)}`);
    return (page.result ?? [])
      .map((row) => row.uri)
      .filter((uri) => /\/\.(evt|arc)_/.test(uri))
      .sort();
  }

  /** Deletes from the server's disk, as an accident would. */
  diskPath(uri) {
    return join(this.server.data, "viking/default", uri.slice("viking://".length));
  }
}

/** Writes to the server's disk, past its routes. */
export function plant(store, uri, bytes) {
  mkdirSync(dirname(store.diskPath(uri)), { recursive: true });
  writeFileSync(store.diskPath(uri), bytes);
}

/** A session file that grows as Pi's do. */
export class SessionFile {
  id = randomUUID();
  leaf = null;
  #clock = Date.parse("2026-05-01T09:00:00Z");

  constructor(box, header = {}, folder = "--project--") {
    const row = { type: "session", version: 3, id: this.id, timestamp: this.#now(), cwd: box.project, ...header };
    this.path = box.write(`~/.pi/agent/sessions/${folder}/${this.id}.jsonl`, `${JSON.stringify(row)}\n`);
  }

  #now() {
    this.#clock += 1000;
    return new Date(this.#clock).toISOString();
  }

  add(entry) {
    const row = {
      type: "message",
      id: randomBytes(4).toString("hex"),
      parentId: this.leaf,
      timestamp: this.#now(),
      ...entry,
    };
    appendFileSync(this.path, `${JSON.stringify(row)}\n`);
    this.leaf = row.id;
    return row.id;
  }

  say(role, content, rest = {}) {
    return this.add({ message: { role, content, timestamp: this.#clock, ...rest } });
  }

  /** A prompt, a tool call, its result of `size` bytes and a reply: four entries and five events. */
  turns(count = 1, size = 40) {
    for (let turn = 0; turn < count; turn++) {
      this.say("user", [{ type: "text", text: "读一下 the log" }]);
      const call = { type: "toolCall", id: "c", name: "read", arguments: { path: "log" } };
      this.say("assistant", [{ type: "text", text: "Reading." }, call]);
      this.say("toolResult", [{ type: "text", text: "x".repeat(size) }], { toolCallId: "c" });
      this.say("assistant", [{ type: "text", text: "Done." }]);
    }
    return this;
  }
}

export class User extends Sandbox {
  constructor(t?) {
    super(t);
    // A server on a loaded machine may be slower than a person would wait for.
    this.env.OPENVIKING_STATUS_TIMEOUT_MS = "60000";
  }

  /** A sandbox whose pi-openviking talks to the shared server of `version`, through `gate`. */
  static async of(t, version = "0.5.2") {
    const user = new User(t);
    user.server = await sharedServer(version);
    user.gate = await Gate.open(user, user.server.url);
    Object.assign(user.env, { OPENVIKING_URL: user.gate.url, OPENVIKING_API_KEY: user.server.key });
    return user;
  }

  /**
   * Also waits for the copying that a command leaves behind, so that the next step finds the server at rest. While
   * the gate plays a fault, that might never end, and is left to the test.
   */
  async run(tool, args, options?) {
    const result = await super.run(tool, args, options);
    if (LEAVE_COPYING.some((name) => args.includes(name)) && !this.gate?.intercept) await detachedDone(this);
    return result;
  }

  configure(settings) {
    this.write("~/.pi/pi-openviking.jsonc", settings);
  }

  session(header?, folder?) {
    return new SessionFile(this, header, folder);
  }

  store(sessionId, user = `default--pi-${sessionId}`) {
    return new Store(this.server, user, sessionId);
  }

  /** Runs a command under `--json`, checks its exit code, and gives its document. */
  async viking(args, code = 0, options?) {
    const result = await this.json(TOOL, args, options);
    const output = `${args.join(" ")}\n${result.stdout}\n${result.stderr}`;
    const traceback = this.server && output.includes("with 500") ? lastTraceback(this.server) : "";
    assert.equal(result.code, code, output + traceback);
    return result.json;
  }

  /** Syncs one file and gives its report. */
  async sync(file, code = 0, ...flags) {
    return (await this.viking(["sync", file, ...flags], code)).sessions[0];
  }

  /** The lines that `events` prints. */
  async events(file) {
    const { code, stdout, stderr } = await this.run(TOOL, ["events", file]);
    assert.equal(code, 0, stderr);
    return stdout.split("\n").slice(0, -1);
  }

  /** Checks, without the tool's own `verify`, that the server has just Pi's events of a file, byte for byte. */
  async assertStored(file, store) {
    const lines = await this.events(file);
    const uris = lines.map((line) => store.eventUri(JSON.parse(line).eventId));
    // Checkpoints are events too, and lie in the same folder.
    for (const other of (await store.list(store.events)).filter((uri) => !uris.includes(uri))) {
      assert.equal(JSON.parse(await store.download(other)).source.system, "pi-openviking");
    }
    for (const [index, uri] of uris.entries()) assert.equal(String(await store.download(uri)), lines[index]);
  }

  /** The text of each ACK file. */
  acks() {
    const folder = this.path("~/.pi/openviking/sync-ack");
    const names = existsSync(folder) ? readdirSync(folder).filter((name) => name.endsWith(".json")) : [];
    return names.map((name) => readFileSync(join(folder, name), "utf8"));
  }

  /** The session files that Pi has written, oldest first. */
  piSessions() {
    const folder = this.path("~/.pi/agent/sessions");
    const names = existsSync(folder) ? readdirSync(folder, { recursive: true }) : [];
    return names
      .filter((name) => name.endsWith(".jsonl"))
      .sort()
      .map((name) => join(folder, name));
  }
}

/** The URIs that some requests asked the server to store, checks and the writer's mark left out. */
export const written = (requests) =>
  requests
    .flatMap(({ body }) => (body?.skip_conflicts ? [] : (body?.operations ?? [])))
    .map(({ uri }) => uri)
    .filter((uri) => !uri.endsWith("/.writer.bin"));
