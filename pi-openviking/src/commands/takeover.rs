//! The hidden `takeover` command tells the extension where a checkpoint replaces history.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::context::takeover::{ModelWindow, PendingCompaction, SessionSnapshot};
use pi_openviking::session::Leaf;
use serde::Deserialize;
use serde_json::json;
use shared::cli::{Answer, read_stdin};

use super::Context;

#[derive(Deserialize)]
struct TakeoverInput {
    file: PathBuf,
    leaf: Option<String>,
    window: ModelWindow,
    compacting: Option<PendingCompaction>,
}

pub fn run(cx: &Context) -> Result<Answer> {
    let TakeoverInput { file, leaf, window, compacting } = serde_json::from_str(&read_stdin()?)?;
    let (env, mut answer) = (cx.env()?, json!({}));
    if env.inactive_in(&cx.places.project).is_none() && file.exists() {
        let snapshot = SessionSnapshot::open(&env, &file, &Leaf::Reported(leaf))?;
        answer = match compacting {
            Some(compacting) => json!({ "compacted": snapshot.compaction(window, compacting)? }),
            None => json!({ "view": snapshot.view(window, cx.ui)? }),
        };
    }
    cx.ui.report(&answer, |_| String::new())?;
    Ok(Answer::Yes)
}
