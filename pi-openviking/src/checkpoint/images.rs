//! Having the server's model describe an archive's images, so that no base64 goes into a prompt.

use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use shared::text;

use crate::record::Record;
use crate::remote::Object;
use crate::transcript::{Image, Transcript};

/// Each costs a model call, so only this many of an archive's last images are described.
const MOST_IMAGES: usize = 12;
const LARGEST_IMAGE: usize = 8 << 20;
const DESCRIPTION_CHARS: usize = 1500;
const PATIENCE: Duration = Duration::from_mins(3);

fn folder(record: &Record, task_id: &str) -> String {
    format!("{}/checkpoint-inputs/v1/{task_id}", record.layout.root)
}

/// Puts descriptions in the place of images. One that the model cannot describe stays a bare mention.
pub(super) fn describe(record: &Record, task_id: &str, transcript: &mut Transcript) -> Result<()> {
    let mut images: Vec<(Image, Option<String>)> = Vec::new();
    for piece in transcript.pieces.iter_mut().rev() {
        let Some(image) = piece.image.take() else { continue };
        let known = images.iter().position(|(seen, _)| seen.base64 == image.base64);
        if known.is_none() && images.len() < MOST_IMAGES {
            let description = describe_one(record, &folder(record, task_id), images.len(), &image)?;
            let masked = |said: String| text::one_line(&transcript.env_words.hide(&said), DESCRIPTION_CHARS);
            images.push((image, description.map(masked)));
        } else if known.is_none() {
            continue;
        }
        if let Some(description) = &images[known.unwrap_or(images.len() - 1)].1 {
            piece.text = format!("[an image: {description}]");
        }
    }
    Ok(())
}

/// Each has a folder of its own, because the server's abstract of a file is that of its folder.
fn describe_one(record: &Record, parent: &str, index: usize, image: &Image) -> Result<Option<String>> {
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
    record.client.clone().within(PATIENCE).describe(&folder, &object)
}

pub(super) fn discard(record: &Record, task_id: &str) -> Result<()> {
    let folder = folder(record, task_id);
    if record.client.exists(&folder)? { record.client.remove(&folder, true) } else { Ok(()) }
}
