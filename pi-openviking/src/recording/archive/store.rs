//! Where a manifest is stored, and how an archive is read back and checked against it.

use anyhow::{Result, ensure};
use shared::Problem;
use shared::observer::Silent;

use super::{ArchiveManifest, manifest};
use crate::canonical::identity::{content_hash, is_id};
use crate::openviking::client::Object;
use crate::recording::event::Event;
use crate::recording::server_storage::{Download, SessionRecord, stem};

/// Each event names only its parent, so an archive is read backwards with one request for each event.
/// Downloading the whole record costs a third as much for each event, and is done if the session has few
/// archives and this one has many events.
const FEW_ARCHIVES: usize = 4;
const FEW_EVENTS: u64 = 32;

impl ArchiveManifest {
    pub fn object(&self, record: &SessionRecord) -> Object {
        Object { uri: uri(record, &self.archive_id), bytes: self.to_text().into() }
    }

    /// The stored manifest of an archive of the record's session.
    pub fn read(record: &SessionRecord, archive_id: &str) -> Result<Self> {
        let found = is_id("arc_", archive_id).then(|| record.client.download(&uri(record, archive_id)));
        let bytes = found.transpose()?.flatten().ok_or_else(|| {
            Problem::new("notFound", format!("session {} has no archive `{archive_id}`", record.session_id))
                .hint("`pi-openviking archive list` shows those that it has")
        })?;
        let fits = |it: &Self| it.archive_id == archive_id && it.session_id == record.session_id;
        let manifest = Self::parse(&bytes).filter(fits);
        Ok(manifest.ok_or_else(|| damaged(archive_id, "its manifest is not valid"))?)
    }

    /// Reads the archive's events with `get`, by following the parent ids back from its last event.
    pub fn expand(self, mut get: impl FnMut(&str) -> Result<Option<Event>>) -> Result<ExpandedArchive> {
        let damaged = |why: &str| damaged(&self.archive_id, why);
        let (mut events, mut next) = (Vec::<Event>::new(), Some(self.last_event_id.clone()));
        let mut seen = std::collections::HashSet::new();
        while (events.len() as u64) < self.event_count {
            let id = next.filter(|id| seen.insert(id.clone()));
            let id = id.ok_or_else(|| damaged("its events do not form one chain"))?;
            let event = get(&id)?.ok_or_else(|| damaged(&format!("{id} is missing")))?;
            let is_own = event.entry_in(&self.session_id).is_some();
            ensure!(is_own, damaged(&format!("{id} belongs to another session")));
            next = event.value().text("parentId").map(Into::into);
            events.push(event);
        }
        events.reverse();
        let hashes: Vec<_> = events.iter().map(|event| content_hash(&event.text)).collect();
        let is_whole = events[0].id == self.first_event_id && manifest::hash(&hashes) == self.content_hash;
        ensure!(is_whole, damaged("its events do not match its hash"));
        Ok(ExpandedArchive { manifest: self, events })
    }
}

fn uri(record: &SessionRecord, archive_id: &str) -> String {
    format!("{}.json", stem(&record.layout.archives, archive_id))
}

fn damaged(archive_id: &str, why: &str) -> Problem {
    Problem::new("integrity", format!("archive {archive_id} is damaged: {why}"))
        .hint("if Pi's file still exists, `pi-openviking verify FILE` shows all that differs")
}

/// The ids of a session's archives, sorted. Abandoned branches have theirs too.
pub fn stored_ids(record: &SessionRecord) -> Result<Vec<String>> {
    let listing = record.client.list(&record.layout.archives)?;
    let ids = listing.names().filter_map(|name| name.strip_prefix('.')?.strip_suffix(".json"));
    Ok(ids.filter(|id| is_id("arc_", id)).map(Into::into).collect())
}

/// An archive's events in order, checked against its manifest.
#[derive(Debug)]
pub struct ExpandedArchive {
    pub manifest: ArchiveManifest,
    pub events: Vec<Event>,
}

/// Reads an archive from the server alone.
pub fn expand(record: &SessionRecord, archive_id: &str) -> Result<ExpandedArchive> {
    let manifest = ArchiveManifest::read(record, archive_id)?;
    if manifest.event_count > FEW_EVENTS && stored_ids(record)?.len() <= FEW_ARCHIVES {
        let mut download = Download::of(record.events(), &Silent)?;
        manifest.expand(|id| download.get(id))
    } else {
        manifest.expand(|id| record.events().get(id))
    }
}
