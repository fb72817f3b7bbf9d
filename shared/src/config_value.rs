//! Reading one value of a config file leniently. An error completes a sentence that begins with its key.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

pub fn text(value: &Value) -> Result<String, String> {
    let why = if value.is_null() { "is missing" } else { "must be text that is not blank" };
    value.as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned).ok_or_else(|| why.into())
}

pub fn number(value: &Value, least: f64, most: f64) -> Result<f64, String> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|n| (least..=most).contains(n)).ok_or(format!("must be a number from {least} to {most}"))
}

pub fn seconds(value: &Value) -> Result<Duration, String> {
    number(value, 0.1, 86_400.0).map(Duration::from_secs_f64)
}

/// Any value as text. An unquoted `Focus: cost` in a list is a map to YAML, but a sentence to its writer.
pub fn any_as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(any_as_text).join("\n"),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}: {}", any_as_text(value))).join(", ")
        }
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
