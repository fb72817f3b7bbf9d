//! The parsers of `pi-brainstorm`.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};

use chat::endpoint::ChatEndpoint;
use chat::pi::{PiBridge, PiModel, PiRoute, bridge, connection};
use chat::{ChatRequest, ChatUsage, ModelSettings, Remedy, Route, Transport};
use pi_brainstorm::config::{BrainstormConfig, Participant};
use pi_brainstorm::html;
use pi_brainstorm::meeting;
use pi_brainstorm::meeting::position_parser::Stance;
use pi_brainstorm::meeting::quote_check::{self, QuotableText};
use pi_brainstorm::record::{MeetingKind, MeetingRecord, MeetingsDir, NewEntry};
use pi_brainstorm::review::{self, parts::ReadableChange};
use pi_brainstorm::roster::model_ranking;
use pi_brainstorm::seat::{self, pi_agent};
use serde_json::{Value, json};
use shared::observer::Silent;

use crate::{Scratch, assert_printable, from_windows, parts};

/// The config reads the same as Windows saves it, and a project's file never says what to run.
pub fn yaml(input: &[u8]) {
    let (scratch, [text]) = (Scratch::new(), parts(input));
    let load = |path: &str, text: &str| {
        let path = scratch.write(path, text);
        let config = BrainstormConfig::load(&scratch.places, &Silent).ok();
        std::fs::remove_file(path).unwrap();
        config
    };
    let as_users = |text: &str| format!("{:?}", load(".pi/agent/pi-brainstorm.yaml", text));
    if !text.contains(['\r', '\u{feff}']) {
        assert_eq!(as_users(&from_windows(&text)), as_users(&text));
    }
    for seat in load("project/.pi-brainstorm.yaml", &text).into_iter().flat_map(|config| config.participants)
    {
        assert!(matches!(seat.access.settings.transport, Transport::Pi));
    }
}

/// Line ends change no stance, and the closing lines count whatever stands before them.
pub fn stance(input: &[u8]) {
    let [reply] = parts(input);
    let parse =
        |reply: &str| Stance::parse(reply, false, &[Some("first"), Some("last")], &["Use a list".into()]);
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
    let (_, found) =
        quote_check::check(&summary, &[QuotableText::new("0001", &entry).by("Peer A".into(), "Ada")]);
    let said = letters(&entry);
    for quote in found.iter().filter(|quote| quote.entry.is_some() && !quote.paraphrase) {
        assert!(quote.text.split(['.', '…']).all(|piece| said.contains(&letters(piece))), "{quote:?}");
    }
    let positions = ["a", "5 GB", "b", "50 GB"];
    for group in meeting::position_groups::read(&summary, &positions).0.unwrap_or_default() {
        assert!(
            group.iter().filter(|position| position.contains("GB")).count() < 2,
            "{group:?} differ in their numbers"
        );
    }
    assert_eq!(
        quote_check::rewrite(&summary, str::to_owned, str::to_owned),
        summary.lines().collect::<Vec<_>>().join("\n")
    );
}

/// A diff. Every line of a file that is not left out reaches a part, under a name that the part lists.
pub fn diff(input: &[u8]) {
    let (scratch, [text]) = (Scratch::new(), parts(input));
    let Ok(files) = review::diff::parse(&text) else { return };
    let change = ReadableChange::new(files.clone(), &scratch.places);
    let is_whole = change.skipped.is_empty();
    let (setup, texts) = change.split(2000, None);
    for part in &texts {
        assert_printable(&part.text);
    }
    if is_whole && setup.skipped.is_empty() {
        let shown: usize = texts.iter().map(|part| part.text.lines().count()).sum();
        assert!(shown >= files.iter().map(|file| 1 + file.lines().count()).sum());
        assert!(setup.parts.iter().flatten().count() >= usize::from(!files.is_empty()));
    }
}

