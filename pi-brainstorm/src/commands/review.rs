//! `review`: gets a change, and has the user's own panel review it.

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use pi_brainstorm::config::BrainstormConfig;
use pi_brainstorm::record::{MeetingKind, MeetingsDir};
use pi_brainstorm::review::diff::{self, FileChange};
use pi_brainstorm::review::finding::Severity;
use pi_brainstorm::review::git::{Repository, Revision};
use pi_brainstorm::review::parts::{self, ReadableChange};
use pi_brainstorm::review::report::ReviewReport;
use pi_brainstorm::review::{github, sarif};
use shared::cli::Ui;
use shared::{Places, Problem, files};

use super::meet::{Frontend, Outcome};
use super::panel::PanelArgs;
use super::stdin;

#[derive(Debug, Args)]
pub struct Review {
    /// With -, review the diff that is piped in; that needs no repository
    #[arg(value_name = "-", value_parser = dash, group = "change")]
    piped: Option<String>,
    /// Review this branch's commits since its merge base with REF
    #[arg(long, value_name = "REF", group = "change")]
    base: Option<String>,
    /// Review what is staged
    #[arg(long, group = "change")]
    staged: bool,
    /// Review one commit
    #[arg(long, value_name = "REF", group = "change")]
    commit: Option<String>,
    /// What the change is for, or what to look at
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    focus: Option<String>,
    /// Exit with 1 for a finding of this severity or above, or if the review is incomplete
    #[arg(long, value_name = "SEVERITY", ignore_case = true)]
    fail_on: Option<Severity>,
    #[command(flatten)]
    pub output: FormatArgs,
    #[command(flatten)]
    panel: PanelArgs,
}

#[derive(Debug, Args)]
pub struct FormatArgs {
    /// How to print a review: as text, as SARIF, or as annotations for GitHub Actions
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Text,
    Sarif,
    Github,
}

fn dash(text: &str) -> Result<String, &'static str> {
    (text == "-")
        .then(|| text.into())
        .ok_or("for a branch use `--base REF`, and for a diff in a file `- < FILE`")
}

impl FormatArgs {
    pub fn is_text(&self) -> bool {
        self.format == Format::Text
    }

    /// Refuses two formats at once, before anything is spent. SARIF is itself one JSON document.
    pub fn check(&self, ui: &Ui) -> Result<()> {
        let both = Problem::new("usage", "--json and --format github are two formats").hint("leave one out");
        ensure!(!ui.is_json() || self.format != Format::Github, both);
        Ok(())
    }

    /// Prints `review` as SARIF or as annotations.
    pub fn print(&self, review: &ReviewReport, explanation: &str, ui: &Ui) -> Result<()> {
        if self.format == Format::Github {
            return ui.print(&github::annotations(review, explanation));
        }
        ui.raw(format!("{:#}\n", sarif::document(review, explanation)).as_bytes())
    }
}

impl Review {
    pub fn hold(&self, places: &Places, frontend: &dyn Frontend) -> Result<Outcome> {
        let (name, files, places) = self.change(places, frontend)?;
        let in_pi = Problem::new("usage", "--format works only in a shell");
        ensure!(self.output.is_text() || frontend.pi().is_none(), in_pi.hint("leave it out"));
        let change = ReadableChange::new(files, &places);
        if change.is_empty() {
            // In CI the work tree is clean, so a forgotten `-` would pass every change.
            let forgotten = Problem::new(
                "usage",
                "the repository has nothing to review, and what is piped in is not read",
            );
            let is_doubtful = self.fail_on.is_some() && self.piped.is_none() && stdin::is_ignored(frontend);
            ensure!(!is_doubtful, forgotten.hint("use `review -` to review it, or else `< /dev/null`"));
            return Ok(Outcome::NothingToReview(ReviewReport::unread(change.skipped, self.fail_on)));
        }
        let focus = self.focus.as_deref().map(str::trim).filter(|focus| !focus.is_empty());
        let topic =
            format!("Review of {name}{}", focus.map(|focus| format!(": {focus}")).unwrap_or_default());
        MeetingsDir::topic(&topic)?;
        // The change may have edited the project's config, and must not choose its own reviewers.
        let mut panel =
            self.panel.seat(&BrainstormConfig::of_user(&places, frontend)?, None, &places, frontend)?;
        let room = parts::room(&panel.members[..panel.setup.seats.len()], &topic)?;
        let (review, texts) = change.split(room, self.fail_on);
        let setup = &mut panel.setup;
        (setup.kind, setup.topic, setup.rounds) = (MeetingKind::Review, topic, texts.len() as u32);
        (setup.review, setup.attachments) = (Some(review), texts);
        Ok(Outcome::Held { meeting: self.panel.hold(panel, true, &places, frontend)?.into(), ran: true })
    }

    /// What the change is called, its files, and the project that their paths start from.
    fn change(&self, places: &Places, frontend: &dyn Frontend) -> Result<(String, Vec<FileChange>, Places)> {
        if self.piped.is_some() {
            let bytes = files::read_limited(stdin::open(frontend)?, parts::LARGEST_DIFF, "the diff")?;
            let text = files::decode(&bytes);
            // Codes of colour are removed only from a diff that begins with one. In any other they are content.
            let files = diff::parse(&if text.starts_with('\x1b') {
                console::strip_ansi_codes(&text)
            } else {
                text.as_ref().into()
            })?;
            // An empty pipe may come from a command that failed, which must not pass a gate.
            let none = Problem::new("usage", "what is piped in holds no diff");
            ensure!(!files.is_empty(), none.hint("give the output of `git diff` or `diff -ruN`"));
            return Ok(("a diff".into(), files, places.clone()));
        }
        let repository = Repository::find(places)?;
        let revision = match (&self.base, &self.commit) {
            (Some(base), _) => Revision::Base(base.clone()),
            (_, Some(commit)) => Revision::Commit(commit.clone()),
            _ if self.staged => Revision::Staged,
            _ => Revision::Uncommitted,
        };
        // In Pi, the words after /review are its focus.
        if let Some(word) = self.focus.as_ref().filter(|_| matches!(revision, Revision::Uncommitted))
            && (word == "-"
                || (!word.contains(char::is_whitespace)
                    && !word.is_empty()
                    && repository.commit(word).is_ok()))
        {
            bail!(
                Problem::new(
                    "usage",
                    format!("{word} would be taken for what to look at, not for the change")
                )
                .hint("use --base REF or --commit REF")
            );
        }
        let (name, files) = repository.change(&revision)?;
        if self.base.is_some() && repository.has_uncommitted_work() {
            frontend.warn("uncommitted work is not part of this review");
        }
        stdin::warn_if_ignored("use `review -` to review it", frontend);
        Ok((name, files, places.in_project(&repository.root)))
    }
}
