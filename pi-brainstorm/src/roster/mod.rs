//! Who sits at a meeting, and whether each can be reached. Only [`confirm`] can spend a token.

pub mod catalog;
mod roles;
mod shared_keys;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use shared::{Observer, Places, Problem, observer::Silent};

use crate::config::{BrainstormConfig, MOST_SEATS, ModelAccess, Participant, Via, free_name};
use crate::seat::bridge::{PiBridge, PiModel};
use crate::seat::{Route, Seat, command, endpoint, pi};

/// What to do about a seat that cannot be reached.
pub const ADVICE: &str =
    "correct the config, or pick seats with --model; `pi --list-models` shows what Pi can call";

/// A running Pi, and the models that it can call.
type PiConnection = (Arc<PiBridge>, Vec<PiModel>);

/// Turns participants into seats. Pi is started only if one of them needs it, and then only once.
pub struct Roster<'a> {
    places: &'a Places,
    config: &'a BrainstormConfig,
    observer: &'a dyn Observer,
    host: Option<Arc<PiBridge>>,
    pi: OnceCell<Result<PiConnection, String>>,
}

impl<'a> Roster<'a> {
    /// `host` is the Pi that we run inside, if we do.
    pub fn new(
        places: &'a Places,
        config: &'a BrainstormConfig,
        host: Option<Arc<PiBridge>>,
        observer: &'a dyn Observer,
    ) -> Self {
        Self { places, config, observer, host, pi: OnceCell::new() }
    }

    fn pi(&self) -> Result<&PiConnection, String> {
        let connect = || {
            let bridge = self.host.clone().map_or_else(|| PiBridge::start(self.places), Ok)?;
            bridge.check_version()?;
            let models = bridge.models()?;
            anyhow::Ok((bridge, models))
        };
        self.pi
            .get_or_init(|| connect().map_err(|error| format!("{error:#}")))
            .as_ref()
            .map_err(String::clone)
    }

    /// The participants that `--model` picks, else the configured ones, else the default panel.
    pub fn choose(&self, picked: &[String]) -> Result<Vec<Participant>, Problem> {
        if picked.len() > MOST_SEATS {
            return Err(
                Problem::new("usage", format!("a meeting has at most {MOST_SEATS} seats")).hint("pick fewer")
            );
        }
        let mut panel = match picked {
            [] if !self.config.participants.is_empty() => self.config.participants.clone(),
            [] => self.cast(&self.default_models()?),
            _ => self.cast(picked),
        };
        for (position, participant) in panel.iter_mut().enumerate() {
            roles::fill_in(participant, position);
        }
        Ok(panel)
    }

    fn default_models(&self) -> Result<Vec<String>, Problem> {
        let nobody = |why: String| {
            let file = self.config.user_file.display();
            Problem::new("roster", format!("there is no model to seat: {why}"))
                .hint(format!("log in to a provider with /login in Pi, or list `participants` in {file}"))
        };
        let seatable = shared_keys::seatable(&self.pi().map_err(nobody)?.1, self.observer);
        let panel = catalog::default_panel(&seatable);
        let models: Vec<String> = panel.into_iter().map(PiModel::reference).collect();
        if models.is_empty() { Err(nobody("Pi is logged in to no provider".into())) } else { Ok(models) }
    }

    /// Seats for `models`, each of which may also name a configured participant. One takes all four roles.
    fn cast(&self, models: &[String]) -> Vec<Participant> {
        let known = &self.config.participants;
        let configured = |wanted: &str| {
            known.iter().find(|p| p.display_name.eq_ignore_ascii_case(wanted) || p.model == wanted)
        };
        let in_role = |position, name: Option<&str>, wanted: &str| match configured(wanted) {
            Some(known) => Participant {
                via: known.via,
                configured_as: known.configured_as.clone(),
                access: known.access.clone(),
                ..roles::participant(position, name, &known.model)
            },
            None => roles::participant(position, name, wanted),
        };
        if let [model] = models {
            return (0..4).map(|position| in_role(position, None, model)).collect();
        }
        let mut panel: Vec<Participant> = Vec::new();
        for (position, wanted) in models.iter().enumerate() {
            let mut seat = configured(wanted).cloned().unwrap_or_else(|| {
                let model = self.pi().ok().and_then(|(bridge, _)| bridge.resolve(wanted).ok());
                in_role(position, Some(model.as_ref().map_or(wanted, PiModel::short_name)), wanted)
            });
            let name = free_name(&seat.display_name, &panel);
            if name != seat.display_name {
                seat = in_role(position, Some(&name), wanted);
            }
            panel.push(seat);
        }
        panel
    }

