import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { assertBrokenLinkRefused, link, moveAndLink } from "../harness/links.ts";
import { Project, USER_CONFIG } from "./panel.ts";

const seated = (role) => `participants:\n  - { displayName: Owl, model: mock/alpha, rolePrompt: ${role} }\n`;

test("a broken link in place of settings or agent files is an error", async (t) => {
  const box = new Project(t);
  for (const path of [USER_CONFIG, ".pi-brainstorm.yaml", ".pi", ".pi/pi-brainstorm.yaml"]) {
    await assertBrokenLinkRefused(box, path, () => box.error(["config"]));
  }
  box.write(USER_CONFIG, seated("Doubt."));
  await assertBrokenLinkRefused(box, "~/.pi/agent/agents", () => box.error(["agents", "sync"]));
});

test("an agent file is written through its link and its folder's", async (t) => {
  const box = new Project(t);
  box.write(USER_CONFIG, seated("Doubt."));
  await box.ok(["agents", "sync"]);
  const [name] = readdirSync(box.path("~/.pi/agent/agents"));
  const checks = [
    moveAndLink(box, `~/.pi/agent/agents/${name}`, 0o600),
    moveAndLink(box, "~/.pi/agent/agents", 0o700, "~/.pi/linked"),
  ];
  box.write(USER_CONFIG, seated("Agree."));
  await box.ok(["agents", "sync"]);
  for (const isKept of checks) isKept();
  assert.match(box.read(`~/dotfiles/${name}`), /Agree\./);
});

test("an export goes through the user's link, and not out of the project through the project's", async (t) => {
  const box = new Project(t);
  const { meetingDir } = await box.ok(["new", "Links"]);
  const page = box.write("~/site/page.html", "old");
  for (const path of ["page.html", "~/page.html"]) link(box, path, page);
  assert.equal((await box.error(["export", meetingDir, "-o", "page.html"])).kind, "unsafePath");
  assert.equal(box.read(page), "old");
  await box.ok(["export", meetingDir, "-o", "~/page.html"]);
  assert.match(box.read(page), /Links/);
});
