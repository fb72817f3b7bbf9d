//! Installs the exact skills that the manifest pins, as is needed after a clone.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use shared::{Problem, links, text};

use super::transaction::Transaction;
use super::{
    InstallState, ManifestEntry, Project, is_fatal, library_guard, origin, pi_visibility, version_history,
};
use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::library::{LibrarySource, Snapshot, libraries_file};
use crate::skill::bundle::{self, Bundle};
use crate::skill::{self, Ignores};

#[derive(Debug, Serialize)]
pub struct InstallReport {
    pub skills: Vec<RestoredSkill>,
    pub trust: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct RestoredSkill {
    pub name: String,
    /// `installed`, `unchanged`, `removed`, or `edited` for one that was left as it is.
    pub status: &'static str,
}

/// Asks whether a source that the user never added may be fetched.
pub type Consent<'a> = &'a dyn Fn(&str) -> Result<bool>;

impl Hub<'_> {
    /// Installs every missing or outdated skill, and with `force` the edited ones too. If a skill cannot be
    /// installed, the others still are, and then the error is returned.
    pub fn install(&self, force: bool, consent: Consent) -> Result<InstallReport> {
        let project = Project::open(self)?;
        if project.manifest.skills.is_empty() && project.dropped().is_empty() {
            return Ok(InstallReport { skills: Vec::new(), trust: None });
        }
        let needs_install =
            |state: InstallState| state != InstallState::Clean && (force || !state.may_be_edited());
        let skills = project.with_sources(self, |index| {
            let mut pins = PinResolver::new(self, index, consent);
            // Ask and fetch before locking the project, since both can take minutes.
            for entry in &project.manifest.skills {
                let is_wanted = LibrarySource::from_public(&entry.source).is_some()
                    && needs_install(project.inspect(entry).0);
                if is_wanted && !matches!(pins.in_libraries(entry), Ok(Some(_))) {
                    // A failure is cached, and reported when the skill is installed below.
                    let _ = pins.source_root(entry);
                }
            }
            let mut change = Transaction::begin(self, index)?;
            let (mut skills, mut failures) = (Vec::new(), Vec::new());
            let (entries, dropped) = (change.project.entries(&[])?, change.project.dropped());
            for entry in entries.iter().chain(&dropped) {
                let (state, local) = change.project.inspect(entry);
                let planned = if dropped.contains(entry) {
                    change.delete(entry.folder(), &local, false).map(|()| "removed")
                } else if state == InstallState::Clean {
                    change.record(entry.clone(), &local);
                    Ok("unchanged")
                } else if needs_install(state) {
                    pins.files(entry).and_then(|(pinned, files)| {
                        change.write(entry.folder(), &local, &files, state.may_be_edited())?;
                        change.record(pinned, &files);
                        Ok("installed")
                    })
                } else {
                    Ok("edited")
                };
                match planned {
                    Ok(status) => skills.push(RestoredSkill { name: entry.name.clone(), status }),
                    Err(error) if is_fatal(&error) => return Err(error),
                    Err(error) => failures.push(error),
                }
            }
            change.commit()?;
            let Some(last) = failures.pop() else { return Ok(skills) };
            for failure in &failures {
                self.observer.warn(&Problem::describe(failure).with_hint());
            }
            for RestoredSkill { name, status } in skills.iter().filter(|skill| skill.status != "unchanged") {
                self.observer.info(&format!("{status} {name}"));
            }
            Err(last)
        })?;
        Ok(InstallReport { skills, trust: pi_visibility::advice(self, &project.dir) })
    }
}

/// Finds the exact files that entries pin, fetching each source once.
pub(super) struct PinResolver<'a> {
    hub: &'a Hub<'a>,
    index: &'a SkillIndex,
    consent: Consent<'a>,
    /// The user's answer for each source that they were asked about.
    allowed: HashMap<String, bool>,
    fetched: HashMap<(String, Option<String>), Result<Option<Snapshot>, Problem>>,
}

impl<'a> PinResolver<'a> {
    pub fn new(hub: &'a Hub, index: &'a SkillIndex, consent: Consent<'a>) -> Self {
        Self { hub, index, consent, allowed: HashMap::new(), fetched: HashMap::new() }
    }

