//! Deleting a resource, or a memory that only the server has.

use anyhow::{Result, ensure};

use super::permissions::{CheckedUri, Permission, refused};
use super::read::found;
use super::{DetailLevel, ServerMemory};
use crate::memory::{ForgottenList, TextFingerprint};
use crate::openviking::client::is_within;

impl ServerMemory<'_> {
    /// Deletes what `uri` names and nothing else. Gives its full URI.
    pub fn forget(&self, uri: &str) -> Result<String> {
        let CheckedUri { uri, access, store } = self.locate(uri)?;
        ensure!(access == Permission::Forget, refused(&uri, "is not this project's to forget"));
        let file = found(store.stat(&uri)?, &uri)?;
        if !is_within(&uri, &format!("{}/resources/projects", self.root)) {
            ensure!(!file.is_dir, refused(&uri, "is a folder, and memories are forgotten one at a time"));
            let text = found(store.read(&uri, DetailLevel::Full)?, &uri)?;
            let key = if is_within(&uri, &self.preferences()) { "preferences" } else { &self.repository.key };
            // The memory itself is deleted last, so that an interrupted command can be run again.
            ForgottenList::add(self.env, key, vec![TextFingerprint::of(&text)])?;
        }
        store.delete(&uri, file.is_dir).map(|()| uri)
    }

    pub fn may_forget(&self, uri: &str) -> bool {
        self.locate(uri).is_ok_and(|checked| checked.access == Permission::Forget)
    }
}
