//! Embedding stored memories again. The server embeds a text once, when it is written, so one that was stored
//! while the model was down, or with another model, would otherwise never be found.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Observer;
use shared::observer::Silent;

use super::client::{self, Client, EmbeddingFailures, SHARED_RESOURCES, Server, StoredMemory};
use super::managed_server;
use crate::canonical::identity::sha256_hex;
use crate::config::retry_state::RetryFile;
use crate::config::{Env, is_older, read_state, state_dir, write_state};
use crate::recording::sync::SyncJournal;

const MEMORIES: &str = "memories";
/// The folders that a search looks in, below a user's root. The raw record is left out, as it is not masked.
const SEARCHED: [&str; 4] = [MEMORIES, "resources/projects", "peers", "skills"];
/// The state folder with a marker file for each memory whose indexing nobody waited for.
const UNCONFIRMED: &str = "unconfirmed";
/// The limit of the search that confirms a session's memories. Any beyond it are just indexed again.
const CONFIRM_LIMIT: usize = 1000;
/// The most memories in one request. The server embeds ten at each turn of its queue, and waits between batches.
const BATCH: usize = 100;
/// The seconds to wait before each retry while a rate limit lets nothing through. Together they outlast a
/// per-minute limit, but not a daily one.
const PAUSES: &[u64] = &[5, 15, 45, 60, 60];
/// If the provider asks for a longer pause, the rest is left for the next run.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

#[derive(Debug, Default, Serialize)]
pub struct Reindexed {
    /// How many files were given to the embedding model.
    pub files: usize,
    /// How many files and folder summaries could not be embedded.
    pub failed: u64,
}

/// What has been indexed so far. It is saved, so that a run that uses up the quota can be continued.
#[derive(Default, Serialize, Deserialize)]
struct ReindexProgress {
    /// A hash of the server and, as far as it is known, its embedding model.
    index: String,
    /// Our own memories that need not be sent again.
    memories: BTreeSet<String>,
    /// Each folder that the server has gone through, with the URIs in it that are still limited.
    folders: BTreeMap<String, BTreeSet<String>>,
    failed: u64,
}

struct Reindexer<'a> {
    env: &'a Env,
    /// The pauses before retries. There are none in the background, where nothing may wait.
    pauses: &'a [u64],
    observer: &'a dyn Observer,
    progress: ReindexProgress,
    /// Where `progress` is saved, unless this is only a check of new memories.
    file: Option<&'a Path>,
}

/// Each folder that a search may look in, with its server user.
fn folders(env: &Env, own: &str) -> Vec<(String, String)> {
    let in_journals = SyncJournal::all(env).into_iter().filter_map(|journal| journal.user);
    // A session that the original recorded has no journal.
    let mut others: BTreeSet<_> = in_journals.chain(managed_server::session_users(env)).collect();
    others.remove(own);
    let below = |user: &str, folder: &str| (user.to_owned(), format!("viking://user/{user}/{folder}"));
    let mut folders: Vec<_> = SEARCHED.map(|folder| below(own, folder)).into();
    let theirs = if env.config.session_scoped_memory == Some(true) { &SEARCHED[..] } else { &[MEMORIES] };
    folders.extend(others.iter().flat_map(|user| theirs.iter().map(|folder| below(user, folder))));
    // The original stored resources there. On a server that we do not manage, so may other people.
    folders.extend(managed_server::is_in_use(env).then(|| (own.into(), SHARED_RESOURCES.into())));
    folders
}

/// Indexes the memories and resources of every project, and those of each session that has its own.
/// It goes on from where an unfinished run stopped.
pub fn reindex(env: &Env, server: &Server, observer: &dyn Observer) -> Result<Reindexed> {
    Reindexer::index_all(env, server, PAUSES, observer)
}

