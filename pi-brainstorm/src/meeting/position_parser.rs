//! Parses the `POSITION`, `CONDITIONS`, `CONFIDENCE` and `BECAUSE` lines of a reply, however a model formats them.

use regex::regex;
use serde::{Deserialize, Serialize};

use super::indirect_positions::{self, PositionReference};
use super::options;
use crate::record::names;

/// A longer "position" is an essay, which cannot be compared with another.
const LONGEST_POSITION: usize = 500;

/// The position a reply states. Whatever it does not state stays `None`: nothing is guessed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stance {
    pub position: Option<String>,
    /// What the seat's answer depends on. Seats that differ only in this hold the same position.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<String>,
    /// From 0 to 100.
    pub confidence: Option<u8>,
    /// Why the seat kept or changed its position.
    pub because: Option<String>,
    /// Whether the confidence is low but not one number, such as "low" or "20-30".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub doubts: bool,
}

impl Stance {
    /// Reads the last line of each kind in a reply.
    ///
    /// The last line of a reply that was cut off may be half a sentence, and is left out.
    /// `earlier` holds the seat's own positions so far, oldest first, to which it may refer. A position
    /// that chooses one of the `options` becomes that option.
    pub fn parse(reply: &str, cut_off: bool, earlier: &[Option<&str>], options: &[String]) -> Self {
        let reply = if cut_off { reply.rsplit_once('\n').map_or("", |(whole, _)| whole) } else { reply };
        let labelled = regex!(
            r"^[ \t#*_`+-]*(?:[0-9]\. )?[*_]*((?i-u:(?:final |my )?position|conditions?|confidence|because)|立场|条件|信心|置信度|原因)[*_` ]*(?:[(（][^)）]{0,20}[)）][*_` ]*)?(?:[:：]|$)(.*)"
        );
        let bullet = regex!(r"^[ \t]*(?:[-*+•]|[0-9]+[.)]) +");
        // Some models put several labels on one line. Each pass of this pattern moves one to its own line.
        let run_on = regex!(
            r"(?m)^([ *]*(?:POSITION|Position|CONDITIONS|CONFIDENCE|Confidence)[*]*:.*?)[ ,;|]+([*]*(?:CONDITIONS|Conditions|CONFIDENCE|Confidence|BECAUSE|Because)[*]*:)"
        );
        let reply =
            (0..3).fold(reply.to_owned(), |reply, _| run_on.replace_all(&reply, "$1\n$2").into_owned());
        let mut stance = Self::default();
        let mut lines = reply.lines().filter(|line| !line.trim().is_empty()).peekable();
        let mut in_code = false;
        while let Some(line) = lines.next() {
            in_code ^= line.trim_start().starts_with("```");
            let Some(field) = labelled.captures(line) else { continue };
            // `position: absolute;` is CSS.
            if field[1].starts_with(char::is_lowercase) && (in_code || line.trim_end().ends_with(';')) {
                continue;
            }
            let mut value = strip_markup(&field[2]);
            // A value may begin on the next line, be wrapped, or be a list.
            while let Some(more) = lines.next_if(|next| {
                let continues = value.is_empty()
                    || bullet.is_match(next)
                    || next.trim_start().starts_with(char::is_lowercase);
                let ends_value = labelled.is_match(next) || next.contains("```");
                continues && !ends_value && value.len() <= 4 * LONGEST_POSITION
            }) {
                let separator = if bullet.is_match(more) { "; " } else { " " };
                let joiner = if value.is_empty() { "" } else { separator };
                value = [&value, joiner, &strip_markup(&bullet.replace(more, ""))].concat();
            }
            match field[1].to_ascii_lowercase().as_str() {
                "confidence" | "信心" | "置信度" => {
                    stance.confidence = confidence(&value);
                    stance.doubts = stance.confidence.is_none() && is_low(&value);
                }
                "condition" | "conditions" | "条件" => {
                    let is_none =
                        regex!(r"^(?:none|n/a|no conditions?|无|没有|[-–—]*)$").is_match(&key(&value));
                    stance.conditions = Some(value).filter(|_| !is_none);
                }
                "because" | "原因" => {
                    stance.because = Some(value)
                        .filter(|value| !value.is_empty() && !value.starts_with("in one sentence"));
                }
                _ => {
                    let key = key(&value);
                    let comparable =
                        key.chars().any(char::is_alphanumeric) && key.chars().count() <= LONGEST_POSITION;
                    let position = match indirect_positions::read(&key) {
                        // An option may read like a reference, as `agree` does.
                        _ if options::choice(&value, options).is_some() => Some(value.as_str()),
                        None => comparable.then_some(value.as_str()),
                        Some(PositionReference::OwnFirst) => earlier.first().copied().flatten(),
                        Some(PositionReference::OwnLast) => earlier.last().copied().flatten(),
                        Some(PositionReference::Elsewhere) => None,
                    };
                    stance.position = position.map(str::to_owned);
                }
            }
        }
        options::apply(&mut stance, options);
        stance
    }
}

