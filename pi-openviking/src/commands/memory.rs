//! What the commands on memory have in common. Each gives a `text`, which its tool hands to the model.

use std::io;

use anyhow::Result;
use pi_openviking::config::env::Env;
use pi_openviking::memory::Memory;
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server, ServerHit};
use pi_openviking::session::{SessionHeader, discovery};
use pi_openviking::status::memory::MemoryStatus;
use pi_openviking::tools::pagination::Page;
use serde::Serialize;
use shared::{files, text};

use super::Context;

/// Above any prompt that a model takes.
const INPUT_LIMIT: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct SessionArg {
    /// Act as this Pi session [default: the one that runs the command, if any]
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

impl SessionArg {
    pub fn id(&self, env: &Env) -> Option<String> {
        let latest = || Some(SessionHeader::read(&discovery::latest(&env.places)?).ok()?.id);
        let named = self.session.clone().or_else(|| env.places.var("PI_SESSION_ID").map(Into::into));
        named.or_else(|| (env.config.session_scoped_memory == Some(true)).then(latest)?)
    }

    pub fn memory<'e>(&self, env: &'e Env) -> Result<Memory<'e>> {
        Memory::check_active(env, &env.places.project)?;
        // The extension hands on what the server last said of itself, which spares a request.
        let server = match env.places.var("PI_OPENVIKING_HEALTH").and_then(|it| serde_json::from_str(it).ok())
        {
            Some(health) => Server::assume(env, health)?,
            None => Server::connect(env, CONNECT_DEADLINE)?,
        };
        Memory::open(env, &server, &env.places.project, self.id(env).as_deref())
    }
}

#[derive(clap::Args)]
pub struct PageArgs {
    /// Which page of a long answer to print
    #[arg(long, value_name = "N", default_value_t = 1)]
    page: usize,
    /// Print all of a long answer
    #[arg(long, conflicts_with = "page")]
    all_pages: bool,
}

impl PageArgs {
    pub fn report(&self, cx: &Context, fields: &impl Serialize, text: String) -> Result<()> {
        report(cx, fields, &if self.all_pages { Page::whole(text) } else { Page::of(&text, self.page)? })
    }
}

pub fn report(cx: &Context, fields: &impl Serialize, page: &Page) -> Result<()> {
    #[derive(Serialize)]
    struct Output<'a, T> {
        #[serde(flatten)]
        fields: &'a T,
        #[serde(flatten)]
        page: &'a Page,
    }
    cx.ui.report(&Output { fields, page }, |output| output.page.text.clone())
}

/// The words of an argument, or stdin for `-`.
pub fn words_or_stdin(words: &[String]) -> Result<String> {
    if words == ["-"] { stdin() } else { Ok(words.join(" ")) }
}

pub fn stdin() -> Result<String> {
    Ok(files::decode(&files::read_limited(io::stdin(), INPUT_LIMIT, "the input")?).into_owned())
}

pub fn render_hits(hits: &[ServerHit], env: &Env) -> String {
    let chars = env.config.recall.max_content_chars as usize;
    let line =
        |hit: &ServerHit| format!("[{:.2}] {}\n  {}", hit.score, hit.uri, text::one_line(&hit.text, chars));
    hits.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// For `status`.
pub fn rows(status: &MemoryStatus) -> Vec<(&'static str, String)> {
    let reach = status.repository.as_ref().map(|name| format!("shared by the sessions of {name}"));
    let mut rows = vec![("Memory", reach.unwrap_or("this session's own".into()))];
    rows.extend(status.earlier_names.iter().map(|name| ("", format!("with what it remembered as {name}"))));
    if let Some(setback) = &status.learning_setback {
        rows.push(("", format!("learning is held up: {} ({})", setback.failure.message, setback.failure.at)));
    }
    if status.unconfirmed > 0 && status.recall_misses.as_ref().is_some_and(|misses| misses.in_a_row > 0) {
        let learned = text::count(status.unconfirmed, "learned fact");
        rows.push(("", format!("{learned} will be indexed once the embedding model answers")));
    }
    if status.reindex_due {
        rows.push(("", "some are not found until Pi or `pi-openviking reindex` has indexed them".into()));
    }
    let deadline = format!("deadline {} ms", status.recall_timeout_ms);
    let Some(misses) = &status.recall_misses else {
        return [rows, vec![("Recall", format!("no misses, {deadline}"))]].concat();
    };
    rows.push(("Recall", format!("{} missed, {} in a row, {deadline}", misses.total, misses.in_a_row)));
    rows.push(("", format!("last miss: {} ({})", misses.last.message, misses.last.at)));
    rows.extend(
        misses.last.hint.as_ref().filter(|_| misses.in_a_row > 0).map(|hint| ("", format!("hint: {hint}"))),
    );
    rows
}
