//! The parsers of the `shared` crate.

use serde_json::Value;
use shared::config::{ConfigScope, Layer, ShownSettings};
use shared::search::checksummed_file::ChecksummedFile;
use shared::search::{Damaged, SearchIndex, Segment, SegmentBuilder, analysis, identifiers, spelling};
use shared::text::{one_line, printable};
use shared::{files, http, original_extension};

use crate::{Scratch, assert_printable, damaged, from_windows, parts};

/// Decoding, cleaning for a terminal, and taking credentials out of a URL.
pub fn text(input: &[u8]) {
    let text = files::decode(input);
    assert_eq!(files::decode(format!("\u{feff}{text}").as_bytes()), text);
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(files::decode(&utf16), text);

    assert_printable(&printable(&text));
    let (line, limit) = (one_line(&text, usize::MAX), input.len() % 50 + 1);
    assert_printable(&line);
    assert_eq!(one_line(&line, usize::MAX), line);
    assert!(!line.contains(['\n', '\t']) && one_line(&text, limit).chars().count() <= limit);

    let shown = http::without_credentials(&text);
    assert_eq!(http::without_credentials(&shown), shown);
    let url = format!("https://user:p{text}hunter2@example.org/a");
    // An `@` of its own can make the rest a path.
    assert!(text.contains('@') || !http::without_credentials(&url).contains("hunter2@"), "{url:?}");
}

/// JSON with comments, and the sources in Pi's settings.
pub fn config(input: &[u8]) {
    let (scratch, [text]) = (Scratch::new(), parts(input));
    let read = |text: &str| {
        let path = scratch.write(".pi/agent/settings.json", text);
        Layer::read_json(path, ConfigScope::User).ok().map(|layer| layer.values)
    };
    let values = read(&text);
    if let Ok(Value::Object(strict)) = serde_json::from_str(&text) {
        assert!(is_same_json(&values.clone().expect("JSON is JSONC").into(), &strict.into()));
    }
    // A line end inside a string is part of the value.
    if !text.contains(['\r', '\u{feff}']) && !format!("{values:?}").contains("\\n") {
        assert_eq!(read(&from_windows(&text)), values);
    }
    let mut settings = ShownSettings::default();
    settings.push("all", values.into(), "");
    original_extension::installed("skill-hub", &scratch.places);
}

/// Equal, but for the last digits of a number, which parsers round differently.
pub fn is_same_json(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(a), Value::Number(b)) => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            (a - b).abs() <= a.abs() * 1e-15 + f64::MIN_POSITIVE
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_json(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same_json(a, b)))
        }
        _ => left == right,
    }
}

/// Each word is found in the document that has it, and a damaged segment never gives another answer.
pub fn segment(input: &[u8]) {
    let [head, body] = parts(input);
    identifiers::pieces(&head, |_| {});
    let mut builder = SegmentBuilder::default();
    builder.add(1, [&head, "", "", ""], &[], head.as_bytes());
    builder.add(2, ["", "", "", &body], &[], body.as_bytes());
    let bytes = builder.finish(7);
    let ask = |bytes: Vec<u8>| -> Result<_, Damaged> {
        let mut index = SearchIndex::default();
        index.push(Segment::open(ChecksummedFile::in_memory(bytes, 7)?)?, &[]);
        for (doc, text) in (0..).zip([&head, &body]) {
            assert_eq!(index.record(doc)?, text.as_bytes());
            for term in analysis::terms(text) {
                assert!(index.postings(term)?.iter().any(|posting| posting.doc == doc));
            }
        }
        spelling::similar_words(&index, shared::text::head(&body, 8), 2)
    };
    let sound = ask(bytes.clone()).expect("a new segment is sound");
    assert!(ask(damaged(bytes, input)).ok().is_none_or(|answer| answer == sound));
}