/// Normalises a position for comparison: case, spacing, emphasis, quotation marks and a final full stop go.
/// Other punctuation stays, since `C`, `C++` and `C#` differ, as do `1.5` and `15`.
pub(super) fn key(position: &str) -> String {
    let plain = without_emphasis_and_quotes(&position.to_lowercase());
    names::line(&plain).trim_end_matches(['.', '!', '。', '！', ' ']).to_owned()
}

pub(super) fn without_emphasis_and_quotes(text: &str) -> String {
    text.replace(['*', '`', '"', '“', '”', '「', '」'], "").replace('’', "'")
}

fn strip_markup(value: &str) -> String {
    let line = names::line(value);
    let bare = line.trim_matches(['*', ' ']);
    // The instruction shows each value in angle brackets, and some models keep them.
    let inner = bare.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    inner.filter(|inner| !inner.contains('>')).unwrap_or(bare).to_owned()
}

fn confidence(value: &str) -> Option<u8> {
    let number = regex!(r"^[^0-9]{0,20}([0-9]+(?:\.[0-9]+)?) *(%|(?:/|out of) *([0-9]+))?(-[0-9])?");
    // A range, such as the "0-100" of the instruction echoed back, is not a number.
    let found = number.captures(value).filter(|found| found.get(4).is_none())?;
    let number: f64 = found[1].parse().ok()?;
    let percent = match (found.get(2), found.get(3)) {
        (_, Some(scale)) => number * 100.0 / scale.as_str().parse::<f64>().ok()?,
        (None, _) if found[1].contains('.') && number <= 1.0 => number * 100.0,
        _ => number,
    };
    (0.0..=100.0).contains(&percent).then(|| percent.round() as u8)
}

