//! Writes the rows of one run.

use std::{cmp::Reverse, collections::HashSet, time::Duration};

use jiff::Timestamp;
use rusqlite::{Transaction, TransactionBehavior, params};

use super::{
    History, HistoryError,
    attempts::add_attempts,
    card_time::{CardLease, LostTime, card_leases},
    series_of,
    verdicts::{Passes, Verdicts, digest},
};
use crate::{
    model::{RunResult, Status, Subject, Tested},
    store::record::Record,
};

/// What a run that another machine has published has in the column `home`.
pub(super) const ELSEWHERE: &str = "";
/// How many of the other runs with the same inputs are compared with a new one.
const MAX_PEERS: u32 = 50;

/// Does nothing new if the run is there already.
pub fn add_run(
    transaction: &Transaction,
    home: &str,
    machine: Option<&str>,
    result: &RunResult,
) -> rusqlite::Result<()> {
    // A record knows more than was published of it.
    transaction.prepare_cached("DELETE FROM runs WHERE home = ? AND id = ?")?.execute([ELSEWHERE, &result.run])?;
    // A record may have been moved here from another home.
    if transaction.prepare_cached("UPDATE runs SET home = ? WHERE id = ?")?.execute([home, &result.run])? > 0 {
        return Ok(());
    }
    let number = add_verdicts(transaction, home, result)?;
    add_leases(transaction, number, card_leases(result, machine))?;
    add_attempts(transaction, number, result)?;
    add_lengths(transaction, result)
}

/// Adds a new run with its passes and failures, and gives its number.
pub fn add_verdicts(transaction: &Transaction, home: &str, result: &RunResult) -> rusqlite::Result<i64> {
    let verdicts = Verdicts::of(result);
    let passes = add_passes(transaction, &verdicts.passes)?;
    let passed_inputs = add_passes(transaction, &verdicts.passed_inputs)?;
    let tested = result.tested.as_ref();
    let is_of_a_branch = tested.map_or(result.pr.is_none() && !result.partial, Tested::speaks_for_its_branch);

    let lost = LostTime::of(result);
    let has_queued = !result.leases.is_empty() || result.device_wait_seconds > 0.0;
    let mut insert = transaction
        .prepare_cached("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let number = insert.insert(params![
        result.run,
        home,
        result.started.as_millisecond(),
        result.job,
        series_of(result),
        result.status.to_string(),
        result.user,
        result.pr.map(u64::cast_signed),
        result.sha,
        result.base.as_ref().filter(|_| is_of_a_branch),
        digest(&Vec::from_iter(result.params.iter().flat_map(|(name, value)| [name.as_str(), value]))),
        result.inputs,
        passes,
        has_queued.then_some(result.device_wait_seconds),
        lost.hangs,
        lost.retries,
        is_of_a_branch && tested.is_some(),
        tested.map(|tested| &tested.settings),
        passed_inputs,
        result.project,
    ])?;
    add_failures(transaction, number, &verdicts)?;
    Ok(number)
}

fn add_passes(transaction: &Transaction, passes: &Passes) -> rusqlite::Result<i64> {
    let digest = passes.digest();
    transaction
        .prepare_cached("INSERT OR IGNORE INTO passes VALUES (?, ?)")?
        .execute(params![digest, passes.as_bytes()])?;
    Ok(digest)
}

/// A failure is flaky if the same thing has passed with the same inputs, in this run or another. That works both ways.
fn add_failures(transaction: &Transaction, number: i64, verdicts: &Verdicts) -> rusqlite::Result<()> {
    let mut insert = transaction.prepare_cached("INSERT INTO failures VALUES (?, ?, ?, ?, ?)")?;
    for (subject, failure) in &verdicts.failures {
        insert.execute(params![number, subject.phase, subject.name, failure.is_flaky, failure.inputs])?;
    }
    let mut query = transaction.prepare_cached(
        "SELECT peer.number, by_name.hashes, by_inputs.hashes FROM runs AS own JOIN runs AS peer USING (inputs, series)
         JOIN passes AS by_name ON by_name.digest = peer.passes JOIN passes AS by_inputs ON by_inputs.digest = peer.passed_inputs
         WHERE own.number = ? AND peer.number != own.number ORDER BY peer.number DESC LIMIT ?",
    )?;
    let mut peers = query.query(params![number, MAX_PEERS])?;
    while let Some(row) = peers.next()? {
        let (peer, by_name, by_inputs): (i64, Vec<u8>, Vec<u8>) = row.try_into()?;
        mark_flakes(transaction, number, &Passes::from_bytes(&by_name), &Passes::from_bytes(&by_inputs))?;
        mark_flakes(transaction, peer, &verdicts.passes, &verdicts.passed_inputs)?;
    }
    Ok(())
}

/// Marks those failures of a run that are among the passes of another.
fn mark_flakes(transaction: &Transaction, run: i64, by_name: &Passes, by_inputs: &Passes) -> rusqlite::Result<()> {
    let mut query = transaction.prepare_cached(
        "SELECT phase, name, inputs FROM failures WHERE run = ? AND NOT is_flaky AND inputs IS NOT NULL",
    )?;
    let failures =
        query.query_map([run], |row| Ok((Subject { phase: row.get(0)?, name: row.get(1)? }, row.get(2)?)))?;
    let failures: Vec<(Subject, i64)> = failures.collect::<Result<_, _>>()?;
    let mut update =
        transaction.prepare_cached("UPDATE failures SET is_flaky = 1 WHERE run = ? AND phase = ? AND name = ?")?;
    for (subject, _) in
        failures.iter().filter(|(subject, inputs)| by_name.has(subject) && by_inputs.has_inputs(*inputs))
    {
        update.execute(params![run, subject.phase, subject.name])?;
    }
    Ok(())
}

