//! The project as a seat may see it: `read`, `grep`, `find` and `ls`, confined.
//!
//! Pi's own tools read any path, so a seat gets these instead. All four see the project through
//! one walk, which starts at its root, follows no link and skips what is ignored or private. A
//! path that the walk does not reach does not exist for the seat. `read` and `grep` also withhold
//! a file whose content is secret; `ls` and `find` open no file, so they still give its name.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use shared::links::real;
use shared::{Places, files, git, text};

use super::secret_files;

/// These folders are hidden from a seat's tools, since they hold other seats' answers and Pi's settings.
const PI_FOLDERS: [&str; 2] = [".pi-meetings", ".pi"];
const LARGEST_FILE: u64 = 8 << 20;
const LARGEST_OUTPUT: usize = 50_000;

/// The arguments of all four tools, named as in Pi's, which models know.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ProjectToolArguments {
    path: Option<String>,
    pattern: Option<String>,
    glob: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
    ignore_case: Option<bool>,
}

/// The declaration of one of the reading tools, as a model gets it.
pub fn declaration(name: &str) -> Value {
    let (description, parameters) = description_and_schema(name);
    json!({"name": name, "description": description, "parameters": parameters})
}

pub(super) fn description_and_schema(name: &str) -> (&'static str, Value) {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let (description, properties, required) = match name {
        "read" => (
            "Read a text file of the project; offset and limit count lines.",
            json!({"path": text, "offset": number, "limit": number}),
            json!(["path"]),
        ),
        "grep" => (
            "Search the project's files for a regular expression.",
            json!({"pattern": text, "path": text, "glob": text, "ignoreCase": {"type": "boolean"}}),
            json!(["pattern"]),
        ),
        "find" => {
            ("Find the project's files by glob.", json!({"pattern": text, "path": text}), json!(["pattern"]))
        }
        _ => ("List a folder of the project.", json!({"path": text}), json!([])),
    };
    (description, json!({"type": "object", "properties": properties, "required": required}))
}

/// A project, and what to keep from a seat in it.
#[derive(Clone, Debug)]
pub struct ProjectView {
    places: Places,
    /// Pi's agent folder, and the targets of links that are named like secrets.
    hidden: Vec<PathBuf>,
    /// Whether the project contains the home folder, whose dot files are settings and keys rather than source.
    holds_home: bool,
}

impl ProjectView {
    pub fn new(places: &Places) -> Self {
        let holds_home = real(&places.home).starts_with(&places.project);
        let hidden = linked_secrets(places).into_iter().chain([real(&places.agent_dir)]).collect();
        Self { hidden, holds_home, places: places.clone() }
    }

    fn root(&self) -> &Path {
        &self.places.project
    }

    /// Runs one of the reading tools. Both the answer and the error are text for the model.
    pub fn run_tool(&self, tool: &str, arguments: &Value) -> Result<String, String> {
        let arguments = ProjectToolArguments::deserialize(arguments)
            .map_err(|error| format!("Bad arguments: {error}"))?;
        let asked = arguments.path.as_deref().unwrap_or(".");
        let why = "only the project's files are, without ignored or private ones";
        let refusal = || format!("{asked} is not available: {why}.");
        let target = self.places.resolve(asked);
        if !target.starts_with(self.root()) {
            return Err(refusal());
        }
        let depth = match tool {
            "read" => Some(0),
            "ls" => Some(1),
            _ => None,
        };
        let mut walk = self.walk(&target, depth).peekable();
        walk.peek().ok_or_else(refusal)?;
        let pattern = arguments.pattern.as_deref().unwrap_or_default();
        match tool {
            "read" => {
                let text =
                    text_of(&target).ok_or_else(|| format!("{asked} is not a text file of at most 8 MB."))?;
                if secret_files::is_secret_text(&text) {
                    return Err(refusal());
                }
                let lines = text.lines().skip(arguments.offset.unwrap_or(1).saturating_sub(1));
                Ok(listing(lines.map(str::to_owned), arguments.limit.unwrap_or(2000)))
            }
            "ls" => Ok(self.list(walk.filter(|entry| entry.path() != target || is_file(entry)))),
            "find" => Ok(self.list(matching(walk, &target, pattern)?)),
            "grep" => {
                let regex = regex::RegexBuilder::new(pattern)
                    .case_insensitive(arguments.ignore_case.unwrap_or(false))
                    .build()
                    .map_err(|error| error.to_string())?;
                let files = matching(walk, &target, arguments.glob.as_deref().unwrap_or("*"))?;
                Ok(listing(files.flat_map(|file| self.grep(&file, &regex)), 100))
            }
            _ => Err(format!("There is no tool named {tool}.")),
        }
    }

