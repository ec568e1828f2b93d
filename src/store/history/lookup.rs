//! Finds runs and the lengths of items in the history.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use rusqlite::params;

use super::{History, HistoryError, verdicts::Passes};
use crate::model::result::Subject;

/// How many runs with the same inputs are asked what has passed.
const MAX_EARLIER_RUNS: u32 = 100;

/// A run that had the inputs that were asked for.
pub struct EarlierRun {
    pub id: String,
    /// The items that failed there, and did not pass on a retry.
    pub failures: HashSet<Subject>,
    passed_inputs: Passes,
}

impl EarlierRun {
    /// Whether a run may leave out the item with these inputs.
    pub fn allows_reuse(&self, inputs: &str) -> bool {
        self.passed_inputs.allows_reuse(inputs)
    }
}

impl History {
    /// The runs with these inputs, the newest first.
    pub fn runs_with(&self, inputs: &str) -> Result<Vec<EarlierRun>, HistoryError> {
        let mut query = self.connection.prepare(
            "SELECT number, id, hashes FROM runs JOIN passes ON digest = passed_inputs
             WHERE inputs = ? ORDER BY started DESC, number DESC LIMIT ?",
        )?;
        let mut failed =
            self.connection.prepare("SELECT phase, name, inputs FROM failures WHERE run = ? AND phase != ''")?;
        let mut rows = query.query(params![inputs, MAX_EARLIER_RUNS])?;
        let mut runs = Vec::new();
        while let Some(row) = rows.next()? {
            let (number, id, hashes): (i64, String, Vec<u8>) = row.try_into()?;
            let mut run = EarlierRun { id, failures: HashSet::new(), passed_inputs: Passes::from_bytes(&hashes) };
            for failure in failed.query_map([number], |row| <(String, String, Option<i64>)>::try_from(row))? {
                let (phase, name, inputs) = failure?;
                if !inputs.is_some_and(|inputs| run.passed_inputs.has_inputs(inputs)) {
                    run.failures.insert(Subject { phase, name });
                }
            }
            runs.push(run);
        }
        Ok(runs)
    }

    /// How many seconds each item of a phase takes, by its name.
    pub fn lengths(&self, series: &str, phase: &str) -> Result<HashMap<String, f64>, HistoryError> {
        let mut query = self.connection.prepare("SELECT name, seconds FROM items WHERE series = ? AND phase = ?")?;
        let rows = query.query_map([series, phase], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// Which runs to list.
#[derive(Default)]
pub struct RunFilter {
    /// Any of these names. Empty for all jobs.
    pub jobs: Vec<String>,
    pub since: Option<Timestamp>,
    /// Empty for all. One may be `running`.
    pub statuses: Vec<String>,
}

impl RunFilter {
    pub fn matches(&self, job: &str, status: &str, started: Timestamp) -> bool {
        let allows = |wanted: &[String], value: &str| wanted.is_empty() || wanted.iter().any(|one| one == value);
        allows(&self.jobs, job) && allows(&self.statuses, status) && self.since.is_none_or(|since| started >= since)
    }
}

impl History {
    /// The newest of this home's runs that still have a record.
    pub fn newest_runs(&self, filter: &RunFilter, limit: usize) -> Result<Vec<String>, HistoryError> {
        let mut query = self
            .connection
            .prepare("SELECT id, job, status FROM runs WHERE home = ? AND started >= ? ORDER BY started DESC")?;
        let mut rows =
            query.query(params![self.home_path(), filter.since.map_or(0, |since| since.as_millisecond())])?;
        let mut runs = Vec::new();
        while runs.len() < limit
            && let Some(row) = rows.next()?
        {
            let (run, job, status): (String, String, String) = row.try_into()?;
            if filter.matches(&job, &status, Timestamp::MAX) && self.home.record(&run).exists() {
                runs.push(run);
            }
        }
        Ok(runs)
    }
}
