//! Checks each change that the model proposes against the session, and turns those that pass into memories.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::text;

use super::log::{LogLine, SessionLog, Voice};
use super::reply::{Action, Proposal};
use crate::history::EntryAddress;
use crate::memory::changes::retired_with_copies;
use crate::memory::record::{FIX, KINDS, PREFERENCE, RULE, kind_of, random_id, tidied};
use crate::memory::store::{MatchFilter, MemoryIndex};
use crate::memory::{ForgottenList, Memory, Origin, ProjectMemory, TextFingerprint};

const TEXT_CHARS: usize = 600;
const QUOTE_CHARS: usize = 200;
const WORDS_CHARS: usize = 400;
/// A text with this share of its words from pasted text or an error alone was taken from there.
const MOST_FROM_OUTSIDE: f32 = 0.34;
/// The least share of an instruction's words that the user must have typed. The model adds a subject and a reason.
const LEAST_FROM_USER: f32 = 0.25;

/// A proposal that was not applied.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub text: String,
    pub reason: String,
}

pub struct Review<'a> {
    pub project: &'a ProjectMemory<'a>,
    pub session_id: &'a str,
    pub log: &'a SessionLog,
    /// The memories that the prompt showed.
    pub shown: &'a [Memory],
    pub forgotten: &'a ForgottenList,
}

