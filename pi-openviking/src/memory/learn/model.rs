//! Which model learns, whether the user has agreed to that, and connecting to it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use chat::pi::connection::PiConnection;
use chat::pi::{PiBridge, PiModel};
use chat::{ChatModel, ModelSettings, Route, Transport};
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::files::{self, WriteMode};

use super::progress::TOKENS_PER_CALL;
use crate::config::{ChatModelSetting, Env, read_state};
use crate::openviking::client::MODEL_UNAVAILABLE;
use crate::openviking::managed_server::SetupChatModel;

/// The most tokens of one call, with its answer.
pub const CALL_TOKENS: usize = 12_000;
const ANSWER_TOKENS: usize = 3000;

/// Who answers learning's prompt.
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
    let cap = env.config.learning_tokens_per_day;
    let output_share = ANSWER_TOKENS as f64 / CALL_TOKENS as f64;
    let blended =
        model.input_price.zip(model.price).map(|(input, output)| input + (output - input) * output_share);
    let price = blended.filter(|&price| price > 0.0).map(|price| {
        format!(", up to about ${:.2} a day at this model's list price", (price * cap as f64 / 1e6).max(0.01))
    });
    format!(
        "May pi-openviking learn from your sessions with their own model ({})?\n\
         It makes one call when a session ends, and one for each {TOKENS_PER_CALL} tokens of a long one. A call has \
         2000 to {CALL_TOKENS} tokens, and a day at most {cap}{}. Some subscriptions bill these calls by the token, on \
         top of the plan. The setting `chatModel` changes your answer.",
        model.reference(),
        price.unwrap_or_default()
    )
}

/// A model that is ready to be asked.
pub struct LearningModel {
    pub chat: ChatModel,
    pub name: String,
    pub prompt_tokens: usize,
    pub answer_tokens: usize,
}

/// The tokens for the answer and for the prompt, in a window of this size.
pub(super) fn split_window(window: usize) -> (usize, usize) {
    let answer = ANSWER_TOKENS.min(window / 4);
    (answer, window.min(CALL_TOKENS) - answer)
}

/// Connects to each model once, and starts Pi only if one needs it.
pub struct Models<'e> {
    env: &'e Env,
    pub choice: ModelChoice,
    /// The Pi that this process runs beside, if any.
    host: Option<Arc<PiBridge>>,
    pi: RefCell<Option<PiConnection>>,
    connected: RefCell<HashMap<String, Rc<LearningModel>>>,
}

impl<'e> Models<'e> {
    pub fn new(env: &'e Env, choice: ModelChoice, host: Option<Arc<PiBridge>>) -> Self {
        Self { env, choice, host, pi: RefCell::default(), connected: RefCell::default() }
    }

    /// The model for a stretch that was held with `session_model`, which is `provider/id`.
    pub fn get(&self, session_model: Option<&str>) -> Result<Rc<LearningModel>, Problem> {
        let unavailable = |why: String| {
            Problem::new(MODEL_UNAVAILABLE, format!("the model that learns cannot be reached: {why}"))
                .hint("the setting `chatModel` names another")
        };
        let name =
            if matches!(self.choice, ModelChoice::Session) { session_model } else { self.choice.name() };
        let name = name.ok_or_else(|| unavailable("the session names none".into()))?;
        if let Some(model) = self.connected.borrow().get(name) {
            return Ok(model.clone());
        }
        let mut model = self.connect(name, CALL_TOKENS).map_err(unavailable)?;
        // The window is only known once connected, and a small one needs a lower limit for the answer.
        if model.chat.window() < CALL_TOKENS {
            model = self.connect(name, model.chat.window()).map_err(unavailable)?;
        }
        Ok(self.connected.borrow_mut().entry(name.into()).or_insert(model.into()).clone())
    }

    /// Whether a failure would meet every other session too. With their own models, one that is gone holds up no other.
    pub fn would_fail_again(&self, problem: &Problem) -> bool {
        problem.kind == super::DAILY_CAP
            || (problem.kind == MODEL_UNAVAILABLE && !matches!(self.choice, ModelChoice::Session))
    }

    pub(super) fn is_beside_pi(&self) -> bool {
        self.host.is_some()
    }

    /// Whether the Pi that the user works in makes the calls, and so counts them itself.
    pub(super) fn are_counted_by_pi(&self) -> bool {
        let is_through_pi = match &self.choice {
            ModelChoice::Named(settings) => matches!(settings.transport, Transport::Pi),
            other => matches!(other, ModelChoice::Session),
        };
        is_through_pi && self.is_beside_pi()
    }

    fn connect(&self, name: &str, window: usize) -> Result<LearningModel, String> {
        let (answer_tokens, prompt_tokens) = split_window(window);
        let limited = |settings: ModelSettings| ModelSettings {
            max_output_tokens: settings.max_output_tokens.or(Some(answer_tokens)),
            ..settings
        };
        let settings = match &self.choice {
            ModelChoice::Named(settings) => limited(settings.clone()),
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
        Ok(LearningModel { chat, name: name.into(), prompt_tokens, answer_tokens })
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
