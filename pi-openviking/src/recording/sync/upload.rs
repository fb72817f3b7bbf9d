//! One pass over one session with a server that answers: survey, send, seal.

use anyhow::Result;
use shared::Observer;

use super::{Ack, SyncJournal, SyncMode};
use crate::openviking::client::{Listing, Presence};
use crate::recording::archive::{self, Archive};
use crate::recording::event::Event;
use crate::recording::note::Note;
use crate::recording::server_storage::{EventStore, SessionList, SessionRecord};
use crate::session::Session;

/// A sync with nothing to send lists a session of up to this many events anyway: it takes 0.1 s.
const IDLE_AUDIT_EVENTS: usize = 2000;
/// Entries are sent and acknowledged in groups of about this size, which bounds memory.
const GROUP_BYTES: usize = 4 << 20;

/// What the server holds, as far as it is known.
pub(super) struct SyncState {
    pub ack: Ack,
    /// By entry: the server has all its events.
    pub stored: Vec<bool>,
    /// By entry: that was confirmed byte for byte during this sync.
    pub confirmed: Vec<bool>,
    /// URIs that hold other bytes.
    pub conflicts: Vec<String>,
}

impl SyncState {
    pub fn new(ack: Ack, session: &Session) -> Self {
        let stored = ack.covered(&session.tree);
        Self { confirmed: vec![false; stored.len()], stored, ack, conflicts: Vec::new() }
    }

    /// The number of events in the entries that are `stored`, or else in those that are not.
    pub fn events(&self, session: &Session, stored: bool) -> usize {
        let entries = session.entries().iter().zip(&self.stored).filter(|(_, is)| **is == stored);
        entries.map(|(entry, _)| entry.event_count as usize).sum()
    }

    /// The part of a branch that may be archived.
    pub fn stored_prefix<'b>(&self, branch: &'b [usize]) -> &'b [usize] {
        &branch[..branch.iter().position(|&index| !self.stored[index]).unwrap_or(branch.len())]
    }
}

/// The listings of an audit.
pub(super) struct Audit {
    events: Listing,
    notes: Listing,
    /// Notes of stored entries that the server lacks, as it does for all that the original recorded.
    missing_notes: Vec<usize>,
}

pub(super) struct SyncRun<'a> {
    pub session: &'a Session,
    pub roster: &'a SessionList,
    pub record: &'a mut SessionRecord,
    pub standing: &'a mut SyncState,
    pub journal: &'a mut SyncJournal,
}

