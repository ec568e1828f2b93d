//! Lists and inspects images, with the names that they have for one run.

use std::collections::HashMap;

use globset::GlobBuilder;
use serde_json::{Value, json};

use super::{
    pins::Pins,
    tags::{is_jobruns, run_of_pin, split, tags_of},
};
use crate::{
    run::PIN_REPOSITORY,
    wrap::proxy::{
        filters::Filters,
        json::{retain, text, texts},
        message::{Refusal, Request},
    },
};

/// An image of the engine's.
pub struct SeenImage {
    /// As the engine has listed it.
    pub listed: Value,
    pub id: String,
    /// Those that mean it to the run.
    pub names: Vec<String>,
    pub own_pins: Vec<String>,
    /// Whether another run, or jobrun itself, needs it.
    pub is_others: bool,
}

impl SeenImage {
    pub fn is_hidden(&self) -> bool {
        self.is_others && self.names.is_empty() && self.own_pins.is_empty()
    }

    /// Gives `image`, which is this one in any of the engine's forms, the run's names.
    pub fn show(&self, mut image: Value) -> Value {
        if tags_of(&image).next().is_some() || !self.names.is_empty() {
            image["RepoTags"] = self.names.clone().into();
        }
        retain(&mut image, "RepoDigests", |digest| !digest.as_str().unwrap_or_default().starts_with(PIN_REPOSITORY));
        image
    }
}

pub fn see(pins: &Pins, images: Vec<Value>) -> Vec<SeenImage> {
    // As the engine writes each name, if it has it.
    let mut meanings =
        HashMap::<_, _>::from_iter(pins.all().into_iter().map(|(name, pin)| (name.clone(), (name, pin.id))));
    for image in &images {
        for tag in tags_of(image).filter(|tag| run_of_pin(tag).is_none()) {
            let name = pins.short(tag);
            if let Some(id) = pins.meaning(&name, image, &images).filter(|_| !is_jobruns(&name)) {
                meanings.insert(name, (tag.into(), id));
            }
        }
    }
    let mut names = HashMap::<String, Vec<String>>::new();
    meanings.into_values().for_each(|(name, id)| names.entry(id).or_default().push(name));
    let see_one = |listed: Value| {
        let id = text(&listed, "Id").to_owned();
        let mut names = names.remove(&id).unwrap_or_default();
        names.sort();
        let is_own = |tag: &&str| run_of_pin(tag) == Some(&pins.scope.run.id);
        let own_pins = tags_of(&listed).filter(is_own).map(String::from).collect();
        let is_others =
            tags_of(&listed).any(|tag| run_of_pin(tag).is_some() && !is_own(&tag) || is_jobruns(&pins.short(tag)));
        SeenImage { listed, id, names, own_pins, is_others }
    };
    images.into_iter().map(see_one).collect()
}

pub async fn all(pins: &Pins) -> Result<Vec<SeenImage>, Refusal> {
    Ok(see(pins, pins.scope.relay.list(Request::get(&["images", "json"])).await?))
}

pub async fn inspect(pins: &Pins, name: &str, mut request: Request) -> Result<Value, Refusal> {
    request.path = ["images".into(), pins.resolve(name).await?.1, "json".into()].into();
    let image = pins.scope.relay.ask(request).await?;
    Ok(see(pins, vec![image.clone()])[0].show(image))
}

pub async fn list(pins: &Pins, mut request: Request, mut filters: Filters) -> Result<Value, Refusal> {
    let is_dangling = filters.take_flag("dangling");
    let mut patterns = Vec::new();
    for pattern in filters.take("reference").into_iter().chain(request.remove("filter")) {
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build().map_err(Refusal::bad)?;
        patterns.push(glob.compile_matcher());
    }
    for filter in ["since", "before"] {
        for name in filters.values_mut(filter) {
            *name = pins.resolve(name).await?.1;
        }
    }
    let is_meant = |name: &str| {
        let short = pins.short(name);
        let forms = [name, split(name).0, &short, split(&short).0, name.split('@').next().unwrap_or_default()];
        patterns.is_empty() || patterns.iter().any(|pattern| forms.iter().any(|form| pattern.is_match(form)))
    };
    let mut shown = Vec::new();
    for mut image in see(pins, pins.scope.relay.list(filters.put_into(request)).await?) {
        if image.is_hidden() || is_dangling.is_some_and(|wanted| wanted != image.names.is_empty()) {
            continue;
        }
        image.names.retain(|name| is_meant(name));
        retain(&mut image.listed, "RepoDigests", |digest| is_meant(digest.as_str().unwrap_or_default()));
        let has_digest = texts(&image.listed, "RepoDigests").next().is_some() && !image.is_others;
        if patterns.is_empty() || !image.names.is_empty() || has_digest {
            shown.push(image.show(image.listed.clone()));
        }
    }
    Ok(shown.into())
}

pub async fn history(pins: &Pins, name: &str, mut request: Request) -> Result<Value, Refusal> {
    request.path = ["images".into(), pins.resolve(name).await?.1, "history".into()].into();
    let mut layers = pins.scope.relay.list(request).await?;
    for layer in layers.iter_mut().filter(|layer| !layer["Tags"].is_null()) {
        let image = json!({"Id": layer["Id"], "RepoTags": layer["Tags"]});
        let names = see(pins, vec![image]).remove(0).names;
        layer["Tags"] = if names.is_empty() { Value::Null } else { names.into() };
    }
    Ok(layers.into())
}
