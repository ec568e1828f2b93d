//! The published runs of other machines.
//!
//! They give labels, and tell which items failed last. They never change a verdict: no item is left out or quarantined
//! because of them, so it does not matter to a verdict whether their store can be reached.

use rusqlite::{Transaction, TransactionBehavior};

use super::{
    History, HistoryError,
    rows::{ELSEWHERE, add_verdicts},
};
use crate::store::published::PublishedRun;

impl History {
    pub fn unknown_runs(&self, runs: Vec<String>) -> Result<Vec<String>, HistoryError> {
        let mut unknown = Vec::new();
        for run in runs {
            if !self.connection.prepare_cached(HAS_RUN)?.exists([&run])? {
                unknown.push(run);
            }
        }
        Ok(unknown)
    }

    pub fn import(&mut self, mut runs: Vec<PublishedRun>) -> Result<(), HistoryError> {
        runs.sort_by_key(|run| run.result.started);
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        runs.into_iter().try_for_each(|run| import_one(&transaction, run))?;
        Ok(transaction.commit()?)
    }
}

const HAS_RUN: &str = "SELECT 1 FROM runs WHERE id = ?";

fn import_one(transaction: &Transaction, PublishedRun { host, mut result, .. }: PublishedRun) -> rusqlite::Result<()> {
    let has_run = |run: &String| transaction.prepare_cached(HAS_RUN)?.exists([run]);
    if has_run(&result.run)? {
        return Ok(());
    }
    // Without the run that it repeats, a rerun of an old commit would pass for the branch's latest run.
    if let Some(earlier) = &result.rerun_of
        && result.pr.is_none()
        && !has_run(earlier)?
    {
        result.base = None;
    }
    // So its inputs equal only those of its own machine's runs. A pass there and a failure here is no flake.
    result.inputs = result.inputs.map(|inputs| format!("{inputs} on {host}"));
    let number = add_verdicts(transaction, ELSEWHERE, &result)?;
    // Quarantine asks for this column.
    transaction.execute("UPDATE runs SET speaks_for_commit = 0, waited = NULL WHERE number = ?", [number])?;
    Ok(())
}
