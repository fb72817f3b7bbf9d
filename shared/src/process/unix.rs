//! Stops children on Unix, where each leads a process group that holds all that it starts.
//!
//! Such a group does not get the terminal's Ctrl-C, so a signal handler is installed: SIGINT, SIGTERM
//! or SIGHUP stops every child, and then ends the program as the signal would have. A SIGKILL or a
//! crash gives us no such chance, so a small shell, the guardian, then stops them for us.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// How long a child has to clean up before it is killed.
const GRACE: Duration = Duration::from_secs(1);

/// Each line of its input lists the groups that run. The input closes when we exit, even by a crash.
const GUARDIAN: &str = r#"while read -r line; do groups=$line; done
    [ -n "$groups" ] || exit 0
    for group in $groups; do kill -s TERM -- "-$group"; done
    sleep 1
    for group in $groups; do kill -s KILL -- "-$group"; done"#;

pub fn isolate(command: &mut Command) {
    command.process_group(0);
}

pub fn add_to_job(_: &Child) {}

/// Tells the guardian what to stop if we die now. The first call starts it.
pub fn tell_guardian(groups: &[u32]) {
    static INPUT: LazyLock<Option<ChildStdin>> = LazyLock::new(|| {
        let mut guardian = Command::new("/bin/sh");
        guardian.args(["-c", GUARDIAN]).env_clear().current_dir("/").process_group(0);
        guardian.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?.stdin
    });
    if let Some(mut input) = INPUT.as_ref() {
        let line = groups.iter().map(u32::to_string).collect::<Vec<_>>().join(" ") + "\n";
        let _ = input.write_all(line.as_bytes());
    }
}

pub fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

pub fn stop(groups: &[u32]) {
    let mut alive: Vec<Pid> = groups.iter().filter_map(|&id| Pid::from_raw(id.cast_signed())).collect();
    alive.retain(|&group| kill_process_group(group, Signal::TERM).is_ok());
    let start = Instant::now();
    while !alive.is_empty() && start.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(1));
        alive.retain(|&group| test_kill_process_group(group).is_ok());
    }
    for group in alive {
        let _ = kill_process_group(group, Signal::KILL);
    }
}

pub fn on_signal(handle: fn(&dyn Fn())) {
    let wanted = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|&signal| !ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted).expect("signals that may be handled");
    std::thread::spawn(move || {
        for signal in &mut signals {
            handle(&|| drop(signal_hook::low_level::emulate_default_handler(signal)));
        }
    });
}

/// Whether our parent told us to ignore `signal`, as `nohup` does.
#[expect(unsafe_code, reason = "no safe crate reads a signal's disposition")]
fn ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
