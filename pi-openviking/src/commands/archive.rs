use anyhow::Result;
use pi_openviking::archive::{self, Expanded, Manifest};
use pi_openviking::record::Record;
use pi_openviking::remote::{CONNECT_DEADLINE, Server};
use pi_openviking::session::name;
use serde::Serialize;
use shared::cli::Answer;
use shared::text::count;
use shared::{Observer, Problem};

use super::Context;
use super::events::Printer;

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    archive_id: String,
    ok: bool,
    manifest: Option<Manifest>,
    /// The times of its first and last event.
    from: Option<String>,
    to: Option<String>,
    problem: Option<String>,
}

impl Command {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        match self {
            Self::List { session, quick } => list(cx, &open(cx, &session)?, quick),
            Self::Expand { session, archive_id } => {
                let Expanded { manifest, events } = archive::expand(&open(cx, &session)?, &archive_id)?;
                let mut printer = Printer::new(cx.ui, &format!("{{\"manifest\":{},", manifest.to_text()));
                events.iter().try_for_each(|event| printer.print(event))?;
                printer.finish()?;
                Ok(Answer::Yes)
            }
        }
    }
}

fn open(cx: &Context, session: &str) -> Result<Record> {
    let (env, id) = (cx.env()?, name::id(cx.places, session)?);
    Record::open(&env, &Server::connect(&env, CONNECT_DEADLINE)?, &id)
}

fn list(cx: &Context, record: &Record, quick: bool) -> Result<Answer> {
    let ids = archive::stored_ids(&record.client.list(&record.layout.archives)?);
    let mut archives = Vec::new();
    for (done, id) in ids.iter().enumerate() {
        cx.ui.progress("Checking", done as u64, ids.len() as u64);
        let read = if quick {
            Manifest::read(record, id).map(|manifest| Expanded { manifest, events: Vec::new() })
        } else {
            archive::expand(record, id)
        };
        let mut listed = Listed {
            archive_id: id.clone(),
            ok: read.is_ok(),
            manifest: None,
            from: None,
            to: None,
            problem: None,
        };
        match read.map_err(|error| Problem::describe(&error)) {
            Ok(Expanded { manifest, events }) => {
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
    let line = |listed: &Listed| match (&listed.manifest, listed.from.as_ref().zip(listed.to.as_ref())) {
        (Some(manifest), times) => {
            let times = times.map(|(from, to)| format!("  {from} to {to}")).unwrap_or_default();
            format!("{}  {}{times}", listed.archive_id, count(manifest.event_count as usize, "event"))
        }
        (None, _) => listed.problem.clone().unwrap_or_default(),
    };
    let report = serde_json::json!({ "sessionId": record.session_id, "archives": archives });
    cx.ui.report(&report, |_| archives.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    if archives.is_empty() {
        cx.ui.note(&format!("The server holds no archive of a session with the id `{}`.", record.session_id));
    }
    Ok((!archives.is_empty() && archives.iter().all(|listed| listed.ok)).into())
}
