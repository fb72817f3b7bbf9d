//! Chooses what the model sees in a request, and says why for `status`.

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
    /// This and the following fields are in tokens.
    pub capacity: u64,
    pub reserve: u64,
    pub usable: u64,
    pub usage: u64,
    pub payload: Option<u64>,
    pub headroom: Option<u64>,
    pub high_water: Option<u64>,
}

impl TakeoverFacts<'_> {
    /// The view for a request (`None` leaves it to Pi), the status, and the state to save.
    pub fn for_request(&self) -> Result<(Option<RequestView>, TakeoverStatus, TakeoverState)> {
        let (outline, window) = (&self.outline, self.state.window);
        let mut status = TakeoverStatus {
            sees: if outline.compaction.is_some() { "compaction" } else { "history" },
            capacity: window.context_window,
            reserve: window.max_tokens,
            usable: window.usable(),
            usage: (self.prompt_tokens() + outline.tokens_in_pi()).max(outline.reported_tokens(None)?),
            ..TakeoverStatus::default()
        };
        let idle = TakeoverState { window, ..TakeoverState::default() };
        if !self.settings.enabled {
            (status.eligibility, status.reason) = ("takeover_disabled", "`takeover.enabled` is false".into());
            return Ok((None, status, idle));
        } else if self.summary_is_outdated() {
            let view = self.without_summary(window.usable())?;
            status.sees = if view.block.is_some() { "checkpoint" } else { "history" };
            let reason =
                "the last compaction's summary is withheld: it covers something that was removed since";
            (status.eligibility, status.reason) = ("facts_unavailable", reason.into());
            return Ok((Some(view), status, idle));
        }
        let (active, newest, problem) = (self.active()?, self.newest()?, self.window_problem());
        let Some(current) = active.as_ref().or(newest.as_ref().filter(|_| problem.is_none())) else {
            (status.eligibility, status.reason) = problem.unwrap_or_else(|| self.why_no_checkpoint());
            return Ok((None, status, idle));
        };
        if active.is_some() {
            status.usage = current.payload.max(self.reported_tokens()?);
        }
        let is_high = status.usage >= self.high_water(current) || !self.fits(current);
        // With a checkpoint already active, the newest is taken even if it does not fit, because no other
        // view is smaller.
        let switch_to = newest.as_ref().filter(|newest| is_high && (active.is_some() || self.fits(newest)));
        let chosen = switch_to.or(active.as_ref());
        self.describe(&mut status, chosen.unwrap_or(current), chosen.is_some());
        let Some(candidate) = chosen else { return Ok((None, status, idle)) };

        let checkpoint_id = self.chain.checkpoints[candidate.number].checkpoint.checkpoint_id.clone();
        let boundary = outline.branch[self.chain.archives[candidate.number].entries.end];
        let raw_tail_start_event_id = outline.session.first_event_id(boundary);
        let epoch = self.state.epoch.clone().filter(|epoch| epoch.checkpoint_id == checkpoint_id);
        let since = outline.id(outline.branch.len() - 1).into();
        let epoch = Some(epoch.unwrap_or(ActiveCheckpoint { checkpoint_id: checkpoint_id.clone(), since }));
        let context = Some(ActiveContextFile { checkpoint_id, raw_tail_start_event_id });
        Ok((Some(candidate.view.clone()), status, TakeoverState { window, epoch, context }))
    }

    /// The usage, in tokens, at which takeover switches to the newest checkpoint.
    fn high_water(&self, candidate: &CheckpointCandidate) -> u64 {
        match self.settings.context_token_threshold {
            0 => self.state.window.usable().saturating_sub(candidate.payload),
            chosen => chosen,
        }
    }

    fn why_no_checkpoint(&self) -> (&'static str, String) {
        let next = self.chain.checkpoints.get(self.valid_count);
        let reason = match next {
            Some(stored) if is_placeholder(&stored.checkpoint.narrative) => {
                "a checkpoint was stored without a model's notes, so Pi compacts as usual"
            }
            Some(_) => "a summarised entry was removed or edited, so Pi compacts as usual",
            None if self.valid_count > 0 => {
                "the last compaction already leaves out all that checkpoints cover"
            }
            None if self.chain.archives.is_empty() => "the session is too short for an archive",
            None => "no archive has a checkpoint yet",
        };
        (if next.is_some() { "facts_unavailable" } else { "no_context" }, reason.into())
    }

    fn describe(&self, status: &mut TakeoverStatus, candidate: &CheckpointCandidate, is_sent: bool) {
        let (high_water, fits) = (self.high_water(candidate), self.fits(candidate));
        status.eligibility = if fits { "eligible" } else { "capacity_mismatch" };
        status.reason = if !fits {
            "what follows the newest usable checkpoint does not fit, so Pi will compact".into()
        } else if is_sent {
            format!("the history reached the high water; a newer checkpoint follows at {high_water} tokens")
        } else {
            format!("it is below the high water of {high_water} tokens")
        };
        if is_sent {
            status.sees = "checkpoint";
        }
        status.checkpoint_id =
            Some(self.chain.checkpoints[candidate.number].checkpoint.checkpoint_id.clone());
        status.raw_tail_start_entry_id = Some(self.outline.id(candidate.view.start).into());
        status.raw_tail_entries = Some(self.outline.branch.len() - candidate.view.start);
        (status.payload, status.high_water) = (Some(candidate.payload), Some(high_water));
        status.headroom = Some(self.state.window.usable().saturating_sub(candidate.payload));
    }
}
