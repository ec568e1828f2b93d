//! Knows what each test does at each commit, and checks a run's claims against that. It uses none of jobrun's own rules.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Tally,
    case::{Behaviour, Code, JobShape, NAMES, Packing, StrictnessFrom, Trouble},
    job_file::{behaviour, built_file},
    publishing,
    stops::Stops,
    world::Commit,
};
use crate::{
    model::{FaultKind, ItemResult, Label, RunResult, Shard, Status},
    store::record::UnpostedStatus,
};

/// What was really so in one run.
#[derive(Clone)]
pub struct Truth {
    /// The one that the run is said to be about.
    pub commit: Commit,
    /// What its scripts got.
    pub code: Code,
    /// Whether the run names a commit that its checkout does not have.
    pub has_other_code: bool,
    pub is_strict: bool,
    pub is_partial: bool,
    pub is_rerun: bool,
    /// Whether its job came from a link.
    pub is_foreign: bool,
    /// A rerun of a link takes over the passes of a machine whose secrets and options may have been less strict.
    pub has_lax_passes: bool,
    /// Whether it is on the second machine.
    pub is_elsewhere: bool,
    pub is_store_down: bool,
    pub trouble: Option<Trouble>,
    pub is_second_larger: bool,
    pub shard: Option<Shard>,
    /// By phase and index: the items that it reports. A shard may have any, as long as the shards together have all.
    pub own_items: BTreeSet<(String, usize)>,
}

/// All that jobrun says after a run.
pub struct Claims {
    pub result: RunResult,
    pub status: Option<UnpostedStatus>,
    /// The files of each export in the store, by its name.
    pub exports: BTreeMap<String, String>,
    /// The result that lies beside its published page, if it has a page.
    pub published: Option<RunResult>,
}

/// What a whole, fresh run could give, for an item or for the job.
#[derive(Debug, Clone, Copy)]
struct Possible {
    pass: bool,
    failure: bool,
}

pub struct Oracle {
    pub job: JobShape,
    /// By id, the oldest first. `is_strict` is as it was on the run's last runner.
    runs: Vec<(String, Truth)>,
    /// By phase, index and machine: the items whose outcome was a matter of luck in some run of a branch's own code.
    flaky_on_branch: BTreeSet<(String, usize, bool)>,
    /// By phase and index: the same for any run.
    flaky_anywhere: BTreeSet<(String, usize)>,
    stops: Stops,
}

pub fn ensure(holds: bool, why: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why()) }
}

pub fn count(tally: &mut Tally, kind: &'static str) {
    *tally.entry(kind).or_default() += 1;
}

pub fn index_of(item: &ItemResult) -> usize {
    NAMES.iter().position(|name| *name == item.name).unwrap()
}

impl Truth {
    fn has(&self, phase: &str, index: usize) -> bool {
        self.shard.is_none() || self.own_items.contains(&(phase.to_owned(), index))
    }

    fn is_of_a_branch(&self) -> bool {
        self.commit.pr.is_none() && !self.has_other_code && !self.is_partial && !self.is_foreign
    }

    /// A failure on such a card looks like any other.
    fn has_silently_bad_card(&self, job: &JobShape) -> bool {
        matches!(self.trouble, Some(Trouble::SilentlyBadCard(_))) && job.uses_cards()
    }
}

impl JobShape {
    fn uses_cards(&self) -> bool {
        matches!(self.packing, Packing::OneForEachCard | Packing::MixedSizes)
    }

    pub fn lists(&self) -> &'static [&'static str] {
        if self.has_first_list { &["first", "test"] } else { &["test"] }
    }
}

impl Oracle {
    pub fn new(job: JobShape) -> Self {
        Self {
            job,
            runs: Vec::new(),
            flaky_on_branch: BTreeSet::new(),
            flaky_anywhere: BTreeSet::new(),
            stops: Stops::default(),
        }
    }

    pub fn runs(&self) -> &[(String, Truth)] {
        &self.runs
    }

