//! Decides which of the cards that a command holds stand for those that its containers name.

use crate::cards::{Card, CardId, Count, Layout};

/// What a container, or the command itself, asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Wanted {
    /// For the command itself.
    Own(Count),
    All,
    /// Cards by the command's own names for them, none twice. A name is a card's id, or text that no card has.
    Named(Vec<String>),
    /// The cards that a container was made with, when it starts again.
    These(Vec<CardId>),
}

#[derive(Debug, Clone)]
pub struct HeldCard {
    pub card: Card,
    /// What the command calls it, once a container has named it.
    pub name: Option<String>,
    /// Whether the command itself holds it, and so knows its real id.
    pub is_own: bool,
    /// How many containers have it, and the command itself.
    pub users: usize,
}

impl HeldCard {
    pub fn new(card: Card) -> Self {
        Self { card, name: None, is_own: false, users: 0 }
    }
}

/// For each name, the index of its card. None where `held` has too few.
///
/// A name that is in use keeps its card. New names get cards that have no name yet: those with the same ids if all
/// are there, and else others in rising order, which Ascend's variable needs.
pub fn assign(names: &[String], held: &[HeldCard], layout: &Layout) -> Vec<Option<usize>> {
    let with_name = |name: &String| held.iter().position(|card| card.name.as_ref() == Some(name));
    let with_id = |name: &String| held.iter().position(|card| card.card.id.to_string() == *name);
    let chosen = Vec::from_iter(names.iter().map(with_name));
    let is_open =
        |index: &usize| (held[*index].name.is_none() || held[*index].is_own) && !chosen.contains(&Some(*index));
    let by_id = Vec::from_iter(names.iter().zip(&chosen).map(|(name, index)| index.or(with_id(name).filter(is_open))));
    if !by_id.contains(&None) {
        return by_id;
    }
    let is_spare = |index: &usize| held[*index].name.is_none() && !chosen.contains(&Some(*index));
    let mut spare = Vec::from_iter((0..held.len()).filter(is_spare));
    let missing = chosen.iter().filter(|index| index.is_none()).count();
    if let Some(legal) = layout.choose(&Vec::from_iter(spare.iter().map(|index| held[*index].card.id)), missing) {
        spare.retain(|index| legal.contains(&held[*index].card.id));
    }
    let mut spare = spare.into_iter();
    chosen.into_iter().map(|index| index.or_else(|| spare.next())).collect()
}

/// The cards of one kind that a command holds.
#[derive(Default)]
pub struct HeldCards(Vec<HeldCard>);

/// What must be leased before a request can be met.
#[derive(Debug, PartialEq)]
pub enum Missing {
    Any(Count),
    These(Vec<CardId>),
}

impl HeldCards {
    pub fn ids(&self) -> Vec<CardId> {
        self.0.iter().map(|held| held.card.id).collect()
    }

    pub fn own(&self) -> Vec<Card> {
        self.0.iter().filter(|held| held.is_own).map(|held| held.card.clone()).collect()
    }

    pub fn add(&mut self, cards: Vec<Card>) {
        self.0.extend(cards.into_iter().map(HeldCard::new));
        self.0.sort_by_key(|held| held.card.id);
    }

    /// Counts one more user of the wanted cards, and gives them. `has_all` says that the machine has no more to give.
    pub fn take(&mut self, wanted: &Wanted, layout: &Layout, has_all: bool) -> Result<Vec<HeldCard>, Missing> {
        let indexes = self.find(wanted, layout, has_all)?;
        for (position, index) in indexes.iter().enumerate() {
            let held = &mut self.0[*index];
            held.users += 1;
            match wanted {
                Wanted::Own(_) => held.is_own = true,
                Wanted::Named(names) => _ = held.name.get_or_insert(names[position].clone()),
                Wanted::All | Wanted::These(_) => {}
            }
        }
        let as_asked = |(position, index): (usize, usize)| match wanted {
            Wanted::Named(names) => HeldCard { name: Some(names[position].clone()), ..self.0[index].clone() },
            _ => self.0[index].clone(),
        };
        Ok(indexes.into_iter().enumerate().map(as_asked).collect())
    }

