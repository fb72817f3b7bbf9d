//! Adding a web page or repository as a resource.

use anyhow::{Result, bail};
use shared::Problem;
use shared::http::Url;

use super::ServerMemory;
use crate::canonical::identity::sha256_hex;

fn invalid(message: &str, hint: &str) -> Problem {
    Problem::new("invalidInput", message).hint(hint)
}

impl ServerMemory<'_> {
    /// Has the server fetch a web page or repository and index it for this project. Returns its URI.
    /// The server decides which hosts it will fetch from.
    pub fn add_resource(&self, url: &str, reason: &str, wait: bool) -> Result<String> {
        let url = url.trim();
        let parsed = Url::parse(url).ok().filter(|parsed| matches!(parsed.scheme(), "http" | "https"));
        let parsed = parsed
            .ok_or_else(|| invalid("a resource needs an http:// or https:// URL", "files are not taken"))?;
        if !parsed.username().is_empty() || parsed.password().is_some() || self.masked(url) != url {
            bail!(invalid("the URL holds a credential, which the server would store", "give a public URL"));
        }
        // The URI depends only on the URL, so that adding it again, as after a lost answer, updates it.
        let name = parsed.path().rsplit('/').find(|name| !name.is_empty()).or(parsed.host_str());
        let name: String =
            name.unwrap_or_default().chars().filter(char::is_ascii_alphanumeric).take(40).collect();
        let uri = format!("{}/{name}-{}", self.resources(), &sha256_hex(parsed.as_str())[..12]);
        self.store.add_resource(parsed.as_str(), url, &uri, &self.masked(reason), wait)?;
        Ok(uri)
    }
}
