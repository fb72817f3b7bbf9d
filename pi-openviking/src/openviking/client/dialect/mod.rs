//! Writing and checking objects: all that differs between OpenViking 0.4 and 0.5.
//!
//! | | 0.4 | 0.5 |
//! |---|---|---|
//! | Create if absent | a precondition | none, so look first, and write what is absent unless another writer has looked since |
//! | Check | download each | one batch that expects each object's own hash |
//! | Make a folder | `mkdir` | an empty file, because `mkdir` calls the embedding model |
//! | Lock of a batch | its whole root, which is searched for other locks first | its targets |
//! | Wait for the queue | `system/wait` with a timeout | ask for its length until that is zero |
//! | Search score | the cosine | (1 + cosine) / 2 |
//! | Model calls | a summary of each folder touched | none, with `defer_processing` |
//!
//! Each version refuses the other's requests outright, so a wrong guess can overwrite nothing. The releases
//! from 0.4.16 to 0.5.1.1 refuse both kinds: see [`check_version`].

mod create;
mod queue;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::Problem;

pub use self::create::Expect;
pub(super) use self::create::RecordMarker;
use super::{Client, HttpReply, at_once};
use crate::recording::identity::{content_hash, sha256_hex};

const BATCH_OBJECTS: usize = 128;
const BATCH_BYTES: usize = 16 << 20;
const BATCH_WRITE: &str = "/api/v1/content/batch-write";
/// The folder below a user's `resources` that holds everything of ours.
pub const OUR_FOLDER: &str = "/.pi-openviking";
/// The kind of the error for an object or folder that was there and is gone.
pub const DATA_LOST: &str = "dataLost";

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

/// The kind of the error for a release of OpenViking that cannot hold a record.
pub const UNSUPPORTED: &str = "unsupportedVersion";

/// The first three numbers of a version such as `v0.5.1.1` or `0.5.2rc1`.
fn numbers(version: &str) -> Option<[u32; 3]> {
    let mut parts = version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    let mut next = || parts.next()?.parse().ok();
    Some([next()?, next()?, next().unwrap_or(0)])
}

/// Refuses a release that would reject every write of a record.
///
/// Batch writes came with 0.4.12. From 0.4.16 to 0.5.0 they take no condition, so one writer could overwrite
/// another. 0.5.1 has conditions again, but lacks `defer_processing`, so each write and each check would go to the
/// server's models. A build from source without a tag calls itself 0.0 or 0.1, and is let through.
pub fn check_version(version: &str) -> Result<(), Problem> {
    let Some([0, 2..=3, _] | [0, 4, ..12 | 16..] | [0, 5, ..2]) = numbers(version) else { return Ok(()) };
    let version = shared::text::one_line(version, 40);
    Err(Problem::new(UNSUPPORTED, format!("OpenViking {version} cannot record sessions; upgrade it to 0.5.2")).hint(
        "run `pi-openviking server upgrade` for the local server, or `pip install -U openviking` where yours runs, \
         and restart it; sessions catch up afterwards",
    ))
}

impl Dialect {
    /// An unknown version is taken for a newer one.
    pub fn of(version: &str) -> Self {
        if matches!(numbers(version), Some([0, ..=4, _])) { Self::V0_4 } else { Self::V0_5 }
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    created: HashSet<String>,
    updated: HashSet<String>,
    unchanged: HashSet<String>,
    conflicts: Vec<SkippedWrite>,
}

#[derive(Deserialize)]
struct SkippedWrite {
    uri: String,
    message: String,
}

impl Client {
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
    pub(super) fn rewrite(&self, folder: &str, memories: &[(&str, &str, &str)]) -> Result<HttpReply> {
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
    fn look(&self, folder: &str, objects: &[&Object], mut mark: Option<&Object>) -> Result<Vec<Presence>> {
        let mut found = Vec::with_capacity(objects.len());
        for batch in batches(objects) {
            let marking = mark.take().map(|mark| self.creation(mark));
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

    fn read_look(&self, reply: &HttpReply, objects: &[&Object]) -> Result<Vec<Presence>> {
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
    ) -> Result<HttpReply> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_without_a_usable_batch_write_are_refused() {
        for version in ["0.3.24", "0.4.11", "0.4.16", "0.4.17.1", "v0.4.23", "0.5.0", "0.5.1", "0.5.1.1"] {
            assert!(check_version(version).unwrap_err().message.contains(version));
        }
        for version in
            ["0.4.12", "0.4.15", "0.5.2", "0.5.2rc1", "0.5.10", "0.6", "1.0.0", "0.0.0+unknown", ""]
        {
            assert!(check_version(version).is_ok(), "{version}");
        }
    }
}
