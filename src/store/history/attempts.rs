//! Which runners each run was on.
//!
//! The table is not part of a version of the history, so older releases can go on using the same file. The rows that
//! they leave out are made from the records when they are needed.

use std::path::Path;

use rusqlite::{Connection, Transaction, TransactionBehavior, params};

use super::{History, HistoryError};
use crate::{
    model::{RunResult, Status},
    store::record::Record,
};

pub fn create_table(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(
        "CREATE TABLE IF NOT EXISTS attempts (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            position INTEGER NOT NULL,
            -- Null in the only row of a run that came to no runner.
            runner TEXT,
            began INTEGER NOT NULL,
            ended INTEGER NOT NULL,
            is_fault INTEGER NOT NULL,
            PRIMARY KEY (run, position)
        ) WITHOUT ROWID",
    )
}

pub fn add_attempts(transaction: &Transaction, number: i64, result: &RunResult) -> rusqlite::Result<()> {
    let mut insert = transaction.prepare_cached("INSERT OR IGNORE INTO attempts VALUES (?, ?, ?, ?, ?, ?)")?;
    let moment = |offset: f64| result.started.as_millisecond() + (offset * 1000.0) as i64;
    let mut position = 0;
    let mut reached = 0.0;
    for attempt in &result.attempts {
        reached = attempt.start + attempt.seconds;
        let is_fault = attempt.status == Status::Fault && !attempt.drained;
        insert.execute(params![number, position, attempt.runner, moment(attempt.start), moment(reached), is_fault])?;
        position += 1;
    }
    // The last attempt of a run that was killed has not ended.
    if result.attempts.iter().all(|attempt| Some(&attempt.runner) != result.runner.as_ref()) {
        insert.execute(params![number, position, result.runner, moment(reached), moment(result.seconds), false])?;
    }
    Ok(())
}

/// How many records are taken in under one lock.
const BATCH: usize = 100;

impl History {
    /// Adds the attempts of the runs since this moment that have none, as far as their records can be read.
    pub(super) fn catch_up_on_attempts(&mut self, since: i64) -> Result<(), HistoryError> {
        let sql = "SELECT number, home, id FROM runs
                   WHERE started >= ? AND home != '' AND NOT EXISTS (SELECT 1 FROM attempts WHERE run = number)";
        let missing: Vec<(i64, String, String)> =
            self.connection.prepare(sql)?.query_map([since], |row| row.try_into())?.collect::<Result<_, _>>()?;
        let read = |(number, home, run): &(i64, String, String)| {
            let record = Record { directory: Path::new(home).join("runs").join(run) };
            Some((*number, record.read().ok()?))
        };
        for batch in missing.chunks(BATCH) {
            let results = Vec::from_iter(batch.iter().filter_map(read));
            if !results.is_empty() {
                let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                results.iter().try_for_each(|(number, result)| add_attempts(&transaction, *number, result))?;
                transaction.commit()?;
            }
        }
        Ok(())
    }
}
