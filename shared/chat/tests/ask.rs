//! Asking a model from its settings alone, as any tool does.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use chat::fit::{self, Priority, PromptPart};
use chat::{ChatModel, InvalidSetting, ModelSettings, Prompt};
use serde_json::{Value, json};
use shared::Places;

fn connect(settings: &Value) -> ChatModel {
    let folder = std::env::temp_dir();
    let places =
        Places::new(folder.clone(), folder, [("PATH".into(), std::env::var("PATH").unwrap())].into());
    let settings = ModelSettings::parse(settings).unwrap();
    ChatModel::connect(settings, &places, &mut Vec::new(), |_| Err("there is no Pi here".into())).unwrap()
}

fn prompt(text: &str) -> Prompt {
    let parts = vec![PromptPart::new("the log", text, Priority::Current)];
    Prompt { system: "Be brief.".into(), parts, task: "What failed?".into(), ..Prompt::default() }
}

/// A server on loopback that gives `replies` in turn. Returns its address and the bodies that it is sent.
fn serve(replies: Vec<(u16, Value)>) -> (String, Receiver<String>) {
    let (listener, (sender, bodies)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for ((status, reply), socket) in replies.into_iter().zip(listener.incoming().flatten()) {
            let (mut reader, mut body) = (BufReader::new(&socket), String::new());
            let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let length =
                head.filter_map(|line| line.strip_prefix("content-length: ")?.parse::<u64>().ok()).sum();
            reader.take(length).read_to_string(&mut body).unwrap();
            sender.send(body).unwrap();
            write!(&socket, "HTTP/1.1 {status} X\r\nconnection: close\r\nretry-after: 0\r\n\r\n{reply}")
                .unwrap();
        }
    });
    (address, bodies)
}

#[test]
fn an_endpoint_is_retried_with_a_prompt_that_fits_and_its_usage_is_priced() {
    let choices = json!([{ "message": { "content": "<think>Hm.</think>The disk." } }]);
    let (address, bodies) = serve(vec![
        (200, json!({ "data": [{ "id": "small", "context_length": 2048 }] })),
        (503, json!({ "error": "no capacity for sk-12345678" })),
        (200, json!({ "choices": choices, "usage": { "prompt_tokens": 1000, "completion_tokens": 10 } })),
    ]);
    let cost = json!({ "input": 1000, "Output": "100000" });
    let model =
        connect(&json!({ "model": "small", "baseUrl": address, "apiKey": "sk-12345678", "cost": cost }));
    let retries = RefCell::new(Vec::new());
    let (reply, usage) =
        model.ask(&prompt(&"word ".repeat(9000)), |why| retries.borrow_mut().push(why.to_owned()));
    assert_eq!(reply.unwrap().text, "The disk.");
    assert_eq!(retries.into_inner(), ["HTTP 503: no capacity for <hidden>"]);
    assert_eq!((usage.calls, usage.input, usage.output, usage.cost), (2, 1000, 10, Some(2.0)));
    let sent = bodies.try_iter().last().unwrap();
    assert!(sent.contains("shortened to fit") && fit::tokens(&sent) < 2048, "{sent}");
}

#[cfg(unix)]
#[test]
fn a_command_reads_the_prompt_and_prints_the_answer() {
    let (reply, usage) = connect(&json!({ "command": ["cat"] })).ask(&prompt("full"), |_| {});
    assert_eq!(reply.unwrap().text, "Be brief.\n\n<item from=\"the log\">\nfull\n</item>\n\nWhat failed?");
    assert!(usage.estimated && usage.calls == 1);
}

#[test]
fn an_invalid_setting_names_its_key() {
    for (settings, expected) in [
        (json!({}), "model is missing"),
        (json!({ "model": "m", "apiKey": "k" }), "apiKey needs a `baseUrl` to be sent to"),
        (json!({ "baseUrl": "http://localhost", "command": "c" }), "command cannot stand beside `baseUrl`"),
        (json!({ "model": "m", "cost": { "input": 1 } }), "cost.output must be a number from 0 to 1000000"),
    ] {
        let InvalidSetting(key, why) = ModelSettings::parse(&settings).unwrap_err();
        assert_eq!(format!("{key} {why}"), expected);
    }
}
