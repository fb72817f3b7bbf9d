//! `bypassPatterns`: folders whose sessions are left alone.

use std::path::{Path, PathBuf};

/// The first pattern that covers `folder`: `*x` is a suffix, `x*` a prefix, and anything else a folder
/// with all below it. `~` is `home`. When in doubt it matches, since a miss would upload a session: a
/// final slash makes no difference, and links are resolved on both sides.
pub fn matching_pattern<'p>(patterns: &'p [String], folder: &Path, home: &Path) -> Option<&'p str> {
    if patterns.is_empty() {
        return None;
    }
    let folders = spellings(folder);
    let covers = |pattern: &&String| {
        let pattern = pattern.trim();
        let texts = || folders.iter().map(|folder| comparable(&folder.to_string_lossy()));
        if let Some(suffix) = pattern.strip_prefix('*') {
            let (suffix, anywhere) = suffix.strip_suffix('*').map_or((suffix, false), |inner| (inner, true));
            let suffix = comparable(suffix);
            let ending = suffix.trim_end_matches('/');
            return texts()
                .any(|text| text.ends_with(ending) || (anywhere && (text + "/").contains(&suffix)));
        }
        let (stem, is_prefix) = pattern.strip_suffix('*').map_or((pattern, false), |stem| (stem, true));
        let expanded = Path::new(stem).strip_prefix("~").map_or_else(|_| stem.into(), |rest| home.join(rest));
        !pattern.is_empty()
            && spellings(&expanded).iter().any(|base| {
                let base = comparable(&base.to_string_lossy());
                let whole_names = !is_prefix || stem.ends_with(['/', '\\']);
                let base = if whole_names { format!("{}/", base.trim_end_matches('/')) } else { base };
                texts().any(|text| (text + "/").starts_with(&base))
            })
    };
    patterns.iter().find(covers).map(String::as_str)
}

/// A path as written, and with the links in its existing part resolved.
fn spellings(path: &Path) -> Vec<PathBuf> {
    let resolve = |base: &Path| {
        let real = dunce::canonicalize(base).ok().filter(|_| path.is_absolute())?;
        Some(real.join(path.strip_prefix(base).ok()?).components().collect())
    };
    std::iter::once(path.components().collect()).chain(path.ancestors().find_map(resolve)).collect()
}

/// Windows and macOS ignore case, and Windows has two separators.
fn comparable(text: &str) -> String {
    let text = if cfg!(windows) { text.replace('\\', "/") } else { text.into() };
    if cfg!(any(windows, target_os = "macos")) { text.to_lowercase() } else { text }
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
        ] {
            assert_eq!(covers(pattern, folder), expected, "{pattern} on {folder}");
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
