//! Calling the chat model of the managed server's `ov.conf`, against a mock on loopback.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use chat::{ChatResult, ChatUsage, Prompt, Transport};
use pi_openviking::config::observation_log::ObservationLog;
use pi_openviking::config::{Env, write_object};
use pi_openviking::openviking::managed_server::SetupChatModel;
use serde_json::{Value, json};
use shared::Places;
use shared::observer::Silent;
use tempfile::TempDir;

/// It states no expiry, so nothing tries to renew it.
const TOKEN: &str = "the-access-token";

/// A user whose managed server has `vlm`, and a mock that gives `replies` in turn and then falls silent.
struct User {
    env: Env,
    /// The head and the body of each request.
    requests: Receiver<(String, Value)>,
    _folder: TempDir,
}

impl User {
    /// The mock's port is in the variable `PORT`.
    fn new(vlm: &Value, replies: Vec<(u16, String)>) -> Self {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            let mut replies = replies.into_iter();
            for socket in listener.incoming().flatten() {
                let (mut reader, mut body) = (BufReader::new(&socket), String::new());
                let head: Vec<_> =
                    reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                reader.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
                let _ = sender.send((head.join("\n"), serde_json::from_str(&body).unwrap_or_default()));
                let _ = match replies.next() {
                    Some((status, reply)) => {
                        write!(
                            &socket,
                            "HTTP/1.1 {status} X\r\nconnection: close\r\nretry-after: 0\r\n\r\n{reply}"
                        )
                    }
                    None => reader.read_to_string(&mut body).map(drop),
                };
            }
        });
        let folder = TempDir::new().unwrap();
        let conf = json!({ "server": { "port": port }, "vlm": vlm });
        write_object(&folder.path().join(".pi/openviking/ov.conf"), &conf).unwrap();
        let variables = [
            ("OPENVIKING_URL".into(), format!("http://127.0.0.1:{port}")),
            ("PORT".into(), port.to_string()),
            ("KEY".into(), "secret".into()),
        ];
        let places = Places::new(folder.path().into(), folder.path().into(), variables.into());
        let env = Env::load(&places, ObservationLog::default(), &Silent).unwrap();
        Self { env, requests, _folder: folder }
    }

    fn of_codex(replies: Vec<(u16, String)>) -> Self {
        let vlm =
            json!({ "provider": "openai-codex", "model": "m", "api_base": "http://127.0.0.1:$PORT/codex/" });
        let user = Self::new(&vlm, replies);
        user.write(".codex/auth.json", &json!({ "tokens": { "access_token": TOKEN } }));
        user
    }

    fn write(&self, path: &str, object: &Value) {
        write_object(&self.env.places.home.join(path), object).unwrap();
    }

    fn model(&self) -> SetupChatModel {
        SetupChatModel::find(&self.env).unwrap()
    }

    /// The result, the usage, and the reason for each retry.
    fn ask(&self) -> (ChatResult, ChatUsage, Vec<String>) {
        let (model, retries) = (self.model().connect(&self.env).unwrap(), RefCell::new(Vec::new()));
        let prompt = Prompt { system: "Be brief.".into(), task: "Why?".into(), ..Prompt::default() };
        let (result, usage) = model.ask(&prompt, |reason| retries.borrow_mut().push(reason.to_owned()));
        (result, usage, retries.into_inner())
    }

    fn last_request(&self) -> (String, Value) {
        self.requests.try_iter().last().unwrap()
    }
}

fn stream(events: &[Value]) -> (u16, String) {
    (
        200,
        events
            .iter()
            .flat_map(|event| ["event: e\r\ndata: ".into(), event.to_string(), "\r\n\r\n".into()])
            .collect(),
    )
}

fn delta(text: &str) -> Value {
    json!({ "type": "response.output_text.delta", "delta": text })
}

fn completed(output: &[Value]) -> Value {
    let usage = json!({ "input_tokens": 30, "output_tokens": 7 });
    json!({ "type": "response.completed", "response": { "output": output, "usage": usage, "error": null } })
}

fn answer() -> (u16, String) {
    stream(&[delta("因为"), delta(" so."), completed(&[])])
}

