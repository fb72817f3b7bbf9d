//! A model provider's error, read from a response, a streamed reply or a client library's text.

mod cause;
mod parse;

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};

pub use self::cause::ErrorCause;
use self::parse::{error_status, message_of, split_status, stated_wait, status_in};
use crate::{files, http, text};

#[derive(Debug)]
pub struct ProviderError {
    /// In the provider's own words, which may repeat the key.
    pub message: String,
    pub cause: ErrorCause,
    /// The pause that the provider asks for.
    pub wait: Option<Duration>,
    status: u16,
}

impl ProviderError {
    /// Parses a failed response's body. `header_wait` is from [`http::asked_wait`].
    pub fn new(status: u16, body: &str, header_wait: Option<Duration>) -> Self {
        let document = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
        let mut message = message_of(&document);
        // Printing the document again undoes any `\u` escapes.
        let whole = document.as_str().map_or_else(|| document.to_string(), str::to_owned);
        let mut cause = cause::classify(status, &message, &whole);
        // Gemini's error for a daily quota looks like a short rate limit: only the quota's id mentions the
        // day, and `retryDelay` is seconds. A provider whose daily limit refills gradually sends a wait
        // header, and stays a rate limit.
        if (status, cause, header_wait) == (429, ErrorCause::RateLimit, None)
            && cause::names_daily_limit(&whole)
        {
            (cause, message) = (ErrorCause::Exhausted, format!("the daily quota is used up: {message}"));
        }
        Self { message, cause, wait: header_wait.or_else(|| stated_wait(&whole)), status }
    }

    /// The error in a reply, or in a piece of a stream, that came with status 200.
    pub fn in_reply(reply: &Value) -> Option<Self> {
        let reply = reply.get(0).unwrap_or(reply);
        let has_failed = !reply["error"].is_null()
            || reply["success"] == false
            || reply["base_resp"]["status_code"].as_u64().is_some_and(|code| code != 0);
        // The model's own words, in `choices`, must not be read as the error's.
        let error = if has_failed {
            let mut fields = reply.as_object()?.clone();
            fields.remove("choices");
            Value::from(fields)
        } else {
            json!({ "error": reply.pointer("/choices/0/error").filter(|error| !error.is_null())? })
        };
        Some(Self::new(status_in(&error).unwrap_or(500), &error.to_string(), None))
    }

    /// Reads an error that a client library has put into one text, such as `429: {"message": …}` or
    /// `Error code: 429 - …`. It is `None` if the text gives no status.
    pub fn in_text(text: &str, header_wait: Option<Duration>) -> Option<Self> {
        let (head, rest) = text.split_at(text.find(['{', '[']).unwrap_or(text.len()));
        let document = serde_json::Deserializer::from_str(rest).into_iter::<Value>().next();
        let document =
            document.and_then(Result::ok).filter(|document| document.get(0).unwrap_or(document).is_object());
        let leading = split_status(head).map(|(status, _)| status);
        let bracketed = || head.split(['(', ')']).nth(1).and_then(error_status);
        let after = |label: &str| error_status(text.split_once(label)?.1.get(..3)?);
        let labelled = || ["Error code: ", "(HTTP "].into_iter().find_map(after);
        let status =
            leading.or_else(bracketed).or_else(labelled).or_else(|| status_in(document.as_ref()?))?;
        let body = document.map_or_else(|| text.to_owned(), |document| document.to_string());
        Some(Self::new(status, &body, header_wait))
    }

    /// Reads the text of an exception that a server passes on from its model, with or without a status.
    pub fn relayed(text: &str) -> Self {
        Self::in_text(text, None).unwrap_or_else(|| Self::new(cause::implied_status(text), text, None))
    }

    /// Whether a different input might have succeeded. A bare 500 or a timeout may come from the input.
    pub fn may_be_caused_by_input(&self) -> bool {
        match self.cause {
            ErrorCause::TooLong | ErrorCause::SystemMessage => true,
            ErrorCause::BadKey | ErrorCause::Exhausted | ErrorCause::RateLimit => false,
            ErrorCause::Busy | ErrorCause::Other => !matches!(self.status, 403 | 404 | 502 | 503 | 529),
        }
    }

    /// Reads a failed response's status, headers and body.
    pub fn of_response(response: reqwest::blocking::Response) -> Self {
        let status = response.status().as_u16();
        let wait = http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
        let body = files::read_limited(response, 1 << 20, "the error").unwrap_or_default();
        let error = Self::new(status, &files::decode(&body), wait);
        Self { message: with_status(status, error.message.trim()), ..error }
    }
}

