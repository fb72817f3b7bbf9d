/** Wires Pi to the `pi-openviking` binary, which holds all the logic. */
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { shouldLoad } from "../../shared/extension/binary.ts";
import { registerCommand } from "./command.ts";
import { registerRecall } from "./recall.ts";
import { Recorder } from "./recorder.ts";
import { registerTakeover } from "./takeover.ts";
import { registerTools } from "./tools.ts";
import { Viking } from "./viking.ts";

export default function (pi: ExtensionAPI): void {
  if (!shouldLoad("pi-openviking")) return;
  const viking = new Viking();
  const recorder = new Recorder(pi, viking);
  registerCommand(pi, viking, recorder);
  registerRecall(pi, viking, recorder);
  registerTakeover(pi, viking, recorder);
  registerTools(pi, viking, recorder);
  pi.on("session_shutdown", () => viking.stopAll());
}
