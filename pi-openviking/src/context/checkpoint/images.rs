//! Has the server's model describe an archive's images, so that no base64 goes into a prompt.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shared::text;

use crate::canonical::identity::sha256_hex;
use crate::config::{Env, read_state, session_dir, write_state};
use crate::openviking::client::Object;
use crate::recording::server_storage::SessionRecord;
use crate::session::transcript::{Image, Transcript};

/// Each image costs a model call, so only this many of an archive's last images are described.
const MAX_IMAGES: usize = 12;
const MAX_IMAGE_BYTES: usize = 8 << 20;
const DESCRIPTION_CHARS: usize = 1500;
const TIMEOUT: Duration = Duration::from_mins(3);

fn folder(record: &SessionRecord, task_id: &str) -> String {
    format!("{}/checkpoint-inputs/v1/{task_id}", record.layout.root)
}

/// What the model said of each image, by the image's hash.
type ImageDescriptions = BTreeMap<String, Option<String>>;

/// The descriptions are kept until the checkpoint is made, because the log is rendered anew for each part.
fn descriptions_path(env: &Env, record: &SessionRecord) -> PathBuf {
    session_dir(env, &record.session_id).join("images.json")
}

/// Replaces images with their descriptions. An image that the model cannot describe keeps its placeholder,
/// and is not retried once the model `has_begun` to read the log.
pub(super) fn describe(
    env: &Env,
    record: &SessionRecord,
    task_id: &str,
    transcript: &mut Transcript,
    has_begun: bool,
) -> Result<()> {
    let path = descriptions_path(env, record);
    let (saved, mut described) =
        (read_state::<ImageDescriptions>(&path).unwrap_or_default(), ImageDescriptions::new());
    for item in transcript.items.iter_mut().rev() {
        let Some(image) = item.image.take() else { continue };
        let hash = sha256_hex(&image.base64);
        if !described.contains_key(&hash) && described.len() < MAX_IMAGES {
            let known = saved.get(&hash).filter(|description| description.is_some() || has_begun);
            let description = match known {
                Some(description) => description.clone(),
                None => describe_one(record, &folder(record, task_id), described.len(), &image)?,
            };
            let masked = description.map(|description| transcript.env_words.hide(&description));
            described.insert(hash.clone(), masked.map(|masked| text::one_line(&masked, DESCRIPTION_CHARS)));
        }
        if let Some(Some(description)) = described.get(&hash) {
            item.text = format!("[an image: {description}]");
        }
    }
    if described == saved { Ok(()) } else { write_state(&path, &serde_json::to_vec(&described)?) }
}

pub(super) fn remove_descriptions(env: &Env, record: &SessionRecord) {
    let _ = std::fs::remove_file(descriptions_path(env, record));
}

/// Each image gets its own folder, because the server's abstract of a file is that of its folder.
fn describe_one(record: &SessionRecord, parent: &str, index: usize, image: &Image) -> Result<Option<String>> {
    let decoded = STANDARD.decode(&image.base64).ok();
    let Some(bytes) = decoded.filter(|bytes| bytes.len() <= MAX_IMAGE_BYTES) else { return Ok(None) };
    let extension = match &*image.mime_type {
        "image/jpeg" => "jpg",
        "image/webp" => "webp",
        "image/gif" => "gif",
        _ => "png",
    };
    let folder = format!("{parent}/{index:04}");
    let object = Object { uri: format!("{folder}/image-{index:04}.{extension}"), bytes };
    record.client.within(TIMEOUT).describe(&folder, &object)
}

pub(super) fn remove_uploads(record: &SessionRecord, task_id: &str) -> Result<()> {
    let folder = folder(record, task_id);
    if record.client.exists(&folder)? { record.client.remove(&folder, true) } else { Ok(()) }
}
