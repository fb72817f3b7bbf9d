//! Which server to talk to, and as whom: the environment, then `ovcli.conf`, then `ov.conf`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use shared::config::{ConfigScope, Layer, ShownSettings};
use shared::http::{self, Url};
use shared::{Observer, Places, Problem, links};

use super::Home;

const VARIABLES: [&str; 8] =
    ["URL", "BASE_URL", "MCP_URL", "BEARER_TOKEN", "API_KEY", "ACCOUNT", "USER", "PEER_ID"];
const CLIENT_KEYS: [&str; 8] =
    ["url", "api_key", "account", "account_id", "user", "user_id", "actor_peer_id", "peer_id"];

#[derive(Clone)]
pub struct Credentials {
    /// The address as the user typed it, without final slashes. It is not normalised further, because the
    /// names of the ACK files are derived from it.
    pub url: String,
    /// Nothing names a server or a key, so `url` is only where one would be.
    pub is_default: bool,
    pub key: Option<String>,
    pub account: Option<String>,
    pub user: Option<String>,
    pub peer: Option<String>,
    /// The file with a key that is not sent, because it belongs to another server.
    pub withheld: Option<String>,
    pub shown: ShownSettings,
}

/// A value, and the variable or file that gave it.
type SourcedValue = Option<(String, String)>;

#[derive(Default)]
struct CredentialsFile {
    path: PathBuf,
    values: Value,
    /// Why the file could not be read.
    error: Option<anyhow::Error>,
}

impl CredentialsFile {
    fn read(path: PathBuf) -> Self {
        match Layer::read_json(path.clone(), ConfigScope::User) {
            Ok(layer) if !layer.values.is_empty() => Self { path, values: layer.values.into(), error: None },
            other => Self { path, values: Value::Null, error: other.err() },
        }
    }

    fn find(&self, pointers: &[&str]) -> SourcedValue {
        let value = pointers.iter().find_map(|pointer| non_empty(self.values.pointer(pointer)?.as_str()?))?;
        Some((value, self.path.display().to_string()))
    }

    fn has_client_keys(&self) -> bool {
        CLIENT_KEYS.iter().any(|key| self.values[key].is_string())
    }
}

fn non_empty(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(Into::into)
}

