//! The block for one prompt: corrections first, then the memories and past turns that bear on it, newest first.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use embeddings::Model;
use itertools::Itertools;
use shared::{Observer, text, threads};

use super::given::{Corrections, Given};
use super::overruling::{later_memory, retired_since};
use super::past_sessions::{Excerpt, PastSessions, PastTurn};
use super::server_query::{self, PendingQuery};
use super::{RecallBlock, RecallMisses, RecallRequest, RecallResult, Urgency};
use crate::config::Env;
use crate::meaning::Meaning;
use crate::memory::search::memory_of_hit;
use crate::memory::server::TextHit;
use crate::memory::store::{MatchFilter, MemoryIndex, least_for_prompt};
use crate::memory::{ForgottenList, Memory, Origin, ProjectMemory, TextFingerprint};

/// How many memories a prompt gets for its words. A model that needs more can search.
const MOST_MATCHES: usize = 5;
/// How many it gets for its meaning. These are less often right.
const MOST_NEAR: usize = 4;

pub fn for_prompt(env: &Env, request: &RecallRequest, observer: &dyn Observer) -> Result<RecallResult> {
    // Two Chinese characters are a whole word.
    let length: u64 = request
        .prompt
        .trim()
        .chars()
        .map(|c| if c.len_utf8() > 2 && c.is_alphabetic() { 2 } else { 1 })
        .sum();
    let is_short = length < env.config.recall.min_query_length;
    if request.is_barred(env) {
        return Ok(RecallResult::default());
    }
    let asks_server = !is_short && request.has_server(env);
    let query = asks_server.then(|| PendingQuery::start(env, request, "recall", server_query::search));
    let project = ProjectMemory::open(env, &env.places.project, &request.session())?;
    let forgotten = ForgottenList::load(env, &project.repository)?;
    let past = PastSessions { env, request, forgotten: &forgotten };
    // A prompt goes on without past sessions if their index fails.
    let search = || past.strong_matches().unwrap_or_default();
    let find_turns = || match request.urgency {
        _ if is_short => Vec::new(),
        // Masking reads the caller's own session. A hook has no time to wait and see whether a match needs that.
        Urgency::Hook => threads::both(search, || project.prepare_masking()).0,
        _ => search(),
    };
    let prompt = if is_short { "" } else { &request.prompt };
    let embed = || Meaning::of(env, || project.masked(prompt), observer);
    let (turns, meaning) = if Model::is_installed(&env.places) {
        threads::both(find_turns, embed)
    } else {
        (find_turns(), None)
    };
    let answer = query.map(|query| query.answer(Duration::ZERO));
    if let Some(answer) = &answer {
        RecallMisses::record(env, answer.as_ref().err());
    }
    let (server_hits, miss) = answer.transpose().map_or_else(|miss| (None, Some(miss)), |hits| (hits, None));

    let (server_hits, given) = (server_hits.unwrap_or_default(), Given::of(&request.sent));
    let selection = Selection { project: &project, request, forgotten: &forgotten, past, given, meaning };
    let lines = project.with_index(|index| {
        index.flaws.iter().for_each(|flaw| observer.warn(flaw));
        selection.lines(index, prompt, &server_hits, &turns)
    })?;
    Ok(RecallResult { miss, ..assemble(env, request, lines) })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LineKind {
    Withdrawal,
    Memory,
    Excerpt,
}

struct Line {
    kind: LineKind,
    text: String,
    uri: String,
    /// In ISO 8601. What only the server has is undated, and comes last.
    time: String,
}

struct Selection<'a> {
    project: &'a ProjectMemory<'a>,
    request: &'a RecallRequest,
    forgotten: &'a ForgottenList,
    past: PastSessions<'a>,
    given: Given<'a>,
    meaning: Option<Meaning<'a>>,
}