fn refusal(status: u16, message: &str) -> (u16, String) {
    (status, json!({ "error": { "message": message } }).to_string())
}

fn endpoint(key: &str) -> Value {
    json!({ "provider": "openai", "model": "m", "api_base": "http://127.0.0.1:${PORT}/v1", "api_key": key })
}

fn endpoint_replies() -> Vec<(u16, String)> {
    let reply = json!({ "choices": [{ "message": { "content": "So." } }] });
    vec![(200, "{}".into()), (200, reply.to_string())]
}

#[test]
fn only_a_model_that_we_can_call_is_found() {
    let address = |vlm: Value| {
        let user = User::new(&vlm, vec![]);
        let Transport::Endpoint { base_url, .. } = SetupChatModel::find(&user.env)?.settings.transport else {
            panic!("it has no address");
        };
        Some(base_url.to_string())
    };
    let of = |provider: &str| json!({ "provider": provider, "model": "m" });
    assert_eq!(address(of(" OpenAI")).unwrap(), "https://api.openai.com/v1");
    assert_eq!(address(of("openai-codex")).unwrap(), "https://chatgpt.com/backend-api/codex");
    for vlm in [
        Value::Null,
        json!("openai"),
        json!({ "provider": "openai" }),
        of("litellm"),
        of("glm"),
        json!({ "provider": "openai", "model": "m", "api_base": "http://$UNSET/v1" }),
        json!({ "provider": "openai", "model": "m", "providers": { "openai": {} } }),
        json!({ "provider": "openai", "model": "m", "credentials": [{}] }),
    ] {
        assert_eq!(address(vlm.clone()), None, "{vlm}");
    }
    let mut user = User::new(&endpoint("k"), vec![]);
    user.env.credentials.url = "http://elsewhere.invalid".into();
    assert!(SetupChatModel::find(&user.env).is_none());
}

#[test]
fn an_endpoint_gets_the_key_that_the_server_would_send() {
    for (written, sent) in [("none", None), ("$KEY", Some("secret")), ("a-${KEY}-$b$", Some("a-secret-$b$"))]
    {
        let user = User::new(&endpoint(written), endpoint_replies());
        assert_eq!(user.ask().0.unwrap().text, "So.");
        let (head, _) = user.last_request();
        assert!(head.starts_with("POST /v1/chat/completions "));
        assert_eq!(head.lines().find_map(|line| line.strip_prefix("authorization: Bearer ")), sent);
    }
    let user = User::new(&endpoint("$UNSET"), vec![]);
    assert!(user.model().connect(&user.env).err().unwrap().contains("ov.conf names the variable UNSET"));
}

#[test]
fn the_servers_proxy_is_used() {
    let vlm = json!({ "provider": "openai", "model": "m", "api_base": "http://model.invalid/v1" });
    let mut user = User::new(&vlm, endpoint_replies());
    user.env.config.proxy.http = user.env.credentials.url.clone();
    assert_eq!(user.ask().0.unwrap().text, "So.");
    assert!(user.last_request().0.starts_with("POST http://model.invalid/v1/chat/completions "));
}

#[test]
fn codex_gets_the_servers_request_and_its_usage_is_counted() {
    let user = User::of_codex(vec![answer()]);
    let (result, usage, _) = user.ask();
    assert_eq!(result.unwrap().text, "因为 so.");
    assert_eq!((usage.calls, usage.input, usage.output, usage.estimated), (1, 30, 7, false));
    let (head, body) = user.last_request();
    assert!(head.starts_with("POST /codex/responses ") && head.contains(&format!("Bearer {TOKEN}")));
    let expected = json!({
        "model": "m", "instructions": "Be brief.", "input": [{ "role": "user", "content": "Why?" }],
        "reasoning": { "effort": "low" }, "store": false, "stream": true,
    });
    assert_eq!(body, expected);
}

