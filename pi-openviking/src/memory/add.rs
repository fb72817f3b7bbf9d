//! Storing a fact as a memory, and adding a web page or repository as a resource.

use anyhow::{Result, bail};
use serde::Serialize;
use shared::Problem;
use shared::http::Url;

use super::Memory;
use crate::canonical::identity::sha256_hex;
use crate::openviking::client::MEMORY_FIELDS;
use crate::openviking::reindex::text_hash;

/// The most characters of a fact. An embedding captures one idea, and models refuse much longer texts.
const FACT_LIMIT: usize = 8000;
pub const DEFAULT_CATEGORY: &str = "general";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remembered {
    pub uri: String,
    /// The fact is a preference, which every project recalls.
    pub all_projects: bool,
    /// A credential in the fact was masked.
    pub masked: bool,
}

fn invalid(message: &str, hint: &str) -> Problem {
    Problem::new("invalidInput", message).hint(hint)
}

impl Memory<'_> {
    /// Stores `content` as it is, and returns once a search can find it.
    pub fn remember(&self, content: &str, category: &str) -> Result<Remembered> {
        let content = content.trim();
        if content.is_empty() {
            bail!(invalid("there is nothing to remember", "give the fact as text"));
        } else if content.chars().count() > FACT_LIMIT {
            let message = format!("a fact may have {FACT_LIMIT} characters at most");
            bail!(invalid(&message, "split it into facts that each stand alone"));
        } else if content.split("<!--").skip(1).any(|rest| rest.trim_start().starts_with(MEMORY_FIELDS)) {
            bail!(invalid("the server keeps `<!-- MEMORY_FIELDS` for itself", "leave out the `<!--`"));
        }
        let text = self.masked(content);
        let category: String = category.chars().filter(char::is_ascii_alphabetic).take(20).collect();
        let category = if category.is_empty() { DEFAULT_CATEGORY.into() } else { category.to_lowercase() };
        let (all_projects, hash) = (category.starts_with("preference"), text_hash(&text));
        let uri = if all_projects {
            format!("{}/{}-{hash}.md", self.preferences(), self.tag())
        } else {
            format!("{}/{}/{category}-{hash}.md", self.project(), self.tag())
        };
        self.store.write(&uri, &text, true)?;
        Ok(Remembered { uri, all_projects, masked: text != content })
    }

    /// The URI for a fact that was learned from this session on `day`.
    pub(crate) fn learned_uri(&self, day: &str, fact: &str) -> String {
        let day = day.parse::<jiff::civil::Date>().unwrap_or_default();
        format!("{}/{}/{day}-{}.md", self.project(), self.tag(), text_hash(fact))
    }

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
