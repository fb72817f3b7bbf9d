//! Parses a query of past sessions into parts: words, Chinese bigrams and joined identifiers.

use itertools::Itertools;
use shared::search::Term;
use shared::search::analysis::{self, Token};
use shared::search::identifiers::{self, WordPiece};

use super::dates::Period;
use crate::canonical::quoted;

/// A set of parts is a `u64` with a bit for each.
const MAX_PARTS: usize = 64;
/// The rest of a query is ignored. A pasted log shows its subject long before this.
const MAX_QUERY_BYTES: usize = 16 << 10;
const MAX_PHRASE_BYTES: usize = 400;

/// Forms of one word that a stemmer does not join.
#[rustfmt::skip]
const IRREGULAR: &[&[&str]] = &[
    &["begin", "began", "begun"], &["break", "broke", "broken"], &["bring", "brought"], &["build", "built"],
    &["buy", "bought"], &["catch", "caught"], &["child", "children"], &["choose", "chose", "chosen"],
    &["come", "came"], &["draw", "drew", "drawn"], &["eat", "ate"], &["feel", "felt"], &["find", "found"],
    &["forget", "forgot", "forgotten"], &["freeze", "froze", "frozen"], &["get", "got", "gotten"],
    &["give", "gave", "given"], &["go", "went", "gone"], &["grow", "grew", "grown"], &["hang", "hung"],
    &["hide", "hid", "hidden"], &["hold", "held"], &["index", "indices"], &["keep", "kept"],
    &["know", "knew", "known"], &["lose", "lost"], &["make", "made"], &["meet", "met"], &["pay", "paid"],
    &["person", "people"], &["rebuild", "rebuilt"], &["rewrite", "rewrote", "rewritten"], &["run", "ran"],
    &["say", "said"], &["see", "saw", "seen"], &["sell", "sold"], &["send", "sent"], &["spend", "spent"],
    &["take", "took", "taken"], &["teach", "taught"], &["tell", "told"], &["think", "thought"],
    &["throw", "threw", "thrown"], &["win", "won"], &["write", "wrote", "written"],
];

/// Words of almost any request to an agent. They count in ranking, but never towards a strong match.
const FILLER: &str = "add ahead already back bug call change check code commit continue earlier error explain fail \
    file find fix function get give go good great hello help hi issue keep know last let like look make need new next \
    now ok okay one previous problem read remember remind run same see session show solve still sure tell test thank \
    thing think time try up update use want way work write yes";
const FILLER_CHARACTERS: &str = "的了是我你他她它们吗呢吧啊怎么什这那个在和就都也又请帮";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueryPartKind {
    Word,
    /// A word or a pair of characters that says little.
    Filler,
    /// A word that is written as code is: `ECONNRESET`, `E0308`, `parseConfig`.
    Code,
    /// Two Chinese characters, which may well belong to two words.
    Pair,
    /// Two words that the query writes as one identifier or path.
    Joined,
    /// Two words side by side, which a session may write as one identifier.
    Adjacent,
}

#[derive(Debug, Clone)]
pub struct QueryPart {
    /// Forms of one word. A document scores for the one that it matches best.
    pub terms: Vec<Term>,
    pub kind: QueryPartKind,
    /// The folded word, if the part is one.
    pub word: String,
    /// `terms` are those of other words, as the typed one is in no session.
    pub is_corrected: bool,
    /// Of a query with too many parts, those with the longest text are kept, as the likeliest to be rare.
    length: usize,
}

impl QueryPart {
    pub fn weight(&self) -> f32 {
        match self.kind {
            QueryPartKind::Adjacent => 0.3,
            QueryPartKind::Pair => 0.7,
            _ if self.is_corrected => 0.7,
            _ => 1.0,
        }
    }
}

#[derive(Debug, Clone)]
pub struct HistoryQuery {
    pub text: String,
    /// Only passages from this period can match.
    pub period: Period,
    pub parts: Vec<QueryPart>,
    /// A hit must have one of these parts, so that an identifier is not found by one of its words alone.
    pub required: u64,
    /// A query of several parts in lower case and JSON-escaped, as a session file would have it.
    pub phrase: Option<String>,
}

