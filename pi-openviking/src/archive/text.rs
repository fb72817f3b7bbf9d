//! An archive as a model may read it.

use anyhow::Result;

use super::{expand, plan};
use crate::env::Env;
use crate::event;
use crate::record::Record;
use crate::remote::{CONNECT_DEADLINE, Server};
use crate::session::{Leaf, Session};
use crate::transcript::Transcript;

/// The masked transcript of an archive of `session_id`. Pi's file serves if it has the archive on its
/// branch, which takes no request; any other is read from the server and proved by its hashes.
pub fn text(
    env: &Env,
    session_id: &str,
    file: Option<(&Session, &Leaf)>,
    archive_id: &str,
) -> Result<String> {
    let show = |events: u64, transcript: Transcript| {
        format!("Archive {archive_id}, {events} events\n\n{}", transcript.render(usize::MAX))
    };
    let mut edits = Vec::new();
    if let Some((session, leaf)) = file {
        let branch = session.branch(leaf)?;
        if archive_id == "arc_list" {
            return crate::takeover::list_archives(env, session, &branch);
        }
        if let Some(archive) =
            plan(session, &branch, env.config.archive).into_iter().find(|it| it.id == archive_id)
        {
            return Ok(show(archive.event_count, Transcript::of(session, &branch, archive.entries)?));
        }
        edits = Transcript::edits(session, &branch)?;
    }
    let record = Record::open(env, &Server::connect(env, CONNECT_DEADLINE)?, session_id)?;
    let expanded = expand(&record, archive_id)?;
    let entry_of = |event: &event::Event| Some(event.value().get("source")?.text("entryId")?.into_owned());
    let entries = expanded.events.chunk_by(|a, b| entry_of(a) == entry_of(b));
    let lines: Vec<String> =
        entries.filter_map(event::rebuild).map(|entry| entry.to_text()).chain(edits).collect();
    Ok(show(expanded.manifest.event_count, Transcript::of_lines(&lines)))
}
