//! Catches up on the checkpoints that closed sessions still need.

use std::path::PathBuf;

use super::{CheckpointJob, CheckpointThread, SessionSteps, StepCause, log_failure, try_lock};
use crate::config::retry_state::RetryFile;
use crate::config::{DUE_FOR, due_dir, is_older, read_state};
use crate::context::checkpoint::StepOutcome;
use crate::session::{Leaf, SessionHeader};

impl CheckpointThread {
    /// Takes a step for the newest closed session that needs one. Gives whether another step is due soon.
    pub(super) fn step_closed_session(&self, job: &CheckpointJob) -> bool {
        let env = &job.env;
        if job.server.is_none() || env.uploads_off().is_some() || RetryFile::of_model(env).is_pausing() {
            return false;
        }
        let mut markers: Vec<_> = due_dir(env).read_dir().into_iter().flatten().flatten().collect();
        markers.sort_by_cached_key(|it| std::cmp::Reverse(it.metadata().and_then(|it| it.modified()).ok()));
        for marker in markers.iter().map(std::fs::DirEntry::path) {
            let is_old = is_older(&marker, DUE_FOR);
            let file = read_state::<PathBuf>(&marker);
            if (file.is_some() && file == self.file) || (file.is_none() && !is_old) {
                continue;
            }
            let readable =
                file.filter(|_| !is_old).and_then(|file| Some((SessionHeader::read(&file).ok()?, file)));
            let Some((header, file)) = readable else {
                let _ = std::fs::remove_file(marker);
                continue;
            };
            let Ok(Some(_presence)) = try_lock(env, &header.id, "presence") else { continue };
            let steps = SessionSteps {
                env,
                server: job.server.as_ref(),
                file: &file,
                leaf: &Leaf::Last,
                cause: StepCause::CatchUp,
            };
            match steps.step() {
                Ok((StepOutcome::Idle, _)) => drop(std::fs::remove_file(marker)),
                Ok((StepOutcome::Waiting | StepOutcome::Advanced, _)) => return true,
                Ok(_) => {}
                Err(error) => drop(log_failure(&env.log, &error)),
            }
        }
        false
    }
}
