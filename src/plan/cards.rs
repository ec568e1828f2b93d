//! Which cards a job wants, which phases need them, and what scripts are told.

use std::{fmt::Debug, sync::Arc, time::Duration};

use super::job_plan::{DEFAULT_CARD_WAIT, Plan};
use crate::{
    base::Invalid,
    cards::{
        CardId, CardPool, Count, Kind,
        queue::{Demand, LeaseTerms, Priority},
    },
    lang::expr::Scope,
    model::Fault,
    spec::{config::NamedRunner, job::Phase},
};

#[derive(Debug, Clone)]
pub struct DevicePlan {
    pub kind: Arc<Kind>,
    pub count: Count,
    /// The fewest cards that will do, on a machine that cannot give `count`.
    pub least: usize,
    /// The fewest with which the run can start. That is less than `least` if it may leave items out.
    pub least_to_start: usize,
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
        let count = scope.get(&devices.count)?.unwrap_or(Count::Exactly(1));
        let needed = phases_needing_cards(&job.phases, scope)?;
        let least = scope.get(&devices.min)?.map_or(count.least(), usize::from);
        let require_all = scope.get(&devices.require_all)?.unwrap_or(false);
        let for_its_part = if require_all { None } else { plan.cards_for_its_part(&needed, scope) };
        let plan = Self {
            needed,
            kind: kind.clone(),
            count,
            least,
            least_to_start: for_its_part.map_or(least, |cards| cards.min(least)),
            wait: scope.get(&devices.wait)?.unwrap_or(DEFAULT_CARD_WAIT),
            priority: plan.priority_in(scope)?,
            require_all,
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
        if let Some(written) = &devices.min
            && is_count_known
            && matches!(count, Count::Exactly(count @ 1..) if count < plan.least)
        {
            return Err(written.template.span.error(format!("`min` is {}, and `count` is only {count}", plan.least)));
        }
        Ok((plan.count.least() > 0 && plan.needed.contains(&true)).then_some(plan))
    }

    /// Whether the number of cards that the job gets depends on the machine.
    pub fn is_flexible(&self) -> bool {
        self.count != Count::Exactly(self.least)
    }

    /// How many cards the job takes if it can have `usable`.
    pub fn count_among(&self, usable: usize) -> usize {
        match self.count {
            Count::All => usable,
            Count::Exactly(count) => count.min(usable.max(self.least)),
        }
    }

    pub fn demand(&self) -> Demand {
        Demand { least: self.least, ..self.count.into() }
    }

    /// For all the cards of `count`, with no known end.
    pub fn terms(&self) -> LeaseTerms {
        let Self { priority, require_all, wait, .. } = *self;
        LeaseTerms { demand: self.demand(), priority, require_all, wait, ..LeaseTerms::default() }
    }

    /// Whether the run may be on a machine that has too few cards for the whole job.
    pub fn may_have_too_few(&self) -> bool {
        self.least_to_start < self.least
    }

    /// What a machine must be able to give, as far as that is known before the phases.
    pub fn terms_to_start(&self) -> LeaseTerms {
        LeaseTerms { demand: Demand { least: self.least_to_start, ..self.demand() }, ..self.terms() }
    }

    /// Fails if no amount of waiting would give the job its cards.
    pub fn check(&self, pool: &CardPool) -> Result<(), Fault> {
        self.terms_to_start().check_enough(pool, pool.cards.clone()).map(drop)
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
