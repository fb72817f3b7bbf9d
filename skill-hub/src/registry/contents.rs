//! Lists the skills of one source, and finds those that a name, a plugin or a link means.

use std::cell::OnceCell;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;
use shared::{Observer, Problem, text};

use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::inspection::{self, Inspection};
use crate::library::plugins::{self, Plugin};
use crate::skill::folder_name;

/// The skills of the one library in an index, or of a folder of it.
pub struct Contents<'a> {
    /// In order of precedence.
    skills: Vec<LibrarySkill<'a>>,
    subfolder: &'a str,
    /// The top of the source, and its plugins once they are asked for.
    root: &'a Path,
    plugins: OnceCell<Vec<Plugin>>,
    label: String,
    observer: &'a dyn Observer,
}

#[derive(Debug, Serialize)]
pub struct SkillListing {
    pub skills: Vec<ListedSkill>,
    pub plugins: Vec<ListedPlugin>,
}

#[derive(Debug, Serialize)]
pub struct ListedSkill {
    pub name: String,
    pub description: String,
    /// Its folder in the source.
    pub folder: PathBuf,
    #[serde(flatten)]
    pub inspection: Option<Inspection>,
}

#[derive(Debug, Serialize)]
pub struct ListedPlugin {
    pub name: String,
    pub skills: Vec<String>,
}

fn is_below(skill: &LibrarySkill, folder: &str) -> bool {
    Path::new(skill.folder()).starts_with(folder)
}

impl<'a> Contents<'a> {
    pub fn new(hub: &Hub<'a>, index: &'a SkillIndex, subfolder: &'a str) -> Result<Self> {
        let all = index.all()?;
        let mut skills = all.iter().filter(|skill| is_below(skill, subfolder)).cloned().collect_vec();
        if skills.is_empty() {
            // A link to any other file of a skill means that skill.
            skills.extend(all.into_iter().rfind(|skill| Path::new(subfolder).starts_with(skill.folder())));
        }
        let label = [&index.describe(hub), subfolder].join(" ").trim_end().into();
        Ok(Self {
            skills,
            subfolder,
            root: &index.libraries[0].root,
            plugins: OnceCell::new(),
            label,
            observer: hub.observer,
        })
    }