    /// Whether a file of the project is secret for a reason that its name does not show.
    pub fn is_secret(&self, path: &Path) -> bool {
        let path = self.places.resolve(path);
        let is_plain_file =
            path.starts_with(self.root()) && path.symlink_metadata().is_ok_and(|file| file.is_file());
        let has_secret_text = || text_of(&path).is_some_and(|text| secret_files::is_secret_text(&text));
        is_plain_file && (self.hidden.iter().any(|hidden| path.starts_with(hidden)) || has_secret_text())
    }

    /// The matching lines of a file: one more than a listing shows, so that it can say that more follow.
    fn grep(&self, file: &DirEntry, regex: &regex::Regex) -> Vec<String> {
        let text =
            text_of(file.path()).filter(|text| !secret_files::is_secret_text(text)).unwrap_or_default();
        let hits = text.lines().zip(1..).filter(|(line, _)| regex.is_match(line)).take(101);
        hits.map(|(line, n)| format!("{}:{n}: {}", self.display_path(file), text::one_line(line, 300)))
            .collect()
    }

    /// What is visible at `target` and up to `depth` levels below it.
    fn walk(&self, target: &Path, depth: Option<usize>) -> impl Iterator<Item = DirEntry> + use<> {
        let above = target.components().count() - self.root().components().count();
        let (project, toward, below) = (self.clone(), target.to_owned(), target.to_owned());
        self.walk_builder()
            .hidden(self.holds_home)
            .max_depth(depth.map(|depth| above + depth))
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| {
                (toward.starts_with(entry.path()) || entry.path().starts_with(&toward))
                    && project.is_visible(entry)
            })
            .build()
            .flatten()
            .filter(move |entry| entry.path().starts_with(&below))
    }

    /// A walk from the project's root that obeys the ignore files which are about this project.
    fn walk_builder(&self) -> WalkBuilder {
        let (mut builder, home) = (WalkBuilder::new(self.root()), &self.places.home);
        if git::repository_root(self.root(), home).is_none() {
            // An unpacked archive has a .gitignore but no repository. One in the home folder or above it
            // belongs to the user's dotfiles, and often ignores everything.
            builder.require_git(false).parents(false);
            let above: Vec<&Path> = self.root().ancestors().skip(1).collect();
            for folder in above.into_iter().rev() {
                builder.current_dir(folder);
                if !git::holds_home(folder, home) {
                    builder.add_ignore(folder.join(".gitignore"));
                }
                builder.add_ignore(folder.join(".ignore"));
            }
        }
        builder.current_dir(self.root());
        builder
    }

    fn is_visible(&self, entry: &DirEntry) -> bool {
        let plain = entry.file_type().is_some_and(|kind| kind.is_file() || kind.is_dir());
        let is_pi_folder = PI_FOLDERS.iter().any(|name| entry.file_name().eq_ignore_ascii_case(name));
        let path = entry.path().strip_prefix(self.root()).unwrap_or(entry.path());
        let is_secret = if is_file(entry) {
            secret_files::is_secret_file(path)
        } else {
            secret_files::is_secret_folder(path)
        };
        let is_hidden = self.hidden.iter().any(|hidden| entry.path().starts_with(hidden));
        plain && !is_pi_folder && !is_secret && !is_hidden
    }

    fn list(&self, entries: impl Iterator<Item = DirEntry>) -> String {
        listing(entries.map(|entry| self.display_path(&entry)), 500)
    }

    fn display_path(&self, entry: &DirEntry) -> String {
        let path = entry.path().strip_prefix(self.root()).unwrap_or(entry.path());
        format!("{}{}", path.display(), if is_file(entry) { "" } else { "/" })
    }
}

/// Whether a file that the user names, or the one that it links to, usually holds secrets.
pub fn holds_secrets(path: &Path, places: &Places) -> bool {
    let (agent_dir, linked) = (real(&places.agent_dir), linked_secrets(places));
    let is_secret_folder =
        |folder: &Path| real(folder) == agent_dir || secret_files::is_secret_folder(folder);
    [path.to_owned(), real(path)].iter().any(|path| {
        // The project may itself lie in a folder named `secrets`.
        secret_files::is_secret_file(path.strip_prefix(&places.project).unwrap_or(path))
            || path.parent().is_some_and(is_secret_folder)
            || linked.iter().any(|secret| path.starts_with(secret))
    })
}

