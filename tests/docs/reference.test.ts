/** The command reference is the help, so it cannot drift. `UPDATE=1` writes it anew. */
import assert from "node:assert/strict";
import { existsSync, globSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { repo, Sandbox } from "../harness/sandbox.ts";

/** A section for a command and for each below it. Global options are shown once, at the top. */
async function sections(box, tool, path = []) {
  const help = (await box.run(tool, [...path, "--help"])).stdout.replace(/ +$/gm, "");
  const listed = /^Commands:\n((?: {2}.*\n)+)/m.exec(help)?.[1] ?? "";
  const own = path.length ? help.replace(/\nGlobal options:\n(?:(?: .*)?\n)*/, "\n") : help;
  let text = `## ${[tool, ...path].join(" ")}\n\n\`\`\`text\n${own.trim()}\n\`\`\`\n`;
  for (const [, name] of listed.matchAll(/^ {2}(\S+)/gm)) {
    if (name !== "help") text += `\n${await sections(box, tool, [...path, name])}`;
  }
  return text;
}

for (const tool of ["skill-hub", "pi-brainstorm", "pi-openviking"]) {
  test(`the reference of ${tool} is its help`, async (t) => {
    const page = `# ${tool}: commands\n\nGenerated from \`--help\` by \`UPDATE=1 tests/run tests/docs/reference.test.ts\`.\n\n${await sections(new Sandbox(t), tool)}`;
    const file = join(repo, `docs/commands/${tool}.md`);
    if (process.env.UPDATE) writeFileSync(file, page);
    assert.equal(readFileSync(file, "utf8"), page);
  });
}

test("every link between pages leads to a file", () => {
  const pages = globSync(["*.md", "docs/**/*.md"], { cwd: repo }).map((page) => join(repo, page));
  const links = pages.flatMap((page) =>
    Array.from(readFileSync(page, "utf8").matchAll(/\]\((?!https?:|#)([^)#]+)/g), ([, link]) =>
      join(dirname(page), link),
    ),
  );
  assert.ok(links.length > 20);
  assert.deepEqual(
    links.filter((link) => !existsSync(link)),
    [],
  );
});
