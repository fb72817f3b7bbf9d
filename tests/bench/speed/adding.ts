/** skill-hub's commands on one skill of a local clone, beside the `skills` installer. */
import { rmSync } from "node:fs";
import { NO_TELEMETRY, skillsCli } from "../../harness/agents.ts";
import { User } from "../../skill-hub/hub.ts";
import { bareProcess, program, shell, syncedWrite } from "./clock.ts";
import { skills } from "./inputs.ts";

export const adding = {
  title: "skill-hub: adding one skill",
  unit: "skills",
  sizes: [20, 400, 4000],
  async run(table, size, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    const names = [];
    for (const { name, text } of skills(size)) {
      if (name) box.write(`~/clone/skills/${name}/SKILL.md`, text);
      if (name) names.push(name);
    }
    box.commit("~/clone");
    await box.exec("sync", []);
    const [time, clone] = [shell(table, box, "skill-hub"), box.path("~/clone")];
    const fresh = () => {
      for (const path of [".agents", ".claude", "skills-lock.json", "~/.cache", "~/.pi/agent/skill-hub"])
        rmSync(box.path(path), { recursive: true, force: true });
    };
    const add = (run) => [clone, "--skill", names[run], "--agent", "claude-code", "--agent", "codex", "--yes"];

    await time("add", add, { note: "for two agents, with nothing cached", before: fresh });
    const peer = [process.execPath, skillsCli, "add", ...add(0)];
    table.add("peer", "`skills add`", await program(box, peer, { before: fresh, env: NO_TELEMETRY }));
    await time("add", [clone, "--list"], { note: "with `--list`, which looks inside each", before: fresh });
    const listing = [process.execPath, skillsCli, "add", clone, "--list"];
    table.add("peer", "`skills add --list`", await program(box, listing, { env: NO_TELEMETRY }));

    for (let run = 0; run < 5; run++) await box.ok("add", ...add(run));
    await time("outdated", [], { note: "five skills" });
    await time("shelve", (run) => [names[run]], { runs: 5 });
    await time("shelve --undo", (run) => [names[run]], { runs: 5 });
    await box.ok("library", "add", clone);
    await time("library show", ["clone"]);
    await bareProcess(table, box);
    await syncedWrite(table, box);
  },
};
