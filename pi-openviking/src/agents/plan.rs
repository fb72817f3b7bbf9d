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
        Self { agent, changes: Vec::new(), approvals: &[], places, connection, connects: false }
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
        for file in [&hooks_file, &servers_file].into_iter().dedup() {
            let (before, mark) = read_settings(file)?;
            let after = self.edited(file, before.as_deref())?;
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

    /// The new text of one file, or `None` if there is to be no such file.
    fn edited(&mut self, file: &Path, before: Option<&str>) -> Result<Option<String>> {
        let (agent, connection, text) = (self.agent, &mut self.connection, before.unwrap_or_default());
        let key = |inner: &str| format!("{}:{inner}", file.file_name().unwrap_or_default().to_string_lossy());
        let mut found_empty = Vec::new();
        let (was_empty, is_empty, after) = if agent == Agent::Codex && file == connection.servers_file {
            let mut config = CodexConfig::parse(file, text)?;
            let unedited = config.text();
            if self.connects {
                config.add_server(&connection.program)?;
            } else {
                config.remove_server();
            }
            let after = Some(config.text()).filter(|after| *after != unedited).unwrap_or(text.into());
            (text.trim().is_empty(), after.trim().is_empty(), after)
        } else {
            let mut settings = JsonSettings::parse(file, text)?;
            let was_empty = settings.is_empty() || text.trim().is_empty();
            if !self.connects {
                settings.remove_ours(agent, |inner| connection.found_empty.contains(&key(inner)));
            }
            for event in HookEvent::ALL.into_iter().filter(|_| self.connects && file == connection.hooks_file)
            {
                settings.add_hook(agent, event, &registration::hook(agent, event, &connection.program))?;
            }
            if self.connects && file == connection.servers_file {
                settings.add_server(&registration::server(agent, &connection.program, self.places))?;
            }
            found_empty.append(&mut settings.found_empty);
            (was_empty, settings.is_empty(), settings.text())
        };
        if self.connects {
            found_empty.extend((was_empty && before.is_some()).then(String::new));
            connection.found_empty = found_empty
                .iter()
                .map(|inner| key(inner))
                .chain(connection.found_empty.drain(..))
                .sorted()
                .dedup()
                .collect();
            return Ok(Some(after));
        }
        let was_made =
            is_empty && !was_empty && !connection.found_empty.contains(&key("")) && !file.is_symlink();
        Ok(before.filter(|_| !was_made).map(|_| after))
    }

    /// The files are read again, since a running agent may have written them while the user was deciding.
    pub fn apply(self) -> Result<Self> {
        let home = Home::new(self.places);
        files::create_private_dir(&home.agents())?;
        let _lock = Lock::acquire(&home.agents().join("connect.lock"), Duration::from_secs(10))?;
        let plan = self.with_changes()?;
        let write = |FileChange { file, text, .. }: &FileChange| {
            // A new file is private, since the agent may later put keys in it.
            let mode = if file.exists() { WriteMode::Durable } else { WriteMode::Secret };
            text.as_ref().map_or_else(
                || files::remove(file),
                |text| files::write_through_link(file, text.as_bytes(), mode),
            )
        };
        // The consent is stored last, so that a failure leaves an agent that is not connected, whose hooks do nothing.
        let again = || {
            format!("only some of {}'s settings may have been changed; run this again", plan.agent.title())
        };
        plan.changes.iter().try_for_each(write).with_context(again)?;
        Connections::save(&home, plan.agent, plan.connects.then_some(&plan.connection))?;
        Ok(plan)
    }
}
