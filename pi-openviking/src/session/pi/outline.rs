//! A branch as Pi sends it to a model: the tokens of each entry, after edits and compactions.

use std::cell::{LazyCell, OnceCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Result;
use serde::Serialize;

use super::{Session, TreeEntry};
use crate::canonical::Value;
use crate::mask::EnvWords;
use crate::session::masking::env_words;

/// The `type` in the details of a compaction that a checkpoint answered.
pub const OUR_COMPACTION: &str = "openviking-active-context";

/// The newest compaction. Like all positions in this file, `at` and `kept` are indices into the branch.
#[derive(Debug)]
pub struct Compaction {
    pub at: usize,
    /// The first entry that it kept.
    pub kept: usize,
    /// The archive whose checkpoint was used as its summary, if any.
    pub archive_id: Option<String>,
}

/// Identifies one of the messages that Pi holds in memory. The default matches no message.
#[derive(Debug, Default, Serialize)]
pub struct MessageKey {
    role: String,
    timestamp: Option<u64>,
    /// How many messages before it have the same role and time.
    twins: usize,
}

pub struct Outline<'a> {
    pub session: &'a Session,
    pub branch: &'a [usize],
    /// The position of each edited entry, and that of its last edit.
    pub edits: BTreeMap<usize, usize>,
    pub compaction: Option<Compaction>,
    /// For each position, the tokens from there to the end, not counting compaction summaries.
    tokens_from: Vec<u64>,
    env_words: OnceCell<EnvWords>,
}

impl<'a> Outline<'a> {
    pub fn of(session: &'a Session, branch: &'a [usize]) -> Result<Self> {
        let entry = |at: usize| &session.entries()[branch[at]];
        let positions = LazyCell::new(|| branch.iter().copied().zip(0..).collect::<HashMap<_, usize>>());
        let position = |index: usize| positions.get(&index).copied();
        let mut edits = BTreeMap::new();
        for (at, &index) in branch.iter().enumerate() {
            edits.extend(session.edit_target(index)?.and_then(position).map(|target| (target, at)));
        }
        let read_compaction = |at: usize| {
            session.with_json(branch[at], |json| {
                let kept = json.text("firstKeptEntryId").and_then(|id| position(session.tree.find(&id)?));
                let ours =
                    json.get("details").filter(|it| it.text("type").as_deref() == Some(OUR_COMPACTION));
                let archive_id = ours.and_then(|it| it.text("sourceArchiveId")).map(Into::into);
                Compaction { at, kept: kept.unwrap_or(at).min(at), archive_id }
            })
        };
        let compaction =
            (0..branch.len()).rfind(|&at| entry(at).is_compaction()).map(read_compaction).transpose()?;
        let mut tokens_from = vec![0; branch.len() + 1];
        for at in (0..branch.len()).rev() {
            let is_message = !entry(at).is_edit() && !entry(at).is_compaction();
            let tokens = if is_message { entry(edits.get(&at).copied().unwrap_or(at)).tokens } else { 0 };
            tokens_from[at] = tokens_from[at + 1] + u64::from(tokens);
        }
        Ok(Self { session, branch, edits, compaction, tokens_from, env_words: OnceCell::new() })
    }

    /// `text` without credentials, including those that the session read from `.env` files.
    pub fn masked(&self, text: &str) -> Result<String> {
        let read = self.env_words.get().is_none().then(|| env_words(self.session)).transpose()?;
        Ok(self.env_words.get_or_init(|| read.unwrap_or_default()).hide(text))
    }

    pub fn entry(&self, at: usize) -> &TreeEntry {
        &self.session.entries()[self.branch[at]]
    }

    pub fn id(&self, at: usize) -> &str {
        self.session.tree.id(self.branch[at])
    }

    /// The first entry that Pi itself would send.
    pub fn kept(&self) -> usize {
        self.compaction.as_ref().map_or(0, |compaction| compaction.kept)
    }

