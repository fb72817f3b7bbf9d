//! What `pi-openviking` reads in order to remember: conversation, a model's notes and `.env` files.

use pi_openviking::mask::{self, EnvWords, MASK};
use pi_openviking::memory::TextFingerprint;
use pi_openviking::memory::learn::decision_cues::cues;
use pi_openviking::memory::learn::facts as parse_facts;
use pi_openviking::session::transcript::TranscriptItemKind;
use pi_openviking::tools::pagination::page;

use crate::{Scratch, assert_printable, from_windows, parts};

/// A cue is a short statement of the text itself, and nothing in a code block or a tool's output is one.
pub fn learn(input: &[u8]) {
    let [text] = parts(input);
    let found = cues(TranscriptItemKind::User, &text);
    let mut rest = &*text;
    for cue in &found {
        rest = rest.split_once(&cue.sentence).expect("cues are quoted in order").1;
        assert!((12..=400).contains(&cue.sentence.chars().count()));
        assert!(!cue.sentence.ends_with(['?', '？']) && !cue.sentence.contains('\n'));
        let fingerprint = TextFingerprint::of(&cue.sentence);
        assert!(fingerprint.is_empty() || fingerprint.restates(&fingerprint));
    }
    assert!(cues(TranscriptItemKind::Assistant, &text).iter().eq(found.iter().filter(|cue| cue.is_firm)));
    assert_eq!(cues(TranscriptItemKind::User, &text.replace('\n', "\r\n")), found);
    assert!(cues(TranscriptItemKind::Output, &text).is_empty());
    assert!(
        cues(TranscriptItemKind::User, &format!("```\n{}\n```", text.replace(['`', '<'], ""))).is_empty()
    );
}

/// A model's notes give a bounded number of one-line facts, only from the lasting sections, and can be paged.
pub fn facts(input: &[u8]) {
    let [text] = parts(input);
    // The stored format trims the notes, so that a last line of `## ` is no heading.
    let text = text + "\n.";
    let found = parse_facts(&text);
    assert!(found.len() <= 60);
    for fact in &found {
        assert_printable(fact);
        assert!(!fact.is_empty() && !fact.contains('\n') && fact.chars().count() <= 1001, "{fact:?}");
    }
    assert_eq!(parse_facts(&text.replace('\n', "\r\n")), found);
    assert_eq!(parse_facts(&format!("{text}\n## Current State\n- Depths are metres")), found);
    assert_eq!(
        parse_facts(&format!("{text}\n## Key Facts & Decisions\n- Depths are metres"))[0],
        "Depths are metres"
    );

    let long = text.repeat(50_000 / text.len().max(1));
    let pages = (1..).map_while(|number| {
        let (text, count) = page(&long, number).ok()?;
        Some(if number == count { text } else { text.rsplit_once('\n').unwrap().0.into() })
    });
    assert_eq!(pages.collect::<String>(), long);
}

/// In each form that dotenv reads, a password is hidden wherever it is repeated, whatever else the file holds.
pub fn dotenv(input: &[u8]) {
    let (scratch, [others, value]) = (Scratch::new(), parts(input));
    let others = others.replace(['\0', '\u{feff}'], "");
    let value = shared::text::head(&value, 500).replace(|c: char| c.is_control() || "\"\\".contains(c), "");
    let value = format!("tide4{value}buoy9");
    let form = ["DB_PASSWORD=", "export DB_PASSWORD = ", "DB_PASSWORD: ", "  api_token=", "API_KEY:\t"];
    let line = format!("{}\"{value}\" # a note", form[input.len() % form.len()]);
    let file = format!("{others}\n{line}\n");
    let mut read = EnvWords::default();
    read.collect(&file);
    scratch.write("project/.env", from_windows(&file));
    for words in [read, EnvWords::of_folder(Some(&scratch.places.project))] {
        assert_eq!(words.mask(&value), MASK);
    }
    assert!(!mask::about(mask::Sensitivity::EnvFile, &line).contains("tide4"));
}
