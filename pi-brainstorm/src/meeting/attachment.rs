//! Reads the files or the Pi conversation attached to a topic. A meeting keeps its own copy of each.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chat::fit;
use serde::{Deserialize, Serialize};
use shared::{Places, Problem};

use crate::record;
use crate::seat::{project_view, secret_files};

const LARGEST_FILE: u64 = 4 << 20;
/// A conversation is cut to this many tokens, more than any seat could read beside the record.
const LONGEST_CONVERSATION: usize = 500_000;
pub(super) const CONVERSATION: &str = "the user's conversation so far";

#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    /// Stored in a private file that git ignores, since the user shared it with a panel and not with a
    /// repository.
    #[serde(skip)]
    pub text: String,
}

impl Attachment {
    pub fn file(path: &Path, places: &Places) -> Result<Self> {
        let path = places.resolve(path);
        let name = places.show(&path);
        ensure!(!path.is_dir(), unusable(&name, "it is a folder"));
        if project_view::holds_secrets(&path, places) {
            let hint = "to send it to every seat all the same, attach a copy under another name";
            bail!(refusal("refused", &name, "such a file usually holds secrets").hint(hint));
        }
        ensure!(path.exists(), unusable(&name, "there is no such file"));
        Self::read(File::open(&path).with_context(|| format!("cannot attach {name}"))?, &name)
    }

    pub fn piped(stdin: impl Read) -> Result<Self> {
        Self::read(stdin, "the piped input")
    }

    fn read(source: impl Read, name: &str) -> Result<Self> {
        let text = record::read_body(source, LARGEST_FILE, name)?;
        ensure!(!text.contains('\0'), unusable(name, "it is not text"));
        ensure!(!text.trim().is_empty(), unusable(name, "it is empty"));
        if secret_files::is_secret_text(&text) {
            let why = "it holds keys, a cluster's logins or Terraform's state";
            bail!(refusal("refused", name, why).hint("attach a copy without the secrets"));
        }
        Ok(Self { name: public_name(name).into(), text })
    }

    /// `text` is what [`super::conversation`] made of a Pi session.
    pub fn conversation(text: &str) -> Result<Self> {
        let empty = Problem::new("usage", "the Pi conversation is still empty");
        ensure!(!text.is_empty(), empty.hint("leave out --conversation"));
        Ok(Self { name: CONVERSATION.into(), text: fit::shorten(text, LONGEST_CONVERSATION) })
    }
}

fn refusal(kind: &'static str, name: &str, why: &str) -> Problem {
    Problem::new(kind, format!("cannot attach {name}: {why}"))
}

fn unusable(name: &str, why: &str) -> Problem {
    refusal("usage", name, why).hint("attach text files, by their path from the project")
}

/// The name under which a file is stored and shown to seats, given its path as [`Places::show`] writes it. The
/// path of a file outside the project is private, so only its file name is kept.
pub fn public_name(shown: &str) -> &str {
    let path = Path::new(shown);
    let is_outside = path.has_root() || path.starts_with("~");
    path.file_name().and_then(|name| name.to_str()).filter(|_| is_outside).unwrap_or(shown)
}

/// `topic` with each path of an `attached` file replaced by its [`public_name`], since the topic is stored and sent too.
pub fn with_public_names(topic: &str, attached: &[PathBuf], places: &Places) -> String {
    let mut spellings = Vec::new();
    for typed in attached {
        let whole = places.resolve(typed);
        let shown = places.show(&whole);
        let name = public_name(&shown).to_owned();
        let paths = [typed.display().to_string(), whole.display().to_string(), shown];
        spellings.extend(paths.map(|path| (path, name.clone())));
    }
    spellings.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    spellings.iter().fold(topic.to_owned(), |topic, (path, name)| {
        let mut pieces = topic.split(path.as_str());
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |before, after| {
            let ends_another_path =
                before.ends_with(|c: char| c.is_ascii_alphanumeric() || "._-~".contains(c));
            before + if ends_another_path { path } else { name } + after
        })
    })
}