/// A reviewer's reply. Without the review's mark it is never a clean one, and its findings are single lines.
pub fn findings(input: &[u8]) {
    let [reply] = parts(input);
    let (found, fault) = review::reply::findings(&reply, "m4rk");
    assert!(reply.contains("m4rk") || (found.is_empty() && fault.is_some()));
    for text in found.iter().flat_map(|(finding, _)| [&finding.file, &finding.title, &finding.scenario]) {
        assert_printable(text);
        assert!(!text.contains('\n'));
    }
}

fn new_record(scratch: &Scratch) -> MeetingRecord {
    MeetingsDir::new(&scratch.places).create(MeetingKind::Brainstorm, "Topic", true, |_| Ok(())).unwrap()
}

/// The HTML export has no element that runs or fetches anything, and no link but to the web or to itself.
#[track_caller]
fn assert_inert(export: &html::HtmlExport) {
    let mut bytes = Vec::new();
    export.write(&mut bytes).unwrap();
    let html = str::from_utf8(&bytes).unwrap();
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
pub fn html(input: &[u8]) {
    static ABOUT: LazyLock<pi_brainstorm::record::MeetingInfo> =
        LazyLock::new(|| new_record(&Scratch::new()).info().unwrap());
    let [markdown] = parts(input);
    let body = &|_: &_| String::new();
    assert_inert(&html::HtmlExport {
        info: &ABOUT,
        rows: &[],
        body,
        report: None,
        conclusion: Some(&markdown),
    });
}

/// An entry reads back as it was written, also through an index that was made again from the files.
pub fn entry(input: &[u8]) {
    let (scratch, [speaker, phase, summary, body]) = (Scratch::new(), parts(input));
    let record = new_record(&scratch);
    let draft =
        NewEntry { speaker: &speaker, phase: &phase, summary: &summary, body: &body, ..NewEntry::default() };
    let Ok(row) = record.append(&draft) else { return };
    let bodies = || {
        record.index(usize::MAX).unwrap().rows.iter().map(record.bodies(&Silent).unwrap()).collect::<Vec<_>>()
    };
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
    if let (Ok(about), Ok(index), Ok(body)) =
        (record.info(), record.index(usize::MAX), record.bodies(&Silent))
    {
        let (rows, report) = (&index.rows, report.as_ref());
        assert_inert(&html::HtmlExport { info: &about, rows, body: &body, report, conclusion: None });
    }
    report.map(|report| report.markdown());
    if let Ok(first) = meeting::repair(&record) {
        let second = meeting::repair(&record).unwrap();
        assert!(second.rewritten.is_empty() && second.recovered.is_empty(), "{second:?}");
        assert_eq!(second.missing.len(), first.missing.len());
    }
}

/// What the server on this machine answers next.
static BODY: Mutex<Vec<u8>> = Mutex::new(Vec::new());

static ENDPOINT: LazyLock<ChatEndpoint> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base_url = format!("http://{}/v1", listener.local_addr().unwrap()).parse().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || while answer(&socket).is_some() {});
        }
    });
    ChatEndpoint::connect(&base_url, None, &ModelSettings::default(), &Scratch::new().places, &mut Vec::new())
        .unwrap()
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

const PATIENCE: Duration = Duration::from_mins(1);

fn request() -> ChatRequest<'static> {
    ChatRequest {
        earlier: &[],
        thread_id: None,
        system: "",
        prompt: "",
        tools: true,
        tool_tokens: 2000,
        answer_tokens: 500,
        narrowed_window: None,
        deadline: Instant::now() + PATIENCE,
    }
}

/// Any bytes as a reply; then the same text sent in events, which must arrive whole.
pub fn stream(input: &[u8]) {
    let call = |body: &[u8]| {
        let endpoint = &*ENDPOINT;
        *BODY.lock().unwrap() = body.into();
        endpoint.call(&request(), &mut ChatUsage::default()).ok().map(|reply| reply.text)
    };
    call(input);
    let [text] = parts(input);
    let event = |piece| format!("data: {}\n\n", json!({ "choices": [{ "delta": { "content": piece } }] }));
    let events = text.split_inclusive('\n').map(event).collect::<String>() + "data: [DONE]\n\n";
    let events = if input.len().is_multiple_of(2) { events } else { from_windows(&events) };
    assert_eq!(call(events.as_bytes()), Some(text));
}

