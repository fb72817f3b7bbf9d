//! Getting one answer from one model: the deadline, the retries and the bill.

#[path = "pi/bridge.rs"]
pub mod bridge;
#[path = "command.rs"]
pub mod command;
#[path = "endpoint/completion.rs"]
mod completion;
#[path = "endpoint/mod.rs"]
pub mod endpoint;
#[path = "fit.rs"]
pub mod fit;
#[path = "pi/message.rs"]
pub mod message;
#[path = "pi/mod.rs"]
pub mod pi;
#[path = "../../../pi-brainstorm/src/seat/pi_agent.rs"]
pub mod pi_agent;
#[path = "../../../pi-brainstorm/src/seat/project.rs"]
pub mod project;
#[path = "../../../pi-brainstorm/src/seat/secrets.rs"]
pub mod secrets;
#[path = "ollama_truncation.rs"]
mod truncation;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use shared::provider_error::{ErrorCause, ProviderError};
use shared::text;

use self::fit::PromptPart;
use crate::config::Participant;

/// The context window of a seat that does not tell its own. One that proves smaller is learnt.
const ASSUMED_WINDOW: usize = 32_768;
/// A reply is cut here, and marked.
const LONGEST_REPLY: usize = 1 << 20;
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// The second outlasts a limit that is counted by the minute.
const RATE_LIMIT_PAUSES: [Duration; 2] = [Duration::from_secs(4), Duration::from_mins(1)];
/// A prompt refused as too long costs nothing, so it is shortened more often than a call is retried.
const MOST_SHORTENINGS: usize = 10;

/// What a seat is asked, before it is fitted to the seat's window.
#[derive(Default)]
pub struct Prompt {
    pub system: String,
    pub record: Vec<PromptPart>,
    pub task: String,
    /// Whether the seat may use its tools.
    pub tools: bool,
}

/// One attempt, as a [`Route`] gets it.
pub struct ChatRequest<'a> {
    pub system: &'a str,
    pub prompt: &'a str,
    pub tools: bool,
    /// Tokens that tool results may add to the prompt.
    pub room: usize,
    /// Tokens that are kept free for the answer.
    pub for_answer: usize,
    /// The window, if it has proved smaller than it was said to be. The output limit must fit in it too.
    pub narrowed_window: Option<usize>,
    pub deadline: Instant,
}

impl ChatRequest<'_> {
    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// `limit`, lowered to what the prompt leaves of a narrowed window.
    fn output_limit(&self, limit: usize) -> usize {
        if self.narrowed_window.is_some() { limit.min(self.room + self.for_answer) } else { limit }
    }

    /// The bill for a route that sends none.
    fn estimate(&self, reply: &str) -> ChatUsage {
        let (input, output) = (fit::tokens(self.system) + fit::tokens(self.prompt), fit::tokens(reply));
        ChatUsage { input: input as u64, output: output as u64, estimated: true, ..ChatUsage::default() }
    }
}

#[derive(Debug, Default)]
pub struct ChatReply {
    pub text: String,
    /// Why it ends before the model meant it to.
    pub cut_off: Option<String>,
    /// The model that answered, in the provider's words.
    pub model: Option<String>,
}

#[derive(Debug)]
pub struct ChatFailure {
    /// In the provider's own words.
    pub reason: String,
    pub remedy: Remedy,
    /// What had arrived when it failed.
    pub partial: String,
    /// The output limit of a request that was refused, or 0. Providers count it towards the request's size.
    pub output_limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    None,
    /// Try again, after the pause that the provider asked for if it did.
    Wait(Option<Duration>),
    /// Try again after a rate limit that did not say how long it lasts.
    WaitOutRateLimit,
    /// The model takes no system message, so its text must open the prompt.
    MoveSystemMessage,
    /// The prompt was too long, with the `read` tokens that tools had added to it.
    Shorten {
        read: usize,
    },
    /// The Pi that we run inside is gone, which is no fault of the seat.
    Abort,
}

impl ChatFailure {
    fn new(reason: impl Into<String>, remedy: Remedy) -> Self {
        Self { reason: reason.into(), remedy, partial: String::new(), output_limit: 0 }
    }
}

