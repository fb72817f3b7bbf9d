//! The files that hold a meeting's state, and getting the state back from them.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::Result;
use shared::Problem;
use shared::observer::Silent;

use super::state::{Event, Role, Setup, State, Stop, VERSION};
use crate::config::MOST_SEATS;
use crate::record::{Record, Row, Shelf};

pub const SETUP: &str = "meeting.json";
pub const JOURNAL: &str = "journal.jsonl";
const ATTACHED: &str = "attachments.json";

pub fn create(shelf: &Shelf, setup: &Setup) -> Result<Record> {
    let text = serde_json::to_string_pretty(setup)?;
    let texts: Vec<&str> = setup.attachments.iter().map(|attachment| &*attachment.text).collect();
    let attached = serde_json::to_string(&texts)?;
    let mut files = vec![(SETUP, &*text), (JOURNAL, "")];
    if !texts.is_empty() {
        files.extend([(".gitignore", ATTACHED), (ATTACHED, &attached)]);
    }
    shelf.create(setup.kind, &setup.topic, true, &files)
}

/// Why the meeting last stood still, if it did, from the end of its journal alone.
pub fn stopped(record: &Record) -> Result<Option<Stop>> {
    for bytes in [1 << 10, u64::MAX] {
        let tail = record.folder().tail(JOURNAL, bytes)?.unwrap_or_default();
        if let Some(stop) =
            tail.lines().rev().find_map(|line| serde_json::from_str::<Event>(line).ok()?.stopped())
        {
            return Ok(stop);
        }
    }
    Ok(None)
}

/// The state as far as it can be read; `None` for a meeting that we did not run.
pub fn load(record: &Record) -> Result<Option<State>> {
    Ok(fold(record)?.map(|(state, _)| state))
}

/// As [`load`], with all that seats are to read, and refusing what would cost money to get back.
pub fn load_to_run(record: &Record) -> Result<Option<State>> {
    let Some((mut state, damage)) = fold(record)? else { return Ok(None) };
    if let Some(damage) = damage {
        check_journal(record, &state, &damage)?;
    }
    reattach(record, &mut state.setup)?;
    Ok(Some(state))
}

/// Refuses a journal that has lost answers which the record shows, since they would be paid for again.
/// A torn line alone is no such sign, nor is an entry that was appended from outside.
fn check_journal(record: &Record, state: &State, damage: &str) -> Result<()> {
    let known: HashSet<_> = state.turns.iter().filter_map(|turn| turn.entry.as_ref()).collect();
    let forgotten = |row: &Row| {
        !known.contains(&row.id) && state.setup.seats.iter().any(|seat| seat.display_name == row.speaker)
    };
    let Some(row) = record.index(usize::MAX)?.rows.into_iter().find(forgotten) else { return Ok(()) };
    let message = format!("{} {damage}, and with it entry {}", record.path().join(JOURNAL).display(), row.id);
    let hint = "restore it; or, to ask for those answers again, delete the damaged lines or create it empty";
    Err(Problem::new("damaged", message).hint(hint).into())
}

/// Gives the attachments their text again.
fn reattach(record: &Record, setup: &mut Setup) -> Result<()> {
    let stored = record.folder().read(ATTACHED)?.unwrap_or_default();
    let texts: Vec<String> = serde_json::from_str(&stored).unwrap_or_default();
    if texts.len() < setup.attachments.len() {
        let message = format!("{} is missing or damaged", record.path().join(ATTACHED).display());
        let hint = "git leaves that file out; copy it from where the meeting was held";
        return Err(Problem::new("damaged", message).hint(hint).into());
    }
    setup.attachments.iter_mut().zip(texts).for_each(|(attachment, text)| attachment.text = text);
    Ok(())
}

/// A meeting's state, and what is wrong with its journal if anything is.
fn fold(record: &Record) -> Result<Option<(State, Option<String>)>> {
    let Some(text) = record.folder().read(SETUP)? else { return Ok(None) };
    let unreadable = |why: &dyn std::fmt::Display| {
        Problem::new("damaged", format!("cannot read {}: {why}", record.path().join(SETUP).display()))
            .hint("the entries are unharmed; update pi-brainstorm, or restore that file")
    };
    let setup: Setup = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
    if setup.version != VERSION || !(1..=MOST_SEATS).contains(&setup.seats.len()) {
        return Err(
            unreadable(&format!("it is version {} with {} seats", setup.version, setup.seats.len())).into()
        );
    }
    let (mut state, journal) = (State::new(setup), record.folder().read(JOURNAL)?);
    let mut damage = journal.is_none().then(|| "is missing".to_owned());
    for (line, number) in
        journal.unwrap_or_default().lines().zip(1..).filter(|(line, _)| !line.trim().is_empty())
    {
        // A torn line was never acted on, so it is as if it had not been written.
        let Ok(event) = serde_json::from_str(line) else {
            damage.get_or_insert_with(|| format!("is damaged at line {number}"));
            continue;
        };
        let sound = match &event {
            Event::Turn(turn) => {
                turn.step <= state.step + 1
                    && turn.seat.map_or(turn.role == Role::Feedback, |seat| seat < state.setup.seats.len())
            }
            Event::Open { step } => (1..=state.step + 1).contains(step),
            _ => true,
        };
        if sound {
            state.apply(event);
        }
    }
    find_entries(record, &mut state)?;
    Ok(Some((state, damage)))
}

/// Tells each answer the id of its entry, if it has one yet.
fn find_entries(record: &Record, state: &mut State) -> Result<()> {
    let mut rows: HashMap<(String, String), VecDeque<Row>> = HashMap::new();
    for row in record.index(usize::MAX)?.rows {
        rows.entry((row.speaker.clone(), row.phase.clone())).or_default().push_back(row);
    }
    let body = record.bodies(&Silent)?;
    for index in 0..state.turns.len() {
        let turn = &state.turns[index];
        let alike = rows.get_mut(&(state.speaker(turn).into(), state.phase(turn.role, turn.step)));
        // A rebuilt index has other timestamps, and git may have changed the line endings.
        let is_its = |row: &Row| row.timestamp == turn.timestamp || body(row).lines().eq(turn.text.lines());
        let row =
            alike.filter(|_| turn.answered()).and_then(|rows| rows.remove(rows.iter().position(is_its)?));
        state.turns[index].entry = row.map(|row| row.id);
    }
    Ok(())
}
