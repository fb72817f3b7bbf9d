//! Checks the file and line that a seat gave for a finding, and corrects the number from its copy of the line.

use itertools::Itertools;
use serde_json::json;
use shared::Places;

use super::diff::DiffLine;
use super::listing;
use crate::seat::project_view::ProjectView;

/// How far from its number a line is looked for in a file of the project.
const NEARBY: u32 = 30;

/// The true place of the line `code`, which a seat put at `file` and `line`; or why there is none.
///
/// A place is in the part that the seat read, or else in a file of the project that a seat may read.
pub fn locate(
    part: &str,
    file: &str,
    line: u32,
    code: &str,
    places: &Places,
) -> Result<(String, u32), String> {
    // Models decorate a path, or add its line or the note below its heading.
    let decorated =
        regex::regex!(r#"^[*`"' ]*(?:\./)?(.*?)(?::L?[0-9][0-9:-]*)?[*`"']*(?: \(.*\))?[*`"' ]*$"#)
            .captures(file);
    let bare = decorated.as_ref().map_or(file, |found| &found[1]);
    let changed = changed_file(part, file).or_else(|| changed_file(part, bare));
    let file = changed.unwrap_or(bare);
    let shown = listing::read(part, file);
    // A file that was only renamed, or only given another mode, shows no line.
    let by_number = || {
        (shown.iter().any(|shown| shown.number == line) || (changed.is_some() && shown.is_empty()))
            .then_some(line.max(1))
    };
    let found = nearest_copy(&shown, line, code)
        .or_else(by_number)
        .or_else(|| nearest_copy(&in_project(file, line, places), line, code));
    let why = if changed.is_some() {
        "the change has no such line"
    } else {
        "neither the change nor the project has that line"
    };
    found.map(|line| (file.into(), line)).ok_or_else(|| why.into())
}

/// The one file of the part that has this path, or else ends like it.
fn changed_file<'a>(part: &'a str, path: &str) -> Option<&'a str> {
    let plain = |path: &str| path.replace('\\', "/").replace(char::is_whitespace, "");
    let is_tail = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|rest| rest.ends_with('/'));
    let (wanted, known) = (plain(path), || listing::files(part).unique().map(|known| (known, plain(known))));
    let alike =
        || known().filter(|(_, known)| is_tail(known, &wanted) || is_tail(&wanted, known)).exactly_one().ok();
    let exact =
        known().find(|(known, _)| *known == path).or_else(|| known().find(|(_, known)| *known == wanted));
    exact.or_else(alike).map(|(known, _)| known)
}

/// The number of the line that reads `code` and is nearest to `line`.
fn nearest_copy(lines: &[DiffLine], line: u32, code: &str) -> Option<u32> {
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    // A seat may copy the number and the sign too.
    let code = bare(&regex::regex!(r"^ *(?:[0-9]+ +[+ ]|[+-]) ").replace(code, ""));
    let is_copy = |shown: &&DiffLine| !code.is_empty() && bare(&shown.text).contains(&code);
    let copies =
        lines.iter().filter(is_copy).min_by_key(|shown| (shown.number.abs_diff(line), shown.sign != '+'));
    copies.map(|shown| shown.number)
}

fn in_project(file: &str, line: u32, places: &Places) -> Vec<DiffLine> {
    let first = line.saturating_sub(NEARBY).max(1);
    let text = ProjectView::new(places)
        .run_tool("read", &json!({ "path": file, "offset": first, "limit": 2 * NEARBY }));
    let numbered = text.iter().flat_map(|text| text.lines()).zip(first..=u32::MAX);
    numbered.map(|(text, number)| DiffLine { sign: ' ', number, text: text.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_confirmed_corrected_or_refused() {
        let part = "=== src/pay.py\n   7   def pay():\n     -     check(user)\n   8 +     charge(card)\n   9       done()\n";
        let places = Places::new("/none".into(), "/none".into(), [].into());
        let line = |file, line, code| {
            locate(part, file, line, code, &places).ok().map(|(file, line)| format!("{file}:{line}"))
        };
        for (file, number, code) in [
            ("src/pay.py", 8, "charge(card)"),
            ("b/src/pay.py", 80, "8 +     charge(card)"),
            ("**src/pay.py:8**", 8, ""),
            ("`src/pay.py` (new file)", 8, ""),
            ("pay.py", 7, "- check(user)"),
            ("/home/x/app/src/pay.py", 8, "something else"),
        ] {
            assert_eq!(line(file, number, code).as_deref(), Some("src/pay.py:8"), "{file} {code}");
        }
        assert_eq!(
            (line("src/pay.py", 80, "invented()"), line("src/other.py", 8, "charge(card)")),
            (None, None)
        );
    }
}
