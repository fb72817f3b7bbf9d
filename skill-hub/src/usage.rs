//! A local log of searches and pulls, of bounded size, and the `stats` report that is made from it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::{clock, links, text};

use crate::Hub;

/// A log of this size is rotated. One old log is kept, so the two take about twice this much.
const LOG_LIMIT: u64 = 512 << 10;
const QUERY_LIMIT: usize = 200;
/// Only this many results of a search are logged as shown, since the user hardly sees the rest.
const SHOWN_LIMIT: usize = 8;
const ROWS: usize = 20;

#[derive(Serialize, Deserialize)]
struct UsageLine {
    at: String,
    /// The search's query, or `None` for a pull.
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
    skills: Vec<String>,
}

fn logs(hub: &Hub) -> [PathBuf; 2] {
    ["usage.old.jsonl", "usage.jsonl"].map(|name| hub.data_dir().join(name))
}

pub(crate) fn record_search<'a>(hub: &Hub, query: &str, shown: impl Iterator<Item = &'a str>) {
    let skills = shown.take(SHOWN_LIMIT).map(|name| text::head(name, QUERY_LIMIT).into()).collect();
    let _ = record(hub, Some(text::one_line(query, QUERY_LIMIT)), skills);
}

pub(crate) fn record_pull(hub: &Hub, skills: Vec<String>) {
    let _ = record(hub, None, skills);
}

/// Appends a line. Callers ignore the error, because a log that cannot be written must not fail a search.
fn record(hub: &Hub, query: Option<String>, skills: Vec<String>) -> Result<()> {
    if !hub.settings.stats {
        return Ok(());
    }
    let [old, log] = logs(hub);
    let needs_new = || log.metadata().map_or(true, |file| file.len() > LOG_LIMIT);
    if needs_new() {
        let _lock = Lock::acquire(&hub.data_dir().join("usage.lock"), std::time::Duration::from_millis(100))?;
        if needs_new() {
            let (log, old) = (links::destination(&log)?, links::destination(&old)?);
            // A link may lead to another file system, which a rename cannot reach.
            let _ = std::fs::rename(&log, &old).or_else(|_| std::fs::copy(&log, &old).map(drop));
            files::write_atomic(&log, b"", WriteMode::Disposable)?;
        }
    }
    let line = serde_json::to_string(&UsageLine { at: clock::now(), query, skills })? + "\n";
    Ok(std::fs::OpenOptions::new().append(true).open(log)?.write_all(line.as_bytes())?)
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageStats {
    pub enabled: bool,
    pub since: Option<String>,
    pub searches: usize,
    pub pulls: usize,
    /// Queries that found nothing, most frequent first.
    pub unanswered: Vec<Counted>,
    /// Skills that were shown and never pulled, most shown first.
    pub never_pulled: Vec<Counted>,
}

#[derive(Debug, Serialize)]
pub struct Counted {
    pub text: String,
    pub count: usize,
}

impl Hub<'_> {
    pub fn stats(&self) -> Result<UsageStats> {
        let mut stats = UsageStats { enabled: self.settings.stats, ..UsageStats::default() };
        let (mut unanswered, mut shown, mut pulled) = (Vec::new(), Vec::new(), HashSet::new());
        for log in logs(self) {
            let text = files::read_text(&log, 16 * LOG_LIMIT)?.unwrap_or_default();
            // Records are found by their first key and not by line, because a full disk can cut a line short.
            let read = |(start, _)| {
                UsageLine::deserialize(&mut serde_json::Deserializer::from_str(&text[start..])).ok()
            };
            for UsageLine { at, query, skills } in text.match_indices("{\"at\":").filter_map(read) {
                stats.since.get_or_insert(at);
                let Some(query) = query else {
                    stats.pulls += skills.len();
                    pulled.extend(skills);
                    continue;
                };
                stats.searches += 1;
                unanswered.extend(skills.is_empty().then(|| query.to_lowercase()));
                shown.extend(skills.into_iter().unique());
            }
        }
        shown.retain(|name| !pulled.contains(name));
        Ok(UsageStats { unanswered: most_frequent(unanswered), never_pulled: most_frequent(shown), ..stats })
    }

    pub fn clear_stats(&self) -> Result<()> {
        Ok(logs(self).iter().filter(|log| log.exists()).try_for_each(fs_err::remove_file)?)
    }
}

fn most_frequent(texts: Vec<String>) -> Vec<Counted> {
    let rows = texts.into_iter().sorted().dedup_with_count().map(|(count, text)| Counted { text, count });
    rows.sorted_by_key(|row| Reverse(row.count)).collect()
}

impl UsageStats {
    pub fn render(&self) -> String {
        let Self { searches, pulls, .. } = self;
        let mut out = match self.since.as_deref().map(|since| text::head(since, 10)) {
            Some(day) => format!("Searches: {searches}. Skills pulled: {pulls}. Since {day}.\n"),
            None => "Nothing is logged yet.\n".into(),
        };
        if !self.enabled {
            out += "The log is off: `stats` is false in your settings.\n";
        }
        let tables = [
            ("Searches that found nothing (add a skill, or these words to a description):", &self.unanswered),
            ("Shown but never pulled (make the description more exact):", &self.never_pulled),
        ];
        for (title, rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            let _ = writeln!(out, "\n{title}");
            for Counted { text, count } in rows.iter().take(ROWS) {
                let _ = writeln!(out, "{count:5}  {text}");
            }
        }
        out
    }
}
