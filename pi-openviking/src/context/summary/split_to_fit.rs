//! Splitting a log into parts that fit a model's window. Each part is sent with the notes on all before it,
//! and the notes on the last part are the summary. Nothing here knows how a model is reached.

use serde::{Deserialize, Serialize};

use super::prompt::{POSTSCRIPT, SummaryInput, request};
use super::window_estimate::{SentRequest, TruncationVerdict, WindowEstimate};
use crate::openviking::client::TokenUsage;

/// The model is asked to keep its notes to about a third of a request: one word for this many bytes.
const BYTES_PER_WORD_OF_NOTES: usize = 22;
/// With room for this many words, the length of the notes is left to the model.
const AMPLE_WORDS: usize = 4000;
/// A failure that does not mention the size makes the parts shorter, but not shorter than this many bytes.
const SHORTEST_AFTER_FAILURE: usize = 12_000;
const LARGER_WINDOW: &str =
    "give it a larger one (for Ollama, with OLLAMA_CONTEXT_LENGTH) or use another model";

/// The result of one model call. Each failure carries its cause.
pub enum CallOutcome {
    /// The model's notes, and the tokens that it counted.
    Answered(String, TokenUsage),
    /// The model refused the request, and said that it is too long.
    TooLong(String),
    /// The server hid the reason for the failure, which may be the request's size or a temporary fault.
    MaybeTooLong(String),
    /// Any other failure. The first field is its code, as a stored failure event names it.
    Failed(&'static str, String),
}

#[derive(Debug)]
pub enum SummaryProgress {
    /// A call is under way, or another is needed.
    Running,
    /// The notes on the whole log.
    Done(String),
    /// The model gave no summary of this input. `code` is as a stored failure event names it.
    Failed { code: &'static str, cause: String },
}

/// How far a model has read an input.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadProgress {
    pub input_hash: String,
    /// This changes only on proof that a request was too long, never on a guess, because later summaries of
    /// all sessions start from it.
    pub window: WindowEstimate,
    /// A lower limit for this input alone, after a failure that its size may have caused.
    cautious_limit: Option<usize>,
    /// How many bytes of the log the model has read.
    pub offset: usize,
    notes: String,
    /// Notes that left too little room for the log. The model reads them like a log, to write shorter ones.
    long_notes: String,
    /// The notes were already shortened since the last part of the log, so doing it again could loop for ever.
    is_shortened: bool,
    /// The prompt tokens of the last answer, if that count suggested that the request was truncated.
    doubted_count: Option<u64>,
    /// The part whose answer is outstanding.
    pub awaited: Option<InputPart>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InputPart {
    /// How many bytes of `long_notes`, or else of the log, the part holds.
    length: usize,
    is_last: bool,
    sent: SentRequest,
}

impl ReadProgress {
    /// Starts over unless `input` is what has been read so far. The user may have edited the session.
    pub fn start_unless_same(&mut self, input: &SummaryInput, window: impl FnOnce() -> WindowEstimate) {
        let input_hash = input.hash();
        if input_hash != self.input_hash {
            *self = Self { input_hash, window: window(), notes: input.earlier.clone(), ..Self::default() };
        }
    }

    /// The request for the next part of the input that was given to [`Self::start_unless_same`]. It asks for
    /// at most `words` of notes, or fewer if the window is small.
    pub fn next_request(
        &mut self,
        subject: &str,
        input: &SummaryInput,
        words: Option<usize>,
    ) -> Result<String, SummaryProgress> {
        let limit = self.window.limit.min(self.cautious_limit.unwrap_or(usize::MAX));
        let fitting = Some(limit / BYTES_PER_WORD_OF_NOTES).filter(|&words| words < AMPLE_WORDS);
        let most_words = fitting.into_iter().chain(words).min();
        let ask = |notes: &str, part: &str| request(subject, notes, part, most_words);
        let (lead_in, rest) = match self.long_notes.as_str() {
            "" => (input.lead_in(self.offset), &input.log[self.offset..]),
            long_notes => ("NOTE: ".into(), long_notes),
        };
        let room = limit.saturating_sub(ask(&self.notes, &lead_in).len());
        if room < rest.len().min(self.notes.len() / 3).max(4) {
            if self.is_shortened {
                return Err(self.give_up(format!("the model's notes fill its window; {LARGER_WINDOW}")));
            }
            self.long_notes.insert_str(0, &(std::mem::take(&mut self.notes) + "\n\n"));
            self.is_shortened = true;
            return self.next_request(subject, input, words);
        }
        let part = first_part(rest, room);
        let mut request = ask(&self.notes, &(lead_in + part.trim_end_matches('\n')));
        request += self.doubted_count.map_or("", |_| POSTSCRIPT);
        let is_last = self.long_notes.is_empty() && part.len() == rest.len();
        let sent = SentRequest::of(&request, self.doubted_count);
        self.awaited = Some(InputPart { length: part.len(), is_last, sent });
        Ok(request)
    }

