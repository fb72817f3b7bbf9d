//! The observation log (`OV_OBSERVE`): JSON lines that record operations and timings, but no user data.
//!
//! A [`LogValue`] can only be a number, a flag, a word from this program's source or a checked trace id, so
//! an id, URI, prompt, key or outside message cannot be logged by mistake.
//!
//! One run of Pi starts many of our processes. They share its run id and its file, and take turns
//! under a file lock, so `seq` stays unbroken. The log never affects behaviour: if it cannot be
//! written, its state becomes `incomplete`.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use shared::Places;

use crate::canonical::identity::hash_of;

const RUN_START: &str = "observe_run_start";
const RUN_END: &str = "observe_run_end";
/// How much of the log's end is read to find its last line. No line is this long.
const TAIL_BYTES: u64 = 2048;

/// A value that may be logged.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum LogValue {
    Count(u64),
    Flag(bool),
    Word(&'static str),
    Trace(TraceId),
}

/// A server's id for a request. Only hex digits and dashes pass.
#[derive(Debug, Clone, Serialize)]
pub struct TraceId(String);

impl TraceId {
    pub fn new(text: &str) -> Option<Self> {
        let plain = text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        (plain && (8..=64).contains(&text.len())).then(|| Self(text.into()))
    }
}

impl From<usize> for LogValue {
    fn from(count: usize) -> Self {
        Self::Count(count as u64)
    }
}

impl From<bool> for LogValue {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<&'static str> for LogValue {
    fn from(word: &'static str) -> Self {
        Self::Word(word)
    }
}

