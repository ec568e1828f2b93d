//! Removes what builds leave on an engine.

use std::{collections::HashMap, time::Duration};

use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};
use jiff::{SignedDuration, Timestamp};

use crate::{
    engine::{Engine, image::remove_build_leftovers},
    model::Fault,
};

/// How many images are kept for one job and one set of arguments.
const KEPT: usize = 3;

/// A run removes its hold when it ends. One that is older than this is a killed run's, or else its container has the image.
const MAX_HOLD: SignedDuration = SignedDuration::from_hours(48);

/// A tag that is one run's own. While an image has it, no other run removes the image.
pub fn new_hold(family: &str) -> String {
    format!("{family}:hold-{}-{:08x}", Timestamp::now().as_second(), fastrand::u32(..))
}

fn held_since(tag: &str) -> Option<Timestamp> {
    let (seconds, _) = tag.split_once(":hold-")?.1.split_once('-')?;
    Timestamp::from_second(seconds.parse().ok()?).ok()
}

/// An image that a container uses is refused by the engine, and stays.
pub async fn remove_old_images(engine: &Engine, family: &str, newest: &str) -> Result<(), Fault> {
    let filters = Some(HashMap::from([("reference".to_owned(), vec![family.to_owned()])]));
    let listed = engine.api.list_images(Some(ListImagesOptions { filters, ..Default::default() })).await;
    let mut images = listed.map_err(|error| engine.fault("list built images", &error))?;
    images.sort_by_key(|image| std::cmp::Reverse((image.id == newest, image.created)));
    let tags = images.iter().flat_map(|image| &image.repo_tags).filter(|tag| tag.contains(family));
    let (holds, names): (Vec<_>, Vec<_>) = tags.partition(|tag| held_since(tag).is_some());
    let is_stale =
        |hold: &&String| held_since(hold).is_some_and(|since| Timestamp::now().duration_since(since) > MAX_HOLD);
    for tag in holds.into_iter().filter(is_stale).chain(names.into_iter().skip(KEPT)) {
        remove_tag(engine, tag).await;
    }
    Ok(())
}

pub async fn remove_tag(engine: &Engine, tag: &str) {
    engine.api.remove_image(tag, None::<RemoveImageOptions>, None).await.ok();
}

/// Before Docker 28.2, an engine keeps all of BuildKit's cache for ever. What a build is using always stays.
pub async fn trim_build_cache(engine: &Engine, max_bytes: u64) -> Result<(), Fault> {
    remove_build_leftovers(engine, Duration::from_hours(24)).await?;
    if engine.is_podman {
        return Ok(());
    }
    // API 1.48 has renamed the limit, and bollard knows only the new name. Without a limit, everything would go.
    let limit = if engine.minor < 48 { "keep-storage" } else { "reserved-space" };
    let pruned = engine.post(&format!("/build/prune?{limit}={}", max_bytes.min(i64::MAX as u64))).await;
    pruned.map(drop).map_err(|error| engine.fault("trim the build cache", &error))
}
