use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::config::env::Exclusion;
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::recording::verify::{VerifyCounts, VerifyReport, verify};
use pi_openviking::session::{Leaf, SessionHeader, lookup};
use shared::cli::Answer;
use shared::text::count;

use super::sync::entries;
use super::{Context, events};

const LISTED: usize = 5;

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
        let verdict = verify(&env, &server, &file, &self.leaf.map_or(Leaf::Last, Leaf::Named), cx.ui)?;
        events::warn_of_damage(cx, &file, &verdict.damaged_lines);
        cx.ui.report(&verdict, |verdict| render(verdict, exclusion))?;
        Ok(verdict.ok.into())
    }
}

fn render(verdict: &VerifyReport, exclusion: Option<Exclusion>) -> String {
    let VerifyReport { events, archives, notes, .. } = verdict;
    let held = format!("{} and {}", count(events.verified, "event"), count(archives.verified, "archive"));
    let mut lines = vec![if verdict.ok {
        format!("The server holds all {}: {held}, byte for byte.", entries(verdict.entries))
    } else {
        format!("The server does not hold all of this session. {held} are right.")
    }];
    for (noun, VerifyCounts { missing, different, .. }) in [("event", events), ("archive", archives)] {
        for (state, uris) in [("missing", missing), ("with other bytes", different)] {
            if !uris.is_empty() {
                lines.push(format!("{} {state}:", count(uris.len(), noun)));
                lines.extend(uris.iter().take(LISTED).map(|uri| format!("  {uri}")));
                lines.extend((uris.len() > LISTED).then(|| "  and more, which --json lists".into()));
            }
        }
    }
    if !notes.is_sound() && verdict.ok {
        lines.push("It lacks some of the header and order that an exact `restore` needs.".into());
    }
    if [events, archives, notes].iter().any(|tally| !tally.missing.is_empty()) {
        lines.push(exclusion.map_or("`pi-openviking sync FILE` sends what is missing.".into(), |why| {
            format!("The session is not recorded: {why}.")
        }));
    }
    if [events, archives].iter().any(|tally| !tally.different.is_empty()) {
        lines.push(
            "Other bytes are never overwritten: to keep the file's, delete those objects and sync.".into(),
        );
    }
    lines.join("\n")
}
