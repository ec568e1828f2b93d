//! One script to run, and how it has ended.

use indexmap::IndexMap;
use tokio_util::sync::CancellationToken;

use crate::{
    cards::Card,
    model::{Events, FaultKind, Grace, Outcome, TryResult},
    plan::Step,
    spec::job::Phase,
};

/// One script to run: a phase, or one of its items.
pub struct Script<'a> {
    pub phase: &'a Phase,
    pub step: &'a Step,
    pub grace: Grace,
    pub title: &'a str,
    pub item: Option<ScriptItem<'a>>,
    /// The cards that are assigned to it.
    pub cards: &'a [Card],
    /// Where its part of the log goes.
    pub events: &'a Events,
}

#[derive(Clone, Copy)]
pub struct ScriptItem<'a> {
    pub text: &'a str,
    pub slot: usize,
    /// Ends the script when its list is stopped.
    pub stop: Option<&'a CancellationToken>,
}

pub struct ScriptEnd {
    /// If the script caused it, the reason starts with a verb, as in "exited with 1".
    pub bare_outcome: Outcome,
    /// The script's title, if the script caused the outcome.
    pub subject: Option<String>,
    pub exit_code: Option<u8>,
    /// None if it did not get to start.
    pub tries: Vec<TryResult>,
    /// Those of its cards that turned out to be unhealthy.
    pub unhealthy: Vec<Card>,
    pub outputs: IndexMap<String, String>,
    /// Whether it went wrong and `allow_failure` covers that.
    pub allowed: bool,
    pub last_lines: Vec<String>,
    /// Whether it exited or ran past its own timeout, so that another try makes sense.
    pub is_repeatable: bool,
    /// Whether it exited, and left processes that must end with it.
    pub has_leftovers: bool,
}

impl ScriptEnd {
    /// An end that the script had no part in.
    pub fn caused_elsewhere(outcome: Outcome) -> Self {
        Self {
            bare_outcome: outcome,
            subject: None,
            exit_code: None,
            tries: Vec::new(),
            unhealthy: Vec::new(),
            outputs: IndexMap::new(),
            allowed: false,
            last_lines: Vec::new(),
            is_repeatable: false,
            has_leftovers: false,
        }
    }

    /// The end of an item that has no verdict, because its list was stopped.
    pub fn cut_off() -> Self {
        Self::caused_elsewhere(Outcome::Skipped("the list was stopped by `max_failures`".into()))
    }

    pub fn is_cut_off(&self) -> bool {
        matches!(&self.bare_outcome, Outcome::Skipped(reason) if !reason.is_empty())
    }

    pub fn caused_by(script: &Script, outcome: Outcome) -> Self {
        Self { subject: Some(script.title.to_owned()), ..Self::caused_elsewhere(outcome) }
    }

    /// With a reason that is a whole sentence.
    pub fn outcome(&self) -> Outcome {
        match &self.subject {
            Some(title) => self.bare_outcome.clone().map_reason(|reason| format!("phase {title} {reason}")),
            None => self.bare_outcome.clone(),
        }
    }

    pub fn is_success(&self) -> bool {
        self.bare_outcome.is_success()
    }

    pub fn is_flaky(&self) -> bool {
        self.tries.len() > 1 && self.bare_outcome == Outcome::Passed
    }

    /// Whether the script itself went wrong, so that another try makes sense.
    pub fn is_repeatable_failure(&self) -> bool {
        self.is_repeatable && !self.is_success()
    }

    pub fn blames_a_card(&self) -> bool {
        self.bare_outcome.fault() == Some(FaultKind::Device)
    }
}
