mod commands;

use std::process::ExitCode;

fn main() -> ExitCode {
    shared::cli::main::<commands::Cli>(|cli| &cli.global, commands::Cli::run)
}
