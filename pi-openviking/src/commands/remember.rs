use anyhow::Result;
use pi_openviking::tools::pagination::Page;
use shared::cli::Answer;

use super::Context;
use super::memory::{SessionArg, report, words_or_stdin};

/// Store a fact for later sessions of this repository
#[derive(clap::Args)]
pub struct Args {
    /// The fact; `-` reads it from stdin
    #[arg(required = true)]
    content: Vec<String>,
    /// A word for its kind. A `preference` is remembered for all your projects
    #[arg(long, default_value = "general")]
    category: String,
    #[command(flatten)]
    whose: SessionArg,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, content) = (cx.env()?, words_or_stdin(&self.content)?);
        let stored = self.whose.memory(&env)?.remember(&content, &self.category)?;
        let reach = match env.config.session_scoped_memory {
            Some(true) => "this session",
            _ if stored.all_projects => "all projects",
            _ => "this project",
        };
        let masked = if stored.masked { "\nA credential in it was masked." } else { "" };
        report(cx, &stored, &Page::whole(format!("Remembered for {reach}: {}{masked}", stored.uri)))?;
        Ok(Answer::Yes)
    }
}
