//! Proof that a server holds a session: every object is compared with the file, byte for byte.
//!
//! It trusts neither the ACK file nor any cache.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use shared::Observer;

use crate::archive::{self, Manifest};
use crate::env::Env;
use crate::event::Event;
use crate::note::Note;
use crate::record::{Record, Shelf, stem};
use crate::remote::dialect::BATCH_OBJECTS;
use crate::remote::{Listing, Presence, Server};
use crate::session::{DamagedLine, Leaf, Session};
use crate::sync::{self, Journal};

const GROUP_BYTES: usize = 8 << 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub session_id: String,
    /// Every event and archive is there.
    pub ok: bool,
    pub entries: usize,
    pub events: Tally,
    pub archives: Tally,
    /// What `restore` needs besides the events. The original stores none; a sync adds them.
    pub notes: Tally,
    pub damaged_lines: Vec<DamagedLine>,
}

/// Objects of one kind: how many are right, and the URIs of the others.
#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub verified: usize,
    pub missing: Vec<String>,
    pub different: Vec<String>,
}

impl Tally {
    pub fn is_sound(&self) -> bool {
        self.missing.is_empty() && self.different.is_empty()
    }

    fn add(&mut self, presence: Presence, uri: impl FnOnce() -> String) {
        match presence {
            Presence::Same => self.verified += 1,
            Presence::Absent => self.missing.push(uri()),
            Presence::Different => self.different.push(uri()),
        }
    }
}

/// Compares the events of one folder in groups. Only what is listed with the right size is looked at.
struct Comparison<'r> {
    shelf: Shelf<'r>,
    listing: Listing,
    may_upload: bool,
    waiting: Vec<Event>,
    waiting_bytes: usize,
    tally: Tally,
}

impl<'r> Comparison<'r> {
    fn new(shelf: Shelf<'r>, may_upload: bool) -> Result<Self> {
        let listing = shelf.list()?;
        Ok(Self {
            shelf,
            listing,
            may_upload,
            waiting: Vec::new(),
            waiting_bytes: 0,
            tally: Tally::default(),
        })
    }

    fn add(&mut self, event: Event) -> Result<()> {
        match self.shelf.listed(&self.listing, &event) {
            Presence::Same => {
                self.waiting_bytes += event.text.len();
                self.waiting.push(event);
            }
            presence => self.count(&event, presence),
        }
        if self.waiting.len() >= BATCH_OBJECTS || self.waiting_bytes >= GROUP_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let events = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        for (event, presence) in events.iter().zip(self.shelf.compare(&events, self.may_upload)?) {
            self.count(event, presence);
        }
        Ok(())
    }

    fn count(&mut self, event: &Event, presence: Presence) {
        self.tally.add(presence, || format!("{}.json", stem(self.shelf.folder, &event.id)));
    }
}

/// Checks all of `file`, and the archives of the branch that ends at `leaf`. The server is not changed.
pub fn verify(
    env: &Env,
    server: &Server,
    file: &Path,
    leaf: &Leaf,
    observer: &dyn Observer,
) -> Result<Verdict> {
    let session = Session::open(file, None)?;
    let branch = session.branch(leaf)?;
    let record = Record::open(env, server, session.id())?;
    let may_upload = env.exclusion(&session.header).is_none();
    let mut events = Comparison::new(record.events(), may_upload)?;
    let mut notes = Comparison::new(record.notes(), may_upload)?;
    notes.add(Note::of_header(&session.header))?;
    let entries = session.entries().len();
    for index in 0..entries {
        if index % 64 == 0 {
            observer.progress("Verifying", index as u64, entries as u64);
        }
        session.events(index)?.into_iter().try_for_each(|event| events.add(event))?;
        Note::of_entry(&session, index)?.map(|note| notes.add(note)).transpose()?;
    }
    events.flush()?;
    notes.flush()?;

    let mut archives = Tally::default();
    for archive in archive::plan(&session, &branch, env.config.archive) {
        let object = Manifest::of(&session, &branch, &archive)?.object(&record);
        archives.add(record.client.check_by_download(std::slice::from_ref(&object))?[0], || object.uri);
    }
    observer.progress("Verifying", entries as u64, entries as u64);

    let ok = events.tally.is_sound() && archives.is_sound();
    if !(ok && notes.tally.is_sound()) && Journal::load(env, file, session.id()).audited {
        // The next sync must not take the ACK file's word.
        let _lock = sync::lock(env, session.id())?;
        let mut journal = Journal::load(env, file, session.id());
        journal.distrust();
        journal.save(env)?;
    }
    Ok(Verdict {
        session_id: session.id().into(),
        ok,
        entries,
        events: events.tally,
        archives,
        notes: notes.tally,
        damaged_lines: session.damaged_lines().into(),
    })
}