    pub fn check(
        &mut self,
        mut truth: Truth,
        claims: &Claims,
        commits: &[Commit],
        tally: &mut Tally,
    ) -> Result<(), String> {
        let result = &claims.result;
        count(tally, "run");
        if self.job.strictness_from == StrictnessFrom::SecondRunner {
            truth.is_strict = result.attempts.last().is_some_and(|last| last.runner == "two");
        }
        for phase in result.all_phases() {
            truth.own_items.extend(phase.items.iter().map(|item| (phase.name.clone(), index_of(item))));
        }
        self.check_verdict(&truth, result, tally)?;
        self.check_blame(&truth, result, tally)?;
        self.check_placement(&truth, result, tally)?;
        self.check_status(&truth, claims, commits, tally)?;
        self.check_exports(&truth, claims, commits, tally)?;
        self.stops.check(&self.job, &truth, result, tally)?;
        publishing::check(&self.job, &truth, claims, tally)?;
        // A run's own flakes can label its failures, but cannot excuse them.
        self.note_luck(&Truth { has_lax_passes: false, ..truth.clone() });
        // The phases of a run without a verdict may be those of an earlier runner.
        for (phase, item) in result.items().filter(|_| result.status.is_verdict() && !truth.is_partial) {
            let checked = self.check_item(&truth, &phase.name, index_of(item), item, tally);
            checked.map_err(|why| format!("{} [{}] {why}", phase.name, item.name))?;
        }
        self.runs.push((result.run.clone(), truth));
        Ok(())
    }

    /// Whether all of the job could pass, with the code and the flags of this shard.
    pub fn whole_job_may_pass(&self, shard: &Truth) -> bool {
        self.whole_run(&shard.code, &Truth { shard: None, ..shard.clone() }).pass
    }

    fn item(&self, code: &Code, truth: &Truth, phase: &str, index: usize) -> Possible {
        let is_strict = truth.is_strict;
        let is_one_by_one = self.job.packing == Packing::OneByOne;
        let follows_breaker = index > 0 && code[index - 1] == Behaviour::BreaksNext && truth.has(phase, index - 1);
        let is_broken_by_previous = phase == "test" && is_one_by_one && follows_breaker;
        let (pass, failure) = match behaviour(code, phase, index) {
            _ if is_broken_by_previous => (false, true),
            Behaviour::Fails => (false, true),
            Behaviour::FailsIfStrict => (!is_strict || truth.has_lax_passes, is_strict),
            Behaviour::Flaky => (true, true),
            Behaviour::NeedsFirst if !truth.has(phase, 0) => (false, true),
            Behaviour::NeedsFirst => (true, index > 0 && !is_one_by_one),
            Behaviour::Passes | Behaviour::BuildsBadFile | Behaviour::BreaksNext => (true, false),
        };
        Possible { pass, failure }
    }

    fn whole_run(&self, code: &Code, truth: &Truth) -> Possible {
        let is_bad_file = |index: &usize| code[*index] == Behaviour::BuildsBadFile && truth.has("test", *index);
        let bad_files = Vec::from_iter((0..code.len()).filter(is_bad_file));
        let is_always_red = code.is_empty() || self.job.later_check.is_some() && !bad_files.is_empty();
        let mut whole =
            Possible { pass: !is_always_red, failure: is_always_red || truth.has_silently_bad_card(&self.job) };
        // An excused item that failed on a bad card has not built its file.
        whole.pass |= !code.is_empty()
            && self.job.has_quarantine
            && truth.has_silently_bad_card(&self.job)
            && bad_files.iter().all(|index| self.may_be_excused("test", *index));
        for phase in self.job.lists() {
            for index in (0..code.len()).filter(|index| truth.has(phase, *index)) {
                let item = self.item(code, truth, phase, index);
                whole.pass &= item.pass || self.may_be_excused(phase, index);
                whole.failure |= item.failure;
            }
        }
        whole
    }

    fn may_be_excused(&self, phase: &str, index: usize) -> bool {
        [false, true].into_iter().any(|is_elsewhere| self.may_be_excused_on(is_elsewhere, phase, index))
    }

    fn may_be_excused_on(&self, is_elsewhere: bool, phase: &str, index: usize) -> bool {
        self.job.has_quarantine && self.flaky_on_branch.contains(&(phase.to_owned(), index, is_elsewhere))
    }

