//! Decides which files of a change the seats read, and splits those into parts that fit. Nothing is cut.

use std::path::Path;

use chat::{Prompt, fit};
use itertools::Itertools;
use sha2::{Digest, Sha256};
use shared::{Places, Problem};

use super::diff::FileChange;
use super::finding::Severity;
use super::{ReviewSetup, SkippedFile, listing, prompt};
use crate::meeting::attachment::Attachment;
use crate::seat::project_view::ProjectView;
use crate::seat::{Seat, secret_files};

pub const LARGEST_DIFF: u64 = 32 << 20;
/// In tokens. A model that could hold more would still find less in it.
const LARGEST_PART: usize = 100_000;
/// Room for the longest line of a listing, with its heading.
const SMALLEST_PART: usize = 2000;
const MOST_PARTS: usize = 200;
/// Where a file goes on in the next part, this many of its lines are shown again.
const OVERLAP: usize = 10;

const MEDIA: &str = "png jpg jpeg gif webp avif ico icns bmp tiff psd pdf docx xlsx pptx woff woff2 ttf otf eot mp3 mp4 \
                     wav ogg webm mov zip gz tgz bz2 xz zst 7z tar";
const LOCK_FILES: &str = "package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb Cargo.lock go.sum \
                          poetry.lock uv.lock Pipfile.lock Gemfile.lock composer.lock flake.lock Podfile.lock pubspec.lock";

/// Whether a file's extension marks a picture, a font, an archive or the like.
pub(super) fn is_media(path: &str) -> bool {
    Path::new(path)
        .extension()
        .is_some_and(|extension| MEDIA.split(' ').any(|known| extension.eq_ignore_ascii_case(known)))
}

/// The tokens that a part may take, so that the seat with the least room can read it and then check findings.
pub fn room(seats: &[Seat], topic: &str) -> Result<usize, Problem> {
    let mut least = LARGEST_PART;
    for (who, model) in seats.iter().filter_map(|seat| Some((&seat.participant, seat.model.as_ref().ok()?))) {
        let system = [topic, &who.role_prompt, &who.what_you_do.concat()].concat();
        let room = model.room_for_parts(&Prompt { system, tools: true, ..Prompt::default() });
        let room = room.saturating_sub(prompt::INSTRUCTION_TOKENS);
        least = least.min(room - (room / 4).min(8000));
        if least < SMALLEST_PART {
            let message = format!(
                "{} has a context window of {} tokens, which is too small for a review",
                who.display_name,
                model.window()
            );
            return Err(Problem::new("roster", message)
                .hint("give it at least 8192, or pick other seats with --model"));
        }
    }
    Ok(least)
}

/// The files of a change that the seats may read, and those that they may not.
pub struct ReadableChange {
    files: Vec<FileChange>,
    pub skipped: Vec<SkippedFile>,
    mark: String,
}

fn skipped(file: &FileChange, (reason, is_source): (&str, bool)) -> SkippedFile {
    SkippedFile { file: listing::visible(&file.path).into(), reason: reason.into(), is_source }
}

