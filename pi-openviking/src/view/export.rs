//! Saves a session as one page that needs nothing else, runs no script, and says nothing of this machine's own.

use std::io::Write;

use anyhow::{Result, ensure};
use askama::Template;
use shared::Problem;

use super::entries::EntryList;
use super::transcript::chosen_branch;
use super::visit::Visit;
use super::{Reply, STYLE};
use crate::history::dates::local_time;
use crate::history::session_list;
use crate::session::display::{DisplayReader, Extras};
use crate::session::{Session, SessionTotals};

#[derive(Template)]
#[template(path = "export.html")]
struct Opening<'a> {
    title: String,
    agent: &'a str,
    started: String,
    model: Option<String>,
    style: &'a str,
}

pub fn download(visit: &Visit) -> Result<Reply> {
    let session =
        session_list::open(&visit.env, visit.sessions(), visit.query.text("id"), visit.query.get("leaf"))?;
    let [recalled, excluded, removed, other_branches, images] =
        ["recalled", "excluded", "removed", "branches", "images"].map(|name| visit.query.get(name).is_some());
    let extras = Extras { recalled, excluded, removed, other_branches, images };
    let is_known = visit.query.get("leaf").is_none_or(|leaf| session.tree.find(leaf).is_some());
    ensure!(is_known, Problem::new("notFound", "the session no longer has this branch"));
    let branch = chosen_branch(visit, &session);
    let short_id: String = session.id().chars().filter(char::is_ascii_alphanumeric).take(12).collect();
    let write = move |out: &mut dyn Write| write(&session, &branch, extras, out);
    Ok(Reply::Download(format!("session-{short_id}.html"), Box::new(write)))
}

fn write(session: &Session, branch: &[usize], extras: Extras, mut out: &mut dyn Write) -> Result<()> {
    let (header, mut reader) = (&session.header, DisplayReader::new(session, branch, extras)?);
    let SessionTotals { name, model, .. } = SessionTotals::read(header.agent, &session.path)?;
    // The session's first prompt may be one that is left out, so the title is the first that is shown.
    let mut prompts = branch.iter().filter(|&&index| session.entries()[index].is_prompt());
    let prompt = prompts.find_map(|&index| reader.headline(index).transpose()).transpose()?;
    let title = name.map(|name| reader.masked(&name)).or(prompt).unwrap_or("Untitled session".into());
    let (agent, started) = (header.agent.title(), local_time(header.timestamp.as_deref()));
    Opening { title, agent, started, model, style: STYLE }.write_into(&mut out)?;
    let others = if extras.other_branches { session.tree.other_branches(branch) } else { Vec::new() };
    for (number, run) in std::iter::once(branch).chain(others.iter().map(Vec::as_slice)).enumerate() {
        if number > 0 {
            let parent =
                session.entries()[run[0]].parent().map(|index| super::links::anchor(session.tree.id(index)));
            BranchHeading { number, parent }.write_into(&mut out)?;
        }
        for page in session.tree.pages(run) {
            EntryList { entries: &reader.read(&run[page])?, place: None }.write_into(&mut out)?;
        }
    }
    Ok(out.write_all(b"</main></body></html>\n")?)
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r##"<h2>Other branch {{ number }}</h2>
{% if let Some(parent) = parent %}<p class="meta">It begins after <a href="#{{ parent }}">this entry</a>.</p>{% endif %}"##
)]
struct BranchHeading {
    number: usize,
    parent: Option<String>,
}
