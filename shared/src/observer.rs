//! How a library reports while it works, without knowing who listens.

/// Receives warnings and progress. The command layer draws them; a library never prints.
pub trait Observer: Sync {
    /// Something went wrong, and the work goes on.
    fn warn(&self, message: &str);

    /// A long step begins, whose progress cannot be counted.
    fn info(&self, _message: &str) {}

    /// `done` of `total` steps of `label` are finished. The step ends when they are equal.
    fn progress(&self, _label: &str, _done: u64, _total: u64) {}

    /// Whether the caller no longer wants the result, so that long work should stop.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Drops every report.
pub struct Silent;

impl Observer for Silent {
    fn warn(&self, _message: &str) {}
}