type LogFields<'a> = &'a [(&'static str, LogValue)];

#[derive(Debug, Clone, Default, Serialize)]
pub struct LogStatus {
    /// `disabled`, `ready` or `incomplete`.
    pub state: &'static str,
    pub accepted: u64,
    pub dropped: u64,
}

/// A handle on the log. The default one is off.
#[derive(Debug, Clone, Default)]
pub struct ObservationLog {
    sink: Option<Arc<Mutex<LogFile>>>,
    session: Option<String>,
}

#[derive(Debug)]
struct LogFile {
    /// `None` once a write has failed.
    file: Option<File>,
    run: String,
    /// Whether the run belongs to a Pi, and so outlives this process.
    joined: bool,
    accepted: u64,
    dropped: u64,
}

/// An operation whose `begin` line is logged. The caller must call `end`.
#[must_use]
pub struct LoggedOperation<'l> {
    log: &'l ObservationLog,
    stage: &'static str,
    op: Option<u64>,
    began: Instant,
}

impl ObservationLog {
    /// Opens what `OV_OBSERVE` or `OV_OBSERVE_FD` names, if either is set.
    pub fn open(places: &Places) -> Self {
        let (path, fd) = (places.var("OV_OBSERVE"), places.var("OV_OBSERVE_FD"));
        if path.is_none() && fd.is_none() {
            return Self::default();
        }
        let pi_run = places.var("PI_OPENVIKING_OBSERVE_RUN").and_then(TraceId::new);
        let joined = pi_run.is_some();
        let file = match (path, fd) {
            (Some(path), None) => open_path(&places.resolve(path), joined),
            (None, Some(fd)) => open_descriptor(fd),
            _ => None,
        };
        let run = pi_run.map_or_else(random_uuid, |run| run.0);
        let sink = LogFile { file, run, joined, accepted: 0, dropped: 0 };
        let log = Self { sink: Some(Arc::new(Mutex::new(sink))), session: None };
        log.state(RUN_START, &[("mode", "snapshot".into())]);
        log
    }

    /// A handle whose lines name a session, by a hash of its id.
    pub fn for_session(&self, id: &str) -> Self {
        let session = self.sink.as_ref().map(|_| hash_of(&("pi-openviking/observation-session", 1, id)));
        Self { sink: self.sink.clone(), session }
    }

    pub fn begin(&self, stage: &'static str, data: LogFields) -> LoggedOperation<'_> {
        let op = self.write("boundary", stage, None, &[&[("phase", "begin".into())], data]);
        LoggedOperation { log: self, stage, op, began: Instant::now() }
    }

    pub fn decision(&self, stage: &'static str, branch: &'static str, data: LogFields) {
        self.write("decision", stage, None, &[&[("branch", branch.into())], data]);
    }

    pub fn state(&self, stage: &'static str, data: LogFields) {
        self.write("state", stage, None, &[data]);
    }

    /// Logs the kind of an error that the program recovered from.
    pub fn failure(&self, stage: &'static str, problem: &shared::Problem, disposition: &'static str) {
        let data = [("errorClass", problem.kind.into()), ("disposition", disposition.into())];
        self.write("failure", stage, None, &[&data]);
    }

    pub fn health(&self) -> LogStatus {
        let Some(sink) = &self.sink else { return LogStatus { state: "disabled", accepted: 0, dropped: 0 } };
        let sink = sink.lock().unwrap();
        let state = if sink.file.is_some() { "ready" } else { "incomplete" };
        LogStatus { state, accepted: sink.accepted, dropped: sink.dropped }
    }

    /// Ends a run that this process began. `pi_quit` also ends one that it joined.
    pub fn finish(&self, pi_quit: bool) {
        if self.sink.as_ref().is_some_and(|sink| pi_quit || !sink.lock().unwrap().joined) {
            Self { session: None, ..self.clone() }.state(RUN_END, &[("mode", "snapshot".into())]);
        }
    }

    fn write(&self, kind: &str, stage: &str, op: Option<u64>, data: &[LogFields]) -> Option<u64> {
        let mut sink = self.sink.as_ref()?.lock().unwrap();
        let mut line = json!({
            "schemaVersion": 1, "ts": shared::clock::now(), "run": sink.run, "seq": 0,
            "session": self.session, "kind": kind, "stage": stage,
        });
        let written = sink.append(stage, |seq, dropped| {
            line["seq"] = seq.into();
            if kind == "boundary" {
                line["op"] = op.unwrap_or(seq).into();
            }
            line["data"] = data.concat().into_iter().map(|(name, value)| (name, json!(value))).collect();
            if stage == RUN_END {
                line["data"]["accepted"] = (seq - 1).into();
                line["data"]["dropped"] = dropped.into();
            }
            format!("{line}\n")
        });
        if written.is_err() {
            (sink.file, sink.dropped) = (None, sink.dropped + 1);
        }
        written.ok()
    }
}

impl LoggedOperation<'_> {
    pub fn end(self, outcome: &'static str, data: LogFields) {
        let took = LogValue::Count(self.began.elapsed().as_millis() as u64);
        let ending = [("phase", "end".into()), ("outcome", outcome.into()), ("durationMs", took)];
        self.log.write("boundary", self.stage, self.op, &[&ending, data]);
    }
}

#[derive(Deserialize)]
struct LastLogLine {
    run: String,
    seq: u64,
    stage: String,
}

impl LogFile {
    /// Appends the line that `make` gives for the next number, and returns that number.
    fn append(&mut self, stage: &str, make: impl FnOnce(u64, u64) -> String) -> io::Result<u64> {
        let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        file.lock()?;
        let appended = last_line(file).and_then(|last| match last {
            Some(last) if last.run != self.run || last.stage == RUN_END => {
                Err(io::ErrorKind::AlreadyExists.into())
            }
            Some(last) if stage == RUN_START => Ok(last.seq),
            _ => {
                let seq = last.map_or(1, |last| last.seq + 1);
                file.write_all(make(seq, self.dropped).as_bytes()).map(|()| seq)
            }
        });
        file.unlock()?;
        self.accepted = appended?;
        Ok(self.accepted)
    }
}

fn last_line(mut file: &File) -> io::Result<Option<LastLogLine>> {
    let mut tail = String::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.read_to_string(&mut tail)?;
    Ok(tail.lines().last().map(serde_json::from_str).transpose()?)
}

/// Creates the log, or opens the one that another process of the same run created.
fn open_path(path: &std::path::Path, joined: bool) -> Option<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.clone().create_new(true).open(path).ok().or_else(|| {
        let ours = joined && path.symlink_metadata().is_ok_and(|metadata| is_private_file(&metadata));
        ours.then(|| options.open(path).ok())?
    })
}

fn open_descriptor(fd: &str) -> Option<File> {
    let path = format!("/dev/fd/{}", fd.trim().parse::<u32>().ok().filter(|fd| *fd >= 3)?);
    std::fs::metadata(&path).ok().filter(is_private_file)?;
    OpenOptions::new().read(true).append(true).open(path).ok()
}

fn is_private_file(metadata: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let for_others = metadata.mode() & 0o077;
        if for_others != 0 || metadata.uid() != rustix::process::geteuid().as_raw() {
            return false;
        }
    }
    metadata.is_file()
}

fn random_uuid() -> String {
    let mut bytes = [0; 16];
    // If the system gives no random bytes, the log still works, only with an id that is not unique.
    let _ = getrandom::fill(&mut bytes);
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex::encode(&bytes[range])).join("-")
}

/// Keeps a detached process out of the log, which belongs to the run that started it.
pub fn without_observation(command: &mut Command) -> &mut Command {
    command.env_remove("OV_OBSERVE").env_remove("OV_OBSERVE_FD")
}
