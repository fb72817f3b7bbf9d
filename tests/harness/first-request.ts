/** `node first-request.ts PORT COMMAND...` runs an agent until its first request with tools, and prints that. */
import { spawn } from "node:child_process";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const [port, command, ...args] = process.argv.slice(2);
let agent;
let request;

const server = createServer(async (incoming, response) => {
  const body = await text(incoming);
  if (!/"tools":\[\{/.test(body)) return response.writeHead(404).end();
  request ??= body;
  process.kill(-agent.pid, "SIGKILL");
});
server.listen(Number(port), "127.0.0.1", () => {
  agent = spawn(command, args, { detached: true, stdio: ["ignore", "ignore", "inherit"] });
  agent.on("exit", () => process.stdout.write(request ?? "", () => process.exit(request ? 0 : 1)));
});
