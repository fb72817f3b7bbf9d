//! The three stages of one sync: audit what the server has, upload the rest, and store the archive manifests.

use anyhow::Result;
use itertools::Itertools;
use shared::Observer;

use super::{Ack, SyncJournal, SyncMode};
use crate::openviking::client::{Expect, Listing, Presence, data_lost};
use crate::recording::archive::{Archive, ArchiveManifest};
use crate::recording::event::Event;
use crate::recording::note::Note;
use crate::recording::server_storage::{EventStore, SessionList, SessionRecord, stem};
use crate::session::Session;

/// A sync with nothing to send still audits a session of up to this many events, which takes 0.1 s.
const IDLE_AUDIT_EVENTS: usize = 2000;
/// Entries are sent and acknowledged in batches of about this size, which bounds memory.
const BATCH_BYTES: usize = 4 << 20;

/// One sync of a session, with what the server holds as far as that is known.
pub(super) struct SyncRun<'s> {
    pub session: &'s Session,
    pub journal: SyncJournal,
    pub ack: Ack,
    /// For each entry, whether the server has all its events.
    pub stored: Vec<bool>,
    /// For each entry, whether this sync confirmed its events byte for byte.
    pub confirmed: Vec<bool>,
    /// URIs that hold other bytes.
    pub conflicts: Vec<String>,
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

impl<'s> SyncRun<'s> {
    pub fn new(session: &'s Session, journal: SyncJournal, ack: Ack) -> Self {
        let stored = ack.covered(&session.tree);
        Self { session, journal, confirmed: vec![false; stored.len()], stored, ack, conflicts: Vec::new() }
    }

    /// The number of events in the entries that are `stored`, or else in those that are not.
    pub fn events(&self, stored: bool) -> usize {
        let entries = self.session.entries().iter().zip(&self.stored).filter(|(_, is)| **is == stored);
        entries.map(|(entry, _)| entry.event_count as usize).sum()
    }

