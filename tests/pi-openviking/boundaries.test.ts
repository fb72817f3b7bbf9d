/** Boundaries between modules that the compiler does not enforce. */
import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { repo } from "../harness/sandbox.ts";

const cwd = join(repo, "pi-openviking/src");
const filesMatching = (glob, pattern) =>
  globSync(glob, { cwd }).filter((file) => pattern.test(readFileSync(join(cwd, file), "utf8")));

test("only the client names a route or a version of OpenViking's API", () => {
  const folders = filesMatching("**/*.rs", /"\/api\/v1\/|"\/health"|\bV0_\d/).map((file) => join(file, ".."));
  assert.deepEqual([...new Set(folders)], [join("openviking", "client")]);
});

test("memory reaches the client only through the server's storage and the replica", () => {
  assert.deepEqual(filesMatching("memory/**/*.rs", /\bClient\b|\.as_user\(/).sort(), [
    join("memory", "replica", "mod.rs"),
    join("memory", "server", "storage.rs"),
  ]);
});
