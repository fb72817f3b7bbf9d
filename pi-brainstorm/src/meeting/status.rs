//! Whether a meeting is running, and why not.

use serde::{Deserialize, Serialize};

/// Why a meeting is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    AwaitingFeedback,
    Completed,
    Converged,
    Stalemate,
    CycleBudget,
    TokenBudget,
    CostBudget,
    User,
    Aborted,
    NoAnswers,
    NoQuorum,
    /// The process died. This is inferred, and never stored.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum MeetingStatus {
    Running,
    Paused,
    Stopped,
    Concluded,
}

impl MeetingStatus {
    pub fn of(stop: Option<StopReason>) -> Self {
        match stop {
            None => Self::Running,
            Some(StopReason::AwaitingFeedback) => Self::Paused,
            Some(
                StopReason::Aborted | StopReason::NoAnswers | StopReason::NoQuorum | StopReason::Interrupted,
            ) => Self::Stopped,
            Some(_) => Self::Concluded,
        }
    }
}

impl StopReason {
    pub fn is_budget(self) -> bool {
        matches!(self, Self::CycleBudget | Self::TokenBudget | Self::CostBudget)
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::AwaitingFeedback => "it waits for your feedback",
            Self::Completed => "every round was held",
            Self::Converged => "every seat holds the same position",
            Self::Stalemate => "the seats differ, and none has moved for two cycles",
            Self::CycleBudget => "the budget of cycles was used up before the positions converged",
            Self::TokenBudget => "going on would exceed the budget of tokens",
            Self::CostBudget => "going on would exceed the budget of cost",
            Self::User => "you asked for the conclusion",
            Self::Aborted => "it was aborted",
            Self::NoAnswers => "no seat answered",
            Self::NoQuorum => "too few seats answered",
            Self::Interrupted => "its process was killed",
        }
    }
}
