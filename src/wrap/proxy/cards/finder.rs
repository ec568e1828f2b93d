//! Works out of which kinds a container can open cards. Only the kinds that the machine has count.

use std::{os::unix::fs::MetadataExt, sync::Arc};

use serde_json::Value;

use super::{
    request::{CardRequest, Selection, Surroundings, is_nvidia},
    rewrite::unknown,
};
use crate::{
    base::NamePatterns,
    cards::{CardPool, Count, Kind},
    engine::{Engine, short_tag},
    wrap::{
        machine::LazyMachine,
        proxy::{
            json::{field, field_mut, list, replace_sources, retain, text},
            message::Refusal,
        },
    },
};

/// They are privileged or ask for all GPUs, and use none. Each may come from any registry.
const HELPERS: [&str; 4] = ["moby/buildkit", "tonistiigi/binfmt", "multiarch/qemu-user-static", "testcontainers/ryuk"];

/// More than any machine has of one kind.
const MAX_NODES: u32 = 256;

pub struct CardFinder<'a> {
    machine: &'a LazyMachine,
    engine: &'a Engine,
    /// The config of the container's image.
    pub image: &'a Value,
    /// As in [`Surroundings`].
    gpus_are_amds: bool,
}

impl<'a> CardFinder<'a> {
    pub async fn new(
        machine: &'a LazyMachine,
        engine: &'a Engine,
        config: &Value,
        image: &'a Value,
    ) -> Result<Self, Refusal> {
        let requests = list(field(config, "HostConfig"), "DeviceRequests");
        let mut gpus_are_amds = requests.iter().any(|request| text(request, "Driver").is_empty());
        for kind in machine.settings.config.kinds.iter().filter(|kind| is_nvidia(kind)) {
            gpus_are_amds = gpus_are_amds && machine.pool(kind).await?.is_absent();
        }
        Ok(Self { machine, engine, image, gpus_are_amds })
    }

    /// The config's kinds go before the built-in ones, which may have the same tool.
    fn kinds(&self) -> Vec<&Arc<Kind>> {
        Vec::from_iter(self.machine.settings.config.kinds.iter()).into_iter().rev().collect()
    }

    /// Writes each link to a card's node, or to the directory of such nodes, as what it leads to.
    pub fn follow_links(&self, config: &mut Value) {
        if !self.engine.is_on_this_machine() {
            return;
        }
        let followed = |path: &str| {
            let real = path.starts_with('/').then(|| std::fs::canonicalize(path))?.ok()?;
            let real = real.to_str().filter(|real| *real != path && *real != "/")?;
            self.kinds().iter().any(|kind| kind.has_cards_in(real)).then(|| real.to_owned())
        };
        let host = field_mut(config, "HostConfig");
        replace_sources(host, followed);
        retain(host, "Devices", |device| {
            if let Some(real) = followed(text(device, "PathOnHost")) {
                *field_mut(device, "PathOnHost") = real.into();
            }
            true
        });
    }

    /// What the container says about each kind, whether or not the machine has it.
    pub fn read(&self, config: &Value) -> Vec<(&Arc<Kind>, CardRequest)> {
        let read = |kind: &Kind| {
            let numbers = |minor| {
                let device = std::fs::metadata(kind.node(minor)?).ok()?.rdev() as libc::dev_t;
                Some((minor, format!("{}:{}", libc::major(device), libc::minor(device))))
            };
            let has_rules = !list(field(config, "HostConfig"), "DeviceCgroupRules").is_empty();
            let minors = if has_rules && self.engine.is_on_this_machine() { 0..MAX_NODES } else { 0..0 };
            let surroundings = Surroundings {
                image: self.image,
                default_runtime: self.engine.info.default_runtime.as_deref().unwrap_or_default(),
                knows_runtime: kind.runtime.iter().any(|name| self.engine.has_runtime(name)),
                nodes: minors.filter_map(numbers).collect(),
                gpus_are_amds: self.gpus_are_amds,
                is_rootless: self.engine.is_per_user(),
            };
            CardRequest::read(config, &surroundings, kind)
        };
        self.kinds().into_iter().map(|kind| (kind, read(kind))).collect()
    }

