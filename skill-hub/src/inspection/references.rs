//! Finds references to files that the installed skill will lack, and the sibling skills that have them.

use std::path::Path;

use itertools::Itertools;
use pulldown_cmark::{Event, Parser, Tag};

use super::{MAX_PER_FILE, Notice, NoticeKind, Sibling, TextFile};
use crate::skill::bundle::{self, Bundle};
use crate::skill::{self, Skill};

/// A bare path in `SKILL.md` that starts with one of these means a file of the skill, not of the user's project.
const OWN_FOLDERS: [&str; 4] = ["references/", "reference/", "scripts/", "assets/"];
/// The ways in which skills name their own folder, or their plugin's.
const OWN_FOLDER_VARIABLES: [&str; 5] =
    ["{baseDir}/", "${CLAUDE_SKILL_DIR}/", "$SKILL_DIR/", "${SKILL_DIR}/", "${CLAUDE_PLUGIN_ROOT}/"];

struct Reference {
    at: usize,
    path: String,
    /// Whether it clearly means a file of the skill. Any other counts only if the source has such a file.
    is_certain: bool,
}

pub(super) fn find(file: &TextFile, files: &Bundle, dir: &Path, root: &Path) -> Vec<Notice> {
    let folder = file.path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let is_in_skill = |path: &String| {
        let below = format!("{path}/");
        path.is_empty()
            || files.files.contains_key(path)
            || files.files.range(below.clone()..).next().is_some_and(|(next, _)| next.starts_with(&below))
    };
    let notice = |Reference { at, path, is_certain }| {
        let places = [resolve(folder, &path), resolve("", &path)];
        if places.iter().any(is_in_skill) {
            return None;
        }
        let outside = places
            .iter()
            .filter(|place| place.starts_with("../"))
            .find_map(|place| in_source(dir, place, root));
        // A plugin's skills often name files from the top of the plugin.
        let above = || {
            dir.ancestors()
                .skip(1)
                .take_while(|above| is_certain && above.starts_with(root))
                .map(|above| above.join(&places[1]))
                .find(|file| !places[1].starts_with("..") && file.exists())
        };
        let Some(target) = outside.or_else(above) else {
            return is_certain.then(|| file.notice(NoticeKind::Missing, at, &path));
        };
        if target.strip_prefix(dir).is_ok_and(|inside| is_in_skill(&bundle::relative(Path::new(""), inside)))
        {
            return None;
        }
        let sibling = sibling_with(&target, dir);
        let owner =
            sibling.as_ref().map_or("outside the skill".into(), |it| format!("in the skill {}", it.name));
        Some(Notice { sibling, ..file.notice(NoticeKind::Missing, at, &format!("{path}, which is {owner}")) })
    };
    let references = links(file).into_iter().chain(bare_paths(file)).unique_by(|it| it.path.clone());
    references.filter_map(notice).take(MAX_PER_FILE).collect()
}

/// The targets of Markdown links. Outside `SKILL.md` they often belong to a template or an example.
fn links(file: &TextFile) -> Vec<Reference> {
    let events = Parser::new(if file.is_markdown() { file.text } else { "" }).into_offset_iter();
    let link = |(event, span): (Event, std::ops::Range<usize>)| {
        let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
            return None;
        };
        let target =
            percent_encoding::percent_decode_str(dest_url.split(['#', '?']).next()?).decode_utf8_lossy();
        let path = file_path(&target)?;
        let is_certain = has_ending(path) && (file.is_skill_file() || path.to_lowercase().ends_with(".md"));
        Some(Reference { at: span.start, path: path.into(), is_certain })
    };
    events.filter_map(link).collect()
}

fn bare_paths<'a>(file: &'a TextFile) -> impl Iterator<Item = Reference> + 'a {
    let may_refer = |(_, line): &(usize, &str)| line.contains(if file.is_skill_file() { "/" } else { "../" });
    file.lines().filter(may_refer).flat_map(move |(at, line)| {
        let words = line.split(|c: char| c.is_whitespace() || "`\"'()[],;=|#，。、（）：；".contains(c));
        words.filter_map(move |word| {
            let word = word.trim_start_matches(['*', '@']).trim_end_matches(['.', ':', '*', '!', '?']);
            let path = file_path(word)
                .filter(|path| path.contains('/') && !path.ends_with("../") && !path.ends_with(".."))?;
            let is_named_own = OWN_FOLDER_VARIABLES.iter().any(|start| word.starts_with(start));
            let is_beside = path.starts_with("../") && path.to_lowercase().ends_with(".md");
            let is_own =
                is_named_own || is_beside || OWN_FOLDERS.iter().any(|folder| path.starts_with(folder));
            Some(Reference {
                at,
                path: path.into(),
                is_certain: file.is_skill_file() && is_own && has_ending(path),
            })
        })
    })
}

/// `word` as a relative path, unless it is an address, a pattern or a placeholder.
fn file_path(word: &str) -> Option<&str> {
    let path = OWN_FOLDER_VARIABLES.iter().find_map(|start| word.strip_prefix(start)).unwrap_or(word);
    let path = path.trim_start_matches("./");
    let is_odd = path.contains([':', '*', '<', '>', '{', '$', '@', '\\', '[']) || path.contains("...");
    (!is_odd && !path.is_empty() && path.len() < 1024 && !path.starts_with(['/', '~'])).then_some(path)
}

fn has_ending(path: &str) -> bool {
    Path::new(path).extension().is_some_and(|ending| (1..=5).contains(&ending.len()))
}

/// `path`, as written in `folder`, from the skill's top. It starts with `../` if it leaves the skill.
fn resolve(folder: &str, path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in folder.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

/// The file that `place` leads to from the skill's folder `dir`, if it is in the source or beside the skill.
fn in_source(dir: &Path, place: &str, root: &Path) -> Option<std::path::PathBuf> {
    let up = place.split('/').take_while(|part| *part == "..").count();
    let base = dir.ancestors().nth(up).filter(|base| up == 1 || base.starts_with(root))?;
    let target = base.join(place.get(3 * up..).filter(|rest| !rest.is_empty())?);
    target.exists().then_some(target)
}

/// The skill that holds `target`, other than one around the skill in `dir`.
fn sibling_with(target: &Path, dir: &Path) -> Option<Sibling> {
    let path = target.ancestors().take_while(|above| !dir.starts_with(above)).find_map(skill::file_in)?;
    let bytes = skill::read(path.is_file().then_some(&path)?).ok()?;
    Some(Sibling { name: Skill::parse(&skill::text(&bytes), &path).ok()?.name, path })
}
