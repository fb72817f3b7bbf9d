//! Storing objects without overwriting any, in the way that each version allows.
//!
//! 0.4 has a precondition for that. 0.5 overwrites what it is asked to create, but it refuses a whole batch
//! if one object in it has changed. So a writer on 0.5 puts random bytes, its marker, at the record's
//! [`Client::marker_uri`] when it checks which URIs are free, and each of its writes expects that marker.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use shared::Problem;

use super::batch_write::{BATCH_OBJECTS, Written, batches};
use super::{Client, Dialect, HttpReply, Object, Presence, concurrently, data_lost};

/// How often a writer starts again after another writer has replaced its marker.
const ATTEMPTS: u64 = 8;
/// 0.4 scans every file below a batch's root for locks, and scanning this many costs as much as one more
/// request. Above that, each subfolder gets a batch of its own.
const FILES_PER_REQUEST: usize = 1200;

/// What the caller knows of the URIs that it writes to.
#[derive(Debug, Clone, Copy)]
pub enum Expect<'a> {
    /// A listing has just shown them to be free. Their folder is made if need be.
    Absent,
    /// They may be taken, and their folder exists. `rivals` is empty, or names for each object a URI that
    /// must be free too. Rivals are checked only on 0.5, along with the objects.
    Unknown { rivals: &'a [String] },
}

impl Client {
    /// Stores objects below `folder`, which holds about `held` others, and never overwrites. Gives the
    /// URIs that hold other bytes.
    pub fn create(
        &self,
        folder: &str,
        held: usize,
        objects: &[Object],
        expect: Expect,
    ) -> Result<Vec<String>> {
        let taken = match self.dialect {
            _ if objects.is_empty() => Vec::new(),
            Dialect::V0_4 => self.create_if_absent(folder, held, objects.iter().collect(), expect)?,
            Dialect::V0_5 => self.create_after_check(folder, objects, expect)?,
        };
        let mut conflicts = Vec::new();
        for object in objects.iter().filter(|object| taken.contains(&object.uri)) {
            // A power cut or a full disk on the server leaves an empty file, which is safe to replace.
            match self.download(&object.uri)?.as_deref() {
                Some([]) => self.replace(folder, object, b"")?,
                _ => conflicts.push(object.uri.clone()),
            }
        }
        Ok(conflicts)
    }

    /// Stores objects whose names hold the hash of their bytes. Two writers of one URI then agree, so no marker is
    /// needed.
    pub fn create_named_by_content(&self, folder: &str, objects: &[Object]) -> Result<()> {
        let objects: Vec<_> = objects.iter().collect();
        if self.dialect == Dialect::V0_4 {
            return self.create_if_absent(folder, 0, objects, Expect::Absent).map(drop);
        }
        batches(&objects).try_for_each(|batch| match self.write_new(folder, batch, None, Expect::Absent)? {
            Some(refusal) => Err(refusal.problem().into()),
            None => Ok(()),
        })
    }

