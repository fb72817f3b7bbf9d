//! Connects to Pi, and finds the route to a model by its name.

use std::sync::Arc;

use shared::Places;

use super::{PiBridge, PiModel, PiRoute};
use crate::ModelSettings;

/// A running Pi, and the models that it can call.
pub struct PiConnection {
    pub bridge: Arc<PiBridge>,
    pub models: Vec<PiModel>,
}

impl PiConnection {
    /// Uses `host`, the Pi that `tool` runs inside, or else starts one. A Pi that is too old is refused.
    pub fn open(tool: &str, host: Option<Arc<PiBridge>>, places: &Places) -> anyhow::Result<Self> {
        let bridge = host.map_or_else(|| PiBridge::start(tool, places), Ok)?;
        bridge.check_version(tool)?;
        Ok(Self { models: bridge.models()?, bridge })
    }

    /// The route, without tools, to the model that `pi --model` would pick for these settings.
    pub fn route(&self, settings: &ModelSettings, warnings: &mut Vec<String>) -> Result<PiRoute, String> {
        let wanted = &settings.model;
        let nearest = || nearest(&self.models, wanted);
        let model = self.bridge.resolve(wanted).map_err(|why| match self.models.as_slice() {
            [] => format!("Pi cannot call {wanted}: it is logged in to no provider; use /login there"),
            _ if why.to_string().contains("ambiguous") => why.to_string(),
            _ => format!("Pi has no login that offers {wanted}; the nearest are {}", nearest()),
        })?;
        if model.unlisted {
            warnings.push(format!("Pi does not list {wanted}; the nearest are {}", nearest()));
        }
        Ok(PiRoute::new(self.bridge.clone(), model, settings))
    }
}

/// The three models whose names are most like `wanted`.
pub fn nearest(models: &[PiModel], wanted: &str) -> String {
    let mut names: Vec<String> = models.iter().map(PiModel::reference).collect();
    let wanted = shared::text::head(wanted, 200).to_lowercase();
    names.sort_by_cached_key(|name| strsim::levenshtein(&name.to_lowercase(), &wanted));
    names[..names.len().min(3)].join(", ")
}
