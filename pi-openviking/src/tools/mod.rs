//! The seven `viking_*` tools: their table here, and in the other files the work that they share with commands.

mod add;
mod caller;
mod forget;
pub mod guard;
pub mod pagination;
mod read;
pub mod search;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::tool_table::{ToolContext, ToolDefinition, ToolReply, ToolTable, object_schema};

pub use self::caller::Caller;
pub use self::read::is_memory_folder;
use self::search::SearchRequest;
use crate::config::Env;
use crate::config::observation_log::ObservationLog;
use crate::memory::server::DetailLevel;
use crate::memory::{Actor, NewMemory};

/// The server may fetch a resource for two minutes before it answers.
const TIMEOUT_MS: u64 = 150_000;

/// The condition under which the tools that need a server are offered.
const WITH_SERVER: &[&str] = &["server"];

/// The result of a tool's work. A model gets the text, and a command's `--json` adds the fields.
pub struct ToolReport {
    pub fields: Value,
    pub text: String,
}

/// The arguments of all seven tools. An empty text or a zero counts as left out.
#[derive(Default, Deserialize)]
#[serde(default)]
struct VikingArguments {
    action: String,
    archive_id: String,
    category: String,
    content: String,
    level: DetailLevel,
    limit: f64,
    page: f64,
    query: String,
    reason: String,
    replaces: String,
    scope: String,
    uri: String,
    url: String,
}

impl VikingArguments {
    fn page_of(&self, text: &str) -> Result<String> {
        Ok(pagination::page(text, count(self.page).unwrap_or(1))?.0)
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn count(number: f64) -> Option<usize> {
    (number >= 1.0).then(|| (number as usize).min(1000))
}

pub fn table(log: &ObservationLog) -> ToolTable {
    let tool = |name, description, schema, run: fn(&Caller, &VikingArguments) -> Result<String>| {
        let log = log.clone();
        let run = move |&ToolContext { places, observer, session, .. }: &ToolContext, args: &_| {
            let env = Env::load(places, log.clone(), observer)?;
            let caller =
                Caller { env, observer, session: session.clone(), is_model: true, actor: Actor::Model };
            Ok(ToolReply { text: run(&caller, args)?, ..ToolReply::default() })
        };
        ToolDefinition { timeout_ms: Some(TIMEOUT_MS), ..ToolDefinition::new(name, description, schema, run) }
    };
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "number" }));
    // An `enum`, since some providers refuse `anyOf`.
    let choice = |names: &[&str]| json!({ "type": "string", "enum": names });
    let (levels, actions) = (choice(&["abstract", "overview", "full"]), choice(&["list", "stat"]));
    let search = json!({ "query": text, "scope": text, "limit": number, "page": number });
    ToolTable(vec![
        tool(
            "viking_search",
            "Search this project's earlier sessions and memories. scope: a viking:// folder.",
            object_schema(&["query"], search),
            |caller, args| {
                let limit = count(args.limit).unwrap_or(search::DEFAULT_LIMIT.into());
                let (query, scope) = (&args.query, given(&args.scope));
                let request = SearchRequest { query, scope, limit, ..SearchRequest::default() };
                args.page_of(&request.run(caller)?.render_for_model(&caller.env))
            },
        )
        .read_only(),
        tool(
            "viking_read",
            "Read a viking:// URI.",
            object_schema(&["uri", "level"], json!({ "uri": text, "level": levels, "page": number })),
            |caller, args| args.page_of(&caller.read(&args.uri, args.level, None)?.text),
        )
        .read_only(),
        tool(
            "viking_browse",
            "List or stat a viking:// URI.",
            object_schema(&["action"], json!({ "action": actions, "uri": text, "page": number })),
            |caller, args| args.page_of(&caller.browse(given(&args.uri), args.action == "stat")?.text),
        )
        .read_only()
        .offered_when(WITH_SERVER),
        tool(
            "viking_remember",
            "Keep one self-contained, lasting fact for later sessions. category: rule, decision, fact, fix, or \
             preference (all projects). replaces: id of a memory it contradicts.",
            object_schema(&["content"], json!({ "content": text, "category": text, "replaces": text })),
            |caller, args| {
                let (text, category, replaces) = (&*args.content, &*args.category, given(&args.replaces));
                Ok(caller.remember(&NewMemory { text, category, pin: false, replaces })?.text)
            },
        ),
        tool(
            "viking_forget",
            "Delete a memory by id or uri, or by its exact text as query.",
            object_schema(&[], json!({ "uri": text, "query": text })),
            |caller, args| Ok(caller.forget(given(&args.uri), &args.query)?.text),
        ),
        tool(
            "viking_add_resource",
            "Index a web page or repository for viking_search.",
            object_schema(&["url"], json!({ "url": text, "reason": text })),
            |caller, args| Ok(caller.add_resource(&args.url, &args.reason, false)?.text),
        )
        .offered_when(WITH_SERVER),
        tool(
            "viking_archive_expand",
            "Read an archived part (arc_...) of this session. arc_list names them.",
            object_schema(&["archive_id"], json!({ "archive_id": text, "page": number })),
            |caller, args| args.page_of(&caller.read(&args.archive_id, DetailLevel::Full, None)?.text),
        )
        .read_only()
        .offered_when(&["server", "checkpoints"]),
    ])
}
