//! Builds, imports, commits and tags. The engine makes the image without a name, and the run names it by its id.

use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;

use super::{
    pins::Pins,
    tags::joined,
    transfer::{restore_for_builder, withdraw_others},
};
use crate::wrap::proxy::{
    client::Client,
    json::text,
    lines::{self, Lines},
    message::{Refusal, Reply, Request},
};

/// Takes the name out of an import, a commit or a tag.
fn take_name(request: &mut Request) -> Vec<String> {
    let tag = request.remove("tag").pop().unwrap_or_default();
    request.remove("repo").iter().map(|repository| joined(repository, &tag)).collect()
}

/// The old builder looks up each `FROM` on the engine. BuildKit before Docker 23 is called in the same way.
pub async fn build(pins: Arc<Pins>, mut request: Request, client: &Client) -> Result<Reply, Refusal> {
    let names = request.remove("t");
    for name in &names {
        check_name(&pins, name).await?;
    }
    let is_quiet = request.has_flag("q") || request.parameter("version") == "2";
    let prepare = async {
        withdraw_others(&pins, |_| true).await?;
        restore_for_builder(&pins).await
    };
    let turn = client.keep_waiting(prepare).await?;
    let building = pins.scope.announce_build().await?;
    // The containers of its steps have no label, so no cleanup would find them.
    let reply = pins.scope.relay.send(request.with("rm", "1").with("forcerm", "1")).await?;
    Ok(lines::rewrite(reply, async move |mut lines| {
        let _kept = (turn, building);
        let Some(id) = pass_on_until_id(&mut lines).await else { return };
        let named = pins.name(&id, &names).await;
        for name in names.iter().filter(|_| named.is_ok() && !is_quiet) {
            lines.say(format!("Successfully tagged {}\n", pins.short(name))).await;
        }
        lines.end(named).await;
    }))
}

/// So that a name which the engine will not take fails the build at its start.
async fn check_name(pins: &Pins, name: &str) -> Result<(), Refusal> {
    pins.scope.relay.find(&["images", name, "json"]).await.map(drop)
}

pub async fn import(pins: Arc<Pins>, mut request: Request) -> Result<Reply, Refusal> {
    let names = take_name(&mut request);
    let building = pins.scope.announce_build().await?;
    Ok(lines::rewrite(pins.scope.relay.send(request).await?, async move |mut lines| {
        let _building = building;
        if let Some(id) = pass_on_until_id(&mut lines).await {
            lines.end(pins.name(&id, &names).await).await;
        }
    }))
}

/// Passes on all progress. None unless it has ended well, with an image.
async fn pass_on_until_id(lines: &mut Lines) -> Option<String> {
    let mut last = None;
    while let Some(message) = lines.pass_on().await {
        let places = [text(&message["aux"], "ID"), text(&message, "stream"), text(&message, "status")];
        let digits = places.map(|text| text.trim().trim_start_matches("sha256:"));
        let id = digits.into_iter().find(|digits| hex::decode(digits).is_ok_and(|id| id.len() == 32));
        last = id.map(|digits| format!("sha256:{digits}")).or(last);
    }
    last.filter(|_| !lines.has_failed)
}

/// The request has the container's real name.
pub async fn commit(pins: &Pins, mut request: Request) -> Result<Value, Refusal> {
    let names = take_name(&mut request);
    let _building = pins.scope.announce_build().await?;
    let made = pins.scope.relay.ask(request).await?;
    let id = format!("sha256:{}", text(&made, "Id").trim_start_matches("sha256:"));
    pins.name(&id, &names).await.map(|()| made)
}

pub async fn tag(pins: &Pins, source: &str, mut request: Request) -> Result<(), Refusal> {
    let (image, _) = pins.resolve(source).await?;
    match take_name(&mut request) {
        names if names.is_empty() => Err(Refusal::new(StatusCode::BAD_REQUEST, "a tag needs a repository")),
        names => pins.name(text(&image, "Id"), &names).await,
    }
}
