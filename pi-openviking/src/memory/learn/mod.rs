//! Learning memories from sessions, with one model call for each stretch.
//!
//! The model only proposes ([`question`], [`reply`]). Code checks each proposal against the session and applies it
//! ([`review`]), so nothing is stored that the user or the assistant did not say.

mod due;
mod log;
mod news;
mod progress;
mod question;
pub mod reply;
mod review;
mod status;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use chat::{ChatUsage, Remedy};
use itertools::Itertools;
use serde::Serialize;
use shared::lock::Lock;
use shared::tool_table::CallerSession;
use shared::{Problem, files};

pub use self::due::{
    due_sessions, is_unread, lock_as_open, mark_if_unread, read_ended_sessions, unread_statements,
};
use self::log::SessionLog;

pub use self::news::LearningNews;
use self::progress::Progress;
pub use self::progress::{erase_session, has_been_read};
use self::question::Question;
use self::reply::{Proposal, UNREADABLE};
use self::review::{Rejection, Review};

pub use self::status::LearningStatus;
use super::{ForgottenList, Memory, ProjectMemory};
use crate::chat_model::{ABORTED, DAILY_CAP, ModelChoice, Models, Purpose, provider_of};
use crate::config::retry_state::RetryFile;
use crate::config::{Connections, Env, Repository};
use crate::openviking::client::MODEL_UNAVAILABLE;
use crate::session::transcript::Transcript;
use crate::session::{Agent, Leaf, Session, SessionHeader};

/// How long a brief waits for the last session's learning. A session that starts at once after it would otherwise
/// be told what that session has just reversed.
const BRIEF_WAIT: Duration = Duration::from_secs(3);
/// How long a command waits for another process that is learning in the same project.
const LOCK_TIMEOUT: Duration = Duration::from_mins(15);
/// After this many unreadable replies to one stretch, only `learn` asks again.
const MOST_UNREADABLE: u32 = 3;
/// The usual size of an answer, for an estimate.
const USUAL_ANSWER_TOKENS: u64 = 400;

/// What some calls did.
#[derive(Debug, Default, Serialize)]
pub struct LearningReport {
    /// The memories that were added or retired.
    pub changed: Vec<Memory>,
    pub rejected: Vec<Rejection>,
    pub usage: ChatUsage,
    /// The name of the last model that was asked.
    pub model: String,
}

pub fn describe_change(memory: &Memory) -> String {
    let label = if memory.retired { "retired" } else { &memory.kind };
    format!("- {label}: {} ({})", shared::text::one_line(&memory.text, 600), memory.id)
}

/// One process at a time learns for a project, so that each call sees what the one before has changed.
fn lock_path(env: &Env, repository: &Repository) -> PathBuf {
    env.home.learning().join(format!("{}.lock", repository.key))
}

pub(super) fn wait_for_running(env: &Env, repository: &Repository) {
    if lock_path(env, repository).exists() {
        let _ = Lock::acquire(&lock_path(env, repository), BRIEF_WAIT);
    }
}

/// Why nothing is learned from a session, if so, and what the user can do about it.
fn why_excluded(env: &Env, header: &SessionHeader) -> Result<Option<(String, String)>> {
    let (agent, is_connected) = (header.agent, Connections::load(&env.home).includes(header.agent));
    let connect = format!("`pi-openviking connect {}", agent.name());
    Ok(Some(match env.exclusion(header)? {
        Some(exclusion) => (exclusion.to_string(), "`pi-openviking config` shows where that is set".into()),
        None if header.is_subagent => {
            ("it is a subagent's".into(), "name the session that started it".into())
        }
        None if !is_connected => (format!("{} is not connected", agent.title()), format!("run {connect}`")),
        None if agent != Agent::Pi && matches!(ModelChoice::for_agent(env, agent), ModelChoice::Declined) => {
            (
                format!("no model may read the sessions of {}", agent.title()),
                format!("{connect} --learn` lets its own do that, or name one with the setting `chatModel`"),
            )
        }
        None => return Ok(None),
    }))
}

/// The unread part of one session.
pub struct UnreadSession<'e> {
    project: ProjectMemory<'e>,
    session: Session,
    branch: Vec<usize>,
    /// The session has ended, so its last few tokens are read too.
    is_over: bool,
}

impl<'e> UnreadSession<'e> {
    /// Fails with the kind `excluded` if the user's settings keep the session from being learned from.
    pub fn open(env: &'e Env, file: &Path, leaf: &Leaf, is_over: bool) -> Result<Self> {
        let session = env.open_any_session(file)?;
        if let Some((why, hint)) = why_excluded(env, &session.header)? {
            bail!(
                Problem::new("excluded", format!("nothing is learned from this session: {why}")).hint(hint)
            );
        }
        let no_folder =
            Problem::new("notSession", "the session names no folder, so it belongs to no project");
        let caller = CallerSession { id: Some(session.id().into()), file: Some(file.into()), leaf: None };
        let project = ProjectMemory::open(env, session.header.cwd.as_deref().ok_or(no_folder)?, &caller)?;
        Ok(Self { project, branch: session.branch(leaf)?, session, is_over })
    }

