//! How an entry divides into the parts that become events, and what they weigh.

use std::borrow::Cow;

use crate::recording::canonical::Value;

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
pub struct EventParts<'v, 'a> {
    /// The content's elements, or the whole entry if it is opaque.
    values: &'v [Value<'a>],
    /// `container` and `form`, unless it is opaque.
    pub split: Option<(&'static str, &'static str)>,
    tool_result: bool,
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
