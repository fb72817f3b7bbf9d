//! Writes and loads `meeting.json`, `journal.jsonl` and `attachments.json`, which hold a meeting's state.

use std::collections::HashSet;

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::Problem;
use shared::folder::Folder;
use shared::observer::Silent;

use super::attachment::{CONVERSATION, public_name};
use super::journal::{JournalEvent, TurnRole};
use super::setup::{MeetingSetup, VERSION};
use super::state::MeetingState;
use super::status::StopReason;
use crate::config::MOST_SEATS;
use crate::record::{ATTACHMENTS, IndexRow, MeetingRecord, MeetingsDir};

pub const SETUP: &str = "meeting.json";
pub const JOURNAL: &str = "journal.jsonl";

pub fn create(meetings: &MeetingsDir, setup: &MeetingSetup) -> Result<MeetingRecord> {
    meetings.create(setup.kind, &setup.topic, true, |folder| {
        let texts: Vec<&str> = setup.attachments.iter().map(|attachment| &*attachment.text).collect();
        if !texts.is_empty() {
            // `.pi-meetings/.gitignore` has this line too, but is left behind when one meeting is copied.
            folder.replace(".gitignore", [ATTACHMENTS])?;
            folder.write_new(ATTACHMENTS, 0o600, &serde_json::to_vec(&texts)?)?;
        }
        restrict_if_conversation(folder, setup)?;
        folder.replace(SETUP, [serde_json::to_string_pretty(setup)?])?;
        folder.replace(JOURNAL, [""])
    })
}

/// Seats quote an attached conversation in their entries, so then the whole folder must be private.
fn restrict_if_conversation(folder: &Folder, setup: &MeetingSetup) -> Result<()> {
    if setup.attachments.iter().any(|it| it.name == CONVERSATION) { folder.make_private(".") } else { Ok(()) }
}

/// Version 0.1.0 left attachments readable by all, and named those outside the project by their whole paths.
fn protect_attachments(folder: &Folder, setup: &mut MeetingSetup) -> Result<()> {
    if setup.attachments.is_empty() {
        return Ok(());
    }
    folder.make_private(ATTACHMENTS)?;
    restrict_if_conversation(folder, setup)?;
    if setup.attachments.iter().any(|attachment| public_name(&attachment.name) != attachment.name) {
        for attachment in &mut setup.attachments {
            attachment.name = public_name(&attachment.name).to_owned();
        }
        folder.replace(SETUP, [serde_json::to_string_pretty(setup)?])?;
    }
    Ok(())
}

/// The meeting's last stop reason, read from the end of its journal if possible.
pub fn stopped(record: &MeetingRecord) -> Result<Option<StopReason>> {
    for bytes in [1 << 10, u64::MAX] {
        let tail = record.folder.tail(JOURNAL, bytes)?.unwrap_or_default();
        for line in tail.lines().rev() {
            match serde_json::from_str::<JournalEvent>(line).map(|event| event.stopped()) {
                Ok(Some(stop)) => return Ok(stop),
                Ok(None) => {}
                // Only a full load can tell a torn line from a damaged one.
                Err(_) => return Ok(load(record)?.and_then(|stored| stored.state.stopped)),
            }
        }
    }
    Ok(None)
}

pub struct LoadedState {
    pub state: MeetingState,
    /// What is damaged, if `state` is incomplete.
    pub damage: Option<Problem>,
    /// The journal without its last line, if a kill left that unfinished.
    without_torn_line: Option<String>,
}

/// The state, unless its files are damaged; `None` for a meeting that we did not run.
pub fn load(record: &MeetingRecord) -> Result<Option<LoadedState>> {
    match load_despite_damage(record)? {
        Some(LoadedState { damage: Some(damage), .. }) => Err(damage.into()),
        valid => Ok(valid),
    }
}

/// As [`load`], and also loads the attachments and drops a torn line. The caller holds the run lock.
pub fn load_to_run(record: &MeetingRecord) -> Result<Option<MeetingState>> {
    let Some(LoadedState { mut state, without_torn_line, .. }) = load(record)? else { return Ok(None) };
    load_attachment_texts(record, &mut state.setup)?;
    protect_attachments(&record.folder, &mut state.setup)?;
    if let Some(journal) = without_torn_line {
        refuse_lost_answers(record, &state)?;
        // Once more lines are appended, the torn one would look like damage.
        record.folder.replace(JOURNAL, [journal])?;
    }
    Ok(Some(state))
}

