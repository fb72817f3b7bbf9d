//! What `pi-openviking` reads in order to remember: a model's reply, memory files and `.env` files.

use pi_openviking::mask::{self, EnvWords, MASK};
use pi_openviking::memory::learn::reply;
use pi_openviking::memory::store::markdown;
use pi_openviking::memory::{Memory, Scope};
use pi_openviking::tools::pagination::page;

use crate::{Scratch, assert_printable, from_windows, parts};

/// A reply gives a bounded number of changes, each on one printable line, or else an error.
pub fn learn(input: &[u8]) {
    let [text] = parts(input);
    let changes = reply::parse(&text).unwrap_or_default();
    assert!(changes.len() <= 30);
    for change in &changes {
        assert_printable(&change.text);
        assert!(!change.text.contains('\n') && !change.quote.contains('\n'));
    }
}

/// A memory file reads the same with other line endings, a change to one item leaves the others, and text can be paged.
pub fn facts(input: &[u8]) {
    let [text] = parts(input);
    let read =
        |content: &str| markdown::parse(content).0.into_iter().map(|item| item.memory).collect::<Vec<_>>();
    let mut found = read(&text);
    assert_eq!(read(&text.replace('\n', "\r\n")), found);
    for memory in &found {
        assert_printable(&memory.text);
    }
    if let Some(first) = found.first_mut() {
        *first = Memory { pinned: true, scope: Scope::default(), ..first.clone() };
        let changed = markdown::with_changes(&text, &[first]);
        assert_eq!(read(&changed), found);
    }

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
