//! Takes runs into the history, and out of it again when they are old.

use std::{cmp::Reverse, collections::HashSet, time::Duration};

use jiff::Timestamp;
use rusqlite::{TransactionBehavior, params};

use super::{History, HistoryError, rows::add_run};
use crate::{model::result::RunResult, store::record::Record};

/// How many records are taken in under one lock, so that runs which are ending do not wait long.
const BATCH: usize = 100;
/// How many records a run takes in itself, if the history has never seen its home.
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
            add_run(&transaction, &home, result)?;
        }
        Ok(transaction.commit()?)
    }

    /// Takes in all records of this home that are missing, such as those of killed runs and of the first release.
    pub fn catch_up(&mut self) -> Result<(), HistoryError> {
        let missing = self.missing_records()?;
        self.add_records(&missing)
    }

    /// As much of [`Self::catch_up`] as a run has time for.
    pub fn catch_up_if_new(&mut self) -> Result<(), HistoryError> {
        if self.connection.prepare("SELECT 1 FROM homes WHERE path = ?")?.exists([self.home_path()])? {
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
            let records = batch.iter().map(|run| Record { folder: self.home.record(run) });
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
        if transaction.execute("DELETE FROM runs WHERE home = ?1 AND started < ?2", params![home, oldest])? > 0 {
            transaction.execute(
                "DELETE FROM passes WHERE digest NOT IN (SELECT passes FROM runs UNION SELECT ifnull(passed_inputs, passes) FROM runs)",
                [],
            )?;
        }
        Ok(transaction.commit()?)
    }
}
