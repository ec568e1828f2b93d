//! The command that runs the same thing again, from any shell on this machine.

use super::{Plan, ShellMode};
use crate::{
    base::{http, origin::Origin},
    lang::expr::Template,
    scripts::quote_if_needed,
    spec::job::SourceKind,
};

impl Plan {
    /// What came from an agent's event, from GitHub or from a parameter's variable is spelled out.
    pub fn command(&self, runner: Option<&str>) -> String {
        let (job, request) = (&self.job, &self.request);
        let name = if let Origin::Disk(path) = &job.origin { path.display().to_string() } else { job.name.clone() };
        let is_shell = request.shell == ShellMode::Only;
        let mut words =
            Vec::from_iter(["jobrun".to_owned()].into_iter().chain(is_shell.then(|| "shell".into())).chain([name]));
        let mut flag =
            |flag: &str, value: Option<String>| words.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        flag("--repo", self.repo.as_ref().filter(|repo| job.repo.as_ref() != Some(repo)).map(ToString::to_string));
        flag("--pr", request.pr.map(|number| number.to_string()));
        flag("--sha", self.sha());
        for (name, value) in &self.params {
            let default = job.params[name].default.as_ref().and_then(|default| job.params[name].read(default).ok());
            flag("-p", (default.as_ref() != Some(value)).then(|| format!("{name}={}", value.text)));
        }
        for (name, location) in &request.sources {
            flag("--source", Some(format!("{name}={}", http::shown(location))));
        }
        flag("--image", request.image.clone());
        request.as_given.iter().for_each(|(name, value)| flag(name, Some(value.clone())));
        flag("--runner", runner.filter(|name| *name != "docker" || self.runners.len() > 1).map(str::to_owned));
        words.extend((request.no_skip && !is_shell).then(|| "--no-skip".into()));
        let quote = |word: &str| quote_if_needed(&self.secrets.mask(word));
        let command = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        if !self.reads_current_folder() {
            return command;
        }
        format!("cd {} && {command}", quote(&self.environment.working_directory.display().to_string()))
    }

    fn reads_current_folder(&self) -> bool {
        let is_relative = |location: &str| !location.starts_with('/') && !location.contains("://");
        let is_local = |location: &Template| self.scope.text(location).is_ok_and(|text| is_relative(&text));
        let mut options = self.job.container.iter().flat_map(|container| &container.options.0);
        self.job.sources.values().any(|source| source.kind == SourceKind::Path || source.locations.iter().any(is_local))
            || options.any(|word| {
                self.scope
                    .text(word)
                    .is_ok_and(|text| text.starts_with('.') || text.contains("=.") || text.contains("--env-file"))
            })
            || self.request.sources.iter().any(|(_, location)| is_relative(location))
            || self.request.as_given.iter().any(|(flag, _)| *flag != "-e")
    }
}
