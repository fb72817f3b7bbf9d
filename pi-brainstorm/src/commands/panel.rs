//! What every meeting has in common: seating its panel, agreeing on its cost, and running it.

use anyhow::{Result, bail, ensure};
use clap::Args;
use pi_brainstorm::config::{BrainstormConfig, Budget, MOST_CYCLES, Participant, Via};
use pi_brainstorm::meeting::Meeting;
use pi_brainstorm::meeting::estimate::Estimate;
use pi_brainstorm::meeting::setup::{MeetingSetup, VERSION};
use pi_brainstorm::meeting::state::MeetingState;
use pi_brainstorm::record::MeetingsDir;
use pi_brainstorm::roster::{Roster, reachability};
use pi_brainstorm::seat::Seat;
use shared::{Places, Problem, process};

use super::meet::Frontend;

#[derive(Debug, Args)]
#[command(next_help_heading = "Panel")]
pub struct PanelArgs {
    /// Seat this model (provider/id[:thinking]), configured participant, or claude-code, codex or gemini-cli; repeat for each seat. One alone takes four roles
    #[arg(long, short)]
    model: Vec<String>,
    /// Have this participant or model sum up; it need not have a seat [default: the first seat]
    #[arg(long, value_name = "NAME")]
    facilitator: Option<String>,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Stop if fewer than N seats answer [default: more than half]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    quorum: Option<u8>,
    /// Begin no round, cycle or part that would take the tokens past N
    #[arg(long = "max-tokens", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    tokens: Option<u64>,
    /// Begin no round, cycle or part that would take the cost past this
    #[arg(long = "max-cost", value_name = "DOLLARS", value_parser = dollars)]
    cost: Option<f64>,
    /// Do not ask before sending more than 200,000 input tokens
    #[arg(long, short)]
    yes: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub struct CycleArgs {
    /// Stop a debate after N cycles [default: 6]
    #[arg(long = "max-cycles", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_CYCLES)))]
    pub limit: Option<u32>,
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let cost = text.trim_start_matches('$').parse::<f64>().ok();
    cost.filter(|cost| cost.is_finite() && *cost > 0.0).ok_or("expected an amount such as 0.50")
}

impl LimitArgs {
    /// `budget` with these limits in place of its own; `None` if none was given.
    pub fn budget(&self, budget: Budget, cycles: Option<u32>) -> Option<Budget> {
        (cycles.is_some() || self.tokens.is_some() || self.cost.is_some()).then(|| Budget {
            cycles: cycles.unwrap_or(budget.cycles),
            tokens: self.tokens.or(budget.tokens),
            cost: self.cost.or(budget.cost),
        })
    }

    pub fn quorum(&self, seats: usize) -> Result<Option<usize>, Problem> {
        match self.quorum.map(usize::from) {
            Some(quorum) if quorum > seats => Err(Problem::new(
                "usage",
                format!("the quorum is {quorum}, and there are only {seats} seats"),
            )
            .hint("lower --quorum")),
            quorum => Ok(quorum),
        }
    }

    /// Warns of what will be cut, and refuses a run that is over its budget, or large and not agreed to.
    pub fn agree_on_cost(
        &self,
        state: &MeetingState,
        members: &[Seat],
        auto: bool,
        places: &Places,
        frontend: &dyn Frontend,
    ) -> Result<()> {
        let estimate = Estimate::new(state, members, !auto && !frontend.can_ask());
        for cut in &estimate.shortened {
            frontend.warn(&cut.describe("will see about"));
        }
        estimate.check_budget(state)?;
        let Some(size) = estimate.if_large(state.budget.tokens) else { return Ok(()) };
        // Pi marks all its children as an agent's, but a slash command is typed by the user.
        let is_model = places.is_agent_shell() && frontend.pi().is_none();
        let hint = match (self.yes, is_model) {
            (_, true) => {
                "only the user can agree to that, in their own terminal; or give the panel less to read"
            }
            (true, false) => return Ok(()),
            _ if !frontend.can_ask() => "add --yes to agree, or give the panel less to read",
            _ if frontend.confirm(&format!("{size}. Go on?")) => return Ok(()),
            _ => bail!(Problem::new("declined", "nothing was sent")),
        };
        bail!(Problem::new("needsYes", format!("{size}, so nothing was sent")).hint(hint))
    }
}

/// The members of a new meeting, all of whom can be reached.
pub struct Panel {
    pub members: Vec<Seat>,
    /// A setup that lacks all that depends on the kind of meeting.
    pub setup: MeetingSetup,
}

impl PanelArgs {
    pub fn seat(
        &self,
        config: &BrainstormConfig,
        cycles: Option<u32>,
        places: &Places,
        frontend: &dyn Frontend,
    ) -> Result<Panel> {
        let roster = Roster::new(places, config, frontend.pi(), frontend);
        let seats = roster.choose(&self.model)?;
        let (quorum, mut members) = (self.limits.quorum(seats.len())?, seats.clone());
        ensure!(
            self.facilitator.as_ref().is_none_or(|name| !name.trim().is_empty()),
            Problem::new("usage", "--facilitator is empty")
        );
        let setup = MeetingSetup {
            version: VERSION,
            seed: fastrand::u32(..),
            facilitator: roster.choose_facilitator(self.facilitator.as_deref(), &mut members),
            separate_facilitator: members.get(seats.len()).cloned(),
            seats,
            quorum,
            budget: self.limits.budget(config.budget, cycles).unwrap_or(config.budget),
            ..MeetingSetup::default()
        };
        let mut members = roster.seat(members);
        reachability::confirm(&mut members)?;
        Ok(Panel { members, setup })
    }

    /// Creates the meeting and runs it.
    pub fn hold(
        &self,
        Panel { members, setup }: Panel,
        auto: bool,
        places: &Places,
        frontend: &dyn Frontend,
    ) -> Result<Meeting> {
        let state = MeetingState::new(setup);
        self.limits.agree_on_cost(&state, &members, auto, places, frontend)?;
        let mut meeting = Meeting::create(&MeetingsDir::new(places), state)?;
        run(&mut meeting, members, auto, frontend)?;
        Ok(meeting)
    }
}

pub fn run(meeting: &mut Meeting, members: Vec<Seat>, auto: bool, frontend: &dyn Frontend) -> Result<()> {
    let counts_cost = meeting.state.budget.cost.is_some();
    let mut lineup = Vec::new();
    for (index, member) in members.iter().enumerate() {
        let Participant { display_name: name, model, via, access, .. } = &member.participant;
        if counts_cost && *via != Via::Pi && access.settings.cost.is_none() {
            frontend
                .warn(&format!("{name} has no `cost` in the config, so the budget of cost may not count it"));
        }
        let role = if index < meeting.state.setup.seats.len() { "" } else { " as facilitator" };
        lineup.push(format!("{name} ({model}){role}"));
    }
    frontend.started(meeting, &lineup.join(", "));
    let result = meeting.run(members, auto, frontend);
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
