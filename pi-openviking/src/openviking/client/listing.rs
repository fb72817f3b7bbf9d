//! Listing a folder, and reading the files of a listing in as few requests as the server allows.

use std::collections::BTreeMap;
use std::io::Cursor;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use shared::{Observer, Problem};
use zip::ZipArchive;

use super::{AT_ONCE, Client, at_once};

/// The most rows of one answer, at about 500 bytes each. A larger folder is listed one subfolder at a time.
const LIST_LIMIT: usize = 50_000;
const LIST_DEPTH: usize = 3;
/// A listing or an export may take this many times as long as another request.
const PATIENCE: u32 = 10;
/// An export is held in memory. A folder with more than this is read one subfolder at a time.
const EXPORT_FILES: usize = 8000;
const EXPORT_BYTES: u64 = 16 << 20;

/// The files below a folder, with their sizes.
#[derive(Debug, Default)]
pub struct Listing {
    folder: String,
    /// By path below the folder.
    sizes: BTreeMap<Box<str>, u64>,
    subfolders: usize,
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

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Client {
    /// Every file below `folder`, hidden ones too. Empty if there is no such folder.
    pub fn list(&self, folder: &str) -> Result<Listing> {
        #[derive(Deserialize)]
        struct ListingRow {
            uri: String,
            size: u64,
            #[serde(rename = "isDir")]
            is_dir: bool,
        }
        #[derive(Deserialize)]
        struct ListingPage {
            result: Vec<ListingRow>,
            has_more: Option<bool>,
        }
        let mut listing = Listing { folder: folder.into(), ..Listing::default() };
        let (limit, prefix) = (LIST_LIMIT.to_string(), listing.uri(""));
        // Each with the number of levels to ask for.
        let mut unopened = vec![(folder.to_owned(), LIST_DEPTH)];
        while let Some((opened, levels)) = unopened.pop() {
            let query = [
                ("uri", &*opened),
                ("recursive", if levels > 1 { "true" } else { "false" }),
                ("show_all_hidden", "true"),
                ("output", "original"),
                ("node_limit", &limit),
            ];
            let reply = self.patient().get("/api/v1/fs/ls", &query)?;
            if reply.is_not_found() {
                continue;
            }
            let page: ListingPage = reply.document()?;
            // 0.4 cuts a listing at the limit without saying so.
            if page.has_more == Some(true) || page.result.len() >= LIST_LIMIT {
                if levels == 1 {
                    let problem =
                        Problem::new("tooLarge", format!("the server does not list all of {opened}"));
                    return Err(problem.hint("move some of its files into subfolders").into());
                }
                unopened.push((opened, 1));
                continue;
            }
            for row in page.result {
                let below = row.uri.strip_prefix(&opened).filter(|_| row.uri.starts_with(&prefix));
                let depth =
                    below.ok_or_else(|| reply.malformed())?.trim_end_matches('/').matches('/').count();
                listing.subfolders += usize::from(row.is_dir);
                if !row.is_dir {
                    listing.sizes.insert(row.uri[prefix.len()..].into(), row.size);
                } else if depth == levels {
                    unopened.push((row.uri.trim_end_matches('/').into(), LIST_DEPTH));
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

    /// Hands over the URI and bytes of each listed file whose name is `wanted`, if it is still there.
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
        let part = |path: &str| if is_whole { 0 } else { path.find('/').map_or(0, |at| at + 1) };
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
        for group in files.chunk_by(|left, right| left.0[..part(left.0)] == right.0[..part(right.0)]) {
            let mut left: Vec<_> = group.iter().filter(|file| wanted(file_name(file.0))).collect();
            let (at, subfolders) = (part(group[0].0), if is_whole { listing.subfolders } else { 0 });
            // To the server, a download or an exported folder is as much work as three exported files.
            let pays = left.len() > group.len() / 3 + subfolders + 4;
            if may_export && pays && fits(group) && (is_whole || at > 0) {
                let folder = listing.uri(&group[0].0[..at]);
                let folder = folder.trim_end_matches('/');
                match self.export(folder)? {
                    None => may_export = false,
                    Some(mut zip) => left.retain(|(path, _)| {
                        let member =
                            zip.by_name(&format!("{}/files/{}", file_name(folder), &path[at..])).ok();
                        let bytes =
                            member.and_then(|it| shared::files::read_limited(it, EXPORT_BYTES, "").ok());
                        bytes.map(|bytes| take(path, Some(bytes))).is_none()
                    }),
                }
            }
            for some in left.chunks(AT_ONCE) {
                let found = at_once(some, |(path, size)| self.download_listed(&listing.uri(path), *size))?;
                some.iter().zip(found).for_each(|((path, _), bytes)| take(path, bytes));
            }
        }
        Ok(())
    }

    /// A folder as a zip file. A server without a key refuses, and any may fail while it writes there.
    fn export(&self, folder: &str) -> Result<Option<ZipArchive<Cursor<Vec<u8>>>>> {
        let reply = self.patient().post("/api/v1/pack/export", &[], &json!({ "uri": folder }))?;
        Ok(reply.into_bytes().ok().and_then(|bytes| ZipArchive::new(Cursor::new(bytes)).ok()))
    }

    /// Raw bytes have no envelope to tell a proxy's page from the file, so a wrong size is asked for again.
    fn download_listed(&self, uri: &str, size: u64) -> Result<Option<Vec<u8>>> {
        match self.download(uri)? {
            Some(bytes) if bytes.len() as u64 != size => self.download(uri),
            found => Ok(found),
        }
    }

    fn patient(&self) -> Self {
        self.clone().within(self.deadline * PATIENCE)
    }
}