/// A Pi that writes what `reply` makes of each request, and stops when that is `None`.
fn scripted_pi(mut reply: impl FnMut(&Value) -> Option<Vec<u8>> + Send + 'static) -> Arc<PiBridge> {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut writer = Some(writer);
    let send = move |request| match (reply(&request), &mut writer) {
        (Some(bytes), Some(writer)) => writer.write_all(&bytes).unwrap(),
        _ => writer = None,
    };
    PiBridge::hosted(send, chat::pi::bridge::records(reader))
}

fn result(request: &Value, result: &Value) -> Vec<u8> {
    format!("\n{}\n", json!({ "id": request["id"], "result": result })).into()
}

/// A line of `provider id price window` for each model. No number spoils the list, and the panel is
/// as large as the providers allow, with no model twice.
pub fn models(input: &[u8]) {
    let [list, wanted] = parts(input);
    let model = |line: &str| {
        let mut words = line.split(' ');
        let [provider, id, price, window] = std::array::from_fn(|_| words.next().unwrap_or_default());
        let [price, window] = [price, window].map(|number| number.parse().unwrap_or(f64::NAN));
        json!({ "provider": provider, "id": id, "price": price, "contextWindow": window, "current": line.ends_with('!') })
    };
    let listed: Value = list.lines().map(model).collect();
    let models = scripted_pi(move |request| Some(result(request, &listed))).models().unwrap();
    assert_eq!(models.len(), list.lines().count());
    let panel = model_ranking::default_panel(&models);
    let providers: HashSet<_> = models.iter().map(|model| &model.provider).collect();
    assert!((providers.len().min(4)..=4).contains(&panel.len()), "{panel:?}");
    assert_eq!(
        panel.iter().map(|model| (&model.provider, &model.id)).collect::<HashSet<_>>().len(),
        panel.len()
    );
    if let Some(model) = models.iter().find(|model| model.reference() == wanted && wanted.len() <= 100) {
        assert!(
            connection::nearest(&models, &wanted)
                .to_lowercase()
                .starts_with(&model.reference().to_lowercase())
        );
    }
}

/// Whatever else Pi writes, a request gets its own reply, and the end of Pi is no seat's fault.
/// Then each line is the result of a seat's call: its tools show no secret, and its calls end.
pub fn bridge(input: &[u8]) {
    let [text] = parts(input);
    let records: Vec<Value> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let notice =
        json!({ "method": "notify", "message": format!("pi-toolkit-chat {}", json!({ "result": text })) });
    let (output, (outbox, answers)) = ([input, format!("\n{notice}\n").as_bytes()].concat(), mpsc::channel());
    assert_eq!(bridge::rpc_replies(&*output, outbox).last(), Some(json!({ "result": text })));
    assert!(answers.iter().all(|record| record["cancelled"] == true && record.get("op").is_none()));

    let noise = if records.iter().any(|record| record["id"] == 1) { Vec::new() } else { input.to_owned() };
    let echo =
        scripted_pi(move |request| Some([noise.clone(), result(request, request.get("say")?)].concat()));
    assert_eq!(echo.request(json!({ "say": text }), PATIENCE).unwrap(), text);
    assert_eq!(echo.request(json!({}), PATIENCE).unwrap_err().remedy, Remedy::Abort);

    let (scratch, (asked, calls)) = (Scratch::new(), mpsc::channel());
    let secret = scratch.places.home.to_string_lossy().replace(|c: char| !c.is_alphanumeric(), "");
    for path in ["project/.env", "outside"] {
        scratch.write(path, &secret);
    }
    scratch.write("project/notes.md", "one\ntwo");
    let mut results = records.into_iter().cycle();
    let host = scripted_pi(move |request| {
        asked.send(request.to_string()).unwrap();
        Some(result(request, &results.next()?))
    });
    let route = PiRoute::new(host, PiModel::default(), &ModelSettings::default());
    let seat = seat::with_tools(route, &Participant::default(), &scratch.places).unwrap();
    let _ = seat.call(&request(), &mut ChatUsage::default());
    let calls: Vec<String> = calls.try_iter().collect();
    assert!(calls.len() <= 14 && calls.iter().all(|call| !call.contains(&secret)), "{calls:?}");
}

