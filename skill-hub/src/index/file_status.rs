//! Condenses `stat` into a stamp: a hash that changes whenever the file or folder does.

use std::io;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

pub use self::platform::Parent;

/// The stamp of something that changed too recently to trust: a second change within the same tick
/// of the file system's clock would leave the same times. It is read again on the next search.
pub const TOO_RECENT: u64 = 0;
/// The stamp of a path that does not exist. Real stamps are odd.
pub const ABSENT: u64 = 2;

pub struct FileStatus {
    pub stamp: u64,
    /// The same for every path to one folder.
    pub identity: u64,
    pub is_dir: bool,
    pub is_file: bool,
    pub size: u64,
}

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn stamp(fields: &[u64], changed: Duration, now: Duration) -> u64 {
    let tick = if changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    if changed.abs_diff(now) <= tick { TOO_RECENT } else { xxh3_64(bytemuck::cast_slice(fields)) | 1 }
}

#[cfg(unix)]
mod platform {
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, FileType, Mode, OFlags};

    use super::{Duration, FileStatus, io, stamp, xxh3_64};

    /// An open folder. A lookup relative to it saves the kernel from resolving the whole path again.
    pub struct Parent(OwnedFd);

    impl Parent {
        pub fn open(path: &Path) -> io::Result<Self> {
            #[cfg(target_os = "linux")]
            const LOOK_UP_ONLY: OFlags = OFlags::PATH;
            #[cfg(not(target_os = "linux"))]
            const LOOK_UP_ONLY: OFlags = OFlags::RDONLY;
            let flags = LOOK_UP_ONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            Ok(Self(rustix::fs::open(path, flags, Mode::empty())?))
        }

        /// Follows links. The change time is included because no program can set it back.
        #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
        pub fn status(&self, relative: &str, now: Duration) -> io::Result<FileStatus> {
            let s = rustix::fs::statat(&self.0, relative, AtFlags::empty())?;
            let times =
                [s.st_mtime as u64, s.st_mtime_nsec as u64, s.st_ctime as u64, s.st_ctime_nsec as u64];
            let kind = FileType::from_raw_mode(s.st_mode);
            // A device's number can change at each mount. Only a folder's stamp includes it, so that the
            // folder's identity is renewed but no file is read again.
            let size_or_device = if kind == FileType::Directory { s.st_dev as u64 } else { s.st_size as u64 };
            let fields = [times[0], times[1], times[2], times[3], size_or_device, s.st_ino as u64];
            Ok(FileStatus {
                stamp: stamp(&fields, Duration::new(times[2], times[3] as u32), now),
                identity: xxh3_64(bytemuck::cast_slice(&[s.st_dev as u64, s.st_ino as u64])),
                is_dir: kind == FileType::Directory,
                is_file: kind == FileType::RegularFile,
                size: s.st_size as u64,
            })
        }
    }
}

#[cfg(not(unix))]
mod platform {
    use std::path::{Path, PathBuf};

    use super::{Duration, FileStatus, SystemTime, io, stamp, xxh3_64};

    pub struct Parent(PathBuf);

    impl Parent {
        pub fn open(path: &Path) -> io::Result<Self> {
            dunce::canonicalize(path).map(Self)
        }

        pub fn status(&self, relative: &str, now: Duration) -> io::Result<FileStatus> {
            let path = self.0.join(relative);
            let real = if path.is_symlink() { dunce::canonicalize(&path)? } else { path };
            let metadata = real.metadata()?;
            let since = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let (changed, created) = (since(metadata.modified()?), since(metadata.created()?));
            let fields = [changed.as_nanos() as u64, created.as_nanos() as u64, metadata.len()];
            Ok(FileStatus {
                stamp: stamp(&fields, changed, now),
                identity: xxh3_64(real.as_os_str().as_encoded_bytes()),
                is_dir: metadata.is_dir(),
                is_file: metadata.is_file(),
                size: metadata.len(),
            })
        }
    }
}
