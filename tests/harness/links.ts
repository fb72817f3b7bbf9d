/** Files that a user links from a dotfiles repository, and the ways in which such a link breaks. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, mkdirSync, readlinkSync, renameSync, rmSync, statSync, symlinkSync } from "node:fs";
import { basename, dirname, relative } from "node:path";

export const modeOf = (box, path) => statSync(box.path(path)).mode & 0o777;

/** Makes `path` a link to `target`, which is written as it is given. */
export function link(box, path, target) {
  mkdirSync(dirname(box.path(path)), { recursive: true });
  symlinkSync(target, box.path(path));
}

/** Moves a file into `folder`, leaving a relative link. Gives a check that the link and the file's mode are still so. */
export function moveAndLink(box, path, mode, folder = "~/dotfiles") {
  const moved = box.path(`${folder}/${basename(path)}`);
  const target = relative(dirname(box.path(path)), moved);
  mkdirSync(dirname(moved), { recursive: true });
  renameSync(box.path(path), moved);
  chmodSync(moved, mode);
  link(box, path, target);
  return (expected = mode) => assert.deepEqual([readlinkSync(box.path(path)), modeOf(box, moved)], [target, expected]);
}

/** With `path` as a dangling link and then as a loop, `fail` must give an error that names it, and write nothing there. */
export async function assertBrokenLinkRefused(box, path, fail) {
  for (const target of [box.path("~/gone"), basename(path)]) {
    link(box, path, target);
    const { kind, message } = await fail();
    assert.equal(kind, "brokenLink", `${path}: ${message}`);
    assert.ok(message.includes(`${box.path(path)} is a link to ${target}`), message);
    assert.deepEqual([readlinkSync(box.path(path)), existsSync(box.path("~/gone"))], [target, false]);
    rmSync(box.path(path));
  }
}
