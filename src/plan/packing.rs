//! Puts the items of a list on a job's cards. It knows no clock and does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::cards::{CardId, Layout};

/// An item that waits to start.
#[derive(Debug, Clone, PartialEq)]
pub struct Waiting {
    /// Its place in the list.
    pub index: usize,
    /// How many cards it needs.
    pub width: usize,
    /// Cards that it has failed on. It keeps off them if the job has enough others.
    pub avoid: Vec<CardId>,
}

/// Each item has its length in seconds.
type TimedItems = Vec<(Waiting, f64)>;

/// Beyond this many items, no single one matters, and trying orders takes long.
const MAX_SIMULATED: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub index: usize,
    /// No two items have the same at once.
    pub slot: usize,
    pub cards: Vec<CardId>,
}

#[derive(Clone)]
pub struct Packer {
    layout: Layout,
    /// How many items each card is running.
    load: BTreeMap<CardId, usize>,
    items_per_card: usize,
    free_slots: BTreeSet<usize>,
    /// Whether an item may start before an earlier one that does not fit yet.
    may_reorder: bool,
    queue: VecDeque<Waiting>,
}

impl Packer {
    pub fn new(layout: &Layout, cards: &[CardId], items_per_card: usize, slots: usize, may_reorder: bool) -> Self {
        Self {
            layout: layout.clone(),
            load: cards.iter().map(|id| (*id, 0)).collect(),
            items_per_card,
            free_slots: (0..slots).collect(),
            may_reorder,
            queue: VecDeque::new(),
        }
    }

    /// Queues items. If they may pass each other, it picks the order that ends soonest.
    ///
    /// `urgent` has the places of those that should start first. Gives the places of those that it has put first.
    pub fn add_list(&mut self, items: TimedItems, urgent: &BTreeSet<usize>) -> Vec<usize> {
        let (order, count) = self.order_with_urgent(items, urgent);
        self.queue.extend(order.iter().map(|(item, _)| item.clone()));
        order[..count].iter().map(|(item, _)| item.index).collect()
    }

    /// For an item that runs again.
    pub fn add_first(&mut self, item: Waiting) {
        self.queue.push_front(item);
    }

    /// Queues an item before those that follow it in the list.
    pub fn add_in_order(&mut self, item: Waiting) {
        let position = self.queue.iter().position(|other| other.index > item.index);
        self.queue.insert(position.unwrap_or(self.queue.len()), item);
    }

    /// Those on which items may still start.
    pub fn cards(&self) -> Vec<CardId> {
        self.load.keys().copied().collect()
    }

    pub fn waiting_count(&self) -> usize {
        self.queue.len()
    }

    /// Takes the first item that can start now.
    pub fn start_next(&mut self) -> Option<Placement> {
        let considered = if self.may_reorder { self.queue.len() } else { 1 };
        self.start_one_of(0..considered.min(self.queue.len()))
    }

    /// Takes an item that runs again, or else the shortest that can start now. `lengths` are by the place in the list.
    pub fn start_shortest(&mut self, lengths: &[f64]) -> Option<Placement> {
        if !self.may_reorder {
            return self.start_next();
        }
        let rank = |position: &usize| {
            let item = &self.queue[*position];
            if item.avoid.is_empty() { lengths[item.index] } else { f64::MIN }
        };
        let mut positions = Vec::from_iter(0..self.queue.len());
        positions.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        self.start_one_of(positions.into_iter())
    }

    /// Takes the first item that can start now, of those at these positions in the queue.
    fn start_one_of(&mut self, mut positions: impl Iterator<Item = usize>) -> Option<Placement> {
        let slot = *self.free_slots.first()?;
        let mut too_wide = BTreeSet::new();
        let (position, cards) = positions.find_map(|position| {
            let item = &self.queue[position];
            let cards = if too_wide.contains(&item.width) { None } else { self.cards_for(item) };
            too_wide.extend((cards.is_none() && item.avoid.is_empty()).then_some(item.width));
            Some((position, cards?))
        })?;
        let index = self.queue.remove(position)?.index;
        self.free_slots.remove(&slot);
        cards.iter().for_each(|id| *self.load.entry(*id).or_default() += 1);
        Some(Placement { index, slot, cards })
    }

    pub fn finish(&mut self, placement: &Placement) {
        self.free_slots.insert(placement.slot);
        for id in &placement.cards {
            self.load.entry(*id).and_modify(|load| *load -= 1);
        }
    }

    /// No more items start on these.
    pub fn remove_cards(&mut self, cards: &[CardId]) {
        self.load.retain(|id, _| !cards.contains(id));
    }

    /// Takes out the items for which too few cards are left.
    pub fn take_stranded(&mut self) -> Vec<usize> {
        let widths = BTreeSet::from_iter(self.queue.iter().map(|item| item.width));
        let too_wide = Vec::from_iter(widths.into_iter().filter(|width| !self.has_room(*width, &[])));
        let stranded = self.queue.iter().filter(|item| too_wide.contains(&item.width)).map(|item| item.index).collect();
        self.queue.retain(|item| !too_wide.contains(&item.width));
        stranded
    }

