//! Renders a checkpoint for the model, with a list of the archives that it can expand.

use anyhow::Result;

use crate::context::checkpoint::Checkpoint;
use crate::history::SearchableText;
use crate::memory::recall::escape_tags;
use crate::recording::archive::Archive;
use crate::session::entry::{Entry, OutputSource};
use crate::session::pi::outline::Outline;

const CLOSING: &str = "\n</openviking-checkpoint>";
const TRUNCATED: &str = "\n[checkpoint truncated to configured budget]";
const LIST: &str = "\n\nviking_archive_expand gives any of these parts of the session in full:";
const WITHHELD: &str = "\n\nThe notes on the last of the session's earlier parts are withheld, since the user removed \
                        something from it.";
/// A line break, a bullet and an archive id.
const ID_LINE_BYTES: usize = 71;
/// A longer prompt is not worth reading just to label its archive.
const LONGEST_PROMPT_TOKENS: u32 = 4000;

/// Renders at most `budget` tokens. `archives` are those hidden from the model, and `covers_all` says whether
/// `checkpoint` covers all of them.
pub fn render(
    outline: &Outline,
    checkpoint: Option<&Checkpoint>,
    archives: &[Archive],
    covers_all: bool,
    budget: u64,
) -> Result<String> {
    let mut text = checkpoint.map_or("<openviking-checkpoint>\n".into(), |it| {
        format!("<openviking-checkpoint id=\"{}\" archive=\"{}\">\n", it.checkpoint_id, it.source_archive_id)
    });
    let mut room = (budget as usize * 4).saturating_sub(text.len() + CLOSING.len());
    let mut list = if covers_all || WITHHELD.len() > room / 2 { String::new() } else { WITHHELD.into() };
    // A single archive needs no list, since the opening tag names it.
    if archives.len() > 1 || !covers_all {
        list += &listing(outline, archives, room / 3)?;
    }
    room -= list.len();
    let narrative =
        escape_tags(&shared::text::printable(&outline.masked(checkpoint.map_or("", |it| &it.narrative))?));
    if narrative.len() <= room {
        text += &narrative;
    } else {
        let end = narrative.floor_char_boundary(room.saturating_sub(TRUNCATED.len()));
        text.extend([&narrative[..end], TRUNCATED]);
    }
    Ok(text + &list + CLOSING)
}

/// As many of the newest archives as fit in `room` bytes, with their first prompts if those fit too.
pub fn listing(outline: &Outline, archives: &[Archive], room: usize) -> Result<String> {
    let fitting = (room.saturating_sub(LIST.len()) / ID_LINE_BYTES).min(archives.len());
    if fitting == 0 {
        return Ok(String::new());
    }
    let spare = (room - LIST.len()) / fitting - ID_LINE_BYTES;
    let mut text = String::from(LIST);
    for archive in &archives[archives.len() - fitting..] {
        text.extend(["\n- ", &archive.id]);
        if let Some(prompt) = first_prompt(outline, archive)?.filter(|_| spare > 20) {
            text.extend([" ", &prompt[..prompt.floor_char_boundary(spare - 1)]]);
        }
    }
    Ok(text)
}

fn first_prompt(outline: &Outline, archive: &Archive) -> Result<Option<String>> {
    let is_prompt = |&at: &usize| outline.entry(at).is_prompt();
    let may_show =
        |at: &usize| !outline.edits.contains_key(at) && outline.entry(*at).tokens <= LONGEST_PROMPT_TOKENS;
    let Some(at) = archive.entries.clone().find(is_prompt).filter(may_show) else { return Ok(None) };
    let read = |entry: &Entry| SearchableText::of(entry, OutputSource::default());
    let prompt = outline.session.with_entry(outline.branch[at], read)?;
    let prompt = prompt.map(|prompt| outline.masked(&prompt.text)).transpose()?;
    Ok(prompt.map(|text| escape_tags(&shared::text::one_line(shared::text::head(&text, 400), 80))))
}
