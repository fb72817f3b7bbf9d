//! `doctor`.

use std::fmt::Write;

use anyhow::Result;
use clap::Args;
use pi_brainstorm::config::Config;
use pi_brainstorm::roster::{ADVICE, Check, Roster};
use serde_json::json;
use shared::Places;
use shared::cli::{Answer, Ui, bold};

#[derive(Debug, Args)]
pub struct Doctor {
    /// Check the seats that these would give `start`
    #[arg(long, short)]
    model: Vec<String>,
}

impl Doctor {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let config = Config::load(places, ui)?;
        let roster = Roster::new(places, &config, None, ui);
        let (seats, problem): (Vec<Check>, _) = match roster.choose(&self.model) {
            Ok(participants) => (roster.seat(participants).iter().map(Check::of).collect(), None),
            Err(problem) => (Vec::new(), Some(problem)),
        };
        let ok = problem.is_none() && seats.iter().all(|seat| seat.ok);
        ui.report(&json!({ "ok": ok, "seats": seats, "problem": problem }), |_| {
            let mut out = String::new();
            for Check { name, model, via, role, context_window, ok, problem } in &seats {
                let (mark, via) = (if *ok { "ok  " } else { "FAIL" }, format!("{via:?}").to_lowercase());
                let _ = writeln!(out, "{mark}  {}: {model} ({via}), {role}", bold(name));
                let _ = writeln!(
                    out,
                    "      {}",
                    problem.clone().unwrap_or_else(|| format!("context of {context_window} tokens"))
                );
            }
            out.extend(seats.iter().any(|seat| !seat.ok).then(|| format!("hint: {ADVICE}")));
            out.extend(problem.as_ref().map(|problem| {
                format!("FAIL  {problem}\nhint: {}", problem.hint.as_deref().unwrap_or_default())
            }));
            out
        })?;
        Ok(ok.into())
    }
}
