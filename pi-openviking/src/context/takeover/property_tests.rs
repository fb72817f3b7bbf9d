//! Property tests of takeover, on sessions that grow, branch, and are edited and compacted at random.
//!
//! The fake summary names every text that it was shown, so the texts that a view mentions can be compared
//! with a plain replay of the session.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::candidates::{RequestView, TakeoverFacts};
use super::compaction::{CompactionAnswer, PendingCompaction};
use super::state::{ModelWindow, TakeoverState};
use crate::config::{ArchiveBudgets, TakeoverSettings};
use crate::context::checkpoint::{CheckpointChain, NextCheckpoint, StoredCheckpoint};
use crate::recording::archive;
use crate::session::pi::outline::Outline;
use crate::session::{Leaf, Session};

const SETTINGS: (TakeoverSettings, ArchiveBudgets) = (
    TakeoverSettings { enabled: true, context_token_threshold: 0, checkpoint_token_budget: 4000 },
    ArchiveBudgets { chunk: 1000, raw_tail: 1000 },
);

#[derive(Debug, Clone)]
enum SessionAction {
    Prompt(usize),
    /// A reply with calls, and their results. Other entries may come between them.
    Step {
        calls: usize,
        size: usize,
        interrupted: bool,
    },
    Edit {
        back: usize,
        removes: bool,
    },
    Branch {
        back: usize,
    },
    Checkpoint,
    Compact {
        instructed: bool,
    },
}

fn action() -> impl Strategy<Value = SessionAction> {
    prop_oneof![
        6 => (0..1500_usize).prop_map(SessionAction::Prompt),
        16 => (0..3_usize, 0..2500_usize, any::<bool>()).prop_map(|(calls, size, interrupted)| SessionAction::Step { calls, size, interrupted }),
        2 => (0..50_usize, any::<bool>()).prop_map(|(back, removes)| SessionAction::Edit { back, removes }),
        1 => (0..20_usize).prop_map(|back| SessionAction::Branch { back }),
        10 => Just(SessionAction::Checkpoint),
        3 => any::<bool>().prop_map(|instructed| SessionAction::Compact { instructed }),
    ]
}

struct SimulatedSession {
    file: tempfile::NamedTempFile,
    branch: Vec<Value>,
    count: usize,
    /// The checkpoint of each archive, and the edits that it was made with.
    checkpoints: HashMap<String, (StoredCheckpoint, Vec<String>)>,
    state: TakeoverState,
    last: Option<RequestView>,
}

fn words(text: &str) -> BTreeSet<String> {
    let all = text.split(|c: char| !c.is_ascii_alphanumeric());
    all.filter(|word| word.starts_with("said")).map(Into::into).collect()
}

impl SimulatedSession {
    fn add(&mut self, mut entry: Value) {
        self.count += 1;
        entry["id"] = format!("e{}", self.count).into();
        entry["parentId"] = self.branch.last().map_or(Value::Null, |parent| parent["id"].clone());
        entry["timestamp"] = "2026-05-01T09:00:00.000Z".into();
        self.file.write_all(format!("{entry}\n").as_bytes()).unwrap();
        self.branch.push(entry);
    }

    fn say(&mut self, role: &str, size: usize) {
        let content = format!("said{} {}", self.count, "x".repeat(size));
        self.add(json!({ "type": "message", "message": { "role": role, "content": content } }));
    }

    /// What some entries say once the branch's edits are applied.
    fn said(&self, entries: &[Value]) -> BTreeSet<String> {
        let content = |entry: &Value| {
            let edit = self.branch.iter().rfind(|edit| edit["targetId"] == entry["id"]);
            words(
                edit.map_or(&entry["message"], |edit| &edit["replacement"])["content"].as_str().unwrap_or(""),
            )
        };
        entries.iter().flat_map(content).collect()
    }

    fn position(&self, id: &str) -> usize {
        self.branch.iter().position(|entry| entry["id"] == id).expect("an entry of the branch")
    }

    fn with<T>(&self, look: impl FnOnce(&TakeoverFacts, &Outline, &CheckpointChain) -> T) -> T {
        let session = Session::open(self.file.path(), None).unwrap();
        let leaf = Leaf::Reported(self.branch.last().and_then(|leaf| leaf["id"].as_str()).map(Into::into));
        let branch = session.branch(&leaf).unwrap();
        let archives = archive::plan(&session, &branch, SETTINGS.1);
        let checkpoints =
            archives.iter().map_while(|it| Some(self.checkpoints.get(&it.id)?.0.clone())).collect();
        let outline = Outline::of(&session, &branch).unwrap();
        let chain = CheckpointChain { archives, checkpoints, next: NextCheckpoint::Nothing };
        let edits = |id: &str| self.checkpoints[id].1.clone();
        let facts = TakeoverFacts::new(outline, chain, SETTINGS, self.state.clone(), edits);
        look(&facts, &facts.outline, &facts.chain)
    }

    fn checkpoint(&mut self) {
        let made = self.with(|_, outline, chain| {
            let archive = chain.archives.get(chain.checkpoints.len())?;
            let mut mentioned = self.said(&self.branch[archive.entries.clone()]);
            mentioned.extend(chain.checkpoints.last().iter().flat_map(|last| words(&last.checkpoint.narrative)));
            let stored = json!({
                "checkpointId": format!("chk_{}", archive.id), "sourceArchiveId": archive.id, "sourceArchiveHash": "",
                "narrative": Vec::from_iter(mentioned).join(" "), "completed": [], "openItems": [], "retrievalCues": [],
                "model": "", "promptVersion": "", "eventId": "", "checkpointHash": "", "completedAt": "",
            });
            Some((archive.id.clone(), (serde_json::from_value(stored).unwrap(), outline.edits_of(archive.entries.clone()))))
        });
        self.checkpoints.extend(made);
    }

