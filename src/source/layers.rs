//! Fetched trees, and the one tree that they make when laid over each other.

use std::{
    fs::Metadata,
    io,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::FetchError;
use crate::{
    base::{
        blocking::blocking,
        files,
        names::{Label, Subpath},
    },
    model::outcome::FaultKind,
    store::{cache::CacheEntry, home::Home},
};

#[derive(Debug, Clone)]
pub struct Layer {
    pub name: Label,
    /// A workspace with only this source in it.
    pub tree: PathBuf,
    /// What earlier layers have at this path is hidden. Layers at the top merge instead.
    pub into: Subpath,
    /// Keeps a cached tree from being evicted.
    pub(super) _cache_entry: Option<CacheEntry>,
}

pub struct Entry {
    /// Below the workspace.
    pub path: PathBuf,
    pub source: PathBuf,
    pub metadata: Metadata,
}

/// The entries of all layers, parents first. Writing them in order, each replacing whatever has its
/// name unless both are folders, gives the workspace. Nothing at or below `left_out` is given.
pub fn merged<'a>(layers: &'a [Layer], left_out: &'a [PathBuf]) -> impl Iterator<Item = io::Result<Entry>> + 'a {
    layers.iter().enumerate().flat_map(move |(index, layer)| {
        let replaced = layers[index + 1..].iter().map(|later| later.into.as_path());
        let hidden: Vec<_> =
            replaced.chain(left_out.iter().map(PathBuf::as_path)).map(|path| layer.tree.join(path)).collect();
        below(&layer.tree, hidden)
    })
}

fn below(top: &Path, hidden: Vec<PathBuf>) -> impl Iterator<Item = io::Result<Entry>> {
    let walk = WalkDir::new(top).min_depth(1).into_iter();
    walk.filter_entry(move |entry| !hidden.iter().any(|path| path == entry.path())).map(move |entry| {
        let entry = entry?;
        let path = entry.path().strip_prefix(top).unwrap_or(entry.path()).to_owned();
        Ok(Entry { path, metadata: entry.path().symlink_metadata()?, source: entry.into_path() })
    })
}

/// Copies a `path` source, so that the job sees it as it was when the run began.
pub(super) async fn copy_folder(from: PathBuf, to: PathBuf, home: Home) -> Result<String, FetchError> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    blocking(move || {
        let from = from.canonicalize().map_err(super::unreadable)?;
        if !from.is_dir() {
            return Err(FetchError::Broken("this is not a folder; a single file is a `file` source".into()));
        }
        let failed = |path: &Path, error| {
            FetchError::from(FaultKind::Source.io(format!("cannot copy {}", path.display()), &error))
        };
        std::fs::create_dir(&to).map_err(|error| failed(&from, error))?;
        // jobrun's own files may lie inside, and the copy is among them.
        let own =
            [home.state.join("work"), home.state, home.cache].iter().flat_map(|folder| folder.canonicalize()).collect();
        let mut count = 0;
        for entry in below(&from, own).take_while(|_| !abandoned.is_cancelled()) {
            let Entry { path, source, metadata } = entry.map_err(|error| failed(&from, error))?;
            files::copy_entry(&source, &metadata, &to.join(path)).map_err(|error| failed(&source, error))?;
            count += 1;
        }
        Ok(format!("copied {count} entries"))
    })
    .await
}
