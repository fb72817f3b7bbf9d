//! The server's copy of the memories: a snapshot for each first digit of their ids, named by its content.
//!
//! A machine merges the snapshots that it finds with its own memories, writes the result, and only then deletes
//! those that it merged. So two machines that write at once leave two snapshots, and the next one merges both.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::Problem;

use super::{CopyCounts, Replica, ReplicaState};
use crate::canonical::identity::sha256_hex;
use crate::config::PurgedSessions;
use crate::memory::edit_history::MemorySet;
use crate::memory::record::{is_id, tidied};
use crate::memory::{ForgottenList, Memory};
use crate::openviking::client::{Listing, OUR_FOLDER, Object, concurrently};

#[derive(Serialize, Deserialize)]
struct Snapshot {
    memories: Vec<Memory>,
}

/// The first digit of the ids in the snapshot that has this file name.
fn digit_of(name: &str) -> Option<char> {
    let (digit, hash) = name.strip_prefix('.')?.strip_suffix(".json")?.split_once('-')?;
    digit.parse().ok().filter(|_| hash.len() == 32)
}

/// A memory as other machines get it.
fn shared_form(memory: &Memory) -> Memory {
    Memory { folder: None, file: None, ..memory.clone() }
}

fn by_digit<'m>(memories: impl Iterator<Item = &'m Memory>) -> BTreeMap<char, MemorySet> {
    let mut sets = BTreeMap::<char, MemorySet>::new();
    for memory in memories {
        sets.entry(memory.id.chars().next().unwrap_or_default()).or_default().add(shared_form(memory));
    }
    sets
}

