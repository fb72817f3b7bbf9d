//! Reads `skill-hub.json`: first the user's, then the project's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::config::{self, ConfigScope, Layer, LayeredConfig};
use shared::http::Url;
use shared::{Observer, Places, Problem};

use crate::Target;
use crate::agents::{self, AGENTS, Agent, Scope};

pub const MAX_LIMIT: usize = 1000;

pub struct HubSettings {
    pub folders: Vec<PathBuf>,
    pub folders_origin: FoldersOrigin,
    /// The configured folders that `--library` replaces.
    pub set_aside: Vec<PathBuf>,
    /// Where skills are installed, or why the project may not have them there. Searching works either way.
    install_dir: Result<PathBuf, Problem>,
    /// Where new skills go when no flag says. Its scope is `None` until the user has chosen.
    pub default_target: Target,
    pub inline_on_pull: bool,
    pub default_limit: usize,
    pub onboarding: bool,
    pub suggest: bool,
    pub stats: bool,
    pub embeddings: Option<EmbeddingSettings>,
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

pub fn user_file(places: &Places) -> PathBuf {
    places.agent_dir.join("skill-hub.json")
}

impl HubSettings {
    pub fn load(places: &Places, libraries: &[PathBuf], observer: &dyn Observer) -> Result<Self> {
        let user_file = user_file(places);
        let mut config = LayeredConfig::new(vec![
            Layer::read_json(user_file.clone(), ConfigScope::User)?,
            Layer::read_json(places.project.join(".pi").join("skill-hub.json"), ConfigScope::Project)?,
        ]);
        for key in ["embeddings", "stats", "agents", "global"] {
            config.user_only(key, &user_file, observer);
        }

        let written = match config.get("library", Folders::Many(vec!["~/.pi/skill-library".into()]))? {
            Folders::Many(folders) => folders,
            Folders::One(folder) => vec![folder],
        };
        let resolve = |folders: &[PathBuf]| folders.iter().map(|folder| places.resolve(folder)).collect_vec();
        let (mut folders, set_aside, folders_origin) = match config.origin("library") {
            _ if !libraries.is_empty() => (
                libraries.iter().map(|folder| places.resolve_typed(folder)).collect(),
                resolve(&written),
                FoldersOrigin::Flag,
            ),
            Some(layer) => (resolve(&written), Vec::new(), FoldersOrigin::File(layer.path.clone())),
            None => (resolve(&written), Vec::new(), FoldersOrigin::Default),
        };
        let from_project = config.origin("library").filter(|layer| layer.scope == ConfigScope::Project);
        if let Some(layer) = from_project.filter(|_| libraries.is_empty()) {
            // A project may not name a folder that holds the user's home, or it could have the whole disk
            // scanned on every prompt.
            let holds_home = |real: PathBuf| real != places.project && places.home.starts_with(real);
            for folder in folders.extract_if(.., |folder| dunce::canonicalize(folder).is_ok_and(holds_home)) {
                let setting = format!("library: {}", folder.display());
                observer.warn(&config::untrusted(&layer.path, &setting, &user_file));
            }
        }
        let install_dir: PathBuf = config.get("installDir", ".pi/skills".into())?;
        let default_target = default_target(&mut config)?;
        let default_limit = config.get("defaultLimit", 8)?;
        let is_valid_limit = (1..=MAX_LIMIT).contains(&default_limit);
        if let Some(layer) = config.origin("defaultLimit").filter(|_| !is_valid_limit) {
            bail!(layer.invalid("defaultLimit", format!("must be from 1 to {MAX_LIMIT}")));
        }
        let embeddings: Option<RawEmbeddingSettings> = config.get("embeddings", None)?;
        let embeddings = embeddings.zip(config.origin("embeddings"));
        let mut settings = Self {
            folders,
            folders_origin,
            set_aside,
            install_dir: confine(places, &install_dir, config.origin("installDir")),
            embeddings: embeddings.map(|(raw, layer)| raw.check(layer, observer)).transpose()?,
            default_target,
            default_limit,
            inline_on_pull: config.get("inlineOnPull", true)?,
            onboarding: config.get("onboarding", true)?,
            suggest: config.get("suggest", true)?,
            stats: config.get("stats", true)?,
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

/// A project's own `installDir` goes before the user's defaults. So does its own `library`, whose skills may be
/// a stranger's and must not become global unasked.
fn default_target(config: &mut LayeredConfig) -> Result<Target> {
    let (names, is_global): (Vec<String>, bool) =
        (config.get("agents", Vec::new())?, config.get("global", false)?);
    let agent = |name: &String| {
        Agent::named(name).ok_or_else(|| {
            let why = format!("\"{name}\" is none of {}", agents::names(&AGENTS.each_ref()));
            config.origin("agents").expect("a file that names it").invalid("agents", why)
        })
    };
    let agents = names.iter().map(agent).try_collect()?;
    let is_chosen = config.origin("agents").or(config.origin("global")).is_some();
    let scope = is_chosen.then_some(if is_global { Scope::User } else { Scope::Project });
    let is_projects = |key| config.origin(key).is_some_and(|layer| layer.scope == ConfigScope::Project);
    Ok(Target {
        scope: if is_projects("installDir") || is_projects("library") { Some(Scope::Project) } else { scope },
        agents: if is_projects("installDir") { Vec::new() } else { agents },
    })
}

/// Stores `target` in the user's settings, as the default for new skills.
pub fn save_default_target(places: &Places, target: &Target) -> Result<()> {
    let agents = config::CstInputValue::Array(target.agents.iter().map(|agent| agent.name.into()).collect());
    Layer::write_json(
        &user_file(places),
        vec![("agents", agents), ("global", (target.scope == Some(Scope::User)).into())],
    )
}

/// Resolves the install folder. Only the user's own settings may put it outside the project: the project's
/// settings and links may not.
pub(crate) fn confine(places: &Places, written: &Path, origin: Option<&Layer>) -> Result<PathBuf, Problem> {
    let dir = places.resolve(written);
    let from_project = origin.filter(|layer| layer.scope == ConfigScope::Project);
    let may_leave = !dir.starts_with(&places.project) || written.is_absolute() || written.starts_with("~");
    if from_project.is_none() && may_leave {
        return Ok(dir);
    }
    let real = shared::links::real_below(&places.project, &dir);
    let in_git = |real: &PathBuf| {
        real.iter().skip(places.project.iter().count()).any(|part| part.eq_ignore_ascii_case(".git"))
    };
    real.filter(|real| !in_git(real)).ok_or_else(|| {
        let setting = from_project.map(|layer| format!("{}: `installDir`", layer.path.display()));
        let (what, file) = (setting.as_deref().unwrap_or("the skill folder"), user_file(places));
        let hint = "use a folder inside the project, or set `installDir` to an absolute path in";
        let message = format!("{what} {} leads outside the project's files", written.display());
        Problem::new("unsafePath", message).hint(format!("{hint} {}", file.display()))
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
        let base = url.path().trim_end_matches('/').trim_end_matches("/embeddings");
        url.set_path(&format!("{base}/embeddings"));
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
