//! Checkpoint events against the original's bytes.

use std::path::Path;

use pi_openviking::config::ArchiveBudgets;
use pi_openviking::context::checkpoint::CheckpointAttempt;
use pi_openviking::recording::archive::{self, ArchiveManifest};
use pi_openviking::session::{Leaf, Session};
use serde_json::Value;

#[test]
fn requests_failures_and_checkpoints_match_the_vectors() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/pi-openviking/vectors");
    let vectors: Value =
        serde_json::from_slice(&std::fs::read(folder.join("checkpoints.json")).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let number = |value: &Value| value.as_u64().unwrap();
    let session =
        Session::open(&folder.join(format!("sessions/{}.jsonl", text(&vectors["session"]))), None).unwrap();
    let branch = session.branch(&Leaf::Last).unwrap();
    let budgets = ArchiveBudgets {
        chunk: number(&vectors["chunkTokenBudget"]),
        raw_tail: number(&vectors["rawTailTokenBudget"]),
    };
    let archives = archive::plan(&session, &branch, budgets);
    let mut previous = None;
    for step in vectors["steps"].as_array().unwrap() {
        let manifest =
            ArchiveManifest::of(&session, &branch, &archives[number(&step["archive"]) as usize]).unwrap();
        let attempt = CheckpointAttempt {
            manifest,
            previous: previous.clone(),
            number: number(&step["attempt"]) as u32,
        };
        let at = text(&step["at"]);
        let event = match &*text(&step["kind"]) {
            "request" => attempt.request(&at),
            "failure" => attempt.failure(&text(&step["errorCode"]), &at),
            _ => {
                previous = Some(attempt.checkpoint_id());
                attempt.checkpoint(&text(&step["overview"]), &at)
            }
        };
        assert_eq!((event.id, event.text), (text(&step["eventId"]), text(&step["canonical"])));
    }
    assert!(previous.is_some());
}
