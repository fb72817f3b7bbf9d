//! Saves how far learning has got in a session. Losing this file only repeats some work.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::lock::Lock;

use super::{Learner, decision_cues};
use crate::config::{lock_path, read_state, session_dir, write_state};
use crate::memory::TextFingerprint;
use crate::memory::recall::without_label;
use crate::session::transcript::{TranscriptItem, TranscriptItemKind};

const FILE: &str = "ledger.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LearningProgress {
    /// The last entry that was scanned for cues.
    #[serde(rename = "noted")]
    pub scanned: Option<String>,
    /// The last entry that a model has read.
    #[serde(rename = "digested")]
    pub summarised: Option<String>,
    /// The last entry of the summary in progress.
    #[serde(rename = "digesting")]
    pub summarising: Option<String>,
    /// How often that summary has failed.
    pub failures: u32,
    /// The checkpoints whose facts are stored.
    pub checkpoints: Vec<String>,
    /// The facts that a model has given, and that are stored.
    pub facts: Vec<TextFingerprint>,
    pub cues: Vec<StoredCue>,
    /// What the session was given from memory.
    recalled: Vec<RecalledFact>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredCue {
    pub uri: String,
    #[serde(rename = "gist")]
    pub fingerprint: TextFingerprint,
    pub entry_id: String,
    /// A cue that is not firm is deleted once a model has read its entry.
    pub is_firm: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct RecalledFact {
    #[serde(rename = "gist")]
    fingerprint: TextFingerprint,
    /// The user's own statements on the same subject, which may have changed the fact.
    answers: Vec<TextFingerprint>,
}

impl Learner<'_> {
    pub(super) fn progress(&self) -> LearningProgress {
        read_state(&session_dir(self.memory.env, self.session.id()).join(FILE)).unwrap_or_default()
    }

    /// Changes the saved progress under its lock. What `change` did before it failed is kept.
    pub(super) fn update(&self, change: impl FnOnce(&mut LearningProgress) -> Result<()>) -> Result<()> {
        let (env, id) = (self.memory.env, self.session.id());
        let _lock = Lock::acquire(&lock_path(env, id, "ledger")?, Duration::from_mins(1))?;
        let mut progress = self.progress();
        let before = progress.clone();
        let result = change(&mut progress);
        if progress != before {
            write_state(&session_dir(env, id).join(FILE), &serde_json::to_vec(&progress)?)?;
        }
        result
    }
}

impl LearningProgress {
    /// Remembers what `items` recalled, and what the user said about it.
    pub fn track_recalled(&mut self, items: &[TranscriptItem]) {
        let of = |kind| items.iter().filter(move |item| item.kind == kind);
        for line in of(TranscriptItemKind::Recalled).flat_map(|item| item.text.lines()) {
            let words = without_label(line.trim_start_matches("- ")).split_whitespace();
            let words: Vec<_> = words.filter(|word| !word.contains("viking://")).collect();
            let fingerprint = TextFingerprint::of(&words.join(" "));
            if fingerprint.len() >= 2 && self.recalled.iter().all(|known| known.fingerprint != fingerprint) {
                self.recalled.push(RecalledFact { fingerprint, answers: Vec::new() });
            }
        }
        let stated = of(TranscriptItemKind::User)
            .flat_map(|item| decision_cues::cues(TranscriptItemKind::User, &item.text));
        for fingerprint in stated.map(|cue| TextFingerprint::of(&cue.sentence)) {
            for known in self.recalled.iter_mut().filter(|known| known.fingerprint.overlaps(&fingerprint)) {
                if !fingerprint.restates(&known.fingerprint) && !known.answers.contains(&fingerprint) {
                    known.answers.push(fingerprint.clone());
                }
            }
        }
    }

    /// Whether a fact is neither stored already nor an echo of something recalled.
    pub fn is_new(&self, fact: &TextFingerprint) -> bool {
        let is_echo = |known: &RecalledFact| {
            fact.echoes(&known.fingerprint)
                && !known.answers.iter().any(|said| fact.departs_from(&known.fingerprint, said))
        };
        let firm = self.cues.iter().filter(|cue| cue.is_firm).map(|cue| &cue.fingerprint);
        fact.len() >= 2
            && !self.facts.iter().chain(firm).any(|known| fact.repeats(known))
            && !self.recalled.iter().any(is_echo)
    }
}
