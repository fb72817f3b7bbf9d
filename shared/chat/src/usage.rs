//! Adding up the tokens, money and time that model calls take.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChatUsage {
    pub calls: u64,
    pub input: u64,
    /// The part of `input` that the provider read from its cache.
    pub cached: u64,
    pub output: u64,
    /// In dollars; `None` when no price is known.
    pub cost: Option<f64>,
    pub ms: u64,
    /// Whether some of the tokens were estimated from the text.
    pub estimated: bool,
}

impl ChatUsage {
    pub fn tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// The sums saturate, since the numbers come from providers and may be absurd.
    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            output: self.output.saturating_add(other.output),
            cost: self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b),
            ms: self.ms.saturating_add(other.ms),
            estimated: self.estimated || other.estimated,
        }
    }
}