/// The events of a Pi agent. Its last message is the answer, and never an earlier one in its place.
pub fn agent(input: &[u8]) {
    let read = |more: &str| {
        let mut usage = ChatUsage::default();
        let answer = pi_agent::last_answer(&[input, b"\n", more.as_bytes()].concat(), None, &mut usage);
        (answer.and_then(Result::ok).map(|reply| reply.text), usage.calls)
    };
    let ([text], (answer, calls)) = (parts(input), read(""));
    let said = |role| {
        json!({ "type": "message_end", "message": { "role": role, "content": [{ "type": "text", "text": text }] } })
            .to_string()
    };
    assert_eq!(read(&said("toolResult")), (answer, calls));
    assert_eq!(read(&said("assistant")), (Some(text.clone()), calls + 1));
    assert_eq!(read(said("assistant").trim_end_matches('}')), (None, calls));
}

/// Flags of each kind that the slash commands have.
#[derive(Debug, clap::Parser)]
enum Slash {
    Debate {
        topic: String,
        #[arg(long)]
        auto: bool,
        #[arg(long, short)]
        model: Vec<String>,
        #[arg(long, short)]
        attach: Vec<PathBuf>,
    },
    Resume {
        meeting: String,
        #[arg(long, short)]
        feedback: Option<String>,
        #[arg(long)]
        conclude: bool,
    },
}

/// A slash command's line. No word is lost or made up, prose keeps its spacing, and a file is attached
/// only if it is named.
pub fn slash(input: &[u8]) {
    let (scratch, [line]) = (Scratch::new(), parts(input));
    scratch.write("project/a b.md", "text");
    let newest = MeetingsDir::new(&scratch.places)
        .create(MeetingKind::Debate, "T", true, |folder| folder.replace("meeting.json", [""]))
        .unwrap();
    let read = |command| pi_brainstorm::slash_command::read(command, &line, &scratch.places, &Silent).ok();
    let plain = !line.split_whitespace().any(|word| word.starts_with('-')) && line.trim() != "help";
    let assert_kept = |kept: String| {
        let typed: HashSet<&str> = line.split_whitespace().collect();
        let mut words = line.split_whitespace().filter(|word| !word.starts_with('-'));
        assert!(words.all(|word| kept.contains(word)), "{kept:?}");
        assert!(!plain || kept.split_whitespace().all(|word| typed.contains(word)), "{kept:?}");
    };
    // The topic keeps only the name of a file that is mentioned by its whole path.
    let has_path = ["@/", "@~", "@\"/", "@\"~"].iter().any(|start| line.contains(start));
    if let Some(Slash::Debate { topic, auto, model, attach }) = read("debate").filter(|_| !has_path) {
        assert!(!plain || (topic == line.trim() && model.is_empty()));
        assert!(!auto || line.split_whitespace().any(|word| word == "--auto"));
        assert!(!plain || attach.iter().all(|path| path.is_file() && line.contains('@')));
        let files = attach.iter().filter(|_| !plain).map(|path| path.display().to_string());
        assert_kept([topic].into_iter().chain(model).chain(files).collect::<Vec<_>>().join(" "));
    } else {
        assert!(!plain);
    }
    if let Some(Slash::Resume { meeting, feedback, .. }) = read("resume") {
        let is_typed = line.split_whitespace().any(|word| word == meeting);
        let named = if meeting == newest.name() && !is_typed { "" } else { &meeting };
        assert_kept(format!("{named} {}", feedback.unwrap_or_default()));
    }
}
