//! The thread that talks to the server: it probes, syncs, restarts the managed server and catches up.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use chat::pi::PiBridge;
use shared::observer::Silent;
use shared::{Observer, Places, Problem};

use super::{ExitReason, Outbox, RecorderNotice, RecorderRequest};
use crate::background::checkpoint_worker::{CheckpointWorker, log_failure};
use crate::background::replica_worker::ReplicaWorker;
use crate::config::observation_log::ObservationLog;
use crate::config::{Env, Home};
use crate::context::checkpoint;
use crate::openviking::client::{PROBE_DEADLINE, Server, UNREACHABLE, UNSUPPORTED};
use crate::openviking::managed_server::{auto_restart, is_in_use};
use crate::recording::sync::{SyncJournal, SyncOutcome, Syncer};
use crate::session::{FileStamp, Leaf};

const POLL: Duration = Duration::from_secs(5);
/// The longest pause between retries of a sync that the server refused, or of starting the managed server.
const RETRY_LIMIT: Duration = Duration::from_mins(5);
const OPEN_SERVER: &str = "the local server needs no key, so any program or web page can read your sessions\n\
                           hint: `pi-openviking setup` closes it and keeps its data";

pub(super) struct SyncWorker {
    places: Places,
    log: ObservationLog,
    file: Option<PathBuf>,
    outbox: Outbox,
    leaf: Leaf,
    /// What Pi was last told: whether the server is connected, and the message if its release does not work.
    reported: Option<(bool, Option<String>)>,
    /// The file and leaf that the server is known to have.
    synced: Option<(FileStamp, Leaf)>,
    /// When a sync last failed, and how long to wait before retrying unless Pi asks.
    retry: Option<(Instant, Duration)>,
    /// The thread that syncs other sessions that are behind.
    catch_up: Option<JoinHandle<()>>,
    catch_up_due: bool,
    checkpoint_worker: CheckpointWorker,
    replica_worker: ReplicaWorker,
    /// When this process last tried to start the managed server.
    revived: Option<Instant>,
}

impl SyncWorker {
    pub fn new(
        places: Places,
        log: ObservationLog,
        session_id: &str,
        file: Option<PathBuf>,
        pi: Arc<PiBridge>,
        outbox: Outbox,
    ) -> Self {
        Self {
            checkpoint_worker: CheckpointWorker::start(file.clone(), pi, outbox.clone()),
            replica_worker: ReplicaWorker::start(session_id.into(), outbox.clone()),
            places,
            log,
            file,
            outbox,
            leaf: Leaf::Last,
            reported: None,
            synced: None,
            retry: None,
            catch_up: None,
            catch_up_due: true,
            revived: None,
        }
    }

