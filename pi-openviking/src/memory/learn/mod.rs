//! Learns memories from a session without being asked to.
//!
//! There are three sources: sentences with cue words, the facts of each checkpoint, and a model's summary of
//! the entries that no archive holds, which in a short session is all of them.

pub mod decision_cues;
mod progress;

use anyhow::Result;
use itertools::Itertools;
use shared::text;

use self::decision_cues::Cue;
use self::progress::{LearningProgress, StoredCue};
use crate::canonical::identity::sha256_hex;
use crate::config::retry_state::RetryFile;
use crate::config::{short_marker, write_state};
use crate::context::checkpoint::{CheckpointChain, Sections, StepOutcome};
use crate::memory::{ForgottenList, Memory, TextFingerprint};
use crate::openviking::summary::{Summariser, SummaryInput, SummaryProgress};
use crate::session::transcript::Transcript;
use crate::session::transcript::TranscriptItemKind::{Assistant, User};
use crate::session::{Session, masking};

/// At most this many memories come from one scan, checkpoint or summary.
const MAX_CUES: usize = 20;
const MAX_FACTS: usize = 60;
const FACT_CHARS: usize = 1000;
/// Less conversation than this is not worth a model call.
const MIN_SUMMARISED_BYTES: usize = 200;
const SUMMARY_ATTEMPTS: u32 = 3;
const LASTING_SECTIONS: [&str; 2] = ["Key Facts & Decisions", "Errors & Corrections"];
/// A bullet of these words alone, or of these Chinese characters, says that its section is empty.
const FILLER_WORDS: &str = "none nothing no n a errors corrections mistakes or and were was have been so far yet \
    to report note in at this the time point session log new notable significant applicable encountered occurred \
    recorded reported observed identified noted found made needed";
const FILLER_CHARACTERS: &str = "暂无没有目前明显错误修纠更正记录内容或与和";

pub struct Learner<'a> {
    pub memory: &'a Memory<'a>,
    pub session: &'a Session,
    pub branch: &'a [usize],
}