fn add_leases(transaction: &Transaction, number: i64, leases: Vec<CardLease>) -> rusqlite::Result<()> {
    let mut insert = transaction.prepare_cached("INSERT INTO leases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for (position, lease) in (0..).zip(leases) {
        let CardLease { card, began, ended, assigned, used, scripts, failures, faults } = lease;
        insert.execute(params![number, position, card, began, ended, assigned, used, scripts, failures, faults])?;
    }
    Ok(())
}

/// The latest run counts as much as all earlier ones together.
fn add_lengths(transaction: &Transaction, result: &RunResult) -> rusqlite::Result<()> {
    let mut upsert = transaction.prepare_cached(
        "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT DO UPDATE SET seconds = (seconds + ?5) / 2, cards = ?6, last_run = ?7 WHERE last_run <= ?7",
    )?;
    let series = series_of(result);
    let started = result.started.as_millisecond();
    for (phase, item) in result.items() {
        if let Some(passed) = item.all_tries().iter().rfind(|one| one.status == Status::Passed) {
            let cards = passed.devices.len() as u32;
            upsert.execute(params![series, phase.name, item.name, result.job, passed.seconds, cards, started])?;
        }
    }
    Ok(())
}

/// How many records are taken in under one lock, so that runs which are ending do not wait long.
const BATCH: usize = 100;
/// How many records a run takes in itself.
const RECENT: usize = 200;

impl History {
    /// Does nothing if the run is there already.
    pub fn add(&mut self, result: &RunResult) -> Result<(), HistoryError> {
        self.add_all(std::slice::from_ref(result))
    }

    fn add_all(&mut self, results: &[RunResult]) -> Result<(), HistoryError> {
        let home = self.home_path();
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for result in results {
            add_run(&transaction, &home, self.home.other_machine(result.machine).as_deref(), result)?;
        }
        Ok(transaction.commit()?)
    }

    /// Takes in all records of this home that are missing, such as those of killed runs and those from before the history.
    pub fn catch_up(&mut self) -> Result<(), HistoryError> {
        let missing = self.missing_records()?;
        self.add_records(&missing)
    }

    /// As much of [`Self::catch_up`] as a run has time for. Only a new home, or another machine, leaves many records out.
    pub fn catch_up_on_recent(&mut self) -> Result<(), HistoryError> {
        let is_known = self.connection.prepare("SELECT 1 FROM homes WHERE path = ?")?.exists([self.home_path()])?;
        if is_known && !self.home.is_shared() {
            return Ok(());
        }
        let mut missing = self.missing_records()?;
        missing.sort_by_cached_key(|run| {
            Reverse(self.home.record(run).metadata().and_then(|found| found.modified()).ok())
        });
        missing.truncate(RECENT);
        self.add_records(&missing)?;
        self.connection.execute("INSERT OR IGNORE INTO homes VALUES (?)", [self.home_path()])?;
        Ok(())
    }

    fn missing_records(&self) -> Result<Vec<String>, HistoryError> {
        // As numbers, the ids of 100,000 runs take about a megabyte.
        let number = |id: &str| u64::from_str_radix(id, 16).unwrap_or_default();
        let mut query = self.connection.prepare("SELECT id FROM runs WHERE home = ?")?;
        let known = query.query_map([self.home_path()], |row| Ok(number(row.get_ref(0)?.as_str()?)))?;
        let known: HashSet<u64> = known.collect::<Result<_, _>>()?;
        Ok(self.home.recorded().filter(|run| !known.contains(&number(run))).collect())
    }

    fn add_records(&mut self, runs: &[String]) -> Result<(), HistoryError> {
        for batch in runs.chunks(BATCH) {
            let records = batch.iter().map(|run| Record { directory: self.home.record(run) });
            let results =
                Vec::from_iter(records.filter(Record::is_concluded).flat_map(|record| record.read_with_tests()));
            if !results.is_empty() {
                self.add_all(&results)?;
            }
        }
        Ok(())
    }

    /// Forgets what is older than `age`. Other users' runs are left to their own limits.
    pub fn prune(&mut self, age: Duration) -> Result<(), HistoryError> {
        let oldest = Timestamp::now().as_millisecond() - age.as_millis() as i64;
        let home = self.home_path();
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute(
            "DELETE FROM items WHERE last_run < ?2 AND series IN (SELECT series FROM runs WHERE home = ?1 AND started < ?2)",
            params![home, oldest],
        )?;
        let forget = "DELETE FROM runs WHERE home IN (?1, ?3) AND started < ?2";
        if transaction.execute(forget, params![home, oldest, ELSEWHERE])? > 0 {
            transaction.execute(
                "DELETE FROM passes WHERE digest NOT IN (SELECT passes FROM runs UNION SELECT ifnull(passed_inputs, passes) FROM runs)",
                [],
            )?;
        }
        Ok(transaction.commit()?)
    }
}
