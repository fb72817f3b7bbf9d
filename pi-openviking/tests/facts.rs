//! Which bullets of a model's notes become memories.

use pi_openviking::memory::learn::facts;

#[test]
fn a_bullet_is_dropped_only_if_all_of_it_says_that_there_is_nothing() {
    let facts = |bullet: &str| facts(&format!("## Key Facts & Decisions\n- {bullet}\n"));
    for fact in
        ["None of the tests use mocks", "Nothing is cached", "Nonempty names only", "无需登录", "暂无备份"]
    {
        assert_eq!(facts(fact), [fact]);
    }
    for filler in
        ["None.", "(none yet)", "N/A", "Nothing to report", "No errors were encountered.", "无", "暂无错误。"]
    {
        assert!(facts(filler).is_empty(), "{filler}");
    }
}
