use anyhow::Result;
use pi_openviking::tools::pagination::Page;
use shared::Problem;
use shared::cli::Answer;

use super::memory::{SessionArg, render_hits, report, words_or_stdin};
use super::{Context, past};

/// Delete a memory or a resource of this project, or a preference. The raw record stays
#[derive(clap::Args)]
pub struct Args {
    /// Its viking:// URI
    uri: Option<String>,
    /// Without a URI: delete the memory that has this text; `-` reads it from stdin
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    #[command(flatten)]
    whose: SessionArg,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, query) = (cx.env()?, words_or_stdin(self.query.as_slice())?);
        let done = match &self.uri {
            Some(uri) if past::is_hit(uri) => past::forget(&env, uri, cx.ui)?,
            Some(uri) => self.whose.memory(&env)?.forget(uri)?,
            None if !query.trim().is_empty() => self.whose.memory(&env)?.forget_matching(&query)?,
            None => {
                return Err(Problem::new("invalidInput", "nothing is named")
                    .hint("give a URI, or its text with --query")
                    .into());
            }
        };
        let text = match (&done.forgotten[..], &done.candidates[..]) {
            ([], []) => "Nothing matches, so nothing was forgotten.".into(),
            ([], near) => format!(
                "Nothing was forgotten. To forget one of these, give its URI:\n{}",
                render_hits(near, &env)
            ),
            (gone, []) => format!("Forgotten: {}", gone.join("\nForgotten: ")),
            (gone, near) => format!(
                "Forgotten: {}\nThese say much the same and were kept. To forget one, give its URI:\n{}",
                gone.join("\nForgotten: "),
                render_hits(near, &env)
            ),
        };
        report(cx, &done, &Page::whole(text))?;
        Ok((!done.forgotten.is_empty()).into())
    }
}
