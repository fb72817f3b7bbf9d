//! Writing a manifest once its events are proved, and reading an archive back.

use anyhow::Result;
use shared::Problem;

use super::{Archive, Manifest, manifest};
use crate::event::Event;
use crate::identity::{content_hash, is_id};
use crate::record::{Record, stem};
use crate::remote::{Expect, Listing, Object, Presence, dialect};
use crate::session::Session;

impl Manifest {
    /// The manifest as it is stored.
    pub fn object(&self, record: &Record) -> Object {
        Object { uri: uri(record, &self.archive_id), bytes: self.to_text().into() }
    }

    /// The stored manifest of an archive of the record's session.
    pub fn read(record: &Record, archive_id: &str) -> Result<Self> {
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

fn uri(record: &Record, archive_id: &str) -> String {
    format!("{}.json", stem(&record.layout.archives, archive_id))
}

fn damaged(archive_id: &str, why: &str) -> Problem {
    Problem::new("integrity", format!("archive {archive_id} is damaged: {why}"))
        .hint("if Pi's file still exists, `pi-openviking verify FILE` shows all that differs")
}

/// The ids in a listing of a session's archives, sorted. Abandoned branches have theirs too.
pub fn stored_ids(listing: &Listing) -> Vec<String> {
    let ids = listing.names().filter_map(|name| name.strip_prefix('.')?.strip_suffix(".json"));
    let mut ids: Vec<String> = ids.filter(|id| is_id("arc_", id)).map(Into::into).collect();
    ids.sort();
    ids
}

/// What sealing the archives of one branch needs.
pub(crate) struct Sealing<'a> {
    pub record: &'a Record,
    pub session: &'a Session,
    pub branch: &'a [usize],
    /// Of the archive folder, taken just before.
    pub listing: &'a Listing,
    /// By entry: the server has confirmed its bytes in this very sync.
    pub confirmed: &'a [bool],
}

/// Stores the archive's manifest. Gives the URI whose other bytes stand in the way, if one does.
pub(crate) fn seal(sealing: &Sealing, archive: &Archive) -> Result<Option<String>> {
    let Sealing { record, session, branch, .. } = *sealing;
    let (client, folder) = (&record.client, &record.layout.archives);
    let object = Manifest::of(session, branch, archive)?.object(record);
    let old = sealing.listing.size(&object.uri).map(|_| client.download(&object.uri)).transpose()?.flatten();
    match &old {
        Some(bytes) if *bytes == object.bytes => return Ok(None),
        Some(bytes) if Manifest::parse(bytes).is_some() => return Ok(Some(object.uri)),
        _ => {}
    }

    let mut events = Vec::new();
    for &index in branch[archive.entries.clone()].iter().filter(|&&index| !sealing.confirmed[index]) {
        events.extend(session.events(index)?);
    }
    for (event, presence) in events.iter().zip(record.events().compare(&events)?) {
        match presence {
            Presence::Same => {}
            Presence::Absent => return Err(dialect::lost(&event.id).into()),
            Presence::Different => {
                return Ok(Some(format!("{}.json", stem(&record.layout.events, &event.id))));
            }
        }
    }

    match &old {
        // What a crash left of an earlier attempt.
        Some(residue) => client.replace(folder, &object, residue).map(|()| None),
        None => Ok(client.create(folder, 0, &[object], Expect::Absent)?.pop()),
    }
}

/// An archive's events in order, proved against its manifest.
#[derive(Debug)]
pub struct Expanded {
    pub manifest: Manifest,
    pub events: Vec<Event>,
}

/// Reads an archive from the server alone, following the parents from its last event.
pub fn expand(record: &Record, archive_id: &str) -> Result<Expanded> {
    let manifest = Manifest::read(record, archive_id)?;
    let (mut events, mut next) = (Vec::<Event>::new(), Some(manifest.last_event_id.clone()));
    let mut seen = std::collections::HashSet::new();
    while (events.len() as u64) < manifest.event_count {
        let id = next.filter(|id| seen.insert(id.clone()));
        let id = id.ok_or_else(|| damaged(archive_id, "its events do not form one chain"))?;
        let event =
            record.events().get(&id)?.ok_or_else(|| damaged(archive_id, &format!("{id} is missing")))?;
        let value = event.value();
        if value.get("source").and_then(|source| source.text("sessionId")).as_deref()
            != Some(&record.session_id)
        {
            return Err(damaged(archive_id, &format!("{id} belongs to another session")).into());
        }
        next = value.text("parentId").map(Into::into);
        events.push(event);
    }
    events.reverse();
    let hashes: Vec<_> = events.iter().map(|event| content_hash(&event.text)).collect();
    if events[0].id != manifest.first_event_id || manifest::hash(&hashes) != manifest.content_hash {
        return Err(damaged(archive_id, "its events do not match its hash").into());
    }
    Ok(Expanded { manifest, events })
}