impl ReadableChange {
    pub fn new(files: Vec<FileChange>, places: &Places) -> Self {
        let (mut hash, project) = (Sha256::new(), ProjectView::new(places));
        for file in &files {
            hash.update(listing::heading(file));
            file.lines().for_each(|line| hash.update(&line.text));
        }
        let sort = |file| {
            why_left_out(&file, &project)
                .map_or_else(|| Ok(()), |why| Err(skipped(&file, why)))
                .map(|()| file)
        };
        let (files, skipped) = files.into_iter().map(sort).partition_result();
        Self { files, skipped, mark: hex::encode(&hash.finalize()[..8]) }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The review, and the text of each part. `room` is in tokens.
    pub fn split(mut self, room: usize, fail_on: Option<Severity>) -> (ReviewSetup, Vec<Attachment>) {
        let mut splitter = Splitter { room, parts: Vec::new(), used: 0 };
        for file in &self.files {
            splitter.add(file);
            if splitter.parts.len() > MOST_PARTS {
                self.skipped.push(skipped(file, ("the change has too many parts", true)));
            }
        }
        splitter.parts.truncate(MOST_PARTS);
        let parts = splitter
            .parts
            .iter()
            .map(|text| listing::files(text).unique().map(str::to_owned).collect())
            .collect();
        let texts = splitter
            .parts
            .into_iter()
            .zip(1..)
            .map(|(text, n)| Attachment { name: format!("part {n} of the change"), text });
        (ReviewSetup { mark: self.mark, parts, skipped: self.skipped, fail_on }, texts.collect())
    }
}

/// Why no seat is shown a file, and whether it may hold code all the same.
fn why_left_out(file: &FileChange, project: &ProjectView) -> Option<(&'static str, bool)> {
    let (path, text) = (Path::new(&file.path), file.lines().map(|line| &line.text).join("\n"));
    let is_source = secret_files::has_source_extension(path);
    let name = path.file_name().unwrap_or_default();
    let has_secret_name = |path: &String| secret_files::is_secret_file(Path::new(path));
    let odd = text.chars().filter(|&c| c == '\u{fffd}' || shared::text::is_control_code(c)).count();
    if has_secret_name(&file.path) {
        Some(("such a file usually holds secrets", is_source))
    } else if file.old_path.as_ref().is_some_and(has_secret_name)
        || secret_files::is_secret_text(&text)
        || project.is_secret(path)
    {
        // Any file can be made to look like this, so it must not be a way around the gate.
        Some(("it holds secrets", true))
    } else if LOCK_FILES.split(' ').any(|known| name == known) {
        Some(("it is a lock file", false))
    } else if file.is_binary {
        Some(if is_media(&file.path) {
            ("it is binary", false)
        } else {
            ("its text is missing, binary or too large", true)
        })
    } else {
        (text.contains('\0') && odd * 10 > text.len()).then_some(("it is binary", is_source))
    }
}

struct Splitter {
    room: usize,
    parts: Vec<String>,
    /// The tokens of the last part.
    used: usize,
}

impl Splitter {
    fn add(&mut self, file: &FileChange) {
        let hunks = file.hunks.iter().map(|hunk| hunk.iter().flat_map(listing::lines).collect_vec());
        let lines = Itertools::intersperse(hunks, vec![listing::GAP.into()]).flatten().collect_vec();
        let heading = listing::heading(file);
        let size = fit::tokens(&heading) + lines.iter().map(|line| fit::tokens(line)).sum::<usize>();
        // A file is split only if no part could hold it.
        if self.parts.is_empty()
            || (self.used + size > self.room && (size <= self.room || self.used > self.room / 2))
        {
            self.begin_part();
        }
        self.push(&heading);
        for (at, line) in lines.iter().enumerate() {
            if self.used + fit::tokens(line) > self.room && self.parts.len() <= MOST_PARTS {
                self.begin_part();
                self.push(&format!("{heading}(continued from the part before)\n"));
                let overlap = lines[at.saturating_sub(OVERLAP)..at].concat();
                if fit::tokens(&overlap) <= self.room / 8 {
                    self.push(&overlap);
                }
            }
            self.push(line);
        }
    }

    fn begin_part(&mut self) {
        self.parts.push(String::new());
        self.used = 0;
    }

    fn push(&mut self, text: &str) {
        self.parts.last_mut().expect("a part has begun").push_str(text);
        self.used += fit::tokens(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_in_a_part_that_fits() {
        let mut rng = fastrand::Rng::with_seed(18);
        let places = Places::new("/none".into(), "/none".into(), [].into());
        for _ in 0..30 {
            let room = rng.usize(SMALLEST_PART..9000);
            let file = |n| {
                let lines = (0..rng.usize(1..200)).map(|at| {
                    format!("f{n}l{at} {}", ["word ", "缓", "=== x"][at % 3].repeat(rng.usize(..30)))
                });
                FileChange::added(format!("src/{n}.rs"), &lines.collect_vec().join("\n"))
            };
            let files = (0..5).map(file).collect_vec();
            let (setup, parts) = ReadableChange::new(files.clone(), &places).split(room, None);
            assert!(setup.skipped.is_empty() && parts.iter().all(|part| fit::tokens(&part.text) <= room));
            for file in &files {
                let shown = parts
                    .iter()
                    .flat_map(|part| listing::read(&part.text, &file.path))
                    .unique_by(|line| line.number);
                assert_eq!(shown.collect_vec(), file.hunks[0]);
            }
        }
    }
}
