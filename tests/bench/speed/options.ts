/** The benchmark's arguments. */
import { randomInt } from "node:crypto";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { repo } from "../../harness/sandbox.ts";

export const USAGE = `tests/bench/run [PART]... [OPTIONS]

  --originals DIR  Checkouts of the originals, with their packages, in DIR/skill-hub, DIR/pi-brainstorm
                   and DIR/pi-openviking. Without it, rows stand beside floors only.
  --library DIR    The skills that libraries are made from [default: the example library]
  --seed N         [default: a new one]
  --sizes A,B,C    In place of each part's own
  --write          Put the figures and the chart into docs/benchmarks/`;

const [text, flag] = [{ type: "string" }, { type: "boolean" }];
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { originals: text, library: text, seed: text, sizes: text, write: flag, help: flag },
});

export const options = {
  ...values,
  parts: positionals,
  library: resolve(values.library ?? join(repo, "skill-hub/example-library")),
  seed: Number(values.seed ?? randomInt(1e6)),
  sizes: values.sizes?.split(",").map(Number),
};

const ENTRY = { "skill-hub": "src/index.ts", "pi-brainstorm": "extensions/brainstorm.ts", "pi-openviking": "index.ts" };

/** The checkout of a tool's original, if there is one. */
export const checkout = (tool) => values.originals && resolve(values.originals, tool);

/** The arguments that load a tool's original into Pi. */
export const original = (tool) => ["-e", join(checkout(tool), ENTRY[tool])];
