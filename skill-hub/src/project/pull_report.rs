//! What a pull reports.

use std::fmt::Write;
use std::path::PathBuf;

use serde::Serialize;
use shared::{Places, text};

use crate::command_line;
use crate::inspection::{Inspection, Sibling};

/// A report shows this many notices of a skill. Its JSON has them all.
const NOTICES_SHOWN: usize = 10;

#[derive(Debug, Serialize)]
pub struct Pulled {
    pub skills: Vec<PulledSkill>,
    /// Advice, if Pi will not load these skills until the project is trusted.
    pub trust: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct PulledSkill {
    pub name: String,
    /// `installed`, `updated`, `unchanged`, `linked` if only an agent was added, or `replaced` if it took the
    /// place of another skill of its name.
    pub status: &'static str,
    /// The installed `SKILL.md`.
    pub path: PathBuf,
    /// The links to its folder, for the agents that read elsewhere.
    pub links: Vec<PathBuf>,
    /// Whether the copy was changed from the library's so that Pi can load it.
    pub repaired: bool,
    #[serde(flatten)]
    pub inspection: Inspection,
}

impl Pulled {
    /// `fetch` gives the command that installs a sibling, by its name and the path of its skill file.
    pub fn render_with(&self, places: &Places, fetch: &dyn Fn(&Sibling) -> String) -> String {
        let mut out = String::new();
        for PulledSkill { name, status, path, links, repaired, inspection, .. } in &self.skills {
            let repaired = if *repaired { " (repaired so that Pi loads it)" } else { "" };
            let _ =
                writeln!(out, "{status} {name} in {}{repaired}", places.show(path.parent().unwrap_or(path)));
            for link in links {
                let _ = writeln!(out, "  link      {}", places.show(link));
            }
            if *status != "unchanged" {
                out += &inspection.render(NOTICES_SHOWN);
            }
            for sibling in &inspection.siblings {
                let _ = writeln!(
                    out,
                    "  It uses files of {}, which `{}` installs.",
                    text::one_line(&sibling.name, 100),
                    fetch(sibling)
                );
            }
        }
        out + self.trust.unwrap_or_default() + if self.trust.is_some() { "\n" } else { "" }
    }

    pub fn render(&self, places: &Places, flags: &str) -> String {
        self.render_with(places, &|sibling| command_line::pull(std::slice::from_ref(&sibling.name), flags))
    }
}
