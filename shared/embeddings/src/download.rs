//! Fetches a model's files from the Hugging Face hub, or from the mirror that `HF_ENDPOINT` names.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::header::RANGE;
use reqwest::redirect::Policy;
use shared::http::{self, Url};
use shared::{Observer, Places, Problem};

use crate::catalog::{HubFile, HubModel, PUBLISHER};

const DEADLINE: Duration = Duration::from_hours(6);
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
/// A download is given up after this many attempts in a row that bring nothing new.
const ATTEMPTS: u32 = 3;
/// A hub that asks for a longer wait is left for the user to try later.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub fn hub_address(places: &Places) -> Result<Url, Problem> {
    let written = places.var("HF_ENDPOINT").unwrap_or("https://huggingface.co");
    let url = Url::parse(written.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Problem::new("config", "HF_ENDPOINT must start with http:// or https://"))
}

/// Why an attempt ended early, and the pause after which another may succeed.
struct Interruption(String, Option<Duration>);

pub fn download(hub: &Url, model: &HubModel, file: &HubFile, observer: &dyn Observer) -> Result<Vec<u8>> {
    let mut url = hub.clone();
    let base = hub.path().trim_end_matches('/');
    url.set_path(&format!("{base}/{PUBLISHER}/{}/resolve/{}/{}", model.name, model.revision, file.name));
    // The hub redirects large files to other hosts. What comes back is trusted only for its checksum.
    let client = http::builder(hub, DEADLINE).timeout(LONGEST_SILENCE).redirect(Policy::default()).build()?;
    let (mut bytes, mut furthest, mut failures) = (Vec::with_capacity(file.size as usize), 0, 0);
    while let Err(Interruption(why, pause)) = attempt(&client, &url, file, &mut bytes, observer) {
        failures = if bytes.len() > furthest { 1 } else { failures + 1 };
        furthest = furthest.max(bytes.len());
        let Some(pause) = pause.filter(|&pause| failures < ATTEMPTS && pause <= LONGEST_PAUSE) else {
            let message = format!("cannot download {}: {why}", http::without_credentials(url.as_str()));
            let hint = "try again, set HF_ENDPOINT to a mirror or HTTPS_PROXY to a proxy, or give a folder with --from";
            bail!(Problem::new("network", message).hint(hint));
        };
        std::thread::sleep(pause);
    }
    Ok(bytes)
}

/// Adds to `bytes` until they have the file's size, or until the hub says that there are no more.
fn attempt(
    client: &Client,
    url: &Url,
    file: &HubFile,
    bytes: &mut Vec<u8>,
    observer: &dyn Observer,
) -> Result<(), Interruption> {
    let pause = Some(Duration::from_secs(1));
    let broken = |error: anyhow::Error| Interruption(error.root_cause().to_string(), pause);
    let mut request = client.get(url.clone());
    if !bytes.is_empty() {
        request = request.header(RANGE, format!("bytes={}-", bytes.len()));
    }
    let mut response = request.send().map_err(|error| broken(error.without_url().into()))?;
    match response.status() {
        StatusCode::OK => bytes.clear(),
        StatusCode::PARTIAL_CONTENT => {}
        status => {
            let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
            let asked = http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
            return Err(Interruption(format!("HTTP {status}"), asked.or(pause).filter(|_| is_passing)));
        }
    }
    let label = format!("Downloading {} (MB)", file.name);
    loop {
        let wanted = (file.size - bytes.len() as u64).min(1_000_000);
        if response.by_ref().take(wanted).read_to_end(bytes).map_err(|error| broken(error.into()))? == 0 {
            return Ok(());
        }
        observer.progress(&label, (bytes.len() as u64).div_ceil(1_000_000), file.size.div_ceil(1_000_000));
    }
}
