import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { after, describe, test } from "node:test";
import { scriptedModel } from "../harness/model.ts";
import { extension, RpcPi } from "../harness/pi.ts";
import { HOME, installAsTheOriginal, Owner, SLOW } from "./owner.ts";
import { parseLines, TOOL } from "./viking.ts";

describe("an install of the original", async () => {
  const owner = await Owner.create();
  after(() => owner.close());
  owner.configure({ archive: { chunkTokenBudget: 1000, rawTailTokenBudget: 1000 } });
  const session = owner.session().turns(2, 3900).turns(1, 900);

  test("is open to any program and web page, which Pi and status point out", async () => {
    await installAsTheOriginal(owner);
    assert.equal((await owner.sync(session.path)).archives.committed, 1);
    assert.deepEqual(await owner.intrude(session.id), { status: 200, granted: true });
    assert.equal((await owner.viking(["server", "status"], 1)).open, true);
    await scriptedModel(owner, () => "done");
    const pi = new RpcPi(owner, extension(TOOL));
    assert.match((await pi.ui("notify")).message, /needs no key[\s\S]*setup/);
    await pi.close();
  });

  test("setup closes it, and keeps its version, data and acknowledgements", async () => {
    const acks = owner.acks();
    const ready = await owner.viking(["setup"], 0, SLOW);
    assert.deepEqual([ready.secured, ready.version, ready.upgradeAvailable], [true, "0.4.15", true]);
    assert.deepEqual(await owner.intrude(session.id), { status: 401, granted: false });
    assert.equal(JSON.parse(owner.read(`${HOME}/ovcli.conf`)).theme, "dark");
    assert.deepEqual([(await owner.sync(session.path)).sent, owner.acks()], [0, acks]);
    await owner.viking(["verify", session.path]);
  });

  test("an upgrade needs a yes, and one that fails is undone", async () => {
    assert.equal((await owner.viking(["server", "upgrade"], 2)).error.kind, "needsConfirmation");
    const env = { UV_OFFLINE: "1", UV_CACHE_DIR: owner.path("empty-cache") };
    const { error } = await owner.viking(["server", "upgrade", "--yes"], 2, { ...SLOW, env });
    assert.match(error.message, /^OpenViking 0\.4\.15 was put back: uv failed/);
    assert.equal((await owner.viking(["server", "status"])).version, "0.4.15");
    await owner.viking(["verify", session.path]);
  });

  test("an upgrade to 0.5.2 backs up first, and the stored sessions verify, restore and go on", async () => {
    const { from, to, backup } = await owner.viking(["server", "upgrade", "--yes"], 0, SLOW);
    assert.deepEqual([from, to, (await owner.viking(["server", "status"])).version], ["0.4.15", "0.5.2", "0.5.2"]);
    const [line] = await owner.events(session.path);
    const uri = owner.store(session.id).eventUri(JSON.parse(line).eventId);
    assert.equal(readFileSync(`${backup}/data/viking/default/${uri.slice("viking://".length)}`, "utf8"), line);
    assert.ok(existsSync(`${backup}/ov.conf`) && existsSync(`${backup}/venv`));

    assert.equal((await owner.viking(["verify", session.path])).archives.verified, 1);
    assert.equal((await owner.sync(session.turns().path)).sent, 4);
    await owner.viking(["restore", session.id, "--output", "back.jsonl"]);
    assert.deepEqual(parseLines(owner.read("back.jsonl")), parseLines(owner.read(session.path)));
  });
});
