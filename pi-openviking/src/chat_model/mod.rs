//! The model that learns and writes checkpoints: which it is, whether the user has agreed, and calling it.

mod spending;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use chat::agent::AgentSettings;
use chat::pi::connection::PiConnection;
use chat::pi::{PiBridge, PiModel};
use chat::{ChatFailure, ChatModel, ChatResult, ChatUsage, ModelSettings, Prompt, Route, Transport};
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::files::{self, WriteMode};

pub use self::spending::{DAILY_CAP, Spending};
use crate::config::{ChatModelSetting, Connections, Env, read_state};
use crate::openviking::client::MODEL_UNAVAILABLE;
use crate::openviking::managed_server::SetupChatModel;
use crate::session::Agent;

/// The kind of the error for work that was stopped by no fault of the model's.
pub const ABORTED: &str = "aborted";
/// Learning makes one call for this many new tokens of a session.
pub const TOKENS_PER_CALL: u64 = 20_000;
/// The most tokens of one call of learning, with its answer.
pub const CALL_TOKENS: usize = 12_000;
const ANSWER_TOKENS: usize = 3000;
/// This leaves room for notes of the default `takeover.checkpointTokenBudget`.
const CHECKPOINT_ANSWER_TOKENS: usize = 16_000;

/// What calls are for. Each purpose has its own size of call and its own daily cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Learning,
    Checkpoints,
}

impl Purpose {
    /// The tokens for the answer and for the prompt, in a window of this size.
    pub fn split_window(self, window: usize) -> (usize, usize) {
        let (answer, call) = match self {
            Self::Learning => (ANSWER_TOKENS, CALL_TOKENS),
            Self::Checkpoints => (CHECKPOINT_ANSWER_TOKENS, usize::MAX),
        };
        let answer = answer.min(window / 4);
        (answer, window.min(call) - answer)
    }
}

/// Who answers our prompts.
#[derive(Debug, Clone)]
pub enum ModelChoice {
    /// `chatModel` is `"none"`.
    None,
    /// Nothing names a model, and the user has not been asked about the session's own.
    Unasked,
    /// The user was asked, and said no.
    Declined,
    Session,
    Named(ModelSettings),
    /// The chat model that `setup` was given, by its name.
    Setup(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consent {
    session_model: bool,
}

impl ModelChoice {
    pub fn of(env: &Env) -> Self {
        let answer = || match read_state(&env.home.learning().join("consent.json")) {
            Some(Consent { session_model: true }) => Self::Session,
            Some(_) => Self::Declined,
            None => Self::Unasked,
        };
        match &env.config.chat_model {
            ChatModelSetting::None => Self::None,
            ChatModelSetting::Session => Self::Session,
            ChatModelSetting::Named(settings) => Self::Named(ModelSettings::clone(settings)),
            ChatModelSetting::Unset => {
                SetupChatModel::find(env).map_or_else(answer, |it| Self::Setup(it.settings.model))
            }
        }
    }

    /// Who learns from an agent's sessions. The user's yes in Pi does not cover another agent's program.
    pub fn for_agent(env: &Env, agent: Agent) -> Self {
        match (Self::of(env), Connections::load(&env.home).get(agent)) {
            (choice, _) if agent == Agent::Pi => choice,
            (_, None) => Self::None,
            (Self::Session | Self::Unasked | Self::Declined, Some(connection)) => {
                if connection.learns {
                    Self::Session
                } else {
                    Self::Declined
                }
            }
            (named_or_none, _) => named_or_none,
        }
    }

    /// The choice for work on several agents' sessions, each of which is checked with [`Self::for_agent`].
    pub fn or_session(self) -> Self {
        if matches!(self, Self::Unasked | Self::Declined) { Self::Session } else { self }
    }

    /// Whether calls may be made without asking.
    pub fn is_on(&self) -> bool {
        matches!(self, Self::Session | Self::Named(_) | Self::Setup(_))
    }

    /// The model in the user's words, if there is one.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Session => Some("each session's own model"),
            Self::Named(ModelSettings { model, .. }) | Self::Setup(model) => Some(model),
            _ => None,
        }
    }

