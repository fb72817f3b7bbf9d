//! A meeting run by code: a state machine whose every step is on disk before the next begins.
//!
//! An answer goes first to the journal, in one line, and then to the record. So a kill can
//! cost only the calls in flight, and whatever the record lacks is added again from the journal.

pub mod attachment;
mod camps;
mod conclusion;
mod plan;
mod pointer;
mod prompt;
pub mod quotes;
pub mod report;
pub mod runner;
pub mod stance;
pub mod state;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use shared::lock::Lock;
use shared::{Problem, text};

use self::state::{Event, Role, Setup, State, Status, Stop, Turn, VERSION};
use crate::config::MOST_SEATS;
use crate::record::folder::Keep;
use crate::record::{Draft, RUN_LOCK, Record, Repair, Row, Shelf};
use crate::seat::fit;

pub const CONCLUSION: &str = "conclusion.md";
const SETUP: &str = "meeting.json";
const JOURNAL: &str = "journal.jsonl";
const ATTACHED: &str = "attachments.json";

pub struct Meeting {
    pub record: Record,
    pub state: State,
    /// Held while this process runs the meeting.
    _claim: Lock,
    /// How many turns have been entered in the record and announced.
    announced: usize,
}

impl Meeting {
    pub fn create(shelf: &Shelf, setup: Setup) -> Result<Self> {
        let text = serde_json::to_string_pretty(&setup)?;
        let texts: Vec<&str> = setup.attachments.iter().map(|attachment| &*attachment.text).collect();
        let attached = serde_json::to_string(&texts)?;
        let mut files = vec![(SETUP, &*text), (JOURNAL, "")];
        if !texts.is_empty() {
            files.extend([(".gitignore", ATTACHED), (ATTACHED, &attached)]);
        }
        let record = shelf.create(setup.kind, &setup.topic, true, &files)?;
        Ok(Self { _claim: claim(&record)?, announced: 0, record, state: State::new(setup) })
    }

    /// Opens a meeting to run it, and brings its record up to date with its journal.
    pub fn resume(record: Record) -> Result<Self> {
        let not_ours = || {
            Problem::new(
                "notResumable",
                format!("{} was not run by `start` or `debate`, so it has no state to resume", record.name()),
            )
            .hint("`show` and `export` open it; attach its blackboard.md to a new meeting to go on")
        };
        let claim = is_run(&record).then(|| claim(&record)).ok_or_else(not_ours)??;
        record.finish_append()?;
        let (mut state, damage) = load(&record)?.ok_or_else(not_ours)?;
        if let Some(damage) = damage {
            check_journal(&record, &state, &damage)?;
        }
        reattach(&record, &mut state.setup)?;
        let mut meeting = Self { announced: state.turns.len(), record, state, _claim: claim };
        for index in 0..meeting.state.turns.len() {
            meeting.enter(index)?;
        }
        Ok(meeting)
    }

    /// Appends to the journal. From here on a kill loses nothing; [`Self::enter`] waits for the disk.
    fn log(&mut self, event: Event) -> Result<()> {
        self.record.folder().append(JOURNAL, &(serde_json::to_string(&event)? + "\n"), Keep::Buffered)?;
        self.state.apply(event);
        Ok(())
    }

