//! Catches up on the checkpoints and learning that closed sessions still need.

use std::path::PathBuf;

use super::{DUE_FOR, MemoryJob, MemoryThread, SessionSteps, log_failure, try_lock};
use crate::config::retry_state::RetryFile;
use crate::config::{due_dir, is_older, read_state};
use crate::context::checkpoint::StepOutcome;
use crate::session::{Leaf, SessionHeader};

impl MemoryThread {
    /// Takes a step for the newest closed session that needs one. Gives whether another step is due soon.
    pub(super) fn step_closed_session(&mut self, job: &MemoryJob) -> bool {
        let env = &job.env;
        let mut markers: Vec<_> = due_dir(env).read_dir().into_iter().flatten().flatten().collect();
        markers.sort_by_cached_key(|it| std::cmp::Reverse(it.metadata().and_then(|it| it.modified()).ok()));
        for marker in markers.iter().map(std::fs::DirEntry::path).filter(|_| env.uploads_off().is_none()) {
            let is_old = is_older(&marker, DUE_FOR);
            // A marker with an extension is a `short_marker`, which names no file.
            if is_old && marker.extension().is_some() {
                let _ = std::fs::remove_file(&marker);
            }
            let file = read_state::<PathBuf>(&marker).filter(|file| Some(file) != self.file.as_ref());
            let Some(file) = file else { continue };
            let Some(header) = SessionHeader::read(&file).ok().filter(|_| !is_old) else {
                let _ = std::fs::remove_file(marker);
                continue;
            };
            let Ok(Some(_presence)) = try_lock(env, &header.id, "presence") else { continue };
            let steps = SessionSteps { env, server: &job.server, file: &file, leaf: &Leaf::Last };
            if RetryFile::of_model(env).is_pausing() {
                // Cues need no model. They are still missing if the server was down while the session ran.
                if !self.cued.contains(&file) && steps.take_cues().is_ok() {
                    self.cued.insert(file);
                }
                continue;
            }
            match steps.step(true) {
                Ok((StepOutcome::Idle, _)) => drop(std::fs::remove_file(marker)),
                Ok((StepOutcome::Waiting | StepOutcome::Advanced, _)) => return true,
                Ok(_) => {}
                Err(error) => drop(log_failure(&env.log, &error)),
            }
        }
        false
    }
}
