//! The check after a purge, which says where the session or the text is still found.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use walkdir::WalkDir;

use super::{Purge, PurgePlan, TextMatcher};
use crate::config::Env;
use crate::history;

/// The folders of our home that hold programs, not data.
const PROGRAMS: [&str; 4] = ["bin", "cache", "python", "venv"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurgeOutcome {
    /// Nothing of the purged data is left on the server or in the index.
    pub verified: bool,
    /// Session ids and URIs of which the server still has something, or may have.
    pub remaining: Vec<String>,
    /// Pi's files that still hold the session or the text.
    pub pi_files: Vec<PathBuf>,
    /// Files of a managed server that hold the text and that no route serves, such as logs and backups.
    pub other_files: Vec<PathBuf>,
}

pub(super) fn run(purge: &Purge, plan: &PurgePlan, remaining: Vec<String>) -> Result<PurgeOutcome> {
    let indexed = history::session_ids(purge.env);
    let is_indexed = plan.sessions.iter().any(|session| indexed.contains(&session.session_id));
    let (mut pi_files, mut other_files) = (Vec::new(), Vec::new());
    for file in plan.sessions.iter().flat_map(|session| &session.files) {
        if purge.text().map_or(Ok(true), |text| text.is_in_session(file))? {
            pi_files.push(file.clone());
        }
    }
    if let Some(text) = purge.text() {
        pi_files.extend(outputs_holding(purge.env, text));
        other_files = files_holding(&purge.env.home.dir, text);
    }
    Ok(PurgeOutcome { verified: remaining.is_empty() && !is_indexed, remaining, pi_files, other_files })
}

pub(super) fn files_holding(home: &Path, text: &TextMatcher) -> Vec<PathBuf> {
    let is_program = |name: &std::ffi::OsStr| PROGRAMS.iter().any(|program| name == *program);
    let walk =
        WalkDir::new(home).into_iter().filter_entry(|it| it.depth() > 3 || !is_program(it.file_name()));
    let files = walk.flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
    files.filter(|file| text.is_in_file(file).unwrap_or(false)).collect()
}

/// Pi saves a long output of a command in the folder for temporary files.
fn outputs_holding(env: &Env, text: &TextMatcher) -> Vec<PathBuf> {
    let folder = ["TMPDIR", "TMP", "TEMP"].iter().find_map(|name| env.places.var(name)).unwrap_or("/tmp");
    let is_output = |entry: &std::fs::DirEntry| {
        ["pi-bash-", "pi-output-"].iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
    };
    let outputs = Path::new(folder).read_dir().into_iter().flatten().flatten().filter(is_output);
    outputs.map(|entry| entry.path()).filter(|file| text.is_in_file(file).unwrap_or(false)).collect()
}
