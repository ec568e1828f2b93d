//! The items of a phase with `each`, with what each needs.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    num::NonZeroU32,
    time::Duration,
};

use minijinja::Value;

use super::request::Request;
use crate::{
    base::{Invalid, NamePatterns, Secrets},
    cards::{Count, queue::Demand},
    lang::expr::{Data, Scope, Template, Truth},
    model::{PhaseResult, Status, WholeList},
    spec::job::{Order, Phase},
};

/// However many cards and items there are.
const MAX_PARALLEL: usize = 256;

pub struct ItemList {
    pub items: Vec<Item>,
    pub card_use: CardUse,
    pub order: Order,
    /// Whether the phase may pass although none of its items has run.
    pub may_be_empty: bool,
    /// Present once it has been divided among shards.
    pub whole: Option<WholeList>,
    pub max_failures: Option<usize>,
    max_parallel: Option<usize>,
}

/// How items share the job's cards.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CardUse {
    /// Each item is told of all of them.
    Whole,
    /// Each has one card, which runs this many items at once.
    PerCard(usize),
    /// Each has as many as it asks for, to itself.
    Own,
}

pub struct Item {
    pub value: Value,
    /// As its script gets it.
    pub text: String,
    pub name: String,
    /// How many of the job's cards it gets. With [`CardUse::Whole`] that is 0.
    pub width: usize,
    pub estimate: Option<Duration>,
    /// Whether it has more than one attempt.
    pub may_be_retried: bool,
    /// Whether it is known already that its `if` is false.
    pub is_ruled_out: bool,
    pub is_quarantined: bool,
    pub(super) is_in_other_shard: bool,
}

pub fn text_of(item: &Value) -> String {
    item.as_str().map_or_else(|| serde_json::to_string(item).unwrap_or_default(), str::to_owned)
}

impl Item {
    fn new(value: Value, phase: &Phase, card_use: CardUse, scope: &mut Scope) -> Result<Self, Invalid> {
        scope.set("item", value.clone());
        let text = text_of(&value);
        // A condition about the item's own cards is asked when it has them.
        let condition = phase.condition.as_ref().filter(|condition| !condition.0.uses("devices"));
        let is_ruled_out = scope.holds(condition)? == Truth::False;
        let name = match scope.get_text(&phase.item_name) {
            Err(_) if is_ruled_out => None,
            name => name?,
        };
        let mut item = Self {
            name: name.unwrap_or(text.clone()),
            value,
            text,
            width: 0,
            estimate: None,
            may_be_retried: scope.get(&phase.retry.attempts).is_ok_and(|count| count > NonZeroU32::new(1)),
            is_ruled_out,
            is_quarantined: false,
            is_in_other_shard: false,
        };
        if !is_ruled_out {
            item.estimate = scope.get(&phase.estimate)?;
            item.width = match card_use {
                CardUse::Whole => 0,
                CardUse::PerCard(_) => 1,
                CardUse::Own => scope.get(&phase.item_devices)?.unwrap_or(1) as usize,
            };
        }
        Ok(item)
    }
}

/// An output that is empty, or that is split at commas, gives one blank item. That is no item.
fn values_of(phase: &Phase, scope: &Scope) -> Result<Vec<Value>, Invalid> {
    let mut values = scope.items(phase.each.as_deref().unwrap_or_default())?;
    if values.iter().all(|value| value.as_str().is_some_and(|text| text.trim().is_empty())) {
        values.clear();
    }
    Ok(values)
}

/// By default only a selection by `affected`, or by an `if` about `changed`, may be. A change can affect no test.
fn may_be_empty(phase: &Phase, has_items: bool, scope: &Scope) -> Result<bool, Invalid> {
    let mut expressions = phase.each.iter().flatten().flat_map(Data::templates).flat_map(Template::expressions);
    let is_selection = expressions.any(|expression| expression.uses("affected"))
        || has_items
            && phase.condition.iter().any(|condition| condition.0.uses("affected") || condition.0.uses("changed"));
    Ok(scope.get(&phase.allow_empty)?.unwrap_or(is_selection))
}

/// Only the job's author and its caller write globs. A name from anywhere else is text, and stands for one item.
fn mark_quarantined(items: &mut [Item], entries: &[Template], scope: &Scope) -> Result<(), Invalid> {
    const OUTSIDE: [&str; 8] =
        ["history", "phases", "affected", "changed", "pr.title", "pr.body", "pr.head", "pr.labels"];
    let is_from_outside =
        |entry: &Template| entry.expressions().any(|expression| OUTSIDE.iter().any(|root| expression.uses(root)));
    let (names, globs): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(is_from_outside);
    let globs = NamePatterns::new(&scope.texts(&globs)?);
    let mut names = HashSet::<String>::from_iter(scope.texts(&names)?);
    let mut first_texts = HashMap::new();
    for item in &*items {
        if *first_texts.entry(&item.name).or_insert(&item.text) != &item.text {
            names.remove(&item.name);
        }
    }
    for item in items {
        item.is_quarantined = names.contains(&item.name) || globs.matches(&item.name);
    }
    Ok(())
}

