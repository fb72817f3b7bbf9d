//! Finding the sessions to purge. Records are downloaded and searched here, so the text is never sent.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use shared::observer::Silent;

use super::server_data::{SharedUser, unless_forbidden};
use super::{Purge, PurgeTarget, TextMatcher, unfinished_sessions};
use crate::config::Connections;
use crate::history::EntryAddress;
use crate::openviking::managed_server;
use crate::recording::server_storage::SessionRecord;
use crate::recording::sync::SyncJournal;
use crate::session::{Agent, FileStamp, Session, SessionHeader, discovery, lookup, others};

impl Purge<'_> {
    /// Every session file on this machine, wherever it is kept.
    pub(super) fn session_files(&self, journals: &[SyncJournal]) -> Vec<(PathBuf, SessionHeader)> {
        let folders = Connections::load(&self.env.home).session_folders(&self.env.places, &Agent::ALL);
        let mut files: BTreeSet<_> =
            discovery::stamped(&folders, &[], self.observer).into_iter().map(|it| it.path).collect();
        files.extend(journals.iter().map(|journal| journal.file.clone()).filter(|file| file.is_file()));
        if let PurgeTarget::Session(name) = &self.target {
            files.extend(Some(self.env.places.resolve(name)).filter(|file| file.is_file()));
        }
        files.iter().filter_map(|file| Some((file.clone(), SessionHeader::read_any(file).ok()?))).collect()
    }

    /// The sessions that the target names or that hold its text, and those of an interrupted purge.
    pub(super) fn session_ids(
        &self,
        files: &[(PathBuf, SessionHeader)],
        journals: &[SyncJournal],
        shared: Option<&SharedUser>,
    ) -> Result<BTreeSet<String>> {
        let env = self.env;
        let mut ids: BTreeSet<_> = unfinished_sessions(env).filter(|_| shared.is_some()).collect();
        let mut known = shared.map(|shared| shared.recorded.clone()).unwrap_or_default();
        known.extend(journals.iter().map(|journal| journal.session_id.clone()));
        let text = match &self.target {
            PurgeTarget::Text(text) => text,
            PurgeTarget::Session(name) => {
                known.extend(files.iter().filter(|it| it.1.agent != Agent::Pi).map(|it| it.1.id.clone()));
                ids.insert(self.id_of(name, known)?);
                return Ok(ids);
            }
        };
        for (done, (file, header)) in (1..).zip(files) {
            let is_beside =
                || others::side_files(file, &header.id).any(|it| text.is_in_file(&it).unwrap_or(false));
            ids.extend(
                (text.is_in_session(file)? || (header.agent != Agent::Pi && is_beside()))
                    .then(|| header.id.clone()),
            );
            known.extend((header.agent == Agent::Pi).then(|| header.id.clone()));
            self.observer.progress("Reading sessions", done, files.len() as u64);
        }

        // The records are searched too, since a file may have been edited or deleted, or be on another machine.
        let Some(shared) = shared else { return Ok(ids) };
        let prefix = env.session_user("");
        known.extend(managed_server::session_users(env).iter().map(|user| user[prefix.len()..].into()));
        known.retain(|id| !id.is_empty() && !ids.contains(id));
        for (done, id) in (1..).zip(&known) {
            let holds = |user| record_holds(&SessionRecord::of(shared.server, user, id)?, text, journals);
            // Both users are searched, because `sessionScopedMemory` may have changed.
            if holds(shared.user.clone())? || unless_forbidden(env, holds(env.session_user(id)))? {
                ids.insert(id.clone());
            }
            self.observer.progress("Reading records", done, known.len() as u64);
        }
        Ok(ids)
    }

    fn id_of(&self, name: &str, recorded: BTreeSet<String>) -> Result<String> {
        let file = self.env.places.resolve(name);
        Ok(match EntryAddress::parse(name) {
            Some(address) => address.session_id,
            None if file.is_file() => SessionHeader::read_any(&file)?.id,
            None => lookup::id(&self.env.places, name, || Ok(recorded))?,
        })
    }
}

fn record_holds(record: &SessionRecord, text: &TextMatcher, journals: &[SyncJournal]) -> Result<bool> {
    let is_current = |journal: &&SyncJournal| {
        (&journal.session_id, journal.user.as_ref()) == (&record.session_id, Some(&record.user))
            && journal.file.metadata().is_ok_and(|it| journal.complete_at == Some(FileStamp::of(&it)))
    };
    // Events from a file that was just searched need not be downloaded.
    let mut searched = HashSet::new();
    if let Some(journal) = journals.iter().find(is_current) {
        Session::stream_events(&journal.file, |event| {
            searched.insert(event.id);
            Ok(())
        })?;
    }
    let mut is_held = false;
    for store in [record.events(), record.notes()] {
        // A damaged event counts too, and the text may lie across two chunks of a large one.
        let mut tail = Vec::new();
        let check = |_, bytes: Vec<u8>| is_held |= text.is_in_next(&mut tail, &bytes);
        store.each_object(|id| !searched.contains(id), &Silent, check)?;
    }
    Ok(is_held)
}
