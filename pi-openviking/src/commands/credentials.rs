//! The `credentials` command saves the server's address and key.

use anyhow::{Result, bail};
use dialoguer::{Input, Password, Select};
use pi_openviking::config::{ClientConf, Credentials, Home, local_url, same_server};
use pi_openviking::openviking::managed_server::ServerConf;
use serde_json::{Value, json};
use shared::cli::Answer;
use shared::http::{self, Url};
use shared::observer::Silent;
use shared::{Observer, Problem, files};

use super::Context;

const CLOUD_URL: &str = "https://api.vikingdb.cn-beijing.volces.com/openviking";

/// Choose the server and its key. With no flags it asks
#[derive(clap::Args, Default, PartialEq)]
pub struct Args {
    /// The address of a remote or team server
    #[arg(long)]
    url: Option<String>,
    /// Use the server that `setup` installed
    #[arg(long, conflicts_with = "url")]
    local: bool,
    /// Read the key from stdin, which keeps it out of the process list
    #[arg(long)]
    key_stdin: bool,
    /// Remove the key
    #[arg(long, conflicts_with = "key_stdin")]
    clear_key: bool,
    /// The account on a team server; empty removes it
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Your user on a team server; empty removes it
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let home = Home::new(cx.places);
        let path = cx.places.var("OPENVIKING_CLI_CONFIG_FILE").map(|path| cx.places.resolve(path.trim()));
        let mut client = ClientConf::read(path.unwrap_or_else(|| home.client_conf()))?;
        let conf = ServerConf::read(&home).ok().flatten();
        let local = conf.as_ref().map_or_else(|| local_url(&Value::Null), ServerConf::url);
        let current = client.get("url").unwrap_or(&local).to_owned();
        let asks = self == Self::default();
        if asks && !cx.ui.can_prompt() {
            let problem = Problem::new("usage", "there is no terminal to ask in");
            bail!(problem.hint("give --url URL and --key-stdin, or --local"));
        }

        let url = match self.url {
            _ if asks => ask_url(&local, &current)?,
            _ if self.local => local.clone(),
            url => url.unwrap_or(current),
        };
        let parsed = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed.ok_or_else(|| {
            Problem::new("usage", "the address is not an http:// or https:// URL")
                .hint("write it like https://ov.example.com")
        })?;
        client.point_at(&url, &local);
        let local_key = conf.as_ref().and_then(ServerConf::key).filter(|_| same_server(&url, &local));
        let is_key_saved = client.get("api_key").is_some();
        if self.key_stdin {
            let key = files::read_limited(std::io::stdin(), 64 << 10, "the key")?;
            client.set("api_key", Some(&files::decode(&key)));
        } else if self.clear_key {
            client.set("api_key", None);
        } else if local_key.is_some() && !is_key_saved {
            client.set("api_key", local_key);
        } else if asks && local_key.is_none() {
            let prompt = if is_key_saved { "Key (Enter keeps it, - removes it)" } else { "Key, if any" };
            match Password::new().with_prompt(prompt).allow_empty_password(true).interact()?.trim() {
                "" => {}
                key => client.set("api_key", Some(key).filter(|key| *key != "-")),
            }
        }
        for (name, value) in [("account", &self.account), ("user", &self.user)] {
            if value.is_some() {
                client.set(name, value.as_deref());
            }
        }
        let backup = client.write()?;

        let (shown, has_key) = (http::without_credentials(&url), client.get("api_key").is_some());
        if has_key && parsed.scheme() == "http" && !http::is_loopback(&parsed) {
            cx.ui.warn(
                "this address is not https, so the key and your sessions cross the network unencrypted",
            );
        }
        if Credentials::resolve(cx.places, &home, &Silent).is_ok_and(|it| !same_server(&it.url, &url)) {
            cx.ui.warn("an OPENVIKING_ variable overrides this address; `pi-openviking config` shows which");
        }
        let report = json!({ "path": client.path, "url": shown, "hasKey": has_key, "backup": backup });
        let key = if has_key { "with its key" } else { "with no key" };
        let saved = format!("Saved {shown} {key} in {}.", cx.places.show(&client.path));
        cx.ui.report(&report, |_| saved + "\n`pi-openviking status` tries it.")?;
        Ok(Answer::Yes)
    }
}

fn ask_url(local: &str, current: &str) -> Result<String> {
    let choices =
        [format!("This machine ({local})"), "Volcengine's OpenViking cloud".into(), "Another address".into()];
    let usual = if current == local { 0 } else { 2 };
    Ok(match Select::new().with_prompt("Server").items(&choices).default(usual).interact()? {
        0 => local.into(),
        1 => CLOUD_URL.into(),
        _ => Input::<String>::new().with_prompt("Its address").default(current.into()).interact_text()?,
    })
}