impl SyncRun<'_> {
    /// Corrects the standing where the server has less than the ACK file says.
    ///
    /// Entries are sent in file order, so a server that lost its data, or went back to a backup, lacks
    /// the last acknowledged event. One look at that is the whole cost for a turn. If it fails, or
    /// there is other cause for doubt, the session's folders are listed and compared by size.
    pub fn survey(&mut self, mode: SyncMode) -> Result<Option<Audit>> {
        let (session, has_news) = (self.session, self.standing.stored.contains(&false));
        let is_idle =
            mode != SyncMode::Glance && !has_news && self.standing.events(session, true) <= IDLE_AUDIT_EVENTS;
        let stored = &mut self.standing.stored;
        let log = &self.record.client.log;
        let last = stored.iter().rposition(|&stored| stored);
        let mut intact = false;
        if let Some(last) = last
            && let Some(event) = session.events(last)?.pop()
        {
            intact = self.record.events().spot_check(&event)? == Presence::Same;
            stored[last] = intact;
        }
        let trusted = self.journal.audited && intact && !is_idle;
        let data = [("audited", self.journal.audited.into()), ("lastEventIntact", intact.into())];
        log.decision("sync_survey", if trusted { "trust_ack" } else { "audit" }, &data);
        if trusted {
            return Ok(None);
        }

        if mode == SyncMode::Write && (has_news || !intact) {
            self.record.client.place_marker(&self.record.layout.notes)?;
        }
        let events = self.record.events();
        let mut audit =
            Audit { events: events.list()?, notes: self.record.notes().list()?, missing_notes: Vec::new() };
        let is_empty = audit.events.names().next().is_none();
        for (index, stored) in stored.iter_mut().enumerate().filter(|(_, stored)| **stored) {
            let listed = |event: &Event| events.listed(&audit.events, event) == Presence::Same;
            *stored = !is_empty && session.events(index)?.iter().all(listed);
            if *stored
                && Note::of_entry(session, index)?
                    .is_some_and(|note| !self.record.has_note(&audit.notes, &note))
            {
                audit.missing_notes.push(index);
            }
        }
        self.journal.archives.clear();
        Ok(Some(audit))
    }

    /// Stores every entry that is not, in file order, acknowledging as it goes. A conflict holds back
    /// the acknowledgement of its descendants, but not their storing.
    pub fn send(&mut self, audit: Option<&Audit>, observer: &dyn Observer) -> Result<()> {
        self.acknowledge()?;
        let session = self.session;
        let mut group = UploadBatch::default();
        if let Some(audit) = audit {
            let header = Note::of_header(&session.header);
            if !self.record.has_note(&audit.notes, &header) {
                // First, so that nothing is stored that another machine could not find.
                self.roster.add(session.id())?;
                group.notes.push(header);
            }
            for &index in &audit.missing_notes {
                group.notes.extend(Note::of_entry(session, index)?);
            }
        }
        let pending: Vec<usize> =
            (0..session.entries().len()).filter(|&index| !self.standing.stored[index]).collect();
        let most = self.record.client.dialect.group_objects();
        for (done, &index) in pending.iter().enumerate() {
            let count = session.entries()[index].event_count as usize;
            if group.events.len() + count > most || group.bytes >= GROUP_BYTES {
                self.store(&std::mem::take(&mut group), audit)?;
                observer.progress("Recording", done as u64, pending.len() as u64);
            }
            let events = session.events(index)?;
            group.bytes += events.iter().map(|event| event.text.len()).sum::<usize>();
            group.owners.extend(std::iter::repeat_n(index, events.len()));
            group.events.extend(events);
            group.notes.extend(Note::of_entry(session, index)?);
        }
        self.store(&group, audit)?;
        observer.progress("Recording", pending.len() as u64, pending.len() as u64);
        Ok(())
    }

    fn store(&mut self, group: &UploadBatch, audit: Option<&Audit>) -> Result<()> {
        let blocked_notes = self.record.notes().put(&group.notes, audit.map(|audit| &audit.notes))?;
        let held = self.standing.events(self.session, true);
        let blocked = EventStore { held, ..self.record.events() }
            .put(&group.events, audit.map(|audit| &audit.events))?;
        let standing = &mut *self.standing;
        let outcomes = group.owners.iter().map(|&index| (index, true));
        for (index, stored) in outcomes.chain(blocked.iter().map(|&(at, _)| (group.owners[at], false))) {
            (standing.stored[index], standing.confirmed[index]) = (stored, stored);
        }
        standing.conflicts.extend(blocked.into_iter().chain(blocked_notes).map(|(_, uri)| uri));
        self.acknowledge()
    }

    fn acknowledge(&mut self) -> Result<()> {
        let SyncState { ack, stored, .. } = &mut *self.standing;
        if ack.set(&self.session.tree, stored) {
            ack.save()?;
            self.record
                .client
                .log
                .state("sync_ack", &[("mode", "snapshot".into()), ("leaves", ack.leaves().len().into())]);
        }
        Ok(())
    }

    /// Stores the manifests that are due. One that is blocked holds up no other.
    pub fn seal(&mut self, branch: &[usize], archives: &[Archive]) -> Result<()> {
        let due: Vec<_> =
            archives.iter().filter(|archive| !self.journal.archives.contains(&archive.id)).collect();
        if due.is_empty() {
            return Ok(());
        }
        let record = &self.record;
        let blocked = archive::seal(record, self.session, branch, &self.standing.confirmed, &due)?;
        for (archive, blocked) in due.into_iter().zip(blocked) {
            let events = [("events", (archive.event_count as usize).into())];
            record.client.log.decision(
                "archive_commit",
                if blocked.is_some() { "conflict" } else { "committed" },
                &events,
            );
            match blocked {
                Some(uri) => self.standing.conflicts.push(uri),
                None => drop(self.journal.archives.insert(archive.id.clone())),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct UploadBatch {
    events: Vec<Event>,
    /// The entry of each event.
    owners: Vec<usize>,
    notes: Vec<Event>,
    bytes: usize,
}

impl SessionRecord {
    fn has_note(&self, listing: &Listing, note: &Event) -> bool {
        self.notes().listed(listing, note) == Presence::Same
    }
}
