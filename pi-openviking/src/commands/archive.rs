//! The `archive` command lists a session's archives or prints one.

use anyhow::Result;
use itertools::Itertools;
use pi_openviking::recording::archive::{self, ArchiveManifest, ExpandedArchive};
use pi_openviking::recording::server_storage::{Download, SessionRecord};
use serde::Serialize;
use shared::Problem;
use shared::cli::Answer;
use shared::text::count;

use super::Context;
use super::events::EventPrinter;

/// List and read a session's archives, checking their hashes
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the archives that the server holds, oldest first, each checked against its events
    List {
        /// A session's file or id
        session: String,
        /// Check only the manifests, without reading the events
        #[arg(long)]
        quick: bool,
    },
    /// Print an archive's events as they are stored, once they match its hash
    Expand {
        /// A session's file or id
        session: String,
        /// An id from `archive list`
        archive_id: String,
    },
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedArchive {
    archive_id: String,
    ok: bool,
    manifest: Option<ArchiveManifest>,
    /// The times of its first and last event.
    from: Option<String>,
    to: Option<String>,
    problem: Option<String>,
}

impl Command {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (Self::List { session, .. } | Self::Expand { session, .. }) = &self;
        let record = SessionRecord::named(&cx.env()?, session)?;
        let ExpandedArchive { manifest, events } = match self {
            Self::List { quick, .. } => return list(cx, &record, quick),
            Self::Expand { archive_id, .. } => archive::expand(&record, &archive_id)?,
        };
        let mut printer = EventPrinter::new(cx.ui, &format!("{{\"manifest\":{},", manifest.to_text()));
        events.iter().try_for_each(|event| printer.print(event))?;
        printer.finish().map(|()| Answer::Yes)
    }
}

fn list(cx: &Context, record: &SessionRecord, quick: bool) -> Result<Answer> {
    let ids = archive::stored_ids(record)?;
    let mut download =
        (!quick && !ids.is_empty()).then(|| Download::of(record.events(), cx.ui)).transpose()?;
    let mut archives = Vec::new();
    for id in &ids {
        let read = ArchiveManifest::read(record, id).and_then(|manifest| match &mut download {
            Some(download) => manifest.expand(|id| download.get(id)),
            None => Ok(ExpandedArchive { manifest, events: Vec::new() }),
        });
        let mut listed = ListedArchive { archive_id: id.clone(), ok: read.is_ok(), ..Default::default() };
        match read.map_err(|error| Problem::describe(&error)) {
            Ok(ExpandedArchive { manifest, events }) => {
                [listed.from, listed.to] = [events.first(), events.last()]
                    .map(|event| Some(event?.value().text("occurredAt")?.into()));
                listed.manifest = Some(manifest);
            }
            Err(problem) if problem.kind == "integrity" => listed.problem = Some(problem.message),
            Err(problem) => return Err(problem.into()),
        }
        archives.push(listed);
    }
    archives.sort_by(|left, right| (&left.from, &left.to).cmp(&(&right.from, &right.to)));
    let line = |ListedArchive { archive_id, manifest, from, to, problem, .. }: &ListedArchive| {
        let Some(manifest) = manifest else { return problem.clone().unwrap_or_default() };
        let times = from.as_ref().zip(to.as_ref()).map(|(from, to)| format!("  {from} to {to}"));
        let events = count(manifest.event_count as usize, "event");
        format!("{archive_id}  {events}{}", times.unwrap_or_default())
    };
    let report = serde_json::json!({ "sessionId": record.session_id, "archives": archives });
    cx.ui.report(&report, |_| archives.iter().map(line).join("\n"))?;
    if archives.is_empty() {
        cx.ui.info(&format!("The server holds no archive of a session with the id `{}`.", record.session_id));
    }
    Ok((!archives.is_empty() && archives.iter().all(|listed| listed.ok)).into())
}
