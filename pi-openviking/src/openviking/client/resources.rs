//! Having the server's models read something that is not a memory: a web page, a repository or an image.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use shared::Problem;

use super::{Client, DetailLevel, Object};

/// The resources that all users of an account share.
pub const SHARED_RESOURCES: &str = "viking://resources";

impl Client {
    /// Has the server fetch `url` into the folder `uri` and index it. `typed` is the URL as errors show it.
    pub fn add_resource(&self, url: &str, typed: &str, uri: &str, reason: &str, wait: bool) -> Result<()> {
        let body =
            json!({ "path": url, "to": uri, "create_parent": true, "instruction": reason, "wait": wait });
        let deadline = Duration::from_mins(if wait { 30 } else { 2 });
        let reply = self.within(deadline).post("/api/v1/resources", &[], &body)?;
        let mut why = reply.api_error().message;
        if reply.is_success() || [401, 429].contains(&reply.status) || why.is_empty() {
            let added: Value = reply.result()?;
            if added["status"] != "error" {
                return Ok(());
            }
            why = added["errors"].to_string();
        }
        let message = format!("the server did not add {typed}: {}", shared::text::one_line(&why, 400));
        let hint = "the server fetches it, so it has to be reachable from there";
        Err(Problem::new("notAdded", message).hint(hint).into())
    }

    /// Stores an image as the only file of `folder`, and gives the model's description of it.
    pub fn describe(&self, folder: &str, image: &Object) -> Result<Option<String>> {
        let made = self.mkdir(folder)?;
        ensure!(made.is_success() || made.status == 409, made.problem());
        self.batch_and_wait(folder, &[self.create_operation(image)])?.check()?;
        let summary = self.read(folder, DetailLevel::Abstract)?.filter(|text| !text.trim().is_empty());
        // The folder's abstract only summarises the description, which is in the index. 0.4 answers the
        // write while the image may still be in its queue, behind the work of other sessions.
        let (mut pause, mut is_queued) = (Duration::from_millis(250), summary.is_some());
        while let Ok(mut hits) = self.search("image", &[folder.into()], 1, -1.0) {
            if let Some(hit) = hits.pop().filter(|hit| !hit.text.trim().is_empty()) {
                return Ok(Some(hit.text));
            }
            if !is_queued || pause > self.deadline / 2 {
                break;
            }
            is_queued = !self.wait_for_queue(pause);
            pause *= 2;
        }
        Ok(summary)
    }
}
