//! The parsers of `pi-openviking`.

use std::path::Path;

use pi_openviking::canonical::{self, SyntaxError};
use pi_openviking::config::observation_log::ObservationLog;
use pi_openviking::config::{self, Env, Repository};
use pi_openviking::context::checkpoint::Sections;
use pi_openviking::history::{ExcerptSize, HistorySearch, IndexingBudget, SearchScope, dates};
use pi_openviking::mask::{self, EnvWords, Sensitivity};
use pi_openviking::memory::recall::RecallBlock;
use pi_openviking::purge::TextMatcher;
use pi_openviking::recording::archive::ArchiveManifest;
use pi_openviking::recording::event::{self, Event};
use pi_openviking::recording::sync::{Ack, SyncJournal};
use pi_openviking::session::transcript::{Transcript, without_middle};
use pi_openviking::session::{Leaf, Session};
use pi_openviking::tools::guard;
use serde_json::{Value, json};
use shared::observer::Silent;
use shared::text::head;

use crate::common::is_same_json;
use crate::{Scratch, assert_printable, parts};

/// A made-up key in GitHub's form.
const KEY: &str = concat!("ghp_", "0aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa1");

pub fn env(scratch: &Scratch) -> Option<Env> {
    Env::load(&scratch.places, ObservationLog::default(), &Silent).ok()
}

/// A session in Pi's folder in which the user said `prompt`.
fn write_session(scratch: &Scratch, prompt: &str) -> std::path::PathBuf {
    let time = "2026-05-01T00:00:00.000Z";
    let header = json!({ "type": "session", "version": 3, "id": "s", "timestamp": time, "cwd": scratch.places.project });
    let message = json!({ "role": "user", "content": prompt });
    let entry =
        json!({ "type": "message", "id": "a", "parentId": null, "timestamp": time, "message": message });
    scratch.write(".pi/agent/sessions/--project--/2026_s.jsonl", format!("{header}\n{entry}\n"))
}

/// The canonical text is a fixed point, and means what `serde_json` reads.
pub fn canonical(input: &[u8]) {
    let [text] = parts(input);
    let theirs = serde_json::from_str::<Value>(&text);
    let value = match canonical::parse(&text) {
        Ok(parsed) => parsed.value,
        Err(error) => return assert!(theirs.is_err() || error == SyntaxError::TooDeep),
    };
    let written = value.to_text();
    assert_eq!(value.text_len(), written.len());
    assert_eq!(canonical::parse(&written).unwrap().value, value);
    match theirs {
        Ok(theirs) => {
            assert!(serde_json::from_str(&written).ok().is_none_or(|ours| is_same_json(&ours, &theirs)));
        }
        // What JavaScript reads and `serde_json` does not.
        Err(error) => {
            let known = ["out of range", "surrogate", "hex escape", "recursion"];
            assert!(known.iter().any(|why| error.to_string().contains(why)), "{error}");
        }
    }
}

/// Both ways to read a file give the same events, each proves its id, and together they give the entry back.
pub fn session(input: &[u8]) {
    let scratch = Scratch::new();
    let path = scratch.write("session.jsonl", input);
    let Ok(session) = Session::open(&path, None) else { return };
    let (mut streamed, mut all) = (Vec::new(), Vec::new());
    let collect = |event| {
        streamed.push(event);
        Ok(())
    };
    Session::stream_events(&path, collect).unwrap();
    for index in 0..session.entries().len() {
        let (events, line) = (session.events(index).unwrap(), session.line(index).unwrap());
        assert_eq!(event::rebuild(&events).unwrap(), canonical::parse(&line).unwrap().value);
        for event in events {
            assert_eq!(Event::check(&event.id, event.text.clone().into()).as_ref(), Ok(&event));
            all.push(event);
        }
    }
    assert_eq!(streamed, all);
    let branch = session.branch(&Leaf::Last).unwrap();
    let transcript = Transcript::of(&session, &branch, 0..branch.len()).unwrap();
    assert!(without_middle(&transcript.render(), 500).len() <= 520);
}

