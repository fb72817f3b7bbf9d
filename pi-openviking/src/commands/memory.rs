//! The `memory` commands show and change what is remembered.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use pi_openviking::background::detached;
use pi_openviking::memory::replica::ReplicaPart;
use pi_openviking::memory::transfer::MemoryExport;
use pi_openviking::memory::{self, Memory, Origin, Scope};

use pi_openviking::tools::Caller;
use serde::Serialize;
use serde_json::json;
use shared::cli::{Answer, dim, read_stdin};
use shared::files::{self, WriteMode};
use shared::{Problem, text};

use super::{Context, SessionArg, table, words_or_stdin};

/// The largest file that `import` reads.
const IMPORT_LIMIT: u64 = 64 << 20;

/// List, edit, pin, retire, export and import memories
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    session: SessionArg,
}

#[derive(clap::Args)]
struct Named {
    /// The memory's id or URI
    id: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List this project's memories and your preferences, newest first (the default)
    List {
        /// Include the retired ones
        #[arg(long)]
        all: bool,
        /// Include those of every project
        #[arg(long)]
        all_projects: bool,
    },
    /// Show one memory, its file, and the turn that it came from
    Show(Named),
    /// Change a memory's text or kind
    Edit {
        #[command(flatten)]
        named: Named,
        /// The new text; `-` reads it from stdin [default: open your editor]
        text: Vec<String>,
        /// A word for its new kind
        #[arg(long)]
        category: Option<String>,
    },
    /// Give a memory to every session first, and let only you change it
    Pin(Named),
    /// Make a pinned memory an ordinary one
    Unpin(Named),
    /// Mark a memory as no longer true. It stays as history; `forget` deletes one
    Retire {
        #[command(flatten)]
        named: Named,
        /// Make it current again
        #[arg(long)]
        undo: bool,
    },
    /// Delete a memory for good, as `forget` does
    Forget(Named),
    /// Write this project's memories and your preferences as JSON, with the retired ones
    Export {
        /// The file to write [default: stdout]
        file: Option<PathBuf>,
        /// Include those of every project. An import then gives each to its own project
        #[arg(long)]
        all_projects: bool,
    },
    /// Add the memories of an export, or the items of a Markdown list, to this project
    Import {
        /// The file; `-` reads stdin
        file: PathBuf,
    },
    /// Copy memories to and from the server now
    Sync,
}

/// A memory in a command's JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownMemory<'m> {
    id: &'m str,
    uri: String,
    text: &'m str,
    kind: &'m str,
    date: &'m str,
    status: &'static str,
    pinned: bool,
    source: Option<&'m str>,
    scope: &'m Scope,
    origin: Origin,
    quote: Option<&'m str>,
    replaces: Option<&'m str>,
    file: Option<&'m PathBuf>,
}

pub fn shown(memory: &Memory) -> impl Serialize {
    let Memory { id, text, kind, date, pinned, source, scope, origin, quote, replaces, file, .. } = memory;
    ShownMemory {
        id,
        uri: memory.uri(),
        text,
        kind,
        date,
        status: if memory.retired { "retired" } else { "current" },
        pinned: *pinned,
        source: source.as_deref(),
        scope,
        origin: *origin,
        quote: Some(quote.as_str()).filter(|quote| !quote.is_empty()),
        replaces: replaces.as_deref(),
        file: file.as_ref(),
    }
}

