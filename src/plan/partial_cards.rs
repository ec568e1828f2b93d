//! How few cards may do for a run that leaves items out.

use std::collections::HashSet;

use super::{
    cards::DevicePlan,
    items::{CardUse, ItemList},
    job_plan::Plan,
};
use crate::{
    base::NamePatterns,
    lang::expr::{Scope, Truth, is_within},
    model::{Status, Subject},
    spec::job::{Phase, When},
};

impl Plan {
    /// The most cards that one script of the run is known to need. None if the run needs all that the job asks for.
    ///
    /// `needed` says for each phase whether it has cards. What is not known yet is checked as its phase begins.
    pub(super) fn cards_for_its_part(&self, needed: &[bool], scope: &Scope) -> Option<usize> {
        if !self.may_be_partial() || self.job.phases.iter().any(depends_on_card_count) {
            return None;
        }
        let mut widest = 1;
        for (phase, _) in self.job.phases.iter().zip(needed).filter(|(_, is_needed)| **is_needed) {
            let will_run =
                phase.when != When::Failure && matches!(scope.holds(phase.condition.as_ref()), Ok(Truth::True));
            if phase.each.is_none() && will_run {
                return None;
            }
            for width in self.widths_of_open_items(phase) {
                widest = widest.max(width?);
            }
        }
        Some(widest)
    }

    /// How many of a machine's `cards` the job takes, if it would test something else with another number.
    pub fn card_count_as_input(&self, devices: &DevicePlan, cards: usize) -> Option<usize> {
        let gets_all =
            |phase: &Phase, has_cards| has_cards && !phase.gives_items_cards() && phase.when != When::Failure;
        let mut phases = self.job.phases.iter().zip(&devices.needed);
        let matters = phases.any(|(phase, has_cards)| depends_on_card_count(phase) || gets_all(phase, *has_cards));
        matters.then(|| devices.count_among(cards))
    }

    fn may_be_partial(&self) -> bool {
        let request = &self.request;
        let mut earlier_items = request.rerun.iter().flat_map(|rerun| &rerun.phases).flat_map(|phase| &phase.items);
        // What `--skip-passed` leaves out is known only on a runner. So it cannot be a reason to choose a small one.
        let may_have_passes =
            earlier_items.any(|item| item.status == Status::Passed) || request.skip_passed && self.runners.len() == 1;
        !request.items.is_empty() || may_have_passes && self.may_leave_items_out()
    }

    /// One for each item that is known to run. It is None for an item that gets all the job's cards.
    fn widths_of_open_items(&self, phase: &Phase) -> Vec<Option<usize>> {
        let request = &self.request;
        let may_leave_out = self.why_all_items_run(phase).is_none();
        if phase.when == When::Failure || may_leave_out && request.skip_passed {
            return Vec::new();
        }
        let mut widths = self.known_widths(phase);
        if !request.items.is_empty() && phase.may_run_in_part() {
            let chosen = NamePatterns::new(&request.items);
            widths.retain(|(name, _)| chosen.matches(name));
        }
        if may_leave_out {
            let earlier = request.rerun.iter().flat_map(|rerun| &rerun.phases).filter(|one| one.name == phase.name);
            let passed = earlier.flat_map(|one| &one.items).filter(|item| item.status == Status::Passed);
            let passed = HashSet::<_>::from_iter(passed.map(|item| &item.name));
            widths.retain(|(name, _)| !passed.contains(name));
        }
        widths.into_iter().map(|(_, width)| width).collect()
    }

    /// By an item's name. They come from the job if its list is known already, and else from the run that is repeated.
    fn known_widths(&self, phase: &Phase) -> Vec<(String, Option<usize>)> {
        let has_every_item = self.request.shard.is_none() && phase.condition.is_none();
        if has_every_item && let Some(ItemList { items, card_use, .. }) = self.known_list(phase) {
            let items = items.into_iter();
            return items.map(|item| (item.name, (card_use != CardUse::Whole).then_some(item.width))).collect();
        }
        let earlier = self.request.rerun.iter().flat_map(|rerun| &rerun.card_counts);
        let of_phase = earlier.filter(|(item, _)| item.phase == phase.name);
        of_phase
            .map(|(Subject { name, .. }, count)| (name.clone(), phase.gives_items_cards().then_some(*count)))
            .collect()
    }
}

/// On fewer cards, such a phase might leave out what a whole run tests.
fn depends_on_card_count(phase: &Phase) -> bool {
    let mut names = phase.condition.iter().flat_map(|condition| &condition.0.names);
    phase.list_uses("devices") || names.any(|name| is_within(name, "devices") && name != "devices.capability")
}
