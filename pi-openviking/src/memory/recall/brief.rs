//! The block that a session starts with: the user's rules and preferences, where the last session stopped, and then
//! the facts that matter most, as far as `profileTokenBudget` reaches.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use shared::{Observer, text};

use super::overruling::{later_memory, retired_since, share_subject};
use super::past_sessions::Excerpt;
use super::server_query::PendingQuery;
use super::{RecallBlock, RecallRequest, RecallResult, Urgency, handoff};
use crate::config::Env;
use crate::memory::replica::{Replica, ReplicaPart};
use crate::memory::server::ServerMemory;
use crate::memory::store::{Importance, MemoryIndex};
use crate::memory::{self, ForgottenList, Memory, ProjectMemory, TextFingerprint, learn};

/// The search for facts that still fit ends after this many that do not.
const MOST_MISFITS: usize = 5;
/// The first exchange with a server fetches every memory that release 0.1.0 kept there, so it gets more time.
const FIRST_CONTACT_WAIT: Duration = Duration::from_secs(3);
const PROMPT_BYTES: usize = 160;
const REPLY_BYTES: usize = 420;

pub fn brief(env: &Env, request: &RecallRequest, observer: &dyn Observer) -> Result<RecallResult> {
    if request.is_barred(env) {
        return Ok(RecallResult::default());
    }
    // The brief lasts for the whole session, so it first takes in what the last session or another machine changed.
    let own = request.session_id.as_deref();
    let wait = if ReplicaPart::of(env, own).is_first_contact() { FIRST_CONTACT_WAIT } else { Duration::ZERO };
    let exchange = request.has_server(env).then(|| PendingQuery::start(env, request, "profile", exchange));
    let project = ProjectMemory::open(env, &env.places.project, &request.session())?;
    let last_turn = if env.isolates_sessions() { Vec::new() } else { handoff::last_turn(env, request) };
    let miss = exchange.and_then(|exchange| exchange.answer(wait).err());
    if request.urgency != Urgency::Hook {
        learn::wait_for_running(env, &project.repository);
    }

    let forgotten = ForgottenList::load(env, &project.repository)?;
    let unread = learn::unread_statements(env, &project.repository, own);
    let unread = unread.into_iter().map(|(text, time)| (TextFingerprint::of(&text), time)).collect_vec();
    let brief = project.with_index(|index| {
        index.flaws.iter().for_each(|flaw| observer.warn(flaw));
        let mut brief = Brief {
            project: &project,
            forgotten: &forgotten,
            unread: &unread,
            block: RecallBlock::for_brief(env.config.recall.profile_token_budget).within(request.max_bytes),
            texts: HashSet::new(),
            given: 0,
            left_out: 0,
            has_handoff: false,
        };
        brief.fill(index, &last_turn).map(|()| brief)
    })?;
    if brief.left_out > 0 {
        let (memories, budget) = (memory::count(brief.left_out), env.config.recall.profile_token_budget);
        observer.warn(&format!(
            "the brief of {budget} tokens has no room for {memories} that you pinned\n\
             hint: unpin or shorten some, or raise `profileTokenBudget`"
        ));
    }
    let parts = [
        (brief.given > 0).then(|| memory::count(brief.given)),
        brief.has_handoff.then(|| "where the last session stopped".into()),
    ];
    let summary = format!("Started with {}", parts.into_iter().flatten().join(" and "));
    let block = brief.block.finish();
    Ok(RecallResult { summary: block.as_ref().map(|_| summary), block, miss })
}

fn exchange(memory: &ServerMemory, request: &RecallRequest) -> Result<()> {
    let part = ReplicaPart::of(memory.env, request.session_id.as_deref());
    Replica::open(part, &memory.store.server)?.exchange().map(drop)
}

struct Brief<'a> {
    project: &'a ProjectMemory<'a>,
    forgotten: &'a ForgottenList,
    /// What the user said in the last session, and when, if no model has read that yet.
    unread: &'a [(TextFingerprint, String)],
    block: RecallBlock,
    texts: HashSet<String>,
    given: usize,
    /// How many pinned memories did not fit.
    left_out: usize,
    has_handoff: bool,
}

impl Brief<'_> {
    fn fill(&mut self, index: &MemoryIndex, last_turn: &[Excerpt]) -> Result<()> {
        self.block.section("The user's rules:");
        self.add(index, Importance::Pinned..=Importance::Pinned)?;
        self.add(index, Importance::Rule..=Importance::Rule)?;
        self.block.section("The user's preferences:");
        self.add(index, Importance::Preference..=Importance::Preference)?;
        self.add_handoff(index, last_turn)?;
        self.block.section("Decisions and facts:");
        self.add(index, Importance::Fix..=Importance::Replacement)
    }

    fn add(&mut self, index: &MemoryIndex, importance: std::ops::RangeInclusive<Importance>) -> Result<()> {
        let mut misfits = 0;
        for memory in index.by_importance(importance) {
            let memory = memory?;
            let text = self.project.masked(&memory.text);
            if self.forgotten.hides(&memory)
                || self.may_be_reversed(&memory)
                || !self.texts.insert(text.clone())
            {
                continue;
            }
            // Half of a pinned rule could mean something else.
            let chars = if memory.pinned {
                usize::MAX
            } else {
                self.project.env.config.recall.max_content_chars as usize
            };
            if self.block.add_line(&text, &memory.id, chars) {
                self.given += 1;
            } else if memory.pinned {
                self.left_out += 1;
            } else if misfits == MOST_MISFITS {
                break;
            } else {
                misfits += 1;
            }
        }
        Ok(())
    }

    /// Whether the user has taken up a fact's subject since. It then waits for a prompt, which gets their words too.
    fn may_be_reversed(&self, memory: &Memory) -> bool {
        let stems = TextFingerprint::of(&memory.text);
        !memory.is_instruction()
            && self.unread.iter().any(|(said, time)| *time > memory.date && share_subject(&stems, said))
    }

    fn add_handoff(&mut self, index: &MemoryIndex, turn: &[Excerpt]) -> Result<()> {
        let Some(last) = turn.last() else { return Ok(()) };
        let shortened = |Excerpt { label, text, .. }: &Excerpt| {
            let limit = if label == handoff::USER { PROMPT_BYTES } else { REPLY_BYTES };
            // A reply ends with what is still to do, so more of its end is kept.
            let kept = (limit / 3, " […] ", limit * 2 / 3);
            format!(
                "{label}: {}",
                text::without_middle(&text::one_line(text, usize::MAX), limit, kept, char::len_utf8)
            )
        };
        let is_forgotten = turn.iter().any(|it| self.forgotten.is_mentioned_in(&it.text));
        let mut parts = turn.iter().map(shortened).collect_vec();
        if is_forgotten || retired_since(index, &parts.join(" "), &last.time)?.is_some() {
            return Ok(());
        }
        // A later memory often just records the prompt's aside, and the reply still says where the work stands.
        for at in (0..parts.len()).rev() {
            if later_memory(index, &parts[at], &last.time, &[])?.is_some() {
                parts.remove(at);
            }
        }
        let said = parts.join(" ");
        if !said.is_empty() {
            self.block.section(format!("Where the last session stopped, on {}:", text::head(&last.time, 10)));
            self.has_handoff = self.block.add_line(&said, &turn[0].uri, usize::MAX);
        }
        Ok(())
    }
}
