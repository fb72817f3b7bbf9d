//! Asking Ollama for a model's context window, and detecting that it cut a prompt to that window.
//!
//! Ollama cuts without an error, and its OpenAI-compatible route can neither widen the window nor forbid the
//! cut. It keeps the first few tokens and the end, and reports the count of what it kept: the whole window or,
//! in newer versions, half of the window plus half of those first tokens.

use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{self, Url};

const PORT: u16 = 11434;
const LIST_DEADLINE: Duration = Duration::from_secs(5);
const LOAD_DEADLINE: Duration = Duration::from_mins(5);
/// A cut prompt counts half of the window plus half of the tokens kept from its start. Ollama keeps up to 32
/// of those, hence 16.
const MOST_ABOVE_HALF: u64 = 16;
/// Pairs of a step and a tolerance. Windows are multiples of 1024 or 1000, so a cut prompt's count lies at
/// most the tolerance above a multiple of the step. The step of 500 matches more counts by chance, so its
/// tolerance is smaller.
const ROUND_STEPS: [(u64, u64); 2] = [(1024, MOST_ABOVE_HALF), (500, 3)];

/// The window that requests to the OpenAI-compatible address `base` get for `model`, if an Ollama is there.
///
/// It depends on Ollama's settings and on the machine's memory, and only a loaded model states it. So this
/// loads the model, as the request that follows would.
pub fn window(base: &Url, model: &str) -> Option<u64> {
    // A hosted provider is not sent requests for routes that it does not have.
    if !http::is_loopback(base) && base.scheme() != "http" && base.port() != Some(PORT) {
        return None;
    }
    let root = base.as_str().trim_end_matches('/').strip_suffix("/v1")?;
    let client = http::client(base, LOAD_DEADLINE).ok()?;
    let loaded = || {
        let answer: Value =
            client.get(format!("{root}/api/ps")).timeout(LIST_DEADLINE).send().ok()?.json().ok()?;
        answer["models"].as_array().cloned()
    };
    // Another program may have loaded the model with another window, so the first answer only shows that
    // this is an Ollama. A request without a prompt loads the model with its usual one, and generates nothing.
    loaded()?;
    client.post(format!("{root}/api/generate")).json(&json!({ "model": model })).send().ok()?;
    window_in(&loaded()?, model)
}

/// The window of `model` among the loaded `models` that `/api/ps` lists.
pub fn window_in(models: &[Value], model: &str) -> Option<u64> {
    let name = |name: &str| name.to_lowercase().trim_end_matches(":latest").to_owned();
    let found = models.iter().find(|it| it["name"].as_str().map(name) == Some(name(model)))?;
    found["context_length"].as_u64().filter(|&tokens| tokens > 0)
}

/// Whether `tokens` leave no room in `window`. Ollama may stop one token before its end.
pub fn fills(window: u64, tokens: u64) -> bool {
    tokens >= window.saturating_sub(1)
}

/// The window that a prompt was cut to, if its `count` of tokens is typical of a cut.
/// About 3% of whole prompts have such a count by chance.
pub fn window_if_cut(count: u64) -> Option<u64> {
    let window = ROUND_STEPS.iter().find_map(|&(step, most)| match count % step {
        0 => Some(count),
        above if above <= most => (count - above).checked_mul(2),
        above => count.checked_add(1).filter(|_| above == step - 1),
    });
    window.filter(|&window| window > 0)
}

/// Whether a prompt that we estimated at `sent` tokens lost text to a known `window`.
/// `counted` holds the input and the total tokens, if the server reported them.
pub fn was_cut(window: u64, sent: u64, counted: Option<(u64, u64)>) -> bool {
    let Some((input, total)) = counted else { return sent > window };
    let beyond_half = input.checked_sub(window / 2);
    if sent <= window - window / 4 {
        // A prompt that was fitted to the window is cut only if our estimate was far too low, so only the
        // exact counts that Ollama's defaults give are taken as a cut.
        return fills(window, input) || matches!(beyond_half, Some(2 | 3));
    }
    // An answer that reaches the window's end pushes the prompt out too.
    fills(window, total) || matches!(beyond_half, Some(..=MOST_ABOVE_HALF))
}

/// As [`was_cut`] for an unknown window. A wrong guess discards an answer, so the window must be a
/// power of two, as Ollama's own defaults are.
pub fn looks_cut(sent: u64, counted: u64) -> bool {
    // Our estimate errs on the high side, so a count that is a little lower proves nothing.
    (1023..sent * 4 / 5).contains(&counted) && window_if_cut(counted).is_some_and(u64::is_power_of_two)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_count_gives_its_window() {
        for (count, window) in [(4096, 4096), (4095, 4096), (2050, 4096), (2064, 4096), (5002, 10_000)] {
            assert_eq!(window_if_cut(count), Some(window), "{count}");
        }
        for count in [0, 3, 2065, 4094, 5004, 5321] {
            assert_eq!(window_if_cut(count), None, "{count}");
        }
    }
}
