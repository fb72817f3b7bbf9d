//! Verifies that a server holds a session: every object is read back and compared with the file.
//!
//! It trusts neither the ACK file nor any cache, and sends no content.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use sha2::{Digest, Sha256};
use shared::Observer;

use crate::config::Env;
use crate::openviking::client::{Presence, Server};
use crate::recording::archive::{self, ArchiveManifest};
use crate::recording::event::Event;
use crate::recording::note::Note;
use crate::recording::server_storage::{EventStore, SessionRecord, stem};
use crate::recording::sync::{self, SyncJournal};
use crate::session::{DamagedLine, Leaf, Session};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VerifyReport {
    pub session_id: String,
    /// Every event and archive is there.
    pub ok: bool,
    pub entries: usize,
    pub events: VerifyCounts,
    pub archives: VerifyCounts,
    /// `restore` needs the notes besides the events. The original extension stores none; a sync adds them.
    pub notes: VerifyCounts,
    pub damaged_lines: Vec<DamagedLine>,
}

/// For one kind of object, how many are correct, and the URIs of the others.
#[derive(Debug, Default, Serialize)]
pub struct VerifyCounts {
    pub verified: usize,
    pub missing: Vec<String>,
    pub different: Vec<String>,
}

impl VerifyCounts {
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

fn hash(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

/// The hashes of the objects in one folder, and the results for the events compared so far.
struct Comparison<'r> {
    store: EventStore<'r>,
    hashes: HashMap<String, [u8; 32]>,
    counts: VerifyCounts,
}

impl<'r> Comparison<'r> {
    fn new(store: EventStore<'r>, observer: &dyn Observer) -> Result<Self> {
        let mut hashes = HashMap::new();
        store.each_object(|_| true, observer, |uri, bytes| hashes.extend([(uri, hash(&bytes))]))?;
        Ok(Self { store, hashes, counts: VerifyCounts::default() })
    }

    fn add(&mut self, event: &Event) {
        let presence = self.store.compare_with(event, |uri| self.hashes.get(uri).copied(), hash);
        self.counts.add(presence, || format!("{}.json", stem(self.store.folder, &event.id)));
    }
}

/// Checks all of `file`, and the archives of the branch that ends at `leaf`. The server is not changed.
pub fn verify(
    env: &Env,
    server: &Server,
    file: &Path,
    leaf: &Leaf,
    observer: &dyn Observer,
) -> Result<VerifyReport> {
    let session = Session::open(file, None)?;
    let branch = session.branch(leaf)?;
    let record = SessionRecord::open(env, server, session.id())?;
    let mut notes = Comparison::new(record.notes(), observer)?;
    let mut events = Comparison::new(record.events(), observer)?;
    notes.add(&Note::of_header(&session.header));
    let entries = session.entries().len();
    for index in 0..entries {
        session.events(index)?.iter().for_each(|event| events.add(event));
        Note::of_entry(&session, index)?.inspect(|note| notes.add(note));
    }

    let (mut stored, mut archives) = (HashMap::new(), VerifyCounts::default());
    let listing = record.client.list(&record.layout.archives)?;
    let is_manifest = |name: &str| name.starts_with(".arc_");
    record.client.read_each(&listing, is_manifest, observer, |uri, bytes| drop(stored.insert(uri, bytes)))?;
    for archive in archive::plan(&session, &branch, env.config.archive) {
        let object = ArchiveManifest::of(&session, &branch, &archive)?.object(&record);
        archives.add(Presence::of(stored.get(&object.uri), &object.bytes), || object.uri);
    }

    let (events, notes) = (events.counts, notes.counts);
    let ok = events.is_sound() && archives.is_sound();
    if !(ok && notes.is_sound()) && SyncJournal::load(env, file, session.id()).audited {
        // The next sync must not trust the ACK file.
        let _lock = sync::lock(env, session.id())?;
        let mut journal = SyncJournal::load(env, file, session.id());
        journal.distrust();
        journal.save(env)?;
    }
    let (session_id, damaged_lines) = (session.id().into(), session.damaged_lines().into());
    Ok(VerifyReport { session_id, ok, entries, events, archives, notes, damaged_lines })
}
