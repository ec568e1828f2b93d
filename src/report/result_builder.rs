//! Builds a run's result from its events.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::words::{self, Message};
use crate::{
    base::{Secrets, seconds},
    model::{AttemptResult, CardFault, Event, Finding, LeaseResult, RunResult, Subject},
};

/// How many warnings a result repeats.
const MAX_WARNINGS: usize = 50;

pub struct ResultBuilder {
    /// Not masked.
    pub result: RunResult,
    /// The same as the result's. A transfer that is repeated saves some of them twice.
    artifacts: HashSet<String>,
    /// By masked names.
    findings: HashMap<Subject, Finding>,
    /// That of the latest attempt, which may not reach its phases.
    last_runner: Option<String>,
}

/// The artifacts of an attempt whose phases are no longer the result's.
pub struct EarlierArtifacts {
    /// Counted from 1.
    pub attempt: usize,
    pub names: Vec<String>,
}

impl ResultBuilder {
    pub fn new(result: RunResult) -> Self {
        Self { result, artifacts: HashSet::new(), findings: HashMap::new(), last_runner: None }
    }

    /// The result as it may be shown and stored.
    pub fn masked(&self, secrets: &Secrets) -> RunResult {
        let mut result = self.result.clone();
        result.mask(secrets);
        result.label(&self.findings);
        result
    }

    /// Returns whether the change is worth saving at once, in case jobrun is killed.
    pub fn add(&mut self, event: &Event) -> bool {
        let result = &mut self.result;
        if let Some(Message::Warning(text)) = words::message(event)
            && result.warnings.len() < MAX_WARNINGS
            && !result.warnings.contains(&text)
        {
            result.warnings.push(text);
        }
        match event {
            Event::ChangeKnown { sha, base, .. } => {
                result.sha = sha.clone();
                result.base = base.clone();
            }
            Event::AttemptStarted { runner, .. } => {
                self.last_runner = Some(runner.clone());
                if result.phases.is_empty() {
                    result.runner = Some(runner.clone());
                }
            }
            Event::AttemptEnded { result: attempt, .. } => result.attempts.push(attempt.clone()),
            Event::JobStarted { cards } => {
                result.devices = texts(cards);
                result.runner.clone_from(&self.last_runner);
            }
            Event::TestedKnown(tested) => {
                result.inputs = Some(tested.inputs.clone());
                result.tested = Some(tested.clone());
            }
            Event::CommandFailed { code } => result.command_code = Some(*code),
            Event::TestedUnknown => {
                (result.inputs, result.tested) = (None, None);
                result.phases.iter_mut().flat_map(|phase| &mut phase.items).for_each(|item| item.inputs = None);
            }
            Event::LeaseTaken { kind, cards, .. } => {
                result.device_kind = Some(kind.clone());
                // A job has one lease at a time, and a wrapped command may have several.
                result.devices.retain(|earlier| result.wrapped && !texts(cards).contains(earlier));
                result.devices.extend(texts(cards));
            }
            Event::CardCheckFailed { cards, why } | Event::CardsSetAside { cards, why, .. } => {
                let fault = |device| CardFault { device, reason: why.clone() };
                result.card_faults.extend(texts(cards).into_iter().map(fault));
            }
            Event::CardWaitEnded { waited } => add_time(&mut result.device_wait_seconds, *waited),
            Event::LeaseReturned { cards, start, held } => {
                result.leases.push(LeaseResult { devices: texts(cards), start: *start, seconds: seconds(*held) });
                add_time(&mut result.device_seconds, *held * cards.len() as u32);
            }
            Event::CardsSampled { in_use, idle, period } => {
                for card in in_use.iter().chain(idle) {
                    let seen = result.device_use.entry(card.to_string()).or_default();
                    add_time(&mut seen.sampled_seconds, *period);
                    add_time(&mut seen.used_seconds, if in_use.contains(card) { *period } else { Duration::ZERO });
                }
                return false;
            }
            Event::PhaseConcluded(phase) => result.phases.push(phase.as_ref().clone()),
            Event::TestsCounted(tests) => result.tests = Some(tests.clone()),
            Event::FailuresLabelled { base, findings } => {
                result.base = base.clone();
                self.findings = findings.clone();
            }
            Event::Published { link } => result.link = Some(link.clone()),
            Event::Exported { name, result: export, .. } => _ = result.exports.insert(name.clone(), export.clone()),
            Event::ArtifactSaved { name } => {
                if self.artifacts.insert(name.clone()) {
                    result.artifacts.push(name.clone());
                }
                return false;
            }
            _ => return false,
        }
        true
    }

    /// Makes room for a new attempt's phases. Until now, those of an earlier one were the best that there was.
    pub fn set_earlier_attempt_aside(&mut self) -> EarlierArtifacts {
        let result = &mut self.result;
        let has_phases = |attempt: &AttemptResult| result.phases.iter().any(|phase| phase.start >= attempt.start);
        let index = result.attempts.iter().rposition(has_phases).unwrap_or_default();
        if let Some(attempt) = result.attempts.get_mut(index) {
            attempt.phases = std::mem::take(&mut result.phases);
        }
        result.tests = None;
        self.artifacts.clear();
        EarlierArtifacts { attempt: index + 1, names: std::mem::take(&mut result.artifacts) }
    }
}

fn texts(cards: &[u32]) -> Vec<String> {
    cards.iter().map(u32::to_string).collect()
}

fn add_time(total_seconds: &mut f64, more: Duration) {
    *total_seconds = seconds(Duration::from_secs_f64(*total_seconds) + more);
}
