//! What learning did in the background, kept until a Pi of that project has shown it and counted its cost.
//!
//! A session's last call is made after its Pi has ended, so it is the next session that reports it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use chat::ChatUsage;
use serde::{Deserialize, Serialize};
use shared::files;
use shared::lock::Lock;

use crate::config::{Env, read_state, write_state};
use crate::memory::{Memory, ProjectMemory};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LearningNews {
    /// The ids of the memories that were added or retired. Their texts stay in the store alone.
    pub changed: Vec<String>,
    /// The calls that no Pi has counted, each with the name of its model.
    pub usage: Vec<(String, ChatUsage)>,
    pub failure: Option<String>,
}

fn path(env: &Env, project_key: &str) -> PathBuf {
    env.home.learning().join("news").join(format!("{project_key}.json"))
}

fn lock(env: &Env) -> Result<Lock> {
    Lock::acquire(&env.home.learning().join("news.lock"), Duration::from_secs(10))
}

impl LearningNews {
    pub(super) fn add(env: &Env, project_key: &str, change: impl FnOnce(&mut Self)) -> Result<()> {
        let (_lock, path) = (lock(env)?, path(env, project_key));
        let mut news = read_state(&path).unwrap_or_default();
        change(&mut news);
        write_state(&path, &serde_json::to_vec(&news)?)
    }

    pub fn is_waiting(env: &Env, project_key: &str) -> bool {
        path(env, project_key).exists()
    }

    pub fn take(env: &Env, project_key: &str) -> Result<Option<Self>> {
        let path = path(env, project_key);
        let (_lock, news) = (lock(env)?, read_state(&path));
        files::remove(&path).map(|()| news)
    }

    /// One line for the user, and the text that it opens to. `None` if no memory changed.
    pub fn describe(&self, project: &ProjectMemory) -> Result<Option<(String, String)>> {
        let found = project
            .with_index(|index| self.changed.iter().map(|id| index.by_id(id)).collect::<Result<Vec<_>>>())?;
        let memories: Vec<_> = found.into_iter().flatten().filter(|memory| !memory.forgotten).collect();
        let retired = memories.iter().filter(|memory| memory.retired).count();
        let summary = match (memories.len() - retired, retired) {
            (0, 0) => return Ok(None),
            (0, _) => format!("Retired {}", crate::memory::count(retired)),
            (added, 0) => format!("Learned {}", crate::memory::count(added)),
            (added, _) => format!("Learned {} and retired {retired}", crate::memory::count(added)),
        };
        let is_own = |memory: &Memory| memory.session_id() == project.session.id.as_deref();
        let summary =
            if memories.iter().any(is_own) { summary } else { summary + " from an earlier session" };
        Ok(Some((summary, memories.iter().map(super::describe_change).collect::<Vec<_>>().join("\n"))))
    }
}
