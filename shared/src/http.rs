//! HTTP clients that keep the toolkit's promises about the network.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
pub use reqwest::Url;
use reqwest::blocking::Client;

/// Whether `url` points at this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// `text` without the user and password, if it is a URL that has them.
pub fn without_credentials(text: &str) -> String {
    match Url::parse(text) {
        Ok(mut url) if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) => {
            let _ = (url.set_username(""), url.set_password(None));
            url.into()
        }
        _ => text.into(),
    }
}

/// A client for the one service at `base`. Every request ends by `deadline`, loopback skips any
/// proxy, and redirects are not followed, so a key goes only to the host it was meant for.
pub fn client(base: &Url, deadline: Duration) -> Result<Client> {
    let mut builder = Client::builder()
        .timeout(deadline)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("pi-toolkit/", env!("CARGO_PKG_VERSION")));
    if is_loopback(base) {
        builder = builder.no_proxy();
        if base.scheme() == "http" {
            // Loading the system's certificates takes longer than a local request.
            builder = builder.tls_certs_only([]);
        }
    }
    Ok(builder.build()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_told_by_address_or_exact_name() {
        let loopback = |url: &str| is_loopback(&url.parse().unwrap());
        assert!(loopback("http://127.0.0.2:1") && loopback("http://[::1]") && loopback("http://LOCALHOST"));
        assert!(!loopback("http://localhost.example.com"));
    }
}
