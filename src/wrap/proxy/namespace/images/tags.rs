//! The text of image names and of pins.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{run::PIN_REPOSITORY, store::home::is_run_id, wrap::proxy::json::texts};

/// Why a run has pinned an image.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    /// The run has built, loaded or tagged it. So it may hold the run's code, and no other run gets it by this name.
    Made,
    /// The name meant it when the run pulled it, used it, or replaced it.
    Seen,
}

impl Origin {
    fn word(self) -> &'static str {
        match self {
            Self::Made => "made",
            Self::Seen => "seen",
        }
    }
}

pub fn pin_tag(run: &str, origin: Origin, name: &str) -> String {
    format!("{PIN_REPOSITORY}:{run}{}", pin_ending(origin, name))
}

/// The same for the pins of all runs.
pub fn pin_ending(origin: Origin, name: &str) -> String {
    format!(".{}.{}", origin.word(), hex::encode(&Sha256::digest(name)[..8]))
}

/// None unless the tag is a pin.
pub fn run_of_pin(tag: &str) -> Option<&str> {
    tag.strip_prefix(PIN_REPOSITORY)?.strip_prefix(':')?.split('.').next()
}

/// Those of the image that looks for cards, and of a job's saved container.
pub fn is_jobruns(name: &str) -> bool {
    name.strip_prefix("jobrun-").is_some_and(|rest| rest.starts_with("probe:") || rest.get(..12).is_some_and(is_run_id))
}

/// Those of a listed or inspected image, pins too.
pub fn tags_of(image: &Value) -> impl Iterator<Item = &str> {
    texts(image, "RepoTags").filter(|tag| *tag != "<none>:<none>")
}

/// The repository, and the tag if there is one.
pub fn split(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        Some((repository, tag)) => (repository, Some(tag)),
        None => (name, None),
    }
}

/// From the two parameters in which the API takes a name. The first may have a tag of its own.
pub fn joined(repository: &str, tag: &str) -> String {
    match tag {
        "" => repository.into(),
        digest if digest.contains(':') => format!("{}@{digest}", repository.split('@').next().unwrap_or_default()),
        tag => format!("{}:{tag}", split(repository).0),
    }
}

/// Without what Docker puts before a name that has no registry.
pub fn without_hub(name: &str) -> &str {
    let name = name.strip_prefix("docker.io/").or(name.strip_prefix("index.docker.io/")).unwrap_or(name);
    name.strip_prefix("library/").filter(|rest| !rest.contains('/')).unwrap_or(name)
}

/// The same for all ways to write one name, and as Docker lists it.
pub fn short_name(name: &str) -> String {
    let name = without_hub(name);
    if split(name).1.is_some() { name.into() } else { format!("{name}:latest") }
}

/// The reverse, as BuildKit writes it.
pub fn full_name(short: &str) -> String {
    match short.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => short.into(),
        Some(_) => format!("docker.io/{short}"),
        None => format!("docker.io/library/{short}"),
    }
}

/// Whether `text` names this inspected image for ever: by its id, the beginning of that, or a digest.
pub fn is_fixed(text: &str, image: &Value) -> bool {
    let id = image["Id"].as_str().unwrap_or_default();
    // The engine tries a text as a name first.
    let is_name = tags_of(image).any(|tag| short_name(tag) == short_name(text));
    text.contains('@') || !is_name && id.trim_start_matches("sha256:").starts_with(text.trim_start_matches("sha256:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_happens_to_begin_its_images_id_is_still_a_name() {
        let image = serde_json::json!({"Id": "sha256:db41", "RepoTags": ["db:latest"]});
        assert_eq!(
            ["db", "db4", "sha256:db41", "other"].map(|text| is_fixed(text, &image)),
            [false, true, true, false]
        );
    }

    #[test]
    fn all_ways_to_write_a_name_are_one() {
        for name in ["app", "app:latest", "library/app", "docker.io/app", "index.docker.io/library/app:latest"] {
            assert_eq!(full_name(&short_name(name)), "docker.io/library/app:latest");
        }
        assert_eq!(full_name(&short_name("host:5000/app")), "host:5000/app:latest");
        assert_eq!(
            [joined("host:5000/a:1", "2"), joined("a", "sha256:1f"), joined("a:1", "")],
            ["host:5000/a:2", "a@sha256:1f", "a:1"]
        );
    }
}
