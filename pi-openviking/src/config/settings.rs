//! `~/.pi/pi-openviking.jsonc`. It is strict: a misspelt `bypassPatterns` must not mean "upload everything".

use std::io::Write;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use chat::{InvalidSetting, ModelSettings};
use serde::Serialize;
use serde_json::{Map, Value};
use shared::config::{ConfigScope, Layer, ShownSettings};
use shared::http::Url;
use shared::{Places, Problem, text};

use super::{Home, bypass};

const TEMPLATE: &str = include_str!("template.jsonc");
const STATUS_TIMEOUTS: RangeInclusive<u64> = 10..=600_000;

#[derive(Debug, Clone)]
pub struct VikingConfig {
    pub enabled: bool,
    pub sync_turns: bool,
    pub bypass_patterns: Vec<String>,
    /// `silent`, `error` or `info`.
    pub log_level: &'static str,
    pub archive: ArchiveBudgets,
    pub takeover: TakeoverSettings,
    pub recall: RecallSettings,
    pub chat_model: ChatModelSetting,
    pub learning_tokens_per_day: u64,
    pub checkpoint_tokens_per_day: u64,
    /// `None` if the user did not choose. Each session's events then get their own server user, as with
    /// `true`.
    pub session_scoped_memory: Option<bool>,
    pub workspace_peer: bool,
    status_timeout_ms: u64,
    pub proxy: Proxy,
    /// Every setting and where it came from.
    pub shown: ShownSettings,
}

/// The value of `chatModel`.
#[derive(Debug, Clone)]
pub enum ChatModelSetting {
    Unset,
    None,
    Session,
    Named(Box<ModelSettings>),
}

/// Sizes in estimated tokens: of an archive, and of the end of a branch that stays outside any.
#[derive(Debug, Clone, Copy)]
pub struct ArchiveBudgets {
    pub chunk: u64,
    pub raw_tail: u64,
}

impl ArchiveBudgets {
    /// The usable tokens that a model's window needs for takeover.
    pub fn least_window(self) -> u64 {
        self.chunk + self.raw_tail
    }
}

#[derive(Debug, Clone, Copy)]
pub struct TakeoverSettings {
    pub enabled: bool,
    pub context_token_threshold: u64,
    pub checkpoint_token_budget: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct RecallSettings {
    pub token_budget: u64,
    pub max_content_chars: u64,
    pub prefer_abstract: bool,
    pub limit: u64,
    pub query_expansion: &'static str,
    pub peer_scope: &'static str,
    pub score_threshold: f64,
    pub min_query_length: u64,
    pub profile_token_budget: u64,
    pub timeout_ms: u64,
}

/// The proxy that the managed server's process uses. An empty address means none.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    pub http: String,
    pub https: String,
    pub no_proxy: String,
}

