use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::record::Record;
use pi_openviking::remote::{CONNECT_DEADLINE, Server};
use pi_openviking::restore::restore;
use pi_openviking::session::name;
use pi_openviking::sync::Journal;
use serde_json::json;
use shared::cli::Answer;
use shared::files::{self, Care};
use shared::{Observer, Problem};

use super::Context;
use super::sync::entries;

/// Rebuild a session file from the server, for Pi to resume
#[derive(clap::Args)]
#[command(
    override_usage = "pi-openviking restore SESSION --output FILE\n       pi-openviking restore --list"
)]
pub struct Args {
    /// The session's id, or the name that its file had
    #[arg(required_unless_present = "list")]
    session: Option<String>,
    /// The file to write, or `-` for stdout
    #[arg(long, short, value_name = "FILE", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// List the sessions that this machine recorded, also those whose file is gone
    #[arg(long, conflicts_with_all = ["session", "output", "force"])]
    list: bool,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let Some((session, output)) = self.session.zip(self.output) else { return list(cx) };
        let is_piped = output.as_os_str() == "-";
        if is_piped && cx.ui.is_json() {
            let problem = Problem::new("usage", "--json and `--output -` both need stdout");
            return Err(problem.hint("name a file").into());
        }
        let (env, id, output) = (cx.env()?, name::id(cx.places, &session)?, cx.places.resolve(output));
        let shown = cx.places.show(&output);
        let require_free =
            || match output.symlink_metadata() {
                Ok(_) if !self.force && !is_piped => Err(Problem::new("exists", format!("{shown} exists"))
                    .hint("name another file, or add --force")),
                _ => Ok(()),
            };
        require_free()?;
        let record = Record::open(&env, &Server::connect(&env, CONNECT_DEADLINE)?, &id)?;
        let restored = restore(&record, &cx.places.project, cx.ui)?;
        restored.gaps.iter().take(20).for_each(|gap| cx.ui.warn(gap));
        if !restored.has_own_header {
            cx.ui.warn("the server has no header for this session, so its folder is now this project");
        }
        let is_complete = restored.gaps.is_empty();
        if is_piped {
            cx.ui.raw(restored.text.as_bytes())?;
            return Ok(is_complete.into());
        }
        require_free()?;
        files::write_atomic(&output, restored.text.as_bytes(), Care::Secret)?;
        let report = json!({
            "sessionId": id, "output": output, "entries": restored.entries,
            "complete": is_complete, "ownHeader": restored.has_own_header, "gaps": restored.gaps,
        });
        let how = if is_complete { "" } else { ", but not the whole session" };
        let text = format!(
            "Restored {} to {shown}{how}.\nResume it with `pi --session {shown}`.",
            entries(restored.entries)
        );
        cx.ui.report(&report, |_| text)?;
        Ok(is_complete.into())
    }
}

/// Each session has a server user of its own, so it is the journals that know them.
fn list(cx: &Context) -> Result<Answer> {
    let mut journals = Journal::all(&cx.env()?);
    journals.retain(|journal| !journal.session_id.is_empty());
    journals.sort_by(|left, right| left.file.cmp(&right.file));
    let row =
        |it: &Journal| json!({ "sessionId": it.session_id, "file": it.file, "gone": !it.file.exists() });
    let line = |it: &Journal| {
        let gone = if it.file.exists() { "" } else { " (gone)" };
        format!("{}  {}{gone}", it.session_id, cx.places.show(&it.file))
    };
    let report = json!({ "sessions": journals.iter().map(row).collect::<Vec<_>>() });
    cx.ui.report(&report, |_| journals.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    if journals.is_empty() {
        cx.ui.note("This machine has recorded no session on this server.");
    }
    Ok((!journals.is_empty()).into())
}
