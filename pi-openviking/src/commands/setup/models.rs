//! Chooses the server's models for `setup`, from flags or else by asking in a terminal.

use anyhow::{Result, bail};
use clap::ValueEnum;
use dialoguer::{Input, Password, Select};
use pi_openviking::openviking::managed_server::{ModelEndpoint, ServerChatModel, ServerEmbeddingModel};
use shared::Problem;
use shared::http::Url;

use crate::commands::Context;

const OPENAI_URL: &str = "https://api.openai.com/v1";
const OLLAMA_URL: &str = "http://127.0.0.1:11434/v1";
const CODEX_MODEL: &str = "gpt-5.6-luna";
/// Embedding models whose dimension need not be asked for.
const DIMENSIONS: [(&str, u32); 3] =
    [("text-embedding-3-small", 1536), ("text-embedding-3-large", 3072), ("nomic-embed-text", 768)];

// A terminal preselects the first kind of each model, so that pressing Enter spends and downloads nothing.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EmbeddingKind {
    /// None: record only
    None,
    /// OpenAI, or any compatible address
    Openai,
    /// Your Ollama
    Ollama,
    /// For Chinese text only: a small model on this machine, whose library takes minutes to compile
    Local,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ChatKind {
    /// None: no checkpoints
    None,
    /// Your Codex CLI login. Renewing it rewrites the tokens in Codex's auth.json
    Codex,
    /// OpenAI, or any compatible address
    Openai,
    /// Your Ollama
    Ollama,
}

#[derive(clap::Args)]
#[allow(clippy::doc_markdown)]
#[command(next_help_heading = "Models (recording needs none)")]
pub struct ModelArgs {
    /// The model that makes memories searchable
    #[arg(long, value_name = "KIND")]
    embedding: Option<EmbeddingKind>,
    /// Its name
    #[arg(long, value_name = "NAME", requires = "embedding")]
    embedding_model: Option<String>,
    /// Its address, up to and including /v1
    #[arg(long, value_name = "URL", requires = "embedding")]
    embedding_url: Option<String>,
    /// The variable that holds its key now [default for OpenAI itself: OPENAI_API_KEY]
    #[arg(long, value_name = "VAR", requires = "embedding")]
    embedding_key_env: Option<String>,
    /// The length of its vectors
    #[arg(long, value_name = "N", requires = "embedding", value_parser = clap::value_parser!(u32).range(1..))]
    embedding_dimension: Option<u32>,
    /// The model that writes checkpoints
    #[arg(long, value_name = "KIND")]
    chat: Option<ChatKind>,
    /// Its name
    #[arg(long, value_name = "NAME", requires = "chat")]
    chat_model: Option<String>,
    /// Its address, up to and including /v1
    #[arg(long, value_name = "URL", requires = "chat")]
    chat_url: Option<String>,
    /// The variable that holds its key now [default for OpenAI itself: OPENAI_API_KEY]
    #[arg(long, value_name = "VAR", requires = "chat")]
    chat_key_env: Option<String>,
}

impl ModelArgs {
    /// `None` keeps the current model.
    pub fn embedding(&self, cx: &Context, may_ask: bool) -> Result<Option<ServerEmbeddingModel>> {
        let given = [&self.embedding_url, &self.embedding_model, &self.embedding_key_env];
        let answers =
            ModelAnswers { cx, given, flag: "embedding", asks: may_ask && self.embedding.is_none() };
        let (url, model) = match answers.kind(self.embedding, "Embedding model, for recall")? {
            None => return Ok(None),
            Some(EmbeddingKind::None) => return Ok(Some(ServerEmbeddingModel::None)),
            Some(EmbeddingKind::Local) => return Ok(Some(ServerEmbeddingModel::Local)),
            Some(EmbeddingKind::Openai) => (OPENAI_URL, DIMENSIONS[0].0),
            Some(EmbeddingKind::Ollama) => (OLLAMA_URL, DIMENSIONS[2].0),
        };
        let endpoint = answers.endpoint(url, Some(model))?;
        let known = DIMENSIONS.iter().find(|known| known.0 == endpoint.model).map(|known| known.1);
        let dimension = match self.embedding_dimension.or(known) {
            Some(dimension) => dimension,
            None if answers.asks => {
                Input::<std::num::NonZeroU32>::new().with_prompt("Dimension").interact_text()?.get()
            }
            None => bail!(answers.missing("dimension")),
        };
        Ok(Some(ServerEmbeddingModel::Remote { endpoint, dimension }))
    }

