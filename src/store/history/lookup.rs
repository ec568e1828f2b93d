//! Finds runs and the lengths of items in the history.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::params;

use super::{History, HistoryError, Passes};

/// How many runs with the same inputs are asked what has passed.
const MAX_EARLIER_RUNS: u32 = 100;

impl History {
    /// What has passed in each run with these inputs, the newest first.
    pub fn passes_with(&self, inputs: &str) -> Result<Vec<(String, Passes)>, HistoryError> {
        let mut query = self.connection.prepare(
            "SELECT id, hashes FROM runs JOIN passes ON digest = passes
             WHERE inputs = ? AND length(hashes) > 0 ORDER BY started DESC LIMIT ?",
        )?;
        let rows = query.query_map(params![inputs, MAX_EARLIER_RUNS], |row| {
            Ok((row.get(0)?, Passes::from_bytes(row.get_ref(1)?.as_blob()?)))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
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