/// Whether a confidence that is not one number is a low one: in words, or a range that ends by 50.
fn is_low(value: &str) -> bool {
    let top = regex!(r"[0-9%]-([0-9].*)").captures(value).and_then(|range| confidence(&range[1]));
    top.is_some_and(|top| top <= 50)
        || regex!("low|weak|unsure|uncertain|not |低|不").is_match(&value.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(reply: &str) -> Option<String> {
        Stance::parse(reply, false, &[], &[]).position
    }

    #[test]
    fn reads_the_lines_however_they_are_formatted() {
        for reply in [
            "Text.\n\nPOSITION: Use SQLite.\nCONFIDENCE: 80",
            "**Position:** Use SQLite.\r\n**Confidence**: 80%\r\n",
            "- position: **Use SQLite.**\n- confidence: 0.8",
            "## Final position\n\nUse SQLite.\n\n## Confidence\n8/10",
            "POSITION: Use SQLite. CONFIDENCE: 80, BECAUSE: it is small",
            "POSITION: Use SQLite.\nCONFIDENCE (0-100): about 80\n```css\nposition: fixed\n```\nposition: absolute;",
            "POSITION: Use\nSQLite.\nPOSITION:\n1. Use SQLite.\nCONFIDENCE: High (80)",
            "Position: Use SQLite. Confidence: 80% In this case",
            "POSITION: <Use SQLite.>\nCONFIDENCE: <80>",
            "立场：Use SQLite.\n信心：80（较高）",
            "POSITION: Use files.\nOn reflection:\n```\nPOSITION: Use SQLite.\nCONFIDENCE: 80\n```",
            "POSITION: Use SQLite.\nCONFIDENCE: 80\n> POSITION: a peer's, quoted",
        ] {
            let stance = Stance::parse(reply, false, &[], &[]);
            assert_eq!(
                (stance.position.as_deref(), stance.confidence),
                (Some("Use SQLite."), Some(80)),
                "{reply}"
            );
        }
    }

    #[test]
    fn conditions_are_kept_beside_the_position() {
        for (lines, conditions) in [
            ("POSITION: Do not merge\nCONDITIONS: Fix the query first.", Some("Fix the query first.")),
            ("POSITION: Do not merge | CONDITIONS: a test | CONFIDENCE: 9 | BECAUSE: none", Some("a test")),
            ("POSITION: Do not merge\n**Conditions:**\n- a test\n- a lock", Some("a test; a lock")),
            ("POSITION: Do not merge\nCONDITIONS: None.", None),
            ("立场：Do not merge\n条件：无", None),
        ] {
            let stance = Stance::parse(lines, false, &[], &[]);
            assert_eq!(
                (stance.position.as_deref(), stance.conditions.as_deref()),
                (Some("Do not merge"), conditions)
            );
        }
    }

    #[test]
    fn invents_nothing() {
        assert_eq!(Stance::parse("My position is that we should wait.", false, &[], &[]), Stance::default());
        for bad in ["high", "0-100", "250", "3/0"] {
            assert_eq!(
                Stance::parse(&format!("CONFIDENCE: {bad}"), false, &[], &[]).confidence,
                None,
                "{bad}"
            );
        }
        assert_eq!(Stance::parse("Text.\nPOSITION: Do not", true, &[], &[]).position, None);
    }

    #[test]
    fn a_reference_to_another_answer_is_no_position() {
        for pointer in [
            "I agree.",
            "I fully agree with the others",
            "Agreed, well put",
            "What Peer B said",
            "Same as before.",
            "我同意大家的看法",
            "<your answer in one sentence>",
            "...",
            "<one line>",
            "I have changed my position",
            "I keep my position",
            "Same as the others",
        ] {
            assert_eq!(position(&format!("POSITION: {pointer}")), None, "{pointer}");
        }
        for answer in [
            "Agree on a schema first",
            "Use peer review",
            "Same-origin cookies",
            "No",
            "Keep it",
            "Keep the current view layer",
            "保持现状",
        ] {
            assert_eq!(position(&format!("POSITION: {answer}")).as_deref(), Some(answer));
        }
    }

    #[test]
    fn keeping_a_position_means_the_seats_own() {
        let kept = |words| {
            Stance::parse(&format!("POSITION: {words}"), false, &[Some("first"), Some("last")], &[]).position
        };
        for words in [
            "I maintain my previous position.",
            "Unchanged",
            "No change",
            "My stance has not changed",
            "维持原立场",
            "保持不变",
        ] {
            assert_eq!(kept(words).as_deref(), Some("last"), "{words}");
        }
        assert_eq!(kept("I stand by my original answer").as_deref(), Some("first"));
        for words in ["I do not maintain my position", "I hold the same view as the others", "我改变立场"]
        {
            assert_eq!(kept(words), None, "{words}");
        }
    }

    #[test]
    fn a_position_over_several_lines_is_read_whole() {
        assert_eq!(
            position("POSITION:\n- Add a cache\n- never in Redis\n- Confidence: 9").unwrap(),
            "Add a cache; never in Redis"
        );
        assert_eq!(
            position("POSITION: Add a cache, but\nnever in Redis\n\nThanks!").unwrap(),
            "Add a cache, but never in Redis"
        );
    }

    #[test]
    fn only_formatting_is_ignored_in_a_comparison() {
        assert_eq!(key("Use  `SQLite`."), key("“use sqlite”"));
        for (a, b) in
            [("Use C", "Use C++"), ("Use C#", "Use C++"), ("1.5 GB", "15 GB"), ("Ship it", "Do not ship it")]
        {
            assert_ne!(key(a), key(b));
        }
    }
}
