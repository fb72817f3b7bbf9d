import assert from "node:assert/strict";
import { appendFileSync, readdirSync, readFileSync, truncateSync } from "node:fs";
import { test } from "node:test";
import { capped } from "../harness/faults.ts";
import { binary } from "../harness/sandbox.ts";
import { readJson, sha256, TOOL, User, vector } from "./viking.ts";

const digests = (lines) => lines.map((line) => ({ eventId: JSON.parse(line).eventId, sha256: sha256(line) }));

for (const name of readdirSync(vector("sessions")).filter((name) => name.endsWith(".expected.json"))) {
  test(`events gives the original's bytes: ${name}`, async (t) => {
    const lines = await new User(t).events(vector(`sessions/${name.replace(".expected.json", ".jsonl")}`));
    const expected = readJson(vector(`sessions/${name}`)).events;
    assert.deepEqual(
      digests(lines),
      expected.map(({ eventId, sha256 }) => ({ eventId, sha256 })),
    );
  });
}

for (const { file, soundEvents } of readJson(vector("refused/expected.json")).cases) {
  test(`a session that the original refuses keeps its sound events: ${file}`, async (t) => {
    const lines = await new User(t).events(vector(`refused/${file}`));
    const found = digests(lines);
    for (const sound of soundEvents) {
      assert.deepEqual(
        found.find(({ eventId }) => eventId === sound.eventId),
        sound,
      );
    }
  });
}

test("a byte order mark, CRLF, blank lines and a remark above the header change no event", async (t) => {
  const user = new User(t);
  const file = vector("sessions/branches.jsonl");
  const saved = user.write(
    "saved.jsonl",
    `\ufeff\r\n# mine\r\n${readFileSync(file, "utf8").replaceAll("\n", "\r\n \r\n").trimEnd()}`,
  );
  assert.deepEqual(await user.events(saved), await user.events(file));
});

test("--json gives the same events as one document, and a closed pipe is a silent success", async (t) => {
  const user = new User(t);
  const { path } = user.session().turns(60, 2000);
  const lines = await user.events(path);
  assert.deepEqual(
    (await user.viking(["events", path])).events,
    lines.map((line) => JSON.parse(line)),
  );
  const piped = await user.exec("bash", ["-o", "pipefail", "-c", '"$0" events "$1" | head -1', binary(TOOL), path]);
  assert.deepEqual([piped.code, piped.stdout, piped.stderr], [0, `${lines[0]}\n`, ""]);
});

test("what is not a session is refused with its cause", async (t) => {
  const user = new User(t);
  const header = '{"type":"session","version":3,"id":"s"}\n';
  for (const [content, cause] of [
    ["", /it is empty/],
    ['{"type":"message"}\n', /not a session header/],
    ['{"type":"session","version":3}\n', /has no id/],
    [Buffer.from(`\ufeff${header}`, "utf16le"), /UTF-16/],
  ]) {
    assert.match((await user.viking(["events", user.write("bad.jsonl", content)], 2)).error.message, cause);
  }
  assert.match((await user.viking(["events", "."], 2)).error.message, /not a regular file/);
  assert.equal((await user.viking(["events", "absent.jsonl"], 2)).error.kind, "notFound");
});

test("a million events and 1,000 levels are taken, and more of either, or a longer line, is refused", async (t) => {
  const user = await User.of(t);
  const dryRun = async ({ path }, megabytes = 256) =>
    JSON.parse((await capped(user, TOOL, ["--json", "sync", "--dry-run", path], { megabytes })).stdout);
  const many = user.session();
  many.say("user", Array(1_000_000).fill(0));
  assert.equal((await dryRun(many)).sessions[0].pendingEvents, 1_000_000);
  many.say("user", "one more");
  assert.equal((await dryRun(many)).error.kind, "tooLarge");

  const deep = user.session();
  for (const levels of [999, 1000]) {
    const data = "[".repeat(levels) + "]".repeat(levels);
    appendFileSync(deep.path, `{"type":"custom","id":"${levels}","parentId":null,"timestamp":"t","data":${data}}\n`);
  }
  const [{ entries, damagedLines }] = (await dryRun(deep)).sessions;
  assert.deepEqual([entries, damagedLines], [1, [{ line: 3, reason: "tooDeep" }]]);
  truncateSync(deep.path, 2 ** 33);
  assert.match((await dryRun(deep, 1200)).error.message, /a line longer than 512 MiB/);
});
