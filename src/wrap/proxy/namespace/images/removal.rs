//! Removes and prunes images for one run. An image that another run needs is gone only to this one.

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{
    pins::Pins,
    tags::{Origin, is_fixed, pin_tag, tags_of},
    view::{self, SeenImage},
};
use crate::{
    run::PIN_REPOSITORY,
    wrap::proxy::{
        filters::{Filters, creation_of},
        json::text,
        message::{Refusal, Request},
        namespace::containers,
    },
};

/// Gives what the engine would have said of it.
pub async fn remove(pins: &Pins, name: &str, request: Request) -> Result<Value, Refusal> {
    let (found, _) = pins.resolve(name).await?;
    let id = text(&found, "Id");
    let Some(image) = view::all(pins).await?.into_iter().find(|image| image.id == id) else {
        // It is a step on the way to another image, and has no name.
        return pins.scope.relay.ask(request).await;
    };
    let mut names = image.names.clone();
    if !is_fixed(name, &found) {
        names.retain(|its| pins.short(its) == pins.short(name));
    } else if name.contains('@') {
        return if image.is_others { Ok(json!([{"Untagged": name}])) } else { pins.scope.relay.ask(request).await };
    } else if !request.has_flag("force") && names.len() > 1 {
        let message = format!(
            "conflict: unable to delete {name} (must be forced) - image is referenced in multiple repositories"
        );
        return Err(Refusal::as_engine(StatusCode::CONFLICT, message));
    }
    let flags = ["force", "noprune"].map(|flag| (flag, request.has_flag(flag)));
    Ok(take_names(pins, &image, &names, &flags).await?.into())
}

/// With its last name the image goes too, unless another run needs it.
async fn take_names(
    pins: &Pins,
    image: &SeenImage,
    names: &[String],
    flags: &[(&str, bool)],
) -> Result<Vec<Value>, Refusal> {
    let run = &pins.scope.run.id;
    let of_names = names
        .iter()
        .flat_map(|name| [Origin::Made, Origin::Seen].map(|origin| pin_tag(run, origin, &pins.short(name))));
    let of_names = Vec::from_iter(of_names);
    let own_pins = image.own_pins.iter().filter(|pin| names.len() == image.names.len() || of_names.contains(pin));
    // A run that has the image may need its digests, which would go with its names.
    let may_go = |name: &str| !image.is_others || pins.made_as(name).is_some();
    let on_engine = names.iter().filter(|name| may_go(name) && tags_of(&image.listed).any(|tag| tag == *name));
    // The engine looks for containers that use the image when its last tag goes. That should be one that the client knows.
    let mut references = Vec::from_iter(own_pins.chain(on_engine));
    if references.is_empty() && !image.is_others && tags_of(&image.listed).next().is_none() {
        references.push(&image.id);
    }
    let mut said = Vec::from_iter(names.iter().map(|name| json!({"Untagged": name})));
    for reference in references {
        let mut request = Request::new(Method::DELETE, &["images", reference]);
        flags.iter().for_each(|(flag, is_set)| request.add(flag, &is_set.to_string()));
        match pins.scope.relay.list(request).await {
            Ok(more) => said.extend(more),
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => {}
            Err(refusal) => {
                for (name, pin) in names.iter().filter_map(|name| Some((name, pins.get(name)?))) {
                    pins.pin(name, &pin.id, pin.origin).await?;
                }
                return Err(refusal);
            }
        }
    }
    names.iter().for_each(|name| pins.remove(name));
    said.retain(|entry| !text(entry, "Untagged").starts_with(PIN_REPOSITORY));
    Ok(indexmap::IndexSet::<Value>::from_iter(said).into_iter().collect())
}

pub async fn prune(pins: &Pins, mut filters: Filters) -> Result<Value, Refusal> {
    let takes_named = filters.take_flag("dangling") == Some(false);
    let filter = filters.for_prune()?;
    let (seen, hidden) = containers::all(&pins.scope).await?;
    let building_since = pins.scope.others_building_since().await?;
    let mut said = Vec::new();
    let mut bytes = 0;
    for image in view::all(pins).await? {
        let is_used = image.is_others
            || seen.iter().chain(&hidden).any(|container| container["ImageID"] == image.id)
            || creation_of(&image.listed) >= building_since;
        if !is_used
            && (takes_named || image.names.is_empty())
            && filter.admits(&image.listed)
            && let Ok(more) = take_names(pins, &image, &image.names, &[]).await
        {
            said.extend(more);
            bytes += image.listed["Size"].as_u64().unwrap_or_default();
        }
    }
    Ok(json!({"ImagesDeleted": said, "SpaceReclaimed": bytes}))
}
