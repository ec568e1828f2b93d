//! The machine's config: where jobs run, which mirrors they use, and how much they may take.

mod cluster;
mod publish;
mod runner;

use std::{fmt::Debug, path::PathBuf};

pub use cluster::{CacheStore, ClusterAddress, ClusterConfig};
use indexmap::{IndexMap, IndexSet};
pub use publish::PublishConfig;
pub use runner::{DockerConfig, NamedRunner, RunnerConfig, RunnerKind};

use crate::{
    base::{Environment, Invalid, Label, Origin, Size},
    cards::Kinds,
    lang::yaml::{self, Entry, FromNode, Located, Node},
    model::Limits,
    store::{home::Home, s3},
};

#[derive(Debug, Clone, Default)]
pub struct Config {
    runners: IndexMap<Label, RunnerConfig>,
    pub rewrite: Rewrite,
    pub kinds: Kinds,
    pub limits: Limits,
    pub wrap: WrapConfig,
    pub s3: s3::Settings,
    pub publish: Option<PublishConfig>,
    history: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct WrapConfig {
    /// Globs of images whose containers get no card, whatever they ask for.
    pub no_cards: Vec<String>,
    /// Globs of volumes that several runs may write at once.
    pub shared_volumes: Vec<String>,
    pub pid_namespace: bool,
}

impl Default for WrapConfig {
    fn default() -> Self {
        Self { no_cards: Vec::new(), shared_volumes: Vec::new(), pid_namespace: true }
    }
}

impl FromNode for WrapConfig {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["no_cards", "shared_volumes", "pid_namespace"])?;
        let checked = |Located::<String> { value, span }| match globset::Glob::new(&value) {
            Ok(_) => Ok(value),
            Err(error) => Err(span.error(format!("this is not a glob: {}", error.kind()))),
        };
        let globs = |key| fields.or_default::<Vec<_>>(key)?.into_iter().map(checked).collect::<Result<_, _>>();
        Ok(Self {
            no_cards: globs("no_cards")?,
            shared_volumes: globs("shared_volumes")?,
            pid_namespace: fields.optional("pid_namespace")?.unwrap_or(true),
        })
    }
}

impl Config {
    pub fn load(flag: Option<PathBuf>, environment: &Environment) -> Result<Self, Invalid> {
        let in_home = environment.home_directory.as_ref().map(|home| home.join(".config"));
        let own = environment.get("XDG_CONFIG_HOME").map(PathBuf::from).or(in_home);
        let mut usual = own.into_iter().chain(["/etc".into()]).map(|directory| directory.join("jobrun/config.yml"));
        let given = flag.or(environment.get("JOBRUN_CONFIG").map(PathBuf::from));
        match given.or_else(|| usual.find(|path| path.exists())) {
            Some(path) => yaml::read(&Origin::Disk(path))?.decode(),
            None => Ok(Self::default()),
        }
    }

    /// jobrun's home, with the history that this config names.
    pub fn home(&self, environment: &Environment) -> Result<Home, Invalid> {
        let home = Home::open(self.history.as_ref().map(|file| environment.absolute(file)), environment)?;
        Ok(Home { published: self.publish.as_ref().and_then(PublishConfig::directory), ..home })
    }

    pub fn engines(&self) -> impl Iterator<Item = &DockerConfig> {
        self.runners.values().filter_map(|runner| match &runner.kind {
            RunnerKind::Docker(docker) => Some(docker),
            _ => None,
        })
    }

    /// The runners to try, in order: those `wanted`, or else all that are configured. A pool's name stands for its runners.
    pub fn runners(&self, wanted: &[String]) -> Result<Vec<NamedRunner>, Invalid> {
        let named = |name: &str, config| NamedRunner { name: name.to_owned(), config };
        let mut all: Vec<_> = self.runners.iter().map(|(name, config)| named(name, config.clone())).collect();
        all.push(named("docker", RunnerConfig::built_in(RunnerKind::Docker(DockerConfig::default()))));
        all.push(named("host", RunnerConfig::built_in(RunnerKind::Host)));
        if wanted.is_empty() {
            all.truncate(self.runners.len().max(1));
            return Ok(all);
        }
        let mut found = Vec::new();
        for name in wanted {
            let pool = Vec::from_iter(all.iter().filter(|runner| runner.pool() == Some(name)).cloned());
            match all.iter().find(|runner| runner.name == *name) {
                _ if !pool.is_empty() => found.extend(pool),
                Some(runner) => found.push(runner.clone()),
                None => {
                    let pools = IndexSet::<&str>::from_iter(all.iter().filter_map(NamedRunner::pool));
                    let known = all.iter().map(|runner| runner.name.as_str()).chain(pools);
                    return Err(Invalid::new(format!("there is no runner named `{name}`")).suggest(name, known));
                }
            }
        }
        Ok(found)
    }
}

