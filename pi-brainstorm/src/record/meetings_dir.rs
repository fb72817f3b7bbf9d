//! Finds, creates and renames the meetings in `.pi-meetings/`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use shared::folder::Folder;
use shared::{Observer, Places, Problem, clock, text};

use super::blackboard::BlackboardHeader;
use super::{
    BLACKBOARD, ENTRIES, INDEX, LOCK_TIMEOUT, MANIFEST, MeetingKind, MeetingRecord, RUN_LOCK, WRITE_LOCK,
    gitignore, names,
};

pub const ROOT: &str = ".pi-meetings";
/// The prefix of a meeting's folder name while it is being created.
const STAGING: &str = ".new-";
const LONGEST_TOPIC: usize = 100_000;

/// The meetings of one project.
pub struct MeetingsDir<'a> {
    places: &'a Places,
}

impl<'a> MeetingsDir<'a> {
    /// The project that holds a meeting's folder.
    pub fn project_of(meeting_dir: &Path) -> Option<&Path> {
        meeting_dir.ancestors().nth(2)
    }

    pub fn new(places: &'a Places) -> Self {
        Self { places }
    }

    /// Whether `path` is inside the `.pi-meetings/` of any project.
    pub fn contains(path: &Path) -> bool {
        path.iter().any(|part| part == ROOT)
    }

    fn root(&self) -> Result<Option<Folder>> {
        Folder::trusted(&self.places.project)?.child(ROOT)
    }