impl VikingConfig {
    /// How long `status` waits for the server. It is short, because the user is waiting and a slow server is
    /// worth reporting.
    pub fn status_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_millis(self.status_timeout_ms)
    }

    /// Reads the user's file, writing the commented template if there is none.
    pub fn load(places: &Places, home: &Home) -> Result<Self> {
        if !shared::links::exists(&home.config_file)? {
            // The defaults work without the template, so a read-only home is no error.
            let _ = write_template(home);
        }
        let layer = Layer::read_json(home.config_file.clone(), ConfigScope::User)?;
        let mut file = SettingsReader { layer, shown: ShownSettings::default() };
        let mut config = Self {
            enabled: file.flag("enabled", true)?,
            sync_turns: file.flag("syncTurns", true)?,
            bypass_patterns: file.get("bypassPatterns", Vec::new(), "a list of strings", |value| {
                value.as_array()?.iter().map(|item| item.as_str().map(Into::into)).collect()
            })?,
            log_level: file.choice("logLevel", &["error", "silent", "info"])?,
            archive: ArchiveBudgets {
                chunk: file.whole("archive.chunkTokenBudget", 50_000, 1000..=1_000_000)?,
                raw_tail: file.whole("archive.rawTailTokenBudget", 20_000, 1000..=1_000_000)?,
            },
            takeover: TakeoverSettings {
                enabled: file.flag("takeover.enabled", true)?,
                context_token_threshold: file.whole("takeover.contextTokenThreshold", 0, 0..=1_000_000)?,
                checkpoint_token_budget: file.whole(
                    "takeover.checkpointTokenBudget",
                    16_000,
                    100..=100_000,
                )?,
            },
            recall: RecallSettings {
                token_budget: file.whole("recallTokenBudget", 2000, 200..=32_000)?,
                max_content_chars: file.whole("recallMaxContentChars", 500, 100..=5000)?,
                prefer_abstract: file.flag("recallPreferAbstract", true)?,
                limit: file.whole("recallLimit", 10, 1..=50)?,
                query_expansion: file.choice("recallQueryExpansion", &["auto", "off"])?,
                peer_scope: file.choice("recallPeerScope", &["all", "actor"])?,
                score_threshold: file.get("scoreThreshold", 0.35, "a number from 0 to 1", |value| {
                    value.as_f64().filter(|number| (0.0..=1.0).contains(number))
                })?,
                min_query_length: file.whole("minQueryLength", 3, 1..=64)?,
                profile_token_budget: file.whole("profileTokenBudget", 800, 100..=50_000)?,
                timeout_ms: file.whole("recallTimeoutMs", 1000, 10..=60_000)?,
            },
            chat_model: file.chat_model()?,
            learning_tokens_per_day: file.whole("learningTokensPerDay", 200_000, 0..=1_000_000_000)?,
            checkpoint_tokens_per_day: file.whole("checkpointTokensPerDay", 2_000_000, 0..=1_000_000_000)?,
            session_scoped_memory: file
                .get("sessionScopedMemory", None, "true or false", |value| value.as_bool().map(Some))?,
            workspace_peer: file.flag("workspacePeer", true)?,
            status_timeout_ms: file.whole("statusTimeoutMs", 2000, STATUS_TIMEOUTS)?,
            proxy: Proxy {
                http: file.proxy("managedServer.proxy.http")?,
                https: file.proxy("managedServer.proxy.https")?,
                no_proxy: file.get(
                    "managedServer.proxy.noProxy",
                    "127.0.0.1,localhost,::1".into(),
                    "a list of hosts in one string",
                    |value| value.as_str().filter(|text| !text.contains('\0')).map(|text| text.trim().into()),
                )?,
            },
            shown: ShownSettings::default(),
        };
        file.refuse_unknown(&file.layer.values, "")?;
        for pattern in &config.bypass_patterns {
            if let Some(flaw) = bypass::flaw(pattern) {
                bail!(file.layer.invalid("bypassPatterns", format!("cannot use `{pattern}`: {flaw}")));
            }
        }
        config.shown = file.shown;
        config.apply_variables(places);
        Ok(config)
    }

    /// Lets environment variables override settings. A value that cannot be used is ignored.
    fn apply_variables(&mut self, places: &Places) {
        let mut apply = |key: &str, name: &str, set: &mut dyn FnMut(&str) -> Option<Value>| {
            if let Some(value) = places.var(name).and_then(|text| set(text.trim())) {
                self.shown.push(key, value, name);
            }
        };
        apply("workspacePeer", "OPENVIKING_WORKSPACE_PEER", &mut |text| {
            self.workspace_peer = match &*text.to_lowercase() {
                "1" | "true" | "yes" | "on" => true,
                "0" | "false" | "no" | "off" => false,
                _ => return None,
            };
            Some(self.workspace_peer.into())
        });
        apply("statusTimeoutMs", "OPENVIKING_STATUS_TIMEOUT_MS", &mut |text| {
            self.status_timeout_ms = text.parse().ok().filter(|ms| STATUS_TIMEOUTS.contains(ms))?;
            Some(self.status_timeout_ms.into())
        });
        apply("recallPeerScope", "OPENVIKING_RECALL_PEER_SCOPE", &mut |text| {
            self.recall.peer_scope = if text == "actor" { "actor" } else { "all" };
            Some(self.recall.peer_scope.into())
        });
        apply("recallLimit", "OPENVIKING_RECALL_LIMIT", &mut |text| {
            let limit = text.parse::<f64>().ok().filter(|limit| limit.is_finite())?;
            self.recall.limit = limit.round().clamp(1.0, 50.0) as u64;
            Some(self.recall.limit.into())
        });
        apply("recallQueryExpansion", "OPENVIKING_RECALL_QUERY_EXPANSION", &mut |text| {
            self.recall.query_expansion = if text == "off" { "off" } else { "auto" };
            Some(self.recall.query_expansion.into())
        });
    }
}

fn write_template(home: &Home) -> Result<()> {
    let dir = home.config_file.parent().unwrap_or(&home.dir);
    fs_err::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(TEMPLATE.as_bytes())?;
    file.persist_noclobber(&home.config_file)?;
    Ok(())
}

