//! What `connect` and `disconnect` change in an agent's settings, and making those changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::Serialize;
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::{Places, Problem, links};

use super::codex_config::CodexConfig;
use super::json_settings::JsonSettings;
use super::registration::{self, HookEvent, SERVER};
use crate::config::{Connection, Connections, Home};
use crate::session::Agent;

/// Claude Code keeps its history of projects beside its servers, which makes that file large.
const LARGEST_SETTINGS: u64 = 256 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Debug, Serialize)]
pub struct FileChange {
    pub file: PathBuf,
    /// A line for each hook or server that is added or removed.
    pub entries: Vec<String>,
    /// `None` deletes a file that `connect` made.
    #[serde(skip)]
    text: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ConnectionPlan<'p> {
    pub agent: Agent,
    pub changes: Vec<FileChange>,
    /// Why `disconnect` had to leave our entries in a file.
    pub left: Vec<Problem>,
    /// What the user must still approve in the agent.
    pub approvals: &'static [&'static str],
    #[serde(skip)]
    places: &'p Places,
    #[serde(skip)]
    connection: Connection,
    #[serde(skip)]
    connects: bool,
}

/// The text of a settings file without its byte order mark, and that mark. A missing file has no text.
pub(super) fn read_settings(path: &Path) -> Result<(Option<String>, &'static str)> {
    if !links::exists(path)? {
        return Ok((None, ""));
    }
    let bytes = files::read_limited(fs_err::File::open(path)?, LARGEST_SETTINGS, path.display())?;
    // Decoding loosely would change the user's text when it is written back.
    let not_text = Problem::new("config", format!("{} is not in UTF-8", path.display()))
        .hint("save it as UTF-8, then try again");
    let text = String::from_utf8(bytes).map_err(|_| not_text)?;
    Ok(text
        .strip_prefix(BYTE_ORDER_MARK)
        .map(|rest| (Some(rest.into()), BYTE_ORDER_MARK))
        .unwrap_or((Some(text), "")))
}

/// How [`Connection::found_empty`] names a key of a file, or with an empty key the file itself.
fn empty_key(file: &Path, key: &str) -> String {
    format!("{}:{key}", file.file_name().unwrap_or_default().to_string_lossy())
}

fn new_connection(places: &Places, agent: Agent, program: &Path) -> Connection {
    let ((hooks_file, servers_file), home) =
        (registration::settings_files(agent, places), agent.home(places));
    Connection {
        version: 1,
        home,
        hooks_file,
        servers_file,
        program: program.into(),
        learns: false,
        found_empty: Vec::new(),
    }
}

impl<'p> ConnectionPlan<'p> {
    /// Connecting again mends the entries, and keeps an earlier yes to learning.
    pub fn connect(places: &'p Places, agent: Agent, program: &Path) -> Result<Self> {
        let unknown = Problem::new("refused", format!("{} is not named pi-openviking", program.display()));
        ensure!(
            registration::is_our_program(&program.to_string_lossy()),
            unknown.hint("`disconnect` knows our entries by that name, so rename it")
        );
        let mut connection = new_connection(places, agent, program);
        if let Some(earlier) = Connections::load(&Home::new(places)).get(agent) {
            let elsewhere = Problem::new(
                "conflict",
                format!("{} is connected in {}", agent.title(), earlier.home.display()),
            );
            ensure!(
                earlier.home == connection.home,
                elsewhere.hint(format!("run `pi-openviking disconnect {}` first", agent.name()))
            );
            (connection.learns, connection.found_empty) = (earlier.learns, earlier.found_empty.clone());
        }
        Self {
            agent,
            changes: Vec::new(),
            left: Vec::new(),
            approvals: registration::approvals(agent),
            places,
            connection,
            connects: true,
        }
        .with_changes()
    }

    /// Our entries are taken out even if the record of the connection is lost.
    pub fn disconnect(places: &'p Places, agent: Agent) -> Result<Self> {
        let known = Connections::load(&Home::new(places)).get(agent).cloned();
        let connection = known.unwrap_or_else(|| new_connection(places, agent, Path::new("pi-openviking")));
        Self {
            agent,
            changes: Vec::new(),
            left: Vec::new(),
            approvals: &[],
            places,
            connection,
            connects: false,
        }
        .with_changes()
    }

    pub fn learns(&self) -> bool {
        self.connection.learns
    }

    pub fn allow_learning(&mut self) {
        self.connection.learns = true;
    }

