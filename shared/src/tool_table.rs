//! The tools that a binary offers to models, defined once for Pi and for MCP.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{Observer, Places, Problem, text};

/// The agent's session that a call comes from. An MCP client does not name one.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct CallerSession {
    #[arg(long = "session-id")]
    pub id: Option<String>,
    #[arg(long = "session-file")]
    pub file: Option<PathBuf>,
    /// The entry that ends the session's current branch
    #[arg(long)]
    pub leaf: Option<String>,
}

/// What a tool is given besides the model's arguments.
pub struct ToolContext<'a> {
    pub places: &'a Places,
    pub observer: &'a dyn Observer,
    pub session: &'a CallerSession,
    /// The [`Question::token`] that the user said yes to. A model cannot set it.
    pub approved: Option<&'a str>,
}

/// What the user must agree to before a call can go ahead.
#[derive(Debug, Serialize)]
pub struct Question {
    pub text: String,
    /// Names exactly what was shown, so that a yes covers nothing that has changed since.
    pub token: String,
}

#[derive(Debug, Default, Serialize)]
pub struct ToolReply {
    /// What the model reads. Pi does not shorten it, so each tool limits its length.
    pub text: String,
    /// Data that Pi stores with the result and does not send to the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
    /// New text for the binary's item in Pi's status bar.
    pub status: Option<String>,
    /// Set if the call was refused for want of the user's yes. `text` is then the error for the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
}

/// Keeps the warnings, and leaves progress and cancelling to the caller's observer.
struct ReplyWarnings<'a>(Mutex<Vec<String>>, &'a dyn Observer);

impl Observer for ReplyWarnings<'_> {
    fn info(&self, message: &str) {
        self.1.info(message);
    }

    fn is_cancelled(&self) -> bool {
        self.1.is_cancelled()
    }

    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push(format!("\nwarning: {}", text::one_line(message, 400)));
    }
}

/// Adds the first warnings of `run` to its reply, since a model does not see stderr.
pub fn with_warnings(
    caller: &dyn Observer,
    run: impl FnOnce(&dyn Observer) -> Result<ToolReply>,
) -> Result<ToolReply> {
    const MAX_WARNINGS: usize = 3;
    let warnings = ReplyWarnings(Mutex::default(), caller);
    let mut reply = run(&warnings)?;
    reply.text.extend(warnings.0.into_inner().unwrap().into_iter().take(MAX_WARNINGS));
    Ok(reply)
}

type ToolHandler = dyn Fn(&ToolContext, Value) -> Result<ToolReply> + Send + Sync;

/// One tool. Its name, description and schema are sent with every request, so keep them short.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolDefinition {
    pub name: &'static str,
    /// The title that Pi shows to the user.
    pub label: &'static str,
    pub description: &'static str,
    /// The JSON Schema of the arguments. An argument that it does not list never reaches the handler.
    pub schema: Value,
    /// Whether the tool changes nothing, so that an MCP client may run it without asking.
    pub read_only: bool,
    /// The tool is offered once any of these conditions holds, or always if there are none.
    pub offered_when: &'static [&'static str],
    /// How long Pi waits for a reply, if not for the usual two minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(skip)]
    pub handler: Box<ToolHandler>,
}

impl ToolDefinition {
    pub fn new<Arguments: DeserializeOwned>(
        name: &'static str,
        description: &'static str,
        schema: Value,
        run: impl Fn(&ToolContext, &Arguments) -> Result<ToolReply> + Send + Sync + 'static,
    ) -> Self {
        let handler: Box<ToolHandler> = Box::new(move |context, arguments| {
            run(context, &serde_json::from_value(arguments).map_err(bad_arguments)?)
        });
        let (label, offered_when) = (name, &[]);
        Self { name, label, description, schema, read_only: false, offered_when, timeout_ms: None, handler }
    }

    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    pub fn offered_when(self, conditions: &'static [&'static str]) -> Self {
        Self { offered_when: conditions, ..self }
    }

    /// Runs the tool, and takes invisible text out of its reply or error. Pi checks arguments against the
    /// schema first, but an MCP client need not.
    pub fn call(&self, context: &ToolContext, mut arguments: Map<String, Value>) -> Result<ToolReply> {
        // Some models pass null for an argument that they mean to leave out.
        arguments.retain(|name, value| self.schema["properties"].get(name).is_some() && !value.is_null());
        let mut required = self.schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(name) = required.find(|name| !arguments.contains_key(*name)) {
            return Err(bad_arguments(format!("missing field `{name}`")).into());
        }
        let visible = |words: String| text::printable(&words).into_owned();
        match (self.handler)(context, arguments.into()) {
            Ok(reply) => Ok(ToolReply { text: visible(reply.text), ..reply }),
            Err(error) => {
                let Problem { kind, message, hint } = Problem::describe(&error);
                Err(Problem { kind, message: visible(message), hint: hint.map(visible) }.into())
            }
        }
    }
}

fn bad_arguments(reason: impl std::fmt::Display) -> Problem {
    Problem::new("usage", format!("bad arguments: {reason}"))
}

/// The schema of an object with these `properties`.
pub fn object_schema(required: &[&str], properties: Value) -> Value {
    let mut schema = json!({ "type": "object" });
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema["properties"] = properties;
    schema
}

/// A binary's tools, in the order that a model gets them.
pub struct ToolTable(pub Vec<ToolDefinition>);

impl ToolTable {
    pub fn find(&self, name: &str) -> Result<&ToolDefinition, Problem> {
        let tool = self.0.iter().find(|tool| tool.name == name);
        tool.ok_or_else(|| Problem::new("usage", format!("there is no tool named {name}")))
    }

    /// The tools that are offered while `conditions` hold.
    pub fn offered(mut self, conditions: &[&str]) -> Self {
        let holds = |condition| conditions.contains(condition);
        self.0.retain(|tool| tool.offered_when.is_empty() || tool.offered_when.iter().any(holds));
        self
    }
}
