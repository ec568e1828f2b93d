//! `--shard`: which items of a list a shard has.
//!
//! The shards never hear of each other. Each divides the whole list in the same way, and keeps its own part.

mod balance;
mod checks;

use std::time::Duration;

pub(super) use checks::check_job_can_be_sharded;

use super::{
    digest::digest,
    items::{CardUse, Item, ItemList},
    job_plan::Plan,
};
use crate::{
    base::Invalid,
    lang::expr::Scope,
    model::{Shard, WholeList},
    spec::job::Phase,
};

/// So that no sum of costs overflows. It is about a year on 256 cards, in milliseconds.
const MAX_COST: u128 = 1 << 43;

impl Plan {
    /// None if the run has all items of this phase. A list that builds or tidies up is needed in every shard.
    pub fn shard_of(&self, phase: &Phase) -> Option<Shard> {
        self.request.shard.filter(|_| phase.may_run_in_part())
    }

    /// For a dry run: the list with only the shard's items. None if it is not divided, or is not known yet.
    pub fn preview_part(&self, phase: &Phase) -> Result<Option<ItemList>, Invalid> {
        let Some(shard) = self.shard_of(phase) else { return Ok(None) };
        let scope = self.scope();
        if waits_for_more_than_items(phase, &scope) {
            return Ok(None);
        }
        let mut list = ItemList::new(phase, &scope, None, &self.secrets)?;
        list.divide(shard, |text| self.secrets.mask(text));
        list.keep_own_part();
        Ok(Some(list))
    }
}

fn waits_for_more_than_items(phase: &Phase, scope: &Scope) -> bool {
    let mut scope = scope.clone();
    scope.set("item", minijinja::Value::UNDEFINED);
    checks::deciding_expressions(phase).any(|expression| scope.is_pending(expression))
}

impl ItemList {
    /// Marks the items of other shards. `for_digest` takes out of an item's text what is secret, or is this run's own.
    pub fn divide(&mut self, shard: Shard, for_digest: impl Fn(&str) -> String) {
        let costs = self.costs();
        // The order of the list must not matter. Items that are equal here can stand in for each other.
        let mut order = Vec::from_iter(0..self.items.len());
        order.sort_by_key(|index| (&self.items[*index].text, costs[*index]));
        let sorted_costs = Vec::from_iter(order.iter().map(|index| costs[*index]));
        let mut placed = Vec::new();
        for (index, part) in order.into_iter().zip(balance::parts(&sorted_costs, shard.count)) {
            let item = &mut self.items[index];
            item.is_in_other_shard = part + 1 != shard.number;
            placed.push((for_digest(&item.text), item.is_ruled_out, part));
        }
        placed.sort();
        self.whole = Some(WholeList { size: placed.len(), digest: digest(placed) });
    }

    /// A part may be empty. But if the whole list has nothing to run, every shard must say so.
    pub fn keep_own_part(&mut self) {
        if self.whole.is_some() && self.items.iter().any(|item| !item.is_ruled_out) {
            self.may_be_empty = true;
            self.items.retain(|item| !item.is_in_other_shard);
        }
    }

    /// Each item's card time, in milliseconds. An item without an estimate takes as long as the others do on average.
    fn costs(&self) -> Vec<u64> {
        let estimates =
            Vec::from_iter(self.items.iter().filter_map(|item| item.estimate.as_ref().map(Duration::as_millis)));
        let average = estimates.iter().sum::<u128>().checked_div(estimates.len() as u128).unwrap_or_default();
        let cost = |item: &Item| {
            if item.is_ruled_out {
                return 0;
            }
            let time = item.estimate.map_or(average, |estimate| estimate.as_millis());
            let cards = if self.card_use == CardUse::Own { item.width } else { 1 };
            (time.max(1) * cards.max(1) as u128).min(MAX_COST) as u64
        };
        self.items.iter().map(cost).collect()
    }
}

#[cfg(test)]
mod tests;
