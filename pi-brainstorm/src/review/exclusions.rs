//! Decides which files of a change no seat is shown, and which of those must fail a gate.

use std::path::Path;

use itertools::Itertools;

use super::diff::FileChange;
use crate::record::MeetingsDir;
use crate::seat::project_view::ProjectView;
use crate::seat::secret_files;

const MEDIA: &str = "png jpg jpeg gif webp avif ico icns bmp tiff psd pdf docx xlsx pptx woff woff2 ttf otf eot mp3 mp4 \
                     wav ogg webm mov zip gz tgz bz2 xz zst 7z tar";
const LOCK_FILES: &str = "package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb Cargo.lock go.sum \
                          poetry.lock uv.lock Pipfile.lock Gemfile.lock composer.lock flake.lock Podfile.lock pubspec.lock";

/// What a meeting's own files end in. Those of `.pi-meetings` that end otherwise are not ours.
const RECORD: &str = "md json jsonl html";
/// A script that is named like secrets often holds some, so it is not sent. It is still code.
const SCRIPTS: &str = "bash zsh fish ps1 bat cmd pl envrc";

fn has_extension(path: &str, extensions: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, ending)| extensions.split(' ').any(|known| ending.eq_ignore_ascii_case(known)))
}

/// Whether a file's extension marks a picture, a font, an archive or the like.
pub(super) fn is_media(path: &str) -> bool {
    has_extension(path, MEDIA)
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_lock_file(path: &str) -> bool {
    LOCK_FILES.split(' ').contains(name(path))
}

/// Whether the name alone shows that a file holds no code. Any other file that is left out fails a gate.
fn is_data(path: &str) -> bool {
    let is_code = secret_files::has_source_extension(path.as_ref()) || has_extension(path, SCRIPTS);
    let is_record =
        MeetingsDir::contains(path.as_ref()) && (has_extension(path, RECORD) || name(path) == ".gitignore");
    is_media(path)
        || is_lock_file(path)
        || is_record
        || (secret_files::is_secret_file(name(path).as_ref()) && !is_code)
}

/// Why no seat is shown a file, and whether it may hold code all the same.
pub(super) fn why_left_out(file: &FileChange, project: &ProjectView) -> Option<(&'static str, bool)> {
    let (paths, text) =
        (|| file.old_path.iter().chain([&file.path]), file.lines().map(|line| &line.text).join("\n"));
    let odd = || text.chars().filter(|&c| c == '\u{fffd}' || shared::text::is_control_code(c)).count();
    if regex::regex!(r"^(?:Subproject commit [0-9a-f]{40,64}(?:-dirty)?\n?){1,2}$").is_match(&text) {
        // Moving it to another commit is like updating a lock file. Edits inside it are the user's own code.
        return Some(("it is a submodule; run the review inside it", text.ends_with("-dirty")));
    }
    let reason = if paths().any(|path| secret_files::is_secret_file(path.as_ref())) {
        "such a file usually holds secrets"
    } else if secret_files::is_secret_text(&text) || project.is_secret(Path::new(&file.path)) {
        "it holds secrets"
    } else if paths().all(|path| is_lock_file(path)) {
        "it is a lock file"
    } else if MeetingsDir::contains(file.path.as_ref()) && is_data(&file.path) {
        "it is part of a meeting, which seats must not read"
    } else if file.lacks_text || (text.contains('\0') && odd() * 10 > text.len()) {
        "it is binary, or the diff lacks its text"
    } else {
        return None;
    };
    Some((reason, !paths().all(|path| is_data(path))))
}
