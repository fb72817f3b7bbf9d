//! Admits whoever has the page's address, and no other site or program.

use std::sync::Mutex;

use anyhow::{Result, anyhow};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName};

use super::links;
use crate::canonical::identity::sha256_hex;

/// What a request must match. The token is in the path, since a cookie would also go to every other local port.
pub struct Gate {
    port: u16,
    token: String,
    /// The hashes of the tokens that lead to the real one once.
    tickets: Mutex<Vec<String>>,
}

pub enum Admission {
    /// The path after the token.
    Screen(String),
    Redirect(String),
}

fn random_token() -> Result<String> {
    let mut token = [0; 16];
    getrandom::fill(&mut token).map_err(|error| anyhow!("cannot make a random token: {error}"))?;
    Ok(hex::encode(token))
}

impl Gate {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { port, token: random_token()?, tickets: Mutex::default() })
    }

    /// The address of the first screen, or of what a `viking://` URI names.
    pub fn address(&self, uri: Option<&str>) -> String {
        self.address_with(&self.token, uri)
    }

    /// An address that works once. A browser is started with it, since any user can read a command line.
    pub fn ticket_address(&self, uri: Option<&str>) -> Result<String> {
        let ticket = random_token()?;
        self.tickets.lock().unwrap().push(sha256_hex(&ticket));
        Ok(self.address_with(&ticket, uri))
    }

    fn address_with(&self, token: &str, uri: Option<&str>) -> String {
        let screen = uri.map(|uri| links::link("open", &[("uri", uri)])).unwrap_or_default();
        format!("http://127.0.0.1:{}/{token}/{screen}", self.port)
    }

    /// `None` if the request is refused.
    pub fn admit(&self, request: &Request<Incoming>) -> Option<Admission> {
        let value = |name: HeaderName| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        // Another site may point its own name at 127.0.0.1, and then sends that name as the host.
        let host = value(header::HOST)?;
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        let is_own_host = ["127.0.0.1", "localhost"].contains(&name) && port == self.port.to_string();
        let is_own_origin = value(header::ORIGIN).is_none_or(|origin| origin == format!("http://{host}"));
        let (token, path) = request.uri().path().strip_prefix('/')?.split_once('/')?;
        // Hashes are compared, so that the time taken says nothing about the token.
        let hash = (is_own_host && is_own_origin).then(|| sha256_hex(token))?;
        if hash == sha256_hex(&self.token) {
            return Some(Admission::Screen(path.into()));
        }
        self.tickets.lock().unwrap().extract_if(.., |ticket| *ticket == hash).next()?;
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Admission::Redirect(format!("/{}/{path}{query}", self.token)))
    }
}
