//! Reading the model, its address and its key from the `vlm` section of `ov.conf`, as the server does.

use serde_json::Value;
use shared::Places;
use shared::http::Url;

use crate::openviking::managed_server::ServerConf;
use crate::openviking::managed_server::models::NO_KEY;

const OPENAI_URL: &str = "https://api.openai.com/v1";
const CODEX_URL: &str = "https://chatgpt.com/backend-api/codex";

pub(super) enum Api {
    ChatCompletions,
    Codex,
}

pub(super) struct Vlm {
    pub api: Api,
    pub base: Url,
    pub key: Option<String>,
    pub model: String,
}

impl Vlm {
    /// `None` unless the section names one model, at an API that we speak.
    pub fn read(conf: &ServerConf, places: &Places) -> Option<Self> {
        let vlm = &conf.0["vlm"];
        // These override the plain fields, which alone could then pair a key with the wrong host.
        if vlm["credentials"].get(0).is_some()
            || vlm["providers"].as_object().is_some_and(|it| !it.is_empty())
        {
            return None;
        }
        let field = |name: &str| {
            let text = expand(vlm.get(name).and_then(Value::as_str)?, places);
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let (api, usual_base) = match field("provider").or_else(|| field("backend"))?.to_lowercase().as_str()
        {
            "openai" => (Api::ChatCompletions, Some(places.var("OPENAI_BASE_URL").unwrap_or(OPENAI_URL))),
            // The server reads OPENVIKING_CODEX_BASE_URL too, but its default always wins over that.
            "openai-codex" => (Api::Codex, Some(CODEX_URL)),
            "volcengine" | "glm" => (Api::ChatCompletions, None),
            _ => return None,
        };
        let base = field("api_base").or(usual_base.map(Into::into))?;
        // An unset variable would pass for a host's name.
        let base =
            Url::parse(&base).ok().filter(|url| url.scheme().starts_with("http") && !base.contains('$'))?;
        Some(Self { api, base, key: field("api_key").filter(|key| key != NO_KEY), model: field("model")? })
    }
}

/// `text` with each `$NAME` and `${NAME}` replaced. As in the server, one that is not set stays as written.
fn expand(text: &str, places: &Places) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let name_end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(name_end));
        expanded.extend(places.var(name).map_or(["$", piece], |value| [value, rest]));
    }
    expanded
}