/// Refuses a truncated journal that lacks an answer which the record has. A kill cannot cause that, and
/// resuming would pay for the answer again.
fn refuse_lost_answers(record: &MeetingRecord, state: &MeetingState) -> Result<()> {
    let known: HashSet<_> = state.turns.iter().filter_map(|turn| turn.entry.as_ref()).collect();
    let is_unjournaled = |row: &IndexRow| {
        !known.contains(&row.id) && state.setup.seats.iter().any(|seat| seat.display_name == row.speaker)
    };
    let Some(row) = record.index(usize::MAX)?.rows.into_iter().find(is_unjournaled) else { return Ok(()) };
    Err(damaged_journal(record, &format!("is cut short, and lacks entry {}", row.id)).into())
}

fn damaged_journal(record: &MeetingRecord, how: &str) -> Problem {
    Problem::new("damaged", format!("{} {how}", record.path().join(JOURNAL).display()))
        .hint("correct or restore it; or, to ask for those answers again, delete the damaged lines or create it empty")
}

fn load_attachment_texts(record: &MeetingRecord, setup: &mut MeetingSetup) -> Result<()> {
    let stored = record.folder.read(ATTACHMENTS)?.unwrap_or_default();
    let texts: Vec<String> = serde_json::from_str(&stored).unwrap_or_default();
    if texts.len() < setup.attachments.len() {
        let message = format!("{} is missing or damaged", record.path().join(ATTACHMENTS).display());
        let hint = "git leaves that file out; copy it from where the meeting was held";
        return Err(Problem::new("damaged", message).hint(hint).into());
    }
    setup.attachments.iter_mut().zip(texts).for_each(|(attachment, text)| attachment.text = text);
    Ok(())
}

/// As [`load`], but skips damaged lines and reports them in `damage`.
pub fn load_despite_damage(record: &MeetingRecord) -> Result<Option<LoadedState>> {
    let Some(text) = record.folder.read(SETUP)? else { return Ok(None) };
    let unreadable = |why: &dyn std::fmt::Display| {
        Problem::new("damaged", format!("cannot read {}: {why}", record.path().join(SETUP).display()))
            .hint("the entries are unharmed; update pi-brainstorm, or restore that file")
    };
    let setup: MeetingSetup = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
    if !(1..=VERSION).contains(&setup.version) || !(1..=MOST_SEATS).contains(&setup.seats.len()) {
        bail!(unreadable(&format!("it is version {} with {} seats", setup.version, setup.seats.len())));
    }
    if setup.review.as_ref().is_some_and(|review| !review.has_parts(setup.rounds, setup.attachments.len())) {
        bail!(unreadable(&"the parts of its change do not add up"));
    }
    let (mut state, journal) = (MeetingState::new(setup), record.folder.read(JOURNAL)?);
    let mut damage = journal.is_none().then(|| damaged_journal(record, "is missing"));
    let (journal, mut without_torn_line) = (journal.unwrap_or_default(), None);
    for (line, number) in journal.split_inclusive('\n').zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let Ok(event) = serde_json::from_str(line) else {
            if line.ends_with('\n') {
                damage
                    .get_or_insert_with(|| damaged_journal(record, &format!("is damaged at line {number}")));
            } else {
                // A torn line was never acted on, so it is as if it had not been written.
                without_torn_line = journal.strip_suffix(line).map(str::to_owned);
            }
            continue;
        };
        let valid = match &event {
            JournalEvent::Turn(turn) => {
                let members =
                    if turn.role.argues() { state.setup.seats.len() } else { state.setup.members().count() };
                let is_seated = |seat| seat < members;
                turn.step <= state.step + 1 && turn.seat.map_or(turn.role == TurnRole::Feedback, is_seated)
            }
            JournalEvent::Open { step } => (1..=state.step + 1).contains(step),
            _ => true,
        };
        if valid {
            state.apply(event);
        }
    }
    find_entries(record, &mut state)?;
    Ok(Some(LoadedState { state, damage, without_torn_line }))
}

/// Sets each answer's entry id from the index, if it has an entry yet.
fn find_entries(record: &MeetingRecord, state: &mut MeetingState) -> Result<()> {
    let rows = record.index(usize::MAX)?.rows.into_iter();
    let mut rows = rows.into_group_map_by(|row| (row.speaker.clone(), row.phase.clone()));
    let body = record.bodies(&Silent)?;
    for index in 0..state.turns.len() {
        let turn = &state.turns[index];
        let alike = rows.get_mut(&(state.speaker(turn).into(), state.phase(turn.role, turn.step)));
        // A rebuilt index has other timestamps, so compare the text too, ignoring the line endings that git may
        // change.
        let matches_turn =
            |row: &IndexRow| row.timestamp == turn.timestamp || body(row).lines().eq(turn.text.lines());
        let take_id = |rows: &mut Vec<IndexRow>| Some(rows.remove(rows.iter().position(matches_turn)?).id);
        state.turns[index].entry = alike.filter(|_| turn.answered()).and_then(take_id);
    }
    Ok(())
}