impl From<ProviderError> for ChatFailure {
    fn from(error: ProviderError) -> Self {
        let remedy = match error.cause {
            ErrorCause::TooLong => Remedy::Shorten { read: 0 },
            ErrorCause::SystemMessage => Remedy::MoveSystemMessage,
            ErrorCause::RateLimit if error.wait.is_none() => Remedy::WaitOutRateLimit,
            ErrorCause::RateLimit | ErrorCause::Busy => Remedy::Wait(error.wait),
            ErrorCause::BadKey | ErrorCause::Exhausted | ErrorCause::Other => Remedy::None,
        };
        Self::new(error.message, remedy)
    }
}

/// What calls have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChatUsage {
    pub calls: u64,
    pub input: u64,
    pub output: u64,
    /// In dollars; `None` when no price is known.
    pub cost: Option<f64>,
    pub ms: u64,
    /// Whether some of the tokens were estimated from the text.
    pub estimated: bool,
}

impl ChatUsage {
    pub fn tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// The numbers come from providers, and may be absurd.
    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cost: self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b),
            ms: self.ms.saturating_add(other.ms),
            estimated: self.estimated || other.estimated,
        }
    }
}

/// One way to reach a model.
pub trait Route: Send + Sync {
    /// The model's context window, if it is known.
    fn window(&self) -> Option<usize> {
        None
    }

    /// The window that the server is known to cut prompts to, whatever the config says.
    fn enforced_window(&self) -> Option<usize> {
        None
    }

    /// The tokens of the window that neither the prompt nor the answer may use.
    fn reserved(&self) -> usize {
        0
    }

    /// Whether only a call can tell that the model exists.
    fn is_unlisted(&self) -> bool {
        false
    }

    /// Makes one attempt, and adds what it cost to `usage` even if it fails.
    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> Result<ChatReply, ChatFailure>;
}

/// A participant, and the way to its model or the reason that there is none.
pub struct Seat {
    pub participant: Participant,
    route: Result<Box<dyn Route>, String>,
    timeout: Duration,
    stated_window: usize,
    window: AtomicUsize,
    refuses_system_message: AtomicBool,
}

impl Seat {
    /// `timeout` holds unless the participant has its own.
    pub fn new(participant: Participant, route: Result<Box<dyn Route>, String>, timeout: Duration) -> Self {
        let window = participant.access.context_window.or_else(|| route.as_ref().ok()?.window());
        let window = window
            .unwrap_or(ASSUMED_WINDOW)
            .saturating_sub(route.as_ref().map_or(0, |route| route.reserved()));
        let timeout = participant.access.timeout.unwrap_or(timeout);
        Self {
            participant,
            route,
            timeout,
            stated_window: window,
            window: window.into(),
            refuses_system_message: false.into(),
        }
    }

    /// Why it cannot be reached, after the place in the config that says how.
    pub fn problem(&self) -> Option<String> {
        let why = self.route.as_ref().err()?;
        Some(
            self.participant
                .access
                .origin
                .as_ref()
                .map_or_else(|| why.clone(), |origin| format!("{origin}: {why}")),
        )
    }

    pub fn window(&self) -> usize {
        let enforced = self.route.as_ref().ok().and_then(|route| route.enforced_window());
        self.window.load(Ordering::Relaxed).min(enforced.unwrap_or(usize::MAX))
    }

    /// Asks a model that no list vouches for to say a word, so that a typo does not cost a round.
    pub fn try_out(&mut self) {
        if self.route.as_ref().is_ok_and(|route| route.is_unlisted()) {
            let brief =
                Prompt { system: "Answer in one word.".into(), task: "Say OK.".into(), ..Prompt::default() };
            if let (Err(failure), _) = self.ask(&brief, |_| {}) {
                self.route = Err(failure.reason);
            }
        }
    }

    /// Asks until there is an answer or no point in asking again. `retrying` is told each reason.
    pub fn ask(
        &self,
        brief: &Prompt,
        retrying: impl Fn(&str),
    ) -> (Result<ChatReply, ChatFailure>, ChatUsage) {
        let (start, mut usage) = (Instant::now(), ChatUsage::default());
        let result = self.persist(brief, start + self.timeout, &mut usage, retrying);
        usage.ms = start.elapsed().as_millis() as u64;
        if let Some((input, output)) = self.participant.access.cost {
            usage.cost = Some((usage.input as f64 * input + usage.output as f64 * output) / 1e6);
        }
        (result, usage)
    }

