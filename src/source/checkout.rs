//! Asks git which commit a local directory has, and whether its files are those of that commit.
//!
//! The directory may have come from a pull request, with a git config that names commands. So every setting
//! through which these questions could run one is overridden.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use super::{
    fetcher::Fetcher,
    git::{REPOSITORY_VARIABLES, config_parameters},
};
use crate::{
    base::{Environment, blocking, raw},
    plan::Version,
    store::{LIST_FILE, exports::is_export},
};

pub struct Checkout {
    pub version: Version,
    /// Its commit, if it has no other changes.
    pub clean_head: Option<String>,
}

struct State {
    head: String,
    /// If the head is a merge, the commit that was merged.
    merged: Option<String>,
    remotes: Vec<String>,
    /// Whether the run's commit is anywhere in its repository.
    knows_commit: bool,
    /// A file that is not as it was committed.
    changed: Option<String>,
}

impl Fetcher {
    /// None if git tracks no file there. `path` may also be one file.
    pub(super) async fn look_at_checkout(&self, path: &Path) -> Option<Checkout> {
        let own_files = [&self.own_files[..], &[self.home.state.clone(), self.home.cache.clone()]].concat();
        let published = self.home.published.clone();
        let path = path.to_owned();
        let environment = self.environment.clone();
        let commit = self.commit.clone();
        let state = blocking(move || {
            let own_files = Vec::from_iter(own_files.iter().flat_map(|path| path.canonicalize()).chain(published));
            let path =
                path.canonicalize().ok().filter(|path| path.ancestors().any(|above| above.join(".git").exists()))?;
            match LocalGit::new(&path, &environment).and_then(|git| git.state(commit.as_deref(), &own_files)) {
                Err(_) if !path.join(".git").exists() => None,
                state => state.transpose(),
            }
        });
        Some(match state.await? {
            Ok(state) => {
                Checkout { version: self.version_in(&state), clean_head: state.changed.is_none().then_some(state.head) }
            }
            Err(why) => Checkout { version: Version::Other(format!("cannot be checked: {why}")), clean_head: None },
        })
    }

    fn version_in(&self, State { head, merged, remotes, knows_commit, changed }: &State) -> Version {
        let is_merged =
            |commit: &str| self.pull_request.is_some() && merged.iter().any(|merged| merged.starts_with(commit));
        let has_commit = self.commit.as_deref().is_some_and(|commit| head.starts_with(commit) || is_merged(commit));
        let servers = Vec::from_iter(remotes.iter().filter(|url| url.contains(':')));
        let is_foreign = self
            .repo
            .as_ref()
            .is_some_and(|repo| !servers.is_empty() && !servers.iter().any(|url| repo.may_be_at(url)));
        if is_foreign && !has_commit && !knows_commit {
            Version::Foreign
        } else if self.commit.is_some() && !has_commit {
            Version::Other(format!("is at {head:.12}"))
        } else {
            changed.clone().map_or(Version::Commit, Version::Changed)
        }
    }
}

/// An export, or a file in an `--artifacts` directory below `top`.
fn is_output_of_a_run(path: &Path, top: &Path) -> bool {
    let mut directories = path.ancestors().skip(1).take_while(|directory| *directory != top);
    directories.any(|directory| directory.join(LIST_FILE).exists()) || is_export(path)
}

struct LocalGit<'a> {
    directory: &'a Path,
    /// What is asked about in that directory: one file, or `.`.
    name: String,
    environment: &'a Environment,
    settings: Vec<String>,
}

impl<'a> LocalGit<'a> {
    fn new(path: &'a Path, environment: &'a Environment) -> Result<Self, String> {
        let (directory, name) = match path.parent().zip(path.file_name()).filter(|_| !path.is_dir()) {
            Some((directory, name)) => (directory, format!(":(literal){}", raw::os_to_text(name))),
            None => (path, ".".into()),
        };
        let settings = ["core.fsmonitor=", "core.hooksPath=/dev/null"].map(str::to_owned).to_vec();
        let mut git = Self { directory, name, environment, settings };
        let names = git.run(&["config", "-z", "--list", "--name-only"])?;
        for name in names.split_terminator('\0').filter(|name| name.starts_with("filter.")) {
            if name.contains('=') {
                return Err(format!("its git config has `{name}`, which cannot be turned off"));
            }
            git.settings.push(format!("{name}="));
        }
        Ok(git)
    }

    fn state(&self, wanted: Option<&str>, own_files: &[PathBuf]) -> Result<Option<State>, String> {
        if self.run(&["ls-files", "--", &self.name])?.is_empty() {
            return Ok(None);
        }
        // `rev-parse` does not know the parents in a shallow clone.
        let commit = self.run(&["cat-file", "commit", "HEAD"])?;
        let mut parents =
            commit.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.strip_prefix("parent "));
        let config = self.run(&["config", "--list"])?;
        let urls =
            config.lines().filter(|line| line.starts_with("remote.")).filter_map(|line| line.split_once(".url="));
        Ok(Some(State {
            head: self.run(&["rev-parse", "HEAD"])?.trim().to_owned(),
            merged: parents.nth(1).map(str::to_owned),
            remotes: urls.map(|(_, url)| url.to_owned()).collect(),
            knows_commit: wanted.is_some_and(|sha| self.run(&["cat-file", "-e", &format!("{sha}^{{commit}}")]).is_ok()),
            changed: self.changed_file(own_files)?,
        }))
    }

    /// A new file counts too, unless git ignores it.
    fn changed_file(&self, own_files: &[PathBuf]) -> Result<Option<String>, String> {
        // git would look into submodules with their own config.
        let edited = self.run(&[
            "diff",
            "-z",
            "--name-only",
            "--no-renames",
            "--relative",
            "--ignore-submodules=dirty",
            "HEAD",
            "--",
            &self.name,
        ])?;
        let new = self.run(&["ls-files", "-z", "--others", "--exclude-standard", "--", &self.name])?;
        let is_code = |name: &&str| {
            let path = self.directory.join(raw::on_disk(name));
            !own_files.iter().any(|own| path.starts_with(own) && !self.directory.starts_with(own))
                && !is_output_of_a_run(&path, self.directory)
        };
        if let Some(name) = edited.split_terminator('\0').chain(new.split_terminator('\0').filter(is_code)).next() {
            return Ok(Some(name.to_owned()));
        }
        let tracked = self.run(&["ls-files", "-z", "-v", "--stage", "--", &self.name])?;
        for (facts, name) in tracked.split_terminator('\0').filter_map(|entry| entry.split_once('\t')) {
            // Any other letter is for a sparse checkout or `assume-unchanged`.
            if !facts.starts_with('H') {
                return Ok(Some(format!("{name}, which git is told to overlook")));
            }
            let directory = self.directory.join(raw::on_disk(name));
            if facts.starts_with("H 160000 ")
                && directory.join(".git").exists()
                && let Some(file) = LocalGit::new(&directory, self.environment)?.changed_file(own_files)?
            {
                return Ok(Some(format!("{name}/{file}")));
            }
        }
        Ok(None)
    }

    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = self.environment.command("git");
        command
            .args(arguments.iter().map(|word| raw::os_from_text(word)))
            .current_dir(self.directory)
            .stdin(Stdio::null());
        command.env("GIT_CONFIG_PARAMETERS", raw::os_from_text(&config_parameters(self.settings.clone())));
        // It writes nothing there, and a partial clone fetches nothing.
        command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_ALLOW_PROTOCOL", "");
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        let output = command.output().map_err(|error| format!("cannot run git: {error}"))?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("git failed").to_owned());
        }
        Ok(raw::to_text(&output.stdout))
    }
}
