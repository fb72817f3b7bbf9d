//! Has the server fetch and index a web page or a repository.

use anyhow::Result;
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport};
use crate::openviking::managed_server;

pub fn add_resource(caller: &Caller, url: &str, reason: &str, wait: bool) -> Result<ToolReport> {
    // The server's chat model needs the login to summarise the resource, which is stored either way.
    if let Err(error) = managed_server::renew_login(&caller.env) {
        caller.observer.warn(&Problem::describe(&error).with_hint());
    }
    let added = caller.memory()?.add_resource(url, reason, wait)?;
    let later = if wait { "" } else { "\nThe server indexes it in the background." };
    Ok(ToolReport { fields: json!(added), text: format!("Added: {}{later}", added.uri) })
}
