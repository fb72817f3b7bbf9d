//! Looks inside a skill before it is installed: its licence, its needs, and what it grants, runs or hides.
//!
//! A notice states a fact with its file and line. Having none does not make a skill safe, and nothing here says so.

mod downloads;
mod grants;
mod hidden;
mod needs;
mod references;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use shared::observer::Silent;
use shared::text;

pub use self::hidden::{as_rendered, revealed};
use crate::library::Library;
use crate::skill::bundle::Bundle;
use crate::skill::{self, FILE_NAME, Ignores};

/// Each finder reports at most this many places in one file.
const MAX_PER_FILE: usize = 20;
const TEXT_LIMIT: usize = 16 << 20;
const TEXT_SHOWN: usize = 160;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Inspection {
    pub license: Option<String>,
    pub needs: Vec<String>,
    pub notices: Vec<Notice>,
    /// The skills beside this one whose files it refers to.
    pub siblings: Vec<Sibling>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Sibling {
    pub name: String,
    /// Its skill file.
    pub path: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NoticeKind {
    /// A command that runs when the skill loads.
    Command,
    Hook,
    /// A download that is piped to a shell.
    Download,
    /// Text that a reader would not see.
    Hidden,
    /// Tools that the skill grants, or a server that it installs.
    Tools,
    /// A reference to a file that the installed skill will lack.
    Missing,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub kind: NoticeKind,
    pub file: String,
    pub line: usize,
    pub text: String,
    /// Whether a model may pull the skill only after the user's yes.
    pub needs_approval: bool,
    /// The skill that has the missing file.
    #[serde(skip)]
    sibling: Option<Sibling>,
    /// A hash of `text` before it was cut, so that a change at the end of a long command counts as new.
    #[serde(skip)]
    identity: u64,
}

/// One text file of a skill.
struct TextFile<'a> {
    path: &'a str,
    text: &'a str,
}

impl TextFile<'_> {
    fn is_markdown(&self) -> bool {
        Path::new(self.path).extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"))
    }

    /// Whether it is the skill's own file, and not that of a skill inside it.
    fn is_skill_file(&self) -> bool {
        self.path.eq_ignore_ascii_case(FILE_NAME)
    }

    /// Whether its path ends in `name`, which is in lower case. Some agents load a skill inside a skill.
    fn is_named(&self, name: &str) -> bool {
        Path::new(&self.path.to_lowercase()).ends_with(name)
    }

    /// A notice about the line that holds the byte `at`.
    fn notice(&self, kind: NoticeKind, at: usize, text: &str) -> Notice {
        Notice {
            kind,
            file: self.path.into(),
            line: 1 + memchr::memchr_iter(b'\n', &self.text.as_bytes()[..at]).count(),
            text: text::one_line(text::head(text, 8 * TEXT_SHOWN), TEXT_SHOWN),
            needs_approval: matches!(kind, NoticeKind::Command | NoticeKind::Hook | NoticeKind::Download),
            sibling: None,
            identity: xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
        }
    }

    /// Each line, with the byte at which it starts.
    fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        self.text
            .split_inclusive('\n')
            .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
    }
}

/// Whether `bytes` start like no text. One NUL is not enough for that, or it could hide a file from inspection.
fn is_binary(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(8192)];
    let odd = String::from_utf8_lossy(start)
        .chars()
        .filter(|&c| c == char::REPLACEMENT_CHARACTER || text::is_control_code(c) && c != '\r')
        .count();
    !skill::is_utf16(bytes) && start.contains(&0) && odd * 10 > start.len()
}

