//! A view in terms of the messages that Pi holds, so that the extension only has to cut them.
//!
//! Those carry no entry ids, and an earlier extension may have changed them or added to them. So a message is
//! known by its role and its time.

use anyhow::Result;
use serde::Serialize;

use super::candidates::RequestView;
use crate::session::pi::outline::{MessageKey, Outline};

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
