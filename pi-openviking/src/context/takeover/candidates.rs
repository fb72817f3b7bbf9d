//! Which checkpoints may stand in for a branch, and the view that each gives. Nothing here reads or writes any state.

use anyhow::Result;

use super::block;
use super::state::TakeoverState;
use crate::config::{ArchiveBudgets, TakeoverSettings};
use crate::context::checkpoint::CheckpointChain;
use crate::openviking::client::is_placeholder;
use crate::session::pi::outline::Outline;

/// The messages of a request: a block, the anchor, and the entries from `start` on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestView {
    pub block: Option<String>,
    /// The prompt that opened the turn in which the tail begins.
    pub anchor: Option<usize>,
    pub start: usize,
}

/// A checkpoint in place of the entries before `start`.
#[derive(Clone)]
pub struct CheckpointCandidate {
    pub number: usize,
    pub block: String,
    anchor: Option<usize>,
    pub start: usize,
    pub payload: u64,
}

impl CheckpointCandidate {
    pub fn view(&self) -> RequestView {
        RequestView { block: Some(self.block.clone()), anchor: self.anchor, start: self.start }
    }
}

pub struct TakeoverFacts<'a> {
    pub outline: &'a Outline<'a>,
    pub chain: &'a CheckpointChain,
    pub settings: TakeoverSettings,
    budgets: ArchiveBudgets,
    pub state: &'a TakeoverState,
    /// How many checkpoints, from the first, tell just what the branch holds. Each goes on from the one before.
    pub faithful: usize,
}

impl<'a> TakeoverFacts<'a> {
    /// `summarised` gives the edits that an archive was summarised with.
    pub fn new(
        outline: &'a Outline<'a>,
        chain: &'a CheckpointChain,
        (settings, budgets): (TakeoverSettings, ArchiveBudgets),
        state: &'a TakeoverState,
        summarised: impl Fn(&str) -> Vec<String>,
    ) -> Self {
        let faithful = chain.checkpoints.iter().zip(&chain.archives).take_while(|(stored, archive)| {
            !is_placeholder(&stored.checkpoint.narrative)
                && summarised(&archive.id) == outline.edits_of(archive.entries.clone())
        });
        Self { outline, chain, settings, budgets, state, faithful: faithful.count() }
    }

    pub fn fixed(&self) -> u64 {
        self.state.window.prompt_bytes.div_ceil(4)
    }

    pub fn reported(&self) -> Result<u64> {
        self.outline.reported(self.state.epoch.as_ref().map(|epoch| &*epoch.since))
    }

    pub fn fits(&self, offer: &CheckpointCandidate) -> bool {
        offer.payload < self.state.window.usable()
    }

    fn offer(&self, number: usize) -> Result<Option<CheckpointCandidate>> {
        let (outline, archives) = (self.outline, &self.chain.archives[..=number]);
        let Some(start) = outline.start_for(archives[number].entries.end) else { return Ok(None) };
        let checkpoint = &self.chain.checkpoints[number].checkpoint;
        let block =
            block::render(outline, Some(checkpoint), archives, true, self.settings.checkpoint_token_budget)?;
        // The checkpoint covers the anchor too, so one that would crowd out the tail can go.
        let is_wanted = |&at: &usize| {
            let is_sent = at >= outline.kept() || start < outline.kept();
            is_sent && outline.tokens(at..at + 1) <= self.state.window.usable() / 4
        };
        let anchor = outline.anchor_for(start).filter(is_wanted);
        let messages = anchor.map_or(0, |at| outline.tokens(at..at + 1)) + outline.tokens_from(start);
        Ok(Some(CheckpointCandidate {
            number,
            payload: self.fixed() + block.len().div_ceil(4) as u64 + messages,
            block,
            anchor,
            start,
        }))
    }

    /// An offer is of use only if it leaves out more than Pi's last compaction does.
    fn useful(&self, number: Option<usize>) -> Result<Option<CheckpointCandidate>> {
        let offer = number.map(|number| self.offer(number)).transpose()?.flatten();
        Ok(offer.filter(|offer| offer.start > self.outline.kept()))
    }

    pub fn newest(&self) -> Result<Option<CheckpointCandidate>> {
        self.useful(self.faithful.checked_sub(1))
    }

    /// The checkpoint that the model has been getting, if it still may.
    pub fn applied(&self) -> Result<Option<CheckpointCandidate>> {
        let id = self.state.epoch.as_ref().map(|epoch| &epoch.checkpoint_id);
        let mut faithful = self.chain.checkpoints[..self.faithful].iter();
        self.useful(faithful.position(|stored| Some(&stored.checkpoint.checkpoint_id) == id))
    }

    /// Whether Pi's summary tells of something that the user removed. One that Pi wrote itself may
    /// have gone on from a checkpoint.
    pub fn summary_is_outdated(&self) -> bool {
        let Some(compaction) = &self.outline.compaction else { return false };
        let Some(archive_id) = &compaction.archive_id else {
            let mut edits = self.outline.edits.range(..compaction.kept);
            return !self.chain.checkpoints.is_empty() && edits.any(|(_, &edit)| edit > compaction.at);
        };
        // A tail that begins with a call overlaps its archive.
        let archive = self.chain.archives.iter().find(|archive| archive.id == *archive_id);
        let end = archive.map_or(compaction.kept, |archive| archive.entries.end);
        let unfaithful =
            self.chain.archives.get(self.faithful).filter(|_| self.faithful < self.chain.checkpoints.len());
        let doubtful = unfaithful.map_or(end, |archive| archive.entries.start);
        self.outline.edits.range(..end).any(|(&target, &edit)| edit > compaction.at || target >= doubtful)
    }

    /// The entries themselves in place of an outdated summary, if they fit in `room` tokens.
    pub fn without_summary(&self, room: u64) -> Result<RequestView> {
        let outline = self.outline;
        let offer = self.last_before(outline.kept()).map(|number| self.offer(number)).transpose()?.flatten();
        match offer {
            Some(offer) if offer.payload < room => Ok(offer.view()),
            None if self.fixed() + outline.tokens_from(0) < room => {
                Ok(RequestView { block: None, anchor: None, start: 0 })
            }
            _ => self.withholding(outline.kept()),
        }
    }

    /// The last faithful checkpoint that ends by `start`.
    fn last_before(&self, start: usize) -> Option<usize> {
        self.chain.archives[..self.faithful].iter().rposition(|archive| archive.entries.end <= start)
    }

    /// The entries from `start` on, after the last faithful checkpoint and a list that also has the
    /// archives between the two.
    pub fn withholding(&self, start: usize) -> Result<RequestView> {
        let hidden = &self.chain.archives
            [..self.chain.archives.partition_point(|archive| archive.entries.start < start)];
        let checkpoint = self.last_before(start).map(|number| &self.chain.checkpoints[number].checkpoint);
        let block =
            block::render(self.outline, checkpoint, hidden, false, self.settings.checkpoint_token_budget)?;
        Ok(RequestView { block: Some(block), anchor: None, start })
    }

    pub fn unfit_window(&self) -> Option<(&'static str, String)> {
        let (window, needed) = (self.state.window, self.budgets.chunk + self.budgets.raw_tail);
        if window.context_window == 0 {
            return Some((
                "capacity_unknown",
                "the model's window is not known until Pi makes a request".into(),
            ));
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