impl Selection<'_> {
    /// The lines in the order in which they get room.
    fn lines(
        &self,
        index: &MemoryIndex,
        prompt: &str,
        hits: &[TextHit],
        turns: &[PastTurn],
    ) -> Result<Vec<Line>> {
        let Corrections { withdrawn, mut current } =
            Given::of(&[&*self.request.sent_long_ago, &self.request.sent].join("\n"))
                .corrections(index, |it| self.project.masked(it))?;
        let withdrawal = |(text, uri)| Line { kind: LineKind::Withdrawal, text, uri, time: String::new() };
        let mut lines = withdrawn.into_iter().map(withdrawal).collect_vec();

        let by_words = index.matches(prompt, MatchFilter::Unasked, MOST_MATCHES)?;
        let (mut matched, mut server_only) =
            (by_words.into_iter().map(|it| it.memory).collect_vec(), Vec::new());
        for hit in hits {
            match memory_of_hit(index, hit)? {
                Some(memory) => matched.push(memory),
                None => server_only.push(hit),
            }
        }
        let best_memory = matched.iter().find(|it| it.is_current()).map(|it| (it.text.clone(), &*it.date));
        let best = best_memory.or_else(|| turns.first().map(|turn| (turn.text(), turn.time())));
        let last_word = best.and_then(|(text, time)| self.past.last_word(&text, time).ok()?);
        let mut standing = Vec::new();
        for turn in last_word.iter().chain(turns) {
            let (said, time) = (turn.text(), turn.time());
            match retired_since(index, &said, time)?.or(later_memory(index, &said, time, &matched)?) {
                Some(memory) => matched.push(memory),
                None => standing.push(turn),
            }
        }
        // A prompt in the words of a retired memory needs what holds now.
        for memory in matched.clone() {
            let now = index.current_of(memory)?;
            current.extend(now.iter().filter(|it| !self.is_in_context(it)).cloned());
            matched.extend(now);
        }
        if let Some(meaning) = &self.meaning {
            let near = index.nearest(meaning, least_for_prompt(prompt, index.count_current()), MOST_NEAR)?;
            current.extend(near.iter().map(|it| it.memory.clone()).filter(|it| !self.is_in_context(it)));
            matched.extend(near.into_iter().map(|it| it.memory));
        }
        let mut seen = HashSet::new();
        for memory in current.iter().filter(|it| !self.forgotten.hides(it)) {
            let text = self.project.masked(&memory.text);
            if !self.given.has(&memory.id, &text) && seen.insert(text.clone()) {
                let (text, time) = (format!("[{}] {text}", memory.day()), memory.date.clone());
                lines.push(Line { kind: LineKind::Memory, text, uri: memory.uri(), time });
            }
        }
        for TextHit { uri, text, .. } in server_only {
            if !self.request.sent.contains(uri) && seen.insert(text.clone()) {
                lines.push(Line {
                    kind: LineKind::Memory,
                    text: text.clone(),
                    uri: uri.clone(),
                    time: String::new(),
                });
            }
        }

        let is_sent = |it: &Excerpt| {
            self.request.has_sent_excerpt(&it.uri)
                || self.request.sent.contains(&text::one_line(&it.text, usize::MAX))
        };
        let repeats_memory = |it: &Excerpt| {
            let said = TextFingerprint::of(&it.text);
            matched.iter().any(|memory| said.repeats(&TextFingerprint::of(&memory.text)))
        };
        for turn in standing {
            let time = turn.time();
            for excerpt in turn.0.iter().filter(|it| !is_sent(it) && !repeats_memory(it)) {
                let Excerpt { uri, label, text, .. } = excerpt.clone();
                if seen.insert(uri.clone()) && seen.insert(text.clone()) {
                    let text = format!("[{} {label}] {text}", text::head(time, 10));
                    lines.push(Line { kind: LineKind::Excerpt, text, uri, time: time.into() });
                }
            }
        }
        Ok(lines)
    }

    /// Whether a memory was learned from the caller's own session, whose context or checkpoint has it already.
    fn is_in_context(&self, memory: &Memory) -> bool {
        let is_own =
            memory.session_id().is_some() && memory.session_id() == self.request.session_id.as_deref();
        is_own && memory.origin == Origin::Learned && !self.project.env.isolates_sessions()
    }
}

fn assemble(env: &Env, request: &RecallRequest, lines: Vec<Line>) -> RecallResult {
    let settings = env.config.recall;
    let (mut block, mut added, mut room) = (
        RecallBlock::for_prompt(settings.token_budget).within(request.max_bytes),
        Vec::new(),
        settings.limit,
    );
    for line in lines {
        let counts = line.kind != LineKind::Withdrawal;
        if (room > 0 || !counts) && block.add(&line.text, &line.uri, settings.max_content_chars as usize) {
            room -= u64::from(counts);
            added.push(line);
        }
    }
    block.sort_by_keys(added.iter().map(|line| (line.kind != LineKind::Withdrawal, Reverse(&line.time))));
    let count = |kind| added.iter().filter(|line| line.kind == kind).count();
    let parts = [
        (count(LineKind::Memory), crate::memory::count as fn(usize) -> String),
        (count(LineKind::Excerpt), |n| text::count(n, "past excerpt")),
        (count(LineKind::Withdrawal), |n| text::count(n, "correction")),
    ];
    let summary = parts.iter().filter(|part| part.0 > 0).map(|(n, words)| words(*n)).join(", ");
    let block = block.finish();
    RecallResult { summary: block.as_ref().map(|_| format!("Recalled {summary}")), block, miss: None }
}
