//! The folders and variables that a run starts from.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

/// The folders and environment variables of a run. Library code gets them from here, never from the process.
#[derive(Debug, Clone)]
pub struct Places {
    pub home: PathBuf,
    /// Pi's own folder: `PI_CODING_AGENT_DIR`, or `~/.pi/agent`.
    pub agent_dir: PathBuf,
    /// `XDG_CACHE_HOME`, or `~/.cache`. Anything below it may vanish or be damaged at any time.
    pub cache: PathBuf,
    /// The project, with links resolved.
    pub project: PathBuf,
    /// The folder that the command was started in: the project, or a folder below it.
    pub start: PathBuf,
    variables: HashMap<String, String>,
}

impl Places {
    pub fn new(home: PathBuf, project: PathBuf, variables: HashMap<String, String>) -> Self {
        let (agent_dir, cache) = (home.join(".pi").join("agent"), home.join(".cache"));
        let mut places = Self { home, agent_dir, cache, start: project.clone(), project, variables };
        if let Some(dir) = places.var("PI_CODING_AGENT_DIR") {
            places.agent_dir = places.resolve(dir);
        }
        // The XDG specification says to ignore a relative path.
        if let Some(dir) = places.var("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute()) {
            places.cache = dir;
        }
        places
    }

    /// An environment variable. An empty one counts as unset.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether a model has run this command, as the variables say that agents set in their shells.
    pub fn is_agent_shell(&self) -> bool {
        let variables = ["PI_SESSION_ID", "CLAUDECODE", "CODEX_THREAD_ID", "GEMINI_CLI", "AI_AGENT"];
        variables.iter().any(|name| self.var(name).is_some())
    }

    /// The same places, with `project` above the folder that the command was started in.
    pub fn in_project(&self, project: &Path) -> Self {
        Self { project: project.into(), ..self.clone() }
    }

    /// A path as a user writes it in a setting, made absolute: `~` is home, and the rest starts at the project.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.resolve_from(&self.project, path.as_ref())
    }

    /// As [`Self::resolve`], for a command's argument, which starts where the command was started.
    pub fn resolve_typed(&self, path: impl AsRef<Path>) -> PathBuf {
        self.resolve_from(&self.start, path.as_ref())
    }

    fn resolve_from(&self, base: &Path, path: &Path) -> PathBuf {
        let full = path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| self.home.join(rest));
        let mut clean = PathBuf::new();
        for part in full.components() {
            match part {
                Component::ParentDir => drop(clean.pop()),
                other => clean.push(other),
            }
        }
        clean
    }

    /// A path as short as it can be shown: relative below the starting folder, else from `~`.
    pub fn show(&self, path: &Path) -> String {
        match (path.strip_prefix(&self.start), path.strip_prefix(&self.home)) {
            (Ok(rest), _) if !rest.as_os_str().is_empty() => rest.display().to_string(),
            (_, Ok(rest)) => Path::new("~").join(rest).display().to_string(),
            _ => path.display().to_string(),
        }
    }

    /// A secret as config files give it: a literal, `$NAME` or `${NAME}`.
    /// The error is the name of a variable that is not set.
    pub fn secret<'a>(&'a self, written: &'a str) -> Result<&'a str, &'a str> {
        variable_name(written).map_or(Ok(written), |name| self.var(name).ok_or(name))
    }
}

/// The `NAME` of `$NAME` or `${NAME}`.
pub fn variable_name(written: &str) -> Option<&str> {
    let rest = written.strip_prefix('$')?;
    let name = rest.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(rest);
    (!name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places() -> Places {
        let variables = [("KEY", "k"), ("PI_CODING_AGENT_DIR", "~/agent"), ("XDG_CACHE_HOME", "relative")];
        Places::new("/h".into(), "/p/q".into(), variables.map(|(k, v)| (k.into(), v.into())).into())
    }

    #[test]
    fn paths_resolve_from_home_and_the_project() {
        let places = places();
        assert_eq!(places.agent_dir, Path::new("/h/agent"));
        assert_eq!(places.cache, Path::new("/h/.cache"));
        assert_eq!(places.resolve("../a/./b"), Path::new("/p/a/b"));
        assert_eq!(places.resolve("~x"), Path::new("/p/q/~x"));
    }

    #[test]
    fn secrets_are_literals_or_variables() {
        let places = places();
        assert_eq!(["$KEY", "${KEY}", "$a-b"].map(|s| places.secret(s)), [Ok("k"), Ok("k"), Ok("$a-b")]);
        assert_eq!(places.secret("$GONE"), Err("GONE"));
    }
}