impl ItemList {
    /// `count` is how many cards the job asks for, if any.
    pub fn new(phase: &Phase, scope: &Scope, count: Option<Count>, secrets: &Secrets) -> Result<Self, Invalid> {
        let number = |count: Option<NonZeroU32>| count.map(|count| count.get() as usize);
        let card_use = match number(scope.get(&phase.per_device)?) {
            Some(per_card) => CardUse::PerCard(per_card),
            None if phase.item_devices.is_some() => CardUse::Own,
            None => CardUse::Whole,
        };
        let mut with_item = scope.clone();
        let mut items = Vec::new();
        for value in values_of(phase, scope)? {
            let about = |error: Invalid| error.help(format!("the item is {}", secrets.brief(&text_of(&value))));
            items.push(Item::new(value.clone(), phase, card_use, &mut with_item).map_err(about)?);
        }
        if let (Some(Count::Exactly(count)), Some(written)) = (count, &phase.item_devices)
            && let Some(Item { name, width, .. }) = items.iter().find(|item| item.width > count)
        {
            let error = format!("the item {} needs {width} cards, and the job asks for {count}", secrets.brief(name));
            return Err(written.template.span.error(error).help("raise `devices.count`"));
        }
        mark_quarantined(&mut items, &phase.quarantine, scope)?;
        let may_be_empty = may_be_empty(phase, !items.is_empty(), scope)?;
        let order = scope.get(&phase.order)?.unwrap_or_default();
        let max_parallel = number(scope.get(&phase.max_parallel)?);
        let max_failures = number(scope.get(&phase.max_failures)?);
        Ok(Self { items, card_use, order, may_be_empty, whole: None, max_failures, max_parallel })
    }

    /// How many of `items` can run at once on this many cards.
    pub fn slots(&self, items: &[&Item], cards: usize) -> usize {
        let by_cards = match self.card_use {
            CardUse::PerCard(per_card) if cards > 0 => per_card.saturating_mul(cards),
            CardUse::Own if cards > 0 => match items.iter().map(|item| item.width).min() {
                Some(0) | None => self.max_parallel.unwrap_or(cards),
                Some(narrowest) => cards / narrowest,
            },
            CardUse::PerCard(per_card) => self.max_parallel.unwrap_or(per_card),
            CardUse::Own | CardUse::Whole => self.max_parallel.unwrap_or(1),
        };
        by_cards.min(self.max_parallel.unwrap_or(MAX_PARALLEL)).min(MAX_PARALLEL).min(items.len()).max(1)
    }

    /// Whether an item can count on those before it having started, when the job has this many cards.
    pub fn keeps_its_order(&self, cards: usize) -> bool {
        self.items.len() > 1 && (self.order == Order::Listed || self.slots(&Vec::from_iter(&self.items), cards) == 1)
    }

    /// The cards that `items` can keep busy, of those that the job wants. A retry needs other cards than its first try had.
    pub fn demand(&self, items: &[&Item], of_job: Demand) -> Demand {
        if self.card_use == CardUse::Whole {
            return of_job;
        }
        let mut widths = Vec::from_iter(items.iter().map(|item| item.width));
        widths.sort_by_key(|width| Reverse(*width));
        let at_once: usize = widths.iter().take(self.max_parallel.unwrap_or(MAX_PARALLEL)).sum();
        let for_retries = items.iter().filter(|item| item.may_be_retried).map(|item| 2 * item.width).max();
        let widest = widths.first().copied().unwrap_or_default().max(1);
        of_job.for_items(at_once.max(for_retries.unwrap_or_default()).max(1), widest)
    }
}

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

    /// For when all lists have run. An `if` about cards rules an item out only as it starts.
    pub fn check_all_ran(&mut self, request: &Request, phases: &[PhaseResult]) -> Result<(), Invalid> {
        let has_not_run = |pattern: &&String| {
            let pattern = NamePatterns::new(std::slice::from_ref(pattern));
            let mut items = phases.iter().flat_map(|phase| &phase.items);
            request.shard.is_none() && !items.any(|item| item.status != Status::Skipped && pattern.matches(&item.name))
        };
        self.unmatched.extend(request.items.iter().filter(has_not_run).cloned());
        self.check_all_matched()
    }

    /// For when all lists have been seen.
    pub fn check_all_matched(&self) -> Result<(), Invalid> {
        let Some(pattern) = self.unmatched.first() else { return Ok(()) };
        let error = Invalid::new(format!("--item: `{pattern}` matches no item that would run"));
        Err(error.suggest(pattern, self.others.iter().map(String::as_str)))
    }
}