    /// Whether an item could run without these cards, once others have ended.
    pub fn has_room(&self, width: usize, without: &[CardId]) -> bool {
        let cards = Vec::from_iter(self.load.keys().copied().filter(|id| !without.contains(id)));
        self.layout.choose(&cards, width).is_some()
    }

    /// The cards that run nothing, apart from those that it takes to still have `spare_width` twice.
    pub fn unneeded_cards(&self, spare_width: usize) -> Vec<CardId> {
        let mut idle = Vec::from_iter(self.load.iter().filter(|(_, load)| **load == 0).map(|(id, _)| *id));
        if self.load.len() - idle.len() < 2 * spare_width {
            let spare = self.layout.choose(&idle, spare_width).unwrap_or(idle.clone());
            idle.retain(|id| !spare.contains(id));
        }
        idle
    }

    /// Every card gets an item before any gets a second.
    fn cards_for(&self, item: &Waiting) -> Option<Vec<CardId>> {
        let avoid =
            if !item.avoid.is_empty() && self.has_room(item.width, &item.avoid) { &item.avoid[..] } else { &[] };
        let allowed = || self.load.iter().filter(|(id, load)| **load < self.items_per_card && !avoid.contains(id));
        let lowest = allowed().map(|(_, load)| *load).min().unwrap_or_default();
        let open = Vec::from_iter(allowed().filter(|(_, load)| **load == lowest).map(|(id, _)| *id));
        self.layout.choose(&open, item.width)
    }

    /// Also gives how many urgent items are at its front. If all of them there would leave gaps, only the shortest are.
    fn order_with_urgent(&self, items: TimedItems, urgent: &BTreeSet<usize>) -> (TimedItems, usize) {
        let mut first = items.clone();
        first.retain(|(item, _)| urgent.contains(&item.index));
        if first.is_empty() || first.len() == items.len() {
            return (self.best_order(&[], &items), 0);
        }
        if !self.may_reorder || items.len() > MAX_SIMULATED {
            return (self.best_order(&first, &items), first.len());
        }
        let usual = self.total_time(&self.best_order(&[], &items));
        let allowed = (usual * 1.02).max(usual + 1.0);
        first.sort_by(|a, b| a.1.total_cmp(&b.1));
        loop {
            let order = self.best_order(&first, &items);
            if first.len() == 1 || self.total_time(&order) <= allowed {
                return (order, first.len());
            }
            first.truncate(first.len().div_ceil(2));
        }
    }

