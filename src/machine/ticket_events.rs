//! Hears from the engine when a holder or a waiter goes, so that waiters need not keep asking.

use std::{collections::HashMap, time::Duration};

use bollard::{errors::Error, models::EventMessage, query_parameters::EventsOptions};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use tokio::{sync::Mutex, time::Instant};

use crate::base::names::CLAIM_LABEL;
use crate::{cards::queue::Place, engine::Engine};

/// How often a waiter looks instead, if the engine gives no events.
const POLL: Duration = Duration::from_millis(500);
/// The stream begins this far back, so that nothing since the waiter's last look is missed.
const OVERLAP_SECONDS: i64 = 2;

#[derive(Default)]
pub struct TicketEvents(Mutex<Option<BoxStream<'static, Result<EventMessage, Error>>>>);

impl TicketEvents {
    pub async fn changed(&self, engine: &Engine) {
        let mut slot = self.0.lock().await;
        let stream = slot.get_or_insert_with(|| subscribe(engine));
        while let Some(Ok(event)) = stream.next().await {
            if may_free_cards(&event) {
                // One look covers all that has happened so far.
                while let Some(Some(Ok(_))) = stream.next().now_or_never() {}
                return;
            }
        }
        *slot = None;
        tokio::time::sleep(POLL).await;
    }

    pub async fn stop(&self) {
        *self.0.lock().await = None;
    }
}

fn subscribe(engine: &Engine) -> BoxStream<'static, Result<EventMessage, Error>> {
    let filters = [("type", &["container"][..]), ("label", &[CLAIM_LABEL]), ("event", &["rename", "die"])];
    let filters =
        filters.map(|(key, values)| (key.to_owned(), values.iter().map(|value| (*value).to_owned()).collect()));
    let since = engine.clock_at(Instant::now()) / 1000 - OVERLAP_SECONDS;
    let options = EventsOptions { since: Some(since.to_string()), until: None, filters: Some(HashMap::from(filters)) };
    engine.api.events(Some(options)).fuse().boxed()
}

fn may_free_cards(event: &EventMessage) -> bool {
    let attribute = |name: &str| Some(event.actor.as_ref()?.attributes.as_ref()?.get(name)?.trim_start_matches('/'));
    match (event.action.as_deref(), attribute("oldName"), attribute("name")) {
        (Some("rename"), Some(old), Some(new)) => Place::is_obstacle(old) && !new.starts_with("jobrun-gate."),
        // Podman does not tell the old name.
        (Some("rename"), ..) => true,
        (_, _, name) => name.is_none_or(Place::is_obstacle),
    }
}
