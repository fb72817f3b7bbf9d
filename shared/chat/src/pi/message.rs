//! Reading the messages that Pi gives: their words, their bill and how they ended.

use serde_json::Value;
use shared::http::asked_wait;
use shared::provider_error::{ErrorCause, ProviderError, readable};

use super::{ChatFailure, ChatReply, ChatUsage, Remedy};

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
