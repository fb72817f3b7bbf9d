//! Splits an entry of Pi's file into events, whose exact bytes are fixed by the stored format.

use std::borrow::Cow;
use std::fmt::Write;

use super::Session;
use crate::recording::canonical::{Value, quoted};
use crate::recording::event::Event;
use crate::recording::identity::{self, content_hash};

/// How every event begins. The zeros are overwritten with the payload's hash, which saves copying the payload.
const OPENING: &str =
    r#"{"contentHash":"sha256:0000000000000000000000000000000000000000000000000000000000000000"#;
const HASH_OFFSET: usize = r#"{"contentHash":""#.len();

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

    pub fn weight(&self) -> u64 {
        self.values.iter().map(weight).sum()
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
        identity::event_id(
            self.id(),
            self.tree.id(index),
            &self.tree.part_types[part_type as usize],
            part.into(),
        )
    }
}

/// The events of the entry at `index`, whose parsed line is `entry`. Members are written in canonical order.
pub fn to_events<'a>(
    session: &'a Session,
    index: usize,
    mut entry: Value<'a>,
) -> impl Iterator<Item = Event> {
    let (session_id, tree, node) = (session.id(), &session.tree, session.entries()[index]);
    let parts = EventParts::of(&entry);
    let (split, count) = (parts.split, parts.values.len());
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
    let [time, entry_id, entry_type, parent_entry] = ["timestamp", "id", "type", "parentId"]
        .map(|key| entry.text(key).map_or("null".into(), |it| quoted(&it)));
    let step = node.step().map(|at| format!(r#","stepId":"{}""#, identity::step_id(session_id, tree.id(at))));
    let turn = node.turn().map(|at| format!(r#","turnId":"{}""#, identity::turn_id(session_id, tree.id(at))));
    let (step, turn) = (step.unwrap_or_default(), turn.unwrap_or_default());
    let ending = format!(r#""sessionId":{},"system":"pi"}}{step}{turn}}}"#, quoted(session_id));
    let mut parent = node.parent().map_or("null".into(), |at| quoted(&session.last_event_id(at)));

    part_types.into_iter().enumerate().map(move |(part, part_type)| {
        let (id, value) =
            (identity::event_id(session_id, tree.id(index), &part_type, part as u64), values.get(part));
        let mut text = String::with_capacity(900 + envelope.len() + value.map_or(0, Value::text_len));
        let _ =
            write!(text, r#"{OPENING}","eventId":"{id}","occurredAt":{time},"parentId":{parent},"payload":"#);
        let payload_offset = text.len();
        text.extend([r#"{"entry":"#, &envelope]);
        if let (Some((container, form)), Some(value)) = (split, value) {
            let _ = write!(
                text,
                r#","part":{{"container":"{container}","count":{count},"form":"{form}","value":"#
            );
            value.write(&mut text);
            text.push('}');
        }
        text.push('}');
        let hash = content_hash(&text[payload_offset..]);
        text.replace_range(HASH_OFFSET..OPENING.len(), &hash);
        let _ =
            write!(text, r#","schemaVersion":1,"source":{{"entryId":{entry_id},"entryType":{entry_type},"#);
        let part_type = quoted(&part_type);
        let _ = write!(
            text,
            r#""parentEntryId":{parent_entry},"partIndex":{part},"partType":{part_type},{ending}"#
        );
        parent = quoted(&id);
        Event { id, text }
    })
}