impl Inspection {
    /// Inspects `files`, the skill in the folder `dir` of the source whose top is `root`.
    pub fn of(files: &Bundle, dir: &Path, root: &Path) -> Self {
        let mut notices = Vec::new();
        for (path, content) in &files.files {
            let unread = TextFile { path, text: "" };
            if is_binary(&content.bytes) && !unread.is_markdown() && !content.bytes.starts_with(b"#!") {
                continue;
            }
            if content.bytes.len() > TEXT_LIMIT {
                let notice =
                    unread.notice(NoticeKind::Hidden, 0, "over 16 MiB of text, which is not looked into");
                notices.push(Notice { needs_approval: true, ..notice });
                continue;
            }
            let text = skill::text(&content.bytes);
            let file = TextFile { path, text: &text };
            notices.extend(grants::find(&file));
            notices.extend(downloads::find(&file).take(MAX_PER_FILE));
            notices.extend(hidden::invisible_text(&file).take(MAX_PER_FILE));
            notices.extend(hidden::escaped_text(&file));
            if file.is_markdown() {
                notices.extend(hidden::unrendered(&file).take(MAX_PER_FILE));
            }
            notices.extend(references::find(&file, files, dir, root));
        }
        notices.sort_by_key(|it| (!it.needs_approval, it.kind, !it.file.eq_ignore_ascii_case(FILE_NAME)));
        let siblings = notices.iter().filter_map(|notice| notice.sibling.clone()).unique().collect();
        let (license, needs) = needs::license_and_needs(files, root);
        Self { license, needs, notices, siblings }
    }

    /// Inspects all files of the skill at `file` in `library`, unless they are too large to pull.
    pub fn read(file: &Path, library: &Library) -> Option<Self> {
        let files = Bundle::of_library(file, &library.root, Ignores::default(), &Silent).ok()?;
        Some(Self::of(&files, file.parent()?, library.source_root()))
    }

    /// Drops what is said about the siblings that will be there.
    pub fn forget_siblings(&mut self, is_present: impl Fn(&Sibling) -> bool) {
        self.siblings.retain(|sibling| !is_present(sibling));
        self.notices.retain(|notice| notice.sibling.as_ref().is_none_or(|it| self.siblings.contains(it)));
    }

    /// Drops the words of comments and hidden elements, for a report that a model will read.
    pub fn withhold_hidden_text(&mut self) {
        for notice in self.notices.iter_mut().filter(|it| it.kind == NoticeKind::Hidden && !it.needs_approval)
        {
            notice.text = "a comment or a hidden element".into();
        }
    }

    pub fn needs_approval(&self) -> bool {
        self.notices.iter().any(|notice| notice.needs_approval)
    }

    /// The notices that `earlier`, another version of the skill, does not have on any line.
    pub fn new_since(self, earlier: &Self) -> Vec<Notice> {
        let known: foldhash::HashSet<_> =
            earlier.notices.iter().map(|it| (it.kind, &it.file, it.identity)).collect();
        self.notices.into_iter().filter(|it| !known.contains(&(it.kind, &it.file, it.identity))).collect()
    }

    /// The licence, the needs and up to `limit` notices, as indented lines.
    pub fn render(&self, limit: usize) -> String {
        let mut out = format!("  licence   {}\n", self.license.as_deref().unwrap_or("none stated"));
        for need in &self.needs {
            let _ = writeln!(out, "  needs     {need}");
        }
        out + &render_notices(&self.notices, limit)
    }
}

impl NoticeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Hook => "hook",
            Self::Download => "download",
            Self::Hidden => "hidden",
            Self::Tools => "tools",
            Self::Missing => "missing",
        }
    }
}

/// Up to `limit` of `notices` as indented lines, and how many more of each kind there are.
pub fn render_notices(notices: &[Notice], limit: usize) -> String {
    let (shown, rest) = notices.split_at(limit.min(notices.len()));
    let mut out = String::new();
    for Notice { kind, file, line, text, .. } in shown {
        let _ = writeln!(out, "  {:9} {}:{line}  {text}", kind.name(), text::one_line(file, 200));
    }
    if !rest.is_empty() {
        let _ = writeln!(out, "  and more: {}", count_by_kind(rest));
    }
    out
}

/// How many `notices` there are of each kind, as in `1 hook, 3 missing`.
pub fn count_by_kind(notices: &[Notice]) -> String {
    let counts = notices.iter().map(|notice| notice.kind).sorted().dedup_with_count();
    counts.map(|(count, kind)| format!("{count} {}", kind.name())).join(", ")
}
