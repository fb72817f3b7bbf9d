//! Checks that each participant's model can be reached. Only [`confirm`] can spend a token.

use std::collections::HashSet;

use chat::agent::AgentSettings;
use chat::{ChatModel, ModelSettings, Transport};
use shared::Problem;

use super::Roster;
use crate::config::{Participant, Via};
use crate::seat::{self, Seat};

/// What to do about a seat that cannot be reached.
pub const UNREACHABLE_HINT: &str =
    "correct the config, or pick seats with --model; `pi --list-models` shows what Pi can call";

impl Roster<'_> {
    /// Checks every participant. One that cannot be reached gets a seat that says why.
    pub fn seat(&self, participants: Vec<Participant>) -> Vec<Seat> {
        // Endpoints are asked side by side, and while Pi starts. The warnings still come in the seats' order.
        let checked = shared::threads::each(participants, |participant| {
            let mut warnings = Vec::new();
            let model = self.connect(&participant, &mut warnings);
            (Seat { participant, model, places: self.places.clone() }, warnings)
        });
        for (seat, warnings) in &checked {
            for warning in warnings {
                self.observer.warn(&format!("{}: {warning}", seat.participant.display_name));
            }
        }
        checked.into_iter().map(|(seat, _)| seat).collect()
    }

    fn connect(&self, who: &Participant, warnings: &mut Vec<String>) -> Result<ChatModel, String> {
        let mut settings = ModelSettings { model: who.model.clone(), ..who.access.settings.clone() };
        settings.timeout.get_or_insert(self.config.timeout);
        // An agent that `--model` named has no config entry, so its name says all. That name may be from a
        // stranger's meeting, which can thus choose only among the three confined programs and their models.
        if who.via == Via::Agent && who.configured_as.is_none() {
            settings.transport = Transport::Agent(AgentSettings::from_reference(&who.model)?.into());
        }
        if let Transport::Agent(agent) = &mut settings.transport {
            agent.tools =
                seat::tool_server::for_seat(who, self.places).map_err(|error| format!("{error:#}"))?;
        }
        match (who.via, &settings.transport) {
            (Via::Agent, Transport::Pi) => Err("your config no longer gives its `agent`".into()),
            (Via::Endpoint, Transport::Pi) => Err("your config no longer gives its `baseUrl`".into()),
            (Via::Command, Transport::Pi) => Err("your config no longer gives its `command`".into()),
            _ => ChatModel::connect(settings.clone(), self.places, warnings, |warnings| {
                let route = self.pi()?.route(&settings, warnings)?;
                let (wanted, found, full) = (&who.model, &route.model, route.model.with_thinking());
                let names = [&full[..], &full[found.provider.len() + 1..]];
                if !found.unlisted && !names.iter().any(|name| name.eq_ignore_ascii_case(wanted)) {
                    warnings.push(format!("no model is named {wanted}, so {} is seated", found.reference()));
                }
                seat::with_tools(route, who, self.places)
            }),
        }
    }
}

/// As [`require_all`], after a trial call to each model that neither Pi nor its endpoint lists.
pub fn confirm(seats: &mut [Seat]) -> Result<(), Problem> {
    require_all(seats)?;
    let mut tried = HashSet::new();
    for seat in seats.iter_mut() {
        let endpoint = match &seat.participant.access.settings.transport {
            Transport::Endpoint { base_url, api_key } => Some((base_url.clone(), api_key.clone())),
            _ => None,
        };
        if tried.insert((seat.participant.model.clone(), seat.participant.via, endpoint))
            && let Ok(Err(why)) = seat.model.as_ref().map(ChatModel::probe)
        {
            seat.model = Err(why);
        }
    }
    require_all(seats)
}

/// The error for a roster in which some seat cannot be reached.
pub fn require_all(seats: &[Seat]) -> Result<(), Problem> {
    let problem = |seat: &Seat| Some(format!("  {}: {}", seat.participant.display_name, seat.problem()?));
    let problems: Vec<String> = seats.iter().filter_map(problem).collect();
    if problems.is_empty() {
        return Ok(());
    }
    let (failed, all, list) = (problems.len(), seats.len(), problems.join("\n"));
    let message = format!("{failed} of {all} seats cannot be reached, so no round was held:\n{list}");
    Err(Problem::new("roster", message).hint(UNREACHABLE_HINT))
}
