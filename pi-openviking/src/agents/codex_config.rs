//! Codex's `config.toml`, which lists its MCP servers and the hooks that the user trusts.

use std::path::Path;

use serde_json::{Value, json};
use shared::Problem;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::json_settings::name_taken;
use super::registration::{self, SERVER, VARIABLES};
use crate::canonical::identity::hash_of;
use crate::session::Agent;

const SERVERS: &str = "mcp_servers";

pub struct CodexConfig<'p> {
    path: &'p Path,
    document: DocumentMut,
    original: &'p str,
    is_changed: bool,
}

/// A hook, and its place in `hooks.json`.
pub struct PlacedHook<'h> {
    pub event: &'h str,
    pub group: usize,
    pub number: usize,
    pub hook: &'h Value,
}

impl PlacedHook<'_> {
    /// `UserPromptSubmit` is `user_prompt_submit` in this file.
    fn event_key(&self) -> String {
        let letters = self
            .event
            .chars()
            .flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]));
        letters.skip(1).collect()
    }
}

impl<'p> CodexConfig<'p> {
    pub fn parse(path: &'p Path, text: &'p str) -> Result<Self, Problem> {
        // The error's own text quotes the line, which may hold a key.
        let document = text.parse().map_err(|error: toml_edit::TomlError| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            Problem::new(
                "config",
                format!("{} is not TOML: line {line}: {}", path.display(), error.message()),
            )
            .hint("correct the file, then try again")
        })?;
        Ok(Self { path, document, original: text, is_changed: false })
    }

    /// The parser keeps neither the file's line endings nor the lack of a last one, so both are put back here.
    pub fn text(&self) -> String {
        if !self.is_changed {
            return self.original.into();
        }
        let mut text = self.document.to_string();
        if !self.original.is_empty() && !self.original.ends_with('\n') {
            text.truncate(text.trim_end_matches('\n').len());
        }
        if self.original.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
    }

    fn at(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter().try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    /// The program of our server, if it is registered.
    pub fn program(&self) -> Option<&str> {
        let command = self.at(&[SERVERS, SERVER, "command"])?.as_str();
        let second = self.at(&[SERVERS, SERVER, "args"])?.as_array()?.get(1)?.as_str();
        command.filter(|_| registration::is_our_server(command, second))
    }

    /// Whether the setting at `keys` is there, and false.
    pub fn is_off(&self, keys: &[&str]) -> bool {
        self.at(keys).and_then(Item::as_bool) == Some(false)
    }

    pub fn is_server_off(&self) -> bool {
        self.is_off(&[SERVERS, SERVER, "enabled"])
    }

    pub fn add_server(&mut self, program: &Path) -> Result<(), Problem> {
        let program = program.to_string_lossy();
        let is_new = self.at(&[SERVERS, SERVER]).is_none();
        match self.program() {
            Some(known) if known == program => return Ok(()),
            None if !is_new => return Err(name_taken(self.path)),
            _ => {}
        }
        self.is_changed = true;
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let servers = self.document.entry(SERVERS).or_insert(implicit.into());
        if !servers.is_table_like() {
            return Err(Problem::new(
                "config",
                format!("{}: `{SERVERS}` is not a table", self.path.display()),
            ));
        }
        if is_new && servers.is_table() {
            servers[SERVER] = toml_edit::table();
        }
        servers[SERVER]["command"] = value(&*program);
        servers[SERVER]["args"] = value(Array::from_iter(registration::server_arguments(Agent::Codex)));
        if is_new {
            servers[SERVER]["env_vars"] = value(Array::from_iter(VARIABLES));
        }
        Ok(())
    }

    /// A comment that the user has put above our table stays.
    pub fn remove_server(&mut self) {
        let is_ours = self.program().is_some();
        let servers = self.document.get_mut(SERVERS).and_then(Item::as_table_like_mut).filter(|_| is_ours);
        let removed = servers.and_then(|servers| servers.remove(SERVER));
        self.is_changed |= removed.is_some();
        let above = removed.as_ref().and_then(|it| it.as_table()?.decor().prefix()?.as_str());
        if let Some(comments) = above.filter(|text| text.contains('#')) {
            let trailing = [comments, self.document.trailing().as_str().unwrap_or_default()].concat();
            self.document.set_trailing(trailing);
        }
    }

    /// Whether the user has trusted a hook of `hooks_file` as it now reads, and not turned it off.
    pub fn trusts(&self, hooks_file: &Path, placed: &PlacedHook) -> bool {
        let mut hook = placed.hook.clone();
        hook["async"] = false.into();
        let hash =
            format!("sha256:{}", hash_of(&json!({ "event_name": placed.event_key(), "hooks": [hook] })));
        let trusted_as = |file: &Path| {
            let key = format!("{}:{}:{}:{}", file.display(), placed.event_key(), placed.group, placed.number);
            self.at(&["hooks", "state", &key, "trusted_hash"]).and_then(Item::as_str) == Some(&hash)
                && !self.is_off(&["hooks", "state", &key, "enabled"])
        };
        let in_real_folder = hooks_file
            .parent()
            .zip(hooks_file.file_name())
            .map(|(folder, name)| shared::links::real(folder).join(name));
        trusted_as(hooks_file) || in_real_folder.is_some_and(|file| trusted_as(&file))
    }
}
