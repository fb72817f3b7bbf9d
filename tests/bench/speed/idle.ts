/** What the tools cost when they have nothing to do: as commands, and at Pi's start. */
import { setTimeout as delay } from "node:timers/promises";
import { Gate } from "../../harness/gate.ts";
import { scriptedModel } from "../../harness/model.ts";
import { extension, runPi } from "../../harness/pi.ts";
import { freePort } from "../../harness/ports.ts";
import { panel } from "../../pi-brainstorm/panel.ts";
import { ANY_ANSWER, bareProcess, repeat, shell, stopwatch, syncedWrite } from "./clock.ts";
import { options, original } from "./options.ts";
import { Pi, summed } from "./pi.ts";
import { userOf } from "./server.ts";

const IDLE = {
  "skill-hub": ["list", "install", "diff", "update", "stats", "library list", "library update"],
  "pi-brainstorm": ["list", "agents sync"],
  "pi-openviking": ["sync --behind", "server stop"],
};
const TOOLS = Object.keys(IDLE);

export const idle = {
  title: "Nothing to do",
  unit: "",
  sizes: ["An empty project"],
  async run(table, _size, lasting) {
    const { box } = await panel();
    lasting.defer(() => box.close());
    box.env.OPENVIKING_URL = `http://127.0.0.1:${await freePort()}`;
    const named = (tool) =>
      shell({ add: (via, name, ...rest) => table.add(via, `${tool} ${name}`, ...rest) }, box, tool);
    for (const tool of TOOLS) {
      for (const name of [...IDLE[tool], "config", "completions bash"]) await named(tool)(name, [], ANY_ANSWER);
    }
    for (const tool of TOOLS) await named(tool)("install-extension", [], { note: "installed already" });
    await bareProcess(table, box);
    await named("pi-openviking")("credentials", (run) => ["--user", `user-${run}`]);
    await syncedWrite(table, box);
  },
};

/** The figures of several ways to do something, taken in turns so that a drift of the machine hits all alike. */
async function inTurns(ways, rounds) {
  const all = Object.values(ways).map(() => []);
  for (let round = 0; round <= rounds; round++) {
    for (const [at, measure] of Object.values(ways).entries()) all[at].push(await measure());
  }
  // Pi compiles an extension the first time, and keeps the result.
  return Object.keys(ways).map((name, at) => [name, summed(all[at].slice(1))]);
}

export const start = {
  title: "Pi's start",
  unit: "",
  sizes: ["An empty project"],
  async run(table, _size, lasting) {
    const user = await userOf(lasting, "0.5.2");
    await scriptedModel(user, () => "done");
    const ours = TOOLS.flatMap(extension);
    const ready = (args) => async () => {
      const pi = await Pi.start(user, args, { clocks: false });
      await delay(100);
      await pi.close();
      return { ...pi.started, mb: pi.peak };
    };
    const ways = {
      "Pi: ready, with all three": ready(ours),
      "floor: Pi ready, alone": ready([]),
      ...(options.originals && { "original: Pi ready, with all three": ready(TOOLS.flatMap(original)) }),
    };
    for (const [name, figure] of await inTurns(ways, 21)) table.add(...name.split(": "), figure);

    const gate = await Gate.open(user, user.server.url);
    gate.intercept = () => "hang";
    const down = `http://127.0.0.1:${await freePort()}`;
    const whole = (args, url) =>
      repeat(() => stopwatch(() => runPi(user, [...args, "hello"], { env: { OPENVIKING_URL: url } })), { runs: 9 });
    for (const [state, url] of Object.entries({ up: user.server.url, down, hung: gate.url })) {
      table.add("Pi", `start, one prompt and exit, with all three and the server ${state}`, await whole(ours, url));
    }
    table.add("floor", "the same, alone", await whole([], down));
  },
};
