//! The thread that learns while Pi is idle: from its own session, and from those that ended unread.
//!
//! It needs no server. It also asks the user for consent, and has Pi show what was learned.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use chat::pi::PiBridge;
use serde_json::json;
use shared::lock::Lock;
use shared::observer::Silent;
use shared::tool_table::CallerSession;
use shared::{Observer, Problem};

use super::detached;
use crate::config::{Env, Repository, is_older, lock_path};
use crate::memory::ProjectMemory;
use crate::memory::learn::{self, LearningNews, ModelChoice, Models, UnreadSession};
use crate::memory::replica::ReplicaPart;
use crate::session::{Leaf, SessionHeader};

/// How long after Pi's last event the thread looks for work. A headless Pi has ended by then, and so starts no call
/// that it would cut short.
const SETTLING: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(3);
/// How often sessions that have ended are looked at.
const CLOSED_POLL: Duration = Duration::from_secs(30);
/// A session that is left open counts as ended after this long.
const QUIET: Duration = Duration::from_mins(30);
/// The question stays open for as long as Pi does.
const UNTIL_ANSWERED: Duration = Duration::from_hours(24 * 365);
const ANSWERS: [&str; 2] = ["Yes, learn from my sessions", "No"];

/// The recorder's handle on the thread.
pub struct LearningWorker {
    env: Env,
    session_id: String,
    file: Option<PathBuf>,
    leaves: Sender<Leaf>,
}

impl LearningWorker {
    pub fn start(
        env: Env,
        session_id: &str,
        file: Option<PathBuf>,
        pi: Arc<PiBridge>,
        observer: impl Observer + Send + 'static,
    ) -> Self {
        let (leaves, received) = mpsc::channel();
        let (id, own) = (session_id.to_owned(), file.clone());
        let (open, has_asked, closed_at) = Default::default();
        let mut thread = LearningThread {
            env: env.clone(),
            id,
            file: own,
            pi,
            leaf: Leaf::Last,
            open,
            has_asked,
            closed_at,
        };
        std::thread::spawn(move || thread.run(&received, &observer));
        Self { env, session_id: session_id.into(), file, leaves }
    }

    /// Tells the thread that the session has moved on to `leaf`.
    pub fn moved_to(&self, leaf: Option<String>) {
        let _ = self.leaves.send(Leaf::Reported(leaf));
    }

    /// Leaves the end of the session, and any memories that the server lacks, to a process of their own.
    pub fn hand_over(&self) -> Result<()> {
        let env = Env::load(&self.env.places, self.env.log.clone(), &Silent)?;
        let choice = ModelChoice::of(&env);
        let unread = self.file.as_deref().filter(|file| mark_if_unread(&env, &choice, file).unwrap_or(false));
        let ended = unread.filter(|_| choice.is_on());
        let is_behind = || env.has_server() && ReplicaPart::of(&env, Some(&self.session_id)).is_behind();
        if env.inactive_in(&env.places.project).is_none() && (ended.is_some() || is_behind()) {
            detached::start(&env, Some(&self.session_id), ended);
        }
        Ok(())
    }
}

/// Marks a session as due if it has text that a model may yet read, and gives whether it has.
fn mark_if_unread(env: &Env, choice: &ModelChoice, file: &Path) -> Result<bool> {
    if matches!(choice, ModelChoice::None | ModelChoice::Declined) || !file.exists() {
        return Ok(false);
    }
    let header = SessionHeader::read(file)?;
    let is_unread =
        env.exclusion(&header)?.is_none() && !UnreadSession::open(env, file, &Leaf::Last, true)?.is_empty();
    if is_unread {
        learn::mark_due(env, &header.id, file)?;
    }
    Ok(is_unread)
}

/// Reads the due sessions that no Pi has open, and the one that has just `ended`. This project's come first.
pub(super) fn read_closed_sessions(
    env: &Env,
    models: &Models,
    ended: Option<&Path>,
    may_call: &dyn Fn() -> bool,
) {
    let mut due = learn::due_sessions(env);
    due.sort_by_key(|(_, header)| header.cwd.as_ref() != Some(&env.places.project));
    for (file, header) in due {
        let is_closed = || {
            lock_path(env, &header.id, "open").is_ok_and(|it| matches!(Lock::try_acquire(&it), Ok(Some(_))))
        };
        if (ended == Some(&file) || is_closed())
            && let Err(error) = UnreadSession::open(env, &file, &Leaf::Last, true)
                .and_then(|it| it.read_in_background(models, may_call))
        {
            env.log.failure("learning_failure", &Problem::describe(&error), "retry");
        }
    }
}