    fn env(&self) -> &'e Env {
        self.project.env
    }

    fn stretches(&self) -> Vec<Range<usize>> {
        Progress::load(self.env(), &self.session.header).stretches(&self.session, &self.branch, self.is_over)
    }

    fn log(&self, stretch: Range<usize>) -> Result<SessionLog> {
        Ok(SessionLog::of(&Transcript::of(&self.session, &self.branch, stretch)?))
    }

    fn last_statements(&self) -> Result<Vec<(String, String)>> {
        Ok(self
            .stretches()
            .pop()
            .map(|last| self.log(last))
            .transpose()?
            .map(SessionLog::into_typed)
            .unwrap_or_default())
    }

    /// A stretch in parts that were each held with one provider, since each goes to its own model.
    fn by_provider(&self, stretch: Range<usize>) -> Result<Vec<Range<usize>>> {
        let (mut starts, mut last) = (vec![stretch.start], None::<(usize, String)>);
        for at in stretch.clone() {
            let Some(model) = self.session.last_model(&self.branch[at..=at])? else { continue };
            let provider = provider_of(&model).to_owned();
            if let Some((reply, _)) = last.filter(|(_, before)| *before != provider) {
                let turn = self.session.entries()[self.branch[at]].turn();
                starts.push((reply + 1..at).find(|&it| Some(self.branch[it]) == turn).unwrap_or(at));
            }
            last = Some((at, provider));
        }
        Ok(starts.into_iter().chain([stretch.end]).tuple_windows().map(|(start, end)| start..end).collect())
    }

    /// Fails once a purge or a `disconnect` has barred the session, which may happen while a model is answering.
    fn check_not_barred(&self) -> Result<()> {
        match why_excluded(self.env(), &self.session.header)? {
            Some((why, _)) => bail!(Problem::new(ABORTED, format!("learning stopped: {why}"))),
            None => Ok(()),
        }
    }

    /// Whether there is nothing to read now.
    pub fn is_empty(&self) -> bool {
        let progress = Progress::load(self.env(), &self.session.header);
        progress.unsaved.is_empty()
            && progress.stretches(&self.session, &self.branch, self.is_over).is_empty()
    }

    /// The calls and tokens that reading it would take, at most and with a usual answer. It calls no model.
    pub fn estimate(&self) -> Result<ChatUsage> {
        let mut usage = ChatUsage { estimated: true, ..ChatUsage::default() };
        for stretch in self.stretches() {
            let log = self.log(stretch)?;
            if log.is_worth_a_call() {
                let question =
                    Question::new(&self.project, &log, Purpose::Learning.split_window(usize::MAX).1)?;
                let (input, output) = (question.tokens as u64, USUAL_ANSWER_TOKENS);
                usage = usage.plus(ChatUsage { calls: 1, input, output, ..ChatUsage::default() });
            }
        }
        Ok(usage)
    }

    /// Reads all that is unread, for a user who asked. `report` also gets what was done before a failure.
    pub fn read_now(&self, models: &Models, report: &mut LearningReport) -> Result<()> {
        files::create_private_dir(&self.env().home.learning())?;
        let _lock = Lock::acquire(&lock_path(self.env(), &self.project.repository), LOCK_TIMEOUT)?;
        let read = self.read(models, report, &|| true);
        // A session that is due shows its failure in `status`, and is tried again in the background.
        if read.is_err() {
            due::mark_due(self.env(), self.session.id(), &self.session.path)?;
        }
        read
    }

    /// As [`Self::read_now`], unless a failure is being waited out. It asks `may_call` before each call, and leaves
    /// the outcome as [`LearningNews`].
    pub fn read_in_background(&self, models: &Models, may_call: &dyn Fn() -> bool) -> Result<()> {
        let (env, retry) = (self.env(), RetryFile::of_learning(self.env(), self.session.id()));
        files::create_private_dir(&env.home.learning())?;
        let path = lock_path(env, &self.project.repository);
        // Beside a Pi the next poll tries again. A process of its own has only this chance, so it waits its turn.
        let lock = if models.is_beside_pi() {
            Lock::try_acquire(&path)?
        } else {
            Some(Lock::acquire(&path, LOCK_TIMEOUT)?)
        };
        let has_given_up =
            retry.last().is_some_and(|it| it.failure.kind == UNREADABLE && it.count >= MOST_UNREADABLE);
        let is_pausing = retry.is_pausing() || RetryFile::of_learning_model(env).is_pausing();
        if lock.is_none() || has_given_up || is_pausing {
            return Ok(());
        }
        let mut report = LearningReport::default();
        let failure = self.read(models, &mut report, may_call).err().map(|error| Problem::describe(&error));
        let failure = failure.filter(|problem| problem.kind != DAILY_CAP && problem.kind != ABORTED);
        if report.usage.calls > 0 || failure.is_some() || !report.changed.is_empty() {
            LearningNews::add(env, &self.project.repository.key, |news| {
                news.changed.extend(report.changed.into_iter().map(|memory| memory.id));
                if report.usage.calls > 0 && !models.is_beside_pi() {
                    news.usage.push((report.model, report.usage));
                }
                news.failure = failure.map(|problem| format!("nothing was learned: {}", problem.with_hint()));
            })?;
        }
        Ok(())
    }

    fn read(&self, models: &Models, report: &mut LearningReport, may_call: &dyn Fn() -> bool) -> Result<()> {
        let (env, id) = (self.env(), self.session.id());
        let mut progress = Progress::load(env, &self.session.header);
        if !progress.unsaved.is_empty() {
            let saved = self.project.store.lock()?.merge(std::mem::take(&mut progress.unsaved))?;
            report.changed.extend(saved.into_iter().map(|(_, memory)| memory));
            progress.save(env, id)?;
        }
        let mut stretches = progress.stretches(&self.session, &self.branch, self.is_over);
        if matches!(models.choice, ModelChoice::Session) {
            stretches = stretches.into_iter().map(|it| self.by_provider(it)).flatten_ok().try_collect()?;
        }
        for stretch in stretches {
            self.check_not_barred()?;
            let (end, log) = (stretch.end, self.log(stretch)?);
            let session_model = self.session.last_model(&self.branch[..end])?;
            // A session that no model has answered was held with no provider.
            let has_model = session_model.is_some() || !matches!(models.choice, ModelChoice::Session);
            let mut answer = (Vec::new(), Vec::new());
            if log.is_worth_a_call() && has_model {
                if !may_call() {
                    return Ok(());
                }
                answer = self
                    .ask(models, session_model.as_deref(), &log, report)
                    .inspect_err(|error| self.pause(error, models))?;
                RetryFile::of_learning(env, id).clear();
                RetryFile::of_learning_model(env).clear();
            }
            progress.mark_read(&self.session, &self.branch[..end]);
            self.apply(&mut progress, &log, &answer.0, &answer.1, report)?;
        }
        if self.is_over { due::clear_due(env, id) } else { Ok(()) }
    }

    /// Makes one call. Gives what the model proposes, and the memories that it was shown.
    fn ask(
        &self,
        models: &Models,
        session_model: Option<&str>,
        log: &SessionLog,
        report: &mut LearningReport,
    ) -> Result<(Vec<Proposal>, Vec<Memory>)> {
        let model = models.get(session_model)?;
        let question = Question::new(&self.project, log, model.prompt_tokens)?;
        let (result, usage) = models.ask(&model, &question.prompt, question.tokens)?;
        (report.usage, report.model) = (report.usage.plus(usage), model.name.clone());
        let reply = result.map_err(|failure| {
            let kind = if failure.remedy == Remedy::Abort { ABORTED } else { MODEL_UNAVAILABLE };
            let message = model.describe_failure(&failure);
            Problem::new(kind, message).hint("it is asked again later; the setting `chatModel` names another")
        })?;
        let cut_off = |problem: Problem| match &reply.cut_off {
            Some(why) => {
                Problem { message: format!("{}, as it was cut off by {why}", problem.message), ..problem }
            }
            None => problem,
        };
        Ok((reply::parse(&reply.text).map_err(cut_off)?, question.shown))
    }

    /// Records a failure, which keeps background work from trying again at once.
    fn pause(&self, error: &anyhow::Error, models: &Models) {
        let problem = Problem::describe(error);
        let _ = match problem.kind {
            DAILY_CAP | ABORTED => Ok(()),
            _ if models.would_fail_again(&problem) => {
                RetryFile::of_learning_model(self.env()).record(problem)
            }
            _ => RetryFile::of_learning(self.env(), self.session.id()).record(problem),
        };
    }

    /// Stores the proposals that pass, and `progress` with them.
    fn apply(
        &self,
        progress: &mut Progress,
        log: &SessionLog,
        proposals: &[Proposal],
        shown: &[Memory],
        report: &mut LearningReport,
    ) -> Result<()> {
        let (env, project, session_id) = (self.env(), &self.project, self.session.id());

        let writer = project.store.lock()?;
        // A purge takes the same lock after it has barred the session.
        self.check_not_barred()?;
        if proposals.is_empty() {
            return progress.save(env, session_id);
        }
        let review = Review {
            project,
            session_id,
            log,
            shown,
            forgotten: &ForgottenList::load(env, &project.repository)?,
        };
        let rejected;
        (progress.unsaved, rejected) = project.with_index(|index| review.run(index, proposals))?;
        progress.save(env, session_id)?;
        writer.save(&mut progress.unsaved)?;
        report.changed.append(&mut progress.unsaved);
        report.rejected.extend(rejected);
        progress.save(env, session_id)
    }
}
