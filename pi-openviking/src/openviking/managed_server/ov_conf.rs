//! `ov.conf`, the server's own configuration. Whatever the user put in it stays.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use shared::http::{self, Url};
use shared::{Places, Problem};

use super::models::{NO_MODEL_PATH, ServerEmbeddingModel};
use crate::config::{ClientConf, Home, local_url, read_object, same_server, write_object};

#[derive(Debug, Clone, PartialEq)]
pub struct ServerConf(pub(super) Value);

impl ServerConf {
    pub fn read(home: &Home) -> Result<Option<Self>> {
        let path = home.server_conf();
        let Some(conf) = read_object(&path)? else { return Ok(None) };
        let misshapen = |key: &&str| !(conf[*key].is_object() || conf[*key].is_null());
        if let Some(key) = ["server", "storage", "embedding"].into_iter().find(misshapen) {
            let problem = Problem::new("config", format!("{}: `{key}` must be an object", path.display()));
            return Err(problem.hint("correct it, then run the command again").into());
        }
        Ok(Some(Self(conf)))
    }

    /// A server for this machine alone, with no models.
    pub(super) fn new(home: &Home) -> Result<Self> {
        let mut conf = Self(json!({
            "storage": { "workspace": home.join("data") },
            "server": { "host": "127.0.0.1", "port": 1933 },
        }));
        conf.close()?;
        conf.0["embedding"]["dense"] = ServerEmbeddingModel::None.conf(&conf.url());
        Ok(conf)
    }

    pub(super) fn write(&self, home: &Home) -> Result<()> {
        write_object(&home.server_conf(), &self.0)
    }

    pub fn url(&self) -> String {
        local_url(&self.0)
    }

    pub fn key(&self) -> Option<&str> {
        self.0["server"]["root_api_key"].as_str().map(str::trim).filter(|key| !key.is_empty())
    }

    /// Where the server keeps its data.
    pub fn workspace(&self, home: &Home, places: &Places) -> PathBuf {
        Self::resolve(self.0["storage"]["workspace"].as_str().unwrap_or("data"), home, places)
    }

    /// A path as the server reads it. It runs in our folder, so a relative one starts there.
    pub(super) fn resolve(path: &str, home: &Home, places: &Places) -> PathBuf {
        if path.starts_with('~') { places.resolve(path) } else { places.resolve(home.join(path)) }
    }

    pub fn has_embedding(&self) -> bool {
        !self.0["embedding"]["dense"]["api_base"].as_str().is_some_and(|url| url.ends_with(NO_MODEL_PATH))
    }

    pub fn has_chat(&self) -> bool {
        self.0["vlm"].is_object()
    }

    pub(super) fn uses_codex_login(&self) -> bool {
        let vlm = &self.0["vlm"];
        vlm["provider"].as_str().is_some_and(|name| name.trim().eq_ignore_ascii_case("openai-codex"))
            && vlm["api_key"].as_str().is_none_or(|key| key.trim().is_empty())
    }

    /// Whether the server runs its own embedding model, which it also does if none is configured.
    pub fn embeds_locally(&self) -> bool {
        let embedding = &self.0["embedding"];
        embedding["dense"]["provider"] == "local"
            || ["dense", "sparse", "hybrid"].iter().all(|it| embedding[it].is_null())
    }

    fn needs_no_key(&self) -> bool {
        match self.0["server"]["auth_mode"].as_str().unwrap_or_default().trim() {
            "dev" => true,
            "" | "trusted" => self.key().is_none(),
            _ => false,
        }
    }

    /// Whether any local program, or any web page, is let in.
    pub fn is_open(&self) -> bool {
        let origins = self.0["server"]["cors_origins"].as_array();
        self.needs_no_key() || origins.is_none_or(|origins| origins.iter().any(|origin| origin == "*"))
    }

    /// Requires a key, and lets in no web page that is not named.
    fn close(&mut self) -> Result<()> {
        if self.needs_no_key() {
            let mut key = [0; 32];
            getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("cannot make a key: {error}"))?;
            let key = self.key().map_or_else(|| hex::encode(key), Into::into);
            let server = &mut self.0["server"];
            let host = server["host"].as_str().unwrap_or("127.0.0.1");
            let is_loopback = Url::parse(&format!("http://{host}")).is_ok_and(|url| http::is_loopback(&url));
            if !is_loopback && host != "::1" {
                server["host"] = "127.0.0.1".into();
            }
            server["auth_mode"] = "trusted".into();
            server["root_api_key"] = key.into();
        }
        let origins = self.0["server"]["cors_origins"].as_array().into_iter().flatten();
        self.0["server"]["cors_origins"] = origins.filter(|origin| *origin != "*").cloned().collect();
        Ok(())
    }

    /// The placeholder for an embedding model names the server's own address, which may have changed.
    pub(super) fn update_placeholder(&mut self) {
        if !self.has_embedding() {
            self.0["embedding"]["dense"] = ServerEmbeddingModel::None.conf(&self.url());
        }
    }

    /// Makes the server need a key and its folder private, and gives whether it was open. No data moves,
    /// because a server without a key stores it under the same account that we name from now on.
    pub(super) fn secure(&mut self, home: &Home) -> Result<bool> {
        #[cfg(unix)]
        fs_err::set_permissions(&home.dir, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let (before, was_open) = (self.clone(), self.is_open());
        self.close()?;
        self.update_placeholder();
        if *self != before {
            self.write(home)?;
        }
        // An `ovcli.conf` overrides this file's key even if it has none, so it is given the key too.
        if let Ok(mut client) = ClientConf::read(home.client_conf())
            && client.exists()
            && client.get("url").is_none_or(|url| same_server(url, &self.url()))
            && (client.get("api_key").is_none() || (before.needs_no_key() && client.get("url").is_some()))
            && let Some(key) = self.key().filter(|_| self.0["server"]["auth_mode"] == "trusted")
        {
            client.set("api_key", Some(key));
            client.write()?;
        }
        Ok(was_open)
    }
}
