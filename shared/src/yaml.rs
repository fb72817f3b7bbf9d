//! Parses untrusted YAML in time and memory that are bounded by its length.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

/// The limit on brackets. The parser takes quadratic time in the nesting depth, and checks its own limit too
/// late.
const MOST_BRACKETS: usize = 1000;
/// The limit on a document's size with its aliases expanded. The parser only limits how many there are.
const LARGEST_EXPANSION: usize = 4 << 20;
const MOST_GROWTH: usize = 100;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, serde_yaml::Error> {
    if text.matches(['[', '{']).count() > MOST_BRACKETS {
        return Err(Error::custom(format!("there are more than {MOST_BRACKETS} of `[` and `{{`")));
    }
    if text.contains('&') && text.contains('*') {
        let allowance = Cell::new(LARGEST_EXPANSION.min(MOST_GROWTH * text.len()));
        SizeCheck(&allowance).deserialize(serde_yaml::Deserializer::from_str(text))?;
    }
    serde_yaml::from_str(text)
}

/// Walks a document without building it, and fails if its expanded size exceeds this many bytes.
#[derive(Clone, Copy)]
struct SizeCheck<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for SizeCheck<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        let why = "the aliases expand to more than 4 MiB, or to 100 times the text";
        self.0.set(self.0.get().checked_sub(16).ok_or_else(|| D::Error::custom(why))?);
        parser.deserialize_any(self)
    }
}

macro_rules! ignore_scalars {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for SizeCheck<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    ignore_scalars!(
        visit_none(),
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.0.update(|left| left.saturating_sub(text.len()));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}
