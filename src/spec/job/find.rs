//! From the name on the command line to a file.
//!
//! A name is never looked up in the current directory, where a pull request could have put its own.

use std::{collections::BTreeMap, fs, path::Path};

use crate::base::{
    environment::Environment,
    input::{Invalid, Origin},
};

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
        let listing = fs::read_dir(&directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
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
