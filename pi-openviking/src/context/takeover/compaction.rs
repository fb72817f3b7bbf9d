//! Answers Pi's compaction from a checkpoint, or tells Pi what to summarise.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::candidates::{CheckpointCandidate, RequestView, TakeoverFacts};
use crate::session::pi::outline::OUR_COMPACTION;

/// A compaction that Pi is about to make.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PendingCompaction {
    /// Pi compacts again once the context is within this many tokens of the window.
    pub reserve_tokens: u64,
    /// The provider has refused the request as too long.
    pub overflow: bool,
    /// The user said what the summary should be about.
    pub instructed: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CompactionAnswer<V = RequestView> {
    /// A finished compaction in Pi's format, which needs no model call.
    Answer(Value),
    /// Pi summarises the entries of this view, starting from its block. The history before it may be many
    /// windows long.
    Resume(V),
}

impl TakeoverFacts<'_> {
    /// `None` leaves the compaction to Pi as it is.
    pub fn for_compaction(&self, pending: PendingCompaction) -> Result<Option<CompactionAnswer>> {
        if !self.settings.enabled {
            return Ok(None);
        } else if self.summary_is_outdated() {
            // The newest entries are kept rather than summarised, so there is more room than in a request.
            let view = self.without_summary(self.state.window.context_window)?;
            return Ok(Some(CompactionAnswer::Resume(view)));
        }
        let (active, limit) =
            (self.active()?, self.state.window.context_window.saturating_sub(pending.reserve_tokens));
        let is_too_long = pending.overflow || self.reported_tokens()? > limit;
        let helps = |newest: &CheckpointCandidate| {
            let is_seen = active.as_ref().is_some_and(|active| active.number == newest.number);
            self.fits(newest) && newest.payload < limit && !(is_seen && is_too_long)
        };
        let may_answer = !pending.instructed && self.window_problem().is_none();
        let Some(candidate) = self.newest()?.filter(|newest| may_answer && helps(newest)) else {
            let view = active.map_or_else(|| self.after_removal(), |candidate| Ok(Some(candidate.view)))?;
            return Ok(view.map(CompactionAnswer::Resume));
        };
        let (stored, session) = (&self.chain.checkpoints[candidate.number], self.outline.session);
        let details = json!({
            "schemaVersion": 1,
            "type": OUR_COMPACTION,
            "checkpointId": stored.checkpoint.checkpoint_id,
            "checkpointHash": stored.checkpoint_hash,
            "sourceArchiveId": stored.checkpoint.source_archive_id,
            "sourceArchiveHash": stored.checkpoint.source_archive_hash,
            "rawTailStartEventId": session.first_event_id(self.outline.branch[candidate.view.start]),
        });
        let kept = self.outline.id(candidate.view.start);
        let compaction =
            json!({ "summary": candidate.view.block, "firstKeptEntryId": kept, "details": details });
        Ok(Some(CompactionAnswer::Answer(compaction)))
    }

    /// What Pi can summarise when an edit has invalidated checkpoints and left more history than the window
    /// holds: the last valid checkpoint, and as many of the newest archives as fit.
    fn after_removal(&self) -> Result<Option<RequestView>> {
        let (outline, window) = (&self.outline, self.state.window);
        let capacity = window.context_window;
        if self.valid_count == self.chain.checkpoints.len() || outline.tokens_in_pi() <= capacity {
            return Ok(None);
        }
        if let Some(candidate) = self.newest()?.filter(|candidate| candidate.payload <= capacity) {
            return Ok(Some(candidate.view));
        }
        let room = window.usable().saturating_sub(self.settings.checkpoint_token_budget);
        let mut starts =
            self.chain.archives.iter().filter_map(|archive| outline.tail_start(archive.entries.end));
        let start = starts.find(|&start| start > outline.kept() && outline.tokens_from(start) < room);
        start.map(|start| self.with_gap(start)).transpose()
    }
}
