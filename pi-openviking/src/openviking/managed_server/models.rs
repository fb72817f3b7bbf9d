//! The server's two models, as `setup` offers them. Recording needs neither.

use serde_json::{Value, json};

use super::model_download::MODELS;

/// The server insists on an embedding model. Without one, it is pointed at this path on itself, which
/// answers 404 at once, so that no text leaves the process.
const NO_MODEL_PATH: &str = "/no-embedding-model/v1";
/// The only model that the server can run itself.
pub(super) const LOCAL_MODEL: &str = "bge-small-zh-v1.5-f16";
const LOCAL_DIMENSION: u32 = 512;

/// A model behind an OpenAI-compatible address.
#[derive(Clone)]
pub struct ModelEndpoint {
    pub url: String,
    pub model: String,
    pub key: Option<String>,
}

impl ModelEndpoint {
    fn conf(&self) -> Value {
        // Given no key at all, the server's client would send this host whatever OPENAI_API_KEY holds.
        let key = self.key.as_deref().unwrap_or("none");
        json!({ "provider": "openai", "api_base": self.url, "api_key": key, "model": self.model })
    }
}

/// The model that makes memories searchable.
#[derive(Clone)]
pub enum ServerEmbeddingModel {
    None,
    /// A small model for Chinese text, which the server runs itself.
    Local,
    Remote {
        endpoint: ModelEndpoint,
        dimension: u32,
    },
}

impl ServerEmbeddingModel {
    /// The `embedding.dense` section for a server at `server_url`.
    pub(super) fn conf(&self, server_url: &str) -> Value {
        match self {
            Self::None => {
                let endpoint = ModelEndpoint {
                    url: format!("{server_url}{NO_MODEL_PATH}"),
                    model: "none".into(),
                    key: None,
                };
                Self::Remote { endpoint, dimension: LOCAL_DIMENSION }.conf(server_url)
            }
            Self::Local => {
                json!({ "provider": "local", "model": LOCAL_MODEL, "dimension": LOCAL_DIMENSION, "cache_dir": MODELS })
            }
            Self::Remote { endpoint, dimension } => {
                let mut conf = endpoint.conf();
                conf["dimension"] = (*dimension).into();
                conf
            }
        }
    }
}

pub(super) fn is_placeholder(dense: &Value) -> bool {
    dense["api_base"].as_str().is_some_and(|url| url.ends_with(NO_MODEL_PATH))
}

/// The model that writes checkpoints.
#[derive(Clone)]
pub enum ServerChatModel {
    None,
    /// A model reached through the user's Codex CLI login.
    Codex {
        model: String,
    },
    Remote(ModelEndpoint),
}

impl ServerChatModel {
    /// The `vlm` section, if there is to be a chat model.
    pub(super) fn conf(&self) -> Option<Value> {
        let mut conf = match self {
            Self::None => return None,
            Self::Codex { model } => json!({ "provider": "openai-codex", "model": model }),
            Self::Remote(endpoint) => endpoint.conf(),
        };
        (conf["temperature"], conf["max_retries"]) = (0.into(), 2.into());
        Some(conf)
    }
}
