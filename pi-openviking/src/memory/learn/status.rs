//! How learning stands, for `status`.

use serde::Serialize;

use super::due_sessions;
use crate::chat_model::{CALL_TOKENS, ModelChoice, Purpose, Spending};
use crate::config::Env;
use crate::config::retry_state::{RetryFile, RetryState};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LearningStatus {
    /// `off`, `declined`, `unasked`, `failed`, `capped`, `pending` or `caught_up`.
    pub state: &'static str,
    pub model: Option<String>,
    /// How many sessions have text that no model has read.
    pub sessions_due: usize,
    pub today: chat::ChatUsage,
    pub total: chat::ChatUsage,
    pub tokens_per_day: u64,
    #[serde(skip)]
    pub failure: Option<RetryState>,
}

impl LearningStatus {
    pub fn of(env: &Env) -> Self {
        let (choice, spending, due) =
            (ModelChoice::of(env), Spending::load(env, Purpose::Learning), due_sessions(env));
        let of_session = || due.iter().find_map(|(_, header)| RetryFile::of_learning(env, &header.id).last());
        let failure =
            RetryFile::of_learning_model(env).last().filter(|_| !due.is_empty()).or_else(of_session);
        let state = match choice {
            _ if env.uploads_off().is_some() => "off",
            ModelChoice::None => "off",
            _ if failure.is_some() => "failed",
            ModelChoice::Declined => "declined",
            ModelChoice::Unasked => "unasked",
            _ if due.is_empty() => "caught_up",
            _ if spending.left(env, Purpose::Learning) < CALL_TOKENS as u64 => "capped",
            _ => "pending",
        };
        let (model, tokens_per_day) = (choice.name().map(Into::into), env.config.learning_tokens_per_day);
        Self {
            state,
            model,
            sessions_due: due.len(),
            today: spending.today,
            total: spending.total,
            tokens_per_day,
            failure,
        }
    }
}