impl Learner<'_> {
    /// Stores the decisions among what was said since the last call. Most calls need no request.
    pub fn take_cues(&self) -> Result<()> {
        self.update(|progress| {
            let Some(last) = self.last_id() else { return Ok(()) };
            let unscanned = self.position_after(progress.scanned.as_deref())..self.branch.len();
            let Transcript { items, edited, .. } = Transcript::of(self.session, self.branch, unscanned)?;
            self.delete_cues(progress, |cue| edited.contains(&cue.entry_id))?;
            progress.track_recalled(&items);
            let mut found = Vec::new();
            for item in &items {
                found.extend(decision_cues::cues(item.kind, &item.text).into_iter().map(|cue| (cue, item)));
            }
            for (Cue { sentence, is_firm }, item) in found.split_off(found.len().saturating_sub(MAX_CUES)) {
                let fingerprint = TextFingerprint::of(&sentence);
                if self.is_wanted(progress, &sentence)?
                    && progress.cues.iter().all(|known| !fingerprint.repeats(&known.fingerprint))
                {
                    let uri = self.memory.learned_uri(&item.day, &sentence);
                    self.memory.store.write(&uri, &sentence, false)?;
                    let entry_id = item.entry_id.clone();
                    progress.cues.push(StoredCue { uri, fingerprint, entry_id, is_firm });
                }
            }
            progress.scanned = Some(last.into());
            Ok(())
        })
    }

    /// Stores the facts of each checkpoint that has not been learned from yet.
    pub fn take_checkpoints(&self, chain: &CheckpointChain) -> Result<()> {
        let done = self.progress().checkpoints;
        for (stored, archive) in chain.checkpoints.iter().zip(&chain.archives) {
            let id = &stored.checkpoint.checkpoint_id;
            if !done.contains(id) {
                self.store_facts(&stored.checkpoint.narrative, archive.entries.end)?;
                self.save(|progress| progress.checkpoints.push(id.clone()))?;
            }
        }
        Ok(())
    }

    /// Advances the summary of the branch from position `from`, skipping what an earlier one covered, and stores
    /// its facts. A new one starts only if `may_begin`.
    pub fn take_summary(&self, model: &Summariser, from: usize, may_begin: bool) -> Result<StepOutcome> {
        let (env, id) = (self.memory.env, self.session.id());
        let progress = self.progress();
        let Some(last) = progress.summarising.as_deref().or(self.last_id().filter(|_| may_begin)) else {
            return Ok(StepOutcome::Idle);
        };
        let name = format!("learn_{}_{}", self.memory.tag(), &sha256_hex(last)[..12]);
        let summary = model.job(env, "digest", &name, id);
        let end = self.position_after(Some(last));
        let start = from.max(self.position_after(progress.summarised.as_deref())).min(end);
        let read = || Transcript::of(self.session, self.branch, start..end);
        if progress.summarising.is_none() {
            let items = read()?.items;
            let said = items.iter().filter(|item| matches!(item.kind, User | Assistant));
            if said.map(|item| item.text.len()).sum::<usize>() < MIN_SUMMARISED_BYTES {
                if items.iter().any(|item| item.kind == User) {
                    write_state(&short_marker(env, id), b"")?;
                }
                return Ok(StepOutcome::Idle);
            }
            let _ = std::fs::remove_file(short_marker(env, id));
            self.save(|progress| progress.summarising = Some(last.into()))?;
        } else if progress.summarising == progress.summarised {
            // Cleanup is a separate step, so that a kill or a lost reply never makes the model read the
            // entries twice.
            summary.discard()?;
            return self.save(|progress| progress.summarising = None).map(|()| StepOutcome::Advanced);
        }
        if RetryFile::of_model(env).is_pausing() {
            return Ok(StepOutcome::Paused);
        }
        let input = |_| Ok(SummaryInput::new(String::new(), read()?));
        let cause = match summary.advance(input)? {
            SummaryProgress::Running => return Ok(StepOutcome::Waiting),
            SummaryProgress::Done(overview) => self.store_facts(&overview, end).map(|()| None)?,
            SummaryProgress::Failed { cause, .. } => summary.discard().map(|()| Some(cause))?,
        };
        RetryFile::of_model(env).clear();
        self.save(|progress| {
            progress.failures = if cause.is_some() { (progress.failures + 1) % SUMMARY_ATTEMPTS } else { 0 };
            if progress.failures == 0 {
                progress.summarised = Some(last.into());
            }
        })?;
        let Some(problem) = cause.map(|cause| shared::Problem::new("digestFailed", cause)) else {
            RetryFile::of_learning(env, id).clear();
            return Ok(StepOutcome::Advanced);
        };
        RetryFile::of_learning(env, id).record(problem.clone())?;
        Ok(StepOutcome::Failed(problem))
    }

    /// Starts over if the server has lost what this session stored.
    pub fn audit(&self) -> Result<()> {
        let Memory { store, root, repository, .. } = self.memory;
        let progress = self.progress();
        if progress.facts.is_empty() && progress.cues.is_empty() {
            return Ok(());
        }
        for key in repository.keys() {
            if store.stat(&format!("{root}/memories/projects/{key}/{}", self.memory.tag()))?.is_some() {
                return Ok(());
            }
        }
        self.save(|progress| *progress = LearningProgress::default())
    }

    /// Stores the lasting facts of an overview of the branch up to position `end`.
    fn store_facts(&self, overview: &str, end: usize) -> Result<()> {
        // The original did not mask what it summarised.
        let facts = facts(&masking::env_words(self.session)?.hide(overview));
        let Some(&last) = self.branch[..end].last().filter(|_| !facts.is_empty()) else { return Ok(()) };
        let day = self.session.with_entry(last, |entry| entry.day().to_owned())?;
        for fact in &facts {
            // The lock is taken for each fact, so that a running session's cues do not wait for all of them.
            self.update(|progress| {
                if self.is_wanted(progress, fact)? {
                    let uri = self.memory.learned_uri(&day, fact);
                    self.memory.store.write(&uri, fact, false)?;
                    progress.facts.push(TextFingerprint::of(fact));
                    progress.cues.retain(|cue| cue.uri != uri);
                }
                Ok(())
            })?;
        }
        let is_read = |cue: &StoredCue| !cue.is_firm && self.position_after(Some(&cue.entry_id)) <= end;
        self.update(|progress| self.delete_cues(progress, is_read))
    }

    fn delete_cues(
        &self,
        progress: &mut LearningProgress,
        matches: impl Fn(&StoredCue) -> bool,
    ) -> Result<()> {
        while let Some(at) = progress.cues.iter().position(&matches) {
            self.memory.store.delete(&progress.cues[at].uri, false)?;
            progress.cues.remove(at);
        }
        Ok(())
    }

    fn is_wanted(&self, progress: &LearningProgress, fact: &str) -> Result<bool> {
        Ok(progress.is_new(&TextFingerprint::of(fact))
            && !ForgottenList::load(self.memory.env, &self.memory.repository)?.blocks(fact))
    }

    /// As [`Self::update`], for a change that cannot fail.
    fn save(&self, change: impl FnOnce(&mut LearningProgress)) -> Result<()> {
        self.update(|progress| {
            change(progress);
            Ok(())
        })
    }

    fn last_id(&self) -> Option<&str> {
        self.branch.last().map(|&index| self.session.tree.id(index))
    }

    /// How many entries of the branch are `entry` or its ancestors.
    fn position_after(&self, entry: Option<&str>) -> usize {
        let path = self.session.tree.branch(entry.and_then(|id| self.session.tree.find(id)));
        path.iter().zip(self.branch).take_while(|(a, b)| a == b).count()
    }
}

/// The bullets of an overview that outlast its session.
pub fn facts(overview: &str) -> Vec<String> {
    let sections = Sections::of(overview);
    let items = LASTING_SECTIONS.iter().flat_map(|name| sections.items(name));
    // The server's template has a line in italics under each heading, which models copy.
    let is_caption = |line: &&str| line.starts_with('_') && line.ends_with('_');
    let facts = items.map(|item| item.lines().map(str::trim).filter(|line| !is_caption(line)).join(" "));
    let is_filler = |word: &str| {
        FILLER_WORDS.split(' ').any(|it| it.eq_ignore_ascii_case(word))
            || word.chars().all(|c| FILLER_CHARACTERS.contains(c))
    };
    let says_nothing = |fact: &str| fact.split(|c: char| !c.is_alphanumeric()).all(is_filler);
    let facts = facts.map(|fact| text::one_line(&fact, FACT_CHARS));
    facts.filter(|fact| !says_nothing(fact)).take(MAX_FACTS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_are_the_lasting_bullets_without_captions_or_blanks() {
        let overview = "## Current State\n- Testing\n## Key Facts & Decisions\n_One bullet per fact._\n- Depths are metres\n\
                        - 无人机只在白天起飞，夜间不飞\n## Errors & Corrections\n_Mistakes._\nNone so far.";
        assert_eq!(facts(overview), ["Depths are metres", "无人机只在白天起飞，夜间不飞"]);
    }

    #[test]
    fn a_capable_model_s_notes_give_a_fact_for_each_decision_and_fix() {
        let facts = facts(include_str!("../../../tests/replies/notes-in-a-small-window.md"));
        assert_eq!((facts.len(), &*facts[5]), (14, "Cabin holds last 8 minutes."));
        assert!(facts[13].starts_with("PgBouncer transaction mode caused"));
    }
}
