//! Finds the comments, strings, numbers, keywords and calls in code.
//!
//! One pass with no grammar is enough for colours, and works on the fragments that sessions hold. Libraries with
//! full grammars must first compile them, which takes longer than a whole page may.

use std::ops::Range;

pub struct Syntax {
    /// The languages' names and the extensions of their files.
    names: &'static str,
    /// What opens and closes a comment. One that a line feed closes must follow a blank or begin its line.
    comments: &'static [(&'static str, &'static str)],
    /// The quotes of strings, longest first. Only a backtick or a triple quote spans lines.
    quotes: &'static [&'static str],
    keywords: &'static str,
}

const SLASHES: &[(&str, &str)] = &[("//", "\n"), ("/*", "*/")];
const HASH: &[(&str, &str)] = &[("#", "\n")];
const QUOTES: &[&str] = &["\"", "'"];

#[rustfmt::skip]
static SYNTAXES: [Syntax; 11] = [
    Syntax {
        names: "javascript typescript js jsx mjs cjs ts tsx mts cts vue svelte",
        comments: SLASHES, quotes: &["\"", "'", "`"],
        keywords: "as async await break case catch class const continue default delete do else enum export extends \
            false finally for from function if implements import in instanceof interface let new null of private \
            protected public readonly return static super switch this throw true try type typeof undefined var void \
            while yield",
    },
    Syntax {
        names: "rust rs",
        comments: SLASHES, quotes: &["\""],
        keywords: "as async await break const continue crate dyn else enum false fn for if impl in let loop match mod \
            move mut pub ref return self Self static struct super trait true type unsafe use where while",
    },
    Syntax {
        names: "go golang",
        comments: SLASHES, quotes: &["\"", "'", "`"],
        keywords: "break case chan const continue default defer else false for func go if import interface map nil \
            package range return select struct switch true type var",
    },
    Syntax {
        names: "c h cpp c++ cc hpp cs csharp java kotlin kt swift scala dart php zig",
        comments: SLASHES, quotes: QUOTES,
        keywords: "abstract auto bool boolean break case catch char class const continue default do double else enum \
            extends false final finally float for fun func function if implements import int interface let long \
            namespace new null nullptr override package private protected public return sizeof static struct switch \
            template this throw throws true try typedef unsigned using val var void while",
    },
    Syntax {
        names: "python py pyi",
        comments: HASH, quotes: &["\"\"\"", "'''", "\"", "'"],
        keywords: "and as assert async await break class continue def del elif else except False finally for from \
            global if import in is lambda None not or pass raise return self True try while with yield",
    },
    Syntax {
        names: "ruby rb elixir ex exs",
        comments: HASH, quotes: QUOTES,
        keywords: "begin case class def defmodule defp do else elsif end ensure false if module nil require rescue \
            return self true unless when while yield",
    },
    Syntax {
        names: "sh bash zsh fish shell console dockerfile makefile",
        comments: HASH, quotes: QUOTES,
        keywords: "case cd do done elif else esac export fi for function if in local return then while",
    },
    Syntax {
        names: "sql psql",
        comments: &[("--", "\n"), ("/*", "*/")], quotes: &["'"],
        keywords: "ALTER AND AS BY CREATE DELETE DROP FOR FROM GROUP HAVING IN INDEX INSERT INTO JOIN KEY LEFT LIMIT \
            NOT NULL ON OR ORDER PRIMARY SELECT SET TABLE UPDATE VALUES WHERE WITH",
    },
    Syntax { names: "json jsonc jsonl css scss", comments: SLASHES, quotes: QUOTES, keywords: "false null true" },
    Syntax { names: "yaml yml toml ini env", comments: HASH, quotes: QUOTES, keywords: "false null true" },
    Syntax { names: "html xml svg", comments: &[("<!--", "-->")], quotes: &["\""], keywords: "" },
];

impl Syntax {
    /// The syntax of a language, or of the file at a path.
    pub fn named(language: &str) -> Option<&'static Self> {
        let name = language.rsplit(['.', '/', '\\']).next()?.to_ascii_lowercase();
        SYNTAXES.iter().find(|syntax| syntax.names.split(' ').any(|known| known == name))
    }

    /// The byte range and CSS class of each token that has a colour.
    pub fn tokens(&self, text: &str) -> Vec<(Range<usize>, &'static str)> {
        let keywords: Vec<&str> = self.keywords.split(' ').collect();
        let (mut tokens, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let (length, class) = self.token(&text[..at], &text[at..], &keywords);
            tokens.extend(class.map(|class| (at..at + length, class)));
            at += length;
        }
        tokens
    }

    /// The length and class of the token that `rest` begins with.
    fn token(&self, before: &str, rest: &str, keywords: &[&str]) -> (usize, Option<&'static str>) {
        let word = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
        if !word.is_empty() {
            let class = match () {
                () if word.as_bytes()[0].is_ascii_digit() => Some("number"),
                () if keywords.contains(&word) && !before.ends_with(['.', '-', '/']) => Some("keyword"),
                () => rest[word.len()..].starts_with('(').then_some("call"),
            };
            return (word.len(), class);
        }
        let is_after_blank = before.chars().next_back().is_none_or(char::is_whitespace);
        for &(opening, closing) in self.comments {
            if rest.starts_with(opening) && (is_after_blank || closing != "\n") {
                let end = rest[opening.len()..].find(closing).map(|at| opening.len() + at + closing.len());
                return (end.unwrap_or(rest.len()), Some("comment"));
            }
        }
        // The apostrophe of "don't" opens nothing.
        let is_apostrophe = rest.starts_with('\'') && before.ends_with(char::is_alphanumeric);
        match self.quotes.iter().find(|quote| rest.starts_with(**quote) && !is_apostrophe) {
            Some(quote) => (string_length(rest, quote), Some("string")),
            None => (rest.ceil_char_boundary(1), None),
        }
    }
}

fn string_length(text: &str, quote: &str) -> usize {
    let spans_lines = quote == "`" || quote.len() == 3;
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == '\n' && !spans_lines {
            return at;
        } else if text[at..].starts_with(quote) {
            return at + quote.len();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens<'t>(language: &str, text: &'t str) -> Vec<(&'t str, &'static str)> {
        let found = Syntax::named(language).unwrap().tokens(text);
        found.into_iter().map(|(bytes, class)| (&text[bytes], class)).collect()
    }

    #[test]
    fn a_path_or_a_name_chooses_the_syntax() {
        assert_eq!(
            tokens("src/App.TSX", "const 名 = go(\"a\\\"//\", x.new, 12); // c"),
            [
                ("const", "keyword"),
                ("go", "call"),
                ("\"a\\\"//\"", "string"),
                ("12", "number"),
                ("// c", "comment")
            ]
        );
        assert_eq!(tokens("bash", "echo $# don't 'open\nfi"), [("'open", "string"), ("fi", "keyword")]);
        assert!(Syntax::named("notes.txt").is_none() && Syntax::named("").is_none());
    }
}
