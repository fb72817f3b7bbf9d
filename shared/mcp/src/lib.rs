//! Serves a tool table over the Model Context Protocol.
//!
//! This is a crate of its own so that only a binary with an `mcp` command links rmcp and tokio.

mod call;

use std::sync::Arc;

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use shared::tool_table::{CallerSession, ToolContext, ToolDefinition, ToolTable, with_warnings};
use shared::{Places, Problem};

use self::call::CallObserver;

struct McpServer {
    name: &'static str,
    table: Arc<ToolTable>,
    places: Places,
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(self.name, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.table.0.iter().map(declaration).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (table, places, observer) = (self.table.clone(), self.places.clone(), CallObserver::new(context));
        let call = move || {
            let tool = table.find(&request.name).map_err(|it| ErrorData::invalid_params(it.message, None))?;
            let (session, arguments) = (&CallerSession::default(), request.arguments.unwrap_or_default());
            let reply = with_warnings(&observer, |observer| {
                tool.call(&ToolContext { places: &places, observer, session, approved: None }, arguments)
            });
            let blocks = |text| vec![ContentBlock::text(text)];
            let result = match reply {
                Ok(reply) if reply.question.is_some() => CallToolResult::error(blocks(reply.text)),
                Ok(reply) => CallToolResult::success(blocks(reply.text)),
                Err(error) => CallToolResult::error(blocks(Problem::describe(&error).with_hint())),
            };
            Ok(result.into())
        };
        let finished = tokio::task::spawn_blocking(call).await;
        finished.map_err(|panic| ErrorData::internal_error(panic.to_string(), None))?
    }
}

impl McpServer {
    fn new(name: &'static str, table: ToolTable, conditions: &[&str], places: &Places) -> Self {
        Self { name, table: table.offered(conditions).into(), places: places.clone() }
    }
}

fn declaration(tool: &ToolDefinition) -> Tool {
    let schema = tool.schema.as_object().cloned().unwrap_or_default();
    let mut declared = Tool::new(tool.name, tool.description, schema);
    declared.annotations = tool.read_only.then(|| ToolAnnotations::new().read_only(true));
    declared
}

/// Serves the tools that are offered under `conditions` on stdin and stdout, until the client closes stdin.
pub fn serve(name: &'static str, table: ToolTable, conditions: &[&str], places: &Places) -> Result<()> {
    let server = McpServer::new(name, table, conditions, places);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match server.serve(rmcp::transport::stdio()).await {
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => {}
            running => drop(running?.waiting().await?),
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests;
