//! The `start`, `debate` and `resume` commands, for a terminal and for Pi alike.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use chat::pi::PiBridge;
use clap::{Args, Parser};
use itertools::Itertools;
use pi_brainstorm::config::{BrainstormConfig, Budget, MOST_CYCLES, Participant, Via};
use pi_brainstorm::meeting::Meeting;
use pi_brainstorm::meeting::attachment::{Attachment, with_public_names};
use pi_brainstorm::meeting::runner::{Host, RunOptions};
use pi_brainstorm::meeting::state::{MeetingSetup, VERSION};
use pi_brainstorm::record::{MeetingKind, MeetingsDir};
use pi_brainstorm::roster::{Roster, reachability};
use pi_brainstorm::seat::Seat;
use shared::{Places, Problem, process};

/// The user interface of a meeting: a terminal, or Pi.
pub trait Frontend: Host {
    /// The Pi that we run inside, if we do.
    fn pi(&self) -> Option<Arc<PiBridge>>;
    /// The text of the Pi conversation that the meeting is started from.
    fn conversation(&self) -> Result<String>;
    /// `lineup` lists the seats and their models in one line.
    fn started(&self, meeting: &Meeting, lineup: &str);
}

#[derive(Debug, Parser)]
pub enum Meet {
    /// Hold a three-round brainstorm, pausing for your feedback after rounds 1 and 2
    #[command(alias = "brainstorm")]
    Start(Start),
    /// Hold a debate until positions converge, you step in, or its budget is reached
    Debate {
        #[command(flatten)]
        start: Start,
        #[command(flatten)]
        limits: BudgetArgs,
    },
    /// Go on with a meeting that was paused, aborted, killed or out of budget
    Resume(Resume),
}