    fn create_if_absent(
        &self,
        folder: &str,
        held: usize,
        mut objects: Vec<&Object>,
        expect: Expect,
    ) -> Result<Vec<String>> {
        let write = |folder: &str, objects: &[&Object]| {
            let (mut objects, mut conflicts) = (objects.to_vec(), Vec::new());
            // The server refuses the whole batch and names the first object in the way.
            while let Some(refusal) = self.write_new(folder, &objects, None, expect)? {
                let named = objects.iter().position(|it| refusal.api_error().details["resource"] == it.uri);
                conflicts.push(objects.remove(named.ok_or_else(|| refusal.problem())?).uri.clone());
            }
            Ok(conflicts)
        };
        let subfolders: HashSet<&str> = objects.iter().map(|object| object.folder()).collect();
        if held > subfolders.len() * FILES_PER_REQUEST {
            objects.sort_by_key(|object| object.folder());
            let runs = objects.chunk_by(|left, right| left.folder() == right.folder()).flat_map(batches);
            return Ok(concurrently(&runs.collect::<Vec<_>>(), |run| write(run[0].folder(), run))?.concat());
        } else if let [sorted @ .., _last] = &mut objects[..]
            && sorted.len() >= BATCH_OBJECTS
        {
            // The last object stays last, because the next sync takes it as proof that the others were stored.
            sorted.sort_by_key(|object| object.folder());
        }
        Ok(batches(&objects).map(|batch| write(folder, batch)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn create_after_check(&self, folder: &str, objects: &[Object], expect: Expect) -> Result<Vec<String>> {
        let rivals = if let Expect::Unknown { rivals } = expect { rivals } else { &[] };
        let rivals: Vec<_> = rivals.iter().map(|uri| Object { uri: uri.clone(), bytes: vec![] }).collect();
        let (all, mut placed) = (objects.iter().chain(&rivals).collect::<Vec<_>>(), self.marker.clone());
        'attempt: for attempt in 0..ATTEMPTS {
            let (found, marker) = match (placed.take(), expect) {
                (Some(marker), Expect::Absent) => (vec![Presence::Absent; all.len()], marker),
                (Some(marker), _) => (self.check_by_batch(folder, &all, None)?, marker),
                (None, _) => {
                    let marker = self.new_marker()?;
                    // The pause is random, or two writers could replace each other's marker for ever.
                    std::thread::sleep(Duration::from_millis(u64::from(marker.bytes[0]) * (attempt / 2 * 4)));
                    (self.check_by_batch(folder, &all, Some(&marker))?, marker)
                }
            };
            let (mut wanted, mut conflicts) = (Vec::new(), Vec::new());
            for (index, object) in objects.iter().enumerate() {
                let has_rival = found.get(objects.len() + index).is_some_and(|&it| it != Presence::Absent);
                match found[index] {
                    Presence::Absent if !has_rival => wanted.push(object),
                    Presence::Same if !has_rival => {}
                    _ => conflicts.push(object.uri.clone()),
                }
            }
            for batch in batches(&wanted) {
                if self.write_new(folder, batch, Some(&marker), expect)?.is_some() {
                    continue 'attempt;
                }
            }
            return Ok(conflicts);
        }
        bail!(Problem::new("busy", "another machine is recording this session").hint("try again in a moment"))
    }

    /// Call this before a listing whose free URIs will be written to. On 0.5 it saves checking each again.
    pub fn place_marker(&mut self, folder: &str) -> Result<()> {
        if self.dialect == Dialect::V0_5 {
            let marker = self.new_marker()?;
            self.write_new(folder, &[&marker], None, Expect::Absent)?;
            self.marker = Some(marker);
        }
        Ok(())
    }

    fn new_marker(&self) -> Result<Object> {
        let mut bytes = vec![0; 16];
        getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
        Ok(Object { uri: self.marker_uri.clone(), bytes })
    }

    /// Sends one batch. Gives the reply if a condition failed, in which case nothing was written.
    fn write_new(
        &self,
        folder: &str,
        objects: &[&Object],
        marker: Option<&Object>,
        expect: Expect,
    ) -> Result<Option<HttpReply>> {
        if objects.is_empty() {
            return Ok(None);
        }
        let send = || {
            let creations = objects.iter().map(|object| self.create_operation(object));
            self.batch(folder, creations.chain(marker.map(Object::check_operation)).collect(), false)
        };
        let mut reply = send()?.found();
        if reply.is_none() && matches!(expect, Expect::Absent) {
            self.make_folder(self.batch_root(folder))?;
            reply = send()?.found();
        }
        let reply = reply.ok_or_else(|| data_lost(folder))?;
        if reply.is_conflict() {
            return Ok(Some(reply));
        }
        let Written { created: mut stored, updated, unchanged, .. } = reply.result()?;
        stored.extend(unchanged);
        // On 0.5, a request that is repeated updates what it created.
        stored.extend(updated.into_iter().filter(|_| self.dialect == Dialect::V0_5));
        ensure!(objects.iter().all(|it| stored.contains(&it.uri)), reply.malformed());
        Ok(None)
    }
}
