//! Forgets a memory, a resource or an entry of a past session, and lists the similar memories that stay.

use anyhow::{Result, bail};
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport, search};
use crate::history::{EntryAddress, SurroundingTurns};
use crate::memory::{ForgetReport, ForgottenList};

impl Caller<'_> {
    pub fn forget(&self, uri: Option<&str>, query: &str) -> Result<ToolReport> {
        let report = match uri {
            Some(uri) if EntryAddress::parse(uri).is_some() => self.forget_past_entry(uri)?,
            Some(uri) => self.memory()?.forget(uri)?,
            None if !query.trim().is_empty() => self.memory()?.forget_matching(query)?,
            None => {
                let problem = Problem::new("invalidInput", "nothing is named");
                bail!(problem.hint("give a URI, or its text with --query"));
            }
        };
        let mut lines: Vec<_> = report.forgotten.iter().map(|uri| format!("Forgotten: {uri}")).collect();
        let remark = match (report.forgotten.is_empty(), report.candidates.is_empty()) {
            (true, true) => Some("Nothing matches, so nothing was forgotten."),
            (true, false) => Some("Nothing was forgotten. To forget one of these, give its URI:"),
            (false, false) => Some("These say much the same and were kept. To forget one, give its URI:"),
            (false, true) => None,
        };
        lines.extend(remark.map(String::from));
        lines.extend(report.candidates.iter().map(|hit| search::render_memory_hit(hit, &self.env)));
        Ok(ToolReport { fields: json!(report), text: lines.join("\n") })
    }

    /// Hides the entry from models. Pi's file keeps it, and the user's own searches still find it.
    fn forget_past_entry(&self, uri: &str) -> Result<ForgetReport> {
        let SurroundingTurns { entry_id, entries, .. } = self.surrounding_turns(uri, true)?;
        if let Some(entry) = entries.into_iter().find(|entry| entry.entry_id == entry_id) {
            ForgottenList::add_past(&self.env, entry.text)?;
        }
        Ok(ForgetReport { forgotten: vec![uri.trim().into()], ..ForgetReport::default() })
    }
}