impl Credentials {
    /// A mistyped path or a damaged file is an error: it must not send sessions to the default server in
    /// place of the one that was meant.
    pub fn resolve(places: &Places, home: &Home, observer: &dyn Observer) -> Result<Self> {
        let variable = |names: &[&str]| -> SourcedValue {
            let mut names = names.iter().map(|name| format!("OPENVIKING_{name}"));
            names.find_map(|name| Some((non_empty(places.var(&name)?)?, name)))
        };
        let path = |name| match variable(&[name]).map(|(path, name)| (places.resolve(path), name)) {
            Some((path, name)) if !links::exists(&path)? => {
                let message = format!("{name} names {}, which does not exist", path.display());
                Err(Problem::new("config", message).hint("correct the variable, or unset it"))
            }
            named => Ok(named.map(|(path, _)| path)),
        };
        let (cli_path, ov_path) = (path("CLI_CONFIG_FILE")?, path("CONFIG_FILE")?);
        let only_ov_named = ov_path.is_some() && cli_path.is_none();
        let mut cli = CredentialsFile::read(cli_path.unwrap_or_else(|| home.client_conf()));
        let mut ov = CredentialsFile::read(ov_path.unwrap_or_else(|| home.server_conf()));
        if only_ov_named && !ov.values["server"].is_object() && ov.has_client_keys() {
            cli = std::mem::take(&mut ov);
        }

        let mode =
            variable(&["CREDENTIAL_SOURCE", "CREDENTIALS_SOURCE"]).map(|(mode, _)| mode.to_lowercase());
        let files_only = matches!(mode.as_deref(), Some("cli" | "ovcli" | "file" | "config"));
        let env_first = matches!(mode.as_deref(), Some("env" | "environment"));
        let cli_decides =
            files_only || (!env_first && variable(&VARIABLES).is_none() && cli.has_client_keys());
        let env = |names: &[&str]| variable(names).filter(|_| !files_only);

        let cli_url = cli.find(&["/url"]);
        let ov_url = ov.find(&["/server/url"]).unwrap_or_else(|| {
            let source = if ov.values.is_null() { "default".into() } else { ov.path.display().to_string() };
            (local_url(&ov.values), source)
        });
        let mut url = env(&["URL", "BASE_URL"]);
        for (file, own) in [(&mut cli, cli_url.clone().filter(|_| !env_first)), (&mut ov, None)] {
            match file.error.take() {
                Some(error) if url.is_none() || Problem::describe(&error).kind == links::BROKEN => {
                    return Err(error);
                }
                Some(error) => observer.warn(&format!("{error:#}; it is ignored")),
                None => url = url.or(own),
            }
        }
        let url = url.unwrap_or(ov_url.clone());
        let url = (url.0.trim_end_matches('/').to_owned(), url.1);

        // A key in a file goes only to the server that the file describes.
        let root_key = ov.find(&["/server/root_api_key"]);
        let is_ov_server = same_server(&url.0, &ov_url.0) || same_server(&url.0, &local_url(&ov.values));
        let cli_key = cli.find(&["/api_key"]).map(|key| {
            let is_root = root_key.as_ref().is_some_and(|root| root.0 == key.0);
            let belongs =
                cli_url.as_ref().map_or(is_ov_server || !is_root, |own| same_server(&url.0, &own.0));
            (key, belongs)
        });
        let in_files = [cli_key, root_key.filter(|_| !cli_decides).map(|key| (key, is_ov_server))];
        let in_files = || in_files.iter().flatten();
        let key = env(&["BEARER_TOKEN", "API_KEY"]).or(in_files().find(|key| key.1).map(|key| key.0.clone()));
        let withheld = in_files().next().filter(|_| key.is_none()).map(|((_, file), _)| file.clone());

        let mut shown = ShownSettings::default();
        let mut keep = |name: &str, found: SourcedValue| {
            let (value, source) = found.map_or((None, "default".into()), |(value, from)| (Some(value), from));
            shown.push(name, value.clone().into(), source);
            value
        };
        Ok(Self {
            is_default: url.1 == "default" && key.is_none() && cli.values.is_null(),
            url: keep("server.url", Some(url)).unwrap_or_default(),
            key: keep("server.apiKey", key),
            account: keep("server.account", env(&["ACCOUNT"]).or(cli.find(&["/account", "/account_id"]))),
            user: keep("server.user", env(&["USER"]).or(cli.find(&["/user", "/user_id"]))),
            peer: keep("server.peer", env(&["PEER_ID"]).or(cli.find(&["/actor_peer_id", "/peer_id"]))),
            withheld,
            shown,
        })
    }

    /// The address without any user name or password in it.
    pub fn shown_url(&self) -> String {
        http::without_credentials(&self.url)
    }
}

/// Where a server with this `ov.conf` answers on this machine.
pub fn local_url(conf: &Value) -> String {
    let server = &conf["server"];
    let host = match server["host"].as_str().map(str::trim) {
        None | Some("" | "0.0.0.0") => "127.0.0.1".into(),
        Some("::") => "[::1]".into(),
        Some(host) if host.contains(':') && !host.starts_with('[') => format!("[{host}]"),
        Some(host) => host.to_owned(),
    };
    let port = server["port"].as_f64().or_else(|| server["port"].as_str()?.trim().parse().ok());
    format!("http://{host}:{}", port.unwrap_or(1933.0))
}

/// Whether two addresses have the same scheme, host and port. `localhost` is 127.0.0.1.
pub fn same_server(left: &str, right: &str) -> bool {
    let parts = |text: &str| {
        let url = Url::parse(text).ok()?;
        let host = url.host_str().map(|host| if host == "localhost" { "127.0.0.1" } else { host })?;
        Some((url.scheme().to_owned(), host.to_owned(), url.port_or_known_default()))
    };
    parts(left).is_some_and(|left| Some(left) == parts(right))
}
