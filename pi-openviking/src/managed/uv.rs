//! uv, which installs Python and the server. One that is already there is used; otherwise we fetch the
//! wheel that its makers publish, and accept only the very bytes that are pinned here.

use std::io::Cursor;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use shared::Problem;
use shared::files::{self, Care};
use shared::http::{self, Url};
use shared::process::{self, Limits};

use super::Managed;
use crate::identity::sha256_hex;

const VERSION: &str = "0.14.0";
const PUBLISHED_AT: &str = "https://files.pythonhosted.org/packages";
const SIZE_LIMIT: u64 = 128 << 20;

/// For this platform: the wheel's folder, its tag and its SHA-256.
fn pinned() -> Option<[&'static str; 3]> {
    Some(match (std::env::consts::OS, std::env::consts::ARCH, cfg!(target_env = "musl")) {
        ("linux", "x86_64", false) => [
            "82/2e/71128f4d8235d7d82560f0c9ab305f26880a2122e4402f464dff7aae14f1",
            "manylinux2014_x86_64.manylinux_2_17_x86_64",
            "db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66",
        ],
        ("linux", "x86_64", true) => [
            "68/ba/1a01887e40acfd13ac021213936e7d120ff6c3bc938b61a1a6bec2159a3a",
            "musllinux_1_1_x86_64",
            "f8931a38a233d76dcd5ce36056d53d5e9cd3d68b0eecbd8a4efdf059abdd731c",
        ],
        ("linux", "aarch64", _) => [
            "c3/9c/539451da25a0501c0512317f41678d73a97601e29693ea0737a4b3967c24",
            "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
            "8e0f49f43a6b8dffa1101e53543e751f8ef2b89e2554b820dfd556bc4a4ae3c3",
        ],
        ("macos", "x86_64", _) => [
            "cc/44/25800c67dc2bfc113b878c51d46efb9de2db785315106197530caa393fdf",
            "macosx_10_12_x86_64",
            "278b26679b8213678e50c675d44fe374086ae4451c10503021fba1745af1317f",
        ],
        ("macos", "aarch64", _) => [
            "4f/b6/53273f03693939d28b735d44d37dadd578187efefab8f91e1b3fdfb5dbfe",
            "macosx_11_0_arm64",
            "facb765f1064d5831935155ff350e181a691aeb57671edac3df03e4fc19c43ee",
        ],
        ("windows", "x86_64", _) => [
            "bf/58/06a44d31faa6c149eb8ff52b5f8788a1a7ab49a99600d648c49c96d0f53d",
            "win_amd64",
            "bf2aa77b0798ddc74520593c4a89f37deca603761eec08a792587a934f42ecb3",
        ],
        ("windows", "aarch64", _) => [
            "e6/65/a1ecdbc0a69e69aaa5774e78c91db1574936e6a0c28de130b3e23f28ca23",
            "win_arm64",
            "f16a8c333b11056609b5827f2ea7fe863fd73b6110cc8626bcb4ff1e848f34c5",
        ],
        _ => return None,
    })
}

impl Managed<'_> {
    /// A uv that runs: ours, or the user's, or a new one.
    pub(super) fn uv(&self) -> Result<PathBuf> {
        let own = self.home.join("bin").join(format!("uv{}", std::env::consts::EXE_SUFFIX));
        let limits = Limits { deadline: Duration::from_secs(20), output: 4096 };
        let runs = |program: &PathBuf| {
            let mut command = Command::new(program);
            process::run(command.arg("--version").current_dir(&self.home.dir), b"", limits)
                .is_ok_and(|it| it.success())
        };
        if let Some(found) = [own.clone(), "uv".into()].into_iter().find(runs) {
            return Ok(found);
        }
        self.observer.note(&format!("Downloading uv {VERSION}"));
        files::write_atomic(&own, &self.fetch_uv()?, Care::Durable)?;
        #[cfg(unix)]
        fs_err::set_permissions(&own, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        if runs(&own) { Ok(own) } else { Err(no_uv("the uv that was downloaded does not run here").into()) }
    }

    fn fetch_uv(&self) -> Result<Vec<u8>> {
        let [folder, tag, checksum] = pinned().ok_or_else(|| no_uv("no uv is pinned for this platform"))?;
        let base = match self.places.var("PI_OPENVIKING_UV_MIRROR") {
            Some(mirror) => mirror.trim_end_matches('/').into(),
            None => format!("{PUBLISHED_AT}/{folder}"),
        };
        let address = format!("{base}/uv-{VERSION}-py3-none-{tag}.whl");
        let shown = http::without_credentials(&address);
        let wheel = download(&address)
            .map_err(|error| no_uv(&format!("cannot download {shown}: {}", error.root_cause())))?;
        if sha256_hex(&wheel) != checksum {
            let problem = Problem::new(
                "checksum",
                format!("{shown} does not have the pinned checksum, and was not run"),
            );
            return Err(problem.hint(format!("its SHA-256 must be {checksum}; check the mirror")).into());
        }
        let mut archive = zip::ZipArchive::new(Cursor::new(wheel))?;
        let program =
            archive.by_name(&format!("uv-{VERSION}.data/scripts/uv{}", std::env::consts::EXE_SUFFIX))?;
        files::read_limited(program, SIZE_LIMIT, "uv")
    }
}

/// Mirrors redirect, and the checksum makes that harmless.
fn download(address: &str) -> Result<Vec<u8>> {
    let mut url = Url::parse(address)?;
    for _ in 0..5 {
        let client = http::client(&url, Duration::from_mins(10))?;
        let response = client.get(url.clone()).send().and_then(reqwest::blocking::Response::error_for_status);
        let response = response.map_err(reqwest::Error::without_url)?;
        match response.headers().get("location").filter(|_| response.status().is_redirection()) {
            Some(location) => url = url.join(location.to_str()?)?,
            None => return files::read_limited(response, SIZE_LIMIT, "the download"),
        }
    }
    anyhow::bail!("it redirects without end")
}

fn no_uv(message: &str) -> Problem {
    Problem::new("download", message)
        .hint("install uv yourself and put it on PATH, or set PI_OPENVIKING_UV_MIRROR to a folder that has its wheel")
}
