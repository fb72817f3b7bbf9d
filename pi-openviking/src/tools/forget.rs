//! Forgets a memory, a resource or an entry of a past session, and lists the similar memories that stay.

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport, search};
use crate::history::{EntryAddress, SurroundingTurns};
use crate::memory::replica::{Replica, ReplicaPart};
use crate::memory::server::TextHit;
use crate::memory::store::{MemoryIndex, typed_alike};
use crate::memory::{
    ForgottenList, Memory, ProjectMemory, TextFingerprint, existing, id_in_uri, is_local_name, says_again,
};

/// How many of the server's hits a text is compared with. An embedding may rank those with the same words in any order.
const COMPARED: usize = 50;
const MOST_CANDIDATES: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct ForgetReport {
    pub forgotten: Vec<String>,
    /// Memories that are close to what was named, and were kept.
    pub candidates: Vec<TextHit>,
}

impl Caller<'_> {
    pub fn forget(&self, uri: Option<&str>, query: &str) -> Result<ToolReport> {
        let report = match uri {
            Some(uri) if EntryAddress::parse(uri).is_some() => self.forget_past_entry(uri)?,
            Some(uri) => self.forget_named(uri)?,
            None if !query.trim().is_empty() => self.forget_text(query)?,
            None => {
                let problem = Problem::new("invalidInput", "nothing is named");
                bail!(problem.hint("give a URI, or its text with --query"));
            }
        };
        self.drop_vectors(&report);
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

    /// Forgets several memories of `project` in one write.
    pub fn forget_memories(&self, project: &ProjectMemory, names: &[&str]) -> Result<ForgetReport> {
        self.forget_stored(project, names).inspect(|report| self.drop_vectors(report))
    }

    /// The background job that makes vectors also deletes those of what is forgotten.
    fn drop_vectors(&self, report: &ForgetReport) {
        if !report.forgotten.is_empty() {
            crate::meaning::start_embedding(&self.env, crate::history::SearchScope::default());
        }
    }

    fn forget_stored(&self, project: &ProjectMemory, names: &[&str]) -> Result<ForgetReport> {
        let select = |index: &MemoryIndex| names.iter().map(|name| existing(index, name)).collect();
        with_lookalikes(project, &project.forget(select, self.actor)?)
    }

    fn forget_named(&self, name: &str) -> Result<ForgetReport> {
        let project = self.memory()?;
        // A search may have found the copy of a memory that another machine has just made. Deleting that copy alone
        // would leave the memory.
        if !is_local_name(name) && id_in_uri(name).is_some() && project.find(name)?.is_none() {
            let part = ReplicaPart::of(&self.env, self.session.id.as_deref());
            Replica::open(part, &self.server()?.store.server)?.exchange()?;
        }
        if !is_local_name(name) && project.find(name)?.is_none() {
            return Ok(ForgetReport {
                forgotten: vec![self.server()?.forget(name)?],
                ..ForgetReport::default()
            });
        }
        self.forget_stored(&project, &[name])
    }

    /// Forgets the memories whose text is `query`. A score cannot decide that: it is much the same for a statement
    /// and its opposite.
    fn forget_text(&self, query: &str) -> Result<ForgetReport> {
        let project = self.memory()?;
        let query = project.masked(query);
        let forgotten = project.forget(|index| index.by_text(&query), self.actor)?;
        if !forgotten.is_empty() {
            return with_lookalikes(&project, &forgotten);
        }
        // The original's memories are on the server alone.
        let server = self.env.has_server().then(|| self.server()).transpose();
        let on_server = server.and_then(|server| {
            let Some(server) = server else { return Ok(Vec::new()) };
            let hits = server.search(&query, None, COMPARED)?;
            Ok(hits.into_iter().filter(|hit| server.may_forget(&hit.uri)).collect())
        });
        let warn =
            |error: &anyhow::Error| self.observer.warn(&format!("the server was not searched: {error}"));
        let mut candidates =
            project.search(Some(&query), None, &on_server.inspect_err(warn).unwrap_or_default(), COMPARED)?;
        let named = candidates.iter().filter(|hit| typed_alike(&hit.text) == typed_alike(&query));
        let forgotten =
            named.map(|hit| Ok(self.forget_named(&hit.uri)?.forgotten)).collect::<Result<Vec<_>>>()?.concat();
        candidates.truncate(if forgotten.is_empty() { MOST_CANDIDATES } else { 0 });
        Ok(ForgetReport { forgotten, candidates })
    }

    /// Hides the entry from models. Pi's file keeps it, and the user's own searches still find it.
    fn forget_past_entry(&self, uri: &str) -> Result<ForgetReport> {
        let SurroundingTurns { entry_id, entries, .. } = self.surrounding_turns(uri, true)?;
        if let Some(entry) = entries.into_iter().find(|entry| entry.entry_id == entry_id) {
            ForgottenList::add_past(&self.env, &entry.text)?;
        }
        Ok(ForgetReport { forgotten: vec![uri.trim().into()], ..ForgetReport::default() })
    }
}

/// The report for `forgotten`, with the memories that say much the same as the first.
fn with_lookalikes(project: &ProjectMemory, forgotten: &[Memory]) -> Result<ForgetReport> {
    let text = forgotten.first().map_or("", |memory| &memory.text);
    let (gone, mut candidates) = (TextFingerprint::of(text), project.lookalikes(text, MOST_CANDIDATES)?);
    candidates.retain(|hit| says_again(&TextFingerprint::of(&hit.text), &gone));
    Ok(ForgetReport { forgotten: forgotten.iter().map(Memory::uri).collect(), candidates })
}
