//! The commands that hold a meeting, for a terminal and for Pi alike.

use std::sync::Arc;

use anyhow::Result;
use chat::pi::PiBridge;
use clap::{Args, Parser};
use pi_brainstorm::meeting::Meeting;
use pi_brainstorm::meeting::runner::Host;
use pi_brainstorm::meeting::setup::DEFAULT_ROUNDS;
use pi_brainstorm::record::MeetingKind;
use pi_brainstorm::review::report::ReviewReport;
use shared::Places;

use super::panel::CycleArgs;
use super::resume::Resume;
use super::review::Review;
use super::start::TopicArgs;

/// The user interface of a meeting: a terminal, or Pi.
pub trait Frontend: Host {
    /// The Pi that we run inside, if we do.
    fn pi(&self) -> Option<Arc<PiBridge>>;
    /// The text of the Pi conversation that the meeting is started from.
    fn conversation(&self) -> Result<String>;
    /// Whether a person is there to answer a question.
    fn can_ask(&self) -> bool;
    fn confirm(&self, question: &str) -> bool;
    /// `lineup` lists the seats and their models in one line.
    fn started(&self, meeting: &Meeting, lineup: &str);
}

#[derive(Debug, Parser)]
pub enum Meet {
    /// Get a second opinion: each seat answers blind, and one synthesis says where they agree
    Ask(TopicArgs),
    /// Review a change, by default the uncommitted work
    Review(Review),
    /// Hold a brainstorm, pausing for your feedback between its rounds
    #[command(alias = "brainstorm")]
    Start {
        #[command(flatten)]
        start: TopicArgs,
        #[command(flatten)]
        pauses: PauseArgs,
        /// How many rounds to hold
        #[arg(long, value_name = "N", default_value_t = DEFAULT_ROUNDS, value_parser = clap::value_parser!(u32).range(1..=10))]
        rounds: u32,
    },
    /// Hold a debate until positions converge, you step in, or its budget is reached
    Debate {
        #[command(flatten)]
        start: TopicArgs,
        #[command(flatten)]
        pauses: PauseArgs,
        #[command(flatten)]
        cycles: CycleArgs,
    },
    /// Go on with a meeting that stopped, or ask a concluded one a follow-up with --feedback
    Resume(Resume),
}

#[derive(Debug, Args)]
#[command(next_help_heading = None::<&str>)]
pub struct PauseArgs {
    /// Run to the end without pausing
    #[arg(long)]
    pub auto: bool,
}

pub const NOTHING_TO_REVIEW: &str = "There is nothing to review.";

pub enum Outcome {
    /// `ran` is false if the meeting had nothing left to do.
    Held { meeting: Box<Meeting>, ran: bool },
    /// No meeting was held, since the change has nothing that a seat may read.
    NothingToReview(ReviewReport),
}

impl Meet {
    pub fn hold(&self, places: &Places, frontend: &dyn Frontend) -> Result<Outcome> {
        let meeting = match self {
            Self::Ask(start) => start.hold(MeetingKind::Ask, Some(1), true, places, frontend),
            Self::Start { start, pauses, rounds } => {
                start.hold(MeetingKind::Brainstorm, Some(*rounds), pauses.auto, places, frontend)
            }
            Self::Debate { start, pauses, cycles } => {
                start.hold(MeetingKind::Debate, cycles.limit, pauses.auto, places, frontend)
            }
            Self::Review(review) => return review.hold(places, frontend),
            Self::Resume(resume) => return resume.hold(places, frontend),
        };
        Ok(Outcome::Held { meeting: meeting?.into(), ran: true })
    }
}
