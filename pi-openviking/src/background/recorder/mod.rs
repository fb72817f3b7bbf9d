//! The process that runs beside one Pi session: it learns, watches the server, syncs when told, and catches up.
//!
//! Pi only writes a line to it, so nothing that the server does can hold Pi up. It ends when its input
//! does, so it cannot outlive Pi, however Pi ends. Ending in the middle of a sync is safe.

mod sync_worker;

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use chat::pi::PiBridge;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::{Observer, Problem};

use self::sync_worker::SyncWorker;
use super::learning_worker::LearningWorker;
use crate::config::Env;
use crate::openviking::client::Health;

/// How long the last sync may hold up Pi's exit.
const GRACE: Duration = Duration::from_millis(500);
/// How long Pi's exit may be held up while the server is not known to be up. If a probe is in flight, this
/// counts from that probe's start.
const GRACE_OFFLINE: Duration = Duration::from_millis(150);

/// The events of Pi that cause a sync. Only these names reach the log.
const TRIGGERS: [&str; 7] = [
    "session_start",
    "turn_end",
    "session_compact",
    "session_tree",
    "session_info_changed",
    "model_select",
    "thinking_level_select",
];

/// A line that Pi's extension writes to the recorder.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum RecorderRequest {
    /// Sync up to `leaf`, because of the Pi event `trigger`.
    Sync { trigger: String, leaf: Option<String> },
    /// Check the server's health now.
    Probe,
    /// Sync a last time and end. `quit` says that Pi itself is ending.
    Stop { leaf: Option<String>, quit: bool },
    /// The answer to a [`RecorderNotice::Request`].
    Reply { reply: Value },
}

/// A line that the recorder writes to Pi's extension.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum RecorderNotice {
    /// Sent at the start and on each change. Other commands are given `health`, which saves them a request.
    Connection {
        health: Option<Health>,
        /// For the footer: the server's version and what to do, if that is why it is not used.
        unsupported: Option<String>,
    },
    /// Something went wrong, and recording goes on.
    Warning { message: String },
    /// A change of the connection or the checkpoints that needs no action.
    #[serde(rename = "note")]
    Info { message: String },
    /// Something that only Pi can do, such as calling a model or asking the user.
    Request { request: Value },
}

enum RecorderMessage {
    /// `None` is the end of the input.
    Request(Option<RecorderRequest>),
    Notice(RecorderNotice),
    /// Since when the worker has been waiting for the server's health, if it is.
    Probing(Option<Instant>),
    WorkerEnded(ExitReason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExitReason {
    SessionEnded,
    /// Our settings and state were deleted while Pi ran. Going on would bring them back, as defaults.
    Uninstalled,
}

/// Records the session `session_id` until Pi stops it. Its `file` may not exist yet, or ever.
pub fn run(
    env: Env,
    session_id: &str,
    file: Option<PathBuf>,
    requests: impl Iterator<Item = RecorderRequest> + Send + 'static,
    tell: impl Fn(&RecorderNotice),
) -> ExitReason {
    let log = env.log.for_session(session_id);
    let (sender, messages) = mpsc::channel();
    let (to_worker, for_worker) = mpsc::channel();
    let input = sender.clone();
    thread::spawn(move || {
        requests.map(Some).chain([None]).try_for_each(|it| input.send(RecorderMessage::Request(it)))
    });
    let (outbox, (to_bridge, replies)) = (Outbox(sender.clone()), mpsc::channel());
    let to_pi = outbox.clone();
    let pi =
        PiBridge::hosted(move |request| to_pi.tell(RecorderNotice::Request { request }), replies.into_iter());
    let learning = LearningWorker::start(env.clone(), session_id, file.clone(), pi.clone(), outbox.clone());
    let worker = SyncWorker::new(env.places, log.clone(), session_id, file, pi, outbox);
    thread::spawn(move || sender.send(RecorderMessage::WorkerEnded(worker.run(&for_worker))));

    let (mut to_worker, mut connected, mut pi_quits, mut is_orderly) = (Some(to_worker), false, true, false);
    let (mut stopped, mut probing) = (None::<Instant>, None::<Instant>);
    let log_sync = |trigger| log.decision("sync_schedule", "requested", &[("trigger", trigger)]);
    let ended = loop {
        let time_left = stopped.map_or(Duration::MAX, |since| {
            let end =
                if connected { since + GRACE } else { since.min(probing.unwrap_or(since)) + GRACE_OFFLINE };
            end.saturating_duration_since(Instant::now())
        });
        match messages.recv_timeout(time_left).ok() {
            Some(RecorderMessage::Notice(notice)) => {
                if let RecorderNotice::Connection { health, .. } = &notice {
                    connected = health.is_some();
                }
                tell(&notice);
            }
            Some(RecorderMessage::Probing(since)) => probing = since,
            Some(RecorderMessage::Request(Some(RecorderRequest::Reply { reply }))) => {
                drop(to_bridge.send(reply));
            }
            Some(RecorderMessage::Request(request)) => {
                if let Some(RecorderRequest::Sync { trigger, leaf }) = &request {
                    learning.moved_to(leaf.clone());
                    log_sync(TRIGGERS.into_iter().find(|name| name == trigger).unwrap_or("other").into());
                } else if let Some(RecorderRequest::Stop { quit, .. }) = request {
                    log_sync("session_shutdown".into());
                    (pi_quits, is_orderly) = (quit, true);
                }
                let is_last = matches!(request, None | Some(RecorderRequest::Stop { .. }));
                if let (Some(to_worker), Some(request)) = (&to_worker, request) {
                    let _ = to_worker.send(request);
                }
                if is_last && to_worker.take().is_some() {
                    stopped = Some(Instant::now());
                }
            }
            Some(RecorderMessage::WorkerEnded(reason)) => break Some(reason),
            None => break None,
        }
    };
    // A Pi that was killed leaves no process behind. Its session stays due for the next one.
    if is_orderly
        && ended != Some(ExitReason::Uninstalled)
        && let Err(error) = learning.hand_over()
    {
        log.failure("learning_failure", &Problem::describe(&error), "retry");
    }
    log.decision("shutdown_grace", if ended.is_some() { "drained" } else { "abandoned" }, &[]);
    log.finish(pi_quits);
    ended.unwrap_or(ExitReason::SessionEnded)
}

/// Sends the workers' messages to the thread that talks to Pi.
#[derive(Clone)]
struct Outbox(Sender<RecorderMessage>);

impl Outbox {
    fn tell(&self, notice: RecorderNotice) {
        let _ = self.0.send(RecorderMessage::Notice(notice));
    }

    fn probing(&self, since: Option<Instant>) {
        let _ = self.0.send(RecorderMessage::Probing(since));
    }
}

impl Observer for Outbox {
    fn warn(&self, message: &str) {
        self.tell(RecorderNotice::Warning { message: message.into() });
    }

    fn info(&self, message: &str) {
        self.tell(RecorderNotice::Info { message: message.into() });
    }
}
