//! Creates and resumes a meeting, a state machine whose every step is on disk before the next begins.
//!
//! An answer goes first to the journal, in one line, and then to the record. So a kill costs only the calls in
//! flight, and whatever the record lacks is added again from the journal.

mod anonymity;
pub mod attachment;
pub mod conversation;
mod cost_table;
pub mod estimate;
mod indirect_positions;
pub mod journal;
mod next_step;
pub mod options;
pub mod position_groups;
pub mod position_parser;
pub(crate) mod prompt;
pub(crate) mod prompt_record;
pub mod quote_check;
mod quote_match;
mod reply;
pub mod report;
mod report_text;
pub mod resumption;
pub mod runner;
pub mod setup;
pub mod shortened;
pub mod state;
mod state_files;
pub mod status;
mod stop_conditions;
pub mod tally;

use std::time::Duration;

use anyhow::{Result, ensure};
use chat::fit;
use shared::Problem;
use shared::folder::Durability;
use shared::lock::Lock;

use self::journal::JournalEvent;
use self::report::MeetingReport;
use self::state::MeetingState;
use self::state_files::{JOURNAL, LoadedState, SETUP};
use self::status::StopReason;
use crate::record::{MeetingRecord, MeetingsDir, NewEntry, RUN_LOCK, RepairReport};

pub const CONCLUSION: &str = "conclusion.md";

pub struct Meeting {
    pub record: MeetingRecord,
    pub state: MeetingState,
    /// Held while this process runs the meeting.
    _run_lock: Lock,
    /// How many turns have been written to the record and announced to the host.
    announced: usize,
    /// The journal's lines for events that have been applied and not yet stored.
    staged: String,
}

impl Meeting {
    pub fn create(meetings: &MeetingsDir, state: MeetingState) -> Result<Self> {
        let record = state_files::create(meetings, &state.setup)?;
        Ok(Self { _run_lock: lock_for_run(&record)?, announced: 0, staged: String::new(), record, state })
    }

    /// Opens a meeting to run it, and brings its record up to date with its journal.
    pub fn resume(record: MeetingRecord) -> Result<Self> {
        let not_ours = || {
            let name = record.name();
            let message = format!("{name} was kept by hand or by the original, so it has no state to resume");
            let hint = "`show` and `export` open it; attach its blackboard.md to a new meeting to go on";
            Problem::new("notResumable", message).hint(hint)
        };
        ensure!(is_run(&record), not_ours());
        let run_lock = lock_for_run(&record)?;
        record.finish_append()?;
        let state = state_files::load_to_run(&record)?.ok_or_else(not_ours)?;
        let mut meeting =
            Self { announced: state.turns.len(), staged: String::new(), record, state, _run_lock: run_lock };
        for index in 0..meeting.state.turns.len() {
            meeting.write_entry(index)?;
        }
        Ok(meeting)
    }

    /// Applies an event, which [`Self::write_staged`] will append to the journal.
    fn stage(&mut self, event: JournalEvent) -> Result<()> {
        self.staged.extend([&serde_json::to_string(&event)?, "\n"]);
        self.state.apply(event);
        Ok(())
    }

    /// After this a kill cannot lose the events. [`Self::write_entry`] syncs them to disk.
    fn write_staged(&mut self) -> Result<()> {
        self.record.folder.append(JOURNAL, &std::mem::take(&mut self.staged), Durability::Buffered)
    }

    fn log(&mut self, event: JournalEvent) -> Result<()> {
        self.stage(event)?;
        self.write_staged()
    }

    /// Writes a turn to the record, unless it is there already. An absent seat said nothing, so it gets no
    /// entry.
    fn write_entry(&mut self, index: usize) -> Result<()> {
        let (state, turn) = (&self.state, &self.state.turns[index]);
        if turn.answered() && turn.entry.is_none() {
            // Sync the journal first, so that the record never has an entry which the journal lacks.
            self.record.folder.append(JOURNAL, "", Durability::Durable)?;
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

    /// The conclusion for Pi's main conversation. All that one meeting sends there shares one token budget.
    pub fn short_conclusion(&mut self) -> Result<Option<String>> {
        /// With the declarations of the two reading tools, this stays under 2,000 tokens.
        const SHORT_CONCLUSION_TOKENS: usize = 1600;
        let max_tokens = SHORT_CONCLUSION_TOKENS.saturating_sub(self.state.short_conclusion_tokens) * 3 / 4;
        if max_tokens < 100 {
            return Ok(None);
        }
        let text = self.report().short_conclusion(max_tokens);
        self.log(JournalEvent::ShortConclusionSent { tokens: fit::tokens(&text) })?;
        Ok(Some(text))
    }

    pub fn report(&self) -> MeetingReport {
        MeetingReport::new(&self.record, &self.state, effective_stop(self.state.stopped, false))
    }
}

/// The report of a meeting that we ran; `None` for any other. Writes nothing.
pub fn inspect(record: &MeetingRecord) -> Result<Option<MeetingReport>> {
    let running = record.folder.is_locked(RUN_LOCK);
    let Some(LoadedState { state, .. }) = state_files::load(record)? else { return Ok(None) };
    Ok(Some(MeetingReport::new(record, &state, effective_stop(state.stopped, running))))
}

/// Why a meeting that we ran has stopped, or `None` while it runs. Reads only the end of the journal.
pub fn stop_reason(record: &MeetingRecord) -> Result<Option<StopReason>> {
    let running = record.folder.is_locked(RUN_LOCK);
    Ok(effective_stop(state_files::stopped(record)?, running))
}

/// Repairs any meeting. In one that we ran, a lost entry file is written again from the journal.
pub fn repair(record: &MeetingRecord) -> Result<RepairReport> {
    let (state, damage) = match state_files::load_despite_damage(record) {
        Ok(Some(LoadedState { state, damage, .. })) => (Some(state), damage.map(anyhow::Error::from)),
        other => (None, other.err()),
    };
    let repair = record.repair(&|row| {
        // Match by time and speaker, since the original can give two entries one id.
        let state = state.as_ref()?;
        let mut turns = state.turns.iter().filter(|turn| turn.answered() && turn.timestamp == row.timestamp);
        Some(turns.find(|turn| state.speaker(turn) == row.speaker)?.text.clone())
    })?;
    Ok(RepairReport { damage: damage.map(|error| format!("{error:#}")), ..repair })
}

/// Whether we ran this meeting, unlike one from `new` or the original.
pub fn is_run(record: &MeetingRecord) -> bool {
    record.folder.has(SETUP)
}

fn effective_stop(stopped: Option<StopReason>, running: bool) -> Option<StopReason> {
    // A process that waits for the user's feedback holds the lock too.
    (!running || stopped == Some(StopReason::AwaitingFeedback))
        .then_some(stopped.unwrap_or(StopReason::Interrupted))
}

fn lock_for_run(record: &MeetingRecord) -> Result<Lock> {
    // Wait briefly, since a reader takes this lock for a moment to see whether the meeting is running.
    record.lock(RUN_LOCK, Duration::from_millis(300)).map_err(|error| {
        let busy = Problem::new("busy", format!("{} is being run by another process", record.name()));
        let is_busy = Problem::describe(&error).kind == busy.kind;
        if is_busy { busy.hint("let it finish, or abort it there").into() } else { error }
    })
}
