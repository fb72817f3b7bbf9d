//! What the model is to see, and how a compaction is answered. Nothing here reads or writes any state.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::block;
use super::state::{Context, Epoch, State};
use crate::checkpoint::Chain;
use crate::outline::{OUR_COMPACTION, Outline};
use crate::settings::{Budgets, Takeover};
use crate::summary::is_placeholder;

/// The messages of a request, in order: a block, then entries by their ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct View {
    pub block: Option<String>,
    /// The entries that Pi's last compaction left out. They come before the anchor, or begin with it.
    pub restored: Vec<String>,
    /// At most one: the prompt that opened the turn in which the tail begins.
    pub anchor: Vec<String>,
    pub tail: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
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

/// A compaction that Pi is about to make.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Compacting {
    /// Pi compacts again once the context is within this many tokens of the window.
    pub reserve_tokens: u64,
    /// The provider has refused the request as too long.
    pub overflow: bool,
    /// The user said what the summary should be about.
    pub instructed: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Compacted {
    /// No model call is needed.
    Answer { summary: String, first_kept_entry_id: String, details: Value },
    /// Pi summarises the entries of this view, going on from its block.
    /// The history before it may be many windows long.
    Resume(View),
}

/// A checkpoint in place of the entries before `start`.
#[derive(Clone)]
struct Offer {
    number: usize,
    block: String,
    anchor: Option<usize>,
    start: usize,
    payload: u64,
}

pub struct Situation<'a> {
    outline: &'a Outline<'a>,
    chain: &'a Chain,
    settings: Takeover,
    budgets: Budgets,
    state: &'a State,
    /// How many checkpoints, from the first, tell just what the branch holds. Each goes on from the one before.
    faithful: usize,
}

impl<'a> Situation<'a> {
    /// `summarised` gives the edits that an archive was summarised with.
    pub fn new(
        outline: &'a Outline<'a>,
        chain: &'a Chain,
        (settings, budgets): (Takeover, Budgets),
        state: &'a State,
        summarised: impl Fn(&str) -> Vec<String>,
    ) -> Self {
        let faithful = chain.checkpoints.iter().zip(&chain.archives).take_while(|(stored, archive)| {
            !is_placeholder(&stored.checkpoint.narrative)
                && summarised(&archive.id) == outline.edits_of(archive.entries.clone())
        });
        Self { outline, chain, settings, budgets, state, faithful: faithful.count() }
    }

    /// The view for a request, if it is not Pi's own, and the state to keep.
    pub fn for_request(&self) -> Result<(Option<View>, Standing, State)> {
        let (outline, window) = (self.outline, self.state.window);
        let mut standing = Standing {
            sees: if outline.compaction.is_some() { "compaction" } else { "history" },
            capacity: window.context_window,
            reserve: window.max_tokens,
            usable: window.usable(),
            usage: (self.fixed() + outline.own_tokens()).max(outline.reported(None)?),
            ..Standing::default()
        };
        let idle = State { window, ..State::default() };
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
        let epoch = Some(epoch.unwrap_or(Epoch { checkpoint_id: checkpoint_id.clone(), since }));
        let context = Some(Context { checkpoint_id, raw_tail_start_event_id });
        Ok((Some(self.view(offer)), standing, State { window, epoch, context }))
    }

