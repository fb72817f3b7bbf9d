//! The `pi-openviking` command.

mod commands;

use std::process::ExitCode;

use commands::Cli;

fn main() -> ExitCode {
    shared::cli::main::<Cli>(|cli| &cli.global, commands::run)
}
