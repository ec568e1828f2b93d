//! How busy a machine would be with one more job.

use std::cmp::Ordering;

use super::backlog::Backlog;
use crate::cards::{card::CardId, queue::LeaseTerms};

#[derive(Debug, Clone, Copy)]
pub struct Load {
    /// None for a job without cards.
    cards: Option<CardLoad>,
    runs: usize,
    cpus: usize,
}

#[derive(Debug, Clone, Copy)]
struct CardLoad {
    usable: usize,
    /// How many are held, or will go to others first.
    ahead: usize,
    /// How many the job would take.
    own: usize,
    /// Whether the vendor's tool has not answered yet, so that `usable` may be wrong.
    is_guess: bool,
}

impl Load {
    pub fn without_cards(backlog: &Backlog, cpus: usize) -> Self {
        Self { cards: None, runs: backlog.runs, cpus }
    }

    pub fn new(terms: &LeaseTerms, usable: &[CardId], backlog: &Backlog, cpus: usize) -> Self {
        let cards = CardLoad {
            usable: usable.len(),
            ahead: backlog.cards_ahead(usable, terms.priority),
            own: terms.demand.most.unwrap_or(usize::MAX).min(usable.len()).max(terms.demand.least),
            is_guess: false,
        };
        Self { cards: Some(cards), runs: backlog.runs, cpus }
    }

    pub fn into_guess(mut self) -> Self {
        self.cards.iter_mut().for_each(|cards| cards.is_guess = true);
        self
    }

    /// The better machine is the lesser.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.rank().partial_cmp(&other.rank()).expect("no part of a rank is NaN")
    }

    fn rank(&self) -> impl PartialOrd + use<> {
        let CardLoad { usable, ahead, own, is_guess } =
            self.cards.unwrap_or(CardLoad { usable: 1, ahead: 0, own: 0, is_guess: false });
        // With too few, the job waits for a process that is not jobrun's, and nobody knows when that ends.
        let share = if usable < own { f64::INFINITY } else { (ahead + own) as f64 / usable as f64 };
        let must_wait = share > 1.0;
        // A tool that is late may hang, so free cards that are known to work come first.
        let is_risk = is_guess && !must_wait;
        (must_wait, is_risk, share, std::cmp::Reverse(own), self.runs as f64 / self.cpus.max(1) as f64)
    }

    /// It fits after a runner's name.
    pub fn describe(&self) -> String {
        match self.cards {
            Some(CardLoad { usable, ahead, is_guess, .. }) => {
                let about = if is_guess { "perhaps " } else { "" };
                format!("has {ahead} of {about}{usable} cards taken or asked for")
            }
            None => format!("has {} job{} on {} CPUs", self.runs, if self.runs == 1 { "" } else { "s" }, self.cpus),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cards::{
        Count,
        queue::{Demand, Hold, Place, Priority, Ticket, TicketInfo},
    };

    /// A machine is its number of cards, and then what other runs do with how many: `holds`, `waits`, `low` or `comes`.
    fn load(machine: &str, terms: &LeaseTerms) -> Load {
        let mut words = machine.split(' ');
        let cards = Vec::from_iter(0..words.next().unwrap().parse().unwrap());
        let mut backlog = Backlog { now: "2026-01-01T00:00:00Z".parse().unwrap(), ..Backlog::default() };
        while let Some((verb, count)) = words.next().zip(words.next().map(|count| count.parse().unwrap())) {
            backlog.runs += 1;
            let priority = if verb == "low" { Priority::Low } else { Priority::Normal };
            let demand = Count::Exactly(count).into();
            let info = TicketInfo { run: backlog.runs.to_string(), demand, priority, ..TicketInfo::default() };
            let place = match verb {
                "holds" => Place::Holding(Hold::new(cards[..count].to_vec(), None)),
                _ => Place::Waiting(priority.number_at(backlog.now)),
            };
            backlog.announced.push(info.clone());
            if verb != "comes" {
                backlog.tickets.push(Ticket { place, info });
            }
        }
        Load::new(terms, &cards, &backlog, 8)
    }

    #[test]
    fn the_second_machine_is_the_better_one() {
        let of = |demand: Demand| LeaseTerms { demand, ..LeaseTerms::default() };
        let four = of(Count::Exactly(4).into());
        let all = of(Count::All.into());
        let two_to_eight = of(Demand { least: 2, ..Count::Exactly(8).into() });
        let urgent = LeaseTerms { priority: Priority::High, ..four.clone() };
        for (terms, worse, better) in [
            (&four, "8 comes 4 comes 4", "8 holds 4"),
            (&four, "8 holds 4 waits 8", "8 holds 8"),
            (&four, "8 holds 8", "4"),
            (&four, "4 holds 4", "8 holds 8"),
            (&four, "8 holds 8", "8 holds 4 low 8"),
            (&four, "8 holds 1", "8 waits 16"),
            (&four, "3", "4 holds 4 waits 4 waits 4"),
            (&urgent, "8 holds 8", "8 holds 4 waits 8 comes 8"),
            (&all, "4", "8"),
            (&all, "8 holds 1", "4"),
            (&two_to_eight, "4", "16 holds 8"),
            (&two_to_eight, "8 holds 1", "2"),
        ] {
            assert_eq!(load(worse, terms).compare(&load(better, terms)), Ordering::Greater, "{worse} / {better}");
        }
    }

    #[test]
    fn a_machine_whose_tool_is_late_is_taken_only_in_place_of_a_wait() {
        let terms = LeaseTerms { demand: Count::Exactly(4).into(), ..LeaseTerms::default() };
        let guess = load("8", &terms).into_guess();
        assert_eq!(guess.compare(&load("8 holds 4", &terms)), Ordering::Greater);
        assert_eq!(guess.compare(&load("8 holds 5", &terms)), Ordering::Less);
    }
}
