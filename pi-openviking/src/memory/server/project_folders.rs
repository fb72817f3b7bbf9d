//! Which folders a project's memory has, and which of them a search looks in.

use super::ServerMemory;
use crate::openviking::client::SHARED_RESOURCES;

/// The folders where the server's own extraction put memories for the original. They belong to no project.
const EXTRACTED: [&str; 8] =
    ["entities", "events", "cases", "patterns", "experiences", "trajectories", "tools", "skills"];

impl ServerMemory<'_> {
    pub fn project(&self) -> String {
        format!("{}/memories/projects/{}", self.root, self.repository.key)
    }

    pub fn resources(&self) -> String {
        format!("{}/resources/projects/{}", self.root, self.repository.key)
    }

    /// The one folder that all projects share.
    pub fn preferences(&self) -> String {
        format!("{}/memories/preferences", self.root)
    }

    /// Whether recall also searches the [`EXTRACTED`] folders. It does if `sessionScopedMemory` is set at
    /// all, to true or false, as in the original.
    pub fn recalls_extracted(&self) -> bool {
        self.env.config.session_scoped_memory.is_some()
    }

    /// The folders that a search looks in. `widely` adds those that belong to no project.
    pub fn targets(&self, widely: bool) -> Vec<String> {
        let folders =
            |key| ["memories", "resources"].map(|kind| format!("{}/{kind}/projects/{key}", self.root));
        let mut targets: Vec<_> =
            self.repository.keys().flat_map(folders).chain([self.preferences()]).collect();
        if widely {
            targets.extend(EXTRACTED.map(|kind| format!("{}/memories/{kind}", self.root)));
            let others = ["memories/profile.md", "skills", "peers"];
            targets.extend(others.map(|path| format!("{}/{path}", self.root)));
            targets.extend((!self.env.isolates_sessions()).then(|| SHARED_RESOURCES.into()));
        }
        targets
    }
}