/// A session, and what is appended to it. The tree is the same with no cache, a sound one and a damaged one.
pub fn tree(input: &[u8]) {
    let (scratch, [first, appended]) = (Scratch::new(), parts(input));
    // Only a long file is cached.
    let start = format!("{{\"type\":\"session\",\"version\":3,\"id\":\"s\"}}\n{{{}\n", "x".repeat(256 << 10));
    let cache = &scratch.places.cache;
    for text in [format!("{start}{first}"), format!("{start}{first}{appended}")] {
        let path = scratch.write("session.jsonl", text);
        let read = |cache| {
            let session = Session::open(&path, cache).unwrap();
            let events: Vec<_> = (0..session.entries().len()).map(|at| session.events(at).unwrap()).collect();
            (session.entries().to_vec(), session.damaged_lines().to_vec(), events)
        };
        let uncached = read(None);
        assert_eq!(read(Some(cache)), uncached);
        assert_eq!(cache.read_dir().unwrap().count(), 1);
        assert_eq!(read(Some(cache)), uncached);
        scratch.damage_cache(&input[input.len().saturating_sub(4)..]);
        assert_eq!(read(Some(cache)), uncached);
    }
}

/// An event or an archive's manifest from a server is accepted only in its one exact form.
pub fn stored(input: &[u8]) {
    let [event, manifest] = parts(input);
    let id = canonical::parse(&event).ok().and_then(|it| Some(it.value.text("eventId")?.into_owned()));
    if let Ok(checked) = Event::check(&id.unwrap_or_default(), event.clone().into()) {
        assert_eq!(checked.value().to_text(), event);
        event::rebuild(&[checked]);
    }
    assert!(ArchiveManifest::parse(manifest.as_bytes()).is_none_or(|read| read.to_text() == manifest));
}

/// The settings, the credentials, an ACK file and a journal. What was read is read again after a save.
pub fn state(input: &[u8]) {
    let (scratch, [config, client, ack, journal]) = (Scratch::new(), parts(input));
    scratch.write(".pi/pi-openviking.jsonc", config);
    scratch.write(".pi/openviking/ovcli.conf", client);
    let Some(env) = env(&scratch) else { return };
    let load = || Ack::load(&env, "user", "s");
    scratch.write(&load().path, ack);
    let ack = load();
    ack.save().unwrap();
    assert_eq!(load().leaves(), ack.leaves());
    let load = || SyncJournal::load(&env, Path::new("/session.jsonl"), "s");
    scratch.write(load().path(&env), journal);
    let journal = load();
    journal.save(&env).unwrap();
    assert_eq!(SyncJournal::load(&env, &journal.file, "s"), journal);
}

/// A key between spaces is hidden, whatever stands around it.
pub fn mask(input: &[u8]) {
    let [before, after] = parts(input);
    let text = format!("{before} {KEY} {after}");
    for masked in [Sensitivity::Ordinary, Sensitivity::Secret, Sensitivity::EnvFile]
        .map(|topic| mask::about(topic, &text))
    {
        assert!(!masked.contains(&format!(" {KEY} ")), "{masked:?}");
    }
    let mut words = EnvWords::default();
    words.collect(&format!("{before}\nNAME=tide4buoy9\n"));
    assert!(!words.mask(&format!("{after} tide4buoy9 ")).ends_with(" tide4buoy9 "));
    mask::names_env_file(&text);
}

/// A checkpoint's overview, and a memory, which cannot close the block that it is recalled in.
pub fn recall_block(input: &[u8]) {
    let [text, uri] = parts(input);
    assert!(Sections::of(&text).items("Open Issues").iter().all(|item| text.contains(item)));
    let mut block = RecallBlock::for_prompt(2000);
    block.add(&text, &uri, 500);
    if let Some(block) = block.finish() {
        assert_printable(&block);
        assert_eq!(block.to_ascii_lowercase().matches("</openviking").count(), 1);
    }
}

