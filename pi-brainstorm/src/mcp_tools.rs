//! The `ask` and `review` tools that `pi-brainstorm mcp` offers to other agents.
//!
//! Each call runs this program's own command as a child, so that cancelling one stops its models and programs and
//! leaves a meeting that can be resumed, while other calls go on.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use chat::pi::bridge::records;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::tool_table::{ToolContext, ToolDefinition, ToolReply, ToolTable, object_schema};
use shared::{Problem, process};

use crate::meeting;
use crate::record::MeetingsDir;
use crate::seat::project_view::ProjectView;

/// The most that a reply takes of the caller's context.
const REPLY_TOKENS: usize = 6000;
/// Clients give up on a call that is silent for a minute, and a model may think for longer.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize)]
#[serde(default)]
struct AskArguments {
    question: String,
    options: Vec<String>,
    files: Vec<String>,
    context: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewArguments {
    base: String,
    commit: String,
    staged: bool,
    diff: String,
    focus: String,
}

/// Neither tool can pick models or agree to a large run. Both are the user's to decide.
pub fn table() -> ToolTable {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let list = |description: &str| json!({ "type": "array", "items": { "type": "string" }, "description": description });
    let question = json!({
        "question": text("Must stand alone: the panel cannot see this conversation"),
        "options": list("Choices to vote on, if the question has fixed ones"),
        "files": list("Project files that the panel should read"),
        "context": text("Longer background, such as a log or a draft"),
    });
    let change = json!({
        "base": text("Review this branch's commits since it left this ref"),
        "commit": text("Review this commit"),
        "staged": { "type": "boolean", "description": "Review what is staged" },
        "diff": text("Review this unified diff"),
        "focus": text("What the change is for, or what to look at"),
    });
    ToolTable(vec![
        ToolDefinition::new(
            "ask",
            "Get a second opinion from the user's panel of other models, with their agreement, disagreement and votes. It costs money and takes a minute or more: use it when the user asks for one, or for a hard decision.",
            object_schema(&["question"], question),
            ask,
        ),
        ToolDefinition::new(
            "review",
            "Have the user's panel of other models look for bugs in a code change: the uncommitted work, or one of base, commit, staged and diff. It costs money and takes minutes.",
            object_schema(&[], change),
            review,
        ),
    ])
}

fn ask(context: &ToolContext, args: &AskArguments) -> Result<ToolReply> {
    let mut words = vec!["ask".to_owned()];
    let project = ProjectView::new(context.places);
    for file in &args.files {
        // A model may show the panel only what a seat could read itself.
        project
            .run_tool("read", &json!({ "path": file, "limit": 1 }))
            .map_err(|why| Problem::new("refused", why))?;
        words.push(format!("--attach={}", context.places.resolve(file).display()));
    }
    words.extend(args.options.iter().map(|option| format!("--options={option}")));
    words.extend((!args.context.trim().is_empty()).then(|| "--attach=-".into()));
    words.extend(["--".into(), MeetingsDir::topic(&args.question)?.into()]);
    hold(context, &words, args.context.trim())
}

fn review(context: &ToolContext, args: &ReviewArguments) -> Result<ToolReply> {
    let sources = [!args.base.is_empty(), !args.commit.is_empty(), args.staged, !args.diff.is_empty()];
    if sources.into_iter().filter(|&is_given| is_given).count() > 1 {
        bail!(Problem::new("usage", "give at most one of base, commit, staged and diff"));
    }
    let valued = [("base", &args.base), ("commit", &args.commit), ("focus", &args.focus)];
    let mut words = vec!["review".to_owned()];
    words.extend(
        valued.iter().filter(|(_, value)| !value.is_empty()).map(|(flag, value)| format!("--{flag}={value}")),
    );
    words.extend(args.staged.then(|| "--staged".into()));
    words.extend((!args.diff.is_empty()).then(|| "-".into()));
    hold(context, &words, &args.diff)
}

fn hold(context: &ToolContext, words: &[String], input: &str) -> Result<ToolReply> {
    let document = run(context, words, input)?;
    if let Some(message) = document["error"]["message"].as_str() {
        let hint = document["error"]["hint"].as_str().map(str::to_owned);
        bail!(Problem { hint, ..Problem::new("failed", message) });
    }
    let Some(dir) = document["meetingDir"].as_str().map(std::path::Path::new) else {
        let text =
            format!("There is nothing to review. Files that were left out: {}", document["unreviewed"]);
        return Ok(ToolReply { text, ..ToolReply::default() });
    };
    let places = context.places.in_project(MeetingsDir::project_of(dir).unwrap_or(dir));
    let record = MeetingsDir::new(&places).open(&dir.to_string_lossy())?;
    let report = meeting::inspect(&record)?.context("the meeting has lost its state")?;
    if !report.is_success() {
        let absences: String =
            report.absences.iter().flat_map(|absence| ["\n".into(), absence.to_string()]).collect();
        let hint = format!("the user can go on with: pi-brainstorm resume {}", report.name());
        bail!(Problem::new("failed", report.explanation + &absences).hint(hint));
    }
    Ok(ToolReply { text: report.short_conclusion(REPLY_TOKENS), ..ToolReply::default() })
}

/// The JSON document of our own command, whose progress goes to the caller. The command keeps every deadline.
fn run(ToolContext { places, observer, .. }: &ToolContext, words: &[String], input: &str) -> Result<Value> {
    let mut command = Command::new(std::env::current_exe()?);
    // The variable tells the command that its caller is a model, whichever client that runs in.
    command
        .args(["--json", "--json-progress"])
        .args(words)
        .current_dir(&places.project)
        .env("AI_AGENT", "mcp");
    let (_child, (mut stdin, mut stdout, stderr)) = process::spawn(&mut command)?;
    let (input, (sender, events)) = (input.to_owned(), mpsc::channel());
    thread::spawn(move || stdin.write_all(input.as_bytes()));
    thread::spawn(move || records(stderr).try_for_each(|event| sender.send(event)));
    let output = thread::spawn(move || {
        let mut bytes = Vec::new();
        stdout.read_to_end(&mut bytes).map(|_| bytes)
    });
    let (mut status, mut told) = ("Seating the panel".to_owned(), Instant::now());
    loop {
        if observer.is_cancelled() {
            bail!(Problem::new("aborted", "the call was cancelled"));
        }
        match events.recv_timeout(Duration::from_millis(50)) {
            Ok(event) if event["event"] == "progress" => {
                status = format!(
                    "{} ({} of {} done)",
                    event["label"].as_str().unwrap_or_default().trim_end_matches([':', ' ']),
                    event["done"],
                    event["total"]
                );
            }
            Ok(event) if event["event"] == "warning" => {
                observer.warn(event["message"].as_str().unwrap_or_default());
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => break,
            _ if told.elapsed() < HEARTBEAT => continue,
            _ => {}
        }
        observer.info(&status);
        told = Instant::now();
    }
    let bytes = output.join().expect("reading does not panic")?;
    serde_json::from_slice(&bytes).context("the meeting stopped without a result")
}
