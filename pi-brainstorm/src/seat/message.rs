//! Reading the messages that Pi gives: their words, their bill and how they ended.

use std::sync::LazyLock;

use regex::Regex;
use reqwest::StatusCode;
use serde_json::Value;
use shared::http::asked_wait;
use shared::provider_error::{ErrorCause, ProviderError};

use super::{ChatFailure, ChatReply, ChatUsage, Remedy};

/// How Pi's error texts begin: `429 `, `429: ` or `Some API error (429): `.
static STATUS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:[A-Za-z ]+\()?([45][0-9]{2})\)?:? ").unwrap());

pub(super) fn parts<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |part| part["type"] == kind)
}

/// The words of one of Pi's messages, without thinking, images and tool calls.
pub fn text_of(message: &Value) -> String {
    let pieces =
        || parts(message, "text").filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n");
    message["content"].as_str().map_or_else(pieces, str::to_owned)
}

/// What one of Pi's assistant messages cost.
pub(super) fn bill(message: &Value) -> ChatUsage {
    let tokens = |key: &str| message["usage"][key].as_u64().unwrap_or(0);
    ChatUsage {
        calls: 1,
        input: ["input", "cacheRead", "cacheWrite"].map(tokens).into_iter().fold(0, u64::saturating_add),
        output: tokens("output"),
        // Pi says 0 for a model whose price it does not know.
        cost: message["usage"]["cost"]["total"].as_f64().filter(|&cost| cost > 0.0),
        ..ChatUsage::default()
    }
}

/// What can be done about a call through Pi that failed after tools had `read` so many tokens.
///
/// Pi's own verdict holds where ours has nothing to add. Pi takes any mention of billing for an empty
/// account, though rate limits link to that page too, and any other 429 or 500 for a passing fault.
pub(super) fn remedy(result: &Value, read: usize) -> Remedy {
    let wait = asked_wait(|name| result["headers"][name].as_str());
    let text = result["message"]["errorMessage"].as_str().unwrap_or_default();
    let error = ProviderError::in_text(text, wait);
    let (cause, wait) = error.as_ref().map_or((ErrorCause::Other, wait), |error| (error.cause, error.wait));
    let is_retryable = result["retryable"] == true;
    match cause {
        ErrorCause::BadKey | ErrorCause::Exhausted => Remedy::None,
        ErrorCause::SystemMessage => Remedy::MoveSystemMessage,
        ErrorCause::RateLimit if wait.is_some() => Remedy::Wait(wait),
        ErrorCause::RateLimit if is_retryable => Remedy::WaitOutRateLimit,
        _ if cause == ErrorCause::TooLong || result["overflow"] == true => Remedy::Shorten { read },
        _ if is_retryable => Remedy::Wait(wait),
        _ => Remedy::None,
    }
}

/// One of Pi's error texts, worded as an endpoint's error is: the status, and the provider's sentence.
fn readable(error: &str) -> String {
    // Pi appends a gateway's details, and writes this when they are not a string.
    let error = error.trim_end_matches("\n[object Object]");
    let (head, document) =
        error.split_at(error.find("[{").into_iter().chain(error.find('{')).min().unwrap_or(error.len()));
    let sentence = ProviderError::in_text(error, None)
        .filter(|read| read.message != error)
        .map_or_else(|| ProviderError::new(500, document, None).message, |read| read.message);
    let Some(found) = STATUS.captures(head) else { return format!("{head}{sentence}") };
    let (status, words) = (&found[1], format!("{}{sentence}", &head[found[0].len()..]));
    // A gateway's error page says no more than its status.
    let is_mute = words.starts_with('<') || words == "status code (no body)";
    let meaning = status.parse::<StatusCode>().ok().and_then(|status| status.canonical_reason());
    format!("HTTP {status}: {}", meaning.filter(|_| is_mute).unwrap_or(&words))
}

/// A seat's last assistant message, as a reply or a failure.
pub(super) fn outcome(message: &Value, remedy: Remedy) -> Result<ChatReply, ChatFailure> {
    let (text, field) = (text_of(message), |key: &str| message[key].as_str());
    if matches!(field("stopReason"), Some("error" | "aborted")) {
        let reason = field("errorMessage").map_or_else(|| "the provider gave no reason".into(), readable);
        return Err(ChatFailure { partial: text, ..ChatFailure::new(reason, remedy) });
    }
    let model = field("provider")
        .zip(field("responseModel").or(field("model")))
        .map(|(provider, id)| format!("{provider}/{id}"));
    Ok(ChatReply {
        text,
        model,
        cut_off: (field("stopReason") == Some("length")).then(|| "the model's output limit".into()),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_of_any_of_pis_providers_is_a_sentence() {
        for (error, expected) in [
            (r#"400 {"type":"error","error":{"message":"No"}}"#, "HTTP 400: No"),
            (r#"Mistral API error (422): {"message":"No"}"#, "HTTP 422: No"),
            (r#"{"error":{"message":"{\"error\":{\"message\":\"No\"}}","code":403}}"#, "No"),
            (r#"{"type":"error","error":{"message":"Overloaded"}}"#, "Overloaded"),
            ("Provider returned error\n[object Object]", "Provider returned error"),
            ("404 no model {x} in [1]", "HTTP 404: no model {x} in [1]"),
            ("the socket closed after 429 bytes", "the socket closed after 429 bytes"),
        ] {
            assert_eq!(super::readable(error), expected);
        }
    }
}