    /// The participants of a stored meeting, reached as the config says today. A seat's model can
    /// so be corrected between runs, and nothing stored can name an endpoint, a command or a tool.
    pub fn recall(&self, stored: &[Participant]) -> Result<Vec<Participant>> {
        let own = BrainstormConfig::of_user(self.places, &Silent)?;
        let known = || self.config.participants.iter().chain(&own.participants);
        let today = |old: &Participant| {
            let Some(name) = &old.configured_as else { return old.clone() };
            // By name alone: the same model at another endpoint is another party.
            let Some(new) = known().find(|new| new.display_name == *name) else {
                let access = ModelAccess { tools: vec!["none".into()], ..ModelAccess::default() };
                return Participant { access, ..old.clone() };
            };
            Participant { model: new.model.clone(), via: new.via, access: new.access.clone(), ..old.clone() }
        };
        Ok(stored.iter().map(today).collect())
    }

    fn through_pi(&self, who: &Participant) -> Result<Box<dyn Route>, String> {
        let (bridge, models) = self.pi()?;
        let (name, wanted) = (&who.display_name, &who.model);
        let nearest = || catalog::nearest(models, wanted);
        let model = bridge.resolve(wanted).map_err(|why| match models.as_slice() {
            [] => format!("Pi cannot call {wanted}: it is logged in to no provider; use /login there"),
            _ if why.to_string().contains("ambiguous") => why.to_string(),
            _ => format!("Pi has no login that offers {wanted}; the nearest are {}", nearest()),
        })?;
        let full = model.with_thinking();
        if model.unlisted {
            self.observer.warn(&format!("{name}: Pi does not list {wanted}; the nearest are {}", nearest()));
        } else if !full.eq_ignore_ascii_case(wanted)
            && !full[model.provider.len() + 1..].eq_ignore_ascii_case(wanted)
        {
            self.observer
                .warn(&format!("{name}: no model is named {wanted}, so {} is seated", model.reference()));
        }
        pi::route(who, bridge, model, self.places)
    }

    /// Checks every participant. One that cannot be reached gets a seat that says why.
    pub fn seat(&self, participants: Vec<Participant>) -> Vec<Seat> {
        let (places, observer) = (self.places, self.observer);
        let locally = |participant: &Participant| match participant.via {
            Via::Endpoint => None,
            Via::Command => Some(command::CommandRoute::find(participant, places)),
            Via::Pi => Some(self.through_pi(participant)),
        };
        let endpoints = participants.iter().filter(|participant| participant.via == Via::Endpoint);
        // Endpoints are asked side by side, and while Pi starts.
        let (local, asked): (Vec<_>, _) = shared::threads::both(
            || participants.iter().map(locally).collect(),
            || shared::threads::each(endpoints, |who| endpoint::ChatEndpoint::connect(who, places, observer)),
        );
        let mut asked = asked.into_iter();
        let routes = local.into_iter().filter_map(|route| route.or_else(|| asked.next()));
        let timeout = self.config.timeout;
        participants.into_iter().zip(routes).map(|(who, route)| Seat::new(who, route, timeout)).collect()
    }
}

/// As [`require_all`], after a trial call to each model that neither Pi nor its endpoint lists.
pub fn confirm(seats: &mut [Seat]) -> Result<(), Problem> {
    require_all(seats)?;
    let mut tried = HashSet::new();
    let is_new = |seat: &&mut Seat| {
        let Participant { model, access, .. } = &seat.participant;
        tried.insert((model.clone(), access.base_url.clone(), access.api_key.clone()))
    };
    seats.iter_mut().filter(is_new).for_each(Seat::try_out);
    require_all(seats)
}

/// The error for a roster in which some seat cannot be reached.
pub fn require_all(seats: &[Seat]) -> Result<(), Problem> {
    let problem = |seat: &Seat| Some(format!("  {}: {}", seat.participant.display_name, seat.problem()?));
    let problems: Vec<String> = seats.iter().filter_map(problem).collect();
    if problems.is_empty() {
        return Ok(());
    }
    let message = format!(
        "{} of {} seats cannot be reached, so no round was held:\n{}",
        problems.len(),
        seats.len(),
        problems.join("\n")
    );
    Err(Problem::new("roster", message).hint(ADVICE))
}
