//! What `search`, `read` and `forget` need for past sessions: the flags that narrow a search, and how hits read.

use std::fmt::Write;

use anyhow::Result;
use console::Style;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use pi_openviking::config::env::Env;
use pi_openviking::config::repository::Repository;
use pi_openviking::history::dates::{self, Period};
use pi_openviking::history::{
    EntryAddress, HistoryHit, HistorySearch, IndexingBudget, SearchScope, SurroundingTurns,
};
use pi_openviking::memory::{ForgetReport, ForgottenList, Memory};
use shared::cli::styled;
use shared::{Observer, Places, Problem};

const EXCERPT_CHARS: usize = 240;
const LONG_HIT_BYTES: usize = 6000;

#[derive(clap::Args)]
pub struct SearchFilters {
    /// Search only Pi's session files on this machine: no server, model or key is needed
    #[arg(long)]
    pub local: bool,
    /// Search the past sessions of every project, not only this repository's
    #[arg(long)]
    pub all_projects: bool,
    /// Only past sessions from this time on: 2026-05-01, 2026-05, yesterday, or a time ago such as 3d or 2w
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only past sessions up to and including this time
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
}

impl SearchFilters {
    /// The server's memories carry no dates, so a search by date leaves them out.
    pub fn is_local(&self) -> bool {
        self.local || self.since.is_some() || self.until.is_some()
    }

    /// With a `session`, a model is asking. It gets nothing of that session, or that was removed or forgotten.
    pub fn search(
        &self,
        env: &Env,
        query: &str,
        limit: usize,
        session: Option<&str>,
        observer: &dyn Observer,
    ) -> Result<Vec<HistoryHit>> {
        let forgotten = session
            .map(|_| ForgottenList::load(env, &Repository::at(&env.home, &env.places.project)))
            .transpose()?;
        let search = HistorySearch {
            query,
            limit,
            scope: SearchScope { all_projects: self.all_projects, except: session, only: None },
            period: self.period()?,
            effort: IndexingBudget::Complete,
            width: EXCERPT_CHARS,
            for_model: session.is_some(),
            strong_only: false,
            admit: &|passage| forgotten.as_ref().is_none_or(|forgotten| !forgotten.is_told_in(passage)),
        };
        search.run(env, observer)
    }

    fn period(&self) -> Result<Period> {
        let parse = |text: &Option<String>| {
            text.as_ref().map(|text| dates::parse(text, &ZonedDateTime::now())).transpose()
        };
        let (since, until) = (parse(&self.since)?, parse(&self.until)?);
        let period = since.map_or(0, |it| it.start)..until.map_or(u32::MAX, |it| it.end);
        if period.is_empty() {
            let problem = Problem::new("usage", "--since is later than --until");
            return Err(problem.hint("swap the two").into());
        }
        Ok(period)
    }
}

pub fn is_hit(uri: &str) -> bool {
    EntryAddress::parse(uri).is_some()
}

/// A model reads only this repository's sessions, and nothing that was removed or forgotten.
pub fn around(env: &Env, uri: &str, for_model: bool, observer: &dyn Observer) -> Result<SurroundingTurns> {
    if for_model || !env.config.enabled {
        Memory::check_active(env, &env.places.project)?;
    }
    let is_isolated = for_model && env.config.session_scoped_memory == Some(true);
    let address = EntryAddress::parse(uri).filter(|_| !is_isolated).ok_or_else(|| {
        Problem::new("refused", format!("{uri} is outside this memory"))
            .hint("`sessionScopedMemory` keeps sessions apart")
    })?;
    let mut around = SurroundingTurns::find(
        env,
        &address,
        SearchScope { all_projects: !for_model, ..SearchScope::default() },
        for_model,
        observer,
    )?;
    if for_model {
        let forgotten = ForgottenList::load(env, &Repository::at(&env.home, &env.places.project))?;
        around.entries.retain(|entry| !forgotten.is_told_in(&entry.text));
    }
    Ok(around)
}

/// Pi's file keeps the entry, and the user's own searches still find it.
pub fn forget(env: &Env, uri: &str, observer: &dyn Observer) -> Result<ForgetReport> {
    let SurroundingTurns { entry_id, entries, .. } = around(env, uri, true, observer)?;
    if let Some(entry) = entries.into_iter().find(|entry| entry.entry_id == entry_id) {
        ForgottenList::add_past(env, entry.text)?;
    }
    Ok(ForgetReport { forgotten: vec![uri.trim().into()], ..ForgetReport::default() })
}

fn when(timestamp: Option<&str>) -> String {
    let time = timestamp.and_then(|text| text.parse::<Timestamp>().ok());
    time.map_or("undated".into(), |time| {
        time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
    })
}

pub fn render_hit(hit: &HistoryHit, places: &Places, is_styled: bool) -> String {
    let paint = |text: &str, style: Style| if is_styled { styled(text, &style) } else { text.into() };
    let folder = hit.cwd.as_deref().filter(|cwd| *cwd != places.project);
    let folder = folder.map(|cwd| format!(" in {}", places.show(cwd))).unwrap_or_default();
    let (mut excerpt, mut rest, mut done) = (String::new(), &hit.text[..], 0);
    for &[start, end] in &hit.highlights {
        let plain = shared::text::head(rest, start - done);
        let marked = shared::text::head(&rest[plain.len()..], end - start);
        excerpt.extend([plain, &paint(marked, Style::new().bold().yellow())]);
        (rest, done) = (&rest[plain.len() + marked.len()..], end);
    }
    let origin = format!("{}, {} in \"{}\"{folder}", when(hit.timestamp.as_deref()), hit.role, hit.title);
    format!("[{:.2}] {}\n  {}\n  {excerpt}{rest}", hit.score, hit.uri, paint(&origin, Style::new().dim()))
}

/// What to do with the best hit.
pub fn render_advice(hit: &HistoryHit) -> String {
    let resume = pi_openviking::history::resume_command(&hit.file);
    format!("\nRead around a hit:  pi-openviking read {}\nResume its session: {resume}", hit.uri)
}

pub fn render_around(around: &SurroundingTurns) -> String {
    let folder = around.cwd.as_ref().map(|cwd| format!(", in {}", cwd.display())).unwrap_or_default();
    let mut text = format!("Session {}{folder}\nResume it with: {}\n", around.session_id, around.resume);
    let mut long_hit = None;
    for entry in &around.entries {
        let (mark, mut shown) =
            (if entry.entry_id == around.entry_id { "  <- the hit" } else { "" }, &*entry.text);
        // What followed a long hit belongs on the first page.
        if shown.len() > LONG_HIT_BYTES && !mark.is_empty() {
            long_hit = Some(std::mem::replace(&mut shown, "(long, so it is at the end)"));
        }
        let when = when(entry.timestamp.as_deref());
        let _ = write!(text, "\n--- {} {when} {}{mark}\n{shown}\n", entry.role, entry.entry_id);
    }
    text + &long_hit.map(|hit| format!("\n--- the hit in full\n{hit}\n")).unwrap_or_default()
}
