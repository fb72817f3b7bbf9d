//! Says which attachments a member could not read whole.

use chat::fit::ShortenedPart;
use itertools::Itertools;
use serde::Serialize;

use super::journal::TurnRole;
use super::prompt_record::ATTACHMENT;
use super::state::MeetingState;
use crate::record::FACILITATOR;

/// The attachments among the shortened `parts` of a prompt, labelled by their names.
pub(super) fn attachments(parts: Vec<ShortenedPart>) -> Vec<ShortenedPart> {
    let named = |part: ShortenedPart| {
        Some(ShortenedPart { label: part.label.strip_prefix(ATTACHMENT)?.into(), ..part })
    };
    parts.into_iter().filter_map(named).collect()
}

/// The least that some members saw of one attachment.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShortenedAttachment {
    pub file: String,
    pub readers: Vec<String>,
    pub lines: usize,
    pub lines_kept: usize,
    pub percent_kept: usize,
}

impl ShortenedAttachment {
    /// Takes each reader's worst cut of each file, and joins the readers that were left the same share.
    pub(super) fn group<'a>(cuts: impl Iterator<Item = (&'a str, &'a ShortenedPart)>) -> Vec<Self> {
        let worst_first =
            cuts.sorted_by_key(|(reader, part)| (&part.label, part.percent_kept, part.lines_kept, *reader));
        let worst = worst_first.unique_by(|(reader, part)| (*reader, &part.label)).collect_vec();
        let alike = worst.chunk_by(|(_, a), (_, b)| (&a.label, a.percent_kept) == (&b.label, b.percent_kept));
        let joined = |cuts: &[(&str, &ShortenedPart)]| {
            let ShortenedPart { label: file, lines, lines_kept, percent_kept } = cuts[0].1.clone();
            Self {
                file,
                readers: cuts.iter().map(|(reader, _)| (*reader).into()).collect(),
                lines,
                lines_kept,
                percent_kept,
            }
        };
        alike.map(joined).collect()
    }

    pub(super) fn in_meeting(state: &MeetingState) -> Vec<Self> {
        Self::group(state.turns.iter().flat_map(|turn| {
            let reader = if turn.role == TurnRole::Seat { state.seat_name(turn.seat) } else { FACILITATOR };
            turn.shortened.iter().map(move |part| (reader, part))
        }))
    }

    /// `verb` is `saw`, or before the meeting `will see about`.
    pub fn describe(&self, verb: &str) -> String {
        let Self { file, readers, lines, lines_kept, percent_kept } = self;
        let amount = if *lines_kept > 0 {
            format!("{lines_kept} of its {lines} lines ({percent_kept}%)")
        } else {
            format!("{percent_kept}% of it")
        };
        format!("{file} is too long: {} {verb} {amount}, with the middle cut out", readers.join(", "))
    }
}
