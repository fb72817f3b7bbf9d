//! Where the project's last session stopped, read from its last turn with no model.

use anyhow::Result;
use shared::observer::Silent;

use super::past_sessions::Excerpt;
use super::{RecallRequest, Urgency};
use crate::config::Env;
use crate::history::{self, EntryAddress};
use crate::memory::own_words::own_words;
use crate::session::transcript::{Transcript, TranscriptItem, TranscriptItemKind};
use crate::session::{Leaf, Session};

/// A last turn with less text than this is a goodbye, and the turn before it says more.
const SHORT_TURN: usize = 60;
/// A session of one reply in which the user typed less than this is a greeting, and is passed over.
const GREETING: usize = 10;
/// How far back to look for a turn that says something, in turns and in sessions.
const LOOKED_AT: usize = 3;
/// The label of a prompt.
pub const USER: &str = "User";

/// The user's last prompt and the reply to it, after the turns before if it is short.
pub fn last_turn(env: &Env, request: &RecallRequest) -> Vec<Excerpt> {
    // A hook goes on to search for its prompt, so the index is opened once for both.
    let files = match request.urgency {
        Urgency::Hook => request.index.newest_session_files(env, request.scope(), request.urgency.indexing()),
        _ => history::newest_session_files(env, request.scope(), &Silent),
    };
    let files = files.into_iter().take(LOOKED_AT);
    // A session that cannot be read is passed over, since the brief is of use without it.
    let mut turns = files.filter_map(|file| of_session(&env.open_any_session(&file).ok()?).ok()?);
    turns.next().unwrap_or_default()
}

fn of_session(session: &Session) -> Result<Option<Vec<Excerpt>>> {
    let (branch, entries) = (session.branch(&Leaf::Last)?, session.entries());
    let prompts = (0..branch.len()).rev().filter(|&at| entries[branch[at]].is_prompt());
    let (mut end, mut turns) = (branch.len(), Vec::new());
    for start in prompts.take(LOOKED_AT) {
        // Only the two ends of the turn are read, since one turn may hold megabytes of output.
        let reply = (start + 1..end).rev().find(|&at| entries[branch[at]].is_reply());
        let mut turn = Vec::new();
        for at in [start].into_iter().chain(reply) {
            let items = Transcript::of(session, &branch, at..at + 1)?.items;
            turn.extend(items.into_iter().rev().find_map(|item| excerpt(session, item)));
        }
        turns.splice(..0, turn);
        end = start;
        if turns.iter().map(|it| it.text.len()).sum::<usize>() >= SHORT_TURN {
            break;
        }
    }
    let typed: usize = turns.iter().filter(|it| it.label == USER).map(|it| it.text.len()).sum();
    let is_one_exchange = branch.iter().filter(|&&index| entries[index].is_reply()).count() <= 1;
    Ok((typed >= GREETING || !is_one_exchange).then_some(turns))
}

fn excerpt(session: &Session, item: TranscriptItem) -> Option<Excerpt> {
    let (label, text) = match item.kind {
        TranscriptItemKind::User => (USER, own_words(&item.text)),
        TranscriptItemKind::Assistant => ("Assistant", item.text),
        _ => return None,
    };
    let uri = EntryAddress { session_id: session.id().into(), entry_id: item.entry_id }.to_string();
    (!text.is_empty()).then(|| Excerpt { uri, label: label.into(), text, time: item.time })
}
