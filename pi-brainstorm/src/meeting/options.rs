//! The fixed choices of `--options`, and which of them a `POSITION` line votes for.

use itertools::Itertools;
use regex::regex;
use shared::Problem;

use super::position_parser::{Stance, key, without_emphasis_and_quotes};
use crate::record::names;

const MOST_OPTIONS: usize = 16;
const LONGEST_OPTION: usize = 200;

/// The options as the user typed them: several values, or one with commas between.
pub fn parse(typed: &[String]) -> Result<Vec<String>, Problem> {
    let pieces = if let [list] = typed {
        list.split([',', '，']).collect()
    } else {
        typed.iter().map(String::as_str).collect_vec()
    };
    let options = pieces.into_iter().map(names::line).filter(|option| !option.is_empty()).collect_vec();
    let why = if typed.is_empty() {
        return Ok(options);
    } else if !(2..=MOST_OPTIONS).contains(&options.len()) {
        format!("a vote needs 2 to {MOST_OPTIONS} options")
    } else if let Some(twice) = options.iter().duplicates_by(|option| key(option)).next() {
        format!("{twice} is among the options twice")
    } else if options.iter().any(|option| option.chars().count() > LONGEST_OPTION) {
        format!("an option has at most {LONGEST_OPTION} characters")
    } else {
        return Ok(options);
    };
    Err(Problem::new("usage", why)
        .hint("write them as in --options Postgres,SQLite, in double quotes if they have spaces"))
}

/// Sets the position to the option that it chooses, and moves any words after that to the conditions. A position
/// that chooses none, or hedges between two, stays as it is and is not counted.
pub(super) fn apply(stance: &mut Stance, options: &[String]) {
    let Some((option, rest)) = stance.position.as_deref().and_then(|position| choice(position, options))
    else {
        return;
    };
    let conditions =
        [Some(rest), stance.conditions.take()].into_iter().flatten().filter(|text| !text.is_empty());
    stance.conditions = conditions.reduce(|first, second| format!("{first}; {second}"));
    stance.position = Some(option.clone());
}

pub(super) fn choice<'a>(position: &str, options: &'a [String]) -> Option<(&'a String, String)> {
    let plain = without_emphasis_and_quotes(position);
    let verb = regex!(
        r"(?i)^(?:(?:i |we )?(?:use|choose|pick|go with|prefer|adopt|recommend|vote for) |我?(?:选择?|使?用|采用|推荐) ?)?(?:option |方案 ?)?"
    );
    let qualifier = regex!(
        r"(?i)^(?:$| ?[,;:.!(，；：。！（]| [-–—] |[–—]| (?:if|only|but|with|because|since|unless|until|provided|as long as|once|after|for now)\b)"
    );
    let hedges = |rest: &str| {
        let rest = key(rest.trim_start_matches(|c: char| !c.is_alphanumeric()));
        regex!(r"^(?:(?:or|and)\b|或|no(?:$|[.,;!]))").is_match(&rest)
            || options.iter().any(|other| key(other) == rest)
    };
    let longest_first = options.iter().sorted_by_key(|option| std::cmp::Reverse(option.len()));
    let starts = [plain.trim(), &plain.trim()[verb.find(plain.trim())?.end()..]];
    starts.into_iter().cartesian_product(longest_first).find_map(|(text, option)| {
        let wanted = key(option);
        let (head, rest) = text.split_at(shared::text::head(text, wanted.chars().count()).len());
        // `1.5` is no vote for `1`, nor `Node.js` for `Node`.
        let goes_on = regex!(r"^[.,:][A-Za-z0-9]").is_match(rest);
        let is_chosen =
            head.to_lowercase() == wanted && qualifier.is_match(rest) && !hedges(rest) && !goes_on;
        is_chosen.then(|| (option, rest.trim_matches(|c| " ,;:.!-–—，；：。！".contains(c)).to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vote(options: &str, position: &str) -> Option<(String, String)> {
        choice(position, &parse(&[options.into()]).unwrap()).map(|(option, rest)| (option.clone(), rest))
    }

    #[test]
    fn an_option_is_found_with_its_conditions() {
        for (options, position, option, rest) in [
            ("Postgres,SQLite", "**sqlite**.", "SQLite", ""),
            ("Postgres, SQLite", "Use Postgres, not SQLite", "Postgres", "not SQLite"),
            ("merge,do not merge", "Do not merge until it is fixed.", "do not merge", "until it is fixed"),
            ("A,B", "Option B — if it is cheap", "B", "if it is cheap"),
            ("Postgres,SQLite", "Postgres (ORM support)", "Postgres", "(ORM support)"),
            ("C,C++", "C++", "C++", ""),
            ("use Redis,use files", "Use Redis", "use Redis", ""),
            ("合并，不合并", "不合并，除非修复注入", "不合并", "除非修复注入"),
        ] {
            assert_eq!(vote(options, position), Some((option.into(), rest.into())), "{position}");
        }
    }

    #[test]
    fn a_mention_is_no_vote() {
        for (options, position) in [
            ("Postgres,SQLite", "Not Postgres"),
            ("Postgres,SQLite", "Postgres or SQLite"),
            ("Postgres,SQLite", "Postgres, or SQLite"),
            ("Postgres,SQLite", "Postgres is too heavy"),
            ("Postgres,SQLite", "Postgres, SQLite"),
            ("Postgres,SQLite", "Postgres: no. SQLite."),
            ("A,B", "A third way"),
            ("yes,no", "No opinion"),
            ("1,2", "1.5"),
        ] {
            assert_eq!(vote(options, position), None, "{position}");
        }
    }

    #[test]
    fn an_option_may_read_like_a_reference_to_a_peer() {
        let options = parse(&["agree,同意,unchanged".into()]).unwrap();
        for option in &options {
            assert_eq!(
                Stance::parse(&format!("POSITION: {option}"), false, &[], &options).position.as_ref(),
                Some(option)
            );
        }
    }

    #[test]
    fn options_must_be_several_and_distinct() {
        assert!(["A", "A,a", ","].iter().all(|typed| parse(&[(*typed).into()]).is_err()));
        assert_eq!(parse(&["Yes, now".into(), "No".into()]).unwrap(), ["Yes, now", "No"]);
    }
}
