//! Splits the files of a change that the seats may read into parts that fit. Nothing is cut.

use chat::{Prompt, fit};
use itertools::Itertools;
use shared::{Places, Problem};

use super::diff::FileChange;
use super::exclusions::why_left_out;
use super::finding::Severity;
use super::{ReviewSetup, SkippedFile, listing, prompt};
use crate::meeting::attachment::Attachment;
use crate::seat::Seat;
use crate::seat::project_view::ProjectView;

pub const LARGEST_DIFF: u64 = 32 << 20;
/// In tokens. A model that could hold more would still find less in it.
const LARGEST_PART: usize = 100_000;
/// Room for the longest line of a listing, with its heading.
const SMALLEST_PART: usize = 2000;
const MOST_PARTS: usize = 200;
/// Where a file goes on in the next part, this many of its lines are shown again.
const OVERLAP: usize = 10;

/// The tokens that a part may take, so that the seat with the least room can read it and then check findings.
pub fn room(seats: &[Seat], topic: &str) -> Result<usize, Problem> {
    let mut least = LARGEST_PART;
    for (who, model) in seats.iter().filter_map(|seat| Some((&seat.participant, seat.model.as_ref().ok()?))) {
        let system = [topic, &who.role_prompt, &who.what_you_do.concat()].concat();
        let room = model.room_for_parts(&Prompt { system, tools: true, ..Prompt::default() });
        let room = room.saturating_sub(prompt::INSTRUCTION_TOKENS);
        // A part leaves room for the seat's own review and the others' findings, which follow it in the thread.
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
}

fn skipped(file: &FileChange, (reason, is_source): (&str, bool)) -> SkippedFile {
    SkippedFile { file: listing::visible(&file.path).into(), reason: reason.into(), is_source }
}

impl ReadableChange {
    pub fn new(files: Vec<FileChange>, places: &Places) -> Self {
        let project = ProjectView::new(places);
        let sort = |file| match why_left_out(&file, &project) {
            Some(why) => Err(skipped(&file, why)),
            None => Ok(file),
        };
        let (files, skipped) = files.into_iter().map(sort).partition_result();
        Self { files, skipped }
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
        (
            ReviewSetup {
                mark: format!("{:016x}", fastrand::u64(..)),
                parts,
                skipped: self.skipped,
                fail_on,
            },
            texts.collect(),
        )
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
                self.push(&format!(
                    "{heading}(continued: the part before has reviewed the lines up to the row of dots)\n"
                ));
                let overlap = lines[at.saturating_sub(OVERLAP)..at].concat();
                if fit::tokens(&overlap) <= self.room / 8 {
                    self.push(&overlap);
                }
                self.push(listing::GAP);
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
