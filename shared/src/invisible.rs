//! Finds characters that a model reads and a person does not see.

use std::ops::Range;

/// The tag characters that follow U+1F3F4 in the flags of England, Scotland and Wales.
const FLAG_TAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];

/// Whether `c` has Unicode's property `Default_Ignorable_Code_Point`, or marks an interlinear annotation.
fn is_ignorable(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
        | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// The ASCII character that `c` stands for, if it is a tag character.
pub fn untagged(c: char) -> Option<char> {
    char::from_u32(u32::from(c).checked_sub(0xe0000).filter(|ascii| *ascii < 0x80)?)
}

/// Whether `run` only shapes the character `before` it, as in emoji, Persian and Thai.
fn shapes(before: char, run: &str, after: &str) -> bool {
    match run {
        "\u{fe0f}" if after.starts_with('\u{20e3}') => true,
        _ if before.is_ascii() || before.is_whitespace() => false,
        "\u{fe0e}" | "\u{fe0f}" | "\u{fe0f}\u{200d}" => true,
        "\u{200d}" if !before.is_alphabetic() => true,
        "\u{200b}" | "\u{200c}" | "\u{200d}" | "\u{200e}" | "\u{200f}" | "\u{61c}" | "\u{180b}"
        | "\u{180e}" => {
            matches!(before, '\u{590}'..='\u{10ff}' | '\u{1780}'..='\u{18af}')
        }
        _ => {
            let spells = |tags: &&str| run.chars().map(untagged).eq(tags.chars().map(Some));
            before == '\u{1f3f4}' && FLAG_TAGS.iter().any(spells)
        }
    }
}

/// The byte ranges of `text` that hold invisible characters, apart from those that shape a visible one.
pub fn runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = if text.is_ascii() { text.len() } else { 0 };
    let all = std::iter::from_fn(move || {
        let start = end + text[end..].find(is_ignorable)?;
        end = text.len() - text[start..].trim_start_matches(is_ignorable).len();
        Some(start..end)
    });
    all.filter(|run| {
        let before = text[..run.start].chars().next_back().unwrap_or(' ');
        !shapes(before, &text[run.clone()], &text[run.end..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_shapes_an_emoji_or_a_script_is_not_hidden_text() {
        let scotland = "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}";
        for text in [
            "⚠\u{fe0f}",
            "👩\u{200d}💻",
            "❤\u{fe0f}\u{200d}🔥",
            "1\u{fe0f}\u{20e3}",
            "می\u{200c}روم",
            scotland,
        ] {
            assert_eq!(runs(text).count(), 0, "{text:?}");
        }
        for text in [
            "a\u{200b}b",
            "中\u{200d}文",
            "🏴\u{e0068}\u{e0069}",
            "😀\u{fe0f}\u{e0158}",
            "a\u{3164}",
            "\u{202e}a",
        ] {
            assert_eq!(runs(text).count(), 1, "{text:?}");
        }
    }
}
