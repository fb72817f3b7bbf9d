//! Making stored memories findable again. The server embeds a text once, when it is written, so one that
//! was stored without a working model, or under another, is otherwise never found.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use shared::observer::Silent;
use shared::{Observer, Problem};

use super::Memory;
use super::access::SHARED;
use super::store::text_hash;
use crate::env::Env;
use crate::identity::sha256_hex;
use crate::managed;
use crate::remote::{Client, Refused, Server, at_once};
use crate::settings::Home;
use crate::state::{is_older, read_state, state_dir};
use crate::sync::Journal;

const MEMORIES: &str = "memories";
/// All that a search looks in, below a user's root. The raw record is not among them: it is not masked.
const SEARCHED: [&str; 4] = [MEMORIES, "resources/projects", "peers", "skills"];
/// The folder of state that names each memory whose indexing nobody waited for.
const NOTES: &str = "unconfirmed";
/// Of a session with more memories than this, some are indexed twice.
const MOST_SEEN: usize = 1000;
/// Memories in one request. The server embeds ten at each turn of its queue, and waits between batches.
const BATCH: usize = 100;
/// The seconds to wait before each new try while a rate limit lets nothing through. They outlast a limit
/// for each minute, and not one for each day.
const PAUSES: &[u64] = &[5, 15, 45, 60, 60];

#[derive(Debug, Default, Serialize)]
pub struct Reindexed {
    /// The files that were given to the embedding model.
    pub files: usize,
    /// Those of them, and of their folders' summaries, that it did not take.
    pub failed: u64,
}

/// Each folder that a search may look in, with its server user.
fn folders(env: &Env, own: &str) -> Vec<(String, String)> {
    let mut others: BTreeSet<_> = Journal::all(env).into_iter().filter_map(|journal| journal.user).collect();
    // A session that the original recorded has no journal.
    others.extend(managed::users(env).into_iter().filter(|user| user.starts_with(&env.session_user(""))));
    others.remove(own);
    let below = |user: &str, folder: &str| (user.to_owned(), format!("viking://user/{user}/{folder}"));
    let mut folders: Vec<_> = SEARCHED.map(|folder| below(own, folder)).into();
    let theirs = if env.config.session_scoped_memory == Some(true) { &SEARCHED[..] } else { &[MEMORIES] };
    folders.extend(others.iter().flat_map(|user| theirs.iter().map(|folder| below(user, folder))));
    // The original's resources are there. On another's server, so are everyone's.
    folders.extend(managed::is_in_use(env).then(|| (own.into(), SHARED.into())));
    folders
}

/// Indexes the memories and resources of every project, and those of each session that has its own.
pub fn reindex(env: &Env, server: &Server, observer: &dyn Observer) -> Result<Reindexed> {
    let mut reindexed = Reindexed::default();
    for (user, uri) in folders(env, &server.own_user()?) {
        let client = client(server, &user)?;
        let files = client.visible_files(&uri)?;
        if files.is_empty() {
            continue;
        }
        if reindexed.files == 0 {
            // Without a model, every file would be tried before that came out.
            client.check_embedding(&uri)?;
        }
        reindexed.files += files.len();
        if !uri.ends_with(MEMORIES) {
            // A user may reindex only their own folders.
            let client = if uri == SHARED { client.into_admin() } else { client };
            reindexed.failed += index_folder(&client, &uri, PAUSES, observer)?;
            continue;
        }
        reindexed.failed += index_memories(&client, &files, PAUSES, observer)?;
    }
    managed::note_index_filled(env)?;
    Ok(reindexed)
}

/// Gives how many the model did not take. Ours are written again, because the server's own reindexing
/// embeds a memory together with its metadata, and a short one then scores a fifth lower.
fn index_memories(client: &Client, uris: &[String], pauses: &[u64], observer: &dyn Observer) -> Result<u64> {
    let files = at_once(uris, |uri| client.download(uri))?;
    let (mut ours, mut others) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for (uri, file) in uris.iter().zip(&files).filter_map(|(uri, file)| Some((&**uri, file.as_deref()?))) {
        let stored = str::from_utf8(file).unwrap_or_default();
        let text = stored.split("\n\n<!-- MEMORY_FIELDS").next().unwrap_or_default();
        if uri.ends_with(&format!("-{}.md", text_hash(text))) {
            // A batch stays within one folder of `memories`.
            let folder = uri.split('/').take(6).collect::<Vec<_>>().join("/");
            ours.entry(folder).or_default().push((uri, stored, text));
        } else {
            // A request for each file takes the server time in proportion to the file's folder.
            others.insert(uri.rsplit_once('/').unwrap_or_default().0);
        }
    }
    let mut failed = others
        .into_iter()
        .map(|folder| index_folder(client, folder, pauses, observer))
        .sum::<Result<u64>>()?;
    let (mut done, total) = (0, ours.values().map(Vec::len).sum::<usize>());
    for (folder, memories) in &ours {
        for batch in memories.chunks(BATCH) {
            failed += outlast_rate_limit(client.embed_again(folder, batch)?, pauses, observer, |uris| {
                let again: Vec<_> = batch.iter().filter(|memory| uris.contains(memory.0)).copied().collect();
                client.embed_again(folder, &again)
            })?;
            done += batch.len();
            observer.progress("Indexing memories", done as u64, total as u64);
        }
    }
    Ok(failed)
}

