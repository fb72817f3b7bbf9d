import assert from "node:assert/strict";
import { existsSync, mkdirSync, renameSync } from "node:fs";
import { test } from "node:test";
import { Binary } from "../../shared/extension/binary.ts";
import { EXAMPLES, User } from "../skill-hub/hub.ts";
import { inTurn, scriptedModel } from "./model.ts";
import { extension, RpcPi } from "./pi.ts";
import { binary, until } from "./sandbox.ts";

test("an extension's next command runs in a process started ahead, and none outlives a killed Pi", async (t) => {
  const user = new User(t);
  user.configure({ library: [EXAMPLES] });
  await scriptedModel(user, inTurn({ calls: [{ name: "skill_hub", args: { action: "search", query: "pdf 提取" } }] }));
  const pi = new RpcPi(user, extension("skill-hub"));
  const standing = async (...selection) => {
    const { stdout } = await user.exec("ps", ["-o", "pid=,args=", ...selection.map(String)]);
    return stdout.match(/\d+(?= .*--standby)/g) ?? undefined;
  };
  const spares = () => until(() => standing("--ppid", pi.process.child.pid), "a spare process");
  const [first] = await spares();
  for (const _ of [1, 2]) {
    pi.prompt("hi");
    assert.match(JSON.stringify(await pi.next((event) => event.type === "tool_execution_end")), /pdf-tools/);
    await pi.settled();
    await spares();
  }
  assert.equal(await standing("-p", first), undefined);
  const left = await spares();
  pi.process.child.kill("SIGKILL");
  await until(async () => !(await standing("-p", left.join())), "the spares to end");
});

test("a process started ahead is not used once the project's folder has been replaced", async (t) => {
  const user = new User(t);
  user.configure({ library: [EXAMPLES] });
  Object.assign(process.env, { HOME: user.home, SKILL_HUB_BIN: binary("skill-hub") });
  delete process.env.PI_CODING_AGENT_DIR;
  const hub = new Binary("skill-hub");
  user.defer(() => hub.stopAll());
  await hub.run(["list"], { cwd: user.project });
  await until(() => hub.spares.size, "a spare process");
  renameSync(user.project, `${user.project}.old`);
  mkdirSync(user.project);
  await hub.run(["pull", "pdf-tools"], { cwd: user.project });
  assert.ok(existsSync(user.path(".pi/skills/pdf-tools/SKILL.md")));
});
