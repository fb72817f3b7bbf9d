//! A view in terms of the messages that Pi holds, so that the extension only has to cut them.
//!
//! Those carry no entry ids, and an earlier extension may have changed them or added to them. So a message is
//! known by its role and its time.

use anyhow::Result;
use serde::Serialize;

use super::candidates::RequestView;
use crate::recording::canonical::Value;
use crate::session::entry::read;
use crate::session::pi::outline::Outline;

/// What the model is to get, in this order.
#[derive(Debug, Serialize)]
pub struct Splice {
    block: Option<String>,
    /// The ids of entries that Pi's last compaction left out, and that it holds no messages for.
    restored: Vec<String>,
    anchor: Option<MessageKey>,
    /// The first message of the tail, or `None` if that is all of them.
    tail: Option<MessageKey>,
}

/// The default is that of no message.
#[derive(Debug, Default, Serialize)]
struct MessageKey {
    role: String,
    timestamp: Option<u64>,
    /// How many messages before it have the same role and time.
    twins: usize,
}

impl Splice {
    pub(super) fn of(outline: &Outline, RequestView { block, anchor, start }: RequestView) -> Result<Self> {
        let kept = outline.kept();
        let restored = anchor.filter(|&at| at < kept).into_iter().chain(start..kept);
        let first = || (start..outline.branch.len()).find_map(|at| mark(outline, at).transpose()).transpose();
        Ok(Self {
            block,
            restored: restored.map(|at| outline.id(at).into()).collect(),
            anchor: anchor.filter(|&at| at >= kept).map_or(Ok(None), |at| mark(outline, at))?,
            tail: if start > kept { Some(first()?.unwrap_or_default()) } else { None },
        })
    }
}

fn mark(outline: &Outline, at: usize) -> Result<Option<MessageKey>> {
    let Some(mut mark) = message(outline, at)? else { return Ok(None) };
    for before in (outline.kept()..at).rev().filter_map(|at| message(outline, at).transpose()) {
        let before = before?;
        if before.timestamp < mark.timestamp {
            break;
        }
        mark.twins += usize::from((&before.role, before.timestamp) == (&mark.role, mark.timestamp));
    }
    Ok(Some(mark))
}

/// The message that Pi makes of an entry, unless the user removed it or it is a system prompt.
fn message(outline: &Outline, at: usize) -> Result<Option<MessageKey>> {
    let removes = |edit: &Value| (edit.get("replacement")?.to_text() == "null").then_some(());
    if let Some(&edit) = outline.edits.get(&at)
        && read(outline.session, outline.branch[edit], removes)?.is_some()
    {
        return Ok(None);
    }
    read(outline.session, outline.branch[at], |entry| {
        let time =
            || entry.text("timestamp")?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok();
        let (role, timestamp) = match (&*entry.text("type")?, entry.get("message")) {
            ("message", Some(message)) => (message.text("role")?.into(), message.count("timestamp")),
            ("custom_message", _) => (String::from("custom"), time()),
            ("branch_summary", _) if !entry.text("summary")?.is_empty() => ("branchSummary".into(), time()),
            _ => return None,
        };
        (role != "system").then_some(MessageKey { role, timestamp, twins: 0 })
    })
}
