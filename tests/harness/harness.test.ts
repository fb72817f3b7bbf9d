import assert from "node:assert/strict";
import { test } from "node:test";
import { inTurn, scriptedModel, textOf } from "./model.ts";
import { RpcPi, runPi } from "./pi.ts";
import { Sandbox } from "./sandbox.ts";

test("real Pi runs the scripted model's tool call and sends the result back", async (t) => {
  const box = new Sandbox(t);
  box.write("note.txt", "a line to find");
  const model = await scriptedModel(box, inTurn({ calls: [{ name: "read", args: { path: "note.txt" } }] }));
  const { tools } = await runPi(box, ["read the note"]);
  assert.match(tools[0].text, /a line to find/);
  assert.match(textOf(model.requests.at(-1).messages.at(-1)), /a line to find/);
});

test("real Pi answers a prompt over RPC", async (t) => {
  const box = new Sandbox(t);
  await scriptedModel(box, () => "pong");
  const pi = new RpcPi(box, []);
  pi.prompt("ping");
  await pi.settled();
  assert.equal((await pi.request({ type: "get_last_assistant_text" })).data.text, "pong");
  assert.equal((await pi.close()).code, 0);
});
