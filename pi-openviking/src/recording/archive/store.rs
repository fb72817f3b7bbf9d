//! Stores a manifest once the server has its events, and reads an archive back.

use anyhow::Result;
use shared::Problem;
use shared::observer::Silent;

use super::{Archive, ArchiveManifest, manifest};
use crate::openviking::client::{Expect, Object, Presence, data_lost};
use crate::recording::event::Event;
use crate::recording::identity::{content_hash, is_id};
use crate::recording::server_storage::{Download, SessionRecord, stem};
use crate::session::Session;

/// An event's id is known only from the next event, so reading an archive takes a request for each. A
/// download of the whole record costs the server a third as much per event, and so is used if the session has
/// few archives and this one has more than a few events.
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
        Ok(Self::parse(&bytes)
            .filter(fits)
            .ok_or_else(|| damaged(archive_id, "its manifest is not valid"))?)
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

/// Stores the manifests of some archives of `branch`. Returns for each the URI that holds conflicting bytes,
/// if any. `confirmed` says for each entry whether the server has just confirmed its bytes.
pub(crate) fn store_manifests(
    record: &SessionRecord,
    session: &Session,
    branch: &[usize],
    confirmed: &[bool],
    archives: &[&Archive],
) -> Result<Vec<Option<String>>> {
    let (client, folder) = (&record.client, &record.layout.archives);
    let (listing, mut conflicts, mut absent) = (client.list(folder)?, Vec::new(), Vec::new());
    for archive in archives {
        let object = ArchiveManifest::of(session, branch, archive)?.object(record);
        let old = listing.size(&object.uri).map(|_| client.download(&object.uri)).transpose()?.flatten();
        if let Some(old) = old.as_ref().filter(|old| ArchiveManifest::parse(old).is_some()) {
            conflicts.push((*old != object.bytes).then_some(object.uri));
            continue;
        }
        let unconfirmed = branch[archive.entries.clone()].iter().filter(|&&index| !confirmed[index]);
        let events = unconfirmed.map(|&index| session.events(index)).collect::<Result<Vec<_>>>()?;
        let different = first_different(record, &events.concat())?;
        match (&different, old) {
            (Some(_), _) => {}
            // A crash left part of an earlier attempt there.
            (None, Some(partial)) => client.replace(folder, &object, &partial)?,
            (None, None) => absent.push(object),
        }
        conflicts.push(different);
    }
    let taken = client.create(folder, 0, &absent, Expect::Absent)?;
    let taken = |archive: &Archive| Some(uri(record, &archive.id)).filter(|uri| taken.contains(uri));
    Ok(conflicts.into_iter().zip(archives).map(|(uri, archive)| uri.or_else(|| taken(archive))).collect())
}

/// The URI of the first of these acknowledged events for which the server has other bytes.
fn first_different(record: &SessionRecord, events: &[Event]) -> Result<Option<String>> {
    match events.iter().zip(record.events().compare(events)?).find(|(_, found)| *found != Presence::Same) {
        Some((event, Presence::Absent)) => Err(data_lost(&event.id).into()),
        found => Ok(found.map(|(event, _)| format!("{}.json", stem(&record.layout.events, &event.id)))),
    }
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

impl ArchiveManifest {
    /// Reads the archive's events with `get`, by following the parent ids back from its last event.
    pub fn expand(self, mut get: impl FnMut(&str) -> Result<Option<Event>>) -> Result<ExpandedArchive> {
        let damaged = |why: &str| damaged(&self.archive_id, why);
        let (mut events, mut next) = (Vec::<Event>::new(), Some(self.last_event_id.clone()));
        let mut seen = std::collections::HashSet::new();
        while (events.len() as u64) < self.event_count {
            let id = next.filter(|id| seen.insert(id.clone()));
            let id = id.ok_or_else(|| damaged("its events do not form one chain"))?;
            let event = get(&id)?.ok_or_else(|| damaged(&format!("{id} is missing")))?;
            if event.entry_in(&self.session_id).is_none() {
                return Err(damaged(&format!("{id} belongs to another session")).into());
            }
            next = event.value().text("parentId").map(Into::into);
            events.push(event);
        }
        events.reverse();
        let hashes: Vec<_> = events.iter().map(|event| content_hash(&event.text)).collect();
        if events[0].id != self.first_event_id || manifest::hash(&hashes) != self.content_hash {
            return Err(damaged("its events do not match its hash").into());
        }
        Ok(ExpandedArchive { manifest: self, events })
    }
}
