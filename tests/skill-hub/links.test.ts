import assert from "node:assert/strict";
import { test } from "node:test";
import { assertBrokenLinkRefused, link, moveAndLink } from "../harness/links.ts";
import { EXAMPLES, LIBRARY, User } from "./hub.ts";

const STATE = "~/.pi/agent/skill-hub";

test("a broken link in place of settings is an error", async (t) => {
  const user = new User(t).withExamples();
  for (const path of [".pi", ".pi/skill-hub.json", "~/.pi/agent/skill-hub.json", STATE, `${STATE}/libraries.json`]) {
    await assertBrokenLinkRefused(user, path, () => user.fails("search", "pdf"));
  }
  await assertBrokenLinkRefused(user, `${STATE}/libraries.json`, () => user.fails("library", "add", EXAMPLES));
  await assertBrokenLinkRefused(user, "~/.pi/agent/extensions", () => user.fails("install-extension"));
});

test("the list of libraries, the usage log and an extension are written through their links", async (t) => {
  const user = new User(t).withExamples();
  const extension = "~/.pi/agent/extensions/skill-hub/index.ts";
  for (const args of [["library", "add", LIBRARY], ["install-extension"]]) await user.ok(...args);
  user.write(extension, "// an older one");
  user.write(`${STATE}/usage.jsonl`, "\n".repeat(2 << 20));
  const list = moveAndLink(user, `${STATE}/libraries.json`, 0o644);
  const others = [moveAndLink(user, extension, 0o640), moveAndLink(user, `${STATE}/usage.jsonl`, 0o600)];
  for (const args of [["library", "add", EXAMPLES], ["install-extension"], ["search", "pdf"]]) await user.ok(...args);
  list(0o600);
  for (const isKept of others) isKept();
  assert.match(user.read("~/dotfiles/libraries.json"), /example-library/);
  assert.match(user.read("~/dotfiles/index.ts"), /export default/);
  assert.equal(JSON.parse(user.read("~/dotfiles/usage.jsonl")).query, "pdf");
});

test("a project's state is written through a link only within the project", async (t) => {
  for (const [target, isWritten] of [
    ["config/state.json", true],
    [".git/config", false],
    ["~/state.json", false],
  ]) {
    const user = new User(t);
    link(user, ".pi/skill-hub.state.json", user.write(target, "{}"));
    await user.ok("setup", "--skip");
    assert.equal(user.read(target).includes("skipped"), isWritten, target);
  }
});

test("a manifest is written through its link, unless a project's link leads out of the project", async (t) => {
  for (const [installDir, folder, isWritten] of [
    [".pi/skills", "config", true],
    [".pi/skills", "~/dotfiles", false],
    ["~/skills", "~/dotfiles", true],
  ]) {
    const user = new User(t).withExamples();
    user.configure({ installDir });
    await assertBrokenLinkRefused(user, `${installDir}/.skill-hub.json`, () => user.fails("pull", "pdf-tools"));
    await user.ok("pull", "pdf-tools");
    const isKept = moveAndLink(user, `${installDir}/.skill-hub.json`, 0o640, folder);
    const { json } = await user.hub("pull", "git-rescue");
    isKept();
    assert.deepEqual(
      [
        json.error?.kind,
        user.read(`${folder}/.skill-hub.json`).includes("git-rescue"),
        user.has(`${installDir}/git-rescue`),
      ],
      [isWritten ? undefined : "unsafePath", isWritten, isWritten],
    );
  }
});
