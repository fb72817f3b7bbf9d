//! What the user is asked before a skill that runs or hides something is installed.

use itertools::Itertools;
use sha2::{Digest, Sha256};
use shared::text;

use crate::inspection::Inspection;

/// A question shows this many notices of a skill, those that need approval first.
const NOTICES_SHOWN: usize = 10;

/// Gets the user's answer about the flagged skills.
pub type Approval<'a> = &'a dyn Fn(&[FlaggedSkill]) -> anyhow::Result<bool>;

#[derive(Debug, Clone)]
pub struct FlaggedSkill {
    pub name: String,
    pub inspection: Inspection,
    /// The hash of the files that would be installed.
    pub(super) hash: String,
}

/// What each of `skills` runs or hides.
pub fn describe(skills: &[FlaggedSkill]) -> String {
    let describe = |FlaggedSkill { name, inspection, .. }: &FlaggedSkill| {
        format!(
            "{} runs or hides something:\n{}",
            text::one_line(name, 100),
            inspection.render(NOTICES_SHOWN)
        )
    };
    skills.iter().map(describe).collect()
}

/// As [`describe`], for a model, with what it should do. `command` is how the user can install the skills.
pub fn refusal(skills: &[FlaggedSkill], command: &str) -> String {
    let mut skills = skills.to_vec();
    for skill in &mut skills {
        skill.inspection.withhold_hidden_text();
    }
    describe(&skills)
        + "Nothing was installed, since this needs the user's yes. Do not install or read it yourself. \
           Tell the user what is listed here, and that they can run in a terminal: "
        + command
}

/// Names the exact content of `skills`, so that a yes covers nothing that has changed since.
pub fn token(skills: &[FlaggedSkill]) -> String {
    hex::encode(Sha256::digest(skills.iter().map(|skill| &skill.hash).join(" ")))
}
