/**
 * Ends a test file that is stuck, and says why. `tests/run` loads this into each file's process.
 *
 * Node's `--test-timeout` limits one test, by a timer on the test's own thread. It does not end a process that an open
 * socket or child keeps alive after its tests, that waits outside any test, or whose thread is blocked.
 */
import { writeSync } from "node:fs";
import { after, afterEach, beforeEach } from "node:test";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";

/** How long a file may go on after its last test, and be stuck in any other way. */
const LINGER_SECONDS = Number(process.env.WATCHDOG_LINGER_SECONDS ?? 120);
const STUCK_SECONDS = 600;

let watcher;

/** For the watchdog's own test: has it count `seconds` as passed, so that the test need not race a real clock. */
export const skipAhead = (seconds) => watcher.postMessage(seconds);

function end(file, why) {
  writeSync(2, `error: ${file} is stuck: ${why}\n`);
  process.kill(process.pid, "SIGKILL");
}

/** The sockets, children and timers that keep this process alive. */
function openHandles() {
  process.report.excludeNetwork = true;
  const describe = ({ type, pid, localEndpoint, remoteEndpoint }) => {
    if (remoteEndpoint) return `a connection to port ${remoteEndpoint.port}`;
    if (localEndpoint) return `a server on port ${localEndpoint.port}`;
    return pid ? `the child process ${pid}` : `a ${type}`;
  };
  const handles = process.report.getReport().libuv.filter((handle) => handle.is_active && handle.is_referenced);
  return handles.map(describe).join(", ");
}

/** Sends the watching thread a sign of life for as long as a test runs, since a test has its own timeout. */
function reportTests() {
  const file = process.argv[1];
  watcher = new Worker(import.meta.filename, { workerData: file, execArgv: [] });
  watcher.unref();
  const running = new Set();
  const report = () => watcher.postMessage([...running].map((test) => test.name));
  let lingering;
  beforeEach((test) => {
    clearTimeout(lingering);
    running.add(test);
    report();
  });
  afterEach((test) => {
    running.delete(test);
    report();
  });
  setInterval(() => running.size && report(), 250).unref();
  after(() => {
    const giveUp = () => end(file, `its tests have ended, but it still has ${openHandles()}`);
    lingering = setTimeout(giveUp, LINGER_SECONDS * 1000).unref();
    watcher.postMessage([]);
  });
}

function watch() {
  let tests = [];
  let silentSeconds = 0;
  const count = (seconds) => {
    silentSeconds += seconds;
    if (silentSeconds < STUCK_SECONDS) return;
    const where = tests.length ? `its thread has been blocked in "${tests.join('", "')}"` : "it has run no test";
    end(workerData, `${where} for ${STUCK_SECONDS} s`);
  };
  setInterval(count, 1000, 1);
  parentPort.on("message", (message) => {
    if (typeof message === "number") count(message);
    else [tests, silentSeconds] = [message, 0];
  });
}

if (isMainThread) reportTests();
else watch();
