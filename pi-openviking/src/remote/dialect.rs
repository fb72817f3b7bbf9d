//! Writing, checking and listing objects: all that differs between OpenViking 0.4 and 0.5.
//!
//! | | 0.4 | 0.5 |
//! |---|---|---|
//! | Create if absent | a precondition | none, so check first and write what is absent |
//! | Check | download each | one batch that expects each object's own hash |
//! | Make a folder | `mkdir` | an empty file, because `mkdir` calls the embedding model |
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

use super::{Client, Reply};
use crate::identity::{content_hash, sha256_hex};

pub const BATCH_OBJECTS: usize = 128;
const BATCH_BYTES: usize = 16 << 20;
const BATCH_WRITE: &str = "/api/v1/content/batch-write";
/// The folder below a user's `resources` that holds everything of ours.
pub const OUR_FOLDER: &str = "/.pi-openviking";
/// The kind of the error for an object or folder that was there and is gone.
pub const DATA_LOST: &str = "dataLost";
/// 0.4 cuts a listing at the limit without saying so, so one that reaches it is refused.
const LIST_LIMIT: usize = 1_000_000;
const LIST_DEPTH: usize = 3;
const LIST_DEADLINE: Duration = Duration::from_mins(5);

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

    fn create_condition(self) -> (&'static str, Value) {
        match self {
            Self::V0_4 => ("precondition", json!({ "kind": "create_if_absent" })),
            Self::V0_5 => ("mode", json!("create")),
        }
    }

    /// The search score that stands for a cosine.
    pub fn score_of(self, cosine: f64) -> f64 {
        if self == Self::V0_4 { cosine } else { f64::midpoint(1.0, cosine) }
    }

    pub fn cosine_of(self, score: f64) -> f64 {
        if self == Self::V0_4 { score } else { 2.0 * score - 1.0 }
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

/// What the server has at an object's URI, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Same,
    Absent,
    Different,
}

/// What the caller knows of the URIs that it writes to.
#[derive(Debug, Clone, Copy)]
pub enum Expect<'a> {
    /// A listing has just shown them to be free. Their folder is made if need be.
    Absent,
    /// Nothing, but their folder exists. `rivals` is empty, or names for each object a URI that must
    /// be free too. Those are looked at where that costs no further request.
    Unknown { rivals: &'a [String] },
}

/// The files below a folder, with their sizes.
#[derive(Debug, Default)]
pub struct Listing {
    prefix: String,
    sizes: HashMap<Box<str>, u64>,
    /// The folders at the depth where a listing stops.
    unopened: Vec<String>,
}

impl Listing {
    pub fn size(&self, uri: &str) -> Option<u64> {
        self.sizes.get(uri.strip_prefix(&self.prefix)?).copied()
    }

