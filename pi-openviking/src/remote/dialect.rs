//! Writing and checking objects: all that differs between OpenViking 0.4 and 0.5.
//!
//! | | 0.4 | 0.5 |
//! |---|---|---|
//! | Create if absent | a precondition | none, so look first, and write what is absent unless another writer has looked since |
//! | Check | download each | one batch that expects each object's own hash |
//! | Make a folder | `mkdir` | an empty file, because `mkdir` calls the embedding model |
//! | Lock of a batch | its whole root, which is searched for other locks first | its targets |
//! | Search score | the cosine | (1 + cosine) / 2 |
//! | Model calls | a summary of each folder touched | none, with `defer_processing` |
//!
//! Each version refuses the other's requests outright, so a wrong guess can overwrite nothing.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::Problem;

use super::{Client, Reply, at_once};
use crate::identity::{content_hash, sha256_hex};

const BATCH_OBJECTS: usize = 128;
const BATCH_BYTES: usize = 16 << 20;
/// How often a writer that others overtake looks again.
const LOOKS: u64 = 8;
const BATCH_WRITE: &str = "/api/v1/content/batch-write";
/// The folder below a user's `resources` that holds everything of ours.
pub const OUR_FOLDER: &str = "/.pi-openviking";
/// The kind of the error for an object or folder that was there and is gone.
pub const DATA_LOST: &str = "dataLost";
/// On 0.4, a request costs as much as looking for locks among this many files.
const FILES_PER_REQUEST: usize = 1200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    V0_4,
    V0_5,
}

/// The model calls that a write is expected to cause on the server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct ModelCalls {
    pub chat: usize,
    pub embedding: usize,
}

impl Dialect {
    /// An unknown version is taken for a newer one.
    pub fn of(version: &str) -> Self {
        let mut numbers = version.trim_start_matches('v').split('.').map(|part| part.parse::<u32>().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(0), Some(0..=4)) => Self::V0_4,
            _ => Self::V0_5,
        }
    }

    fn replace_condition(self, old: &[u8]) -> (&'static str, Value) {
        match self {
            Self::V0_4 => {
                ("precondition", json!({ "kind": "replace_if_hash", "base_hash": content_hash(old) }))
            }
            Self::V0_5 => ("expected_sha256", json!(sha256_hex(old))),
        }
    }

    /// The search score that stands for a cosine.
    pub fn score_of(self, cosine: f64) -> f64 {
        if self == Self::V0_4 { cosine } else { f64::midpoint(1.0, cosine) }
    }

    pub fn cosine_of(self, score: f64) -> f64 {
        if self == Self::V0_4 { score } else { 2.0 * score - 1.0 }
    }

    /// How many objects are best handed to [`Client::create`] together. On 0.4, the more there are,
    /// the fewer batches touch each folder.
    pub fn group_objects(self) -> usize {
        if self == Self::V0_4 { 8 * BATCH_OBJECTS } else { BATCH_OBJECTS }
    }

    /// 0.4 summarises each folder that a batch touches, and a session's events spread over 256.
    pub fn model_calls(self, events: usize) -> ModelCalls {
        match self {
            Self::V0_4 => {
                ModelCalls { chat: (events * 72).div_ceil(100), embedding: (events * 107).div_ceil(100) }
            }
            Self::V0_5 => ModelCalls::default(),
        }
    }
}

/// Bytes and where they belong.
#[derive(Debug, Clone)]
pub struct Object {
    pub uri: String,
    pub bytes: Vec<u8>,
}

impl Object {
    fn folder(&self) -> &str {
        self.uri.rsplit_once('/').unwrap_or_default().0
    }
}

/// Random bytes at a record's [`Client::mark_uri`]. While they are there, nobody else has written to it.
#[derive(Clone)]
pub(super) struct Mark(Object);

/// What the server has at an object's URI, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Same,
    Absent,
    Different,
}

