//! Reads the header, which is the first line of Pi's file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use shared::Problem;

use crate::canonical::{self, Parsed};
use crate::session::lines::Lines;
use crate::session::{Agent, SessionHeader};

/// Pi rewrites older files when it opens them, with new ids or bytes, so they cannot be recorded as they are.
const OLDEST_VERSION: u64 = 3;
/// How far into a file its header may begin.
const SEARCHED_BYTES: u64 = 1 << 20;

pub fn check_version(header: SessionHeader, path: &Path) -> Result<SessionHeader> {
    if header.version < OLDEST_VERSION {
        let (path, version) = (path.display(), header.version);
        let message = format!("{path} is a version {version} session, which Pi rewrites when it opens it");
        let hint = "open it once with `pi --session FILE`, then record it";
        bail!(Problem::new("oldSession", message).hint(hint));
    }
    Ok(header)
}

pub fn read_header(path: &Path) -> Result<SessionHeader> {
    let not_a_session = |why: &str| {
        Problem::new("notSession", format!("{} is not a Pi session: {why}", path.display()))
            .hint("give a .jsonl file from Pi's `sessions` folder")
    };
    ensure!(fs_err::metadata(path)?.is_file(), not_a_session("it is not a regular file"));
    let mut lines = Lines::open(path, 0..u64::MAX, 8 << 10)?;
    let mut why = "it is empty";
    while let Some(line) = lines.next()?.filter(|line| line.offset < SEARCHED_BYTES) {
        let is_utf16 = matches!(line.bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        ensure!(!is_utf16, not_a_session("it was saved as UTF-16, and Pi reads only UTF-8"));
        why = "it has no line of JSON";
        let text = line.text();
        // Pi also skips lines that are not JSON.
        let Ok(Parsed { value, .. }) = canonical::parse(&text) else { continue };
        let is_header = value.text("type").as_deref() == Some("session");
        ensure!(is_header, not_a_session("its first line is not a session header"));
        return Ok(SessionHeader {
            agent: Agent::Pi,
            is_subagent: false,
            id: value.text("id").ok_or_else(|| not_a_session("its header has no id"))?.into(),
            cwd: value.text("cwd").map(|cwd| PathBuf::from(&*cwd)),
            timestamp: value.text("timestamp").map(Into::into),
            parent: value.text("parentSession").map(|file| PathBuf::from(&*file)),
            version: value.count("version").unwrap_or(1),
            line: text.to_string(),
            end: line.end(),
            lines: line.index + 1,
        });
    }
    Err(not_a_session(why).into())
}
