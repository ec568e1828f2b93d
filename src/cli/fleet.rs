//! The runners that `doctor`, `gc`, `ps`, `cancel` and `devices` ask, and how much each one's answer counts.
//!
//! Another machine that is down must neither fail this one's work nor hold it up for long.

use std::net::{IpAddr, UdpSocket};

use reqwest::Url;

use crate::{
    base::{Environment, Invalid},
    engine::Endpoint,
    model::Fault,
    run::{Address, Backend, connect_briefly},
    spec::config::{Config, DockerConfig, NamedRunner},
};

/// The flags of a command that shows something of each runner.
#[derive(clap::Args)]
pub struct RunnerFilter {
    /// Which runners to look on [default: all]
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    pub runners: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// It was named, or is this machine's own, or is the only one.
    Required,
    /// The command can do without it.
    Optional,
}

impl Need {
    pub async fn connect<T>(self, connecting: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        match self {
            Self::Required => connecting.await,
            Self::Optional => connect_briefly(connecting).await,
        }
    }
}

/// Whether a required runner has failed, or all have. Each runner comes with whether it has failed.
pub fn is_failure(outcomes: &[(Need, bool)]) -> bool {
    let have_all_failed = outcomes.iter().all(|(_, has_failed)| *has_failed);
    have_all_failed || outcomes.contains(&(Need::Required, true))
}

/// It is never empty.
pub struct Fleet {
    pub members: Vec<(NamedRunner, Need)>,
}

impl Fleet {
    /// The runners with these names, or else all of the config.
    pub fn choose(names: &[String], config: &Config, environment: &Environment) -> Result<Self, Invalid> {
        let runners = config.runners(names)?;
        let are_all_required = !names.is_empty() || runners.len() == 1;
        let own_engine = own_engine(&runners, environment);
        let with_need = |runner: NamedRunner| {
            let is_own = runner.is_host() || own_engine.is_some() && endpoint_of(&runner, environment) == own_engine;
            (runner, if are_all_required || is_own { Need::Required } else { Need::Optional })
        };
        Ok(Self { members: runners.into_iter().map(with_need).collect() })
    }

    /// For `--local`. A machine without a runner of its own depends on the others, so they stay.
    pub fn keep_own(&mut self) {
        if self.members.iter().any(|(_, need)| *need == Need::Required) {
            self.members.retain(|(_, need)| *need == Need::Required);
        }
    }

    /// Each engine and cluster once, under the name of its first runner.
    pub fn sites(&self, environment: &Environment) -> Vec<Site> {
        let mut sites = Vec::<Site>::new();
        for (runner, need) in &self.members {
            if let Some(address) = Address::of(&runner.config.kind, environment)
                && sites.iter().all(|earlier| earlier.address != address)
            {
                sites.push(Site { name: runner.name.clone(), address, need: *need });
            }
        }
        sites
    }
}

/// An engine or a cluster.
pub struct Site {
    pub name: String,
    pub address: Result<Address, Fault>,
    pub need: Need,
}

impl Site {
    /// A fault begins with the site's name.
    pub async fn ask<T>(
        &self,
        config: &Config,
        environment: &Environment,
        question: impl AsyncFnOnce(&Backend) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let asking = async {
            let connecting = Backend::connect(self.address.clone()?, config.limits.idle, environment);
            let backend = self.need.connect(connecting).await?;
            backend.while_alive(question(&backend)).await
        };
        asking.await.map_err(|fault| fault.kind.because(format!("{}: {fault}", self.name)))
    }
}

pub fn endpoint_of(runner: &NamedRunner, environment: &Environment) -> Option<Endpoint> {
    match Address::of(&runner.config.kind, environment)? {
        Ok(Address::Engine(endpoint)) => Some(endpoint),
        _ => None,
    }
}

/// This machine's engine among those of `runners`. It goes by addresses alone, since the engine may be down.
pub fn own_engine(runners: &[NamedRunner], environment: &Environment) -> Option<Endpoint> {
    let usual = Endpoint::resolve(&DockerConfig::default(), environment).ok();
    let endpoints = Vec::from_iter(runners.iter().filter_map(|runner| endpoint_of(runner, environment)));
    let first = |suits: &dyn Fn(&Endpoint) -> bool| endpoints.iter().find(|endpoint| suits(endpoint)).cloned();
    // The surest sign comes first. A port on loopback may be a tunnel to another machine.
    first(&|endpoint| endpoint.is_local() && Some(endpoint) == usual.as_ref())
        .or_else(|| first(&Endpoint::is_local))
        .or_else(|| first(&|endpoint| !endpoint.is_loopback() && names_host(endpoint, &environment.account.hostname)))
        .or_else(|| first(&Endpoint::is_loopback))
}

/// Machines that share one config find themselves in it by their name or their IP address.
fn names_host(endpoint: &Endpoint, hostname: &str) -> bool {
    let Ok(url) = Url::parse(&endpoint.address) else { return false };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if let Ok(address) = host.parse::<IpAddr>() {
        // Only an address of this machine can be bound.
        return UdpSocket::bind((address, 0)).is_ok();
    }
    let is_short_for =
        |short: &str, full: &str| full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short));
    host.eq_ignore_ascii_case(hostname) || is_short_for(host, hostname) || is_short_for(hostname, host)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::yaml;

    /// The required ones among these runners, on the machine `gpu-2`.
    fn required(runners: &str, names: &[&str]) -> String {
        let config: Config = yaml::sample(&format!("runners: {{{runners}}}")).unwrap().decode().unwrap();
        let mut environment = Environment::default();
        environment.account.hostname = "gpu-2".into();
        let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
        let members = Fleet::choose(&names, &config, &environment).unwrap().members;
        members.into_iter().filter(|(_, need)| *need == Need::Required).map(|(runner, _)| runner.name).collect()
    }

    #[test]
    fn a_machine_finds_its_own_runners_by_their_addresses() {
        for (runners, own) in [
            ("a: {docker: 'ssh://gpu-1'}", "a"),
            ("a: {docker: 'ssh://gpu-1'}, b: {docker: 'ssh://gpu-20'}", ""),
            ("a: {docker: 'ssh://gpu-1'}, b: {docker: 'ssh://ci@GPU-2.example.com'}", "b"),
            ("a: {docker: 'tcp://127.0.0.1:1'}, b: {docker: 'unix:///b'}, c: {docker: 'unix:///b'}", "bc"),
            ("a: {docker: 'unix:///a'}, b: {docker: 'unix:///var/run/docker.sock'}, c: {host: true}", "bc"),
            ("a: {docker: 'ssh://gpu-1'}, b: {docker: 'tcp://localhost:2375'}", "b"),
        ] {
            assert_eq!(required(runners, &[]), own, "{runners}");
        }
        assert_eq!(required("a: {docker: 'ssh://gpu-1'}, b: {docker: 'unix:///b'}", &["a", "b"]), "ab");
    }
}