/// Reads values by dotted path, and remembers which paths exist.
struct SettingsReader {
    layer: Layer,
    shown: ShownSettings,
}

impl SettingsReader {
    fn get<T: Serialize>(
        &mut self,
        path: &str,
        default: T,
        expected: &str,
        accept: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T, Problem> {
        let mut names = path.split('.');
        let top = names.next().and_then(|name| self.layer.values.get(name));
        let given = names.fold(top, |value, name| value?.get(name));
        let source = if given.is_some() { self.layer.path.display().to_string() } else { "default".into() };
        let value = given.map_or(Some(default), accept);
        let value = value.ok_or_else(|| self.layer.invalid(path, format!("must be {expected}")))?;
        self.shown.push(path, serde_json::to_value(&value).unwrap_or_default(), source);
        Ok(value)
    }

    fn flag(&mut self, path: &str, default: bool) -> Result<bool, Problem> {
        self.get(path, default, "true or false", Value::as_bool)
    }

    fn whole(&mut self, path: &str, default: u64, range: RangeInclusive<u64>) -> Result<u64, Problem> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.get(path, default, &expected, |value| {
            let number = value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)?;
            Some(number as u64).filter(|number| range.contains(number))
        })
    }

    /// The first of `choices` is the default.
    fn choice(&mut self, path: &str, choices: &[&'static str]) -> Result<&'static str, Problem> {
        let expected = format!("one of \"{}\"", choices.join("\", \""));
        self.get(path, choices[0], &expected, |value| choices.iter().copied().find(|choice| value == choice))
    }

    fn chat_model(&mut self) -> Result<ChatModelSetting, Problem> {
        let expected =
            "\"session\", \"none\", the name of a model in Pi, or an object that says where a model is";
        let is_usable = |value: &&Value| {
            value.is_null() || value.is_object() || value.as_str().is_some_and(|it| !it.trim().is_empty())
        };
        let object = match self
            .get("chatModel", Value::Null, expected, |value| Some(value).filter(is_usable).cloned())?
        {
            Value::Null => return Ok(ChatModelSetting::Unset),
            Value::String(name) if ["none", "off"].contains(&&*name.trim().to_lowercase()) => {
                return Ok(ChatModelSetting::None);
            }
            Value::String(name) if name.trim().eq_ignore_ascii_case("session") => {
                return Ok(ChatModelSetting::Session);
            }
            Value::String(name) => serde_json::json!({ "model": name.trim() }),
            object => object,
        };
        // A misspelt `baseUrl` would send sessions to a model of that name in Pi.
        let known = [ModelSettings::OPEN_KEYS, ModelSettings::USER_ONLY_KEYS].concat();
        if let Some(key) =
            object.as_object().into_iter().flat_map(Map::keys).find(|key| !known.contains(&key.as_str()))
        {
            let hint = format!("use one of {}", known.join(", "));
            return Err(self
                .layer
                .invalid(&format!("chatModel.{key}"), "there is no such setting")
                .hint(hint));
        }
        let invalid = |InvalidSetting(key, why)| self.layer.invalid(&format!("chatModel.{key}"), why);
        ModelSettings::parse(&object).map(|it| ChatModelSetting::Named(it.into())).map_err(invalid)
    }

    fn proxy(&mut self, path: &str) -> Result<String, Problem> {
        self.get(path, String::new(), "empty, or an http:// or https:// address", |value| {
            let text = value.as_str()?.trim();
            let is_address = Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            (text.is_empty() || (is_address && !text.contains('\0'))).then(|| text.into())
        })
    }

    fn refuse_unknown(&self, values: &Map<String, Value>, prefix: &str) -> Result<(), Problem> {
        let known = || self.shown.settings.iter().map(|setting| setting.key.as_str());
        for (name, value) in values {
            let (path, below) = (format!("{prefix}{name}"), format!("{prefix}{name}."));
            if name.contains('.') {
                return Err(self.layer.invalid(&path, "write a dotted path as nested objects"));
            } else if known().any(|key| key.starts_with(&below)) {
                let group =
                    value.as_object().ok_or_else(|| self.layer.invalid(&path, "must be an object"))?;
                self.refuse_unknown(group, &below)?;
            } else if known().all(|key| key != path) {
                let near = text::nearest(&path, known(), 1).pop();
                let hint = near.map_or("remove it".into(), |near| format!("did you mean `{near}`?"));
                return Err(self.layer.invalid(&path, "there is no such setting").hint(hint));
            }
        }
        Ok(())
    }
}
