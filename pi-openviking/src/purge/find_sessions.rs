//! Finding the sessions that hold a text. Records are downloaded and searched here, so the text is never sent.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use shared::Observer;
use shared::observer::Silent;

use super::TextMatcher;
use super::server_data::{SharedUser, unless_forbidden};
use crate::recording::server_storage::SessionRecord;
use crate::recording::sync::SyncJournal;
use crate::session::{FileStamp, Session, SessionHeader};

/// The sessions whose file holds the text.
pub fn in_files(
    text: &TextMatcher,
    files: &[(PathBuf, SessionHeader)],
    observer: &dyn Observer,
) -> Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for (done, (file, header)) in (1..).zip(files) {
        ids.extend(text.is_in_session(file)?.then(|| header.id.clone()));
        observer.progress("Reading sessions", done, files.len() as u64);
    }
    Ok(ids)
}

/// The `candidates` whose record on the server holds the text. Their file may have been edited or deleted
/// since, or be on another machine.
pub fn in_records(
    text: &TextMatcher,
    shared: &SharedUser,
    candidates: &BTreeSet<String>,
    journals: &[SyncJournal],
    observer: &dyn Observer,
) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for (done, id) in (1..).zip(candidates) {
        let holds = |user| record_holds(&SessionRecord::of(shared.server, user, id)?, text, journals);
        // Both users are searched, because `sessionScopedMemory` may have changed.
        if holds(shared.user.clone())? || unless_forbidden(shared.env, holds(shared.env.session_user(id)))? {
            ids.push(id.clone());
        }
        observer.progress("Reading records", done, candidates.len() as u64);
    }
    Ok(ids)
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