/// `--since`, and the dates in a query.
pub fn dates(input: &[u8]) {
    let [text] = parts(input);
    let now = jiff::Timestamp::from_second(1_780_000_000).unwrap().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    for period in dates::parse(&text, &now).into_iter().chain(dates::mentioned(&text, 2025..2027)) {
        assert!(period.start <= period.end && !dates::years(&period).is_empty());
    }
}

/// A query and a past prompt. Highlights lie in the excerpt, and a damaged cache changes no hit.
pub fn history(input: &[u8]) {
    let (scratch, [query, prompt]) = (Scratch::new(), parts(input));
    write_session(&scratch, &prompt);
    let env = env(&scratch).unwrap();
    let search = HistorySearch {
        meaning: None,
        query: &query,
        limit: 3,
        scope: SearchScope { all_projects: true, ..SearchScope::default() },
        index: pi_openviking::history::OpenedIndex::default(),
        period: dates::ALWAYS,
        budget: IndexingBudget::Complete,
        excerpt: [ExcerptSize::ByRank, ExcerptSize::Chars(20 + input.len() % 200)][input.len() % 2],
        for_model: true,
        strong_only: false,
        is_typing: true,
        admit: &|_| true,
    };
    let hits = || search.run(&env, &Silent).unwrap();
    let first = hits();
    for hit in &first {
        assert_printable(&hit.text);
        assert!((0.0..=1.0).contains(&hit.score));
        assert!(hit.highlights.as_flattened().iter().chain([&hit.text.chars().count()]).is_sorted());
    }
    scratch.damage_cache(input);
    assert_eq!(json!(hits()), json!(first));
}

/// A pattern that covers a folder covers what is below it, and so does the folder's own path.
pub fn bypass(input: &[u8]) {
    let [pattern, folder] = parts(input);
    let (pattern, folder) = (head(&pattern, 1000), head(&folder, 1000));
    let (home, folder) = (Path::new("/people/ada"), Path::new("/people/ada").join(folder.replace("..", "")));
    let covers =
        |pattern: &str, folder: &Path| config::matching_pattern(&[pattern.into()], folder, home).is_some();
    let below = folder.join("below");
    assert!(!covers(pattern, &folder) || covers(pattern, &below));
    let own = folder.to_string_lossy();
    assert!(own.contains('*') || own.trim() != own || covers(&own, &below));
}

/// A repository's key is fit for a URI, and its name has no password, in any git config.
pub fn git(input: &[u8]) {
    let (scratch, [config, password]) = (Scratch::new(), parts(input));
    scratch.write("project/.git/HEAD", "");
    let of = |config: &str| {
        scratch.write("project/.git/config", config);
        Repository::of(&pi_openviking::config::Home::new(&scratch.places), &scratch.places.project)
    };
    let repository = of(&config);
    assert!(repository.key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
    assert!(config.contains('\u{feff}') || of(&crate::from_windows(&config)) == repository);
    // These would end the address or the line.
    let password = password.replace(['/', '\n', '#', ';', '?', '"', '\\'], "");
    let config = format!("[remote \"origin\"]\n\turl = https://user:{password}@example.org/a/b.git\n");
    assert_eq!(of(&config).name, "example.org/a/b");
}

/// A purge finds a text in each session that holds it.
pub fn matcher(input: &[u8]) {
    let (scratch, [text, around]) = (Scratch::new(), parts(input));
    let Ok(matcher) = TextMatcher::new(&text) else { return };
    let prompt = format!("{around}{text}{around}");
    for prompt in [json!({ "nested": prompt }).to_string(), prompt] {
        let file = write_session(&scratch, &prompt);
        assert!(matcher.is_in_session(&file).unwrap() && matcher.is_in_file(&file).unwrap());
    }
}

/// The reader of shell commands objects in one line, and only to a `viking:` address.
pub fn guard(input: &[u8]) {
    let [command] = parts(input);
    if let Some(objection) = guard::objection("bash", &json!({ "command": command })) {
        assert_printable(&objection);
        assert!(objection.to_ascii_lowercase().starts_with("viking://") && !objection.contains('\n'));
    }
}
