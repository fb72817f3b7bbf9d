//! Shows what a model would be given: a new session's brief, and the block for its first prompt.

use anyhow::Result;
use askama::Template;
use askama::filters::Safe;
use shared::Observer;

use super::Reply;
use super::links::PageAnnotator;
use super::visit::Visit;
use crate::memory::recall::{self, RecallRequest, RecallResult, Urgency};

#[derive(Template)]
#[template(path = "recalled.html")]
struct Recalled {
    block: Option<Safe<String>>,
    tokens: usize,
    budget: u64,
    /// What to say if there is no block.
    nothing: &'static str,
    notices: Vec<String>,
}

fn request(visit: &Visit) -> RecallRequest {
    RecallRequest {
        session_id: visit.caller().session.id,
        urgency: Urgency::Patient,
        ..RecallRequest::default()
    }
}

pub fn brief(visit: &Visit) -> Result<Reply> {
    let brief = recall::brief(&visit.env, &request(visit), &visit.notices)?;
    let nothing =
        "Nothing yet. A brief has your rules, the main memories and where the last session stopped.";
    show(visit, brief, visit.env.config.recall.profile_token_budget, nothing)
}

/// As in a session, the block leaves out what the brief has given.
pub fn for_prompt(visit: &Visit) -> Result<Reply> {
    let request = request(visit);
    let sent = recall::brief(&visit.env, &request, &visit.notices)?.block.unwrap_or_default();
    let request = RecallRequest { prompt: visit.query.text("prompt").into(), sent, ..request };
    let recalled = recall::for_prompt(&visit.env, &request, &visit.notices)?;
    show(visit, recalled, visit.env.config.recall.token_budget, "Nothing besides the brief.")
}

fn show(visit: &Visit, recalled: RecallResult, budget: u64, nothing: &'static str) -> Result<Reply> {
    recalled.miss.inspect(|miss| visit.notices.warn(&miss.with_hint()));
    let annotator = PageAnnotator { project: Some(&visit.folder()), marker: None };
    let tokens = recalled.block.as_deref().map_or(0, recall::tokens);
    let block = recalled.block.map(|block| shared_html::plain(&block, &annotator));
    Reply::page(&Recalled { block, tokens, budget, nothing, notices: visit.notices.take() })
}
