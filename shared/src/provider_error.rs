//! What an error from a model provider means.
//!
//! Providers agree on neither the status nor the shape of an error: an empty account is 402, 429, 500
//! or even 200. So the rules here read the error's words, and know no host names.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{files, http};

/// Where providers put their sentence, most specific first.
const MESSAGE_PLACES: [&str; 6] =
    ["/error/message", "/error", "/message", "/msg", "/detail", "/base_resp/status_msg"];
const TOO_LONG: &[&str] = &[
    "context length",
    "context size",
    "context window",
    "too long",
    "too large",
    "too many tokens",
    "reduce the length",
    "token limit",
    "input token count",
    "input length",
    "prompt length",
    "exceeds max length",
    "maximum model length",
    "input tokens exceed",
    "prompt token count",
    "max new tokens must be",
    "超长",
];
const TOO_SLOW: &[&str] = &["took too long", "taking too long"];
const SYSTEM_MESSAGE: &[&str] = &[
    "system role",
    "system message",
    "system messages",
    "system prompt",
    "system instruction",
    "support system",
    "developer instruction",
    "roles must alternate",
];
const KEY: &[&str] = &["api key", "apikey", "auth key", "authorization header", "codex auth"];
const WRONG: &[&str] = &["valid", "invalid", "incorrect", "expired", "expiring"];
/// MiniMax refuses a key with these, and with status 200.
const LOGIN_FAILED: &[&str] = &["login fail", "status code 1004"];
const MONEY: &[&str] = &["balance", "credit", "credits", "funds", "余额", "额度"];
const LACKING: &[&str] =
    &["insufficient", "not enough", "too low", "exhausted", "depleted", "out of", "used all", "不足", "用尽"];
