//! Choosing the participants of a meeting.

mod facilitator;
pub mod model_ranking;
pub mod reachability;
pub(crate) mod roles;
mod shared_api_keys;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use chat::agent::AgentProgram;
use chat::pi::{PiBridge, PiModel, connection::PiConnection};
use itertools::Itertools;
use shared::{Observer, Places, Problem, observer::Silent};

use crate::config::{BrainstormConfig, MOST_SEATS, ModelAccess, Participant, Via, free_name};
use crate::seat::TOOL_NAME;

/// Turns participants into seats. Pi is started only if one of them needs it, and then only once.
pub struct Roster<'a> {
    places: &'a Places,
    config: &'a BrainstormConfig,
    observer: &'a dyn Observer,
    host: Option<Arc<PiBridge>>,
    pi: OnceLock<Result<PiConnection, String>>,
}

impl<'a> Roster<'a> {
    /// `host` is the Pi that we run inside, if we do.
    pub fn new(
        places: &'a Places,
        config: &'a BrainstormConfig,
        host: Option<Arc<PiBridge>>,
        observer: &'a dyn Observer,
    ) -> Self {
        Self { places, config, observer, host, pi: OnceLock::new() }
    }

    fn pi(&self) -> Result<&PiConnection, String> {
        let connect = || PiConnection::open(TOOL_NAME, self.host.clone(), self.places);
        let connection = self.pi.get_or_init(|| connect().map_err(|error| format!("{error:#}")));
        connection.as_ref().map_err(String::clone)
    }

    /// The participants that `--model` picks, else the configured ones, else the default panel.
    pub fn choose(&self, picked: &[String]) -> Result<Vec<Participant>, Problem> {
        if picked.len() > MOST_SEATS {
            let message = format!("a meeting has at most {MOST_SEATS} seats");
            return Err(Problem::new("usage", message).hint("pick fewer"));
        }
        let mut panel = match picked {
            [] if !self.config.participants.is_empty() => self.config.participants.clone(),
            [] => self.participants_for(&self.default_models()?),
            _ => self.participants_for(picked),
        };
        for (position, participant) in panel.iter_mut().enumerate() {
            roles::fill_in(participant, position);
        }
        Ok(panel)
    }

    fn default_models(&self) -> Result<Vec<String>, Problem> {
        let no_model = |why: String| {
            let file = self.config.user_file.display();
            let mut hint =
                format!("log in to a provider with /login in Pi, or list `participants` in {file}");
            let found = AgentProgram::ALL.into_iter().filter(|agent| agent.find(self.places).is_some());
            let flags = found.map(|agent| format!("--model {}", agent.name())).join(" ");
            if !flags.is_empty() {
                hint = format!("seat the agents that you have with `{flags}`, {hint}");
            }
            Problem::new("roster", format!("there is no model to seat: {why}")).hint(hint)
        };
        let seatable = shared_api_keys::seatable(&self.pi().map_err(no_model)?.models, self.observer);
        let panel = model_ranking::default_panel(&seatable);
        let models: Vec<String> = panel.into_iter().map(PiModel::reference).collect();
        if models.is_empty() { Err(no_model("Pi is logged in to no provider".into())) } else { Ok(models) }
    }

    /// Each of `models` may also name a configured participant or an agent. A single model takes all four roles.
    fn participants_for(&self, models: &[String]) -> Vec<Participant> {
        let known = &self.config.participants;
        let configured = |wanted: &str| {
            // A project's `model: codex` is a model of Pi's, and must not take the place of the agent.
            let is_agent = AgentProgram::of_reference(wanted).is_some();
            let has_model = |p: &Participant| p.model == wanted && (p.via == Via::Agent || !is_agent);
            known.iter().find(|p| p.display_name.eq_ignore_ascii_case(wanted) || has_model(p))
        };
        let in_role = |position, name: Option<&str>, wanted: &str| match configured(wanted) {
            Some(known) => Participant {
                via: known.via,
                configured_as: known.configured_as.clone(),
                access: known.access.clone(),
                ..roles::participant(position, name, &known.model)
            },
            None => Participant {
                via: AgentProgram::of_reference(wanted).map_or(Via::Pi, |_| Via::Agent),
                ..roles::participant(position, name, wanted)
            },
        };
        if let [model] = models {
            return (0..4).map(|position| in_role(position, None, model)).collect();
        }
        let mut panel: Vec<Participant> = Vec::new();
        for (position, wanted) in models.iter().enumerate() {
            let mut seat = configured(wanted).cloned().unwrap_or_else(|| {
                if let Some(agent) = AgentProgram::of_reference(wanted) {
                    return in_role(position, Some(agent.title()), wanted);
                }
                let model = self.pi().ok().and_then(|pi| pi.bridge.resolve(wanted).ok());
                in_role(position, Some(model.as_ref().map_or(wanted, model_ranking::short_name)), wanted)
            });
            let name = free_name(&seat.display_name, &panel);
            if name != seat.display_name {
                seat = in_role(position, Some(&name), wanted);
            }
            panel.push(seat);
        }
        panel
    }

    /// The participants of a stored meeting, reached as the current config says. This lets the user
    /// correct a model between runs, and nothing stored can name an endpoint, a command or a tool.
    pub fn reconfigure(&self, stored: &[Participant]) -> Result<Vec<Participant>> {
        let own = BrainstormConfig::of_user(self.places, &Silent)?;
        let known = || self.config.members().chain(own.members());
        let current = |old: &Participant| {
            let Some(name) = &old.configured_as else { return old.clone() };
            // A participant is matched by its name alone. Matching by model could send the meeting to another
            // endpoint that serves the same model.
            let Some(new) = known().find(|new| new.display_name == *name) else {
                let access = ModelAccess { tools: vec!["none".into()], ..ModelAccess::default() };
                return Participant { access, ..old.clone() };
            };
            Participant { model: new.model.clone(), via: new.via, access: new.access.clone(), ..old.clone() }
        };
        Ok(stored.iter().map(current).collect())
    }
}
