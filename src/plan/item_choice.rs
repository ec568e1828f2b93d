//! `--item`: which items to run, and whether each pattern has found one.

use super::{items::ItemList, request::Request};
use crate::{
    base::{input::Invalid, patterns::NamePatterns},
    spec::job::Phase,
};

pub struct ItemChoice {
    /// Absent if all items are wanted.
    patterns: Option<NamePatterns>,
    unmatched: Vec<String>,
    /// The names of the items that were left out, for a suggestion.
    others: Vec<String>,
}

impl ItemChoice {
    pub fn new(request: &Request) -> Self {
        let patterns = (!request.items.is_empty()).then(|| NamePatterns::new(&request.items));
        Self { patterns, unmatched: request.items.clone(), others: Vec::new() }
    }

    /// Takes the items that are not wanted out of a phase's list.
    pub fn apply(&mut self, phase: &Phase, list: &mut ItemList) {
        let Some(patterns) = self.patterns.as_ref().filter(|_| phase.may_run_in_part()) else { return };
        // Another list may have the items that are wanted.
        list.may_be_empty |= !list.items.is_empty();
        self.others.extend(list.items.extract_if(.., |item| !patterns.matches(&item.name)).map(|item| item.name));
        self.unmatched.retain(|pattern| {
            let pattern = NamePatterns::new(std::slice::from_ref(pattern));
            !list.items.iter().any(|item| !item.is_ruled_out && pattern.matches(&item.name))
        });
    }

    /// For when all lists have been seen.
    pub fn check_all_matched(&self) -> Result<(), Invalid> {
        let Some(pattern) = self.unmatched.first() else { return Ok(()) };
        let error = Invalid::new(format!("--item: `{pattern}` matches no item that would run"));
        Err(error.suggest(pattern, self.others.iter().map(String::as_str)))
    }
}
