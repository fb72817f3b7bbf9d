//! The `doctor` command, which reports whether each seat can be reached, and which agents could be seated.

use std::path::PathBuf;

use anyhow::Result;
use chat::agent::AgentProgram;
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
    let found: Vec<_> =
        AgentProgram::ALL.into_iter().filter_map(|agent| Some((agent, agent.find(places)?))).collect();
    let agents: Vec<Value> = found.iter().map(agent_as_json).collect();
    ui.report(&json!({ "ok": ok, "seats": checks, "agents": agents, "problem": problem }), |_| {
        let text = match &problem {
            Some(problem) => format!("FAIL  {}\n", problem.with_hint()),
            None => seats
                .iter()
                .map(as_text)
                .chain((!ok).then(|| format!("hint: {UNREACHABLE_HINT}\n")))
                .collect(),
        };
        text + &agents_as_text(&found, places)
    })?;
    Ok(ok.into())
}

fn agent_as_json((agent, path): &(AgentProgram, PathBuf)) -> Value {
    json!({ "name": agent.name(), "title": agent.title(), "path": path.to_string_lossy() })
}

fn agents_as_text(found: &[(AgentProgram, PathBuf)], places: &Places) -> String {
    let heading = "\nAgents that sit when you name them, with their own logins (not checked here):\n";
    let lines = found.iter().map(|(agent, path)| {
        format!("  --model {:<11}  {}, at {}\n", agent.name(), agent.title(), places.show(path))
    });
    (!found.is_empty()).then(|| heading.to_owned()).into_iter().chain(lines).collect()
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
