//! Getting one answer from one model: fitting the prompt, retrying until the deadline, and counting the usage.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use shared::{Places, text};

use crate::agent::AgentRoute;
use crate::command::CommandRoute;
use crate::endpoint::ChatEndpoint;
use crate::fit::{self, PromptPart};
use crate::reply::clean;
use crate::{ChatReply, ChatRequest, ChatResult, ChatUsage, ModelSettings, Remedy, Route, Transport};

/// The context window of a model that does not state its own. If it proves too large, it is narrowed.
pub const ASSUMED_WINDOW: usize = 32_768;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// The second pause outlasts a rate limit that is counted by the minute.
const RATE_LIMIT_PAUSES: [Duration; 2] = [Duration::from_secs(4), Duration::from_mins(1)];
/// A prompt refused as too long costs nothing, so it is shortened more often than a call is retried.
const MOST_SHORTENINGS: usize = 10;

/// What a model is asked. Only `parts` are shortened to fit its window, and `task` follows them.
#[derive(Default)]
pub struct Prompt {
    pub system: String,
    pub parts: Vec<PromptPart>,
    pub task: String,
    /// Whether the model may use its route's tools.
    pub tools: bool,
    /// The same for every prompt of one thread, so that a provider sends them all to one cache.
    pub thread_id: Option<String>,
}

/// A model that can be reached. It remembers the limits that earlier calls ran into.
pub struct ChatModel {
    settings: ModelSettings,
    route: Box<dyn Route>,
    stated_window: usize,
    window: AtomicUsize,
    refuses_system_message: AtomicBool,
}

impl ChatModel {
    /// Checks that the model can be reached, without spending a token. The caller supplies the route
    /// `through_pi`, which is `PiConnection::route` with any tools that it wants to offer.
    pub fn connect(
        settings: ModelSettings,
        places: &Places,
        warnings: &mut Vec<String>,
        through_pi: impl FnOnce(&mut Vec<String>) -> Result<Box<dyn Route>, String>,
    ) -> Result<Self, String> {
        let route = match &settings.transport {
            Transport::Pi => through_pi(warnings)?,
            Transport::Endpoint { base_url, api_key } => {
                Box::new(ChatEndpoint::connect(base_url, api_key.as_deref(), &settings, places, warnings)?)
            }
            Transport::Command(line) => Box::new(CommandRoute::find(line.clone(), places)?),
            Transport::Agent(agent) => Box::new(AgentRoute::find(agent, places)?),
        };
        let info = route.info();
        let window =
            settings.context_window.or(info.window).or(info.enforced_window).unwrap_or(ASSUMED_WINDOW);
        let stated_window = window.saturating_sub(info.reserved_tokens);
        let (window, refuses_system_message) = (stated_window.into(), false.into());
        Ok(Self { settings, route, stated_window, window, refuses_system_message })
    }

    pub fn window(&self) -> usize {
        self.window.load(Ordering::Relaxed).min(self.route.info().enforced_window.unwrap_or(usize::MAX))
    }

    /// Dollars per million input tokens, if known.
    pub fn input_price(&self) -> Option<f64> {
        self.settings.cost.map(|(input, _)| input).or(self.route.info().input_price)
    }

    /// The tokens that the parts of `prompt` may take without being cut.
    pub fn room_for_parts(&self, prompt: &Prompt) -> usize {
        self.divide(self.window(), prompt).0
    }

    /// The tokens of `window` that are for the parts of `prompt`, and those for the answer.
    fn divide(&self, window: usize, prompt: &Prompt) -> (usize, usize) {
        let answer = self.settings.max_output_tokens.unwrap_or((window / 4).min(32_000)).min(window / 2);
        let for_tools = if prompt.tools { window / 8 } else { 0 };
        let fixed = fit::tokens(&prompt.system) + fit::tokens(&prompt.task);
        (window.saturating_sub(answer + for_tools + fixed).max(100), answer)
    }

    /// Asks an unlisted model for one word, so that a mistyped name fails before more is spent.
    pub fn probe(&self) -> Result<(), String> {
        if self.route.info().is_unlisted {
            let prompt =
                Prompt { system: "Answer in one word.".into(), task: "Say OK.".into(), ..Prompt::default() };
            self.ask(&prompt, |_| {}).0.map_err(|failure| failure.reason)?;
        }
        Ok(())
    }