    /// Applies the outcome of the last request. `Running` means that another request is needed.
    pub fn apply(&mut self, outcome: CallOutcome) -> SummaryProgress {
        let Some(part) = self.awaited.take() else { return SummaryProgress::Running };
        self.doubted_count = None;
        let (cause, is_certain) = match outcome {
            CallOutcome::Answered(notes, usage) => match self.window.judge(part.sent, usage) {
                TruncationVerdict::Read if part.is_last => return SummaryProgress::Done(notes),
                TruncationVerdict::Read => return self.move_past(&part, notes),
                TruncationVerdict::Doubtful => {
                    self.doubted_count = Some(usage.prompt_tokens);
                    return SummaryProgress::Running;
                }
                verdict @ (TruncationVerdict::Cut | TruncationVerdict::Full) => {
                    let cause = "even the shortest input and its answer overflow the model's window";
                    (format!("{cause}; {LARGER_WINDOW}"), verdict == TruncationVerdict::Cut)
                }
            },
            CallOutcome::TooLong(cause) => (cause, true),
            CallOutcome::MaybeTooLong(cause) => (cause, false),
            CallOutcome::Failed(code, cause) => {
                self.limit_this_input((part.sent.bytes / 4).max(SHORTEST_AFTER_FAILURE));
                return SummaryProgress::Failed { code, cause };
            }
        };
        self.is_shortened = false;
        let limit = self.window.shorter_than(part.sent.bytes);
        if is_certain {
            self.window.limit = limit;
        } else {
            self.limit_this_input(limit);
        }
        if limit < part.sent.bytes { SummaryProgress::Running } else { self.give_up(cause) }
    }

    fn limit_this_input(&mut self, limit: usize) {
        self.cautious_limit = Some(limit.min(self.cautious_limit.unwrap_or(usize::MAX)));
    }

    fn move_past(&mut self, part: &InputPart, notes: String) -> SummaryProgress {
        self.notes = notes;
        if self.long_notes.is_empty() {
            self.offset += part.length;
            self.is_shortened = false;
        } else {
            self.long_notes.drain(..part.length);
        }
        SummaryProgress::Running
    }