    /// Puts `first` before the other `items`.
    ///
    /// Widest and longest first leaves no gaps. But a long, narrow item may then start too late.
    fn best_order(&self, first: &[(Waiting, f64)], items: &[(Waiting, f64)]) -> TimedItems {
        let places = BTreeSet::from_iter(first.iter().map(|(item, _)| item.index));
        let mut first = first.to_vec();
        let mut rest = items.to_vec();
        rest.retain(|(item, _)| !places.contains(&item.index));
        if !self.may_reorder {
            return [first, rest].concat();
        }
        // Behind a narrow item, a wide one would wait while all the rest filled the gaps.
        for part in [&mut first, &mut rest] {
            part.sort_by(|(a, a_seconds), (b, b_seconds)| b.width.cmp(&a.width).then(b_seconds.total_cmp(a_seconds)));
        }
        let has_one_width = rest.first().map(|(item, _)| item.width) == rest.last().map(|(item, _)| item.width);
        if has_one_width || items.len() > MAX_SIMULATED {
            return [first, rest].concat();
        }
        let sorted_by = |size: fn(&(Waiting, f64)) -> f64| {
            let mut sorted = rest.clone();
            sorted.sort_by(|a, b| size(b).total_cmp(&size(a)));
            sorted
        };
        let longest_first = sorted_by(|(_, seconds)| *seconds);
        let largest_first = sorted_by(|(item, seconds)| item.width as f64 * seconds);
        let orders = [rest, longest_first, largest_first].map(|rest| [first.clone(), rest].concat());
        let orders = orders.map(|order| (self.total_time(&order), order));
        orders.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, order)| order).unwrap_or_default()
    }

    /// How many seconds the items take in this order.
    fn total_time(&self, order: &[(Waiting, f64)]) -> f64 {
        let seconds = BTreeMap::from_iter(order.iter().map(|(item, seconds)| (item.index, *seconds)));
        let mut packer = Self { queue: order.iter().map(|(item, _)| item.clone()).collect(), ..self.clone() };
        let mut running: Vec<(f64, Placement)> = Vec::new();
        let mut now = 0.0;
        loop {
            while let Some(placement) = packer.start_next() {
                running.push((now + seconds[&placement.index], placement));
            }
            running.sort_by(|a, b| b.0.total_cmp(&a.0));
            let Some((end, placement)) = running.pop() else { return now };
            packer.finish(&placement);
            now = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn items(sizes: &[(usize, f64)]) -> Vec<(Waiting, f64)> {
        let item = |(index, (width, seconds)): (usize, &(usize, f64))| {
            (Waiting { index, width: *width, avoid: Vec::new() }, *seconds)
        };
        sizes.iter().enumerate().map(item).collect()
    }

    fn packer(card_count: CardId, sizes: &[(usize, f64)]) -> Packer {
        let mut packer = Packer::new(&Layout::with_blocks(&[2]), &Vec::from_iter(0..card_count), 1, 256, true);
        packer.add_list(items(sizes), &BTreeSet::new());
        packer
    }

    fn started(packer: &mut Packer) -> Vec<(usize, Vec<CardId>)> {
        std::iter::from_fn(|| packer.start_next()).map(|placement| (placement.index, placement.cards)).collect()
    }

    #[test]
    fn the_widest_and_longest_start_first() {
        let mut packer = packer(4, &[(1, 10.0), (2, 10.0), (1, 11.0), (2, 12.0), (1, 10.0), (1, 10.0)]);
        assert_eq!(started(&mut packer), [(3, vec![0, 1]), (1, vec![2, 3])]);
    }

    #[test]
    fn a_narrow_item_that_takes_longer_than_all_the_rest_does_not_wait_for_them() {
        let mut packer = packer(4, &[(2, 10.0), (2, 10.0), (2, 10.0), (2, 10.0), (1, 100.0)]);
        assert_eq!(started(&mut packer)[0].0, 4);
    }

    #[test]
    fn in_the_lists_order_no_item_passes_another() {
        let mut packer = Packer::new(&Layout::default(), &[0, 1], 1, 256, false);
        packer.add_list(items(&[(1, 1.0), (2, 9.0), (1, 9.0)]), &BTreeSet::new());
        assert_eq!(started(&mut packer), [(0, vec![0])]);
    }

    #[test]
    fn every_card_gets_an_item_before_any_gets_two() {
        let mut packer = Packer::new(&Layout::default(), &[4, 5], 2, 3, true);
        packer.add_list(items(&[(1, 1.0); 4]), &BTreeSet::new());
        assert_eq!(started(&mut packer), [(0, vec![4]), (1, vec![5]), (2, vec![4])]);
    }

    #[test]
    fn a_retry_waits_for_another_card_unless_there_is_none() {
        let mut packer = packer(2, &[(1, 1.0); 3]);
        let [first, _] = [(); 2].map(|()| packer.start_next().unwrap());
        packer.finish(&first);
        packer.add_first(Waiting { index: 0, width: 1, avoid: vec![0] });
        let mut alone = packer.clone();
        assert_eq!(started(&mut packer), [(2, vec![0])]);
        alone.remove_cards(&[1]);
        assert_eq!(started(&mut alone), [(0, vec![0])]);
    }

    #[test]
    fn a_wide_urgent_item_does_not_wait_behind_a_narrow_one() {
        let mut packer = Packer::new(&Layout::default(), &[0, 1, 2, 3], 1, 256, true);
        let sizes = [(1, 10.0), (1, 10.0), (1, 10.0), (1, 9.0), (4, 10.0)];
        assert_eq!(packer.add_list(items(&sizes), &[3, 4].into()), [4, 3]);
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn several_urgent_items_start_first_only_if_that_costs_little(
            sizes in proptest::collection::vec((proptest::sample::select(&[1usize, 2, 4, 8]), 100.0..1000.0), 9..30),
            urgent in proptest::collection::btree_set(0usize..8, 1..8),
        ) {
            let packer = packer(8, &[]);
            let (order, count) = packer.order_with_urgent(items(&sizes), &urgent);
            let usual = packer.total_time(&packer.best_order(&[], &items(&sizes)));
            prop_assert!(count == 1 || packer.total_time(&order) <= 1.02 * usual);
            prop_assert!(count > 0 && order[..count].iter().all(|(item, _)| urgent.contains(&item.index)));
            prop_assert_eq!(BTreeSet::from_iter(order.iter().map(|(item, _)| item.index)).len(), sizes.len());
        }

        #[test]
        fn each_item_runs_once_on_a_legal_set_of_its_own(
            sizes in proptest::collection::vec((proptest::sample::select(&[0usize, 1, 2, 3, 4, 8]), 1.0..100.0), 1..20),
            seed: u64,
        ) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut packer = packer(8, &sizes);
            let mut running: Vec<Placement> = Vec::new();
            let mut done = BTreeSet::new();
            while done.len() < sizes.len() {
                while let Some(new) = packer.start_next() {
                    let pairs = BTreeSet::from_iter(new.cards.iter().map(|id| id / 2));
                    prop_assert_eq!((new.cards.len(), pairs.len()), (sizes[new.index].0, sizes[new.index].0.div_ceil(2)));
                    let meets = |old: &Placement| old.slot == new.slot || old.cards.iter().any(|id| new.cards.contains(id));
                    prop_assert!(!running.iter().any(meets), "{new:?} meets one of {running:?}");
                    running.push(new);
                }
                let ended = running.swap_remove(random.usize(..running.len()));
                packer.finish(&ended);
                prop_assert!(done.insert(ended.index));
            }
        }
    }
}
