//! The commands that install new skills: `add` from an address, and `pull` from the libraries.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use itertools::Itertools;
use shared::cli::Ui;
use shared::{Places, Problem};
use skill_hub::add::SkillChoice;
use skill_hub::command_line::word;
use skill_hub::inspection::Sibling;
use skill_hub::library::{Address, LibrarySource};
use skill_hub::project::approval::{self, Approval, FlaggedSkill};
use skill_hub::project::pull::PullOptions;
use skill_hub::{Hub, Target, agents};

use super::target::{self, TargetArgs};

#[derive(Debug, Subcommand)]
pub enum AddCommand {
    /// Install and pin skills from a repository, a link, a site, an archive or a folder
    Add(AddArgs),
    /// Install skills from your libraries, all of them or none
    Pull {
        /// Names as `search` shows them, or paths of a library's skills
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        install: InstallArgs,
    },
}

#[derive(Debug, Args)]
pub struct AddArgs {
    /// `OWNER/REPO[/FOLDER][#REF][@SKILL]`, a git URL, a link, `npm:NAME`, a folder, an archive or a SKILL.md
    source: String,
    /// Install this skill, or the skills of this plugin; may be repeated
    #[arg(long = "skill", short, value_name = "NAME", value_delimiter = ',')]
    skills: Vec<String>,
    /// Install the skills of this Claude Code plugin, even if a skill has its name; may be repeated
    #[arg(long = "plugin", value_name = "NAME")]
    plugins: Vec<String>,
    /// Install every skill
    #[arg(long)]
    all: bool,
    /// Install nothing: list the skills, and with --skill show what is inside
    #[arg(long, short)]
    list: bool,
    #[command(flatten)]
    install: InstallArgs,
}

#[derive(Debug, Args)]
pub struct InstallArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Install the one skill under this name
    #[arg(long = "as", value_name = "NAME")]
    rename: Option<String>,
    /// Replace an edited or hand-made skill, another of the same name, or a pin that may be newer than your library
    #[arg(long)]
    force: bool,
    /// Ask nothing, not even about a skill that runs or hides something
    #[arg(long, short)]
    yes: bool,
}

impl InstallArgs {
    fn may_ask(&self, ui: &Ui) -> bool {
        ui.can_prompt() && !self.yes
    }

    fn options<'a>(&'a self, approval: Approval<'a>) -> PullOptions<'a> {
        PullOptions {
            force: self.force,
            rename: self.rename.as_deref(),
            approval: (!self.yes).then_some(approval),
            allow_older: false,
        }
    }
}

/// Asks about flagged skills in a terminal. Elsewhere the command is the user's yes, unless a model has run it.
fn approve(places: &Places, ui: &Ui, flagged: &[FlaggedSkill]) -> Result<bool> {
    if ui.can_prompt() {
        ui.info(approval::describe(flagged).trim_end());
        return ui.confirm("Install?");
    }
    let refusal = Problem::new("consent", approval::refusal(flagged, "this same command"));
    ensure!(!places.is_agent_shell(), refusal);
    Ok(true)
}

impl AddCommand {
    pub fn run(&self, hub: Hub, ui: &Ui) -> Result<()> {
        let places = hub.places;
        let approve = |flagged: &[FlaggedSkill]| approve(places, ui, flagged);
        match self {
            Self::Add(args) => args.run(hub, ui, &approve),
            Self::Pull { names, install } => {
                let target = install.target.target();
                let pulled = hub.for_new_skills(&target).pull(names, install.options(&approve))?;
                ui.report(&pulled, |pulled| pulled.render(places, &target::as_flags(&target)))
            }
        }
    }
}

impl AddArgs {
    fn run(&self, hub: Hub, ui: &Ui, approve: Approval) -> Result<()> {
        let address = Address::parse(&self.source, hub.places)?;
        let choice = SkillChoice { names: self.skills.clone(), plugins: self.plugins.clone(), all: self.all };
        if ui.can_prompt() && !matches!(address.request.source, LibrarySource::Folder(_)) {
            ui.info(&format!("Fetching {}", address.request.source.shown()));
        }
        let offer = hub.offer(&address, choice)?;
        if self.list {
            return ui.report(&hub.list_offer(&offer)?, |listing| {
                listing.render(offer.is_specific() || listing.skills.len() == 1)
            });
        }
        let may_ask = self.install.may_ask(ui);
        let pick =
            |question: &str, options: &[String], is_ticked| target::pick(ui, question, options, is_ticked);
        let files = hub.choose_from(&offer, may_ask.then_some(&pick))?;
        let (mut target, installed) = (self.install.target.target(), agents::installed(hub.places));
        if may_ask
            && target.agents.is_empty()
            && hub.settings.default_target.scope.is_none()
            && installed.len() > 1
        {
            let names = installed.iter().map(|agent| agent.name.to_owned()).collect_vec();
            target.agents =
                pick("For which agents?", &names, true)?.into_iter().map(|at| installed[at]).collect();
            ensure!(
                !target.agents.is_empty(),
                Problem::new("usage", "no agent was chosen").hint("tick one, or name it with --agent")
            );
        }
        let whole_source = offer.whole_source();
        let hub = hub.for_new_skills(&target);
        // A cloned project could hold a folder named like a well-known repository.
        let is_like_repository = self.source.matches('/').count() == 1
            && self.source.starts_with(char::is_alphanumeric)
            && !self.source.ends_with('/');
        let unclear =
            Problem::new("usage", format!("{} is a folder here, and may be a repository", self.source));
        let hint = format!("write ./{0} or github:{0}", self.source);
        ensure!(
            !(is_like_repository && whole_source.is_none() && hub.scope == agents::Scope::User),
            unclear.hint(hint)
        );
        let pulled = hub.add(offer, &files, self.install.options(approve))?;
        ui.report(&pulled, |pulled| {
            pulled.render_with(hub.places, &|sibling| add_command(whole_source.as_deref(), sibling, &target))
        })
    }
}

/// The command that adds `sibling`: by its name from a fetched `source`, or else by its folder.
fn add_command(source: Option<&str>, sibling: &Sibling, target: &Target) -> String {
    let what = match source {
        Some(source) => format!("{} --skill={}", word(source), word(&sibling.name)),
        None => word(&sibling.path.parent().unwrap_or(&sibling.path).to_string_lossy()),
    };
    format!("skill-hub add {what}{}", target::as_flags(target))
}
