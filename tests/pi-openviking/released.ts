/** Puts the samples of `tests/released/pi-openviking/` into a sandbox and its server. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { repo } from "../harness/sandbox.ts";
import { plant, readJson, sha256 } from "./viking.ts";

const SAMPLES = join(repo, "tests/released/pi-openviking");
export const STORED = readJson(join(SAMPLES, "server.json"));

/** Makes `folder` a checkout of the samples' repository. */
export async function checkOut(user, folder) {
  await user.exec("git", ["init", folder]);
  await user.exec("git", ["-C", folder, "remote", "add", "origin", "git@example.com:acme/app.git"]);
}

/**
 * Copies `~/.pi` into the user's home, with `checkout` in the place of `/home/user/app`. Only paths and ports change,
 * and the file names that are hashes of a path or of a Git folder's identity.
 */
export function installHome(user, checkout) {
  const moved = (text) =>
    text
      .replace(/\/home\/user\/app(?!-)/g, checkout)
      .replaceAll("/home/user", user.home)
      .replace(/459[38]3(?=[,"/])/g, user.gate.port);
  const noteName = (subject) => `${sha256(JSON.stringify(subject)).slice(0, 32)}.json`;
  const { size, mtimeNs, ino } = statSync(join(checkout, ".git/description"), { bigint: true });
  const birth = { file: Number(ino), length: Number(size), modified: Number(mtimeNs / 1000n) };
  const root = join(SAMPLES, "pi");
  for (const path of readdirSync(root, { recursive: true }).filter((path) => statSync(join(root, path)).isFile())) {
    const stored = readFileSync(join(root, path), "utf8");
    const text = /^agent|^openviking\/(ov|server-state|folders|purged|sync-state)|\/due\//.test(path)
      ? moved(stored)
      : stored;
    let name = basename(path);
    if (/sync-state\/\w+\/\w+\.json$/.test(path)) name = `${sha256(JSON.parse(text).file).slice(0, 32)}.json`;
    else if (name === noteName("/home/user/app-fix")) name = noteName(moved("/home/user/app-fix"));
    else if (path.includes("folders/")) name = noteName(birth);
    user.write(join("~/.pi", path, "..", name), text);
  }
  // State files are named after the server's address, so that stays, and the gate is its proxy.
  Object.assign(user.env, {
    OPENVIKING_URL: "",
    OPENVIKING_API_KEY: "",
    OPENVIKING_USER: "",
    http_proxy: user.gate.url,
  });
}

/** Writes the stored objects to the server's disk, and has the memories among them indexed. */
export async function fillServer(user) {
  for (const [uri, text] of Object.entries(STORED)) plant(user.store(""), uri, text);
  return user.viking(["reindex"]);
}

/** The file of the sample session whose id begins so. */
export const sampleSession = (user, start) => user.piSessions().find((file) => basename(file).startsWith(start));
