//! A meeting run by code: a state machine whose every step is on disk before the next begins.
//!
//! An answer goes first to the journal, in one line, and then to the record. So a kill can
//! cost only the calls in flight, and whatever the record lacks is added again from the journal.

pub mod attachment;
pub mod conversation;
mod plan;
pub mod position_groups;
mod position_reference;
mod prompt;
pub mod quotes;
mod reply;
pub mod report;
mod report_text;
pub mod runner;
pub mod stance;
pub mod state;
mod state_files;

use std::time::Duration;

use anyhow::Result;
use chat::fit;
use shared::Problem;
use shared::folder::Durability;
use shared::lock::Lock;

use self::state::{JournalEvent, MeetingSetup, MeetingState, StopReason};
use self::state_files::{JOURNAL, LoadedState, SETUP};
use crate::record::{MeetingRecord, MeetingsDir, NewEntry, RUN_LOCK, RepairReport};

pub const CONCLUSION: &str = "conclusion.md";

pub struct Meeting {
    pub record: MeetingRecord,
    pub state: MeetingState,
    /// Held while this process runs the meeting.
    _claim: Lock,
    /// How many turns have been entered in the record and announced.
    announced: usize,
}

impl Meeting {
    pub fn create(shelf: &MeetingsDir, setup: MeetingSetup) -> Result<Self> {
        let record = state_files::create(shelf, &setup)?;
        Ok(Self { _claim: claim(&record)?, announced: 0, record, state: MeetingState::new(setup) })
    }

    /// Opens a meeting to run it, and brings its record up to date with its journal.
    pub fn resume(record: MeetingRecord) -> Result<Self> {
        let not_ours = || {
            Problem::new(
                "notResumable",
                format!("{} was not run by `start` or `debate`, so it has no state to resume", record.name()),
            )
            .hint("`show` and `export` open it; attach its blackboard.md to a new meeting to go on")
        };
        let claim = is_run(&record).then(|| claim(&record)).ok_or_else(not_ours)??;
        record.finish_append()?;
        let state = state_files::load_to_run(&record)?.ok_or_else(not_ours)?;
        let mut meeting = Self { announced: state.turns.len(), record, state, _claim: claim };
        for index in 0..meeting.state.turns.len() {
            meeting.enter(index)?;
        }
        Ok(meeting)
    }

    /// Appends to the journal. From here on a kill loses nothing; [`Self::enter`] waits for the disk.
    fn log(&mut self, event: JournalEvent) -> Result<()> {
        self.record.folder().append(
            JOURNAL,
            &(serde_json::to_string(&event)? + "\n"),
            Durability::Buffered,
        )?;
        self.state.apply(event);
        Ok(())
    }

    /// Gives a turn its entry, unless it has one. An absence gets none: nothing is put in a seat's mouth.
    fn enter(&mut self, index: usize) -> Result<()> {
        let (state, turn) = (&self.state, &self.state.turns[index]);
        if turn.answered() && turn.entry.is_none() {
            // The journal reaches the disk first, so the record never holds what it does not.
            self.record.folder().append(JOURNAL, "", Durability::Durable)?;
            let row = self.record.append(&NewEntry {
                speaker: state.speaker(turn),
                phase: &state.phase(turn.role, turn.step),
                summary: &turn.summary(),
                body: &turn.text,
                timestamp: Some(&turn.timestamp),
                ..NewEntry::default()
            })?;
            self.state.turns[index].entry = Some(row.id);
        }
        Ok(())
    }

    /// The conclusion for Pi's main conversation, within what is left of the meeting's share of it.
    pub fn digest(&mut self) -> Result<Option<String>> {
        /// With the declarations of the two reading tools, this stays under 2,000 tokens.
        const SHARE: usize = 1600;
        let room = SHARE.saturating_sub(self.state.told) * 3 / 4;
        if room < 100 {
            return Ok(None);
        }
        let digest = self.report().digest(room);
        self.log(JournalEvent::Told { tokens: fit::tokens(&digest) })?;
        Ok(Some(digest))
    }

    pub fn report(&self) -> report::MeetingReport {
        report::MeetingReport::new(
            &self.record,
            &self.state,
            self.state.stopped.or(Some(StopReason::Interrupted)),
        )
    }
}

/// The report of a meeting that `start` or `debate` ran; `None` for any other. Writes nothing.
pub fn inspect(record: &MeetingRecord) -> Result<Option<report::MeetingReport>> {
    let running = record.folder().is_locked(RUN_LOCK);
    Ok(state_files::load(record)?.map(|LoadedState { state, .. }| {
        report::MeetingReport::new(record, &state, standing(state.stopped, running))
    }))
}

/// Why a meeting that we ran stands still, without the cost of a report; `None` while it runs.
pub fn glance(record: &MeetingRecord) -> Result<Option<StopReason>> {
    let running = record.folder().is_locked(RUN_LOCK);
    Ok(standing(state_files::stopped(record)?, running))
}

/// Repairs any meeting. In one that we ran, a lost entry file is written again from the journal.
pub fn repair(record: &MeetingRecord) -> Result<RepairReport> {
    let (state, damage) = match state_files::fold(record) {
        Ok(Some(LoadedState { state, damage, .. })) => (Some(state), damage.map(anyhow::Error::from)),
        other => (None, other.err()),
    };
    let repair = record.repair(&|row| {
        // Not by its id, which another entry may have too.
        let state = state.as_ref()?;
        let mut turns = state.turns.iter().filter(|turn| turn.answered() && turn.timestamp == row.timestamp);
        Some(turns.find(|turn| state.speaker(turn) == row.speaker)?.text.clone())
    })?;
    Ok(RepairReport { damage: damage.map(|error| format!("{error:#}")), ..repair })
}

/// Whether `start` or `debate` runs this meeting, so that only its journal reaches the seats.
pub fn is_run(record: &MeetingRecord) -> bool {
    record.folder().has(SETUP)
}

fn standing(stopped: Option<StopReason>, running: bool) -> Option<StopReason> {
    // A process that waits at a checkpoint holds the lock too.
    (!running || stopped == Some(StopReason::AwaitingFeedback))
        .then_some(stopped.unwrap_or(StopReason::Interrupted))
}

fn claim(record: &MeetingRecord) -> Result<Lock> {
    // A moment's patience, since a reader tries this lock to see whether the meeting runs.
    record.lock(RUN_LOCK, Duration::from_millis(300)).map_err(|error| match error.downcast_ref::<Problem>() {
        Some(problem) if problem.kind == "busy" => {
            Problem::new("busy", format!("{} is being run by another process", record.name()))
                .hint("let it finish, or abort it there")
                .into()
        }
        _ => error,
    })
}
