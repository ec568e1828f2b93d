//! Looks ahead through a job's phases: how many cards to ask for, for how long, and whether some may go back early.

use std::time::Duration;

use crate::{
    cards::{
        Count,
        queue::{Demand, LeaseTerms},
    },
    job::{active_job::ActiveJob, cards::CardSession, items::ItemRunner},
    lang::expr::{Scope, Truth},
    model::{Grace, cancel},
    plan::{CardUse, DevicePlan, ShellMode, longest_time},
    spec::job::{Phase, When},
};

pub struct LeasePlanner<'a> {
    pub job: &'a ActiveJob,
    pub cards: &'a CardSession<'a>,
    pub names: Scope,
    /// Whether a phase has gone wrong.
    pub has_failed: bool,
    /// Whether `--item` is given, or an earlier phase has left out items that had passed.
    pub is_partial: bool,
}

impl LeasePlanner<'_> {
    pub fn needs_cards(&self, index: usize) -> bool {
        self.job.runner_plan.devices.as_ref().is_some_and(|devices| devices.needed[index])
    }

    /// Whether the phase with this index or a later one may yet need the cards.
    pub fn may_need_cards_from(&self, first: usize) -> bool {
        self.last_with_cards().is_some_and(|last| last >= first)
    }

    /// Whether the phase alone decides which cards the job needs. With `require_all`, a job chooses its own.
    pub fn is_last_with_cards(&self, index: usize) -> bool {
        let requires_all = self.job.runner_plan.devices.as_ref().is_some_and(|devices| devices.require_all);
        !requires_all && !self.may_need_cards_from(index + 1)
    }

    /// A shell wants the failed item's cards. And a card that is mapped into a container cannot be closed to it.
    pub fn may_return_cards_early(&self) -> bool {
        self.job.plan.request.shell == ShellMode::None && !self.cards.is_confined()
    }

    /// Whether the job holds fewer cards than its `count` allows, apart from the bad ones.
    pub fn could_have_had_more_cards(&self) -> bool {
        let healthy = self.cards.pool().iter().filter(|card| card.unhealthy.is_none()).count();
        let allowed = self.job.runner_plan.devices.as_ref().map_or(0, |devices| devices.count_among(healthy));
        let bad = self.cards.leased().iter().filter(|card| self.cards.is_out_of_service(card.id)).count();
        self.cards.good().len() + bad < allowed
    }

    pub fn terms_for_a_shell(&self) -> LeaseTerms {
        self.job.runner_plan.devices.as_ref().map(DevicePlan::terms).unwrap_or_default()
    }

    /// For a lease that begins with this phase. `items` are its own, if they are known without the cards.
    pub fn terms(&self, index: usize, grace: Grace, items: Option<&ItemRunner>) -> LeaseTerms {
        let is_list_final = !self.phases()[index].list_uses("devices");
        let items = items.filter(|_| is_list_final);
        let of_job = self.terms_for_a_shell().demand;
        let mut demand = match items {
            Some(items) if self.is_last_with_cards(index) => items.list().demand(&items.open_items(), of_job),
            _ => of_job,
        };
        if let Some(widest) = items.and_then(|items| self.need_of_part(items)) {
            demand = Demand { least: widest, widest, ..demand };
        }
        let by_job = self.job.clock.left(grace.deadline);
        let by_phases = self.time_of_phases(index, items.map(|items| items.open_items().len()));
        let longest = by_phases.map_or(by_job, |by_phases| by_phases.min(by_job)) + cancel::GRACE;
        LeaseTerms { demand, longest_hold: self.job.plan.longest_run().and(Some(longest)), ..self.terms_for_a_shell() }
    }

    /// What the machine must have for this phase, unless that was checked before the phases.
    pub fn unchecked_need(&self, items: Option<&ItemRunner>) -> Option<LeaseTerms> {
        let mut terms = self.job.runner_plan.devices.as_ref().filter(|devices| devices.may_have_too_few())?.terms();
        // A phase that only looks into a failure makes do with the cards that are there.
        if self.has_failed && !self.cards.leased().is_empty() {
            return None;
        }
        if let Some(widest) = items.and_then(|items| self.need_of_part(items)) {
            terms.demand = Count::Exactly(widest).into();
        }
        Some(terms)
    }

    /// The cards of the widest open item, if the run leaves items out and may do with those.
    fn need_of_part(&self, items: &ItemRunner) -> Option<usize> {
        let devices = self.job.runner_plan.devices.as_ref()?;
        let is_partial = self.is_partial || items.states.iter().any(|state| state.reused.is_some());
        if !is_partial || !devices.may_have_too_few() || items.list().card_use == CardUse::Whole {
            return None;
        }
        Some(items.open_items().iter().map(|item| item.width).fold(1, usize::max))
    }

    /// From the phase `first` to the last that needs cards. None unless each has a timeout.
    fn time_of_phases(&self, first: usize, item_count: Option<usize>) -> Option<Duration> {
        let time = |index: usize| {
            let phase = &self.phases()[index];
            let scripts = if phase.each.is_none() { 1 } else { item_count.filter(|_| index == first)? };
            longest_time(phase, &self.names, scripts)
        };
        let phases = first..=self.last_with_cards().unwrap_or(first).max(first);
        phases.filter(|index| *index == first || self.may_run(&self.phases()[*index])).map(time).sum()
    }

    fn last_with_cards(&self) -> Option<usize> {
        (0..self.phases().len()).rfind(|index| self.needs_cards(*index) && self.may_run(&self.phases()[*index]))
    }

    fn may_run(&self, phase: &Phase) -> bool {
        let is_due = !self.has_failed || phase.when != When::Success;
        is_due && !matches!(self.names.holds(phase.condition.as_ref()), Ok(Truth::False))
    }

    fn phases(&self) -> &[Phase] {
        &self.job.plan.job.phases
    }
}
