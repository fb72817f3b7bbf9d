//! Standard input, for the commands that read it only when given `-`.

use std::io::{IsTerminal, Stdin};

use shared::Problem;

use super::meet::Frontend;

pub fn open(frontend: &dyn Frontend) -> Result<Stdin, Problem> {
    // Inside Pi, stdin carries the extension's replies.
    if frontend.pi().is_some() || std::io::stdin().is_terminal() {
        return Err(Problem::new("usage", "`-` reads what is piped in, and nothing is")
            .hint("pipe the text in from a shell"));
    }
    Ok(std::io::stdin())
}

pub fn is_ignored(frontend: &dyn Frontend) -> bool {
    frontend.pi().is_none() && !std::io::stdin().is_terminal() && has_input()
}

/// `remedy` says how to have it read.
pub fn warn_if_ignored(remedy: &str, frontend: &dyn Frontend) {
    if is_ignored(frontend) {
        frontend.warn(&format!("what is piped in is not read; {remedy}"));
    }
}

/// Whether input is waiting, or may yet come from a pipe that is still open. Nothing is read, and nothing waits.
#[cfg(unix)]
fn has_input() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::{FileType, fstat};

    let stdin = std::io::stdin();
    let is_pipe = fstat(&stdin).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo);
    let is_quiet = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
    (is_pipe && is_quiet()) || rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0)
}

#[cfg(not(unix))]
fn has_input() -> bool {
    false
}
