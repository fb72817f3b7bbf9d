//! How far a session has been learned from. Losing it only repeats some work.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::lock::Lock;

use super::cues;
use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::{read_state, session_dir};
use crate::memory::TextFingerprint;
use crate::memory::recall::without_label;
use crate::session::transcript::{TranscriptItem, TranscriptItemKind};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LearningProgress {
    /// The last entry that was looked through for cues.
    pub noted: Option<String>,
    /// The last entry that a model has read.
    pub digested: Option<String>,
    /// The last entry of the stretch that the model is reading now.
    pub digesting: Option<String>,
    /// How often the model has refused that stretch.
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
    pub gist: TextFingerprint,
    pub entry_id: String,
    /// Otherwise a model's facts replace it.
    pub is_firm: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct RecalledFact {
    gist: TextFingerprint,
    /// The user's own statements that came close to it. They may have changed it.
    answers: Vec<TextFingerprint>,
}

fn path(env: &Env, session_id: &str) -> PathBuf {
    session_dir(env, session_id).join("ledger.json")
}

impl LearningProgress {
    pub fn load(env: &Env, session_id: &str) -> Self {
        read_state(&path(env, session_id)).unwrap_or_default()
    }

    /// Changes the ledger under its lock. What `change` did before it failed is kept.
    pub fn update<T>(env: &Env, session_id: &str, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Home::make_private(&session_dir(env, session_id))?;
        let path = path(env, session_id);
        let _lock = Lock::acquire(&path.with_extension("lock"), Duration::from_mins(1))?;
        let mut ledger = Self::load(env, session_id);
        let before = ledger.clone();
        let result = change(&mut ledger);
        if ledger != before {
            Home::write_state(&path, &serde_json::to_vec(&ledger)?)?;
        }
        result
    }

    /// Takes note of what some pieces recalled, and of what the user said about it.
    pub fn witness(&mut self, pieces: &[TranscriptItem]) {
        let of = |kind| pieces.iter().filter(move |piece| piece.kind == kind);
        for line in of(TranscriptItemKind::Recalled).flat_map(|piece| piece.text.lines()) {
            let words = without_label(line.trim_start_matches("- ")).split_whitespace();
            let words: Vec<_> = words.filter(|word| !word.contains("viking://")).collect();
            let gist = TextFingerprint::of(&words.join(" "));
            if gist.len() >= 2 && self.recalled.iter().all(|known| known.gist != gist) {
                self.recalled.push(RecalledFact { gist, answers: Vec::new() });
            }
        }
        let stated =
            of(TranscriptItemKind::User).flat_map(|piece| cues::cues(TranscriptItemKind::User, &piece.text));
        for gist in stated.map(|cue| TextFingerprint::of(&cue.sentence)) {
            for known in self.recalled.iter_mut().filter(|known| known.gist.overlaps(&gist)) {
                if !gist.restates(&known.gist) && !known.answers.contains(&gist) {
                    known.answers.push(gist.clone());
                }
            }
        }
    }

    /// Whether a fact is neither stored already nor an echo of something recalled.
    pub fn is_new(&self, fact: &TextFingerprint) -> bool {
        let is_echo = |known: &RecalledFact| {
            fact.echoes(&known.gist) && !known.answers.iter().any(|said| fact.departs_from(&known.gist, said))
        };
        let firm = self.cues.iter().filter(|cue| cue.is_firm).map(|cue| &cue.gist);
        fact.len() >= 2
            && !self.facts.iter().chain(firm).any(|known| fact.repeats(known))
            && !self.recalled.iter().any(is_echo)
    }
}
