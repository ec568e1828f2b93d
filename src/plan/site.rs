//! Where the phases will run: the sources, the container and the caches, for one runner.

use indexmap::IndexMap;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Plan, SourcePlan};
use crate::{
    config::NamedRunner,
    expr::{LATE, Scope, Words, to_value},
    invalid::Invalid,
    job::{Container, PullPolicy},
    names::Label,
    options::RunOptions,
};

const DEFAULT_WORKDIR: &str = "/workspace";

/// What expressions see as `host`.
#[derive(Debug, Clone, Serialize)]
pub struct HostFacts {
    pub os: String,
    pub arch: String,
    pub cpus: usize,
}

#[derive(Debug, Clone)]
pub struct Site {
    pub sources: Vec<SourcePlan>,
    pub container: ContainerPlan,
    pub caches: Vec<Cache>,
    /// The names known at this point.
    pub scope: Scope,
}

#[derive(Debug, Clone)]
pub struct ContainerPlan {
    pub image: String,
    pub pull: PullPolicy,
    /// Where the workspace is.
    pub workdir: String,
    /// As docker's `--user`, or `host`.
    pub user: Option<String>,
    pub options: RunOptions,
    /// Variables from `options` that hold a secret. Phases get them, but the container does not,
    /// where `docker inspect` would show them.
    pub hidden_env: IndexMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Cache {
    pub name: Label,
    /// In the container; absolute.
    pub path: String,
    /// The same for all runs that share the cache, and usable as a file's or a volume's name.
    pub key: String,
}

impl Site {
    /// For the reason of a kill for memory.
    pub fn memory_limit(&self) -> String {
        match self.container.options.host.memory {
            0 => "the container has no limit of its own".into(),
            bytes => format!("the limit is {}", crate::units::show_size(bytes)),
        }
    }
}

impl Plan {
    /// Without `host`, the names under it stay pending.
    pub fn site(&self, runner: &NamedRunner, host: Option<&HostFacts>) -> Result<Site, Invalid> {
        let mut scope = self.scope.clone();
        if let Some(host) = host {
            scope.set("host", to_value(host));
        }
        let sources =
            self.job.sources.iter().filter_map(|(name, source)| self.source(name, source, &scope).transpose());
        let sources = sources.collect::<Result<_, _>>()?;
        let container = self.container(runner, &scope)?;
        let mut caches = Vec::new();
        for (name, path) in &self.job.caches {
            let Some(text) = scope.optional_text(path)?.filter(|text| !text.is_empty()) else { continue };
            if text.starts_with(['~', '$']) {
                return Err(path.span.error("no shell expands a cache's path").help("write it out in full"));
            }
            let path = std::path::Path::new(&container.workdir).join(text).display().to_string();
            caches.push(Cache { name: name.clone(), path, key: self.cache_key(name) });
        }
        let is_ours = |path: &&str| *path == container.workdir || caches.iter().any(|cache| cache.path == *path);
        if let Some(path) = container.options.mount_points().find(is_ours) {
            let error = Invalid::new(format!("`options` mount something at {path}, where the workspace or a cache is"));
            return Err(error.help("a source with `path` puts a local folder into the workspace"));
        }
        Ok(Site { sources, container, caches, scope })
    }

    /// Pull requests get caches of their own, so that none can poison a release build.
    fn cache_key(&self, name: &Label) -> String {
        let owner = self.repo.as_ref().map_or_else(|| format!("job {}", self.job.name), |repo| repo.to_lowercase());
        let side = if self.request.pr.is_some() { "pr" } else { "main" };
        format!("v1-{name}-{side}-{}", hex::encode(&Sha256::digest(owner)[..8]))
    }

    fn container(&self, runner: &NamedRunner, scope: &Scope) -> Result<ContainerPlan, Invalid> {
        let none = Container::default();
        let container = self.job.container.as_ref().unwrap_or(&none);
        let image = match &self.request.image {
            Some(image) => image.clone(),
            None => scope.get_text(&container.image)?.ok_or_else(|| {
                Invalid::new(format!("{} names no image", self.job.origin))
                    .help("set `container.image`, or give --image")
            })?,
        };
        let is_reference = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        if !image.contains(LATE) && (image.is_empty() || image.contains("..") || !image.chars().all(is_reference)) {
            return Err(Invalid::new(format!("`{image}` is not the name of an image")));
        }
        let workdir = scope.get_text(&container.workdir)?.unwrap_or(DEFAULT_WORKDIR.into());
        let workdir = workdir.trim_end_matches('/').to_owned();
        if let Some(written) = container.workdir.as_ref().filter(|_| !workdir.starts_with(['/', LATE])) {
            return Err(written.span.error("the workspace must be at an absolute path other than /"));
        }
        let mut options = RunOptions::default();
        add_flags(&mut options, &container.options, scope)?;
        add_flags(&mut options, &runner.config.options, scope)?;
        options.extend(&self.request.docker_options).map_err(|refusal| refusal.error)?;
        let is_secret =
            |_: &String, value: &mut Option<String>| value.as_ref().is_some_and(|v| self.secrets.appear_in(v));
        let hidden = options.env.extract_if(.., is_secret).filter_map(|(name, value)| Some((name, value?)));
        Ok(ContainerPlan {
            image: self.config.rewrite.apply(&image),
            pull: scope.get(&container.pull)?.unwrap_or_default(),
            workdir,
            hidden_env: hidden.collect(),
            user: options.user.clone().or(scope.get_text(&container.user)?),
            options,
        })
    }
}

fn add_flags(options: &mut RunOptions, words: &Words, scope: &Scope) -> Result<(), Invalid> {
    options.extend(&scope.words(words)?).map_err(|refusal| {
        let mut places = words.0.iter().map(|word| word.span.narrowed_to(&refusal.word));
        match places.clone().find(|place| place.bytes.len() == refusal.word.len()).or(places.next()) {
            Some(place) => refusal.error.or_at(&place),
            None => refusal.error,
        }
    })
}
