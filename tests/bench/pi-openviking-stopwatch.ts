/** A Pi extension that notes how long each prompt takes to become a request, whatever is loaded after it. */
import { appendFileSync } from "node:fs";

export default function (pi) {
  let began = 0;
  pi.on("before_agent_start", () => {
    began = performance.now();
  });
  pi.on("before_provider_request", () => appendFileSync(process.env.STOPWATCH, `${performance.now() - began}\n`));
}