impl HistoryQuery {
    pub fn parse(text: &str, period: Period) -> Self {
        let text = text[..text.floor_char_boundary(MAX_QUERY_BYTES)].trim();
        let parts = parts(text).into_iter().sorted_by_key(|part| part.kind == QueryPartKind::Adjacent);
        let mut parts = parts.unique_by(|part| part.terms[0]).collect_vec();
        if parts.len() > MAX_PARTS {
            let is_minor =
                |part: &QueryPart| matches!(part.kind, QueryPartKind::Adjacent | QueryPartKind::Filler);
            parts.sort_by_key(|part| (is_minor(part), std::cmp::Reverse(part.length)));
            parts.truncate(MAX_PARTS);
        }
        let mut query = Self { text: text.into(), period, parts, required: u64::MAX, phrase: None };
        let joined = query.parts_of_kind(|kind| kind == QueryPartKind::Joined);
        if joined != 0 && text.is_ascii() && !text.contains(char::is_whitespace) {
            query.required = joined | u64::from(analysis::tokens(text).count() == 1);
        }
        if query.parts.len() > 1 && text.len() <= MAX_PHRASE_BYTES {
            let written = quoted(&text.trim_matches('"').to_ascii_lowercase());
            query.phrase = Some(written[1..written.len() - 1].into());
        }
        query
    }

    pub fn is_corrected(&self) -> bool {
        self.parts.iter().any(|part| part.is_corrected)
    }

    /// The bit set of the parts whose kind is `wanted`.
    pub fn parts_of_kind(&self, wanted: impl Fn(QueryPartKind) -> bool) -> u64 {
        self.parts.iter().positions(|part| wanted(part.kind)).fold(0, |set, at| set | 1 << at)
    }
}

/// The sum of the `weights` of the query parts in the bit set `parts`.
pub fn total_weight(weights: &[f32], parts: u64) -> f32 {
    (0..weights.len()).filter(|at| parts >> at & 1 == 1).map(|at| weights[at]).sum()
}

fn parts(text: &str) -> Vec<QueryPart> {
    let filler = analysis::terms(FILLER);
    let irregular: Vec<Vec<Term>> =
        IRREGULAR.iter().map(|forms| forms.iter().filter_map(|form| Term::word(form)).collect()).collect();
    let (mut parts, mut previous) = (Vec::new(), None);
    identifiers::pieces(text, |piece| {
        let mut add = |terms: Vec<Term>, kind, word, length| {
            parts.push(QueryPart { terms, kind, word, is_corrected: false, length });
        };
        match piece {
            WordPiece::Token(Token::Word(word)) | WordPiece::CamelPart(word) => {
                let folded = analysis::fold(word);
                let term = Term::word(&folded);
                let before = std::mem::replace(&mut previous, term.map(|_| word));
                let Some(term) = term else { return };
                let terms =
                    irregular.iter().find(|forms| forms.contains(&term)).cloned().unwrap_or(vec![term]);
                let kind = match () {
                    () if filler.contains(&terms[0]) || word.len() == 1 => QueryPartKind::Filler,
                    () if is_code(word) => QueryPartKind::Code,
                    () => QueryPartKind::Word,
                };
                add(terms, kind, folded, word.len());
                if let Some(before) = before.filter(|_| matches!(piece, WordPiece::Token(_))) {
                    add(vec![Term::joined(before, word)], QueryPartKind::Adjacent, String::new(), 0);
                }
            }
            WordPiece::Token(Token::Cjk(run)) => {
                for pair in analysis::pairs(run) {
                    let is_filler = analysis::simplified(pair).contains(|c| FILLER_CHARACTERS.contains(c));
                    let kind = if is_filler { QueryPartKind::Filler } else { QueryPartKind::Pair };
                    add(vec![Term::cjk(pair)], kind, String::new(), pair.len());
                }
            }
            WordPiece::Joined(left, right) => {
                add(
                    vec![Term::joined(left, right)],
                    QueryPartKind::Joined,
                    String::new(),
                    left.len() + right.len(),
                );
            }
        }
    });
    parts
}

fn is_code(word: &str) -> bool {
    word.len() >= 5
        && word.bytes().any(|byte| byte.is_ascii_alphabetic())
        && word.bytes().skip(1).any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}
