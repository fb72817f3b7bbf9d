/** Every way to install, outside the checkout and with an empty home, up to each tool's main job. */
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { cpSync, existsSync, readdirSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, test } from "node:test";
import { scriptedModel, textOf } from "../harness/model.ts";
import { piBinary, RpcPi, runPi } from "../harness/pi.ts";
import { freePort } from "../harness/ports.ts";
import { binary, repo, Sandbox, until } from "../harness/sandbox.ts";
import { callOf, usualReply } from "../pi-brainstorm/panel.ts";
import { User } from "../pi-openviking/viking.ts";

const TOOLS = ["skill-hub", "pi-brainstorm", "pi-openviking"];
const PLATFORM = `${process.platform}-${process.arch}`;
const built = dirname(binary("skill-hub"));
const outside = new Sandbox();
const source = outside.path("toolkit");
const dist = outside.path("dist");

before(async () => {
  const git = (cwd, ...args) =>
    execFileSync("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], {
      cwd,
      encoding: "utf8",
    });
  for (const file of git(repo, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")) {
    if (file && existsSync(join(repo, file))) cpSync(join(repo, file), join(source, file));
  }
  for (const args of [
    ["init", "--quiet", "--initial-branch=main"],
    ["add", "--all"],
    ["commit", "--quiet", "--message=source"],
  ])
    git(source, ...args);
  // Compressing is most of the packaging time, so debug builds lose their symbols first.
  for (const tool of TOOLS) execFileSync("strip", ["-o", outside.write(`stripped/${tool}`, ""), join(built, tool)]);
  execFileSync("chmod", ["-R", "+x", outside.path("stripped")]);
  await succeeds(outside.exec(process.execPath, [join(source, ".ci/package.ts"), dist, `${PLATFORM}=stripped`]));
});
after(() => outside.close());

async function succeeds(running) {
  const result = await running;
  assert.equal(result.code, 0, result.stdout + result.stderr);
  return result;
}

/** A user with a real server to record in, and nothing that points at our builds. */
async function stranger(t) {
  const user = await User.of(t, "0.5.2");
  for (const name of Object.keys(user.env).filter((name) => name.endsWith("_BIN"))) delete user.env[name];
  user.env.PATH = user.env.PATH.split(":")
    .filter((dir) => !TOOLS.some((tool) => existsSync(join(dir, tool))))
    .join(":");
  user.env.npm_config_offline = "true";
  cpSync(join(source, "skill-hub/example-library"), user.path("~/.pi/skill-library"), { recursive: true });
  await scriptedModel(user, (body) => {
    if (textOf(body.messages.at(-1)) === "pull it")
      return { calls: [{ name: "skill_hub", args: { action: "pull", names: ["git-rescue"] } }] };
    return usualReply({ ...callOf(body), model: "alpha" });
  });
  return user;
}

/** In Pi and then in the shell: pull a skill, hold a meeting, and record the session. */
async function mainJobs(user, shell) {
  const { tools } = await runPi(user, ["pull it", "/brainstorm Where should the cache live? --auto --model mock/main"]);
  assert.match(tools[0].text, /installed git-rescue/);
  const [meeting] = readdirSync(user.path(".pi-meetings")).filter((name) => !name.startsWith("."));
  assert.match((await succeeds(shell("pi-brainstorm", "show", meeting))).stdout, /One cache per user/);
  const sessions = user.path("~/.pi/agent/sessions");
  const session = join(
    sessions,
    readdirSync(sessions, { recursive: true }).find((file) => file.endsWith(".jsonl")),
  );
  assert.ok(user.gate.requests.length > 0, "the extension reached the server");

  assert.match((await succeeds(shell("skill-hub", "pull", "pdf-tools"))).stdout, /installed pdf-tools/);
  const second = await succeeds(shell("pi-brainstorm", "start", "Which queue?", "--auto", "--model", "mock/main"));
  assert.match(second.stdout, /One cache per user/);
  await succeeds(shell("pi-openviking", "sync", session));
  await succeeds(shell("pi-openviking", "verify", session));
}

/**
 * Cargo keeps its own home, and its build folder starts as a copy of the workspace's, so that few dependencies are
 * built twice. It cannot be the same folder, because an install moves the binaries out of it.
 */
function cargoInstall(user, ...args) {
  const target = join(dirname(built), "install");
  if (!existsSync(target)) {
    for (const part of ["deps", "build", ".fingerprint"])
      cpSync(join(built, part), join(target, "debug", part), { recursive: true, preserveTimestamps: true });
  }
  const flags = ["--quiet", "--locked", "--debug", "--root", user.path("~/.cargo"), "--target-dir", target];
  return succeeds(user.exec("cargo", ["install", ...flags, ...args], { env: process.env, timeout: 1_100_000 }));
}

const inCargoBin =
  (user) =>
  (tool, ...args) =>
    user.exec(user.path(`~/.cargo/bin/${tool}`), args);

