//! Expresses a view in terms of the messages that Pi holds, so that the extension only has to slice them.
//!
//! Those messages have no entry ids, and another extension may have changed or added some. So each is
//! identified by its role and its time.

use anyhow::Result;
use serde::Serialize;

use super::candidates::RequestView;
use crate::session::pi::outline::{MessageKey, Outline};

/// What the model gets, in this order.
#[derive(Debug, Serialize)]
pub struct Splice {
    block: Option<String>,
    /// The ids of entries to send although Pi's last compaction dropped their messages.
    restored: Vec<String>,
    anchor: Option<MessageKey>,
    /// The first message of the tail, or `None` if the tail is all of Pi's messages.
    tail: Option<MessageKey>,
}

impl Splice {
    pub(super) fn of(outline: &Outline, RequestView { block, anchor, start }: RequestView) -> Result<Self> {
        let kept = outline.kept();
        let restored = anchor.filter(|&at| at < kept).into_iter().chain(start..kept);
        let first =
            || (start..outline.branch.len()).find_map(|at| outline.message_key(at).transpose()).transpose();
        Ok(Self {
            block,
            restored: restored.map(|at| outline.id(at).into()).collect(),
            anchor: anchor.filter(|&at| at >= kept).map_or(Ok(None), |at| outline.message_key(at))?,
            tail: if start > kept { Some(first()?.unwrap_or_default()) } else { None },
        })
    }
}
