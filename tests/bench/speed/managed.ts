/** The life of pi-openviking's managed server, with its packages in uv's cache. */
import { dirname } from "node:path";
import { Sandbox } from "../../harness/sandbox.ts";
import { uv } from "../../pi-openviking/install.ts";
import { installAsTheOriginal, Owner, SLOW } from "../../pi-openviking/owner.ts";
import { startServer } from "../../pi-openviking/servers.ts";
import { TOOL } from "../../pi-openviking/viking.ts";
import { program, shell, stopwatch } from "./clock.ts";

const ONCE = { runs: 1 };

export const managed = {
  title: "pi-openviking: the managed server",
  unit: "",
  sizes: ["No data"],
  async run(table, _size, lasting) {
    const [owner, upgrader, bare] = [await Owner.create(), await Owner.create(), new Sandbox()];
    lasting.defer(() => Promise.all([owner, upgrader, bare].map((box) => box.close())));
    owner.env.PATH += `:${dirname(uv().program)}`;
    const time = shell(table, owner, TOOL);

    await time("setup", ["--port", String(owner.port)], ONCE);
    const byHand = await stopwatch(() => installAsTheOriginal(upgrader));
    await shell(table, upgrader, TOOL)("server upgrade", ["--yes"], ONCE);
    await upgrader.viking(["server", "stop"]);
    table.add("floor", "installing 0.4.15 with uv, and its first start", byHand);

    await time("server status");
    table.add("floor", "`curl` asking for its health", await program(owner, ["curl", "-sf", `${owner.url}/health`]));
    await time("server doctor", [], ONCE);
    await time("server restart", [], ONCE);
    await owner.viking(["server", "stop"]);
    await time("server start", [], ONCE);
    let server = null;
    const start = async () => {
      server = await startServer(bare, "0.5.2");
    };
    table.add("floor", "the server's own start", await stopwatch(start));
    await time("server stop", [], ONCE);
    await owner.viking(["server", "start"], 0, SLOW);
    await time("uninstall", ["--yes"], ONCE);
    table.add("floor", "the server's own exit", await stopwatch(server.stop));
  },
};
