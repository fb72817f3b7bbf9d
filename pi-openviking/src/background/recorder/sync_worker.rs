//! The thread that talks to the server: it probes, syncs, revives the managed server and catches up.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::observer::Silent;
use shared::{Observer, Places, Problem};

use super::{ExitReason, Outbox, RecorderNotice, RecorderRequest};
use crate::background::memory_worker::MemoryWorker;
use crate::config::Home;
use crate::config::env::Env;
use crate::config::observation_log::ObservationLog;
use crate::openviking::client::{PROBE_DEADLINE, Server, UNREACHABLE, UNSUPPORTED};
use crate::openviking::managed_server;
use crate::recording::sync::{SyncJournal, SyncOutcome, Syncer};
use crate::session::{FileStamp, Leaf};

const POLL: Duration = Duration::from_secs(5);
/// The longest pause between attempts with a server that answers but refuses.
const RETRY_LIMIT: Duration = Duration::from_mins(5);

pub(super) struct SyncWorker {
    places: Places,
    log: ObservationLog,
    file: Option<PathBuf>,
    outbox: Outbox,
    leaf: Leaf,
    /// `None` before the first probe.
    connected: Option<bool>,
    /// What Pi was last told about a release of the server that does not work.
    unsupported: Option<String>,
    /// The file and leaf that the server is known to have.
    synced: Option<(FileStamp, Leaf)>,
    /// When a refused sync may be tried again unasked, and the pause before that.
    retry: Option<(Instant, Duration)>,
    catch_up: Option<JoinHandle<()>>,
    catch_up_due: bool,
    scribe: MemoryWorker,
    /// When the managed server was last started from here, or that was tried.
    revived: Option<Instant>,
}

impl SyncWorker {
    pub fn new(env: Env, log: ObservationLog, file: Option<PathBuf>, outbox: Outbox) -> Self {
        let (places, leaf) = (env.places, Leaf::Last);
        Self {
            scribe: MemoryWorker::start(file.clone(), outbox.clone()),
            places,
            log,
            file,
            outbox,
            leaf,
            connected: None,
            unsupported: None,
            synced: None,
            retry: None,
            catch_up: None,
            catch_up_due: true,
            revived: None,
        }
    }

    pub fn run(mut self, orders: &Receiver<RecorderRequest>) -> ExitReason {
        let home = Home::new(&self.places);
        // An uninstall keeps the list of purged sessions.
        let purged = crate::config::purged::PurgedSessions::folder(&home);
        let has_state = || home.dir.read_dir().into_iter().flatten().flatten().any(|it| it.path() != purged);
        // A broken link is no uninstall: `attend` reports it, and recording resumes once it is mended.
        let has_files = || shared::links::exists(&home.config_file).unwrap_or(true) || has_state();
        let mut was_installed = false;
        let mut attended = None;
        loop {
            was_installed |= has_files();
            let first = orders.recv_timeout(POLL);
            let mut is_last = matches!(first, Err(RecvTimeoutError::Disconnected));
            // Requests that came during a sync are answered by one more.
            for request in first.into_iter().chain(orders.try_iter()) {
                is_last |= matches!(request, RecorderRequest::Stop { .. });
                let (RecorderRequest::Sync { leaf, .. } | RecorderRequest::Stop { leaf, .. }) = request
                else {
                    continue;
                };
                (self.leaf, self.retry) = (Leaf::Reported(leaf), None);
            }
            if was_installed && !has_files() {
                return ExitReason::Uninstalled;
            }
            let state = self.state();
            if is_last && state.is_some() && state == attended && state == self.synced {
                return ExitReason::SessionEnded;
            }
            attended = state;
            if let Err(error) = self.attend() {
                let problem = Problem::describe(&error);
                self.log.failure("recorder_failure", &problem, "retry");
                self.outbox.warn(&problem.with_hint());
            }
            if is_last {
                // Other sessions do not hold up this one's exit: the next Pi goes on with them.
                return ExitReason::SessionEnded;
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
            SyncJournal::enrol(&env, file)?;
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
        let started = managed_server::revive(env, &self.outbox);
        if !matches!(started, Ok(false)) {
            self.log.decision("server_revive", if started.is_ok() { "started" } else { "failed" }, &[]);
            self.revived = Some(Instant::now());
        }
        started.map(drop)
    }

    fn observe(&mut self, env: &Env, server: &Result<Server, Problem>) {
        let was = self.connected.replace(server.is_ok());
        let unsupported =
            server.as_ref().err().filter(|it| it.kind == UNSUPPORTED).map(|it| it.message.clone());
        if was == self.connected && unsupported == self.unsupported {
            return;
        }
        self.unsupported.clone_from(&unsupported);
        let change =
            [("mode", "change".into()), ("from", (was == Some(true)).into()), ("to", server.is_ok().into())];
        self.log.state("client_connection", &change);
        let health = server.as_ref().ok().map(|server| server.health.clone());
        self.outbox.tell(RecorderNotice::Connection { health, unsupported });
        // A server that was away may have come back with less.
        (self.synced, self.catch_up_due) = (None, true);
        match server {
            Ok(server) if server.health.auth_mode == "dev" && managed_server::is_in_use(env) => {
                self.outbox.warn(
                    "the local server needs no key, so any program or web page can read your sessions\n\
                     hint: `pi-openviking setup` closes it and keeps its data",
                );
            }
            Err(problem) if problem.kind != UNREACHABLE => {
                self.outbox.warn(&problem.with_hint());
            }
            _ if env.config.log_level != "info" => {}
            Err(problem) => self.outbox.note(&problem.message),
            Ok(server) => self.outbox.note(&format!("connected to OpenViking {}", server.health.version)),
        }
    }

    /// What there is to record. Pi writes the file with the first message.
    fn state(&self) -> Option<(FileStamp, Leaf)> {
        let metadata = self.file.as_ref()?.metadata().ok().filter(|metadata| metadata.len() > 0)?;
        Some((FileStamp::of(&metadata), self.leaf.clone()))
    }

    fn sync(&mut self, syncer: &mut Syncer) -> Result<()> {
        let (Some(file), state @ Some(_)) = (&self.file, self.state()) else { return Ok(()) };
        if self.synced == state || self.retry.is_some_and(|(since, pause)| since.elapsed() < pause) {
            return Ok(());
        }
        self.retry =
            Some((Instant::now(), self.retry.map_or(POLL, |(_, pause)| (pause * 2).min(RETRY_LIMIT))));
        let failure = match syncer.sync(file, &self.leaf, &Silent)? {
            SyncOutcome::Synced(report) => report.failure,
            SyncOutcome::Excluded(_) => None,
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
    for file in SyncJournal::behind(env).iter().filter(|file| Some(*file) != own) {
        if let Err(error) = syncer.sync(file, &Leaf::Last, &Silent) {
            env.log.failure("catch_up", &Problem::describe(&error), "ignore");
        }
        if syncer.server.is_err() {
            return;
        }
    }
}