#[test]
fn the_text_counts_once_wherever_it_comes() {
    let item = |kind: &str, text: &str| json!({ "type": kind, "content": [{ "text": text }] });
    let done = json!({ "type": "response.output_item.done", "item": item("message", "So.") });
    let whole = completed(&[item("reasoning", "Hm."), item("message", "So.")]);
    for events in [vec![whole.clone()], vec![done.clone(), completed(&[])], vec![delta("So."), done, whole]] {
        assert_eq!(User::of_codex(vec![stream(&events)]).ask().0.unwrap().text, "So.");
    }
}

#[test]
fn the_newest_login_is_used() {
    let user = User::of_codex(vec![answer(), answer()]);
    let codex = user.env.places.home.join(".codex/auth.json");
    let copy = json!({ "imported_from": codex, "tokens": { "access_token": "copied" } });
    user.write(".pi/openviking/codex_auth.json", &copy);
    for token in [TOKEN, "copied"] {
        assert!(user.ask().0.is_ok() && user.last_request().0.contains(&format!("Bearer {token}")));
        user.write(".codex/auth.json", &json!({}));
    }
    user.write(".pi/openviking/codex_auth.json", &json!({}));
    assert!(user.model().connect(&user.env).err().unwrap().contains("no Codex login"));
}

#[test]
fn an_error_event_is_judged_by_its_words() {
    let busy = json!({ "type": "error", "code": "server_error", "message": format!("Lost {TOKEN}") });
    let error = json!({ "code": "insufficient_quota", "message": "Pay first" });
    let spent = json!({ "type": "response.failed", "response": { "error": error } });
    let (result, _, retries) = User::of_codex(vec![stream(&[busy]), stream(&[spent])]).ask();
    assert_eq!(retries, ["Lost <hidden>"]);
    assert_eq!(result.unwrap_err().reason, "Pay first");
}

#[test]
fn a_cut_stream_is_paid_for_and_asked_for_again() {
    let (result, usage, retries) = User::of_codex(vec![stream(&[delta("Half")]), answer()]).ask();
    assert_eq!(retries, ["the reply broke off"]);
    assert_eq!(result.unwrap().text, "因为 so.");
    assert!(usage.calls == 2 && usage.input > 30 && usage.estimated);
}

#[test]
fn an_incomplete_reply_is_marked() {
    let events = [delta("Half"), json!({ "type": "response.incomplete", "response": {} })];
    let reply = User::of_codex(vec![stream(&events)]).ask().0.unwrap();
    assert_eq!((&*reply.text, reply.cut_off.as_deref()), ("Half", Some("the model's output limit")));
}

#[test]
fn a_refused_login_is_not_tried_again_or_shown() {
    let (result, usage, _) = User::of_codex(vec![refusal(401, &format!("Bad {TOKEN}"))]).ask();
    assert_eq!(result.unwrap_err().reason, "HTTP 401: Bad <hidden>; if this lasts, run `codex login`");
    assert_eq!((usage.calls, usage.tokens()), (1, 0));
}

#[test]
fn a_rate_limit_is_waited_for_but_a_spent_allowance_is_not() {
    let replies = vec![refusal(429, "Slow down"), refusal(429, "The usage limit has been reached")];
    let (result, _, retries) = User::of_codex(replies).ask();
    assert_eq!(retries, ["HTTP 429: Slow down"]);
    assert!(result.unwrap_err().reason.contains("usage limit"));
}

#[test]
fn a_silent_model_is_left_at_the_callers_deadline() {
    let user = User::of_codex(vec![]);
    let mut model = user.model();
    model.settings.timeout = Some(Duration::from_millis(200));
    let (result, usage) = model.connect(&user.env).unwrap().ask(&Prompt::default(), |_| {});
    assert!(result.unwrap_err().reason.contains("time limit") && usage.ms < 5000);
}

#[test]
fn an_expired_login_that_cannot_be_renewed_is_not_sent() {
    let user = User::of_codex(vec![]);
    // The claims are `{"exp":1}`. The renewal starts the running program, which here is no pi-openviking.
    user.write(".codex/auth.json", &json!({ "tokens": { "access_token": "e30.eyJleHAiOjF9.c2ln" } }));
    let error = user.model().connect(&user.env).err().unwrap();
    assert!(error.contains("has expired") && error.contains("`codex login`"), "{error}");
    assert!(user.requests.try_recv().is_err());
}
