/** A Pi extension, loaded first, that times each prompt up to the `context` event or the one in `STOP_AT`. */
import { appendFileSync } from "node:fs";

export default function (pi) {
  let began = 0;
  pi.on("before_agent_start", () => {
    began = performance.now();
  });
  pi.on(process.env.STOP_AT ?? "context", () =>
    appendFileSync(process.env.STOPWATCH, `${performance.now() - began}\n`),
  );
}
