//! The `add` command: from an address to installed and pinned skills.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use shared::{Problem, text};

use crate::Hub;
use crate::index::LibrarySkill;
use crate::info::SkillText;
use crate::library::{Address, FetchRequest, LibrarySource};
use crate::project::pull::{Chosen, PullOptions};
use crate::project::pull_report::Pulled;
use crate::project::{Installations, origin};
use crate::registry::FetchedSource;
use crate::registry::contents::{Contents, SkillListing};

/// The skills of a source that the user has asked for by flags.
#[derive(Debug, Default)]
pub struct SkillChoice {
    /// Skills, or plugins that no skill is named like.
    pub names: Vec<String>,
    pub plugins: Vec<String>,
    pub all: bool,
}

/// Lets the user tick some of the options under a question, and gives their positions. The flag ticks all at first.
pub type Picker<'a> = &'a dyn Fn(&str, &[String], bool) -> Result<Vec<usize>>;

/// A fetched source, with the skills that were asked for.
pub struct Offer {
    source: FetchedSource,
    choice: SkillChoice,
}

impl SkillChoice {
    /// The skills that the flags mean, or `None` if they leave that open.
    fn skills<'a>(&self, contents: &Contents<'a>) -> Result<Option<Vec<LibrarySkill<'a>>>> {
        let obvious = contents.obvious()?;
        if self.all || self.names.iter().any(|name| name == "*") {
            return Ok(Some(contents.offered()));
        }
        let (named, plugins) = (
            self.names.iter().map(|name| contents.named(name)),
            self.plugins.iter().map(|name| contents.of_plugin(name)),
        );
        let skills: Vec<_> = named.chain(plugins).flatten_ok().try_collect()?;
        Ok(if skills.is_empty() { obvious.map(|skill| vec![skill]) } else { Some(skills) })
    }
}

impl Offer {
    /// The address of the whole source at its ref, unless it is a folder.
    pub fn whole_source(&self) -> Option<String> {
        let FetchRequest { source, reference, .. } = self.source.request();
        let mark = if matches!(source, LibrarySource::Npm(_)) { "@" } else { "#" };
        let reference = reference.as_ref().map(|reference| format!("{mark}{reference}")).unwrap_or_default();
        (!matches!(source, LibrarySource::Folder(_))).then(|| source.shown() + &reference)
    }

    /// Whether any skill was named, so that a list can say all about those.
    pub fn is_specific(&self) -> bool {
        !self.choice.names.is_empty()
    }
}