fn index_folder(client: &Client, folder: &str, pauses: &[u64], observer: &dyn Observer) -> Result<u64> {
    outlast_rate_limit(client.reindex(folder, true)?, pauses, observer, |uris| {
        uris.iter().map(|uri| client.reindex(uri, false)).sum()
    })
}

/// Sends again what met the rate limit, for as long as some of it gets through. Gives how many failed otherwise.
fn outlast_rate_limit(
    first: Refused,
    pauses: &[u64],
    observer: &dyn Observer,
    send: impl Fn(&BTreeSet<String>) -> Result<Refused>,
) -> Result<u64> {
    let (Refused { mut limited, mut failed }, mut fruitless) = (first, 0);
    while !limited.is_empty() {
        let pause = pauses.get(fruitless).ok_or_else(|| {
            Problem::new(
                "rateLimited",
                "the provider of the embedding model keeps refusing with its rate limit",
            )
            .hint("run `pi-openviking reindex` when your quota there is renewed")
        })?;
        observer.note(&format!("The embedding model is at its rate limit; trying again in {pause} s"));
        std::thread::sleep(Duration::from_secs(*pause));
        let refused = send(&limited)?;
        fruitless = if refused.limited.len() < limited.len() { 0 } else { fruitless + 1 };
        (limited, failed) = (refused.limited, failed + refused.failed);
    }
    Ok(failed)
}

fn client(server: &Server, user: &str) -> Result<Client> {
    server.as_user(user)?.with_peer(None)
}

fn notes(env: &Env) -> impl Iterator<Item = std::fs::DirEntry> {
    state_dir(env).join(NOTES).read_dir().into_iter().flatten().flatten()
}

/// How many memories were stored without waiting and have not been seen in the index yet.
pub fn unconfirmed(env: &Env) -> usize {
    notes(env).count()
}

impl Memory<'_> {
    /// Stores a text without waiting for its embedding. [`confirm`] sees to it that it gets one.
    pub(crate) fn store_soon(&self, uri: &str, text: &str) -> Result<()> {
        let note = state_dir(self.env).join(NOTES).join(&sha256_hex(uri)[..32]);
        Home::write_state(&note, &serde_json::to_vec(uri)?)?;
        self.client.write_indexed(uri, text, false)
    }
}

/// Looks in the index for the memories that were stored at least `age` ago, in one search for each
/// session, and indexes those that are not there. An index that was left empty is filled first.
pub fn confirm(env: &Env, server: &Server, age: Duration) -> Result<()> {
    if managed::is_index_unfilled(env) {
        reindex(env, server, &Silent)?;
    }
    let mut folders: BTreeMap<String, Vec<(String, PathBuf)>> = BTreeMap::new();
    for note in notes(env).map(|note| note.path()).filter(|note| is_older(note, age)) {
        let uri: String = read_state(&note).unwrap_or_default();
        folders.entry(uri.rsplit_once('/').unwrap_or_default().0.into()).or_default().push((uri, note));
    }
    for (folder, notes) in folders {
        if let Some(user) = folder.split('/').nth(3) {
            let client = client(server, user)?;
            let found = client.nearest("memory", &[folder], MOST_SEEN, -1.0)?;
            let uris = notes.iter().map(|(uri, _)| uri.clone());
            let missing: Vec<_> = uris.filter(|uri| found.iter().all(|hit| hit.uri != *uri)).collect();
            if index_memories(&client, &missing, &[], &Silent)? > 0 {
                return Ok(());
            }
        }
        for (_, note) in notes {
            // Another Pi may have been at it too.
            let _ = std::fs::remove_file(note);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_waited_for_while_it_lets_something_through() {
        let refused = |from: usize, to: usize| Refused {
            limited: (from..to).map(|n| n.to_string()).collect(),
            failed: 0,
        };
        let one_at_a_time = |uris: &BTreeSet<String>| Ok(refused(1, uris.len()));
        assert_eq!(outlast_rate_limit(refused(0, 9), &[0], &Silent, one_at_a_time).unwrap(), 0);
        let error = outlast_rate_limit(refused(0, 9), &[0, 0], &Silent, |_| Ok(refused(0, 9))).unwrap_err();
        assert_eq!(Problem::describe(&error).kind, "rateLimited");
        assert!(PAUSES.iter().sum::<u64>() > 120);
    }
}
