//! What has become of one item so far.

use crate::{
    base::seconds,
    cards::CardId,
    job::phases::{PhaseEnv, ScriptEnd},
    model::{Finding, ItemResult, Outcome, Status, TryResult},
    plan::{InputDigests, Item},
};

pub struct ItemState {
    pub progress: Progress,
    /// The end that counts so far.
    pub end: Option<ScriptEnd>,
    pub tries: Vec<TryResult>,
    /// When its latest try began, in seconds from the run's start.
    pub try_start: f64,
    /// How many of its `retry.attempts` are gone. A try on a broken card uses none.
    pub attempts_used: u32,
    /// Whether it has passed within those. If it is then probed, its last try counts, since that has left its files.
    pub has_earned_a_pass: bool,
    /// What it has exported. Absent before its first try, and while one runs.
    pub env: Option<PhaseEnv>,
    pub inputs: Option<InputDigests>,
    /// The run in which it has passed already.
    pub reused: Option<String>,
    /// Whether the list had changed the workspace when it ended.
    pub changed_files: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    /// It waits for its first try, or for one more, or is running.
    Open,
    /// It has failed on a suspicious card, and is tried again only to learn about that card.
    Probing,
    /// It needs another try, but too few good cards are left.
    Stranded,
    Ended,
}

impl ItemState {
    /// `passed_in` is a run in which it has passed already.
    pub fn new(item: &Item, inputs: Option<InputDigests>, passed_in: Option<String>) -> Self {
        let open = Self {
            progress: Progress::Open,
            end: None,
            tries: Vec::new(),
            try_start: 0.0,
            attempts_used: 0,
            has_earned_a_pass: false,
            env: None,
            inputs,
            reused: None,
            changed_files: false,
        };
        if item.is_ruled_out {
            let end = ScriptEnd::caused_elsewhere(Outcome::Skipped(String::new()));
            Self { progress: Progress::Ended, end: Some(end), ..open }
        } else if passed_in.is_some() {
            let end = ScriptEnd::caused_elsewhere(Outcome::Passed);
            Self { progress: Progress::Ended, end: Some(end), reused: passed_in, ..open }
        } else {
            open
        }
    }

    pub fn has_passed(&self) -> bool {
        self.end.as_ref().is_some_and(ScriptEnd::is_success)
    }

    /// Whether its script has used all its attempts, and its failure fails the job.
    pub fn has_failed(&self) -> bool {
        let is_own_failure = |end: &ScriptEnd| {
            end.subject.is_some()
                && !end.allowed
                && matches!(end.bare_outcome.status(), Status::Failed | Status::TimedOut)
        };
        !self.lacks_a_verdict() && self.end.as_ref().is_some_and(is_own_failure)
    }

    pub fn lacks_a_verdict(&self) -> bool {
        matches!(self.progress, Progress::Open | Progress::Stranded)
    }

    /// Leaves it without a verdict, since its list was stopped.
    pub fn cut_off(&mut self) {
        self.progress = Progress::Ended;
        self.end = Some(ScriptEnd::cut_off());
    }

    pub fn has_failed_only_on_bad_cards(&self) -> bool {
        self.tries.iter().all(|one| one.status == Status::Passed || one.card_fault)
    }

    /// Marks its failed tries on these cards as card faults.
    pub fn excuse(&mut self, cards: &[CardId]) {
        let was_on_them = |one: &TryResult| cards.iter().any(|id| one.devices.contains(&id.to_string()));
        for one in
            self.tries.iter_mut().filter(|one| one.status != Status::Passed && !one.card_fault && was_on_them(one))
        {
            one.card_fault = true;
            self.attempts_used = self.attempts_used.saturating_sub(1);
        }
    }

    /// None if it has never run. `now` is in seconds from the run's start.
    pub fn result(&self, item: &Item, now: f64) -> Option<ItemResult> {
        let end = self.end.as_ref()?;
        let status = end.bare_outcome.status();
        let start = self.tries.first().map_or(now, |first| first.start);
        let ended = self.tries.last().map_or(now, |last| last.start + last.seconds);
        let counted = self.tries.iter().rfind(|one| one.status == status).or(self.tries.last());
        Some(ItemResult {
            item: item.text.clone(),
            name: item.name.clone(),
            status,
            exit_code: end.exit_code,
            start,
            seconds: seconds(std::time::Duration::from_secs_f64((ended - start).max(0.0))),
            attempts: self.tries.len() as u32,
            flaky: status == Status::Passed && self.tries.iter().any(|one| one.status != status && !one.card_fault),
            devices: counted.map(|one| one.devices.clone()).unwrap_or_default(),
            reason: end.bare_outcome.reason().filter(|reason| !reason.is_empty()).map(str::to_owned),
            last_lines: end.last_lines.clone(),
            // A failure stands, even if a try that was only about its card was interrupted.
            interrupted: end.subject.is_none() && self.tries.last().is_some_and(|last| last.interrupted),
            finding: Finding::default(),
            quarantined: item.is_quarantined,
            inputs: self.inputs.as_ref().map(|inputs| inputs.all.clone()),
            own_inputs: self.inputs.as_ref().map(|inputs| inputs.own.clone()),
            reused: self.reused.clone(),
            changed_files: self.changed_files,
            exported: !end.outputs.is_empty() || self.env.as_ref().is_some_and(PhaseEnv::has_own_exports),
            tries: if self.tries.len() > 1 || end.is_cut_off() { self.tries.clone() } else { Vec::new() },
        })
    }
}
