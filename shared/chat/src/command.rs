//! A model behind a command: the prompt goes to its stdin, and its stdout is the answer.

use std::path::PathBuf;
use std::process::Command;

use shared::process::{self, ProcessEnd, ProcessLimits};
use shared::{Places, files};

use crate::pi::bridge::INERT_VARIABLE;
use crate::reply::LONGEST_REPLY;
use crate::{ChatFailure, ChatReply, ChatRequest, ChatResult, ChatUsage, Remedy, Route};

#[derive(Clone, Debug)]
pub enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

pub struct CommandRoute {
    line: CommandLine,
    project: PathBuf,
}

impl CommandRoute {
    /// Checks that the program exists, without running it.
    pub fn find(mut line: CommandLine, places: &Places) -> Result<Self, String> {
        let locate = |program: &str| {
            let program = if program.starts_with('~') { places.resolve(program) } else { program.into() };
            which::which_in(&program, places.var("PATH"), &places.project)
                .map_err(|_| format!("there is no program {} to run", program.display()))
        };
        match &mut line {
            CommandLine::Words(words) => words[0] = locate(&words[0])?.to_string_lossy().into_owned(),
            // Only a line without shell syntax is sure to begin with a program.
            CommandLine::Shell(text) if !text.trim().contains(|c| "\"'$`=;&|(){}<>*\\\n".contains(c)) => {
                let first = text.split_whitespace().next().unwrap_or_default();
                if !["exec", "exit", "command", "eval", ".", ":"].contains(&first) {
                    locate(first)?;
                }
            }
            CommandLine::Shell(_) => {}
        }
        Ok(Self { line, project: places.project.clone() })
    }
}

impl Route for CommandRoute {
    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult {
        let mut command = match &self.line {
            CommandLine::Shell(line) => process::shell(line),
            CommandLine::Words(words) => {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]);
                command
            }
        };
        // The command may itself be Pi, in which our extensions must then add nothing to the prompt.
        command.current_dir(&self.project).env(INERT_VARIABLE, "1");
        let input = format!("{}\n\n{}\n", request.system, request.prompt);
        let limits = ProcessLimits { deadline: request.time_left(), output: LONGEST_REPLY };
        let finished = process::run(&mut command, input.as_bytes(), limits)
            .map_err(|error| ChatFailure::permanent(format!("{error:#}")))?;
        let text = files::decode(&finished.stdout).into_owned();
        *usage = usage.plus(ChatUsage { calls: 1, ..request.estimate_usage(&text) });
        match finished.end {
            _ if finished.success() => Ok(ChatReply { text, ..ChatReply::default() }),
            ProcessEnd::TimedOut | ProcessEnd::TooLarge => {
                Err(ChatFailure { partial: text, ..ChatFailure::permanent(finished.describe()) })
            }
            // What a failed program printed is its complaint, not its answer.
            ProcessEnd::Exited(status) => {
                let complaint =
                    if finished.stderr.trim().is_empty() { shared::text::head(&text, 400) } else { "" };
                let cannot_run = matches!(status.code(), Some(126 | 127));
                let remedy = if cannot_run { Remedy::None } else { Remedy::Wait(None) };
                Err(ChatFailure::new(format!("{complaint} {}", finished.describe()), remedy))
            }
        }
    }
}