test("cargo install from a path, then install-extension", { timeout: 1_200_000 }, async (t) => {
  const user = await stranger(t);
  for (const tool of TOOLS) {
    await cargoInstall(user, "--path", join(source, tool));
    await succeeds(inCargoBin(user)(tool, "install-extension"));
  }
  await mainJobs(user, inCargoBin(user));
});

test("cargo install from a git URL, beside pi install of the folder", { timeout: 1_200_000 }, async (t) => {
  const user = await stranger(t);
  await cargoInstall(user, "--git", `file://${source}`, ...TOOLS);
  await succeeds(user.exec(piBinary, ["install", source]));
  await mainJobs(user, inCargoBin(user));
});

test("the npm tarballs, through pi install and npx", async (t) => {
  const user = await stranger(t);
  const tarball = (tool) =>
    join(
      dist,
      readdirSync(dist).find((file) => file.includes(tool)),
    );
  for (const tool of TOOLS) {
    const manifest = JSON.parse(execFileSync("tar", ["-xzOf", tarball(tool), "package/package.json"]));
    assert.deepEqual([manifest.scripts, manifest.dependencies], [undefined, undefined]);
    await succeeds(user.exec(piBinary, ["install", `npm:${manifest.name}@file:${tarball(tool)}`]));
  }
  await mainJobs(user, (tool, ...args) => user.exec("npx", ["--yes", "--package", tarball(tool), "--", tool, ...args]));
});

test("pi install of a git URL names the command for a missing binary, and works with a release archive", async (t) => {
  const user = await stranger(t);
  const port = await freePort();
  const daemonPath = join(execFileSync("git", ["--exec-path"], { encoding: "utf8" }).trim(), "git-daemon");
  const daemon = spawn(
    daemonPath,
    ["--listen=127.0.0.1", `--port=${port}`, "--export-all", `--base-path=${outside.root}`],
    { stdio: "ignore" },
  );
  user.defer(() => daemon.kill());
  const url = `git://127.0.0.1:${port}/project/toolkit`;
  await until(async () => (await user.exec("git", ["ls-remote", url])).code === 0, "git daemon");
  await succeeds(user.exec(piBinary, ["install", `git:${url}`]));
  const pi = new RpcPi(user, ["--no-session"]);
  const [, crate] = /cargo install --locked --path "(.*)"/.exec((await pi.ui("notify")).message);
  assert.ok(existsSync(join(crate, "Cargo.toml")));
  await pi.close();

  await succeeds(user.exec("sha256sum", ["--check", "SHA256SUMS"], { cwd: dist }));
  const archive = readdirSync(dist).find((file) => file.endsWith(`${PLATFORM}.tar.gz`));
  await succeeds(user.exec("tar", ["-xzf", join(dist, archive), "--strip-components=1", "-C", user.home]));
  for (const tool of TOOLS) {
    for (const file of [
      `completions/_${tool}`,
      `completions/${tool}.bash`,
      `man/man1/${tool}.1`,
      `man/man1/${tool}-config.1`,
    ]) {
      assert.ok(statSync(user.path(`~/${file}`)).size > 100, file);
    }
  }
  user.env.PATH += `:${user.path("~/bin")}`;
  await mainJobs(user, (tool, ...args) => user.exec(tool, args));
});

test("an extension and a binary of different versions say so", async (t) => {
  const user = new Sandbox(t);
  await succeeds(user.run("skill-hub", ["install-extension"]));
  const runner = "~/.pi/agent/extensions/skill-hub/binary.ts";
  user.write(runner, user.read(runner).replace(/const VERSION = ".*"/, 'const VERSION = "0.0.1"'));
  await scriptedModel(user, () => "ok");
  assert.match((await new RpcPi(user, []).ui("notify")).message, /extension is version 0\.0\.1 but its binary is/);
});

test("an extension that is installed twice loads once", async (t) => {
  const user = await stranger(t);
  for (const tool of TOOLS) await succeeds(user.run(tool, ["install-extension"]));
  await succeeds(user.exec(piBinary, ["install", source]));
  user.env.PATH += `:${built}`;
  assert.match((await runPi(user, ["pull it"])).tools[0].text, /installed git-rescue/);
});

test("install-extension does not break a Pi that still loads the original", async (t) => {
  const user = new Sandbox(t);
  user.write("~/original/package.json", { name: "pi-brainstorm" });
  user.write("~/.pi/agent/settings.json", { packages: ["npm:pi-skill-managerhub@0.1.3", user.path("~/original")] });
  assert.match(
    (await user.run("skill-hub", ["install-extension"])).stderr,
    /pi remove npm:pi-skill-managerhub@0\.1\.3/,
  );
  assert.equal((await user.run("pi-brainstorm", ["install-extension"])).code, 2);
  assert.ok(!existsSync(user.path("~/.pi/agent/extensions")));
});
