//! What a user or a model does to memories on request: remember, edit, pin, retire and forget.

use anyhow::{Result, ensure};
use itertools::Itertools;
use shared::Problem;

use super::own_words::own_words;
use super::project::existing;
use super::record::{FACT, RULE, checked_text, kind_of, random_id};
use super::store::{MatchFilter, MemoryIndex};
use super::{Actor, ForgottenList, Memory, Origin, ProjectMemory, TextFingerprint};
use crate::config::sent_blocks;
use crate::history::{self, EntryAddress};
use crate::session::Leaf;
use crate::session::transcript::{Transcript, TranscriptItemKind};

const MOST_SIMILAR: usize = 3;
/// How a standing rule begins.
const RULE_OPENINGS: [&str; 10] =
    ["always ", "never ", "don't ", "do not ", "总是", "始终", "永远", "一律", "不要", "禁止"];
/// How many of the user's last prompts may back what a model remembers.
const BACKING_TURNS: usize = 2;
/// The share of a text's words that those prompts must have, apart from those with which a model reports a wish.
const LEAST_BACKED: f32 = 0.8;
const REPORTING_WORDS: &str = "user prefers wants likes always never use project 用户 希望 偏好";

#[derive(Debug, Default)]
pub struct NewMemory<'a> {
    pub text: &'a str,
    /// A word for its kind, or nothing.
    pub category: &'a str,
    pub pin: bool,
    /// The id or URI of the memory that it retires.
    pub replaces: Option<&'a str>,
}

#[derive(Debug)]
pub struct Remembered {
    pub memory: Memory,
    pub retired: Vec<Memory>,
    /// Current memories on the same subject, which it may contradict.
    pub similar: Vec<Memory>,
    /// A credential in the text was masked.
    pub masked: bool,
    /// A message for each item of the memory files that cannot be read.
    pub flaws: Vec<String>,
}

/// The kind of a memory that was given none.
pub(super) fn guessed_kind(text: &str) -> &'static str {
    let opening = shared::text::head(text, 10).to_lowercase().replace('’', "'");
    if RULE_OPENINGS.iter().any(|word| opening.starts_with(word)) { RULE } else { FACT }
}

impl Actor {
    pub fn check_is_user(self, action: &str) -> Result<(), Problem> {
        let problem = Problem::new("refused", format!("only the user may {action}"));
        let hint =
            "the user can do it in a shell outside the agent, and in Pi change memories with /viking memory";
        if self == Self::User { Ok(()) } else { Err(problem.hint(hint)) }
    }

    fn check_may_change(self, memory: &Memory) -> Result<(), Problem> {
        if memory.pinned { self.check_is_user("change a pinned memory") } else { Ok(()) }
    }
}

/// `memory` and its current copies, retired at the time `at`. Two machines may each have stored the same text.
pub(super) fn retired_with_copies(index: &MemoryIndex, memory: &Memory, at: &str) -> Result<Vec<Memory>> {
    let mut copies = index.by_text(&memory.text)?;
    copies.retain(|copy| {
        copy.is_current() && (copy.id == memory.id || (copy.scope == memory.scope && !copy.pinned))
    });
    for copy in &mut copies {
        copy.retire(at);
    }
    Ok(copies)
}

impl Memory {
    /// Makes this the successor of `old`. It joins the same file, so that both changes are one write.
    pub(super) fn succeed(&mut self, old: &Self) {
        self.replaces = Some(old.id.clone());
        self.pinned |= old.pinned;
        if self.scope == old.scope && self.file.is_none() {
            self.file.clone_from(&old.file);
        }
    }
}

