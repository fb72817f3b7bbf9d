//! Merges three versions of a skill: as pulled, as edited here, and as its library has it now.

use std::cell::OnceCell;

use super::pin_resolver::PinResolver;
use super::{ManifestEntry, local_edits::changed_paths, merge_base_store};
use crate::Hub;
use crate::index::SkillIndex;
use crate::skill::bundle::{Bundle, BundleFile};

/// Larger files are compared, but not line by line.
pub const TEXT_LIMIT: u64 = 1 << 20;
const WINDOW: usize = 20;
const CHANGED_WINDOWS_LIMIT: usize = 20_000;

/// A skill as it was pulled. The manifest has only its hashes, so the content is looked up on demand.
pub struct MergeBase<'a> {
    hub: &'a Hub<'a>,
    index: &'a SkillIndex,
    entry: &'a ManifestEntry,
    pinned: OnceCell<Option<Bundle>>,
}

impl<'a> MergeBase<'a> {
    pub fn new(hub: &'a Hub, index: &'a SkillIndex, entry: &'a ManifestEntry) -> Self {
        Self { hub, index, entry, pinned: OnceCell::new() }
    }

    /// Reads a file from [`merge_base_store`], or else fetches the pinned revision of a source that the user added.
    pub fn file(&self, path: &str) -> Option<BundleFile> {
        merge_base_store::get(self.hub, self.entry.files.get(path)?).or_else(|| {
            let fetch =
                || Some(PinResolver::new(self.hub, self.index, &|_| Ok(false)).files(self.entry).ok()?.1);
            self.pinned.get_or_init(fetch).as_ref()?.files.get(path).cloned()
        })
    }
}

pub fn is_mergeable(file: &BundleFile) -> bool {
    file.bytes.len() as u64 <= TEXT_LIMIT && file.is_text()
}

/// A file's text with LF line ends, if it can be compared line by line.
pub fn lines(file: &BundleFile) -> Option<String> {
    is_mergeable(file).then(|| String::from_utf8_lossy(&file.comparable()).into_owned())
}

/// Whether a diff of two texts is fast enough: its time grows with the square of the changed lines. Windows of
/// lines are counted, not single lines, so that a table whose few values were shuffled counts as changed.
pub fn is_quick_to_diff(old: &str, new: &str) -> bool {
    let (old, new): (Vec<&str>, Vec<&str>) = (old.lines().collect(), new.lines().collect());
    let mut surplus: foldhash::HashMap<&[&str], isize> = foldhash::HashMap::default();
    for (lines, sign) in [(&old, 1), (&new, -1)] {
        lines.windows(WINDOW).for_each(|window| *surplus.entry(window).or_default() += sign);
    }
    surplus.values().map(|count| count.unsigned_abs()).sum::<usize>() <= CHANGED_WINDOWS_LIMIT
}

/// Applies the changes from `base` to `upstream` to `local`, and lists the files in conflict. Those keep their
/// local version.
pub fn merge(base: &MergeBase, local: &Bundle, upstream: &Bundle) -> (Bundle, Vec<String>) {
    let (was, ours, theirs) = (&base.entry.files, local.hashes(), upstream.hashes());
    let (mut merged, mut conflicts) = (local.clone(), Vec::new());
    for path in changed_paths(was, &theirs).into_iter().filter(|path| theirs.get(*path) != ours.get(*path)) {
        let by_line = || {
            let (ours, theirs) = (local.files.get(path)?, upstream.files.get(path)?);
            let (was, mine, new) = (lines(&base.file(path)?)?, lines(ours)?, lines(theirs)?);
            (is_quick_to_diff(&was, &mine) && is_quick_to_diff(&was, &new)).then_some(())?;
            let text = diffy::merge(&was, &mine, &new).ok()?;
            let has_crlf = ours.comparable().len() != ours.bytes.len();
            let text = if has_crlf { text.replace('\n', "\r\n") } else { text };
            Some(BundleFile { bytes: text.into_bytes(), mode: ours.mode })
        };
        if ours.get(path) == was.get(path) {
            merged.files.remove(path);
            merged.files.extend(upstream.files.get(path).map(|file| (path.into(), file.clone())));
        } else if let Some(file) = by_line() {
            merged.files.insert(path.into(), file);
        } else {
            conflicts.push(path.into());
        }
    }
    for (path, file) in &mut merged.files {
        file.mode |= upstream.files.get(path).map_or(0, |theirs| theirs.mode & 0o111);
    }
    (merged, conflicts)
}
