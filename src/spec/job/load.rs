//! From the name on the command line to a job's tree: finds its file, and merges that over those that it `extends`.
//!
//! A name is never looked up in the current directory, where a pull request could have put its own.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};

use super::phase::Script;
use crate::{
    base::{Environment, Invalid, MAX_BYTES, Origin, raw},
    lang::yaml::{self, Entry, Located, Node, Shape},
};

const MAX_BASES: usize = 16;

pub fn with_bases(origin: &Origin, texts: &mut JobTexts) -> Result<Node, Invalid> {
    let mut read = |origin: &Origin| yaml::parse(origin.clone(), texts.read(origin, Origin::read)?);
    let mut chain = vec![read(origin)?];
    while let Some(extends) = chain[chain.len() - 1].fields(KEYS)?.entry("extends") {
        let span = &extends.value.span;
        if chain.len() > MAX_BASES {
            return Err(span.error(format!("`extends` goes in a circle, or through more than {MAX_BASES} files")));
        }
        let base = span.document.origin.beside(extends.value.text()?);
        chain.push(read(&base).map_err(|error| error.or_at(span))?);
    }
    Ok(chain.into_iter().rev().reduce(|base, over| merge(base, over, true)).expect("the chain starts with one file"))
}

/// Maps merge, the top level's `skip` adds up, and all else is replaced.
fn merge(base: Node, over: Node, top: bool) -> Node {
    let shape = match (base.shape, over.shape) {
        (Shape::Map(mut entries), Shape::Map(newer)) => {
            for new in newer {
                match entries.iter_mut().find(|old| old.key.value == new.key.value) {
                    Some(old) if top && new.key.value == "skip" => {
                        old.value.shape = Shape::List([old.value.items(), new.value.items()].concat());
                    }
                    Some(old) if top && new.key.value == "container" => {
                        // A base's image or build gives way to either.
                        let is_origin = |entry: &Entry| ["image", "build"].contains(&entry.key.value.as_str());
                        let newer = new.value.entries().unwrap_or_default().iter().find(|entry| is_origin(entry));
                        if let (Shape::Map(older), Some(newer)) = (&mut old.value.shape, newer) {
                            older.retain(|entry| !is_origin(entry) || entry.key.value == newer.key.value);
                        }
                        old.value = merge(old.value.clone(), new.value, false);
                    }
                    Some(old) => old.value = merge(old.value.clone(), new.value, false),
                    None => entries.push(new),
                }
            }
            Shape::Map(entries)
        }
        (_, shape) => shape,
    };
    Node { span: over.span, shape }
}

/// Each file is read once. A rerun starts with the texts of the earlier run, and so reads none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobTexts(Vec<(Origin, String)>);

impl JobTexts {
    fn read(&mut self, origin: &Origin, read: fn(&Origin) -> Result<String, Invalid>) -> Result<String, Invalid> {
        if let Some((_, text)) = self.0.iter().find(|(known, _)| known == origin) {
            return Ok(text.clone());
        }
        let text = read(origin)?;
        self.0.push((origin.clone(), text.clone()));
        Ok(text)
    }

    /// Reads the file that `name` names, beside the job file that has this key.
    pub(super) fn script(&mut self, name: &Located<Script>) -> Result<Script, Invalid> {
        let origin = name.span.document.origin.beside(&name.value.0);
        self.read(&origin, |origin| origin.read_up_to(MAX_BYTES)).map(Script).map_err(|error| error.or_at(&name.span))
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, text)| text.as_str())
    }
}

pub const KEYS: &[&str] = &[
    "description",
    "extends",
    "repo",
    "timeout",
    "priority",
    "concurrency",
    "runs_on",
    "params",
    "skip",
    "sources",
    "container",
    "devices",
    "caches",
    "env",
    "secrets",
    "prelude",
    "phases",
    "artifacts",
    "junit",
    "exports",
    "affected",
];

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yml") || ending.eq_ignore_ascii_case("yaml"))
}

pub(super) fn name_of(origin: &Origin) -> String {
    origin.path().file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Every job that has a name: those in `$JOBRUN_JOBS` hide bundled ones.
pub fn visible(environment: &Environment) -> Result<BTreeMap<String, Origin>, Invalid> {
    let mut own = Vec::new();
    if let Some(directory) = environment.get("JOBRUN_JOBS") {
        let listing =
            fs::read_dir(raw::on_disk(&directory)).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        own = listing.map_err(|error| Invalid::new(format!("cannot read JOBRUN_JOBS, {directory}: {error}")))?;
        own.sort();
    }
    let all = Origin::bundled_jobs().chain(own.into_iter().map(Origin::Disk));
    Ok(all.filter(|origin| is_yaml(origin.path())).map(|origin| (name_of(&origin), origin)).collect())
}

pub fn find(job: &str, environment: &Environment) -> Result<Origin, Invalid> {
    if is_yaml(Path::new(job)) {
        return Ok(Origin::Disk(environment.absolute(job)));
    }
    let jobs = visible(environment)?;
    jobs.get(job).cloned().ok_or_else(|| {
        let error = Invalid::new(format!("there is no job named `{job}` (a path must end in .yml or .yaml)"));
        match ["yml", "yaml"]
            .map(|ending| format!("{job}.{ending}"))
            .iter()
            .find(|file| environment.absolute(file).is_file())
        {
            Some(file) => error.help(format!("did you mean `{file}`?")),
            None => error.suggest(job, jobs.keys().map(String::as_str)),
        }
    })
}