/// The kind, and whatever is special about the memory's state.
fn label(memory: &Memory) -> String {
    let states = [
        (memory.pinned, "pinned"),
        (memory.retired, "retired"),
        (memory.origin == Origin::Unchecked, "unchecked"),
    ];
    std::iter::once(&*memory.kind).chain(states.iter().filter(|it| it.0).map(|it| it.1)).join(", ")
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let caller = self.session.caller(cx)?;
        let (env, id, actor) = (&caller.env, caller.session.id.as_deref(), caller.actor);
        let action = self.action.unwrap_or(Action::List { all: false, all_projects: false });
        if matches!(action, Action::Sync) {
            return sync(cx, &caller);
        }
        detached::fetch_first(env, id);
        let changes = !matches!(action, Action::List { .. } | Action::Show(_) | Action::Export { .. });
        let report = |verb: &str, memory: Memory| {
            let text = format!("{verb} {}", memory.headline());
            cx.print(&json!({ "memory": shown(&memory) }), &text)
        };
        match action {
            Action::List { all, all_projects } => list(cx, &caller, all, all_projects),
            Action::Show(Named { id }) => show(cx, &caller, &caller.memory()?.get(&id)?),
            Action::Edit { named, text, category } => {
                let project = caller.memory()?;
                let text = match (&text[..], &category) {
                    ([], Some(_)) => None,
                    ([], None) => Some(from_editor(cx, &project.get(&named.id)?.text)?),
                    (words, _) => Some(words_or_stdin(words)?),
                };
                let (old, new) = (
                    project.get(&named.id)?,
                    project.edit(&named.id, text.as_deref(), category.as_deref(), actor)?,
                );
                let moved = format!("Retired {}, and remembered it for {} as", old.id, new.scope.audience());
                report(if new.id == old.id { "Changed" } else { &moved }, new)
            }
            Action::Pin(Named { id }) => {
                report("Pinned", caller.memory()?.set_pinned(&[&id], true, actor)?.remove(0))
            }
            Action::Unpin(Named { id }) => {
                report("Unpinned", caller.memory()?.set_pinned(&[&id], false, actor)?.remove(0))
            }
            Action::Retire { named, undo } => {
                let verb = if undo { "Brought back" } else { "Retired" };
                report(verb, caller.memory()?.set_retired(&[&named.id], !undo, actor)?.remove(0))
            }
            Action::Forget(Named { id }) => cx.print_page(caller.forget(Some(&id), "")?, None),
            Action::Export { file, all_projects } => export(cx, &caller, file, all_projects),
            Action::Import { file } => import(cx, &caller, &file),
            Action::Sync => Ok(()),
        }?;
        detached::copy_later(env, id, changes);
        Ok(Answer::Yes)
    }
}

/// The memories that a listing or an export covers, with the retired ones.
fn stored(cx: &Context, caller: &Caller, all_projects: bool) -> Result<Vec<Memory>> {
    let project = caller.memory_of(all_projects)?;
    project.store.list(&project.scopes, cx.ui)
}

fn list(cx: &Context, caller: &Caller, all: bool, all_projects: bool) -> Result<()> {
    let mut memories = stored(cx, caller, all_projects)?;
    memories.retain(|memory| all || !memory.retired);
    let width = memories.iter().map(|memory| label(memory).len()).max().unwrap_or(0);
    let line = |memory: &Memory| {
        let head = format!("{}  {}  {:width$}", memory.id, memory.day(), label(memory));
        let scope = if all_projects { format!("  ({})", memory.scope.as_str()) } else { String::new() };
        let head = if cx.ui.is_json() { head } else { dim(head) };
        format!("{head}  {}{scope}", text::one_line(&memory.text, 200))
    };
    let text = match &memories[..] {
        [] => "Nothing is remembered here yet. `pi-openviking remember TEXT` stores a fact.".into(),
        _ => memories.iter().map(line).join("\n"),
    };
    cx.print(&json!({ "memories": memories.iter().map(shown).collect_vec() }), &text)
}

