//! The health screen: what is recorded, learned, failing and spent, above all that `status` prints.

use anyhow::Result;
use askama::Template;
use shared::Observer;

use super::Reply;
use super::visit::{Frame, Visit};
use crate::chat_model::{Purpose, Spending};
use crate::session::{Leaf, discovery};
use crate::status::rows::{Row, describe_usage, status_rows};
use crate::status::{StatusSubject, VikingStatus};

#[derive(Template)]
#[template(path = "health.html")]
struct HealthPage {
    frame: Frame,
    status: VikingStatus,
    sessions: usize,
    failures: Vec<String>,
    /// The name, spending and daily cap of each kind of model call.
    spent: [(&'static str, Spending, u64); 2],
    rows: Vec<Row>,
}

pub fn page(visit: &Visit) -> Result<Reply> {
    let env = &visit.env;
    let latest =
        discovery::latest(&env.places).map_or(StatusSubject::None, |it| StatusSubject::File(it, Leaf::Last));
    let status = VikingStatus::gather(env, &latest).or_else(|error| {
        visit.notices.warn(&format!("The latest session is left out here: {error:#}"));
        VikingStatus::gather(env, &StatusSubject::None)
    })?;
    let spent = [("Learning", Purpose::Learning), ("Checkpoints", Purpose::Checkpoints)]
        .map(|(name, purpose)| (name, Spending::load(env, purpose), purpose.cap(env).0));
    let (sessions, failures, rows) =
        (visit.sessions().len(), status.failures(), status_rows(&status, &env.places));
    Reply::page(&HealthPage {
        frame: visit.frame("health", "Health"),
        status,
        sessions,
        failures,
        spent,
        rows,
    })
}

impl HealthPage {
    fn row(&self, label: &str) -> &str {
        self.rows.iter().find(|row| row.0 == label).map_or("", |row| &row.1)
    }

    fn spent_today(&self) -> String {
        super::short_number(self.spent[0].1.today.plus(self.spent[1].1.today).tokens())
    }
}

/// The words of a command's output, in which backticks enclose code.
fn prose(text: &str) -> impl Iterator<Item = (bool, &str)> {
    [false, true].into_iter().cycle().zip(text.split('`'))
}
