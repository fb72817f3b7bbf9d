//! One memory, and the names that it goes by.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::{Problem, text};

use super::edit_history::EditHistory;
use crate::canonical::identity::sha256_hex;
use crate::config::{PurgedSessions, session_tag};
use crate::history;

/// The folder of every memory's URI. No server has it.
pub const FOLDER_URI: &str = "viking://memory";
/// How the name of a memory's searchable copy on the server begins, before its id.
pub(super) const COPY_PREFIX: &str = "copy_";
pub(super) const ID_DIGITS: usize = 10;
/// The most characters of a memory. It should say one thing, and embedding models refuse much longer texts.
const TEXT_LIMIT: usize = 8000;

pub(super) const RULE: &str = "rule";
pub(super) const PREFERENCE: &str = "preference";
pub(super) const DECISION: &str = "decision";
pub(super) const FACT: &str = "fact";
pub(super) const FIX: &str = "fix";
pub const KINDS: [&str; 5] = [RULE, PREFERENCE, DECISION, FACT, FIX];

/// Who sees a memory. It is also the path of its folder in the store.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Scope(String);

impl Scope {
    pub fn preferences() -> Self {
        Self("preferences".into())
    }

    /// Who is given its memories, in a message's words.
    pub fn audience(&self) -> &'static str {
        if *self == Self::preferences() { "all projects" } else { "this project" }
    }

    pub fn project(key: &str) -> Self {
        Self(format!("projects/{key}"))
    }

    /// The scope of one session, under `sessionScopedMemory`.
    pub fn session(session_id: &str) -> Self {
        Self(format!("sessions/{}", session_tag(session_id)))
    }

    pub fn project_key(&self) -> Option<&str> {
        self.0.strip_prefix("projects/")
    }

    pub fn session_tag(&self) -> Option<&str> {
        self.0.strip_prefix("sessions/")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A scope from a server or an imported file becomes a path, so only our own shapes pass.
impl TryFrom<String> for Scope {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let scope = Self(path);
        let is_name =
            |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        let is_ours =
            scope.project_key().or(scope.session_tag()).map_or(scope == Self::preferences(), is_name);
        if is_ours { Ok(scope) } else { Err(format!("`{}` is not a scope", text::one_line(&scope.0, 80))) }
    }
}

/// Who stands behind a memory, from the least trusted to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// Release 0.1.0 picked it up unasked and checked nothing, so it never enters a brief.
    Unchecked,
    /// The working model stored it, and the user's words do not back it. It is never given as a rule.
    Agent,
    /// Learning drew it from a session, and its quote was found there.
    Learned,
    #[default]
    User,
}

