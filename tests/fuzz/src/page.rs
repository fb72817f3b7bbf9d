//! The page of `pi-openviking view`, and the colouring of code that it shares with the meeting page.

use pi_openviking::view::{Query, Reply, Site};
use shared_html::Unannotated;

use crate::{Scratch, openviking, parts};

/// No template has this tag, so it can only have come from the input.
const FOREIGN_TAG: &str = "<q";

/// Whatever a session's entries and a query hold, every screen answers and shows them as text.
pub fn screens(input: &[u8]) {
    let (scratch, [query, entries]) = (Scratch::new(), parts(input));
    let header =
        serde_json::json!({ "type": "session", "version": 3, "id": "s", "cwd": scratch.places.project });
    scratch.write(".pi/agent/sessions/--project--/2026_s.jsonl", format!("{header}\n{entries}\n"));
    let site = Site::new(openviking::env(&scratch).unwrap(), None);
    // The first field of a name counts, so the input cannot lead to a folder outside the scratch home.
    let query = format!("project=all&id=s&{query}");
    for screen in ["", "session", "export"] {
        let mut html = Vec::new();
        match site.answer(false, screen, Query::parse(query.as_bytes())) {
            Ok(Reply::Html(page)) => html = page.into(),
            Ok(Reply::Download(_, write)) => write(&mut html).unwrap(),
            Ok(_) => {}
            Err(error) => assert!(error.is::<shared::Problem>(), "{error:#}"),
        }
        assert!(!String::from_utf8(html).unwrap().contains(FOREIGN_TAG));
    }
}

/// Code and diffs stay text in any language.
pub fn colours(input: &[u8]) {
    let [language, old, new] = parts(input);
    let code = shared_html::code(&old, &language, &Unannotated);
    for html in
        [code, shared_html::diff(&old, &new, &language, &Unannotated), shared_html::patch(&new, &Unannotated)]
    {
        assert!(!html.0.contains(FOREIGN_TAG));
    }
}