    /// The first skill of each name, in the order of their names, without those that their author keeps internal.
    pub fn offered(&self) -> Vec<LibrarySkill<'a>> {
        one_of_each_name(self.skills.iter().filter(|skill| !skill.record.is_internal))
    }

    /// The skill that needs no choosing: the only one, or the one at the very folder that was named.
    pub fn obvious(&self) -> Result<Option<LibrarySkill<'a>>, Problem> {
        if self.skills.is_empty() {
            let message = format!("{} holds no SKILL.md with a description", self.label);
            return Err(Problem::new("unknownSkill", message)
                .hint("check the address; `skill-hub check FOLDER` says why a file is skipped"));
        }
        let at_top = self.skills.iter().find(|skill| skill.folder() == self.subfolder).cloned();
        Ok(at_top.or_else(|| one_of_each_name(self.skills.iter()).into_iter().exactly_one().ok()))
    }

    /// The skills that `name` means: a skill by its name or folder, else a plugin, or `PLUGIN:SKILL`.
    pub fn named(&self, name: &str) -> Result<Vec<LibrarySkill<'a>>> {
        let by_name = |skills: &[LibrarySkill<'a>], name: &str| {
            let same = skills
                .iter()
                .filter(|skill| folder_name(&skill.record.name, "/") == folder_name(name, ""))
                .cloned();
            let by_folder = || {
                skills
                    .iter()
                    .filter(|skill| Path::new(skill.folder()).ends_with(name) && !name.is_empty())
                    .cloned()
                    .collect_vec()
            };
            Some(same.collect_vec())
                .filter(|same| !same.is_empty() && !name.contains('/'))
                .unwrap_or_else(by_folder)
        };
        let mut found = by_name(&self.skills, name);
        if found.is_empty() {
            found = match name.split_once(':') {
                Some((plugin, skill)) => by_name(&self.of_plugin(plugin)?, skill),
                None => return self.of_plugin(name),
            };
        }
        Ok(vec![found.into_iter().next().ok_or_else(|| self.unknown(name))?])
    }

    pub fn of_plugin(&self, name: &str) -> Result<Vec<LibrarySkill<'a>>> {
        let plugin = self
            .plugins()
            .iter()
            .find(|plugin| plugin.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| self.unknown(name))?;
        if let Some(place) = &plugin.elsewhere {
            let place = text::one_line(place, 200);
            bail!(
                Problem::new("unknownSkill", format!("the plugin {name} is kept in {place}"))
                    .hint("add that source instead")
            );
        }
        let skills = self.skills_of(plugin);
        if skills.is_empty() {
            let problem = Problem::new("unknownSkill", format!("the plugin {name} has no skills"));
            bail!(problem.hint("its commands, agents and hooks install only through Claude Code"));
        }
        if !plugin.other_parts.is_empty() {
            self.observer.warn(&format!(
                "only the skills of the plugin {name} are taken, and not its {}",
                plugin.other_parts.join(", ")
            ));
        }
        Ok(skills)
    }

    fn plugins(&self) -> &[Plugin] {
        self.plugins.get_or_init(|| plugins::plugins(self.root, self.observer))
    }

    fn skills_of(&self, plugin: &Plugin) -> Vec<LibrarySkill<'a>> {
        one_of_each_name(
            self.skills.iter().filter(|skill| plugin.folders.iter().any(|folder| is_below(skill, folder))),
        )
    }

    fn unknown(&self, name: &str) -> Problem {
        let names = self
            .skills
            .iter()
            .map(|skill| &*skill.record.name)
            .chain(self.plugins().iter().map(|it| &*it.name));
        let hint = match text::nearest(name, names, 3).join(", ") {
            near if near.is_empty() => {
                "`skill-hub add SOURCE --list` shows them; a branch or tag goes after `#`".into()
            }
            near => format!("did you mean {near}?"),
        };
        Problem::new(
            "unknownSkill",
            format!("no skill or plugin is named \"{}\" in {}", text::one_line(name, 100), self.label),
        )
        .hint(hint)
    }

    /// Lists `skills`, and the plugins that have any of them. With `inspect`, each skill's files are read.
    pub fn listing(&self, skills: &[LibrarySkill], inspect: bool) -> SkillListing {
        let places = skills.iter().map(|skill| (skill.path(), skill.library)).collect_vec();
        let inspections: Vec<_> = places
            .par_iter()
            .filter(|_| inspect)
            .map(|(file, library)| Inspection::read(file, library))
            .collect();
        let listed = |(skill, inspection): (&LibrarySkill, _)| {
            let (name, description) = (skill.record.name.clone(), skill.record.description.clone());
            ListedSkill { name, description, folder: skill.folder().into(), inspection }
        };
        let inspections = inspections.into_iter().chain(std::iter::repeat(None));
        let shown: foldhash::HashSet<&str> = skills.iter().map(|skill| &*skill.record.name).collect();
        let plugin = |plugin: &Plugin| {
            let skills = self.skills_of(plugin).iter().map(|skill| skill.record.name.clone()).collect_vec();
            skills
                .iter()
                .any(|name| shown.contains(&**name))
                .then(|| ListedPlugin { name: plugin.name.clone(), skills })
        };
        SkillListing {
            skills: skills.iter().zip(inspections).map(listed).collect(),
            plugins: self.plugins().iter().filter_map(plugin).collect(),
        }
    }
}

fn one_of_each_name<'s, 'a: 's>(skills: impl Iterator<Item = &'s LibrarySkill<'a>>) -> Vec<LibrarySkill<'a>> {
    let name = |skill: &LibrarySkill| folder_name(&skill.record.name, "skill");
    skills.cloned().unique_by(name).sorted_by_cached_key(name).collect()
}

impl ListedSkill {
    /// Its name and the start of its description, with a count of its notices.
    pub fn line(&self, width: usize) -> String {
        let notices =
            self.inspection.as_ref().map(|it| inspection::count_by_kind(&it.notices)).unwrap_or_default();
        let notices = if notices.is_empty() { notices } else { format!(" [{notices}]") };
        text::one_line(&format!("{}{notices}: {}", text::head(&self.name, 100), self.description), width)
    }
}

impl SkillListing {
    /// A line for each skill, or with `in_full` all that is known of it.
    pub fn render(&self, in_full: bool) -> String {
        let mut out = String::new();
        for skill in &self.skills {
            let details = skill.inspection.as_ref().filter(|_| in_full).map(|it| it.render(usize::MAX));
            let _ = write!(
                out,
                "{}\n{}",
                skill.line(if in_full { 2000 } else { 140 }),
                details.unwrap_or_default()
            );
        }
        // A plugin that is one skill of its own name offers nothing new.
        for ListedPlugin { name, skills } in self.plugins.iter().filter(|it| it.skills != [it.name.clone()]) {
            let _ =
                writeln!(out, "{}", text::one_line(&format!("plugin {name}: {}", skills.join(", ")), 300));
        }
        if out.is_empty() { "It has no skills.".into() } else { out }
    }
}
