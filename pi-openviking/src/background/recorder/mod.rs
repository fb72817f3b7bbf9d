//! The process that attends one Pi session: it watches the server, syncs when told, and catches up.
//!
//! Pi only writes a line to it, so nothing that the server does can hold Pi up. It ends when its input
//! does, so it cannot outlive Pi, however Pi ends. Ending in the middle of a sync is safe.

mod sync_worker;

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use shared::Observer;

use self::sync_worker::SyncWorker;
use crate::config::env::Env;
use crate::openviking::client::Health;

/// How long the last sync may hold up Pi's exit.
const GRACE: Duration = Duration::from_millis(500);
/// The same while the server is not known to answer. Time that a probe has already gone unanswered counts.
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

/// What Pi says, a line each.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum RecorderRequest {
    Sync {
        trigger: String,
        leaf: Option<String>,
    },
    /// Look at the server now.
    Probe,
    /// Sync a last time and end. `quit` says that Pi itself is ending.
    Stop {
        leaf: Option<String>,
        quit: bool,
    },
}

/// What Pi is told.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum RecorderNotice {
    /// At the start and on each change. `health` spares other commands the asking.
    Connection {
        health: Option<Health>,
        /// For the footer: the server's version and what to do, if that is why it is not used.
        unsupported: Option<String>,
    },
    Warning {
        message: String,
    },
    Note {
        message: String,
    },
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

/// Attends the session `session_id`, whose `file` may not exist yet, or ever.
pub fn run(
    env: Env,
    session_id: &str,
    file: Option<PathBuf>,
    requests: impl Iterator<Item = RecorderRequest> + Send + 'static,
    tell: impl Fn(&RecorderNotice),
) -> ExitReason {
    let log = env.log.for_session(session_id);
    let (sender, messages) = mpsc::channel();
    let (work, orders) = mpsc::channel();
    let input = sender.clone();
    thread::spawn(move || {
        requests.map(Some).chain([None]).try_for_each(|it| input.send(RecorderMessage::Request(it)))
    });
    let worker = SyncWorker::new(env, log.clone(), file, Outbox(sender.clone()));
    thread::spawn(move || sender.send(RecorderMessage::WorkerEnded(worker.run(&orders))));

    let (mut work, mut connected, mut quit) = (Some(work), false, true);
    let (mut stopped, mut probing) = (None::<Instant>, None::<Instant>);
    loop {
        let deadline = stopped.map(|since| {
            if connected { since + GRACE } else { since.min(probing.unwrap_or(since)) + GRACE_OFFLINE }
        });
        let message = match deadline {
            None => messages.recv().ok(),
            Some(deadline) => messages.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok(),
        };
        match message {
            Some(RecorderMessage::Notice(notice)) => {
                if let RecorderNotice::Connection { health, .. } = &notice {
                    connected = health.is_some();
                }
                tell(&notice);
            }
            Some(RecorderMessage::Probing(since)) => probing = since,
            Some(RecorderMessage::Request(request)) => {
                let trigger = match &request {
                    Some(RecorderRequest::Sync { trigger, .. }) => {
                        Some(TRIGGERS.into_iter().find(|name| name == trigger).unwrap_or("other"))
                    }
                    Some(RecorderRequest::Stop { quit: pi_quits, .. }) => {
                        quit = *pi_quits;
                        Some("session_shutdown")
                    }
                    _ => None,
                };
                if let Some(trigger) = trigger {
                    log.decision("sync_schedule", "requested", &[("trigger", trigger.into())]);
                }
                let is_last = matches!(request, None | Some(RecorderRequest::Stop { .. }));
                if let (Some(work), Some(request)) = (&work, request) {
                    let _ = work.send(request);
                }
                if is_last && work.take().is_some() {
                    stopped = Some(Instant::now());
                }
            }
            ended => {
                log.decision("shutdown_grace", if ended.is_some() { "drained" } else { "abandoned" }, &[]);
                log.finish(quit);
                return if let Some(RecorderMessage::WorkerEnded(ending)) = ended {
                    ending
                } else {
                    ExitReason::SessionEnded
                };
            }
        }
    }
}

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

    fn note(&self, message: &str) {
        self.tell(RecorderNotice::Note { message: message.into() });
    }
}
