//! Which of a machine's cards can work together, and which work together best.

use std::{cmp::Reverse, collections::HashMap};

use super::card::CardId;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    /// The sizes of blocks, the smallest first. Each divides the next.
    ///
    /// A set of cards is *legal* if it touches as few blocks of each size as its number of cards allows.
    pub blocks: Vec<usize>,
    /// The id at which the first block begins.
    pub first_id: CardId,
    /// Whether a set that is larger than one block takes the same positions in two.
    pub is_mirrored: bool,
    /// How slow the link between two cards is. It has both orders of each pair, or is empty.
    pub distances: HashMap<(CardId, CardId), u32>,
}

impl Layout {
    pub fn with_blocks(blocks: &[usize]) -> Self {
        Self { blocks: blocks.to_vec(), ..Self::default() }
    }

    /// The best legal set of `count` of the `free` cards, in the order of their ids.
    pub fn choose(&self, free: &[CardId], count: usize) -> Option<Vec<CardId>> {
        let mut free = free.to_vec();
        free.sort_unstable();
        let mut chosen = match self.blocks.last() {
            Some(&size) if self.is_mirrored && count > size && count.is_multiple_of(2) => {
                self.mirrored(size, &free, count)
            }
            _ => self.choose_within(&self.blocks, &free, count),
        }?;
        chosen.sort_unstable();
        Some(chosen)
    }

    /// The rule in a few words, if there is one.
    pub fn rule(&self) -> Option<String> {
        let sizes = Vec::from_iter(self.blocks.iter().map(usize::to_string));
        (!sizes.is_empty()).then(|| format!("they come in blocks of {}", sizes.join(" and ")))
    }

    fn choose_within(&self, sizes: &[usize], free: &[CardId], count: usize) -> Option<Vec<CardId>> {
        if free.len() < count {
            return None;
        }
        let Some((&size, smaller)) = sizes.split_last() else { return Some(self.closest(free, count)) };
        let mut blocks = self.split(free, size);
        // Broken blocks go first, which keeps whole ones for larger requests.
        blocks.sort_by_key(|block| block.len());
        self.whole_blocks_and_a_rest(sizes, &blocks, count)
            .or_else(|| self.any_blocks(smaller, &blocks, count.div_ceil(size), &[], count))
    }

    fn whole_blocks_and_a_rest(&self, sizes: &[usize], blocks: &[&[CardId]], count: usize) -> Option<Vec<CardId>> {
        let (&size, smaller) = sizes.split_last()?;
        let whole = Vec::from_iter(blocks.iter().filter(|block| block.len() == size).take(count / size).copied());
        if whole.len() < count / size {
            return None;
        }
        if count.is_multiple_of(size) {
            return Some(whole.concat());
        }
        let others = blocks.iter().filter(|block| !whole.contains(block));
        let rests = others.filter_map(|block| Some((block, self.choose_within(smaller, block, count % size)?)));
        let (_, rest) = rests.min_by_key(|(block, rest)| self.blocks_broken(sizes, block, rest))?;
        Some([whole.concat(), rest].concat())
    }

    /// Tries every way to add `more` of the `blocks`, which are sorted by their length, to the cards `so_far`.
    fn any_blocks(
        &self,
        smaller: &[usize],
        blocks: &[&[CardId]],
        more: usize,
        so_far: &[CardId],
        count: usize,
    ) -> Option<Vec<CardId>> {
        if more == 0 {
            let mut cards = so_far.to_vec();
            cards.sort_unstable();
            return self.choose_within(smaller, &cards, count);
        }
        let at_best: usize = blocks.iter().rev().take(more).map(|block| block.len()).sum();
        let (first, rest) = blocks.split_first()?;
        if so_far.len() + at_best < count {
            return None;
        }
        self.any_blocks(smaller, rest, more - 1, &[so_far, first].concat(), count)
            .or_else(|| self.any_blocks(smaller, rest, more, so_far, count))
    }

    /// For each size, the largest first: how many whole blocks of `free` have a card in `chosen`.
    fn blocks_broken(&self, sizes: &[usize], free: &[CardId], chosen: &[CardId]) -> Vec<usize> {
        let broken = |&size: &usize| {
            let is_broken = |block: &&[CardId]| block.len() == size && block.iter().any(|id| chosen.contains(id));
            self.split(free, size).into_iter().filter(is_broken).count()
        };
        sizes.iter().rev().map(broken).collect()
    }

    fn mirrored(&self, size: usize, free: &[CardId], count: usize) -> Option<Vec<CardId>> {
        let twin = |id: &CardId| id + size as CardId;
        let in_both = free.iter().filter(|id| self.block_of(**id, size) == 0 && free.contains(&twin(id)));
        let chosen = Vec::from_iter(in_both.take(count / 2).flat_map(|id| [*id, twin(id)]));
        (chosen.len() == count).then_some(chosen)
    }

