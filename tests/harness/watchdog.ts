/**
 * Ends a test file that is stuck, and says why. `tests/run` loads this into each file's process.
 *
 * Node's `--test-timeout` limits one test, by a timer on the test's own thread. It does not end a process that an open
 * socket or child keeps alive after its tests, that waits outside any test, or whose thread is blocked.
 */
import { writeSync } from "node:fs";
import { after, afterEach, beforeEach } from "node:test";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";

/** How long a file may go on after its last test, and be stuck in any other way. The variable sets both. */
const [LINGER_SECONDS, STUCK_SECONDS] = [120, 600].map((usual) => Number(process.env.WATCHDOG_SECONDS ?? usual));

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
  const watcher = new Worker(import.meta.filename, { workerData: file, execArgv: [] });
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
  const giveUp = () => {
    const where = tests.length ? `its thread has been blocked in "${tests.join('", "')}"` : "it has run no test";
    end(workerData, `${where} for ${STUCK_SECONDS} s`);
  };
  // The extra second lets the main thread speak first, since only it can name the open handles.
  const timer = setTimeout(giveUp, (STUCK_SECONDS + 1) * 1000);
  parentPort.on("message", (running) => {
    tests = running;
    timer.refresh();
  });
}

if (isMainThread) reportTests();
else watch();
