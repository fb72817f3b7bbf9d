//! Writes the commands that messages tell the user to run. A skill's name may come from a stranger.

use itertools::Itertools;
use shared::text;

/// `text` as one word for a shell.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:@#~+=".contains(c);
    let text = text::one_line(text, 500);
    if text.chars().all(is_plain) && !text.starts_with('#') {
        text
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}

/// The command that pulls `names`. `flags` is empty or starts with a space.
pub fn pull(names: &[String], flags: &str) -> String {
    let end_of_flags = if names.iter().any(|name| name.starts_with('-')) { " --" } else { "" };
    format!("skill-hub pull{flags}{end_of_flags} {}", names.iter().map(|name| word(name)).join(" "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_neither_a_flag_nor_a_command() {
        let names = ["--force".into(), "a'; b".into()];
        assert_eq!(super::pull(&names, " --global"), r"skill-hub pull --global -- --force 'a'\''; b'");
    }
}
