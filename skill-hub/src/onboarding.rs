//! A project's first run: ask what it is, offer skills, install the chosen ones.
//!
//! The conversation is written once. A terminal, Pi's dialogs and flags each supply the answers.

use std::path::PathBuf;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;
use shared::files::{self, WriteMode};
use shared::folder::Folder;
use shared::{Places, Problem, clock, links, text};
use walkdir::WalkDir;

use crate::agents::{self, Scope};
use crate::library::{Address, Library, MAX_DEPTH, SUGGESTED};
use crate::project::Installations;
use crate::project::approval::{self, FlaggedSkill};
use crate::project::pull::PullOptions;
use crate::project::pull_report::Pulled;
use crate::search::SkillHit;
use crate::skill::{FILE_NAME, folder_name, is_skipped};
use crate::{Hub, Target};

const STATE_FILE: &str = ".pi/skill-hub.state.json";
const CANDIDATES: usize = 6;
const QUESTION: &str = "What is this project? One line, such as \"a React shop\"; leave it empty to skip";
const CHOICES: [&str; 3] = ["Install all", "Choose one by one", "Skip"];

/// A way to ask the user. An answer of `None` means that they cancelled.
pub trait Dialogue {
    fn input(&self, question: &str) -> Result<Option<String>>;
    fn select(&self, question: &str, options: &[String]) -> Result<Option<usize>>;
}

/// Answers given ahead, as flags.
#[derive(Debug, Default)]
pub struct FlagAnswers {
    pub description: Option<String>,
    pub all: bool,
    pub skip: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OnboardingReport {
    /// `done` or `skipped`, as in the state file; `None` if the candidates were only shown.
    pub onboarding: Option<&'static str>,
    pub candidates: Vec<SkillHit>,
    pub pulled: Option<Pulled>,
    pub install_dir: PathBuf,
}

/// What Pi needs to know as a session starts.
#[derive(Debug, Serialize)]
pub struct Greeting {
    /// The text of the status bar.
    pub status: String,
    pub onboard: bool,
}

impl Hub<'_> {
    /// The status at the start of a Pi session. It reads no index, so that Pi never waits for one.
    pub fn greet(&self) -> Result<Greeting> {
        let installed = Installations::open(self, Scope::Project)?.count();
        let libraries = self.wanted_libraries()?;
        let status = match installed {
            0 if libraries.iter().all(|library| !library.root.is_dir()) => "no library".into(),
            0 => "ready".into(),
            count => format!("{count} installed"),
        };
        let has_skills = |library: &Library| {
            let walk = WalkDir::new(&library.root).max_depth(MAX_DEPTH + 1).follow_links(true);
            // The walk stops after 20,000 entries, so that a huge folder cannot delay Pi's start.
            let entries = walk.into_iter().filter_entry(|entry| !is_skipped(entry)).take(20_000);
            entries.flatten().any(|entry| entry.file_name().eq_ignore_ascii_case(FILE_NAME))
        };
        let onboard = self.settings.onboarding
            && installed == 0
            && !self.places.project.join(STATE_FILE).exists()
            && libraries.iter().any(has_skills);
        Ok(Greeting { status: format!("skill-hub: {status}"), onboard })
    }

    pub fn setup(&self, given: FlagAnswers, dialogue: Option<&dyn Dialogue>) -> Result<OnboardingReport> {
        let mut setup = OnboardingReport {
            onboarding: Some("skipped"),
            candidates: Vec::new(),
            pulled: None,
            install_dir: self.destination()?.dir,
        };
        let description = match (given.description, dialogue) {
            _ if given.skip => None,
            (Some(description), dialogue) => {
                dialogue.filter(|_| !given.all).map(|dialogue| self.offer_library(dialogue)).transpose()?;
                Some(description)
            }
            (None, Some(dialogue)) => {
                self.offer_library(dialogue)?;
                dialogue.input(QUESTION)?
            }
            (None, None) => {
                self.libraries()?;
                let hint = "run `skill-hub setup \"what it is\"`, with --all to install what it finds";
                bail!(Problem::new("usage", "there is no terminal to ask what the project is").hint(hint));
            }
        };
        if let Some(description) = description.filter(|description| !description.trim().is_empty()) {
            setup.candidates = self.candidates(&description)?;
            let chosen = match dialogue {
                _ if given.all || setup.candidates.is_empty() => setup.candidates.iter().collect(),
                Some(dialogue) => choose(dialogue, &setup.candidates)?,
                None => return Ok(OnboardingReport { onboarding: None, ..setup }),
            };
            let ids: Vec<String> = chosen.iter().map(|hit| hit.id.clone()).collect();
            let ask = |flagged: &[FlaggedSkill]| {
                let answers = ["Install nothing".into(), "Install".into()];
                dialogue.map_or(Ok(true), |dialogue| {
                    Ok(dialogue.select(approval::describe(flagged).trim_end(), &answers)? == Some(1))
                })
            };
            let options = PullOptions { approval: (!given.all).then_some(&ask), ..PullOptions::default() };
            setup.pulled = match (!ids.is_empty()).then(|| self.pull(&ids, options)).transpose() {
                Err(error) if Problem::describe(&error).kind == "consent" => None,
                pulled => pulled?,
            };
            if setup.pulled.is_some() || setup.candidates.is_empty() {
                setup.onboarding = Some("done");
            }
        }
        if let Err(error) = self.save_outcome(setup.onboarding) {
            self.observer.warn(&format!("you will be asked again: {error:#}"));
        }
        Ok(setup)
    }

