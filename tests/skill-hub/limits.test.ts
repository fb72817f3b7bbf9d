/** Each stated limit from both sides, under a cap on memory and processor time. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { linkSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, truncateSync } from "node:fs";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { capped } from "../harness/faults.ts";
import { LIBRARY, skillText, User } from "./hub.ts";

const [KiB, MiB] = [2 ** 10, 2 ** 20];

async function run(user, args, caps = {}) {
  const { stdout, stderr, signal } = await capped(user, "skill-hub", ["--json", ...args], { megabytes: 128, ...caps });
  assert.equal(signal, null, stderr);
  return { ...JSON.parse(stdout), stderr };
}

const names = ({ results }) => results.map((hit) => hit.name).sort();

test("a skill file, its frontmatter and its depth", async (t) => {
  const user = new User(t);
  for (const [side, extra] of [
    ["below", 0],
    ["above", 1],
  ]) {
    const write = (kind, text, folder = `${kind}-${side}`) => user.write(`${LIBRARY}/${folder}/SKILL.md`, text);
    write("file", skillText(`file-${side}`, "A marker.").padEnd(4 * MiB + extra, " "));
    write("head", `---\n${"description: A marker.\nnote: ".padEnd(256 * KiB - 1 + extra, "x")}\n---\n`);
    write("deep", skillText(`deep-${side}`, "A marker."), `${side}/`.repeat(12 + extra));
  }
  const found = await run(user, ["search", "marker"]);
  assert.deepEqual(names(found), ["deep-below", "file-below", "head-below"]);
  assert.match(found.stderr, /file-above.*4 MiB[\s\S]*12 folders deep/);
  const { findings, stderr } = await run(user, ["check"]);
  assert.ok(findings.some(({ path, message }) => path.includes("head-above") && message.includes("256 KiB")));
  assert.match(stderr, /12 folders deep/);
});

test("YAML that multiplies or nests is read key by key, and plain signs are no aliases", async (t) => {
  const user = new User(t);
  const list = (size) => "x,".repeat(size / 2);
  const chain = (size) => `a: &a [${list(size)}]\nb: &b [*a,*a,*a]\nc: &c [*b,*b,*b]\ntags: [*c,*c,*c,*c]`;
  const shapes = {
    ring: (size) => `a: &a [${list(size)}*a]`,
    chain,
    brackets: (size) => `a: ${"[".repeat(size)}`,
    dashes: (size) => `a:\n${"- ".repeat(size / 2)}x`,
  };
  for (const [name, shape] of Object.entries(shapes)) {
    for (const size of [256, 8000, 250_000])
      user.write(`${LIBRARY}/${name}-${size}/SKILL.md`, `---\ndescription: A marker.\n${shape(size)}\n---\n`);
  }
  assert.equal((await run(user, ["search", "marker", "-n", "20"], { megabytes: 256 })).results.length, 12);

  user.write("~/plain/a/SKILL.md", skillText("a", `Plans R&D budgets and ${"**firm** ".repeat(11)}dates.`));
  assert.deepEqual((await run(user, ["check", "~/plain"])).findings, []);
});

test("links that loop or multiply", async (t) => {
  const user = new User(t);
  user.skill("looped", "A marker.");
  const at = (path) => user.path(`${LIBRARY}/looped/${path}`);
  symlinkSync("b", at("a"));
  symlinkSync("a", at("b"));
  assert.match((await run(user, ["pull", "looped"])).stderr, /left out/);
  for (let level = 0; level < 10; level++) {
    mkdirSync(at(`level-${level}`));
    for (let n = 0; n < 9; n++) symlinkSync(`../level-${level + 1}`, at(`level-${level}/${n}`));
  }
  mkdirSync(at("level-10"));
  assert.deepEqual(names(await run(user, ["search", "marker"])), ["looped"]);
  assert.equal((await run(user, ["pull", "looped"], { seconds: 60 })).error.kind, "tooLarge");
});

test("a skill's folder", async (t) => {
  const user = new User(t);
  const size = readFileSync(user.skill("heavy", "A marker.")).length;
  const blob = user.write(`${LIBRARY}/heavy/blob`, "");
  truncateSync(blob, 256 * MiB - size);
  assert.equal((await run(user, ["info", "heavy"], { megabytes: 320 })).size, 256 * MiB);
  truncateSync(blob, 256 * MiB + 1);
  assert.equal((await run(user, ["pull", "heavy"])).error.kind, "tooLarge");

  truncateSync(blob, 0);
  for (let n = 2; n < 20_000; n++) linkSync(blob, `${blob}-${n}`);
  assert.equal((await run(user, ["info", "heavy"])).files.length, 20_000);
  linkSync(blob, `${blob}-more`);
  assert.equal((await run(user, ["pull", "heavy"])).error.kind, "tooLarge");
});

test("a query", async (t) => {
  const user = new User(t).withExamples();
  assert.deepEqual(names(await run(user, ["search", `${"q".repeat(7993)} reflog`])), ["git-rescue"]);
  assert.deepEqual(names(await run(user, ["search", `${"q".repeat(8000)} reflog`])), []);
  const chinese = Array.from({ length: 8000 }, (_, n) => String.fromCodePoint(0x4e00 + n)).join("");
  assert.ok((await run(user, ["search", chinese])).results);
});

test("a file that is merged or shown line by line", async (t) => {
  const user = new User(t);
  user.skill("data", "A marker.");
  const rows = (word, size) => Array.from({ length: size / 32 }, (_, n) => `${word} ${n}`.padEnd(31)).join("\n");
  const edit = (path, change) => user.write(path, change(user.read(path)));
  const sizes = { "below.txt": MiB, "above.txt": MiB + 32, "rewritten.txt": MiB };
  for (const [name, size] of Object.entries(sizes)) user.write(`${LIBRARY}/data/${name}`, rows("row", size));
  await user.ok("pull", "data");
  for (const name of Object.keys(sizes)) {
    edit(`.pi/skills/data/${name}`, (text) => text.replace("row 1 ", "our 1 "));
    edit(`${LIBRARY}/data/${name}`, (text) =>
      name === "rewritten.txt" ? rows("new", MiB) : text.replace("row 99 ", "new 99 "),
    );
  }
  const [{ upstream }] = (await run(user, ["diff"])).skills;
  assert.deepEqual(
    upstream.filter((change) => change.patch).map((change) => change.path),
    ["below.txt"],
  );
  assert.deepEqual((await run(user, ["update"])).skills[0].conflicts, ["above.txt", "rewritten.txt"]);
});

/** The header of one tar entry. */
function header(path, size, type = "0") {
  const block = Buffer.alloc(512);
  block.write(path);
  block.write(
    `0000644\0${"0000000\0".repeat(2)}${size.toString(8).padStart(11, "0")}\0${"0".repeat(11)}\0        ${type}`,
    100,
  );
  block.write("ustar  ", 257);
  block.write(
    `${block
      .reduce((sum, byte) => sum + byte)
      .toString(8)
      .padStart(6, "0")}\0`,
    148,
  );
  return block;
}

