#!/usr/bin/env node
// What `npx` runs in a tool's npm package: it starts the binary for this platform.
import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const [tool] = Object.keys(JSON.parse(readFileSync(new URL("package.json", import.meta.url), "utf8")).bin);
const platform = `${process.platform}-${process.arch}`;
const binary = fileURLToPath(
  new URL(`binaries/${platform}/${tool}${process.platform === "win32" ? ".exe" : ""}`, import.meta.url),
);
if (!existsSync(binary)) {
  console.error(`error: this package has no ${tool} for ${platform}`);
  console.error(`hint: in a checkout of the Pi Toolkit, run: cargo install --locked --path ${tool}`);
  process.exit(2);
}
const child = spawn(binary, process.argv.slice(2), { stdio: "inherit" });
// The terminal sends its interrupt to the binary too, and a second one would cut its clean-up short.
process.on("SIGINT", () => {});
for (const signal of ["SIGTERM", "SIGHUP"]) process.on(signal, () => child.kill(signal));
child.on("exit", (code) => process.exit(code ?? 2));
