//! Child processes. Unless one is detached, it has a deadline and never outlives us.

mod detached;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::io::{self, Read, Write};
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::detached::{detach, lower_priority, start_self};
use crate::{Problem, text};

/// How much of the end of stderr is kept.
const STDERR_LIMIT: usize = 64 << 10;
/// How long to wait for output after a child has ended, since a daemon that it started may hold the pipes open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The process groups that are running; `None` after [`stop_all`] or a signal, when no more may start.
static RUNNING: Mutex<Option<Vec<u32>>> = Mutex::new(Some(Vec::new()));
static ON_INTERRUPT: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

/// The time and output that a child is allowed.
#[derive(Debug, Clone, Copy)]
pub struct ProcessLimits {
    pub deadline: Duration,
    /// Bytes of stdout.
    pub output: usize,
}

/// Why a child is no longer running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessEnd {
    Exited(ExitStatus),
    TimedOut,
    TooLarge,
}

/// A child that has ended, and what it wrote until then.
#[derive(Debug)]
pub struct Finished {
    pub end: ProcessEnd,
    pub stdout: Vec<u8>,
    pub stderr: String,
    limits: ProcessLimits,
}

impl Finished {
    pub fn success(&self) -> bool {
        matches!(self.end, ProcessEnd::Exited(status) if status.success())
    }

    /// How the child ended, with the last lines of its stderr.
    pub fn describe(&self) -> String {
        let end = match self.end {
            ProcessEnd::Exited(status) => status.to_string(),
            ProcessEnd::TimedOut => format!("no answer in {:.0?}", self.limits.deadline),
            ProcessEnd::TooLarge => {
                format!("more than {} of output", indicatif::BinaryBytes(self.limits.output as u64))
            }
        };
        let lines: Vec<&str> = self.stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = text::one_line(&lines[lines.len().saturating_sub(5)..].join(" "), 600);
        if last.is_empty() { end } else { format!("{last} ({end})") }
    }

    /// Its stdout if it succeeded; otherwise an error that begins with `what`, such as `git fetch`.
    pub fn into_stdout(self, what: &str) -> Result<Vec<u8>, Problem> {
        let kind = if self.end == ProcessEnd::TimedOut { "timeout" } else { "command" };
        if self.success() {
            Ok(self.stdout)
        } else {
            Err(Problem::new(kind, format!("{what} failed: {}", self.describe())))
        }
    }
}

enum ChildEvent {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exited(io::Result<ExitStatus>),
}

/// Runs `command` to its end with `input` on stdin. The error is a failure to start it.
pub fn run(command: &mut Command, input: &[u8], limits: ProcessLimits) -> Result<Finished> {
    let (sender, events) = mpsc::sync_channel(4);
    let exit = sender.clone();
    let (group, (mut stdin, stdout, stderr)) =
        start(command, move |status| drop(exit.send(ChildEvent::Exited(status))))?;
    let input = input.to_vec();
    // A child need not read its input.
    thread::spawn(move || stdin.write_all(&input));
    forward(stdout, sender.clone(), ChildEvent::Stdout);
    forward(stderr, sender, ChildEvent::Stderr);
    Ok(collect(group, &events, limits)?)
}

fn collect(
    group: ProcessGroup,
    events: &Receiver<ChildEvent>,
    limits: ProcessLimits,
) -> io::Result<Finished> {
    let (mut stdout, mut stderr, mut end) = (Vec::new(), Vec::new(), None);
    let (mut group, mut until) = (Some(group), Instant::now() + limits.deadline);
    loop {
        let event =
            until.checked_duration_since(Instant::now()).and_then(|left| events.recv_timeout(left).ok());
        match event {
            Some(ChildEvent::Stdout(bytes)) => stdout.extend(bytes),
            Some(ChildEvent::Stderr(bytes)) => {
                stderr.extend(bytes);
                stderr.drain(..stderr.len().saturating_sub(STDERR_LIMIT));
            }
            Some(ChildEvent::Exited(status)) => end = end.or(Some(ProcessEnd::Exited(status?))),
            None if end.is_some() => break,
            None => end = Some(ProcessEnd::TimedOut),
        }
        if stdout.len() > limits.output {
            stdout.truncate(limits.output);
            end = Some(ProcessEnd::TooLarge);
            break;
        }
        if end.is_some() && group.take().is_some() {
            until = Instant::now() + DRAIN_TIMEOUT;
        }
    }
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    Ok(Finished { end: end.unwrap_or(ProcessEnd::TimedOut), stdout, stderr, limits })
}

fn forward(
    mut pipe: impl Read + Send + 'static,
    sender: SyncSender<ChildEvent>,
    event: fn(Vec<u8>) -> ChildEvent,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = pipe.read(&mut buffer)
            && sender.send(event(buffer[..read].to_vec())).is_ok()
        {}
    });
}

/// A running child and all that it started. Dropping it stops them.
#[derive(Debug)]
pub struct ProcessGroup(u32);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        platform::stop(&[self.0]);
        if let Some(running) = RUNNING.lock().unwrap().as_mut() {
            running.retain(|&id| id != self.0);
            platform::tell_guardian(running);
        }
    }
}

