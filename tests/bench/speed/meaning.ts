/** Search by meaning, beside the same commands with no model. */
import { rmSync } from "node:fs";
import { detachedDone, stopDetached } from "../../harness/detached.ts";
import { ENGLISH, hubFolder, installModel, MULTILINGUAL } from "../../harness/embedding-model.ts";
import { extension } from "../../harness/pi.ts";
import { binary } from "../../harness/sandbox.ts";
import { LIBRARY, User } from "../../skill-hub/hub.ts";
import { ANY_ANSWER, once, program, shell } from "./clock.ts";
import { hex, prose, queries, skills } from "./inputs.ts";
import { PROJECTS, session } from "./past.ts";
import { tools } from "./pi.ts";
import { throughMcp } from "./skills.ts";

const QUERIES = queries(15);
const query = (run) => ["--", QUERIES[run]];
const QUESTION = "why does the stream hang when the request is aborted by the user";

export const meaning = {
  title: "Search by meaning",
  unit: "skills",
  sizes: [2300, 23_000],
  async run(table, size, lasting) {
    const box = new User();
    lasting.defer(() => box.close());
    const [hub, viking] = [shell(table, box, "skill-hub"), shell(table, box, "pi-openviking")];
    for (const { path, text } of skills(size)) box.write(`${LIBRARY}/${path}`, text);
    const facts = Array.from({ length: size / 2.3 }, () => `- ${prose(120).replace(/[^\w]+/g, " ")} ${hex()}\n`);
    await box.run("pi-openviking", ["memory", "import", box.write("~/facts.md", facts.join(""))]);
    for (let number = 0; number < size / 230; number++) session(box, number * PROJECTS);
    const input = JSON.stringify({
      session_id: "s",
      hook_event_name: "UserPromptSubmit",
      cwd: box.project,
      prompt: QUESTION,
    });
    await box.run("pi-openviking", ["connect", "claude-code", "--yes"]);
    const calls = QUERIES.map((query) => ["search", "skill_hub", { action: "search", query }]);

    async function searches(note, viaAll) {
      await hub("search", query, { ...ANY_ANSWER, note: `skills, ${note}` });
      if (viaAll) {
        await hub("search", ["--", prose(2000)], { ...ANY_ANSWER, note: `skills, a long task, ${note}` });
        table.add("MCP", `\`skill_hub\` search, ${note}`, (await throughMcp(box, calls)).search);
        table.add("Pi", `\`skill_hub\` search, ${note}`, (await tools(box, extension("skill-hub"), calls)).search);
        await viking("hook", ["claude-code"], { input, note: `a prompt, ${note}` });
      }
      await viking("recall", [QUESTION], { ...ANY_ANSWER, note });
      await viking("search", [QUESTION], { ...ANY_ANSWER, note: `memories and sessions, ${note}` });
    }

    // The first search of each kind builds its index.
    await box.hub("search", "pdf");
    await box.run("pi-openviking", ["search", QUESTION]);
    await searches("no model", true);
    for (const [tool, time] of [
      ["pi-openviking", viking],
      ["skill-hub", hub],
    ]) {
      await time("model install", ["--from", hubFolder(ENGLISH)], { runs: 1, note: `${tool}, from a folder` });
      await stopDetached(box);
      await time("model remove", [], { runs: 1, note: tool });
    }
    installModel(box);
    const oneCore = ["taskset", "-c", "0", binary("skill-hub"), "reindex"];
    table.add("shell", "`reindex`, every skill's vector, on one core", await once(box, oneCore));
    await viking("reindex", [], { runs: 1, note: "the vectors of all memories and sessions" });
    await searches("with the model", true);
    await detachedDone(box);
    const vectors = box.path("~/.cache/pi-toolkit-vectors/skill-hub/skills");
    table.add("floor", "reading the skills' vectors", await program(box, ["cat", vectors]));
    if (size > table.sizes[0]) return;
    rmSync(box.path("~/.cache/pi-toolkit-vectors"), { recursive: true });
    installModel(box, MULTILINGUAL);
    table.add("shell", "`reindex`, the same, multilingual", await once(box, oneCore));
    await box.run("pi-openviking", ["reindex"], { timeout: 0 });
    await searches("multilingual", false);
  },
};
