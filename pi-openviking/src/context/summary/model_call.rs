//! One call of the model that `chatModel` names, made from this process.

use anyhow::{Result, bail};
use chat::{ChatReply, Prompt, Remedy, fit};
use shared::Problem;

use super::split_to_fit::CallOutcome;
use crate::chat_model::{ABORTED, ConnectedModel, Models};
use crate::mask;
use crate::openviking::client::{MODEL_UNAVAILABLE, TokenUsage};

/// The server wraps a request in a prompt of its own, which asks for the same headings.
const INSTRUCTIONS: &str = include_str!("instructions.txt");

pub(super) fn call(models: &Models, model: &ConnectedModel, request: String) -> Result<CallOutcome> {
    let tokens = fit::tokens(INSTRUCTIONS) + fit::tokens(&request);
    let prompt = Prompt { system: INSTRUCTIONS.into(), task: request, ..Prompt::default() };
    let (result, usage) = models.ask(model, &prompt, tokens)?;
    let failure = match result {
        Ok(reply) => return Ok(outcome(model, &reply)),
        Err(failure) => failure,
    };
    let cause = model.describe_failure(&failure);
    match failure.remedy {
        Remedy::Shorten { .. } => Ok(CallOutcome::TooLong(cause)),
        Remedy::Abort => bail!(Problem::new(ABORTED, cause)),
        // Only a failure that was paid for uses up an attempt.
        _ if usage.tokens() > 0 => Ok(CallOutcome::Failed("task_failed", cause)),
        _ => bail!(Problem::new(MODEL_UNAVAILABLE, cause).hint("the setting `chatModel` names another")),
    }
}

/// Notes that ran into the limit of an answer are kept, since their headings begin with what matters most. A reply
/// that broke off early is no summary.
fn outcome(model: &ConnectedModel, reply: &ChatReply) -> CallOutcome {
    if let Some(why) = reply.cut_off.as_ref().filter(|_| fit::tokens(&reply.text) < model.answer_tokens / 2) {
        return CallOutcome::Failed(
            "task_failed",
            format!("{} was cut off by {}", model.name, mask::secrets(why)),
        );
    }
    // A command obeys no limit, and every later call would pay for its excess again.
    let notes = fit::shorten(&mask::secrets(&reply.text), model.answer_tokens * 3 / 2);
    // The `chat` crate has already checked that the model read it all, so no counts are passed on.
    CallOutcome::Answered(notes, TokenUsage::default())
}
