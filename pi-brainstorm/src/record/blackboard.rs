//! Formats `blackboard.md`, which holds every entry in one file for people to read. Only its header is parsed.

use shared::text::printable;

use super::MeetingKind;
use super::index::IndexRow;
use super::names::line;

/// The top of a blackboard. In the original's meetings, only this records their kind.
#[derive(Debug)]
pub struct BlackboardHeader {
    pub kind: MeetingKind,
    pub title: String,
    pub created: String,
}

impl BlackboardHeader {
    pub fn parse(text: &str) -> Option<Self> {
        // A last line without a line feed may be truncated.
        let mut lines = text.trim_start().rsplit_once('\n')?.0.lines().map(str::trim_end);
        let (word, title) = lines.next()?.strip_prefix("# ")?.split_once(':')?;
        let kind = match word {
            "Debate" => MeetingKind::Debate,
            "Question" => MeetingKind::Ask,
            "Review" => MeetingKind::Review,
            _ => MeetingKind::Brainstorm,
        };
        let created =
            lines.take_while(|line| *line != "---").find_map(|line| line.strip_prefix("> Created:"))?;
        Some(Self { kind, title: title.trim_start().into(), created: created.trim_start().into() })
    }

    pub fn render(&self) -> String {
        let (word, description) = match self.kind {
            MeetingKind::Brainstorm => ("Meeting", "Brainstorming (3 rounds)"),
            MeetingKind::Debate => ("Debate", "Open-ended debate (until convergence)"),
            MeetingKind::Ask => ("Question", "Second opinion (1 blind round)"),
            MeetingKind::Review => ("Review", "Code review"),
        };
        let (title, created) = (line(&self.title), line(&self.created));
        format!("# {word}: {title}\n> Created: {created}\n> Type: {description}\n\n---\n")
    }
}

/// An entry as the original writes it, with its body unchanged.
pub fn verbatim_section(row: &IndexRow, body: &str) -> String {
    let title = row.title.as_deref().unwrap_or(&row.summary);
    format!("\n## {} ({}): {}\n\n{body}\n\n---\n", line(&row.speaker), line(&row.phase), line(title))
}

/// An entry as we write it: without control codes, and with no line that imitates another entry's heading.
pub fn section(row: &IndexRow, body: &str) -> String {
    verbatim_section(row, &escape_headings(body))
}

/// `body` without control codes, and with a backslash before each heading shaped like an entry's.
fn escape_headings(body: &str) -> String {
    let imitates = |line: &str| {
        let heading = line.trim_start().strip_prefix("##").filter(|rest| rest.starts_with([' ', '\t']));
        heading.and_then(|rest| rest.split_once('(')).is_some_and(|(_, rest)| rest.contains("):"))
    };
    let escaped = |line| if imitates(line) { ["\\", line.trim_start()] } else { ["", line] };
    let clean = printable(body);
    clean.split_inclusive('\n').flat_map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_without_a_title_or_date_reads_back() {
        let text =
            BlackboardHeader { kind: MeetingKind::Debate, title: String::new(), created: String::new() }
                .render();
        assert_eq!(BlackboardHeader::parse(&text).unwrap().render(), text);
    }
}
