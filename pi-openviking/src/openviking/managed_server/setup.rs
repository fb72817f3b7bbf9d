//! `setup`: getting from nothing or any earlier install to a healthy server, skipping the steps that are done.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use shared::Problem;
use shared::files;

use super::models::{ServerChatModel, ServerEmbeddingModel};
use super::status::{ConfSummary, ServerStatus};
use super::{INDEX, ManagedServer, REINDEX_DUE, ServerConf, Started, VERSION, process};
use crate::config::{ClientConf, Proxy, same_server};
use crate::openviking::client::CONNECT_DEADLINE;

/// What the user wants changed. `None` keeps what there is.
#[derive(Default)]
pub struct SetupOptions {
    pub port: Option<u16>,
    pub embedding: Option<ServerEmbeddingModel>,
    pub chat: Option<ServerChatModel>,
}

pub struct SetupPlan {
    before: Option<ServerConf>,
    after: ServerConf,
    index: PathBuf,
}

impl SetupPlan {
    /// Another embedding model needs a new index, because the server refuses to use the old one.
    fn changes_embedding(&self) -> bool {
        let model = |conf: &ServerConf| {
            ["provider", "model", "dimension"].map(|key| conf.0["embedding"]["dense"][key].clone())
        };
        self.before.as_ref().is_some_and(|before| model(before) != model(&self.after))
    }

    /// Whether the plan replaces a search index that is in use.
    pub fn sets_an_index_aside(&self) -> bool {
        self.changes_embedding()
            && self.index.exists()
            && self.before.as_ref().is_some_and(ServerConf::has_embedding)
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetupReport {
    #[serde(flatten)]
    pub started: Started,
    pub models: ConfSummary,
    /// Where the index of the earlier embedding model went.
    pub old_index: Option<PathBuf>,
}

impl ManagedServer<'_> {
    pub fn plan(&self, options: &SetupOptions) -> Result<SetupPlan> {
        let before = ServerConf::read(&self.home)?;
        let mut after = before.clone().map_or_else(|| ServerConf::new(&self.home), Ok)?;
        if let Some(port) = options.port {
            after.0["server"]["port"] = port.into();
        }
        if let Some(embedding) = &options.embedding {
            after.0["embedding"]["dense"] = embedding.conf(&after.url());
        }
        match (options.chat.as_ref().map(ServerChatModel::conf), after.0.as_object_mut()) {
            (Some(Some(vlm)), Some(conf)) => drop(conf.insert("vlm".into(), vlm)),
            (Some(None), Some(conf)) => drop(conf.shift_remove("vlm")),
            _ => {}
        }
        after.update_placeholder();
        let index = after.workspace(&self.home, self.places).join(INDEX);
        Ok(SetupPlan { before, after, index })
    }

    /// Carries a plan out. If the server does not start with the new settings, the old ones are put back.
    pub fn set_up(&self, plan: &SetupPlan, proxy: &Proxy) -> Result<SetupReport> {
        let SetupPlan { before, after, index } = plan;
        let keeps_index = plan.sets_an_index_aside();
        let was_running = process::running(&self.home).is_some();
        if !was_running || before.as_ref().is_none_or(|before| before.url() != after.url()) {
            process::require_free(&after.url())?;
        }
        let version = self.data_version().unwrap_or(VERSION.into());
        // This comes before the install, which compiles for minutes, so that a blocked download shows at once.
        self.fetch_local_model(after, proxy)?;
        self.install(&version, after)?;
        self.save_version(&version)?;

        let is_changed = before.as_ref() != Some(after);
        if is_changed || ServerStatus::gather(&self.home, proxy, CONNECT_DEADLINE)?.needs_restart() {
            self.halt()?;
        }
        if plan.changes_embedding() {
            self.mark_index_empty()?;
        }
        let name = format!("{INDEX}-until-{}", shared::clock::now().replace(':', ""));
        let aside = (plan.changes_embedding() && index.exists()).then(|| index.with_file_name(name));
        aside.as_ref().map(|aside| fs_err::rename(index, aside)).transpose()?;
        if is_changed {
            // `ovcli.conf` is updated before `ov.conf` is written, because a later run could no longer tell
            // what the old address was.
            before.as_ref().map(|before| self.update_client_conf(before, after)).transpose()?;
            after.write(&self.home)?;
        }
        self.observer.info("Waiting for the server");
        let started = match (self.start(proxy), before) {
            (Err(error), Some(before)) if is_changed => {
                self.halt()?;
                self.update_client_conf(after, before)?;
                before.write(&self.home)?;
                if let Some(aside) = &aside {
                    files::remove(index)?;
                    fs_err::rename(aside, index)?;
                }
                self.restart_after_undo(was_running, proxy);
                return Err(error.context("the earlier settings were put back"));
            }
            (started, _) => started?,
        };
        // An index that was made without an embedding model is empty, so it is not kept.
        let old_index = aside.clone().filter(|_| keeps_index);
        aside.filter(|_| old_index.is_none()).map(|empty| files::remove(&empty)).transpose()?;
        Ok(SetupReport { started, models: ConfSummary::of(after, proxy), old_index })
    }

    /// Runs `reindex` if this or an earlier setup, which was cut short, began a new index.
    pub fn fill_new_index(&self, reindex: impl FnOnce()) -> Result<()> {
        let marker = self.home.join(REINDEX_DUE);
        marker.exists().then(reindex);
        files::remove(&marker)
    }

    /// Starts the server again if it `was_running`. A failure only warns, so that it does not hide the first one.
    pub(super) fn restart_after_undo(&self, was_running: bool, proxy: &Proxy) {
        if was_running && let Err(second) = self.start(proxy) {
            self.observer.warn(&format!("the server did not start again: {}", Problem::describe(&second)));
        }
    }

    /// If `ovcli.conf` names the server's old address, this points it at the new one.
    fn update_client_conf(&self, before: &ServerConf, after: &ServerConf) -> Result<()> {
        if let Ok(mut client) = ClientConf::read(self.home.client_conf())
            && let Some(url) = client.get("url")
            && same_server(url, &before.url())
            && !same_server(url, &after.url())
        {
            client.set("url", Some(&after.url()));
            client.set("api_key", after.key());
            client.write()?;
        }
        Ok(())
    }
}
