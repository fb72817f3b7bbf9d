//! The parsers of `skill-hub`.

use std::path::{Path, PathBuf};

use shared::observer::Silent;
use skill_hub::Hub;
use skill_hub::agents::Scope;
use skill_hub::inspection::{Inspection, as_rendered, revealed};
use skill_hub::library::{self, Address, FetchRequest, LibrarySource};
use skill_hub::project::conflict_marks::Branches;
use skill_hub::project::skills_lock::{self, SkillsLock};
use skill_hub::project::{SkillManifest, conflict_marks};
use skill_hub::skill::bundle::{Bundle, BundleFile};
use skill_hub::skill::{self, Skill, folder_name};

use crate::{Scratch, assert_printable, from_windows, parts};

/// A skill that we can read is one that Pi loads after its repair, and says the same.
pub fn skill(input: &[u8]) {
    let (text, path) = (skill::text(input), Path::new("folder/SKILL.md"));
    assert_eq!(skill::text(from_windows(&text).as_bytes()), text);
    let Ok(read) = Skill::parse(&text, path) else { return };
    let repaired = skill::repaired(&text, &read);
    // Escapes can take a repair past our own limits on size, brackets and aliases.
    if text.len() > 32 << 10
        || text.matches(['[', '{', '*']).count() > 100
        || (text.contains('&') && text.matches('*').count() > 10)
    {
        return;
    }
    let repaired = repaired.as_deref().unwrap_or(&text);
    assert_eq!(skill::pi_would_drop(repaired), None, "{repaired:?}");
    let again = Skill::parse(repaired, path).expect("a repaired skill is one");
    assert_eq!((&again.name, &again.description, again.body), (&read.name, &read.description, read.body));
}

/// What is typed after `library add` never becomes an option of git or npm, nor a folder elsewhere.
pub fn source(input: &[u8]) {
    let [typed] = parts(input);
    let name = folder_name(&typed, "skill");
    assert!(!name.is_empty() && name.len() < 255 && !name.contains(['/', '\\', '.', ':']));
    let Ok(request) = Address::parse(&typed, &Scratch::new().places).map(|it| it.request) else { return };
    if let LibrarySource::Git(text) | LibrarySource::Npm(text) = &request.source {
        assert!(!text.starts_with('-'));
        assert!(
            text.starts_with("file:") || LibrarySource::from_public(&request.source.public()).is_some(),
            "{request:?} cannot be fetched again"
        );
    }
    assert_eq!(
        serde_json::from_value::<FetchRequest>(serde_json::to_value(&request).unwrap()).unwrap(),
        request
    );
}

/// Each line is an entry: a file's name, or a link's name and target. Each letter is a part of a path,
/// and the folder lies so deep that even a faulty unpacker would stay in the scratch home.
pub fn unpack(input: &[u8]) {
    const MOST: usize = 4;
    let scratch = Scratch::new();
    let deep = scratch.places.project.join("d/".repeat(MOST * MOST));
    let path = |letters: &[u8]| {
        let part = |letter: &u8| ["a", "b", "..", ".", "c"][usize::from(*letter) % 5];
        let root = if letters.starts_with(b"/") { deep.join("c") } else { PathBuf::new() };
        root.join(letters.iter().take(MOST).map(part).collect::<Vec<_>>().join("/"))
    };
    let mut archive = tar::Builder::new(Vec::new());
    for line in input.split(|&byte| byte == b'\n').take(MOST) {
        let mut paths =
            line.split(|&byte| byte == b' ').map(|it| path(it).into_os_string().into_encoded_bytes());
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name.iter_mut().zip(paths.next().unwrap()).for_each(|(slot, byte)| *slot = byte);
        if let Some(target) = paths.next() {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name_literal(target).unwrap();
        }
        header.set_size(0);
        header.set_cksum();
        archive.append(&header, std::io::empty()).unwrap();
    }
    let into = deep.join("into");
    let _ = library::by_content(&archive.into_inner().unwrap(), &into);
    for entry in walkdir::WalkDir::new(&scratch.places.home).into_iter().flatten() {
        let real = entry.path().canonicalize().unwrap_or_else(|_| entry.path().into());
        assert!(
            real.starts_with(&into)
                || real.starts_with(into.with_extension("whole"))
                || into.starts_with(entry.path()),
            "{entry:?} leads outside"
        );
    }
}

