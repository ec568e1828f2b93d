//! What earlier runs have shown, which a rerun must not lose. A rerun of a rerun takes it over.
//! The same holds for the earlier attempts of a run that falls back after a failure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    base::NamePatterns,
    model::{ItemResult, PhaseResult, RunResult, Status, WholeList},
    spec::job::Job,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Precedent {
    failures: Vec<Failure>,
    /// By phase: the list that the shards have divided.
    pub whole_lists: BTreeMap<String, WholeList>,
}

/// What made a run fail.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Failure {
    /// The run, or the runner of an attempt.
    #[serde(rename = "run")]
    place: String,
    phase: String,
    items: Vec<String>,
    /// The items that `max_failures` left without a verdict.
    #[serde(default)]
    cut_off: Vec<String>,
    /// How many items of that phase had a part in the run.
    item_count: usize,
}

fn item_count(phase: &PhaseResult) -> usize {
    phase.items.iter().filter(|item| item.status != Status::Skipped || item.was_cut_off()).count()
}

impl Precedent {
    /// Adds what one more run has shown.
    pub fn with(mut self, earlier: &RunResult) -> Self {
        for phase in earlier.all_phases() {
            if let Some(whole) = &phase.whole_list {
                self.whole_lists.entry(phase.name.clone()).or_insert(whole.clone());
            }
        }
        let failed_attempts = earlier.attempts.iter().filter(|attempt| attempt.status.is_verdict());
        for phases in failed_attempts.map(|attempt| &attempt.phases).chain([&earlier.phases]) {
            self.add_failure(&earlier.run, phases);
        }
        self
    }

    /// Adds the first failure among these phases. A later phase may have run only because of it.
    pub fn add_failure(&mut self, place: &str, phases: &[PhaseResult]) {
        let has_failed =
            |phase: &&PhaseResult| matches!(phase.status, Status::Failed | Status::TimedOut) && !phase.allowed;
        let Some(phase) = phases.iter().find(has_failed) else { return };
        let names = |is_so: fn(&ItemResult) -> bool| {
            phase.items.iter().filter(|item| is_so(item) && !item.quarantined).map(|item| item.name.clone()).collect()
        };
        self.failures.push(Failure {
            place: place.to_owned(),
            phase: phase.name.clone(),
            items: names(ItemResult::has_failed),
            cut_off: names(ItemResult::was_cut_off),
            item_count: item_count(phase),
        });
    }

    /// Forgets the items that these `--item` patterns leave out, if there are any patterns.
    pub fn only_of_items(mut self, patterns: &[String]) -> Self {
        if !patterns.is_empty() {
            let patterns = NamePatterns::new(patterns);
            for names in self.failures.iter_mut().flat_map(|failure| [&mut failure.items, &mut failure.cut_off]) {
                names.retain(|name| patterns.matches(name));
            }
        }
        self
    }

    /// For a job that would pass. An `if` or a script may leave out what has failed, as on another machine.
    /// Gives the place of that failure, and words about it.
    pub fn first_untested(&self, job: &Job, phases: &[PhaseResult]) -> Option<(&str, String)> {
        self.failures.iter().find_map(|failure| Some((&*failure.place, failure.untested(job, phases)?)))
    }
}

impl Failure {
    fn untested(&self, job: &Job, phases: &[PhaseResult]) -> Option<String> {
        let Self { phase, .. } = self;
        let Some(now) = phases.iter().find(|now| now.name == *phase && now.status != Status::Skipped) else {
            return Some(format!("phase {phase} failed there"));
        };
        let is_missing = |name: &str, may_be_skipped: bool| {
            let mut statuses = now.items.iter().filter(|item| item.name == name).map(|item| item.status).peekable();
            match statuses.peek() {
                Some(_) => !may_be_skipped && statuses.all(|status| status == Status::Skipped),
                // A name may change from run to run, such as a path in the workspace.
                None => item_count(now) < self.item_count,
            }
        };
        if let Some(item) = self.items.iter().find(|name| is_missing(name, false)) {
            return Some(format!("the item {item} of phase {phase} failed there"));
        }
        // An `if` about cards is asked only as an item starts. So it may have been false there too.
        let mut conditions = job.phases.iter().filter(|one| one.name == *phase).flat_map(|one| &one.condition);
        let asks_about_cards = conditions.any(|condition| condition.0.uses("devices"));
        let item = self.cut_off.iter().find(|name| is_missing(name, asks_about_cards))?;
        Some(format!("the item {item} of phase {phase} did not finish there"))
    }
}
