/** The original's four tools. They stay out of the prompt until something needs them. */
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type TProperties, Type } from "typebox";
import type { Binary } from "../../shared/extension/binary.ts";

const TOOLS: Record<string, [description: string, parameters: TProperties]> = {
  meeting_rename: ["Title a meeting that has no entries yet. Its folder moves.", { title: Type.String() }],
  meeting_append_entry: [
    "Add your contribution to a meeting.",
    {
      speaker: Type.String({ description: "Your name" }),
      phase: Type.String({ description: "Such as Round 1" }),
      title: Type.Optional(Type.String()),
      summary: Type.String({ description: "One sentence" }),
      content: Type.String({ description: "The full text, in Markdown" }),
    },
  ],
  meeting_read_index: ["List a meeting's entries, newest first.", { limit: Type.Optional(Type.Number()) }],
  meeting_read_entry: ["Read one entry of a meeting.", { entryPath: Type.String({ description: "Its id or path" }) }],
};

export const ALL_TOOLS: string[] = Object.keys(TOOLS);
export const READING_TOOLS: string[] = ["meeting_read_index", "meeting_read_entry"];

export function registerTools(pi: ExtensionAPI, binary: Binary): void {
  for (const [name, [description, parameters]] of Object.entries(TOOLS)) {
    pi.registerTool({
      name,
      label: name,
      description,
      defaultActive: false,
      parameters: Type.Object({
        meetingDir: Type.String({ description: "Its folder in .pi-meetings" }),
        ...parameters,
      }),
      async execute(
        _id: string,
        given: unknown,
        signal: AbortSignal | undefined,
        _update: unknown,
        ctx: ExtensionContext,
      ) {
        const options = { cwd: ctx.cwd, input: JSON.stringify(given), signal };
        const { text, details } = await binary.run<{ text: string; details: unknown }>(["tool", name], options);
        return { content: [{ type: "text", text }], details };
      },
    });
  }
}

export function activate(pi: ExtensionAPI, names: string[]): void {
  const active = pi.getActiveTools();
  const missing = names.filter((name: string) => !active.includes(name));
  if (missing.length > 0) pi.setActiveTools([...active, ...missing]);
}
