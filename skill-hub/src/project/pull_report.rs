//! What a pull reports, and what it asks first if a skill runs or hides something.

use std::fmt::Write;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;
use sha2::{Digest, Sha256};
use shared::tool_table::Question;
use shared::{Places, text};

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
    /// A hash of its files.
    #[serde(skip)]
    pub(super) hash: String,
}

impl PulledSkill {
    fn is_new(&self) -> bool {
        !matches!(self.status, "unchanged" | "linked")
    }
}

/// The question to ask before `skills` are installed, if one of them needs the user's yes.
pub(super) fn question(skills: &[PulledSkill]) -> Option<Question> {
    let flagged =
        skills.iter().filter(|skill| skill.is_new() && skill.inspection.needs_approval()).collect_vec();
    let describe = |skill: &&PulledSkill| {
        format!(
            "{} runs or hides something:\n{}",
            text::one_line(&skill.name, 100),
            skill.inspection.render(NOTICES_SHOWN)
        )
    };
    let token = hex::encode(Sha256::digest(flagged.iter().map(|skill| &skill.hash).join(" ")));
    (!flagged.is_empty()).then(|| Question { text: flagged.iter().map(describe).join(""), token })
}

impl Pulled {
    /// `fetch` gives the command that installs a sibling, by its name and the path of its skill file.
    pub fn render_with(&self, places: &Places, fetch: &dyn Fn(&Sibling) -> String) -> String {
        let mut out = String::new();
        for skill @ PulledSkill { name, status, path, links, repaired, inspection, .. } in &self.skills {
            let repaired = if *repaired { " (repaired so that Pi loads it)" } else { "" };
            let _ =
                writeln!(out, "{status} {name} in {}{repaired}", places.show(path.parent().unwrap_or(path)));
            for link in links {
                let _ = writeln!(out, "  link      {}", places.show(link));
            }
            if skill.is_new() {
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
        self.render_with(places, &|sibling| format!("skill-hub pull {}{flags}", shell_word(&sibling.name)))
    }
}

/// `text` as one word of a command that the user is told to run. A skill's name may come from a stranger.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:@#~+".contains(c);
    let text = text::one_line(text, 500);
    if text.chars().all(is_plain) && !text.starts_with(['#', '-']) {
        text
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}
