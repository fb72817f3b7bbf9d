//! Stops children on Windows, where each is put in a job object that holds all that it starts.
//! The system ends a job's processes when its handle closes, which happens even if we crash.

use std::collections::BTreeMap;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Mutex;

use win32job::{ExtendedLimitInfo, Job};

static JOBS: Mutex<BTreeMap<u32, Job>> = Mutex::new(BTreeMap::new());

/// Children stay on our console, where Ctrl-C reaches them without our help.
pub fn isolate(_: &mut Command) {}

pub fn on_signal(_: fn(&dyn Fn())) {}

pub fn tell_guardian(_: &[u32]) {}

/// A failure is ignored, since it happens for a child that has already ended.
pub fn add_to_job(child: &Child) {
    if let Ok(job) = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())
        && job.assign_process(child.as_raw_handle() as isize).is_ok()
    {
        JOBS.lock().unwrap().insert(child.id(), job);
    }
}

pub fn shell(line: &str) -> Command {
    let mut command = Command::new("cmd");
    command.arg("/C").raw_arg(line);
    command
}

pub fn stop(groups: &[u32]) {
    JOBS.lock().unwrap().retain(|id, _| !groups.contains(id));
}
