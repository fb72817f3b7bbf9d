//! What the model is to see in a request, and why.

use anyhow::Result;
use serde::Serialize;

use super::candidates::{CheckpointCandidate, RequestView, TakeoverFacts};
use super::state::{ActiveCheckpoint, ActiveContextFile, TakeoverState};
use crate::openviking::client::is_placeholder;

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TakeoverStatus {
    /// What the model gets: `history`, `compaction` or `checkpoint`.
    pub sees: &'static str,
    /// `eligible`, `takeover_disabled`, `capacity_unknown`, `capacity_mismatch`, `no_context` or `facts_unavailable`.
    pub eligibility: &'static str,
    pub reason: String,
    pub checkpoint_id: Option<String>,
    pub raw_tail_start_entry_id: Option<String>,
    pub raw_tail_entries: Option<usize>,
    /// In tokens, as are the rest.
    pub capacity: u64,
    pub reserve: u64,
    pub usable: u64,
    pub usage: u64,
    pub payload: Option<u64>,
    pub headroom: Option<u64>,
    pub high_water: Option<u64>,
}

impl TakeoverFacts<'_> {
    /// The view for a request, if it is not Pi's own, and the state to keep.
    pub fn for_request(&self) -> Result<(Option<RequestView>, TakeoverStatus, TakeoverState)> {
        let (outline, window) = (self.outline, self.state.window);
        let mut standing = TakeoverStatus {
            sees: if outline.compaction.is_some() { "compaction" } else { "history" },
            capacity: window.context_window,
            reserve: window.max_tokens,
            usable: window.usable(),
            usage: (self.fixed() + outline.own_tokens()).max(outline.reported(None)?),
            ..TakeoverStatus::default()
        };
        let idle = TakeoverState { window, ..TakeoverState::default() };
        if !self.settings.enabled {
            (standing.eligibility, standing.reason) =
                ("takeover_disabled", "`takeover.enabled` is false".into());
            return Ok((None, standing, idle));
        } else if self.summary_is_outdated() {
            let view = self.without_summary(window.usable())?;
            (standing.sees, standing.eligibility) =
                (if view.block.is_some() { "checkpoint" } else { "history" }, "facts_unavailable");
            standing.reason =
                "the last compaction's summary is withheld: it covers something that was removed since"
                    .into();
            return Ok((Some(view), standing, idle));
        }
        let (applied, newest) = (self.applied()?, self.newest()?);
        let Some(current) = applied.as_ref().or(newest.as_ref().filter(|_| self.unfit_window().is_none()))
        else {
            (standing.eligibility, standing.reason) =
                self.unfit_window().unwrap_or_else(|| self.why_no_checkpoint());
            return Ok((None, standing, idle));
        };
        if applied.is_some() {
            standing.usage = current.payload.max(self.reported()?);
        }
        let is_high = standing.usage >= self.high_water(current) || !self.fits(current);
        // Within an epoch even a checkpoint that does not fit is less than the history.
        let moved = newest.as_ref().filter(|newest| is_high && (applied.is_some() || self.fits(newest)));
        let chosen = moved.or(applied.as_ref());
        self.describe(&mut standing, chosen.unwrap_or(current), chosen.is_some());
        let Some(offer) = chosen else { return Ok((None, standing, idle)) };

        let checkpoint_id = self.chain.checkpoints[offer.number].checkpoint.checkpoint_id.clone();
        let boundary = outline.branch[self.chain.archives[offer.number].entries.end];
        let raw_tail_start_event_id = outline.session.tree.first_event_id(outline.session.id(), boundary);
        let epoch = self.state.epoch.clone().filter(|epoch| epoch.checkpoint_id == checkpoint_id);
        let since = outline.id(outline.branch.len() - 1).into();
        let epoch = Some(epoch.unwrap_or(ActiveCheckpoint { checkpoint_id: checkpoint_id.clone(), since }));
        let context = Some(ActiveContextFile { checkpoint_id, raw_tail_start_event_id });
        Ok((Some(offer.view()), standing, TakeoverState { window, epoch, context }))
    }

    fn high_water(&self, offer: &CheckpointCandidate) -> u64 {
        match self.settings.context_token_threshold {
            0 => self.state.window.usable().saturating_sub(offer.payload),
            chosen => chosen,
        }
    }

    fn why_no_checkpoint(&self) -> (&'static str, String) {
        let next = self.chain.checkpoints.get(self.faithful);
        let (eligibility, reason) = match next.map(|stored| is_placeholder(&stored.checkpoint.narrative)) {
            Some(true) => (
                "facts_unavailable",
                "a checkpoint was stored without a model's notes, so Pi compacts as usual",
            ),
            Some(false) => {
                ("facts_unavailable", "a summarised entry was removed or edited, so Pi compacts as usual")
            }
            None if self.faithful > 0 => {
                ("no_context", "the last compaction already leaves out all that checkpoints cover")
            }
            None if self.chain.archives.is_empty() => {
                ("no_context", "the session is too short for an archive")
            }
            None => ("no_context", "no archive has a checkpoint yet"),
        };
        (eligibility, reason.into())
    }

    fn describe(&self, standing: &mut TakeoverStatus, offer: &CheckpointCandidate, is_sent: bool) {
        let high_water = self.high_water(offer);
        standing.eligibility = if self.fits(offer) { "eligible" } else { "capacity_mismatch" };
        standing.reason = match (is_sent, self.fits(offer)) {
            (true, true) => format!(
                "the history reached the high water; a newer checkpoint follows at {high_water} tokens"
            ),
            (false, true) => format!("it is below the high water of {high_water} tokens"),
            (_, false) => "what follows the newest usable checkpoint does not fit, so Pi will compact".into(),
        };
        if is_sent {
            standing.sees = "checkpoint";
        }
        standing.checkpoint_id = Some(self.chain.checkpoints[offer.number].checkpoint.checkpoint_id.clone());
        standing.raw_tail_start_entry_id = Some(self.outline.id(offer.start).into());
        standing.raw_tail_entries = Some(self.outline.branch.len() - offer.start);
        (standing.payload, standing.high_water) = (Some(offer.payload), Some(high_water));
        standing.headroom = Some(self.state.window.usable().saturating_sub(offer.payload));
    }
}
