//! Finds the items that have failed in a pull request, and have not passed in it since.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use rusqlite::params;

use super::{History, HistoryError, verdicts::Passes};
use crate::model::Subject;

/// How far back a pull request's runs are read, in milliseconds: 30 days.
const MEMORY: i64 = 30 * 24 * 3600 * 1000;

impl History {
    /// Gives their names. The last run is not enough: it may have ended before an item ran, or be of another shard.
    pub fn open_failures(
        &self,
        series: &str,
        project: Option<&str>,
        pr: u64,
        phase: &str,
    ) -> Result<HashSet<String>, HistoryError> {
        let pr = pr.cast_signed();
        let oldest = Timestamp::now().as_millisecond() - MEMORY;
        let mut query = self.connection.prepare(
            "SELECT name, max(started) FROM runs CROSS JOIN failures ON run = number
             WHERE series = ? AND project IS ? AND pr = ? AND started > ? AND phase = ? AND NOT is_flaky GROUP BY name",
        )?;
        let rows = query.query_map(params![series, project, pr, oldest, phase], |row| row.try_into())?;
        let mut last_failures: HashMap<String, i64> = rows.collect::<Result<_, _>>()?;
        let Some(&first) = last_failures.values().min() else { return Ok(HashSet::new()) };

        let mut query = self.connection.prepare(
            "SELECT max(started), hashes FROM runs CROSS JOIN passes ON digest = passes
             WHERE series = ? AND project IS ? AND pr = ? AND started > ? GROUP BY digest",
        )?;
        let mut runs = query.query(params![series, project, pr, first])?;
        while let Some(row) = runs.next()? {
            let (started, hashes): (i64, Vec<u8>) = row.try_into()?;
            let passes = Passes::from_bytes(&hashes);
            last_failures.retain(|name, failed| *failed >= started || !passes.has(&Subject::item(phase, name)));
        }
        Ok(last_failures.into_keys().collect())
    }
}
