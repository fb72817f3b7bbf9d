//! The parsers of `pi-brainstorm`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use pi_brainstorm::config::{Config, Participant};
use pi_brainstorm::meeting;
use pi_brainstorm::meeting::quotes::{self, Source};
use pi_brainstorm::meeting::stance::Stance;
use pi_brainstorm::page;
use pi_brainstorm::record::{Draft, Kind, Record, Shelf};
use pi_brainstorm::seat::endpoint::Endpoint;
use pi_brainstorm::seat::{Request, Route, Usage};
use serde_json::json;
use shared::observer::Silent;

use crate::{Scratch, assert_printable, from_windows, parts};

/// The config reads the same as Windows saves it, and a project's file never says what to run.
pub fn yaml(input: &[u8]) {
    let (scratch, [text]) = (Scratch::new(), parts(input));
    let load = |path: &str, text: &str| {
        let path = scratch.write(path, text);
        let config = Config::load(&scratch.places, &Silent).ok();
        std::fs::remove_file(path).unwrap();
        config
    };
    let as_users = |text: &str| format!("{:?}", load(".pi/agent/pi-brainstorm.yaml", text));
    if !text.contains(['\r', '\u{feff}']) {
        assert_eq!(as_users(&from_windows(&text)), as_users(&text));
    }
    for seat in load("project/.pi-brainstorm.yaml", &text).into_iter().flat_map(|config| config.participants)
    {
        assert!(seat.access.command.is_none() && seat.access.base_url.is_none());
    }
}

/// Line ends change no stance, and the closing lines count whatever stands before them.
pub fn stance(input: &[u8]) {
    let [reply] = parts(input);
    let parse = |reply: &str| Stance::parse(reply, false, &[Some("first"), Some("last")]);
    let stance = parse(&reply);
    assert!(stance.confidence.is_none_or(|percent| percent <= 100));
    stance.position.iter().chain(&stance.because).for_each(|text| assert_printable(text));
    if !reply.contains('\r') {
        assert_eq!(parse(&reply.replace('\n', "\r\n")), stance);
    }
    let closed = parse(&format!("{reply}\nPOSITION: Use a queue\nCONFIDENCE: 70"));
    assert_eq!((closed.position.as_deref(), closed.confidence), (Some("Use a queue"), Some(70)));
}

/// A summary and the entry that it quotes. No word passes as quoted that the entry lacks, and no
/// positions with different numbers pass as the same.
pub fn quotes(input: &[u8]) {
    let [summary, entry] = parts(input);
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let (_, found) = quotes::check(&summary, &[Source::new("0001", &entry).by("Peer A".into(), "Ada")]);
    let said = letters(&entry);
    for quote in found.iter().filter(|quote| quote.entry.is_some()) {
        assert!(quote.text.split(['.', '…']).all(|piece| said.contains(&letters(piece))), "{quote:?}");
    }
    let positions = ["a", "5 GB", "b", "50 GB"];
    for camp in meeting::camps::read(&summary, &positions).0.unwrap_or_default() {
        assert!(camp == ["a", "b"], "{camp:?} differ in their numbers");
    }
    assert_eq!(quotes::outside(&summary, str::to_owned), summary.lines().collect::<Vec<_>>().join("\n"));
}

fn new_record(scratch: &Scratch) -> Record {
    Shelf::new(&scratch.places).create(Kind::Brainstorm, "Topic", true, &[]).unwrap()
}

/// The page has no element that runs or fetches anything, and no link but to the web or to itself.
#[track_caller]
fn assert_inert(html: &str) {
    assert_printable(html);
    let body = html.split_once("<body>").expect("a body").1;
    for tag in body.split('<').skip(1).map(|rest| rest.split_once('>').expect("a whole tag").0) {
        let name = tag.split(' ').next().unwrap_or_default();
        assert!(!["script", "img", "iframe", "style", "link", "meta", "object"].contains(&name), "<{tag}>");
        let pieces: Vec<&str> = tag.split('"').collect();
        assert!(pieces.len() % 2 == 1, "<{tag}>");
        for pair in pieces.chunks_exact(2) {
            let is_odd_link =
                pair[0].ends_with("href=") && !pair[1].starts_with('#') && !pair[1].starts_with("http");
            assert!(!is_odd_link && !pair[0].contains(" on") && !pair[0].ends_with("src="), "<{tag}>");
        }
    }
}

