//! Parsing Pi's messages: their text, their usage and how they ended.

use serde_json::Value;
use shared::http::asked_wait;
use shared::provider_error::{ErrorCause, ProviderError, readable};

use crate::{ChatFailure, ChatReply, ChatResult, ChatUsage, Remedy};

pub(super) fn parts<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |part| part["type"] == kind)
}

/// The text of one of Pi's messages, without thinking, images and tool calls.
pub fn text_of(message: &Value) -> String {
    let pieces =
        || parts(message, "text").filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n");
    message["content"].as_str().map_or_else(pieces, str::to_owned)
}

/// What one of Pi's assistant messages cost, by Pi's own count.
pub fn usage_of(message: &Value) -> ChatUsage {
    let tokens = |key: &str| message["usage"][key].as_u64().unwrap_or(0);
    ChatUsage {
        calls: 1,
        input: ["input", "cacheRead", "cacheWrite"].map(tokens).into_iter().fold(0, u64::saturating_add),
        cached: tokens("cacheRead"),
        output: tokens("output"),
        // Pi says 0 for a model whose price it does not know.
        cost: message["usage"]["cost"]["total"].as_f64().filter(|&cost| cost > 0.0),
        ..ChatUsage::default()
    }
}

/// The thinking tokens that Pi missed, and their cost. Gemini's OpenAI-compatible route counts them only in
/// `total_tokens`, which Pi drops and the extension passes on. `price` is per million output tokens.
pub fn uncounted_thinking(message: &Value, price: Option<f64>) -> Option<ChatUsage> {
    let usage = &message["usage"];
    let total = message["providerTotalTokens"].as_u64().filter(|_| message["api"] == "openai-completions")?;
    let output = total.checked_sub(usage["totalTokens"].as_u64()?).filter(|&tokens| tokens > 0)?;
    // The rate that Pi applied comes before the list price, since a long prompt may be in a dearer tier.
    let applied = usage["cost"]["output"].as_f64().zip(usage["output"].as_f64()).map(|(cost, n)| cost / n);
    let rate = applied.filter(|rate| rate.is_finite()).or(price.map(|price| price / 1e6));
    let rate = rate.filter(|&rate| rate > 0.0 && usage["cost"]["totalFromProvider"] != true);
    Some(ChatUsage { output, cost: rate.map(|rate| rate * output as f64), ..ChatUsage::default() })
}

/// What can be done about a call through Pi that failed after tools had added `tool_tokens` to its prompt.
///
/// Our classification comes before Pi's `retryable`, because Pi takes any mention of billing for an empty
/// account, though rate limits link to that page too, and takes any other 429 or 500 for a passing fault.
pub fn remedy(result: &Value, tool_tokens: usize) -> Remedy {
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
        _ if cause == ErrorCause::TooLong || result["overflow"] == true => Remedy::Shorten { tool_tokens },
        _ if is_retryable => Remedy::Wait(wait),
        _ => Remedy::None,
    }
}

/// The last assistant message, as a reply or a failure.
pub fn outcome(message: &Value, remedy: Remedy) -> ChatResult {
    let (text, field) = (text_of(message), |key: &str| message[key].as_str());
    if matches!(field("stopReason"), Some("error" | "aborted")) {
        let reason = field("errorMessage").map_or_else(|| "the provider gave no reason".into(), readable);
        return Err(ChatFailure { partial: text, ..ChatFailure::new(reason, remedy) });
    }
    let id = field("responseModel").or(field("model"));
    let model = field("provider").zip(id).map(|(provider, id)| format!("{provider}/{id}"));
    let cut_off = (field("stopReason") == Some("length")).then(|| "the model's output limit".into());
    Ok(ChatReply { text, cut_off, model, ..ChatReply::default() })
}