test("packages that expand without end are refused, and leave nothing", async (t) => {
  const user = new User(t);
  // Members of a gzip file can be joined, so an endless archive is one small part many times.
  const part = (...blocks) => gzipSync(Buffer.concat(blocks));
  const times = (count, bytes) => Array(count).fill(bytes);
  const zeroes = part(Buffer.alloc(MiB));
  const file = (name, megabytes) => [part(header(`package/${name}`, megabytes * MiB)), ...times(megabytes, zeroes)];
  const longLink = part(header("././@LongLink", 4096, "K"), Buffer.alloc(4096, "a"), header("package/link", 0, "2"));
  const deepFile = part(header("././@LongLink", MiB / 2, "L"), Buffer.alloc(MiB / 2, "a/"), header("package/deep", 0));
  for (const [parts, why] of [
    [[part(header("package/big", 256 * MiB + 1))], /a file over 256 MiB/],
    [[...file("a", 45), ...file("b", 256)], /unpacks to more than 300/],
    [[part(header("././@LongLink", 999 * MiB, "L")), ...times(999, zeroes)], /header is larger/],
    [times(9999, longLink), /32 MiB of links/],
    [[deepFile], /a path over 4,096 bytes/],
  ]) {
    user.write("~/bomb.tgz", Buffer.concat(parts));
    assert.match((await run(user, ["library", "add", "~/bomb.tgz"])).error.message, why);
    assert.deepEqual(readdirSync(user.path("~/.pi/agent/skill-hub/libraries")), []);
  }
});

test("a package loses no file silently", async (t) => {
  const user = new User(t);
  const pack = (...args) => execFileSync("tar", ["-c", ...args], { cwd: user.path("~/package") });
  const add = (bytes) => run(user, ["library", "add", user.write("~/skills.tgz", bytes)]);
  for (const name of ["kiln", "loom"]) user.write(`~/package/${name}/SKILL.md`, skillText(name, "A marker."));
  for (const bytes of [pack("-z", "kiln", "loom"), pack("kiln", "loom")])
    assert.equal((await add(bytes)).libraries[0].skills, 2);
  assert.equal((await add(pack("-z", "-C", "kiln", "SKILL.md"))).libraries[0].skills, 1);

  const stored = gzipSync(pack("."), { level: 0 });
  assert.equal((await add(Buffer.concat([stored, Buffer.alloc(100)]))).libraries[0].skills, 2);
  stored[stored.indexOf("marker")] ^= 1;
  assert.match((await add(stored)).error.message, /checksum/);

  rmSync(user.path("~/package/loom/SKILL.md"));
  linkSync(user.path("~/package/kiln/SKILL.md"), user.path("~/package/loom/SKILL.md"));
  assert.equal((await add(pack("-z", "."))).libraries[0].skills, 2);
});
