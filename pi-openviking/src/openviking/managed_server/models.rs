//! The server's two models, as `setup` offers them, and downloading the local one. Recording needs neither.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use shared::files::{self, WriteMode};
use shared::{Problem, http};

use super::{ManagedServer, ServerConf, network};
use crate::config::Proxy;

/// The server insists on an embedding model. Without one, it is pointed at this path on itself, which
/// answers 404 at once, so that no text leaves the process.
pub(super) const NO_MODEL_PATH: &str = "/no-embedding-model/v1";
/// Stands in for the key of an endpoint that needs none.
pub(super) const NO_KEY: &str = "none";
/// The only model that the server can run itself.
const LOCAL_MODEL: &str = "bge-small-zh-v1.5-f16";
const LOCAL_DIMENSION: u32 = 512;
/// The folder, below ours, that `setup` configures for models.
pub(super) const MODELS: &str = "models";
const SERVERS_DEFAULT_FOLDER: &str = "~/.cache/openviking/models";
const HUB: &str = "https://huggingface.co";
const REPOSITORY: &str = "CompendiumLabs/bge-small-zh-v1.5-gguf";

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
        let key = self.key.as_deref().unwrap_or(NO_KEY);
        json!({ "provider": "openai", "api_base": self.url, "api_key": key, "model": self.model })
    }
}

/// The model that makes memories searchable.
#[derive(Clone)]
pub enum ServerEmbeddingModel {
    /// Nothing is indexed.
    None,
    /// A small model for Chinese text, which the server runs itself.
    Local,
    /// A model whose vectors have `dimension` numbers.
    Remote { endpoint: ModelEndpoint, dimension: u32 },
}

impl ServerEmbeddingModel {
    /// The `embedding.dense` section for a server at `server_url`.
    pub(super) fn conf(&self, server_url: &str) -> Value {
        match self {
            Self::None => {
                let url = format!("{server_url}{NO_MODEL_PATH}");
                let endpoint = ModelEndpoint { url, model: "none".into(), key: None };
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

impl ManagedServer<'_> {
    /// Downloads the model if `conf` needs it and it is not there. The server would do that itself, but it
    /// sees neither the shell's proxy nor `HF_ENDPOINT`.
    pub(super) fn fetch_local_model(&self, conf: &ServerConf, proxy: &Proxy) -> Result<()> {
        let dense = &conf.0["embedding"]["dense"];
        let folder = dense["cache_dir"].as_str().unwrap_or(SERVERS_DEFAULT_FOLDER);
        let file = ServerConf::resolve(folder, &self.home, self.places).join(format!("{LOCAL_MODEL}.gguf"));
        if !conf.embeds_locally() || dense["model_path"].is_string() || file.exists() {
            return Ok(());
        }
        let hub = self.places.var("HF_ENDPOINT").unwrap_or(HUB).trim().trim_end_matches('/');
        let address = format!("{hub}/{REPOSITORY}/resolve/main/{LOCAL_MODEL}.gguf");
        let shown = http::without_credentials(&address);
        self.observer.info(&format!("Downloading {shown}"));
        let failed = |cause: &dyn std::fmt::Display| {
            let hint = "set HTTPS_PROXY, or HF_ENDPOINT to a mirror of Hugging Face, or save the file as";
            Problem::new("download", format!("cannot download {shown}: {cause}"))
                .hint(format!("{hint} {}", self.places.show(&file)))
        };
        let bytes = network::download(&address, Some(proxy)).map_err(|error| failed(&error.root_cause()))?;
        // A proxy may answer with its login form, and the server would never replace that.
        ensure!(bytes.starts_with(b"GGUF"), failed(&"what came back is not a model"));
        files::write_atomic(&file, &bytes, WriteMode::Durable)
    }
}
