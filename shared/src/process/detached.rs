//! Processes that outlive the command that started them.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

/// Puts a child out of reach of the terminal's Ctrl-C, and of whatever stops our process group.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    // The flags are CREATE_NO_WINDOW and CREATE_NEW_PROCESS_GROUP.
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(command, 0x0800_0200);
    command
}

/// Starts this program again in `dir`, with the arguments that `prepare` adds, and does not wait for it.
/// The thread that is returned ends when it does.
pub fn start_self(
    dir: &Path,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> io::Result<JoinHandle<()>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.current_dir(dir).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = detach(prepare(&mut command)).spawn()?;
    // A caller that lives on, such as an MCP server, would otherwise collect zombies.
    std::thread::Builder::new().spawn(move || drop(child.wait()))
}

/// Leaves the processor to every other program, for this thread and those that it starts. Windows is not asked.
pub fn lower_priority() {
    #[cfg(unix)]
    let _ = rustix::process::setpriority_process(None, 19);
}