fn show(cx: &Context, caller: &Caller, memory: &Memory) -> Result<()> {
    let project = caller.memory()?;
    let successor = project.with_index(|index| index.current_of(memory.clone()))?;
    let replaced = memory.replaces.as_deref().and_then(|id| project.get(id).ok());
    let rows = [
        ("Id", Some(memory.id.clone())),
        ("Kind", Some(label(memory))),
        ("Date", Some(memory.day().into())),
        ("Replaces", replaced.as_ref().map(Memory::headline)),
        ("Now", successor.filter(|it| it.id != memory.id).as_ref().map(Memory::headline)),
        ("Quote", Some(memory.quote.clone()).filter(|it| !it.is_empty())),
        ("Words", Some(memory.words.clone()).filter(|it| !it.is_empty())),
        ("File", memory.file.as_ref().map(|file| cx.places.show(file))),
        ("Source", memory.source.clone()),
    ];
    let rows = rows.into_iter().filter_map(|(name, value)| Some((name, value?))).collect_vec();
    // The session may be on another machine, or deleted.
    let turn = memory.source.as_ref().and_then(|uri| caller.source_turn(uri).ok());
    let text = format!("{}\n\n{}\n\n{}", memory.text, table(&rows), turn.unwrap_or_default());
    cx.print(&json!({ "memory": shown(memory) }), text.trim_end())
}

fn from_editor(cx: &Context, text: &str) -> Result<String> {
    let problem = Problem::new("usage", "there is no terminal to open an editor in");
    ensure!(cx.ui.can_prompt(), problem.hint("give the new text after the id"));
    let edited = dialoguer::Editor::default().extension(".md").edit(text)?;
    Ok(edited.ok_or_else(|| Problem::new("declined", "nothing was changed"))?)
}

fn export(cx: &Context, caller: &Caller, file: Option<PathBuf>, all_projects: bool) -> Result<()> {
    let export = MemoryExport::new(stored(cx, caller, all_projects)?, all_projects);
    let json = serde_json::to_string_pretty(&export)? + "\n";
    let Some(file) = file.filter(|file| file.as_os_str() != "-") else { return cx.ui.raw(json.as_bytes()) };
    let (path, count) = (cx.places.resolve(file), export.memories.len());
    // A slip of the name must not cost the user another file.
    let is_export = |old: String| old.trim().is_empty() || serde_json::from_str::<MemoryExport>(&old).is_ok();
    let problem = Problem::new("conflict", format!("{} exists, and is not an export", cx.places.show(&path)));
    ensure!(files::read_text(&path, IMPORT_LIMIT)?.is_none_or(is_export), problem.hint("give another name"));
    files::write_through_link(&path, json.as_bytes(), WriteMode::Secret)?;
    let text = format!("Exported {} to {}", memory::count(count), cx.places.show(&path));
    cx.print(&json!({ "path": path, "exported": count }), &text)
}

fn import(cx: &Context, caller: &Caller, file: &Path) -> Result<()> {
    let missing =
        || Problem::new("notFound", format!("there is no file {}", file.display())).hint("check the name");
    let content = if file.as_os_str() == "-" {
        read_stdin()?
    } else {
        files::read_text(&cx.places.resolve(file), IMPORT_LIMIT)?.ok_or_else(missing)?
    };
    let counts = caller.memory()?.import(MemoryExport::parse(&content)?, caller.actor)?;
    let (added, updated, skipped) = (memory::count(counts.added), counts.updated, counts.skipped);
    let elsewhere = match counts.elsewhere {
        0 => String::new(),
        n => format!(
            "\n{n} went to the projects that they came from; `memory list --all-projects` shows them."
        ),
    };
    cx.print(
        &counts,
        &format!("Added {added}, updated {updated}, and skipped {skipped} known or forgotten.{elsewhere}"),
    )
}

fn sync(cx: &Context, caller: &Caller) -> Result<Answer> {
    let env = &caller.env;
    env.check_active(&cx.places.project)?;
    let no_server = Problem::new("notSetUp", "there is no server to copy memories to");
    ensure!(
        env.has_server(),
        no_server.hint("`pi-openviking setup` installs one, and `credentials` names one")
    );
    let part = ReplicaPart::of(env, caller.session.id.as_deref());
    let counts = part.connect()?.sync(true)?;
    cx.print(&counts, &format!("Received {}, and sent {}.", memory::count(counts.received), counts.sent))?;
    Ok(Answer::Yes)
}
