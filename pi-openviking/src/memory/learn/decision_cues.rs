//! Sentences that sound like decisions. They are remembered at once, with no chat model, because a
//! session may end before one could read it.

use crate::session::transcript::TranscriptItemKind;

const SHORTEST: usize = 12;
const LONGEST: usize = 400;

/// Whoever says one of these states something that lasts.
#[rustfmt::skip]
const FIRM: &[&str] = &[
    " decided ", " decision ", " agreed ", " settled on ", " we chose ", " i chose ", " go with ", " going with ",
    " went with ", " from now on ", " going forward ", " root cause ", " we will use ", " we'll use ",
    " let's use ", " stick with ", " standardize on ", " standardise on ",
    "决定", "约定", "敲定", "今后", "以后都", "从现在起", "根本原因", "采用", "改用",
];
/// From the user, these may be a decision or just the next chore.
#[rustfmt::skip]
const TENTATIVE: &[&str] = &[
    " let's ", " we'll ", " we will ", " we should ", " we use ", " we are using ", " we're using ", " always ",
    " never ", " must ", " prefer ", " instead of ", " rather than ", " switch to ", " convention ", " remember ",
    "我们用", "就用", "必须", "不要", "一律", "统一", "记住", "而不是",
];
/// These make a sentence a question or a guess.
#[rustfmt::skip]
const UNSURE: &[&str] = &[
    " not decided ", " haven't decided ", " no decision ", " if ", " whether ", " maybe ", " could ", " might ",
    " what ", " remind me ", "如果", "是否", "也许", "还没", "什么", "吗",
];

#[derive(Debug, PartialEq, Eq)]
pub struct Cue {
    pub sentence: String,
    /// The cue is kept even after a model has read the same entries.
    pub is_firm: bool,
}

/// The sentences of `text` outside code blocks and quotations.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split("```").step_by(2).flat_map(str::lines).filter(|line| !line.starts_with('>'));
    let parts = lines.flat_map(|line| line.split_inclusive(['。', '！', '？']));
    let split_after = |end| move |part| str::split_inclusive(part, end);
    let parts = parts.flat_map(split_after(". ")).flat_map(split_after("? ")).flat_map(split_after("! "));
    parts.map(|sentence| {
        let mut rest = sentence.trim();
        // A dash is a bullet only before a space. In `-1` and `--force` it belongs to the sentence.
        while let Some(shorter) = rest.strip_prefix(['*', '#', ' ']).or_else(|| rest.strip_prefix("- ")) {
            rest = shorter;
        }
        rest
    })
}

pub fn cues(kind: TranscriptItemKind, text: &str) -> Vec<Cue> {
    // What Pi expands into a prompt, a skill or a file, is not the user's own word.
    if !matches!(kind, TranscriptItemKind::User | TranscriptItemKind::Assistant) || text.starts_with("<skill")
    {
        return Vec::new();
    }
    let text = text.rsplit("</file>").next().unwrap_or(text);
    let cue = |sentence: &str| {
        if !(SHORTEST..=LONGEST).contains(&sentence.chars().count()) || sentence.ends_with(['?', '？']) {
            return None;
        }
        let plain = sentence.to_lowercase().replace('’', "'").replace(['.', ',', ':', ';', '!', '*'], " ");
        let plain = format!(" {plain} ");
        let has = |cues: &[&str]| cues.iter().any(|cue| plain.contains(cue));
        let is_firm = has(FIRM);
        let is_tentative = kind == TranscriptItemKind::User && (has(TENTATIVE) || plain.starts_with(" use "));
        ((is_firm || is_tentative) && !has(UNSURE)).then(|| Cue { sentence: sentence.into(), is_firm })
    };
    sentences(text).filter_map(cue).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decisions_are_picked_and_questions_code_and_chatter_are_not() {
        let picked = |kind, text| {
            cues(kind, text).into_iter().map(|cue| (cue.sentence, cue.is_firm)).collect::<Vec<_>>()
        };
        let text = "Thanks. We decided to keep v1.2 of the API. Have we decided on a name?\n\
                    ```\n// we decided to skip this\n```\nNever push to the release branch.\n缓存我们决定放在本地磁盘上。好吗？";
        let expected = [
            ("We decided to keep v1.2 of the API.".to_owned(), true),
            ("Never push to the release branch.".into(), false),
            ("缓存我们决定放在本地磁盘上。".into(), true),
        ];
        assert_eq!(picked(TranscriptItemKind::User, text), expected);
        assert_eq!(picked(TranscriptItemKind::Assistant, text).len(), 2);
        assert_eq!(picked(TranscriptItemKind::User, "- -1 must mean no limit")[0].0, "-1 must mean no limit");
        assert!(picked(TranscriptItemKind::Output, text).is_empty());
        assert!(picked(TranscriptItemKind::User, "Tell me what we decided about the cache.").is_empty());
    }
}
