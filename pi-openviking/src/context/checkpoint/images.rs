//! Having the server's model describe an archive's images, so that no base64 goes into a prompt.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shared::text;

use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::{read_state, session_dir};
use crate::openviking::client::Object;
use crate::recording::identity::sha256_hex;
use crate::recording::server_storage::SessionRecord;
use crate::session::transcript::{Image, Transcript};

/// Each costs a model call, so only this many of an archive's last images are described.
const MOST_IMAGES: usize = 12;
const LARGEST_IMAGE: usize = 8 << 20;
const DESCRIPTION_CHARS: usize = 1500;
const PATIENCE: Duration = Duration::from_mins(3);

fn folder(record: &SessionRecord, task_id: &str) -> String {
    format!("{}/checkpoint-inputs/v1/{task_id}", record.layout.root)
}

/// What the model said of each image, by the image's hash.
type ImageDescriptions = BTreeMap<String, Option<String>>;

/// The descriptions are kept until the checkpoint is made, because the log is rendered anew for each part.
fn descriptions_path(env: &Env, record: &SessionRecord) -> PathBuf {
    session_dir(env, &record.session_id).join("images.json")
}

/// Puts descriptions in the place of images. One that the model cannot describe stays a bare mention, and
/// is not asked about again once the model `has_begun` to read the log.
pub(super) fn describe(
    env: &Env,
    record: &SessionRecord,
    task_id: &str,
    transcript: &mut Transcript,
    has_begun: bool,
) -> Result<()> {
    let path = descriptions_path(env, record);
    let (kept, mut described) =
        (read_state::<ImageDescriptions>(&path).unwrap_or_default(), ImageDescriptions::new());
    for piece in transcript.pieces.iter_mut().rev() {
        let Some(image) = piece.image.take() else { continue };
        let hash = sha256_hex(&image.base64);
        if !described.contains_key(&hash) && described.len() < MOST_IMAGES {
            let description = match kept.get(&hash).filter(|said| said.is_some() || has_begun) {
                Some(said) => said.clone(),
                None => describe_one(record, &folder(record, task_id), described.len(), &image)?,
            };
            let masked = |said: String| text::one_line(&transcript.env_words.hide(&said), DESCRIPTION_CHARS);
            described.insert(hash.clone(), description.map(masked));
        }
        if let Some(Some(description)) = described.get(&hash) {
            piece.text = format!("[an image: {description}]");
        }
    }
    if described == kept { Ok(()) } else { Home::write_state(&path, &serde_json::to_vec(&described)?) }
}

pub(super) fn forget(env: &Env, record: &SessionRecord) {
    let _ = std::fs::remove_file(descriptions_path(env, record));
}

/// Each has a folder of its own, because the server's abstract of a file is that of its folder.
fn describe_one(record: &SessionRecord, parent: &str, index: usize, image: &Image) -> Result<Option<String>> {
    let Some(bytes) = STANDARD.decode(&image.base64).ok().filter(|bytes| bytes.len() <= LARGEST_IMAGE) else {
        return Ok(None);
    };
    let extension = match &*image.mime_type {
        "image/jpeg" => "jpg",
        "image/webp" => "webp",
        "image/gif" => "gif",
        _ => "png",
    };
    let folder = format!("{parent}/{index:04}");
    let object = Object { uri: format!("{folder}/image-{index:04}.{extension}"), bytes };
    record.client.within(PATIENCE).describe(&folder, &object)
}

pub(super) fn discard(record: &SessionRecord, task_id: &str) -> Result<()> {
    let folder = folder(record, task_id);
    if record.client.exists(&folder)? { record.client.remove(&folder, true) } else { Ok(()) }
}
