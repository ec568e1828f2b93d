//! Keeps the events of other runs, and jobrun's own, out of a run's stream.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    containers,
    images::{Pins, view},
    names::Owner,
    volumes,
};
use crate::{
    run::PIN_REPOSITORY,
    wrap::proxy::{
        json::text,
        lines::{self, json_in},
        message::Reply,
    },
};

/// The engine takes a name in a filter for the beginning of one, so filters need no real names.
pub fn filter(pins: Arc<Pins>, reply: Reply) -> Reply {
    lines::rewrite(reply, async move |mut lines| {
        while let Some(line) = lines.next().await {
            if is_seen(&pins, &json_in(&line)).await {
                lines.send(line).await;
            }
        }
    })
}

async fn is_seen(pins: &Pins, event: &Value) -> bool {
    let scope = &pins.scope;
    // A container's labels are among these.
    let attributes = &event["Actor"]["Attributes"];
    let name = attributes["name"].as_str().unwrap_or(text(&event["Actor"], "ID"));
    let is_jobruns = event["Type"] != "container" && (name.starts_with("jobrun-") || name.starts_with(PIN_REPOSITORY));
    if is_jobruns || scope.names.owner(name, attributes) == Owner::Other {
        return false;
    }
    match (text(event, "Type"), attributes["container"].as_str()) {
        ("container", _) => true,
        ("image", _) => {
            let image = scope.relay.find(&["images", text(&event["Actor"], "ID"), "json"]).await.ok().flatten();
            image.is_none_or(|image| !view::see(pins, vec![image])[0].is_hidden())
        }
        // It has joined a network, or mounted a volume.
        (_, Some(container)) => {
            let is_own = scope.containers.lock().unwrap().contains(container);
            is_own || containers::find(scope, container).await.is_ok_and(|found| found.is_some())
        }
        ("volume", None) => volumes::seen(scope, vec![json!({"Name": name})]).await.is_ok_and(|seen| !seen.is_empty()),
        _ => true,
    }
}
