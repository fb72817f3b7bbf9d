/** The seven tools, each a command of the binary, and the guard on `viking://` paths. */
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Static, type TObject, Type } from "typebox";
import type { Recorder } from "./recorder.ts";
import type { Viking } from "./viking.ts";

/** The server may fetch for two minutes before it answers. */
const TIMEOUT_MS = 150_000;

interface Call {
  args: string[];
  input?: string;
}

interface Tool<Parameters extends TObject = TObject> {
  name: string;
  description: string;
  parameters: Parameters;
  call(parameters: Static<Parameters>, ctx: ExtensionContext): Call;
}

const tool = <Parameters extends TObject>(definition: Tool<Parameters>): Tool => definition as unknown as Tool;
/** Some providers take no `anyOf`. */
const choice = <Name extends string>(...names: Name[]) => Type.Unsafe<Name>({ type: "string", enum: names });
const text = Type.Optional(Type.String());
const number = Type.Optional(Type.Number());
const flag = (name: string, value: string | null | undefined): string[] => (value ? [`--${name}=${value}`] : []);
const count = (name: string, value: number | undefined): string[] =>
  flag(name, value && value >= 1 ? String(Math.min(Math.floor(value), 1000)) : undefined);
const operand = (value: string | undefined): string[] => (value ? ["--", value] : []);

/** Every character of a name, description or schema is sent with every request. */
const TOOLS: Tool[] = [
  tool({
    name: "viking_search",
    description: "Search this project's earlier sessions and memories. scope: a viking:// folder.",
    parameters: Type.Object({ query: Type.String(), scope: text, limit: number, page: number }),
    call: ({ query, scope, limit, page }) => ({
      args: ["search", ...flag("scope", scope), ...count("limit", limit), ...count("page", page), "-"],
      input: query,
    }),
  }),
  tool({
    name: "viking_read",
    description: "Read a viking:// URI.",
    parameters: Type.Object({ uri: Type.String(), level: choice("abstract", "overview", "full"), page: number }),
    call: ({ uri, level, page }) => ({ args: ["read", ...flag("level", level), ...count("page", page), "--", uri] }),
  }),
  tool({
    name: "viking_browse",
    description: "List or stat a viking:// URI.",
    parameters: Type.Object({ action: choice("list", "stat"), uri: text, page: number }),
    call: ({ action, uri, page }) => ({
      args: ["browse", ...(action === "stat" ? ["--stat"] : []), ...count("page", page), ...operand(uri)],
    }),
  }),
  tool({
    name: "viking_remember",
    description: "Keep one self-contained fact for later sessions. category preference: for all projects.",
    parameters: Type.Object({ content: Type.String(), category: text }),
    call: ({ content, category }) => ({ args: ["remember", ...flag("category", category), "-"], input: content }),
  }),
  tool({
    name: "viking_forget",
    description: "Delete a memory by uri, or by its exact text as query.",
    parameters: Type.Object({ uri: text, query: text }),
    call: ({ uri, query }) => ({ args: ["forget", "--query=-", ...operand(uri)], input: query }),
  }),
  tool({
    name: "viking_add_resource",
    description: "Index a web page or repository for viking_search.",
    parameters: Type.Object({ url: Type.String(), reason: text }),
    call: ({ url, reason }) => ({ args: ["add-resource", "--reason=-", "--", url], input: reason }),
  }),
  tool({
    name: "viking_archive_expand",
    description: "Read an archived part (arc_...) of this session. arc_list names them.",
    parameters: Type.Object({ archive_id: Type.String(), page: number }),
    call: ({ archive_id, page }, { sessionManager }) => {
      const branch = [...flag("file", sessionManager.getSessionFile()), ...flag("leaf", sessionManager.getLeafId())];
      return { args: ["read", ...branch, ...count("page", page), "--", archive_id] };
    },
  }),
];

export const TOOL_NAMES: string[] = TOOLS.map(({ name }: Tool) => name);

/** As Pi sets them for a shell command, so that a tool and its command do the same. */
export const sessionVariables = ({ sessionManager }: ExtensionContext): Record<string, string> => ({
  PI_SESSION_ID: sessionManager.getSessionId(),
  PI_SESSION_FILE: sessionManager.getSessionFile() ?? "",
});

export function registerTools(pi: ExtensionAPI, viking: Viking, recorder: Recorder): void {
  for (const { name, description, parameters, call } of TOOLS) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters,
      async execute(_id, given, signal, _onUpdate, ctx) {
        const { args, input } = call(given, ctx);
        const env = { ...sessionVariables(ctx), PI_OPENVIKING_HEALTH: JSON.stringify(recorder.health ?? null) };
        const options = { cwd: ctx.cwd, input, env, signal, timeoutMs: TIMEOUT_MS };
        const answer = await viking.run<{ text: string }>(args, options);
        return { content: [{ type: "text", text: answer.text }], details: undefined };
      },
    });
  }

  pi.on("tool_call", async (event, ctx) => {
    const input = JSON.stringify(event.input);
    if (TOOL_NAMES.includes(event.toolName) || !/viking:\/\//i.test(input)) return undefined;
    const answer = await viking.attempt<{ objection: string | null }>(ctx, ["guard", "--", event.toolName], { input });
    return answer?.objection ? { block: true, reason: answer.objection } : undefined;
  });
}
