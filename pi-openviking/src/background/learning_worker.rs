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
use crate::chat_model::{self, ModelChoice, Models, Purpose};
use crate::config::{Env, Repository};
use crate::memory::ProjectMemory;
use crate::memory::learn::{self, LearningNews, UnreadSession};
use crate::memory::replica::ReplicaPart;
use crate::session::Leaf;

/// How long after Pi's last event the thread looks for work. A headless Pi has ended by then, and so starts no call
/// that it would cut short.
const SETTLING: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(3);
/// How often sessions that have ended are looked at.
const ENDED_POLL: Duration = Duration::from_secs(30);
/// The question stays open for as long as Pi does.
const UNTIL_ANSWERED: Duration = Duration::from_hours(24 * 365);
/// The dialog may open while the user is typing, so the first answer, which Enter picks, decides nothing.
const ANSWERS: [(&str, Option<bool>); 3] =
    [("Ask me next time", None), ("Yes, learn from my sessions", Some(true)), ("No", Some(false))];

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
        let mut thread = LearningThread {
            env: env.clone(),
            id: session_id.into(),
            file: file.clone(),
            pi,
            leaf: Leaf::Last,
            has_moved: true,
            open: None,
            has_asked: false,
            ended_polled_at: None,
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
        let is_on = ModelChoice::of(&env).is_on();
        let ended =
            self.file.as_deref().filter(|file| is_on && learn::mark_if_unread(&env, file).unwrap_or(false));
        let is_behind = || env.has_server() && ReplicaPart::of(&env, Some(&self.session_id)).is_behind();
        if env.inactive_in(&env.places.project).is_none() && (ended.is_some() || is_behind()) {
            detached::start(&env, Some(&self.session_id), ended);
        }
        Ok(())
    }
}

struct LearningThread {
    env: Env,
    id: String,
    file: Option<PathBuf>,
    pi: Arc<PiBridge>,
    leaf: Leaf,
    /// The session has changed since it last had nothing to read.
    has_moved: bool,
    /// This lock is held while Pi runs, so that other processes leave the session alone.
    open: Option<Lock>,
    has_asked: bool,
    /// When the sessions that have ended were last looked at.
    ended_polled_at: Option<Instant>,
}

impl LearningThread {
    fn run(&mut self, leaves: &Receiver<Leaf>, observer: &dyn Observer) {
        let mut pause = SETTLING;
        loop {
            match leaves.recv_timeout(pause) {
                Ok(leaf) => (self.leaf, self.has_moved, pause) = (leaf, true, SETTLING),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    pause = POLL;
                    if let Err(error) = self.step(observer) {
                        self.env.log.failure("learning_failure", &Problem::describe(&error), "retry");
                    }
                }
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.pi.ask(json!({ "op": "isIdle" })).unwrap_or(false)
    }

    fn step(&mut self, observer: &dyn Observer) -> Result<()> {
        // Loading the settings after an uninstall would write them again.
        if !self.env.home.config_file.exists() && !self.env.home.dir.exists() {
            return Ok(());
        }
        let env = &Env::load(&self.env.places, self.env.log.clone(), &Silent)?;
        if env.inactive_in(&env.places.project).is_some() {
            return Ok(());
        }
        if let Some(file) = self.file.clone().filter(|file| self.has_moved && file.exists()) {
            self.step_own_session(env, &file)?;
        }
        self.show_news(env, observer)?;
        let choice = ModelChoice::of(env).or_session();
        if choice.is_on()
            && self.ended_polled_at.is_none_or(|at| at.elapsed() >= ENDED_POLL)
            && self.is_idle()
        {
            learn::read_ended_sessions(env, &self.models(env, &choice), None, &|| self.is_idle());
            self.ended_polled_at = Some(Instant::now());
            self.show_news(env, observer)?;
        }
        Ok(())
    }

    fn step_own_session(&mut self, env: &Env, file: &Path) -> Result<()> {
        if self.open.is_none() {
            self.open = learn::lock_as_open(env, &self.id)?;
        }
        if matches!(ModelChoice::of(env), ModelChoice::Unasked)
            && !self.has_asked
            && learn::is_unread(env, file)?
        {
            if !self.is_idle() {
                return Ok(());
            }
            self.ask_consent(env)?;
        }
        // A session is due only once learning is on, so a yes spends nothing on the sessions before it.
        let choice = ModelChoice::of(env);
        let is_due = choice.is_on() && learn::mark_if_unread(env, file)?;
        let own = is_due.then(|| UnreadSession::open(env, file, &self.leaf, false)).transpose()?;
        match own.filter(|own| !own.is_empty()) {
            Some(own) => own.read_in_background(&self.models(env, &choice), &|| self.is_idle())?,
            None => self.has_moved = false,
        }
        Ok(())
    }

    fn models<'e>(&self, env: &'e Env, choice: &ModelChoice) -> Models<'e> {
        Models::new(env, Purpose::Learning, choice.clone(), Some(self.pi.clone()))
    }

    /// A Pi without a user gives no answer, and neither does closing the dialog. Both leave the question open.
    fn ask_consent(&mut self, env: &Env) -> Result<()> {
        self.has_asked = true;
        let Some(model) = self.pi.models()?.into_iter().find(|model| model.current) else { return Ok(()) };
        let (title, options) = (chat_model::consent_question(env, &model), ANSWERS.map(|it| it.0));
        let question = json!({ "op": "select", "title": title, "options": options });
        let answer = self.pi.request(question, UNTIL_ANSWERED).unwrap_or_default();
        let chosen = ANSWERS.iter().find(|(label, _)| answer == *label).and_then(|it| it.1);
        chosen.map_or(Ok(()), |agreed| ModelChoice::save_answer(env, agreed))
    }

    fn show_news(&self, env: &Env, observer: &dyn Observer) -> Result<()> {
        let key = Repository::of(&env.home, &env.places.project).key;
        if !LearningNews::is_waiting(env, &key) || !self.is_idle() {
            return Ok(());
        }
        let Some(news) = LearningNews::take(env, &key)? else { return Ok(()) };
        for (name, usage) in &news.usage {
            chat_model::add_to_totals(&self.pi, name, *usage);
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