impl Replica<'_> {
    fn snapshot_folder(&self) -> String {
        format!("{}/resources{OUR_FOLDER}/memory/v1", self.root)
    }

    fn snapshot(&self, digit: char, memories: &MemorySet) -> Result<Object> {
        let bytes = serde_json::to_vec(&Snapshot { memories: memories.iter().cloned().collect() })?;
        Ok(Object {
            uri: format!("{}/.{digit}-{}.json", self.snapshot_folder(), &sha256_hex(&bytes)[..32]),
            bytes,
        })
    }

    /// The URIs of the snapshots in a listing.
    fn snapshot_uris(&self, listing: &Listing) -> Vec<String> {
        let names = listing.names().filter(|name| digit_of(name).is_some());
        names.map(|name| format!("{}/{name}", self.snapshot_folder())).collect()
    }

    /// The memories of one snapshot, or `None` if another machine has merged and deleted it since the listing.
    fn download(&self, uri: &str) -> Result<Option<Vec<Memory>>> {
        let Some(bytes) = self.client.download(uri)? else { return Ok(None) };
        // A power cut or a full disk on the server leaves an empty file.
        if bytes.is_empty() {
            return self.client.remove(uri, false).map(|()| Some(Vec::new()));
        }
        let problem = Problem::new("damaged", format!("the server's {uri} is not what was stored"));
        let hint = "if this lasts, delete that file on the server; the machines that have its memories send them again";
        ensure!(uri.contains(&sha256_hex(&bytes)[..32]), problem.hint(hint));
        let Snapshot { mut memories } =
            serde_json::from_slice(&bytes).with_context(|| format!("cannot read {uri}"))?;
        let is_whole = |it: &Memory| it.forgotten || (!it.text.is_empty() && it.text == tidied(&it.text));
        memories.retain(|it| {
            is_id(&it.id) && is_whole(it) && !it.scope.as_str().is_empty() && self.part.has(&it.scope)
        });
        Ok(Some(memories.iter().map(shared_form).collect()))
    }

    /// Every memory that the server has, without changing either side.
    pub fn memories_on_server(&self) -> Result<Vec<Memory>> {
        let uris = self.snapshot_uris(&self.client.list(&self.snapshot_folder())?);
        Ok(concurrently(&uris, |uri| self.download(uri))?.into_iter().flatten().flatten().collect())
    }

    /// Writes down the edits that were made by hand, and gives the memories with the hash of their files.
    fn settled(&self) -> Result<(Vec<Memory>, String)> {
        let (writer, purged) = (self.store.lock()?, PurgedSessions::load(&self.part.env.home));
        let mut changed = Vec::new();
        for mut memory in self.stored()? {
            if memory.is_from(&purged) {
                changed.push(memory.purged());
            } else if memory.forgotten && !memory.text.is_empty() {
                changed.push(memory.tombstone());
            } else if memory.clone().record_edits() {
                let words = crate::mask::EnvWords::of_folder(memory.folder.as_deref());
                (memory.text, memory.words) = (words.hide(&memory.text), words.hide(&memory.words));
                changed.push(memory);
            }
        }
        writer.save(&mut changed)?;
        // The hash is taken first, so that an edit during the reading is noticed next time.
        let hash = self.part.files_hash()?;
        let mut memories = self.stored()?;
        memories.retain_mut(|memory| !memory.record_edits());
        Ok((memories, hash))
    }

    pub(super) fn exchange_snapshots(&self, state: &mut ReplicaState) -> Result<CopyCounts> {
        // The limit only matters if other machines keep replacing snapshots between a listing and its downloads.
        let mut counts = CopyCounts::default();
        for _ in 0..3 {
            let listing = self.client.list(&self.snapshot_folder())?;
            let listed = self.snapshot_uris(&listing);
            let is_whole = listed.iter().all(|uri| listing.size(uri) != Some(0));
            if is_whole && listed.iter().eq(&state.snapshots) && self.part.files_hash()? == state.files {
                break;
            }
            state.copies_due = true;
            if self.merge_with(&listing, state, &mut counts)? {
                break;
            }
        }
        Ok(counts)
    }

    /// Gives false if a listed snapshot was gone, so that a new listing is needed.
    fn merge_with(
        &self,
        listing: &Listing,
        state: &mut ReplicaState,
        counts: &mut CopyCounts,
    ) -> Result<bool> {
        let listed = self.snapshot_uris(listing);
        let (mut stored, mut files) = self.settled()?;
        // A snapshot that is just what this machine would write need not be downloaded.
        let (mut known, mut on_server) = (Vec::new(), Vec::new());
        for (digit, memories) in by_digit(stored.iter().filter(|it| !self.part.holds_back(it))) {
            let Object { uri, bytes } = self.snapshot(digit, &memories)?;
            if listing.size(&uri) == Some(bytes.len() as u64) {
                known.push(uri);
                on_server.extend(memories.iter().cloned());
            }
        }
        let unknown = listed.iter().filter(|uri| !known.contains(uri)).collect_vec();
        let downloads = concurrently(&unknown, |uri| self.download(uri))?;
        let Some(downloads) = downloads.into_iter().collect::<Option<Vec<_>>>() else { return Ok(false) };
        let received = downloads.concat();
        on_server.extend(received.iter().cloned());
        if !received.is_empty() {
            let writer = self.store.lock()?;
            let gone: MemorySet =
                received.iter().filter(|it| it.forgotten && !it.is_purged()).cloned().collect();
            let going = stored.iter().filter(|it| !it.forgotten && gone.copy_of(it).is_some());
            ForgottenList::add_memories(self.part.env, going)?;
            counts.received += writer.merge(received)?.len();
            drop(writer);
            (stored, files) = self.settled()?;
        }

        let on_server: MemorySet = on_server.into_iter().collect();
        // If the server has a memory that is held back, it is told of its end, which reveals nothing new.
        let sendable = |it: Memory| {
            if self.part.holds_back(&it) {
                on_server.copy_of(&it).map(|theirs| theirs.with_state_of(&it))
            } else {
                Some(it)
            }
        };
        let ours = stored.into_iter().filter_map(sendable).collect_vec();
        let mut snapshots = Vec::new();
        for (digit, memories) in by_digit(on_server.iter().chain(&ours)) {
            counts.sent += memories.iter().filter(|it| on_server.copy_of(it) != Some(it)).count();
            snapshots.push(self.snapshot(digit, &memories)?);
        }
        state.snapshots.clear();
        let kept = snapshots.iter().map(|it| it.uri.clone()).collect_vec();
        snapshots.retain(|it| listing.size(&it.uri) != Some(it.bytes.len() as u64));
        self.client.create_named_by_content(&self.snapshot_folder(), &snapshots)?;
        let mut merged = listed.iter().filter(|uri| !kept.contains(uri));
        merged.try_for_each(|uri| self.client.remove(uri, false))?;
        (state.snapshots, state.files) = (kept.into_iter().collect(), files);
        Ok(true)
    }
}
