//! Recognises a position that only refers to another, such as "I keep my position".
//!
//! Two seats can write the same reference and mean different things, so references are never compared.

use std::sync::LazyLock;

use regex::Regex;

pub enum PositionReference {
    /// "I keep my position."
    OwnLast,
    /// "I stand by my original answer."
    OwnFirst,
    /// "I agree with the others."
    Elsewhere,
}

/// Nouns for a position. A sentence made of one of them and only the words below is a reference.
const NOUNS: &str = "position|stance|view|opinion|answer|recommendation|立场|观点|看法|意见|结论";
const KEEPING: &str = "maintain(?:s|ed)?|keep(?:s|ing)?|kept|holds?|held|stand(?:s|ing)?|stick(?:ing)?|retain|reaffirm|remains?|stays?\
                       |same|unchanged|no change|(?:not|hasn't|haven't) changed|维持|保持|坚持|不变|[没未]有?改?变化?|相同|一致";
const FILLER: &str = "i|i'm|am|we|my|our|the|it|is|has|have|still|firm(?:ly)?|as|by|to|with|in|from|of|before|previous|prior|earlier\
                      |last|current|stated|original|initial|first|round|cycle|[0-9]|我们?|的|仍然?|依然|继续|原[有来先]?|[之先此]前|上一?轮|[与和]";
const OTHER: &str = "not|do|don't|no|longer|changed?|revised?|withdraw|concede|adopt|accept|share|support|now|a|new|your|their\
                     |others?|peers?|panel|group|majority|consensus|above|改变|放弃|接受|支持|同意|不再?|大家|多数|其他人?";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

fn made_of(lists: &[&str]) -> Regex {
    pattern(&format!("^(?:(?:{})[ ,，;:-]*)+$", lists.join("|")))
}

static NOUN: LazyLock<Regex> = LazyLock::new(|| pattern(NOUNS));
static KEEPS: LazyLock<Regex> = LazyLock::new(|| pattern(KEEPING));
static ABOUT_OWN: LazyLock<Regex> = LazyLock::new(|| made_of(&[NOUNS, KEEPING, FILLER]));
static ABOUT_ANY: LazyLock<Regex> = LazyLock::new(|| made_of(&[NOUNS, KEEPING, FILLER, OTHER]));
static UNCHANGED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:(?:still |remains )?(?:unchanged|no changes?|(?:the )?same)",
        r"(?: (?:as|from|since) (?:before|(?:in )?(?:the |my )?(?:last|previous) (?:time|round|cycle)|(?:in )?(?:round|cycle) [0-9]+))?",
        r"|as before|(?:保持|维持)?不变|同前)$",
    ))
});
static ELSEWHERE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u:\b)peer [a-p](?-u:\b)",
        r"|^(?:i |we )?(?:all |fully |completely |broadly |also |still )?(?:agreed?|concur)",
        r"(?:$|[,;!.]| with (?:you|every|all|both|the (?:other|group|panel|majority|consensus|above|rest)|my (?:peer|colleague)))",
        r"|^(?:(?:the )?same as (?:before|above|my|the other|last).*|as above|see above|n/a|undecided|同上)$",
        r"|^我?(?:也|完全)?(?:同意|赞同)(?:$|大家|各位|以上|上述|其他)",
        // Small models repeat the instruction instead of following it.
        r"|your answer in one|^(?:in )?(?:one|a) (?:short )?(?:line|sentence)$",
    ))
});

/// What the lower-case `words` refer to; `None` if they are a position of their own.
pub fn read(words: &str) -> Option<PositionReference> {
    let about_one = NOUN.is_match(words);
    if UNCHANGED.is_match(words) || (about_one && ABOUT_OWN.is_match(words) && KEEPS.is_match(words)) {
        let first = ["original", "initial", "first"].iter().any(|word| words.contains(word));
        return Some(if first { PositionReference::OwnFirst } else { PositionReference::OwnLast });
    }
    (ELSEWHERE.is_match(words) || (about_one && ABOUT_ANY.is_match(words)))
        .then_some(PositionReference::Elsewhere)
}