/// The targets of links in the project's folder and the home folder that are named like secrets. A dotfiles
/// repository holds `~/.netrc` under a harmless name, and `.env` is often a link to one of several files.
fn linked_secrets(places: &Places) -> Vec<PathBuf> {
    let entries = [&places.project, &places.home].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .filter(|link| secret_files::is_secret_file(link.file_name().as_ref()))
        .map(|link| real(&link.path()))
        .filter(|target| !places.project.starts_with(target))
        .collect()
}

fn is_file(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_file())
}

/// The files of `walk` whose name, or path below `base`, matches `glob`.
fn matching(
    walk: impl Iterator<Item = DirEntry>,
    base: &Path,
    glob: &str,
) -> Result<impl Iterator<Item = DirEntry>, String> {
    let glob = globset::Glob::new(glob).map_err(|error| error.to_string())?.compile_matcher();
    Ok(walk.filter(is_file).filter(move |entry| {
        glob.is_match(entry.file_name())
            || entry.path().strip_prefix(base).is_ok_and(|path| glob.is_match(path))
    }))
}

fn text_of(path: &Path) -> Option<String> {
    files::read_text(path, LARGEST_FILE).ok()?.filter(|text| !text.contains('\0'))
}

fn listing(lines: impl Iterator<Item = String>, limit: usize) -> String {
    let mut text = String::new();
    for (count, line) in lines.enumerate() {
        if count == limit || text.len() >= LARGEST_OUTPUT {
            let _ = write!(text, "[more follows after these {count} lines]");
            break;
        }
        let _ = writeln!(text, "{}", &line[..line.floor_char_boundary(LARGEST_OUTPUT)]);
    }
    if text.is_empty() { "(nothing)".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HIDDEN: [&str; 13] = [
        ".env-production",
        ".env~",
        "api/id_ed25519",
        "api/tls.key",
        ".env",
        "api/.env.local",
        "api/prod.ENV",
        ".pi-meetings/m/entries/0001.md",
        "build/out.txt",
        "api/out.log",
        "agent/auth.json",
        ".git/config",
        "../outside.txt",
    ];

    fn project() -> (tempfile::TempDir, ProjectView) {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("project");
        let visible =
            [("src/main.rs", "one\nword two\nthree"), (".gitignore", "build/"), ("api/.gitignore", "*.log")];
        for (path, text) in HIDDEN.map(|path| (path, "word SECRET")).into_iter().chain(visible) {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), text).unwrap();
        }
        #[cfg(unix)]
        for (link, target) in [("link.txt", ".env"), ("up", "..")] {
            std::os::unix::fs::symlink(target, root.join(link)).unwrap();
        }
        let variables = [("PI_CODING_AGENT_DIR".into(), "agent".into())].into();
        let project = ProjectView::new(&Places::new(
            dir.path().join("home"),
            dunce::canonicalize(root).unwrap(),
            variables,
        ));
        (dir, project)
    }

    #[test]
    fn the_tools_work_on_what_is_visible() {
        let (_dir, project) = project();
        let run = |tool, arguments| project.run_tool(tool, &arguments).unwrap();
        assert_eq!(run("read", json!({"path": "src/main.rs", "offset": 2})), "word two\nthree\n");
        assert_eq!(
            run("read", json!({"path": project.root().join("src/main.rs"), "limit": 1})),
            "one\n[more follows after these 1 lines]"
        );
        assert_eq!(run("grep", json!({"pattern": "WORD", "ignoreCase": true})), "src/main.rs:2: word two\n");
        assert_eq!(run("find", json!({"pattern": "*"})), ".gitignore\napi/.gitignore\nsrc/main.rs\n");
        assert_eq!(run("ls", json!({})), ".gitignore\napi/\nsrc/\n");
    }

    #[test]
    fn no_tool_reaches_the_rest() {
        let (dir, project) = project();
        let outside = dir.path().join("outside.txt").display().to_string();
        for with_repository in [true, false] {
            for path in HIDDEN.into_iter().chain([
                "link.txt",
                "up/outside.txt",
                "src/../.env",
                "build",
                "..",
                &outside,
            ]) {
                for tool in crate::config::READING_TOOLS {
                    let answer = project.run_tool(tool, &json!({"path": path, "pattern": "."}));
                    assert!(answer.unwrap_err().contains("not available"), "{tool} {path}");
                }
            }
            if with_repository {
                std::fs::remove_dir_all(project.root().join(".git")).unwrap();
            }
        }
    }
}