impl Reindexer<'_> {
    fn index_all(env: &Env, server: &Server, pauses: &[u64], observer: &dyn Observer) -> Result<Reindexed> {
        let file = env.home.join(managed_server::REINDEX_PROGRESS);
        let index =
            sha256_hex(format!("{} {:?}", state_dir(env).display(), managed_server::embedding_settings(env)));
        let earlier = read_state::<ReindexProgress>(&file).filter(|earlier| earlier.index == index);
        if earlier.is_some() {
            observer.info("Going on from where the last reindexing stopped");
        }
        let progress = earlier.unwrap_or(ReindexProgress { index, ..ReindexProgress::default() });
        let mut indexer = Reindexer { env, pauses, observer, progress, file: Some(&file) };
        let mut count = 0;
        for (user, uri) in folders(env, &server.own_user()?) {
            let client = server.as_user(&user)?.with_peer(None)?;
            let files = client.visible_files(&uri)?;
            if files.is_empty() {
                continue;
            }
            if count == 0 {
                // Otherwise a missing model would only show after every file had been tried.
                client.check_embedding(&uri)?;
            }
            count += files.len();
            if uri.ends_with(MEMORIES) {
                indexer.index_memories(&client, &files)?;
            } else {
                // Only an administrator may reindex a folder that is not the user's own.
                let client = if uri == SHARED_RESOURCES { client.into_admin()? } else { client };
                indexer.index_folder(&client, &uri)?;
            }
        }
        shared::files::remove(&file)?;
        managed_server::mark_index_filled(env)?;
        Ok(Reindexed { files: count, failed: indexer.progress.failed })
    }

    /// Our own memories are written again, because the server's own reindexing embeds a memory together with its
    /// metadata, and a short one then scores about 20% lower in a search.
    fn index_memories(&mut self, client: &Client, uris: &[String]) -> Result<()> {
        let uris: Vec<_> = uris.iter().filter(|uri| !self.progress.memories.contains(*uri)).collect();
        let files = client::concurrently(&uris, |uri| client.download(uri))?;
        let (mut ours, mut others) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (uri, file) in uris.iter().zip(&files) {
            let Some(file) = file else { continue };
            let memory = StoredMemory { uri, content: str::from_utf8(file).unwrap_or_default() };
            if uri.ends_with(&format!("-{}.md", text_hash(memory.text()))) {
                // A batch stays within one folder of `memories`.
                let folder = uri.split('/').take(6).collect::<Vec<_>>().join("/");
                ours.entry(folder).or_default().push(memory);
            } else {
                // Others are reindexed by folder, since one file costs the server as much as its folder.
                others.insert(uri.rsplit_once('/').unwrap_or_default().0);
            }
        }
        others.into_iter().try_for_each(|folder| self.index_folder(client, folder))?;
        let (mut done, total) = (0, ours.values().map(Vec::len).sum::<usize>());
        for (folder, memories) in &ours {
            for batch in memories.chunks(BATCH) {
                retry_rate_limited(self.pauses, self.observer, || {
                    let mut due = batch.to_vec();
                    due.retain(|memory| !self.progress.memories.contains(memory.uri));
                    let failures = client.rewrite_memories(folder, &due)?;
                    due.retain(|memory| !failures.limited.contains(memory.uri));
                    self.progress.memories.extend(due.iter().map(|memory| memory.uri.to_owned()));
                    self.save(failures, !due.is_empty())
                })?;
                done += batch.len();
                self.observer.progress("Indexing memories", done as u64, total as u64);
            }
        }
        Ok(())
    }

    fn index_folder(&mut self, client: &Client, folder: &str) -> Result<()> {
        retry_rate_limited(self.pauses, self.observer, || {
            // A file may have been deleted since an earlier run saved its URI.
            let again = |uri: &String| client.exists(uri)?.then(|| client.reindex(uri, false)).transpose();
            let due = self.progress.folders.get(folder);
            let failures: EmbeddingFailures = match due {
                Some(uris) => uris.iter().filter_map(|uri| again(uri).transpose()).sum::<Result<_>>()?,
                None => client.reindex(folder, true)?,
            };
            let has_advanced = due.is_none_or(|uris| failures.limited.len() < uris.len());
            self.progress.folders.insert(folder.into(), failures.limited.clone());
            self.save(failures, has_advanced)
        })
    }

    /// Saves the progress after one request, and passes its failures on.
    fn save(&mut self, failures: EmbeddingFailures, has_advanced: bool) -> Result<EmbeddingFailures> {
        self.progress.failed += failures.failed;
        if has_advanced {
            // Progress clears the retry pause, so that the pause grows only while nothing gets embedded.
            RetryFile::of_indexing(self.env).clear();
            if let Some(file) = self.file {
                write_state(file, &serde_json::to_vec(&self.progress)?)?;
            }
        }
        Ok(failures)
    }
}

/// Repeats `send_rest` until nothing meets the rate limit, for as long as some of it gets through.
fn retry_rate_limited(
    pauses: &[u64],
    observer: &dyn Observer,
    mut send_rest: impl FnMut() -> Result<EmbeddingFailures>,
) -> Result<()> {
    let (mut left, mut stalled) = (usize::MAX, 0);
    loop {
        let failures = send_rest()?;
        if failures.limited.is_empty() {
            return Ok(());
        }
        stalled = if failures.limited.len() < left { 0 } else { stalled + 1 };
        left = failures.limited.len();
        let pause = pause_after(&failures, pauses.get(stalled));
        let pause = pause.ok_or_else(|| client::rate_limited(failures.exhausted.as_deref()))?;
        let seconds = pause.as_secs();
        observer.info(&format!("The embedding model is at its rate limit; trying again in {seconds} s"));
        std::thread::sleep(pause);
    }
}