/// A model's Markdown.
pub fn page(input: &[u8]) {
    static ABOUT: LazyLock<pi_brainstorm::record::About> =
        LazyLock::new(|| new_record(&Scratch::new()).about().unwrap());
    let [markdown] = parts(input);
    assert_inert(&page::render(&ABOUT, &[], None, Some(&markdown)));
}

/// An entry reads back as it was written, also through an index that was made again from the files.
pub fn entry(input: &[u8]) {
    let (scratch, [speaker, phase, summary, body]) = (Scratch::new(), parts(input));
    let record = new_record(&scratch);
    let draft =
        Draft { speaker: &speaker, phase: &phase, summary: &summary, body: &body, ..Draft::default() };
    let Ok(row) = record.append(&draft) else { return };
    let bodies = || record.entries(&Silent).unwrap().into_iter().map(|it| it.content).collect::<Vec<_>>();
    assert_eq!(bodies(), [&*body]);
    assert_printable(&std::fs::read_to_string(record.path().join("blackboard.md")).unwrap());
    assert_eq!(meeting::repair(&record).unwrap().rewritten, [""; 0]);
    std::fs::remove_file(record.path().join("index.jsonl")).unwrap();
    assert_eq!(meeting::repair(&record).unwrap().recovered, [row.path]);
    assert_eq!(bodies(), [&*body]);
}

/// A stranger's meeting folder can be shown, and one repair leaves nothing for a second.
pub fn meeting(input: &[u8]) {
    let scratch = Scratch::new();
    let record = new_record(&scratch);
    let names = [
        "meeting.json",
        "journal.jsonl",
        "index.jsonl",
        "manifest.json",
        "blackboard.md",
        "entries/0001-a-round_1.md",
    ];
    for (name, text) in names.iter().zip(parts::<6>(input)) {
        scratch.write(record.path().join(name), text);
    }
    let report = meeting::inspect(&record).ok().flatten();
    if let (Ok(about), Ok(entries)) = (record.about(), record.entries(&Silent)) {
        assert_inert(&page::render(&about, &entries, report.as_ref(), None));
    }
    report.map(|report| report.markdown());
    // A file that is still missing may come back from the journal once the index is whole.
    if meeting::repair(&record).is_ok_and(|repair| repair.missing.is_empty()) {
        assert_eq!(meeting::repair(&record).unwrap().rewritten, [""; 0]);
    }
}

/// What the server on this machine answers next.
static BODY: Mutex<Vec<u8>> = Mutex::new(Vec::new());

static ENDPOINT: LazyLock<Box<dyn Route>> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut seat = Participant::default();
    seat.access.base_url = format!("http://{}/v1", listener.local_addr().unwrap()).parse().ok();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || while answer(&socket).is_some() {});
        }
    });
    Endpoint::connect(&seat, &Scratch::new().places, &Silent).unwrap()
});

fn answer(mut socket: &std::net::TcpStream) -> Option<()> {
    let (mut reader, mut length) = (BufReader::new(socket), 0);
    loop {
        let line = reader.by_ref().lines().next()?.ok()?;
        if line.is_empty() {
            break;
        }
        length = line.strip_prefix("content-length: ").map_or(Some(length), |it| it.parse().ok())?;
    }
    reader.read_exact(&mut vec![0; length]).ok()?;
    let body = BODY.lock().unwrap().clone();
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
    socket.write_all(&[head.as_bytes(), &body].concat()).ok()
}

/// Any bytes as a reply; then the same text sent in events, which must arrive whole.
pub fn stream(input: &[u8]) {
    let call = |body: &[u8]| {
        let endpoint = &*ENDPOINT;
        *BODY.lock().unwrap() = body.into();
        let deadline = Instant::now() + Duration::from_mins(1);
        let request = Request { system: "", prompt: "", tools: false, room: 0, deadline };
        endpoint.call(&request, &mut Usage::default()).ok().map(|reply| reply.text)
    };
    call(input);
    let [text] = parts(input);
    let event = |piece| format!("data: {}\n\n", json!({ "choices": [{ "delta": { "content": piece } }] }));
    let events = text.split_inclusive('\n').map(event).collect::<String>() + "data: [DONE]\n\n";
    let events = if input.len().is_multiple_of(2) { events } else { from_windows(&events) };
    assert_eq!(call(events.as_bytes()), Some(text));
}
