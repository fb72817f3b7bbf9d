//! The tool over the Model Context Protocol.

use std::path::PathBuf;

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use shared::{Places, Problem};
use skill_hub::tool;

struct McpServer {
    places: Places,
    libraries: Vec<PathBuf>,
    tool: Tool,
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("skill-hub", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![self.tool.clone()]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != self.tool.name {
            return Err(ErrorData::invalid_params(format!("the only tool is {}", self.tool.name), None));
        }
        let (places, libraries) = (self.places.clone(), self.libraries.clone());
        let call = move || tool::call(&places, &libraries, request.arguments.unwrap_or_default().into());
        let reply = tokio::task::spawn_blocking(call)
            .await
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(match reply {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(reply.text)]),
            Err(error) => {
                CallToolResult::error(vec![ContentBlock::text(Problem::describe(&error).with_hint())])
            }
        }
        .into())
    }
}

/// Serves until the client closes stdin.
pub fn serve(places: &Places, libraries: &[PathBuf]) -> Result<()> {
    let server = McpServer {
        places: places.clone(),
        libraries: libraries.to_vec(),
        tool: serde_json::from_str(tool::DEFINITION)?,
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match server.serve(rmcp::transport::stdio()).await {
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => {}
            running => drop(running?.waiting().await?),
        }
        Ok(())
    })
}