    /// Asks until there is an answer or no point in asking again. `on_retry` is told each reason.
    pub fn ask(&self, prompt: &Prompt, on_retry: impl Fn(&str)) -> (ChatResult, ChatUsage) {
        let (start, mut usage) = (Instant::now(), ChatUsage::default());
        let result = self.retry(prompt, &mut usage, on_retry);
        usage.ms = start.elapsed().as_millis() as u64;
        (result, self.settings.priced(usage))
    }

    fn retry(&self, prompt: &Prompt, usage: &mut ChatUsage, on_retry: impl Fn(&str)) -> ChatResult {
        let timeout = self.settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let (deadline, mut window) = (Instant::now() + timeout, self.window());
        let (mut shortenings, mut partial) = (0, String::new());
        let mut pauses = RETRY_PAUSES.into_iter().zip(RATE_LIMIT_PAUSES);
        loop {
            let (for_parts, answer_tokens) = self.divide(window, prompt);
            let thread = self.route.info().takes_threads.then(|| fit::as_thread(&prompt.parts, for_parts));
            let (mut earlier, mut user, shortened) = if let Some((earlier, user)) = thread.flatten() {
                (earlier, user, Vec::new())
            } else {
                let (user, shortened) = fit::fit(&prompt.parts, for_parts);
                (Vec::new(), user, shortened)
            };
            user += &prompt.task;
            let mut system = prompt.system.as_str();
            if self.refuses_system_message.load(Ordering::Relaxed) {
                let first = earlier.first_mut().map_or(&mut user, |(first, _)| first);
                first.insert_str(0, &format!("{}\n\n", std::mem::take(&mut system)));
            }
            let mut request = ChatRequest {
                system,
                earlier: &earlier,
                prompt: &user,
                thread_id: prompt.thread_id.as_deref(),
                tools: prompt.tools,
                tool_tokens: 0,
                answer_tokens,
                narrowed_window: Some(window).filter(|&window| window < self.stated_window),
                deadline,
            };
            let sent = request.input_tokens();
            request.tool_tokens = window.saturating_sub(answer_tokens + sent);
            let mut failure = match self.route.call(&request, usage).and_then(clean) {
                Ok(reply) => {
                    // A narrower window is remembered only once it has led to an answer.
                    self.window.store(window, Ordering::Relaxed);
                    return Ok(ChatReply { shortened, ..reply });
                }
                Err(failure) => failure,
            };
            failure.reason = text::one_line(&failure.reason, 600);
            if failure.partial.len() > partial.len() {
                partial = std::mem::take(&mut failure.partial);
            }
            let pause = match failure.remedy {
                Remedy::Abort => return Err(failure),
                _ if request.time_left().is_zero() => {
                    failure.reason = format!("the time limit of {} s ran out", timeout.as_secs_f64());
                    None
                }
                Remedy::Wait(asked) => pauses.next().map(|(usual, _)| asked.unwrap_or(usual)),
                Remedy::WaitOutRateLimit => pauses.next().map(|(_, for_rate_limit)| for_rate_limit),
                Remedy::MoveSystemMessage if !system.is_empty() => {
                    self.refuses_system_message.store(true, Ordering::Relaxed);
                    continue;
                }
                Remedy::Shorten { tool_tokens } if shortenings < MOST_SHORTENINGS && for_parts > 100 => {
                    shortenings += 1;
                    let refused = sent + tool_tokens;
                    let answer = failure.output_limit.max(answer_tokens.min(refused / 3));
                    window = refused.saturating_add(answer).min(window) * 3 / 5;
                    window = window.min(self.window());
                    Some(Duration::ZERO)
                }
                Remedy::Shorten { .. } | Remedy::MoveSystemMessage | Remedy::None => None,
            };
            let Some(pause) = pause.filter(|pause| *pause < request.time_left()) else {
                if let (Some(_), Remedy::Wait(Some(asked))) = (pause, failure.remedy) {
                    failure.reason =
                        format!("{}; it asks for a wait of {} s", failure.reason, asked.as_secs());
                }
                // A partial answer was paid for, so it is returned, marked as cut off.
                let cut_off = Some(failure.reason.clone());
                let reply = ChatReply { text: partial, cut_off, model: None, shortened };
                return clean(reply).map_err(|_| failure);
            };
            on_retry(&failure.reason);
            std::thread::sleep(pause);
        }
    }
}