    /// The folder name of the meeting that `wanted`, a name or a path, refers to.
    fn name_of(&self, wanted: &str) -> Result<String, Problem> {
        let root = self.places.project.join(ROOT);
        let bare = Path::new(wanted).components().count() == 1 && wanted != ROOT;
        let path = self.places.resolve(if bare { root.join(wanted) } else { wanted.into() });
        // The project itself may be reached through a link, as /tmp is on macOS.
        let in_root = |parent: &Path| {
            let project = parent.parent().and_then(|project| dunce::canonicalize(project).ok());
            parent.ends_with(ROOT) && project.as_ref() == Some(&self.places.project)
        };
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with('.'));
        name.filter(|_| path.parent().is_some_and(in_root)).map(str::to_owned).ok_or_else(|| {
            Problem::new("unsafePath", format!("\"{wanted}\" is not a folder directly in {}", root.display()))
                .hint("`pi-brainstorm list` shows this project's meetings; -C chooses another project")
        })
    }

    /// Opens a meeting by its folder name or path.
    pub fn open(&self, wanted: &str) -> Result<MeetingRecord> {
        let (name, root) = (self.name_of(wanted)?, self.root()?);
        if let Some(folder) = root.as_ref().map(|root| root.child(&name)).transpose()?.flatten() {
            return Ok(MeetingRecord { folder });
        }
        let known = root.map(|root| root.names()).transpose()?.unwrap_or_default();
        let hint = match text::nearest(&name, known.iter().map(String::as_str), 1).first() {
            Some(near) => format!("did you mean {near}?"),
            None => "`pi-brainstorm list` shows this project's meetings".into(),
        };
        Err(Problem::new("notFound", format!("there is no meeting {name}")).hint(hint).into())
    }

    /// Calls `read` on every meeting. One that fails is reported, and the rest are still read.
    pub fn each<T>(
        &self,
        observer: &dyn Observer,
        read: impl Fn(MeetingRecord) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Some(root) = self.root()? else { return Ok(Vec::new()) };
        let is_meeting = |name: &String| !name.starts_with('.') && !root.path().join(name).is_file();
        let read = |name: String| root.child(&name)?.map(|folder| read(MeetingRecord { folder })).transpose();
        let results = root.names()?.into_iter().filter(is_meeting).map(read);
        let warn = |error: &anyhow::Error| observer.warn(&format!("{error:#}"));
        Ok(results.filter_map(|result| result.inspect_err(warn).ok()?).collect())
    }

    /// Creates a meeting. `prepare` is given its empty folder, before anyone else can see it.
    ///
    /// `titled` names the folder after the topic, as a rename would; otherwise after the time.
    pub fn create(
        &self,
        kind: MeetingKind,
        topic: &str,
        titled: bool,
        prepare: impl Fn(&Folder) -> Result<()>,
    ) -> Result<MeetingRecord> {
        let topic = Self::topic(topic)?;
        let root = Folder::trusted(&self.places.project)?.ensure_child(ROOT)?;
        let now = clock::now();
        let mut manifest = json!({ "topic": topic, "created": now, "lastUpdate": now, "entryCount": 0 });
        let mut bases = vec![names::local_now(&format!("%F-{}-%H%M%S", kind.word()))];
        if titled && names::slug(topic) != "unknown" {
            manifest["title"] = names::title_of_topic(topic).into();
            bases.insert(0, names::folder_of_topic(&names::local_now("%F"), topic));
        }
        let header = BlackboardHeader { kind, title: topic.into(), created: now }.render();
        let manifest = serde_json::to_string_pretty(&manifest)?;
        gitignore::add_missing_patterns(&root);
        clear_staging(&root);
        let staging = format!("{STAGING}{:016x}", fastrand::u64(..));
        let build = || {
            let folder = root.ensure_child(&staging)?;
            prepare(&folder)?;
            folder.ensure_child(ENTRIES)?;
            for (name, text) in [(MANIFEST, &*manifest), (INDEX, ""), (BLACKBOARD, &header)] {
                folder.replace(name, [text])?;
            }
            folder.sync()
        };
        let name = build().and_then(|()| move_to_free_name(&root, &staging, &bases));
        self.open(&name.inspect_err(|_| drop(root.remove_tree(&staging)))?)
    }

    /// Trims and validates a topic.
    pub fn topic(text: &str) -> Result<&str, Problem> {
        match text.trim() {
            "" => Err(Problem::new("usage", "the topic is empty").hint("say what the meeting is about")),
            "-" => Err(Problem::new("usage", "the topic is not read from standard input")
                .hint("give it as an argument, and what you pipe in with --attach -")),
            topic if topic.len() > LONGEST_TOPIC => {
                Err(Problem::new("tooLarge", "the topic is longer than 100 kB")
                    .hint("attach the details as a file"))
            }
            topic => Ok(topic),
        }
    }

    /// Gives a meeting that has no entries yet a title, and a folder name made from it.
    pub fn rename(&self, record: MeetingRecord, title: &str) -> Result<MeetingRecord> {
        let (title, old) = (names::title(title), record.name());
        let lock = record.lock(WRITE_LOCK, LOCK_TIMEOUT)?;
        // Another rename may have moved it while we waited.
        self.open(&old)?;
        let info = record.info()?;
        let files =
            record.folder.child(ENTRIES)?.map(|entries| entries.names()).transpose()?.unwrap_or_default();
        let has_begun = info.entry_count > 0
            || record.index(0)?.total > 0
            || files.iter().any(|name| name.strip_suffix(".md").is_some());
        if has_begun || record.folder.is_locked(RUN_LOCK) {
            let problem = Problem::new("conflict", "the meeting has begun, and others may hold its path");
            return Err(problem.hint("a meeting can be renamed only before its first entry").into());
        }
        let mut manifest = record.manifest_or_rebuilt()?;
        manifest.insert("lastUpdate".into(), clock::now().into());
        manifest.insert("title".into(), title.clone().into());
        let blackboard = record.folder.read(BLACKBOARD)?.unwrap_or_default().replace("\r\n", "\n");
        let sections = blackboard.split_once("\n---\n").map_or("", |(_, sections)| sections);
        let header = BlackboardHeader { kind: info.kind, title: title.clone(), created: info.created };
        record.folder.replace(BLACKBOARD, [&header.render(), sections])?;
        record.write_manifest(&manifest)?;

        let date = old.get(..10).filter(|date| date.parse::<jiff::civil::Date>().is_ok());
        let base = names::titled_folder(&date.map_or_else(|| names::local_now("%F"), str::to_owned), &title);
        // Windows cannot move a folder in which anything is open.
        let _held = cfg!(unix).then_some((lock, record));
        let root = Folder::trusted(&self.places.project)?.ensure_child(ROOT)?;
        self.open(&if base == old { old } else { move_to_free_name(&root, &old, &[base])? })
    }
}

/// Removes the staging folders of killed `create` calls. A recent one may belong to a running process.
fn clear_staging(root: &Folder) {
    for name in root.names().unwrap_or_default().iter().filter(|name| name.starts_with(STAGING)) {
        let age = root.child(name).ok().flatten().and_then(|folder| folder.modified()?.elapsed().ok());
        if age > Some(Duration::from_hours(1)) {
            let _ = root.remove_tree(name);
        }
    }
}

/// Moves a folder in one step to the first free name. A meeting's folder is never empty, so the
/// system refuses the move if another process takes the name first.
fn move_to_free_name(root: &Folder, from: &str, bases: &[String]) -> Result<String> {
    let numbered =
        |base| (1..=50).map(move |n| if n == 1 { String::clone(base) } else { format!("{base}-{n}") });
    for name in bases.iter().flat_map(numbered).filter(|name| !root.has(name)) {
        match root.rename(from, &name) {
            Err(_) if root.has(&name) => {}
            moved => return moved.and_then(|()| root.sync()).map(|()| name),
        }
    }
    let message = format!("{0} and all names up to {0}-50 are taken", bases[0]);
    Err(Problem::new("conflict", message).hint("choose another title, or try again in a second").into())
}
