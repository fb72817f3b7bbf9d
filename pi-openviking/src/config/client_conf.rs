//! Changing `ovcli.conf`, which other OpenViking clients may read too.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use shared::Problem;
use shared::files::{self, WriteMode};

use super::same_server;

/// Reads a file that holds one strict JSON object. A missing or blank file gives `None`.
pub fn read_object(path: &Path) -> Result<Option<Value>> {
    let Some(text) = files::read_text(path, 1 << 20)?.filter(|text| !text.trim().is_empty()) else {
        return Ok(None);
    };
    let object = serde_json::from_str(&text).map(Value::Object).map_err(|error| {
        Problem::new("config", format!("{} is not a JSON object: {error}", path.display()))
            .hint("correct it; comments and trailing commas are not allowed in this file")
    })?;
    Ok(Some(object))
}

/// Replaces a JSON file. Only the user can read it, because it may hold API keys.
pub fn write_object(path: &Path, object: &Value) -> Result<()> {
    path.parent().map(files::create_private_dir).transpose()?;
    files::write_through_link(path, format!("{object:#}\n").as_bytes(), WriteMode::Secret)
}

pub struct ClientConf {
    pub path: PathBuf,
    saved: Option<Value>,
    values: Value,
}

impl ClientConf {
    pub fn read(path: PathBuf) -> Result<Self> {
        let saved = read_object(&path)?;
        Ok(Self { path, values: saved.clone().unwrap_or_else(|| json!({})), saved })
    }

    pub fn exists(&self) -> bool {
        self.saved.is_some()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values[name].as_str().map(str::trim).filter(|value| !value.is_empty())
    }

    /// Sets a value, or removes it along with its older spelling.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value.map(str::trim).filter(|value| !value.is_empty()) {
            self.values[name] = value.into();
        } else if let Some(values) = self.values.as_object_mut() {
            values.retain(|key, _| key != name && key.strip_suffix("_id") != Some(name));
        }
    }

    /// Sets the server's address, and drops an API key that belonged to another server. `fallback` is the
    /// address that applies when the file has none.
    pub fn point_at(&mut self, url: &str, fallback: &str) {
        if !same_server(url, self.get("url").unwrap_or(fallback)) {
            self.set("api_key", None);
        }
        self.set("url", Some(url.trim().trim_end_matches('/')));
    }

    /// Saves any change, and returns the path of a backup of the old file.
    pub fn write(&self) -> Result<Option<PathBuf>> {
        if self.saved.as_ref() == Some(&self.values) {
            return Ok(None);
        }
        let extension = format!("bak.{}", jiff::Timestamp::now().as_millisecond());
        let backup = self.exists().then(|| self.path.with_added_extension(extension));
        if let Some(backup) = &backup {
            files::write_atomic(backup, &fs_err::read(&self.path)?, WriteMode::Secret)?;
        }
        write_object(&self.path, &self.values)?;
        Ok(backup)
    }
}