const ALLOWANCE_SPENT: &[&str] = &[
    "insufficient quota",
    "exceeded current quota",
    "spend limit",
    "spending limit",
    "usage limit",
    "arrearage",
    "arrears",
    "package has expired",
    "套餐已到期",
    "欠费",
    "使用上限",
];
/// The status that an error without one stands for, by its class or its sentence. The first match counts.
const IMPLIED_STATUSES: [(u16, &[&str]); 6] = [
    (429, &["rate limit", "ratelimit", "too many requests", "resource exhausted", "quota"]),
    (400, TOO_LONG),
    (401, KEY),
    (401, &["unauthorized", "authentication", "oauth", "credential", "credentials", "log in", "login"]),
    (404, &["not configured"]),
    (503, &["connection error", "apiconnection error", "service unavailable"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorCause {
    /// The request exceeds the model's window, or all that the account may send in a minute.
    TooLong,
    /// The model takes no system message.
    SystemMessage,
    BadKey,
    /// The account has no money, or has used an allowance that takes hours to come back.
    Exhausted,
    /// Too many requests or tokens just now. Such limits are mostly counted by the minute.
    RateLimit,
    /// A fault of the server, which may pass.
    Busy,
    Other,
}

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
    /// Reads a failed response. `header_wait` is from [`http::asked_wait`].
    pub fn new(status: u16, body: &str, header_wait: Option<Duration>) -> Self {
        let document = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
        let mut message = message_of(&document);
        // Codes and details count too. Printing the document again undoes any `\u` escapes.
        let whole = document.as_str().map_or_else(|| document.to_string(), str::to_owned);
        let (said, all) = (LowercaseWords::of(&message), LowercaseWords::of(&whole));
        let may_be_about_input = matches!(status, 400 | 422 | 500);
        // The details of a bad request may quote it, and its words say nothing about the account.
        let account = if matches!(status, 400 | 422) { &said } else { &all };
        let cause = if status == 413
            || all.has(&["request too large"])
            || (may_be_about_input && all.has(TOO_LONG) && !all.has(TOO_SLOW))
        {
            ErrorCause::TooLong
        } else if status == 402
            || account.has(ALLOWANCE_SPENT)
            || (account.has(MONEY) && account.has(LACKING))
        {
            ErrorCause::Exhausted
        } else if status == 429 && all.has(&["per day", "daily", "今日"]) && header_wait.is_none() {
            // Gemini names the day only in a quota's id, and still gives a `retryDelay` of seconds.
            // Where a daily limit does come back bit by bit, a header says when.
            message = format!("the daily quota is used up: {message}");
            ErrorCause::Exhausted
        } else if status == 429 || (status >= 500 && said.has(&["rate limit"])) {
            ErrorCause::RateLimit
        } else if status == 401 || (said.has(KEY) && said.has(WRONG)) || account.has(LOGIN_FAILED) {
            ErrorCause::BadKey
        } else if may_be_about_input && said.has(SYSTEM_MESSAGE) {
            ErrorCause::SystemMessage
        } else if matches!(status, 408 | 409 | 425 | 500 | 502..) {
            ErrorCause::Busy
        } else {
            ErrorCause::Other
        };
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
        let leading = head.split([' ', ':']).next().and_then(error_status);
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
        Self::in_text(text, None).unwrap_or_else(|| {
            let words = LowercaseWords::of(text);
            let implied = IMPLIED_STATUSES.iter().find(|(_, phrases)| words.has(phrases));
            Self::new(implied.map_or(400, |(status, _)| *status), text, None)
        })
    }

    /// Whether another input might have done better. A bare 500 or a timeout may come from the input.
    pub fn may_be_caused_by_input(&self) -> bool {
        match self.cause {
            ErrorCause::TooLong | ErrorCause::SystemMessage => true,
            ErrorCause::BadKey | ErrorCause::Exhausted | ErrorCause::RateLimit => false,
            ErrorCause::Busy | ErrorCause::Other => !matches!(self.status, 403 | 404 | 502 | 503 | 529),
        }
    }

    /// Reads a failed response's status, headers and body.
    pub fn of_response(response: reqwest::blocking::Response) -> Self {
        let status = response.status();
        let wait = http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
        let body = files::read_limited(response, 1 << 20, "the error").unwrap_or_default();
        let error = Self::new(status.as_u16(), &files::decode(&body), wait);
        let said = error.message.trim();
        // A gateway's error page says no more than its status.
        let is_mute = said.is_empty() || said.starts_with('<');
        let said = if is_mute { status.canonical_reason().unwrap_or_default() } else { said };
        Self { message: format!("HTTP {}: {said}", status.as_u16()), ..error }
    }
}

fn error_status(text: &str) -> Option<u16> {
    text.parse().ok().filter(|status| (400..600).contains(status))
}

/// The status that a gateway puts in the body when it has already sent 200.
fn status_in(error: &Value) -> Option<u16> {
    ["/error/code", "/error/http_code", "/code"]
        .iter()
        .find_map(|place| error_status(error.pointer(place)?.to_string().trim_matches('"')))
}

/// The sentence in an error document. Gemini wraps the document in an array, and a gateway passes
/// on its provider's document as text, OpenRouter in `metadata.raw`.
fn message_of(error: &Value) -> String {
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
fn stated_wait(body: &str) -> Option<Duration> {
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

/// A text as lower-case words between spaces, so that `PerDay`, `per-day` and `PER_DAY` are alike.
struct LowercaseWords(String);

impl LowercaseWords {
    fn of(text: &str) -> Self {
        let (mut words, mut previous) = (String::from(" "), ' ');
        for c in text.replace("\\n", " ").chars().chain([' ']) {
            let is_break = !c.is_alphanumeric()
                || c.is_ascii() != previous.is_ascii()
                || (previous.is_lowercase() && c.is_uppercase());
            if is_break && !words.ends_with(' ') {
                words.push(' ');
            }
            words.extend(c.to_lowercase().filter(|c| c.is_alphanumeric()));
            previous = c;
        }
        Self(words)
    }

    /// Whether it holds one of `phrases`: as whole words, except in Chinese, which has no spaces.
    fn has(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| {
            if phrase.is_ascii() { self.0.contains(&format!(" {phrase} ")) } else { self.0.contains(phrase) }
        })
    }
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
}