    fn find(&self, wanted: &Wanted, layout: &Layout, has_all: bool) -> Result<Vec<usize>, Missing> {
        let all = Vec::from_iter(0..self.0.len());
        match wanted {
            Wanted::Own(count) if all.is_empty() => Err(Missing::Any(*count)),
            Wanted::Own(_) => Ok(all),
            Wanted::All if self.0.iter().any(|held| held.is_own) || has_all && !all.is_empty() => Ok(all),
            Wanted::All => Err(Missing::Any(Count::All)),
            Wanted::Named(names) => {
                let found = Vec::from_iter(assign(names, &self.0, layout).into_iter().flatten());
                match names.len() - found.len() {
                    0 => Ok(found),
                    missing => Err(Missing::Any(Count::Exactly(missing))),
                }
            }
            Wanted::These(ids) => {
                let missing = Vec::from_iter(ids.iter().copied().filter(|id| !self.ids().contains(id)));
                if !missing.is_empty() {
                    return Err(Missing::These(missing));
                }
                Ok(all.into_iter().filter(|index| ids.contains(&self.0[*index].card.id)).collect())
            }
        }
    }

    /// Counts one user less of these cards.
    pub fn put_back(&mut self, cards: &[CardId]) {
        for held in self.0.iter_mut().filter(|held| cards.contains(&held.card.id)) {
            held.users -= 1;
            if held.is_own && held.users == 1 {
                held.name = None;
            }
        }
    }

    /// Forgets the cards that have no user, with their names, and gives them.
    pub fn remove_unused(&mut self) -> Vec<CardId> {
        self.0.extract_if(.., |held| held.users == 0).map(|held| held.card.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(ids: &[CardId]) -> HeldCards {
        let mut held = HeldCards::default();
        held.add(ids.iter().copied().map(Card::numbered).collect());
        held
    }

    fn take(held: &mut HeldCards, wanted: Wanted) -> Result<Vec<CardId>, Missing> {
        let cards = held.take(&wanted, &Layout::with_blocks(&[2]), false)?;
        Ok(cards.iter().map(|held| held.card.id).collect())
    }

    fn named(names: &str) -> Wanted {
        Wanted::Named(names.split(',').map(String::from).collect())
    }

    #[test]
    fn the_same_name_means_the_same_card_until_its_last_user_has_gone() {
        let mut held = holding(&[4, 5]);
        assert_eq!(take(&mut held, named("0,1")), Ok(vec![4, 5]));
        assert_eq!(take(&mut held, named("1")), Ok(vec![5]));
        assert_eq!(take(&mut held, named("1,4,7")), Err(Missing::Any(Count::Exactly(2))));
        held.put_back(&[4, 5]);
        assert_eq!(held.remove_unused(), [4]);
        assert_eq!(take(&mut held, named("0")), Err(Missing::Any(Count::Exactly(1))));
        assert_eq!(take(&mut held, Wanted::These(vec![4, 5])), Err(Missing::These(vec![4])));
    }

    #[test]
    fn cards_that_are_held_without_a_name_are_used_before_more_are_leased() {
        let mut held = holding(&[1, 2, 3]);
        assert_eq!(take(&mut held, named("8,9")), Ok(vec![2, 3]), "a legal set");
        assert_eq!(take(&mut held, named("2")), Ok(vec![1]));
        assert_eq!(take(&mut holding(&[1, 2, 3]), named("3")), Ok(vec![3]));
        assert_eq!(take(&mut holding(&[2, 3]), named("1,2")), Ok(vec![2, 3]), "in rising order");
    }

    #[test]
    fn a_commands_own_cards_are_all_that_it_has_and_keep_their_ids() {
        let mut held = holding(&[4, 5]);
        assert_eq!(take(&mut held, Wanted::All), Err(Missing::Any(Count::All)));
        take(&mut held, Wanted::Own(Count::Exactly(2))).unwrap();
        assert_eq!(take(&mut held, Wanted::All), Ok(vec![4, 5]));
        assert_eq!(take(&mut held, named("0,1")), Ok(vec![4, 5]));
        assert_eq!(take(&mut held, named("5,4")), Ok(vec![5, 4]));
        (0..3).for_each(|_| held.put_back(&[4, 5]));
        assert_eq!(take(&mut held, named("7")), Ok(vec![4]), "no container has the earlier names any more");
    }
}
