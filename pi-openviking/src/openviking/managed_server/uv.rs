//! Finding or downloading uv, which installs Python and the server. We fetch the wheel or the archive that
//! its makers release, and accept it only with a checksum that is pinned here or by the user.

use std::env::consts::{ARCH, EXE_SUFFIX, OS};
use std::io::Cursor;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use shared::files::{self, WriteMode};
use shared::process::{self, ProcessLimits};
use shared::{Problem, http};

use super::{ManagedServer, network};
use crate::canonical::identity::sha256_hex;

const VERSION: &str = "0.12.5";
const RELEASES: &str = "https://github.com/astral-sh/uv/releases/download";
const REQUIREMENTS: &str = include_str!("uv-requirements.txt");
const SIZE_LIMIT: u64 = 128 << 20;
/// Each platform's archive target and its SHA-256, as astral-sh/setup-uv lists it. The musl
/// builds are static, so they run on any Linux.
const PINNED: [(&str, &str); 6] = [
    ("x86_64-unknown-linux-musl", "a4742988791c9aeae68c78150d6cba762062ad2a47e53738c2779d2b596bfcdb"),
    ("aarch64-unknown-linux-musl", "8767a0e77f2cd45436401b1b42bf7e9ed5a4a91a74a5305d6fe93249d0f6dbc5"),
    ("x86_64-apple-darwin", "b3b2137477cf96c9686ebfb71524614cec780c673fd73e59bce099aef02e70e8"),
    ("aarch64-apple-darwin", "5bb0e5fe008a773c3dbcb97ff79cd89e1241464fe9d2f986d52ad8f1b037bd62"),
    ("x86_64-pc-windows-msvc", "4c4d49d8738847d9b71ba319e49a5688c93eac0fe6204b1df24e98528dddf39a"),
    ("aarch64-pc-windows-msvc", "724279317fee6e5fa8ad1908e4eba2bbe764ef1ece5b3f4597927b62b1fe562a"),
];

impl ManagedServer<'_> {
    /// The path of a working uv: ours, or else the user's, or else one that is downloaded now.
    pub(super) fn uv(&self) -> Result<PathBuf> {
        let own = self.home.join("bin").join(format!("uv{EXE_SUFFIX}"));
        let limits = ProcessLimits { deadline: Duration::from_secs(20), output: 4096 };
        let runs = |program: &PathBuf| {
            process::run(Command::new(program).arg("--version").current_dir(&self.home.dir), b"", limits)
                .is_ok_and(|it| it.success())
        };
        if let Some(found) = [own.clone(), "uv".into()].into_iter().find(runs) {
            return Ok(found);
        }
        self.observer.info(&format!("Downloading uv {VERSION}"));
        let program = match self.places.var("PI_OPENVIKING_UV_MIRROR") {
            Some(mirror) => self.fetch_uv(mirror.trim_end_matches('/'))?,
            None => self.pip_uv().or_else(|_| self.fetch_uv(&format!("{RELEASES}/{VERSION}")))?,
        };
        files::write_atomic(&own, &program, WriteMode::Durable)?;
        #[cfg(unix)]
        fs_err::set_permissions(&own, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        if runs(&own) { Ok(own) } else { Err(no_uv("the uv that was downloaded does not run here").into()) }
    }

    /// Gets uv with the user's own pip. That works where GitHub is blocked, through the package index
    /// that the server will come from too.
    fn pip_uv(&self) -> Result<Vec<u8>> {
        let work = tempfile::tempdir()?;
        fs_err::write(work.path().join("uv.txt"), REQUIREMENTS)?;
        let mut pip = Command::new(if cfg!(windows) { "python" } else { "python3" });
        pip.args(["-m", "pip", "install", "--quiet", "--no-input", "--target", "uv"]);
        pip.args(["--only-binary=:all:", "--require-hashes", "--requirement", "uv.txt"]);
        network::bypass_proxy_for_loopback(pip.current_dir(work.path()), self.places);
        let limits = ProcessLimits { deadline: Duration::from_mins(10), output: 1 << 20 };
        process::run(&mut pip, b"", limits)?.into_stdout("pip")?;
        Ok(fs_err::read(work.path().join(format!("uv/bin/uv{EXE_SUFFIX}")))?)
    }

    fn fetch_uv(&self, base: &str) -> Result<Vec<u8>> {
        let system = if OS == "macos" { "darwin" } else { OS };
        let is_ours = |target: &str| target.starts_with(&format!("{ARCH}-")) && target.contains(system);
        let pinned = PINNED.into_iter().find(|(target, _)| is_ours(target));
        let (target, checksum) = pinned.ok_or_else(|| no_uv("no uv is pinned for this platform"))?;
        let checksum = self.places.var("PI_OPENVIKING_UV_SHA256").map_or(checksum, str::trim);
        let address = format!("{base}/uv-{target}.{}", if cfg!(windows) { "zip" } else { "tar.gz" });
        let shown = http::without_credentials(&address);
        let archive = network::download(&address, None)
            .map_err(|error| no_uv(&format!("cannot download {shown}: {}", error.root_cause())))?;
        let message = format!("{shown} does not have the pinned checksum, and was not run");
        let hint = format!("its SHA-256 must be {checksum}; check the mirror");
        let is_pinned = sha256_hex(&archive).eq_ignore_ascii_case(checksum);
        ensure!(is_pinned, Problem::new("checksum", message).hint(hint));
        unpack(&archive)
    }
}

/// Extracts the uv program from a release archive.
fn unpack(archive: &[u8]) -> Result<Vec<u8>> {
    if cfg!(windows) {
        let mut archive = zip::ZipArchive::new(Cursor::new(archive))?;
        return files::read_limited(archive.by_name("uv.exe")?, SIZE_LIMIT, "uv");
    }
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("uv") {
            return files::read_limited(entry, SIZE_LIMIT, "uv");
        }
    }
    Err(no_uv("the archive holds no uv").into())
}

fn no_uv(message: &str) -> Problem {
    Problem::new("download", message)
        .hint("install uv yourself and put it on PATH, or set PI_OPENVIKING_UV_MIRROR to a folder with its release files")
}
