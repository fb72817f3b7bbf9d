/** What c43157c stored, on a server and in `~/.pi`, opens whole. */
import assert from "node:assert/strict";
import { basename } from "node:path";
import { after, describe, test } from "node:test";
import { adding, learningModel, localMemories, overview, projectMemories, recall, serverChat } from "./memory.ts";
import { checkOut, fillServer, installHome, STORED, sampleSession } from "./released.ts";
import { VERSIONS } from "./servers.ts";
import { parseLines, TOOL, User, written } from "./viking.ts";

const MEMORIES = Object.entries(STORED)
  .filter(([uri]) => uri.includes("/memories/"))
  .map(([uri, stored]) => ({ uri, text: stored.split("\n\n<!--")[0] }));
const SETTINGS = "~/.pi/pi-openviking.jsonc";
const idOf = (file) => basename(file, ".jsonl");

for (const version of VERSIONS) {
  describe(`on OpenViking ${version}`, async () => {
    const user = await User.of(undefined, version);
    after(() => user.close());
    Object.assign(user, { name: "sample", memoryRoot: "viking://user/sample" });
    await checkOut(user, user.project);
    installHome(user, user.project);
    const [learned, stuck, behind, inWorktree, purged, halfPurged] = [
      "4ef67b5e",
      "479f8ac5",
      "03eb18b4",
      "6b26e543",
      "9d56cae6",
      "aad265e3",
    ].map((start) => sampleSession(user, start));

    test("settings, credentials and the managed server's state", async () => {
      const { settings } = await user.viking(["config"]);
      const value = (key) => settings.find((setting) => setting.key === key).value;
      assert.deepEqual(["archive.chunkTokenBudget", "bypassPatterns"].map(value), [1000, ["~/private"]]);

      const standIn = user.write("~/openviking-server", "setInterval(() => {}, 1000)");
      const { child } = user.start(process.execPath, [standIn, "--config", user.path("~/.pi/openviking/ov.conf")]);
      for (const file of ["~/.pi/openviking/server.pid", "~/.pi/openviking/server-state.json"]) {
        user.write(file, user.read(file).replace("26107", child.pid));
      }
      const { json } = await user.json(TOOL, ["server", "status"]);
      child.kill();
      assert.deepEqual(
        [json.pid, json.startedAt, json.proxyChanged, json.embedding.model, json.open],
        [child.pid, "2027-01-02T13:42:41.765Z", false, "e", false],
      );
    });

    test("status has the acknowledgements, journals, takeover, repository names and failures", async () => {
      assert.deepEqual(await fillServer(user), { files: MEMORIES.length, failed: 0 });
      const { endpoint, session, checkpoints, takeover, memory } = await user.viking(["status", learned]);
      assert.deepEqual([endpoint, session.entries, session.pending], ["http://openviking.test", 13, 0]);
      assert.deepEqual([session.archives.committed, checkpoints.consumed, checkpoints.pending], [1, 1, 0]);
      assert.deepEqual(
        [takeover.sees, takeover.checkpointId, takeover.capacity],
        ["checkpoint", checkpoints.lastId, 2600],
      );
      assert.deepEqual(
        [memory.repository, memory.earlierNames],
        ["example.com/acme/app", ["example.com/acme/prototype"]],
      );
      assert.deepEqual([memory.unconfirmed, memory.recallMisses.total], [1, 1]);
      assert.equal((await user.viking(["status", behind], 1)).lastFailure.kind, "unreachable");
    });

    test("a recorded session is restored, and nothing of it is sent or learned again", async () => {
      const output = user.path("~/restored.jsonl");
      assert.ok((await user.viking(["restore", idOf(learned), "--output", output])).complete);
      assert.deepEqual(parseLines(user.read(output)).slice(1), parseLines(user.read(learned)).slice(1));
      assert.match((await user.viking(["checkpoint", "show", learned])).narrative, /Depths on the chart/);
      const prompts = await serverChat(user, `Session ${idOf(learned)}`, () => overview("Something new"));
      user.gate.take();
      await user.viking(["checkpoint", "run", learned]);
      const requests = user.gate.take();
      assert.deepEqual([prompts, written(requests).filter((uri) => uri.includes("/recorded-events/"))], [[], []]);
      assert.ok(requests.every(({ body }) => !body?.uri?.includes("/memories/")));
    });

    test("past sessions: a gone worktree's is the project's, and what was purged or forgotten stays away", async () => {
      assert.match(await recall(user, "the porcelain kiln needs a thermocouple"), new RegExp(idOf(inWorktree)));
      await user.viking(["search", "--local", "confidential"], 1);
      await user.viking(["search", "--local", "invoices"]);
      await user.viking(["search", "--local", "invoices", "--session=a-model"], 1);
      assert.equal((await user.json(TOOL, ["status", purged])).json.excluded.kind, "purged");
      const { sessions } = await user.viking(["purge", idOf(purged), "--yes"]);
      assert.equal(sessions.find(({ sessionId }) => sessionId === idOf(halfPurged)).server.events, 1);
    });

    test("an open checkpoint is finished, and what was forgotten is not learned again", async () => {
      const facts = ["Invoices are numbered per calendar year", "Indent shell scripts with tabs", "Logs rotate weekly"];
      await serverChat(user, `Session ${idOf(stuck)}`, () => overview(...facts));
      assert.equal((await user.viking(["checkpoint", "run", stuck])).consumed, 1);
      const [before, session] = [await projectMemories(user), user.session()];
      session.say("user", "Carry on as before.");
      const settings = user.read(SETTINGS);
      await learningModel(user, () => adding(...facts.map((text) => ({ text, quote: "Carry on as before" }))));
      await user.viking(["learn", session.path]);
      user.write(SETTINGS, settings);
      assert.deepEqual(await projectMemories(user), [...before, facts[2]].sort());
      assert.deepEqual(await localMemories(user), [...MEMORIES.map(({ text }) => text), facts[2]].sort());
    });

    test("each memory is listed, recalled, read and forgotten by its URI", async () => {
      for (const { uri, text } of MEMORIES) {
        const { entries } = await user.viking(["browse", uri.replace(/\/[^/]+$/, "")]);
        assert.ok(
          entries.some((entry) => entry.uri === uri),
          uri,
        );
        assert.ok((await recall(user, text)).includes(`] ${text} (${uri})`), uri);
        assert.equal((await user.viking(["read", uri])).text, text);
        assert.deepEqual((await user.viking(["forget", uri])).forgotten, [uri]);
        assert.equal((await user.viking(["read", uri], 2)).error.kind, "notFound");
      }
      assert.deepEqual(await projectMemories(user), ["Logs rotate weekly"]);
      await user.viking(["search", "--local", "invoices", "--session=a-model"], 1);
    });
  });
}
