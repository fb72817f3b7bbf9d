//! Asking an Ollama how many tokens a model can hold.

use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{self, Url};

const PORT: u16 = 11434;
const ASKING: Duration = Duration::from_secs(5);
const LOADING: Duration = Duration::from_mins(5);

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
    let client = http::client(base, LOADING).ok()?;
    let loaded = || {
        let answer: Value = client.get(format!("{root}/api/ps")).timeout(ASKING).send().ok()?.json().ok()?;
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
