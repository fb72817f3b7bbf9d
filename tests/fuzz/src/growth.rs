//! Looks for work that grows faster than its input, which inputs of a fuzzer's size cannot show.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::Target;

const SHORT: usize = 32 << 10;
/// Below this, a fixed cost or the clock's grain could pass for growth.
const NOTICEABLE: Duration = Duration::from_millis(25);
/// Work can also be linear and yet look at each byte thousands of times.
const TOO_SLOW: Duration = Duration::from_secs(2);

/// Repeats one piece of `input` in its place. Four times the length may take nine times as long:
/// linear work takes four, and quadratic work sixteen.
pub fn check(target: Target, input: &[u8], cpu_time: fn() -> Duration) {
    if input.is_empty() {
        return;
    }
    // The input chooses its own piece, so that a saved one fails again.
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let dice = hasher.finish() as usize;
    let at = (dice >> 8) % input.len();
    let piece = if dice.is_multiple_of(4) {
        let start = input[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        start..input[at..].iter().position(|&byte| byte == b'\n').map_or(input.len(), |end| at + end + 1)
    } else {
        at..input.len().min(at + 1 + (dice >> 2) % 12)
    };
    let (before, unit, after) = (&input[..piece.start], &input[piece.clone()], &input[piece.end..]);
    let time = |length: usize| {
        let (long, start) = ([before, &unit.repeat(length / unit.len()), after].concat(), cpu_time());
        target(&long);
        cpu_time().saturating_sub(start)
    };
    let short = time(SHORT);
    if short > NOTICEABLE {
        let (long, unit) = (time(4 * SHORT), unit.escape_ascii());
        assert!(
            long < (short * 9).min(TOO_SLOW),
            "repeating `{unit}` at byte {} takes {short:?}, then {long:?}",
            piece.start
        );
    }
}
