//! The stored formats: against the original's vectors, and as properties of generated sessions.

use std::path::{Path, PathBuf};

use pi_openviking::canonical::identity::sha256_hex;
use pi_openviking::canonical::{self, MAX_DEPTH, SyntaxError};
use pi_openviking::config::ArchiveBudgets;
use pi_openviking::recording::archive::{self, ArchiveManifest};
use pi_openviking::recording::event::{self, Event};
use pi_openviking::recording::server_storage::{self, RecordLayout};
use pi_openviking::session::{Leaf, Session};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

fn vector(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/pi-openviking/vectors").join(name)
}

fn read(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(vector(name)).unwrap()).unwrap()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn write(dir: &Path, entries: &[Value]) -> PathBuf {
    let header = json!({"type": "session", "version": 3, "id": "big-a", "timestamp": "t", "cwd": "/srv"});
    let lines: Vec<_> = std::iter::once(&header).chain(entries).map(Value::to_string).collect();
    let file = dir.join("session.jsonl");
    std::fs::write(&file, lines.join("\n") + "\n").unwrap();
    file
}

#[test]
fn canonical_json_matches_the_vectors() {
    for case in items(&read("canonical.json")["cases"]) {
        let parsed = canonical::parse(text(&case["input"])).unwrap();
        let canonical = parsed.value.to_text();
        assert_eq!(parsed.value.text_len(), canonical.len());
        match case["canonical"].as_str() {
            Some(expected) => assert_eq!(canonical, expected),
            None => assert!(parsed.lossy && canonical.contains('\u{fffd}'), "{case}"),
        }
    }
}

#[test]
fn what_javascript_refuses_is_refused() {
    let bad = [
        "",
        "01",
        "-",
        "1.",
        ".5",
        "1e",
        "+1",
        "[1,]",
        "[,1]",
        "{,}",
        "{\"a\":1,}",
        "{\"a\"}",
        "{a:1}",
        "[1 2]",
        "\"\n\"",
        "\"\\x\"",
        "\"\\u12\"",
        "\"\\u+123\"",
        "\"a",
        "nul",
        "truex",
        "{}{}",
        "\u{a0}1",
        "NaN",
    ];
    for input in bad {
        assert_eq!(canonical::parse(input).unwrap_err(), SyntaxError::Invalid, "{input:?}");
    }
}

#[test]
fn the_deepest_entry_is_stored_and_read_back_and_a_deeper_one_is_refused() {
    let nested = |depth: usize| format!("{}{}", "{\"a\":".repeat(depth) + "1", "}".repeat(depth));
    assert_eq!(canonical::parse(&nested(MAX_DEPTH + 1)).unwrap_err(), SyntaxError::TooDeep);
    let dir = tempfile::tempdir().unwrap();
    let file = write(dir.path(), &[json!({"type": "custom", "id": "a", "timestamp": "t", "data": "DEEP"})]);
    std::fs::write(
        &file,
        std::fs::read_to_string(&file).unwrap().replace("\"DEEP\"", &nested(MAX_DEPTH - 1)),
    )
    .unwrap();
    let event = Session::open(&file, None).unwrap().events(0).unwrap().remove(0);
    assert_eq!(Event::check(&event.id, event.text.clone().into()), Ok(event));
}

#[test]
fn archives_match_the_vectors() {
    let mut seen = 0;
    for name in ["branches", "entry-types", "long-steps", "odd-shapes", "numbers-unicode", "line-endings"] {
        let expected = read(&format!("sessions/{name}.expected.json"));
        let session = Session::open(&vector(&format!("sessions/{name}.jsonl")), None).unwrap();
        let branch = session.branch(&Leaf::Named(text(&expected["leafId"]).into())).unwrap();
        for plan in items(&expected["plans"]) {
            let budget = |key: &str| plan[key].as_u64().unwrap();
            let budgets =
                ArchiveBudgets { chunk: budget("chunkTokenBudget"), raw_tail: budget("rawTailTokenBudget") };
            let archives = archive::plan(&session, &branch, budgets);
            assert_eq!(archives.len(), items(&plan["archives"]).len(), "{name} {budgets:?}");
            for (archive, expected) in archives.iter().zip(items(&plan["archives"])) {
                let manifest = ArchiveManifest::of(&session, &branch, archive).unwrap();
                assert_eq!(sha256_hex(manifest.to_text()), text(&expected["sha256"]), "{name} {budgets:?}");
                assert_eq!(archive.tokens, expected["tokenCount"]);
                assert_eq!(ArchiveManifest::parse(manifest.to_text().as_bytes()), Some(manifest));
                seen += 1;
            }
        }
    }
    assert!(seen > 20, "only {seen} archives");
}

