//! The hidden `tool` command, through which an extension calls its binary's tools.

use anyhow::Result;
use serde_json::{Map, Value};

use super::{Answer, Ui, read_stdin};
use crate::Places;
use crate::tool_table::{CallerSession, ToolContext, ToolTable};

/// For the extension: run a model's tool call. With no name, print the extension's `tools.json`
#[derive(Debug, clap::Args)]
#[command(hide = true)]
pub struct ToolCommand {
    pub name: Option<String>,
    /// As JSON; read from stdin if left out
    arguments: Option<String>,
    #[command(flatten)]
    session: CallerSession,
    /// The token of a question that the user said yes to
    #[arg(long)]
    approved: Option<String>,
}

impl ToolCommand {
    pub fn arguments(&self) -> Result<Map<String, Value>> {
        Ok(serde_json::from_str(&self.arguments.clone().map_or_else(read_stdin, Ok)?)?)
    }

    pub fn run(&self, table: &ToolTable, places: &Places, ui: &Ui) -> Result<Answer> {
        if let Some(name) = &self.name {
            let (session, approved) = (&self.session, self.approved.as_deref());
            let context = ToolContext { places, observer: ui, session, approved };
            let reply = table.find(name)?.call(&context, self.arguments()?)?;
            ui.report(&reply, |reply| reply.text.clone())?;
            return Ok(reply.question.is_none().into());
        }
        let lines: Vec<_> = table.0.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        ui.raw(format!("[\n{}\n]\n", lines.join(",\n")).as_bytes())?;
        Ok(Answer::Yes)
    }
}
