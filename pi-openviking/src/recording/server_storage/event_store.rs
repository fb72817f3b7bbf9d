//! Writes and reads a server folder of events. An event is one object, or above 8 MiB a claim, chunks and a
//! commit.

use std::slice;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;
use shared::{Observer, Problem};

use super::stem;
use crate::canonical;
use crate::canonical::identity::{content_hash, is_id};
use crate::openviking::client::{Client, Expect, Listing, Object, Presence, data_lost};
use crate::recording::event::Event;

const DIRECT_LIMIT: usize = 8 << 20;
const CHUNK_BYTES: usize = 4 << 20;

/// The objects that store `event` in `folder`, in the order of writing. The event exists once the last does.
pub fn objects(folder: &str, event: &Event) -> Vec<Object> {
    let (stem, bytes) = (stem(folder, &event.id), event.text.as_bytes());
    if bytes.len() <= DIRECT_LIMIT {
        return vec![Object { uri: format!("{stem}.json"), bytes: bytes.into() }];
    }
    let chunk = |(index, bytes): (usize, &[u8])| Object { uri: chunk_uri(&stem, index), bytes: bytes.into() };
    let chunks = bytes.chunks(CHUNK_BYTES).enumerate().map(chunk).collect_vec();
    let describe = |(index, chunk): (usize, &Object)| {
        json!({
            "index": index, "uri": chunk.uri,
            "byteLength": chunk.bytes.len(), "contentHash": content_hash(&chunk.bytes),
        })
    };
    let claim = canonical::to_text(&json!({
        "schemaVersion": 1, "type": "recorded-event-claim", "eventId": event.id,
        "eventHash": content_hash(bytes), "byteLength": bytes.len(),
        "chunks": chunks.iter().enumerate().map(describe).collect_vec(),
    }));
    let commit = canonical::to_text(&json!({
        "schemaVersion": 1, "type": "recorded-event-commit", "eventId": event.id, "claimHash": content_hash(&claim),
    }));
    let claim = Object { uri: format!("{stem}.claim.json"), bytes: claim.into() };
    let commit = Object { uri: format!("{stem}.commit.json"), bytes: commit.into() };
    std::iter::once(claim).chain(chunks).chain([commit]).collect()
}

fn chunk_uri(stem: &str, index: usize) -> String {
    format!("{stem}.chunk-{index:06}.bin")
}

#[derive(Clone, Copy)]
pub struct EventStore<'r> {
    pub client: &'r Client,
    pub folder: &'r str,
    /// About how many events the folder has, or 0 if unknown. It only selects the fastest way to write.
    pub held: usize,
}

