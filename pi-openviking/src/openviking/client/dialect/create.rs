//! Storing objects without overwriting any, in the way that each version allows.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use shared::Problem;

use super::{BATCH_OBJECTS, Dialect, Object, Presence, Written, batches, expecting_itself, lost};
use crate::openviking::client::{Client, HttpReply, at_once};

/// How often a writer that others overtake looks again.
const LOOKS: u64 = 8;
/// On 0.4, a request costs as much as looking for locks among this many files.
const FILES_PER_REQUEST: usize = 1200;

/// Random bytes at a record's [`Client::mark_uri`]. While they are there, nobody else has written to it.
#[derive(Clone)]
pub struct RecordMarker(Object);

/// What the caller knows of the URIs that it writes to.
#[derive(Debug, Clone, Copy)]
pub enum Expect<'a> {
    /// A listing has just shown them to be free. Their folder is made if need be.
    Absent,
    /// Nothing, but their folder exists. `rivals` is empty, or names for each object a URI that must
    /// be free too. Those are looked at only on 0.5, along with the objects.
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
        let mut conflicts = Vec::new();
        let taken = match self.dialect {
            _ if objects.is_empty() => Vec::new(),
            Dialect::V0_4 => self.create_if_absent(folder, held, objects, expect)?,
            Dialect::V0_5 => self.create_after_look(folder, objects, expect)?,
        };
        for uri in taken {
            match objects.iter().find(|object| object.uri == uri) {
                // What a power cut or a full disk on the server leaves of a write.
                Some(object) if self.download(&uri)?.is_some_and(|bytes| bytes.is_empty()) => {
                    self.replace(folder, object, b"")?;
                }
                _ => conflicts.push(uri),
            }
        }
        Ok(conflicts)
    }

    fn create_if_absent(
        &self,
        folder: &str,
        held: usize,
        objects: &[Object],
        expect: Expect,
    ) -> Result<Vec<String>> {
        let write = |folder: &str, objects: &[&Object]| {
            let (mut objects, mut conflicts) = (objects.to_vec(), Vec::new());
            // The server refuses the whole batch and names the first object in the way.
            while let Some(refusal) = self.write_new(folder, &objects, None, expect)? {
                let named = objects.iter().position(|it| refusal.refusal().details["resource"] == it.uri);
                conflicts.push(objects.remove(named.ok_or_else(|| refusal.problem())?).uri.clone());
            }
            Ok(conflicts)
        };
        let mut wanted: Vec<&Object> = objects.iter().collect();
        let shards: HashSet<&str> = wanted.iter().map(|object| object.folder()).collect();
        if held > shards.len() * FILES_PER_REQUEST {
            wanted.sort_by_key(|object| object.folder());
            let runs = wanted.chunk_by(|left, right| left.folder() == right.folder()).flat_map(batches);
            return Ok(at_once(&runs.collect::<Vec<_>>(), |run| write(run[0].folder(), run))?.concat());
        } else if let [sorted @ .., _last] = &mut wanted[..]
            && sorted.len() >= BATCH_OBJECTS
        {
            // The last stays last: the next sync takes it as proof of the others.
            sorted.sort_by_key(|object| object.folder());
        }
        Ok(batches(&wanted).map(|batch| write(folder, batch)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// 0.5 overwrites what it is asked to create. But it refuses a whole batch if one object in it has
    /// changed. So each look also leaves a new [`RecordMarker`], and each write expects the mark of its look.
    fn create_after_look(&self, folder: &str, objects: &[Object], expect: Expect) -> Result<Vec<String>> {
        let rivals = if let Expect::Unknown { rivals } = expect { rivals } else { &[] };
        let rivals: Vec<_> =
            rivals.iter().map(|uri| Object { uri: uri.clone(), bytes: Vec::new() }).collect();
        let (all, mut standing) = (objects.iter().chain(&rivals).collect::<Vec<_>>(), self.mark.clone());
        'look: for attempt in 0..LOOKS {
            let (found, mark) = match (standing.take(), expect) {
                (Some(mark), Expect::Absent) => (vec![Presence::Absent; all.len()], mark),
                (Some(mark), _) => (self.look(folder, &all, None)?, mark),
                (None, _) => {
                    let mark = self.new_mark()?;
                    // A pause of its own length, or two writers could overtake each other for ever.
                    std::thread::sleep(Duration::from_millis(u64::from(mark.0.bytes[0]) * (attempt / 2 * 4)));
                    (self.look(folder, &all, Some(&mark.0))?, mark)
                }
            };
            let (mut wanted, mut conflicts) = (Vec::new(), Vec::new());
            for (index, object) in objects.iter().enumerate() {
                let contested = found.get(objects.len() + index).is_some_and(|&it| it != Presence::Absent);
                match found[index] {
                    Presence::Absent if !contested => wanted.push(object),
                    Presence::Same if !contested => {}
                    _ => conflicts.push(object.uri.clone()),
                }
            }
            for batch in batches(&wanted) {
                if self.write_new(folder, batch, Some(&mark), expect)?.is_some() {
                    continue 'look;
                }
            }
            return Ok(conflicts);
        }
        Err(Problem::new("busy", "another machine is recording this session")
            .hint("try again in a moment")
            .into())
    }

    /// Call it before a listing whose free URIs are to be written to. On 0.5 it saves a look at each.
    pub fn mark(&mut self, folder: &str) -> Result<()> {
        if self.dialect == Dialect::V0_5 {
            let mark = self.new_mark()?;
            self.write_new(folder, &[&mark.0], None, Expect::Absent)?;
            self.mark = Some(mark);
        }
        Ok(())
    }

    fn new_mark(&self) -> Result<RecordMarker> {
        let mut bytes = vec![0; 16];
        getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
        Ok(RecordMarker(Object { uri: self.mark_uri.clone(), bytes }))
    }

    /// Sends one batch. Gives the answer if a condition failed, and so nothing was written.
    fn write_new(
        &self,
        folder: &str,
        objects: &[&Object],
        mark: Option<&RecordMarker>,
        expect: Expect,
    ) -> Result<Option<HttpReply>> {
        if objects.is_empty() {
            return Ok(None);
        }
        let send = || {
            let creations = objects.iter().map(|object| self.creation(object));
            self.batch(folder, creations.chain(mark.map(|mark| expecting_itself(&mark.0))), false)
        };
        let mut reply = send()?;
        if reply.is_not_found() && matches!(expect, Expect::Absent) {
            self.make_folder(self.root(folder))?;
            reply = send()?;
        }
        if reply.is_not_found() {
            return Err(lost(folder).into());
        } else if reply.status == 409 && !reply.is_busy() {
            return Ok(Some(reply));
        }
        let Written { created, updated, unchanged, .. } = reply.result()?;
        // On 0.5, a request that is repeated updates what it created.
        let is_stored = |uri| {
            created.contains(uri)
                || unchanged.contains(uri)
                || (self.dialect == Dialect::V0_5 && updated.contains(uri))
        };
        if objects.iter().all(|object| is_stored(&object.uri)) {
            Ok(None)
        } else {
            Err(reply.malformed().into())
        }
    }
}
