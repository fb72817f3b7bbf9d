//! Comparing what two texts say by hashes of their words, so that neither text has to be stored.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};
use shared::search::analysis::{self, Term};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::wording_hashes::{Wording, sentences};

/// A text as hashes: the set of its word stems, which gives its subject, and its words in order, which give
/// what it claims.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredFingerprint")]
pub struct TextFingerprint {
    stems: BTreeSet<u32>,
    wording: Wording,
}

/// The first release stored the stems alone.
#[derive(Deserialize)]
#[serde(untagged)]
enum StoredFingerprint {
    Stems(BTreeSet<u32>),
    Whole { stems: BTreeSet<u32>, wording: Wording },
}

impl From<StoredFingerprint> for TextFingerprint {
    fn from(stored: StoredFingerprint) -> Self {
        match stored {
            StoredFingerprint::Stems(stems) => Self { stems, wording: Wording::default() },
            StoredFingerprint::Whole { stems, wording } => Self { stems, wording },
        }
    }
}

fn hash(term: Term) -> u32 {
    Xxh3DefaultBuilder.hash_one(term) as u32
}

impl TextFingerprint {
    pub fn of(text: &str) -> Self {
        // Fingerprints are stored, so Chinese is hashed as it is written, whatever a search folds together.
        let mut terms = analysis::terms_with(text, |word| Term::word(&word), Term::literal);
        // The search analysis drops these words, but here they turn a statement into its opposite.
        let denies = |word: &str| ["not", "no", "never"].contains(&word) || word.ends_with("n't");
        terms.extend(text.to_lowercase().split_whitespace().any(denies).then(|| Term::label("not")));
        Self { stems: terms.into_iter().map(hash).collect(), wording: Wording::of(text) }
    }

    /// The number of different stems.
    pub fn len(&self) -> usize {
        self.stems.len()
    }

    pub fn is_empty(&self) -> bool {
        self.stems.is_empty()
    }

    /// This is false for a fingerprint that was stored as stems alone.
    pub fn has_wording(&self) -> bool {
        !self.wording.is_empty()
    }

    /// Whether `other` says this word for word, alone or among other sentences. Case, punctuation, articles,
    /// word endings and an opening such as "we decided that" do not count.
    pub fn repeats(&self, other: &Self) -> bool {
        self.wording.is_part_of(&other.wording)
    }

    /// How many stems the two have in common.
    pub fn shared_stems(&self, other: &Self) -> usize {
        self.stems.intersection(&other.stems).count()
    }

    /// The share of these stems that `other` has too, from 0 to 1.
    pub fn share_in(&self, other: &Self) -> f32 {
        self.shared_stems(other) as f32 / self.len().max(1) as f32
    }

    /// The stems that `other` lacks, without any wording.
    pub fn without(&self, other: &Self) -> Self {
        Self { stems: &self.stems - &other.stems, wording: Wording::default() }
    }

    /// Whether this is `other` in other words: they share 70% of the shorter one's stems, and half of this one's.
    pub fn echoes(&self, other: &Self) -> bool {
        let shared = self.shared_stems(other);
        shared > 0
            && shared * 10 >= self.len().min(other.len()) * 7
            && shared * 2 >= self.len()
            && self.agrees_with(other)
    }

    /// Whether this and `other` differ only in what one of them adds, as a rewording does and a change does not.
    pub fn restates(&self, other: &Self) -> bool {
        self.echoes(other) && (self.stems.is_subset(&other.stems) || other.stems.is_subset(&self.stems))
    }

    /// Whether this says all of `other`, and perhaps more. Two stems are too few to tell.
    pub fn includes(&self, other: &Self) -> bool {
        other.len() >= 3 && other.stems.is_subset(&self.stems) && self.agrees_with(other)
    }

    /// Whether `text`, whose fingerprint is `whole`, has most of these stems and does not contradict this.
    pub fn is_mentioned_in(&self, text: &str, whole: &Self) -> bool {
        if !self.is_mostly_in(whole) || !self.has_wording() {
            return self.is_mostly_in(whole);
        }
        // The numbers and negations of unrelated sentences must not count.
        let mut parts: Vec<_> =
            sentences(text).map(Self::of).filter(|part| self.is_mostly_in(part)).collect();
        parts.extend(whole.is_mostly_in(self).then(|| whole.clone()));
        parts.is_empty() || parts.iter().any(|part| self.wording.is_consistent_with(&part.wording))
    }

    fn is_mostly_in(&self, other: &Self) -> bool {
        !self.is_empty() && self.shared_stems(other) * 10 >= self.len() * 6
    }

