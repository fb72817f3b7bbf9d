//! How our downloads, and the programs that we run, reach the network. Loopback never goes through a proxy.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use reqwest::NoProxy;
use reqwest::blocking::{Client, Response};
use shared::http::{self, Url};
use shared::{Places, files};

use crate::config::Proxy;

/// Some Python libraries do not understand address ranges, so the usual address is named too.
const LOOPBACK: &str = "localhost,127.0.0.1,127.0.0.0/8,::1";
const DOWNLOAD_DEADLINE: Duration = Duration::from_mins(30);
const DOWNLOAD_LIMIT: u64 = 128 << 20;

/// A list for `NO_PROXY` with loopback added. Python understands `*` only when it stands alone.
pub(super) fn with_loopback(list: &str) -> String {
    if list.trim() == "*" { "*".into() } else { format!("{LOOPBACK},{list}").trim_end_matches(',').into() }
}

/// Has a program use the shell's proxy for all but loopback, where a package mirror may be.
pub(super) fn bypass_proxy_for_loopback(command: &mut Command, places: &Places) {
    // Programs differ in which spelling they prefer, so both get the same list.
    let list = with_loopback(places.var("no_proxy").or(places.var("NO_PROXY")).unwrap_or_default());
    command.env("no_proxy", &list).env("NO_PROXY", &list);
}

/// A client for `url` that goes through the shell's proxy. What we do on the server's behalf goes through
/// `server_proxy` instead, if that names one.
pub(super) fn client(url: &Url, deadline: Duration, server_proxy: Option<&Proxy>) -> Result<Client> {
    let mut builder = http::builder(url, deadline);
    if let Some(Proxy { http, https, no_proxy }) = server_proxy.filter(|_| !http::is_loopback(url)) {
        let address = if url.scheme() == "https" { https } else { http };
        if !address.is_empty() {
            builder = builder.proxy(reqwest::Proxy::all(address)?.no_proxy(NoProxy::from_string(no_proxy)));
        }
    }
    Ok(builder.build()?)
}

/// Fetches a public file. Redirects are followed here, because each address may need another proxy or none.
pub(super) fn download(address: &str, server_proxy: Option<&Proxy>) -> Result<Vec<u8>> {
    let mut url = Url::parse(address)?;
    for _ in 0..5 {
        let response = client(&url, DOWNLOAD_DEADLINE, server_proxy)?.get(url.clone()).send();
        let response = response.and_then(Response::error_for_status).map_err(reqwest::Error::without_url)?;
        match response.headers().get("location").filter(|_| response.status().is_redirection()) {
            Some(location) => url = url.join(location.to_str()?)?,
            None => return files::read_limited(response, DOWNLOAD_LIMIT, "the download"),
        }
    }
    anyhow::bail!("it redirects without end")
}
