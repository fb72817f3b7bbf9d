//! Purging memories from this machine's files and from the server's replica of them.

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::Problem;

use super::{Purge, PurgePlan};
use crate::config::session_tag;
use crate::memory::replica::{Replica, ReplicaPart};
use crate::memory::store::{MemoryStore, StoredMemories};
use crate::memory::{Memory, Scope};

impl Purge<'_> {
    /// Whether a memory came from one of the plan's sessions, or holds the text.
    fn takes(&self, plan: &PurgePlan) -> impl Fn(&Memory) -> bool {
        let tags = plan.sessions.iter().map(|session| session_tag(&session.session_id)).collect_vec();
        move |memory| {
            let holds = |field: &String| self.text().is_some_and(|text| text.is_in(field.as_bytes()));
            let is_of_session = memory.session_tags().any(|tag| tags.contains(&tag));
            !memory.forgotten
                && (is_of_session || [&memory.text, &memory.quote, &memory.words].into_iter().any(holds))
        }
    }

    fn replica(&self) -> Result<Option<Replica<'_>>> {
        self.server
            .as_ref()
            .ok()
            .map(|server| Replica::open(ReplicaPart::of(self.env, None), server))
            .transpose()
    }

    /// The memories to purge, here and on the server, which may have another machine's.
    pub(super) fn find_memories(&self, plan: &PurgePlan) -> Result<Vec<Memory>> {
        let store = MemoryStore::new(self.env);
        let StoredMemories { memories: here, flaws } = store.load(&store.scopes()?)?;
        if let Some(flaw) = flaws.first() {
            bail!(
                Problem::new("damaged", flaw)
                    .hint("mend that first, since a purge cannot tell what the item holds")
            );
        }
        let there = self.replica()?.map(|replica| replica.memories_on_server()).transpose()?;
        Ok(here.into_iter().chain(there.into_iter().flatten()).filter(self.takes(plan)).collect())
    }

    /// Leaves a tombstone for each, which deletes it on the other machines too. Gives the URIs of those that remain.
    pub(super) fn purge_memories(&self, plan: &PurgePlan) -> Result<Vec<String>> {
        let store = MemoryStore::new(self.env);
        // The lock comes first, so that a learner that began before the purge has stored its result.
        let writer = store.lock()?;
        let found = self.find_memories(plan)?;
        writer.merge(found.iter().map(Memory::purged).collect())?;
        drop(writer);
        store.erase_index()?;
        crate::meaning::cache(&self.env.places).erase()?;
        // An interrupted purge may have left tombstones that the server lacks, so this runs even if none was found.
        let is_behind = !found.is_empty() || ReplicaPart::of(self.env, None).is_behind();
        let replica = self.replica()?;
        // A copy that arrived after the server was checked would bring the text back.
        replica.iter().try_for_each(Replica::wait_for_search_copies)?;
        match replica {
            Some(replica) if is_behind => drop(replica.exchange()?),
            None if self.env.has_server() => return Ok(found.iter().map(Memory::uri).collect()),
            _ => {}
        }
        let mut remaining = self.find_memories(plan)?;
        remaining.extend(self.copy_to_session_users(plan, found)?);
        Ok(remaining.iter().map(Memory::uri).unique().collect())
    }

    /// A session's own memories have a replica of their own. Gives those for which the server may still have one.
    fn copy_to_session_users(&self, plan: &PurgePlan, mut found: Vec<Memory>) -> Result<Vec<Memory>> {
        let Ok(server) = &self.server else { return Ok(Vec::new()) };
        // All that a purged session's user holds is deleted with its record.
        let stays = |tag: &str| plan.sessions.iter().all(|it| session_tag(&it.session_id) != tag);
        found.retain(|memory| memory.scope.session_tag().is_some_and(stays));
        if found.is_empty() {
            return Ok(found);
        }
        let in_files = self.session_files(&[]).into_iter().map(|(_, header)| header.id);
        let ids =
            found.iter().filter_map(|it| Some(it.session_id()?.to_owned())).chain(in_files).collect_vec();
        for id in ids {
            if found.extract_if(.., |memory| memory.scope == Scope::session(&id)).count() > 0 {
                Replica::open(ReplicaPart::of_session(self.env, &id), server)?.sync(false)?;
            }
        }
        Ok(found)
    }
}