    /// Finds a skill in the current libraries whose files match the pin of `entry`.
    fn in_libraries(&self, entry: &ManifestEntry) -> Result<Option<(LibrarySkill<'a>, Bundle)>> {
        let upstream = entry.upstream(self.hub, self.index)?;
        let mut failure = None;
        for skill in upstream.into_iter().chain(self.index.named(&entry.name)?) {
            let by_pin = entry.hash.is_some().then(|| skill.ignores_except(self.hub, &entry.files));
            for ignores in by_pin.into_iter().chain(std::iter::once_with(|| skill.ignores(self.hub))) {
                match origin::prepare_at(self.hub, &skill.path(), &skill.library.root, ignores) {
                    Ok((files, _)) if is_pinned(entry, &files) => return Ok(Some((skill, files))),
                    Ok(_) => {}
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        // A copy that cannot be read matters only if the pinned revision cannot be fetched either.
        failure.filter(|_| entry.revision.is_none()).map_or(Ok(None), Err)
    }

    /// The files of `entry`, and the entry to record for them.
    pub fn files(&mut self, entry: &ManifestEntry) -> Result<(ManifestEntry, Bundle)> {
        let hub = self.hub;
        if let Some((skill, files)) = self.in_libraries(entry)? {
            origin::refuse_lfs_pointers(&entry.name, &files, Some(entry))?;
            let pinned = match entry.hash {
                Some(_) => entry.clone(),
                None => ManifestEntry::pin(hub, &skill, &files, Some(entry)),
            };
            version_history::record(hub, &skill, &pinned, None);
            library_guard::remember_source(hub, &skill);
            return Ok((pinned, files));
        }
        let source = text::one_line(&entry.source, 300);
        let missing = |why: &str, hint: &str| {
            let message = format!("cannot install {} from {source}: {why}", entry.name);
            anyhow::Error::from(Problem::new("unavailable", message).hint(hint))
        };
        let Some(root) = self.source_root(entry)? else {
            let named = self.index.named(&entry.name)?;
            for skill in &named {
                let files = origin::read(hub, &skill.path(), &skill.library.root, skill.ignores(hub))?;
                origin::refuse_lfs_pointers(&entry.name, &files, Some(entry))?;
            }
            if named.is_empty() {
                let hint = "add that library with `skill-hub library add`, then run this again";
                return Err(missing("none of your libraries has it", hint));
            }
            let hint =
                "bring the library up to date; or `skill-hub pull --force` takes its version and pins it";
            return Err(missing("your libraries have another version", hint));
        };
        let Some(files) = read_pinned(hub, &root, entry)?.filter(|files| is_pinned(entry, files)) else {
            let hint = "`skill-hub pull --force` takes today's version and pins it";
            return Err(missing("what is there does not match the pinned hash", hint));
        };
        Ok((entry.clone(), files))
    }

    /// Fetches an entry's source at its pinned revision, and gives its folder. `None` if it cannot be fetched.
    fn source_root(&mut self, entry: &ManifestEntry) -> Result<Option<PathBuf>> {
        let key = (entry.source.clone(), entry.revision.clone());
        if !self.fetched.contains_key(&key) {
            let snapshot = self.fetch(entry).map_err(|error| Problem::describe(&error));
            self.fetched.insert(key.clone(), snapshot);
        }
        Ok(self.fetched[&key].as_ref().map_err(Problem::clone)?.as_ref().map(|it| it.files.clone()))
    }

    fn fetch(&mut self, entry: &ManifestEntry) -> Result<Option<Snapshot>> {
        let (sources, revision) = (self.permitted(entry)?, entry.revision.as_deref());
        let attempts = sources.iter().map(|it| Snapshot::fetch(it, revision, None, &self.hub.data_dir()));
        attempts.find_or_last(Result::is_ok).unwrap_or(Ok(None))
    }

    /// The sources that may be fetched for an entry. There can be several, since local repositories may share a
    /// name.
    fn permitted(&mut self, entry: &ManifestEntry) -> Result<Vec<LibrarySource>> {
        if entry.hash.is_none() {
            return Ok(Vec::new());
        }
        let added = libraries_file::load(self.hub)?.into_iter().map(|added| added.request.source);
        let versioned =
            added.filter(|source| matches!(source, LibrarySource::Git(_) | LibrarySource::Npm(_)));
        let own = versioned.filter(|source| source.public() == entry.source).collect_vec();
        let Some(source) = LibrarySource::from_public(&entry.source).filter(|_| own.is_empty()) else {
            return Ok(own);
        };
        let shown = text::one_line(&entry.source, 300);
        if !self.allowed.contains_key(&entry.source) {
            self.allowed.insert(entry.source.clone(), (self.consent)(&shown)?);
        }
        if !self.allowed[&entry.source] {
            let message = format!("{} comes from {shown}, which you have not added", entry.name);
            let hint = "if you trust that source, run `skill-hub install --yes`";
            return Err(Problem::new("consent", message).hint(hint).into());
        }
        Ok(vec![source])
    }
}

fn is_pinned(entry: &ManifestEntry, files: &Bundle) -> bool {
    entry.hash.as_ref().is_none_or(|hash| *hash == bundle::folder_hash(&files.hashes()))
}

/// The skill at an entry's `path` below `root`, if one is there.
fn read_pinned(hub: &Hub, root: &Path, entry: &ManifestEntry) -> Result<Option<Bundle>> {
    let root = dunce::canonicalize(root)?;
    let file = skill::file_in(&root.join(entry.path.as_deref().unwrap_or_default()));
    let file = file.filter(|file| links::real_below(&root, file).is_some());
    let ignores = |file: &Path| Ignores::in_snapshot(file, &root).except(&entry.files);
    file.map(|file| Ok(origin::prepare_at(hub, &file, &root, ignores(&file))?.0)).transpose()
}

impl InstallReport {
    pub fn is_complete(&self) -> bool {
        self.skills.iter().all(|skill| skill.status != "edited")
    }

    pub fn render(&self) -> String {
        if self.skills.is_empty() {
            return "This project pins no skills. `skill-hub pull NAME` adds one.".into();
        }
        let line = |RestoredSkill { name, status }: &RestoredSkill| match *status {
            "edited" => format!(
                "kept {name}, which is not as pinned; `skill-hub diff` shows how, and --force replaces it\n"
            ),
            status => format!("{status} {name}\n"),
        };
        self.skills.iter().map(line).collect::<String>() + self.trust.unwrap_or_default()
    }
}