#[derive(Debug, Args)]
pub struct Start {
    /// The question for the panel
    #[arg(required = true)]
    topic: Vec<String>,
    /// Run to the end without pausing
    #[arg(long)]
    auto: bool,
    /// Seat this model (provider/id[:thinking]) or configured participant; repeat for each seat. One alone takes four roles
    #[arg(long, short)]
    model: Vec<String>,
    /// Show the panel this text file; may be repeated
    #[arg(long, short, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Show the panel the current Pi conversation
    #[arg(long)]
    conversation: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Budget of a debate")]
pub struct BudgetArgs {
    /// Stop after N cycles [default: 6]
    #[arg(long = "max-cycles", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_CYCLES)))]
    cycles: Option<u32>,
    /// Begin no cycle that would take the tokens past N
    #[arg(long = "max-tokens", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    tokens: Option<u64>,
    /// Begin no cycle that would take the cost past this
    #[arg(long = "max-cost", value_name = "DOLLARS", value_parser = dollars)]
    cost: Option<f64>,
}

#[derive(Debug, Args)]
pub struct Resume {
    /// The meeting's folder name or path
    meeting: String,
    /// What the panel should hear before it goes on
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    feedback: Option<String>,
    /// Run to the end without pausing
    #[arg(long)]
    auto: bool,
    /// Write the conclusion now, from what has been said
    #[arg(long)]
    conclude: bool,
    #[command(flatten)]
    limits: BudgetArgs,
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let cost = text.trim_start_matches('$').parse::<f64>().ok();
    cost.filter(|cost| cost.is_finite() && *cost > 0.0).ok_or("expected an amount such as 0.50")
}

impl BudgetArgs {
    /// `budget` with these limits in place of its own; `None` if none was given.
    fn apply_to(&self, budget: Budget) -> Option<Budget> {
        let given = self.cycles.is_some() || self.tokens.is_some() || self.cost.is_some();
        given.then(|| Budget {
            cycles: self.cycles.unwrap_or(budget.cycles),
            tokens: self.tokens.or(budget.tokens),
            cost: self.cost.or(budget.cost),
        })
    }
}

impl Meet {
    /// The meeting, and whether there was anything left to run.
    pub fn hold(&self, places: &Places, frontend: &dyn Frontend) -> Result<(Meeting, bool)> {
        match self {
            Self::Start(start) => Ok((start.hold(None, places, frontend)?, true)),
            Self::Debate { start, limits } => Ok((start.hold(Some(limits), places, frontend)?, true)),
            Self::Resume(resume) => resume.hold(places, frontend),
        }
    }
}

impl Start {
    fn hold(&self, debate: Option<&BudgetArgs>, places: &Places, frontend: &dyn Frontend) -> Result<Meeting> {
        let topic = MeetingsDir::topic(&self.topic.join(" "))?.to_owned();
        let config = BrainstormConfig::load(places, frontend)?;
        let mut attachments: Vec<_> =
            self.attach.iter().map(|path| Attachment::file(path, places)).try_collect()?;
        if self.conversation {
            attachments.push(Attachment::conversation(&frontend.conversation()?)?);
        }
        let roster = Roster::new(places, &config, frontend.pi(), frontend);
        let participants = roster.choose(&self.model)?;
        let mut seats = roster.seat(participants.clone());
        reachability::confirm(&mut seats)?;
        let facilitates = |who: &Participant| who.display_name.eq_ignore_ascii_case(&config.facilitator);
        let setup = MeetingSetup {
            version: VERSION,
            kind: if debate.is_some() { MeetingKind::Debate } else { MeetingKind::Brainstorm },
            topic: with_public_names(&topic, &self.attach, places),
            seed: fastrand::u32(..),
            facilitator: participants.iter().position(facilitates).unwrap_or(0),
            seats: participants,
            budget: debate.and_then(|limits| limits.apply_to(config.budget)).unwrap_or(config.budget),
            attachments,
        };
        let mut meeting = Meeting::create(&MeetingsDir::new(places), setup)?;
        run(&mut meeting, seats, RunOptions { auto: self.auto, ..RunOptions::default() }, frontend)?;
        Ok(meeting)
    }
}

impl Resume {
    fn hold(&self, places: &Places, frontend: &dyn Frontend) -> Result<(Meeting, bool)> {
        let mut meeting = Meeting::resume(MeetingsDir::new(places).open(&self.meeting)?)?;
        let options = RunOptions {
            auto: self.auto,
            feedback: self.feedback.clone().filter(|text| !text.trim().is_empty()),
            conclude: self.conclude,
            budget: self.limits.apply_to(meeting.state.budget),
        };
        if options.budget.is_some() && meeting.state.setup.kind == MeetingKind::Brainstorm {
            let hint = "leave out the --max flags";
            bail!(Problem::new("usage", "a brainstorm has three rounds and no budget").hint(hint));
        }
        if !meeting.has_more(&options)? {
            return Ok((meeting, false));
        }
        let config = BrainstormConfig::load(places, frontend)?;
        let roster = Roster::new(places, &config, frontend.pi(), frontend);
        let seats = roster.seat(roster.reconfigure(&meeting.state.setup.seats)?);
        // A meeting under way goes on without a seat that has become unreachable.
        if seats.iter().all(|seat| seat.problem().is_some()) {
            let hint = "a meeting keeps its seats: make one reachable again under its name in the config, or start a new meeting";
            reachability::require_all(&seats).map_err(|problem| problem.hint(hint))?;
        }
        run(&mut meeting, seats, options, frontend)?;
        Ok((meeting, true))
    }
}

fn run(meeting: &mut Meeting, seats: Vec<Seat>, options: RunOptions, frontend: &dyn Frontend) -> Result<()> {
    let budget = options.budget.unwrap_or(meeting.state.budget);
    let counts_cost = meeting.state.setup.kind == MeetingKind::Debate && budget.cost.is_some();
    let mut lineup = Vec::new();
    for seat in &seats {
        let Participant { display_name: name, model, via, access, .. } = &seat.participant;
        if counts_cost && *via != Via::Pi && access.settings.cost.is_none() {
            frontend
                .warn(&format!("{name} has no `cost` in the config, so the budget of cost may not count it"));
        }
        lineup.push(format!("{name} ({model})"));
    }
    frontend.started(meeting, &lineup.join(", "));
    let result = meeting.run(seats, options, frontend);
    // After an abort or an error, threads still wait for their children.
    process::stop_all();
    result.map_err(|error| {
        // The usual advice, to run the command again, would start another meeting and pay twice.
        let resume = if frontend.pi().is_some() { "/meeting resume" } else { "pi-brainstorm resume" };
        let hint = format!("put that right, then go on with: {resume} {}", meeting.record.name());
        let problem = Problem::describe(&error);
        if problem.kind == "io" { problem.hint(hint).into() } else { error }
    })
}
