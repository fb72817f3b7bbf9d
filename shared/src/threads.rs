//! Runs a few jobs at once on scoped threads. Unlike a pool's threads, these may wait for a server, and a
//! single job starts no thread.

use std::thread;

/// Runs `there` on a new thread while `here` runs on this one.
pub fn both<A, B: Send>(here: impl FnOnce() -> A, there: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let other = scope.spawn(there);
        (here(), joined(other))
    })
}

/// Runs `work` on all items at once, and returns the results in order. The first item uses this thread.
pub fn each<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (mut items, work) = (items.into_iter(), &work);
    let first = items.next();
    thread::scope(|scope| {
        let others: Vec<_> = items.map(|item| scope.spawn(move || work(item))).collect();
        first.into_iter().map(work).chain(others.into_iter().map(joined)).collect()
    })
}

fn joined<R>(thread: thread::ScopedJoinHandle<R>) -> R {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn jobs_run_at_once_and_answer_in_order() {
        let all_here = Barrier::new(5);
        let meet = |number: u32| (all_here.wait(), number * 2).1;
        assert_eq!(both(|| meet(9), || each(0..4, meet)), (18, vec![0, 2, 4, 6]));
        assert!(each(0..0, meet).is_empty());
    }
}
