//! The `uninstall` command removes the local server and the extension.

use anyhow::Result;
use pi_openviking::agents::ConnectionPlan;
use pi_openviking::config::{Connections, Home};
use pi_openviking::openviking::managed_server::ManagedServer;
use pi_openviking::session::Agent;
use shared::cli::Answer;

use super::{Context, confirm};

/// Stop and remove the server and the Pi extension, and disconnect other agents. Data and settings stay unless you say otherwise
#[derive(clap::Args)]
pub struct Args {
    /// Also delete the recorded sessions, memories, backups, keys and settings. Pi's own files stay
    #[arg(long)]
    delete_data: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        if !self.yes {
            let consequence = if self.delete_data {
                "this deletes the server, the extension, and all recorded sessions, memories and settings"
            } else {
                "this removes the server and the extension, and keeps the memories, the data and the settings"
            };
            confirm(cx.ui, consequence, "Uninstall?")?;
        }
        // A hook would make the deleted folders again.
        let (home, mut lines) = (Home::new(cx.places), Vec::new());
        for agent in Agent::OTHERS.into_iter().filter(|&agent| Connections::load(&home).includes(agent)) {
            let plan = ConnectionPlan::disconnect(cx.places, agent)?.apply()?;
            lines.extend(
                plan.left.iter().map(|problem| format!("Our entries may be left: {}", problem.message)),
            );
            lines.extend(plan.approvals.iter().map(|&line| line.into()));
            lines.push(format!("Disconnected {}.", agent.title()));
        }
        let done = ManagedServer::lock(cx.places, cx.ui)?.uninstall(self.delete_data)?;
        let show = |path| cx.places.show(path);
        lines.extend(done.removed.iter().map(|path| format!("Removed {}", show(path))));
        lines.extend(done.kept.as_ref().map(|data| format!("The data is still in {}.", show(data))));
        lines.push("Close or /reload any Pi that is running, since it has the extension loaded.".into());
        lines.push("To remove this program too, run `cargo uninstall pi-openviking`.".into());
        cx.ui.report(&done, |_| lines.join("\n"))?;
        Ok(Answer::Yes)
    }
}