impl Presence {
    pub fn of<T: PartialEq + ?Sized>(found: Option<&T>, wanted: &T) -> Self {
        found.map_or(Self::Absent, |found| if found == wanted { Self::Same } else { Self::Different })
    }
}

/// What the caller knows of the URIs that it writes to.
#[derive(Debug, Clone, Copy)]
pub enum Expect<'a> {
    /// A listing has just shown them to be free. Their folder is made if need be.
    Absent,
    /// Nothing, but their folder exists. `rivals` is empty, or names for each object a URI that must
    /// be free too. Those are looked at only on 0.5, along with the objects.
    Unknown { rivals: &'a [String] },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    created: HashSet<String>,
    updated: HashSet<String>,
    unchanged: HashSet<String>,
    conflicts: Vec<Skipped>,
}

#[derive(Deserialize)]
struct Skipped {
    uri: String,
    message: String,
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
    /// changed. So each look also leaves a new [`Mark`], and each write expects the mark of its look.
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
                    (self.look(folder, &all, Some(&mark))?, mark)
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

    fn new_mark(&self) -> Result<Mark> {
        let mut bytes = vec![0; 16];
        getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
        Ok(Mark(Object { uri: self.mark_uri.clone(), bytes }))
    }

    /// Sends one batch. Gives the answer if a condition failed, and so nothing was written.
    fn write_new(
        &self,
        folder: &str,
        objects: &[&Object],
        mark: Option<&Mark>,
        expect: Expect,
    ) -> Result<Option<Reply>> {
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

    fn creation(&self, object: &Object) -> Value {
        match self.dialect {
            Dialect::V0_4 => operation(object, ("precondition", json!({ "kind": "create_if_absent" }))),
            Dialect::V0_5 => operation(object, ("mode", json!("create"))),
        }
    }

    /// Stores an object in `folder`, which exists, and waits until the server's models have read it.
    pub(super) fn write_processed(&self, folder: &str, object: &Object) -> Result<()> {
        let operations = [self.creation(object)];
        let body = json!({ "root_uri": folder, "wait": true, "operations": operations });
        self.post(BATCH_WRITE, &[], &body)?.result::<Written>()?;
        Ok(())
    }

    /// Replaces an object only if it still holds `old`.
    pub fn replace(&self, folder: &str, object: &Object, old: &[u8]) -> Result<()> {
        let condition = self.dialect.replace_condition(old);
        self.batch(folder, [operation(object, condition)].into_iter(), false)?.result::<Written>()?;
        Ok(())
    }

    /// Writes memories below `folder` again as they are, so that they are embedded anew, and waits for that.
    /// Each is a URI, what is stored there, and the text of that without the server's fields, which 0.5 adds.
    pub(super) fn rewrite(&self, folder: &str, memories: &[(&str, &str, &str)]) -> Result<Reply> {
        let operation = |(uri, stored, text): &(&str, &str, &str)| {
            let (name, condition) = self.dialect.replace_condition(stored.as_bytes());
            json!({ "uri": uri, "content": if self.dialect == Dialect::V0_4 { stored } else { text }, name: condition })
        };
        let operations: Vec<_> = memories.iter().map(operation).collect();
        self.post(BATCH_WRITE, &[], &json!({ "root_uri": folder, "wait": true, "operations": operations }))
    }

    /// Compares objects with what the server holds, changing nothing. It may send their bytes.
    pub fn check(&self, folder: &str, objects: &[&Object]) -> Result<Vec<Presence>> {
        if self.dialect == Dialect::V0_4 {
            self.check_by_download(objects)
        } else {
            self.look(folder, objects, None)
        }
    }

    /// A write that expects the very bytes it sends can change nothing. The first also leaves `mark`.
    fn look(&self, folder: &str, objects: &[&Object], mut mark: Option<&Mark>) -> Result<Vec<Presence>> {
        let mut found = Vec::with_capacity(objects.len());
        for batch in batches(objects) {
            let marking = mark.take().map(|mark| self.creation(&mark.0));
            let reply =
                self.batch(folder, batch.iter().map(|it| expecting_itself(it)).chain(marking), true)?;
            found.extend(self.read_look(&reply, batch)?);
        }
        Ok(found)
    }

    /// As [`Self::check`], sending nothing but URIs.
    pub fn check_by_download(&self, objects: &[&Object]) -> Result<Vec<Presence>> {
        at_once(objects, |object| Ok(Presence::of(self.download(&object.uri)?.as_ref(), &object.bytes)))
    }

    fn read_look(&self, reply: &Reply, objects: &[&Object]) -> Result<Vec<Presence>> {
        if reply.is_not_found() {
            return Ok(vec![Presence::Absent; objects.len()]);
        }
        let written: Written = reply.result()?;
        let why: HashMap<_, _> =
            written.conflicts.iter().map(|skipped| (&skipped.uri, &skipped.message)).collect();
        let presence = |object: &&Object| match why.get(&object.uri) {
            None if written.unchanged.contains(&object.uri) => Ok(Presence::Same),
            None => Err(reply.malformed().into()),
            Some(why) if why.starts_with("Expected content no longer exists") => Ok(Presence::Absent),
            // Only the wording tells the two apart, so any other is settled by looking.
            Some(_) => Ok(self.check_by_download(&[*object])?[0]),
        };
        objects.iter().map(presence).collect()
    }

    fn batch(
        &self,
        folder: &str,
        operations: impl Iterator<Item = Value>,
        skip_conflicts: bool,
    ) -> Result<Reply> {
        let mut body = json!({ "root_uri": self.root(folder), "wait": false });
        body["operations"] = operations.collect();
        if self.dialect == Dialect::V0_5 {
            body["defer_processing"] = true.into();
            body["skip_conflicts"] = skip_conflicts.into();
        }
        self.post(BATCH_WRITE, &[], &body)
    }

    /// A batch's root must exist. 0.4 locks all of it, so there it is as small as can be. 0.5 locks
    /// only the targets, so one root serves all our folders.
    fn root<'f>(&self, folder: &'f str) -> &'f str {
        match (self.dialect, folder.find(OUR_FOLDER)) {
            (Dialect::V0_5, Some(at)) => &folder[..at + OUR_FOLDER.len()],
            _ => folder,
        }
    }

    /// Makes a folder and those above it, unless it is there, without a model call.
    pub fn make_folder(&self, folder: &str) -> Result<()> {
        let reply = match self.dialect {
            Dialect::V0_4 => self.post("/api/v1/fs/mkdir", &[], &json!({ "uri": folder }))?,
            Dialect::V0_5 => {
                let uri = format!("{folder}/.keep.json");
                let body =
                    json!({ "uri": uri, "content": "", "mode": "create", "processing_mode": "vectors_only" });
                self.post("/api/v1/content/write", &[], &body)?
            }
        };
        if reply.status != 409 || reply.is_busy() {
            reply.result::<Value>()?;
        }
        Ok(())
    }
}

pub fn lost(what: &str) -> Problem {
    Problem::new(DATA_LOST, format!("the server no longer has {what}")).hint("sync the session again")
}

fn operation(object: &Object, (name, condition): (&str, Value)) -> Value {
    let mut operation = json!({ "uri": object.uri, name: condition });
    operation["content_base64"] = STANDARD.encode(&object.bytes).into();
    operation
}

fn expecting_itself(object: &Object) -> Value {
    operation(object, ("expected_sha256", json!(sha256_hex(&object.bytes))))
}

/// Runs of objects that fit the limits of 0.4, which 0.5 handles best too.
fn batches<'s, 'o>(mut objects: &'s [&'o Object]) -> impl Iterator<Item = &'s [&'o Object]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = objects.iter().take(BATCH_OBJECTS).take_while(|object| {
            bytes += object.bytes.len();
            bytes <= BATCH_BYTES
        });
        let count = fitting.count().max(1);
        objects.split_off(..count)
    })
}
