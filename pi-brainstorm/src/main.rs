mod commands;

fn main() -> std::process::ExitCode {
    shared::cli::main::<commands::Cli>(|cli| &cli.global, commands::Cli::run)
}
