//! What a seat says it believes: the closing lines of its reply, read as models really write them.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::record::names;

/// A longer "position" is an essay, which cannot be compared with another.
const LONGEST_POSITION: usize = 500;

/// The position a reply states. Whatever it does not state stays `None`: nothing is guessed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stance {
    pub position: Option<String>,
    /// From 0 to 100.
    pub confidence: Option<u8>,
    /// Why the seat kept or changed its position.
    pub because: Option<String>,
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[ \t#*_`+-]*(?:[0-9]\. )?[*_]*((?i-u:(?:final |my )?position|confidence|because)|立场|信心|置信度|原因)[*_` ]*(?:[:：]|$)(.*)",
    )
});
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([0-9]+(?:\.[0-9]+)?) *(%|(?:/|out of) *([0-9]+))?(-[0-9])?"));
/// Words that point at an answer without giving one. Two seats can write the same ones and mean
/// different things, so they are no position.
static POINTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u:\b)peer [a-p](?-u:\b)",
        r"|^(?:i |we )?(?:all |fully |completely |broadly |also |still )?(?:agreed?|concur)",
        r"(?:$|[,;!.]| with (?:you|every|all|both|the (?:other|group|panel|majority|consensus|above|rest)|my (?:peer|colleague)))",
        r"|^(?:unchanged|no change|(?:the )?same(?: as (?:before|above|my|the other|last).*)?|as (?:above|before)|see above|n/a|undecided)$",
        r"|^我?(?:也|完全)?(?:同意|赞同)(?:$|大家|各位|以上|上述|其他)|^(?:同上|不变|保持不变|立场不变)$",
        // Small models hand the instruction back.
        r"|your answer in one",
    ))
});

impl Stance {
    /// Read the last `POSITION`, `CONFIDENCE` and `BECAUSE` lines of a reply.
    ///
    /// The last line of a reply that was cut off may be half a sentence, and is left out.
    pub fn parse(reply: &str, cut_off: bool) -> Self {
        let reply = if cut_off { reply.rsplit_once('\n').map_or("", |(whole, _)| whole) } else { reply };
        let mut stance = Self::default();
        let mut lines = reply.lines().filter(|line| !line.trim().is_empty()).peekable();
        while let Some(line) = lines.next() {
            let Some(field) = FIELD.captures(line) else { continue };
            let mut value = unadorned(&field[2]);
            if value.is_empty() {
                value = lines.next_if(|next| !FIELD.is_match(next)).map(unadorned).unwrap_or_default();
            }
            match field[1].to_ascii_lowercase().as_str() {
                "confidence" | "信心" | "置信度" => stance.confidence = confidence(&value),
                "because" | "原因" => {
                    stance.because = Some(value)
                        .filter(|value| !value.is_empty() && !value.starts_with("in one sentence"));
                }
                _ => stance.position = Some(value).filter(|value| is_answer(value)),
            }
        }
        stance
    }

    /// The position in the form in which two are compared.
    pub fn key(&self) -> Option<String> {
        self.position.as_deref().map(key)
    }
}

/// Case, spacing, emphasis, quotation marks and a final full stop do not make another answer.
/// All other punctuation does: `C`, `C++` and `C#` differ, as do `1.5` and `15`.
fn key(position: &str) -> String {
    let plain = position.to_lowercase().replace(['*', '`', '"', '“', '”', '「', '」'], "").replace('’', "'");
    names::line(&plain).trim_end_matches(['.', '!', '。', '！', ' ']).to_owned()
}

fn unadorned(value: &str) -> String {
    let line = names::line(value);
    let bare = line.trim_matches(['*', ' ']);
    // The instruction shows each value in angle brackets, and some models keep them.
    bare.strip_prefix('<')
        .and_then(|rest| rest.strip_suffix('>'))
        .filter(|inner| !inner.contains('>'))
        .unwrap_or(bare)
        .to_owned()
}

fn is_answer(position: &str) -> bool {
    let key = key(position);
    key.chars().any(char::is_alphanumeric)
        && key.chars().count() <= LONGEST_POSITION
        && !POINTER.is_match(&key)
}

fn confidence(value: &str) -> Option<u8> {
    // A range, such as the "0-100" of the instruction echoed back, is not a number.
    let found = NUMBER.captures(value).filter(|found| found.get(4).is_none())?;
    let number: f64 = found[1].parse().ok()?;
    let percent = match (found.get(2), found.get(3)) {
        (_, Some(scale)) => number * 100.0 / scale.as_str().parse::<f64>().ok()?,
        (None, _) if found[1].contains('.') && number <= 1.0 => number * 100.0,
        _ => number,
    };
    (0.0..=100.0).contains(&percent).then(|| percent.round() as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(reply: &str) -> Option<String> {
        Stance::parse(reply, false).position
    }

    #[test]
    fn reads_the_lines_however_they_are_dressed() {
        for reply in [
            "Text.\n\nPOSITION: Use SQLite.\nCONFIDENCE: 80",
            "**Position:** Use SQLite.\r\n**Confidence**: 80%\r\n",
            "- position: **Use SQLite.**\n- confidence: 0.8",
            "## Final position\n\nUse SQLite.\n\n## Confidence\n8/10",
            "POSITION: <Use SQLite.>\nCONFIDENCE: <80>",
            "立场：Use SQLite.\n信心：80（较高）",
            "POSITION: Use files.\nOn reflection:\n```\nPOSITION: Use SQLite.\nCONFIDENCE: 80\n```",
            "POSITION: Use SQLite.\nCONFIDENCE: 80\n> POSITION: a peer's, quoted",
        ] {
            let stance = Stance::parse(reply, false);
            assert_eq!(
                (stance.position.as_deref(), stance.confidence),
                (Some("Use SQLite."), Some(80)),
                "{reply}"
            );
        }
    }

    #[test]
    fn invents_nothing() {
        assert_eq!(Stance::parse("My position is that we should wait.", false), Stance::default());
        for bad in ["high", "0-100", "250", "3/0"] {
            assert_eq!(Stance::parse(&format!("CONFIDENCE: {bad}"), false).confidence, None, "{bad}");
        }
        assert_eq!(Stance::parse("Text.\nPOSITION: Do not", true).position, None);
    }

    #[test]
    fn pointing_at_an_answer_is_not_giving_one() {
        for pointer in [
            "I agree.",
            "I fully agree with the others",
            "Agreed, well put",
            "What Peer B said",
            "Same as before.",
            "我同意大家的看法",
            "<your answer in one sentence>",
            "...",
        ] {
            assert_eq!(position(&format!("POSITION: {pointer}")), None, "{pointer}");
        }
        for answer in ["Agree on a schema first", "Use peer review", "Same-origin cookies", "No"] {
            assert_eq!(position(&format!("POSITION: {answer}")).as_deref(), Some(answer));
        }
    }

    #[test]
    fn only_dress_is_ignored_in_a_comparison() {
        assert_eq!(key("Use  `SQLite`."), key("“use sqlite”"));
        for (a, b) in
            [("Use C", "Use C++"), ("Use C#", "Use C++"), ("1.5 GB", "15 GB"), ("Ship it", "Do not ship it")]
        {
            assert_ne!(key(a), key(b));
        }
    }
}
