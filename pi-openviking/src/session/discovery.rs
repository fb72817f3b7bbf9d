//! Finds the agents' session files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Either::{Left, Right};
use itertools::Itertools;
use shared::config::{ConfigScope, Layer};
use shared::{Observer, Places};

use super::{Agent, FileStamp, SessionHeader};

/// A folder in which an agent keeps sessions, or a folder above those.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SessionFolder {
    agent: Agent,
    path: PathBuf,
    /// How deep its subfolders hold sessions. Those beside the logs of Claude Code and Gemini CLI are subagents'.
    levels_below: usize,
}

pub struct FoundFile {
    pub agent: Agent,
    pub path: PathBuf,
    pub stamp: FileStamp,
}

/// The folders of Pi's sessions: its own, and those that the user moved it to.
pub fn pi_folders(places: &Places) -> Vec<SessionFolder> {
    let folder = |path| SessionFolder { agent: Agent::Pi, path, levels_below: usize::MAX };
    folders(places).into_iter().map(folder).collect()
}

/// The folders of the sessions of another agent, whose own folder is `home`.
pub fn folders_in(agent: Agent, home: &Path) -> Vec<SessionFolder> {
    let (names, levels_below): (&[&str], _) = match agent {
        Agent::Pi => (&[], 0),
        Agent::ClaudeCode => (&["projects"], 1),
        Agent::Codex => (&["sessions", "archived_sessions"], usize::MAX),
        Agent::GeminiCli => (&["tmp"], 1),
    };
    names.iter().map(|name| SessionFolder { agent, path: home.join(name), levels_below }).collect()
}

/// Every session file of Pi's, sorted by path.
pub fn all(places: &Places, observer: &dyn Observer) -> Vec<PathBuf> {
    stamped(&pi_folders(places), &[], observer).into_iter().map(|file| file.path).collect()
}

/// The session files in `folders`, sorted by path, without the folders in the sorted list `skipped`. Every search
/// starts here, so a file costs one system call, and two threads share the folders.
pub fn stamped(folders: &[SessionFolder], skipped: &[PathBuf], observer: &dyn Observer) -> Vec<FoundFile> {
    let mut walk = SessionWalk::default();
    for folder in folders.iter().unique().filter(|folder| folder.path.is_dir()) {
        walk.list(folder, observer);
    }
    let (own, other): (Vec<_>, Vec<_>) = walk
        .pending
        .drain(..)
        .enumerate()
        .partition_map(|(at, it)| if at % 2 == 0 { Left(it) } else { Right(it) });
    walk.pending = own;
    let other = (!other.is_empty()).then(|| SessionWalk { pending: other, ..SessionWalk::default() });
    let walks = std::iter::once(walk).chain(other);
    let mut files = shared::threads::each(walks, |walk| walk.finish(skipped, observer)).into_iter().concat();
    files.sort_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
    files.dedup_by(|left, right| left.path.as_os_str() == right.path.as_os_str());
    files
}

#[derive(Default)]
struct SessionWalk {
    pending: Vec<SessionFolder>,
    files: Vec<FoundFile>,
    /// The link targets seen so far. Each is followed once, so that a loop of links ends.
    linked: HashSet<PathBuf>,
}

impl SessionWalk {
    fn finish(mut self, skipped: &[PathBuf], observer: &dyn Observer) -> Vec<FoundFile> {
        while let Some(folder) = self.pending.pop() {
            if skipped.binary_search(&folder.path).is_err() {
                self.list(&folder, observer);
            }
        }
        self.files.sort_unstable_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
        self.files
    }

    fn list(&mut self, folder: &SessionFolder, observer: &dyn Observer) {
        let listed = folder.path.read_dir().and_then(|mut entries| {
            entries.try_for_each(|entry| entry.map(|entry| self.add(folder, &entry)))
        });
        // A project of Gemini CLI has no `chats` until its first session.
        if let Some(error) = listed.err().filter(|error| error.kind() != std::io::ErrorKind::NotFound) {
            observer.warn(&format!("some sessions cannot be listed: {}: {error}", folder.path.display()));
        }
    }

    fn add(&mut self, folder: &SessionFolder, entry: &std::fs::DirEntry) {
        let &SessionFolder { agent, levels_below, .. } = folder;
        let (path, mut metadata) = (entry.path(), entry.metadata().ok());
        if metadata.as_ref().is_some_and(std::fs::Metadata::is_symlink) {
            let is_new =
                path.canonicalize().is_ok_and(|to| !folder.path.starts_with(&to) && self.linked.insert(to));
            metadata = path.metadata().ok().filter(|_| is_new);
        }
        match metadata {
            Some(found) if found.is_dir() && levels_below > 0 => {
                let path = if agent == Agent::GeminiCli { path.join("chats") } else { path };
                self.pending.push(SessionFolder { agent, path, levels_below: levels_below - 1 });
            }
            Some(found) if found.is_file() && is_session_file(agent, &path) => {
                self.files.push(FoundFile { agent, path, stamp: FileStamp::of(&found) });
            }
            _ => {}
        }
    }
}

/// The project's most recently written session of Pi's.
pub fn latest(places: &Places) -> Option<PathBuf> {
    let project = places.project.to_string_lossy();
    let name = format!("--{}--", project.trim_start_matches(['/', '\\']).replace(['/', '\\', ':'], "-"));
    let mut folders = folders(places);
    folders[0].push(name);
    let listed = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let files = listed.map(|entry| entry.path()).filter(|path| is_jsonl(path) && path.is_file());
    let modified = |path: &PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let of_project = |header: SessionHeader| header.cwd.as_deref() == Some(&places.project);
    files.sorted_by_cached_key(modified).rfind(|path| SessionHeader::read(path).is_ok_and(of_project))
}

/// The folders that hold sessions, with Pi's default first.
fn folders(places: &Places) -> Vec<PathBuf> {
    let settings = Layer::read_json(places.agent_dir.join("settings.json"), ConfigScope::User).ok();
    let configured = settings.and_then(|layer| layer.get::<String>("sessionDir").ok().flatten());
    let moved = [places.var("PI_CODING_AGENT_SESSION_DIR"), configured.as_deref()];
    let moved = moved.into_iter().flatten().filter(|dir| !dir.is_empty()).map(|dir| places.resolve(dir));
    std::iter::once(places.agent_dir.join("sessions")).chain(moved).collect()
}

fn is_session_file(agent: Agent, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    match agent {
        Agent::Pi => is_jsonl(path),
        // Older versions kept a subagent's log beside the sessions.
        Agent::ClaudeCode => is_jsonl(path) && !name.starts_with(b"agent-"),
        // A compressed log is listed so that `status` counts it as unreadable.
        Agent::Codex => {
            is_jsonl(path) || (name.ends_with(b".jsonl.zst") && !path.with_extension("").exists())
        }
        // Resuming copies an older version's document into a journal beside it.
        Agent::GeminiCli => {
            is_jsonl(path) || (name.ends_with(b".json") && !path.with_extension("jsonl").exists())
        }
    }
}

pub(super) fn is_jsonl(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"))
}