    /// Saves the user's answer to [`consent_question`].
    pub fn save_answer(env: &Env, session_model: bool) -> Result<()> {
        files::create_private_dir(&env.home.learning())?;
        let bytes = serde_json::to_vec(&Consent { session_model })?;
        files::write_through_link(&env.home.learning().join("consent.json"), &bytes, WriteMode::Secret)
    }
}

/// What Pi asks before the session's own `model` first learns.
pub fn consent_question(env: &Env, model: &PiModel) -> String {
    let a_day = |cap: u64, output_share: f64| {
        let blended =
            model.input_price.zip(model.price).map(|(input, output)| input + (output - input) * output_share);
        let price = blended.filter(|&price| price > 0.0).map(|price| {
            format!(", up to about ${:.2} at this model's list price", (price * cap as f64 / 1e6).max(0.01))
        });
        format!("at most {cap} tokens a day{}", price.unwrap_or_default())
    };
    format!(
        "May pi-openviking learn from your sessions with their own model ({})?\n\
         Learning makes one call when a session ends, and one for each {TOKENS_PER_CALL} tokens of a long one. A call \
         has 2000 to {CALL_TOKENS} tokens: {}.\n\
         A session that fills half of its window is also read once in full, for checkpoints that replace Pi's \
         compaction: {}.\n\
         Some subscriptions bill these calls by the token, on top of the plan. The setting `chatModel` changes your answer.",
        model.reference(),
        a_day(env.config.learning_tokens_per_day, ANSWER_TOKENS as f64 / CALL_TOKENS as f64),
        a_day(env.config.checkpoint_tokens_per_day, 0.1),
    )
}

/// Adds calls that Pi did not make itself to its session's totals.
pub fn add_to_totals(pi: &PiBridge, model_name: &str, usage: ChatUsage) {
    let (provider, model) = model_name.split_once('/').unwrap_or(("chatModel", model_name));
    pi.add_usage(provider, model, usage);
}

/// A model that is ready to be asked.
pub struct ConnectedModel {
    pub chat: ChatModel,
    pub name: String,
    pub prompt_tokens: usize,
    pub answer_tokens: usize,
}

impl ConnectedModel {
    /// Says why it gave no answer, without any credential that the provider repeated.
    pub fn describe_failure(&self, failure: &ChatFailure) -> String {
        format!("{} did not answer: {}", self.name, crate::mask::secrets(&failure.reason))
    }
}

/// The provider of a model that is named as `provider/id`.
pub fn provider_of(model: &str) -> &str {
    model.split_once('/').map_or(model, |(provider, _)| provider)
}

/// Whether a session's model is another agent's, which has that agent's name.
fn is_agent(model: &str) -> bool {
    Agent::OTHERS.iter().any(|agent| agent.name() == model)
}

/// Connects to each model once, and starts Pi only if one needs it.
pub struct Models<'e> {
    env: &'e Env,
    purpose: Purpose,
    pub choice: ModelChoice,
    /// The Pi that this process runs beside, if any.
    host: Option<Arc<PiBridge>>,
    pi: RefCell<Option<PiConnection>>,
    connected: RefCell<HashMap<String, Rc<ConnectedModel>>>,
}

impl<'e> Models<'e> {
    pub fn new(env: &'e Env, purpose: Purpose, choice: ModelChoice, host: Option<Arc<PiBridge>>) -> Self {
        Self { env, purpose, choice, host, pi: RefCell::default(), connected: RefCell::default() }
    }

    /// The model for a stretch that was held with `session_model`, which is `provider/id`.
    pub fn get(&self, session_model: Option<&str>) -> Result<Rc<ConnectedModel>, Problem> {
        let unavailable = |why: String| {
            Problem::new(MODEL_UNAVAILABLE, format!("the chat model cannot be reached: {why}"))
                .hint("the setting `chatModel` names another")
        };
        let name =
            if matches!(self.choice, ModelChoice::Session) { session_model } else { self.choice.name() };
        let name = name.ok_or_else(|| unavailable("the session names none".into()))?;
        if let Some(model) = self.connected.borrow().get(name) {
            return Ok(model.clone());
        }
        let mut model = self.connect(name, usize::MAX).map_err(unavailable)?;
        // The window is only known once connected, and a small one needs lower limits.
        if self.purpose.split_window(model.chat.window()).0 < model.answer_tokens {
            model = self.connect(name, model.chat.window()).map_err(unavailable)?;
        }
        Ok(self.connected.borrow_mut().entry(name.into()).or_insert(model.into()).clone())
    }

