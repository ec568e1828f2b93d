//! The machine's config: where jobs run, which mirrors they use, and how much they may take.

mod cluster;

use std::{fmt::Debug, num::NonZeroU8, path::PathBuf};

pub use cluster::{CacheStore, ClusterAddress, ClusterConfig};
use indexmap::IndexMap;

use crate::{
    base::{Environment, Invalid, Label, Origin, Size},
    cards::{CardId, Kinds},
    lang::{
        expr::Words,
        yaml::{self, FromNode, Located, Node},
    },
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

#[derive(Debug, Clone)]
pub struct RunnerConfig {
    pub kind: RunnerKind,
    /// `docker run` flags for every job.
    pub options: Words,
    /// The cards that jobrun may use, by kind. Without this, all that it finds.
    pub devices: Option<IndexMap<Label, Listed>>,
}

/// Card ids, or nothing for `all`.
#[derive(Debug, Clone)]
pub struct Listed(pub Option<Vec<CardId>>);

impl FromNode for Listed {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let is_all = node.text().is_ok_and(|text| text.eq_ignore_ascii_case("all"));
        (!is_all).then(|| node.decode()).transpose().map(Self)
    }
}

impl RunnerConfig {
    /// The cards of a kind that this runner lists, or nothing if they are to be found.
    pub fn listed(&self, kind: &str) -> Option<Vec<CardId>> {
        let found = self.devices.as_ref()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind));
        found.map_or(Some(Vec::new()), |(_, listed)| listed.0.clone())
    }
}

#[derive(Debug, Clone)]
pub enum RunnerKind {
    Docker(DockerConfig),
    Kubernetes(Box<ClusterConfig>),
    /// Local processes, with no container.
    Host,
}

#[derive(Debug, Clone, Default)]
pub struct DockerConfig {
    /// Without one, the engine that the `docker` command would use.
    pub address: Option<String>,
    /// A directory with `ca.pem`, and perhaps `cert.pem` and `key.pem`.
    pub tls: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct NamedRunner {
    pub name: String,
    pub config: RunnerConfig,
}

impl NamedRunner {
    pub fn is_host(&self) -> bool {
        matches!(self.config.kind, RunnerKind::Host)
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
        Home::open(self.history.as_ref().map(|file| environment.absolute(file)), environment)
    }

    pub fn engines(&self) -> impl Iterator<Item = &DockerConfig> {
        self.runners.values().filter_map(|runner| match &runner.kind {
            RunnerKind::Docker(docker) => Some(docker),
            _ => None,
        })
    }

    /// The runners to try, in order: those `wanted`, or else all that are configured.
    pub fn runners(&self, wanted: &[String]) -> Result<Vec<NamedRunner>, Invalid> {
        let named = |name: &str, config| NamedRunner { name: name.to_owned(), config };
        let built_in = |kind| RunnerConfig { kind, options: Words::default(), devices: None };
        let mut all: Vec<_> = self.runners.iter().map(|(name, config)| named(name, config.clone())).collect();
        all.push(named("docker", built_in(RunnerKind::Docker(DockerConfig::default()))));
        all.push(named("host", built_in(RunnerKind::Host)));
        if wanted.is_empty() {
            all.truncate(self.runners.len().max(1));
            return Ok(all);
        }
        let find = |name: &String| {
            all.iter().find(|runner| runner.name == *name).cloned().ok_or_else(|| {
                let error = Invalid::new(format!("there is no runner named `{name}`"));
                error.suggest(name, all.iter().map(|runner| runner.name.as_str()))
            })
        };
        wanted.iter().map(find).collect()
    }
}

impl FromNode for Config {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["runners", "rewrite", "device_kinds", "limits", "history", "wrap", "s3"])?;
        let history = fields.optional::<String>("history")?.map(|file| node.span.document.origin.beside(&file));
        let kinds = Kinds::default().with(fields.or_default("device_kinds")?);
        for runner in fields.entry("runners").map_or(Ok(&[][..]), |runners| runners.value.entries())? {
            let devices = runner.value.entries()?.iter().filter(|entry| entry.key.value == "devices");
            for kind in devices.flat_map(|devices| devices.value.entries().unwrap_or_default()) {
                kinds.find(&kind.key.value).map_err(|error| error.or_at(&kind.key.span))?;
            }
        }
        Ok(Self {
            kinds,
            s3: fields.or_default("s3")?,
            history: history.map(|file| file.path().to_owned()),
            runners: fields.or_default("runners")?,
            rewrite: Rewrite(fields.or_default("rewrite")?),
            limits: fields.or_default("limits")?,
            wrap: fields.or_default("wrap")?,
        })
    }
}

impl FromNode for RunnerConfig {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["docker", "kubernetes", "host", "tls", "options", "devices"])?;
        let kind = match fields.one_of(&["docker", "kubernetes", "host"])? {
            "docker" => {
                let Located::<String> { value, span } = fields.required("docker")?;
                if !value.is_empty() && !["unix://", "tcp://", "ssh://"].iter().any(|scheme| value.starts_with(scheme))
                {
                    return Err(span.error("an engine's address starts with unix://, tcp:// or ssh://"));
                }
                if !value.starts_with("tcp://") {
                    fields.refuse(&["tls"], "an address that is not tcp://")?;
                }
                let tls = fields
                    .optional::<String>("tls")?
                    .map(|directory| span.document.origin.beside(&directory).path().to_owned());
                RunnerKind::Docker(DockerConfig { address: Some(value).filter(|address| !address.is_empty()), tls })
            }
            "kubernetes" => {
                fields.refuse(&["tls"], "kubernetes")?;
                RunnerKind::Kubernetes(Box::new(fields.required("kubernetes")?))
            }
            _ => {
                fields.refuse(&["tls", "options"], "host")?;
                RunnerKind::Host
            }
        };
        let devices = match kind {
            // A cluster chooses the cards, so only how many a node has can be said.
            RunnerKind::Kubernetes(_) => fields.optional::<IndexMap<Label, NonZeroU8>>("devices")?.map(|counts| {
                counts
                    .into_iter()
                    .map(|(kind, count)| (kind, Listed(Some((0..count.get().into()).collect()))))
                    .collect()
            }),
            _ => fields.optional("devices")?,
        };
        Ok(Self { kind, options: fields.or_default("options")?, devices })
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
