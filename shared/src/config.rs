//! Layered settings: the user's file, then the project's, each value traced to its origin.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
pub use jsonc_parser::cst::CstInputValue;
use jsonc_parser::cst::CstRootNode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Observer, Problem, files, places, text};

const FILE_LIMIT: u64 = 1 << 20;

/// Who wrote a config file. A project's files may come from a stranger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigScope {
    User,
    Project,
}

/// One config file.
#[derive(Debug, Clone)]
pub struct Layer {
    pub path: PathBuf,
    pub scope: ConfigScope,
    pub values: Map<String, Value>,
}

impl Layer {
    /// Reads a JSON file, comments and trailing commas allowed. A missing or blank one sets nothing.
    pub fn read_json(path: PathBuf, scope: ConfigScope) -> Result<Self> {
        let text = files::read_text(&path, FILE_LIMIT)?.unwrap_or_default();
        let options = jsonc_parser::ParseOptions::default();
        let values: Option<_> = jsonc_parser::parse_to_serde_value(&text, &options).map_err(|error| {
            Problem::new("config", format!("{} is not a JSON object: {error}", path.display()))
                .hint("correct the file, or delete it to use the defaults")
        })?;
        Ok(Self { path, scope, values: values.unwrap_or_default() })
    }

    /// Sets top-level keys in the user's JSON file `path`, and keeps all else in it, comments included.
    pub fn write_json(path: &Path, values: Vec<(&str, CstInputValue)>) -> Result<()> {
        let text = files::read_text(path, FILE_LIMIT)?.unwrap_or_default();
        let root = CstRootNode::parse(&text, &jsonc_parser::ParseOptions::default())?;
        let object = root.object_value_or_set();
        for (key, value) in values {
            match object.get(key) {
                Some(property) => property.set_value(value),
                None => drop(object.append(key, value)),
            }
        }
        files::write_through_link(path, root.to_string().as_bytes(), files::WriteMode::Durable)
    }

    /// The error for a value of this file that cannot be used.
    pub fn invalid(&self, key: &str, why: impl std::fmt::Display) -> Problem {
        Problem::new("config", format!("{}: `{key}`: {why}", self.path.display()))
            .hint(format!("correct `{key}` in that file, or remove it to use the default"))
    }

    /// The value of a top-level key. An error names the file and the full dotted path.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Problem> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        serde_path_to_error::deserialize(value).map(Some).map_err(|error| {
            let path = match error.path().to_string() {
                inner if inner == "." => key.to_owned(),
                inner if inner.starts_with('[') => format!("{key}{inner}"),
                inner => format!("{key}.{inner}"),
            };
            self.invalid(&path, error.inner())
        })
    }
}

/// Config files in which a later top-level key replaces an earlier one. It remembers which keys were read,
/// for the `config` command and for warnings about unknown keys.
#[derive(Debug)]
pub struct LayeredConfig {
    layers: Vec<Layer>,
    read: ShownSettings,
}

impl LayeredConfig {
    pub fn new(layers: Vec<Layer>) -> Self {
        Self { layers, read: ShownSettings::default() }
    }

    /// Drops `key` from project files, with a warning that it can only be set in `user_file`.
    pub fn user_only(&mut self, key: &str, user_file: &Path, observer: &dyn Observer) {
        for layer in self.layers.iter_mut().filter(|layer| layer.scope == ConfigScope::Project) {
            if layer.values.shift_remove(key).is_some() {
                observer.warn(&untrusted(&layer.path, key, user_file));
            }
        }
    }

    /// The layer whose value for `key` is in effect.
    pub fn origin(&self, key: &str) -> Option<&Layer> {
        self.layers.iter().rev().find(|layer| layer.values.contains_key(key))
    }

    /// The value in effect for `key`.
    pub fn get<T: Serialize + DeserializeOwned>(&mut self, key: &str, default: T) -> Result<T> {
        let origin = self.origin(key);
        let value = origin.map(|layer| layer.get(key)).transpose()?.flatten().unwrap_or(default);
        let source = origin.map_or_else(|| "default".into(), |layer| layer.path.display().to_string());
        self.read.push(key, serde_json::to_value(&value)?, source);
        Ok(value)
    }