struct LearningThread {
    env: Env,
    id: String,
    file: Option<PathBuf>,
    pi: Arc<PiBridge>,
    leaf: Leaf,
    /// This lock is held while Pi runs, so that other processes leave the session alone.
    open: Option<Lock>,
    has_asked: bool,
    /// When the sessions that have ended were last looked at.
    closed_at: Option<Instant>,
}

impl LearningThread {
    fn run(&mut self, leaves: &Receiver<Leaf>, observer: &dyn Observer) {
        let (mut pause, mut settled) = (SETTLING, None);
        loop {
            match leaves.recv_timeout(pause) {
                Ok(leaf) => (self.leaf, pause, settled) = (leaf, SETTLING, None),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    pause = POLL;
                    if let Err(error) = self.step(&mut settled, observer) {
                        self.env.log.failure("learning_failure", &Problem::describe(&error), "retry");
                    }
                }
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.pi.ask(json!({ "op": "isIdle" })).unwrap_or(false)
    }

    /// `settled` says whether the session was quiet when it last had nothing to read, so that it is not opened again.
    fn step(&mut self, settled: &mut Option<bool>, observer: &dyn Observer) -> Result<()> {
        // Loading the settings after an uninstall would write them again.
        if !self.env.home.config_file.exists() && !self.env.home.dir.exists() {
            return Ok(());
        }
        let env = &Env::load(&self.env.places, self.env.log.clone(), &Silent)?;
        if env.inactive_in(&env.places.project).is_some() {
            return Ok(());
        }
        let mut choice = ModelChoice::of(env);
        let file = self.file.clone().filter(|file| file.exists());
        let is_quiet = file.as_ref().is_some_and(|file| is_older(file, QUIET));
        if let Some(file) = file.filter(|_| *settled != Some(is_quiet)) {
            if self.open.is_none() {
                self.open = Lock::try_acquire(&lock_path(env, &self.id, "open")?)?;
            }
            let is_unread = mark_if_unread(env, &choice, &file)?;
            if is_unread && matches!(choice, ModelChoice::Unasked) && !self.has_asked {
                if !self.is_idle() {
                    return Ok(());
                }
                self.ask_consent(env)?;
                choice = ModelChoice::of(env);
            }
            let own =
                (is_unread && choice.is_on()).then(|| UnreadSession::open(env, &file, &self.leaf, is_quiet));
            match own.transpose()?.filter(|own| !own.is_empty()) {
                Some(own) => own.read_in_background(&self.models(env, &choice), &|| self.is_idle())?,
                None => *settled = Some(is_quiet),
            }
        }
        self.show_news(env, observer)?;
        if choice.is_on() && self.closed_at.is_none_or(|at| at.elapsed() >= CLOSED_POLL) && self.is_idle() {
            read_closed_sessions(env, &self.models(env, &choice), None, &|| self.is_idle());
            self.closed_at = Some(Instant::now());
            self.show_news(env, observer)?;
        }
        Ok(())
    }

    fn models<'e>(&self, env: &'e Env, choice: &ModelChoice) -> Models<'e> {
        Models::new(env, choice.clone(), Some(self.pi.clone()))
    }

    /// A Pi without a user gives no answer, and neither does closing the dialog. Both leave the question open.
    fn ask_consent(&mut self, env: &Env) -> Result<()> {
        self.has_asked = true;
        let Some(model) = self.pi.models()?.into_iter().find(|model| model.current) else { return Ok(()) };
        let question =
            json!({ "op": "select", "title": learn::consent_question(env, &model), "options": ANSWERS });
        let answer = self.pi.request(question, UNTIL_ANSWERED).unwrap_or_default();
        let chosen = ANSWERS.iter().position(|option| answer == *option);
        chosen.map_or(Ok(()), |position| ModelChoice::save_answer(env, position == 0))
    }

    fn show_news(&self, env: &Env, observer: &dyn Observer) -> Result<()> {
        let key = Repository::of(&env.home, &env.places.project).key;
        if !LearningNews::is_waiting(env, &key) || !self.is_idle() {
            return Ok(());
        }
        let Some(news) = LearningNews::take(env, &key)? else { return Ok(()) };
        for (name, usage) in &news.usage {
            let (provider, model) = name.split_once('/').unwrap_or(("chatModel", name));
            self.pi.add_usage(provider, model, *usage);
        }
        news.failure
            .iter()
            .filter(|_| env.config.log_level != "silent")
            .for_each(|failure| observer.warn(failure));
        let session = CallerSession { id: Some(self.id.clone()), ..CallerSession::default() };
        if let Some((summary, body)) =
            news.describe(&ProjectMemory::open(env, &env.places.project, &session)?)?
        {
            self.pi.ask::<serde_json::Value>(
                json!({ "op": "show", "note": { "summary": summary, "body": body } }),
            )?;
        }
        Ok(())
    }
}
