//! Parses a unified diff, from git or from `diff -u`.
//!
//! A patch library passes over lines that it does not expect. Here they are an error, since a gate must not pass a
//! change of which a part went unread.

use std::iter::Peekable;
use std::path::Path;

use itertools::Itertools;
use regex::regex;
use shared::Problem;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileChange {
    /// The new path, or the old one of a deleted file.
    pub path: String,
    /// The path that it was renamed or copied from.
    pub old_path: Option<String>,
    /// What the header says besides, such as `new file` or `new mode 100755`.
    pub notes: Vec<String>,
    /// Whether the diff leaves out the content, as it does for a binary file.
    pub lacks_text: bool,
    pub hunks: Vec<Vec<DiffLine>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DiffLine {
    /// `+`, `-` or a space.
    pub sign: char,
    /// Its number in the new file. A removed line has that of the line which now follows.
    pub number: u32,
    pub text: String,
}

impl FileChange {
    /// A file that is new, and whose whole text is added.
    pub fn added(path: String, text: &str) -> Self {
        let lines =
            text.lines().zip(1..).map(|(text, number)| DiffLine { sign: '+', number, text: text.into() });
        Self { path, notes: vec!["new file".into()], hunks: vec![lines.collect()], ..Self::default() }
    }

    pub fn lines(&self) -> impl Iterator<Item = &DiffLine> {
        self.hunks.iter().flatten()
    }
}

pub fn parse(diff: &str) -> Result<Vec<FileChange>, Problem> {
    let mut lines = diff.lines().zip(1_usize..).peekable();
    let (mut files, mut in_git_header, mut after_hunk) = (Vec::<FileChange>::new(), false, false);
    while let Some((line, at)) = lines.next() {
        let new_name = lines.peek().and_then(|(next, _)| next.strip_prefix("+++ "));
        let was_after_hunk = std::mem::take(&mut after_hunk);
        if let Some(names) = line.strip_prefix("diff --git ") {
            files.push(FileChange { path: path_in_git_header(names), ..FileChange::default() });
            in_git_header = true;
        } else if let Some((old, new)) = line.strip_prefix("--- ").zip(new_name) {
            lines.next();
            if !std::mem::take(&mut in_git_header) {
                files.push(FileChange::default());
            }
            let file = files.last_mut().expect("a header has begun a file");
            let (old, new) = (unquote(old), unquote(new));
            let patched = path_in_plain_header(&old, &new);
            // Only git's header says for sure whether `a/` is a prefix or a folder.
            if file.path.is_empty() {
                let has_other_name = Path::new(&old).file_name() != Path::new(&patched).file_name();
                file.old_path =
                    file.old_path.take().or(Some(old).filter(|old| has_other_name && old != "/dev/null"));
                file.path = patched;
            } else if !is_spelling(if new == "/dev/null" { &old } else { &new }, &file.path) {
                return Err(malformed(at, "its header names two different files"));
            }
        } else if line.starts_with("diff --cc ") || line.starts_with("diff --combined ") {
            return Err(malformed(
                at,
                "this is the combined diff of a merge; review it with --commit instead",
            ));
        } else if let Some(found) = regex!(r"^Submodule (.+) (?:[0-9a-f]+\.\.|contains )").captures(line) {
            files.push(FileChange { path: found[1].into(), lacks_text: true, ..FileChange::default() });
            in_git_header = false;
        } else if line.starts_with("@@") {
            let file =
                files.last_mut().ok_or_else(|| malformed(at, "a hunk comes before any file's name"))?;
            file.hunks.push(hunk(line, at, &mut lines)?);
            (in_git_header, after_hunk) = (false, true);
        } else if let Some(file) = files.last_mut().filter(|_| in_git_header) {
            read_git_header(line, file);
        } else if let Some(found) = regex!(r"^Binary files (.+) and (.+) differ$").captures(line) {
            let path = path_in_plain_header(&found[1], &found[2]);
            files.push(FileChange { path, lacks_text: true, ..FileChange::default() });
        } else if let Some(found) = regex!(r"^Only in (.+): (.+)$").captures(line) {
            // `diff -r` without `-N` names a new file and leaves out its text.
            files.push(FileChange {
                path: format!("{}/{}", &found[1], &found[2]),
                lacks_text: true,
                ..FileChange::default()
            });
        } else if was_after_hunk
            && line.starts_with(['+', '-', ' '])
            && !["-- ", "--"].contains(&line)
            && !line.trim().is_empty()
        {
            return Err(malformed(at, "a hunk has more lines than its @@ line says"));
        } else {
            after_hunk = was_after_hunk && (line.trim().is_empty() || line.starts_with('\\'));
        }
    }
    if files.iter().any(|file| file.path.is_empty()) {
        return Err(malformed(1, "a file's header has no name that can be read"));
    }
    // A file that becomes a link is in one diff twice, as deleted and as new.
    let is_deleted = |file: &&FileChange| file.notes.iter().any(|note| note.starts_with("deleted"));
    if let Some(twice) = files
        .iter()
        .filter(|file| !is_deleted(file) && !file.lacks_text)
        .duplicates_by(|file| &file.path)
        .next()
    {
        let series = format!("the diff changes {} more than once, as a series of commits does", twice.path);
        return Err(Problem::new("usage", series).hint("give their sum, as `git diff main...HEAD` does"));
    }
    Ok(files)
}

fn malformed(line: usize, why: &str) -> Problem {
    Problem::new("usage", format!("cannot read the diff at line {line}: {why}"))
        .hint("give the whole output of `git diff` or `diff -ruN`")
}

fn hunk<'a>(
    header: &str,
    at: usize,
    lines: &mut Peekable<impl Iterator<Item = (&'a str, usize)>>,
) -> Result<Vec<DiffLine>, Problem> {
    let found = regex!(r"^@@ -[0-9]+(?:,([0-9]{1,9}))? \+([0-9]{1,9})(?:,([0-9]{1,9}))? @@").captures(header);
    let found = found.ok_or_else(|| malformed(at, "this @@ line is damaged"))?;
    let count = |group| found.get(group).and_then(|digits| digits.as_str().parse::<u32>().ok()).unwrap_or(1);
    let (mut old_left, mut number, mut new_left) = (count(1), count(2).max(1), count(3));
    let mut hunk = Vec::new();
    while old_left + new_left > 0 {
        let ends_early = || malformed(at, "this hunk has fewer lines than its @@ line says");
        let (line, _) = lines.next().ok_or_else(ends_early)?;
        // Editors and mail programs strip the space from an empty line of context.
        let sign = line.chars().next().unwrap_or(' ');
        let (old, new) = match sign {
            '\\' => continue,
            '+' => (0, 1),
            '-' => (1, 0),
            ' ' => (1, 1),
            _ => return Err(ends_early()),
        };
        (old_left, new_left) =
            old_left.checked_sub(old).zip(new_left.checked_sub(new)).ok_or_else(ends_early)?;
        hunk.push(DiffLine { sign, number, text: line.get(1..).unwrap_or_default().into() });
        number += new;
    }
    Ok(hunk)
}

fn read_git_header(line: &str, file: &mut FileChange) {
    let after = |words: [&str; 2]| words.iter().find_map(|word| line.strip_prefix(word)).map(unquote);
    if let Some(old) = after(["rename from ", "copy from "]) {
        file.old_path = Some(old);
    } else if let Some(new) = after(["rename to ", "copy to "]) {
        file.path = new;
    } else if regex!(r"^(?:new file|deleted file|new) mode [0-9]{6}$").is_match(line) {
        file.notes.push(line.trim_end_matches(" mode 100644").replace(" mode 120000", ", a symbolic link"));
    } else {
        file.lacks_text |= line.starts_with("Binary files ") || line == "GIT binary patch";
    }
}

/// The path in `a/PATH b/PATH`. The two differ only after a rename, which later lines of the header name.
fn path_in_git_header(names: &str) -> String {
    let halves =
        names.split_at_checked(names.len() / 2).and_then(|(old, new)| Some((old, new.strip_prefix(' ')?)));
    let Some((old, new)) = halves.map(|(old, new)| (unquote(old), unquote(new))) else {
        return String::new();
    };
    let without_prefix = |path: &str| Some(path.split_once('/')?.1.to_owned());
    // Git's settings can change the prefixes, or leave them out.
    if old == new {
        new
    } else {
        without_prefix(&new).filter(|new| Some(new) == without_prefix(&old).as_ref()).unwrap_or_default()
    }
}

/// Whether `written` is `path`, with or without a prefix.
fn is_spelling(written: &str, path: &str) -> bool {
    written == path || written.split_once('/').is_some_and(|(_, rest)| rest == path)
}

fn path_in_plain_header(old: &str, new: &str) -> String {
    let has_prefixes =
        (old.starts_with("a/") || old == "/dev/null") && (new.starts_with("b/") || new == "/dev/null");
    let path = if new == "/dev/null" { old } else { new };
    path.get(if has_prefixes { 2 } else { 0 }..).unwrap_or(path).trim_start_matches("./").into()
}

/// A path without the time that follows a tab, and without git's quotes and escapes.
fn unquote(written: &str) -> String {
    let written = written.split('\t').next().unwrap_or_default();
    let Some(inner) = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return written.into();
    };
    let escape = regex::bytes::regex!(r"\\([0-3][0-7]{2}|.)");
    let bytes = escape.replace_all(inner.as_bytes(), |found: &regex::bytes::Captures| match &found[1] {
        [high, middle, low] if high.is_ascii_digit() => {
            vec![(high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0')]
        }
        b"t" => vec![b'\t'],
        b"n" => vec![b'\n'],
        b"r" => vec![b'\r'],
        other => other.to_vec(),
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(diff: &str) -> Vec<String> {
        parse(diff).unwrap().into_iter().map(|file| file.path).collect()
    }

    #[test]
    fn a_path_is_read_from_every_kind_of_header() {
        let hunk = "@@ -1 +1 @@\n-a\n+b\n";
        for (header, path) in [
            ("diff --git a/a b/c.rs b/a b/c.rs\n--- a/a b/c.rs\t\n+++ b/a b/c.rs\t\n", "a b/c.rs"),
            ("diff --git a/x.rs a/x.rs\n--- a/x.rs\n+++ a/x.rs\n", "a/x.rs"),
            ("diff --git i/x.rs w/x.rs\n--- i/x.rs\n+++ w/x.rs\n", "x.rs"),
            (
                "diff --git \"a/\\347\\274\\223\" \"b/\\347\\274\\223\"\n--- \"a/\\347\\274\\223\"\n+++ \"b/\\347\\274\\223\"\n",
                "缓",
            ),
            (
                "diff --git a/old.rs b/newer.rs\nrename from old.rs\nrename to newer.rs\n--- a/old.rs\n+++ b/newer.rs\n",
                "newer.rs",
            ),
            ("Subject: x\n---\n x.rs | 2 +-\n\n--- x.rs.orig\t2026-01-01\n+++ x.rs\t2026-01-02\n", "x.rs"),
        ] {
            for text in
                [format!("{header}{hunk}-- \n2.47\n"), format!("{header}{hunk}").replace('\n', "\r\n")]
            {
                assert_eq!(paths(&text), [path], "{text}");
            }
        }
    }

    #[test]
    fn content_cannot_pose_as_a_header() {
        let files = parse(
            "--- a/x\n+++ b/x\n@@ -7,3 +7,3 @@\n\n--- a/y\n+++ b/y\n z\n\\ No newline at end of file\n",
        )
        .unwrap();
        let lines: Vec<_> = files[0].lines().map(|line| (line.sign, line.number)).collect();
        assert_eq!((files.len(), lines), (1, vec![(' ', 7), ('-', 8), ('+', 8), (' ', 9)]));
    }

    #[test]
    fn a_header_cannot_name_another_file_than_it_patches() {
        assert!(
            parse("diff --git a/Cargo.lock b/Cargo.lock\n--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-a\n+b\n")
                .is_err()
        );
    }

    #[test]
    fn no_line_is_passed_over() {
        for hunk in [
            "@@ -1 +1 @@\n-a\n+b\n+hidden\n",
            "@@ -1 +1 @@\n-a\n+b\n\n+hidden\n",
            "@@ -1,2 +1,2 @@\n-a\n+b\n",
            "@@@ -1 -1 +1 @@@\n++a\n",
        ] {
            assert!(parse(&format!("--- a/x\n+++ b/x\n{hunk}")).is_err(), "{hunk}");
        }
    }
}
