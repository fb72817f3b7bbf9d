//! The chat model that the user gave to `setup`. The server has no route for a plain prompt, so we call it.

mod codex_route;
mod codex_stream;
mod vlm;

use chat::endpoint::{CHECK_DEADLINE, ChatEndpoint};
use chat::{ChatModel, ModelSettings, Route, Transport};

use self::codex_route::CodexRoute;
use self::vlm::{Api, Vlm};
use super::{ServerConf, conf_in_use, network};
use crate::config::Env;

pub struct SetupChatModel {
    /// Its `transport` only tells where the text goes, and has no key: [`Self::connect`] makes the route.
    pub settings: ModelSettings,
    vlm: Vlm,
    conf: ServerConf,
}

impl SetupChatModel {
    /// Reads `ov.conf` and makes no request. It is `None` if the managed server is not the one in use, has
    /// no chat model, or has one that we cannot call.
    pub fn find(env: &Env) -> Option<Self> {
        let conf = conf_in_use(env)?;
        let vlm = Vlm::read(&conf, &env.places)?;
        let transport = Transport::Endpoint { base_url: vlm.base.clone(), api_key: None };
        let settings = ModelSettings { model: vlm.model.clone(), transport, ..ModelSettings::default() };
        Some(Self { settings, vlm, conf })
    }

    /// Checks what can be checked without spending a token. The caller may have changed `settings`.
    pub fn connect(self, env: &Env) -> Result<ChatModel, String> {
        let route = self.route(env)?;
        // This is the transport for which the caller supplies the route.
        let settings = ModelSettings { transport: Transport::Pi, ..self.settings };
        ChatModel::connect(settings, &env.places, &mut Vec::new(), |_| Ok(route))
    }

    fn route(&self, env: &Env) -> Result<Box<dyn Route>, String> {
        let Vlm { api, base, key, .. } = &self.vlm;
        // The server may have been started in a shell that had the variable.
        if let Some(Err(name)) = key.as_deref().map(|key| env.places.secret(key)) {
            let file = env.places.show(&env.home.server_conf());
            return Err(format!("`vlm.api_key` in {file} names the variable {name}, which is not set"));
        }
        let client = network::client(base, CHECK_DEADLINE, Some(&env.config.proxy));
        let client = client.map_err(|error| format!("{error:#}"))?;
        Ok(match api {
            Api::ChatCompletions => {
                // The only warning is of an unlisted model, which the first call reports if it matters.
                let warnings = &mut Vec::new();
                Box::new(ChatEndpoint::connect_with(client, base, key.as_deref(), &self.settings, warnings)?)
            }
            Api::Codex => Box::new(CodexRoute::connect(client, self, env)?),
        })
    }
}
