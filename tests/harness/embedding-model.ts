/**
 * The real embedding models. Run as a program, which `tests/run` does, this fetches them from their hub once.
 */
import { execFileSync } from "node:child_process";
import { copyFileSync, createReadStream, existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { serve } from "./model.ts";
import { binary } from "./sandbox.ts";

const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "pi-toolkit-test-models");
const HUB = process.env.HF_ENDPOINT ?? "https://huggingface.co";
export const MODEL_FILE = ".pi/agent/embedding-model/model.bin";

export const ENGLISH = { name: "all-MiniLM-L6-v2", revision: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41" };
export const MULTILINGUAL = {
  name: "paraphrase-multilingual-MiniLM-L12-v2",
  revision: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
};

/** The path on the hub of one of a model's files. */
export const hubPath = ({ name, revision }, file) => `/sentence-transformers/${name}/resolve/${revision}/${file}`;

/** The folder with a model's files as the hub has them. */
export function hubFolder(model = ENGLISH) {
  const folder = join(CACHE, model.revision);
  for (const file of ["tokenizer.json", "model.safetensors"].filter((file) => !existsSync(join(folder, file)))) {
    const part = join(folder, `${file}.${process.pid}`);
    execFileSync("curl", ["-fsSL", "--retry", "3", "--create-dirs", "-o", part, HUB + hubPath(model, file)]);
    renameSync(part, join(folder, file));
  }
  return folder;
}

/** A home folder in which the model is installed. Converting takes a while, so tests copy from it. */
export function homeWith(model = ENGLISH) {
  const home = join(dirname(binary("skill-hub")), "test-homes", model.name);
  if (!existsSync(join(home, MODEL_FILE))) {
    mkdirSync(home, { recursive: true });
    const args = ["model", "install", "--from", hubFolder(model)];
    execFileSync(binary("skill-hub"), args, { cwd: home, env: { HOME: home } });
  }
  return home;
}

/** A hub on loopback with the real files. `intercept(request, response)` may answer first, and then returns true. */
export async function localHub(box, intercept?) {
  const requests = [];
  const origin = await serve(box, (_body, request, response) => {
    requests.push(request);
    if (intercept?.(request, response)) return;
    const file = basename(request.url);
    const model = [ENGLISH, MULTILINGUAL].find((model) => request.url.endsWith(hubPath(model, file)));
    // The real hub sends a large file's download to another host.
    if (model && !request.url.startsWith("/cdn"))
      return response.writeHead(302, { location: `/cdn${request.url}` }).end();
    if (!model) return response.writeHead(404).end();
    const start = Number(/\d+/.exec(request.headers.range ?? "0")[0]);
    createReadStream(join(hubFolder(model), file), { start }).pipe(response.writeHead(start ? 206 : 200));
  });
  box.env.HF_ENDPOINT = origin;
  return requests;
}

export function installModel(box, model = ENGLISH) {
  mkdirSync(dirname(join(box.home, MODEL_FILE)), { recursive: true });
  copyFileSync(join(homeWith(model), MODEL_FILE), join(box.home, MODEL_FILE));
}

/** The English model's vector of a text. */
export function realVector(text) {
  const program = join(dirname(binary("skill-hub")), "examples/embed");
  return JSON.parse(execFileSync(program, [homeWith()], { input: JSON.stringify(text), encoding: "utf8" }));
}

/** The benchmarks' `--by-meaning english` or `multilingual`. Without it they measure keywords alone. */
export const BY_MEANING = { "by-meaning": { type: "string" } } as const;

export function installChosenModel(box, options) {
  const chosen = options["by-meaning"];
  if (chosen && !["english", "multilingual"].includes(chosen)) throw new Error(`there is no model "${chosen}"`);
  if (chosen) installModel(box, chosen === "english" ? ENGLISH : MULTILINGUAL);
  return Boolean(chosen);
}

if (process.argv[1] === import.meta.filename) {
  // The binary under test converts them again, in case that has changed.
  rmSync(join(dirname(binary("skill-hub")), "test-homes"), { recursive: true, force: true });
  for (const model of [ENGLISH, MULTILINGUAL]) homeWith(model);
}
