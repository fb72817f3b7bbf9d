//! The process that attends one Pi session: it watches the server, syncs when told, and catches up.
//!
//! Pi only writes a line to it, so nothing that the server does can hold Pi up. It ends when its input
//! does, so it cannot outlive Pi, however Pi ends. Ending in the middle of a sync is safe.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::observer::Silent;
use shared::{Observer, Places, Problem};

use crate::env::Env;
use crate::managed;
use crate::observe::Log;
use crate::remote::{Health, Server, UNREACHABLE};
use crate::scribe::Scribe;
use crate::session::{Leaf, Stamp};
use crate::settings::Home;
use crate::sync::{Journal, Outcome, Syncer};

const POLL: Duration = Duration::from_secs(5);
const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// The longest pause between attempts with a server that answers but refuses.
const RETRY_LIMIT: Duration = Duration::from_mins(5);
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
pub enum Request {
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
pub enum Notice {
    /// At the start and on each change. `health` spares other commands the asking.
    Connection {
        health: Option<Health>,
    },
    Warning {
        message: String,
    },
    Note {
        message: String,
    },
}

enum Message {
    /// `None` is the end of the input.
    Request(Option<Request>),
    Notice(Notice),
    /// Since when the worker has been waiting for the server's health, if it is.
    Probing(Option<Instant>),
    WorkerEnded(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    SessionEnded,
    /// Our settings and state were deleted while Pi ran. Going on would bring them back, as defaults.
    Uninstalled,
}

/// Attends the session `session_id`, whose `file` may not exist yet, or ever.
pub fn run(
    env: Env,
    session_id: &str,
    file: Option<PathBuf>,
    requests: impl Iterator<Item = Request> + Send + 'static,
    tell: impl Fn(&Notice),
) -> Ending {
    let log = env.log.for_session(session_id);
    let (sender, messages) = mpsc::channel();
    let (work, orders) = mpsc::channel();
    let input = sender.clone();
    thread::spawn(move || {
        requests.map(Some).chain([None]).try_for_each(|it| input.send(Message::Request(it)))
    });
    let worker = Worker::new(env, log.clone(), file, Outbox(sender.clone()));
    thread::spawn(move || sender.send(Message::WorkerEnded(worker.run(&orders))));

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
            Some(Message::Notice(notice)) => {
                if let Notice::Connection { health } = &notice {
                    connected = health.is_some();
                }
                tell(&notice);
            }
            Some(Message::Probing(since)) => probing = since,
            Some(Message::Request(request)) => {
                if let Some(Request::Stop { quit: pi_quits, .. }) = request {
                    quit = pi_quits;
                }
                let is_last = matches!(request, None | Some(Request::Stop { .. }));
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
                return if let Some(Message::WorkerEnded(ending)) = ended {
                    ending
                } else {
                    Ending::SessionEnded
                };
            }
        }
    }
}

#[derive(Clone)]
struct Outbox(Sender<Message>);

impl Outbox {
    fn tell(&self, notice: Notice) {
        let _ = self.0.send(Message::Notice(notice));
    }

    fn probing(&self, since: Option<Instant>) {
        let _ = self.0.send(Message::Probing(since));
    }
}

impl Observer for Outbox {
    fn warn(&self, message: &str) {
        self.tell(Notice::Warning { message: message.into() });
    }
}

struct Worker {
    places: Places,
    log: Log,
    file: Option<PathBuf>,
    outbox: Outbox,
    leaf: Leaf,
    /// `None` before the first probe.
    connected: Option<bool>,
    /// The file and leaf that the server is known to have.
    synced: Option<(Stamp, Leaf)>,
    /// When a refused sync may be tried again unasked, and the pause before that.
    retry: Option<(Instant, Duration)>,
    catch_up: Option<JoinHandle<()>>,
    catch_up_due: bool,
    scribe: Scribe,
    /// When the managed server was last started from here, or that was tried.
    revived: Option<Instant>,
}

impl Worker {
    fn new(env: Env, log: Log, file: Option<PathBuf>, outbox: Outbox) -> Self {
        let (places, leaf) = (env.places, Leaf::Last);
        let notices = outbox.clone();
        Self {
            scribe: Scribe::start(file.clone(), move |notice| notices.tell(notice)),
            places,
            log,
            file,
            outbox,
            leaf,
            connected: None,
            synced: None,
            retry: None,
            catch_up: None,
            catch_up_due: true,
            revived: None,
        }
    }

    fn run(mut self, orders: &Receiver<Request>) -> Ending {
        let home = Home::new(&self.places);
        // An uninstall keeps the list of purged sessions.
        let purged = crate::purge::Ledger::folder(&home);
        let has_state = || home.dir.read_dir().into_iter().flatten().flatten().any(|it| it.path() != purged);
        let (has_files, mut was_installed) = (|| home.config_file.exists() || has_state(), false);
        let mut attended = None;
        loop {
            was_installed |= has_files();
            let first = orders.recv_timeout(POLL);
            let mut is_last = matches!(first, Err(RecvTimeoutError::Disconnected));
            // Requests that came during a sync are answered by one more.
            for request in first.into_iter().chain(orders.try_iter()) {
                let (trigger, leaf) = match request {
                    Request::Probe => continue,
                    Request::Sync { trigger, leaf } => {
                        (TRIGGERS.into_iter().find(|name| *name == trigger), leaf)
                    }
                    Request::Stop { leaf, .. } => {
                        is_last = true;
                        (Some("session_shutdown"), leaf)
                    }
                };
                self.log.decision(
                    "sync_schedule",
                    "requested",
                    &[("trigger", trigger.unwrap_or("other").into())],
                );
                (self.leaf, self.retry) = (Leaf::Reported(leaf), None);
            }
            if was_installed && !has_files() {
                return Ending::Uninstalled;
            }
            let state = self.state();
            if is_last && state.is_some() && state == attended && state == self.synced {
                return Ending::SessionEnded;
            }
            attended = state;
            if let Err(error) = self.attend() {
                let problem = Problem::describe(&error);
                self.log.failure("recorder_failure", &problem, "retry");
                self.outbox.warn(&problem.with_hint());
            }
            if is_last {
                // Other sessions do not hold up this one's exit: the next Pi goes on with them.
                return Ending::SessionEnded;
            }
        }
    }

