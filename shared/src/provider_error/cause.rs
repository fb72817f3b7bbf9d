//! Classifying a provider's error by its status and its words.
//!
//! Providers do not agree on statuses: an empty account is 402, 429, 500 or even 200. So the rules
//! here also read the error's words, and know no host names.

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
/// The status to assume for an exception that has none, by its class or its message. The first match counts.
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

/// The cause of an error, from its `message` and its whole `body`, in which codes and details count too.
pub(super) fn classify(status: u16, message: &str, body: &str) -> ErrorCause {
    let (message, body) = (LowercaseWords::of(message), LowercaseWords::of(body));
    let may_be_about_input = matches!(status, 400 | 422 | 500);
    // The details of a bad request may quote the prompt, whose words say nothing about the account.
    let account = if matches!(status, 400 | 422) { &message } else { &body };
    if status == 413
        || body.has(&["request too large"])
        || (may_be_about_input && body.has(TOO_LONG) && !body.has(TOO_SLOW))
    {
        ErrorCause::TooLong
    } else if status == 402 || account.has(ALLOWANCE_SPENT) || (account.has(MONEY) && account.has(LACKING)) {
        ErrorCause::Exhausted
    } else if status == 429 || (status >= 500 && message.has(&["rate limit"])) {
        ErrorCause::RateLimit
    } else if status == 401 || (message.has(KEY) && message.has(WRONG)) || account.has(LOGIN_FAILED) {
        ErrorCause::BadKey
    } else if may_be_about_input && message.has(SYSTEM_MESSAGE) {
        ErrorCause::SystemMessage
    } else if matches!(status, 408 | 409 | 425 | 500 | 502..) {
        ErrorCause::Busy
    } else {
        ErrorCause::Other
    }
}

pub(super) fn names_daily_limit(body: &str) -> bool {
    LowercaseWords::of(body).has(&["per day", "daily", "今日"])
}

pub(super) fn implied_status(exception: &str) -> u16 {
    let words = LowercaseWords::of(exception);
    IMPLIED_STATUSES.iter().find(|(_, phrases)| words.has(phrases)).map_or(400, |(status, _)| *status)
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