    /// Resets all progress, since the next attempt may use another model.
    fn give_up(&mut self, cause: String) -> SummaryProgress {
        *self = Self::default();
        SummaryProgress::Failed { code: "task_failed", cause }
    }
}

/// The start of `text` in at most `room` bytes, ending with a paragraph, a line or a word if one ends near.
fn first_part(text: &str, room: usize) -> &str {
    if text.len() <= room {
        return text;
    }
    let most = &text[..text.floor_char_boundary(room)];
    let end_of = |gap: &&str| most.rfind(gap).map(|at| at + gap.len()).filter(|&end| end > room / 2);
    &most[..["\n\n", "\n", " "].iter().find_map(end_of).unwrap_or(most.len())]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEMPLATE: usize = 3600;

    #[derive(Debug, Clone, Copy)]
    enum Overflow {
        Refuses,
        /// OpenViking 0.4 makes every refusal look like this.
        Fails,
        /// Ollama 0.24 does this.
        CutsToWindow,
        /// Ollama 0.33 does this.
        CutsToHalf,
    }

    struct Model {
        tokens: u64,
        overflow: Overflow,
        bytes_per_token: f64,
        notes_bytes: usize,
    }

    impl Model {
        /// Its notes name the last of the numbered lines that it knows to follow on from the first.
        fn answer(&self, request: &str) -> CallOutcome {
            let count = |bytes: usize| (bytes as f64 / self.bytes_per_token) as u64;
            let whole = count(request.len() + TEMPLATE);
            let kept = match self.overflow {
                _ if whole <= self.tokens => whole,
                Overflow::Refuses => return CallOutcome::TooLong("too long".into()),
                Overflow::Fails => return CallOutcome::MaybeTooLong("unknown".into()),
                Overflow::CutsToWindow => self.tokens,
                Overflow::CutsToHalf => self.tokens / 2 + 2,
            };
            let seen = if kept == whole { request } else { "" };
            let number = |word: &str, mark| word.strip_prefix(mark)?.parse::<usize>().ok();
            let known = seen.split_whitespace().filter_map(|word| number(word, "upto")).max().unwrap_or(0);
            let lines = seen.split_whitespace().filter_map(|word| number(word, "line"));
            let upto = lines.fold(known, |last, line| if line == last + 1 { line } else { last });
            let notes = format!("upto{upto} {}", "n ".repeat(self.notes_bytes / 2));
            let usage = TokenUsage { prompt_tokens: kept, completion_tokens: count(notes.len()) };
            CallOutcome::Answered(notes, usage)
        }

        /// Has the model read a log of `lines` lines. Gives the result and the requests that were sent.
        fn read(&self, earlier: &str, lines: usize) -> (SummaryProgress, Vec<String>) {
            let lines: Vec<_> =
                (1..=lines).map(|n| format!("line{n} of the 日志 that goes on and on\n")).collect();
            let paragraphs = lines.chunks(150).map(|lines| format!("TOOL OUTPUT: {}", lines.concat()));
            let (input, mut reading) =
                (SummaryInput::of_paragraphs(earlier.into(), paragraphs), ReadProgress::default());
            reading.start_unless_same(&input, WindowEstimate::default);
            let mut requests = Vec::new();
            loop {
                assert!(requests.len() < 1000, "the reading does not end");
                match reading.next_request("s", &input, None) {
                    Ok(request) => requests.push(request),
                    Err(failed) => return (failed, requests),
                }
                match reading.apply(self.answer(&requests[requests.len() - 1])) {
                    SummaryProgress::Running => {}
                    end => return (end, requests),
                }
            }
        }
    }

    fn model(tokens: u64, overflow: Overflow) -> Model {
        Model { tokens, overflow, bytes_per_token: 3.7, notes_bytes: 800 }
    }

    fn covers(end: &SummaryProgress, lines: usize) -> bool {
        matches!(end, SummaryProgress::Done(notes) if notes.starts_with(&format!("upto{lines} ")))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn every_line_reaches_the_summary_whatever_the_model_does_with_too_much(
            tokens in prop::sample::select(vec![4096, 6000, 8192, 10_000, 16_384, 32_768, 131_072]),
            overflow in prop::sample::select(vec![
                Overflow::Refuses, Overflow::Fails, Overflow::CutsToWindow, Overflow::CutsToHalf,
            ]),
            bytes_per_token in 2.2..6.0,
            lines in 1..4000usize,
            earlier in 0..20_000usize,
        ) {
            let model = Model { bytes_per_token, ..model(tokens, overflow) };
            let (end, _) = model.read(&"e ".repeat(earlier), lines);
            prop_assert!(covers(&end, lines), "{end:?}");
        }
    }

    #[test]
    fn a_model_with_room_gets_one_call_and_no_word_limit() {
        let (end, requests) = model(200_000, Overflow::Refuses).read("", 4000);
        assert!(covers(&end, 4000) && requests.len() == 1 && !requests[0].contains("words in all"));
    }

    #[test]
    fn a_guess_shortens_the_parts_of_one_input_and_leaves_the_window_alone() {
        let answer = |prompt_tokens, completion_tokens| {
            CallOutcome::Answered("notes".into(), TokenUsage { prompt_tokens, completion_tokens })
        };
        let (unknown, stated) =
            (WindowEstimate::default(), WindowEstimate::default().with_stated(Some(32_768)));
        for (window, outcome, is_kept) in [
            (unknown, CallOutcome::MaybeTooLong("unknown".into()), true),
            (unknown, answer(3700, 396), true),
            (stated, answer(3700, 32_768 - 3700), true),
            (unknown, CallOutcome::TooLong("too long".into()), false),
        ] {
            let input = SummaryInput::of_paragraphs(String::new(), ["word ".repeat(2000)].into_iter());
            let mut reading = ReadProgress::default();
            reading.start_unless_same(&input, || window);
            let first = reading.next_request("s", &input, None).unwrap();
            assert!(matches!(reading.apply(outcome), SummaryProgress::Running));
            assert!(reading.next_request("s", &input, None).unwrap().len() <= first.len() / 3 * 2);
            assert_eq!(reading.window == window, is_kept);
        }
    }

    #[test]
    fn a_window_of_no_round_size_is_found_by_its_low_count() {
        assert!(covers(&model(5321, Overflow::CutsToWindow).read("", 2000).0, 2000));
    }

    #[test]
    fn a_part_that_begins_inside_a_paragraph_names_its_speaker() {
        let (_, requests) = model(4096, Overflow::Refuses).read("", 300);
        assert!(requests.iter().all(|request| request.contains("LOG\n\nTOOL OUTPUT")));
        assert!(requests.iter().any(|request| request.contains("LOG\n\nTOOL OUTPUT (continued): line")));
    }

    #[test]
    fn long_earlier_notes_are_read_whole() {
        let earlier: Vec<_> = (0..3000).map(|n| format!("fact{n}.")).collect();
        let (end, requests) = model(4096, Overflow::Refuses).read(&earlier.join(" "), 10);
        let read =
            requests.iter().filter(|request| request.len() + TEMPLATE < 15_000).cloned().collect::<String>();
        assert!(covers(&end, 10) && earlier.iter().all(|fact| read.contains(fact)));
    }

    #[test]
    fn a_window_that_cannot_hold_a_part_and_its_notes_gives_no_summary() {
        let wordy = Model { notes_bytes: 9000, ..model(4096, Overflow::CutsToWindow) };
        for model in [model(1024, Overflow::CutsToWindow), model(2048, Overflow::CutsToHalf), wordy] {
            let model = Model { notes_bytes: model.notes_bytes.max(3000), ..model };
            let (end, _) = model.read("", 2000);
            let SummaryProgress::Failed { cause, .. } = end else { panic!("{end:?}") };
            assert!(cause.contains("window"), "{cause}");
        }
    }
}
