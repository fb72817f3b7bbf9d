//! Fuzz targets. Each gives bytes to one of our parsers, and panics if a property of the result fails.

mod brainstorm;
mod common;
pub mod growth;
mod hub;
mod memory;
mod openviking;
mod other_agents;
mod page;
mod server;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use shared::Places;

pub type Target = fn(&[u8]);

const TARGETS: &[(&str, Target)] = &[
    ("text", common::text),
    ("config", common::config),
    ("segment", common::segment),
    ("skill", hub::skill),
    ("source", hub::source),
    ("unpack", hub::unpack),
    ("archive", hub::archive),
    ("notices", hub::notices),
    ("lock", hub::lock),
    ("query", hub::query),
    ("manifest", hub::manifest),
    ("yaml", brainstorm::yaml),
    ("stance", brainstorm::stance),
    ("quotes", brainstorm::quotes),
    ("diff", brainstorm::diff),
    ("findings", brainstorm::findings),
    ("html", brainstorm::html),
    ("entry", brainstorm::entry),
    ("meeting", brainstorm::meeting),
    ("stream", brainstorm::stream),
    ("models", brainstorm::models),
    ("bridge", brainstorm::bridge),
    ("agent", brainstorm::agent),
    ("slash", brainstorm::slash),
    ("canonical", openviking::canonical),
    ("session", openviking::session),
    ("tree", openviking::tree),
    ("logs", other_agents::logs),
    ("settings", other_agents::settings),
    ("replies", server::replies),
    ("export", server::export),
    ("stored", openviking::stored),
    ("state", openviking::state),
    ("mask", openviking::mask),
    ("learn", memory::learn),
    ("facts", memory::facts),
    ("dotenv", memory::dotenv),
    ("recall_block", openviking::recall_block),
    ("dates", openviking::dates),
    ("history", openviking::history),
    ("bypass", openviking::bypass),
    ("git", openviking::git),
    ("matcher", openviking::matcher),
    ("guard", openviking::guard),
    ("page", page::screens),
    ("colours", page::colours),
];

pub fn target(name: &str) -> Option<Target> {
    TARGETS.iter().find(|(known, _)| *known == name).map(|(_, target)| *target)
}

/// An input as several texts, with a line of `%%` between them. Those that it lacks are empty.
fn parts<const N: usize>(input: &[u8]) -> [String; N] {
    let text = String::from_utf8_lossy(input);
    let mut parts = text.splitn(N, "\n%%\n");
    std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned())
}

/// `text` as an editor on Windows saves it.
fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[track_caller]
fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "a control code in {text:?}");
}

/// An empty home with a project in it, for one input.
struct Scratch {
    places: Places,
    _folder: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        std::fs::create_dir(home.join("project")).unwrap();
        Self { places: Places::new(home.clone(), home.join("project"), HashMap::new()), _folder: folder }
    }

    /// A relative `path` starts at the home.
    fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.places.home.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// Changes a byte in one file of the cache, or cuts the file there, as `dice` says.
    fn damage_cache(&self, dice: &[u8]) {
        let entries = walkdir::WalkDir::new(&self.places.cache).sort_by_file_name().into_iter().flatten();
        let files: Vec<_> = entries.filter(|entry| entry.file_type().is_file()).collect();
        if let ([which, how @ ..], 1..) = (dice, files.len()) {
            let path = files[usize::from(*which) % files.len()].path();
            self.write(path, damaged(std::fs::read(path).unwrap(), how));
        }
    }
}

fn damaged(mut bytes: Vec<u8>, dice: &[u8]) -> Vec<u8> {
    if let (&[high, low, change, ..], 1..) = (dice, bytes.len()) {
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
        if change.is_multiple_of(8) { bytes.truncate(at) } else { bytes[at] ^= change }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_has_a_seed_and_passes_on_it() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        for (name, target) in TARGETS {
            let seed = std::fs::read(seeds.join(name)).unwrap_or_default();
            assert!(!seed.is_empty(), "the target `{name}` needs a file in tests/fuzz/seeds/");
            assert!(include_str!("../run").contains(&format!("\n{name} ")), "tests/fuzz/run lacks `{name}`");
            assert!(std::panic::catch_unwind(|| target(&seed)).is_ok(), "`{name}` fails on its seed");
        }
        assert_eq!(std::fs::read_dir(seeds).unwrap().count(), TARGETS.len(), "a seed has no target");
    }
}
