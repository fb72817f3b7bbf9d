//! The context that every operation is given: folders, settings and an observer.

use std::path::PathBuf;

use anyhow::Result;
use shared::{Observer, Places};

use crate::settings::HubSettings;

pub struct Hub<'a> {
    pub places: &'a Places,
    pub settings: HubSettings,
    pub observer: &'a dyn Observer,
}

impl<'a> Hub<'a> {
    /// Loads the settings. `libraries`, unless empty, replaces every configured and added library.
    pub fn open(places: &'a Places, libraries: &[PathBuf], observer: &'a dyn Observer) -> Result<Self> {
        Ok(Self { places, settings: HubSettings::load(places, libraries, observer)?, observer })
    }

    /// The user's own data: added libraries, the usage log, and skills as they were pulled.
    pub(crate) fn data_dir(&self) -> PathBuf {
        self.places.agent_dir.join("skill-hub")
    }

    pub(crate) fn cache_dir(&self) -> PathBuf {
        self.places.cache.join("skill-hub")
    }
}
