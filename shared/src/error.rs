//! Errors that tell the user what to do next.

use std::{fmt, io};

use serde::Serialize;

/// A failure that the user can act on. It travels inside an [`anyhow::Error`].
#[derive(Debug, Clone, Serialize)]
pub struct Problem {
    /// A stable camelCase word for scripts to match on.
    pub kind: &'static str,
    pub message: String,
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None }
    }

    /// Adds advice on what the user should do next.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The message and the hint as one text, for a warning or a model.
    pub fn with_hint(&self) -> String {
        self.hint
            .as_ref()
            .map_or_else(|| self.message.clone(), |hint| format!("{}\nhint: {hint}", self.message))
    }

    /// Describes any error: the whole chain as the message, the kind and hint of its cause.
    pub fn describe(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        if let Some(problem) = error.chain().find_map(|cause| cause.downcast_ref::<Self>()) {
            return Self { message, ..problem.clone() };
        }
        let Some(kind) = io_kind(error) else { return Self::new("unexpected", message) };
        Self::new("io", message).hint(match kind {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                "check the permissions of that path, then run the command again"
            }
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "free some disk space, then run the command again"
            }
            _ => "check that path, then run the command again",
        })
    }
}

/// The kind of the I/O error behind `error`, if there is one.
pub fn io_kind(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind)
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_hint() {
        let error = anyhow::Error::from(Problem::new("config", "bad").hint("fix it")).context("loading");
        let problem = Problem::describe(&error);
        assert_eq!((problem.kind, &*problem.message), ("config", "loading: bad"));
        assert_eq!(problem.hint.as_deref(), Some("fix it"));
    }
}
