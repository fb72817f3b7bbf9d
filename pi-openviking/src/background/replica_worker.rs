//! The thread that copies memories to and from the server while Pi runs.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use shared::{Observer, Problem};

use crate::config::Env;
use crate::memory::replica::{Replica, ReplicaPart};
use crate::openviking::client::{Server, UNREACHABLE};

/// How often the server is asked for another machine's changes, and how soon a failure is tried again.
const FETCH_PAUSE: Duration = Duration::from_secs(15);

struct ReplicaJob {
    env: Env,
    server: Server,
    /// The connection is new, so the server may have lost something.
    is_thorough: bool,
}

pub struct ReplicaWorker(Sender<ReplicaJob>);

impl ReplicaWorker {
    pub fn start(session_id: String, observer: impl Observer + Send + 'static) -> Self {
        let (jobs, received) = mpsc::channel::<ReplicaJob>();
        std::thread::spawn(move || {
            let (mut tried_at, mut has_failed, mut is_thorough) = (None::<Instant>, false, false);
            while let Ok(mut job) = received.recv() {
                for later in received.try_iter() {
                    job = ReplicaJob { is_thorough: job.is_thorough || later.is_thorough, ..later };
                }
                is_thorough |= job.is_thorough;
                let part = ReplicaPart::of(&job.env, Some(&session_id));
                if job.is_thorough
                    || tried_at.is_none_or(|at| at.elapsed() >= FETCH_PAUSE)
                    || (!has_failed && part.is_behind())
                {
                    let synced =
                        Replica::open(part, &job.server).and_then(|replica| replica.sync(is_thorough));
                    (tried_at, has_failed) = (Some(Instant::now()), synced.is_err());
                    is_thorough &= has_failed;
                    // The recorder reports a server that is away or refuses the key, and `status` shows any cause.
                    let problem = synced.err().map(|error| Problem::describe(&error));
                    if let Some(problem) = problem.filter(|it| it.kind != UNREACHABLE) {
                        job.env.log.failure("replica_failure", &problem, "retry");
                        if problem.kind == "damaged" {
                            observer.warn(&problem.with_hint());
                        }
                    }
                }
            }
        });
        Self(jobs)
    }

    /// Tells the thread to look for work, without waiting for it.
    pub fn wake(&self, env: &Env, server: &Server, is_thorough: bool) {
        let _ = self.0.send(ReplicaJob { env: env.clone(), server: server.clone(), is_thorough });
    }
}
