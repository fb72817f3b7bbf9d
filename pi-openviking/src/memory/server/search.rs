//! Searching the server by meaning.

use anyhow::{Result, ensure};

use super::permissions::{CheckedUri, Permission, refused};
use super::{ServerMemory, ServerStorage, TextHit};
use crate::config::{session_dir, write_state};
use crate::openviking::client::is_within;
use crate::session::transcript::without_middle;

/// Embedding models read little more than this many bytes, and some refuse the rest.
const QUERY_LIMIT: usize = 1500;

impl ServerMemory<'_> {
    /// The best matches within `scope`, or else in all that this project can reach.
    pub fn search(&self, query: &str, scope: Option<&str>, limit: usize) -> Result<Vec<TextHit>> {
        let CheckedUri { uri, access, store } = self.locate(scope.unwrap_or("viking://"))?;
        // In the root, or another folder above several projects, only this project's folders are searched.
        let mut targets = if access == Permission::List { self.targets(true) } else { vec![uri.clone()] };
        targets.retain(|target| uri == self.root || is_within(target, &uri));
        ensure!(!targets.is_empty(), refused(&uri, "holds nothing of this project"));
        let mut hits = self.find(&store, query, &targets, limit + 10)?;
        if let Some((store, folder)) = scope.is_none().then(|| self.left_by_original()).flatten() {
            hits.extend(self.find(&store, query, &[folder], limit)?);
            hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        }
        hits.truncate(limit);
        Ok(hits)
    }

    /// The folder of the session's own user, if the original began the session and put memories there.
    /// We never add any, so a marker file saves asking again about an empty one.
    fn left_by_original(&self) -> Option<(ServerStorage, String)> {
        let id = self.session_id.as_deref().filter(|_| self.env.config.session_scoped_memory.is_none())?;
        let marker =
            Some(session_dir(self.env, id).join("no-own-memories")).filter(|marker| !marker.exists())?;
        let store = self.store.of_user(&self.env.storage_user(id)?).ok()?;
        let folder = format!("{}/memories", store.root());
        if !store.has_files(&folder).ok()? {
            let _ = write_state(&marker, b"");
            return None;
        }
        Some((store, folder))
    }

    /// `text` as a query: masked, and short enough to embed.
    fn query(&self, text: &str) -> String {
        without_middle(self.masked(text).trim(), QUERY_LIMIT)
    }

    /// Searches `targets`. The query and the hits are masked.
    pub fn find(
        &self,
        store: &ServerStorage,
        query: &str,
        targets: &[String],
        limit: usize,
    ) -> Result<Vec<TextHit>> {
        let (settings, mut hits) = (self.env.config.recall, Vec::new());
        let found = store.search(&self.query(query), targets, limit, settings.score_threshold)?;
        for mut hit in found {
            // The server keeps a file's summary only in the index, so a rebuilt index may have none.
            if hit.text.trim().is_empty() && hit.uri.contains("/resources/") {
                let text = self.text(store, &hit.uri)?.unwrap_or_default();
                hit.text = shared::text::one_line(&text, settings.max_content_chars as usize);
            }
            if !hit.text.trim().is_empty() {
                hits.push(TextHit { text: self.masked(&hit.text), ..hit });
            }
        }
        Ok(hits)
    }
}
