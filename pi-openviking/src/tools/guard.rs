//! Catches a `viking://` URI that a model passes to a tool for files, which would fail or make a
//! stray folder. Text that merely mentions one, such as a commit message or a search pattern, passes.

use serde_json::Value;

const PATH_TOOLS: [&str; 6] = ["read", "write", "edit", "grep", "find", "ls"];
#[rustfmt::skip]
const FILE_PROGRAMS: [&str; 27] = [
    "cat", "bat", "head", "tail", "less", "more", "ls", "tree", "find", "cd", "stat", "file", "wc", "du", "diff",
    "rm", "rmdir", "cp", "mv", "touch", "mkdir", "tee", "sort", "open", "source", "curl", "wget",
];
/// Programs whose first operand is a pattern or a script, and whose other operands are files.
const PATTERN_PROGRAMS: [&str; 7] = ["grep", "egrep", "rg", "fd", "sed", "awk", "jq"];
const WRAPPERS: [&str; 10] = ["sudo", "env", "time", "command", "exec", "then", "do", "if", "!", "{"];
/// These options take text, not a file.
const TEXT_OPTIONS: [&str; 9] =
    ["-e", "--regexp", "-d", "--data", "--data-raw", "--data-urlencode", "-name", "-path", "-H"];

/// What to tell the model instead of running the call, if it is a misuse.
pub fn objection(tool: &str, input: &Value) -> Option<String> {
    let (uri, program) = if tool == "bash" {
        commands(input["command"].as_str()?).iter().find_map(|words| misuse(words))?
    } else {
        let path = input["path"].as_str()?.trim().trim_start_matches('@');
        (PATH_TOOLS.contains(&tool) && is_uri(path)).then(|| (path.to_owned(), tool.to_owned()))?
    };
    let instead = match &*program {
        "ls" | "tree" | "find" | "fd" | "cd" | "stat" | "du" => "viking_browse",
        "grep" | "egrep" | "rg" => "viking_search",
        "rm" | "rmdir" => "viking_forget",
        "write" | "edit" | "tee" | "touch" | "mkdir" | ">" => "viking_remember",
        _ => "viking_read",
    };
    Some(format!("{} is in OpenViking, not on disk. Use {instead}.", shared::text::one_line(&uri, 300)))
}

fn is_uri(word: &str) -> bool {
    word.get(..9).is_some_and(|scheme| scheme.eq_ignore_ascii_case("viking://"))
}

/// The URI that a simple command takes for a file, and the program or redirection that does.
fn misuse(words: &[String]) -> Option<(String, String)> {
    if let Some(pair) = words.windows(2).find(|pair| ["<", ">"].contains(&&*pair[0]) && is_uri(&pair[1])) {
        return Some((pair[1].clone(), pair[0].clone()));
    }
    let at = words.iter().position(|word| !word.contains('=') && !WRAPPERS.contains(&&**word))?;
    let (program, arguments) = (words[at].rsplit('/').next()?, &words[at + 1..]);
    let is_text = |index: usize| index > 0 && TEXT_OPTIONS.contains(&&*arguments[index - 1]);
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    let operands = arguments.iter().enumerate();
    let mut operands =
        operands.filter(|(index, word)| !word.starts_with('-') && !is_text(*index) && !is_number(word));
    if PATTERN_PROGRAMS.contains(&program) {
        // We do not know every option of these programs, so only a last operand after the pattern counts as a file.
        let pattern_is_operand = !arguments.iter().any(|word| word == "-e");
        let last = operands.skip(pattern_is_operand.into()).last()?;
        let follows_value =
            last.0 >= 2 && ["-g", "-t", "--glob", "--type", "--include"].contains(&&*arguments[last.0 - 2]);
        return (is_uri(last.1) && !follows_value).then(|| (last.1.clone(), program.into()));
    }
    let uri = operands.find(|(_, word)| is_uri(word)).filter(|_| FILE_PROGRAMS.contains(&program))?;
    Some((uri.1.clone(), program.into()))
}

/// The words of each simple command, without quotes, comments and here-documents.
fn commands(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::<String>::new(), String::new());
    let mut chars = script.chars().chain(['\n']).peekable();
    let mut heredoc_end: Option<String> = None;
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.extend(chars.next().filter(|&next| next != '\n')),
            '\'' => word.extend(chars.by_ref().take_while(|&next| next != '\'')),
            '"' => {
                while let Some(next) = chars.next().filter(|&next| next != '"') {
                    word.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
            }
            '#' if word.is_empty() => while chars.next_if(|&next| next != '\n').is_some() {},
            ' ' | '\t' | '\n' | ';' | '|' | '&' | '(' | ')' | '`' | '<' | '>' => {
                if !word.is_empty() {
                    if words.last().is_some_and(|last| last == "<<") {
                        heredoc_end = Some(word.trim_start_matches('-').into());
                    }
                    words.push(std::mem::take(&mut word));
                }
                if matches!(c, '<' | '>') {
                    let repeats = std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    words.push(if c == '<' { "<".repeat(1 + repeats) } else { ">".into() });
                } else if !matches!(c, ' ' | '\t') {
                    commands.push(std::mem::take(&mut words));
                }
                if let Some(end) = heredoc_end.take_if(|_| c == '\n') {
                    while chars.peek().is_some()
                        && chars.by_ref().take_while(|&next| next != '\n').collect::<String>().trim() != end
                    {
                    }
                }
            }
            _ => word.push(c),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bash(command: &str) -> Option<String> {
        objection("bash", &json!({ "command": command }))
    }

    #[test]
    fn a_uri_in_the_place_of_a_file_is_stopped() {
        for (command, instead) in [
            ("cat viking://user/a.md", "viking_read"),
            ("cd /srv && X=1 /bin/ls -l 'VIKING://user'", "viking_browse"),
            ("echo $(head -n 3 \"viking://a\")", "viking_read"),
            ("grep -r tide viking://user | wc -l", "viking_search"),
            ("echo fact >> viking://user/a.md", "viking_remember"),
            ("cat <<EOF\ntext\nEOF\nrm -rf viking://user", "viking_forget"),
        ] {
            assert!(bash(command).is_some_and(|said| said.contains(instead)), "{command}");
        }
        assert!(objection("read", &json!({ "path": "viking://user/a.md" })).is_some());
    }

    #[test]
    fn a_mention_passes() {
        for command in [
            "git commit -m 'Handle viking:// paths; cat viking://a fails'",
            "git commit -m \"viking://user is read-only\"",
            "git commit -F - <<'EOF'\nGuard\n\ncat viking://a is stopped\nEOF",
            "grep -rn 'viking://' src; rg -A 3 viking://user; rg -g '*.rs' viking://; grep -e viking:// a",
            "echo viking://a # cat viking://a",
            "sed -i 's|viking://|ov://|' a; pi-openviking read viking://user/a.md",
        ] {
            assert_eq!(bash(command), None, "{command}");
        }
        assert_eq!(objection("grep", &json!({ "pattern": "viking://", "path": "src" })), None);
        assert_eq!(objection("write", &json!({ "path": "a.md", "content": "viking://a" })), None);
    }
}
