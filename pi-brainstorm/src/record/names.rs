//! Slugs, titles and folder names, spelled as the original spells them.

/// `text` as part of a file or folder name.
pub fn slug(text: &str) -> String {
    let kept = |c: char| c.is_ascii_alphanumeric() || c == '-' || ('\u{4e00}'..='\u{9fff}').contains(&c);
    let words: Vec<&str> = text.split(|c| !kept(c)).filter(|word| !word.is_empty()).collect();
    let slug: String = words.join("_").chars().take(60).collect();
    if slug.is_empty() { "unknown".into() } else { slug.to_ascii_lowercase() }
}

/// `text` on one line, so that it cannot start an index row, a heading or an escape sequence.
pub fn line(text: &str) -> String {
    shared::text::one_line(&text.replace(|c: char| c.is_ascii_control(), " "), usize::MAX)
}

/// A meeting's title: one line of at most 80 UTF-16 units.
pub fn title(text: &str) -> String {
    let mut units = 0;
    let fits = |c: &char| {
        units += c.len_utf16();
        units <= 80
    };
    let title: String = line(text).chars().take_while(fits).collect();
    if title.is_empty() { "Untitled meeting".into() } else { title }
}

/// The folder name of a meeting with this title, begun on `date`.
pub fn titled_folder(date: &str, title: &str) -> String {
    format!("{date}-{}", slug(title).chars().take(40).collect::<String>())
}

/// The local date and time, as `strftime` spells `format`.
pub fn local_now(format: &str) -> String {
    jiff::ZonedDateTime::now().strftime(format).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_match_the_original() {
        for (text, expected) in [
            ("Round 1", "round_1"),
            ("Night-Owl 2.5", "night-owl_2_5"),
            ("設計 デザイン", "設計"),
            ("Кэш", "unknown"),
            ("__a__b__", "a_b"),
            ("../../etc", "etc"),
        ] {
            assert_eq!(slug(text), expected);
        }
        // Truncation comes after trimming, so a slug may end in an underscore.
        assert_eq!(slug(&format!("{} b", "a".repeat(59))), format!("{}_", "a".repeat(59)));
    }

    #[test]
    fn titles_are_one_short_line() {
        assert_eq!(title(" a\n\x1b\tb "), "a b");
        assert_eq!(title("\n"), "Untitled meeting");
        assert_eq!(title(&format!("a{}", "😀".repeat(50))).encode_utf16().count(), 79);
    }

    #[test]
    fn any_text_gives_a_harmless_name() {
        let mut rng = fastrand::Rng::with_seed(7);
        let alphabet: Vec<char> = "aZ0_-./\\: \n\0\u{9b}\u{2028}缓é😀".chars().collect();
        for _ in 0..2000 {
            let text: String = (0..rng.usize(..90)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let slug = slug(&text);
            assert!((1..=60).contains(&slug.chars().count()), "{text:?}");
            assert!(slug.chars().all(|c| "az0_-缓unkow".contains(c)), "{text:?}");
            assert!(!line(&text).contains(|c: char| c.is_control() || c == '\u{2028}'), "{text:?}");
        }
    }
}