/// An unknown key is refused, because a misspelt `retired` would leave an old fact standing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Memory {
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub scope: Scope,
    /// `rule`, `preference`, `decision`, `fact`, `fix`, or another word that the user chose.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// When it was said, in ISO 8601.
    #[serde(skip_serializing_if = "is_default")]
    pub date: String,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub retired: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub retired_at: Option<String>,
    /// The memory is deleted, and this record remains so that no other machine brings it back.
    #[serde(skip_serializing_if = "is_default")]
    pub forgotten: bool,
    /// The id of the memory that this one retired.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: Option<String>,
    /// The turn that it came from, as `viking://past/SESSION/ENTRY`.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The words of that turn that it rests on.
    #[serde(skip_serializing_if = "is_default")]
    pub quote: String,
    /// Further words by which a prompt finds it.
    #[serde(skip_serializing_if = "is_default")]
    pub words: String,
    /// Where release 0.1.0 stored it.
    #[serde(skip_serializing_if = "is_default")]
    pub server_uri: Option<String>,
    /// The folder that it was made in, which `bypassPatterns` may bar later. It stays on this machine.
    #[serde(skip_serializing_if = "is_default")]
    pub folder: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub edits: EditHistory,
    /// The file that it was read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Memory {
    pub fn uri(&self) -> String {
        self.server_uri.clone().unwrap_or_else(|| format!("{FOLDER_URI}/{}", self.id))
    }

    pub fn is_current(&self) -> bool {
        !self.retired && !self.forgotten
    }

    /// Whether it tells a model how to behave, which only the user may decide.
    pub fn is_instruction(&self) -> bool {
        self.pinned || (self.origin >= Origin::Learned && [RULE, PREFERENCE].contains(&&*self.kind))
    }

    /// Its id and the start of its text, as a report names it.
    pub fn headline(&self) -> String {
        format!("{}: {}", self.id, text::one_line(&self.text, 200))
    }

    /// The date as `YYYY-MM-DD`.
    pub fn day(&self) -> &str {
        text::head(&self.date, 10)
    }

    /// The id of the session that it came from, if that is known.
    pub fn session_id(&self) -> Option<&str> {
        self.source.as_deref()?.strip_prefix(history::SCHEME)?.split('/').next()
    }

    /// The [`session_tag`] of the session that it came from, which a URI of release 0.1.0 has too.
    pub fn session_tag(&self) -> Option<String> {
        let in_uri = || Some(ReleasedUri::parse(self.server_uri.as_deref()?)?.tag.into());
        self.session_id().map(session_tag).or_else(in_uri)
    }

    /// As [`Self::session_tag`], and the tag of the session that alone sees it.
    pub fn session_tags(&self) -> impl Iterator<Item = String> {
        self.session_tag().into_iter().chain(self.scope.session_tag().map(String::from))
    }

    /// Whether it came from a purged session, and still has its text.
    pub fn is_from(&self, purged: &PurgedSessions) -> bool {
        !self.forgotten && self.session_tags().any(|tag| purged.has_tag(&tag))
    }

    pub fn retire(&mut self, at: &str) {
        (self.retired, self.retired_at, self.pinned) = (true, Some(at.into()), false);
    }

    /// What remains of a forgotten memory, which holds none of its text.
    pub fn tombstone(&self) -> Self {
        let Self { id, scope, replaces, edits, folder, file, .. } = self.clone();
        Self {
            id,
            scope,
            replaces,
            edits: edits.of_texts_alone(),
            folder,
            file,
            forgotten: true,
            ..Self::default()
        }
    }

    /// As [`Self::tombstone`], but it also deletes any edit that another machine made meanwhile.
    pub fn purged(&self) -> Self {
        Self { edits: EditHistory::default(), ..self.tombstone() }
    }
}

pub(super) fn random_id() -> String {
    format!("{:010x}", fastrand::u64(..1 << (4 * ID_DIGITS)))
}

/// An id that every machine derives alike from `seed`.
pub(super) fn derived_id(seed: &str) -> String {
    sha256_hex(seed)[..ID_DIGITS].into()
}

pub(super) fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

/// The id in an id, a memory's URI, the URI of its searchable copy, or the one that release 0.1.0 gave it.
pub fn id_in_uri(typed: &str) -> Option<String> {
    let typed = typed.trim().to_lowercase();
    let own = typed.strip_prefix(FOLDER_URI).and_then(|rest| rest.strip_prefix('/')).unwrap_or(&typed);
    let in_copy = typed.rsplit_once(COPY_PREFIX).map(|(_, rest)| text::head(rest, ID_DIGITS));
    let named = [Some(own), in_copy].into_iter().flatten().find(|id| is_id(id));
    named.map(Into::into).or_else(|| Some(derived_id(ReleasedUri::parse(&typed)?.path)))
}

/// Whether `typed` can only mean something on this machine: it is no URI or path, or lies below [`FOLDER_URI`].
pub fn is_local_name(typed: &str) -> bool {
    let typed = typed.trim().to_lowercase();
    !typed.contains('/') || crate::openviking::client::is_within(&typed, FOLDER_URI)
}