impl Review<'_> {
    /// The memories to save, and the proposals that failed a check.
    pub fn run(&self, index: &MemoryIndex, proposals: &[Proposal]) -> Result<(Vec<Memory>, Vec<Rejection>)> {
        let (mut changed, mut rejected) = (Vec::<Memory>::new(), Vec::new());
        for proposal in proposals {
            let target = proposal.memory.filter(|_| proposal.action != Action::Add);
            let shown = target.and_then(|number| self.shown.get(number.checked_sub(1)?));
            // The user or another process may have changed the memory while the model was answering.
            let stored = shown.map(|memory| index.by_id(&memory.id)).transpose()?.flatten();
            let old = stored.map(|memory| index.current_of(memory)).transpose()?.flatten();
            match self.check(proposal, old.as_ref()) {
                Ok(source) => {
                    for memory in self.apply(index, proposal, source, old.as_ref())? {
                        if changed
                            .iter()
                            .all(|it| it.id != memory.id && (it.retired || it.text != memory.text))
                        {
                            changed.push(memory);
                        }
                    }
                }
                Err(reason) => {
                    let text =
                        old.filter(|_| proposal.text.is_empty()).map_or(proposal.text.clone(), |it| it.text);
                    let text = text::one_line(&self.project.masked(&text), TEXT_CHARS);
                    rejected.push(Rejection { text, reason: reason.into() });
                }
            }
        }
        Ok((changed, rejected))
    }

    /// The line that the proposal quotes, or why it is rejected.
    fn check(&self, proposal: &Proposal, old: Option<&Memory>) -> Result<&LogLine, &'static str> {
        let Proposal { action, text, quote, .. } = proposal;
        let source = self.log.source_of(quote).ok_or("its quote is not from the user or a reply")?;
        let kind = if *action == Action::Retire { String::new() } else { kind_of(&proposal.kind) };
        // A successor inherits a pin, and so becomes an instruction whatever its kind.
        let instructs = *action != Action::Retire
            && ([RULE, PREFERENCE].contains(&&*kind) || old.is_some_and(|it| it.pinned));
        if instructs || old.is_some_and(Memory::is_instruction) {
            let (said, new) = (TextFingerprint::of(&source.text), TextFingerprint::of(text));
            let subject = TextFingerprint::of(old.map_or("", |old| &old.text));
            let is_on_it = said.shared_stems(&new) + said.shared_stems(&subject) > 0;
            let typed = new.share_in(&TextFingerprint::of(&self.log.text_of(&[Voice::User])));
            if source.voice != Voice::User || !is_on_it || (instructs && typed < LEAST_FROM_USER) {
                return Err("only the user's own words make or end a rule, a preference or a pinned memory");
            }
        }
        let trusted: &[_] =
            if instructs { &[Voice::User] } else { &[Voice::User, Voice::Reply, Voice::Remark, Voice::Call] };
        match action {
            Action::Retire if old.is_none() => Err("it names no current memory"),
            Action::Retire => Ok(source),
            _ if text.is_empty() || text.chars().count() > TEXT_CHARS => Err("its text is empty or too long"),
            _ if !KINDS.contains(&&*kind) => Err("it is of no kind that is kept"),
            // A fix has to name its error, which comes from outside.
            _ if (instructs || kind != FIX)
                && self.log.share_from_outside(text, trusted) >= MOST_FROM_OUTSIDE =>
            {
                Err("it comes from pasted text or a tool's output")
            }
            _ if self.forgotten.blocks(text) => Err("the user had it forgotten"),
            _ => Ok(source),
        }
    }

    fn apply(
        &self,
        index: &MemoryIndex,
        proposal: &Proposal,
        source: &LogLine,
        old: Option<&Memory>,
    ) -> Result<Vec<Memory>> {
        let time = format!("{:.3}", source.time.parse::<jiff::Timestamp>().unwrap_or_default());
        // An old session that is read late knows less than the memory does.
        let newer = old.filter(|old| old.date > time);
        let mut new = (proposal.action != Action::Retire).then(|| self.memory(proposal, source, &time));
        if let Some(memory) = &mut new {
            if let Some(newer) = newer {
                memory.retire(&newer.date);
            }
            let known =
                index.by_text(&memory.text)?.into_iter().filter(|it| it.is_current() || memory.retired);
            match known.into_iter().find(|it| it.scope == memory.scope) {
                Some(_) if memory.retired => new = None,
                // Saying it again backs what was unchecked before, and keeps an older session from retiring it.
                Some(known) => {
                    let kind =
                        if known.origin < Origin::Learned { memory.kind.clone() } else { known.kind.clone() };
                    let (origin, date) =
                        (known.origin.max(Origin::Learned), known.date.clone().max(time.clone()));
                    let is_news = (origin, &date) != (known.origin, &known.date)
                        || old.is_some_and(|it| it.id != known.id);
                    new = is_news.then_some(Memory { kind, date, origin, ..known });
                    if new.is_none() {
                        return Ok(Vec::new());
                    }
                }
                None if was_retired_since(index, memory)? => return Ok(Vec::new()),
                None => {}
            }
        }
        // One project's exception does not end a preference for all the others.
        let is_exception =
            |old: &Memory| old.kind == PREFERENCE && new.as_ref().is_some_and(|it| it.scope != old.scope);
        let is_same = |old: &Memory| new.as_ref().is_some_and(|it| it.id == old.id);
        let Some(old) = old.filter(|old| newer.is_none() && !is_exception(old) && !is_same(old)) else {
            return Ok(new.into_iter().collect());
        };
        if let Some(memory) = &mut new {
            memory.succeed(old);
        }
        Ok(new.into_iter().chain(retired_with_copies(index, old, &time)?).collect())
    }

    fn memory(&self, proposal: &Proposal, source: &LogLine, time: &str) -> Memory {
        let kind = kind_of(&proposal.kind);
        let cleaned = |text, chars| text::one_line(&self.project.masked(text), chars);
        let turn = EntryAddress { session_id: self.session_id.into(), entry_id: source.entry_id.clone() };
        Memory {
            id: random_id(),
            text: tidied(&cleaned(&proposal.text, TEXT_CHARS)),
            scope: self.project.scope_for(&kind),
            kind,
            date: time.into(),
            origin: Origin::Learned,
            source: Some(turn.to_string()),
            quote: cleaned(&proposal.quote, QUOTE_CHARS),
            words: cleaned(&proposal.words, WORDS_CHARS),
            folder: Some(self.project.folder.clone()),
            ..Memory::default()
        }
    }
}

/// Whether `memory` says again what was retired after its date, as happens when an old session is read again.
fn was_retired_since(index: &MemoryIndex, memory: &Memory) -> Result<bool> {
    let said = TextFingerprint::of(&memory.text);
    let is_same = |old: &Memory| {
        old.retired_at.as_ref().is_none_or(|at| *at > memory.date)
            && said.restates(&TextFingerprint::of(&old.text))
    };
    Ok(index.matches(&memory.text, MatchFilter::Retired, 5)?.iter().any(|it| is_same(&it.memory)))
}
