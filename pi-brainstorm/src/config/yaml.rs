//! A YAML file whose values know their key and line. The only module that sees the YAML parser.

use std::fmt::{self, Display};
use std::path::PathBuf;

use anyhow::Result;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use shared::config::ConfigScope;
use shared::{Observer, Problem, files, text};

const LARGEST_FILE: u64 = 256 << 10;

#[derive(Debug)]
pub struct YamlDocument {
    pub path: PathBuf,
    pub scope: ConfigScope,
    text: String,
    value: Value,
}

#[derive(Clone, Copy, Debug)]
enum PathStep<'a> {
    Key(&'a str),
    Item(usize),
}

/// A value of a [`YamlDocument`], and the path of keys and indexes that leads to it.
#[derive(Clone, Debug)]
pub struct YamlNode<'a> {
    pub document: &'a YamlDocument,
    pub value: &'a Value,
    steps: Vec<PathStep<'a>>,
}

/// Whether two keys differ only as `baseUrl`, `baseURL` and `base_url` do.
fn same_key(a: &str, b: &str) -> bool {
    let letters = |key: &str| key.to_ascii_lowercase().replace(['_', '-'], "");
    letters(a) == letters(b)
}

impl YamlDocument {
    pub fn read(path: PathBuf, scope: ConfigScope) -> Result<Self> {
        let text = files::read_text(&path, LARGEST_FILE)?.unwrap_or_default();
        let broken = |line: usize, why: &dyn Display| {
            Problem::new("config", format!("{}:{line}: {why}", path.display()))
                .hint("correct the YAML: indent with plain spaces, and quote text that holds `: ` or `#`")
        };
        let located = |error: serde_yaml::Error| broken(error.location().map_or(1, |at| at.line()), &error);
        let mut yaml: serde_yaml::Value = shared::yaml::parse(&text).map_err(located)?;
        yaml.apply_merge().map_err(|error| broken(1, &error))?;
        let value = serde_json::to_value(yaml).map_err(|error| broken(1, &error))?;
        Ok(Self { path, scope, text, value })
    }

    pub fn root(&self) -> YamlNode<'_> {
        YamlNode { document: self, value: &self.value, steps: Vec::new() }
    }
}

impl<'a> YamlNode<'a> {
    fn child(&self, step: PathStep<'a>, value: &'a Value) -> Self {
        Self { document: self.document, value, steps: [&self.steps[..], &[step]].concat() }
    }

    /// The value under `key`. A null counts as absent, and so keeps what a lower layer says.
    pub fn get(&self, key: &'a str) -> Option<Self> {
        Some(self.at(key)).filter(|node| !node.value.is_null())
    }

    /// The node under `key`, even if it is absent, so that an error can name it.
    pub fn at(&self, key: &'a str) -> Self {
        let exact = self.value.get(key).is_some();
        let key = self.keys().find(|typed| !exact && same_key(typed, key)).unwrap_or(key);
        self.child(PathStep::Key(key), &self.value[key])
    }

    fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.value.as_object().into_iter().flat_map(|map| map.keys().map(String::as_str))
    }

    /// The items of a list. Any other value has none.
    pub fn items(&self) -> Vec<Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(i, item)| self.child(PathStep::Item(i), item)).collect()
    }

    /// The key in full, such as `participants[1].model`.
    pub fn key(&self) -> String {
        let step = |step: &PathStep| match step {
            PathStep::Key(key) => format!(".{key}"),
            PathStep::Item(index) => format!("[{index}]"),
        };
        self.steps.iter().map(step).collect::<String>().trim_start_matches('.').into()
    }

    /// `file:line`. A missing key gets the line of its parent.
    pub fn place(&self) -> String {
        let line_of = |depth: usize| {
            let parser = serde_yaml::Deserializer::from_str(&self.document.text);
            Some(SeekToPath(&self.steps[..depth]).deserialize(parser).err()?.location()?.line())
        };
        let line = (1..=self.steps.len()).rev().find_map(line_of).unwrap_or(1);
        format!("{}:{line}", self.document.path.display())
    }

    /// The value as one of [`shared::config_value`]'s functions reads it, with its place in any error.
    pub fn parse<T>(&self, read: impl Fn(&Value) -> Result<T, String>) -> Result<T, Problem> {
        read(self.value).map_err(|why| self.invalid(why))
    }

    /// Warns only of likely typos, because the original ignores unknown keys and they may hold YAML anchors.
    pub fn warn_of_typos(&self, known: &[&str], observer: &dyn Observer) {
        let unknown = self.keys().filter(|key| !known.iter().any(|known| same_key(key, known)));
        let typos =
            unknown.filter_map(|key| Some((key, *text::nearest(key, known.iter().copied(), 1).first()?)));
        // Finding a key's line parses the file again, so the warnings are limited.
        for (key, near) in typos.take(3) {
            observer.warn(&self.at(key).invalid(format!("is not a setting; did you mean `{near}`?")).message);
        }
    }

    pub fn invalid(&self, why: impl Display) -> Problem {
        Problem::new("config", format!("{}: `{}` {why}", self.place(), self.key()))
            .hint("correct that line; `pi-brainstorm doctor` checks the result")
    }
}

/// The parser reports positions only in errors, so this visitor follows a path and fails at its end.
struct SeekToPath<'a>(&'a [PathStep<'a>]);

impl<'de> DeserializeSeed<'de> for SeekToPath<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for SeekToPath<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let step = *self.0.first().ok_or(A::Error::custom("found"))?;
        while let Some(key) = map.next_key::<String>()? {
            match step {
                PathStep::Key(wanted) if wanted == key => map.next_value_seed(SeekToPath(&self.0[1..]))?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let PathStep::Item(wanted) = *self.0.first().ok_or(A::Error::custom("found"))? {
            for _ in 0..wanted {
                list.next_element::<IgnoredAny>()?;
            }
            list.next_element_seed(SeekToPath(&self.0[1..]))?;
        }
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}
