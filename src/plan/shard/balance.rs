//! Divides costs into parts with sums that are as equal as it can make them.
//!
//! Shards may run different releases on different processors. So the outcome must never change, and only whole numbers are used.

use std::cmp::Reverse;

/// How many pairs of items are looked at in all. A list that needs more is long, and is then even enough already.
const MAX_PAIRS: usize = 2_000_000;

/// The part of each cost, from 0.
pub fn parts(costs: &[u64], count: usize) -> Vec<usize> {
    let mut division = Division::largest_first(costs, count);
    let mut pairs = 0;
    loop {
        let heaviest = division.heaviest();
        pairs += division.items_of(heaviest).count() * costs.len() + count;
        if pairs > MAX_PAIRS {
            return division.parts;
        }
        let Some(trade) = division.best_trade(heaviest) else { return division.parts };
        division.put(trade.given, trade.partner);
        if let Some(taken) = trade.taken {
            division.put(taken, heaviest);
        }
    }
}

struct Division<'a> {
    costs: &'a [u64],
    /// For each item.
    parts: Vec<usize>,
    /// For each part.
    sums: Vec<u64>,
}

/// The heaviest part gives an item to another part, and may take a smaller one back.
struct Trade {
    partner: usize,
    given: usize,
    taken: Option<usize>,
}

impl<'a> Division<'a> {
    /// Each item goes to the part that is the lightest so far.
    fn largest_first(costs: &'a [u64], count: usize) -> Self {
        let mut division = Self { costs, parts: vec![0; costs.len()], sums: vec![0; count] };
        let mut items = Vec::from_iter(0..costs.len());
        items.sort_by_key(|item| Reverse(costs[*item]));
        for item in items {
            let lightest = division.lightest();
            division.parts[item] = lightest;
            division.sums[lightest] += costs[item];
        }
        division
    }

    fn lightest(&self) -> usize {
        (0..self.sums.len()).min_by_key(|part| self.sums[*part]).unwrap_or_default()
    }

    fn heaviest(&self) -> usize {
        (0..self.sums.len()).max_by_key(|part| self.sums[*part]).unwrap_or_default()
    }

    fn items_of(&self, part: usize) -> impl Iterator<Item = usize> {
        (0..self.parts.len()).filter(move |item| self.parts[*item] == part)
    }

    /// The one after which the heavier of its two parts is lightest. None if no trade helps.
    fn best_trade(&self, heaviest: usize) -> Option<Trade> {
        let mut best = None;
        let mut best_sum = self.sums[heaviest];
        let lightest = self.lightest();
        for given in self.items_of(heaviest) {
            let for_nothing = Trade { partner: lightest, given, taken: None };
            let for_item = |(taken, partner): (usize, &usize)| Trade { partner: *partner, given, taken: Some(taken) };
            for trade in self.parts.iter().enumerate().map(for_item).chain([for_nothing]) {
                let moved = self.costs[given].saturating_sub(trade.taken.map_or(0, |taken| self.costs[taken]));
                let heavier_sum = (self.sums[heaviest] - moved).max(self.sums[trade.partner] + moved);
                if heavier_sum < best_sum {
                    best = Some(trade);
                    best_sum = heavier_sum;
                }
            }
        }
        best
    }

    fn put(&mut self, item: usize, part: usize) {
        self.sums[self.parts[item]] -= self.costs[item];
        self.sums[part] += self.costs[item];
        self.parts[item] = part;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn heaviest_sum(costs: &[u64], parts: &[usize]) -> u64 {
        let mut sums = [0; 3];
        costs.iter().zip(parts).for_each(|(cost, part)| sums[*part] += cost);
        sums.into_iter().max().unwrap()
    }

    /// By trying every division.
    fn least_possible(costs: &[u64], count: usize) -> u64 {
        let places = 0..costs.len() as u32;
        let division = |number: usize| Vec::from_iter(places.clone().map(|place| number / count.pow(place) % count));
        (0..count.pow(places.end)).map(|number| heaviest_sum(costs, &division(number))).min().unwrap()
    }

    #[test]
    fn trades_even_out_what_largest_first_leaves() {
        let costs = [3, 3, 2, 2, 2];
        assert_eq!(heaviest_sum(&costs, &parts(&costs, 2)), 6);
    }

    /// If this fails, shards of two releases would lose items between them.
    #[test]
    fn the_parts_are_those_of_every_release() {
        let parts_of = |size: u64, count| parts(&Vec::from_iter((0..size).map(|n| n * n * 7919 % 100_003)), count);
        let digests = [(9, 2), (50, 3), (700, 16), (5000, 7)]
            .map(|(size, count)| crate::plan::digest::digest(parts_of(size, count)));
        expect_test::expect!["7c60b340 63a652a2 de879bc0 b0fad04e"]
            .assert_eq(&digests.map(|digest| digest[..8].to_owned()).join(" "));
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn the_heaviest_part_is_close_to_the_best_possible(
            costs in proptest::collection::vec(1u64..1000, 0..8),
            count in 1usize..=3,
        ) {
            let found = heaviest_sum(&costs, &parts(&costs, count));
            prop_assert!(found * 10 <= least_possible(&costs, count) * 11);
        }
    }
}