    /// Gives a turn its entry, unless it has one. An absence gets none: nothing is put in a seat's mouth.
    fn enter(&mut self, index: usize) -> Result<()> {
        let (state, turn) = (&self.state, &self.state.turns[index]);
        if turn.answered() && turn.entry.is_none() {
            // The journal reaches the disk first, so the record never holds what it does not.
            self.record.folder().append(JOURNAL, "", Keep::Durable)?;
            let row = self.record.append(&Draft {
                speaker: state.speaker(turn),
                phase: &state.phase(turn.role, turn.step),
                summary: &summary(turn),
                body: &turn.text,
                timestamp: Some(&turn.timestamp),
                ..Draft::default()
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
        self.log(Event::Told { tokens: fit::tokens(&digest) })?;
        Ok(Some(digest))
    }

    pub fn report(&self) -> report::Report {
        report::Report::new(&self.record, &self.state, standing(self.state.stopped, false))
    }
}

/// The report of a meeting that `start` or `debate` ran; `None` for any other. Writes nothing.
pub fn inspect(record: &Record) -> Result<Option<report::Report>> {
    let running = record.folder().is_locked(RUN_LOCK);
    Ok(load(record)?.map(|(state, _)| report::Report::new(record, &state, standing(state.stopped, running))))
}

/// The state of a meeting that we ran, from the end of its journal alone.
pub fn glance(record: &Record) -> Result<Option<(Status, Option<Stop>)>> {
    if !is_run(record) {
        return Ok(None);
    }
    let (running, mut stopped) = (record.folder().is_locked(RUN_LOCK), None);
    for bytes in [1 << 10, u64::MAX] {
        if stopped.is_none() {
            let tail = record.folder().tail(JOURNAL, bytes)?.unwrap_or_default();
            stopped = tail.lines().rev().find_map(|line| serde_json::from_str::<Event>(line).ok()?.stopped());
        }
    }
    Ok(Some(standing(stopped.flatten(), running)))
}

/// Repairs any meeting. In one that we ran, a lost entry file is written again from the journal.
pub fn repair(record: &Record) -> Result<Repair> {
    let state = load(record).ok().flatten();
    record.repair(|row| {
        let turn = state.as_ref()?.0.turns.iter().find(|turn| turn.entry.as_ref() == Some(&row.id))?;
        Some(turn.text.as_str())
    })
}

/// Whether `start` or `debate` runs this meeting, so that only its journal reaches the seats.
pub fn is_run(record: &Record) -> bool {
    record.folder().has(SETUP)
}

fn standing(stopped: Option<Stop>, running: bool) -> (Status, Option<Stop>) {
    // A process that waits at a checkpoint holds the lock too.
    if running && stopped != Some(Stop::AwaitingFeedback) {
        return (Status::Running, None);
    }
    let reason = stopped.unwrap_or(Stop::Interrupted);
    (reason.status(), Some(reason))
}

fn claim(record: &Record) -> Result<Lock> {
    // A moment's patience, since a reader tries this lock to see whether the meeting runs.
    record.folder().lock(RUN_LOCK, Duration::from_millis(300)).map_err(|error| {
        match error.downcast_ref::<Problem>() {
            Some(problem) if problem.kind == "busy" => {
                Problem::new("busy", format!("{} is being run by another process", record.name()))
                    .hint("let it finish, or abort it there")
                    .into()
            }
            _ => error,
        }
    })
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
fn load(record: &Record) -> Result<Option<(State, Option<String>)>> {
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
    for index in 0..state.turns.len() {
        let turn = &state.turns[index];
        let alike = rows.get_mut(&(state.speaker(turn).into(), state.phase(turn.role, turn.step)));
        // A rebuilt index has other timestamps, and git may have changed the line endings.
        let is_its = |row: &Row| {
            row.timestamp == turn.timestamp
                || record.body(row).ok().flatten().is_some_and(|body| body.lines().eq(turn.text.lines()))
        };
        let row =
            alike.filter(|_| turn.answered()).and_then(|rows| rows.remove(rows.iter().position(is_its)?));
        state.turns[index].entry = row.map(|row| row.id);
    }
    Ok(())
}

/// A turn in one line, marked if it is cut off or not in the form that was asked for.
fn summary(turn: &Turn) -> String {
    let first_line =
        turn.text.lines().find(|line| !line.starts_with('#') && line.contains(char::is_alphanumeric));
    let gist = turn.stance.position.as_deref().or(first_line).unwrap_or(&turn.text);
    let headings = turn.text.lines().filter(|line| line.starts_with('#') || line.starts_with("**")).count();
    let mark = match turn.role {
        _ if turn.cut_off.is_some() => "[cut off] ",
        Role::Seat if turn.stance.position.is_none() => "[no position stated] ",
        Role::Summary | Role::Conclusion if headings < 2 => "[free form] ",
        _ => "",
    };
    format!("{mark}{}", text::one_line(gist.trim_start_matches(['-', ' ']), 200))
}