    /// Warns of keys that were never read, which are usually typos, and returns the settings in effect.
    pub fn finish(self, observer: &dyn Observer) -> ShownSettings {
        let known = || self.read.settings.iter().map(|setting| setting.key.as_str());
        for layer in &self.layers {
            for key in layer.values.keys().filter(|key| !key.starts_with('$') && known().all(|k| k != *key)) {
                let near =
                    text::nearest(key, known(), 1).pop().map(|near| format!("; did you mean `{near}`?"));
                let (file, near) = (layer.path.display(), near.unwrap_or_default());
                observer.warn(&format!("{file}: unknown setting `{key}` is ignored{near}"));
            }
        }
        self.read
    }
}

/// The warning for a project file that sets what only the user may.
pub fn untrusted(project_file: &Path, key: &str, user_file: &Path) -> String {
    let (from, to) = (project_file.display(), user_file.display());
    format!("{from}: `{key}` is ignored in a project's file; if it is yours, move it to {to}")
}

/// The settings in effect, as the `config` command shows them.
#[derive(Debug, Default, Clone, Serialize)]
pub struct ShownSettings {
    pub settings: Vec<ShownSetting>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ShownSetting {
    pub key: String,
    pub value: Value,
    /// A file, a variable, a flag, or `default`.
    pub source: String,
}

impl ShownSettings {
    /// Adds or replaces a setting, with its secrets hidden.
    pub fn push(&mut self, key: &str, mut value: Value, source: impl Into<String>) {
        hide_secrets(key, &mut value);
        let row = ShownSetting { key: key.into(), value, source: source.into() };
        match self.settings.iter_mut().find(|old| old.key == key) {
            Some(old) => *old = row,
            None => self.settings.push(row),
        }
    }

    pub fn render(&self) -> String {
        let width = self.settings.iter().map(|row| row.key.len()).max().unwrap_or(0);
        self.settings.iter().fold(String::new(), |mut out, ShownSetting { key, value, source }| {
            let _ = writeln!(out, "{key:width$}  {value}  ({source})");
            out
        })
    }
}

/// Hides the strings under keys named like secrets, and credentials in URLs. `$NAME` is no secret.
fn hide_secrets(key: &str, value: &mut Value) {
    match value {
        Value::Object(map) => map.iter_mut().for_each(|(key, value)| hide_secrets(key, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_secrets(key, item)),
        Value::String(text) if !text.is_empty() && places::variable_name(text).is_none() => {
            let key = key.to_lowercase();
            if ["key", "token", "secret", "password"].iter().any(|end| key.ends_with(end)) {
                *text = "<hidden>".into();
            } else {
                *text = crate::http::without_credentials(text);
                if let Some((address, _query)) = text.split_once('?').filter(|_| text.starts_with("http")) {
                    *text = format!("{address}?<hidden>");
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Mutex;

    use serde_json::json;

    use super::*;

    #[derive(Default)]
    struct Heard(Mutex<Vec<String>>);

    impl Observer for Heard {
        fn warn(&self, message: &str) {
            self.0.lock().unwrap().push(message.into());
        }
    }

    fn config(user: &Value, project: &Value) -> LayeredConfig {
        let layer = |path: &str, scope, values: &Value| Layer {
            path: path.into(),
            scope,
            values: values.as_object().unwrap().clone(),
        };
        LayeredConfig::new(vec![
            layer("user", ConfigScope::User, user),
            layer("project", ConfigScope::Project, project),
        ])
    }

    #[test]
    fn the_project_wins_except_for_what_only_the_user_may_set() {
        let heard = Heard::default();
        let mut config =
            config(&json!({"limit": 1, "apiKey": "u"}), &json!({"limit": 2, "apiKey": "p", "limt": 3}));
        config.user_only("apiKey", Path::new("user"), &heard);
        assert_eq!(config.get("limit", 0).unwrap(), 2);
        assert_eq!(config.get("apiKey", String::new()).unwrap(), "u");
        assert_eq!(config.finish(&heard).render(), "limit   2  (project)\napiKey  \"<hidden>\"  (user)\n");
        let heard = heard.0.into_inner().unwrap();
        assert!(heard[0].ends_with("move it to user") && heard[1].ends_with("did you mean `limit`?"));
    }

    #[test]
    fn a_bad_value_names_its_file_and_path() {
        let error = config(&json!({"a": {"b": "x"}}), &json!({})).get("a", HashMap::<String, u8>::new());
        assert!(error.unwrap_err().to_string().starts_with("user: `a.b`: invalid type"));
    }
}
