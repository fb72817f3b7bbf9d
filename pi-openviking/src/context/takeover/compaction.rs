//! How a compaction of Pi's is answered.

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
pub enum CompactionAnswer<V> {
    /// The compaction as Pi takes it. No model call is needed.
    Answer(Value),
    /// Pi summarises the entries of this view, going on from its block.
    /// The history before it may be many windows long.
    Resume(V),
}

impl TakeoverFacts<'_> {
    /// `None` leaves the compaction to Pi as it is.
    pub fn for_compaction(
        &self,
        compacting: PendingCompaction,
    ) -> Result<Option<CompactionAnswer<RequestView>>> {
        if !self.settings.enabled {
            return Ok(None);
        } else if self.summary_is_outdated() {
            // The newest entries are kept rather than summarised, so there is more room than in a request.
            return Ok(Some(CompactionAnswer::Resume(
                self.without_summary(self.state.window.context_window)?,
            )));
        }
        let (applied, limit) =
            (self.applied()?, self.state.window.context_window.saturating_sub(compacting.reserve_tokens));
        let is_too_long = compacting.overflow || self.reported()? > limit;
        let helps = |newest: &CheckpointCandidate| {
            let is_seen = applied.as_ref().is_some_and(|applied| applied.number == newest.number);
            self.fits(newest) && newest.payload < limit && !(is_seen && is_too_long)
        };
        let may_answer = !compacting.instructed && self.unfit_window().is_none();
        let Some(offer) = self.newest()?.filter(|newest| may_answer && helps(newest)) else {
            let view = applied.map_or_else(|| self.after_removal(), |offer| Ok(Some(offer.view())))?;
            return Ok(view.map(CompactionAnswer::Resume));
        };
        let (stored, session) = (&self.chain.checkpoints[offer.number], self.outline.session);
        let details = json!({
            "schemaVersion": 1,
            "type": OUR_COMPACTION,
            "checkpointId": stored.checkpoint.checkpoint_id,
            "checkpointHash": stored.checkpoint_hash,
            "sourceArchiveId": stored.checkpoint.source_archive_id,
            "sourceArchiveHash": stored.checkpoint.source_archive_hash,
            "rawTailStartEventId": session.tree.first_event_id(session.id(), self.outline.branch[offer.start]),
        });
        let kept = self.outline.id(offer.start);
        Ok(Some(CompactionAnswer::Answer(
            json!({ "summary": offer.block, "firstKeptEntryId": kept, "details": details }),
        )))
    }

    /// What Pi can summarise when a removal has set checkpoints aside, and left more history than any
    /// model reads at once: the last faithful checkpoint, and as many archives after it as fit.
    fn after_removal(&self) -> Result<Option<RequestView>> {
        let (outline, window) = (self.outline, self.state.window);
        if self.faithful == self.chain.checkpoints.len() || outline.own_tokens() <= window.context_window {
            return Ok(None);
        }
        if let Some(offer) = self.newest()?.filter(|offer| offer.payload <= window.context_window) {
            return Ok(Some(offer.view()));
        }
        let room = window.usable().saturating_sub(self.settings.checkpoint_token_budget);
        let mut starts =
            self.chain.archives.iter().filter_map(|archive| outline.start_for(archive.entries.end));
        let start = starts.find(|&start| start > outline.kept() && outline.tokens_from(start) < room);
        start.map(|start| self.withholding(start)).transpose()
    }
}
