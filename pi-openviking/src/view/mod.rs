//! The local page for reading past sessions and tending memory.
//!
//! [`gate`] decides who may ask, and this file which screen answers. A screen calls the same library functions as
//! the commands, and puts what they return into its template.

mod entries;
mod export;
mod gate;
mod health;
mod links;
mod memories;
mod recall;
mod search;
mod server;
mod sessions;
mod tool_call;
mod transcript;
mod uri;
mod visit;

use std::io::Write;
use std::sync::Mutex;
use std::thread::JoinHandle;

use anyhow::{Result, bail};
use askama::Template;
use shared::Problem;

pub use self::links::Query;
pub use self::server::PageServer;
use self::sessions::SummaryCache;
use self::visit::{Frame, Visit};
use crate::config::Env;

const STYLE: &str = include_str!("templates/style.css");

/// What lasts from one request to the next.
pub struct Site {
    env: Env,
    summaries: Mutex<SummaryCache>,
    /// Ends with the process that indexes the sessions.
    indexing: Mutex<Option<JoinHandle<()>>>,
}

type WriteBody = Box<dyn FnOnce(&mut dyn Write) -> Result<()>>;

pub enum Reply {
    Html(String),
    /// A media type and a text of that type.
    Text(&'static str, String),
    Redirect(String),
    /// A file name and what writes the file, which may be too large to hold.
    Download(String, WriteBody),
}

impl Reply {
    fn page(template: &impl Template) -> Result<Self> {
        Ok(Self::Html(template.render()?))
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    frame: Frame,
    problem: &'a Problem,
}

impl Site {
    pub fn new(env: Env, indexing: Option<JoinHandle<()>>) -> Self {
        Self { env, summaries: Mutex::default(), indexing: indexing.into() }
    }

    /// A search that did not wait might take the index's lock first, and do all that work in this process.
    fn wait_for_index(&self) {
        let mut indexing = self.indexing.lock().unwrap();
        indexing.take().map(JoinHandle::join);
    }

    /// Answers a request for the screen at `path`. The `query` of a POST is its form.
    pub fn answer(&self, is_post: bool, path: &str, query: Query) -> Result<Reply> {
        let screen = match (is_post, path) {
            (false, "style.css") => return Ok(Reply::Text("text/css", [shared_html::STYLE, STYLE].concat())),
            (false, "page.js") => return Ok(Reply::Text("text/javascript", include_str!("page.js").into())),
            (false, "") => search::home,
            (false, "results") => search::results,
            (false, "summary") => sessions::row,
            (false, "totals") => sessions::totals,
            (false, "session") => transcript::page,
            (false, "export") => export::download,
            (false, "memory") => memories::page,
            (false, "memories") => memories::list,
            (true, "change") => memories::change,
            (false, "brief") => recall::brief,
            (true, "recall") => recall::for_prompt,
            (false, "health") => health::page,
            (false, "open") => uri::open,
            _ => bail!(Problem::new("notFound", "there is no such page")),
        };
        screen(&Visit::new(self, query)?)
    }
}

fn problem_page(problem: &Problem) -> String {
    ProblemPage { frame: Frame::bare("That did not work"), problem }.to_string()
}

/// `1,234`, `56k` or `7.8M`.
fn short_number(n: u64) -> String {
    match n {
        ..1000 => n.to_string(),
        1000..10_000 => format!("{},{:03}", n / 1000, n % 1000),
        10_000..1_000_000 => format!("{}k", n / 1000),
        _ => format!("{:.1}M", n as f64 / 1e6),
    }
}
