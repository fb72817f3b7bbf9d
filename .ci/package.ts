/**
 * Builds the release files from built binaries: an archive for each platform, an npm tarball for
 * each tool, and their checksums.
 *
 *   node .ci/package.ts OUT PLATFORM=DIR...     such as: dist linux-x64=target/release
 *
 * A platform is named as Node names it. One of them must be this machine's, whose binaries write
 * the completions and manual pages.
 */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const TOOLS = ["skill-hub", "pi-brainstorm", "pi-openviking"];
const SCOPE = "@pi-toolkit-rs";
const COMPLETIONS: Record<string, (tool: string) => string> = {
  bash: (tool) => `${tool}.bash`,
  zsh: (tool) => `_${tool}`,
  fish: (tool) => `${tool}.fish`,
  powershell: (tool) => `${tool}.ps1`,
};
const MANUAL = [
  "LICENSE-APACHE",
  "LICENSE-MIT",
  "README.md",
  "README.zh-CN.md",
  "CHANGELOG.md",
  "docs",
  "skill-hub/example-library",
];

const repo = resolve(import.meta.dirname, "..");
const { version, license, keywords, peerDependencies, peerDependenciesMeta } = JSON.parse(
  readFileSync(join(repo, "package.json"), "utf8"),
);
const [target = "", ...pairs] = process.argv.slice(2);
const out = resolve(target);
const platforms = new Map(pairs.map((pair) => pair.split(/=(.*)/, 2) as [string, string]));
const native = platforms.get(`${process.platform}-${process.arch}`);
if (!native) throw new Error(`give the binaries for this machine: ${process.platform}-${process.arch}=DIR`);
const work = mkdtempSync(join(tmpdir(), "pi-toolkit-package-"));

const run = (tool: string, ...args: string[]): string =>
  execFileSync(resolve(native, tool), args, { encoding: "utf8" });

function copy(into: string, ...paths: string[]): void {
  for (const path of paths) cpSync(join(repo, path), join(into, path), { recursive: true });
}

function copyBinary(tool: string, platform: string, from: string, into: string): void {
  const file = platform.startsWith("win32") ? `${tool}.exe` : tool;
  cpSync(join(from, file), join(into, file));
  chmodSync(join(into, file), 0o755);
}

function archive(platform: string, binaries: string): void {
  const name = `pi-toolkit-${version}-${platform}`;
  const dir = join(work, name);
  mkdirSync(join(dir, "completions"), { recursive: true });
  copy(dir, ...MANUAL);
  for (const tool of TOOLS) {
    copyBinary(tool, platform, binaries, join(dir, "bin"));
    run(tool, "manual", join(dir, "man/man1"));
    for (const [shell, file] of Object.entries(COMPLETIONS)) {
      writeFileSync(join(dir, "completions", file(tool)), run(tool, "completions", shell));
    }
  }
  execFileSync("tar", ["-czf", join(out, `${name}.tar.gz`), "-C", work, name]);
}

/** The package keeps the repository's layout, so the extension's imports hold. */
function npmTarball(tool: string): void {
  const dir = join(work, tool);
  copy(dir, ...MANUAL, `${tool}/extension`, "shared/extension", "shared/chat/extension");
  cpSync(join(repo, ".ci/npm-launcher.js"), join(dir, "launcher.js"));
  for (const [platform, binaries] of platforms) copyBinary(tool, platform, binaries, join(dir, "binaries", platform));
  const manifest = {
    name: `${SCOPE}/${tool}`,
    version,
    description: /^description = "(.*)"$/m.exec(readFileSync(join(repo, tool, "Cargo.toml"), "utf8"))?.[1],
    license,
    keywords,
    type: "module",
    bin: { [tool]: "launcher.js" },
    pi: { extensions: [`./${tool}/extension/index.ts`] },
    peerDependencies,
    peerDependenciesMeta,
  };
  writeFileSync(join(dir, "package.json"), JSON.stringify(manifest, null, 2));
  execFileSync("npm", ["pack", "--loglevel=error", "--pack-destination", out], { cwd: dir });
}

try {
  const built = run("skill-hub", "--version").trim();
  if (built !== `skill-hub ${version}`)
    throw new Error(`package.json has version ${version}, but the binary is ${built}`);
  mkdirSync(out, { recursive: true });
  for (const [platform, binaries] of platforms) archive(platform, binaries);
  for (const tool of TOOLS) npmTarball(tool);
  const files = readdirSync(out).filter((file) => file.endsWith("gz"));
  const sum = (file: string): string =>
    createHash("sha256")
      .update(readFileSync(join(out, file)))
      .digest("hex");
  writeFileSync(join(out, "SHA256SUMS"), files.map((file) => `${sum(file)}  ${file}\n`).join(""));
} finally {
  rmSync(work, { recursive: true });
}
