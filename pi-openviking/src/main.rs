//! The `pi-openviking` command.

mod commands;

use std::process::ExitCode;

use commands::Cli;

fn main() -> ExitCode {
    // An agent blocks the user's prompt if its hook exits with 2, as a usage error does, or with a crash.
    let is_hook = std::env::args_os().nth(1).is_some_and(|command| command == "hook");
    if is_hook {
        std::panic::set_hook(Box::new(|_| std::process::exit(0)));
    }
    let code = shared::cli::main::<Cli>(|cli| &cli.global, commands::run);
    if is_hook { ExitCode::SUCCESS } else { code }
}