    /// The name of each file, without its folders, in no order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.sizes.keys().filter_map(|path| path.rsplit('/').next())
    }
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
    /// Stores objects below `folder` and never overwrites. Gives the URIs that hold other bytes.
    pub fn create(&self, folder: &str, objects: &[Object], expect: Expect) -> Result<Vec<String>> {
        let (mut conflicts, mut done) = (Vec::new(), 0);
        for batch in batches(objects) {
            let mut wanted: Vec<&Object> = batch.iter().collect();
            if let (Dialect::V0_5, Expect::Unknown { rivals }) = (self.dialect, expect) {
                let rivals = rivals.iter().skip(done).take(batch.len());
                let rivals: Vec<_> =
                    rivals.map(|uri| Object { uri: uri.clone(), bytes: Vec::new() }).collect();
                let found = self.check_batch(folder, &batch.iter().chain(&rivals).collect::<Vec<_>>())?;
                wanted.clear();
                for (index, object) in batch.iter().enumerate() {
                    let contested =
                        found.get(batch.len() + index).is_some_and(|&rival| rival != Presence::Absent);
                    match found[index] {
                        Presence::Absent if !contested => wanted.push(object),
                        Presence::Same if !contested => {}
                        _ => conflicts.push(object.uri.clone()),
                    }
                }
            }
            self.write_new(folder, wanted, matches!(expect, Expect::Absent), &mut conflicts)?;
            done += batch.len();
        }
        Ok(conflicts)
    }

    fn write_new(
        &self,
        folder: &str,
        mut objects: Vec<&Object>,
        mut may_make: bool,
        conflicts: &mut Vec<String>,
    ) -> Result<()> {
        let condition = self.dialect.create_condition();
        while !objects.is_empty() {
            let reply =
                self.batch(folder, objects.iter().map(|object| operation(object, condition.clone())), false)?;
            // 0.4 refuses the whole batch and names the first object in the way.
            let named =
                if reply.status == 409 && !reply.is_busy() { reply.refusal().details } else { Value::Null };
            if let Some(at) = objects.iter().position(|object| named["resource"] == object.uri) {
                conflicts.push(objects.remove(at).uri.clone());
            } else if reply.is_not_found() && may_make {
                self.make_root(folder)?;
                may_make = false;
            } else if reply.is_not_found() {
                return Err(lost(folder).into());
            } else {
                let written: Written = reply.result()?;
                // On 0.5 an update is another writer's copy of the same event, stored since the check.
                let stored = |uri: &String| {
                    written.created.contains(uri)
                        || written.unchanged.contains(uri)
                        || (self.dialect == Dialect::V0_5 && written.updated.contains(uri))
                };
                return if objects.iter().all(|object| stored(&object.uri)) {
                    Ok(())
                } else {
                    Err(reply.malformed().into())
                };
            }
        }
        Ok(())
    }

    /// Stores an object in `folder`, which exists, and waits until the server's models have read it.
    pub(super) fn write_processed(&self, folder: &str, object: &Object) -> Result<()> {
        let operations = [operation(object, self.dialect.create_condition())];
        let body = json!({ "root_uri": folder, "wait": true, "operations": operations });
        self.post(BATCH_WRITE, &[], &body)?.result::<Written>()?;
        Ok(())
    }

    /// Replaces an object only if it still holds `old`.
    pub fn replace(&self, folder: &str, object: &Object, old: &[u8]) -> Result<()> {
        let condition = match self.dialect {
            Dialect::V0_4 => {
                ("precondition", json!({ "kind": "replace_if_hash", "base_hash": content_hash(old) }))
            }
            Dialect::V0_5 => ("expected_sha256", json!(sha256_hex(old))),
        };
        self.batch(folder, [operation(object, condition)].into_iter(), false)?.result::<Written>()?;
        Ok(())
    }

    /// Compares objects with what the server holds, changing nothing. It may send their bytes.
    pub fn check(&self, folder: &str, objects: &[Object]) -> Result<Vec<Presence>> {
        if self.dialect == Dialect::V0_4 {
            return self.check_by_download(objects);
        }
        let mut found = Vec::with_capacity(objects.len());
        for batch in batches(objects) {
            found.extend(self.check_batch(folder, &batch.iter().collect::<Vec<_>>())?);
        }
        Ok(found)
    }

    /// As [`Self::check`], sending nothing but URIs.
    pub fn check_by_download(&self, objects: &[Object]) -> Result<Vec<Presence>> {
        let compare = |object: &Object| {
            Ok(match self.download(&object.uri)? {
                None => Presence::Absent,
                Some(bytes) if bytes == object.bytes => Presence::Same,
                Some(_) => Presence::Different,
            })
        };
        objects.iter().map(compare).collect()
    }

    /// A write that expects the very bytes it sends can change nothing.
    fn check_batch(&self, folder: &str, objects: &[&Object]) -> Result<Vec<Presence>> {
        let expecting =
            |object: &&Object| operation(object, ("expected_sha256", json!(sha256_hex(&object.bytes))));
        let reply = self.batch(folder, objects.iter().map(expecting), true)?;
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
            Some(_) => Ok(self.check_by_download(std::slice::from_ref(*object))?[0]),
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

    fn make_root(&self, folder: &str) -> Result<()> {
        let root = self.root(folder);
        let reply = match self.dialect {
            Dialect::V0_4 => self.post("/api/v1/fs/mkdir", &[], &json!({ "uri": root }))?,
            Dialect::V0_5 => {
                let uri = format!("{root}/.keep.json");
                let body =
                    json!({ "uri": uri, "content": "", "mode": "create", "processing_mode": "vectors_only" });
                self.post("/api/v1/content/write", &[], &body)?
            }
        };
        // 409: it exists by now.
        if reply.is_success() || reply.status == 409 { Ok(()) } else { Err(reply.problem().into()) }
    }

    /// Every file up to three levels below `folder`, hidden ones too. Empty if there is no such folder.
    pub fn list(&self, folder: &str) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Row {
            uri: String,
            size: u64,
            #[serde(rename = "isDir")]
            is_dir: bool,
        }
        #[derive(Deserialize)]
        struct Page {
            result: Vec<Row>,
            has_more: Option<bool>,
        }
        let mut listing = Listing { prefix: format!("{folder}/"), ..Listing::default() };
        let limit = LIST_LIMIT.to_string();
        let options = [
            ("recursive", "true"),
            ("show_all_hidden", "true"),
            ("output", "original"),
            ("node_limit", &limit),
        ];
        let query = [&[("uri", folder)][..], &options].concat();
        let reply = self.clone().within(LIST_DEADLINE).get("/api/v1/fs/ls", &query)?;
        if reply.is_not_found() {
            return Ok(listing);
        }
        let page: Page = reply.document()?;
        if page.has_more == Some(true) || page.result.len() >= LIST_LIMIT {
            let problem = Problem::new("tooLarge", format!("the server does not list all of {folder}"));
            return Err(problem.hint("a session may have up to a million events; go on in a new one").into());
        }
        for row in page.result {
            let path = row.uri.strip_prefix(&listing.prefix).ok_or_else(|| reply.malformed())?;
            if !row.is_dir {
                listing.sizes.insert(path.into(), row.size);
            } else if path.split_terminator('/').count() == LIST_DEPTH {
                listing.unopened.push(row.uri.trim_end_matches('/').into());
            }
        }
        Ok(listing)
    }

    /// The URI of every file below `folder`, however deep, sorted.
    pub fn list_all(&self, folder: &str) -> Result<Vec<String>> {
        let (mut uris, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            let Listing { prefix, sizes, unopened } = self.list(&folder)?;
            uris.extend(sizes.keys().map(|path| format!("{prefix}{path}")));
            folders.extend(unopened);
        }
        uris.sort();
        Ok(uris)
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

/// Runs of objects that fit the limits of 0.4, which 0.5 handles best too.
fn batches(mut objects: &[Object]) -> impl Iterator<Item = &[Object]> {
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
