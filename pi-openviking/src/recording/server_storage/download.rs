//! Downloads a whole folder of events to a temporary file, for callers that read most of them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use shared::Observer;

use super::event_store::owner;
use super::{EventStore, Span, Spool};
use crate::openviking::client::file_name;
use crate::recording::event::Event;

/// The objects of an [`EventStore`], read in as few requests as the server allows.
pub struct Download<'r> {
    store: EventStore<'r>,
    spool: Spool,
    /// Where each object is in the spool, by file name.
    spans: BTreeMap<Box<str>, Span>,
}

impl<'r> Download<'r> {
    pub fn of(store: EventStore<'r>, observer: &dyn Observer) -> Result<Self> {
        let (mut spool, mut spans) = (Spool::default(), Ok(BTreeMap::new()));
        store.each_object(
            |_| true,
            observer,
            |uri, bytes| match (&mut spans, spool.put(&bytes)) {
                (Ok(spans), Ok(span)) => drop(spans.insert(file_name(&uri).into(), span)),
                (_, Err(error)) => spans = Err(error),
                _ => {}
            },
        )?;
        Ok(Self { store, spool, spans: spans.context("cannot write a temporary file")? })
    }

    /// The id of each event that has an object, sorted.
    pub fn ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.spans.keys().filter_map(|name| owner(name)).map(String::from).collect();
        ids.dedup();
        ids
    }

    /// As [`EventStore::get`].
    pub fn get(&mut self, id: &str) -> Result<Option<Event>> {
        self.store.assemble(id, |uri| {
            Ok(self.spans.get(file_name(uri)).map(|&span| self.spool.get(span)).transpose()?)
        })
    }
}
