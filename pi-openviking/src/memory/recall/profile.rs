//! Loads the user's profile and preferences, which a session is given when it starts.

use anyhow::Result;

use super::RecallBlock;
use crate::memory::{FileStat, Memory};
use crate::openviking::client::concurrently;

/// Only this many of the newest preferences are loaded, because each costs a request while a prompt may be
/// waiting. Older ones still come through recall.
const MAX_FILES: usize = 24;
const ENTRY_CHARS: usize = 500;

/// The server's profile of the user, and their newest preferences.
pub(super) fn load(memory: &Memory) -> Result<RecallBlock> {
    let mut files: Vec<FileStat> = memory.store.list(&memory.preferences(), true)?.unwrap_or_default();
    if memory.recalls_extracted() {
        let entities = format!("{}/memories/entities", memory.root);
        files.extend(memory.store.list(&entities, true)?.unwrap_or_default());
    }
    files.retain(|file| !file.is_dir && !file.uri.contains("/."));
    let rank = |file: &FileStat| {
        (file.uri.starts_with(&memory.preferences()), file.mod_time.clone(), file.uri.clone())
    };
    files.sort_by_cached_key(|file| std::cmp::Reverse(rank(file)));

    let profile = format!("{}/memories/profile.md", memory.root);
    let uris: Vec<&str> =
        [&*profile].into_iter().chain(files.iter().take(MAX_FILES).map(|file| &*file.uri)).collect();
    let texts = concurrently(&uris, |uri| memory.text(&memory.store, uri))?;

    let budget = memory.env.config.recall.profile_token_budget;
    let mut block = RecallBlock::new(budget);
    for (uri, text) in uris.into_iter().zip(texts) {
        // The profile itself may take half of the budget.
        let chars = if uri == profile { budget as usize * 2 } else { ENTRY_CHARS };
        if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
            block.add(&text, uri, chars);
        }
    }
    Ok(block)
}
