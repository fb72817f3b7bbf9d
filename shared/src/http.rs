//! HTTP clients with a deadline, no redirects and no proxy for loopback, and helpers for URLs and headers.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
pub use reqwest::Url;
use reqwest::blocking::{Client, ClientBuilder};

/// Whether `url` points at this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// `text` without the user and password, if it is a URL that has them.
pub fn without_credentials(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    // A source may begin with its kind, as in `git:https://`.
    let (kind, address) = text.split_at(scheme.rfind(':').map_or(0, |at| at + 1));
    match Url::parse(address) {
        Ok(mut url) if url.password().is_some() || (url.scheme() != "ssh" && !url.username().is_empty()) => {
            let _ = (url.set_username(""), url.set_password(None));
            format!("{kind}{url}")
        }
        // A `/`, `#` or `?` in a password makes the URL invalid, and the error that follows would show it.
        Err(_)
            if !scheme.contains(' ') && rest.split('/').next().is_some_and(|start| start.contains(':')) =>
        {
            rest.rsplit_once('@').map_or_else(|| text.into(), |(_, place)| format!("{scheme}://{place}"))
        }
        _ => text.into(),
    }
}

/// A client for the one service at `base`. Every request ends by `deadline`, loopback skips any
/// proxy, and redirects are not followed, so a key goes only to the host it was meant for.
pub fn client(base: &Url, deadline: Duration) -> Result<Client> {
    Ok(builder(base, deadline).build()?)
}

/// The settings of [`client`], for a caller that adds to them.
pub fn builder(base: &Url, deadline: Duration) -> ClientBuilder {
    // The blocking client's own timeout is for each read, and the inner one's for the whole request.
    let mut builder = ClientBuilder::from(reqwest::Client::builder().timeout(deadline))
        .timeout(deadline)
        // Servers close an idle connection after about 5 s, and a request sent just then is lost.
        .pool_idle_timeout(Duration::from_secs(2))
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("pi-toolkit/", env!("CARGO_PKG_VERSION")));
    if is_loopback(base) {
        builder = builder.no_proxy();
        if base.scheme() == "http" {
            // Loading the system's certificates takes longer than a local request.
            builder = builder.tls_certs_only([]);
        }
    }
    builder
}

/// Caps a pause that a server asks for, since callers add it to the present moment.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_hours(24 * 365);

/// The pause that a response asks for, given a way to look up its headers.
pub fn asked_wait<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Duration> {
    let number = |name| header(name)?.trim().parse::<f64>().ok();
    let until = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header("retry-after")?).ok()?;
        Some((date.as_millisecond() - jiff::Timestamp::now().as_millisecond()).max(0) as f64 / 1000.0)
    };
    let seconds =
        number("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| number("retry-after")).or_else(until)?;
    Duration::try_from_secs_f64(seconds).ok().map(|wait| wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_removed_even_from_a_url_that_it_makes_invalid() {
        for password in ["word", "p@ss", "p/ss", "p#ss", "p?ss"] {
            for kind in ["", "npm:", "git+"] {
                let shown = without_credentials(&format!("{kind}https://ada:{password}@example.org/a"));
                assert_eq!(shown, format!("{kind}https://example.org/a"));
            }
        }
        for text in ["ssh://git@example.org/a", "https://example.org:8/a@v1", "see https://a.org:8 or b@c"] {
            assert_eq!(without_credentials(text), text);
        }
    }

    #[test]
    fn a_reply_that_trickles_ends_at_the_deadline() {
        use std::io::{Read, Write};
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url: Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        std::thread::spawn(move || -> std::io::Result<()> {
            let (mut peer, _) = listener.accept()?;
            peer.read_exact(&mut [0])?;
            peer.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1000\r\n\r\n")?;
            (0..1000).try_for_each(|_| {
                std::thread::sleep(Duration::from_millis(10));
                peer.write_all(b"x")
            })
        });
        let reply = client(&url, Duration::from_millis(300)).unwrap().get(url).send();
        assert!(!reply.is_ok_and(|mut reply| reply.read_exact(&mut [0; 1000]).is_ok()));
    }

    #[test]
    fn loopback_is_recognised_by_address_or_exact_name() {
        let loopback = |url: &str| is_loopback(&url.parse().unwrap());
        assert!(loopback("http://127.0.0.2:1") && loopback("http://[::1]") && loopback("http://LOCALHOST"));
        assert!(!loopback("http://localhost.example.com"));
    }
}
