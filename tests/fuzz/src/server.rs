//! What `pi-openviking` reads from a server. Each target plays one, on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex};

use pi_openviking::config::observation_log::ObservationLog;
use pi_openviking::openviking::client::{Client, Dialect, Expect, Object, Presence};
use pi_openviking::recording::event::Event;
use pi_openviking::recording::server_storage::{EventStore, objects};
use serde_json::json;
use shared::Problem;
use shared::observer::Silent;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::{assert_printable, damaged};

const FOLDER: &str = "viking://f";

/// From a request's first line to the status and body of its answer.
type Script = Box<dyn FnMut(&str) -> (u16, Vec<u8>) + Send>;
static SCRIPT: Mutex<Option<Script>> = Mutex::new(None);

/// A client whose requests `script` answers. All inputs share the connections, or ports would run out.
fn playing(script: impl FnMut(&str) -> (u16, Vec<u8>) + Send + 'static) -> Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                std::thread::spawn(move || serve(&stream));
            }
        });
        Client::anonymous(&url, ObservationLog::default()).unwrap()
    });
    *SCRIPT.lock().unwrap() = Some(Box::new(script));
    CLIENT.clone()
}

fn serve(mut stream: &TcpStream) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head: Vec<_> =
            (&mut reader).lines().map_while(|it| it.ok().filter(|it| !it.is_empty())).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.read_exact(&mut vec![0; length.unwrap_or(0)]).ok()?;
        let (status, body) = SCRIPT.lock().unwrap().as_mut()?(head.first()?);
        let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body].concat()).ok()?;
    }
}

/// Each line is an answer: a status, a space and a body. They are played to each operation from a line
/// of its own on. Whatever they say, an error is fit to print, a listing stays in its folder, and
/// nothing counts as stored unless a successful answer names it or is it.
pub fn replies(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let answer = |line: &str| {
        let (status, body) = line.split_once(' ')?;
        Some((
            status.parse().ok().filter(|it| (200..600).contains(it) && ![204, 304].contains(it))?,
            body.into(),
        ))
    };
    let answers: Vec<(u16, String)> = text.lines().filter_map(answer).take(12).collect();
    let from = |first: usize, dialect| {
        let mut rest = answers.clone().into_iter().skip(first);
        let mut client = playing(move |_| rest.next().map_or((500, Vec::new()), |it| (it.0, it.1.into())));
        client.dialect = dialect;
        client
    };
    let is_vouched = |name: &str| {
        let plain = |body: &str| {
            serde_json::from_str(body).map_or(body.into(), |it: serde_json::Value| it.to_string())
        };
        answers
            .iter()
            .any(|(status, body)| *status < 300 && (body.contains(name) || plain(body).contains(name)))
    };

    assert!(told(from(0, Dialect::V0_5).health()).is_none_or(|health| health.healthy));
    for uri in told(from(1, Dialect::V0_5).list_all(FOLDER)).unwrap_or_default() {
        assert!(uri.starts_with("viking://f/") && is_vouched("viking://f/"));
    }
    let object = Object { uri: format!("{FOLDER}/mine"), bytes: b"mine".into() };
    for (first, dialect) in [(3, Dialect::V0_5), (5, Dialect::V0_4)] {
        let found = told(from(first, dialect).check(FOLDER, &[&object]));
        assert!(
            found.is_none_or(|found| found.len() == 1 && (found[0] != Presence::Same || is_vouched("mine")))
        );
        for expect in [Expect::Absent, Expect::Unknown { rivals: &[] }] {
            match told(from(first, dialect).create(FOLDER, 0, std::slice::from_ref(&object), expect))
                .as_deref()
            {
                Some([]) => assert!(is_vouched("mine")),
                Some(conflicts) => assert_eq!(conflicts, std::slice::from_ref(&object.uri)),
                None => {}
            }
        }
    }
}

fn told<T>(result: anyhow::Result<T>) -> Option<T> {
    result.map_err(|error| assert_printable(&Problem::describe(&error).with_hint())).ok()
}

/// However a folder's export is damaged, or whatever stands in for it, its events are read as they are.
pub fn export(input: &[u8]) {
    let events = (0..16).map(|n| Event::own(&n.to_string(), "note", None, "", &n));
    let stored: BTreeMap<_, _> =
        events.flat_map(|event| objects(FOLDER, &event)).map(|it| (it.uri, it.bytes)).collect();
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (uri, bytes) in &stored {
        zip.start_file(uri.replace(FOLDER, "f/files"), SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    let whole = zip.finish().unwrap().into_inner();
    for zip in [input.chunks(3).take(4).fold(whole, damaged), input.into()] {
        let held = stored.clone();
        let client = playing(move |request| {
            let rows = held.iter().map(|(uri, it)| json!({ "uri": uri, "size": it.len(), "isDir": false }));
            let body = match held.iter().find(|(uri, _)| request.contains(uri.rsplit('/').next().unwrap())) {
                Some((_, bytes)) => bytes.clone(),
                None if request.contains("/export") => zip.clone(),
                None => json!({ "result": rows.collect::<Vec<_>>() }).to_string().into(),
            };
            (200, body)
        });
        let mut read = BTreeMap::new();
        let store = EventStore { client: &client, folder: FOLDER, held: 0 };
        store
            .each_object(|_| true, &Silent, |uri, bytes| assert!(read.insert(uri, bytes).is_none()))
            .unwrap();
        assert_eq!(read, stored);
    }
}
