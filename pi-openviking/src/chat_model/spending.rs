//! What calls have cost, and the daily caps on that.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use chat::ChatUsage;
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::lock::Lock;

use super::Purpose;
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

impl Purpose {
    /// Its daily cap in tokens, and the setting that gives it.
    pub fn cap(self, env: &Env) -> (u64, &'static str) {
        match self {
            Self::Learning => (env.config.learning_tokens_per_day, "learningTokensPerDay"),
            Self::Checkpoints => (env.config.checkpoint_tokens_per_day, "checkpointTokensPerDay"),
        }
    }

    fn folder(self, env: &Env) -> PathBuf {
        if self == Self::Learning { env.home.learning() } else { env.home.checkpoints() }
    }
}

impl Spending {
    pub fn load(env: &Env, purpose: Purpose) -> Self {
        let day = jiff::ZonedDateTime::now().date().to_string();
        let stored: Self = read_state(&purpose.folder(env).join("spending.json")).unwrap_or_default();
        if stored.day == day { stored } else { Self { day, total: stored.total, ..Self::default() } }
    }

    /// How many tokens today's cap still allows.
    pub fn left(&self, env: &Env, purpose: Purpose) -> u64 {
        purpose.cap(env).0.saturating_sub(self.today.tokens().saturating_add(self.reserved))
    }

    fn update(env: &Env, purpose: Purpose, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        shared::files::create_private_dir(&purpose.folder(env))?;
        let _lock = Lock::acquire(&purpose.folder(env).join("spending.lock"), Duration::from_secs(10))?;
        let mut spending = Self::load(env, purpose);
        change(&mut spending)?;
        write_state(&purpose.folder(env).join("spending.json"), &serde_json::to_vec(&spending)?)
    }

    /// Claims `tokens` of today's cap for a call.
    pub(super) fn reserve(env: &Env, purpose: Purpose, tokens: u64) -> Result<()> {
        Self::update(env, purpose, |spending| {
            let (cap, setting) = purpose.cap(env);
            let problem = Problem::new(DAILY_CAP, format!("today's cap of {cap} tokens is reached"));
            ensure!(
                tokens <= spending.left(env, purpose),
                problem.hint(format!("go on tomorrow, or raise `{setting}`"))
            );
            spending.reserved += tokens;
            Ok(())
        })
    }

    /// Replaces a reservation with what the call did cost.
    pub(super) fn settle(env: &Env, purpose: Purpose, reserved: u64, usage: ChatUsage) -> Result<()> {
        Self::update(env, purpose, |spending| {
            spending.reserved = spending.reserved.saturating_sub(reserved);
            (spending.today, spending.total) = (spending.today.plus(usage), spending.total.plus(usage));
            Ok(())
        })
    }
}
