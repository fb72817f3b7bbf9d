//! Events: the unit that is stored. One holds a part of a Pi entry, or a fact of our own.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::json;

use crate::canonical::{self, Value, write_string};
use crate::identity::{self, content_hash};
use crate::session::Tree;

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

    /// Accepts bytes from a server only if they prove to be the event `id`. The error says why not.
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

    /// The event as a value that borrows its text.
    pub fn value(&self) -> Value<'_> {
        canonical::parse_event(&self.text).expect("an event is made or checked as JSON")
    }
}

fn derived_id(event: &Value) -> Option<String> {
    let source = event.get("source")?;
    match &*source.text("system")? {
        "pi" => Some(identity::event_id(
            &source.text("sessionId")?,
            &source.text("entryId")?,
            &source.text("partType")?,
            source.count("partIndex")?,
        )),
        "pi-openviking" => {
            Some(identity::own_event_id(&source.text("sourceId")?, &source.text("sourceType")?))
        }
        _ => None,
    }
}

/// The role of an entry. Only messages have one.
pub fn role<'v>(entry: &'v Value) -> Option<Cow<'v, str>> {
    entry.get("message").filter(|_| entry.text("type").as_deref() == Some("message"))?.text("role")
}

/// A value's size in estimated tokens: a quarter of its bytes.
pub fn weight(value: &Value) -> u64 {
    let bytes = if let Value::String(text) = value { text.utf8_len() } else { value.text_len() };
    bytes.div_ceil(4) as u64
}

/// How an entry divides into events.
pub(crate) struct Parts<'v, 'a> {
    /// The content's elements, or the whole entry if it is opaque.
    values: &'v [Value<'a>],
    /// `container` and `form`, unless it is opaque.
    split: Option<(&'static str, &'static str)>,
    tool_result: bool,
}

impl<'v, 'a> Parts<'v, 'a> {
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
        let tool_result = role(entry).as_deref() == Some("toolResult");
        Self { values, split: form.map(|form| (container, form)), tool_result }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn weight(&self) -> u64 {
        self.values.iter().map(weight).sum()
    }

    pub fn part_type(&self, index: usize) -> Cow<'v, str> {
        match &self.values[index] {
            _ if self.split.is_none() => "opaque".into(),
            _ if self.tool_result => "toolResult".into(),
            Value::String(_) => "text".into(),
            value => value.text("type").or_else(|| value.text("kind")).unwrap_or("unknown".into()),
        }
    }
}

/// The events of the entry at `index` of `tree`, whose parsed line is `entry`.
pub fn project<'a>(
    session: &'a str,
    tree: &'a Tree,
    index: usize,
    mut entry: Value<'a>,
) -> impl Iterator<Item = Event> + 'a {
    let node = tree.entries()[index];
    let parts = Parts::of(&entry);
    let (split, count) = (parts.split, parts.count());
    let part_types: Vec<String> = (0..count).map(|part| parts.part_type(part).into_owned()).collect();
    let content = match split {
        Some(("content", _)) => entry.remove("content"),
        Some(_) => entry.get_mut("message").and_then(|message| message.remove("content")),
        None => None,
    };
    let values = match content {
        Some(Value::Array(items)) => items,
        other => other.into_iter().collect(),
    };
    let envelope = entry.to_text();
    let turn = node.turn().map(|at| identity::turn_id(session, tree.id(at)));
    let step = node.step().map(|at| identity::step_id(session, tree.id(at)));
    let mut parent = node.parent().map(|at| tree.last_event_id(session, at));

    // The members are written in canonical order, so that the payload is copied only once.
    part_types.into_iter().enumerate().map(move |(part, part_type)| {
        let id = identity::event_id(session, tree.id(index), &part_type, part as u64);
        let value = values.get(part);
        let mut text = String::with_capacity(900 + envelope.len() + value.map_or(0, Value::text_len));
        text.push_str("{\"contentHash\":\"");
        let hash_at = text.len();
        text.push_str(HASH_ROOM);
        member(&mut text, "\",\"eventId\":", Some(&id));
        member(&mut text, ",\"occurredAt\":", entry.text("timestamp").as_deref());
        member(&mut text, ",\"parentId\":", parent.as_deref());
        text.push_str(",\"payload\":");
        let payload_at = text.len();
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
        let hash = content_hash(&text[payload_at..]);
        text.replace_range(hash_at..hash_at + HASH_ROOM.len(), &hash);
        member(&mut text, ",\"schemaVersion\":1,\"source\":{\"entryId\":", Some(tree.id(index)));
        member(&mut text, ",\"entryType\":", entry.text("type").as_deref());
        member(&mut text, ",\"parentEntryId\":", entry.text("parentId").as_deref());
        text.push_str(",\"partIndex\":");
        text.push_str(&part.to_string());
        member(&mut text, ",\"partType\":", Some(&part_type));
        member(&mut text, ",\"sessionId\":", Some(session));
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

const HASH_ROOM: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

fn member(text: &mut String, opening: &str, value: Option<&str>) {
    text.push_str(opening);
    match value {
        Some(value) => write_string(value, text),
        None => text.push_str("null"),
    }
}

/// Puts an entry together again from all its events, in any order. `None` if some are missing.
pub fn rebuild(events: &[Event]) -> Option<Value<'_>> {
    let mut values: Vec<Value> = events.iter().map(Event::value).collect();
    let position = |event: &Value| event.get("source").and_then(|source| source.count("partIndex"));
    values.sort_by_key(position);
    if !values.iter().zip(0..).all(|(event, index)| position(event) == Some(index)) {
        return None;
    }
    let mut payloads: Vec<Value> =
        values.iter_mut().map(|event| event.remove("payload")).collect::<Option<_>>()?;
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
