//! The server's conditional batch write, and replacing and checking objects with it.

use std::collections::HashSet;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::Problem;

use super::{Client, Dialect, HttpReply, concurrently};
use crate::canonical::identity::{content_hash, sha256_hex};

pub(super) const BATCH_OBJECTS: usize = 128;
const BATCH_BYTES: usize = 16 << 20;
const BATCH_WRITE: &str = "/api/v1/content/batch-write";
const ABSENT_MESSAGE: &str = "Expected content no longer exists";
/// The folder below a user's `resources` that holds everything of ours.
pub const OUR_FOLDER: &str = "/.pi-openviking";
/// The kind of the error for an object or folder that was there and is gone.
pub const DATA_LOST: &str = "dataLost";

/// Bytes and the URI that they are stored at.
#[derive(Debug, Clone)]
pub struct Object {
    pub uri: String,
    pub bytes: Vec<u8>,
}

impl Object {
    pub(super) fn folder(&self) -> &str {
        self.uri.rsplit_once('/').unwrap_or_default().0
    }

    fn operation(&self, (name, condition): (&str, Value)) -> Value {
        let mut operation = json!({ "uri": self.uri, name: condition });
        operation["content_base64"] = STANDARD.encode(&self.bytes).into();
        operation
    }

    /// An operation for 0.5 that succeeds only if these bytes are already stored, and so changes nothing.
    pub(super) fn check_operation(&self) -> Value {
        self.operation(("expected_sha256", json!(sha256_hex(&self.bytes))))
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

/// The reply to a batch write: what happened at each URI.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Written {
    pub created: HashSet<String>,
    pub updated: HashSet<String>,
    pub unchanged: HashSet<String>,
    conflicts: Vec<SkippedWrite>,
}

#[derive(Deserialize)]
struct SkippedWrite {
    uri: String,
    message: String,
}

impl Client {
    pub(super) fn create_operation(&self, object: &Object) -> Value {
        object.operation(match self.dialect {
            Dialect::V0_4 => ("precondition", json!({ "kind": "create_if_absent" })),
            Dialect::V0_5 => ("mode", json!("create")),
        })
    }

    /// The field that makes a write fail unless its URI still holds `old`.
    pub(super) fn replace_condition(&self, old: &[u8]) -> (&'static str, Value) {
        let precondition = || json!({ "kind": "replace_if_hash", "base_hash": content_hash(old) });
        match self.dialect {
            Dialect::V0_4 => ("precondition", precondition()),
            Dialect::V0_5 => ("expected_sha256", json!(sha256_hex(old))),
        }
    }

    /// Replaces an object only if it still holds `old`.
    pub fn replace(&self, folder: &str, object: &Object, old: &[u8]) -> Result<()> {
        let reply = self.batch(folder, vec![object.operation(self.replace_condition(old))], false)?;
        Ok(reply.result::<Written>().map(drop)?)
    }

    /// Compares objects with what the server holds, changing nothing. It may upload their bytes.
    pub fn check(&self, folder: &str, objects: &[&Object]) -> Result<Vec<Presence>> {
        match self.dialect {
            Dialect::V0_4 => self.check_by_download(objects),
            Dialect::V0_5 => self.check_by_batch(folder, objects, None),
        }
    }

    /// Compares objects with what the server holds, sending nothing but their URIs.
    pub fn check_by_download(&self, objects: &[&Object]) -> Result<Vec<Presence>> {
        concurrently(objects, |object| Ok(Presence::of(self.download(&object.uri)?.as_ref(), &object.bytes)))
    }

    /// Compares objects with what a 0.5 server holds. The first request also writes `marker`.
    pub(super) fn check_by_batch(
        &self,
        folder: &str,
        objects: &[&Object],
        mut marker: Option<&Object>,
    ) -> Result<Vec<Presence>> {
        let mut found = Vec::with_capacity(objects.len());
        for batch in batches(objects) {
            let checks = batch.iter().map(|object| object.check_operation());
            let operations = checks.chain(marker.take().map(|marker| self.create_operation(marker)));
            let Some(reply) = self.batch(folder, operations.collect(), true)?.found() else {
                found.extend(batch.iter().map(|_| Presence::Absent));
                continue;
            };
            let written: Written = reply.result()?;
            for object in batch {
                found.push(match written.conflicts.iter().find(|skipped| skipped.uri == object.uri) {
                    None if written.unchanged.contains(&object.uri) => Presence::Same,
                    None => return Err(reply.malformed().into()),
                    Some(skipped) if skipped.message.starts_with(ABSENT_MESSAGE) => Presence::Absent,
                    // The reply tells absent from different only by its message, so with an unknown message
                    // the object is downloaded to find out.
                    Some(_) => self.check_by_download(&[*object])?[0],
                });
            }
        }
        Ok(found)
    }

    /// Writes below `folder` with as few model calls as the server allows, and does not wait for those.
    /// A check reports each failed condition. Any other batch is refused whole if one fails.
    pub(super) fn batch(&self, folder: &str, operations: Vec<Value>, is_check: bool) -> Result<HttpReply> {
        let mut body = json!({ "root_uri": self.batch_root(folder), "wait": false });
        body["operations"] = operations.into();
        if self.dialect == Dialect::V0_5 {
            body["defer_processing"] = true.into();
            body["skip_conflicts"] = is_check.into();
        }
        self.post(BATCH_WRITE, &[], &body)
    }

    /// Writes below `folder`, which exists, and waits until the server's models have read what was written.
    pub(super) fn batch_and_wait(&self, folder: &str, operations: &[Value]) -> Result<HttpReply> {
        self.post(BATCH_WRITE, &[], &json!({ "root_uri": folder, "wait": true, "operations": operations }))
    }

    /// The folder to name as a batch's root, which must exist. 0.4 locks the whole root, so it gets the
    /// batch's own folder. 0.5 locks only the files written, so our top folder serves for all.
    pub(super) fn batch_root<'f>(&self, folder: &'f str) -> &'f str {
        match (self.dialect, folder.find(OUR_FOLDER)) {
            (Dialect::V0_5, Some(at)) => &folder[..at + OUR_FOLDER.len()],
            _ => folder,
        }
    }
}

pub fn data_lost(what: &str) -> Problem {
    Problem::new(DATA_LOST, format!("the server no longer has {what}")).hint("sync the session again")
}

/// Splits objects into batches within the limits of 0.4, which suit 0.5 too.
pub(super) fn batches<'s, 'o>(mut objects: &'s [&'o Object]) -> impl Iterator<Item = &'s [&'o Object]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = objects.iter().take(BATCH_OBJECTS).take_while(|object| {
            bytes += object.bytes.len();
            bytes <= BATCH_BYTES
        });
        objects.split_off(..fitting.count().max(1))
    })
}
