//! Speaks JSON-RPC to a server whose table belongs to no binary.

use std::collections::HashMap;

use serde_json::{Value, json};
use shared::tool_table::{ToolReply, object_schema};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

fn table() -> ToolTable {
    let echo = |name| {
        let schema = object_schema(&["word"], json!({ "word": { "type": "string" }, "times": {} }));
        ToolDefinition::new(name, "Repeats its arguments.", schema, |context, arguments: &Value| {
            context.observer.warn("an\necho");
            Ok(ToolReply { text: arguments.to_string(), ..ToolReply::default() })
        })
    };
    let refuse = |_: &ToolContext, _: &Value| Err(Problem::new("refused", "no").hint("ask later").into());
    ToolTable(vec![
        echo("echo").read_only(),
        echo("remote").offered_when(&["server"]),
        ToolDefinition::new("refuse", "Fails.", object_schema(&[], json!({})), refuse).offered_when(&["mcp"]),
    ])
}

/// The response to `method` in a new connection, at which only the condition `mcp` holds.
fn ask(method: &str, params: &Value) -> Value {
    let places = Places::new("/home".into(), "/project".into(), HashMap::new());
    let server = McpServer::new("example", table(), &["mcp"], &places);
    let client = json!({ "name": "test", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    let messages = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": method, "params": params }),
    ];
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (mut ours, theirs) = tokio::io::duplex(1 << 16);
        for message in messages {
            ours.write_all(format!("{message}\n").as_bytes()).await.unwrap();
        }
        let _running = server.serve(theirs).await.unwrap();
        let mut lines = BufReader::new(ours).lines();
        assert!(lines.next_line().await.unwrap().unwrap().contains(r#""name":"example""#));
        serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap()
    })
}

fn call(name: &str, arguments: &Value) -> Value {
    ask("tools/call", &json!({ "name": name, "arguments": arguments }))
}

#[test]
fn the_offered_tools_are_listed_and_the_read_only_ones_are_marked() {
    let echo = json!({
        "name": "echo",
        "description": "Repeats its arguments.",
        "inputSchema": table().0[0].schema,
        "annotations": { "readOnlyHint": true },
    });
    let schema = json!({ "type": "object", "properties": {} });
    let refuse = json!({ "name": "refuse", "description": "Fails.", "inputSchema": schema });
    assert_eq!(ask("tools/list", &json!({}))["result"]["tools"], json!([echo, refuse]));
}

#[test]
fn a_tool_gets_only_the_arguments_of_its_schema_and_its_warning_ends_the_reply() {
    let response = call("echo", &json!({ "word": "hi", "times": null, "force": true }));
    assert_eq!(response["result"]["content"][0]["text"], "{\"word\":\"hi\"}\nwarning: an echo");
}

#[test]
fn a_failed_call_is_a_result_that_the_model_can_read() {
    for (name, text) in [("echo", "bad arguments: missing field `word`"), ("refuse", "no\nhint: ask later")] {
        let result = &call(name, &json!({}))["result"];
        assert_eq!((&result["isError"], &result["content"][0]["text"]), (&json!(true), &json!(text)));
    }
}

#[test]
fn a_tool_that_is_not_offered_cannot_be_called() {
    assert_eq!(call("remote", &json!({ "word": "hi" }))["error"]["message"], "there is no tool named remote");
}
