//! Reads the changes that the learning model proposes. A reply that is not understood is an error, never "nothing".

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use shared::{Problem, text};

/// The kind of the error for such a reply.
pub const UNREADABLE: &str = "unreadableReply";
/// No stretch of a session holds more lasting facts than this.
const MOST_CHANGES: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Add,
    Replace,
    Retire,
}

/// One change as the model wrote it, before any check.
#[derive(Debug)]
pub struct Proposal {
    pub action: Action,
    /// The position of the memory in the prompt, from 1.
    pub memory: Option<usize>,
    pub kind: String,
    pub text: String,
    pub quote: String,
    pub words: String,
}

/// A field as text. Models also write a list for the words, and a string for a number.
fn field(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(field).join(", "),
        Value::String(text) => text::one_line(text, usize::MAX),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

pub fn parse(reply: &str) -> Result<Vec<Proposal>, Problem> {
    // Models put code fences or a sentence around the document.
    let starts = reply.match_indices('{').take(20).map(|(at, _)| &reply[at..]);
    let mut documents =
        starts.filter_map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok());
    let changes = documents.find_map(|document: Value| document["changes"].as_array().cloned());
    let proposal = |change: &Value| {
        let [action, memory, kind, text, quote, words] =
            ["action", "memory", "kind", "text", "quote", "words"].map(|key| field(&change[key]));
        let action = serde_json::from_value(action.to_lowercase().into()).ok()?;
        Some(Proposal { action, memory: memory.parse().ok(), kind, text, quote, words })
    };
    changes.and_then(|changes| changes.iter().take(MOST_CHANGES).map(proposal).collect()).ok_or_else(|| {
        Problem::new(UNREADABLE, "the model's reply is not the JSON that learning asked for")
            .hint("`pi-openviking learn` tries again; if this lasts, name a more capable `chatModel`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_document_is_found_in_a_wordy_reply_and_anything_else_is_an_error() {
        let wordy = "Here {you} go:\n```json\n{\"changes\":[{\"action\":\"Replace\",\"memory\":\"2\",\"words\":[\"a\",\"b\"]}]}\n```";
        let [Proposal { action, memory, words, .. }] = &parse(wordy).unwrap()[..] else { panic!() };
        assert_eq!((*action, *memory, &**words), (Action::Replace, Some(2), "a, b"));
        assert!(parse("{\"changes\": []}").unwrap().is_empty());
        for reply in
            ["Nothing to keep.", "{}", "{\"changes\":[{\"action\":\"add\",", "{\"changes\":[\"Use pnpm\"]}"]
        {
            assert_eq!(parse(reply).unwrap_err().kind, UNREADABLE, "{reply}");
        }
    }
}
