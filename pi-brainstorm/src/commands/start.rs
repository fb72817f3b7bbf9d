//! `ask`, `start` and `debate`: put a topic to a new panel.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use pi_brainstorm::config::BrainstormConfig;
use pi_brainstorm::meeting::attachment::{Attachment, with_public_names};
use pi_brainstorm::meeting::setup::DEFAULT_ROUNDS;
use pi_brainstorm::meeting::{Meeting, options};
use pi_brainstorm::record::{MeetingKind, MeetingsDir};
use shared::Places;

use super::meet::Frontend;
use super::panel::PanelArgs;
use super::stdin;

#[derive(Debug, Args)]
pub struct TopicArgs {
    /// The question for the panel
    #[arg(required = true)]
    topic: Vec<String>,
    /// Have the seats vote on these choices
    #[arg(long, value_name = "A,B")]
    options: Vec<String>,
    /// Show the panel this text file, or with - what is piped in; may be repeated
    #[arg(long, short, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Show the panel the current Pi conversation
    #[arg(long)]
    conversation: bool,
    #[command(flatten)]
    panel: PanelArgs,
}

impl TopicArgs {
    /// `steps` is the number of rounds, or a debate's limit of cycles if one was given.
    pub fn hold(
        &self,
        kind: MeetingKind,
        steps: Option<u32>,
        auto: bool,
        places: &Places,
        frontend: &dyn Frontend,
    ) -> Result<Meeting> {
        let (topic, options) =
            (MeetingsDir::topic(&self.topic.join(" "))?.to_owned(), options::parse(&self.options)?);
        let config = BrainstormConfig::load(places, frontend)?;
        let is_stdin = |path: &PathBuf| path == Path::new("-");
        let read = |path| {
            if is_stdin(path) {
                Attachment::piped(stdin::open(frontend)?)
            } else {
                Attachment::file(path, places)
            }
        };
        let mut attachments: Vec<_> = self.attach.iter().unique().map(read).try_collect()?;
        if self.conversation {
            attachments.push(Attachment::conversation(&frontend.conversation()?)?);
        }
        let mut panel =
            self.panel.seat(&config, steps.filter(|_| kind == MeetingKind::Debate), places, frontend)?;
        if !self.attach.iter().any(is_stdin) {
            stdin::warn_if_ignored("add --attach - to show it to the panel", frontend);
        }
        let files = self.attach.iter().filter(|path| !is_stdin(path)).cloned().collect_vec();
        let setup = &mut panel.setup;
        (setup.kind, setup.topic) = (kind, with_public_names(&topic, &files, places));
        (setup.rounds, setup.options, setup.attachments) =
            (steps.unwrap_or(DEFAULT_ROUNDS), options, attachments);
        self.panel.hold(panel, auto, places, frontend)
    }
}
