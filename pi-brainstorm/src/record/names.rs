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

/// The title of a meeting that has only a topic. A long one ends in an ellipsis, after a whole word.
pub fn title_of_topic(topic: &str) -> String {
    let (whole, fitting) = (line(topic), title(topic));
    if whole.len() <= fitting.len() {
        return fitting;
    }
    let room = fitting.floor_char_boundary(fitting.len() - 1);
    format!("{}…", whole_words(&whole, room).trim_end_matches([' ', ',', ';', ':', '.', '，', '。']))
}

/// `text` up to the byte `end`, without a word that `end` would split. Chinese has no spaces, and may end anywhere.
fn whole_words(text: &str, end: usize) -> &str {
    let in_word = |c: char| (c.is_alphanumeric() && c < '\u{2e80}') || "'’-".contains(c);
    let kept = if text[end..].starts_with(in_word) { text[..end].trim_end_matches(in_word) } else { "" };
    if kept.is_empty() { &text[..end] } else { kept }
}

/// As [`titled_folder`], ending after a whole word.
pub fn folder_of_topic(date: &str, topic: &str) -> String {
    let slug = slug(topic);
    format!("{date}-{}", whole_words(&slug, shared::text::head(&slug, 40).len()).trim_end_matches('_'))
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
    fn a_long_topic_is_cut_between_words() {
        let topic =
            "Review this diff before merge. List findings with file, line and severity. Should it go in?";
        assert_eq!(
            title_of_topic(topic),
            "Review this diff before merge. List findings with file, line and severity…"
        );
        assert_eq!(folder_of_topic("D", topic), "D-review_this_diff_before_merge_list");
        assert_eq!(title_of_topic("Short?"), "Short?");
        for endless in ["缓", "x", "😀"] {
            assert!((79..=80).contains(&title_of_topic(&endless.repeat(99)).encode_utf16().count()));
        }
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
