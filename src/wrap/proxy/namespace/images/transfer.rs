//! Pulls, pushes, saves and loads. The engine takes only real names for these, so runs take turns with a name.

use std::sync::Arc;

use http_body_util::BodyExt;

use super::{
    pins::{Pins, thing},
    tags::{Origin, is_fixed, joined, split},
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
pub async fn restore(pins: &Pins, names: &[String], client: &Client) -> Result<Option<Arc<Turn>>, Refusal> {
    let mut meanings = Vec::new();
    for name in names {
        let id = text(&pins.resolve(name).await?.0, "Id").to_owned();
        if !is_fixed(name, &id) {
            meanings.push((name, id));
        }
    }
    if meanings.is_empty() {
        return Ok(None);
    }
    let things = meanings.iter().map(|(name, _)| thing(&pins.short(name))).collect();
    let turn = client.keep_waiting(pins.scope.turns.take(things)).await?;
    for (name, id) in meanings {
        pins.set_on_engine(name, &id).await?;
    }
    Ok(Some(turn))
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
    let turn = restore(pins, &with_tags(pins, &joined(name, &request.parameter("tag"))).await?, client).await?;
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
    let turn = restore(pins, &names, client).await?;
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
    if is_fixed(name, id) { pins.keep(id).await } else { pins.pin(name, id, origin).await.map(drop) }
}