    /// `None` leaves the compaction to Pi as it is.
    pub fn for_compaction(&self, compacting: Compacting) -> Result<Option<Compacted>> {
        if !self.settings.enabled {
            return Ok(None);
        } else if self.summary_is_outdated() {
            // The newest entries are kept rather than summarised, so there is more room than in a request.
            return Ok(Some(Compacted::Resume(self.without_summary(self.state.window.context_window)?)));
        }
        let (applied, limit) =
            (self.applied()?, self.state.window.context_window.saturating_sub(compacting.reserve_tokens));
        let is_too_long = compacting.overflow || self.reported()? > limit;
        let helps = |newest: &Offer| {
            let is_seen = applied.as_ref().is_some_and(|applied| applied.number == newest.number);
            self.fits(newest) && newest.payload < limit && !(is_seen && is_too_long)
        };
        let may_answer = !compacting.instructed && self.unfit_window().is_none();
        let Some(offer) = self.newest()?.filter(|newest| may_answer && helps(newest)) else {
            let view = applied.map_or_else(|| self.after_removal(), |offer| Ok(Some(self.view(&offer))))?;
            return Ok(view.map(Compacted::Resume));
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
        Ok(Some(Compacted::Answer {
            summary: offer.block,
            first_kept_entry_id: self.outline.id(offer.start).into(),
            details,
        }))
    }

    fn fixed(&self) -> u64 {
        self.state.window.prompt_bytes.div_ceil(4)
    }

    fn reported(&self) -> Result<u64> {
        self.outline.reported(self.state.epoch.as_ref().map(|epoch| &*epoch.since))
    }

    fn fits(&self, offer: &Offer) -> bool {
        offer.payload < self.state.window.usable()
    }

    fn high_water(&self, offer: &Offer) -> u64 {
        match self.settings.context_token_threshold {
            0 => self.state.window.usable().saturating_sub(offer.payload),
            chosen => chosen,
        }
    }

    fn offer(&self, number: usize) -> Result<Option<Offer>> {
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
        Ok(Some(Offer {
            number,
            payload: self.fixed() + block.len().div_ceil(4) as u64 + messages,
            block,
            anchor,
            start,
        }))
    }

    /// An offer is of use only if it leaves out more than Pi's last compaction does.
    fn useful(&self, number: Option<usize>) -> Result<Option<Offer>> {
        let offer = number.map(|number| self.offer(number)).transpose()?.flatten();
        Ok(offer.filter(|offer| offer.start > self.outline.kept()))
    }

    fn newest(&self) -> Result<Option<Offer>> {
        self.useful(self.faithful.checked_sub(1))
    }

    /// The checkpoint that the model has been getting, if it still may.
    fn applied(&self) -> Result<Option<Offer>> {
        let id = self.state.epoch.as_ref().map(|epoch| &epoch.checkpoint_id);
        let mut faithful = self.chain.checkpoints[..self.faithful].iter();
        self.useful(faithful.position(|stored| Some(&stored.checkpoint.checkpoint_id) == id))
    }

    fn view(&self, offer: &Offer) -> View {
        self.view_from(offer.start, offer.anchor, Some(offer.block.clone()))
    }

    fn view_from(&self, start: usize, anchor: Option<usize>, block: Option<String>) -> View {
        let (kept, id) = (self.outline.kept(), |at| self.outline.id(at).to_owned());
        View {
            block,
            restored: anchor.filter(|&at| at < kept).into_iter().chain(start..kept).map(id).collect(),
            anchor: anchor.filter(|&at| at >= kept).into_iter().map(id).collect(),
            tail: (start.max(kept)..self.outline.branch.len()).map(id).collect(),
        }
    }

    /// What Pi can summarise when a removal has set checkpoints aside, and left more history than any
    /// model reads at once: the last faithful checkpoint, and as many archives after it as fit.
    fn after_removal(&self) -> Result<Option<View>> {
        let (outline, window) = (self.outline, self.state.window);
        if self.faithful == self.chain.checkpoints.len() || outline.own_tokens() <= window.context_window {
            return Ok(None);
        }
        if let Some(offer) = self.newest()?.filter(|offer| offer.payload <= window.context_window) {
            return Ok(Some(self.view(&offer)));
        }
        let room = window.usable().saturating_sub(self.settings.checkpoint_token_budget);
        let mut starts =
            self.chain.archives.iter().filter_map(|archive| outline.start_for(archive.entries.end));
        let start = starts.find(|&start| start > outline.kept() && outline.tokens_from(start) < room);
        start.map(|start| self.withholding(start)).transpose()
    }

    /// Whether Pi's summary tells of something that the user removed. One that Pi wrote itself may
    /// have gone on from a checkpoint.
    fn summary_is_outdated(&self) -> bool {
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
    fn without_summary(&self, room: u64) -> Result<View> {
        let outline = self.outline;
        let offer = self.last_before(outline.kept()).map(|number| self.offer(number)).transpose()?.flatten();
        match offer {
            Some(offer) if offer.payload < room => Ok(self.view(&offer)),
            None if self.fixed() + outline.tokens_from(0) < room => Ok(self.view_from(0, None, None)),
            _ => self.withholding(outline.kept()),
        }
    }

    /// The last faithful checkpoint that ends by `start`.
    fn last_before(&self, start: usize) -> Option<usize> {
        self.chain.archives[..self.faithful].iter().rposition(|archive| archive.entries.end <= start)
    }

    /// The entries from `start` on, after the last faithful checkpoint and a list that also has the
    /// archives between the two.
    fn withholding(&self, start: usize) -> Result<View> {
        let hidden = &self.chain.archives
            [..self.chain.archives.partition_point(|archive| archive.entries.start < start)];
        let checkpoint = self.last_before(start).map(|number| &self.chain.checkpoints[number].checkpoint);
        let block =
            block::render(self.outline, checkpoint, hidden, false, self.settings.checkpoint_token_budget)?;
        Ok(self.view_from(start, None, Some(block)))
    }

    fn unfit_window(&self) -> Option<(&'static str, String)> {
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

    fn describe(&self, standing: &mut Standing, offer: &Offer, is_sent: bool) {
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
