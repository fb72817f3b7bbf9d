//! Renders an archive as text, so that a model can get back what a checkpoint left out.

use anyhow::{Result, ensure};
use itertools::Itertools;
use shared::Problem;

use super::block;
use crate::config::Env;
use crate::mask::EnvWords;
use crate::openviking::client::{CONNECT_DEADLINE, Server};
use crate::recording::archive::{expand, plan};
use crate::recording::event;
use crate::recording::server_storage::SessionRecord;
use crate::session::pi::outline::Outline;
use crate::session::transcript::Transcript;
use crate::session::{Leaf, Session, masking, read_entry};

/// The masked transcript of an archive of `session_id`. It comes from Pi's file if the archive is on that
/// file's branch. Otherwise it is read from the server and checked against its hashes.
pub fn archive_text(
    env: &Env,
    session_id: &str,
    file: Option<(&Session, &Leaf)>,
    archive_id: &str,
) -> Result<String> {
    let show = |events: u64, transcript: Transcript| {
        format!("Archive {archive_id}, {events} events\n\n{}", transcript.render())
    };
    let (mut edits, mut env_words) = (Vec::new(), EnvWords::of_folder(Some(&env.places.project)));
    if let Some((session, leaf)) = file {
        let branch = session.branch(leaf)?;
        let archives = plan(session, &branch, env.config.archive);
        // After Pi's own compaction no checkpoint names the archives, so a model can ask for their list.
        if archive_id == "arc_list" {
            let list = block::listing(&Outline::of(session, &branch)?, &archives, usize::MAX)?;
            let text = if list.is_empty() { "This session has no archive yet." } else { list.trim_start() };
            return Ok(text.into());
        }
        if let Ok(archive) = archives.into_iter().filter(|it| it.id.starts_with(archive_id)).exactly_one() {
            return Ok(show(archive.event_count, Transcript::of(session, &branch, archive.entries)?));
        }
        edits = session.edit_lines(&branch)?;
        env_words.add(masking::env_words(session)?);
    }
    let missing = Problem::new("notFound", format!("this session has no archive `{archive_id}`"));
    ensure!(env.has_server(), missing.hint("`arc_list` names those that it has"));
    let record = SessionRecord::open(env, &Server::connect(env, CONNECT_DEADLINE)?, session_id)?;
    let expanded = expand(&record, archive_id)?;
    let entries = expanded.events.chunk_by(|a, b| a.entry_in(session_id) == b.entry_in(session_id));
    let lines: Vec<String> =
        entries.filter_map(event::rebuild).map(|entry| entry.to_text()).chain(edits).collect();
    let entries: Vec<_> = lines.iter().filter_map(|line| read_entry(line)).collect();
    Ok(show(expanded.manifest.event_count, Transcript::of_entries(&entries, env_words)))
}
