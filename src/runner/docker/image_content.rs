//! Recognizes an image on any engine. Its id is the digest of its config with overlay2, and of its manifest with containerd's store.

use std::collections::BTreeSet;

use bollard::models::{ImageConfig, ImageInspect};

use crate::plan::digest;

/// Of its files, and of the settings that reach a job or a build. None if the engine does not tell its layers.
pub fn digest_of(image: &ImageInspect) -> Option<String> {
    let layers = image.root_fs.as_ref()?.layers.as_ref()?;
    let ImageConfig { env, user, working_dir, volumes, shell, on_build, .. } = image.config.clone().unwrap_or_default();
    // One engine leaves out what is empty, and another does not.
    let texts = [user, working_dir].map(Option::unwrap_or_default);
    let lists = [env, shell, on_build].map(Option::unwrap_or_default);
    let volumes = BTreeSet::from_iter(volumes.unwrap_or_default());
    Some(digest((layers, &image.architecture, texts, lists, volumes)))
}
