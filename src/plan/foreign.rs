//! A job that came from a link. Anyone may have written it, so it gets no more than a container without its user's leave.

use super::{
    container::BuildContext,
    job_plan::Plan,
    request::{Foreign, Leave},
    runner_plan::RunnerPlan,
    source::{Fetch, SourcePlan},
};
use crate::{
    base::{
        Origin,
        http::{self, Proxy},
    },
    lang::{docker_flags::Given, expr::Resolved},
    model::{Fault, FaultKind},
    spec::config::{NamedRunner, RunnerKind},
};

/// These give a container nothing of the machine's.
const HARMLESS_FLAGS: [&str; 22] = [
    "--add-host",
    "--cap-drop",
    "--cpu-shares",
    "--cpus",
    "--cpuset-cpus",
    "--cpuset-mems",
    "--dns",
    "--dns-option",
    "--dns-search",
    "--group-add",
    "--hostname",
    "--label",
    "--memory",
    "--memory-reservation",
    "--memory-swap",
    "--pids-limit",
    "--read-only",
    "--shm-size",
    "--tmpfs",
    "--ulimit",
    "--user",
    "--workdir",
];

impl Plan {
    /// Whether the job came from a link.
    pub fn is_foreign(&self) -> bool {
        self.request.foreign.is_some()
    }

    pub fn is_trusted(&self) -> bool {
        self.request.foreign.as_ref().is_none_or(|foreign| foreign.leave == Leave::Everything)
    }

    /// The job's values may depend on the runner. So only now is it certain that the user has seen all that it takes.
    pub fn check_leave(&self, runner: &NamedRunner, runner_plan: &RunnerPlan) -> Result<(), Fault> {
        let Some(Foreign { leave: Leave::Only(allowed), .. }) = &self.request.foreign else { return Ok(()) };
        match self.demands(runner, runner_plan).into_iter().find(|demand| !allowed.contains(demand)) {
            Some(demand) => {
                Err(FaultKind::Request.because(format!("the job is from elsewhere, and needs --trust for {demand}")))
            }
            None => Ok(()),
        }
    }

    /// All that the job would get of this machine, beyond a container with cards and a network.
    pub fn demands(&self, runner: &NamedRunner, runner_plan: &RunnerPlan) -> Vec<String> {
        let mut demands = self.variables_taken();
        demands.extend(runner_plan.sources.iter().flat_map(|source| self.demands_of_source(source)));
        demands.extend(runner_plan.container.options.given.iter().filter_map(demand_of_flag));
        demands.extend(runner_plan.container.build.iter().map(|build| match &build.context {
            BuildContext::Directory(Origin::Disk(path)) => {
                format!("the directory {}, to build an image", path.display())
            }
            _ => "your engine's images and logins, to build an image".into(),
        }));
        let name = &runner.name;
        demands.extend(match runner.config.kind {
            RunnerKind::Host => Some(format!("all that you can do, since the runner {name} has no container")),
            RunnerKind::Kubernetes(_) => Some(format!("all that the runner {name} gives a pod in your cluster")),
            RunnerKind::Docker(_) if runner.config.options.0.is_empty() => None,
            RunnerKind::Docker(_) => Some(format!("the `options` of the runner {name} in your config")),
        });
        demands.iter().map(|demand| self.secrets.mask(demand)).collect()
    }

    fn variables_taken(&self) -> Vec<String> {
        let Self { job, request, environment, .. } = self;
        let is_given = |name: &str| request.params.iter().chain(&request.cell).any(|(given, _)| given == name);
        let of_params =
            job.params.iter().filter(|(name, _)| !is_given(name)).flat_map(|(_, param)| param.env.as_deref());
        let of_flags = request.as_given.iter().filter(|(flag, text)| *flag == "-e" && !text.contains('='));
        let of_expressions = job.names().filter_map(|name| name.strip_prefix("host_env.")?.split('.').next());
        let variables = of_params.chain(of_flags.map(|(_, name)| name.as_str())).chain(of_expressions);
        let secrets = job.all_secrets().map(|name| ("secret", &**name));
        let all = secrets.chain(variables.map(|name| ("variable", name)));
        let set = all.filter(|(_, name)| environment.get(name).is_some());
        let mut taken = Vec::from_iter(set.map(|(kind, name)| format!("your {kind} {name}")));
        if job.names().any(|name| name == "host_env") {
            taken.push("all of your environment variables".into());
        }
        taken
    }

    /// A source from a server may be private. A job sees it only if its author has known its digest, and so its files.
    fn demands_of_source(&self, source: &SourcePlan) -> Vec<String> {
        let is_identified = self.request.rerun.as_ref().is_some_and(|rerun| !rerun.inputs.on_runner.is_empty());
        let demand = |location: &String| {
            let shown = http::shown(location);
            if source.fetch == Fetch::Path || !is_on_a_server(location) {
                Some(format!(
                    "the files at {}",
                    self.environment.absolute(location.trim_start_matches("file://")).display()
                ))
            } else if let Proxy::Url(proxy) = &source.proxy {
                Some(format!("{shown}, fetched with your logins through {}", http::shown(proxy)))
            } else {
                (!is_identified).then(|| format!("{shown}, fetched with your logins"))
            }
        };
        source.locations.iter().filter_map(demand).collect()
    }
}

fn is_on_a_server(location: &str) -> bool {
    let (start, rest) = location.split_once(':').unwrap_or_default();
    let is_url = rest.starts_with("//") && ["http", "https", "git", "ssh", "s3"].contains(&&*start.to_lowercase());
    // As git writes an address for ssh.
    is_url || start.contains('@') && !start.contains('/')
}

fn demand_of_flag(Given { flag, value }: &Given) -> Option<String> {
    let is_harmless = match (*flag, value) {
        (Some("--env"), Some(Resolved::Known(text))) => text.contains('='),
        (Some("--env"), Some(Resolved::Pending(text))) => {
            text.split("${{").next().is_some_and(|start| start.contains('='))
        }
        (Some("--network"), Some(Resolved::Known(name))) => ["none", "bridge"].contains(&name.as_str()),
        (flag, _) => flag.is_some_and(|flag| HARMLESS_FLAGS.contains(&flag)),
    };
    let words = Vec::from_iter(flag.iter().copied().chain(value.as_deref()));
    (!is_harmless).then(|| format!("the flag {}", words.join(" ")))
}