    /// The leading entries of a branch that are stored, which alone may be archived.
    pub fn stored_prefix<'b>(&self, branch: &'b [usize]) -> &'b [usize] {
        &branch[..branch.iter().position(|&index| !self.stored[index]).unwrap_or(branch.len())]
    }

    /// Corrects the state where the server has less than the ACK file says. `None` if that file was trusted.
    ///
    /// Entries are sent in file order, so a server that lost its data or restored a backup lacks the last
    /// acknowledged event. An ordinary turn checks only that event. If it is missing, or there is another
    /// reason for doubt, the session's folders are listed and compared by size.
    pub fn audit(&mut self, record: &mut SessionRecord, mode: SyncMode) -> Result<Option<Audit>> {
        let (session, has_pending) = (self.session, self.stored.contains(&false));
        let is_quick = matches!(mode, SyncMode::QuickDryRun);
        let is_idle = !is_quick && !has_pending && self.events(true) <= IDLE_AUDIT_EVENTS;
        let mut intact = false;
        if let Some(last) = self.stored.iter().rposition(|&stored| stored)
            && let Some(event) = session.events(last)?.pop()
        {
            intact = record.events().spot_check(&event)? == Presence::Same;
            self.stored[last] = intact;
        }
        let trusted = self.journal.audited && intact && !is_idle;
        let data = [("audited", self.journal.audited.into()), ("lastEventIntact", intact.into())];
        record.client.log.decision("sync_survey", if trusted { "trust_ack" } else { "audit" }, &data);
        if trusted {
            return Ok(None);
        }

        if matches!(mode, SyncMode::Write(_)) && (has_pending || !intact) {
            record.client.place_marker(&record.layout.notes)?;
        }
        let (events, notes) = (record.events(), record.notes());
        let mut audit = Audit { events: events.list()?, notes: notes.list()?, missing_notes: Vec::new() };
        let is_empty = audit.events.names().next().is_none();
        for (index, stored) in self.stored.iter_mut().enumerate().filter(|(_, stored)| **stored) {
            let listed = |event: &Event| events.listed(&audit.events, event) == Presence::Same;
            *stored = !is_empty && session.events(index)?.iter().all(listed);
            if *stored && Note::of_entry(session, index)?.is_some_and(|note| !audit.has_note(record, &note)) {
                audit.missing_notes.push(index);
            }
        }
        self.journal.archives.clear();
        Ok(Some(audit))
    }

    /// Uploads the entries that are not stored, in file order, and acknowledges each batch. The descendants
    /// of a conflicting entry are stored, but not acknowledged.
    pub fn send(
        &mut self,
        record: &SessionRecord,
        session_list: &SessionList,
        audit: Option<&Audit>,
        observer: &dyn Observer,
    ) -> Result<()> {
        self.acknowledge(record)?;
        let session = self.session;
        let mut batch = UploadBatch::default();
        if let Some(audit) = audit {
            let header = Note::of_header(&session.header);
            if !audit.has_note(record, &header) {
                // The session is listed first, so that another machine can find everything that is stored.
                session_list.add(session.id())?;
                batch.notes.push(header);
            }
            for &index in &audit.missing_notes {
                batch.notes.extend(Note::of_entry(session, index)?);
            }
        }
        let pending: Vec<usize> = self.stored.iter().positions(|stored| !stored).collect();
        let max_events = record.client.dialect.group_objects();
        for (done, &index) in pending.iter().enumerate() {
            let count = session.entries()[index].event_count as usize;
            if batch.events.len() + count > max_events || batch.bytes >= BATCH_BYTES {
                self.store(record, &std::mem::take(&mut batch), audit)?;
                observer.progress("Recording", done as u64, pending.len() as u64);
            }
            let events = session.events(index)?;
            batch.bytes += events.iter().map(|event| event.text.len()).sum::<usize>();
            batch.owners.extend(std::iter::repeat_n(index, events.len()));
            batch.events.extend(events);
            batch.notes.extend(Note::of_entry(session, index)?);
        }
        self.store(record, &batch, audit)?;
        observer.progress("Recording", pending.len() as u64, pending.len() as u64);
        Ok(())
    }

    fn store(&mut self, record: &SessionRecord, batch: &UploadBatch, audit: Option<&Audit>) -> Result<()> {
        let note_conflicts = record.notes().put(&batch.notes, audit.map(|audit| &audit.notes))?;
        let events = EventStore { held: self.events(true), ..record.events() };
        let conflicts = events.put(&batch.events, audit.map(|audit| &audit.events))?;
        let outcomes = batch.owners.iter().map(|&index| (index, true));
        for (index, stored) in outcomes.chain(conflicts.iter().map(|&(at, _)| (batch.owners[at], false))) {
            (self.stored[index], self.confirmed[index]) = (stored, stored);
        }
        self.conflicts.extend(conflicts.into_iter().chain(note_conflicts).map(|(_, uri)| uri));
        self.acknowledge(record)
    }

    fn acknowledge(&mut self, record: &SessionRecord) -> Result<()> {
        if self.ack.set(&self.session.tree, &self.stored) {
            self.ack.save()?;
            let data = [("mode", "snapshot".into()), ("leaves", self.ack.leaves().len().into())];
            record.client.log.state("sync_ack", &data);
        }
        Ok(())
    }

    /// Stores the manifests that are not stored yet. A conflict at one does not stop the others.
    pub fn store_manifests(
        &mut self,
        record: &SessionRecord,
        branch: &[usize],
        plan: &[Archive],
    ) -> Result<()> {
        let due = plan.iter().filter(|it| !self.journal.archives.contains(&it.id)).collect_vec();
        if due.is_empty() {
            return Ok(());
        }
        let (client, folder) = (&record.client, &record.layout.archives);
        let (listing, mut conflicts, mut absent) = (client.list(folder)?, Vec::new(), Vec::new());
        for archive in &due {
            let object = ArchiveManifest::of(self.session, branch, archive)?.object(record);
            let old = listing.size(&object.uri).map(|_| client.download(&object.uri)).transpose()?.flatten();
            if let Some(old) = old.as_ref().filter(|old| ArchiveManifest::parse(old).is_some()) {
                conflicts.push((*old != object.bytes).then_some(object.uri));
                continue;
            }
            let different = self.first_different(record, &branch[archive.entries.clone()])?;
            match (&different, old) {
                (Some(_), _) => {}
                // A crash left part of an earlier attempt there.
                (None, Some(partial)) => client.replace(folder, &object, &partial)?,
                (None, None) => absent.push(object),
            }
            conflicts.push(different);
        }
        let taken = client.create(folder, 0, &absent, Expect::Absent)?;
        for (archive, conflict) in due.into_iter().zip(conflicts) {
            let conflict = conflict.or_else(|| taken.iter().find(|uri| uri.contains(&archive.id)).cloned());
            let events = [("events", (archive.event_count as usize).into())];
            let outcome = if conflict.is_some() { "conflict" } else { "committed" };
            record.client.log.decision("archive_commit", outcome, &events);
            match conflict {
                Some(uri) => self.conflicts.push(uri),
                None => drop(self.journal.archives.insert(archive.id.clone())),
            }
        }
        Ok(())
    }

    /// The URI of the first event of these entries that has other bytes on the server. Entries that this sync
    /// confirmed are not compared again.
    fn first_different(&self, record: &SessionRecord, entries: &[usize]) -> Result<Option<String>> {
        let unconfirmed = entries.iter().filter(|&&index| !self.confirmed[index]);
        let events: Vec<_> =
            unconfirmed.map(|&index| self.session.events(index)).flatten_ok().try_collect()?;
        let mut compared = events.iter().zip(record.events().compare(&events)?);
        match compared.find(|(_, found)| *found != Presence::Same) {
            Some((event, Presence::Absent)) => Err(data_lost(&event.id).into()),
            found => Ok(found.map(|(event, _)| format!("{}.json", stem(&record.layout.events, &event.id)))),
        }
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