#[test]
fn large_events_are_chunked_as_in_the_vectors() {
    let vectors = read("chunked.json");
    let dir = tempfile::tempdir().unwrap();
    for case in items(&vectors["cases"]) {
        let mut entry = vectors["entry"].clone();
        entry["message"]["content"] =
            text(&case["unit"]).repeat(case["repeat"].as_u64().unwrap() as usize).into();
        let event = Session::open(&write(dir.path(), &[entry]), None).unwrap().events(0).unwrap().remove(0);
        let objects = server_storage::objects(&RecordLayout::new("u", "big-a").events, &event);
        let found: Vec<_> = objects.iter().map(|object| (&*object.uri, sha256_hex(&object.bytes))).collect();
        let expected =
            items(&case["objects"]).iter().map(|it| (text(&it["uri"]), text(&it["sha256"]).to_owned()));
        assert_eq!(found, expected.collect::<Vec<_>>());
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let word = "[a-c\"\\\\\n\u{1}\u{7f}é中😀\u{e000}]{0,12}";
    let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map(Value::from), word.prop_map(Value::from)];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((word, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// A tree of entries of every role, mostly in a line.
fn any_entries() -> impl Strategy<Value = Vec<Value>> {
    let role = prop::sample::select(vec!["user", "assistant", "toolResult", "toolResult", "custom"]);
    prop::collection::vec((role, 0..12_usize, any_json(), 0..200_usize), 1..40).prop_map(|rows| {
        let entry = |(index, (role, back, value, size)): (usize, (&str, usize, Value, usize))| {
            let parent = index.checked_sub(if back < 10 { 1 } else { back - 8 }).map(|at| format!("e{at}"));
            let content = if size % 3 == 0 { value } else { json!([value, "x".repeat(size)]) };
            let kind = if role == "custom" { "custom" } else { "message" };
            json!({"type": kind, "id": format!("e{index}"), "parentId": parent, "timestamp": "t",
                   "message": {"role": role, "content": content}})
        };
        rows.into_iter().enumerate().map(entry).collect()
    })
}

/// The boundaries as the format defines them, over events and one k at a time.
fn boundaries_by_definition(events: &[Event], budgets: ArchiveBudgets) -> Vec<String> {
    let values: Vec<_> = events.iter().map(Event::value).collect();
    let mut total = 0;
    let running = values.iter().map(|value| {
        let payload = value.get("payload").unwrap();
        total += pi_openviking::session::pi::weight(
            payload.get("part").map_or(payload.get("entry"), |part| part.get("value")).unwrap(),
        );
        total
    });
    let running: Vec<u64> = running.collect();
    let may_split = |at: usize| {
        let (left, right) = (&values[at], &values[at + 1]);
        let entry =
            |value: &canonical::Value| value.get("source").unwrap().text("entryId").unwrap().into_owned();
        entry(left) != entry(right)
            && (left.text("stepId").is_none() || left.text("stepId") != right.text("stepId"))
    };
    let marks = (1..).map(|k| k * budgets.chunk).take_while(|mark| budgets.raw_tail + mark <= total);
    let mut ends: Vec<_> = marks
        .filter_map(|mark| (0..events.len() - 1).rfind(|&at| running[at] <= mark && may_split(at)))
        .collect();
    ends.dedup();
    ends.into_iter().map(|at| events[at].id.clone()).collect()
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn canonical_json_keeps_the_value_and_is_a_fixed_point(value in any_json()) {
        let once = canonical::parse(&serde_json::to_string_pretty(&value).unwrap()).unwrap().value.to_text();
        prop_assert_eq!(serde_json::from_str::<Value>(&once).unwrap(), value);
        prop_assert_eq!(&canonical::parse(&once).unwrap().value.to_text(), &once);
    }

    #[test]
    fn every_entry_is_rebuilt_from_events_that_prove_themselves(entries in any_entries()) {
        let dir = tempfile::tempdir().unwrap();
        let session = Session::open(&write(dir.path(), &entries), None).unwrap();
        for (index, entry) in entries.iter().enumerate() {
            let events = session.events(index).unwrap();
            for event in &events {
                prop_assert!(Event::check(&event.id, event.text.clone().into()).is_ok());
            }
            prop_assert_eq!(event::rebuild(&events).unwrap().to_text(), canonical::to_text(entry));
            prop_assert!(event::rebuild(&events[1..]).is_none());
        }
    }

    #[test]
    fn boundaries_follow_the_definition_and_never_move(entries in any_entries(), chunk in 5..150_u64, raw_tail in 1..80_u64) {
        let dir = tempfile::tempdir().unwrap();
        let session = Session::open(&write(dir.path(), &entries), None).unwrap();
        let (branch, budgets) = (session.branch(&Leaf::Last).unwrap(), ArchiveBudgets { chunk, raw_tail });
        let archives = archive::plan(&session, &branch, budgets);
        let events: Vec<_> = branch.iter().flat_map(|&index| session.events(index).unwrap()).collect();
        let ends: Vec<_> = archives.iter().map(|archive| archive.last_event_id.clone()).collect();
        prop_assert_eq!(ends, boundaries_by_definition(&events, budgets));
        prop_assert!(archives.starts_with(&archive::plan(&session, &branch[..branch.len() / 2], budgets)));
    }
}

#[test]
fn the_cache_never_changes_the_tree() {
    let dir = tempfile::tempdir().unwrap();
    let cache = dir.path().join("cache");
    let entry = |index: usize, fill: &str| {
        json!({"type": "custom", "id": format!("e{index}"), "timestamp": "t", "data": fill.repeat(4000),
               "parentId": index.checked_sub(1).map(|at| format!("e{at}"))})
    };
    let agrees = |entries: &[Value]| {
        let file = write(dir.path(), entries);
        let (cached, plain) =
            (Session::open(&file, Some(&cache)).unwrap(), Session::open(&file, None).unwrap());
        assert_eq!(cached.entries(), plain.entries());
        assert_eq!(cached.tree.find("e7"), Some(7));
    };
    let mut entries: Vec<_> = (0..100).map(|index| entry(index, "a")).collect();
    agrees(&entries);
    let stored = cache.read_dir().unwrap().next().unwrap().unwrap().path();
    entries.push(entry(100, "b"));
    agrees(&entries);
    entries[3] = entry(3, "longer");
    agrees(&entries);
    agrees(&entries[..80]);
    let sound = std::fs::read(&stored).unwrap();
    for at in [0, 9, 15, 40, sound.len() / 2, sound.len() - 30] {
        let mut damaged = sound.clone();
        damaged[at] ^= 0x55;
        std::fs::write(&stored, damaged).unwrap();
        agrees(&entries);
        std::fs::write(&stored, &sound[..at]).unwrap();
        agrees(&entries);
    }
}
