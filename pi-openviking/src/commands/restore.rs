//! The `restore` command rebuilds a session file from the server.

use std::path::PathBuf;

use anyhow::{Result, bail};
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::recording::restore::{check_output, restore};
use pi_openviking::recording::server_storage::{SessionList, SessionRecord};
use pi_openviking::recording::sync::SyncJournal;
use pi_openviking::status::rows::entries;
use serde_json::json;
use shared::cli::Answer;
use shared::{Observer, Problem};

use super::Context;

/// Rebuild a session file from the server, for Pi to resume
#[derive(clap::Args)]
#[command(
    override_usage = "pi-openviking restore SESSION --output FILE\n       pi-openviking restore --list"
)]
pub struct Args {
    /// The session's id, the beginning of it, or the name that its file had
    #[arg(required_unless_present = "list")]
    session: Option<String>,
    /// The file to write, or `-` for stdout
    #[arg(long, short, value_name = "FILE", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// List your recorded sessions, also those whose file is gone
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
            bail!(Problem::new("usage", "--json and `--output -` both need stdout").hint("name a file"));
        }
        let output = cx.places.resolve(output);
        let shown = cx.places.show(&output);
        if !is_piped {
            check_output(cx.places, &output, self.force)?;
        }
        let record = SessionRecord::named(&cx.env()?, &session)?;
        let mut restored = restore(&record, &cx.places.project, cx.ui)?;
        restored.gaps.iter().take(20).for_each(|gap| cx.ui.warn(gap));
        if !restored.has_own_header {
            cx.ui.warn("the server has no header for this session, so its folder is now this project");
        }
        let is_complete = restored.gaps.is_empty();
        if is_piped {
            restored.write(|bytes| cx.ui.raw(bytes))?;
            return Ok(is_complete.into());
        }
        restored.save(cx.places, &output, self.force)?;
        let report = json!({
            "sessionId": record.session_id, "output": output, "entries": restored.entries(),
            "complete": is_complete, "ownHeader": restored.has_own_header, "gaps": restored.gaps,
        });
        let how = if is_complete { "" } else { ", but not the whole session" };
        let (count, resume) = (
            entries(restored.entries()),
            pi_openviking::session::Agent::Pi.resume_command(&record.session_id, &output, None),
        );
        let text = format!("Restored {count} to {shown}{how}.\nResume it with `{resume}`.");
        cx.ui.report(&report, |_| text)?;
        Ok(is_complete.into())
    }
}

/// Lists this machine's sessions from their sync journals, and those of other machines from the server.
fn list(cx: &Context) -> Result<Answer> {
    let env = cx.env()?;
    let mut journals = SyncJournal::all(&env);
    journals.retain(|journal| !journal.session_id.is_empty());
    journals.sort_by(|left, right| left.file.cmp(&right.file));
    let server_ids =
        Server::connect(&env, CONNECT_DEADLINE).and_then(|server| SessionList::open(&env, &server)?.ids());
    let warn = |error: &_| cx.ui.warn(&format!("sessions of other machines are not listed: {error:#}"));
    let mut elsewhere =
        if journals.is_empty() { server_ids? } else { server_ids.inspect_err(warn).unwrap_or_default() };
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for SyncJournal { session_id, file, .. } in &journals {
        elsewhere.remove(session_id);
        let is_gone = !file.exists();
        rows.push(json!({ "sessionId": session_id, "file": file, "gone": is_gone }));
        lines.push(format!("{session_id}  {}{}", cx.places.show(file), if is_gone { " (gone)" } else { "" }));
    }
    for session_id in elsewhere {
        rows.push(json!({ "sessionId": session_id, "file": null, "gone": true }));
        lines.push(format!("{session_id}  (from another machine)"));
    }
    cx.ui.report(&json!({ "sessions": rows }), |_| lines.join("\n"))?;
    if rows.is_empty() {
        cx.ui.info("No session has been recorded on this server.");
    }
    Ok((!rows.is_empty()).into())
}