    fn persist(
        &self,
        brief: &Prompt,
        deadline: Instant,
        usage: &mut ChatUsage,
        retrying: impl Fn(&str),
    ) -> Result<ChatReply, ChatFailure> {
        let route = self.route.as_ref().map_err(|why| ChatFailure::new(why, Remedy::None))?;
        let (mut retries, mut shortenings, mut partial) = (0, 0, String::new());
        let mut window = self.window();
        loop {
            let for_answer =
                self.participant.access.max_output_tokens.unwrap_or((window / 4).min(32_000)).min(window / 2);
            let for_tools = if brief.tools { window / 8 } else { 0 };
            let fixed = fit::tokens(&brief.system) + fit::tokens(&brief.task);
            let for_record = window.saturating_sub(for_answer + for_tools + fixed).max(100);
            let prompt = fit::fit(&brief.record, for_record) + &brief.task;
            let sent = fit::tokens(&brief.system) + fit::tokens(&prompt);
            let room = window.saturating_sub(for_answer + sent);
            let (system, prompt) = if self.refuses_system_message.load(Ordering::Relaxed) {
                ("", format!("{}\n\n{prompt}", brief.system))
            } else {
                (brief.system.as_str(), prompt)
            };
            let narrowed_window = Some(window).filter(|&window| window < self.stated_window);
            let request = ChatRequest {
                system,
                prompt: &prompt,
                tools: brief.tools,
                room,
                for_answer,
                narrowed_window,
                deadline,
            };
            let mut failure = match route.call(&request, usage).and_then(tidy) {
                Ok(reply) => {
                    // Only a smaller window that helped is remembered.
                    self.window.store(window, Ordering::Relaxed);
                    return Ok(reply);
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
                    failure.reason = format!("the time limit of {} s ran out", self.timeout.as_secs_f64());
                    None
                }
                Remedy::Wait(asked) => {
                    retries += 1;
                    PAUSES.get(retries - 1).map(|&usual| asked.unwrap_or(usual))
                }
                Remedy::WaitOutRateLimit => {
                    retries += 1;
                    RATE_LIMIT_PAUSES.get(retries - 1).copied()
                }
                Remedy::MoveSystemMessage if !system.is_empty() => {
                    self.refuses_system_message.store(true, Ordering::Relaxed);
                    continue;
                }
                Remedy::Shorten { read } if shortenings < MOST_SHORTENINGS && for_record > 100 => {
                    shortenings += 1;
                    let refused = sent + read;
                    let answer = failure.output_limit.max(for_answer.min(refused / 3));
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
                // Words that were paid for are kept, and marked.
                return tidy(ChatReply { text: partial, cut_off: Some(failure.reason.clone()), model: None })
                    .map_err(|_| failure);
            };
            retrying(&failure.reason);
            std::thread::sleep(pause);
        }
    }
}

fn without_reasoning(text: &str) -> &str {
    for (open, close) in [("<think>", "</think>"), ("<thinking>", "</thinking>")] {
        let (thoughts, answer) = text.split_once(close).unwrap_or((text, ""));
        // Some chat templates write the opening tag themselves. A reply about these tags has both, or a code block.
        let opened_for_it =
            thoughts.ends_with('\n') && !thoughts.contains(open) && thoughts.matches("```").count() % 2 == 0;
        if text.starts_with(open) || opened_for_it {
            return answer;
        }
    }
    text
}

/// A reply without the model's private reasoning, and within the limit. An empty one is a failure.
fn tidy(mut reply: ChatReply) -> Result<ChatReply, ChatFailure> {
    let mut text = reply.text.trim_start_matches('\u{feff}').trim();
    let spoke = !text.is_empty();
    text = without_reasoning(text).trim();
    if text.len() > LONGEST_REPLY {
        text = &text[..text.floor_char_boundary(LONGEST_REPLY)];
        reply.cut_off = Some("longer than 1 MiB".into());
    }
    reply.text = text.into();
    match &reply.cut_off {
        _ if !reply.text.is_empty() => Ok(reply),
        Some(why) => Err(ChatFailure::new(format!("no answer before it was cut off: {why}"), Remedy::None)),
        None if spoke => {
            Err(ChatFailure::new("the reply was all reasoning, with no answer", Remedy::Wait(None)))
        }
        None => Err(ChatFailure::new("the reply was empty", Remedy::Wait(None))),
    }
}