    pub fn chat(&self, cx: &Context, may_ask: bool) -> Result<Option<ServerChatModel>> {
        let given = [&self.chat_url, &self.chat_model, &self.chat_key_env];
        let answers = ModelAnswers { cx, given, flag: "chat", asks: may_ask && self.chat.is_none() };
        Ok(Some(match answers.kind(self.chat, "Chat model, for checkpoints")? {
            None => return Ok(None),
            Some(ChatKind::None) => ServerChatModel::None,
            Some(ChatKind::Codex) => ServerChatModel::Codex {
                model: answers.text("model", self.chat_model.as_deref(), Some(CODEX_MODEL))?,
            },
            Some(ChatKind::Openai) => ServerChatModel::Remote(answers.endpoint(OPENAI_URL, None)?),
            Some(ChatKind::Ollama) => ServerChatModel::Remote(answers.endpoint(OLLAMA_URL, None)?),
        }))
    }
}

/// Gets one model's settings from its flags, or by asking the user.
struct ModelAnswers<'a> {
    cx: &'a Context<'a>,
    /// The flags for its address, its name and its key's variable.
    given: [&'a Option<String>; 3],
    flag: &'static str,
    asks: bool,
}

impl ModelAnswers<'_> {
    fn kind<Kind: ValueEnum + Copy>(&self, given: Option<Kind>, question: &str) -> Result<Option<Kind>> {
        if !self.asks {
            return Ok(given);
        }
        let kinds = Kind::value_variants();
        let labels = kinds.iter().filter_map(|kind| Some(kind.to_possible_value()?.get_help()?.to_string()));
        Ok(Some(kinds[Select::new().with_prompt(question).items(labels).default(0).interact()?]))
    }

    fn text(&self, name: &str, given: Option<&str>, default: Option<&str>) -> Result<String> {
        if !self.asks {
            return Ok(given.or(default).ok_or_else(|| self.missing(name))?.trim().into());
        }
        let input = Input::<String>::new().with_prompt(format!("Its {name}"));
        let input = if let Some(default) = default { input.default(default.into()) } else { input };
        Ok(input.interact_text()?.trim().into())
    }

    fn endpoint(&self, usual_url: &str, usual_model: Option<&str>) -> Result<ModelEndpoint> {
        let [url, model, key_env] = self.given.map(Option::as_deref);
        let url = self.text("url", url, Some(usual_url))?.trim_end_matches('/').to_owned();
        if !Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            let problem = Problem::new("usage", format!("the {} model's address is not a URL", self.flag));
            bail!(problem.hint(format!("write it like {OLLAMA_URL}")));
        }
        let model = self.text("model", model, usual_model)?;
        // OpenAI's own key goes to OpenAI alone.
        let variable = key_env.or((url == OPENAI_URL).then_some("OPENAI_API_KEY"));
        let key = match (variable, variable.and_then(|name| self.cx.places.var(name))) {
            (_, Some(key)) => key.into(),
            _ if self.asks => {
                Password::new().with_prompt("Its key, if any").allow_empty_password(true).interact()?
            }
            (Some(name), None) => {
                let problem = Problem::new("usage", format!("the variable {name} is not set"));
                bail!(problem.hint(format!("set it, or name another with --{}-key-env", self.flag)));
            }
            (None, None) => String::new(),
        };
        Ok(ModelEndpoint { url, model, key: Some(key.trim().to_owned()).filter(|key| !key.is_empty()) })
    }

    fn missing(&self, name: &str) -> Problem {
        Problem::new("usage", format!("the {} model needs a {name}", self.flag))
            .hint(format!("add --{}-{name}", self.flag))
    }
}
