//! Decides which checkpoints may replace a branch's history, and the view that each gives. It saves nothing.

use anyhow::Result;

use super::block;
use super::state::TakeoverState;
use crate::config::{ArchiveBudgets, TakeoverSettings};
use crate::context::checkpoint::CheckpointChain;
use crate::openviking::client::is_placeholder;
use crate::session::pi::outline::Outline;

/// The messages of a request: the checkpoint's block, the anchor, and the tail of entries from `start` on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestView {
    pub block: Option<String>,
    /// The prompt that opened the turn in which the tail begins.
    pub anchor: Option<usize>,
    pub start: usize,
}

/// A checkpoint that could replace the entries before its view's `start`.
pub struct CheckpointCandidate {
    /// The index of the checkpoint in its chain.
    pub number: usize,
    pub view: RequestView,
    /// The estimated tokens of a request with this view.
    pub payload: u64,
}

pub struct TakeoverFacts<'a> {
    pub outline: Outline<'a>,
    pub chain: CheckpointChain,
    pub settings: TakeoverSettings,
    budgets: ArchiveBudgets,
    pub state: TakeoverState,
    /// How many leading checkpoints were written by a model with the branch's present edits. Each builds on
    /// the previous one, so none after an invalid one can be used.
    pub valid_count: usize,
}

impl<'a> TakeoverFacts<'a> {
    /// `summarised` gives the edits that an archive was summarised with.
    pub fn new(
        outline: Outline<'a>,
        chain: CheckpointChain,
        (settings, budgets): (TakeoverSettings, ArchiveBudgets),
        state: TakeoverState,
        summarised: impl Fn(&str) -> Vec<String>,
    ) -> Self {
        let valid = chain.checkpoints.iter().zip(&chain.archives).take_while(|(stored, archive)| {
            !is_placeholder(&stored.checkpoint.narrative)
                && summarised(&archive.id) == outline.edits_of(archive.entries.clone())
        });
        Self { valid_count: valid.count(), outline, chain, settings, budgets, state }
    }

    pub fn prompt_tokens(&self) -> u64 {
        self.state.window.prompt_bytes.div_ceil(4)
    }

    pub fn reported_tokens(&self) -> Result<u64> {
        self.outline.reported_tokens(self.state.epoch.as_ref().map(|epoch| &*epoch.since))
    }

    pub fn fits(&self, candidate: &CheckpointCandidate) -> bool {
        candidate.payload < self.state.window.usable()
    }

    fn candidate(&self, number: Option<usize>) -> Result<Option<CheckpointCandidate>> {
        let Some(number) = number else { return Ok(None) };
        let (outline, archives) = (&self.outline, &self.chain.archives[..=number]);
        let Some(start) = outline.tail_start(archives[number].entries.end) else { return Ok(None) };
        let checkpoint = &self.chain.checkpoints[number].checkpoint;
        let block =
            block::render(outline, Some(checkpoint), archives, true, self.settings.checkpoint_token_budget)?;
        // The anchor (the prompt that opened the turn) is dropped if it is large. The checkpoint summarises
        // it anyway, and the tail needs the room.
        let is_small = |&at: &usize| outline.tokens(at..at + 1) <= self.state.window.usable() / 4;
        let is_sent = |&at: &usize| at >= outline.kept() || start < outline.kept();
        let anchor = outline.turn_prompt(start).filter(is_sent).filter(is_small);
        let messages = anchor.map_or(0, |at| outline.tokens(at..at + 1)) + outline.tokens_from(start);
        let payload = self.prompt_tokens() + block.len().div_ceil(4) as u64 + messages;
        let view = RequestView { block: Some(block), anchor, start };
        Ok(Some(CheckpointCandidate { number, view, payload }))
    }

    /// A candidate is useful only if it leaves out more than Pi's last compaction does.
    fn useful(&self, number: Option<usize>) -> Result<Option<CheckpointCandidate>> {
        Ok(self.candidate(number)?.filter(|candidate| candidate.view.start > self.outline.kept()))
    }

    pub fn newest(&self) -> Result<Option<CheckpointCandidate>> {
        self.useful(self.valid_count.checked_sub(1))
    }

    /// The checkpoint that the model has been getting, if it is still valid.
    pub fn active(&self) -> Result<Option<CheckpointCandidate>> {
        let id = self.state.epoch.as_ref().map(|epoch| &epoch.checkpoint_id);
        let mut valid = self.chain.checkpoints[..self.valid_count].iter();
        self.useful(valid.position(|stored| Some(&stored.checkpoint.checkpoint_id) == id))
    }

    /// Whether the last compaction's summary covers something that the user has since edited or removed. A
    /// summary that Pi wrote itself may have started from a checkpoint.
    pub fn summary_is_outdated(&self) -> bool {
        let Some(compaction) = &self.outline.compaction else { return false };
        let Some(archive_id) = &compaction.archive_id else {
            let mut edits = self.outline.edits.range(..compaction.kept);
            return !self.chain.checkpoints.is_empty() && edits.any(|(_, &edit)| edit > compaction.at);
        };
        // The archive's own end is used rather than `kept`, because a tail that starts at a tool call begins
        // inside the archive.
        let archive = self.chain.archives.iter().find(|archive| archive.id == *archive_id);
        let end = archive.map_or(compaction.kept, |archive| archive.entries.end);
        let first_invalid = self.chain.archives[..self.chain.checkpoints.len()].get(self.valid_count);
        let suspect_from = first_invalid.map_or(end, |archive| archive.entries.start);
        self.outline.edits.range(..end).any(|(&target, &edit)| edit > compaction.at || target >= suspect_from)
    }

    /// A view that replaces an outdated summary with the entries themselves, if they fit in `room` tokens.
    pub fn without_summary(&self, room: u64) -> Result<RequestView> {
        let outline = &self.outline;
        match self.candidate(self.last_before(outline.kept()))? {
            Some(candidate) if candidate.payload < room => Ok(candidate.view),
            None if self.prompt_tokens() + outline.tokens_from(0) < room => {
                Ok(RequestView { block: None, anchor: None, start: 0 })
            }
            _ => self.with_gap(outline.kept()),
        }
    }

    /// The last valid checkpoint that ends at or before `start`.
    fn last_before(&self, start: usize) -> Option<usize> {
        self.chain.archives[..self.valid_count].iter().rposition(|archive| archive.entries.end <= start)
    }

    /// A view of the last valid checkpoint and the entries from `start` on. The archives between the two are
    /// only listed.
    pub fn with_gap(&self, start: usize) -> Result<RequestView> {
        let archives = &self.chain.archives;
        let hidden = &archives[..archives.partition_point(|archive| archive.entries.start < start)];
        let checkpoint = self.last_before(start).map(|number| &self.chain.checkpoints[number].checkpoint);
        let block =
            block::render(&self.outline, checkpoint, hidden, false, self.settings.checkpoint_token_budget)?;
        Ok(RequestView { block: Some(block), anchor: None, start })
    }

    pub fn window_problem(&self) -> Option<(&'static str, String)> {
        let (window, needed) = (self.state.window, self.budgets.least_window());
        if window.context_window == 0 {
            let reason = "the model's window is not known until Pi makes a request";
            return Some(("capacity_unknown", reason.into()));
        }
        (window.usable() < needed).then(|| {
            let reason = format!(
                "the window leaves {} tokens and the archive budgets need {needed}, so Pi compacts as usual",
                window.usable()
            );
            ("capacity_mismatch", reason)
        })
    }
}