    /// Offers the well-known libraries to a user who has none. It is an error if they still have none afterwards.
    fn offer_library(&self, dialogue: &dyn Dialogue) -> Result<()> {
        if self.wanted_libraries()?.is_empty() {
            let libraries = SUGGESTED.iter().map(|(name, content)| format!("{name}: {content}"));
            let options = std::iter::once("None of these".into()).chain(libraries).collect_vec();
            if let Some(at @ 1..) =
                dialogue.select("You have no skill library yet. Fetch one from GitHub?", &options)?
            {
                self.add_library(
                    &Address::parse(&format!("https://github.com/{}", SUGGESTED[at - 1].0), self.places)?,
                    None,
                )?;
            }
        }
        self.libraries().map(drop)
    }

    /// Asks where new skills should go, if the user has an agent besides Pi. `None` leaves that as it is.
    pub fn ask_default_target(&self, dialogue: &dyn Dialogue) -> Result<Option<Target>> {
        let installed = agents::installed(self.places);
        if installed.len() < 2 {
            return Ok(None);
        }
        let names = agents::names(&installed);
        let choices = [
            ("As they do now".into(), None),
            (format!("In the project, for {names}"), Some((Scope::Project, installed.clone()))),
            (format!("In all projects, for {names}"), Some((Scope::User, installed.clone()))),
            ("In the project, for Pi alone".into(), Some((Scope::Project, Vec::new()))),
        ];
        let options = choices.iter().map(|(label, _)| String::clone(label)).collect_vec();
        let chosen = dialogue.select("Where should new skills go from now on?", &options)?;
        Ok(chosen
            .and_then(|at| choices[at].1.clone())
            .map(|(scope, agents)| Target { scope: Some(scope), agents }))
    }

    /// The best skills that can be installed together: one of each name, and none over a folder in use.
    fn candidates(&self, description: &str) -> Result<Vec<SkillHit>> {
        let (installations, found) = (Installations::open(self, self.scope)?, self.found_skills());
        let dir = self.destination()?.dir;
        let is_taken = |name: &str| {
            installations.find(name).is_some()
                || found.iter().any(|it| it.is_named(name))
                || dir.join(folder_name(name, "skill")).exists()
        };
        let hits = self.find(description, 4 * CANDIDATES, false)?.results;
        let new = hits.into_iter().filter(|hit| !is_taken(&hit.name));
        Ok(new.unique_by(|hit| folder_name(&hit.name, "skill")).take(CANDIDATES).collect())
    }

    fn save_outcome(&self, outcome: Option<&str>) -> Result<()> {
        let state = serde_json::json!({ "onboarding": outcome, "at": clock::now() });
        let project = &self.places.project;
        let file = links::confined_destination(&project.join(STATE_FILE), project)?;
        // This refuses a link among the folders above the file.
        Folder::trusted(project)?.ensure_parent(file.strip_prefix(project)?)?;
        files::write_atomic(&file, &serde_json::to_vec_pretty(&state)?, WriteMode::Durable)
    }
}

fn line(hit: &SkillHit) -> String {
    format!("{}: {}", text::one_line(&hit.id, 80), text::one_line(&hit.description, 70))
}

fn choose<'h>(dialogue: &dyn Dialogue, candidates: &'h [SkillHit]) -> Result<Vec<&'h SkillHit>> {
    let listed = candidates.iter().map(line).join("\n  ");
    let mut left: Vec<&SkillHit> = candidates.iter().collect();
    let mut chosen = Vec::new();
    match dialogue.select(&format!("Skills that fit:\n  {listed}"), &CHOICES.map(String::from))? {
        Some(0) => return Ok(left),
        Some(1) => {}
        _ => return Ok(chosen),
    }
    while !left.is_empty() {
        let options: Vec<String> = left.iter().map(|hit| line(hit)).chain(["Done".into()]).collect();
        match dialogue.select("Choose a skill to install", &options)? {
            Some(at) if at < left.len() => chosen.push(left.remove(at)),
            _ => break,
        }
    }
    Ok(chosen)
}

impl OnboardingReport {
    /// Renders the report. `again` is the command with which the user can repeat the setup.
    pub fn render(&self, places: &Places, again: &str) -> String {
        match (&self.pulled, self.onboarding) {
            (Some(pulled), _) => pulled.render(places, ""),
            (None, None) => {
                let listed = self.candidates.iter().map(line).join("\n");
                listed + "\nAdd --all to install them, or pull some with `skill-hub pull NAME`."
            }
            (None, Some("done")) => {
                format!("No new skill fits that description. Try other words with {again}.")
            }
            (None, Some(_)) => format!("Skipped. You can choose skills later with {again}."),
        }
    }
}