    pub fn run(mut self, requests: &Receiver<RecorderRequest>) -> ExitReason {
        let home = Home::new(&self.places);
        // An uninstall keeps the list of purged sessions.
        let purged = crate::config::PurgedSessions::folder(&home);
        let has_state = || home.dir.read_dir().into_iter().flatten().flatten().any(|it| it.path() != purged);
        // A broken link is not an uninstall: `probe_and_sync` reports it, and recording resumes once it is fixed.
        let has_files = || shared::links::exists(&home.config_file).unwrap_or(true) || has_state();
        let (mut was_installed, mut last_state) = (false, None);
        loop {
            was_installed |= has_files();
            let first = requests.recv_timeout(POLL);
            let mut is_last = matches!(first, Err(RecvTimeoutError::Disconnected));
            // All the requests that came during a sync are served by a single further sync.
            for request in first.into_iter().chain(requests.try_iter()) {
                is_last |= matches!(request, RecorderRequest::Stop { .. });
                if let RecorderRequest::Sync { leaf, .. } | RecorderRequest::Stop { leaf, .. } = request {
                    (self.leaf, self.retry) = (Leaf::Reported(leaf), None);
                }
            }
            if was_installed && !has_files() {
                return ExitReason::Uninstalled;
            }
            let state = self.state();
            if is_last && state.is_some() && state == last_state && state == self.synced {
                return ExitReason::SessionEnded;
            }
            last_state = state;
            if let Err(error) = self.probe_and_sync() {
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
    fn probe_and_sync(&mut self) -> Result<()> {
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
        if syncer.server.is_err() {
            self.checkpoint_worker.wake(&env, None, &self.leaf);
        }
        if syncer.server.is_err() && self.reported.is_none() && !env.has_server() {
            // The default address is only tried in case a server runs there, so its silence is no news.
            return Ok(());
        }
        let is_new = self.report_connection(&env, &syncer.server);
        if let Ok(server) = &syncer.server {
            self.replica_worker.wake(&env, server, is_new);
        }
        if let Err(error) = self.checkpoint_worker.mark_due(&env) {
            log_failure(&self.log, &error);
        }
        if syncer.server.is_err() {
            return self.revive(&env);
        }
        if !uploads {
            return Ok(());
        }
        let result = self.sync(&mut syncer);
        self.report_connection(&env, &syncer.server);
        self.checkpoint_worker.wake(&env, syncer.server.as_ref().ok(), &self.leaf);
        let Ok(server) = syncer.server else { return result };
        if self.catch_up_due && self.catch_up.as_ref().is_none_or(JoinHandle::is_finished) {
            let own = self.file.clone();
            self.catch_up = Some(thread::spawn(move || catch_up(&env, &server, own.as_ref())));
            self.catch_up_due = false;
        }
        result
    }

    /// Starts the managed server again after a reboot or a crash, at most once in [`RETRY_LIMIT`].
    fn revive(&mut self, env: &Env) -> Result<()> {
        if self.revived.is_some_and(|since| since.elapsed() < RETRY_LIMIT) {
            return Ok(());
        }
        let started = auto_restart::revive(env, &self.outbox);
        if !matches!(started, Ok(false)) {
            self.log.decision("server_revive", if started.is_ok() { "started" } else { "failed" }, &[]);
            self.revived = Some(Instant::now());
        }
        started.map(drop)
    }

    /// Tells Pi and the log if the connection has changed, and gives whether it has.
    fn report_connection(&mut self, env: &Env, server: &Result<Server, Problem>) -> bool {
        let unsupported = server.clone().err().filter(|it| it.kind == UNSUPPORTED).map(|it| it.message);
        let before = self.reported.replace((server.is_ok(), unsupported.clone()));
        if before == self.reported {
            return false;
        }
        let was_up = matches!(before, Some((true, _)));
        let change = [("mode", "change".into()), ("from", was_up.into()), ("to", server.is_ok().into())];
        self.log.state("client_connection", &change);
        let health = server.as_ref().ok().map(|server| server.health.clone());
        self.outbox.tell(RecorderNotice::Connection { health, unsupported });
        // A server that was down may have lost data, so everything is synced again.
        (self.synced, self.catch_up_due) = (None, true);
        match server {
            Ok(server) if server.health.needs_no_key() && is_in_use(env) => self.outbox.warn(OPEN_SERVER),
            Err(problem) if problem.kind != UNREACHABLE => self.outbox.warn(&problem.with_hint()),
            _ if env.config.log_level != "info" => {}
            Err(problem) => self.outbox.info(&problem.message),
            Ok(server) => self.outbox.info(&format!("connected to OpenViking {}", server.health.version)),
        }
        true
    }

    /// The file and leaf to record, or `None` until Pi writes the file with the first message.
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

/// Syncs the other sessions that are behind. Their failures are saved in their journals, for `status`.
fn catch_up(env: &Env, server: &Server, own: Option<&PathBuf>) {
    let mut syncer = Syncer { env, server: Ok(server.clone()) };
    for file in SyncJournal::behind(env).iter().filter(|file| Some(*file) != own) {
        let outcome = syncer.sync(file, &Leaf::Last, &Silent);
        if let Err(error) = outcome.and_then(|_| checkpoint::upload(env, server, file, &Leaf::Last)) {
            env.log.failure("catch_up", &Problem::describe(&error), "ignore");
        }
        if syncer.server.is_err() {
            return;
        }
    }
}