    /// Makes one call with a prompt of about `tokens`, if today's cap has room for it.
    pub fn ask(
        &self,
        model: &ConnectedModel,
        prompt: &Prompt,
        tokens: usize,
    ) -> Result<(ChatResult, ChatUsage)> {
        let reserved = (tokens + model.answer_tokens) as u64;
        Spending::reserve(self.env, self.purpose, reserved)?;
        let (result, usage) = model.chat.ask(prompt, |_| {});
        Spending::settle(self.env, self.purpose, reserved, usage)?;
        if let Some(pi) = self.host.as_ref().filter(|_| !self.is_through_pi(&model.name)) {
            add_to_totals(pi, &model.name, usage);
        }
        Ok((result, usage))
    }

    /// Whether a failure would meet every other session too. With their own models, one that is gone holds up no other.
    pub fn would_fail_again(&self, problem: &Problem) -> bool {
        problem.kind == DAILY_CAP
            || (problem.kind == MODEL_UNAVAILABLE && !matches!(self.choice, ModelChoice::Session))
    }

    pub fn is_beside_pi(&self) -> bool {
        self.host.is_some()
    }

    /// Whether Pi makes the calls, and so counts them itself.
    fn is_through_pi(&self, name: &str) -> bool {
        match &self.choice {
            ModelChoice::Named(settings) => matches!(settings.transport, Transport::Pi),
            other => matches!(other, ModelChoice::Session) && !is_agent(name),
        }
    }

    fn connect(&self, name: &str, window: usize) -> Result<ConnectedModel, String> {
        let (answer_tokens, prompt_tokens) = self.purpose.split_window(window);
        let limited = |settings: ModelSettings| ModelSettings {
            max_output_tokens: settings.max_output_tokens.or(Some(answer_tokens)),
            ..settings
        };
        let settings = match &self.choice {
            ModelChoice::Named(settings) => limited(settings.clone()),
            ModelChoice::Session if is_agent(name) => {
                let transport = Transport::Agent(AgentSettings::from_reference(name)?.into());
                limited(ModelSettings { model: name.into(), transport, ..ModelSettings::default() })
            }
            _ => limited(ModelSettings { model: name.into(), ..ModelSettings::default() }),
        };
        let chat = if let ModelChoice::Setup(_) = self.choice {
            let mut setup = SetupChatModel::find(self.env).ok_or("`ov.conf` no longer names it")?;
            setup.settings = limited(setup.settings);
            setup.connect(self.env)?
        } else {
            let through_pi = |_: &mut _| self.route(&settings);
            ChatModel::connect(settings.clone(), &self.env.places, &mut Vec::new(), through_pi)?
        };
        Ok(ConnectedModel { chat, name: name.into(), prompt_tokens, answer_tokens })
    }

    fn route(&self, settings: &ModelSettings) -> Result<Box<dyn Route>, String> {
        let mut pi = self.pi.borrow_mut();
        let open = || PiConnection::open("pi-openviking", self.host.clone(), &self.env.places);
        let pi = match &mut *pi {
            Some(pi) => pi,
            none => none.insert(open().map_err(|error| format!("{error:#}"))?),
        };
        let mut route = pi.route(settings, &mut Vec::new())?;
        // Pi resolves a name loosely, and may find a model of that name at another provider.
        if matches!(self.choice, ModelChoice::Session) && route.model.reference() != settings.model {
            return Err(format!(
                "Pi has no login that offers {}, which the session was held with",
                settings.model
            ));
        }
        // Thinking counts towards the limit of the answer.
        route.model.thinking.get_or_insert("low".into());
        Ok(Box::new(route))
    }
}
