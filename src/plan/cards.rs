//! Which cards a job wants, which phases need them, and what scripts are told.

use std::{fmt::Debug, sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Plan, site::Site};
use crate::{
    base::input::Invalid,
    devices::{Card, CardId, Count, Kind, Pool, ids, joined, queue::Priority},
    lang::{docker_flags::Device, expr::Scope},
    model::outcome::Fault,
    spec::{config::NamedRunner, job::Phase},
};

pub const DEFAULT_CARD_WAIT: Duration = Duration::from_secs(6 * 3600);

#[derive(Debug, Clone)]
pub struct DevicePlan {
    pub kind: Arc<Kind>,
    pub count: Count,
    pub wait: Duration,
    pub priority: Priority,
    /// Whether it is a fault if the job cannot have one of the machine's cards.
    pub require_all: bool,
    /// The runner's own list of cards, if it has one.
    pub listed: Option<Vec<CardId>>,
    /// For each phase, whether it needs the cards.
    pub needed: Vec<bool>,
}

impl DevicePlan {
    /// None if no phase needs a card.
    pub(super) fn new(
        plan: &Plan,
        kind: &Arc<Kind>,
        runner: &NamedRunner,
        scope: &Scope,
    ) -> Result<Option<Self>, Invalid> {
        let job = &plan.job;
        let Some(devices) = &job.devices else { return Ok(None) };
        let plan = Self {
            needed: phases_needing_cards(&job.phases, scope)?,
            kind: kind.clone(),
            count: scope.get(&devices.count)?.unwrap_or(Count::Exactly(1)),
            wait: scope.get(&devices.wait)?.unwrap_or(DEFAULT_CARD_WAIT),
            priority: plan.priority_in(scope)?,
            require_all: scope.get(&devices.require_all)?.unwrap_or(false),
            listed: runner.config.listed(&kind.name),
        };
        let is_count_known = devices.count.iter().all(|count| !scope.waits_for(&count.template));
        if let Some(written) = &devices.require_all
            && plan.require_all
            && is_count_known
            && matches!(plan.count, Count::Exactly(1..))
        {
            return Err(written.template.span.error("`require_all` needs `count: all`"));
        }
        Ok((plan.count.least() > 0 && plan.needed.contains(&true)).then_some(plan))
    }

    /// Fails if no amount of waiting would give the job its cards.
    pub fn check(&self, pool: &Pool) -> Result<(), Fault> {
        pool.check_enough(&pool.cards, self.count)?;
        if self.require_all {
            pool.check_complete(&pool.cards)?;
        }
        Ok(())
    }
}

/// The kind of card that the job names, unless that is pending.
pub(super) fn kind(plan: &Plan, scope: &Scope) -> Result<Option<Arc<Kind>>, Invalid> {
    let Some(devices) = plan.job.devices.as_ref().filter(|devices| !scope.waits_for(&devices.kind)) else {
        return Ok(None);
    };
    let found = plan.config.kinds.find(&scope.text(&devices.kind)?);
    found.map(|kind| Some(kind.clone())).map_err(|error| error.or_at(&devices.kind.span))
}

/// For each phase, whether it needs the cards.
///
/// If no phase opts in, all need them but those that opt out. An expression counts as opting in,
/// whatever its value, so that it does not change what the other phases get.
fn phases_needing_cards(phases: &[Phase], scope: &Scope) -> Result<Vec<bool>, Invalid> {
    let mut any_opts_in = false;
    let mut choices = Vec::new();
    for phase in phases {
        let Some(written) = &phase.needs_devices else {
            any_opts_in |= phase.gives_items_cards();
            choices.push(None);
            continue;
        };
        let needs_cards = scope.get(&phase.needs_devices)?.unwrap_or(false);
        any_opts_in |= needs_cards || written.template.expressions().next().is_some();
        choices.push(Some(needs_cards));
    }
    let needs_cards =
        |(phase, choice): (&Phase, Option<bool>)| choice.unwrap_or(!any_opts_in || phase.gives_items_cards());
    Ok(phases.iter().zip(choices).map(needs_cards).collect())
}

impl Site {
    /// Whether the container may only ever have the cards that it holds, so that it must be replaced.
    pub fn is_confined(&self) -> bool {
        self.devices.is_some() && !self.container.options.host.privileged
    }

    /// Whether the job's cards are closed to all other containers until its own has stopped.
    pub fn must_stop_to_release(&self) -> bool {
        self.is_confined() && self.devices.as_ref().is_some_and(|devices| devices.kind.exclusive)
    }

    /// The kinds whose variables should say "no cards". A job without `devices` that takes cards
    /// by its `options` is left to it.
    pub fn hidden_kinds(&self) -> impl Iterator<Item = &Arc<Kind>> {
        let options = &self.container.options;
        let is_by_hand = |kind: &Kind| {
            let host = &options.host;
            let is_card =
                |device: &Device| kind.minor_of(&device.path_on_host).is_some() || device.path_on_host == "/dev/dri";
            !host.device_requests.is_empty()
                || kind.runtime.as_ref() == Some(&host.runtime)
                || host.devices.iter().any(is_card)
                || kind.runtime_env.iter().chain(&kind.visible_env).any(|name| options.env.contains_key(&**name))
        };
        let hides = self.kind.is_some() || !self.kinds.iter().any(|kind| is_by_hand(kind));
        hides.then(|| self.kinds.iter()).into_iter().flatten()
    }

    /// The variable in which the vendor's runtime is told of the job's cards.
    pub fn runtime_variable(&self) -> Option<&str> {
        self.devices.as_ref()?.kind.runtime_env.as_deref()
    }

    /// In a pod, that variable is the device plugin's to set.
    fn is_ours_to_set(&self, name: &str) -> bool {
        !self.is_pod || self.runtime_variable() != Some(name)
    }

    /// Variables that say "no cards", which the job's own may override.
    pub fn without_cards(&self) -> IndexMap<String, String> {
        let all = self.hidden_kinds().flat_map(|kind| kind.variables(&[], false));
        all.filter(|(name, _)| self.is_ours_to_set(name)).collect()
    }

    /// Variables that name `cards`, which nothing overrides.
    pub fn with_cards(&self, cards: &[Card], sees_no_others: bool) -> IndexMap<String, String> {
        let vendors = self.devices.iter().flat_map(|devices| devices.kind.variables(cards, sees_no_others));
        let own = ("JOBRUN_DEVICES".into(), joined(&ids(cards), ","));
        vendors.filter(|(name, _)| self.is_ours_to_set(name)).chain([own]).collect()
    }

    /// What expressions see as `devices`.
    pub(super) fn device_facts(&self, pool: &[Card], leased: &[Card]) -> Value {
        let healthy: Vec<Card> = pool.iter().filter(|card| card.unhealthy.is_none()).cloned().collect();
        let cards = if leased.is_empty() { &healthy } else { leased };
        let count = self.devices.as_ref().map_or(0, |devices| match devices.count {
            Count::Exactly(count) if leased.is_empty() => count,
            _ => cards.len(),
        });
        let mut capabilities: Vec<&str> = cards.iter().filter_map(|card| card.capability.as_deref()).collect();
        capabilities.sort_by_key(|capability| (capability.len(), *capability));
        capabilities.dedup();
        json!({"count": count, "capability": capabilities.join(","), "ids": ids(leased)})
    }
}
