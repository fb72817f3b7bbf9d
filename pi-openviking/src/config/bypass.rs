//! `bypassPatterns`: the folders whose sessions are neither recorded nor searched.

use std::path::{Path, PathBuf};

/// How a pattern may name the home folder.
const HOME_NAMES: [&str; 4] = ["~", "$HOME", "${HOME}", "%USERPROFILE%"];

/// The first pattern that matches `folder` or a folder above it. `*` is any text, and a pattern that is
/// not absolute may begin at any level. When in doubt it matches, since a miss would upload a session:
/// a final slash makes no difference, and links are resolved on both sides.
pub fn matching_pattern<'p>(patterns: &'p [String], folder: &Path, home: &Path) -> Option<&'p str> {
    if patterns.is_empty() {
        return None;
    }
    let folders: Vec<String> = spellings(folder).iter().map(|path| as_text(path) + "/").collect();
    let covers = |pattern: &&String| {
        let pattern = comparable_separators(pattern.trim());
        let ending = if pattern.ends_with('*') { "" } else { "/" };
        let whole = format!("{}{ending}", pattern.trim_end_matches('/'));
        let (head, tail) = whole.split_once('*').unwrap_or((&whole, ""));
        let base = below_home(head).map_or_else(|| head.into(), |rest| home.join(rest));
        let globs: Vec<String> = if base.has_root() {
            let slash = if head.ends_with('/') || head == "~" { "/" } else { "" };
            spellings(&base).iter().map(|base| format!("{}{slash}*{tail}", as_text(base))).collect()
        } else {
            vec![format!("*{}{whole}", if head.is_empty() { "" } else { "/" })]
        };
        !pattern.is_empty()
            && globs.iter().any(|glob| folders.iter().any(|text| begins_like(text, &comparable_case(glob))))
    };
    patterns.iter().find(covers).map(String::as_str)
}

/// Why a pattern would not match what its writer meant. Such a pattern is refused, because it would let
/// sessions be uploaded without any sign.
pub(super) fn flaw(pattern: &str) -> Option<&'static str> {
    let pattern = comparable_separators(pattern.trim());
    let in_home = below_home(&pattern);
    let rest = in_home.unwrap_or(&pattern);
    let is_variable = |name: &str| name.starts_with('$') || (name.starts_with('%') && name.ends_with('%'));
    if rest.split('/').any(is_variable) || (in_home.is_none() && rest.starts_with('~')) {
        Some("only `~` and `$HOME` are expanded, and only at the start")
    } else if rest.contains(['?', '[', '{']) {
        Some("`*` is the only wildcard, and also stands for a `?`, `[` or `{` in a name")
    } else if rest.split('/').any(|name| name == "." || name == "..") {
        Some("it has no folder to be relative to, so leave out `.` and `..`")
    } else {
        None
    }
}

fn below_home(pattern: &str) -> Option<&str> {
    let mut rests = HOME_NAMES.iter().filter_map(|name| pattern.strip_prefix(name));
    rests.find(|rest| rest.is_empty() || rest.starts_with(['/', '*'])).map(|it| it.trim_start_matches('/'))
}

/// Whether the beginning of `text` matches `glob`. `/**/` also matches a single slash.
fn begins_like(text: &str, glob: &str) -> bool {
    let mut pieces = glob.split('*');
    let Some(first) = pieces.next().filter(|first| text.starts_with(first)) else { return false };
    let matched = pieces.try_fold(first.len(), |at, piece| match piece {
        "" => Some(at - usize::from(text[..at].ends_with('/'))),
        _ => Some(at + text[at..].find(piece)? + piece.len()),
    });
    matched.is_some()
}

/// A path as written, and with the links in its existing part resolved.
fn spellings(path: &Path) -> Vec<PathBuf> {
    let resolve = |base: &Path| {
        let real = dunce::canonicalize(base).ok().filter(|_| path.is_absolute())?;
        Some(real.join(path.strip_prefix(base).ok()?).components().collect())
    };
    std::iter::once(path.components().collect()).chain(path.ancestors().find_map(resolve)).collect()
}

/// A path in the form that patterns are compared with, which has no final slash.
fn as_text(path: &Path) -> String {
    comparable_case(comparable_separators(&path.to_string_lossy()).trim_end_matches('/'))
}

fn comparable_separators(text: &str) -> String {
    if cfg!(windows) { text.replace('\\', "/") } else { text.into() }
}

fn comparable_case(text: &str) -> String {
    if cfg!(any(windows, target_os = "macos")) { text.to_lowercase() } else { text.into() }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn covers(pattern: &str, folder: &str) -> bool {
        matching_pattern(&[pattern.into()], Path::new(folder), Path::new("/people/ada")).is_some()
    }

    #[test]
    fn suffixes_prefixes_and_folders() {
        for (pattern, folder, expected) in [
            ("/srv/a", "/srv/a", true),
            ("/srv/a", "/srv/a/b", true),
            ("/srv/a/", "/srv/a", true),
            ("/srv/a", "/srv/ab", false),
            ("/srv/a*", "/srv/ab", true),
            ("/srv/a/*", "/srv/a/b", true),
            ("/srv/a/*", "/srv/ab", false),
            ("*-secret", "/srv/top-secret", true),
            ("*-secret", "/srv/top-secrets", false),
            ("*/clients/*", "/srv/clients/acme", true),
            ("*", "/srv", true),
            ("~/私人", "/people/ada/私人/notes", true),
            ("~/work*", "/people/ada/workshop", true),
            ("~", "/people/ada/x", true),
            ("~", "/people/adam", false),
            ("", "/srv", false),
            ("/", "/srv", true),
            ("*-secret", "/srv/top-secret/sub", true),
            ("*-secret/", "/srv/top-secret", true),
            ("~/clients/**", "/people/ada/clients", true),
            ("~/clients/**", "/people/ada/clients/acme/src", true),
            ("~/clients/**", "/people/ada/clients-old", false),
            ("**/clients/**", "/srv/clients/acme", true),
            ("**/clients/**", "/srv/our-clients", false),
            ("~/*/acme", "/people/ada/clients/acme/src", true),
            ("~/*/acme", "/people/ada/clients/acmes", false),
            ("~/**/acme", "/people/ada/acme", true),
            ("clients", "/people/ada/clients/acme", true),
            ("clients/a*", "/people/ada/clients/acme", true),
            ("clients", "/people/ada/our-clients", false),
            ("$HOME/clients", "/people/ada/clients/acme", true),
            ("${HOME}/clients", "/people/ada/clients", true),
        ] {
            assert_eq!(flaw(pattern), None, "{pattern}");
            assert_eq!(covers(pattern, folder), expected, "{pattern} on {folder}");
        }
    }

    #[test]
    fn a_pattern_that_would_miss_in_silence_has_a_flaw() {
        for pattern in
            ["$WORK/a", "/home/$USER/a", "%APPDATA%/a", "~ada/a", "~/{a,b}", "/a?", "./a", "~/../a"]
        {
            assert!(flaw(pattern).is_some(), "{pattern}");
        }
    }

    #[test]
    fn a_link_does_not_hide_a_folder() {
        let dir = tempfile::tempdir().unwrap();
        let (real, link) = (dir.path().join("real"), dir.path().join("link"));
        std::fs::create_dir(&real).unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        assert!(covers(link.to_str().unwrap(), real.join("gone").to_str().unwrap()));
        assert!(covers(real.to_str().unwrap(), link.to_str().unwrap()));
    }
}
