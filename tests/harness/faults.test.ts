import assert from "node:assert/strict";
import { test } from "node:test";
import { eachFault, snapshot } from "./faults.ts";
import { Sandbox } from "./sandbox.ts";

test("install-extension meets every fault, and the next run installs it whole", async (t) => {
  const box = new Sandbox(t);
  const restore = snapshot(box);
  const folder = "~/.pi/agent/extensions/skill-hub";
  await box.run("skill-hub", ["install-extension"]);
  const whole = box.read(`${folder}/index.ts`);
  const errors = [];
  const prepare = () => {
    restore();
    return { args: ["install-extension"] };
  };
  await eachFault(box, "skill-hub", prepare, async ({ stderr, signal }) => {
    errors.push(signal ?? stderr);
    const again = await box.run("skill-hub", ["install-extension"]);
    assert.equal(again.code, 0, again.stderr);
    assert.equal(box.read(`${folder}/index.ts`), whole);
  });
  for (const cause of [/SIGKILL/, /No space left/, /Read-only file system/]) assert.match(errors.join(), cause);
  assert.match(errors.at(-3), /No space left/);
});
