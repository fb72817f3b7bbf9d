//! Merging two copies of one memory, so that machines agree in whatever order they meet.
//!
//! No clock decides. Each copy carries the hashes of the texts that it has had and counts of its switches, which
//! also reveal an edit that was made in the file by hand.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::record::{Memory, derived_id, is_default};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EditHistory {
    /// A hash of each text, with its kind and words, oldest first.
    texts: Vec<String>,
    /// How often `pinned` was switched, so it is odd while the memory is pinned. The next field is for `retired`.
    #[serde(skip_serializing_if = "is_default")]
    pinned: u32,
    #[serde(skip_serializing_if = "is_default")]
    retired: u32,
}

impl EditHistory {
    pub(super) fn of_texts_alone(self) -> Self {
        Self { texts: self.texts, ..Self::default() }
    }
}

impl Memory {
    /// Adds to the history whatever has changed since it was last updated. Gives whether anything had.
    pub fn record_edits(&mut self) -> bool {
        if self.forgotten {
            return false;
        }
        let before = self.edits.clone();
        if self.edits.texts.last() != Some(&self.hash_with(&self.text)) {
            // Every text passes here before it is saved or sent, even one that was typed into a file.
            for field in [&mut self.text, &mut self.words] {
                *field = crate::mask::secrets(field).into_owned();
            }
            let hash = Some(self.hash_with(&self.text)).filter(|hash| self.edits.texts.last() != Some(hash));
            self.edits.texts.extend(hash);
        }
        for (count, is_on) in [(&mut self.edits.pinned, self.pinned), (&mut self.edits.retired, self.retired)]
        {
            *count = count.saturating_add(u32::from((*count % 2 == 1) != is_on));
        }
        self.edits != before
    }

    fn hash_with(&self, text: &str) -> String {
        format!("{:08x}", xxh3_64(format!("{}\n{}\n{text}", self.kind, self.words).as_bytes()) as u32)
    }

    /// Whether its text was `text` until an edit that is not in the history yet.
    pub(super) fn was_edited_from(&self, text: &str) -> bool {
        self.text != text && self.edits.texts.last() == Some(&self.hash_with(text))
    }

    /// Whether a purge left this tombstone, rather than a `forget`.
    pub(super) fn is_purged(&self) -> bool {
        self.forgotten && self.edits.texts.is_empty()
    }

    /// This memory, but pinned, retired or forgotten as its copy `other` is. It has none of that copy's words.
    pub(super) fn with_state_of(&self, other: &Self) -> Self {
        if other.forgotten || self.forgotten {
            return if other.forgotten { other } else { self }.clone();
        }
        let edits = EditHistory { texts: self.edits.texts.clone(), ..other.edits.clone() };
        let Self { pinned, retired, retired_at, .. } = other.clone();
        Self { pinned, retired, retired_at, edits, ..self.clone() }
    }

    /// The merged memory. If each copy has an edit of the text that the other lacks, one of the two texts goes on
    /// as a second memory, under an id that is the same on every machine.
    pub fn merge(&self, other: &Self) -> (Self, Option<Self>) {
        let shared = self.edits.texts.iter().zip(&other.edits.texts).take_while(|(a, b)| a == b).count();
        let rank = |it: &'_ Self| (it.is_purged(), it.forgotten, it.edits.texts.clone());
        let (winner, loser) = if rank(self) >= rank(other) { (self, other) } else { (other, self) };
        let own_edit = loser.edits.texts.get(shared).filter(|_| !winner.is_purged() && !loser.forgotten);
        let second = own_edit.map(|hash| {
            let id = derived_id(&format!("{} {shared} {hash}", loser.id));
            Self { id, server_uri: None, file: self.file.clone(), ..loser.clone() }
        });
        let mut merged = Self { file: self.file.clone(), ..winner.clone() };
        merged.replaces.clone_from((&self.replaces).max(&other.replaces));
        if !merged.forgotten {
            merged.edits.pinned = self.edits.pinned.max(other.edits.pinned);
            merged.edits.retired = self.edits.retired.max(other.edits.retired);
            (merged.pinned, merged.retired) = (merged.edits.pinned % 2 == 1, merged.edits.retired % 2 == 1);
            merged.origin = self.origin.max(other.origin);
            merged.date.clone_from((&self.date).max(&other.date));
            let either = |field: fn(&Self) -> &Option<String>| field(self).max(field(other)).clone();
            merged.retired_at = either(|it| &it.retired_at);

            merged.source = either(|it| &it.source);
            merged.server_uri = either(|it| &it.server_uri);
            merged.quote.clone_from((&self.quote).max(&other.quote));
            merged.folder = self.folder.clone().or_else(|| other.folder.clone());
        }
        (merged, second)
    }
}