impl ProjectMemory<'_> {
    /// Stores a text, or gives the current memory that has it already.
    pub fn remember(&self, new: &NewMemory, actor: Actor) -> Result<Remembered> {
        if new.pin {
            actor.check_is_user("pin a memory")?;
        }
        let typed = checked_text(new.text)?;
        let text = self.masked(&typed);
        let only_secret =
            Problem::new("invalidInput", "the text is only a credential, and those are not stored");
        ensure!(text != crate::mask::MASK, only_secret.hint("say where it is kept instead"));
        let (source, is_backed) = self.source_of(&text)?;
        let origin = if actor == Actor::User || is_backed { Origin::User } else { Origin::Agent };
        let writer = self.store.lock()?;
        let now = shared::clock::now();
        let mut done = self.with_index(|index| {
            let old = new.replaces.map(|name| replaced(index, name, actor)).transpose()?;
            let kind = match &old {
                _ if !new.category.trim().is_empty() => kind_of(new.category),
                Some(old) => old.kind.clone(),
                None => guessed_kind(&text).into(),
            };
            let scope = self.scope_for(&kind);
            let known = index.by_text(&text)?.into_iter().find(|it| it.is_current() && it.scope == scope);
            let mut memory = known.unwrap_or_else(|| {
                let (id, text, date, source) = (random_id(), text.clone(), now.clone(), source.clone());
                let (kind, folder) = (kind.clone(), Some(self.folder.clone()));
                Memory { id, text, scope, kind, date, origin, source, folder, ..Memory::default() }
            });
            if origin >= memory.origin {
                // Saying it again keeps an older session, read late, from retiring it.
                memory.date.clone_from(&now);
                if !new.category.trim().is_empty() {
                    memory.kind = kind;
                }
            }
            (memory.origin, memory.pinned) = (memory.origin.max(origin), memory.pinned || new.pin);
            let mut retired = Vec::new();
            if let Some(old) = old.filter(|old| old.id != memory.id) {
                memory.succeed(&old);
                retired = retired_with_copies(index, &old, &now)?;
                retired.retain(|it| it.id != memory.id);
            }
            let is_other = |it: &Memory| it.id != memory.id && retired.iter().all(|old| old.id != it.id);
            let similar = self.similar(index, &text, is_other)?;
            Ok(Remembered { memory, retired, similar, masked: text != typed, flaws: index.flaws.clone() })
        })?;
        let mut changed = [std::slice::from_ref(&done.memory), &done.retired].concat();
        writer.save(&mut changed)?;
        done.memory = changed.swap_remove(0);
        Ok(done)
    }

    /// The current memories that share the most with `text`, among those that `is_wanted` accepts.
    fn similar(
        &self,
        index: &MemoryIndex,
        text: &str,
        is_wanted: impl Fn(&Memory) -> bool,
    ) -> Result<Vec<Memory>> {
        let matches = index
            .matches(&text.replace(crate::mask::MASK, ""), MatchFilter::Asked, MOST_SIMILAR + 3)?
            .into_iter();
        let close = matches.filter(|it| it.score >= 0.35).map(|it| it.memory).filter(is_wanted);
        Ok(close.take(MOST_SIMILAR).map(|it| Memory { text: self.masked(&it.text), ..it }).collect())
    }

    /// The caller's present turn, and whether the user's own last words say much of `text`.
    fn source_of(&self, text: &str) -> Result<(Option<String>, bool)> {
        let Some(session_id) = self.session.id.clone() else { return Ok((None, false)) };
        let whole = Some(format!("{}{session_id}", history::SCHEME));
        let session = self.session.file.as_ref().and_then(|file| self.env.open_any_session(file).ok());
        let Some(session) = session.filter(|it| it.id() == session_id) else { return Ok((whole, false)) };
        let leaf = self.session.leaf.clone().filter(|id| session.tree.find(id).is_some());
        let branch = session.branch(&leaf.map_or(Leaf::Last, Leaf::Named))?;
        let opens_turn = |&at: &usize| session.entries()[branch[at]].is_prompt();
        let prompts: Vec<usize> = (0..branch.len()).rev().filter(opens_turn).take(BACKING_TURNS).collect();
        let mut said = String::new();
        for &at in &prompts {
            let items = Transcript::of(&session, &branch, at..at + 1)?.items;
            let typed = items.iter().filter(|item| item.kind == TranscriptItemKind::User);
            // A question has the words of an order without giving it.
            let own = typed.map(|item| own_words(&item.text)).collect::<Vec<_>>().join("\n");
            said.extend(
                own.split_inclusive(['.', '!', '?', '\n', '。', '！', '？'])
                    .filter(|it| !it.ends_with(['?', '？'])),
            );
            said.push('\n');
        }
        let entry_id = prompts.first().map(|&at| session.tree.id(branch[at]).to_owned());
        let source = entry_id.map(|entry_id| EntryAddress { session_id, entry_id }.to_string());
        let claim = TextFingerprint::of(text).without(&TextFingerprint::of(REPORTING_WORDS));
        Ok((source.or(whole), claim.share_in(&TextFingerprint::of(&said)) >= LEAST_BACKED))
    }

    /// Gives a memory another text, another kind, or both.
    pub fn edit(
        &self,
        name: &str,
        text: Option<&str>,
        category: Option<&str>,
        actor: Actor,
    ) -> Result<Memory> {
        let text = text.map(checked_text).transpose()?.map(|text| self.masked(&text));
        let writer = self.store.lock()?;
        let old = self.get(name)?;
        actor.check_may_change(&old)?;
        if old.is_instruction() || category.is_some() {
            actor.check_is_user("edit a rule or a preference, or change a memory's kind")?;
        }
        let kind = category.map_or(old.kind.clone(), kind_of);
        let mut new = Memory { text: text.unwrap_or(old.text.clone()), kind, ..old.clone() };
        if actor == Actor::User {
            new.origin = Origin::User;
        }
        if new.text != old.text {
            new.date = shared::clock::now();
        }
        let mut changed = vec![new.clone()];
        // A preference that becomes a rule of this project, or the reverse, moves to another scope.
        if self.scope_for(&new.kind) != self.scope_for(&old.kind) {
            let (scope, id) = (self.scope_for(&new.kind), random_id());
            new = Memory { id, scope, file: None, server_uri: None, ..new };
            changed = vec![new, old.clone()];
            changed[0].succeed(&old);
            changed[1].retire(&shared::clock::now());
        }
        writer.save(&mut changed)?;
        Ok(changed.swap_remove(0))
    }

    pub fn set_pinned(&self, names: &[&str], pinned: bool, actor: Actor) -> Result<Vec<Memory>> {
        actor.check_is_user("pin or unpin a memory")?;
        self.change_each(names, |_, memory| {
            let problem = Problem::new("retired", "a retired memory cannot be pinned");
            ensure!(
                !(pinned && memory.retired),
                problem.hint("`memory retire --undo ID` makes it current again")
            );
            Ok(vec![Memory { pinned, ..memory }])
        })
    }

    pub fn set_retired(&self, names: &[&str], retired: bool, actor: Actor) -> Result<Vec<Memory>> {
        let now = shared::clock::now();
        self.change_each(names, |index, memory| {
            actor.check_may_change(&memory)?;
            if retired {
                return retired_with_copies(index, &memory, &now);
            }
            actor.check_is_user("bring a memory back")?;
            Ok(Vec::from_iter(memory.retired.then(|| Memory { retired, date: now.clone(), ..memory })))
        })
    }

    /// Saves what `change` makes of each named memory, or nothing if it fails for one. Gives them as they now are.
    fn change_each(
        &self,
        names: &[&str],
        change: impl Fn(&MemoryIndex, Memory) -> Result<Vec<Memory>>,
    ) -> Result<Vec<Memory>> {
        let writer = self.store.lock()?;
        let mut changed: Vec<Memory> = self.with_index(|index| {
            names.iter().map(|name| change(index, existing(index, name)?)).flatten_ok().collect()
        })?;
        changed = changed.into_iter().unique_by(|memory| memory.id.clone()).collect();
        writer.save(&mut changed)?;
        self.with_index(|index| names.iter().map(|name| existing(index, name)).collect())
    }

    /// Deletes the memories that `select` picks, and keeps them from being learned again.
    pub fn forget(
        &self,
        select: impl Fn(&MemoryIndex) -> Result<Vec<Memory>>,
        actor: Actor,
    ) -> Result<Vec<Memory>> {
        let writer = self.store.lock()?;
        let memories = self.with_index(select)?;
        memories.iter().try_for_each(|memory| actor.check_may_change(memory))?;
        sent_blocks::blank(&self.env.home, |line| memories.iter().any(|memory| line.contains(&memory.id)))?;
        // The memory itself goes last, so that an interrupted command can be run again.
        ForgottenList::add_memories(self.env, &memories)?;
        writer.save(&mut memories.iter().map(Memory::tombstone).collect::<Vec<_>>())?;
        Ok(memories)
    }
}

/// The memory that `name` asks to replace. If that was replaced already, it is the one that holds now.
fn replaced(index: &MemoryIndex, name: &str, actor: Actor) -> Result<Memory> {
    let named = existing(index, name)?;
    let old = index.current_of(named.clone())?.unwrap_or(named);
    actor.check_may_change(&old)?;
    Ok(old)
}