    pub fn tokens(&self, entries: Range<usize>) -> u64 {
        self.tokens_from[entries.start] - self.tokens_from[entries.end]
    }

    pub fn tokens_from(&self, start: usize) -> u64 {
        self.tokens_from[start]
    }

    /// The tokens of the messages that Pi itself would send.
    pub fn tokens_in_pi(&self) -> u64 {
        let summary = self.compaction.as_ref().map_or(0, |compaction| self.entry(compaction.at).tokens);
        u64::from(summary) + self.tokens_from(self.kept())
    }

    /// The ids of the edits that apply to `entries`.
    pub fn edits_of(&self, entries: Range<usize>) -> Vec<String> {
        self.edits.range(entries).map(|(_, &edit)| self.id(edit).into()).collect()
    }

    /// The start of a tail that holds everything from `boundary` on. An archive may end between a call and
    /// its result, and the tail then starts with the call.
    pub fn tail_start(&self, boundary: usize) -> Option<usize> {
        let in_step = |&at: &usize| self.entry(at).is_reply() || self.entry(at).is_tool_result();
        let is_split =
            (boundary..self.branch.len()).find(in_step).is_some_and(|at| self.entry(at).is_tool_result());
        let call = (0..boundary).rfind(|&at| is_split && self.entry(at).is_reply());
        call.or_else(|| (boundary..self.branch.len()).find(|&at| !self.entry(at).is_compaction()))
    }

    /// The prompt that opened the turn in which a tail begins.
    pub fn turn_prompt(&self, start: usize) -> Option<usize> {
        let turn = self.entry(start).turn()?;
        self.branch[..start].iter().rposition(|&index| index == turn)
    }

    /// The provider's token count for the last reply, plus an estimate for the entries after it. It is 0 if
    /// no reply follows the entry `since` and the last compaction.
    pub fn reported_tokens(&self, since: Option<&str>) -> Result<u64> {
        let is_recent = |&at: &usize| !self.entry(at).is_compaction() && Some(self.id(at)) != since;
        let mut recent = (0..self.branch.len()).rev().take_while(is_recent);
        let Some(at) = recent.find(|&at| self.entry(at).is_reply()) else { return Ok(0) };
        let usage = |json: Value| json.get("message")?.get("usage")?.count("totalTokens");
        let counted = self.session.with_json(self.branch[at], usage)?.filter(|&tokens| tokens > 0);
        Ok(counted.map_or(0, |tokens| tokens + self.tokens_from(at + 1)))
    }

    /// The key of the message that Pi makes of an entry, if it makes one.
    pub fn message_key(&self, at: usize) -> Result<Option<MessageKey>> {
        let Some((role, timestamp)) = self.role_and_time(at)? else { return Ok(None) };
        let mut twins = 0;
        for before in (self.kept()..at).rev() {
            match self.role_and_time(before)? {
                Some((_, time)) if time < timestamp => break,
                Some((other, time)) if other == role && time == timestamp => twins += 1,
                _ => {}
            }
        }
        Ok(Some(MessageKey { role, timestamp, twins }))
    }

    /// `None` if the entry is no message, is a system prompt, or was removed by the user.
    fn role_and_time(&self, at: usize) -> Result<Option<(String, Option<u64>)>> {
        let removes = |edit: Value| edit.get("replacement").is_some_and(Value::is_null);
        if let Some(&edit) = self.edits.get(&at)
            && self.session.with_json(self.branch[edit], removes)?
        {
            return Ok(None);
        }
        self.session.with_json(self.branch[at], |json| {
            let time =
                || json.text("timestamp")?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok();
            let (role, timestamp) = match (&*json.text("type")?, json.get("message")) {
                ("message", Some(message)) => (message.text("role")?, message.count("timestamp")),
                ("custom_message", _) => ("custom".into(), time()),
                ("branch_summary", _) if json.text("summary").is_some() => ("branchSummary".into(), time()),
                _ => return None,
            };
            (role != "system").then(|| (role.into(), timestamp))
        })
    }
}
