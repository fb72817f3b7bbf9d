//! Events, the unit of storage. Each holds a part of a Pi entry, or data of our own such as a checkpoint.

use serde::Serialize;
use serde_json::json;

use crate::canonical::identity::{self, content_hash};
use crate::canonical::{self, Value};

/// An event and its exact stored form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub id: String,
    /// Canonical JSON.
    pub text: String,
}

impl Event {
    /// An event that comes from this program, not from Pi. `source_id` and `source_type` make its id.
    pub fn own(
        source_id: &str,
        source_type: &str,
        parent_id: Option<&str>,
        occurred_at: &str,
        payload: &impl Serialize,
    ) -> Self {
        let id = identity::own_event_id(source_id, source_type);
        let text = canonical::to_text(&json!({
            "schemaVersion": 1,
            "eventId": id,
            "parentId": parent_id,
            "contentHash": content_hash(canonical::to_text(payload)),
            "occurredAt": occurred_at,
            "source": { "system": "pi-openviking", "sourceId": source_id, "sourceType": source_type },
            "payload": payload,
        }));
        Self { id, text }
    }

    /// Accepts bytes from a server only if they are a valid event with this `id`. The error says why not.
    pub fn check(id: &str, bytes: Vec<u8>) -> Result<Self, &'static str> {
        let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        let value = canonical::parse_event(&text).map_err(|_| "it is not JSON")?;
        if value.text("eventId").as_deref() != Some(id) || derived_id(&value).as_deref() != Some(id) {
            return Err("its id does not follow from its source");
        }
        let hash = value.get("payload").map(|payload| content_hash(payload.to_text()));
        if hash.is_none() || hash.as_deref() != value.text("contentHash").as_deref() {
            return Err("its content does not match its hash");
        }
        if value.to_text() != text {
            return Err("it is not canonical JSON");
        }
        Ok(Self { id: id.into(), text })
    }

    /// The id of the entry that the event is part of, if it belongs to this session.
    pub fn entry_in(&self, session_id: &str) -> Option<String> {
        let value = self.value();
        let source = value.get("source").filter(|it| it.text("sessionId").as_deref() == Some(session_id))?;
        source.text("entryId").map(Into::into)
    }

    /// The event as a value that borrows its text.
    pub fn value(&self) -> Value<'_> {
        canonical::parse_event(&self.text).expect("an event is made or checked as JSON")
    }
}

fn derived_id(event: &Value) -> Option<String> {
    let source = event.get("source")?;
    let text = |key| source.text(key);
    match &*text("system")? {
        "pi" => {
            let part_index = source.count("partIndex")?;
            Some(identity::event_id(&text("sessionId")?, &text("entryId")?, &text("partType")?, part_index))
        }
        "pi-openviking" => Some(identity::own_event_id(&text("sourceId")?, &text("sourceType")?)),
        _ => None,
    }
}

/// Rebuilds an entry from all its events, in any order. `None` if some are missing.
pub fn rebuild(events: &[Event]) -> Option<Value<'_>> {
    let mut values: Vec<Value> = events.iter().map(Event::value).collect();
    let position = |event: &Value| event.get("source").and_then(|source| source.count("partIndex"));
    values.sort_by_key(position);
    if !values.iter().zip(0..).all(|(event, index)| position(event) == Some(index)) {
        return None;
    }
    let mut payloads = values.iter_mut().map(|event| event.remove("payload")).collect::<Option<Vec<_>>>()?;
    let mut entry = payloads.first_mut()?.remove("entry")?;
    let Some(part) = payloads[0].get("part") else { return (events.len() == 1).then_some(entry) };
    let in_message = part.text("container")? == "message.content";
    let is_string = part.text("form")? == "string";
    (part.count("count")? == events.len() as u64).then_some(())?;
    let contents = payloads.iter_mut().map(|payload| payload.get_mut("part")?.remove("value"));
    let mut contents: Vec<Value> = contents.collect::<Option<_>>()?;
    let content = if is_string { contents.pop()? } else { Value::Array(contents) };
    if in_message { entry.get_mut("message")? } else { &mut entry }.insert("content", content);
    Some(entry)
}
