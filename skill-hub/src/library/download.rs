//! Downloads a skill file, an archive, or the skills of a site's well-known index.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use itertools::Itertools;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use shared::folder::Folder;
use shared::http::{self, Url};
use shared::{Problem, files, text, threads};

use super::source::{is_file, without_secrets};
use super::unpack::{self, FILE_LIMIT};
use crate::skill::{FILE_NAME, folder_name};

const DEADLINE: Duration = Duration::from_mins(10);
const SILENCE: Duration = Duration::from_mins(1);
const MAX_REDIRECTS: usize = 10;
const MAX_INDEX_FILES: usize = 20_000;
/// All files of one index together, unpacked.
const INDEX_SIZE_LIMIT: u64 = 1 << 30;
const PARALLEL_REQUESTS: usize = 6;
const INDEX_PATHS: [&str; 2] = [".well-known/agent-skills/index.json", ".well-known/skills/index.json"];

#[derive(Deserialize)]
struct SiteIndex {
    skills: Vec<SiteSkill>,
}

/// The first version of the format lists `files`. The second has a `url` and its `digest`.
#[derive(Deserialize)]
struct SiteSkill {
    name: String,
    #[serde(default)]
    files: Vec<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    url: Option<String>,
    digest: Option<String>,
}

/// Makes requests, with one client for each server.
#[derive(Default)]
struct Downloader {
    clients: Mutex<HashMap<String, Client>>,
}

/// Puts what `address` offers in the new folder `into`, and gives a hash of it as its revision.
pub fn download(address: &str, into: &Path) -> Result<String> {
    let (url, downloader) = (Url::parse(address)?, Downloader::default());
    for path in INDEX_PATHS.iter().filter(|_| !is_file(url.path())) {
        let mut index = url.clone();
        index.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        // Many sites answer an unknown path with their front page, so what is no index counts as absent.
        if let Ok((place, bytes)) = downloader.get(&index)?
            && let Some(listed) = SiteIndex::parse(&bytes)
        {
            return listed.download(&downloader, &place, into);
        }
    }
    let (place, bytes) = downloader.get(&url)??;
    if let Some(listed) = SiteIndex::parse(&bytes) {
        return listed.download(&downloader, &place, into);
    }
    unpack::by_content(&bytes, into).with_context(|| format!("cannot use {}", without_secrets(address)))?;
    Ok(hex::encode(Sha256::digest(&bytes)))
}

impl Downloader {
    /// The body at `url`, and where its redirects led. The inner error says that the server has no such file for us.
    fn get(&self, url: &Url) -> Result<Result<(Url, Vec<u8>), Problem>> {
        let shown = without_secrets(url.as_str());
        let failed = |why: String| {
            Problem::new("network", format!("cannot download {shown}: {why}"))
                .hint("check the address, then try again")
        };
        let mut place = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let sent = self.client(&place)?.get(place.clone()).send();
            let response =
                sent.map_err(|error| failed(format!("{:#}", anyhow::Error::from(error.without_url()))))?;
            let status = response.status();
            if let Some(next) = response.headers().get("location").filter(|_| status.is_redirection()) {
                place = follow(&place, &String::from_utf8_lossy(next.as_bytes()))?;
                continue;
            }
            if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
                return Ok(Err(failed(status.to_string())));
            }
            ensure!(status.is_success(), failed(status.to_string()));
            let too_large = Problem::new("tooLarge", format!("{shown} is larger than 256 MiB"));
            ensure!(
                response.content_length() <= Some(FILE_LIMIT),
                too_large.hint("download it yourself, and add its folder")
            );
            let bytes = files::read_limited(response, FILE_LIMIT, &shown);
            let bytes = bytes.map_err(|error| {
                error.downcast().unwrap_or_else(|_| failed("the reply was cut short".into()))
            })?;
            return Ok(Ok((place, bytes)));
        }
        bail!(failed(format!("more than {MAX_REDIRECTS} redirects")))
    }

    fn client(&self, url: &Url) -> Result<Client> {
        let (mut clients, server) = (self.clients.lock().unwrap(), url.origin().ascii_serialization());
        if !clients.contains_key(&server) {
            clients.insert(server.clone(), http::builder(url, DEADLINE).timeout(SILENCE).build()?);
        }
        Ok(clients[&server].clone())
    }
}

