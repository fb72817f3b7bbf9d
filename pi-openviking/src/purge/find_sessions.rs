//! Which sessions hold a text. Records are read back, so that the text is never sent.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::Observer;
use shared::observer::Silent;

use super::TextMatcher;
use super::server_data::{SharedUser, where_allowed};
use crate::config::env::Env;
use crate::openviking::client::Server;
use crate::openviking::managed_server;
use crate::recording::server_storage::SessionRecord;
use crate::recording::sync::SyncJournal;
use crate::session::{FileStamp, Session, SessionHeader};

/// The sessions whose file holds the text.
pub fn in_files(
    needle: &TextMatcher,
    files: &[(PathBuf, SessionHeader)],
    observer: &dyn Observer,
) -> Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for (done, (file, header)) in (1..).zip(files) {
        ids.extend(needle.is_in_session(file)?.then(|| header.id.clone()));
        observer.progress("Reading sessions", done, files.len() as u64);
    }
    Ok(ids)
}

pub struct SessionFinder<'a> {
    pub env: &'a Env,
    pub server: &'a Server,
    pub shared: &'a SharedUser,
    pub journals: &'a [SyncJournal],
}

impl SessionFinder<'_> {
    /// Adds to `ids` the sessions whose record holds the text though no file here does: it was cleaned
    /// or deleted, or is on another machine.
    pub fn add_holders(
        &self,
        needle: &TextMatcher,
        files: &[(PathBuf, SessionHeader)],
        ids: &mut BTreeSet<String>,
        observer: &dyn Observer,
    ) -> Result<()> {
        let mut others = self.shared.recorded.clone();
        others.extend(files.iter().map(|(_, header)| header.id.clone()));
        others.extend(self.journals.iter().map(|journal| journal.session_id.clone()));
        let prefix = self.env.session_user("");
        others.extend(
            managed_server::users(self.env)
                .iter()
                .filter_map(|user| Some(user.strip_prefix(&prefix)?.into())),
        );
        others.retain(|id| !id.is_empty() && !ids.contains(id));
        for (done, id) in (1..).zip(&others) {
            // `sessionScopedMemory` may have been changed since.
            if self.holds(&self.shared.user, id, needle)?
                || where_allowed(self.env, self.holds(&self.env.session_user(id), id, needle))?
            {
                ids.insert(id.clone());
            }
            observer.progress("Reading records", done, others.len() as u64);
        }
        Ok(())
    }

    fn holds(&self, user: &str, id: &str, needle: &TextMatcher) -> Result<bool> {
        let record = SessionRecord::of(self.server, user.into(), id)?;
        let is_current = |journal: &&SyncJournal| {
            (&*journal.session_id, journal.user.as_deref()) == (id, Some(user))
                && journal.file.metadata().is_ok_and(|it| journal.complete_at == Some(FileStamp::of(&it)))
        };
        // What the server has from a file that was just searched need not be read again.
        let searched = self.journals.iter().find(is_current).map(|journal| event_ids(&journal.file));
        let searched = searched.transpose()?.unwrap_or_default();
        let mut is_held = false;
        for shelf in [record.events(), record.notes()] {
            // A damaged event counts too, and the text may lie across two chunks of a large one.
            let mut tail = Vec::new();
            shelf.each_object(
                |id| !searched.contains(id),
                &Silent,
                |_, bytes| {
                    is_held |= needle.is_in_next(&mut tail, &bytes);
                },
            )?;
        }
        Ok(is_held)
    }
}

fn event_ids(file: &Path) -> Result<HashSet<String>> {
    let mut ids = HashSet::new();
    Session::stream_events(file, |event| {
        ids.insert(event.id);
        Ok(())
    })?;
    Ok(ids)
}