    fn with_changes(mut self) -> Result<Self> {
        let Connection { hooks_file, servers_file, program, .. } = self.connection.clone();
        self.changes.clear();
        self.left.clear();
        for file in [&hooks_file, &servers_file].into_iter().dedup() {
            let edited = read_settings(file).and_then(|(before, mark)| {
                let after = match before.as_deref() {
                    before if self.connects => Some(self.added(file, before)?),
                    Some(text) => self.removed(file, text)?,
                    None => None,
                };
                let is_read_only =
                    after != before && file.metadata().is_ok_and(|it| it.permissions().readonly());
                let problem = Problem::new("readOnly", format!("{} is read-only", file.display()));
                ensure!(!is_read_only, problem.hint("make it writable, then try again"));
                Ok((before, after, mark))
            });
            // A broken file must not keep the user from taking their consent back.
            let (before, after, mark) = match edited {
                Err(error) if !self.connects => {
                    self.left.push(Problem::describe(&error));
                    continue;
                }
                edited => edited?,
            };
            let mut entries = Vec::new();
            if *file == hooks_file {
                let events = HookEvent::ALL.map(|event| event.name(self.agent)).join(", ");
                entries.push(format!(
                    "hooks for {events}: {}",
                    registration::hook_command(self.agent, &program)
                ));
            }
            if *file == servers_file {
                let arguments = registration::server_arguments(self.agent).join(" ");
                entries.push(format!("MCP server `{SERVER}`: {} {arguments}", program.display()));
            }
            if after != before {
                self.changes.push(FileChange {
                    file: file.clone(),
                    entries,
                    text: after.map(|text| format!("{mark}{text}")),
                });
            }
        }
        Ok(self)
    }

    fn is_toml(&self, file: &Path) -> bool {
        self.agent == Agent::Codex && file == self.connection.servers_file
    }

    /// The text of one file with our entries.
    fn added(&mut self, file: &Path, before: Option<&str>) -> Result<String> {
        let (agent, text) = (self.agent, before.unwrap_or_default());
        let is_empty = text.split_whitespace().join("").trim_start_matches("{}").is_empty();
        let mut found_empty = Vec::from_iter(before.filter(|_| is_empty).map(|_| String::new()));
        let Connection { hooks_file, servers_file, program, .. } = &self.connection;
        let after = if self.is_toml(file) {
            let mut config = CodexConfig::parse(file, text)?;
            config.add_server(program)?;
            config.text()
        } else {
            let mut settings = JsonSettings::parse(file, text)?;
            for event in HookEvent::ALL.into_iter().filter(|_| file == hooks_file) {
                settings.add_hook(agent, event, &registration::hook(agent, event, program))?;
            }
            if file == servers_file {
                settings.add_server(&registration::server(agent, program, self.places))?;
            }
            found_empty.append(&mut settings.found_empty);
            settings.text()
        };
        let known = &mut self.connection.found_empty;
        *known = found_empty
            .iter()
            .map(|inner| empty_key(file, inner))
            .chain(known.drain(..))
            .sorted()
            .dedup()
            .collect();
        Ok(after)
    }

    /// The text of one file without our entries, or `None` if `connect` made it and it holds nothing else.
    fn removed(&mut self, file: &Path, text: &str) -> Result<Option<String>> {
        let was_empty = |inner: &str| self.connection.found_empty.contains(&empty_key(file, inner));
        let (is_empty, after) = if self.is_toml(file) {
            let mut config = CodexConfig::parse(file, text)?;
            config.remove_server();
            (config.text().trim().is_empty(), config.text())
        } else {
            let settings = JsonSettings::parse(file, text)?;
            if settings.remove_ours(self.agent, was_empty) && self.agent == Agent::Codex {
                self.approvals = &[
                    "Codex knows a trusted hook by its place, and some of yours move up. Trust them again in /hooks.",
                ];
            }
            (settings.is_empty(), settings.text())
        };
        Ok(Some(after).filter(|after| after == text || !is_empty || was_empty("") || file.is_symlink()))
    }

    /// The files are read again, since a running agent may have written them while the user was deciding.
    pub fn apply(self) -> Result<Self> {
        let home = Home::new(self.places);
        files::create_private_dir(&home.agents())?;
        let _lock = Lock::acquire(&home.agents().join("connect.lock"), Duration::from_secs(10))?;
        let mut plan = self.with_changes()?;
        let write = |FileChange { file, text, .. }: &FileChange| {
            // A new file is private, since the agent may later put keys in it.
            let mode = if file.exists() { WriteMode::Durable } else { WriteMode::Secret };
            text.as_ref().map_or_else(
                || files::remove(file),
                |text| files::write_through_link(file, text.as_bytes(), mode),
            )
        };
        let outcomes = plan.changes.iter().map(write);
        if plan.connects {
            // The consent is stored last, so that a failure leaves an agent that is not connected, whose hooks do nothing.
            let again = || {
                format!(
                    "only some of {}'s settings may have been changed; run this again",
                    plan.agent.title()
                )
            };
            outcomes.collect::<Result<()>>().with_context(again)?;
        } else {
            plan.left.extend(outcomes.filter_map(Result::err).map(|error| Problem::describe(&error)));
        }
        Connections::save(&home, plan.agent, plan.connects.then_some(&plan.connection))?;
        Ok(plan)
    }
}
