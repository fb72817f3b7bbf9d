//! Splits an entry of Pi's file into events, whose exact bytes are fixed by the stored format.

use std::borrow::Cow;

use super::Session;
use crate::canonical::identity::{self, content_hash};
use crate::canonical::{Value, write_string};
use crate::recording::event::Event;

/// Reserves room for the payload's hash, which precedes the payload, so that the payload is copied only once.
const HASH_PLACEHOLDER: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

/// The role of an entry. Only messages have one.
pub fn role<'v>(entry: &'v Value) -> Option<Cow<'v, str>> {
    entry.get("message").filter(|_| entry.text("type").as_deref() == Some("message"))?.text("role")
}

/// A value's size in estimated tokens: a quarter of its bytes.
pub fn weight(value: &Value) -> u64 {
    let bytes = if let Value::String(text) = value { text.utf8_len } else { value.text_len() };
    bytes.div_ceil(4) as u64
}

/// How an entry divides into events.
pub struct EventParts<'v, 'a> {
    /// The elements of the content, or the whole entry if it has none. The format calls that opaque.
    pub values: &'v [Value<'a>],
    /// The `container` and `form` that say where the elements belong in the entry. `None` if it is opaque.
    pub split: Option<(&'static str, &'static str)>,
    is_tool_result: bool,
}

impl<'v, 'a> EventParts<'v, 'a> {
    pub fn of(entry: &'v Value<'a>) -> Self {
        let (container, content) = match entry.text("type").as_deref() {
            Some("message") => ("message.content", entry.get("message").and_then(|m| m.get("content"))),
            Some("custom_message") => ("content", entry.get("content")),
            _ => ("", None),
        };
        let (values, form) = match content {
            Some(text @ Value::String(_)) => (std::slice::from_ref(text), Some("string")),
            Some(Value::Array(items)) if !items.is_empty() => (&items[..], Some("array")),
            _ => (std::slice::from_ref(entry), None),
        };
        let is_tool_result = role(entry).as_deref() == Some("toolResult");
        Self { values, split: form.map(|form| (container, form)), is_tool_result }
    }

    pub fn part_type(&self, index: usize) -> Cow<'v, str> {
        match &self.values[index] {
            _ if self.split.is_none() => "opaque".into(),
            _ if self.is_tool_result => "toolResult".into(),
            Value::String(_) => "text".into(),
            value => value.text("type").or_else(|| value.text("kind")).unwrap_or("unknown".into()),
        }
    }
}

impl Session {
    pub fn first_event_id(&self, index: usize) -> String {
        self.event_id(index, self.entries()[index].first_part, 0)
    }

    pub fn last_event_id(&self, index: usize) -> String {
        let entry = &self.entries()[index];
        self.event_id(index, entry.last_part, entry.event_count - 1)
    }

    fn event_id(&self, index: usize, part_type: u32, part: u32) -> String {
        let part_type = &self.tree.part_types[part_type as usize];
        identity::event_id(self.id(), self.tree.id(index), part_type, part.into())
    }
}

/// The events of the entry at `index`, whose parsed line is `json`. Members are written in canonical order.
pub fn to_events<'a>(session: &'a Session, index: usize, mut json: Value<'a>) -> impl Iterator<Item = Event> {
    let (session_id, tree, node) = (session.id(), &session.tree, session.entries()[index]);
    let parts = EventParts::of(&json);
    let (split, count) = (parts.split, parts.values.len());
    let part_types: Vec<String> = (0..count).map(|part| parts.part_type(part).into_owned()).collect();
    let content = match split {
        Some(("content", _)) => json.remove("content"),
        Some(_) => json.get_mut("message").and_then(|message| message.remove("content")),
        None => None,
    };
    let values = match content {
        Some(Value::Array(items)) => items,
        other => other.into_iter().collect(),
    };
    let envelope = json.to_text();
    let turn = node.turn().map(|at| identity::turn_id(session_id, tree.id(at)));
    let step = node.step().map(|at| identity::step_id(session_id, tree.id(at)));
    let mut parent = node.parent().map(|at| session.last_event_id(at));

    part_types.into_iter().enumerate().map(move |(part, part_type)| {
        let id = identity::event_id(session_id, tree.id(index), &part_type, part as u64);
        let value = values.get(part);
        let mut text = String::with_capacity(900 + envelope.len() + value.map_or(0, Value::text_len));
        text.push_str("{\"contentHash\":\"");
        let hash_offset = text.len();
        text.push_str(HASH_PLACEHOLDER);
        member(&mut text, "\",\"eventId\":", Some(&id));
        member(&mut text, ",\"occurredAt\":", json.text("timestamp").as_deref());
        member(&mut text, ",\"parentId\":", parent.as_deref());
        text.push_str(",\"payload\":");
        let payload_offset = text.len();
        text.push_str("{\"entry\":");
        text.push_str(&envelope);
        if let (Some((container, form)), Some(value)) = (split, value) {
            member(&mut text, ",\"part\":{\"container\":", Some(container));
            text.push_str(",\"count\":");
            text.push_str(&count.to_string());
            member(&mut text, ",\"form\":", Some(form));
            text.push_str(",\"value\":");
            value.write(&mut text);
            text.push('}');
        }
        text.push('}');
        let hash = content_hash(&text[payload_offset..]);
        text.replace_range(hash_offset..hash_offset + HASH_PLACEHOLDER.len(), &hash);
        member(&mut text, ",\"schemaVersion\":1,\"source\":{\"entryId\":", Some(tree.id(index)));
        member(&mut text, ",\"entryType\":", json.text("type").as_deref());
        member(&mut text, ",\"parentEntryId\":", json.text("parentId").as_deref());
        text.push_str(",\"partIndex\":");
        text.push_str(&part.to_string());
        member(&mut text, ",\"partType\":", Some(&part_type));
        member(&mut text, ",\"sessionId\":", Some(session_id));
        text.push_str(",\"system\":\"pi\"}");
        for (name, id) in [(",\"stepId\":", &step), (",\"turnId\":", &turn)] {
            if id.is_some() {
                member(&mut text, name, id.as_deref());
            }
        }
        text.push('}');
        parent = Some(id.clone());
        Event { id, text }
    })
}

/// Appends `opening`, then `value` as a JSON string or `null`.
fn member(text: &mut String, opening: &str, value: Option<&str>) {
    text.push_str(opening);
    match value {
        Some(value) => write_string(value, text),
        None => text.push_str("null"),
    }
}
