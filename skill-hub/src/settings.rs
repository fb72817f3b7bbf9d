//! Reads `skill-hub.json`: first the user's, then the project's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::config::{self, ConfigScope, Layer, LayeredConfig};
use shared::http::Url;
use shared::{Observer, Places, Problem};

pub const MAX_LIMIT: usize = 1000;

pub struct HubSettings {
    pub folders: Vec<PathBuf>,
    pub folders_origin: FoldersOrigin,
    /// The configured folders that `--library` replaces.
    pub set_aside: Vec<PathBuf>,
    /// Where skills are installed, or why the project may not have them there. Searching works either way.
    install_dir: Result<PathBuf, Problem>,
    pub inline_on_pull: bool,
    pub default_limit: usize,
    pub onboarding: bool,
    pub suggest: bool,
    pub stats: bool,
    pub embeddings: Option<EmbeddingSettings>,
    pub user_file: PathBuf,
    pub shown: config::ShownSettings,
}

/// Where the list of library folders came from.
#[derive(Debug, PartialEq, Eq)]
pub enum FoldersOrigin {
    Default,
    File(PathBuf),
    Flag,
}

pub struct EmbeddingSettings {
    /// The address that requests go to, ending in `/embeddings`.
    pub url: Url,
    pub model: String,
    /// The key as the user wrote it: a literal or `$NAME`.
    pub api_key: Option<String>,
    /// The vectors' share of a score. Unset, it adapts to the query.
    pub weight: Option<f32>,
    /// How long a search waits for its query's vector.
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with `baseUrl` and `model`")]
struct RawEmbeddingSettings {
    base_url: String,
    model: String,
    api_key: Option<String>,
    weight: Option<f64>,
    timeout_ms: Option<u32>,
    #[serde(flatten, skip_serializing)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a list of folders")]
enum Folders {
    Many(Vec<PathBuf>),
    One(PathBuf),
}

impl HubSettings {
    pub fn load(places: &Places, libraries: &[PathBuf], observer: &dyn Observer) -> Result<Self> {
        let user_file = places.agent_dir.join("skill-hub.json");
        let mut config = LayeredConfig::new(vec![
            Layer::read_json(user_file.clone(), ConfigScope::User)?,
            Layer::read_json(places.project.join(".pi").join("skill-hub.json"), ConfigScope::Project)?,
        ]);
        config.user_only("embeddings", &user_file, observer);
        config.user_only("stats", &user_file, observer);

        let written = match config.get("library", Folders::Many(vec!["~/.pi/skill-library".into()]))? {
            Folders::Many(folders) => folders,
            Folders::One(folder) => vec![folder],
        };
        let (folders, folders_origin) = match config.origin("library") {
            _ if !libraries.is_empty() => (libraries, FoldersOrigin::Flag),
            Some(layer) => (&written[..], FoldersOrigin::File(layer.path.clone())),
            None => (&written[..], FoldersOrigin::Default),
        };
        let mut folders: Vec<PathBuf> = folders.iter().map(|folder| places.resolve(folder)).collect();
        if let Some(layer) = config
            .origin("library")
            .filter(|layer| layer.scope == ConfigScope::Project && libraries.is_empty())
        {
            // A project may not name a folder that holds the user's home, or it could have the whole disk
            // scanned on every prompt.
            let holds_home = |folder: &mut PathBuf| {
                dunce::canonicalize(folder)
                    .is_ok_and(|real| real != places.project && places.home.starts_with(real))
            };
            for folder in folders.extract_if(.., holds_home) {
                observer.warn(&config::untrusted(
                    &layer.path,
                    &format!("library: {}", folder.display()),
                    &user_file,
                ));
            }
        }
        let install_dir: PathBuf = config.get("installDir", ".pi/skills".into())?;
        let default_limit = config.get("defaultLimit", 8)?;
        if let Some(layer) =
            config.origin("defaultLimit").filter(|_| !(1..=MAX_LIMIT).contains(&default_limit))
        {
            return Err(layer.invalid("defaultLimit", format!("must be from 1 to {MAX_LIMIT}")).into());
        }
        let embeddings: Option<RawEmbeddingSettings> = config.get("embeddings", None)?;
        let mut settings = Self {
            folders,
            folders_origin,
            set_aside: written
                .iter()
                .filter(|_| !libraries.is_empty())
                .map(|it| places.resolve(it))
                .collect(),
            install_dir: confine(places, &install_dir, config.origin("installDir"), &user_file),
            embeddings: embeddings
                .zip(config.origin("embeddings"))
                .map(|(e, layer)| e.check(layer, observer))
                .transpose()?,
            default_limit,
            inline_on_pull: config.get("inlineOnPull", true)?,
            onboarding: config.get("onboarding", true)?,
            suggest: config.get("suggest", true)?,
            stats: config.get("stats", true)?,
            user_file,
            shown: config.finish(observer),
        };
        if !libraries.is_empty() {
            settings.shown.push("library", serde_json::to_value(libraries)?, "--library");
        }
        Ok(settings)
    }

    pub fn install_dir(&self) -> Result<&Path, Problem> {
        self.install_dir.as_deref().map_err(Problem::clone)
    }
}

/// Resolves the install folder. Only the user's own settings may put it outside the project: the project's
/// settings and links may not.
fn confine(
    places: &Places,
    written: &Path,
    origin: Option<&Layer>,
    user_file: &Path,
) -> Result<PathBuf, Problem> {
    let dir = places.resolve(written);
    let from_project = origin.filter(|layer| layer.scope == ConfigScope::Project);
    if from_project.is_none()
        && (!dir.starts_with(&places.project) || written.is_absolute() || written.starts_with("~"))
    {
        return Ok(dir);
    }
    let real = shared::links::real_below(&places.project, &dir);
    let in_git = |real: &PathBuf| {
        real.iter().skip(places.project.iter().count()).any(|part| part.eq_ignore_ascii_case(".git"))
    };
    real.filter(|real| !in_git(real)).ok_or_else(|| {
        let what = from_project.map_or_else(
            || "the skill folder".into(),
            |layer| format!("{}: `installDir`", layer.path.display()),
        );
        Problem::new("unsafePath", format!("{what} {} leads outside the project's files", written.display()))
            .hint(format!(
                "use a folder inside the project, or set `installDir` to an absolute path in {}",
                user_file.display()
            ))
    })
}

impl RawEmbeddingSettings {
    fn check(self, layer: &Layer, observer: &dyn Observer) -> Result<EmbeddingSettings, Problem> {
        for key in self.unknown.keys() {
            observer
                .warn(&format!("{}: unknown setting `embeddings.{key}` is ignored", layer.path.display()));
        }
        let url =
            Url::parse(self.base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| layer.invalid("embeddings.baseUrl", "must start with http:// or https://"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(layer.invalid("embeddings.baseUrl", "must hold no login; a key goes in `apiKey`"));
        }
        url.set_path(&format!(
            "{}/embeddings",
            url.path().trim_end_matches('/').trim_end_matches("/embeddings")
        ));
        if self.weight.is_some_and(|weight| !(0.0..=1.0).contains(&weight)) {
            return Err(layer.invalid("embeddings.weight", "must be from 0 to 1"));
        }
        Ok(EmbeddingSettings {
            url,
            model: self.model,
            api_key: self.api_key.filter(|key| !key.is_empty()),
            weight: self.weight.map(|weight| weight as f32),
            timeout: Duration::from_millis(self.timeout_ms.unwrap_or(3000).into()),
        })
    }
}
