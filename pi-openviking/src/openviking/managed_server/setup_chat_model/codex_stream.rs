//! Parsing the events of a streamed reply of the Responses API.

use std::io::{BufRead, BufReader, Read};

use chat::{ChatFailure, ChatReply, ChatUsage};
use serde_json::{Value, json};
use shared::provider_error::ProviderError;

/// A stream spends some 250 bytes on each token, so this is more than any model writes.
const LARGEST_STREAM: u64 = 64 << 20;

/// The part of one reply that has arrived so far.
#[derive(Default)]
pub(super) struct CodexStream {
    pub reply: ChatReply,
    pub usage: Option<ChatUsage>,
    /// The finished items, such as messages and reasoning.
    items: Vec<Value>,
}

impl CodexStream {
    /// Reads up to the event that ends the reply. A stream without one was cut, however whole its text looks.
    pub fn read(&mut self, response: impl Read) -> Result<(), ChatFailure> {
        let broke_off = || ChatFailure::transient("the reply broke off");
        for line in BufReader::new(response.take(LARGEST_STREAM)).split(b'\n') {
            let line = line.map_err(|error| {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                ChatFailure::transient(format!("the reply broke off: {cause}"))
            })?;
            let data = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii);
            let Some(data) = data.filter(|data| data.starts_with(b"{")) else { continue };
            // Skipping a broken event would lose words from the middle of the answer.
            let event: Value = serde_json::from_slice(data).map_err(|_| broke_off())?;
            match event["type"].as_str().unwrap_or_default() {
                "response.output_text.delta" => self.reply.text.extend(event["delta"].as_str()),
                "response.output_item.done" => self.items.push(event["item"].clone()),
                ending @ ("response.completed" | "response.incomplete" | "response.failed") => {
                    return self.finish(ending, &event["response"]);
                }
                _ if event["error"].is_object() => return Err(failure(&event["error"])),
                "error" => return Err(failure(&event)),
                _ => {}
            }
        }
        Err(broke_off())
    }

    fn finish(&mut self, ending: &str, response: &Value) -> Result<(), ChatFailure> {
        let count = |name: &str| response["usage"][name].as_u64();
        let counts = count("input_tokens").zip(count("output_tokens"));
        self.usage = counts.map(|(input, output)| ChatUsage { input, output, ..ChatUsage::default() });
        self.reply.model = response["model"].as_str().map(Into::into);
        // The last event may leave out the items that came before it, and those may come without deltas.
        let items = response["output"].as_array().filter(|items| !items.is_empty()).unwrap_or(&self.items);
        let (text, refusal) = (joined(items, "text"), joined(items, "refusal"));
        if !text.is_empty() {
            self.reply.text = text;
        }
        if ending == "response.failed" {
            return Err(failure(&response["error"]));
        } else if self.reply.text.is_empty() && !refusal.is_empty() {
            return Err(ChatFailure::permanent(format!("it refused: {refusal}")));
        } else if ending == "response.incomplete" {
            let is_filtered = response["incomplete_details"]["reason"] == "content_filter";
            let why = if is_filtered { "the provider's content filter" } else { "the model's output limit" };
            self.reply.cut_off = Some(why.into());
        }
        Ok(())
    }
}

/// The `field` of every part of the messages among `items`, which leaves out the model's reasoning.
fn joined(items: &[Value], field: &str) -> String {
    let messages = items.iter().filter(|item| item["type"] == "message");
    let parts = messages.filter_map(|message| message["content"].as_array()).flatten();
    parts.filter_map(|part| part[field].as_str()).collect()
}

fn failure(error: &Value) -> ChatFailure {
    ProviderError::in_reply(&json!({ "error": error }))
        .map_or_else(|| ChatFailure::transient("the provider failed while answering"), Into::into)
}
