/** Each command that writes memory files, killed or out of space at each step. `replica.test.ts` has those for a server. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { eachFault, snapshot } from "../harness/faults.ts";
import {
  emptyHome,
  endpointOf,
  enterOwnNetwork,
  filesWith,
  learnQueue,
  modelFor,
  POSTGRES,
  pastSession,
  REDIS,
} from "./homes.ts";
import { TOOL } from "./viking.ts";

enterOwnNetwork();

const BYSTANDER = "Invoices are archived in the ledger bucket.";
const [OLD, NEW] = [REDIS.text, POSTGRES.text];

/** Each memory but the bystander, as a line. No file may be damaged. */
async function state(user) {
  const { json, stderr } = await user.json(TOOL, ["memory", "list", "--all"]);
  const lines = json.memories.map(({ text, status, pinned }) => `${pinned ? "pinned" : status}: ${text}`).sort();
  assert.ok(stderr === "" && lines.includes(`current: ${BYSTANDER}`), `${stderr}\n${lines}`);
  return lines.filter((line) => !line.includes(BYSTANDER));
}

/** After each fault the store is as before or as `after`, and is as `after` once the command has run again. */
async function survives(user, args, after, { limit = 6, check = () => {} } = {}) {
  const [before, reset] = [await state(user), snapshot(user)];
  const prepare = () => reset() && { args };
  const recovers = async ({ code }) => {
    const left = await state(user);
    assert.deepEqual(left, code === 0 || `${left}` !== `${before}` ? after : before);
    const again = await user.run(TOOL, args);
    assert.deepEqual(await state(user), after, again.stderr);
    const { block } = (await user.json(TOOL, ["recall", "where is the job queue?"])).json;
    for (const text of [OLD, NEW]) {
      const isCurrent = after.some((line) => line.endsWith(text) && !line.startsWith("retired"));
      assert.equal(Boolean(block?.includes(text)), isCurrent, `${text}\n${block}`);
    }
    check();
  };
  await eachFault(user, TOOL, prepare, recovers, { limit });
}

const isErased = (user) => () => assert.deepEqual(filesWith(user.path("~/.pi/openviking"), OLD), []);

for (const [name, args, after] of [
  ["remember --replaces", (id) => ["remember", "--replaces", id, NEW], [`current: ${NEW}`, `retired: ${OLD}`]],
  ["memory edit", (id) => ["memory", "edit", id, NEW], [`current: ${NEW}`]],
  ["memory pin", (id) => ["memory", "pin", id], [`pinned: ${OLD}`]],
  ["memory retire", (id) => ["memory", "retire", id], [`retired: ${OLD}`]],
  ["memory import", () => ["memory", "import", "notes.md"], [`current: ${NEW}`, `current: ${OLD}`]],
  ["forget", (id) => ["forget", id], []],
  ["purge", () => ["purge", "--yes", "--text", OLD], []],
]) {
  test(`${name} survives a fault at each step`, async (t) => {
    const user = emptyHome(t);
    user.write("notes.md", `- ${NEW}\n`);
    await user.viking(["remember", BYSTANDER]);
    const { id } = await user.viking(["remember", OLD]);
    await survives(user, args(id), after, after.length ? {} : { check: isErased(user) });
  });
}

test("learn survives a fault at each step", async (t) => {
  const user = emptyHome(t);
  user.configure({ chatModel: endpointOf(await modelFor(user, { learn: learnQueue })) });
  await user.viking(["remember", BYSTANDER]);
  await user.viking(["learn", pastSession(user, [REDIS.prompt]).path]);
  const { path } = pastSession(user, ["hello"], [POSTGRES.prompt]);
  await survives(user, ["learn", path], [`current: ${NEW}`, `retired: ${OLD}`], { limit: 14 });
});
