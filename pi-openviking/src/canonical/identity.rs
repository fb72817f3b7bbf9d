//! Hashes and the ids made from them. The domains and their order are fixed by the stored format.

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::canonical::{self, write_string};

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    prefixed("", bytes.as_ref())
}

/// The SHA-256 of `bytes` as stored objects name it: `sha256:` and the hex.
pub fn content_hash(bytes: impl AsRef<[u8]>) -> String {
    prefixed("sha256:", bytes.as_ref())
}

/// The hex SHA-256 of a value's canonical JSON. A tuple is a JSON array.
pub fn hash_of(value: &(impl Serialize + ?Sized)) -> String {
    sha256_hex(canonical::to_text(value))
}

/// The id of one part of a Pi entry.
pub fn event_id(session: &str, entry: &str, part_type: &str, part_index: u64) -> String {
    let items = ["pi", session, entry, part_type];
    list_id("evt_", "pi-openviking/recorded-event", &items, Some(part_index))
}

/// The id of an event that this program makes itself, such as a note or a checkpoint.
pub fn own_event_id(source_id: &str, source_type: &str) -> String {
    list_id("evt_", "pi-openviking/recorded-event", &["pi-openviking", source_id, source_type], None)
}

/// The id of the turn that the user message `entry` opens.
pub fn turn_id(session: &str, entry: &str) -> String {
    list_id("turn_", "pi-openviking/turn", &[session, entry], None)
}

/// The id of the step that the assistant message `entry` opens.
pub fn step_id(session: &str, entry: &str) -> String {
    list_id("step_", "pi-openviking/step", &[session, entry], None)
}

/// Whether `id` is `prefix` and 64 lowercase hex digits, and so is safe to put in a URI.
pub fn is_id(prefix: &str, id: &str) -> bool {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    id.strip_prefix(prefix).is_some_and(|hex| hex.len() == 64 && hex.bytes().all(is_digit))
}

/// Hashes `[domain,1,items...,number]`. It writes that JSON directly, since every event needs several ids.
fn list_id(prefix: &str, domain: &str, items: &[&str], number: Option<u64>) -> String {
    let mut text = String::with_capacity(160);
    text.push('[');
    write_string(domain, &mut text);
    text.push_str(",1");
    for item in items {
        text.push(',');
        write_string(item, &mut text);
    }
    text.extend(number.map(|number| format!(",{number}")));
    text.push(']');
    prefixed(prefix, text.as_bytes())
}

fn prefixed(prefix: &str, bytes: &[u8]) -> String {
    let mut digits = [0; 64];
    hex::encode_to_slice(Sha256::digest(bytes), &mut digits).expect("32 bytes are 64 digits");
    [prefix, str::from_utf8(&digits).expect("hex is ASCII")].concat()
}
