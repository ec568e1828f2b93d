//! Keeps the events of other runs, and jobrun's own, out of a run's stream.

use std::sync::Arc;

use serde_json::Value;

use super::{containers, names::Owner, scope::Scope};
use crate::{
    run::PIN_REPOSITORY,
    wrap::proxy::{
        json::text,
        lines::{self, json_in},
        message::Reply,
    },
};

/// The engine takes a name in a filter for the beginning of one, so filters need no real names.
pub fn filter(scope: Arc<Scope>, reply: Reply) -> Reply {
    lines::rewrite(reply, async move |mut lines| {
        while let Some(line) = lines.next().await {
            if is_seen(&scope, &json_in(&line)).await {
                lines.send(line).await;
            }
        }
    })
}

async fn is_seen(scope: &Scope, event: &Value) -> bool {
    // A container's labels are among these.
    let attributes = &event["Actor"]["Attributes"];
    let name = attributes["name"].as_str().unwrap_or(text(&event["Actor"], "ID"));
    let is_jobruns = event["Type"] != "container" && (name.starts_with("jobrun-") || name.starts_with(PIN_REPOSITORY));
    if is_jobruns || scope.names.owner(name, attributes) == Owner::Other {
        return false;
    }
    // It has joined a network, or mounted a volume.
    let Some(container) = attributes["container"].as_str().filter(|_| event["Type"] != "container") else {
        return true;
    };
    let is_own = scope.containers.lock().unwrap().contains(container);
    is_own || containers::find(scope, container).await.is_ok_and(|found| found.is_some())
}
