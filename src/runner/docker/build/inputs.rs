//! What an image is built from. A rerun compares that, since each build may give another id.

use std::collections::BTreeMap;

use bollard::models::ImageInspect;

use super::{context_files, recipe::Recipe};
use crate::{
    plan::{BuildPlan, digest},
    runner::docker::image_content,
};

/// An image that the Dockerfile names.
pub struct Base {
    /// Before `rewrite`.
    pub name: String,
    /// None if only the builder can get it.
    pub image: Option<ImageInspect>,
}

/// A digest for each input, under the words by which a message names it. None if one cannot be known.
///
/// `recipe` is as it was read.
pub fn of_build(plan: &BuildPlan, recipe: &Recipe, bases: &[Base]) -> Option<BTreeMap<String, String>> {
    let mut inputs = BTreeMap::from([
        ("the Dockerfile".to_owned(), digest(&recipe.dockerfile.0)),
        ("the build's target".to_owned(), digest(&plan.target)),
    ]);
    for (name, value) in &plan.args {
        inputs.insert(format!("the build argument {name}"), digest(value));
    }
    let mut sources = recipe.dockerfile.context_sources();
    for Base { name, image } in bases {
        let image = image.as_ref()?;
        inputs.insert(format!("the base image {name}"), image_content::digest_of(image)?);
        if image.config.iter().flat_map(|config| &config.on_build).any(|steps| !steps.is_empty()) {
            sources.push(".".into());
        }
    }
    let context = match plan.needs_sources() {
        true => digest(&recipe.version),
        false => context_files::digest_of(&recipe.context, &sources, &recipe.ignored).ok()?,
    };
    inputs.insert("the build's context".into(), context);
    Some(inputs)
}