fn with_status(status: u16, message: &str) -> String {
    // An empty body or a gateway's HTML says no more than the status, whose standard phrase is shown instead.
    let says_nothing = message.is_empty() || message.starts_with('<') || message == "status code (no body)";
    let phrase = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    format!("HTTP {status}: {}", if says_nothing { phrase.unwrap_or_default() } else { message })
}

/// A client library's error text, worded as [`ProviderError::of_response`] words an error.
pub fn readable(text: &str) -> String {
    // Pi appends a gateway's details, and writes this when they are not a string.
    let text = text.trim_end_matches("\n[object Object]");
    let (head, document) =
        text.split_at(text.find("[{").into_iter().chain(text.find('{')).min().unwrap_or(text.len()));
    let parsed = ProviderError::in_text(text, None).filter(|error| error.message != text);
    let message = parsed.unwrap_or_else(|| ProviderError::new(500, document, None)).message;
    match split_status(head) {
        Some((status, rest)) => with_status(status, &format!("{rest}{message}")),
        None => format!("{head}{message}"),
    }
}

/// An error's `message` with `marker` in place of the API key, which some providers repeat.
pub fn without_key(message: &str, key: Option<&str>, marker: &str) -> String {
    let key = key.unwrap_or_default().trim();
    // A short key is hidden only as a whole word, since other words hold it by chance.
    let joins_word = if key.len() < 8 { |c: char| c.is_ascii_alphanumeric() } else { |_| false };
    text::replace_word(message, key, marker, joins_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, message: &str) -> ProviderError {
        ProviderError::new(status, &json!({ "error": { "message": message } }).to_string(), None)
    }

    #[test]
    fn the_words_decide_where_the_status_misleads() {
        for (status, message, cause) in [
            (
                429,
                "Request too large for m on tokens per min (TPM): Limit 30000, Requested 34000.",
                ErrorCause::TooLong,
            ),
            (500, "input is too large to process. increase the physical batch size", ErrorCause::TooLong),
            (429, "Tokens per minute limit exceeded - too many tokens processed.", ErrorCause::RateLimit),
            (
                429,
                "You exceeded your current quota, please check your plan and billing details.",
                ErrorCause::RateLimit,
            ),
            (429, "Rate limit exceeded. Add credits to raise it.", ErrorCause::RateLimit),
            (429, "Rate limit exceeded: free-models-per-day.", ErrorCause::Exhausted),
            (500, "insufficient balance (1008)", ErrorCause::Exhausted),
            (429, "余额不足或无可用资源包,请充值。", ErrorCause::Exhausted),
            (400, "Your credit balance is too low to access the API.", ErrorCause::Exhausted),
            (
                429,
                "Your team has either used all available credits or reached its limit.",
                ErrorCause::Exhausted,
            ),
            (503, "The load balancer is out of healthy hosts", ErrorCause::Busy),
            (400, "Please pass a valid API key", ErrorCause::BadKey),
            (400, "Incorrect API key provided: xa***", ErrorCause::BadKey),
            (
                400,
                "Developer instruction is not enabled for models/gemma-3-27b-it",
                ErrorCause::SystemMessage,
            ),
            (400, "'messages[0].role' does not support 'system' with this model.", ErrorCause::SystemMessage),
            (404, "no such model", ErrorCause::Other),
            (
                400,
                "The decoder prompt (length 5951) is longer than the maximum model length of 4096.",
                ErrorCause::TooLong,
            ),
            (
                422,
                "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 6000",
                ErrorCause::TooLong,
            ),
            (400, "Input tokens exceed the configured limit of 272000 tokens.", ErrorCause::TooLong),
            (500, "the request exceeds the available context size, try increasing it", ErrorCause::TooLong),
            (500, "The request took too long", ErrorCause::Busy),
            (400, "Prompt 超长", ErrorCause::TooLong),
            (429, "该 API 已达今日调用次数限额，如有更多需求，请联系客服购买", ErrorCause::Exhausted),
            (429, "Daily call limit for this API reached.", ErrorCause::Exhausted),
            (429, "Your account is in arrears, please recharge and try again", ErrorCause::Exhausted),
            (429, "您当前使用该 API 的并发数过高，请降低并发，或联系客服增加限额", ErrorCause::RateLimit),
        ] {
            assert_eq!(error(status, message).cause, cause, "{message}");
        }
        let escaped = r#"{"error": {"code": "1113", "message": "\u4f59\u989d\u4e0d\u8db3"}}"#;
        assert_eq!(ProviderError::new(429, escaped, None).cause, ErrorCause::Exhausted);
    }

    #[test]
    fn a_daily_limit_is_waited_for_only_if_a_header_says_how_long() {
        let body = "Rate limit reached on tokens per day (TPD). Please try again in 9s.";
        assert_eq!(ProviderError::new(429, body, None).cause, ErrorCause::Exhausted);
        assert_eq!(ProviderError::new(429, body, Some(Duration::from_secs(9))).cause, ErrorCause::RateLimit);
    }

    #[test]
    fn a_wait_is_read_from_the_body() {
        for (message, ms) in [
            (r#"{"details": [{"retryDelay": "7s"}]}"#, Some(7000)),
            (r#"Please retry in 7.812345678s. {"retryDelay": "7s"}"#, Some(7812)),
            ("Please try again in 799ms. Visit the site.", Some(799)),
            ("Please try again in 6m 11.5s.", Some(371_500)),
            ("Please retry after 20 seconds.", Some(20_000)),
            ("Please try again in a moment.", None),
        ] {
            assert_eq!(error(429, message).wait.map(|wait| wait.as_millis()), ms, "{message}");
        }
    }

    #[test]
    fn a_reply_is_an_error_only_by_its_error_fields() {
        let cause = |reply: Value| ProviderError::in_reply(&reply).map(|error| error.cause);
        let choices = json!([{ "delta": { "content": "insufficient balance" } }]);
        assert_eq!(cause(json!({ "choices": choices, "base_resp": { "status_code": 0 } })), None);
        assert_eq!(
            cause(json!({ "choices": choices, "error": { "message": "oops" } })),
            Some(ErrorCause::Busy)
        );
        assert_eq!(cause(json!({ "choices": [{ "error": { "code": 402 } }] })), Some(ErrorCause::Exhausted));
        assert_eq!(cause(json!([{ "error": { "code": "429" } }])), Some(ErrorCause::RateLimit));
        for said in ["login fail: Please carry the API secret key", "token not match group"] {
            let reply = json!({ "base_resp": { "status_code": 1004, "status_msg": said } });
            assert_eq!(cause(reply), Some(ErrorCause::BadKey), "{said}");
        }
    }

    #[test]
    fn a_relayed_exception_is_read_as_its_response_would_be() {
        let python = |status: u16, fields: &str| {
            format!("OpenAI API error: Error code: {status} - {{'error': {{{fields}}}}}")
        };
        for (text, cause, may_be_input) in [
            (
                python(429, "'message': 'Request too large for m on tokens per min'"),
                ErrorCause::TooLong,
                true,
            ),
            (
                python(429, "'message': 'Check your plan', 'code': 'insufficient_quota'"),
                ErrorCause::Exhausted,
                false,
            ),
            (
                python(429, "'code': '1113', 'message': '余额不足或无可用资源包,请充值。'"),
                ErrorCause::Exhausted,
                false,
            ),
            (python(500, "'message': 'insufficient balance (1008)'"), ErrorCause::Exhausted, false),
            (python(429, "'message': 'Too many tokens'"), ErrorCause::RateLimit, false),
            (python(400, "'message': 'Flagged: how to log in'"), ErrorCause::Other, true),
            (python(500, "'message': 'Oops'"), ErrorCause::Busy, true),
            (python(503, "'message': 'Oops'"), ErrorCause::Busy, false),
            (python(404, "'message': 'No such model'"), ErrorCause::Other, false),
            ("Upstream model error (HTTP 402): pay".into(), ErrorCause::Exhausted, false),
            ("litellm.RateLimitError: too many tokens".into(), ErrorCause::RateLimit, false),
            ("litellm.ContextWindowExceededError: no".into(), ErrorCause::TooLong, true),
            ("litellm.AuthenticationError: no".into(), ErrorCause::BadKey, false),
            ("Connection error.".into(), ErrorCause::Busy, false),
            ("list index out of range".into(), ErrorCause::Other, true),
        ] {
            let error = ProviderError::relayed(&text);
            assert_eq!((error.cause, error.may_be_caused_by_input()), (cause, may_be_input), "{text}");
        }
        let gemini = "Error code: 429 - [{'error': {'details': [{'retryDelay': '7s'}]}}]";
        assert_eq!(ProviderError::relayed(gemini).wait, Some(Duration::from_secs(7)));
    }

    #[test]
    fn a_status_is_found_in_a_client_librarys_text() {
        let cause = |text| ProviderError::in_text(text, None).map(|error| error.cause);
        for text in ["429 slow down", "Some API error (429): {}", r#"{"error": {"code": 429}} and a hint"#] {
            assert_eq!(cause(text), Some(ErrorCause::RateLimit), "{text}");
        }
        assert_eq!(cause("429 [1113][余额不足]"), Some(ErrorCause::Exhausted));
        assert_eq!(cause("the socket closed after 429 bytes"), None);
    }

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
            assert_eq!(readable(error), expected);
        }
    }
}
