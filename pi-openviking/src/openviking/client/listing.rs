//! Listing a folder, and reading the files of a listing in as few requests as the server allows.

use std::collections::BTreeMap;
use std::io::Cursor;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use shared::files::read_limited;
use shared::{Observer, Problem};
use zip::ZipArchive;

use super::files::LIST;
use super::{CONCURRENT_REQUESTS, Client, concurrently, file_name};

const EXPORT: &str = "/api/v1/pack/export";
/// The most rows of one answer, at about 500 bytes each. A larger folder is listed one subfolder at a time.
const LIST_LIMIT: usize = 50_000;
const LIST_DEPTH: usize = 3;
/// A listing or an export may take this many times as long as another request.
const DEADLINE_FACTOR: u32 = 10;
/// An export is held in memory. A folder with more than this is read one subfolder at a time.
const EXPORT_FILES: usize = 8000;
const EXPORT_BYTES: u64 = 16 << 20;

/// The files below a folder, with their sizes.
#[derive(Debug, Default)]
pub struct Listing {
    folder: String,
    /// The keys are paths relative to the folder.
    sizes: BTreeMap<Box<str>, u64>,
    subfolders: usize,
}

#[derive(Deserialize)]
struct ListingPage {
    result: Vec<ListingRow>,
    has_more: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListingRow {
    uri: String,
    size: u64,
    is_dir: bool,
}

impl Listing {
    pub fn size(&self, uri: &str) -> Option<u64> {
        self.sizes.get(uri.strip_prefix(&self.folder)?.strip_prefix('/')?).copied()
    }

    /// The name of each file, without its folders.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.sizes.keys().map(|path| file_name(path))
    }

    fn uri(&self, path: &str) -> String {
        format!("{}/{path}", self.folder)
    }
}

impl Client {
    /// Every file below `folder`, hidden ones too. A missing folder gives an empty listing.
    pub fn list(&self, folder: &str) -> Result<Listing> {
        let mut listing = Listing { folder: folder.into(), ..Listing::default() };
        let (limit, prefix) = (LIST_LIMIT.to_string(), listing.uri(""));
        // The folders still to be listed, each with the number of levels to ask for.
        let mut pending = vec![(folder.to_owned(), LIST_DEPTH)];
        while let Some((opened, levels)) = pending.pop() {
            let query = [
                ("uri", &*opened),
                ("recursive", if levels > 1 { "true" } else { "false" }),
                ("show_all_hidden", "true"),
                ("output", "original"),
                ("node_limit", &limit),
            ];
            let reply = self.within(self.deadline * DEADLINE_FACTOR).get(LIST, &query)?;
            let Some(reply) = reply.found() else { continue };
            let page: ListingPage = reply.document()?;
            // 0.4 cuts a listing at the limit without saying so.
            if page.has_more == Some(true) || page.result.len() >= LIST_LIMIT {
                let problem = Problem::new("tooLarge", format!("the server does not list all of {opened}"));
                ensure!(levels > 1, problem.hint("move some of its files into subfolders"));
                pending.push((opened, 1));
                continue;
            }
            for row in page.result {
                let below = row.uri.strip_prefix(&opened).filter(|_| row.uri.starts_with(&prefix));
                let below = below.ok_or_else(|| reply.malformed())?.trim_end_matches('/');
                listing.subfolders += usize::from(row.is_dir);
                if !row.is_dir {
                    listing.sizes.insert(row.uri[prefix.len()..].into(), row.size);
                } else if below.matches('/').count() == levels {
                    pending.push((row.uri.trim_end_matches('/').into(), LIST_DEPTH));
                }
            }
        }
        Ok(listing)
    }

    /// The URI of every file below `folder`, sorted.
    pub fn list_all(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.list(folder)?;
        Ok(listing.sizes.keys().map(|path| listing.uri(path)).collect())
    }

    /// As [`Self::list_all`], without hidden files.
    pub fn visible_files(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_all(folder)?.into_iter().filter(|uri| !uri[folder.len()..].contains("/.")).collect())
    }

    /// Calls `take` with the URI and bytes of each listed file whose name is `wanted`, if it is still there.
    pub fn read_each(
        &self,
        listing: &Listing,
        wanted: impl Fn(&str) -> bool,
        observer: &dyn Observer,
        mut take: impl FnMut(String, Vec<u8>),
    ) -> Result<()> {
        let files: Vec<(&str, u64)> = listing.sizes.iter().map(|(path, size)| (&**path, *size)).collect();
        let fits = |files: &[(&str, u64)]| {
            files.len() <= EXPORT_FILES && files.iter().map(|file| file.1).sum::<u64>() <= EXPORT_BYTES
        };
        let is_whole = fits(&files);
        // The length of the path prefix that groups files for an export: 0 if the whole folder fits in one,
        // or else that of the file's top subfolder.
        let prefix = |path: &str| if is_whole { 0 } else { path.find('/').map_or(0, |at| at + 1) };
        let total = files.iter().filter(|file| wanted(file_name(file.0))).count() as u64;
        let (mut done, mut may_export) = (0, true);
        let mut take = |path: &str, bytes: Option<Vec<u8>>| {
            if let Some(bytes) = bytes {
                take(listing.uri(path), bytes);
            }
            done += 1;
            if done % 64 == 0 || done == total {
                observer.progress("Downloading", done, total);
            }
        };
        for group in files.chunk_by(|left, right| left.0[..prefix(left.0)] == right.0[..prefix(right.0)]) {
            let mut left: Vec<_> = group.iter().filter(|file| wanted(file_name(file.0))).collect();
            let (at, subfolders) = (prefix(group[0].0), if is_whole { listing.subfolders } else { 0 });
            // An export is used only if it is cheaper than downloads. One download, or one folder in an
            // export, costs the server as much as three files in an export.
            let is_cheaper = left.len() > group.len() / 3 + subfolders + 4;
            if may_export && is_cheaper && fits(group) && (is_whole || at > 0) {
                let folder = listing.uri(&group[0].0[..at]);
                let folder = folder.trim_end_matches('/');
                match self.export(folder)? {
                    None => may_export = false,
                    Some(mut zip) => left.retain(|(path, _)| {
                        let member = zip.by_name(&format!("{}/files/{}", file_name(folder), &path[at..]));
                        let bytes = member.ok().and_then(|it| read_limited(it, EXPORT_BYTES, "").ok());
                        bytes.map(|bytes| take(path, Some(bytes))).is_none()
                    }),
                }
            }
            for some in left.chunks(CONCURRENT_REQUESTS) {
                let found = concurrently(some, |file| self.download_listed(&listing.uri(file.0), file.1))?;
                some.iter().zip(found).for_each(|((path, _), bytes)| take(path, bytes));
            }
        }
        Ok(())
    }

    /// A folder as a zip file, or `None`: a server without a key refuses, and any may fail during a write.
    fn export(&self, folder: &str) -> Result<Option<ZipArchive<Cursor<Vec<u8>>>>> {
        let reply =
            self.within(self.deadline * DEADLINE_FACTOR).post(EXPORT, &[], &json!({ "uri": folder }))?;
        Ok(reply.into_bytes().ok().and_then(|bytes| ZipArchive::new(Cursor::new(bytes)).ok()))
    }

    /// A proxy's error text looks like a file's bytes, so a download of the wrong size is retried once.
    fn download_listed(&self, uri: &str, size: u64) -> Result<Option<Vec<u8>>> {
        match self.download(uri)? {
            Some(bytes) if bytes.len() as u64 != size => self.download(uri),
            found => Ok(found),
        }
    }
}