    /// Settings are read afresh each time, so that turning uploads off, or `setup`, takes effect at once.
    fn attend(&mut self) -> Result<()> {
        let env = Env::load(&self.places, self.log.clone(), &self.outbox)?;
        if env.inactive_in(&env.places.project).is_some() {
            return Ok(());
        }
        let uploads = env.uploads_off().is_none();
        if let Some(file) = self.file.as_ref().filter(|_| uploads) {
            Journal::enrol(&env, file)?;
        }
        self.outbox.probing(Some(Instant::now()));
        let mut syncer = Syncer::connect(&env, PROBE_DEADLINE);
        self.outbox.probing(None);
        self.observe(&env, &syncer.server);
        if let Err(error) = self.scribe.glance(&env, syncer.server.as_ref().ok(), &self.leaf) {
            self.log.failure("scribe_failure", &Problem::describe(&error), "retry");
        }
        if syncer.server.is_err() {
            return self.revive(&env);
        }
        if !uploads {
            return Ok(());
        }
        let result = self.sync(&mut syncer);
        self.observe(&env, &syncer.server);
        if let Ok(server) = &syncer.server {
            self.scribe.wake(&env, server, &self.leaf);
        }
        if let Ok(server) = syncer.server
            && self.catch_up_due
            && self.catch_up.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let own = self.file.clone();
            self.catch_up = Some(thread::spawn(move || catch_up(&env, server, own.as_ref())));
            self.catch_up_due = false;
        }
        result
    }

    /// Brings the managed server back after a reboot or a crash. One that keeps failing is not hounded.
    fn revive(&mut self, env: &Env) -> Result<()> {
        if self.revived.is_some_and(|since| since.elapsed() < RETRY_LIMIT) {
            return Ok(());
        }
        let started = managed::revive(env, &self.outbox);
        if !matches!(started, Ok(false)) {
            self.log.decision("server_revive", if started.is_ok() { "started" } else { "failed" }, &[]);
            self.revived = Some(Instant::now());
        }
        started.map(drop)
    }

    fn observe(&mut self, env: &Env, server: &Result<Server, Problem>) {
        let was = self.connected.replace(server.is_ok());
        if was == self.connected {
            return;
        }
        let change =
            [("mode", "change".into()), ("from", (was == Some(true)).into()), ("to", server.is_ok().into())];
        self.log.state("client_connection", &change);
        self.outbox
            .tell(Notice::Connection { health: server.as_ref().ok().map(|server| server.health.clone()) });
        // A server that was away may have come back with less.
        (self.synced, self.catch_up_due) = (None, true);
        match server {
            Ok(server) if server.health.auth_mode == "dev" && managed::is_in_use(env) => {
                self.outbox.warn(
                    "the local server needs no key, so any program or web page can read your sessions\n\
                     hint: `pi-openviking setup` closes it and keeps its data",
                );
            }
            Err(problem) if problem.kind != UNREACHABLE => {
                self.outbox.warn(&problem.with_hint());
            }
            _ if env.config.log_level != "info" => {}
            Err(problem) => self.outbox.tell(Notice::Note { message: problem.message.clone() }),
            Ok(server) => {
                self.outbox.tell(Notice::Note {
                    message: format!("connected to OpenViking {}", server.health.version),
                });
            }
        }
    }

    /// What there is to record. Pi writes the file with the first message.
    fn state(&self) -> Option<(Stamp, Leaf)> {
        let metadata = self.file.as_ref()?.metadata().ok().filter(|metadata| metadata.len() > 0)?;
        Some((Stamp::of(&metadata), self.leaf.clone()))
    }

    fn sync(&mut self, syncer: &mut Syncer) -> Result<()> {
        let (Some(file), state @ Some(_)) = (&self.file, self.state()) else { return Ok(()) };
        if self.synced == state || self.retry.is_some_and(|(since, pause)| since.elapsed() < pause) {
            return Ok(());
        }
        self.retry =
            Some((Instant::now(), self.retry.map_or(POLL, |(_, pause)| (pause * 2).min(RETRY_LIMIT))));
        let failure = match syncer.sync(file, &self.leaf, &Silent)? {
            Outcome::Synced(report) => report.failure,
            Outcome::Excluded(_) => None,
        };
        match failure {
            None => (self.synced, self.retry) = (state, None),
            Some(failure) if failure.kind == UNREACHABLE || syncer.env.config.log_level == "silent" => {}
            Some(failure) => self.outbox.warn(&failure.with_hint()),
        }
        Ok(())
    }
}

/// Syncs the other sessions that are behind. What goes wrong is in their journals, for `status`.
fn catch_up(env: &Env, server: Server, own: Option<&PathBuf>) {
    let mut syncer = Syncer { env, server: Ok(server) };
    for file in Journal::behind(env).iter().filter(|file| Some(*file) != own) {
        if let Err(error) = syncer.sync(file, &Leaf::Last, &Silent) {
            env.log.failure("catch_up", &Problem::describe(&error), "ignore");
        }
        if syncer.server.is_err() {
            return;
        }
    }
}
