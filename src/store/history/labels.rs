//! Says of each failure in a run whether it is flaky, fails on the base branch too, or is new.

use std::collections::{HashMap, HashSet};

use rusqlite::{OptionalExtension, Row, params};

use super::{
    History, HistoryError,
    rows::ELSEWHERE,
    series_of,
    verdicts::{Passes, Verdicts},
};
use crate::model::{Finding, Label, RunResult, Shard, Subject};

/// A run of the base branch may have left a test out, or ended before it. Then an earlier one is asked.
const MAX_BASE_RUNS: u32 = 20;
/// The other runs of their commits are asked too, up to this many in all. A test is in only one of a commit's shards.
const MAX_BASE_RUNS_WITH_SHARDS: u32 = MAX_BASE_RUNS + Shard::MAX_COUNT as u32;
/// How long a flake is remembered, in milliseconds: 30 days.
const FLAKE_MEMORY: i64 = 30 * 24 * 3600 * 1000;

impl History {
    /// The run must have been added.
    pub fn findings(&self, result: &RunResult) -> Result<HashMap<Subject, Finding>, HistoryError> {
        let mut findings = HashMap::new();
        let mut open = HashSet::new();
        for (subject, failure) in Verdicts::of(result).failures {
            let evidence = match failure.is_flaky {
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

    /// What a pull request or uncommitted code shows counts only for runs with the same inputs.
    fn evidence_of_flake(&self, result: &RunResult, subject: &Subject) -> Result<Option<String>, HistoryError> {
        let mut query = self.connection.prepare_cached(
            "SELECT id, sha FROM failures JOIN runs ON number = run
             WHERE is_flaky AND name = ? AND phase = ? AND series = ? AND started > ?
             AND ((speaks_for_commit OR home = ? AND branch IS NOT NULL) AND project IS ? OR runs.inputs = ?)
             ORDER BY started DESC LIMIT 1",
        )?;
        let oldest = result.started.as_millisecond() - FLAKE_MEMORY;
        let values =
            params![subject.name, subject.phase, series_of(result), oldest, ELSEWHERE, result.project, result.inputs];
        let found: Option<(String, Option<String>)> = query.query_row(values, |row| row.try_into()).optional()?;
        Ok(found.map(|(run, sha)| match sha {
            _ if run == result.run => "it has passed with the same inputs before".into(),
            Some(sha) => format!("it failed in run {run}, and passed on the same commit, {}", short(&sha)),
            None => format!("it failed in run {run}, and passed with the same inputs"),
        }))
    }

    fn compare_with_base(
        &self,
        result: &RunResult,
        mut open: HashSet<Subject>,
    ) -> Result<Vec<(Subject, Finding)>, HistoryError> {
        let Some(base) = &result.base else { return Ok(Vec::new()) };
        let mut query = self.connection.prepare(
            // A rerun of an old commit is not the latest word on the branch.
            "WITH recent AS (
               SELECT * FROM runs WHERE series = ?1 AND branch = ?2 AND id != ?3 AND project IS ?6
               AND ifnull(settings = ?4, params = (SELECT params FROM runs WHERE id = ?3)) ORDER BY started DESC LIMIT ?7
             ), latest AS (SELECT number, sha FROM recent ORDER BY started DESC LIMIT ?5)
             SELECT number, id, sha, hashes FROM recent AS base JOIN passes ON digest = passes
             WHERE number IN (SELECT number FROM latest) OR sha IN (SELECT sha FROM latest)
             ORDER BY ifnull((SELECT min(started) FROM runs WHERE series = ?1 AND sha = base.sha AND branch = ?2), started) DESC, started DESC",
        )?;
        let mut failure = self.connection.prepare(
            "SELECT is_flaky FROM failures JOIN runs ON number = run WHERE run = ? AND phase = ? AND name = ? AND status != 'fault'",
        )?;
        let settings = result.tested.as_ref().map(|tested| &tested.settings);
        let mut runs = query.query(params![
            series_of(result),
            base,
            result.run,
            settings,
            MAX_BASE_RUNS,
            result.project,
            MAX_BASE_RUNS_WITH_SHARDS
        ])?;
        let mut findings = Vec::<(Subject, Finding)>::new();
        // Those from this index on are from the commit `last_sha`.
        let (mut commit_start, mut last_sha) = (0, None);
        while let Some(row) = runs.next()? {
            let (number, run, sha, hashes): (i64, String, Option<String>, Vec<u8>) = row.try_into()?;
            if sha.is_none() || sha != last_sha {
                if open.is_empty() {
                    break;
                }
                commit_start = findings.len();
                last_sha.clone_from(&sha);
            }
            let passes = Passes::from_bytes(&hashes);
            let mut failure_of = |subject: &Subject| {
                failure.query_row(params![number, subject.phase, subject.name], |row| row.get::<_, bool>(0)).optional()
            };
            // Two shards of one commit may each have a JUnit test of this name. If they disagree, nothing is known.
            for (subject, finding) in findings.split_off(commit_start) {
                let disagrees = if finding.label == Some(Label::New) {
                    failure_of(&subject)?.is_some()
                } else {
                    passes.has(&subject)
                };
                if !(subject.is_test() && disagrees) {
                    findings.push((subject, finding));
                }
            }
            let commit = sha.map(|sha| format!(" at {}", short(&sha))).unwrap_or_default();
            let place = format!("on {base}{commit}, in run {run}");
            for subject in std::mem::take(&mut open) {
                let finding = match (passes.has(&subject), failure_of(&subject)?) {
                    // Several tests have this name, and only some of them failed.
                    (true, Some(false)) => continue,
                    (true, _) => Finding::new(Label::New, format!("it passed {place}")),
                    (false, Some(_)) => Finding::new(Label::FailsOnBase, format!("it failed {place}")),
                    (false, None) => {
                        open.insert(subject);
                        continue;
                    }
                };
                findings.push((subject, finding));
            }
        }
        Ok(findings)
    }

    /// Whether there is any run to compare a pull request's with.
    pub fn has_branch_runs(&self, series: &str) -> Result<bool, HistoryError> {
        Ok(self.connection.prepare("SELECT 1 FROM runs WHERE series = ? AND branch IS NOT NULL")?.exists([series])?)
    }

    /// The items that have lately been flaky in whole runs of committed code, outside any pull request. Runs that are
    /// known to be of another branch than `base` do not count.
    pub fn flaky_items(
        &self,
        series: &str,
        project: Option<&str>,
        base: Option<&str>,
    ) -> Result<Vec<Subject>, HistoryError> {
        let mut query = self.connection.prepare(
            "SELECT DISTINCT phase, name FROM runs CROSS JOIN failures ON run = number
             WHERE is_flaky AND phase != '' AND series = ? AND project IS ? AND ifnull(branch = ?, 1)
             AND speaks_for_commit AND started > ?",
        )?;
        let oldest = jiff::Timestamp::now().as_millisecond() - FLAKE_MEMORY;
        let subject = |row: &Row| Ok(Subject { phase: row.get(0)?, name: row.get(1)? });
        Ok(query.query_map(params![series, project, base, oldest], subject)?.collect::<Result<_, _>>()?)
    }
}

fn short(sha: &str) -> &str {
    sha.get(..12).unwrap_or(sha)
}
