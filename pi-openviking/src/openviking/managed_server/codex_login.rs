//! Keeping the Codex CLI's login valid for a server that borrows it.
//!
//! The server copies the login from Codex's `auth.json` and never renews it, so it lapses unless the user
//! runs Codex. A refresh token works once. We therefore renew the login as a second Codex would: in Codex's
//! own file, which both Codex and the server read again before they need a new token. Pi has a separate login.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;
use serde_json::{Value, json};
use shared::files::{self, WriteMode};
use shared::http::{self, Url};
use shared::lock::Lock;
use shared::{Places, Problem};

use super::ServerConf;
use crate::config::{Home, Proxy, read_state};
use crate::openviking::client::MODEL_UNAVAILABLE;

const TOKEN_URL: &str = "https://auth.openai.com/oauth/token";
/// The variables that override [`TOKEN_URL`] for Codex and for the server.
const TOKEN_URL_VARIABLES: [&str; 2] =
    ["CODEX_REFRESH_TOKEN_URL_OVERRIDE", "OPENVIKING_CODEX_OAUTH_TOKEN_URL"];
/// The public name of the Codex CLI, to which the login was issued.
const CLIENT_ID: &str = "app_EMoamEEZ73f0CkXaXp7hrann";
/// The server refuses a token with fewer seconds left.
const SERVER_MARGIN: i64 = 300;
/// A token is renewed with this many seconds left, so that it lasts through a call and its retries.
const RENEWAL_MARGIN: i64 = 1200;
const DEADLINE: Duration = Duration::from_mins(1);

/// Where the server keeps its copy of the login.
pub(super) fn server_copy(home: &Home, places: &Places) -> PathBuf {
    places.var("OPENVIKING_CODEX_AUTH_PATH").map_or(home.join("codex_auth.json"), |it| places.resolve(it))
}

/// Codex's `auth.json`, unless the server has a login of its own, which it renews by itself.
fn borrowed_file(home: &Home, places: &Places) -> Option<PathBuf> {
    if let Some(copy) = read_state::<Value>(&server_copy(home, places)) {
        return copy["imported_from"].as_str().map(|path| places.resolve(path));
    }
    let usual = || chat::agent::AgentProgram::Codex.home(places).join("auth.json");
    Some(places.var("OPENVIKING_CODEX_BOOTSTRAP_PATH").map_or_else(usual, |path| places.resolve(path)))
}

/// The login's access token. Codex's file comes first, since the server updates its copy only at a call.
pub(super) fn access_token(home: &Home, places: &Places) -> Option<String> {
    borrowed_file(home, places).into_iter().chain([server_copy(home, places)]).find_map(|file| {
        let login: Value = read_state(&file)?;
        Some(login["tokens"]["access_token"].as_str()?.trim().to_owned()).filter(|token| !token.is_empty())
    })
}

/// What the user is told before the server is set up with the login.
pub fn notice(home: &Home, places: &Places) -> Option<String> {
    Some(format!(
        "pi-openviking will rewrite Codex's {} whenever the login in it is about to expire. Only the tokens and \
         `last_refresh` change, and Codex stays logged in. `pi-openviking setup --chat none` ends this.",
        places.show(&borrowed_file(home, places)?)
    ))
}

/// The login in `file`, if its access token expires within `margin` seconds.
fn expiring(file: &Path, margin: i64) -> Option<Value> {
    let login: Value = read_state(file)?;
    let claims = login["tokens"]["access_token"].as_str()?.split('.').nth(1)?;
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD_INDIFFERENT.decode(claims).ok()?).ok()?;
    (claims["exp"].as_i64()? <= jiff::Timestamp::now().as_second() + margin).then_some(login)
}

/// Renews the login if the server depends on it and it is about to expire.
///
/// A separate process does that. Ours may be stopped at any moment, as when Pi ends, and if the old
/// token were spent and the new one not yet saved, the user would be logged out of Codex.
pub(super) fn keep_valid(conf: &ServerConf, home: &Home, places: &Places) -> Result<()> {
    let file = conf.uses_codex_login().then(|| borrowed_file(home, places)).flatten();
    let Some(file) = file.filter(|file| expiring(file, RENEWAL_MARGIN).is_some()) else { return Ok(()) };
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--json", "server", "renew-login"]).current_dir(&places.project).stdin(Stdio::null());
    let output = shared::process::detach(&mut command)
        .output()
        .context("cannot start the renewal of the Codex login")?;
    if output.status.success() || expiring(&file, SERVER_MARGIN).is_none() {
        return Ok(());
    }
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let cause = report["error"]["message"].as_str().unwrap_or("the renewal was stopped");
    let problem = Problem::new(MODEL_UNAVAILABLE, format!("the Codex login has expired: {cause}"));
    Err(problem.hint("if this lasts, run `codex login`; the server takes up the new login by itself").into())
}

/// Exchanges the refresh token, and saves the new tokens in Codex's file with all else in it unchanged.
pub fn renew(home: &Home, places: &Places, proxy: &Proxy) -> Result<()> {
    let _lock = Lock::acquire(&home.join("codex-renewal.lock"), DEADLINE * 2)?;
    // The file may be a link, which must not be replaced, so its target is written.
    let Some(Ok(file)) = borrowed_file(home, places).map(dunce::canonicalize) else { return Ok(()) };
    let Some(mut login) = expiring(&file, RENEWAL_MARGIN) else { return Ok(()) };
    // The old token is not spent unless a trial write shows that the new one can be saved.
    tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))
        .and_then(|mut trial| std::io::Write::write_all(&mut trial, &vec![0; 16 << 10]))
        .with_context(|| format!("cannot write {}", places.show(&file)))?;
    let tokens = exchange(&login["tokens"]["refresh_token"], places, proxy)?;
    if read_state::<Value>(&file).is_none_or(|now| now["tokens"] != login["tokens"]) {
        // The user logged in or out meanwhile.
        return Ok(());
    }
    for name in ["id_token", "access_token", "refresh_token"] {
        if tokens[name].as_str().is_some_and(|token| !token.is_empty()) {
            login["tokens"][name] = tokens[name].clone();
        }
    }
    login["last_refresh"] = shared::clock::now().into();
    // A secret is written for its owner alone, so any wider mode that the user chose is put back.
    let permissions = fs_err::metadata(&file)?.permissions();
    files::write_atomic(&file, format!("{login:#}").as_bytes(), WriteMode::Secret)?;
    Ok(fs_err::set_permissions(&file, permissions)?)
}

fn exchange(refresh_token: &Value, places: &Places, proxy: &Proxy) -> Result<Value> {
    let url = Url::parse(TOKEN_URL_VARIABLES.iter().find_map(|name| places.var(name)).unwrap_or(TOKEN_URL))?;
    let body =
        json!({ "client_id": CLIENT_ID, "grant_type": "refresh_token", "refresh_token": refresh_token });
    let request = super::network::client(&url, DEADLINE, Some(proxy))?.post(url.clone()).json(&body);
    let response = request.send().map_err(anyhow::Error::from).map_err(|error| {
        anyhow::anyhow!("cannot reach {}: {}", http::without_credentials(url.as_str()), error.root_cause())
    })?;
    let (status, answer) = (response.status(), response.json::<Value>().unwrap_or_default());
    let code = answer["error"]["code"].as_str().or(answer["error"].as_str()).unwrap_or("no new token");
    anyhow::ensure!(answer["access_token"].is_string(), "OpenAI did not renew it ({status}, {code})");
    Ok(answer)
}
