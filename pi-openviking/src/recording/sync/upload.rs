//! The three stages of one sync: audit what the server has, upload the rest, and store the archive manifests.

use anyhow::Result;
use shared::Observer;

use super::{Ack, SyncJournal, SyncMode};
use crate::openviking::client::{Listing, Presence};
use crate::recording::archive::{self, Archive};
use crate::recording::event::Event;
use crate::recording::note::Note;
use crate::recording::server_storage::{EventStore, SessionList, SessionRecord};
use crate::session::Session;

/// A sync with nothing to send still audits a session of up to this many events, which takes 0.1 s.
const IDLE_AUDIT_EVENTS: usize = 2000;
/// Entries are sent and acknowledged in batches of about this size, which bounds memory.
const BATCH_BYTES: usize = 4 << 20;

/// What the server holds, as far as it is known.
pub(super) struct SyncState {
    pub ack: Ack,
    /// For each entry, whether the server has all its events.
    pub stored: Vec<bool>,
    /// For each entry, whether this sync confirmed its events byte for byte.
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

    /// The leading entries of a branch that are stored, which alone may be archived.
    pub fn stored_prefix<'b>(&self, branch: &'b [usize]) -> &'b [usize] {
        &branch[..branch.iter().position(|&index| !self.stored[index]).unwrap_or(branch.len())]
    }
}

/// The server's listings of a session's folders.
pub(super) struct Audit {
    events: Listing,
    notes: Listing,
    /// The stored entries whose note is missing. The original extension stored no notes.
    missing_notes: Vec<usize>,
}

impl Audit {
    fn has_note(&self, record: &SessionRecord, note: &Event) -> bool {
        record.notes().listed(&self.notes, note) == Presence::Same
    }
}

pub(super) struct SyncRun<'a> {
    pub session: &'a Session,
    pub session_list: &'a SessionList,
    pub record: &'a mut SessionRecord,
    pub state: &'a mut SyncState,
    pub journal: &'a mut SyncJournal,
}

impl SyncRun<'_> {
    /// Corrects the state where the server has less than the ACK file says. `None` if that file was trusted.
    ///
    /// Entries are sent in file order, so a server that lost its data or restored a backup lacks the last
    /// acknowledged event. An ordinary turn checks only that event. If it is missing, or there is another
    /// reason for doubt, the session's folders are listed and compared by size.
    pub fn audit(&mut self, mode: SyncMode) -> Result<Option<Audit>> {
        let (session, has_pending) = (self.session, self.state.stored.contains(&false));
        let is_idle = mode != SyncMode::QuickDryRun
            && !has_pending
            && self.state.events(session, true) <= IDLE_AUDIT_EVENTS;
        let stored = &mut self.state.stored;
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

        if mode == SyncMode::Write && (has_pending || !intact) {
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
                && Note::of_entry(session, index)?.is_some_and(|note| !audit.has_note(self.record, &note))
            {
                audit.missing_notes.push(index);
            }
        }
        self.journal.archives.clear();
        Ok(Some(audit))
    }

    /// Uploads the entries that are not stored, in file order, and acknowledges each batch. The descendants
    /// of a conflicting entry are stored, but not acknowledged.
    pub fn send(&mut self, audit: Option<&Audit>, observer: &dyn Observer) -> Result<()> {
        self.acknowledge()?;
        let session = self.session;
        let mut batch = UploadBatch::default();
        if let Some(audit) = audit {
            let header = Note::of_header(&session.header);
            if !audit.has_note(self.record, &header) {
                // The session is listed first, so that another machine can find everything that is stored.
                self.session_list.add(session.id())?;
                batch.notes.push(header);
            }
            for &index in &audit.missing_notes {
                batch.notes.extend(Note::of_entry(session, index)?);
            }
        }
        let pending: Vec<usize> =
            (0..session.entries().len()).filter(|&index| !self.state.stored[index]).collect();
        let max_events = self.record.client.dialect.group_objects();
        for (done, &index) in pending.iter().enumerate() {
            let count = session.entries()[index].event_count as usize;
            if batch.events.len() + count > max_events || batch.bytes >= BATCH_BYTES {
                self.store(&std::mem::take(&mut batch), audit)?;
                observer.progress("Recording", done as u64, pending.len() as u64);
            }
            let events = session.events(index)?;
            batch.bytes += events.iter().map(|event| event.text.len()).sum::<usize>();
            batch.owners.extend(std::iter::repeat_n(index, events.len()));
            batch.events.extend(events);
            batch.notes.extend(Note::of_entry(session, index)?);
        }
        self.store(&batch, audit)?;
        observer.progress("Recording", pending.len() as u64, pending.len() as u64);
        Ok(())
    }

    fn store(&mut self, batch: &UploadBatch, audit: Option<&Audit>) -> Result<()> {
        let note_conflicts = self.record.notes().put(&batch.notes, audit.map(|audit| &audit.notes))?;
        let held = self.state.events(self.session, true);
        let conflicts = EventStore { held, ..self.record.events() }
            .put(&batch.events, audit.map(|audit| &audit.events))?;
        let state = &mut *self.state;
        let outcomes = batch.owners.iter().map(|&index| (index, true));
        for (index, stored) in outcomes.chain(conflicts.iter().map(|&(at, _)| (batch.owners[at], false))) {
            (state.stored[index], state.confirmed[index]) = (stored, stored);
        }
        state.conflicts.extend(conflicts.into_iter().chain(note_conflicts).map(|(_, uri)| uri));
        self.acknowledge()
    }

    fn acknowledge(&mut self) -> Result<()> {
        let SyncState { ack, stored, .. } = &mut *self.state;
        if ack.set(&self.session.tree, stored) {
            ack.save()?;
            let data = [("mode", "snapshot".into()), ("leaves", ack.leaves().len().into())];
            self.record.client.log.state("sync_ack", &data);
        }
        Ok(())
    }

    /// Stores the manifests that are not stored yet. A conflict at one does not stop the others.
    pub fn store_manifests(&mut self, branch: &[usize], archives: &[Archive]) -> Result<()> {
        let due: Vec<_> =
            archives.iter().filter(|archive| !self.journal.archives.contains(&archive.id)).collect();
        if due.is_empty() {
            return Ok(());
        }
        let record = &self.record;
        let conflicts = archive::store_manifests(record, self.session, branch, &self.state.confirmed, &due)?;
        for (archive, conflict) in due.into_iter().zip(conflicts) {
            let events = [("events", (archive.event_count as usize).into())];
            let outcome = if conflict.is_some() { "conflict" } else { "committed" };
            record.client.log.decision("archive_commit", outcome, &events);
            match conflict {
                Some(uri) => self.state.conflicts.push(uri),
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
