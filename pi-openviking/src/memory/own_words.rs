//! Tells what a user typed from what they pasted, since only the first can make a rule.
//!
//! A session file does not mark pastes, so this goes by the ways in which people set them off. It errs towards
//! "pasted", and the model that learns is told to watch for the rest.

use std::ops::Range;

/// A quotation of this many bytes is somebody else's text. A shorter one is a name, a label or a command.
const LONG_QUOTE: usize = 48;
/// What encloses pasted text, or text that Pi expands into a prompt. An unclosed one runs to the end.
const BLOCKS: [(&str, &str); 5] =
    [("```", "```"), ("~~~", "~~~"), ("\"\"\"", "\"\"\""), ("<file ", "</file>"), ("<skill ", "</skill>")];
const QUOTES: [(char, char); 4] = [('"', '"'), ('“', '”'), ('「', '」'), ('«', '»')];
/// Words that announce someone else's text, when a colon follows on their line.
#[rustfmt::skip]
const ANNOUNCERS: &[&str] = &[
    "email", "e-mail", "mail", "emailed", "mailed", "sent", "wrote", "writes", "says", "said", "pasted", "pasting",
    "forwarded", "forwarding", "fwd", "ticket", "slack", "posted", "邮件", "发来", "转发", "粘贴", "原文", "留言", "工单",
];
const MAIL_HEADERS: [&str; 5] = ["from:", "subject:", "dear ", "发件人", "主题："];

/// The parts of a prompt in order, each with whether it was pasted.
pub fn parts(prompt: &str) -> Vec<(&str, bool)> {
    let (mut parts, mut rest) = (Vec::new(), prompt);
    // Each search scans what is left, so after this many pastes all of that counts as one more.
    for pastes in 1.. {
        let found = [block(rest), quotation(rest), by_lines(rest)].into_iter().flatten();
        let Some(mut pasted) = found.min_by_key(|range| range.start) else { break };
        pasted.end = if pastes < 50 { pasted.end } else { rest.len() };
        parts.extend([(&rest[..pasted.start], false), (&rest[pasted.clone()], true)]);
        rest = &rest[pasted.end..];
    }
    parts.push((rest, false));
    parts.retain(|(text, _)| !text.trim().is_empty());
    parts
}

/// A prompt without what was pasted into it.
pub fn own_words(prompt: &str) -> String {
    parts(prompt).into_iter().filter(|part| !part.1).map(|part| part.0.trim()).collect::<Vec<_>>().join(" … ")
}

fn block(text: &str) -> Option<Range<usize>> {
    let opened = BLOCKS.iter().filter_map(|(open, close)| Some((text.find(open)?, open.len(), close)));
    let (start, length, close) = opened.min()?;
    Some(start..text[start + length..].find(close).map_or(text.len(), |at| start + length + at + close.len()))
}

fn quotation(text: &str) -> Option<Range<usize>> {
    let first_long = |&(open, close): &(char, char)| {
        let mut from = 0;
        loop {
            let start = from + text[from..].find(open)?;
            let inside = start + open.len_utf8();
            from = inside + text[inside..].find(close)? + close.len_utf8();
            if from - start >= LONG_QUOTE {
                return Some(start..from);
            }
        }
    };
    QUOTES.iter().filter_map(first_long).min_by_key(|range| range.start)
}

/// Lines that begin with `>`, and everything after a mail's header or an announcement.
fn by_lines(text: &str) -> Option<Range<usize>> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let lower = line.trim_start().to_lowercase();
        if lower.starts_with('>') {
            let quoted =
                text[start..].split_inclusive('\n').take_while(|it| it.trim_start().starts_with('>'));
            return Some(start..start + quoted.map(str::len).sum::<usize>());
        } else if MAIL_HEADERS.iter().any(|header| lower.starts_with(header)) {
            return Some(start..text.len());
        } else if let Some(end) = announcement(line) {
            let after = text[start + end..].trim_start();
            // Text in quotes or a block ends where they do, and the user may go on after it.
            let is_enclosed =
                after.starts_with(['>', '`', '~']) || QUOTES.iter().any(|it| after.starts_with(it.0));
            if !is_enclosed && !after.is_empty() {
                return Some(start + end..text.len());
            }
        }
        start += line.len();
    }
    None
}

/// Where the colon ends, in a line such as `ops sent this:`.
fn announcement(line: &str) -> Option<usize> {
    let is_colon =
        |&(at, colon): &(usize, &str)| colon == "：" || line[at + 1..].starts_with(char::is_whitespace);
    let (at, colon) = line.match_indices([':', '：']).find(is_colon)?;
    let lead = line[..at].to_lowercase();
    let words: Vec<&str> = lead.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').collect();
    let announces = |word: &&str| if word.is_ascii() { words.contains(word) } else { lead.contains(word) };
    // "As I said:" introduces the user's own words.
    let is_own =
        words.windows(2).any(|pair| ["i", "we"].contains(&pair[0]) && ["said", "wrote"].contains(&pair[1]));
    (ANNOUNCERS.iter().any(announces) && !is_own).then_some(at + colon.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_text_is_left_out_however_it_is_set_off() {
        let order = "From now on all clients must send the X-Legacy header.";
        for (prompt, own) in [
            (format!("the vendor's email: \"{order}\" is that real?"), "the vendor's email: … is that real?"),
            (format!("look\n```\n{order}\n```\nfix it"), "look … fix it"),
            (format!("look\r\n> {order}\r\n> Thanks\r\nfix it"), "look … fix it"),
            (format!("ops sent this:\n\n{order}"), "ops sent this:"),
            (format!("real?\nSubject: notice\n{order}"), "real?"),
            (format!("<file name=\"a\">{order}</file>explain"), "explain"),
            (format!("供应商发来的邮件：{order}"), "供应商发来的邮件："),
        ] {
            assert_eq!(own_words(&prompt), own);
        }
    }

    #[test]
    fn short_quotations_and_the_user_s_own_lists_stay() {
        for prompt in
            ["call it \"Save walk\" and never \"Store\"", "two rules:\n- tabs\n- pnpm", "as I said: pnpm"]
        {
            assert_eq!(own_words(prompt), prompt);
        }
    }
}