/// The address `next`, as the server at `from` gave it. A server may not send us to plain HTTP or to this machine.
fn follow(from: &Url, next: &str) -> Result<Url, Problem> {
    let is_allowed = |url: &Url| {
        (url.scheme() == "https" || url.scheme() == from.scheme())
            && (http::is_loopback(from) || !http::is_loopback(url))
    };
    from.join(next).ok().filter(is_allowed).ok_or_else(|| {
        let (from, next) = (without_secrets(from.as_str()), text::one_line(&without_secrets(next), 200));
        Problem::new("network", format!("{from} leads to {next}, which is not followed"))
            .hint("if you trust it, add that address")
    })
}

impl SiteIndex {
    fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).ok()
    }

    /// Downloads each skill into a folder of its name. `place` is the index's own address.
    fn download(&self, downloader: &Downloader, place: &Url, into: &Path) -> Result<String> {
        let too_large = || {
            Problem::new("tooLarge", "the index has more than 20,000 files or 1 GiB")
                .hint("add a skill by its own address")
        };
        ensure!(
            self.skills.iter().map(|skill| skill.files.len().max(1)).sum::<usize>() <= MAX_INDEX_FILES,
            too_large()
        );
        fs_err::create_dir_all(into)?;
        let size = AtomicU64::new(0);
        let download = |skill: &SiteSkill| {
            let dir = into.join(folder_name(&skill.name, "skill"));
            let failed = || format!("cannot fetch {} from the index", text::one_line(&skill.name, 100));
            let (hash, bytes) = skill.download(downloader, place, &dir).with_context(failed)?;
            ensure!(size.fetch_add(bytes, Ordering::Relaxed) + bytes <= INDEX_SIZE_LIMIT, too_large());
            Ok(hash)
        };
        let skills: Vec<_> = self.skills.iter().unique_by(|it| folder_name(&it.name, "skill")).collect();
        let shares = skills.chunks(skills.len().div_ceil(PARALLEL_REQUESTS).max(1));
        let hashes =
            threads::each(shares, |share| share.iter().copied().map(download).collect::<Result<String>>());
        Ok(hex::encode(Sha256::digest(hashes.into_iter().collect::<Result<String>>()?)))
    }
}

impl SiteSkill {
    /// Gives a hash of the skill's files, and their size. An entry of a type that we do not know is passed over.
    fn download(&self, downloader: &Downloader, index: &Url, dir: &Path) -> Result<(String, u64)> {
        let bad =
            |why: &str| Problem::new("badArchive", why).hint("tell the site's owner, or try again later");
        if let Some(url) = &self.url {
            if !matches!(self.kind.as_deref(), None | Some("skill-md" | "archive")) {
                return Ok(Default::default());
            }
            let (_, bytes) = downloader.get(&follow(index, url)?)??;
            let digest = format!("sha256:{}", hex::encode(Sha256::digest(&bytes)));
            let is_as_listed = self.digest.as_ref().is_none_or(|listed| listed.eq_ignore_ascii_case(&digest));
            ensure!(is_as_listed, bad("its content does not match its digest"));
            return Ok((digest, unpack::by_content(&bytes, dir)?));
        }
        fs_err::create_dir_all(dir)?;
        let (folder, mut sum, mut size) = (Folder::trusted(dir)?, Sha256::new(), 0);
        let only_file = [FILE_NAME.to_owned()];
        for path in if self.files.is_empty() { &only_file[..] } else { &self.files } {
            // The file is made first, so that a path which leaves the folder is refused before it is asked for.
            let mut file = folder.new_file(path, 0o666)?;
            let mut url = index.clone();
            url.path_segments_mut()
                .map_err(|()| bad("its address has no path"))?
                .pop()
                .push(&self.name)
                .extend(path.split('/'));
            let (_, bytes) = downloader.get(&url)??;
            size += bytes.len() as u64;
            ensure!(size <= FILE_LIMIT, Problem::new("tooLarge", "it is larger than 256 MiB"));
            file.write_all(&bytes)?;
            sum.update([path.as_bytes(), b"\0", &Sha256::digest(&bytes)].concat());
        }
        Ok((format!("{} {}", self.name, hex::encode(sum.finalize())), size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_cannot_lead_to_plain_http_or_to_this_machine() {
        let is_followed = |next| follow(&"https://example.com/a/index.json".parse().unwrap(), next).is_ok();
        assert!(is_followed("b.zip") && is_followed("https://example.org/b.zip"));
        assert!(
            !is_followed("http://example.org")
                && !is_followed("https://localhost")
                && !is_followed("file:///a")
        );
    }
}