impl EventStore<'_> {
    pub fn list(&self) -> Result<Listing> {
        self.client.list(self.folder)
    }

    /// Whether a listing has an event. `Same` here means only that names and sizes match.
    pub fn listed(&self, listing: &Listing, event: &Event) -> Presence {
        self.compare_with(event, |uri| listing.size(uri), |bytes| bytes.len() as u64)
    }

    /// Compares a `measure` of each of an event's objects, such as its size or hash, with the `stored` one.
    pub fn compare_with<T: PartialEq>(
        &self,
        event: &Event,
        stored: impl Fn(&str) -> Option<T>,
        measure: impl Fn(&[u8]) -> T,
    ) -> Presence {
        if stored(&self.other_form(event)).is_some() {
            return Presence::Different;
        }
        let presence = |object: &Object| Presence::of(stored(&object.uri).as_ref(), &measure(&object.bytes));
        worst(objects(self.folder, event).iter().map(presence))
    }

    /// The first URI of `event` in its other form, whole or chunked. An object there is a conflict.
    fn other_form(&self, event: &Event) -> String {
        let extension = if event.text.len() <= DIRECT_LIMIT { "claim.json" } else { "json" };
        format!("{}.{extension}", stem(self.folder, &event.id))
    }

    /// Stores the events that are not there yet. Returns the index and URI of each whose URI holds other
    /// bytes, which are left alone. A fresh `listing` saves checking the absent ones; without one, the folder
    /// must exist.
    pub fn put(&self, events: &[Event], listing: Option<&Listing>) -> Result<Vec<(usize, String)>> {
        let (mut absent, mut unknown, mut rivals, mut conflicts) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for event in events {
            let (objects, other_form) = (objects(self.folder, event), self.other_form(event));
            let is_absent = listing.is_some_and(|listing| listing.size(&objects[0].uri).is_none());
            if listing.is_some_and(|listing| listing.size(&other_form).is_some()) {
                conflicts.push(other_form);
            } else if objects.len() > 1 {
                conflicts.extend(self.put_chunked(&objects, other_form, is_absent)?);
            } else if is_absent {
                absent.extend(objects);
            } else {
                unknown.extend(objects);
                rivals.extend(listing.is_none().then_some(other_form));
            }
        }
        let create = |objects, expect| self.client.create(self.folder, self.held, objects, expect);
        conflicts.extend(create(&absent, Expect::Absent)?);
        conflicts.extend(create(&unknown, Expect::Unknown { rivals: &rivals })?);
        let owner = |uri: String| Some((events.iter().position(|event| uri.contains(&event.id))?, uri));
        Ok(conflicts.into_iter().filter_map(owner).collect())
    }

    fn put_chunked(&self, objects: &[Object], other_form: String, is_absent: bool) -> Result<Option<String>> {
        let [claim, chunks @ .., commit] = objects else {
            unreachable!("a chunked event has a claim and a commit")
        };
        if !is_absent && self.client.exists(&other_form)? {
            return Ok(Some(other_form));
        }
        let unknown = Expect::Unknown { rivals: &[] };
        let create = |objects, expect| self.client.create(self.folder, self.held, objects, expect);
        let for_claim = if is_absent { Expect::Absent } else { unknown };
        for (objects, expect) in [(slice::from_ref(claim), for_claim), (chunks, unknown)] {
            if let Some(uri) = create(objects, expect)?.pop() {
                return Ok(Some(uri));
            }
        }
        let stored = worst(self.client.check_by_download(&chunks.iter().collect_vec())?);
        ensure!(stored == Presence::Same, data_lost(&format!("the chunks of {}", claim.uri)));
        Ok(create(slice::from_ref(commit), unknown)?.pop())
    }

    /// Compares each event with the server's bytes, which may upload it.
    pub fn compare(&self, events: &[Event]) -> Result<Vec<Presence>> {
        let groups: Vec<_> = events.iter().map(|event| objects(self.folder, event)).collect();
        let mut found = self.client.check(self.folder, &groups.iter().flatten().collect_vec())?.into_iter();
        Ok(groups.iter().map(|group| worst(found.by_ref().take(group.len()))).collect())
    }

    /// Looks for one event in one request.
    pub fn spot_check(&self, event: &Event) -> Result<Presence> {
        let objects = objects(self.folder, event);
        Ok(worst(self.client.check_by_download(&[&objects[objects.len() - 1]])?))
    }

    /// Reads an event and checks it against its id and hashes.
    pub fn get(&self, id: &str) -> Result<Option<Event>> {
        if is_id("evt_", id) { self.assemble(id, |uri| self.client.download(uri)) } else { Ok(None) }
    }

    /// Calls `take` with the URI and bytes of each object of the events whose id is `wanted`.
    pub fn each_object(
        &self,
        wanted: impl Fn(&str) -> bool,
        observer: &dyn Observer,
        take: impl FnMut(String, Vec<u8>),
    ) -> Result<()> {
        self.client.read_each(&self.list()?, |name| owner(name).is_some_and(&wanted), observer, take)
    }

    pub(super) fn assemble(
        &self,
        id: &str,
        mut fetch: impl FnMut(&str) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Event>> {
        let stem = stem(self.folder, id);
        let damaged = |why: &str| {
            Problem::new("integrity", format!("the stored event {stem}.json is damaged: {why}"))
                .hint("if Pi's file still exists, `pi-openviking verify FILE` shows all that differs")
        };
        if let Some(bytes) = fetch(&format!("{stem}.json"))? {
            return Ok(Some(Event::check(id, bytes).map_err(damaged)?));
        }
        let Some(commit) = fetch(&format!("{stem}.commit.json"))? else { return Ok(None) };
        let claim = fetch(&format!("{stem}.claim.json"))?.ok_or_else(|| damaged("it has no claim"))?;
        let described: serde_json::Value = serde_json::from_slice(&claim).unwrap_or_default();
        let mut bytes = Vec::new();
        for index in 0..described["chunks"].as_array().map_or(0, Vec::len) {
            bytes.extend(fetch(&chunk_uri(&stem, index))?.ok_or_else(|| damaged("a chunk is missing"))?);
        }
        let event = Event::check(id, bytes).map_err(damaged)?;
        match &objects(self.folder, &event)[..] {
            [first, .., last] if first.bytes == claim && last.bytes == commit => Ok(Some(event)),
            _ => Err(damaged("its claim or commit does not describe it").into()),
        }
    }
}

/// The id of the event that a file of this name is part of.
pub(super) fn owner(name: &str) -> Option<&str> {
    name.strip_prefix('.')?.split_once('.').map(|(id, _)| id).filter(|id| is_id("evt_", id))
}

/// The presence of an event, which is the worst among its objects.
fn worst(found: impl IntoIterator<Item = Presence>) -> Presence {
    found.into_iter().max().unwrap_or(Presence::Same)
}
