import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { repo, Sandbox } from "./sandbox.ts";

for (const tool of ["skill-hub", "pi-brainstorm", "pi-openviking"]) {
  test(`the extension of ${tool} registers the table that its binary has`, async (t) => {
    const file = `${tool}/extension/tools.json`;
    const { stdout } = await new Sandbox(t).run(tool, ["tool"]);
    assert.equal(readFileSync(join(repo, file), "utf8"), stdout, `run: target/debug/${tool} tool > ${file}`);
  });
}
