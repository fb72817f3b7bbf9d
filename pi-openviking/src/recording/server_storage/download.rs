//! Downloads a whole folder of events to a temporary file, for callers that read most of them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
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
        let (mut spool, mut spans) = (Spool::default(), Vec::new());
        let keep = |uri: String, bytes: Vec<u8>| {
            spans.push(spool.put(&bytes).map(|span| (file_name(&uri).into(), span)));
        };
        store.each_object(|_| true, observer, keep)?;
        let spans = spans.into_iter().try_collect().context("cannot write a temporary file")?;
        Ok(Self { store, spool, spans })
    }

    /// The id of each event that has an object, sorted.
    pub fn ids(&self) -> Vec<String> {
        self.spans.keys().filter_map(|name| owner(name)).dedup().map(String::from).collect()
    }

    /// As [`EventStore::get`].
    pub fn get(&mut self, id: &str) -> Result<Option<Event>> {
        let span = |uri: &str| self.spans.get(file_name(uri)).copied();
        self.store.assemble(id, |uri| Ok(span(uri).map(|span| self.spool.get(span)).transpose()?))
    }
}
