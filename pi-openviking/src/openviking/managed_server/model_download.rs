//! Downloading the embedding model that the server runs itself.
//!
//! The server would download a missing one, but it sees neither the shell's proxy nor `HF_ENDPOINT`.
//! So we put the file where the server looks for it.

use anyhow::Result;
use shared::files::{self, WriteMode};
use shared::{Problem, http};

use super::models::LOCAL_MODEL;
use super::{ManagedServer, ServerConf, network};
use crate::config::Proxy;

/// The folder, below ours, that `setup` configures for models.
pub(super) const MODELS: &str = "models";
const SERVERS_DEFAULT_FOLDER: &str = "~/.cache/openviking/models";
const HUB: &str = "https://huggingface.co";
const REPOSITORY: &str = "CompendiumLabs/bge-small-zh-v1.5-gguf";

impl ManagedServer<'_> {
    /// Downloads the model if `conf` needs it and it is not there.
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
            Problem::new("download", format!("cannot download {shown}: {cause}")).hint(format!(
                "set HTTPS_PROXY, or HF_ENDPOINT to a mirror of Hugging Face, or save the file as {}",
                self.places.show(&file)
            ))
        };
        let bytes = network::download(&address, Some(proxy)).map_err(|error| failed(&error.root_cause()))?;
        // A proxy may answer with its login form, and the server would never replace that.
        if !bytes.starts_with(b"GGUF") {
            return Err(failed(&"what came back is not a model").into());
        }
        files::write_atomic(&file, &bytes, WriteMode::Durable)
    }
}