/// Memories by scope and id.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MemorySet(std::collections::BTreeMap<(super::Scope, String), Memory>);

impl MemorySet {
    /// Merges `memory` with the copy that the set has, if any.
    pub fn add(&mut self, memory: Memory) {
        let key = (memory.scope.clone(), memory.id.clone());
        let (merged, second) = match self.0.get(&key) {
            Some(known) => known.merge(&memory),
            None => (memory, None),
        };
        self.0.insert(key, merged);
        if let Some(second) = second {
            self.add(second);
        }
    }

    /// The set's copy of `memory`.
    pub fn copy_of(&self, memory: &Memory) -> Option<&Memory> {
        self.0.get(&(memory.scope.clone(), memory.id.clone()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Memory> {
        self.0.values()
    }
}

impl FromIterator<Memory> for MemorySet {
    fn from_iter<I: IntoIterator<Item = Memory>>(memories: I) -> Self {
        let mut set = Self::default();
        memories.into_iter().for_each(|memory| set.add(memory));
        set
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn edited(memory: &Memory, change: impl FnOnce(&mut Memory)) -> Memory {
        let mut memory = memory.clone();
        change(&mut memory);
        memory.record_edits();
        memory
    }

    fn first() -> Memory {
        edited(&Memory::default(), |it| it.text = "first".into())
    }

    fn texts(memories: [&Memory; 2]) -> Vec<String> {
        let set: MemorySet = memories.into_iter().cloned().collect();
        let mut texts: Vec<_> = set.iter().filter(|it| it.is_current()).map(|it| it.text.clone()).collect();
        texts.sort();
        texts
    }

    #[test]
    fn no_edit_is_lost_and_an_old_copy_undoes_none() {
        let [left, right] = ["left", "right"].map(|text| edited(&first(), |it| it.text = text.into()));
        assert_eq!(texts([&first(), &left]), ["left"]);
        assert_eq!(texts([&left, &edited(&left, |it| it.text = "first".into())]), ["first"]);
        assert_eq!(texts([&left, &right]), ["left", "right"]);
        let (both, _) = left.merge(&edited(&first(), |it| it.pinned = true));
        assert!(both.pinned && both.text == "left");
        assert!(texts([&left, &edited(&first(), |it| it.retire("now"))]).is_empty());
        assert!(texts([&first(), &left.tombstone()]).is_empty());
        assert_eq!(texts([&left, &first().tombstone()]), ["left"]);
        assert!(texts([&left, &first().purged()]).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn three_machines_converge(steps in prop::collection::vec((0..3_usize, 0..8_usize, 0..3_usize), 0..24)) {
            let mut machines = vec![MemorySet::from_iter([first()]); 3];
            let meet = |machines: &mut Vec<MemorySet>, a: usize, b: usize| {
                machines[a] = machines[a].iter().chain(machines[b].iter()).cloned().collect();
            };
            for (at, action, other) in steps {
                let count = machines[at].0.len();
                let memory = machines[at].0.values_mut().nth(other % count).unwrap();
                match action {
                    _ if memory.forgotten || action > 4 => meet(&mut machines, at, other),
                    0 | 1 => *memory = edited(memory, |it| it.text = format!("text {other}")),
                    2 => *memory = edited(memory, |it| it.pinned = !it.pinned),
                    3 => *memory = edited(memory, |it| it.retired = !it.retired),
                    _ => *memory = memory.tombstone(),
                }
            }
            for (a, b) in [(0, 1), (0, 2), (1, 0), (2, 0)].repeat(2) {
                meet(&mut machines, a, b);
            }
            prop_assert!(machines[0] == machines[1] && machines[1] == machines[2]);
        }
    }
}
