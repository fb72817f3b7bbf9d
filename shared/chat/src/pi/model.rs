//! A model as Pi describes it.

use serde::Deserialize;

/// A model that Pi has credentials for. An extension can give one any JavaScript number, and NaN comes as null.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PiModel {
    pub provider: String,
    pub id: String,
    /// The protocol that Pi speaks with it, such as `anthropic-messages`.
    pub api: String,
    pub context_window: Option<f64>,
    /// The most tokens that it may write in one answer.
    pub max_tokens: Option<f64>,
    /// Dollars per million output tokens.
    pub price: Option<f64>,
    /// Dollars per million input tokens.
    pub input_price: Option<f64>,
    /// Whether this is the model that the user works with in Pi.
    pub current: bool,
    /// Whether the user chose its provider: as Pi's default, or by working with it in this session.
    pub chosen: bool,
    /// The environment variable that its key comes from, if it comes from one.
    pub key_variable: Option<String>,
    /// Whether Pi lists no such id, and would send it to the provider all the same.
    pub unlisted: bool,
    /// The thinking level that followed its name, as in `id:high`.
    pub thinking: Option<String>,
}

impl PiModel {
    /// The context window in tokens, if Pi knows it.
    pub fn window(&self) -> Option<usize> {
        self.context_window.map(|window| window as usize).filter(|&window| window > 0)
    }

    /// The output limit that Pi sends unless it is given a lower one.
    pub fn output_limit(&self) -> Option<usize> {
        self.max_tokens.map(|limit| limit as usize).filter(|&limit| limit > 0)
    }

    /// `provider/id`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    /// `provider/id`, and then `:thinking` if a level was given.
    pub fn with_thinking(&self) -> String {
        let level = self.thinking.as_ref().map(|level| format!(":{level}"));
        self.reference() + &level.unwrap_or_default()
    }
}
