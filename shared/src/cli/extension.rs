//! Installs the Pi extension that a binary carries inside it.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::Ui;
use crate::files::{self, WriteMode};
use crate::{Observer, Places, Problem, links};

const RUNNER: &str = include_str!("../../extension/binary.ts");
const TOOLS: &str = include_str!("../../extension/tools.ts");
/// The folder that extensions import `binary.ts` and `tools.ts` from in this repository. An install puts all
/// files in one folder, and rewrites the imports.
const SHARED_DIR: &str = "../../shared/extension/";
/// The folder that extensions import `chat.ts` from. A tool that calls models lists that file among its own.
const CHAT_DIR: &str = "../../shared/chat/extension/";
/// Says where the binary is, and marks the folder as ours.
const MARKER: &str = "binary.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A tool's TypeScript files, as `(name, text)`. The first must be `index.ts`.
pub struct Extension {
    pub tool: &'static str,
    pub files: &'static [(&'static str, &'static str)],
}

impl Extension {
    /// Writes the extension into Pi's folder and gives its path.
    pub fn install(&self, places: &Places) -> Result<PathBuf> {
        let dir = places.agent_dir.join("extensions").join(self.tool);
        links::check_folder(&dir)?;
        if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) && !dir.join(MARKER).exists() {
            let problem = Problem::new("conflict", format!("{} holds another extension", dir.display()));
            bail!(problem.hint("move that folder out of `extensions`, then run this again"));
        }
        let write = |name: &str, text: &str| {
            let path = dir.join(name);
            if std::fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
                return Ok(());
            }
            files::write_through_link(&path, text.as_bytes(), WriteMode::Durable)
        };
        fs_err::create_dir_all(&dir)?;
        // The marker is created before any temporary file, so that an interrupted install is recognised as ours.
        fs_err::OpenOptions::new().create(true).append(true).open(dir.join(MARKER))?;
        write(MARKER, &json!({ "path": std::env::current_exe()? }).to_string())?;
        write("binary.ts", RUNNER)?;
        write("tools.ts", TOOLS)?;
        // Pi loads a folder as soon as it has `index.ts`, so the files are written in reverse.
        for (name, text) in self.files.iter().rev() {
            write(name, &text.replace(SHARED_DIR, "./").replace(CHAT_DIR, "./"))?;
        }
        Ok(dir)
    }

    /// The `install-extension` command.
    pub(super) fn install_and_report(&self, places: &Places, ui: &Ui) -> Result<()> {
        if let Some(problem) = crate::original_extension::installed(self.tool, places) {
            return Err(problem.into());
        }
        let dir = self.install(places)?;
        if std::env::current_exe()?.iter().any(|part| part == "_npx") {
            ui.warn(
                "this binary is in npx's cache, which npm may empty; `pi install` of the package keeps it",
            );
        }
        let text =
            format!("Installed the extension in {}.\nStart Pi, or type /reload in it.", places.show(&dir));
        ui.report(&json!({ "path": dir }), |_| text)
    }
}

/// Warns when the extension that started us belongs to another release, or runs in a Pi that is too old.
pub(super) fn check_version(places: &Places, ui: &Ui) {
    if let Some(Err(why)) = places.var("PI_TOOLKIT_PI_VERSION").map(crate::pi_version::check) {
        ui.warn(&why);
    }
    if let Some(theirs) = places.var("PI_TOOLKIT_EXTENSION_VERSION").filter(|theirs| *theirs != VERSION) {
        ui.warn(&format!(
            "the extension is version {theirs} but its binary is {VERSION}; \
             update the older one (`install-extension` writes the binary's own)"
        ));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_runner_has_the_version_of_the_binaries() {
        assert!(super::RUNNER.contains(&format!("const VERSION = \"{}\";", super::VERSION)));
    }
}
