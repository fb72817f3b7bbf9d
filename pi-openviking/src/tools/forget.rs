//! Forgets a memory, a resource or an entry of a past session, and lists the similar memories that stay.

use anyhow::Result;
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport, read, search};
use crate::history::{EntryAddress, SurroundingTurns};
use crate::memory::{ForgetReport, ForgottenList};

pub fn forget(caller: &Caller, uri: Option<&str>, query: &str) -> Result<ToolReport> {
    let report = match uri {
        Some(uri) if EntryAddress::parse(uri).is_some() => forget_past_entry(caller, uri)?,
        Some(uri) => caller.memory()?.forget(uri)?,
        None if !query.trim().is_empty() => caller.memory()?.forget_matching(query)?,
        None => {
            let problem = Problem::new("invalidInput", "nothing is named");
            return Err(problem.hint("give a URI, or its text with --query").into());
        }
    };
    let mut lines: Vec<_> = report.forgotten.iter().map(|uri| format!("Forgotten: {uri}")).collect();
    lines.extend(match (report.forgotten.is_empty(), report.candidates.is_empty()) {
        (true, true) => Some("Nothing matches, so nothing was forgotten.".into()),
        (true, false) => Some("Nothing was forgotten. To forget one of these, give its URI:".into()),
        (false, false) => Some("These say much the same and were kept. To forget one, give its URI:".into()),
        (false, true) => None,
    });
    lines.extend(report.candidates.iter().map(|hit| search::render_server_hit(hit, &caller.env)));
    Ok(ToolReport { fields: json!(report), text: lines.join("\n") })
}

/// Hides the entry from models. Pi's file keeps it, and the user's own searches still find it.
fn forget_past_entry(caller: &Caller, uri: &str) -> Result<ForgetReport> {
    let SurroundingTurns { entry_id, entries, .. } = read::surrounding_turns(caller, uri, true)?;
    if let Some(entry) = entries.into_iter().find(|entry| entry.entry_id == entry_id) {
        ForgottenList::add_past(&caller.env, entry.text)?;
    }
    Ok(ForgetReport { forgotten: vec![uri.trim().into()], ..ForgetReport::default() })
}
