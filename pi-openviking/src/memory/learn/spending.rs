//! What learning has cost, and the daily cap on it.

use std::time::Duration;

use anyhow::{Result, ensure};
use chat::ChatUsage;
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::lock::Lock;

use crate::config::{Env, read_state, write_state};

/// The kind of the error for a call that today's cap has no room for.
pub const DAILY_CAP: &str = "dailyCap";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spending {
    /// The local date that `today` and `reserved` are for.
    day: String,
    pub today: ChatUsage,
    pub total: ChatUsage,
    /// The tokens of calls that have begun and not ended. A call that was killed may have been billed, so it stays.
    reserved: u64,
}

impl Spending {
    pub fn load(env: &Env) -> Self {
        let day = jiff::ZonedDateTime::now().date().to_string();
        let stored: Self = read_state(&env.home.learning().join("spending.json")).unwrap_or_default();
        if stored.day == day { stored } else { Self { day, total: stored.total, ..Self::default() } }
    }

    /// How many tokens today's cap still allows.
    pub fn left(&self, env: &Env) -> u64 {
        env.config.learning_tokens_per_day.saturating_sub(self.today.tokens().saturating_add(self.reserved))
    }

    fn update(env: &Env, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let _lock = Lock::acquire(&env.home.learning().join("spending.lock"), Duration::from_secs(10))?;
        let mut spending = Self::load(env);
        change(&mut spending)?;
        write_state(&env.home.learning().join("spending.json"), &serde_json::to_vec(&spending)?)
    }

    /// Claims `tokens` of today's cap for a call.
    pub(super) fn reserve(env: &Env, tokens: u64) -> Result<()> {
        Self::update(env, |spending| {
            let cap = env.config.learning_tokens_per_day;
            let problem =
                Problem::new(DAILY_CAP, format!("learning has reached its cap of {cap} tokens for today"));
            ensure!(
                tokens <= spending.left(env),
                problem.hint("go on tomorrow, or raise `learningTokensPerDay`")
            );
            spending.reserved += tokens;
            Ok(())
        })
    }

    /// Replaces a reservation with what the call did cost.
    pub(super) fn settle(env: &Env, reserved: u64, usage: ChatUsage) -> Result<()> {
        Self::update(env, |spending| {
            spending.reserved = spending.reserved.saturating_sub(reserved);
            (spending.today, spending.total) = (spending.today.plus(usage), spending.total.plus(usage));
            Ok(())
        })
    }
}
