//! Pulls, pushes, saves and loads. The engine takes only real names for these, so runs take turns with a name.

use std::sync::Arc;

use http_body_util::BodyExt;
use serde_json::Value;

use super::{
    pins::{Pins, thing},
    tags::{Origin, is_fixed, joined, split, tags_of},
    view,
};
use crate::{
    machine::Turn,
    wrap::proxy::{
        client::Client,
        json::text,
        lines,
        message::{Refusal, Reply, Request},
    },
};

/// Until the turn is dropped, these names mean on the engine what they mean to the run.
async fn restore(pins: &Pins, names: &[String]) -> Result<Option<Arc<Turn>>, Refusal> {
    let mut meanings = Vec::new();
    for name in names {
        let (image, _) = pins.resolve(name).await?;
        if !is_fixed(name, &image) {
            meanings.push((name, text(&image, "Id").to_owned()));
        }
    }
    if meanings.is_empty() {
        return Ok(None);
    }
    let things = meanings.iter().map(|(name, _)| thing(&pins.short(name))).collect();
    let turn = pins.scope.turns.take(things).await?;
    for (name, id) in meanings {
        pins.set_on_engine(name, &id).await?;
    }
    Ok(Some(turn))
}

/// For a builder that can be told of no pins. Until the turn is dropped, each `FROM` means what it does to the run.
pub async fn restore_for_builder(pins: &Pins) -> Result<Option<Arc<Turn>>, Refusal> {
    restore(pins, &Vec::from_iter(pins.at_risk().await?.into_iter().map(|(name, _)| name))).await
}

/// Where the engine looks up names by itself, it must not find other runs' images. So their names go back to what they
/// meant before. `is_meant` picks among the short names.
pub async fn withdraw_others(pins: &Pins, is_meant: impl Fn(&str) -> bool) -> Result<(), Refusal> {
    let relay = &pins.scope.relay;
    let images = relay.list(Request::get(&["images", "json"])).await?;
    let is_others = |image: &Value, name: &str| pins.is_pinned_by_others(image, Origin::Made, &pins.short(name));
    let mut names = Vec::new();
    for image in &images {
        names.extend(
            tags_of(image)
                .filter(|name| is_others(image, name) && pins.get(name).is_none() && is_meant(&pins.short(name))),
        );
    }
    for name in names {
        let _turn = pins.scope.turns.take(vec![thing(&pins.short(name))]).await?;
        let Some(named) = relay.find(&["images", name, "json"]).await?.filter(|image| is_others(image, name)) else {
            continue;
        };
        match pins.meaning(&pins.short(name), &named, &images) {
            Some(earlier) => pins.set_on_engine(name, &earlier).await?,
            None => relay.delete(&["images", name]).await?,
        }
    }
    Ok(())
}

/// A name without a tag stands for all tags of its repository.
async fn with_tags(pins: &Pins, name: &str) -> Result<Vec<String>, Refusal> {
    if split(name).1.is_some() {
        return Ok(vec![name.into()]);
    }
    let short = pins.short(name);
    let all = view::all(pins).await?.into_iter().flat_map(|image| image.names);
    Ok(all.filter(|its| split(&pins.short(its)).0 == split(&short).0).collect())
}

fn keeping<T: Send + Sync + 'static>(reply: Reply, kept: T) -> Reply {
    reply.map(|body| {
        let keep = move |frame| {
            let _ = &kept;
            frame
        };
        body.map_frame(keep).boxed()
    })
}

pub async fn push(pins: &Pins, name: &str, request: Request, client: &Client) -> Result<Reply, Refusal> {
    let name = joined(name, &request.parameter("tag"));
    if split(&name).1.is_none() {
        let short = pins.short(&name);
        client.keep_waiting(withdraw_others(pins, |other| split(other).0 == split(&short).0)).await?;
    }
    let turn = client.keep_waiting(restore(pins, &with_tags(pins, &name).await?)).await?;
    Ok(keeping(pins.scope.relay.send(request).await?, turn))
}

pub async fn save(pins: &Pins, mut request: Request, client: &Client) -> Result<Reply, Refusal> {
    let in_path = Some(request.path[1..request.path.len() - 1].join("/")).filter(|name| !name.is_empty());
    let mut names = Vec::new();
    for name in request.remove("names").into_iter().chain(in_path) {
        let tags = with_tags(pins, &name).await?;
        names.extend(if tags.is_empty() { vec![name] } else { tags });
    }
    request.path = ["images", "get"].map(String::from).into();
    names.iter().for_each(|name| request.add("names", name));
    let turn = client.keep_waiting(restore(pins, &names)).await?;
    Ok(keeping(pins.scope.relay.send(request).await?, turn))
}

pub async fn pull(pins: Arc<Pins>, request: Request, client: &Client) -> Result<Reply, Refusal> {
    let name = joined(&request.parameter("fromImage"), &request.parameter("tag"));
    let turn = client.keep_waiting(pins.scope.turns.take(vec![thing(&pins.short(&name))])).await?;
    let reply = pins.scope.relay.send(request).await?;
    if !reply.status().is_success() {
        return Ok(reply);
    }
    Ok(lines::rewrite(reply, async move |mut lines| {
        let _turn = turn;
        while lines.pass_on().await.is_some() {}
        if !lines.has_failed && split(&name).1.is_none() {
            with_tags(&pins, &name).await.iter().flatten().for_each(|name| pins.forget(&pins.short(name)));
        } else if !lines.has_failed {
            lines.end(pin_as_on_engine(&pins, &name, Origin::Seen).await).await;
        }
    }))
}

/// Only the reply tells which names the archive has.
pub async fn load(pins: Arc<Pins>, request: Request, client: &Client) -> Result<Reply, Refusal> {
    let turn = client.keep_waiting(pins.scope.turns.take(vec![thing("*")])).await?;
    Ok(lines::rewrite(pins.scope.relay.send(request).await?, async move |mut lines| {
        let _turn = turn;
        while let Some(message) = lines.pass_on().await {
            let loaded = text(&message, "stream").strip_prefix("Loaded image").and_then(|rest| rest.split_once(": "));
            for name in loaded.into_iter().flat_map(|(_, names)| names.trim().split(',')) {
                if let Err(refusal) = pin_as_on_engine(&pins, name, Origin::Made).await {
                    return lines.end(Err(refusal)).await;
                }
            }
        }
    }))
}

async fn pin_as_on_engine(pins: &Pins, name: &str, origin: Origin) -> Result<(), Refusal> {
    let image = pins.scope.relay.ask(Request::get(&["images", name, "json"])).await?;
    let id = text(&image, "Id");
    if is_fixed(name, &image) { pins.keep(id).await } else { pins.pin(name, id, origin).await.map(drop) }
}
