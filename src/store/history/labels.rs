//! Says of each failure in a run whether it is flaky, fails on the base branch too, or is new.

use std::collections::{HashMap, HashSet};

use rusqlite::{OptionalExtension, params};

use super::{
    History, HistoryError, series_of,
    verdicts::{Passes, Verdicts},
};
use crate::model::result::{Finding, Label, RunResult, Subject};

/// A run of the base branch may have left a test out, or ended before it. Then an earlier one is asked.
const MAX_BASE_RUNS: u32 = 20;
/// How long a flake is remembered, in milliseconds: 30 days.
const FLAKE_MEMORY: i64 = 30 * 24 * 3600 * 1000;

impl History {
    /// The run must have been added.
    pub fn findings(&self, result: &RunResult) -> Result<HashMap<Subject, Finding>, HistoryError> {
        let Verdicts { passes, failures } = Verdicts::of(result);
        let mut findings = HashMap::new();
        let mut open = HashSet::new();
        for subject in failures {
            let evidence = match passes.has(&subject) {
                true => Some("it has both failed and passed in this run".into()),
                false => self.evidence_of_flake(result, &subject)?,
            };
            match evidence {
                Some(evidence) => _ = findings.insert(subject, Finding::new(Label::Flaky, evidence)),
                None => _ = open.insert(subject),
            }
        }
        findings.extend(self.compare_with_base(result, open)?);
        Ok(findings)
    }

    /// What a pull request's runs show counts only for that same commit of it.
    fn evidence_of_flake(&self, result: &RunResult, subject: &Subject) -> Result<Option<String>, HistoryError> {
        let mut query = self.connection.prepare_cached(
            "SELECT id, sha FROM failures JOIN runs ON number = run
             WHERE is_flaky AND name = ? AND phase = ? AND series = ? AND started > ? AND (pr IS NULL OR pr = ? AND sha = ?)
             ORDER BY started DESC LIMIT 1",
        )?;
        let oldest = result.started.as_millisecond() - FLAKE_MEMORY;
        let pr = result.pr.map(u64::cast_signed);
        let values = params![subject.name, subject.phase, series_of(result), oldest, pr, result.sha];
        let found: Option<(String, Option<String>)> = query.query_row(values, |row| row.try_into()).optional()?;
        Ok(found.map(|(run, sha)| match sha {
            _ if run == result.run => "it has passed on this commit before".into(),
            Some(sha) => format!("it failed in run {run}, and passed on the same commit, {}", short(&sha)),
            None => format!("it has both failed and passed in run {run}"),
        }))
    }

    fn compare_with_base(
        &self,
        result: &RunResult,
        mut open: HashSet<Subject>,
    ) -> Result<Vec<(Subject, Finding)>, HistoryError> {
        let Some(base) = &result.base else { return Ok(Vec::new()) };
        let mut query = self.connection.prepare(
            "SELECT number, id, sha, hashes FROM runs JOIN passes ON digest = passes
             WHERE series = ? AND branch = ? AND id != ? ORDER BY started DESC LIMIT ?",
        )?;
        let mut failure = self.connection.prepare("SELECT 1 FROM failures WHERE run = ? AND phase = ? AND name = ?")?;
        let mut runs = query.query(params![series_of(result), base, result.run, MAX_BASE_RUNS])?;
        let mut findings = Vec::new();
        while !open.is_empty()
            && let Some(row) = runs.next()?
        {
            let (number, run, sha, hashes): (i64, String, Option<String>, Vec<u8>) = row.try_into()?;
            let passes = Passes::from_bytes(&hashes);
            let commit = sha.map(|sha| format!(" at {}", short(&sha))).unwrap_or_default();
            let place = format!("on {base}{commit}, in run {run}");
            for subject in std::mem::take(&mut open) {
                if passes.has(&subject) {
                    findings.push((subject, Finding::new(Label::New, format!("it passed {place}"))));
                } else if failure.exists(params![number, subject.phase, subject.name])? {
                    findings.push((subject, Finding::new(Label::FailsOnBase, format!("it failed {place}"))));
                } else {
                    open.insert(subject);
                }
            }
        }
        Ok(findings)
    }

    /// Whether there is any run to compare a pull request's with.
    pub fn has_branch_runs(&self, series: &str) -> Result<bool, HistoryError> {
        Ok(self.connection.prepare("SELECT 1 FROM runs WHERE series = ? AND branch IS NOT NULL")?.exists([series])?)
    }

    /// The names of the items that have lately been flaky outside any pull request.
    pub fn flaky_items(&self, series: &str) -> Result<Vec<String>, HistoryError> {
        let mut query = self.connection.prepare(
            "SELECT DISTINCT name FROM runs CROSS JOIN failures ON run = number
             WHERE is_flaky AND phase != '' AND series = ? AND pr IS NULL AND started > ? ORDER BY name",
        )?;
        let oldest = jiff::Timestamp::now().as_millisecond() - FLAKE_MEMORY;
        Ok(query.query_map(params![series, oldest], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

fn short(sha: &str) -> &str {
    sha.get(..12).unwrap_or(sha)
}