    fn note_luck(&mut self, truth: &Truth) {
        for phase in self.job.lists() {
            for index in (0..truth.code.len()).filter(|index| truth.has(phase, *index)) {
                let possible = self.item(&truth.code, truth, phase, index);
                if possible.pass && (possible.failure || truth.has_silently_bad_card(&self.job)) {
                    self.flaky_anywhere.insert(((*phase).to_owned(), index));
                    if truth.is_of_a_branch() {
                        self.flaky_on_branch.insert(((*phase).to_owned(), index, truth.is_elsewhere));
                    }
                }
            }
        }
    }

    fn check_verdict(&self, truth: &Truth, result: &RunResult, tally: &mut Tally) -> Result<(), String> {
        ensure(result.partial == truth.is_partial, || "it does not say truly whether it is partial".into())?;
        ensure(result.shard == truth.shard, || "it does not say truly which shard it is".into())?;
        let possible = self.whole_run(&truth.code, truth);
        match result.status {
            _ if truth.is_partial => Ok(()),
            Status::Passed => {
                count(tally, "pass");
                ensure(possible.pass, || "it passed, and no whole run could".into())
            }
            Status::Failed => {
                count(tally, "failure");
                ensure(possible.failure, || format!("it failed, and no whole run could: {:?}", result.reason))
            }
            Status::Cancelled => {
                let was_ended =
                    matches!(truth.trouble, Some(Trouble::KilledAtSecond(_) | Trouble::CancelledAtSecond(_)));
                ensure(was_ended, || "it was cancelled by nobody".into())
            }
            Status::Fault => Ok(()),
            Status::Skipped | Status::TimedOut => Err(format!("it ended as {}", result.status)),
        }
    }

    /// Each fault must be the machine's, and each card that is blamed must be bad.
    fn check_blame(&self, truth: &Truth, result: &RunResult, tally: &mut Tally) -> Result<(), String> {
        let of_attempts = result.attempts.iter().map(|attempt| (attempt.fault, &attempt.reason));
        for (fault, reason) in of_attempts.chain([(result.fault, &result.reason)]) {
            let Some(fault) = fault else { continue };
            count(tally, "fault");
            let is_true = match (fault, truth.trouble) {
                (FaultKind::Engine, Some(Trouble::MachineIsLostUnder(_))) => true,
                (FaultKind::Device, Some(Trouble::SilentlyBadCard(_) | Trouble::CardBreaksUnder(_))) => true,
                (FaultKind::Device, Some(Trouble::DrainedAtSecond(_))) => result.fault != Some(fault),
                // These refuse a call, and blame nobody.
                (FaultKind::Request, _) => truth.has_other_code || truth.is_rerun || truth.is_partial,
                (FaultKind::Export, _) => truth.commit.pr.is_some() && !self.job.names_commits(),
                _ => false,
            };
            ensure(is_true, || format!("the machine is blamed for {reason:?}"))?;
        }
        if !result.card_faults.is_empty() {
            count(tally, "card blamed");
            let is_true = match truth.trouble {
                Some(Trouble::SilentlyBadCard(bad)) => {
                    result.card_faults.iter().any(|card| card.device == bad.to_string())
                }
                trouble => matches!(trouble, Some(Trouble::CardBreaksUnder(_))),
            };
            ensure(is_true, || format!("a good card is blamed: {:?}", result.card_faults))?;
        }
        Ok(())
    }

    /// A rerun stays on the runner of the run that it repeats.
    fn check_placement(&self, truth: &Truth, result: &RunResult, tally: &mut Tally) -> Result<(), String> {
        let runners = Vec::from_iter(result.attempts.iter().map(|attempt| attempt.runner.as_str()));
        if truth.is_rerun || runners.is_empty() {
            return Ok(());
        }
        let prefers_second = self.job.has_pool && self.job.uses_cards() && truth.is_second_larger;
        let is_drained = matches!(truth.trouble, Some(Trouble::DrainedAtSecond(_))) && self.job.uses_cards();
        if prefers_second {
            count(tally, "placed by a pool");
        } else if is_drained {
            if runners == ["one", "two"] {
                count(tally, "left a drained runner");
            }
            return ensure(result.device_wait_seconds < 100.0, || "it waited on a drained runner".into());
        }
        ensure((runners[0] == "two") == prefers_second, || format!("it went to {runners:?}"))
    }

