//! The `doctor` command, which reports whether each seat can be reached.

use anyhow::Result;
use pi_brainstorm::config::BrainstormConfig;
use pi_brainstorm::roster::{Roster, reachability::UNREACHABLE_HINT};
use pi_brainstorm::seat::Seat;
use serde_json::{Value, json};
use shared::Places;
use shared::cli::{Answer, Ui, bold};

pub fn run(models: &[String], places: &Places, ui: &Ui) -> Result<Answer> {
    let config = BrainstormConfig::load(places, ui)?;
    let roster = Roster::new(places, &config, None, ui);
    let (seats, problem) = match roster.choose(models) {
        Ok(participants) => (roster.seat(participants), None),
        Err(problem) => (Vec::new(), Some(problem)),
    };
    let ok = problem.is_none() && seats.iter().all(|seat| seat.problem().is_none());
    let checks: Vec<Value> = seats.iter().map(as_json).collect();
    ui.report(&json!({ "ok": ok, "seats": checks, "problem": problem }), |_| match &problem {
        Some(problem) => format!("FAIL  {}", problem.with_hint()),
        None => seats.iter().map(as_text).chain((!ok).then(|| format!("hint: {UNREACHABLE_HINT}"))).collect(),
    })?;
    Ok(ok.into())
}

fn as_json(seat: &Seat) -> Value {
    let (who, problem) = (&seat.participant, seat.problem());
    json!({
        "name": who.display_name, "model": who.model, "via": who.via, "role": who.role(),
        "contextWindow": seat.window(), "ok": problem.is_none(), "problem": problem,
    })
}

fn as_text(seat: &Seat) -> String {
    let (who, problem) = (&seat.participant, seat.problem());
    let (mark, via) =
        (if problem.is_none() { "ok  " } else { "FAIL" }, format!("{:?}", who.via).to_lowercase());
    let finding = problem.unwrap_or_else(|| format!("context of {} tokens", seat.window()));
    format!("{mark}  {}: {} ({via}), {}\n      {finding}\n", bold(&who.display_name), who.model, who.role())
}
