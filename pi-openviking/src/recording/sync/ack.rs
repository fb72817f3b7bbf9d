//! The ACK file, which records what a server holds of a session: the last stored entry of each branch.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::canonical;
use crate::canonical::identity::hash_of;
use crate::config::{Env, read_state, write_state};
use crate::session::SessionTree;

/// The name of a state file of one session on one server, without `.json`. `user` is the storage user.
pub fn state_key(domain: &str, env: &Env, user: &str, session_id: &str) -> String {
    let account = env.credentials.account.as_deref().unwrap_or_default();
    let target = json!({ "account": account, "endpoint": env.credentials.url, "user": user });
    hash_of(&(domain, 1, target, session_id))
}

#[derive(Debug)]
pub struct Ack {
    pub path: PathBuf,
    leaves: Vec<String>,
}

impl Ack {
    /// A missing or damaged file acknowledges nothing.
    pub fn load(env: &Env, user: &str, session_id: &str) -> Self {
        let key = state_key("pi-openviking/sync-ack", env, user, session_id);
        let path = env.home.join("sync-ack").join(format!("{key}.json"));
        let file: Value = read_state(&path).unwrap_or_default();
        let leaves = file["acknowledgedLeaves"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Self { path, leaves: leaves.filter(|id| !id.is_empty()).map(Into::into).collect() }
    }

    pub fn leaves(&self) -> &[String] {
        &self.leaves
    }

    /// For each entry, whether it is a listed leaf or an ancestor of one.
    pub fn covered(&self, tree: &SessionTree) -> Vec<bool> {
        let mut covered = vec![false; tree.entries().len()];
        for leaf in &self.leaves {
            let mut next = tree.find(leaf);
            while let Some(index) = next.filter(|&index| !covered[index]) {
                covered[index] = true;
                next = tree.entries()[index].parent();
            }
        }
        covered
    }

    /// Acknowledges exactly the entries that are `stored` and whose ancestors all are. Ids that this copy of
    /// the session lacks are kept. Returns whether anything changed.
    pub fn set(&mut self, tree: &SessionTree, stored: &[bool]) -> bool {
        let (mut covered, mut is_leaf) = (stored.to_vec(), vec![false; stored.len()]);
        for index in tree.parents_first() {
            let entry = &tree.entries()[index];
            covered[index] &= entry.parent().is_none_or(|parent| covered[parent]);
            is_leaf[index] = covered[index];
            if let Some(parent) = entry.parent().filter(|_| covered[index]) {
                is_leaf[parent] = false;
            }
        }
        let unknown = self.leaves.iter().map(String::as_str).filter(|id| tree.find(id).is_none());
        let known = (0..stored.len()).filter(|&index| is_leaf[index]).map(|index| tree.id(index));
        let sorted = unknown.chain(known).sorted_by(|left, right| canonical::key_order(left, right));
        let leaves = sorted.dedup().map(Into::into).collect();
        std::mem::replace(&mut self.leaves, leaves) != self.leaves
    }

    pub fn save(&self) -> Result<()> {
        let json = json!({ "acknowledgedLeaves": self.leaves });
        write_state(&self.path, format!("{json}\n").as_bytes())
    }
}
