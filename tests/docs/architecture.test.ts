import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { repo } from "../harness/sandbox.ts";

test("every file and folder that the architecture page names exists", () => {
  const page = readFileSync(join(repo, "docs/architecture.md"), "utf8");
  const paths = [...page.matchAll(/`([\w/-]+(?:\/|\.rs|\.ts))`/g)].map((match) => match[1]);
  const roots = ["", "shared", "tests", "pi-openviking", "pi-openviking/src", "pi-brainstorm/src", "skill-hub/src"];
  assert.ok(paths.length > 50);
  assert.deepEqual(
    paths.filter((path) => !roots.some((root) => existsSync(join(repo, root, path)))),
    [],
  );
});