    fn check_status(
        &self,
        truth: &Truth,
        claims: &Claims,
        commits: &[Commit],
        tally: &mut Tally,
    ) -> Result<(), String> {
        let Some(posted) = claims.status.as_ref().filter(|posted| posted.status.is_verdict()) else { return Ok(()) };
        count(tally, "status");
        let shard = truth.shard.map(|Shard { number, count }| format!(" ({number}/{count})")).unwrap_or_default();
        ensure(posted.context == format!("jobrun/job{shard}"), || format!("its status is named {}", posted.context))?;
        let commit = commits.iter().find(|commit| commit.sha == posted.sha).ok_or("a status is for no commit")?;
        let possible = self.whole_run(&commit.code, truth);
        let is_possible = if posted.status == Status::Passed { possible.pass } else { possible.failure };
        ensure(is_possible && !truth.is_partial, || {
            format!("the commit got the status {}, which it cannot have", posted.status)
        })
    }

    fn check_exports(
        &self,
        truth: &Truth,
        claims: &Claims,
        commits: &[Commit],
        tally: &mut Tally,
    ) -> Result<(), String> {
        let Some(export) = claims.result.exports.values().next() else { return Ok(()) };
        count(tally, "export");
        ensure(truth.shard.is_none(), || "a shard has exported".into())?;
        ensure(claims.result.status == Status::Passed, || "it exported, and did not pass".into())?;
        let name = export.url.rsplit('/').next().unwrap_or_default();
        let code = commits.iter().find(|commit| commit.sha == name).map_or(&truth.code, |commit| &commit.code);
        let files = claims.exports.get(name).ok_or("its export is not in the store")?;
        let mut lines = BTreeSet::from_iter(files.lines());
        for index in 0..code.len() {
            let (file, word) = built_file(code, index);
            let may_be_missing = truth.has_silently_bad_card(&self.job) && self.may_be_excused("test", index);
            ensure(lines.remove(&*format!("{file} {word}")) || may_be_missing, || {
                format!("its export lacks {file}: {files:?}")
            })?;
        }
        ensure(lines.is_empty(), || format!("its export has files of other code: {lines:?}"))
    }

    fn check_item(
        &self,
        truth: &Truth,
        phase: &str,
        index: usize,
        item: &ItemResult,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let possible = self.item(&truth.code, truth, phase, index);
        if item.reused.is_some() {
            count(tally, "reused item");
        }
        if item.has_failed() && item.quarantined {
            count(tally, "excused item");
        }
        ensure(item.status != Status::Passed || possible.pass, || "passed, and cannot".into())?;
        let may_fail = possible.failure || truth.has_silently_bad_card(&self.job);
        ensure(!(item.has_failed() || item.flaky) || may_fail, || "failed, and cannot".into())?;
        ensure(!item.quarantined || self.may_be_excused_on(truth.is_elsewhere, phase, index), || {
            "is in quarantine, and never was flaky on this machine".into()
        })?;
        match item.finding.label {
            None => Ok(()),
            Some(Label::Flaky) => {
                count(tally, "flaky");
                ensure(self.flaky_anywhere.contains(&(phase.to_owned(), index)), || {
                    "is called flaky, and never was".into()
                })
            }
            Some(label) => {
                count(tally, if label == Label::New { "new" } else { "fails_on_base" });
                let evidence = item.finding.evidence.as_deref().unwrap_or_default();
                let base = self.runs.iter().find(|(id, _)| evidence.ends_with(id)).map(|(_, base)| base);
                if base.is_some_and(|base| base.is_elsewhere != truth.is_elsewhere) {
                    count(tally, "label from the other machine");
                }
                let is_true = base.is_some_and(|base| self.is_true_of_base(label, base, truth, phase, index));
                ensure(is_true, || format!("has the label {label}, which is not true: {evidence}"))
            }
        }
    }

    /// The evidence must name a run of `main` with this item and the same flags, whose commit can give that outcome.
    fn is_true_of_base(&self, label: Label, base: &Truth, truth: &Truth, phase: &str, index: usize) -> bool {
        let is_by_flag = matches!(self.job.strictness_from, StrictnessFrom::Flag | StrictnessFrom::Parameter);
        if !base.is_of_a_branch() || !base.has(phase, index) || is_by_flag && base.is_strict != truth.is_strict {
            return false;
        }
        let possible = self.item(&base.code, base, phase, index);
        if label == Label::New { possible.pass } else { possible.failure || base.has_silently_bad_card(&self.job) }
    }
}