/// Our own pause of `seconds`, or a longer one that the provider asks for. `None` if waiting is of no use.
fn pause_after(failures: &EmbeddingFailures, seconds: Option<&u64>) -> Option<Duration> {
    let pause = Duration::from_secs(*seconds?).max(failures.wait.unwrap_or_default());
    (failures.exhausted.is_none() && pause <= LONGEST_PAUSE).then_some(pause)
}

fn markers(env: &Env) -> impl Iterator<Item = PathBuf> {
    state_dir(env).join(UNCONFIRMED).read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// How many memories were stored without waiting and have not been seen in the index yet.
pub fn unconfirmed(env: &Env) -> usize {
    markers(env).count()
}

/// Call this before storing a memory without waiting for its embedding, so that [`confirm`] checks on it.
pub(crate) fn mark_unconfirmed(env: &Env, uri: &str) -> Result<()> {
    let marker = state_dir(env).join(UNCONFIRMED).join(&sha256_hex(uri)[..32]);
    write_state(&marker, &serde_json::to_vec(uri)?)
}

/// The hash that ends the name of each memory that we store, and so tells it from another program's.
pub(crate) fn text_hash(text: &str) -> String {
    sha256_hex(text)[..12].into()
}

/// Looks in the index for the memories that were stored at least `age` ago, in one search for each
/// session, and indexes those that are not there. An index that was left empty is filled first.
/// It does not wait for a rate limit to end.
pub fn confirm(env: &Env, server: &Server, age: Duration) -> Result<()> {
    if managed_server::is_index_unfilled(env) {
        Reindexer::index_all(env, server, &[], &Silent)?;
    }
    let mut folders: BTreeMap<String, Vec<(String, PathBuf)>> = BTreeMap::new();
    for marker in markers(env).filter(|marker| is_older(marker, age)) {
        let uri: String = read_state(&marker).unwrap_or_default();
        folders.entry(uri.rsplit_once('/').unwrap_or_default().0.into()).or_default().push((uri, marker));
    }
    for (folder, markers) in folders {
        if let Some(user) = folder.split('/').nth(3) {
            let client = server.as_user(user)?.with_peer(None)?;
            let found = client.search("memory", &[folder], CONFIRM_LIMIT, -1.0)?;
            let uris = markers.iter().map(|(uri, _)| uri.clone());
            let missing: Vec<_> = uris.filter(|uri| found.iter().all(|hit| hit.uri != *uri)).collect();
            let progress = ReindexProgress::default();
            let mut indexer = Reindexer { env, pauses: &[], observer: &Silent, progress, file: None };
            indexer.index_memories(&client, &missing)?;
            if indexer.progress.failed > 0 {
                return Ok(());
            }
        }
        for (_, marker) in markers {
            // Another Pi may have removed the marker already.
            let _ = std::fs::remove_file(marker);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_waited_for_while_it_lets_something_through() {
        let limited = |count: usize| EmbeddingFailures {
            limited: (0..count).map(|n| n.to_string()).collect(),
            ..EmbeddingFailures::default()
        };
        let mut left = (0..9).rev();
        retry_rate_limited(&[0], &Silent, || Ok(limited(left.next().unwrap()))).unwrap();
        assert_eq!(left.next(), None);
        let error = retry_rate_limited(&[0, 0], &Silent, || Ok(limited(9))).unwrap_err();
        assert_eq!(shared::Problem::describe(&error).kind, "rateLimited");
        assert!(PAUSES.iter().sum::<u64>() > 120);
    }

    #[test]
    fn the_provider_can_lengthen_a_pause_or_rule_it_out() {
        let pause = |wait: u64, exhausted: Option<&str>| {
            let (wait, exhausted) = (Some(Duration::from_secs(wait)), exhausted.map(Into::into));
            pause_after(&EmbeddingFailures { wait, exhausted, ..EmbeddingFailures::default() }, Some(&5))
                .map(|it| it.as_secs())
        };
        assert_eq!([pause(1, None), pause(41, None)], [Some(5), Some(41)]);
        assert_eq!([pause(3600, None), pause(1, Some("no balance"))], [None, None]);
    }
}