    fn action(&mut self, action: &SessionAction) {
        match *action {
            SessionAction::Prompt(size) => self.say("user", size),
            SessionAction::Step { calls, size, interrupted } => {
                self.say("assistant", 200);
                for _ in 0..calls {
                    if interrupted {
                        self.add(json!({ "type": "custom", "data": "x".repeat(size / 4) }));
                    }
                    self.say("toolResult", size);
                }
            }
            SessionAction::Edit { back, removes } => {
                let target = self.branch.iter().rev().skip(back).find(|entry| entry["type"] == "message");
                let Some(target) = target.map(|entry| entry["id"].clone()) else { return };
                let replacement =
                    (!removes).then(|| json!({ "content": format!("saidAgain{}", self.count) }));
                self.add(json!({ "type": "context_edit", "targetId": target, "replacement": replacement }));
            }
            SessionAction::Branch { back } => {
                self.branch.truncate(self.branch.len().saturating_sub(back).max(1));
            }
            SessionAction::Checkpoint => self.checkpoint(),
            SessionAction::Compact { instructed } => {
                let answer = self.with(|it, _, _| {
                    it.for_compaction(PendingCompaction { instructed, ..PendingCompaction::default() })
                        .unwrap()
                });
                let (summary, kept, details) = match answer {
                    Some(CompactionAnswer::Answer(it)) => {
                        (it["summary"].clone(), it["firstKeptEntryId"].clone(), it["details"].clone())
                    }
                    // Pi's own summary names all that it is given, and it keeps the last turn.
                    Some(CompactionAnswer::Resume(view)) => {
                        let (start, before) = (view.start, self.with(|_, outline, _| outline.kept()));
                        let last = self.branch.iter().rposition(|entry| entry["message"]["role"] == "user");
                        let Some(kept) = last.filter(|&kept| kept > start.max(before)) else { return };
                        let mentioned = Vec::from_iter(self.said(&self.branch[start..kept])).join(" ");
                        (
                            format!("{} {mentioned}", view.block.unwrap_or_default()).into(),
                            self.branch[kept]["id"].clone(),
                            Value::Null,
                        )
                    }
                    None => return,
                };
                self.add(json!({ "type": "compaction", "summary": summary, "firstKeptEntryId": kept, "details": details }));
            }
        }
    }

    /// Makes a request, checks it, and returns the kind of its view.
    fn request(&mut self, only_grew: bool) -> &'static str {
        let (view, status, state) = self.with(|it, _, _| it.for_request().unwrap());
        let compaction = self.branch.iter().rfind(|entry| entry["type"] == "compaction");
        let (block, start) = match (&view, compaction) {
            (Some(view), _) => (view.block.as_deref().unwrap_or(""), view.start),
            (None, Some(it)) => {
                (it["summary"].as_str().unwrap(), self.position(it["firstKeptEntryId"].as_str().unwrap()))
            }
            (None, None) => ("", 0),
        };
        let (mut mentioned, all) = (words(block), self.said(&self.branch));
        mentioned.extend(self.said(&self.branch[start..]));
        assert!(mentioned.is_subset(&all), "removed, and told: {:?}", mentioned.difference(&all));
        let is_withheld = block.contains("withheld");
        assert!(is_withheld || mentioned == all, "dropped: {:?}", all.difference(&mentioned));
        let fits = self.with(|_, outline, _| outline.tokens_from(0)) + 100 < self.state.window.usable();
        assert!(!(is_withheld && fits && view.is_some()), "withheld although everything fits");
        let mut roles = self.branch[start..].iter().filter_map(|entry| entry["message"]["role"].as_str());
        assert_ne!(roles.find(|role| *role != "user"), Some("toolResult"), "a result lost its call");
        if only_grew && state.epoch.is_some() && state.epoch == self.state.epoch {
            assert_eq!(view, self.last, "the prefix changed without a move");
        }
        let kind = match &view {
            _ if is_withheld => "withheld",
            Some(view) if view.start < self.with(|_, outline, _| outline.kept()) => "uncompacted",
            _ => status.sees,
        };
        (self.state, self.last) = (state, view);
        kind
    }
}

#[test]
fn nothing_is_dropped_split_or_brought_back_and_the_prefix_holds() {
    let seen = std::cell::RefCell::new(BTreeSet::new());
    let config = ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(actions in prop::collection::vec(action(), 20..90), context_window in 5000..12_000_u64)| {
        let state = TakeoverState { window: ModelWindow { context_window, max_tokens: 500, prompt_bytes: 400 }, ..TakeoverState::default() };
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut simulated = SimulatedSession { file, branch: Vec::new(), count: 0, checkpoints: HashMap::new(), state, last: None };
        writeln!(simulated.file, "{}", json!({ "type": "session", "version": 3, "id": "s" })).unwrap();
        simulated.say("user", 10);
        for action in &actions {
            simulated.action(action);
            let only_grew = matches!(action, SessionAction::Prompt(_) | SessionAction::Step { .. } | SessionAction::Checkpoint);
            seen.borrow_mut().insert(simulated.request(only_grew));
        }
    });
    assert_eq!(
        Vec::from_iter(seen.take()),
        ["checkpoint", "compaction", "history", "uncompacted", "withheld"]
    );
}
