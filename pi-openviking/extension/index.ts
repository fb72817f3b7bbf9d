/** Wires Pi to the `pi-openviking` binary, which holds all the logic. */
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { shouldLoad } from "../../shared/extension/binary.ts";
import { registerTools } from "../../shared/extension/tools.ts";
import { registerCommand } from "./command.ts";
import { registerGuard } from "./guard.ts";
import { registerNotes } from "./notes.ts";
import { registerRecall } from "./recall.ts";
import { Recorder } from "./recorder.ts";
import { registerTakeover } from "./takeover.ts";
import { Viking } from "./viking.ts";

export default function (pi: ExtensionAPI): void {
  if (!shouldLoad("pi-openviking")) return;
  const viking = new Viking();
  const recorder = new Recorder(pi, viking);
  const tools = registerTools(pi, viking, new URL("tools.json", import.meta.url));
  registerNotes(pi);
  registerCommand(pi, viking, recorder);
  registerRecall(pi, viking, recorder, tools);
  registerTakeover(pi, viking, recorder, tools);
  registerGuard(pi, viking, tools.names);
  pi.on("session_shutdown", () => viking.stopAll());
}
