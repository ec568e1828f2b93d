//! The plan as data, for `--dry-run`. What is not known yet stands as it was written.

use serde_json::{Map, Value, json};

use super::{Fetch, Plan, Site, SourcePlan};
use crate::{
    base::{
        http::{self, Proxy},
        invalid::Invalid,
        units::show_duration,
    },
    lang::expr::{Dynamic, Truth},
    spec::job::Phase,
};

impl Plan {
    pub fn preview(&self, skipped: Option<&str>) -> Result<Value, Invalid> {
        let mut plan = json!({
            "job": self.job.name,
            "file": self.job.origin.to_string(),
            "repo": self.repo,
            "pr": self.request.pr,
            "sha": self.sha(),
            "params": self.params.iter().map(|(name, value)| (name.to_string(), value.typed.clone())).collect::<Map<_, _>>(),
            "skipped": skipped,
        });
        if skipped.is_none() && !self.request.gate {
            plan.as_object_mut().into_iter().try_for_each(|plan| self.add_details(plan))?;
        }
        Ok(self.secrets.mask_json(plan))
    }

    fn add_details(&self, plan: &mut Map<String, Value>) -> Result<(), Invalid> {
        let runner = self.runners.iter().find(|runner| self.objection(runner).is_none()).unwrap_or(&self.runners[0]);
        let site = self.site(runner, None)?;
        let container = &site.container;
        let devices = site.devices.as_ref().map(|devices| {
            let (count, wait) = (devices.count.to_string(), show_duration(devices.wait));
            json!({"kind": devices.kind.name, "count": count, "wait": wait, "require_all": devices.require_all, "listed": devices.listed})
        });
        let shown = json!({
            "image": container.image, "build": container.build, "pull": container.pull,
            "workdir": container.workdir, "user": container.user,
        });
        let details = [
            ("timeout", show_duration(self.timeout).into()),
            ("concurrency", json!(site.group.as_ref().map(|group| &group.name))),
            ("runners", self.runners.iter().map(|runner| runner.name.clone()).collect()),
            ("sources", site.sources.iter().map(|source| self.show_source(source)).collect()),
            ("container", shown),
            ("devices", json!(devices)),
            ("caches", site.caches.iter().map(|cache| (cache.name.to_string(), cache.path.clone())).collect()),
            ("env", json!(self.variables(&self.job.env, &self.scope)?)),
            ("secrets", json!(self.job.secrets)),
            ("prelude", json!(Some(&self.job.prelude.0).filter(|prelude| !prelude.is_empty()))),
            ("phases", self.job.phases.iter().map(|phase| self.show_phase(phase)).collect::<Result<_, _>>()?),
            ("artifacts", json!(self.scope.texts(&self.job.artifacts)?)),
            ("junit", json!(self.scope.texts(&self.job.junit)?)),
            ("docker_run", self.docker_run(&site).into()),
        ];
        plan.extend(details.map(|(key, value)| (key.to_owned(), value)));
        if let Some(Ok(pod)) = &site.pod {
            plan.extend([("docker_run".into(), Value::Null), ("manifest".into(), pod.manifest.clone())]);
        }
        if runner.is_host() {
            plan.extend([("container".into(), Value::Null), ("docker_run".into(), Value::Null)]);
            plan.insert("ignored".into(), json!(container.ignored));
        }
        Ok(())
    }

    fn show_source(&self, source: &SourcePlan) -> Value {
        let shown = source.locations.iter().map(|location| http::shown(&self.config.rewrite.apply(location)));
        let from: Value = shown.collect();
        let proxy = match &source.proxy {
            Proxy::Environment => None,
            Proxy::Off => Some("off".into()),
            Proxy::Url(url) => Some(http::shown(url)),
        };
        let particular = match &source.fetch {
            Fetch::Git(git) => {
                json!({"git": from, "ref": git.name, "depth": git.depth, "submodules": git.submodules, "merge_pr": git.merge_pr})
            }
            Fetch::Archive { strip, sha256 } => json!({"archive": from, "strip": strip, "sha256": sha256}),
            Fetch::File { sha256 } => json!({"file": from, "sha256": sha256}),
            Fetch::Path => json!({"path": from}),
        };
        let into = if source.into.is_empty() { "." } else { &source.into };
        let timeout = source.timeout.map(show_duration);
        let wait = source.wait.map(show_duration);
        let common =
            json!({"into": into, "optional": source.optional, "timeout": timeout, "wait": wait, "proxy": proxy});
        let parts = [json!({"name": source.name}), particular, common];
        parts.iter().filter_map(Value::as_object).flat_map(Map::clone).collect()
    }

    fn show_phase(&self, phase: &Phase) -> Result<Value, Invalid> {
        let holds = self.scope.holds(phase.condition.as_ref())?;
        let condition = phase.condition.as_ref().map(|condition| match holds {
            Truth::Pending => Value::from(condition.0.source.clone()),
            known => Value::from(known == Truth::True),
        });
        // A phase that may not run may use names that only its `if` makes safe.
        let step = match self.step(phase, &self.scope) {
            Ok(step) if holds != Truth::False => step,
            Err(error) if holds == Truth::True => return Err(error),
            _ => return Ok(json!({"name": phase.name, "if": condition, "run": phase.script})),
        };
        let mut env = step.weak_env;
        env.extend(step.strong_env);
        let shared = self.variables(&self.job.env, &self.scope)?;
        env.retain(|name, value| shared.get(name) != Some(value));
        Ok(json!({
            "name": phase.name,
            "when": phase.when,
            "if": condition,
            "timeout": self.show(&phase.timeout)?,
            "attempts": self.show(&phase.retry.attempts)?,
            "delay": self.show(&phase.retry.delay)?,
            "allow_failure": self.show(&phase.allow_failure)?,
            "needs_devices": self.show(&phase.needs_devices)?,
            "each": phase.each.as_deref().map(|items| self.scope.items(items)).transpose()?,
            "per_device": self.show(&phase.per_device)?,
            "max_parallel": self.show(&phase.max_parallel)?,
            "fault_on": phase.fault_on,
            "user": step.user,
            "workdir": step.workdir,
            "shell": step.shell,
            "env": env,
            "run": phase.script,
        }))
    }

    fn show<T>(&self, value: &Option<Dynamic<T>>) -> Result<Option<String>, Invalid> {
        self.scope.get_text(&value.as_ref().map(|value| value.template.clone()))
    }

    /// A command that gives a shell in a like container, on the current folder.
    fn docker_run(&self, site: &Site) -> String {
        // Masking comes first, as quoting could disguise a secret.
        let quote = |word: &str| crate::scripts::quote_if_needed(&self.secrets.mask(word));
        let container = &site.container;
        let workdir = quote(&container.workdir);
        let mut words = vec![format!("docker run --rm -it -v \"$PWD\":{workdir} -w {workdir}")];
        for cache in &site.caches {
            words.push(format!("-v jobrun-cache-{}:{}", cache.key, quote(&cache.path)));
        }
        for given in container.options.given.iter().filter(|given| given.flag != Some("--user")) {
            let parts = given.flag.map(str::to_owned).into_iter().chain(given.value.as_deref().map(quote));
            words.push(parts.collect::<Vec<_>>().join("="));
        }
        words.extend(container.user.as_deref().map(|user| match user {
            "host" => "--user=\"$(id -u):$(id -g)\"".to_owned(),
            _ => format!("--user={}", quote(user)),
        }));
        words.push(format!("--entrypoint=sh {}", quote(&container.image)));
        words.join(" ")
    }
}