    pub async fn find(&self, config: &Value) -> Result<Vec<(CardPool, CardRequest)>, Refusal> {
        let mut requests = self.read(config);
        requests.retain(|(_, request)| request.can_open_cards());
        let mut asked = Vec::from_iter(
            requests
                .iter()
                .filter(|(_, request)| request.asks_for_devices() || request.visible_variable != Selection::Nothing),
        );
        // CUDA's variable means AMD's cards only on a machine that has no others.
        asked.sort_by_key(|(kind, request)| (!request.asks_for_devices(), !kind.narrowing_env.is_empty()));
        let (mut found, forbidden) = self.with_pools(asked).await?;
        if let Some(pool) = forbidden.filter(|_| found.is_empty()) {
            pool.check_enough(&[], Count::All)?;
        }
        if found.is_empty() {
            let runner = &self.machine.settings.runner.config;
            let is_listed = |kind: &Kind| runner.listed(&kind.name).is_none_or(|cards| !cards.is_empty());
            let open = requests.iter().filter(|(kind, request)| request.opens_all.is_some() && is_listed(kind));
            found = self.with_pools(open.collect()).await?.0;
        }
        match found.iter().find_map(|(pool, request)| Some(unknown(request.unknown_word()?, &pool.kind))) {
            Some(why) => Err(Refusal::bad(why)),
            None => Ok(found),
        }
    }

    /// Keeps the requests for which there are cards. Also gives a kind that the machine has, but jobrun may not use.
    async fn with_pools(
        &self,
        requests: Vec<&(&Arc<Kind>, CardRequest)>,
    ) -> Result<(Vec<(CardPool, CardRequest)>, Option<CardPool>), Refusal> {
        let mut found: Vec<(CardPool, CardRequest)> = Vec::new();
        let mut forbidden = None;
        for (kind, request) in requests {
            let has_same_variable = |other: &Kind| match request.library_variables.first() {
                Some((name, _)) => other.reads(name),
                None => other.visible_env.is_some() && other.visible_env == kind.visible_env,
            };
            let is_settled = |(pool, _): &(CardPool, CardRequest)| {
                pool.kind.has_same_cards_as(kind) && !may_be_mistaken(pool, kind)
                    || !request.asks_for_devices()
                        && !pool.kind.has_same_cards_as(kind)
                        && has_same_variable(&pool.kind)
            };
            if found.iter().any(is_settled) {
                continue;
            }
            let pool = self.machine.pool(kind).await?;
            if !pool.cards.is_empty() {
                found.retain(|(earlier, _)| !earlier.kind.has_same_cards_as(kind));
            }
            let request = request.clone().without_other_devices(&pool);
            if !request.can_open_cards() {
                continue;
            }
            if !pool.cards.is_empty() {
                found.push((pool, request));
            } else if !pool.is_absent() {
                forbidden = Some(pool);
            }
        }
        Ok((found, forbidden))
    }
}

/// A kind that is found by its nodes alone takes AMD's for its own, as Hygon's does. A shared node is missing then.
fn may_be_mistaken(pool: &CardPool, other: &Kind) -> bool {
    other.is_found_in_kernel() && pool.kind.shared_nodes.iter().any(|node| !pool.has(node))
}

/// `given` is the image as the client has named it. A pattern may have its tag or not.
pub fn needs_no_cards(given: &str, patterns: &[String]) -> bool {
    let short = short_tag(given).trim_start_matches("docker.io/");
    let without_digest = short.split('@').next().unwrap_or_default();
    let other = match without_digest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        Some((name, _)) => name.to_owned(),
        None => format!("{without_digest}:latest"),
    };
    let helpers = HELPERS.iter().flat_map(|helper| [(*helper).to_owned(), format!("*/{helper}")]);
    let patterns = NamePatterns::new(&Vec::from_iter(patterns.iter().cloned().chain(helpers)));
    [given, short, without_digest, &other].iter().any(|name| patterns.matches(name))
}
