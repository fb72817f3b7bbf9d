use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::context::takeover::{ModelWindow, PendingCompaction, SessionSnapshot, TakeoverStatus};
use pi_openviking::session::Leaf;
use serde::Deserialize;
use serde_json::json;
use shared::cli::Answer;

use super::Context;

#[derive(Deserialize)]
struct TakeoverInput {
    file: PathBuf,
    leaf: Option<String>,
    window: ModelWindow,
    compacting: Option<PendingCompaction>,
}

pub fn run(cx: &Context) -> Result<Answer> {
    let TakeoverInput { file, leaf, window, compacting } = serde_json::from_str(&super::memory::stdin()?)?;
    let (env, mut answer) = (cx.env()?, json!({}));
    if env.inactive_in(&cx.places.project).is_none() && file.exists() {
        let moment = SessionSnapshot::open(&env, &file, &Leaf::Reported(leaf))?;
        answer = match compacting {
            Some(compacting) => json!({ "compacted": moment.compaction(window, compacting)? }),
            None => json!({ "view": moment.view(window, cx.ui)? }),
        };
    }
    cx.ui.report(&answer, |_| String::new())?;
    Ok(Answer::Yes)
}

/// For `status`.
pub fn rows(standing: &TakeoverStatus) -> Vec<(&'static str, String)> {
    let tail = standing.raw_tail_start_entry_id.as_ref().zip(standing.raw_tail_entries);
    let sees = match (standing.sees, &standing.checkpoint_id, tail) {
        ("checkpoint", Some(id), Some((start, count))) => {
            format!("checkpoint {id}, then {} from {start}", super::sync::entries(count))
        }
        ("checkpoint", ..) => "an earlier checkpoint, then the newer entries".into(),
        ("compaction", ..) => "the last compaction's summary, then the entries that it kept".into(),
        _ => "the whole history".into(),
    };
    let mut rows = vec![("Model sees", sees), ("", format!("{}: {}", standing.eligibility, standing.reason))];
    if standing.capacity > 0 {
        let TakeoverStatus { usage, usable, capacity, reserve, .. } = standing;
        let offer = standing.payload.zip(standing.headroom);
        let offer = offer.map(|(payload, headroom)| format!("; payload {payload}, headroom {headroom}"));
        let window = format!("{usage} of {usable} usable tokens ({capacity} less {reserve} for the reply)");
        rows.push(("Window", window + &offer.unwrap_or_default()));
    }
    rows
}