pub type Pipes = (ChildStdin, ChildStdout, ChildStderr);

/// Starts a child to talk to. The caller drains both outputs and keeps its own deadlines.
pub fn spawn(command: &mut Command) -> Result<(ProcessGroup, Pipes)> {
    start(command, drop)
}

fn start(
    command: &mut Command,
    on_exit: impl FnOnce(io::Result<ExitStatus>) + Send + 'static,
) -> Result<(ProcessGroup, Pipes)> {
    handle_signals();
    platform::isolate(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
    // The lock is held while the child starts, so that a signal cannot miss the new child.
    let mut running = RUNNING.lock().unwrap();
    let running = running.as_mut().ok_or_else(|| Problem::new("aborted", "interrupted"))?;
    // The guardian starts before the child does, and learns its id before the child gets any input.
    platform::tell_guardian(running);
    let mut child = command.spawn().map_err(|error| {
        let program = command.get_program().display();
        Problem::new("missing", format!("cannot start {program}: {error}"))
            .hint(format!("install {program} and put it on PATH"))
    })?;
    platform::add_to_job(&child);
    running.push(child.id());
    platform::tell_guardian(running);
    let group = ProcessGroup(child.id());
    let why = "all three were piped";
    let pipes =
        (child.stdin.take().expect(why), child.stdout.take().expect(why), child.stderr.take().expect(why));
    thread::spawn(move || on_exit(child.wait()));
    Ok((group, pipes))
}

/// A command that gives `line` to the platform's shell. Only for lines from the user's own config.
pub fn shell(line: &str) -> Command {
    platform::shell(line)
}

/// Lets the program shut down gracefully: while the guard is held, a signal calls `handler` instead
/// of ending it. Children are stopped all the same, and a second signal ends the program.
pub fn on_interrupt(handler: impl FnOnce() + Send + 'static) -> InterruptGuard {
    *ON_INTERRUPT.lock().unwrap() = Some(Box::new(handler));
    handle_signals();
    InterruptGuard(())
}

#[must_use = "dropping it lets a signal end the program again"]
pub struct InterruptGuard(());

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        ON_INTERRUPT.lock().unwrap().take();
    }
}

/// Stops every child and refuses new ones. Call it before exiting while other threads still run children.
pub fn stop_all() {
    stop_groups(&mut RUNNING.lock().unwrap());
}

fn stop_groups(running: &mut Option<Vec<u32>>) {
    if let Some(groups) = running.take().filter(|groups| !groups.is_empty()) {
        platform::stop(&groups);
        platform::tell_guardian(&[]);
    }
}

fn handle_signals() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        platform::on_signal(|end_program| {
            // The lock keeps other threads from reporting their child's death as a failure.
            let mut running = RUNNING.lock().unwrap();
            let handled = ON_INTERRUPT.lock().unwrap().take().map(|handler| handler());
            stop_groups(&mut running);
            if handled.is_none() {
                end_program();
            }
        });
    });
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const GENEROUS: ProcessLimits = ProcessLimits { deadline: Duration::from_mins(1), output: 8 << 20 };

    #[test]
    fn input_and_output_may_both_exceed_a_pipe() {
        let input = vec![b'x'; 3 << 20];
        assert_eq!(run(&mut shell("cat"), &input, GENEROUS).unwrap().into_stdout("cat").unwrap(), input);
        assert!(run(&mut shell("true"), &input, GENEROUS).unwrap().success());
    }

    #[test]
    fn a_failure_carries_the_childs_own_words() {
        let error = run(&mut shell("echo no such ref >&2; exit 3"), b"", GENEROUS)
            .unwrap()
            .into_stdout("git")
            .unwrap_err();
        assert_eq!(error.message, "git failed: no such ref (exit status: 3)");
        assert_eq!(
            Problem::describe(&run(&mut Command::new("no-such-program"), b"", GENEROUS).unwrap_err()).kind,
            "missing"
        );
    }

    #[test]
    fn endless_output_is_cut() {
        let finished = run(&mut shell("yes"), b"", ProcessLimits { output: 1000, ..GENEROUS }).unwrap();
        assert_eq!((finished.end, finished.stdout.len()), (ProcessEnd::TooLarge, 1000));
    }

    #[test]
    fn a_deadline_ends_a_child_that_ignores_sigterm() {
        let limits = ProcessLimits { deadline: Duration::from_millis(100), ..GENEROUS };
        assert_eq!(
            run(&mut shell("trap '' TERM; sleep 600"), b"", limits).unwrap().end,
            ProcessEnd::TimedOut
        );
    }

    #[test]
    fn dropping_a_group_stops_grandchildren() {
        let (group, (_, mut stdout, _)) = spawn(&mut shell("trap '' TERM; sleep 600 & echo; wait")).unwrap();
        stdout.read_exact(&mut [0]).unwrap();
        drop(group);
        // The pipe ends only when the last process that holds it is gone.
        assert_eq!(stdout.read(&mut [0]).unwrap(), 0);
    }
}
