//! Finding the status, the message and the wait in the many shapes of a provider's error.

use std::time::Duration;

use serde_json::Value;

use crate::http;

/// Where providers put their message, most specific first.
const MESSAGE_PLACES: [&str; 6] =
    ["/error/message", "/error", "/message", "/msg", "/detail", "/base_resp/status_msg"];

pub(super) fn error_status(text: &str) -> Option<u16> {
    text.parse().ok().filter(|status| (400..600).contains(status))
}

/// The status that opens a client library's error, as in `429: …` or `Some API error (429): …`, and the rest.
pub(super) fn split_status(text: &str) -> Option<(u16, &str)> {
    let is_label = |label: &str| label.chars().all(|c| c.is_ascii_alphabetic() || c == ' ');
    let (status, rest) = match text.split_once('(') {
        Some((label, rest)) if is_label(label) => {
            rest.split_once(')').filter(|(_, rest)| rest.contains(' '))?
        }
        _ => text.split_once([' ', ':']).unwrap_or((text, "")),
    };
    Some((error_status(status)?, rest.trim_start_matches([':', ' '])))
}

/// The status that a gateway puts in the body when it has already sent 200.
pub(super) fn status_in(error: &Value) -> Option<u16> {
    ["/error/code", "/error/http_code", "/code"]
        .iter()
        .find_map(|place| error_status(error.pointer(place)?.to_string().trim_matches('"')))
}

/// The message in an error document. Gemini wraps the document in an array, and a gateway passes
/// on its provider's document as text, OpenRouter in `metadata.raw`.
pub(super) fn message_of(error: &Value) -> String {
    if let Some(text) = error.as_str() {
        let inner =
            serde_json::from_str(text).ok().filter(|inner: &Value| inner.is_object() || inner.is_array());
        return inner.map_or_else(|| text.to_owned(), |inner| message_of(&inner));
    }
    let error = error.get(0).unwrap_or(error);
    let place =
        MESSAGE_PLACES.iter().filter_map(|place| error.pointer(place)).find(|value| value.is_string());
    let message = match (place, error["error"].get(0)) {
        (Some(inner), _) | (None, Some(inner)) => message_of(inner),
        (None, None) => error.to_string(),
    };
    match &error.get("error").unwrap_or(error)["metadata"]["raw"] {
        Value::Null => message,
        raw => format!("{message}: {}", message_of(raw)),
    }
}

/// The longest pause that a body names, as in `"retryDelay": "7s"` or `try again in 1m2.5s`.
pub(super) fn stated_wait(body: &str) -> Option<Duration> {
    let body = body.to_lowercase();
    let after = |lead: &str| {
        let rest = body.split_once(lead)?.1.trim_start_matches(['\\', '"', '\'', ':', ' ']);
        let phrase = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != ' ').next()?;
        let words: Vec<&str> = phrase.split(' ').take(2).collect();
        let parse =
            |count| words[..count].join(" ").trim_end_matches('.').parse::<jiff::SignedDuration>().ok();
        Some((1..=words.len()).rev().find_map(parse)?.unsigned_abs().min(http::LONGEST_WAIT))
    };
    ["retrydelay", "retry in", "retry after", "try again in", "try again after"]
        .into_iter()
        .filter_map(after)
        .max()
}
