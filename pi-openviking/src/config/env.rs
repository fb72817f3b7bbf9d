//! Everything that a piece of work starts from: places, settings, credentials and the observation log.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use shared::{Observer, Places, Problem, links};

use crate::config::observation_log::ObservationLog;
use crate::config::{self, Credentials, Home, PurgedSessions, VikingConfig};
use crate::session::{Session, SessionHeader};

#[derive(Clone)]
pub struct Env {
    pub places: Places,
    pub home: Home,
    pub config: VikingConfig,
    pub credentials: Credentials,
    pub log: ObservationLog,
}

/// Why a session is not uploaded, by the user's own choice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Exclusion {
    Disabled,
    SyncOff,
    Bypassed {
        pattern: String,
    },
    /// There are patterns, and the session does not say where it ran.
    UnknownFolder,
    Purged,
}

impl std::fmt::Display for Exclusion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Disabled => f.write_str("`enabled` is false"),
            Self::SyncOff => f.write_str("`syncTurns` is false"),
            Self::Bypassed { pattern } => write!(f, "its folder matches `{pattern}` of `bypassPatterns`"),
            Self::Purged => f.write_str("it was purged, or forked from a purged session"),
            Self::UnknownFolder => f.write_str("it names no folder to compare with `bypassPatterns`"),
        }
    }
}

impl Env {
    pub fn load(places: &Places, log: ObservationLog, observer: &dyn Observer) -> Result<Self> {
        let home = Home::new(places);
        let config = VikingConfig::load(places, &home)?;
        let credentials = Credentials::resolve(places, &home, observer)?;
        // A broken link would make the lists of purged sessions and forgotten preferences look empty, so it
        // is an error. The files inside those folders are checked where they are read.
        links::exists(&PurgedSessions::folder(&home))?;
        links::exists(&home.forgotten().join("preferences.json"))?;
        Ok(Self { places: places.clone(), home, config, credentials, log })
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.places.cache.join("pi-openviking")
    }

    /// Opens a session file of Pi's that can be recorded.
    pub fn open_session(&self, file: &Path) -> Result<Session> {
        self.open_session_with(file, SessionHeader::read(file)?)
    }

    /// Opens the session of any agent, if its entries will keep their ids.
    pub fn open_any_session(&self, file: &Path) -> Result<Session> {
        self.open_session_with(file, SessionHeader::read_lasting(file)?)
    }

    /// Opens a session whose header the caller read, reusing its cached tree of entries.
    pub fn open_session_with(&self, file: &Path, header: SessionHeader) -> Result<Session> {
        Session::open_with(file, header, Some(&self.cache_dir().join("sessions")))
    }

    /// Why the extension is off for a Pi that runs in `folder`, if it is.
    pub fn inactive_in(&self, folder: &Path) -> Option<Exclusion> {
        if !self.config.enabled {
            return Some(Exclusion::Disabled);
        }
        let pattern = config::matching_pattern(&self.config.bypass_patterns, folder, &self.places.home)?;
        Some(Exclusion::Bypassed { pattern: pattern.into() })
    }

    /// As [`Self::inactive_in`], as an error.
    pub fn check_active(&self, folder: &Path) -> Result<(), Problem> {
        self.inactive_in(folder).map_or(Ok(()), |exclusion| {
            let problem = Problem::new("inactive", format!("memory is off here: {exclusion}"));
            Err(problem.hint("`pi-openviking config` shows where that is set"))
        })
    }

    /// Where each session has a memory of its own, a caller that names no session acts as the project's latest.
    pub fn default_session_id(&self) -> Option<String> {
        let latest = crate::session::discovery::latest;
        let file = self.isolates_sessions().then(|| latest(&self.places))??;
        Some(crate::session::SessionHeader::read(&file).ok()?.id)
    }

    /// Whether a server was ever set up. One that answered at the default address and was sent a session counts.
    pub fn has_server(&self) -> bool {
        !self.credentials.is_default || self.home.join("sync-ack").exists()
    }

    /// Why uploads are off for all sessions, if they are.
    pub fn uploads_off(&self) -> Option<Exclusion> {
        match (self.config.enabled, self.config.sync_turns) {
            (false, _) => Some(Exclusion::Disabled),
            (_, false) => Some(Exclusion::SyncOff),
            _ => None,
        }
    }

    /// Why this session must not be uploaded, if so. Every upload checks this first.
    pub fn exclusion(&self, header: &SessionHeader) -> Result<Option<Exclusion>> {
        let purged = PurgedSessions::load(&self.home);
        if let Some(problem) = purged.broken_link {
            return Err(problem.into());
        } else if purged.covers(&header.id, header.parent.as_deref(), header.timestamp.as_deref()) {
            return Ok(Some(Exclusion::Purged));
        }
        Ok(self.uploads_off().or_else(|| match &header.cwd {
            Some(folder) => self.inactive_in(folder),
            None => (!self.config.bypass_patterns.is_empty()).then_some(Exclusion::UnknownFolder),
        }))
    }

    /// Whether each session has a memory of its own, and sees no other session's.
    pub fn isolates_sessions(&self) -> bool {
        self.config.session_scoped_memory == Some(true)
    }

    /// The error for a caller that names no session although [`Self::isolates_sessions`].
    pub fn no_session() -> Problem {
        Problem::new("noSession", "`sessionScopedMemory` gives each session a memory of its own")
            .hint("name one with --session")
    }

    /// Whether each session's events belong to a server user of its own.
    pub fn events_are_scoped(&self) -> bool {
        self.config.session_scoped_memory != Some(false)
    }

    /// The server user that holds a session's events. `None` if only the server can say.
    pub fn storage_user(&self, session_id: &str) -> Option<String> {
        if self.events_are_scoped() {
            Some(self.session_user(session_id))
        } else {
            self.credentials.user.clone()
        }
    }

    /// The name of the server user that is created for one session.
    pub fn session_user(&self, session_id: &str) -> String {
        let safe = |text: &str| dashed(text, |c| c.is_ascii_alphanumeric() || "._-".contains(c));
        format!("{}--pi-{}", safe(self.credentials.user.as_deref().unwrap_or("default")), safe(session_id))
    }

    /// The OpenViking peer id to send with requests about work in `folder`.
    pub fn peer(&self, folder: &Path) -> Option<String> {
        let from_folder = || dashed(&folder.to_string_lossy(), |c| c.is_ascii_alphanumeric());
        self.credentials.peer.clone().or_else(|| self.config.workspace_peer.then(from_folder))
    }
}

/// `text` with a dash for each UTF-16 unit of every character that is not kept.
fn dashed(text: &str, keep: impl Fn(char) -> bool) -> String {
    text.chars().flat_map(|c| std::iter::repeat_n(if keep(c) { c } else { '-' }, c.len_utf16())).collect()
}
