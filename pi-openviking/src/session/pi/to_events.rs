//! The exact bytes of the events of an entry.

use super::SessionTree;
use super::event_parts::EventParts;
use crate::recording::canonical::{Value, write_string};
use crate::recording::event::Event;
use crate::recording::identity::{self, content_hash};

/// The events of the entry at `index` of `tree`, whose parsed line is `entry`.
pub fn project<'a>(
    session: &'a str,
    tree: &'a SessionTree,
    index: usize,
    mut entry: Value<'a>,
) -> impl Iterator<Item = Event> + 'a {
    let node = tree.entries()[index];
    let parts = EventParts::of(&entry);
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