/// Whatever a download holds, nothing is written outside its folder.
pub fn archive(input: &[u8]) {
    let scratch = Scratch::new();
    let deep = scratch.places.project.join("d/".repeat(16));
    let _ = library::by_content(input, &deep.join("into"));
    for entry in walkdir::WalkDir::new(&scratch.places.home).into_iter().flatten() {
        assert!(entry.path().starts_with(&deep) || deep.starts_with(entry.path()), "{entry:?} is outside");
    }
}

/// A notice is one visible line about a line that exists, and neither a model nor a reader gets invisible text.
pub fn notices(input: &[u8]) {
    let mut files = Bundle::default();
    files.files.insert("SKILL.md".into(), BundleFile { bytes: input.into(), mode: 0o644 });
    let (text, root) = (skill::text(input), Path::new("/nowhere"));
    for notice in Inspection::of(&files, &root.join("skill"), root).notices {
        assert_printable(&notice.text);
        assert!(!notice.text.contains('\n') && notice.line <= text.split('\n').count());
    }
    assert_printable(&as_rendered(&text));
    assert_eq!(shared::invisible::runs(&revealed(&text)).count(), 0);
}

/// A lock of `skills` names no source that could become an option of git, and joining a manifest's conflict
/// gives a manifest or an error.
pub fn lock(input: &[u8]) {
    let (scratch, [lock, conflicted]) = (Scratch::new(), parts(input));
    scratch.write("project/skills-lock.json", lock);
    for (name, locked) in SkillsLock::read(&scratch.places, Scope::Project).unwrap_or_default().skills {
        let folder = skills_lock::folder_of(&name);
        assert!(!folder.is_empty() && !folder.starts_with('.') && !folder.contains(['/', '\\']));
        if let Ok(LibrarySource::Git(url)) = locked.address(&scratch.places).map(|it| it.request.source) {
            assert!(!url.starts_with('-'));
        }
    }
    let path = Path::new("manifest");
    if let Ok(joined) =
        Branches::from_marks(&conflicted, path).and_then(|it| conflict_marks::joined(it, true, path))
    {
        scratch.write(".skill-hub.json", joined.to_bytes().unwrap());
        assert_eq!(SkillManifest::read(&scratch.places.home).unwrap().skills.len(), joined.skills.len());
    }
}

/// A query and a skill. The answer is the same from a damaged cache.
pub fn query(input: &[u8]) {
    let (scratch, [query, skill]) = (Scratch::new(), parts(input));
    scratch.write("library/one/SKILL.md", skill);
    scratch
        .write("library/two/SKILL.md", "---\nname: pdf-tools\ndescription: Extract tables 表格\n---\nText");
    let hub = Hub::open(&scratch.places, &[scratch.places.home.join("library")], &Silent).unwrap();
    let search = || {
        let hits = hub.search(&query, 5, false).ok()?.results;
        assert!(hits.iter().all(|hit| hit.score.is_finite()) && hits.is_sorted_by(|a, b| a.score >= b.score));
        Some(hits.into_iter().map(|hit| (hit.id, hit.score)).collect::<Vec<_>>())
    };
    let first = search();
    assert_eq!(first.is_none(), query.trim().is_empty());
    scratch.damage_cache(input);
    assert_eq!(search(), first);
}

/// A project's manifest survives a rewrite, and its settings give a value or an error.
pub fn manifest(input: &[u8]) {
    let (scratch, [manifest, settings]) = (Scratch::new(), parts(input));
    let read = |bytes: &[u8]| SkillManifest::read(scratch.write(".skill-hub.json", bytes).parent().unwrap());
    if let Ok(manifest) = read(manifest.as_bytes()) {
        let names =
            |manifest: &SkillManifest| manifest.skills.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(&read(&manifest.to_bytes().unwrap()).unwrap()), names(&manifest));
    }
    scratch.write("project/.pi/skill-hub.json", settings);
    if let Ok(hub) = Hub::open(&scratch.places, &[], &Silent) {
        assert!(hub.settings.install_dir().ok().is_none_or(|dir| dir.starts_with(&scratch.places.project)));
    }
}
