//! The mounts that show a path of the host, in whichever way they were written.

use std::path::{Component, Path, PathBuf};

use super::RunOptions;

const SHARED_PROPAGATIONS: [&str; 2] = ["shared", "rshared"];

#[derive(Debug, Clone)]
pub struct Bind {
    /// On the host, as it was written.
    pub source: PathBuf,
    /// In the container.
    pub target: PathBuf,
    /// Whether a mount below the target also appears on the host.
    pub is_shared: bool,
}

impl Bind {
    pub(super) fn new(source: &str, target: &str, mode: &str) -> Self {
        let is_shared = mode.split(',').any(|word| SHARED_PROPAGATIONS.contains(&word));
        Self { source: source.into(), target: without_dots(Path::new(target)), is_shared }
    }
}

/// An absolute path as the engine tidies it. It looks at no file.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}

impl RunOptions {
    /// The source may also be the name of a volume.
    pub fn binds(&self) -> Vec<Bind> {
        let short = self.host.binds.iter().filter_map(|bind| {
            let mut parts = bind.split(':');
            Some(Bind::new(parts.next()?, parts.next()?, parts.next().unwrap_or_default()))
        });
        short.chain(self.host.mounts.iter().filter_map(|mount| mount.as_bind())).collect()
    }
}