    fn block_of(&self, id: CardId, size: usize) -> usize {
        id.saturating_sub(self.first_id) as usize / size
    }

    /// `cards` must be sorted.
    fn split<'a>(&self, cards: &'a [CardId], size: usize) -> Vec<&'a [CardId]> {
        cards.chunk_by(|a, b| self.block_of(*a, size) == self.block_of(*b, size)).collect()
    }

    /// Cards that are close to each other, and far from those that stay free.
    fn closest(&self, free: &[CardId], count: usize) -> Vec<CardId> {
        if self.distances.is_empty() || count == 0 {
            return free[..count].to_vec();
        }
        let around = |first: &CardId| {
            let mut chosen = vec![*first];
            while chosen.len() < count {
                let others = free.iter().filter(|id| !chosen.contains(id));
                chosen.extend(others.min_by_key(|id| self.distance(&[**id], &chosen)));
            }
            chosen
        };
        let cost = |chosen: &Vec<CardId>| (self.distance(chosen, chosen), Reverse(self.distance(chosen, free)));
        free.iter().map(around).min_by_key(cost).unwrap_or_default()
    }

    fn distance(&self, from: &[CardId], to: &[CardId]) -> u32 {
        from.iter().flat_map(|a| to.iter().filter_map(|b| self.distances.get(&(*a, *b)))).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn all_but(count: CardId, taken: &[CardId]) -> Vec<CardId> {
        (0..count).filter(|id| !taken.contains(id)).collect()
    }

    #[test]
    fn a_set_keeps_to_its_blocks_and_small_ones_fill_broken_blocks_first() {
        let choose = |blocks: &[usize], taken: &[CardId], count| {
            Layout::with_blocks(blocks).choose(&all_but(if blocks == [4] { 8 } else { 16 }, taken), count)
        };
        assert_eq!(choose(&[4], &[0], 4), Some(vec![4, 5, 6, 7]));
        assert_eq!(choose(&[4], &[0, 4], 4), None);
        assert_eq!(choose(&[4], &[5], 2), Some(vec![4, 6]));
        assert_eq!(choose(&[4], &[0, 4], 6), Some(vec![1, 2, 3, 5, 6, 7]));
        assert_eq!(choose(&[2], &[0], 4), Some(vec![2, 3, 4, 5]));
        assert_eq!(choose(&[2], &[6], 1), Some(vec![7]));
        assert_eq!(choose(&[2, 8], &[0, 1, 12], 1), Some(vec![13]));
        assert_eq!(choose(&[], &[0], 2), Some(vec![1, 2]));
    }

    #[test]
    fn a_set_over_two_mirrored_rings_takes_the_same_positions_in_both() {
        let rings = Layout { is_mirrored: true, ..Layout::with_blocks(&[8]) };
        assert_eq!(rings.choose(&all_but(16, &[0, 9]), 10), Some(vec![2, 3, 4, 5, 6, 10, 11, 12, 13, 14]));
        assert_eq!(rings.choose(&all_but(16, &[0, 9]), 14), None);
    }

    #[test]
    fn close_cards_are_preferred_and_kept_together() {
        // 0 and 2 are linked, as are 1 and 3.
        let pairs = (0..4).flat_map(|a| (0..4).map(move |b| (a, b))).filter(|(a, b)| a != b);
        let distances = pairs.map(|(a, b)| ((a, b), if a % 2 == b % 2 { 1 } else { 9 })).collect();
        let layout = Layout { distances, ..Layout::default() };
        assert_eq!(layout.choose(&[0, 1, 2, 3], 2), Some(vec![0, 2]));
        assert_eq!(layout.choose(&[0, 1, 3], 2), Some(vec![1, 3]));
        assert_eq!(layout.choose(&[0, 1, 2], 1), Some(vec![1]));
    }

    fn is_legal(blocks: &[usize], set: &[CardId]) -> bool {
        let touched = |size: usize| HashSet::<usize>::from_iter(set.iter().map(|id| *id as usize / size)).len();
        blocks.iter().all(|size| touched(*size) == set.len().div_ceil(*size))
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_legal_set_is_found_exactly_if_there_is_one(
            blocks in proptest::sample::subsequence(vec![2, 4, 8], 0..=3),
            free in proptest::sample::subsequence(all_but(16, &[]), 0..=11),
            count in 1..=11usize,
        ) {
            let subset = |mask: u32| Vec::from_iter((0..free.len()).filter(|i| mask >> i & 1 == 1).map(|i| free[i]));
            let masks = (0..1u32 << free.len()).filter(|mask| mask.count_ones() as usize == count);
            let legal = Vec::from_iter(masks.map(subset).filter(|set| is_legal(&blocks, set)));
            match Layout::with_blocks(&blocks).choose(&free, count) {
                Some(chosen) => prop_assert!(legal.contains(&chosen), "{chosen:?}"),
                None => prop_assert!(legal.is_empty(), "{legal:?}"),
            }
        }
    }
}
