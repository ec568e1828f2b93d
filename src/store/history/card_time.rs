//! What a run did with its cards, worked out from its result.

use crate::model::{LeaseResult, RunResult, Status, TryResult};

/// One card under one lease.
pub struct CardLease {
    /// As `KIND:ID`, after the name of its runner or machine if it is not in this one.
    pub card: String,
    /// Milliseconds since 1970.
    pub began: i64,
    pub ended: i64,
    /// The share of the time in which a script, or a wrapped command, ran on it.
    pub assigned: f64,
    /// The share in which the vendor's tool saw it in use.
    pub used: Option<f64>,
    pub scripts: u32,
    pub failures: u32,
    pub faults: u32,
}

/// A script may start within the same millisecond as its lease, and both are rounded.
const ROUNDING: f64 = 0.002;

/// `machine` is the name of the run's machine, if that is not this one.
pub fn card_leases(result: &RunResult, machine: Option<&str>) -> Vec<CardLease> {
    let mut tries = Vec::from_iter(result.all_tries().filter(|one| !one.devices.is_empty()));
    tries.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut faults = Vec::from_iter(result.card_faults.iter().map(|fault| &fault.device));
    let moment = |offset: f64| result.started.as_millisecond() + (offset * 1000.0) as i64;
    let mut leases = Vec::new();
    for lease in &result.leases {
        let during = lease.start - ROUNDING..lease.start + lease.seconds;
        for id in &lease.devices {
            let own =
                Vec::from_iter(tries.iter().filter(|one| one.devices.contains(id) && during.contains(&one.start)));
            let in_scripts = (seconds_covered(&own) / lease.seconds.max(ROUNDING)).min(1.0);
            leases.push(CardLease {
                card: card_name(result, lease, id, machine),
                began: moment(lease.start),
                ended: moment(during.end),
                assigned: if result.wrapped { 1.0 } else { in_scripts },
                used: result.device_use.get(id).map(|seen| seen.share()),
                scripts: own.iter().filter(|one| !one.interrupted).count() as u32,
                failures: own.iter().filter(|one| one.status != Status::Passed && !one.interrupted).count() as u32,
                faults: faults.extract_if(.., |device| *device == id).count() as u32,
            });
        }
    }
    leases
}

fn card_name(result: &RunResult, lease: &LeaseResult, id: &str, machine: Option<&str>) -> String {
    let attempt = result.attempts.iter().rfind(|attempt| attempt.start <= lease.start);
    let runner = attempt.filter(|attempt| attempt.remote).map(|attempt| attempt.runner.as_str());
    let place = runner.or(machine).map(|place| format!("{place}/")).unwrap_or_default();
    // Some runs of 0.1.0 lack the kind.
    format!("{place}{}:{id}", result.device_kind.as_deref().unwrap_or("card"))
}

/// `tries` are sorted by their start. Time in which several ran counts once.
fn seconds_covered(tries: &[&TryResult]) -> f64 {
    let mut covered = 0.0;
    let mut reached = 0.0_f64;
    for one in tries {
        let end = one.start + one.seconds;
        covered += (end - reached.max(one.start)).max(0.0);
        reached = reached.max(end);
    }
    covered
}

/// In card-seconds.
pub struct LostTime {
    /// In scripts that timed out.
    pub hangs: f64,
    /// In scripts that failed otherwise, and were run again.
    pub retries: f64,
}

impl LostTime {
    pub fn of(result: &RunResult) -> Self {
        let card_time = |one: &TryResult| one.seconds * one.devices.len() as f64;
        let hangs: f64 =
            result.all_tries().filter(|one| one.status == Status::TimedOut).map(|one| card_time(&one)).sum();
        let mut retries = 0.0;
        for phase in result.all_phases() {
            for tries in phase.items.iter().map(|item| &item.tries).chain([&phase.tries]) {
                let repeated = tries.iter().rev().skip(1).filter(|one| one.status != Status::TimedOut);
                retries += repeated.map(card_time).sum::<f64>();
            }
        }
        // Items that share a card each have a part of its time.
        let in_scripts: f64 = result.all_tries().map(|one| card_time(&one)).sum();
        let share = (result.device_seconds / in_scripts.max(ROUNDING)).min(1.0);
        Self { hangs: hangs * share, retries: retries * share }
    }
}
