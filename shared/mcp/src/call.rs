//! Sends the client a call's progress, and tells the tool when the client has cancelled.

use std::sync::atomic::{AtomicU32, Ordering};

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use shared::{Observer, text};
use tokio::runtime::Handle;

pub struct CallObserver {
    request: RequestContext<RoleServer>,
    runtime: Handle,
    notifications: AtomicU32,
}

impl CallObserver {
    pub fn new(request: RequestContext<RoleServer>) -> Self {
        Self { request, runtime: Handle::current(), notifications: 0.into() }
    }
}

impl Observer for CallObserver {
    /// `with_warnings` puts these in the reply.
    fn warn(&self, _message: &str) {}

    fn info(&self, message: &str) {
        let Some(token) = self.request.meta.get_progress_token() else { return };
        // The protocol wants a number that rises with every notification.
        let sent = self.notifications.fetch_add(1, Ordering::Relaxed) + 1;
        let progress =
            ProgressNotificationParam::new(token, sent.into()).with_message(text::one_line(message, 200));
        let _ = self
            .runtime
            .block_on(self.request.ct.run_until_cancelled(self.request.peer.notify_progress(progress)));
    }

    fn is_cancelled(&self) -> bool {
        self.request.ct.is_cancelled() || self.request.peer.is_transport_closed()
    }
}