/// `--runner` takes the name of either.
fn check_no_pool_is_named_as_a_runner(runners: &[Entry]) -> Result<(), Invalid> {
    let is_runner =
        |name: &str| ["docker", "host"].contains(&name) || runners.iter().any(|runner| runner.key.value == name);
    for runner in runners {
        for pool in runner.value.entries()?.iter().filter(|entry| entry.key.value == "pool") {
            if pool.value.text().is_ok_and(is_runner) {
                return Err(pool.value.span.error("a runner has this name, so a pool cannot have it"));
            }
        }
    }
    Ok(())
}

impl FromNode for Config {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields =
            node.fields(&["runners", "rewrite", "device_kinds", "limits", "history", "wrap", "s3", "publish"])?;
        let history = fields.optional::<String>("history")?.map(|file| node.span.document.origin.beside(&file));
        let kinds = Kinds::default().with(fields.or_default("device_kinds")?);
        let runners = fields.entry("runners").map_or(Ok(&[][..]), |runners| runners.value.entries())?;
        check_no_pool_is_named_as_a_runner(runners)?;
        for runner in runners {
            let devices = runner.value.entries()?.iter().filter(|entry| entry.key.value == "devices");
            for kind in devices.flat_map(|devices| devices.value.entries().unwrap_or_default()) {
                kinds.find(&kind.key.value).map_err(|error| error.or_at(&kind.key.span))?;
            }
        }
        Ok(Self {
            kinds,
            s3: fields.or_default("s3")?,
            publish: fields.optional("publish")?,
            history: history.map(|file| file.path().to_owned()),
            runners: fields.or_default("runners")?,
            rewrite: Rewrite(fields.or_default("rewrite")?),
            limits: fields.or_default("limits")?,
            wrap: fields.or_default("wrap")?,
        })
    }
}

/// Replacements for the beginnings of source URLs and image names.
#[derive(Debug, Clone, Default)]
pub struct Rewrite(pub IndexMap<String, String>);

impl Rewrite {
    /// The longest prefix that matches wins.
    pub fn apply(&self, text: &str) -> String {
        let matching = self.0.iter().filter(|(from, _)| text.starts_with(*from)).max_by_key(|(from, _)| from.len());
        matching.map_or_else(|| text.to_owned(), |(from, to)| format!("{to}{}", &text[from.len()..]))
    }
}

impl FromNode for s3::Settings {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["metadata_service", "bucket_in_host"])?;
        Ok(Self {
            metadata_service: fields.or_default("metadata_service")?,
            bucket_in_host: fields.optional("bucket_in_host")?,
        })
    }
}

impl FromNode for Limits {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&[
            "log",
            "cache",
            "job_caches",
            "records",
            "record_age",
            "history_age",
            "unpacked",
            "entries",
            "min_free",
            "idle",
        ])?;
        let size = |key, default| fields.optional(key).map(|size| size.map_or(default, |Size(bytes)| bytes));
        let default = Self::default();
        Ok(Self {
            log: size("log", default.log)?,
            cache: size("cache", default.cache)?,
            job_caches: size("job_caches", default.job_caches)?,
            records: size("records", default.records)?,
            record_age: fields.optional("record_age")?.unwrap_or(default.record_age),
            history_age: fields.optional("history_age")?.unwrap_or(default.history_age),
            unpacked: size("unpacked", default.unpacked)?,
            entries: fields.optional("entries")?.unwrap_or(default.entries),
            min_free: size("min_free", default.min_free)?,
            idle: fields.optional("idle")?.unwrap_or(default.idle),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_rewrites() {
        let config: Config = yaml::sample("rewrite:\n  https://a/: x/\n  https://a/b/: y/").unwrap().decode().unwrap();
        let rewritten = ["https://a/c", "https://a/b/c", "http://a/"].map(|url| config.rewrite.apply(url));
        assert_eq!(rewritten, ["x/c", "y/c", "http://a/"]);
    }
}
