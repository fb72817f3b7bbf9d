//! The seven `viking_*` tools: their table here, and in the other files the work that they share with commands.

pub mod add_resource;
pub mod browse;
pub mod caller;
pub mod forget;
pub mod guard;
pub mod pagination;
pub mod read;
pub mod remember;
pub mod search;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::tool_table::{ToolContext, ToolDefinition, ToolReply, ToolTable, object_schema};

use self::caller::Caller;
use self::pagination::Page;
use self::search::SearchRequest;
use crate::config::Env;
use crate::config::observation_log::ObservationLog;
use crate::memory::DetailLevel;

/// The server may fetch a resource for two minutes before it answers.
const TIMEOUT_MS: u64 = 150_000;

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
    scope: String,
    uri: String,
    url: String,
}

impl VikingArguments {
    fn page_of(&self, text: &str) -> Result<String> {
        Ok(Page::of(text, count(self.page).unwrap_or(1))?.text)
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
        let run = move |&ToolContext { places, observer, session }: &ToolContext, args: &_| {
            let env = Env::load(places, log.clone(), observer)?;
            let caller = Caller { env, observer, session: session.clone(), is_model: true };
            Ok(ToolReply { text: run(&caller, args)?, ..ToolReply::default() })
        };
        ToolDefinition { timeout_ms: Some(TIMEOUT_MS), ..ToolDefinition::new(name, description, schema, run) }
    };
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "number" }));
    // An `enum`, since some providers refuse `anyOf`.
    let choice = |names: &[&str]| json!({ "type": "string", "enum": names });
    let levels = choice(&["abstract", "overview", "full"]);
    ToolTable(vec![
        tool(
            "viking_search",
            "Search this project's earlier sessions and memories. scope: a viking:// folder.",
            object_schema(
                &["query"],
                json!({ "query": text, "scope": text, "limit": number, "page": number }),
            ),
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
            |caller, args| args.page_of(&read::read(caller, &args.uri, args.level, None, None)?.text),
        )
        .read_only(),
        tool(
            "viking_browse",
            "List or stat a viking:// URI.",
            object_schema(
                &["action"],
                json!({ "action": choice(&["list", "stat"]), "uri": text, "page": number }),
            ),
            |caller, args| {
                args.page_of(&browse::browse(caller, given(&args.uri), args.action == "stat")?.text)
            },
        )
        .read_only(),
        tool(
            "viking_remember",
            "Keep one self-contained fact for later sessions. category preference: for all projects.",
            object_schema(&["content"], json!({ "content": text, "category": text })),
            |caller, args| {
                let category = given(&args.category).unwrap_or(remember::DEFAULT_CATEGORY);
                Ok(remember::remember(caller, &args.content, category)?.text)
            },
        ),
        tool(
            "viking_forget",
            "Delete a memory by uri, or by its exact text as query.",
            object_schema(&[], json!({ "uri": text, "query": text })),
            |caller, args| Ok(forget::forget(caller, given(&args.uri), &args.query)?.text),
        ),
        tool(
            "viking_add_resource",
            "Index a web page or repository for viking_search.",
            object_schema(&["url"], json!({ "url": text, "reason": text })),
            |caller, args| Ok(add_resource::add_resource(caller, &args.url, &args.reason, false)?.text),
        ),
        tool(
            "viking_archive_expand",
            "Read an archived part (arc_...) of this session. arc_list names them.",
            object_schema(&["archive_id"], json!({ "archive_id": text, "page": number })),
            |caller, args| {
                let (file, leaf) = (caller.session.file.as_deref(), caller.session.leaf.clone());
                args.page_of(&read::read(caller, &args.archive_id, DetailLevel::Full, file, leaf)?.text)
            },
        )
        .read_only(),
    ])
}
