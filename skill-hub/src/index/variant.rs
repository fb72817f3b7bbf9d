//! Which skills of one name are the same skill.
//!
//! The index knows only skill files. Collections often copy a `SKILL.md` without its scripts, so
//! where skill files are equal, the files beside them are compared before two count as one.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::LibrarySkill;
use crate::skill::bundle::{self, Bundle};

/// One distinct skill, with all of its identical copies in the libraries.
pub struct Variant<'a> {
    /// In order of precedence. Never empty.
    pub copies: Vec<LibrarySkill<'a>>,
    identity: u64,
}

pub fn short_id(hash: u64) -> String {
    format!("{:06x}", hash >> 40)
}

impl<'a> Variant<'a> {
    /// Sorts `skills` into variants, keeping their order.
    pub fn among(skills: Vec<LibrarySkill<'a>>) -> Vec<Self> {
        let same_file = group(skills, |skill| skill.fingerprint).into_iter();
        let split = same_file.flat_map(|same_file| {
            let (fingerprint, is_alone) = (same_file.identity, same_file.copies.len() == 1);
            let mut variants = if is_alone { vec![same_file] } else { group(same_file.copies, folder_hash) };
            if let [only] = &mut variants[..] {
                only.identity = fingerprint;
            }
            variants
        });
        split.collect()
    }

    pub fn first(&self) -> &LibrarySkill<'a> {
        &self.copies[0]
    }

    /// `name@id`, which means this variant alone.
    pub fn id(&self) -> String {
        format!("{}@{}", self.first().record.name, short_id(self.identity))
    }

    /// The copy that is `skill`, if one is.
    pub fn copy(&self, skill: &LibrarySkill) -> Option<&LibrarySkill<'a>> {
        self.copies.iter().find(|copy| copy.path() == skill.path())
    }
}

fn group(skills: Vec<LibrarySkill<'_>>, identity: impl Fn(&LibrarySkill) -> u64) -> Vec<Variant<'_>> {
    let (mut variants, mut positions) = (Vec::new(), foldhash::HashMap::default());
    for skill in skills {
        let identity = identity(&skill);
        let at = *positions.entry(identity).or_insert_with(|| {
            variants.push(Variant { copies: Vec::new(), identity });
            variants.len() - 1
        });
        variants[at].copies.push(skill);
    }
    variants
}

/// A hash of the skill file and the files beside it. A folder that is too large to compare during a search,
/// or cannot be read, is hashed by its path, so it equals no other.
fn folder_hash(skill: &LibrarySkill) -> u64 {
    let beside = Bundle::beside(&skill.path(), &skill.library.root);
    let text = beside
        .map_or_else(|_| skill.path().display().to_string(), |files| bundle::folder_hash(&files.hashes()));
    xxh3_64_with_seed(text.as_bytes(), skill.fingerprint)
}
