/** Installs uv and the real OpenViking servers under the build folder, once. */
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { runSync } from "../harness/deadline.ts";
import { binary } from "../harness/sandbox.ts";

const root = join(dirname(dirname(binary("pi-openviking"))), "openviking");

/** What uv needs of the environment to reach the package index, and a cache that all installs share. */
export const uvEnv = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => /^(UV_|SSL_CERT_|(https?|no)_proxy$)/i.test(name)),
  ),
  UV_CACHE_DIR: join(root, "cache"),
  UV_PYTHON_DOWNLOADS: "never",
};

const run = (command, ...args) =>
  runSync(command, args, { env: { ...process.env, ...uvEnv }, stdio: "pipe", timeout: 480_000 });

/** Builds a folder under another name first, so that an interrupted or a parallel install does no harm. */
function once(name, build) {
  const folder = join(root, name);
  if (existsSync(folder)) return folder;
  mkdirSync(root, { recursive: true });
  const draft = mkdtempSync(`${folder}-draft-`);
  try {
    build(draft);
    renameSync(draft, folder);
  } catch (error) {
    rmSync(draft, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}

/** The version of uv that `setup` pins: the program, and an archive of it laid out as a release is. */
export function uv() {
  const version = "0.12.5";
  const folder = once(`uv-${version}`, (draft) => {
    run("python3", "-m", "pip", "install", "--only-binary=:all:", "--target", draft, `uv==${version}`);
    run("tar", "-czf", join(draft, "uv.tar.gz"), "-C", draft, "bin");
  });
  return { archive: join(folder, "uv.tar.gz"), program: join(folder, "bin/uv") };
}

/** The `openviking-server` of a version. */
export function installServer(version) {
  const folder = once(version, (draft) => {
    run(uv().program, "venv", "--relocatable", "--python", ">=3.10", draft);
    run(uv().program, "pip", "install", "--python", draft, `openviking==${version}`);
  });
  return join(folder, "bin/openviking-server");
}
