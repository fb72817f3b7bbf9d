//! Hashes and the ids made from them. The domains and their order are fixed by the stored format.

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::recording::canonical::{self, write_string};

/// The SHA-256 of `bytes` in lowercase hex.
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
    let mut text = open_list("pi-openviking/recorded-event", &["pi", session, entry, part_type]);
    text.push(',');
    text.push_str(&part_index.to_string());
    text.push(']');
    prefixed("evt_", text.as_bytes())
}

/// The id of an event that this program makes itself, such as a note or a checkpoint.
pub fn own_event_id(source_id: &str, source_type: &str) -> String {
    listed("evt_", "pi-openviking/recorded-event", &["pi-openviking", source_id, source_type])
}

/// The id of the turn that the user message `entry` opens.
pub fn turn_id(session: &str, entry: &str) -> String {
    listed("turn_", "pi-openviking/turn", &[session, entry])
}

/// The id of the step that the assistant message `entry` opens.
pub fn step_id(session: &str, entry: &str) -> String {
    listed("step_", "pi-openviking/step", &[session, entry])
}

/// Whether `id` is `prefix` and 64 lowercase hex digits, and so is safe to put in a URI.
pub fn is_id(prefix: &str, id: &str) -> bool {
    id.strip_prefix(prefix).is_some_and(|hex| {
        hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
}

fn listed(prefix: &str, domain: &str, items: &[&str]) -> String {
    let mut text = open_list(domain, items);
    text.push(']');
    prefixed(prefix, text.as_bytes())
}

/// `[domain,1,items...` written directly: these ids are made several times for every event.
fn open_list(domain: &str, items: &[&str]) -> String {
    let mut text = String::with_capacity(160);
    text.push('[');
    write_string(domain, &mut text);
    text.push_str(",1");
    for item in items {
        text.push(',');
        write_string(item, &mut text);
    }
    text
}

fn prefixed(prefix: &str, bytes: &[u8]) -> String {
    let mut digits = [0; 64];
    hex::encode_to_slice(Sha256::digest(bytes), &mut digits).expect("32 bytes are 64 digits");
    [prefix, str::from_utf8(&digits).expect("hex is ASCII")].concat()
}