    /// Whether the two have the same order, negations, numbers and signs. Stems alone show only a negation.
    fn agrees_with(&self, other: &Self) -> bool {
        if self.has_wording() && other.has_wording() {
            return self.wording.is_consistent_with(&other.wording)
                && other.wording.is_consistent_with(&self.wording);
        }
        let not = hash(Term::label("not"));
        self.stems.contains(&not) == other.stems.contains(&not)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_told(fact: &str, text: &str) -> bool {
        TextFingerprint::of(fact).is_mentioned_in(text, &TextFingerprint::of(text))
    }

    #[test]
    fn a_rewording_restates_and_a_change_does_not() {
        let said = TextFingerprint::of("The job queue runs on Redis streams");
        assert!(TextFingerprint::of("Our job queues now run on Redis streams.").restates(&said));
        let changed = TextFingerprint::of("The job queue runs on Kafka streams");
        assert!(changed.echoes(&said) && !changed.restates(&said));
        assert!(!TextFingerprint::of("Thumbnails are cached in Redis").echoes(&said));
        assert!(
            TextFingerprint::of("任务队列使用消息流")
                .restates(&TextFingerprint::of("我们决定任务队列使用消息流"))
        );
    }

    #[test]
    fn the_same_words_repeat_however_they_are_written() {
        for (text, other) in [
            ("The job queue runs on Redis", "\u{feff}we decided that JOB QUEUES run on `redis`.\r\n"),
            ("Don't deploy on Fridays", "- From now on, **don’t** deploy on Fridays!"),
            ("超时设为30秒，不重试", "我们决定：超时设为 ３０ 秒, 不重试。"),
            ("Builds take 2 hours", "Tests never retry. Builds take 2 hours."),
        ] {
            assert!(TextFingerprint::of(text).repeats(&TextFingerprint::of(other)), "{text}");
            assert!(is_told(text, other), "{text}");
        }
        assert!(!TextFingerprint::of("Lint it. Test it.").repeats(&TextFingerprint::of("Test it. Lint it.")));
        assert!(!TextFingerprint::of("Use npm").repeats(&TextFingerprint::of("On Windows use npm")));
    }

    #[test]
    fn order_negation_numbers_and_signs_make_another_text() {
        for (one, two) in [
            ("Use npm instead of pnpm", "Use pnpm instead of npm"),
            ("Use pnpm for installs", "Use npm instead of pnpm for installs"),
            ("Use npm for apps and pnpm for libraries", "Use pnpm for apps and npm for libraries"),
            ("Run migrations before the deploy", "Run migrations after the deploy"),
            ("Copy the dump to staging", "Copy the dump from staging"),
            ("Cache images, don't cache text", "Don't cache images, cache text"),
            ("Workers can write to the cache", "Workers cannot write to the cache"),
            ("Workers can write to the cache", "Workers can’t write to the cache"),
            ("Deploy the site with review", "Deploy the site without review"),
            ("Turn the query cache on", "Turn the query cache off"),
            ("The read timeout is 1.5 seconds", "The read timeout is 15 seconds"),
            ("The read timeout is 1.5 seconds", "The read timeout is 5.1 seconds"),
            ("The read timeout is 5 seconds", "The read timeout is .5 seconds"),
            ("The default retry limit is -1", "The default retry limit is 1"),
            ("-1 is the default retry limit", "1 is the default retry limit"),
            ("The service builds with Node", "The service builds with Node 20"),
            ("Failed jobs retry three times", "Failed jobs retry five times"),
            ("The parser module is written in C", "The parser module is written in C++"),
            ("The parser module is written in C#", "The parser module is written in C++"),
            ("Alert when free space < 10%", "Alert when free space > 10%"),
            ("Alert when free space<=10", "Alert when free space<10"),
            ("Skip rows where state = done", "Skip rows where state ≠ done"),
            ("安装依赖用npm而不是pnpm", "安装依赖用pnpm而不是npm"),
            ("发布时先测试再部署", "发布时先部署再测试"),
            ("使用本地磁盘缓存", "不使用本地磁盘缓存"),
            ("失败的任务重试三次", "失败的任务重试五次"),
            ("读取超时设为1.5秒", "读取超时设为15秒"),
            ("剩余空间＜10时报警", "剩余空间＞10时报警"),
        ] {
            for (text, other) in [(one, two), (two, one)] {
                let (a, b) = (TextFingerprint::of(text), TextFingerprint::of(other));
                assert!(!a.repeats(&b) && !a.echoes(&b) && !a.restates(&b) && !a.includes(&b), "{text}");
                assert!(a.repeats(&a) && a.restates(&a) && is_told(text, text), "{text}");
            }
            assert!(!is_told(two, one), "{two}");
        }
    }

    #[test]
    fn raw_text_tells_a_fact_beside_other_numbers_and_negations() {
        let fact = "The staging database uses port 6543";
        assert!(is_told(
            fact,
            "No, not that. Our staging database listens on port 6543 since 2024. Fix 3 bugs."
        ));
        assert!(is_told(
            fact,
            "Do you mean the staging database?\nNot 5432, no.\nIt is port 6543, and has been for years."
        ));
        assert!(!is_told(fact, "Thanks. The staging database uses port 7654. Fix 3 bugs."));
    }

    #[test]
    fn a_fingerprint_is_read_back_and_so_are_stems_alone() {
        let fingerprint = TextFingerprint::of("Invoices are numbered per calendar year");
        assert_eq!(
            serde_json::from_value::<TextFingerprint>(serde_json::json!(fingerprint)).unwrap(),
            fingerprint
        );
        let stems: TextFingerprint =
            serde_json::from_str("[1419272597,1698523665,2072185409,2878721794,4047857783]").unwrap();
        assert!(fingerprint.restates(&stems) && !fingerprint.repeats(&stems));
        assert!(!TextFingerprint::of("Invoices are not numbered per calendar year").includes(&stems));
    }
}
