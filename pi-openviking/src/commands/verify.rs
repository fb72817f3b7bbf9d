//! The `verify` command compares a session file with what the server holds.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::config::Exclusion;
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::recording::verify::{VerifyCounts, VerifyReport, verify};
use pi_openviking::session::{Leaf, SessionHeader, lookup};
use pi_openviking::status::rows::entries;
use shared::cli::Answer;
use shared::text::count;

use super::{Context, events};

const MAX_LISTED: usize = 5;

/// Prove that the server holds a session, by comparing every byte
#[derive(clap::Args)]
pub struct Args {
    /// A session's file or id
    #[arg(value_name = "SESSION")]
    file: PathBuf,
    /// The entry that ends the branch whose archives are checked [default: the last]
    #[arg(long, value_name = "ID")]
    leaf: Option<String>,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, file) = (cx.env()?, lookup::file(cx.places, &self.file)?);
        let exclusion = env.exclusion(&SessionHeader::read(&file)?)?;
        let server = Server::connect(&env, CONNECT_DEADLINE)?;
        let report = verify(&env, &server, &file, &self.leaf.map_or(Leaf::Last, Leaf::Named), cx.ui)?;
        events::warn_of_damage(cx, &file, &report.damaged_lines);
        cx.ui.report(&report, |report| render(report, exclusion))?;
        Ok(report.ok.into())
    }
}

fn render(report: &VerifyReport, exclusion: Option<Exclusion>) -> String {
    let VerifyReport { events, archives, notes, .. } = report;
    let held = format!("{} and {}", count(events.verified, "event"), count(archives.verified, "archive"));
    let mut lines = vec![if report.ok {
        format!("The server holds all {}: {held}, byte for byte.", entries(report.entries))
    } else {
        format!("The server does not hold all of this session. {held} are right.")
    }];
    for (noun, VerifyCounts { missing, different, .. }) in [("event", events), ("archive", archives)] {
        for (state, uris) in [("missing", missing), ("with other bytes", different)] {
            if !uris.is_empty() {
                lines.push(format!("{} {state}:", count(uris.len(), noun)));
                lines.extend(uris.iter().take(MAX_LISTED).map(|uri| format!("  {uri}")));
                lines.extend((uris.len() > MAX_LISTED).then(|| "  and more, which --json lists".into()));
            }
        }
    }
    if !notes.is_sound() && report.ok {
        lines.push("It lacks some of the header and order that an exact `restore` needs.".into());
    }
    if [events, archives, notes].iter().any(|counts| !counts.missing.is_empty()) {
        lines.push(exclusion.map_or("`pi-openviking sync FILE` sends what is missing.".into(), |why| {
            format!("The session is not recorded: {why}.")
        }));
    }
    if [events, archives].iter().any(|counts| !counts.different.is_empty()) {
        let advice = "Other bytes are never overwritten: to keep the file's, delete those objects and sync.";
        lines.push(advice.into());
    }
    lines.join("\n")
}
