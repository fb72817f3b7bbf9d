//! Connecting to a server: its health, and the headers that say who is asking.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use reqwest::header::HeaderValue;
use serde::{Deserialize, Serialize};

use super::version::check_version;
use super::{Client, Dialect};
use crate::config::Env;

/// How long a command waits for `/health`. A server that is down refuses at once, but one that is busy
/// summarising can take seconds.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How long the recorder waits for `/health`. It asks again every few seconds.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(2);
const ACCOUNT: &str = "x-openviking-account";
const USER: &str = "x-openviking-user";
const PEER: &str = "x-openviking-actor-peer";

/// The reply of `/health`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub healthy: bool,
    pub version: String,
    /// `dev` needs no key, `trusted` believes the user header, and `api_key` finds the user by the key.
    pub auth_mode: String,
}

impl Health {
    pub fn needs_no_key(&self) -> bool {
        self.auth_mode == "dev"
    }
}

/// A server that has answered.
#[derive(Clone)]
pub struct Server {
    pub health: Health,
    client: Client,
}

impl Server {
    /// Asks the configured server for its health, and refuses a release that does not work.
    pub fn connect(env: &Env, deadline: Duration) -> Result<Self> {
        let client = Client::configured(env)?;
        let mut probe = client.within(deadline);
        if shared::http::is_loopback(&probe.base) {
            // The route needs no key, and a trusted server logs a warning for a key without a user.
            probe.headers.clear();
        }
        let health = probe.health()?;
        check_version(&health.version)?;
        Ok(Self::new(client, health))
    }

    /// The configured server, without a request, for a caller that already knows its health.
    pub fn assume(env: &Env, health: Health) -> Result<Self> {
        Ok(Self::new(Client::configured(env)?, health))
    }

    fn new(mut client: Client, health: Health) -> Self {
        client.dialect = Dialect::of(&health.version);
        if health.auth_mode == "trusted" {
            // A trusted server requires both headers. `default` is where it stored data while it needed no key.
            for name in [ACCOUNT, USER] {
                client.headers.entry(name).or_insert(HeaderValue::from_static("default"));
            }
        }
        Self { health, client }
    }

    /// The same server with another deadline for each request.
    pub fn within(self, deadline: Duration) -> Self {
        Self { client: self.client.within(deadline), ..self }
    }

    pub fn dialect(&self) -> Dialect {
        self.client.dialect
    }

    /// A client that acts as the server user `user`.
    pub fn as_user(&self, user: &str) -> Result<Client> {
        self.client.clone().with_header(USER, Some(user))
    }

    /// The configured user, or else the one that the server takes us for.
    pub fn own_user(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct SystemStatus {
            user: Option<String>,
        }
        if let Some(user) = self.client.headers.get(USER) {
            return Ok(String::from_utf8_lossy(user.as_bytes()).into_owned());
        }
        let status: SystemStatus = self.client.get("/api/v1/system/status", &[])?.result()?;
        Ok(status.user.as_deref().map(str::trim).filter(|user| !user.is_empty()).unwrap_or("default").into())
    }
}

impl Client {
    fn configured(env: &Env) -> Result<Self> {
        let credentials = &env.credentials;
        let mut client = Self::anonymous(&credentials.url, env.log.clone())?;
        client.withheld_key_file.clone_from(&credentials.withheld);
        let bearer = credentials.key.as_ref().map(|key| format!("Bearer {key}"));
        client
            .with_header("authorization", bearer.as_deref())?
            .with_header(ACCOUNT, credentials.account.as_deref())?
            .with_header(USER, credentials.user.as_deref())?
            .with_peer(env.peer(&env.places.project).as_deref())
    }

    /// The same client, naming another peer or none.
    pub fn with_peer(self, peer: Option<&str>) -> Result<Self> {
        self.with_header(PEER, peer)
    }

    /// The same client as the account's administrator, a role that a server grants to its root key.
    pub fn into_admin(self) -> Result<Self> {
        self.with_header("x-openviking-role", Some("admin"))
    }

    pub fn health(&self) -> Result<Health> {
        let health: Health = self.send(Method::GET, "/health", &[], &[])?.document()?;
        ensure!(health.healthy, self.unreachable("it says that it is not healthy"));
        Ok(health)
    }
}