impl Hub<'_> {
    /// Fetches `address`. Nothing is stored until [`Self::add`] has installed a skill from it.
    pub fn offer(&self, address: &Address, mut choice: SkillChoice) -> Result<Offer> {
        let source = self.fetch_source(address, true)?;
        choice.names.extend(source.skill.clone());
        Ok(Offer { source, choice })
    }

    /// One file of the skill `name` in the source at `address`.
    pub fn show_from(&self, address: &Address, name: &str, file: &str) -> Result<SkillText> {
        let source = self.fetch_source(address, true)?;
        source.with_index(self, &[], |index| {
            let skill = &Contents::new(self, index, &source.subfolder)?.named(name)?[0];
            SkillText::of(
                skill,
                &origin::read(self, &skill.path(), &skill.library.root, skill.ignores(self))?,
                file,
            )
        })
    }

    /// The skills that were asked for, or else all that `offer` has, each with what is inside it.
    pub fn list_offer(&self, Offer { source, choice }: &Offer) -> Result<SkillListing> {
        source.with_index(self, &[], |index| {
            let contents = Contents::new(self, index, &source.subfolder)?;
            let is_chosen = !choice.names.is_empty() || !choice.plugins.is_empty();
            let skills =
                choice.skills(&contents)?.filter(|_| is_chosen).unwrap_or_else(|| contents.offered());
            Ok(contents.listing(&skills, true))
        })
    }

    /// The skill files to install, from the top of the source. With `pick`, the user settles what the flags leave
    /// open, and is offered the siblings whose files the chosen skills use.
    pub fn choose_from(&self, Offer { source, choice }: &Offer, pick: Option<Picker>) -> Result<Vec<String>> {
        source.with_index(self, &[], |index| {
            let contents = Contents::new(self, index, &source.subfolder)?;
            let lines_of = |skills: &[LibrarySkill]| {
                contents.listing(skills, true).skills.iter().map(|skill| skill.line(100)).collect_vec()
            };
            let mut chosen = match (choice.skills(&contents)?, pick) {
                (Some(skills), _) => skills,
                (None, Some(pick)) => {
                    let offered = contents.offered();
                    pick("Which skills?", &lines_of(&offered), false)?
                        .into_iter()
                        .map(|at| offered[at].clone())
                        .collect()
                }
                (None, None) => {
                    let names =
                        contents.offered().iter().map(|skill| skill.record.name.clone()).collect_vec();
                    let message = format!(
                        "it has {}: {}",
                        text::count(names.len(), "skill"),
                        text::one_line(&names.join(", "), 600)
                    );
                    bail!(
                        Problem::new("usage", message)
                            .hint("choose with --skill NAME or --all; --list describes them")
                    );
                }
            };
            ensure!(
                !chosen.is_empty(),
                Problem::new("usage", "no skill was chosen")
                    .hint("tick one with the space bar, or name it with --skill")
            );
            if let Some(pick) = pick {
                let (listing, found) = (contents.listing(&chosen, true), self.found_skills());
                let siblings = listing
                    .skills
                    .into_iter()
                    .filter_map(|skill| skill.inspection)
                    .flat_map(|it| it.siblings)
                    .collect_vec();
                let mut wanted = index.all()?;
                wanted.retain(|skill| {
                    siblings.iter().any(|sibling| sibling.path == skill.path())
                        && chosen.iter().all(|it| it.record.name != skill.record.name)
                        && !found.iter().any(|it| it.name == skill.record.name)
                });
                let lines = lines_of(&wanted);
                let ticked = if lines.is_empty() {
                    Vec::new()
                } else {
                    pick("What you chose uses files of these skills. Install them too?", &lines, true)?
                };
                chosen.extend(ticked.into_iter().map(|at| wanted[at].clone()));
            }
            Ok(chosen.iter().map(|skill| skill.record.file.clone()).collect())
        })
    }

    /// Installs the skills at `files` of `offer`, and keeps its source for their updates.
    pub fn add(&self, Offer { source, .. }: Offer, files: &[String], options: PullOptions) -> Result<Pulled> {
        // Under --force the user's files are at stake, so their library folders are checked for links to them.
        let mut guards = self.wanted_libraries()?;
        guards.retain(|library| {
            options.force
                && !library.is_snapshot()
                && library.root.is_dir()
                && library.root != source.library(self).root
        });
        let installations = Installations::open_or_warn(self, Some(self.scope));
        let pulled = source.with_index(self, &guards, |index| {
            let (mut skills, files) = (index.all()?, files.iter().collect::<foldhash::HashSet<_>>());
            skills.retain(|skill| {
                skill.library.root == index.libraries[0].root && files.contains(&skill.record.file)
            });
            ensure!(
                !skills.is_empty(),
                Problem::new("changed", "the source changed while it was read").hint("try again")
            );
            let chosen =
                skills.into_iter().map(|skill| Chosen { name: skill.record.name.clone(), skill }).collect();
            // The user has named this very version, so it is taken even if it is older than the pin.
            self.pull_chosen(index, &installations, chosen, PullOptions { allow_older: true, ..options })
        })?;
        if let LibrarySource::Download(url) = &source.request().source
            && url.split_once('?').is_some_and(|(_, query)| !source.request().source.shown().ends_with(query))
        {
            self.observer.warn(
                "the manifest has the address without what may be a key, so a teammate must add the full one",
            );
        }
        if let Err(error) = source.keep(self) {
            self.observer
                .warn(&format!("the source could not be kept, so `update` will ask for it: {error:#}"));
        }
        Ok(pulled)
    }
}
