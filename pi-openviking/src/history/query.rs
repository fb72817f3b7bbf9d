//! A query as the things that it asks for.

use std::collections::HashSet;

use shared::search::Term;
use shared::search::analysis::{self, Token};
use shared::search::identifiers::{self, WordPiece};

/// As many as a set of them has bits.
const MOST_CONCEPTS: usize = 64;
/// A pasted log says what it is about long before this.
const LONGEST_QUERY: usize = 16 << 10;
const LONGEST_PHRASE: usize = 400;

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

/// Words of almost any request to an agent. They help to rank, and prove no likeness.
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
    /// A document earns the best of these.
    pub terms: Vec<Term>,
    pub kind: QueryPartKind,
    /// Of its text. Where there are too many concepts, the long ones are the likelier to be rare.
    length: usize,
}

impl QueryPart {
    pub fn weight(&self) -> f32 {
        match self.kind {
            QueryPartKind::Adjacent => 0.3,
            QueryPartKind::Pair => 0.7,
            _ => 1.0,
        }
    }
}

#[derive(Debug)]
pub struct HistoryQuery {
    pub concepts: Vec<QueryPart>,
    /// The concepts of which a hit must hold one. An identifier is not found by one of its words alone.
    pub required: u64,
    /// The query in lower case, as a session file would write it, if it has several words.
    pub phrase: Option<String>,
}

impl HistoryQuery {
    pub fn parse(text: &str) -> Self {
        let text = text[..text.floor_char_boundary(LONGEST_QUERY)].trim();
        let mut concepts = concepts(text);
        let mut seen = HashSet::new();
        concepts.sort_by_key(|concept| concept.kind == QueryPartKind::Adjacent);
        concepts.retain(|concept| seen.insert(concept.terms[0]));
        if concepts.len() > MOST_CONCEPTS {
            let is_minor =
                |concept: &QueryPart| matches!(concept.kind, QueryPartKind::Adjacent | QueryPartKind::Filler);
            concepts.sort_by_key(|concept| (is_minor(concept), std::cmp::Reverse(concept.length)));
            concepts.truncate(MOST_CONCEPTS);
        }
        let mut query = Self { concepts, required: u64::MAX, phrase: None };
        let joined = query.set_of(|kind| kind == QueryPartKind::Joined);
        if joined != 0 && text.is_ascii() && !text.contains(char::is_whitespace) {
            query.required = joined | u64::from(analysis::tokens(text).count() == 1);
        }
        if query.concepts.len() > 1 && text.len() <= LONGEST_PHRASE {
            let written = crate::recording::canonical::to_text(&text.trim_matches('"').to_ascii_lowercase());
            query.phrase = Some(written[1..written.len() - 1].into());
        }
        query
    }

    /// The concepts of some kinds, a bit each.
    pub fn set_of(&self, wanted: impl Fn(QueryPartKind) -> bool) -> u64 {
        let bits = self.concepts.iter().enumerate().filter(|(_, concept)| wanted(concept.kind));
        bits.fold(0, |set, (at, _)| set | 1 << at)
    }
}

/// The sum of the `weights` of the query parts in the bit set `parts`.
pub fn total_weight(weights: &[f32], parts: u64) -> f32 {
    (0..weights.len()).filter(|at| parts >> at & 1 == 1).map(|at| weights[at]).sum()
}

fn concepts(text: &str) -> Vec<QueryPart> {
    let filler = analysis::terms(FILLER);
    let irregular: Vec<Vec<Term>> =
        IRREGULAR.iter().map(|forms| forms.iter().filter_map(|form| Term::word(form)).collect()).collect();
    let (mut concepts, mut previous) = (Vec::new(), None);
    identifiers::pieces(text, |piece| {
        let mut add = |terms: Vec<Term>, kind, length| concepts.push(QueryPart { terms, kind, length });
        match piece {
            WordPiece::Token(Token::Word(word)) | WordPiece::Hump(word) => {
                let term = Term::word(&analysis::fold(word));
                let before = std::mem::replace(&mut previous, term.map(|_| word));
                let Some(term) = term else { return };
                let terms =
                    irregular.iter().find(|forms| forms.contains(&term)).cloned().unwrap_or(vec![term]);
                let kind = match () {
                    () if filler.contains(&terms[0]) || word.len() == 1 => QueryPartKind::Filler,
                    () if is_code(word) => QueryPartKind::Code,
                    () => QueryPartKind::Word,
                };
                add(terms, kind, word.len());
                if let Some(before) = before.filter(|_| matches!(piece, WordPiece::Token(_))) {
                    add(vec![Term::joined(before, word)], QueryPartKind::Adjacent, 0);
                }
            }
            WordPiece::Token(Token::Cjk(run)) => {
                for pair in analysis::pairs(run) {
                    let is_filler = pair.contains(|c| FILLER_CHARACTERS.contains(c));
                    let kind = if is_filler { QueryPartKind::Filler } else { QueryPartKind::Pair };
                    add(vec![Term::literal(pair)], kind, pair.len());
                }
            }
            WordPiece::Joined(left, right) => {
                add(vec![Term::joined(left, right)], QueryPartKind::Joined, left.len() + right.len());
            }
        }
    });
    concepts
}

fn is_code(word: &str) -> bool {
    word.len() >= 5
        && word.bytes().any(|byte| byte.is_ascii_alphabetic())
        && word.bytes().skip(1).any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}