/// The parts of a URI under which release 0.1.0 stored a memory.
pub(super) struct ReleasedUri<'a> {
    /// What follows `memories/`.
    pub path: &'a str,
    pub scope: Scope,
    /// The session's tag, or `shell`.
    pub tag: &'a str,
    /// The category that it was stored under, or the day on which it was learned.
    pub label: &'a str,
}

impl<'a> ReleasedUri<'a> {
    pub fn parse(uri: &'a str) -> Option<Self> {
        let is_hex = |text: &str, digits| text.len() == digits && text.bytes().all(|b| b.is_ascii_hexdigit());
        let (_, path) = uri.split_once("/memories/").filter(|(root, _)| !root.contains("/peers/"))?;
        let (name, _) = path.strip_suffix(".md")?.rsplit_once('-').filter(|(_, hash)| is_hex(hash, 12))?;
        let (scope, tag, label) = match name.split('/').collect_vec()[..] {
            ["preferences", tag] => (Scope::preferences(), tag, PREFERENCE),
            ["projects", key, tag, label] => (Scope::project(key).0.try_into().ok()?, tag, label),
            _ => return None,
        };
        let is_released = (tag == "shell" || is_hex(tag, 16)) && !label.starts_with(COPY_PREFIX);
        is_released.then_some(Self { path, scope, tag, label })
    }
}

/// The kind that a category names. Any plain word will do, so that users can keep their own.
pub(super) fn kind_of(category: &str) -> String {
    let word = category.chars().filter(|c| c.is_alphabetic()).take(20).collect::<String>().to_lowercase();
    match word.trim_end_matches("es").trim_end_matches('s') {
        "" | "general" | "事实" => FACT.into(),
        "偏好" => PREFERENCE.into(),
        "决定" | "决策" => DECISION.into(),
        "修复" => FIX.into(),
        stem if stem.starts_with("preferenc") => PREFERENCE.into(),
        "rul" | "规则" => RULE.into(),
        stem @ (DECISION | FACT | FIX) => stem.into(),
        _ => word,
    }
}

/// `text` as a file keeps it: without control codes, or blanks at the ends of its lines.
pub(super) fn tidied(text: &str) -> String {
    text::printable(&text.replace(['\u{feff}', char::REPLACEMENT_CHARACTER], ""))
        .trim()
        .lines()
        .map(str::trim_end)
        .join("\n")
}

/// As [`tidied`], and an error if the text is empty or too long.
pub(super) fn checked_text(text: &str) -> Result<String, Problem> {
    let text = tidied(text);
    if text.is_empty() {
        Err(Problem::new("invalidInput", "there is nothing to remember").hint("give the fact as text"))
    } else if text.chars().count() > TEXT_LIMIT {
        let message = format!("a fact may have {TEXT_LIMIT} characters at most");
        Err(Problem::new("invalidInput", message).hint("split it into facts that each stand alone"))
    } else {
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_a_memory_gives_its_id() {
        let copy = "viking://user/u/memories/projects/app-1/shell/copy_0123456789-0123456789ab.md";
        for name in [" 0123456789\n", "VIKING://memory/0123456789", copy] {
            assert_eq!(id_in_uri(name).as_deref(), Some("0123456789"));
        }
        let released = |root| id_in_uri(&format!("{root}/memories/preferences/shell-0123456789ab.md"));
        assert!(
            released("viking://user/u").is_some() && released("viking://user") == released("viking://user/u")
        );
        assert_eq!(id_in_uri("viking://user/u/memories/events/move.md"), None);
    }

    #[test]
    fn a_scope_cannot_leave_the_store() {
        for path in ["projects/../x", "projects/", "/etc", "sessions/a/b", "projects/a\\b", ""] {
            assert!(Scope::try_from(path.to_owned()).is_err(), "{path}");
        }
    }

    #[test]
    fn a_category_may_be_plural_or_the_user_s_own() {
        let kinds = ["Rules", "preferences", "fixes", "general", "", "Gotchas!"].map(kind_of);
        assert_eq!(kinds, ["rule", "preference", "fix", "fact", "fact", "gotchas"]);
    }
}
