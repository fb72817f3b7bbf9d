//! Words a status as labelled rows, for the commands and the page.

use chat::ChatUsage;
use shared::Places;
use shared::text::count;

use super::{MemoryStatus, VikingStatus};
use crate::agents::AgentStatus;
use crate::config::retry_state::RetryState;
use crate::context::checkpoint::CheckpointStatus;
use crate::context::takeover::TakeoverStatus;
use crate::memory;
use crate::memory::learn::LearningStatus;

/// A label and its value. A row with no label continues the one before.
pub type Row = (&'static str, String);

pub fn status_rows(status: &VikingStatus, places: &Places) -> Vec<Row> {
    if !status.has_server {
        let mut rows = memory_rows(&status.memory, places);
        rows.extend(
            status.excluded.iter().map(|exclusion| ("Session", format!("not learned from: {exclusion}"))),
        );
        // Most sessions are too short for an archive, and then there is nothing to say.
        if let Some(checkpoints) = status.checkpoints.as_ref().filter(|it| it.consumed + it.pending > 0) {
            rows.extend(checkpoint_rows(checkpoints));
            rows.extend(status.takeover.iter().flat_map(takeover_rows));
        }
        rows.extend(status.agents.iter().flat_map(agent_rows));
        rows.push((
            "Server",
            "none; `pi-openviking setup` adds one, to record sessions and share memories".into(),
        ));
        return rows;
    }
    let version = status.server_version.as_deref().unwrap_or_default();
    let endpoint = format!("{} (OpenViking {version})", status.endpoint);
    let refusal = status.session.as_ref().and_then(|session| session.failure.as_ref());
    let (state, hint) = match (&status.problem, refusal) {
        (Some(problem), _) => (problem.message.clone(), problem.hint.as_ref()),
        (_, Some(why)) => (format!("{endpoint} answers, but: {}", why.message), why.hint.as_ref()),
        _ => (format!("connected to {endpoint}"), None),
    };
    let mut rows = vec![("Server", state)];
    rows.extend(hint.map(hint_row));
    if status.auth_mode.as_deref() == Some("dev") {
        let warning = "it needs no key, so any program can read your sessions; run `pi-openviking setup`";
        rows.push(("", warning.into()));
    }
    rows.push(match (&status.excluded, &status.session, status.source) {
        (Some(exclusion), ..) => ("Session", format!("not recorded: {exclusion}")),
        (_, Some(session), _) => ("Session", session.session_id.clone()),
        (.., "in-memory") => ("Session", "not recorded: Pi keeps no file for it".into()),
        (.., "none") => ("Session", "none in this project".into()),
        _ => ("Session", "recorded from its first message".into()),
    });
    if let Some(session) = &status.session {
        let (total, pending, archives) = (session.entries, session.pending, &session.archives);
        rows.push(("Recorded", format!("{} of {}, {pending} pending", total - pending, entries(total))));
        let last = archives.last_id.as_ref().map(|id| format!(", last {id}")).unwrap_or_default();
        let counts = format!("{} committed, {} pending", archives.committed, archives.pending);
        rows.push(("Archives", counts + &last));
        if let Some(failure) = &status.last_failure {
            rows.push(("Last failure", format!("{} ({})", failure.message, failure.at)));
            rows.extend(failure.hint.as_ref().filter(|_| hint.is_none()).map(hint_row));
        }
    }
    if status.sessions_behind > 0 {
        rows.push(("Catching up", count(status.sessions_behind, "other session")));
    }
    rows.extend(status.checkpoints.iter().flat_map(checkpoint_rows));
    rows.extend(status.takeover.iter().flat_map(takeover_rows));
    rows.extend(memory_rows(&status.memory, places));
    rows.extend(server_memory_rows(&status.memory));
    rows.extend(status.agents.iter().flat_map(agent_rows));
    let log = &status.observation;
    rows.push(match log.state {
        "disabled" => ("Observation", log.state.into()),
        state => ("Observation", format!("{state}, {} accepted, {} dropped", log.accepted, log.dropped)),
    });
    rows
}

fn takeover_rows(status: &TakeoverStatus) -> Vec<Row> {
    let tail = status.raw_tail_start_entry_id.as_ref().zip(status.raw_tail_entries);
    let sees = match (status.sees, &status.checkpoint_id, tail) {
        ("checkpoint", Some(id), Some((start, count))) => {
            format!("checkpoint {id}, then {} from {start}", entries(count))
        }
        ("checkpoint", ..) => "an earlier checkpoint, then the newer entries".into(),
        ("compaction", ..) => "the last compaction's summary, then the entries that it kept".into(),
        _ => "the whole history".into(),
    };
    let mut rows = vec![("Model sees", sees), ("", format!("{}: {}", status.eligibility, status.reason))];
    if status.capacity > 0 {
        let TakeoverStatus { usage, usable, capacity, reserve, .. } = status;
        let fit = status.payload.zip(status.headroom);
        let fit = fit.map(|(payload, headroom)| format!("; payload {payload}, headroom {headroom}"));
        let window = format!("{usage} of {usable} usable tokens ({capacity} less {reserve} for the reply)");
        rows.push(("Window", window + &fit.unwrap_or_default()));
    }
    rows
}

fn memory_rows(status: &MemoryStatus, places: &Places) -> Vec<Row> {
    let scope = status.repository.as_ref().map(|name| format!("shared by the sessions of {name}"));
    let mut rows = vec![("Memory", scope.unwrap_or("this session's own".into()))];
    rows.extend(status.earlier_names.iter().map(|name| ("", format!("with what it remembered as {name}"))));
    rows.push((
        "",
        format!(
            "{} in {}",
            status.memories.map_or("kept".into(), memory::count),
            places.show(&status.folder)
        ),
    ));
    rows.extend(status.flaws.iter().map(|flaw| ("", flaw.clone())));
    rows.push(("By meaning", status.model.render("pi-openviking")));

    let LearningStatus { state, model, sessions_due, today, total, tokens_per_day, failure } =
        &status.learning;
    let (by, due) = (model.as_deref().unwrap_or("the session's own model"), count(*sessions_due, "session"));
    rows.push((
        "Learning",
        match *state {
            "off" => "off; the settings `chatModel`, `syncTurns` and `enabled` decide that".into(),
            "declined" => "off, as you answered in Pi; the setting `chatModel` turns it on".into(),
            "unasked" => {
                "not begun for Pi's sessions: Pi asks once whether their own model may, or set `chatModel`"
                    .into()
            }
            "caught_up" => format!("caught up, with {by}"),
            "capped" => format!("{due} to read with {by}, once the daily cap allows"),
            "failed" => format!("failed, with {due} to read"),
            _ => format!("{due} to read, with {by}"),
        },
    ));
    if let Some(RetryState { failure, .. }) = failure {
        rows.push(("", format!("{} ({})", failure.message, failure.at)));
        rows.extend(failure.hint.as_ref().map(hint_row));
    }
    if total.calls > 0 {
        let (today, total) = (describe_usage(today), describe_usage(total));
        rows.push(("", format!("today {today}, of {tokens_per_day} tokens at most; in all {total}")));
    }
    rows
}

fn agent_rows(status: &AgentStatus) -> Vec<Row> {
    let name = status.agent.name();
    let state = match (status.connected, status.works, &status.last_hook) {
        (false, ..) => format!("not connected; `pi-openviking connect {name}` shares the memory with it"),
        (_, false, _) => "connected, but not working".into(),
        (.., None) => "connected; no hook has run yet".into(),
        (.., Some(at)) => format!("connected; its hook last ran at {at}"),
    };
    let mut rows = vec![(status.agent.title(), state)];
    for problem in &status.problems {
        rows.push(("", problem.message.clone()));
        rows.extend(problem.hint.as_ref().map(hint_row));
    }
    let learning = match &status.learns_with {
        Some(model) => format!(", learned from with {model}"),
        None if status.connected => ", not learned from".into(),
        None => ", searched only from your shell".into(),
    };
    rows.push(("", count(status.sessions, "session") + &learning));
    if status.unreadable > 0 {
        rows.push(("", format!("{} with no message that can be read", count(status.unreadable, "log"))));
    }
    rows
}

fn server_memory_rows(status: &MemoryStatus) -> Vec<Row> {
    let state = if status.replica_behind {
        "some changes of memories are not on the server yet"
    } else {
        "up to date"
    };
    let mut rows = vec![("Replica", state.into())];
    rows.extend(
        status.replica_failure.iter().map(|it| ("", format!("last failure: {} ({})", it.message, it.at))),
    );
    if status.unconfirmed > 0 && status.recall_misses.as_ref().is_some_and(|misses| misses.in_a_row > 0) {
        let copies = memory::count(status.unconfirmed);
        rows.push(("", format!("{copies} will be indexed once the embedding model answers")));
    }
    if status.reindex_due {
        rows.push(("", "some are not found until Pi or `pi-openviking reindex` has indexed them".into()));
    }
    let deadline = format!("deadline {} ms", status.recall_timeout_ms);
    let Some(misses) = &status.recall_misses else {
        return [rows, vec![("Recall", format!("no misses, {deadline}"))]].concat();
    };
    rows.push(("Recall", format!("{} missed, {} in a row, {deadline}", misses.total, misses.in_a_row)));
    rows.push(("", format!("last miss: {} ({})", misses.last.message, misses.last.at)));
    rows.extend(misses.last.hint.as_ref().filter(|_| misses.in_a_row > 0).map(hint_row));
    rows
}

/// The rows about checkpoints, which `status` prints too.
pub fn checkpoint_rows(status: &CheckpointStatus) -> Vec<Row> {
    let (state, backlog) = (status.state.replace('_', " "), count(status.pending, "archive"));
    let summary =
        format!("{state}: {} made, backlog {backlog} ({} tokens)", status.consumed, status.backlog_tokens);
    let mut rows = vec![("Checkpoints", summary)];
    match status.state {
        "off" if status.cause.is_none() => {
            rows.push(hint_row("no model writes them; set `chatModel` to \"session\", or name a model"));
        }
        "not_needed" => rows
            .push(("", "they begin at half of the model's window; `checkpoint run` makes them now".into())),
        _ => {}
    }
    if status.today.calls > 0 {
        rows.push(("", format!("today {}", describe_usage(&status.today))));
    }
    if let Some(cause) = &status.cause {
        rows.push(("", format!("cause: {cause}")));
        if status.state == "failed" {
            let hint = "fix the cause, then run `pi-openviking checkpoint retry` or `/viking retry`";
            rows.push(hint_row(hint));
        } else if let Some(retry) = &status.retry {
            rows.push(("", format!("next try from {}", retry.retry_at)));
            rows.extend(retry.failure.hint.as_ref().map(hint_row));
        }
    }
    rows
}

/// `2 calls, 5120 tokens, $0.02`.
pub fn describe_usage(usage: &ChatUsage) -> String {
    let about = if usage.estimated { "about " } else { "" };
    let cost = usage.cost.map(|cost| format!(", ${cost:.2}")).unwrap_or_default();
    format!("{}, {about}{} tokens{cost}", count(usage.calls as usize, "call"), usage.tokens())
}

/// `1 entry`, `2 entries`.
pub fn entries(n: usize) -> String {
    format!("{n} {}", if n == 1 { "entry" } else { "entries" })
}

fn hint_row(hint: impl std::fmt::Display) -> Row {
    ("", format!("hint: {hint}"))
}
