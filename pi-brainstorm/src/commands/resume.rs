//! `resume`: goes on with a meeting, or asks its panel a follow-up.

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;
use pi_brainstorm::config::BrainstormConfig;
use pi_brainstorm::meeting::Meeting;
use pi_brainstorm::meeting::resumption::ResumeOptions;
use pi_brainstorm::record::{MeetingKind, MeetingsDir};
use pi_brainstorm::roster::{Roster, reachability};
use shared::{Places, Problem};

use super::meet::{Frontend, Outcome, PauseArgs};
use super::panel::{self, CycleArgs, LimitArgs};
use super::review::FormatArgs;
use super::stdin;

#[derive(Debug, Args)]
pub struct Resume {
    /// The meeting's folder name or path
    meeting: String,
    /// What the panel should hear before it goes on; after a conclusion, a follow-up
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    feedback: Option<String>,
    /// Write the conclusion now, from what has been said
    #[arg(long)]
    conclude: bool,
    #[command(flatten)]
    pauses: PauseArgs,
    #[command(flatten)]
    pub output: FormatArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    cycles: CycleArgs,
}

impl Resume {
    pub fn hold(&self, places: &Places, frontend: &dyn Frontend) -> Result<Outcome> {
        let mut meeting = Meeting::resume(MeetingsDir::new(places).open(&self.meeting)?)?;
        let setup = &meeting.state.setup;
        let misplaced =
            |flag, kind| Problem::new("usage", format!("{flag} is only for a {kind}")).hint("leave it out");
        ensure!(
            self.cycles.limit.is_none() || setup.kind == MeetingKind::Debate,
            misplaced("--max-cycles", "debate")
        );
        ensure!(self.output.is_text() || setup.review.is_some(), misplaced("--format", "review"));
        let mut feedback = self.feedback.clone().filter(|text| !text.trim().is_empty());
        // A command that is run again must not pay for a second follow-up. In a debate, "go on" may be said twice.
        if setup.kind != MeetingKind::Debate
            && feedback.take_if(|text| meeting.state.has_answered(text)).is_some()
        {
            frontend.warn("the panel has had this feedback already");
        }
        let options = ResumeOptions {
            feedback,
            conclude: self.conclude,
            budget: self.limits.budget(meeting.state.budget, self.cycles.limit),
            quorum: self.limits.quorum(setup.seats.len())?,
        };
        if !meeting.prepare(&options)? {
            return Ok(Outcome::Held { meeting: meeting.into(), ran: false });
        }
        let (setup, auto) = (&meeting.state.setup, self.pauses.auto);
        let load = if setup.review.is_some() { BrainstormConfig::of_user } else { BrainstormConfig::load };
        let config = load(places, frontend)?;
        let roster = Roster::new(places, &config, frontend.pi(), frontend);
        let members = roster.seat(roster.reconfigure(&setup.members().cloned().collect_vec())?);
        // A meeting under way goes on without a seat that has become unreachable.
        if members.iter().all(|seat| seat.problem().is_some()) {
            let hint = "a meeting keeps its seats: make one reachable again under its name in the config, or start a new meeting";
            reachability::require_all(&members).map_err(|problem| problem.hint(hint))?;
        }
        stdin::warn_if_ignored("give the text as --feedback", frontend);
        self.limits.agree_on_cost(&meeting.state, &members, auto, places, frontend)?;
        panel::run(&mut meeting, members, auto, frontend)?;
        Ok(Outcome::Held { meeting: meeting.into(), ran: true })
    }
}
