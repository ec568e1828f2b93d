//! The files that an image is built from.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::dockerfile::Dockerfile;
use crate::{
    base::{Invalid, MAX_BYTES, show_size},
    plan::{BuildContext, BuildPlan},
    source::Layer,
    store::Seal,
};

const IGNORE_FILE: &str = ".dockerignore";

#[derive(Clone)]
pub struct Recipe {
    pub context: PathBuf,
    /// It changes whenever a file of the context does.
    pub version: String,
    pub dockerfile: Dockerfile,
    /// The ignore file that goes with the Dockerfile.
    pub ignored: Vec<u8>,
}

impl Recipe {
    pub fn read(plan: &BuildPlan, layers: &[Layer], scratch: &Path) -> Result<Self, Invalid> {
        let mut recipe = match &plan.context {
            BuildContext::Directory(origin) => {
                let directory = origin.on_disk(scratch).map_err(|error| Invalid::new(error.to_string()))?;
                let recipe = Self::in_directory(&directory, &plan.dockerfile, None)?;
                Self { version: format!("{:?}", Seal::of(&recipe.context)), ..recipe }
            }
            BuildContext::InSource(name, path) => {
                let layer = layers.iter().find(|layer| layer.name == *name);
                let layer = layer.ok_or(Invalid::new("that source was not found"))?;
                let directory = layer.tree.join(layer.into.as_path()).join(path.as_path());
                let recipe = Self::in_directory(&directory, &plan.dockerfile, Some(&layer.tree))?;
                Self { version: format!("{} {path}", layer.digest), ..recipe }
            }
        };
        for (old, new) in &plan.replace {
            recipe.dockerfile.replace(old, new).map_err(|error| Invalid::new(format!("`replace`: {error}")))?;
        }
        Ok(recipe)
    }

    /// With a `boundary`, no link may lead out of that directory: a source is someone else's files.
    fn in_directory(directory: &Path, dockerfile: &str, boundary: Option<&Path>) -> Result<Self, Invalid> {
        let unreadable = |name: &str, error| Invalid::new(format!("cannot read {name}: {error}"));
        let resolve = |path: &Path, name: &str| match (path.canonicalize(), boundary.map(Path::canonicalize)) {
            (Err(error), _) | (_, Some(Err(error))) => Err(unreadable(name, error)),
            (Ok(real), Some(Ok(boundary))) if !real.starts_with(&boundary) => {
                Err(Invalid::new(format!("{name} leads out of the source")))
            }
            (Ok(real), _) => Ok(real),
        };
        let context = resolve(directory, "the context")?;
        let read = |name: &str| {
            let path = resolve(&context.join(name), name)?;
            if !path.is_file() {
                return Err(Invalid::new(format!("{name} is not a file")));
            }
            let mut content = Vec::new();
            let size = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut content));
            if size.map_err(|error| unreadable(name, error))? as u64 > MAX_BYTES {
                return Err(Invalid::new(format!("{name} is larger than {}", show_size(MAX_BYTES))));
            }
            Ok(content)
        };
        let has = |name: &str| context.join(name).exists();
        // As for `docker build`.
        let dockerfile =
            if dockerfile == "Dockerfile" && !has(dockerfile) && has("dockerfile") { "dockerfile" } else { dockerfile };
        let ignore_files = [format!("{dockerfile}{IGNORE_FILE}"), IGNORE_FILE.into()];
        let ignored = ignore_files.iter().find(|name| has(name)).map(|name| read(name));
        let ignored = ignored.transpose()?.unwrap_or_default();
        Ok(Self { dockerfile: Dockerfile::new(&read(dockerfile)?), ignored, context, version: String::new() })
    }
}
