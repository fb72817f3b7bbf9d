//! The hidden `attend` command records one session beside a running Pi.

use std::io::{self, BufRead};
use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::background::recorder;
use pi_openviking::config::Exclusion;
use pi_openviking::history;
use pi_openviking::openviking::managed_server::doctor;
use serde_json::json;
use shared::Observer;
use shared::cli::Answer;

use super::Context;

/// For the extension: record one session until stdin ends
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    session_id: String,
    /// The session's file, unless Pi keeps none
    #[arg(long)]
    file: Option<PathBuf>,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        let mut inactive = env.inactive_in(&cx.places.project);
        if inactive.is_none() {
            doctor::original_package_warning(cx.places).inspect(|warning| cx.ui.warn(warning));
            let lines = io::BufReader::new(io::stdin()).lines().map_while(Result::ok);
            let requests = lines.filter_map(|line| serde_json::from_str(&line).ok());
            let file = self.file.map(|file| cx.places.resolve(file));
            history::prepare(&env, &self.session_id);
            let ending = recorder::run(env, &self.session_id, file, requests, |notice| {
                cx.ui.event(notice);
            });
            if ending == recorder::ExitReason::Uninstalled {
                cx.ui.warn("its settings and data were deleted, so this session is no longer recorded");
                inactive = Some(Exclusion::Disabled);
            }
        }
        cx.ui.report(&json!({ "inactive": inactive }), |_| String::new())?;
        Ok(Answer::Yes)
    }
}
