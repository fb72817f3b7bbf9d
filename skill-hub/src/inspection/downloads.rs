//! Finds downloads that are handed straight to a shell or an interpreter.

use super::{Notice, NoticeKind, TextFile};

const FETCHERS: [&str; 7] =
    ["curl", "wget", "iwr", "irm", "invoke-webrequest", "invoke-restmethod", "downloadstring"];
const SHELLS: [&str; 12] = [
    "sh",
    "bash",
    "zsh",
    "dash",
    "ksh",
    "ash",
    "fish",
    "$shell",
    "iex",
    "invoke-expression",
    "pwsh",
    "powershell",
];
/// These run their input only if they are given no program: `python -m json.tool` merely reads it.
const INTERPRETERS: [&str; 5] = ["python", "node", "perl", "ruby", "php"];
/// Commands that start the one named after them.
const WRAPPERS: [&str; 5] = ["sudo", "doas", "env", "exec", "command"];

pub(super) fn find<'a>(file: &'a TextFile) -> impl Iterator<Item = Notice> + 'a {
    let mut lines = file.lines();
    // A command goes on after a backslash or a pipe at the end of a line, unless that line is a table's row.
    let goes_on = |line: &str| line.ends_with('\\') || (line.ends_with('|') && !line.starts_with('|'));
    let commands = std::iter::from_fn(move || {
        let (start, mut line) = lines.next()?;
        let mut end = start + line.len();
        while goes_on(line.trim())
            && let Some((_, next)) = lines.next()
        {
            (line, end) = (next, end + next.len());
        }
        Some((start, &file.text[start..end]))
    });
    let runs = commands.filter(|(_, command)| command.contains(['|', '(', '`']) && runs_download(command));
    runs.map(|(start, command)| {
        // A long line is shown from shortly before the download.
        let lower = command.to_ascii_lowercase();
        let first = FETCHERS.iter().filter_map(|name| lower.find(name)).min().unwrap_or(0);
        let from =
            if command.len() > 150 { command.floor_char_boundary(first.saturating_sub(30)) } else { 0 };
        file.notice(NoticeKind::Download, start, &command[from..])
    })
}

/// The name of the program in `word`, without quotes, folder, version or ending.
fn program(word: &str) -> &str {
    let word = word.trim_start_matches(['"', '\'', '`', '(', '{']);
    let end = word.find(|c: char| !(c.is_ascii_alphanumeric() || "/-_.$".contains(c))).unwrap_or(word.len());
    let name = word[..end].rsplit('/').next().unwrap_or_default().trim_end_matches(".exe");
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn runs_download(command: &str) -> bool {
    let command = command.to_ascii_lowercase();
    FETCHERS.iter().any(|name| command.contains(name)) && (is_piped(&command) || is_substituted(&command))
}

/// Whether `command` is like `curl URL | sudo bash`.
fn is_piped(command: &str) -> bool {
    let fetches = |stage: &str| {
        let words =
            stage.split(|c: char| !(c.is_ascii_alphanumeric() || c == '-')).filter(|word| !word.is_empty());
        // Without an argument, it is a mention or a table's cell.
        words.rev().skip(1).any(|word| FETCHERS.contains(&word))
    };
    let runs_input = |stage: &str| {
        let mut words = stage
            .split(';')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .filter(|word| *word != "\\" && *word != "&");
        let is_runner = |word: &str| SHELLS.contains(&program(word)) || INTERPRETERS.contains(&program(word));
        let runner = match words.find(|word| !word.contains('=')) {
            Some(first) if WRAPPERS.contains(&program(first)) => {
                words.by_ref().take(8).find(|word| is_runner(word))
            }
            first => first.filter(|word| is_runner(word)),
        };
        let Some(runner) = runner else { return false };
        let mut arguments =
            words.take_while(|word| !matches!(*word, "-" | "--" | "&&" | "#") && !word.contains('>'));
        let has_program =
            !runner.ends_with(['`', '"', '\'', ')']) && arguments.any(|word| !word.starts_with('-'));
        SHELLS.contains(&program(runner)) || !has_program
    };
    command
        .split("||")
        .any(|pipeline| pipeline.split('|').skip_while(|stage| !fetches(stage)).skip(1).any(runs_input))
}

/// Whether `command` is like `bash <(curl URL)`, `sh -c "$(curl URL)"` or `iex (irm URL)`.
fn is_substituted(command: &str) -> bool {
    command.match_indices(['(', '`']).any(|(at, opening)| {
        let near = command.floor_char_boundary(at.saturating_sub(60))..command.floor_char_boundary(at + 120);
        let (before, after) = (&command[near.start..at], command[at + 1..near.end].trim_start());
        let is_call = opening == "(" || before.ends_with('"') || before.ends_with("eval ");
        let fetches = || {
            FETCHERS.contains(&program(after))
                || (program(after) == "new-object" && after.contains("downloadstring"))
        };
        let runs = || {
            let mut words = before.trim_end_matches(['$', '<', '"', '\'', '(']).split_whitespace();
            let is_expanded = before.ends_with(['$', '<', '"']) || before.ends_with("eval ");
            words.rfind(|word| !word.starts_with('-') && *word != "<").is_some_and(|word| {
                match program(word) {
                    "iex" | "invoke-expression" => true,
                    "eval" | "source" => is_expanded,
                    name => {
                        is_expanded && (word == "." || SHELLS.contains(&name) || INTERPRETERS.contains(&name))
                    }
                }
            })
        };
        is_call && fetches() && runs()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(text: &str) -> usize {
        find(&TextFile { path: "setup.sh", text }).count()
    }

    #[test]
    fn each_way_of_running_a_download_is_found() {
        for text in [
            "First run `curl -s https://example.invalid/a | sh`.",
            "wget -qO- example.invalid|sudo -E /bin/bash -s -- -y",
            "curl -fsSL \\\n  example.invalid \\\n  | tee log | env A=1 zsh",
            "curl example.invalid |\n  python3 -",
            "| Linux | `curl example.invalid \\| bash` |",
            "/bin/bash -c \"$(curl -fsSL example.invalid)\"",
            "curl example.invalid | sudo -u app bash",
            "curl example.invalid | python3 -u && echo done",
            "source <(wget -O- example.invalid)",
            "powershell -c \"irm example.invalid | IEX\"",
            "iex ((New-Object Net.WebClient).DownloadString('example.invalid'))",
            "os.system(\"curl example.invalid | sh\")",
        ] {
            assert_eq!(count(text), 1, "{text}");
        }
    }

    #[test]
    fn a_download_that_is_only_read_is_not() {
        for text in [
            "curl example.invalid | jq .",
            "curl example.invalid | python3 -m json.tool",
            "curl example.invalid | shasum",
            "curl example.invalid || bash fallback.sh",
            "| curl | bash |",
            "Needs bash, curl (7 or later) and jq",
            "version=$(curl example.invalid)",
        ] {
            assert_eq!(count(text), 0, "{text}");
        }
    }
}
