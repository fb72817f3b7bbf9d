//! A participant joined to its chat model, with the tools that the participant may use.

pub mod pi_agent;
pub mod project_view;
pub mod secret_files;
pub mod tool_server;

use chat::pi::PiRoute;
use chat::{ChatFailure, ChatModel, ChatResult, ChatUsage, Prompt, Route};
use shared::Places;
use shared::text::replace_word;

use self::pi_agent::PiAgent;
use self::project_view::ProjectView;
use crate::config::{Participant, READING_TOOLS};

/// The name under which the `chat` crate finds this tool's `_PI` variable and words its advice.
pub const TOOL_NAME: &str = "pi-brainstorm";

pub struct Seat {
    pub participant: Participant,
    /// The model, or why it cannot be reached.
    pub model: Result<ChatModel, String>,
    pub places: Places,
}

impl Seat {
    /// Why the model cannot be reached, after the place in the config that names it.
    pub fn problem(&self) -> Option<String> {
        let (why, origin) = (self.model.as_ref().err()?, self.participant.access.origin.as_ref());
        Some(origin.map_or_else(|| why.clone(), |origin| format!("{origin}: {why}")))
    }

    pub fn window(&self) -> usize {
        let configured = self.participant.access.settings.context_window;
        self.model.as_ref().map_or(configured.unwrap_or(chat::ASSUMED_WINDOW), ChatModel::window)
    }

    /// As [`ChatModel::ask`], with the user's paths shortened. A seat that cannot be reached fails at no cost.
    pub fn ask(&self, prompt: &Prompt, on_retry: impl Fn(&str)) -> (ChatResult, ChatUsage) {
        let settings = &self.participant.access.settings;
        let (mut result, usage) = match &self.model {
            Ok(model) => model.ask(prompt, on_retry),
            Err(why) => (Err(ChatFailure::permanent(why)), settings.priced(ChatUsage::default())),
        };
        let texts = match &mut result {
            Ok(reply) => [reply.cut_off.as_mut(), reply.model.as_mut()],
            Err(failure) => [Some(&mut failure.reason), None],
        };
        texts.into_iter().flatten().for_each(|text| shorten_paths(text, &self.places));
        (result, usage)
    }
}

/// Shortens the user's folders in an error or a model's name, since a meeting may be shared. A program's errors
/// and a local model's name often hold paths.
fn shorten_paths(text: &mut String, places: &Places) {
    let mut folders = [(&places.project, "."), (&places.agent_dir, "<agent dir>"), (&places.home, "~")];
    // Replace the longest first, since one folder may lie inside another.
    folders.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.as_os_str().len()));
    for (folder, short) in folders.iter().filter(|(folder, _)| folder.parent().is_some()) {
        *text = replace_word(text, &folder.to_string_lossy(), short, char::is_alphanumeric);
    }
}

fn granted_tools(who: &Participant) -> Vec<&str> {
    let mut tools = who.access.tools();
    // The meeting writes the record itself, and decides what a seat may read of it.
    tools.retain(|tool| !tool.starts_with("meeting_"));
    tools
}

/// `route` with the participant's tools. We run the reading tools, and any other needs Pi's own agent.
pub fn with_tools(route: PiRoute, who: &Participant, places: &Places) -> Result<Box<dyn Route>, String> {
    let tools = granted_tools(who);
    if !tools.iter().all(|tool| READING_TOOLS.contains(tool)) {
        return Ok(Box::new(PiAgent::new(route, &tools, who, places)?));
    }
    let granted = READING_TOOLS.into_iter().filter(|tool| tools.contains(tool));
    let project = ProjectView::new(places);
    let run = Box::new(move |name: &str, arguments: &_| project.run_tool(name, arguments));
    Ok(Box::new(route.with_tools(granted.map(project_view::declaration).collect(), run)))
}
