/** `/viking memory`: a list to pick a memory from, or any of the binary's `memory` commands. */
import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { tell } from "../../shared/extension/binary.ts";
import type { Viking } from "./viking.ts";

interface Memory {
  id: string;
  uri: string;
  text: string;
  pinned: boolean;
}

interface Report {
  text: string;
  memories?: Memory[];
  memory?: Memory;
}

const USAGE =
  "Usage: /viking memory offers a list to pick from. It also takes list [--all], add TEXT, show ID, edit ID [TEXT], pin ID, " +
  "unpin ID, retire [--undo] ID, forget ID, export FILE, import FILE and sync.";

type Run = (args: string[], input?: string) => Promise<Report>;

async function edit(ctx: ExtensionCommandContext, run: Run, { id, text }: Memory): Promise<Report | undefined> {
  const edited = await ctx.ui.editor("Edit the memory", text);
  return edited === undefined ? undefined : run(["memory", "edit", id, "-"], edited.toWellFormed());
}

async function pick(ctx: ExtensionCommandContext, run: Run): Promise<Report | undefined> {
  const list = await run(["memory", "list"]);
  if (!ctx.hasUI || !list.memories?.length) return list;
  const lines = list.text.split("\n");
  const line = await ctx.ui.select("Memories of this project", lines);
  const memory = list.memories[lines.indexOf(line ?? "")];
  if (!line || !memory) return undefined;
  const actions: Record<string, () => Promise<Report | undefined>> = {
    "Show its source": () => run(["memory", "show", memory.id]),
    Edit: () => edit(ctx, run, memory),
    [memory.pinned ? "Unpin" : "Pin"]: () => run(["memory", memory.pinned ? "unpin" : "pin", memory.id]),
    "Retire: it is no longer true": () => run(["memory", "retire", memory.id]),
    "Forget: delete it for good": () => run(["memory", "forget", memory.id]),
  };
  return actions[(await ctx.ui.select(line, Object.keys(actions))) ?? ""]?.();
}

/** `words` are those after `/viking memory`. */
export async function memoryCommand(ctx: ExtensionCommandContext, viking: Viking, words: string[]): Promise<void> {
  const run: Run = ([command, ...rest]: string[], input?: string) => {
    const onProgress = ({ event, message }: { event: string; message?: string }): void => {
      if (event === "warning") tell(ctx, String(message), "warning");
    };
    const args = [command, `--session=${ctx.sessionManager.getSessionId()}`, ...rest];
    return viking.run<Report>(args, { cwd: ctx.cwd, input, onProgress });
  };
  const [action, id] = words;
  const options = words.filter((word: string) => word.startsWith("--"));
  const file = words
    .slice(1)
    .filter((word: string) => !options.includes(word))
    .join(" ");
  const takesFile = action === "export" || action === "import";
  // The binary's help and its stdout are not reports, so Pi could not show them.
  const wantsHelp = action === "help" || words.includes("--help") || words.includes("-h");
  if (wantsHelp || (takesFile && ["", "-"].includes(file))) return tell(ctx, USAGE, "warning");
  let report: Report | undefined;
  if (!action) report = await pick(ctx, run);
  else if (takesFile) report = await run(["memory", action, ...options, "--", file]);
  else if (action === "edit" && words.length === 2 && ctx.hasUI) {
    const { memory } = await run(["memory", "show", id]);
    report = memory && (await edit(ctx, run, memory));
  } else if (action === "edit" && id && !options.includes("--category")) {
    report = await run(["memory", "edit", id, "-"], words.slice(2).join(" "));
  } else if (action === "add") report = await run(["remember", "-"], words.slice(1).join(" "));
  else report = await run(["memory", ...words]);
  if (report) tell(ctx, report.text, "info");
}
